"""The plain encoding: seven scaled numbers for the car and for each slot."""

from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import turn_into
from worldbatch.drive.stages.observing import Encoding
from worldbatch.drive.tables import Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

_PER_RANGE = f32(1 / 50)
_PER_SPEED = f32(1 / 100)
_PER_LENGTH = f32(1 / 30)
_PER_WIDTH = f32(1 / 15)

EGO = (
    Feature("goal_x", "200 m", "how far ahead the goal lies"),
    Feature("goal_y", "200 m", "how far to the left it lies"),
    Feature("speed", "100 m/s", "negative in reverse"),
    Feature("width", "15 m", "as used for collisions"),
    Feature("length", "30 m", "as used for collisions"),
    Feature("collided", "", "1 while the car touches another object"),
    Feature("off_road", "", "1 while it touches a road edge"),
)


@stage
def ego(model: Model, state: State, row: int, goal_x: Vec, goal_y: Vec) -> tuple[Vec, ...]:
    # After a restart in the same step, the events are still those of the episode before.
    current = not state.episode_start[row]
    return (
        goal_x * f32(1 / 200),
        goal_y * f32(1 / 200),
        state.speed[row] * _PER_SPEED,
        state.width[row] * _PER_WIDTH,
        state.length[row] * _PER_LENGTH,
        f32(state.collided[row] & current),
        f32(state.off_road[row] & current),
    )


PARTNER = (
    Feature("x", "50 m", "how far ahead its centre lies"),
    Feature("y", "50 m", "how far to the left"),
    Feature("width", "15 m", "as used for collisions"),
    Feature("length", "30 m", "as used for collisions"),
    Feature("cos", "", "of its heading less the car's"),
    Feature("sin", "", "of the same"),
    Feature("speed", "100 m/s", "along its own heading"),
)


@stage
def partner(own: Records, speed: Vec, pose: Records, body: Records) -> tuple[Vec, ...]:
    x, y, cos, sin = pose
    width = body[1] * (f32(2) * _PER_WIDTH)
    length = body[0] * (f32(2) * _PER_LENGTH)
    its_speed = turn_into(pose, body[2], body[3])[0]
    return x * _PER_RANGE, y * _PER_RANGE, width, length, cos, sin, its_speed * _PER_SPEED


ROAD = (
    Feature("x", "50 m", "how far ahead the segment's middle lies"),
    Feature("y", "50 m", "how far to the left"),
    Feature("length", "100 m", "of the segment"),
    Feature("cos", "", "of its direction less the car's heading"),
    Feature("sin", "", "of the same"),
    Feature("offset", "50 m", "how far its line passes to the left of the car, looking along it"),
    Feature("gap", "50 m", "how far the car is beyond its ends, along it"),
)


@stage
def road(
    segment: Records, is_edge: bool, speed: Vec, goal: tuple[Vec, Vec]
) -> tuple[Vec, tuple[Vec, ...]]:
    x, y, half_x, half_y = segment
    half = simd.sqrt(half_x * half_x + half_y * half_y)
    per_half = f32(1) / half
    x = x * _PER_RANGE
    y = y * _PER_RANGE
    cos = half_x * per_half
    sin = half_y * per_half
    along, offset = turn_into((x, y, cos, sin), x, y)
    length = half * _PER_RANGE
    gap = simd.maximum(abs(along) - length, f32(0))
    return (offset * offset + gap * gap) * f32(50 * 50), (x, y, length, cos, sin, offset, gap)


PLAIN = Encoding(ego, partner, road, EGO, PARTNER, ROAD, lookahead=0.0)
