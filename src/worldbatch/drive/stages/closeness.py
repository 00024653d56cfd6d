"""The closeness encoding, in which what matters most has the largest numbers.

A slot's features fade to zero with distance, as an empty slot's are. A maximum over slots then
picks out the near and the dangerous from the first update on.
"""

from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import turn_into
from worldbatch.drive.stages.observing import Encoding
from worldbatch.drive.stages.trips import seconds_left
from worldbatch.drive.tables import Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

_TINY = f32(1e-3)  # keeps divisions finite
# Metres within which a bearing fades. On a lane's very centre, rounding would decide it.
_BLUR = f32(0.1)
_STANDING = f32(1e-2)  # m/s; a car that has braked to a halt is left with rounding of either sign
_HORIZON = f32(3)  # seconds within which a closest approach counts
_PER_SPEED = f32(1 / 10)


@stage
def _reciprocals(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """Return 1 / a and 1 / b for one division, which takes as long as ten other operations."""
    shared = f32(1) / (a * b)
    return b * shared, a * shared


@stage
def _closeness(distance: Vec) -> tuple[Vec, Vec]:
    """Return 8 / (d + 4) and 1 / d."""
    per_offset, per_distance = _reciprocals(distance + f32(4), simd.maximum(distance, _BLUR))
    return f32(8) * per_offset, per_distance


EGO = (
    Feature("speed", "10 m/s", "negative in reverse"),
    Feature("length", "5 m", "as used for collisions"),
    Feature("width", "2 m", "as used for collisions"),
    Feature("goal_cos", "", "of the goal's bearing"),
    Feature("goal_sin", "", "of the same"),
    Feature("goal_distance", "50 m", "up to 80 m"),
    Feature("goal_closeness", "", "10 / (d + 5), with d the distance in metres"),
    Feature("time_left", "9 s", "until the trip is due, but at most 9 s and at least 0"),
    Feature("pace", "10 m/s", "the distance over that time less 1 s, or 1 s; up to 40 m/s"),
)


@stage
def ego(model: Model, state: State, row: int, goal_x: Vec, goal_y: Vec) -> tuple[Vec, ...]:
    distance = state.goal_distance[row]
    per_distance = f32(1) / (distance + _TINY)
    time_left = simd.clip(seconds_left(model, state, row), f32(0), f32(9))
    pace = distance / simd.maximum(time_left - f32(1), f32(1))
    return (
        state.speed[row] * _PER_SPEED,
        state.length[row] * f32(1 / 5),
        state.width[row] * f32(1 / 2),
        goal_x * per_distance,
        goal_y * per_distance,
        simd.minimum(distance, f32(80)) * f32(1 / 50),
        f32(10) / (distance + f32(5)),
        time_left * f32(1 / 9),
        simd.minimum(pace, f32(40)) * _PER_SPEED,
    )


PARTNER = (
    Feature("closeness", "", "c = 8 / (d + 4), with d the metres between centres"),
    Feature("bearing_cos", "", "of its bearing, times c"),
    Feature("bearing_sin", "", "of the same, times c"),
    Feature("cos", "", "of its heading less the car's, times c"),
    Feature("sin", "", "of the same, times c"),
    Feature("velocity_x", "10 m/s", "its velocity less the car's, times c"),
    Feature("velocity_y", "10 m/s", "the same, to the left"),
    Feature("length", "5 m", "as used for collisions, times c"),
    Feature("width", "2 m", "the same"),
    Feature("risk", "", "r = 3 / ((1 + e / 2) (1 + t)), with e the squared miss at time t"),
    Feature("miss_x", "box sizes", "where it passes closest within 3 s, times r"),
    Feature("miss_y", "box sizes", "the same, to the left"),
    Feature("risk_time", "3 s", "t times r"),
    Feature("risk_cos", "", "of its bearing, times r"),
    Feature("risk_sin", "", "of the same, times r"),
    Feature("risk_velocity_y", "10 m/s", "its sideways speed, times r"),
)


@stage
def _closest_approach(own: Records, pose: Records, body: Records) -> tuple[Vec, Vec, Vec]:
    """Return when and where a body passes closest, in units of the two boxes' half-extents."""
    x, y, cos, sin = pose
    length, width, velocity_x, velocity_y = body
    per_length, per_width = _reciprocals(
        own[0] + length * abs(cos) + width * abs(sin), own[1] + length * abs(sin) + width * abs(cos)
    )
    x = x * per_length
    velocity_x = velocity_x * per_length
    y = y * per_width
    velocity_y = velocity_y * per_width
    closing = -(x * velocity_x + y * velocity_y)
    time = closing / (velocity_x * velocity_x + velocity_y * velocity_y + _TINY)
    time = simd.clip(time, f32(0), _HORIZON)
    return time, x + velocity_x * time, y + velocity_y * time


@stage
def partner(own: Records, speed: Vec, pose: Records, body: Records) -> tuple[Vec, ...]:
    x, y, cos, sin = pose
    length = body[0]
    width = body[1]
    velocity_x = body[2] - speed
    velocity_y = body[3]
    close, per_distance = _closeness(simd.sqrt(x * x + y * y))
    bearing_cos = x * per_distance
    bearing_sin = y * per_distance
    time, miss_x, miss_y = _closest_approach(own, pose, (length, width, velocity_x, velocity_y))
    risk = f32(6) / ((f32(2) + miss_x * miss_x + miss_y * miss_y) * (f32(1) + time))
    return (
        close,
        close * bearing_cos,
        close * bearing_sin,
        close * cos,
        close * sin,
        close * velocity_x * _PER_SPEED,
        close * velocity_y * _PER_SPEED,
        close * length * f32(2 / 5),
        close * width,
        risk,
        risk * miss_x,
        risk * miss_y,
        risk * time * f32(1 / 3),
        risk * bearing_cos,
        risk * bearing_sin,
        risk * velocity_y * _PER_SPEED,
    )


ROAD = (
    Feature("closeness", "", "c = 8 / (d + 4), with d the metres to the segment's nearest point"),
    Feature("bearing_cos", "", "of that point's bearing, times c; it fades to 0 within 0.1 m"),
    Feature("bearing_sin", "", "of the same, times c"),
    Feature("cos", "", "of its direction, times c; an edge is taken to point ahead"),
    Feature("sin", "", "of the same, times c"),
    Feature("onward", "20 m", "how far it goes on from that point, up to 20 m, times c"),
    Feature("backward", "20 m", "how far it goes back, likewise"),
    Feature("goal_side", "", "o / (|o| + 4) times c, with the goal o metres left of its line"),
    Feature("risk", "", "r = 2 / ((1 + e) (1 + t)); going straight misses it by √e m, in t s"),
    Feature("risk_sin", "", "of its direction, times r"),
)


@stage
def _risk_ahead(x: Vec, y: Vec, speed: Vec) -> tuple[Vec, Vec]:
    """Rate, as a fraction, how soon and how closely a car that goes straight on passes a point."""
    ahead = x * (f32(-1) if speed < -_STANDING else f32(1))
    behind = simd.minimum(ahead, f32(0))
    reach = abs(speed) + f32(1)
    miss = y * y + behind * behind
    return f32(2) * reach, (f32(1) + miss) * (reach + ahead - behind)


@stage
def road(
    segment: Records, is_edge: bool, speed: Vec, goal: tuple[Vec, Vec]
) -> tuple[Vec, tuple[Vec, ...]]:
    x, y, half_x, half_y = segment
    half = simd.sqrt(half_x * half_x + half_y * half_y)
    per_half = simd.select((half_x < 0) & is_edge, f32(-1), f32(1)) / half
    cos = half_x * per_half
    sin = half_y * per_half
    along = simd.clip(-turn_into((x, y, cos, sin), x, y)[0], -half, half)
    x = x + along * cos
    y = y + along * sin
    squared_distance = x * x + y * y
    close, per_distance = _closeness(simd.sqrt(squared_distance))
    to_crossing = -y * sin / (sin * sin + _TINY)  # where its line meets the car's
    to_crossing = simd.clip(to_crossing, -half - along, half - along)
    risk, divisor = _risk_ahead(x + to_crossing * cos, y + to_crossing * sin, speed)
    goal_side = turn_into((x, y, cos, sin), goal[0] - x, goal[1] - y)[1]
    per_divisor, per_side = _reciprocals(divisor, abs(goal_side) + f32(4))
    risk *= per_divisor
    return squared_distance, (
        close,
        close * x * per_distance,
        close * y * per_distance,
        close * cos,
        close * sin,
        close * simd.minimum((half - along) * f32(1 / 20), f32(1)),
        close * simd.minimum((half + along) * f32(1 / 20), f32(1)),
        close * goal_side * per_side,
        risk,
        risk * sin,
    )


CLOSENESS = Encoding(ego, partner, road, EGO, PARTNER, ROAD, lookahead=0.5)
