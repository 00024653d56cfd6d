"""Muon for the hidden layers' matrices and Adam for the rest, on one flat vector of weights.

Torch's own Muon works in bfloat16, which most CPUs emulate slowly. A flat gradient also takes one
operation to sum over threads and ranks, to check and to clip.
"""

import torch
from torch import Tensor

from worldbatch.learn.config import TrainConfig
from worldbatch.learn.networks import Agent
from worldbatch.learn.parallel import ShardPool

_BETA1 = 0.9  # Muon's momentum too
_BETA2 = 0.99
_EPSILON = 1e-8
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


class Optimiser:
    """Holds the agent's trainable parameters, which become views of `weights`."""

    def __init__(self, agent: Agent, config: TrainConfig, pool: ShardPool) -> None:
        self.config = config
        self.pool = pool
        self.parameters = [each for each in agent.parameters() if each.requires_grad]
        self.weights = torch.nn.utils.parameters_to_vector(self.parameters).detach()
        torch.nn.utils.vector_to_parameters(self.weights, self.parameters)
        self.state = {
            "momentum": torch.zeros_like(self.weights),
            "variance": torch.zeros_like(self.weights),
            "updates": torch.zeros((), dtype=torch.int64),
        }
        self._muon_parameters = agent.muon_parameters() if config.muon_rate else []

    def gradient(self, loss: Tensor) -> Tensor:
        """Return the flat gradient of a loss. Threads may call this side by side."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([each.flatten() for each in gradients])

    def step(self, gradient: Tensor, lr_scale: float) -> None:
        """Update the weights w with the gradient g, and both learning rates times `lr_scale`.

        m and v are moving averages of g and g², and m' and v' are those with bias correction.

        Adam (Kingma and Ba, 2015):  w -= learning_rate m' / (sqrt(v') + epsilon)
        Muon (Jordan et al., 2024):  W -= muon_rate (s newton_schulz(N) + weight_decay W)

        N = beta1 m + (1 - beta1) g is Nesterov momentum, and s = sqrt(max(1, outputs / inputs)).
        """
        momentum = self.state["momentum"]
        variance = self.state["variance"]
        updates = int(self.state["updates"].add_(1))
        momentum.lerp_(gradient, 1 - _BETA1)
        variance.lerp_(gradient.square(), 1 - _BETA2)
        denominator = (variance / (1 - _BETA2**updates)).sqrt() + _EPSILON
        update = momentum / denominator * (self.config.learning_rate / (1 - _BETA1**updates))
        nesterov = gradient.lerp(momentum, _BETA1)

        def use_muon(matrix: Tensor) -> None:
            outputs, inputs = matrix.shape
            span = slice(matrix.storage_offset(), matrix.storage_offset() + matrix.numel())
            direction = newton_schulz(nesterov[span].view_as(matrix)).flatten()
            direction *= max(1, outputs / inputs) ** 0.5
            direction += self.config.weight_decay * self.weights[span]
            update[span] = self.config.muon_rate * direction

        self.pool.map(use_muon, self._muon_parameters)
        self.weights.sub_(update, alpha=lr_scale)


def newton_schulz(matrix: Tensor) -> Tensor:
    """Orthogonalise a matrix roughly: move every singular value that is not tiny close to 1.

    This is Muon's quintic Newton-Schulz iteration, X = a X + (b A + c A²) X with A = X X^T.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return newton_schulz(matrix.T).T
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + _EPSILON)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=a)
    return matrix
