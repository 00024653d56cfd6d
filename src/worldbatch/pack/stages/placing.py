"""Starts an episode, carries out an action, and says what that is worth."""

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Stage, stage
from worldbatch.pack.stages.conveyor import advance_conveyor, may_turn, start_conveyor, turned
from worldbatch.pack.stages.footprints import cover, rest
from worldbatch.pack.stages.stability import holds_centre, meets_paper_rule
from worldbatch.pack.tables import CENTRE, ILLEGAL, PAPER, Model, State, divide, wide

BIN, X, Y, Z, LENGTH, WIDTH, HEIGHT = range(7)  # columns of a placed box


@stage
def start_episode(model: Model, state: State, row: int) -> None:
    for bin in range(model.bins):
        for cell in range(state.heights.shape[2]):
            state.heights[row, bin, cell] = 0
    for column in range(state.last_box.shape[1]):
        state.last_box[row, column] = 0
    state.volume[row] = state.count[row] = 0
    if state.reset_wanted[row]:
        _report(model, state, row, False)
    start_conveyor(model, state, row)


@stage
def act(model: Model, state: State, row: int) -> None:
    """Place the item of a live row, unless its action is illegal. Clear what other rows report."""
    if state.status[row] != LIVE:
        state.utilisation[row] = 0
        state.items_packed[row] = 0
        state.illegal_action[row] = False
        for action in range(state.action_mask.shape[1]):
            state.action_mask[row, action] = False
        return
    action = wide(state.action[row, 0])
    base = _legal_base(model, state, row, action)
    if base == ILLEGAL:
        state.illegal_actions[row] += 1
    else:
        put(model, state, row, action, base)
        advance_conveyor(model, state, row)
    _report(model, state, row, base == ILLEGAL)


@stage
def _report(model: Model, state: State, row: int, illegal: bool) -> None:
    state.utilisation[row] = filled(model, state, row)
    state.items_packed[row] = state.count[row]
    state.illegal_action[row] = illegal


@stage
def filled(model: Model, state: State, row: int) -> Vec:
    return f32(state.volume[row]) / _capacity(model)


@stage
def _capacity(model: Model) -> Vec:
    return f32(model.bins * model.length * model.width * model.height)


@stage
def decode(model: Model, action: int) -> tuple[int, int, int, int]:
    """Return the bin, the orientation, x and y."""
    line, y = divide(action, model.width)
    plane, x = divide(line, model.length)
    bin, orientation = divide(plane, model.orientations)
    return bin, orientation, x, y


@stage
def _legal_base(model: Model, state: State, row: int, action: int) -> int:
    """Return the height at which an action leaves the item. Users can write to the mask."""
    bin, orientation, x, y = decode(model, action)
    length, width, height = turned(state, row, orientation)
    inside = x + length <= model.length and y + width <= model.width
    if not inside or not may_turn(model, state, row, orientation):
        return ILLEGAL
    floor = state.heights[row, bin]
    corner = x * model.width + y
    base, support = rest(model, floor, corner, length, width)
    stands = True
    if model.stability == PAPER:
        far = corner + (length - 1) * model.width
        corners = floor[corner], floor[corner + width - 1], floor[far], floor[far + width - 1]
        stands = meets_paper_rule(length * width, support, base, corners)
    elif model.stability == CENTRE:
        stands = holds_centre(model, floor, corner, length, width, base)
    return base if stands and base + height <= model.height else ILLEGAL


@stage
def put(model: Model, state: State, row: int, action: int, base: int) -> None:
    """Add the next item to a bin."""
    bin, orientation, x, y = decode(model, action)
    length, width, height = turned(state, row, orientation)
    cover(model, state.heights[row, bin], x * model.width + y, length, width, base + height)
    for column, value in enumerate((bin, x, y, wide(base), length, width, height)):
        state.last_box[row, column] = value
        if state.count[row] < state.boxes.shape[1]:
            state.boxes[row, state.count[row], column] = value
    state.volume[row] += length * width * height
    state.count[row] += 1


@stage
def volume(model: Model, state: State, row: int) -> Vec:
    """The share of the bins that the last action filled."""
    box = state.last_box[row]
    share = f32(box[LENGTH] * box[WIDTH] * box[HEIGHT]) / _capacity(model)
    return f32(0) if state.illegal_action[row] else share


@stage
def stuck(model: Model, state: State, row: int) -> Vec:
    return state.stuck[row]


@stage
def illegal_action(model: Model, state: State, row: int) -> Vec:
    return state.illegal_action[row]


REWARDS: dict[str, tuple[Stage, float]] = {
    "volume": (volume, 10.0),
    "illegal_action": (illegal_action, 0.0),
}
TERMINATIONS: dict[str, Stage] = {"stuck": stuck, "illegal_action": illegal_action}
