"""Observation normalisation by running mean and standard deviation.

Statistics are kept for each feature, and shared by all slots or pixels of a part.
"""

from collections.abc import Callable, Collection, Iterable, Mapping

import torch
from torch import Tensor, nn

from worldbatch.core.layout import Part
from worldbatch.learn.network_spec import CLIP_OBS, MIN_VARIANCE, input_features


def filled_slots(slots: Tensor) -> Tensor:
    """Return which slots of `[rows, features, slots]` are not padding, as `[rows, slots]`."""
    return slots.abs().sum(dim=1) != 0


class RunningMeanStd(nn.Module):
    """The statistics of one part. Calling it maps `[..., features]` to clip((x - mean) / std).

    Attributes:
        sums: `[3, features]`, the sums of 1, x and x² over all that was seen. Ranks can add them.
        scale: 1 / std.
    """

    sums: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.part = part
        self.has_slots = part.kind in ("slots", "choices")
        features = input_features(part)
        self.register_buffer("sums", torch.zeros(3, features, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) * self.scale).clamp(-CLIP_OBS, CLIP_OBS)

    def batch_sums(self, values: Tensor) -> Tensor:
        """Return the sums of a batch `[rows, *part.shape]`, to which empty slots add nothing."""
        entries = values.reshape(*values.shape[:2], values.shape[2:].numel())
        count = filled_slots(entries).sum().item() if self.has_slots else entries[:, 0].numel()
        entries = entries[:, : len(self.mean)].double()
        total = entries.sum(0).sum(1)
        squares = entries.square().sum(0).sum(1)
        return torch.stack([torch.full_like(total, count), total, squares])

    def update(self, batch_sums: Tensor) -> None:
        self.sums += batch_sums
        count, total, squares = self.sums
        if count.any():
            mean = total / count
            variance = squares / count - mean.square()
            self.mean.copy_(mean)
            self.scale.copy_(torch.where(variance > MIN_VARIANCE, variance.rsqrt(), 1))


class Normaliser(nn.Module):
    """The `RunningMeanStd` of each part that a network reads, by the part's name."""

    def __init__(self, parts: Iterable[Part], interleaved: Collection[str] = ()) -> None:
        super().__init__()
        self._interleaved = interleaved
        self._by_name = {part.name: RunningMeanStd(part) for part in parts}
        self.moments = nn.ModuleList(self._by_name.values())

    def __getitem__(self, name: str) -> RunningMeanStd:
        return self._by_name[name]

    def update(self, parts: Mapping[str, Tensor], all_reduce: Callable[[Tensor], Tensor]) -> None:
        for name, statistics in self._by_name.items():
            statistics.update(all_reduce(statistics.batch_sums(parts[name])))

    def forward(self, parts: Mapping[str, Tensor]) -> Tensor:
        """Return whole rows, normalised. Empty slots stay zero, and choices keep their action."""
        columns = []
        for name, values in parts.items():
            if name in self._by_name:
                statistics = self[name]
                values = values.clone()
                features = values[:, : len(statistics.mean)].movedim(1, -1)
                normalised = statistics(features)
                if statistics.has_slots:
                    normalised = normalised * filled_slots(values)[..., None]
                features.copy_(normalised)
            columns.append((values.mT if name in self._interleaved else values).flatten(1))
        return torch.cat(columns, dim=1)
