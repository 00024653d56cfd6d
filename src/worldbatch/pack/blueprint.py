"""Puts a packing batch together from its options: the stages, in order, and the model."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Discrete

from worldbatch.core.blueprint import Blueprint, unreadable_scratch
from worldbatch.core.spaces import MOST_CHOICES
from worldbatch.jit import simd
from worldbatch.jit.stage import always, per_row
from worldbatch.pack import tables
from worldbatch.pack.items import ItemSource, orientation_bits, orientation_count
from worldbatch.pack.options import PackOptions
from worldbatch.pack.stages import feasibility, observation, placing
from worldbatch.pack.tables import ItemColumn, StabilityRule
from worldbatch.util.errors import InputError

_STABILITY = {
    "paper": StabilityRule.ZHAO,
    "centre": StabilityRule.CENTRE,
    "none": StabilityRule.NONE,
}
_GENERATED_ROWS = 1024
_DEFAULT_BOX_SLOTS = 1024  # at most


@dataclass(frozen=True, kw_only=True)
class PackBlueprint(Blueprint):
    source: ItemSource


def describe(options: PackOptions) -> PackBlueprint:
    source = ItemSource.of(options)
    rows = options.num_envs or len(source.sequences) or _GENERATED_ROWS
    values = table_values(options, source, rows)
    slots = options.placement_slots
    observe = [observation.observe_bins]
    if slots:
        observe.append(observation.observe_placements)
    return PackBlueprint(
        source=source,
        model=tables.Model,
        state=tables.State,
        rows=rows,
        parts=observation.parts(options.bin[:2], options.bins, options.preview, slots),
        action_space=Discrete(values["actions"]),
        start=[placing.start_episode, feasibility.find_placements],
        advance=[per_row(placing.apply_action, when=always), feasibility.find_placements],
        observe=observe,
        rewards=placing.REWARDS,
        terminations=placing.TERMINATIONS,
        values=values,
        fill=functools.partial(fill, source),
        info=("action_mask", "utilisation", "items_packed", "illegal_action"),
        unreadable=unreadable_scratch(tables.State),
        held_bytes={"loaded sequences": source.sequences.nbytes},
    )


def table_values(options: PackOptions, source: ItemSource, rows: int) -> dict[str, int]:
    """Return the numbers of the model, and the named sizes of both tables' arrays."""
    length, width, height = options.bin
    slots = options.placement_slots
    cells = length * width
    orientations = orientation_count(options.rotation)
    actions = options.bins * orientations * cells
    _check_size(options, actions)
    longest = [max(source.max_size)] * 3 if options.rotation == "all" else source.max_size
    floor_grain = math.ceil(max(longest[:2]) / 5)
    height_grain = math.ceil(longest[2] / 5)
    wall = 2 * floor_grain + 1
    return {
        "length": length,
        "width": width,
        "height": height,
        "bins": options.bins,
        "orientations": orientations,
        "stability": _STABILITY[options.stability].value,
        "count_bits": cells.bit_length(),
        "floor_grain": floor_grain,
        "height_grain": height_grain,
        "wall": wall,
        "placement_slots": slots,
        "source": source.kind.value,
        "sequences": len(source.sequences),
        "sequence_length": source.sequences.shape[1] + 1,
        "padded_cells": cells + simd.PADDING,
        "actions": actions,
        "preview": options.preview,
        "box_slots": _box_slots(options, source),
        "piece_slots": source.max_pieces + 1 if source.max_pieces else 0,
        "vector_cells": _padded(cells),
        "margined_cells": _padded(cells + 2 * width),
        "vector_actions": _padded(actions) if slots else 0,
        "walled_cells": _padded((length + 2 * wall) * (width + wall)) if slots else 0,
        "vector_slots": _padded(slots + 1) if slots else 0,
        "scan_entries": math.ceil(width / floor_grain) * simd.PADDING if slots else 0,
        "padded_pieces": source.max_pieces + simd.PADDING if source.max_pieces else 0,
        "layer_bounds": height + 2 if source.max_pieces else 0,
    }


def fill(source: ItemSource, model: tables.Model) -> None:
    model.min_item[:] = source.min_size
    model.max_item[:] = source.max_size
    model.block[:] = source.block
    model.sequences[:, :-1] = source.sequences
    allowed = model.sequences[..., ItemColumn.ORIENTATIONS]
    allowed[:] = orientation_bits(allowed)
    model.cell_y[:] = np.arange(len(model.cell_y)) % model.width


def _padded(entries: int) -> int:
    """Return a whole number of vectors, which leaves room to load one from any entry."""
    return (math.ceil(entries / simd.PADDING) + 1) * simd.PADDING


def _box_slots(options: PackOptions, source: ItemSource) -> int:
    if options.box_slots is not None:
        return options.box_slots
    capacity = options.bins * math.prod(options.bin) // math.prod(source.min_size)
    return min(capacity, _DEFAULT_BOX_SLOTS) if options.placement_slots else 0


def _check_size(options: PackOptions, actions: int) -> None:
    """Supports and volumes must fit in int32."""
    length, width, height = options.bin
    support = (height + 1) << (length * width).bit_length()
    if actions > MOST_CHOICES or max(support, options.bins * length * width * height) >= 2**31:
        raise InputError(
            f"bin={options.bin} with bins={options.bins} has too many cells; use larger cells, "
            "or Packer, which works in any unit"
        )
