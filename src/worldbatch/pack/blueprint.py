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
from worldbatch.pack.items import Supply, orientation_bits, orientation_count
from worldbatch.pack.options import PackOptions
from worldbatch.pack.stages import features, placing, survey
from worldbatch.util.errors import InputError

_STABILITY = {"paper": tables.PAPER, "centre": tables.CENTRE, "none": tables.ANYWHERE}
_GENERATED_ROWS = 1024
_MOST_BOXES = 1024


@dataclass(frozen=True, kw_only=True)
class PackBlueprint(Blueprint):
    supply: Supply


def describe(options: PackOptions) -> PackBlueprint:
    supply = Supply.of(options)
    rows = options.num_envs or len(supply.sequences) or _GENERATED_ROWS
    values = table_values(options, supply, rows)
    slots = options.placement_slots
    return PackBlueprint(
        supply=supply,
        model=tables.Model,
        state=tables.State,
        rows=rows,
        parts=features.parts(options.bin[:2], options.bins, options.preview, slots),
        action_space=Discrete(values["actions"]),
        start=[placing.start_episode, survey.survey],
        advance=[per_row(placing.act, when=always), survey.survey],
        observe=[features.show_bins, *([features.show_placements] if slots else [])],
        rewards=placing.REWARDS,
        terminations=placing.TERMINATIONS,
        values=values,
        fill=functools.partial(fill, supply),
        info=("action_mask", "utilisation", "items_packed", "illegal_action"),
        unreadable=unreadable_scratch(tables.State),
        held_bytes={"loaded sequences": supply.sequences.nbytes},
    )


def table_values(options: PackOptions, supply: Supply, rows: int) -> dict[str, int]:
    (length, width, height) = options.bin
    slots = options.placement_slots
    cells = length * width
    orientations = orientation_count(options.rotation)
    actions = options.bins * orientations * cells
    _check_size(options, actions)
    longest = [max(supply.most)] * 3 if options.rotation == "all" else supply.most
    floor_grain = math.ceil(max(longest[:2]) / 5)
    height_grain = math.ceil(longest[2] / 5)
    wall = 2 * floor_grain + 1
    return {
        "length": length,
        "width": width,
        "height": height,
        "bins": options.bins,
        "orientations": orientations,
        "stability": _STABILITY[options.stability],
        "count_bits": cells.bit_length(),
        "floor_grain": floor_grain,
        "height_grain": height_grain,
        "wall": wall,
        "placement_slots": slots,
        "source": supply.source,
        "sequences": len(supply.sequences),
        "sequence_length": supply.sequences.shape[1] + 1,
        "padded_cells": cells + simd.PADDING,
        "actions": actions,
        "preview": options.preview,
        "box_slots": _box_slots(options, supply),
        "piece_room": supply.most_pieces + 1 if supply.most_pieces else 0,
        "floor_room": _padded(cells),
        "margined_floor": _padded(cells + 2 * width),
        "list_room": _padded(actions) if slots else 0,
        "walled_room": _padded((length + 2 * wall) * (width + wall)) if slots else 0,
        "slot_room": _padded(slots + 1) if slots else 0,
        "line_room": math.ceil(width / floor_grain) * simd.PADDING if slots else 0,
        "layer_room": supply.most_pieces + simd.PADDING if supply.most_pieces else 0,
        "layer_bounds": height + 2 if supply.most_pieces else 0,
    }


def fill(supply: Supply, model: tables.Model) -> None:
    model.min_item[:] = supply.least
    model.max_item[:] = supply.most
    model.block[:] = supply.block
    model.sequences[:, :-1] = supply.sequences
    model.sequences[..., 3] = orientation_bits(model.sequences[..., 3])
    model.columns[:] = np.arange(len(model.columns)) % model.width


def _padded(entries: int) -> int:
    """Return a whole number of vectors, which leaves room to load one from any entry."""
    return (math.ceil(entries / simd.PADDING) + 1) * simd.PADDING


def _box_slots(options: PackOptions, supply: Supply) -> int:
    if options.box_slots is not None:
        return options.box_slots
    most = options.bins * math.prod(options.bin) // math.prod(supply.least)
    return min(most, _MOST_BOXES) if options.placement_slots else 0


def _check_size(options: PackOptions, actions: int) -> None:
    """Footings and volumes must fit in int32."""
    length, width, height = options.bin
    footing = (height + 1) << (length * width).bit_length()
    if actions > MOST_CHOICES or max(footing, options.bins * length * width * height) >= 2**31:
        raise InputError(
            f"bin={options.bin} with bins={options.bins} has too many cells; use larger cells, "
            "or Packer, which works in any unit"
        )
