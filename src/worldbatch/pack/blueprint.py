"""Puts a packing batch together from its options: the stages, in order, and the model."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from worldbatch.core.blueprint import Blueprint, unreadable_scratch
from worldbatch.core.spaces import MOST_CHOICES
from worldbatch.jit import simd
from worldbatch.jit.stage import always, per_row
from worldbatch.pack import tables
from worldbatch.pack.items import (
    DENSITY,
    ItemSource,
    Sequences,
    has_densities,
    orientation_bits,
    orientation_count,
)
from worldbatch.pack.options import AnyOptions, PackOptions, Rotation
from worldbatch.pack.stages import feasibility, observation, placing
from worldbatch.pack.tables import ITEM_COLUMNS, DensityKind, ItemColumn, StabilityRule
from worldbatch.util.errors import InputError

INFO = "action_mask", "utilisation", "items_packed", "illegal_action"

_STABILITY = {
    "paper": StabilityRule.ZHAO,
    "centre": StabilityRule.CENTRE,
    "stack": StabilityRule.STACK,
    "none": StabilityRule.NONE,
}
_GENERATED_ROWS = 1024
_DEFAULT_BOX_SLOTS = 1024  # at most


@dataclass(frozen=True, kw_only=True)
class PackBlueprint(Blueprint):
    sequences: Sequences  # as they were given


def describe(options: PackOptions) -> PackBlueprint:
    source = ItemSource.of(options)
    values = table_values(options, source)
    slots = options.placement_slots
    rule = StabilityRule(values["stability"])
    find_placements = feasibility.placement_finder(rule)
    observe = [observation.observe_bins]
    if slots:
        observe.append(observation.observe_placements)
    return PackBlueprint(
        sequences=source.sequences,
        model=tables.Model,
        state=tables.State,
        rows=row_count(options, source),
        parts=observation.parts(
            options.bin[:2], options.bins, options.preview, slots, options.stability == "stack"
        ),
        action_space=Discrete(values["actions"]),
        start=[placing.start_episode, find_placements],
        advance=[per_row(placing.action_applier(rule), when=always), find_placements],
        observe=observe,
        rewards=placing.REWARDS,
        terminations=placing.TERMINATIONS,
        values=values,
        fill=functools.partial(fill, source),
        info=INFO,
        unreadable=unreadable_scratch(tables.State),
        held_bytes={"loaded sequences": source.sequences.nbytes},
    )


def row_count(options: AnyOptions, source: ItemSource) -> int:
    return options.num_envs or len(source.sequences) or _GENERATED_ROWS


def base_values(options: AnyOptions, source: ItemSource, bin: Sequence[int]) -> dict[str, int]:
    """Return the numbers of `BaseModel`, and the sizes of its arrays."""
    length, width, height = bin
    if has_densities(source.sequences):
        densities = DensityKind.LISTED
    else:
        densities = DensityKind.UNIFORM if options.densities else DensityKind.EQUAL
    return {
        "length": length,
        "width": width,
        "height": height,
        "orientations": orientation_count(options.rotation),
        "stability": _STABILITY[options.stability].value,
        "placement_slots": options.placement_slots,
        "source": source.kind.value,
        "densities": densities.value,
        "sequences": len(source.sequences),
        "density_sequences": len(source.sequences) if densities == DensityKind.LISTED else 0,
        "sequence_length": source.sequences.shape[1] + 1,
    }


def stack_values(boxes: int, contacts: int) -> dict[str, int]:
    """Return the sizes of the stack's arrays, for the most boxes and the most beneath one."""
    contacts = min(contacts, boxes)
    return {
        "stack_slots": boxes,
        "vector_stack": padded(boxes) if boxes else 0,
        "contact_slots": contacts,
        "contact_bounds": contacts + 1 if contacts else 0,
        "hull_vertices": 4 * contacts,
    }


def most_contacts(source: ItemSource, rotation: Rotation) -> int:
    """Bound the boxes under one. Each covers a point of a grid as fine as the least side."""
    across, _ = lying_axes(rotation)
    return (math.ceil(max(source.max_size[across]) / min(source.min_size[across])) + 1) ** 2


def lying_axes(rotation: Rotation) -> tuple[slice, slice]:
    """Return the sides of an item that can lie level, and those that can be vertical."""
    return (slice(0, 3), slice(0, 3)) if rotation == "all" else (slice(0, 2), slice(2, 3))


def table_values(options: PackOptions, source: ItemSource) -> dict[str, int]:
    """Return the numbers of the model, and the named sizes of both tables' arrays."""
    length, width, height = options.bin
    slots = options.placement_slots
    cells = length * width
    actions = options.bins * orientation_count(options.rotation) * cells
    _check_size(options, actions)
    across, up = lying_axes(options.rotation)
    pitch, floor_grain = _pitch_and_grain(options, source, across)
    _, height_grain = _pitch_and_grain(options, source, up)
    wall = 2 * floor_grain + 1
    is_stacked = options.stability == "stack"
    boxes = source.most_boxes(options.bins * cells * height) + 1 if is_stacked else 0
    return {
        **base_values(options, source, options.bin),
        **stack_values(boxes, most_contacts(source, options.rotation)),
        "known_densities": options.preview if is_stacked else 0,
        "bins": options.bins,
        "count_bits": cells.bit_length(),
        "pitch": pitch,
        "floor_grain": floor_grain,
        "height_grain": height_grain,
        "wall": wall,
        "padded_cells": cells + simd.PADDING,
        "actions": actions,
        "preview": options.preview,
        "box_slots": _box_slots(options, source),
        "piece_slots": source.max_pieces + 1 if source.max_pieces else 0,
        "vector_cells": padded(cells),
        "margined_cells": padded(cells + 2 * pitch * width),
        "vector_actions": padded(actions) if slots else 0,
        "walled_cells": padded((length + 2 * wall) * (width + wall)) if slots else 0,
        "vector_slots": padded(slots + 1) if slots else 0,
        "scan_entries": math.ceil(width / floor_grain) * simd.PADDING if slots else 0,
        "padded_pieces": source.max_pieces + simd.PADDING if source.max_pieces else 0,
        "layer_bounds": height + 2 if source.max_pieces else 0,
    }


def _pitch_and_grain(options: PackOptions, source: ItemSource, axes: slice) -> tuple[int, int]:
    pitch = math.gcd(*list(options.bin)[axes], *source.min_size[axes], *source.step[axes])
    return pitch, pitch * math.ceil(max(source.max_size[axes]) / (5 * pitch))


def fill(source: ItemSource, model: tables.Model) -> None:
    fill_items(source, model, model.sequences)
    model.max_item[:] = source.max_size
    model.block[:] = source.block
    x, y = np.divmod(np.arange(len(model.cell_y)), model.width)
    model.cell_y[:] = y
    model.on_pitch[:] = (x % model.pitch == 0) & (y % model.pitch == 0)


def fill_items(source: ItemSource, model: tables.BaseModel, sequences: NDArray[Any]) -> None:
    """Write the arrays of `BaseModel`, and the model's own `sequences`."""
    model.min_item[:] = source.min_size
    model.item_step[:] = source.step
    model.item_sizes[:] = np.subtract(source.max_size, source.min_size) // source.step + 1
    sequences[:, :-1] = source.sequences[..., :ITEM_COLUMNS]
    allowed = sequences[..., ItemColumn.ORIENTATIONS]
    allowed[:] = orientation_bits(allowed)
    if has_densities(source.sequences):
        model.listed_densities[:, :-1] = source.sequences[..., DENSITY]


def padded(entries: int) -> int:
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
