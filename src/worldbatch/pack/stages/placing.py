"""The reset, the placing of an item by an action, and the rewards and terminations."""

import functools
from typing import NamedTuple, TypeAlias

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Stage, stage
from worldbatch.pack.stages.height_map import (
    centre_is_supported,
    meets_zhao_rule,
    raise_footprint,
    support_under,
)
from worldbatch.pack.stages.item_queue import (
    advance_item_queue,
    allows_orientation,
    oriented_size,
    reset_item_queue,
)
from worldbatch.pack.stages.stack import add_to_stack, cuboid_at, stands
from worldbatch.pack.tables import (
    BaseModel,
    BaseState,
    BoxColumn,
    Model,
    StabilityRule,
    State,
    as_int64,
    unsigned_divmod,
)

Support: TypeAlias = tuple[int, int]  # the height of a footprint's base, and the cells that bear it


class Placement(NamedTuple):
    """What an action does with the next item. Its size is as rotated."""

    bin: int
    orientation: int
    x: int
    y: int
    size: tuple[int, int, int]


@stage
def start_episode(model: Model, state: State, row: int) -> None:
    """Empty the row's bins, and begin a new sequence of items."""
    for bin in range(model.bins):
        for cell in range(state.heights.shape[2]):
            state.heights[row, bin, cell] = 0
    for column in range(state.last_box.shape[1]):
        state.last_box[row, column] = 0
    state.volume[row] = state.count[row] = 0
    if state.reset_wanted[row]:
        write_info(state, row, f32(0), False)
    reset_item_queue(model, state, row)


@functools.cache
def action_applier(rule: StabilityRule) -> Stage:
    """Return `apply_action`, with the code of one stability rule alone."""
    is_stable = _IS_STABLE[rule]
    is_stacked = rule == StabilityRule.STACK

    @stage
    def drop(model: Model, state: State, row: int, placement: Placement) -> bool:
        """Place the next item if it fits under the lid and is stable, and tell whether it was."""
        length, width, height = placement.size
        heights = state.heights[row, placement.bin]
        support = support_under(model, heights, _corner(model, placement), length, width)
        base, _ = support
        if base + height > model.height or not is_stable(model, state, row, placement, support):
            return False
        if is_stacked:
            stack_item(model, state, row, placement, base)
        place_item(model, state, row, placement, base)
        advance_item_queue(model, state, row)
        return True

    @stage
    def apply_action(model: Model, state: State, row: int) -> None:
        """Place the item of a live row, unless its action is illegal. Clear other rows' info.

        The feasibility mask is not trusted, since users can write to it.
        """
        if state.status[row] != LIVE:
            clear_info(state, row)
            return
        placement = placement_of(model, state, row, as_int64(state.action[row, 0]))
        is_legal = _is_inside(model, state, row, placement) and drop(model, state, row, placement)
        state.illegal_actions[row] += not is_legal
        write_info(state, row, utilisation(model, state, row), not is_legal)

    return apply_action


@stage
def clear_info(state: BaseState, row: int) -> None:
    state.utilisation[row] = 0
    state.items_packed[row] = 0
    state.illegal_action[row] = False
    for action in range(state.action_mask.shape[1]):
        state.action_mask[row, action] = False


@stage
def write_info(state: BaseState, row: int, filled: Vec, illegal: bool) -> None:
    state.utilisation[row] = filled
    state.items_packed[row] = state.count[row]
    state.illegal_action[row] = illegal


@stage
def utilisation(model: Model, state: State, row: int) -> Vec:
    """Return the space utilisation: the packed volume over that of the row's bins."""
    return f32(state.volume[row]) / _capacity(model)


@stage
def _capacity(model: Model) -> Vec:
    return f32(model.bins * model.length * model.width * model.height)


@stage
def decode_action(model: Model, action: int) -> tuple[int, int, int, int]:
    """Invert action = ((bin · orientations + orientation) · length + x) · width + y."""
    line, y = unsigned_divmod(action, model.width)
    plane, x = unsigned_divmod(line, model.length)
    bin, orientation = unsigned_divmod(plane, model.orientations)
    return bin, orientation, x, y


@stage
def placement_of(model: Model, state: State, row: int, action: int) -> Placement:
    bin, orientation, x, y = decode_action(model, action)
    return Placement(bin, orientation, x, y, oriented_size(state, row, orientation))


@stage
def _corner(model: Model, placement: Placement) -> int:
    return placement.x * model.width + placement.y


@stage
def _is_inside(model: Model, state: State, row: int, placement: Placement) -> bool:
    _, orientation, x, y, (length, width, _) = placement
    inside = x + length <= model.length and y + width <= model.width
    return inside and allows_orientation(model, state, row, orientation)


@stage
def _by_no_rule(
    model: Model, state: State, row: int, placement: Placement, support: Support
) -> bool:
    return True


@stage
def _by_zhao(model: Model, state: State, row: int, placement: Placement, support: Support) -> bool:
    length, width, _ = placement.size
    base, supported = support
    heights = state.heights[row, placement.bin]
    near = _corner(model, placement)
    far = near + (length - 1) * model.width
    corners = heights[near], heights[near + width - 1], heights[far], heights[far + width - 1]
    return bool(meets_zhao_rule(length * width, supported, base, corners))


@stage
def _by_centre(
    model: Model, state: State, row: int, placement: Placement, support: Support
) -> bool:
    length, width, _ = placement.size
    base, _ = support
    heights = state.heights[row, placement.bin]
    return centre_is_supported(model, heights, _corner(model, placement), length, width, base)


@stage
def _by_stack(model: Model, state: State, row: int, placement: Placement, support: Support) -> bool:
    bin, _, x, y, size = placement
    base, _ = support
    return stands(model, state, row, cuboid_at(bin, x, y, base, size))


_IS_STABLE = {
    StabilityRule.NONE: _by_no_rule,
    StabilityRule.ZHAO: _by_zhao,
    StabilityRule.CENTRE: _by_centre,
    StabilityRule.STACK: _by_stack,
}


@stage
def stack_item(model: Model, state: State, row: int, placement: Placement, base: int) -> None:
    """Tell the stack rule of the next item, before it is placed."""
    bin, _, x, y, size = placement
    add_to_stack(model, state, row, cuboid_at(bin, x, y, base, size), state.densities[row, 0])


@stage
def place_item(model: Model, state: State, row: int, placement: Placement, base: int) -> None:
    """Add the next item to a bin, without any check."""
    bin, _, x, y, (length, width, height) = placement
    corner = _corner(model, placement)
    raise_footprint(model, state.heights[row, bin], corner, length, width, base + height)
    box = bin, x, y, as_int64(base), length, width, height  # in the order of `BoxColumn`
    for column, value in enumerate(box):
        state.last_box[row, column] = value
        if state.count[row] < state.boxes.shape[1]:
            state.boxes[row, state.count[row], column] = value
    state.volume[row] += length * width * height
    state.count[row] += 1


@stage
def volume(model: Model, state: State, row: int) -> Vec:
    """The reward of Zhao et al. (2021), before its weight of 10: l w h / (bins L W H)."""
    box = state.last_box[row]
    packed = box[BoxColumn.LENGTH.value] * box[BoxColumn.WIDTH.value] * box[BoxColumn.HEIGHT.value]
    share = f32(packed) / _capacity(model)
    return f32(0) if state.illegal_action[row] else share


@stage
def stuck(model: BaseModel, state: BaseState, row: int) -> Vec:
    return state.stuck[row]


@stage
def illegal_action(model: BaseModel, state: BaseState, row: int) -> Vec:
    return state.illegal_action[row]


REWARDS: dict[str, tuple[Stage, float]] = {
    "volume": (volume, 10.0),
    "illegal_action": (illegal_action, 0.0),
}
TERMINATIONS: dict[str, Stage] = {"stuck": stuck, "illegal_action": illegal_action}
