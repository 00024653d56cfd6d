"""The reset, the placing of an item by an action, and the rewards and terminations."""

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
    INFEASIBLE,
    BaseModel,
    BaseState,
    BoxColumn,
    Model,
    StabilityRule,
    State,
    as_int64,
    unsigned_divmod,
)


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


@stage
def apply_action(model: Model, state: State, row: int) -> None:
    """Place the item of a live row, unless its action is illegal. Clear the info of other rows."""
    if state.status[row] != LIVE:
        clear_info(state, row)
        return
    action = as_int64(state.action[row, 0])
    base = _feasible_base(model, state, row, action)
    if base == INFEASIBLE:
        state.illegal_actions[row] += 1
    else:
        place_item(model, state, row, action, base)
        advance_item_queue(model, state, row)
    write_info(state, row, utilisation(model, state, row), base == INFEASIBLE)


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
def _feasible_base(model: Model, state: State, row: int, action: int) -> int:
    """Return the height at which an action leaves the item, or INFEASIBLE.

    The feasibility mask is not trusted, since users can write to it.
    """
    bin, orientation, x, y = decode_action(model, action)
    length, width, height = oriented_size(state, row, orientation)
    inside = x + length <= model.length and y + width <= model.width
    if not inside or not allows_orientation(model, state, row, orientation):
        return INFEASIBLE
    heights = state.heights[row, bin]
    corner = x * model.width + y
    base, supported = support_under(model, heights, corner, length, width)
    is_stable = model.stability == StabilityRule.NONE
    if model.stability == StabilityRule.ZHAO:
        far = corner + (length - 1) * model.width
        last = width - 1
        corners = heights[corner], heights[corner + last], heights[far], heights[far + last]
        is_stable = meets_zhao_rule(length * width, supported, base, corners)
    elif model.stability == StabilityRule.CENTRE:
        is_stable = centre_is_supported(model, heights, corner, length, width, base)
    elif model.stability == StabilityRule.STACK:
        is_stable = stands(model, state, row, cuboid_at(bin, x, y, base, (length, width, height)))
    return base if is_stable and base + height <= model.height else INFEASIBLE


@stage
def place_item(model: Model, state: State, row: int, action: int, base: int) -> None:
    """Add the next item to a bin, without any check."""
    bin, orientation, x, y = decode_action(model, action)
    length, width, height = oriented_size(state, row, orientation)
    corner = x * model.width + y
    raise_footprint(model, state.heights[row, bin], corner, length, width, base + height)
    if model.stability == StabilityRule.STACK:
        placed = cuboid_at(bin, x, y, base, (length, width, height))
        add_to_stack(model, state, row, placed, state.densities[row, 0])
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
