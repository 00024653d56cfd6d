"""The policy's action distributions. A sample is `[rows, heads]`, and is drawn from uniform noise.

Sampling is by the inverse CDF. The noise comes from the caller, so that threads can shard the rows
and still repeat exactly. Nothing here raises on a NaN, and `to_action` always gives a valid action.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from worldbatch.learn.network_spec import MASKED_LOGIT


class Distribution(Protocol):
    def sample(self, noise: Tensor) -> Tensor: ...
    def mode(self) -> Tensor: ...
    def log_prob(self, sample: Tensor) -> Tensor: ...
    def entropy(self) -> Tensor: ...
    def to_action(self, sample: Tensor) -> Tensor: ...


class Categorical:
    """A categorical for each head of a discrete action, with invalid action masking.

    The heads' logits, and their masks, stand side by side in `[rows, sum(counts)]`. `first` is the
    action that each head's index 0 stands for.
    """

    def __init__(
        self, logits: Tensor, counts: Sequence[int], legal: Tensor | None, first: Tensor
    ) -> None:
        if legal is not None:
            logits = logits.masked_fill(~legal, MASKED_LOGIT)
        # Heads are short, so torch vectorises far better across rows than along them.
        heads = torch.split(logits.T.contiguous(), list(counts))
        self._heads = [head.log_softmax(0) for head in heads]
        self._first = first

    def sample(self, noise: Tensor) -> Tensor:
        picks = []
        for head, uniform in zip(self._heads, noise.T, strict=True):
            cumulative = head.exp().cumsum(0)
            # The threshold is above 0 and at most the total, so an illegal action never holds it.
            picks.append((cumulative < (1 - uniform) * cumulative[-1]).sum(0))
        return torch.stack(picks, dim=1)

    def mode(self) -> Tensor:
        return torch.stack([head.argmax(0) for head in self._heads], dim=1)

    def log_prob(self, sample: Tensor) -> Tensor:
        pairs = zip(self._heads, sample.T, strict=True)
        return torch.cat([head.gather(0, pick[None]) for head, pick in pairs]).sum(0)

    def entropy(self) -> Tensor:
        joined = torch.cat(self._heads)
        return -(joined.exp() * joined).sum(0)

    def kl(self, other: "Categorical") -> Tensor:
        """Return KL(self || other), summed over the heads."""
        joined = torch.cat(self._heads)
        return (joined.exp() * (joined - torch.cat(other._heads))).sum(0)

    def to_action(self, sample: Tensor) -> Tensor:
        return sample + self._first.long()


class Choices(Categorical):
    """One head over listed choices. A sample is a slot, which names its action."""

    def __init__(self, logits: Tensor, legal: Tensor, actions: Tensor) -> None:
        super().__init__(logits, [logits.shape[1]], legal, actions)

    def to_action(self, sample: Tensor) -> Tensor:
        return self._first.gather(1, sample)


class Gaussian:
    """A diagonal Gaussian. `to_action` rescales [-1, 1] to an action's bounds, and clips to them.

    An action that lacks a bound is not rescaled. `log_prob` is that of the unclipped sample.
    """

    def __init__(self, mean: Tensor, log_std: Tensor, low: Tensor, high: Tensor) -> None:
        self.mean = mean
        self.log_std = log_std
        self._low = low
        self._high = high

    def sample(self, noise: Tensor) -> Tensor:
        return self.mean + self.log_std.exp() * torch.special.ndtri(noise.clamp(min=2**-24))  # type: ignore[no-any-return]

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, sample: Tensor) -> Tensor:
        z = (sample - self.mean) / self.log_std.exp()
        return -(z.square() / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(1)

    def entropy(self) -> Tensor:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum().expand(len(self.mean))

    def to_action(self, sample: Tensor) -> Tensor:
        low = self._low
        high = self._high
        sample = sample.nan_to_num()
        scaled = torch.where((high - low).isfinite(), low + (sample + 1) / 2 * (high - low), sample)
        return scaled.clamp(low, high)
