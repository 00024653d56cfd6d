"""Muon for the hidden layers' matrices and Adam for the rest, on one flat vector of weights.

Torch's own Muon works in bfloat16, which most CPUs emulate slowly. A flat gradient also takes one
operation to sum over threads and ranks, to check and to clip.
"""

import torch
from torch import Tensor

from worldbatch.learn.config import TrainConfig
from worldbatch.learn.ppo import (
    BETA1,
    BETA2,
    EPSILON,
    NEWTON_SCHULZ_COEFFICIENTS,
    NEWTON_SCHULZ_STEPS,
)
from worldbatch.learn.pytorch.networks import Agent
from worldbatch.learn.pytorch.shard_pool import ShardPool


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
        """Take the step that `ppo.Learner.step` describes."""
        momentum = self.state["momentum"]
        variance = self.state["variance"]
        updates = int(self.state["updates"].add_(1))
        momentum.lerp_(gradient, 1 - BETA1)
        variance.lerp_(gradient.square(), 1 - BETA2)
        denominator = (variance / (1 - BETA2**updates)).sqrt() + EPSILON
        update = momentum / denominator * (self.config.learning_rate / (1 - BETA1**updates))
        nesterov = gradient.lerp(momentum, BETA1)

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
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + EPSILON)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=a)
    return matrix
