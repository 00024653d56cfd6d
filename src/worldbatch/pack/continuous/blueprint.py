"""Puts a batch with continuous sizes together from its options."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike, NDArray

from worldbatch.core.blueprint import unreadable_scratch
from worldbatch.jit.stage import always, per_row
from worldbatch.pack import blueprint
from worldbatch.pack.continuous import observation, placing, tables
from worldbatch.pack.items import (
    NO_SEQUENCES,
    ItemSource,
    Sequences,
    check_range,
    given_sequences,
    is_generator,
    is_item,
    sizes_of,
)
from worldbatch.pack.options import ContinuousOptions
from worldbatch.pack.stages.placing import REWARDS, TERMINATIONS
from worldbatch.util.errors import InputError

_DIGITS = 6  # that are kept of the bin's longest side
_NOISE = 1e-7  # of a length: what it may have lost as a float32, which must not cost a digit
_MOST_BOXES = 10**5
_RECTS_PER_BOX = 4  # spaces, and as many tiles


@dataclass(frozen=True)
class Scale:
    """Decimal fixed point for a bin: whole multiples of a power of ten of the user's unit."""

    bin: tuple[float, float, float]

    @property
    def factor(self) -> float:
        return float(10.0 ** (_DIGITS - math.ceil(math.log10(max(self.bin)))))

    def encode(self, lengths: ArrayLike) -> NDArray[np.int64]:
        """Round down, so that three thirds fit in a whole. What no bin holds stays too long."""
        scaled = np.minimum(lengths, 2 * max(self.bin)) * (self.factor * (1 + _NOISE))
        return np.maximum(np.floor(scaled), 1).astype(np.int64)

    def decode(self, lengths: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(lengths / self.factor)


def describe(options: ContinuousOptions) -> blueprint.PackBlueprint:
    sequences = NO_SEQUENCES if is_generator(options.items) else given_sequences(options)
    source = _listed(options, sequences) if len(sequences) else _generated(options)
    bin = Scale(options.bin).encode(options.bin).tolist()
    boxes = source.most_boxes(math.prod(bin)) + 1
    if boxes > _MOST_BOXES:
        raise InputError(f"bin={options.bin} holds too many of these items; check their unit")
    return blueprint.PackBlueprint(
        sequences=sequences,
        model=tables.Model,
        state=tables.State,
        rows=blueprint.row_count(options, source),
        parts=observation.parts(options.placement_slots),
        action_space=Discrete(options.placement_slots),
        start=[placing.start_episode, placing.find_candidates],
        advance=[per_row(placing.apply_action, when=always), placing.find_candidates],
        observe=[observation.observe],
        rewards=REWARDS | {"volume": (placing.volume, 10.0)},
        terminations=TERMINATIONS,
        values=table_values(options, source, boxes),
        fill=functools.partial(_fill, source),
        info=blueprint.INFO,
        unreadable=unreadable_scratch(tables.State),
        held_bytes={"loaded sequences": sequences.nbytes + source.sequences.nbytes},
    )


def table_values(options: ContinuousOptions, source: ItemSource, boxes: int) -> dict[str, int]:
    """Return the numbers of the model, and the named sizes of both tables' arrays."""
    bin = Scale(options.bin).encode(options.bin).tolist()
    across, up = blueprint.lying_axes(options.rotation)
    return {
        **blueprint.base_values(options, source, bin),
        **blueprint.stack_values(boxes, blueprint.most_contacts(source, options.rotation)),
        "narrowest": min(source.min_size[across]),
        "widest": max(source.max_size[across]),
        "lowest": min(source.min_size[up]),
        "tallest": max(source.max_size[up]),
        "known_densities": 1,
        "actions": options.placement_slots,
        "vector_slots": blueprint.padded(options.placement_slots),
        "rect_slots": _RECTS_PER_BOX * boxes + 64,
    }


def _fill(source: ItemSource, model: tables.Model) -> None:
    blueprint.fill_items(source, model, model.sequences)


def _listed(options: ContinuousOptions, sequences: Sequences) -> ItemSource:
    scale = Scale(options.bin)
    encoded = sequences.copy()
    sizes_of(encoded)[:] = scale.encode(sizes_of(sequences)) * is_item(sequences)[..., None]
    return ItemSource.listed(encoded, scale.encode(options.bin).tolist())


def _generated(options: ContinuousOptions) -> ItemSource:
    if options.items != "rs":
        raise InputError(f"items={options.items!r} cuts up whole cells; use rs, or the task pack")
    least = options.min_item or tuple(side / 10 for side in options.bin)
    most = options.max_item or tuple(side / 2 for side in options.bin)
    check_range(least, most, options.bin)
    lengths = least, most, options.item_step, options.bin
    return ItemSource.uniform(*Scale(options.bin).encode(lengths).tolist())
