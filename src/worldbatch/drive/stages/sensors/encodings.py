"""The two default encodings of the ego car, its partners and the road segments.

Under `closeness` a slot's features fade to zero with distance, as an empty slot's are. A max-pool
over slots then picks out the near and the dangerous from the first update on. `plain` has seven
scaled numbers for the car and for each slot.
"""

from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import Box, Local, Pose, Segment, rotate_into
from worldbatch.drive.stages.sensors.observing import Ego, GridEncoding, view_box
from worldbatch.drive.stages.starts import seconds_left
from worldbatch.drive.tables import Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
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


_CLOSENESS_EGO = (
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
def _closeness_ego(
    model: Model, state: State, row: int, goal_x: Vec, goal_y: Vec
) -> tuple[Vec, ...]:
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


_CLOSENESS_PARTNER = (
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
def _closest_approach(own: Box, pose: Pose, box: Box) -> tuple[Vec, Vec, Vec]:
    """Return the closest point of approach (CPA) of a box: its time, and the miss in x and y.

    t = clip(-p·v / |v|², 0, 3 s), with p and v relative, in units of both boxes' half-extents.
    """
    x, y, cos, sin = pose
    length, width, velocity_x, velocity_y = box
    per_length, per_width = _reciprocals(
        own.half_length + length * abs(cos) + width * abs(sin),
        own.half_width + length * abs(sin) + width * abs(cos),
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
def _closeness_partner(ego: Ego, pose: Pose, box: Box) -> tuple[Vec, ...]:
    x, y, cos, sin = pose
    length, width, velocity_x, velocity_y = view_box(ego, box)
    velocity_x = velocity_x - ego.speed
    close, per_distance = _closeness(simd.sqrt(x * x + y * y))
    bearing_cos = x * per_distance
    bearing_sin = y * per_distance
    relative = Box(length, width, velocity_x, velocity_y)
    time, miss_x, miss_y = _closest_approach(ego.box, pose, relative)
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


_CLOSENESS_ROAD = (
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
def _closeness_road(
    segment: Segment, is_edge: bool, speed: Vec, goal: Local
) -> tuple[Vec, tuple[Vec, ...]]:
    x, y, half_x, half_y = segment
    half = simd.sqrt(half_x * half_x + half_y * half_y)
    per_half = simd.select((half_x < 0) & is_edge, f32(-1), f32(1)) / half
    cos = half_x * per_half
    sin = half_y * per_half
    along = simd.clip(-rotate_into(Pose(x, y, cos, sin), x, y).ahead, -half, half)
    x = x + along * cos
    y = y + along * sin
    squared_distance = x * x + y * y
    close, per_distance = _closeness(simd.sqrt(squared_distance))
    to_crossing = -y * sin / (sin * sin + _TINY)  # where its line meets the car's
    to_crossing = simd.clip(to_crossing, -half - along, half - along)
    risk, divisor = _risk_ahead(x + to_crossing * cos, y + to_crossing * sin, speed)
    goal_side = rotate_into(Pose(x, y, cos, sin), goal.ahead - x, goal.left - y).left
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


CLOSENESS = GridEncoding(
    ego=_closeness_ego,
    partner=_closeness_partner,
    road=_closeness_road,
    ego_features=_CLOSENESS_EGO,
    partner_features=_CLOSENESS_PARTNER,
    road_features=_CLOSENESS_ROAD,
    lookahead=0.5,
)


# The plain encoding

_PER_RANGE = f32(1 / 50)
_PER_PLAIN_SPEED = f32(1 / 100)
_PER_LENGTH = f32(1 / 30)
_PER_WIDTH = f32(1 / 15)

_PLAIN_EGO = (
    Feature("goal_x", "200 m", "how far ahead the goal lies"),
    Feature("goal_y", "200 m", "how far to the left it lies"),
    Feature("speed", "100 m/s", "negative in reverse"),
    Feature("width", "15 m", "as used for collisions"),
    Feature("length", "30 m", "as used for collisions"),
    Feature("collided", "", "1 while the car touches another object"),
    Feature("off_road", "", "1 while it touches a road edge"),
)


@stage
def _plain_ego(model: Model, state: State, row: int, goal_x: Vec, goal_y: Vec) -> tuple[Vec, ...]:
    # After a restart in the same step, the events are still those of the episode before.
    current = not state.episode_start[row]
    return (
        goal_x * f32(1 / 200),
        goal_y * f32(1 / 200),
        state.speed[row] * _PER_PLAIN_SPEED,
        state.width[row] * _PER_WIDTH,
        state.length[row] * _PER_LENGTH,
        f32(state.collided[row] & current),
        f32(state.off_road[row] & current),
    )


_PLAIN_PARTNER = (
    Feature("x", "50 m", "how far ahead its centre lies"),
    Feature("y", "50 m", "how far to the left"),
    Feature("width", "15 m", "as used for collisions"),
    Feature("length", "30 m", "as used for collisions"),
    Feature("cos", "", "of its heading less the car's"),
    Feature("sin", "", "of the same"),
    Feature("speed", "100 m/s", "along its own heading"),
)


@stage
def _plain_partner(ego: Ego, pose: Pose, box: Box) -> tuple[Vec, ...]:
    box = view_box(ego, box)
    x, y, cos, sin = pose
    width = box.half_width * (f32(2) * _PER_WIDTH)
    length = box.half_length * (f32(2) * _PER_LENGTH)
    its_speed = rotate_into(pose, box.velocity_x, box.velocity_y).ahead
    return x * _PER_RANGE, y * _PER_RANGE, width, length, cos, sin, its_speed * _PER_PLAIN_SPEED


_PLAIN_ROAD = (
    Feature("x", "50 m", "how far ahead the segment's middle lies"),
    Feature("y", "50 m", "how far to the left"),
    Feature("length", "100 m", "of the segment"),
    Feature("cos", "", "of its direction less the car's heading"),
    Feature("sin", "", "of the same"),
    Feature("offset", "50 m", "how far its line passes to the left of the car, looking along it"),
    Feature("gap", "50 m", "how far the car is beyond its ends, along it"),
)


@stage
def _plain_road(
    segment: Segment, is_edge: bool, speed: Vec, goal: Local
) -> tuple[Vec, tuple[Vec, ...]]:
    """The root and the division are slow, so neither waits for the other, and little for both."""
    x, y, half_x, half_y = segment
    half_sq = half_x * half_x + half_y * half_y
    half = simd.sqrt(half_sq)
    per_half_sq = f32(1) / half_sq
    along, offset = rotate_into(Pose(x, y, half_x, half_y), x, y)  # both times `half`
    gap = simd.maximum(abs(along) - half_sq, f32(0))
    length = half * _PER_RANGE
    return (offset * offset + gap * gap) * per_half_sq, (
        x * _PER_RANGE,
        y * _PER_RANGE,
        length,
        half_x * per_half_sq * half,
        half_y * per_half_sq * half,
        offset * per_half_sq * length,
        gap * per_half_sq * length,
    )


PLAIN = GridEncoding(
    ego=_plain_ego,
    partner=_plain_partner,
    road=_plain_road,
    ego_features=_PLAIN_EGO,
    partner_features=_PLAIN_PARTNER,
    road_features=_PLAIN_ROAD,
)
