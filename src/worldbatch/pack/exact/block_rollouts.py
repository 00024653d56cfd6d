"""Greedy block building on maximal rectangles.

A block is a full grid of equal boxes in one orientation (Eley, 2002). Boxes, rectangles and the
floor are all taken as one gap longer and wider, so that blocks may touch.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_helper, host_kernel
from worldbatch.pack.exact.bin_state import (
    PLACED_BOX,
    BinState,
    OrientedBox,
    Rect,
    Verdict,
    add_box,
    check_placement,
    clear,
    copy_into,
)
from worldbatch.pack.exact.block_choice import (
    Block,
    Catalogue,
    list_blocks,
    nearest_corner,
    position_block,
)
from worldbatch.pack.exact.rectangles import add_top, cut_out, swap_remove
from worldbatch.pack.exact.search import BoxTypes, variant_of

_ALTERNATIVES = 8  # blocks that a rollout tries on a rectangle, where the rules can refuse one
TALLY = np.dtype(
    [
        ("blocks", np.int64),
        ("boxes", np.int64),
        ("value", np.float64),
        ("weight", np.float64),
        ("stop", np.int64),  # the one that is being loaded
    ],
    align=True,
)


class _Stack(NamedTuple):
    """The blocks in a bin."""

    blocks: NDArray[Any]  # [boxes + 1] of PLACED_BLOCK, in loading order
    left: NDArray[np.int64]  # [types]
    tally: NDArray[Any]  # [1] of TALLY


class _Spaces(NamedTuple):
    """The maximal rectangles."""

    open: list[Rect]
    spent: list[Rect]  # on which no block fitted. A level neighbour or the next stop reopens them.
    scratch: list[Rect]


class Checker(NamedTuple):
    """Loads blocks box by box, under the rules that full support does not already meet."""

    is_needed: bool
    state: BinState
    before_layer: BinState
    before_child: BinState


@host_kernel
def unpacked(
    blocks: NDArray[Any], variants: NDArray[np.float64], gap: float
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return the boxes of blocks in loading order, as `PLACED_BOX`, and their variants."""
    count = 0
    for block in blocks:
        count += block["nx"] * block["ny"] * block["nz"]
    boxes = np.empty(count, PLACED_BOX)
    variant_of_box = np.empty(count, np.int64)
    count = 0
    for block in blocks:
        size = variants[block["variant"]]
        for layer in range(block["nz"]):
            for index in range(block["nx"] * block["ny"]):
                box = boxes[count]
                box["x"] = block["x"] + index // block["ny"] * (size[0] + gap)
                box["y"] = block["y"] + index % block["ny"] * (size[1] + gap)
                box["z"] = block["z"] + layer * size[2]
                box["x_end"] = box["x"] + size[0]
                box["y_end"] = box["y"] + size[1]
                box["top"] = box["z"] + size[2]
                variant_of_box[count] = block["variant"]
                count += 1
    return boxes, variant_of_box


@host_kernel
def roll_out_children(
    catalogue: Catalogue,
    checker: Checker,
    path: NDArray[Any],
    rollouts: NDArray[Any],
    tallies: NDArray[Any],
) -> int:
    """Follow a path with each of the best blocks, and fill the rest greedily. Count the children.

    Each takes a row of `rollouts` and of `tallies`.
    """
    types = catalogue.types
    parent, spaces = _empty_stack(catalogue, checker.state, rollouts[0])
    for index in range(len(path)):
        parent.blocks[index] = path[index]
        if not _load_next_block(catalogue, checker, parent, spaces):
            return 0
    choices = [Block(0.0, 0, 0, 0, 0)]  # the entry only gives Numba the list's type
    greedy = choices.copy()
    alternatives = _ALTERNATIVES if checker.is_needed else 1
    left = np.empty_like(parent.left)
    trial = _Spaces(spaces.open.copy(), spaces.open.copy(), spaces.scratch)
    copy_into(checker.before_child, checker.state)
    count = 0
    while not count and _reopen(types, parent, spaces):
        rect = _next_blocks(catalogue, checker.state, parent, spaces, len(rollouts), choices)
        for choice in choices:
            stack = _Stack(rollouts[count], left, tallies[count : count + 1])
            _copy(stack, trial, parent, spaces)
            position_block(catalogue, rect, choice, stack.blocks[len(path)])
            if not _load_next_block(catalogue, checker, stack, trial):
                continue
            while _reopen(types, stack, trial):
                space = _next_blocks(catalogue, checker.state, stack, trial, alternatives, greedy)
                for block in greedy:
                    position_block(catalogue, space, block, stack.blocks[stack.tally[0]["blocks"]])
                    if _load_next_block(catalogue, checker, stack, trial):
                        break
                else:
                    trial.spent.append(trial.open.pop())
            copy_into(checker.state, checker.before_child)
            count += 1
        spaces.spent.append(spaces.open.pop())
    return count


@host_helper
def _empty_stack(
    catalogue: Catalogue, state: BinState, blocks: NDArray[Any]
) -> tuple[_Stack, _Spaces]:
    clear(state)
    stack = _Stack(blocks, catalogue.types.quantity.copy(), np.empty(1, TALLY))
    tally = stack.tally[0]
    tally["blocks"] = tally["boxes"] = tally["value"] = tally["weight"] = tally["stop"] = 0
    for stop in catalogue.types.stop:
        tally["stop"] = max(tally["stop"], stop)
    rects = [catalogue.floor]
    return stack, _Spaces(rects, rects[:0], rects[:0])


@host_helper
def _copy(stack: _Stack, spaces: _Spaces, source: _Stack, source_spaces: _Spaces) -> None:
    stack.tally[0] = source.tally[0]
    for index in range(source.tally[0]["blocks"]):
        stack.blocks[index] = source.blocks[index]
    for index in range(len(source.left)):
        stack.left[index] = source.left[index]
    for target, rects in (spaces.open, source_spaces.open), (spaces.spent, source_spaces.spent):
        target.clear()
        for rect in rects:
            target.append(rect)


@host_helper
def _reopen(types: BoxTypes, stack: _Stack, spaces: _Spaces) -> bool:
    """Go on to the next stop if this one is loaded or has no room. Tell whether there is any."""
    tally = stack.tally[0]
    following = -1
    for index in range(len(stack.left)):
        if stack.left[index]:
            if types.stop[index] == tally["stop"] and spaces.open:
                return True
            if types.stop[index] < tally["stop"]:
                following = max(following, types.stop[index])
    if following < 0:
        return False
    tally["stop"] = following
    while spaces.spent:
        spaces.open.append(spaces.spent.pop())
    return len(spaces.open) > 0


@host_helper
def _next_blocks(
    catalogue: Catalogue,
    state: BinState,
    stack: _Stack,
    spaces: _Spaces,
    wanted: int,
    choices: list[Block],
) -> Rect:
    """List the best blocks for the next rectangle that takes any, and leave it last of the open."""
    tally = stack.tally[0]
    placed = stack.blocks[: tally["blocks"]]
    payload = state.limits.max_weight - tally["weight"]
    while True:
        rect = swap_remove(spaces.open, nearest_corner(catalogue, spaces.open))
        work = list_blocks(
            catalogue, placed, stack.left, tally["stop"], payload, rect, wanted, choices
        )
        state.totals[0]["work"] += work + 2 * len(spaces.open)
        if choices or not spaces.open:
            spaces.open.append(rect)
            return rect
        spaces.spent.append(rect)


@host_helper
def _load_next_block(
    catalogue: Catalogue, checker: Checker, stack: _Stack, spaces: _Spaces
) -> bool:
    """Load the block after the stack's last, in as many layers as the rules allow, if any."""
    types = catalogue.types
    tally = stack.tally[0]
    block = stack.blocks[tally["blocks"]]
    box = variant_of(types, block["variant"])
    if checker.is_needed:
        block["nz"] = _add_layers(checker.state, checker.before_layer, box, block)
        block["top"] = block["z"] + block["nz"] * box.height
    count = block["nx"] * block["ny"] * block["nz"]
    if not count:
        return False
    box_type = types.type_of[block["variant"]]
    stack.left[box_type] -= count
    tally["blocks"] += 1
    tally["boxes"] += count
    tally["value"] += count * types.value[box_type]
    tally["weight"] += count * box.weight
    tally["stop"] = types.stop[box_type]
    _update_spaces(
        spaces, block, catalogue.limits.door, catalogue.narrowest, catalogue.priorities.loose
    )
    checker.state.totals[0]["work"] += 100 + 4 * (len(spaces.open) + len(spaces.spent))
    return True


@host_helper
def _update_spaces(spaces: _Spaces, block: Any, door: bool, narrowest: float, loose: float) -> None:
    top = Rect(block["x"], block["y"], block["x_end"], block["y_end"], block["top"])
    # A block shuts off from the door all that lies behind it.
    taken = Rect(-math.inf if door else top.x, top.y, top.x_end, top.y_end, top.z)
    for rects in spaces.open, spaces.spent:
        cut_out(rects, taken, top.z, narrowest, spaces.scratch)
    for index in range(len(spaces.spent) - 1, -1, -1):
        if spaces.spent[index].z == top.z:
            spaces.open.append(swap_remove(spaces.spent, index))
    span = min(2 * loose, 0.9) * narrowest  # no block can stand in so narrow a gap
    add_top(spaces.open, top, span, spaces.scratch)


@host_helper
def _add_layers(state: BinState, backup: BinState, box: OrientedBox, block: Any) -> int:
    """Load as many whole layers of a block as the rules allow, and return their number."""
    for layer in range(block["nz"]):
        for index in range(block["nx"] * block["ny"]):
            x = block["x"] + index // block["ny"] * (box.length + state.limits.gap)
            y = block["y"] + index % block["ny"] * (box.width + state.limits.gap)
            verdict, z = check_placement(state, box, x, y)
            if verdict != Verdict.FEASIBLE or z != block["z"] + layer * box.height:
                if index:
                    copy_into(state, backup)
                return layer
            if index == 0 and block["nx"] * block["ny"] > 1:
                copy_into(backup, state)
            add_box(state, box, x, y, z)
    return int(block["nz"])
