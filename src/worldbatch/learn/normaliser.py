"""Standardises observations by running moments: one mean and deviation a feature, not a column."""

from collections.abc import Callable, Collection, Iterable, Mapping

import torch
from torch import Tensor, nn

from worldbatch.core.layout import Part

LIMIT = 10.0  # deviations at which a standardised feature is cut off
_LEAST_VARIANCE = 1e-6


def filled_slots(slots: Tensor) -> Tensor:
    """Return which of `[rows, features, slots]` hold anything."""
    return slots.abs().sum(dim=1) != 0


def input_features(part: Part) -> int:
    """Return how many of a part's features a network reads: a choice's action is not one."""
    return len(part.features) - (part.kind == "choices")


class Moments(nn.Module):
    """The moments of one part. Calling it standardises `[..., features]`."""

    sums: Tensor  # of 1, x and x² over all that was seen
    mean: Tensor
    scale: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.part = part
        features = input_features(part)
        self.register_buffer("sums", torch.zeros(3, features, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) * self.scale).clamp(-LIMIT, LIMIT)

    def measure(self, values: Tensor) -> Tensor:
        """Return the sums of a batch `[rows, *part.shape]`, to which empty slots add nothing."""
        entries = values.reshape(*values.shape[:2], values.shape[2:].numel())
        slotted = self.part.kind in ("slots", "choices")
        count = filled_slots(entries).sum().item() if slotted else entries[:, 0].numel()
        entries = entries[:, : len(self.mean)].double()
        total = entries.sum(0).sum(1)
        squares = entries.square().sum(0).sum(1)
        return torch.stack([torch.full_like(total, count), total, squares])

    def absorb(self, sums: Tensor) -> None:
        self.sums += sums
        count, total, squares = self.sums
        if count.any():
            mean = total / count
            variance = squares / count - mean.square()
            self.mean.copy_(mean)
            # A feature that has never varied is not magnified: it may vary in another env.
            self.scale.copy_(torch.where(variance > _LEAST_VARIANCE, variance.rsqrt(), 1))


class Normaliser(nn.Module):
    """The moments of each part that a network reads."""

    def __init__(self, parts: Iterable[Part], interleaved: Collection[str] = ()) -> None:
        super().__init__()
        self._interleaved = interleaved
        self._by_name = {part.name: Moments(part) for part in parts}
        self.moments = nn.ModuleList(self._by_name.values())

    def __getitem__(self, name: str) -> Moments:
        return self._by_name[name]

    def update(self, parts: Mapping[str, Tensor], over_ranks: Callable[[Tensor], Tensor]) -> None:
        for name, moments in self._by_name.items():
            moments.absorb(over_ranks(moments.measure(parts[name])))

    def forward(self, parts: Mapping[str, Tensor]) -> Tensor:
        """Return whole rows, standardised. Empty slots stay zero, and choices keep their action."""
        columns = []
        for name, values in parts.items():
            if name in self._by_name:
                moments = self[name]
                values = values.clone()
                read = values[:, : len(moments.mean)].movedim(1, -1)
                slotted = moments.part.kind in ("slots", "choices")
                read.copy_(moments(read) * (filled_slots(values)[..., None] if slotted else 1))
            columns.append((values.mT if name in self._interleaved else values).flatten(1))
        return torch.cat(columns, dim=1)
