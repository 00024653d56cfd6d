"""Muon for hidden matrices and Adam for the rest, on one flat vector of weights.

Torch's own Muon works in bfloat16, which most CPUs emulate slowly. A flat gradient also takes one
operation to sum over threads and ranks, to check and to clip.
"""

import torch
from torch import Tensor

from worldbatch.learn.config import TrainConfig
from worldbatch.learn.crew import Crew
from worldbatch.learn.networks import Agent

_MOMENTUM = 0.9
_VARIANCE_DECAY = 0.99
_EPSILON = 1e-8
_QUINTIC = (3.4445, -4.7750, 2.0315)  # of Muon's Newton-Schulz iteration
_ITERATIONS = 5


class Optimiser:
    """Holds the agent's trainable weights, which become views of `weights`."""

    def __init__(self, agent: Agent, config: TrainConfig, crew: Crew) -> None:
        self.config = config
        self.crew = crew
        self.parameters = [each for each in agent.parameters() if each.requires_grad]
        self.weights = torch.nn.utils.parameters_to_vector(self.parameters).detach()
        torch.nn.utils.vector_to_parameters(self.weights, self.parameters)
        self.state = {
            "momentum": torch.zeros_like(self.weights),
            "variance": torch.zeros_like(self.weights),
            "updates": torch.zeros((), dtype=torch.int64),
        }
        self._matrices = agent.hidden_matrices() if config.muon_rate else []

    def gradient(self, loss: Tensor) -> Tensor:
        """Return the flat gradient of a loss. Threads may call this side by side."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([each.flatten() for each in gradients])

    def step(self, gradient: Tensor, rate_share: float) -> None:
        momentum = self.state["momentum"]
        variance = self.state["variance"]
        updates = int(self.state["updates"].add_(1))
        momentum.lerp_(gradient, 1 - _MOMENTUM)
        variance.lerp_(gradient.square(), 1 - _VARIANCE_DECAY)
        deviation = (variance / (1 - _VARIANCE_DECAY**updates)).sqrt() + _EPSILON
        change = momentum / deviation * (self.config.learning_rate / (1 - _MOMENTUM**updates))
        nesterov = gradient.lerp(momentum, _MOMENTUM)

        def use_muon(matrix: Tensor) -> None:
            place = slice(matrix.storage_offset(), matrix.storage_offset() + matrix.numel())
            direction = orthogonalised(nesterov[place].view_as(matrix)).flatten()
            direction *= max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5
            direction += self.config.weight_decay * self.weights[place]
            change[place] = self.config.muon_rate * direction

        self.crew.map(use_muon, self._matrices)
        self.weights.sub_(change, alpha=rate_share)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return the matrix with every singular value that is not tiny moved close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / (matrix.norm() + _EPSILON)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix
