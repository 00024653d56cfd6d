"""Neighbours and lanes in a stage. Try: worldbatch eval drive --stages examples/tailgating.py"""

import worldbatch as wb
from worldbatch.drive import Model, State, lane, neighbour, neighbour_count

HEADWAY = 1.5  # seconds


@wb.stage
def tailgating(model: Model, state: State, row: int) -> float:
    """Return the seconds by which the car follows its leader too closely."""
    least = HEADWAY
    for index in range(neighbour_count(model, state, row)):
        other = neighbour(model, state, row, index)
        is_ahead = other.x > 0 and abs(other.y) < (state.width[row] + other.width) / 2
        if other.valid and is_ahead and state.speed[row] > 1:
            gap = other.x - (state.length[row] + other.length) / 2
            least = min(least, max(gap, 0.0) / state.speed[row])
    return HEADWAY - least


@wb.stage
def in_lane(model: Model, state: State, row: int, out: wb.Floats) -> None:
    own = lane(model, state, row)
    out[0] = own.offset
    out[1] = own.heading_error


rewards = {"tailgating": (tailgating, -0.05)}
observations = {"in_lane": (in_lane, 2)}
