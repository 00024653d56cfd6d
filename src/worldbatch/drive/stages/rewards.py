"""The built-in reward terms. Each returns a value that its weight multiplies.

A new one is a stage here, and an entry in `built_in`.
"""

from numpy import float32 as f32

from worldbatch.drive.geometry import magnitude, pose_at, segment_at
from worldbatch.drive.scene.signals import LightColour
from worldbatch.drive.stages.logs import own_entry
from worldbatch.drive.stages.roads import lane_of, speed_limit_of
from worldbatch.drive.stages.signals import (
    colour_of,
    faces_red,
    line_ahead,
    must_halt,
    stopping_demand,
)
from worldbatch.drive.stages.starts import seconds_left
from worldbatch.drive.stages.violations import WRONG_WAY
from worldbatch.drive.tables import Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Stage, stage

_FIRM_TURN = f32(5)  # m/s²
_COMFORTABLE_ACCELERATION = f32(3)  # m/s²
_COMFORTABLE_JERK = f32(5)  # m/s³
_GENTLE_BRAKING = f32(1)  # m/s²
_HARD_BRAKING = f32(4)  # m/s²
_FARTHEST_FROM_LOG = f32(10)  # metres


@stage
def goal(model: Model, state: State, row: int) -> Vec:
    return state.reached_goal[row]


@stage
def progress(model: Model, state: State, row: int) -> Vec:
    return state.progress[row]


@stage
def step(model: Model, state: State, row: int) -> int:
    return 1


@stage
def collision(model: Model, state: State, row: int) -> Vec:
    return state.collided[row]


@stage
def at_fault(model: Model, state: State, row: int) -> Vec:
    return state.at_fault[row]


@stage
def wrong_way(model: Model, state: State, row: int) -> Vec:
    """Return 0 outside oncoming lanes, rising to 1 at the distance in them that is flagged."""
    return simd.minimum(state.wrong_way_dist[row] / WRONG_WAY, f32(1))


@stage
def off_road(model: Model, state: State, row: int) -> Vec:
    return state.off_road[row]


@stage
def red_light(model: Model, state: State, row: int) -> Vec:
    return state.ran_red_light[row]


@stage
def stop_sign(model: Model, state: State, row: int) -> Vec:
    return state.ran_stop_sign[row]


@stage
def rushing(model: Model, state: State, row: int) -> Vec:
    """Return how much harder than gently a car would have to brake for the light ahead.

    A penalty at the line alone is hard to learn from, as only seconds of braking avoid it.
    """
    signal, gap, beside = line_ahead(model, state, row)
    if signal < 0:
        return f32(0)
    own, braking = stopping_demand(state, row, gap, beside)
    colour = colour_of(model, state, model.world[row], signal)
    if colour == LightColour.RED or (colour == LightColour.AMBER and braking < _HARD_BRAKING):
        return own * simd.maximum(braking - _GENTLE_BRAKING, f32(0))
    return f32(0)


@stage
def rushing_sign(model: Model, state: State, row: int) -> Vec:
    """Return the same for a stop sign, until the car has halted for it."""
    signal, gap, beside = line_ahead(model, state, row)
    if signal < 0 or not must_halt(model, state, row, signal, gap):
        return f32(0)
    own, braking = stopping_demand(state, row, gap, beside)
    return own * simd.maximum(braking - _GENTLE_BRAKING, f32(0))


@stage
def late(model: Model, state: State, row: int) -> bool:
    """Mark the last second before a trip is due. A cost without end would make crashing pay.

    A car that faces a red light is excused, or it would learn to leave the road to get round it.
    """
    return bool(0 <= seconds_left(model, state, row) < 1 and not faces_red(model, state, row))


@stage
def speed(model: Model, state: State, row: int) -> Vec:
    """Return the squared speed, in units of 10 m/s."""
    return state.speed[row] * state.speed[row] * f32(1 / 100)


@stage
def reversing(model: Model, state: State, row: int) -> Vec:
    """Return the speed backwards."""
    return simd.maximum(-state.speed[row], f32(0))


@stage
def acceleration(model: Model, state: State, row: int) -> Vec:
    """Return the squared acceleration along the heading."""
    return state.acceleration[row] * state.acceleration[row]


@stage
def cornering(model: Model, state: State, row: int) -> Vec:
    """Return the squared sideways acceleration. Past a firm turn's it grows only linearly."""
    sideways = abs(state.sideways[row])
    return sideways * simd.minimum(sideways, _FIRM_TURN)


@stage
def discomfort(model: Model, state: State, row: int) -> Vec:
    """Count which are beyond comfort: the acceleration ahead, the one sideways, and either jerk."""
    jerk = simd.maximum(abs(state.jerk[row]), abs(state.sideways_jerk[row]))
    return (
        f32(abs(state.acceleration[row]) > _COMFORTABLE_ACCELERATION)
        + f32(abs(state.sideways[row]) > _COMFORTABLE_ACCELERATION)
        + f32(jerk > _COMFORTABLE_JERK)
    )


@stage
def off_lane(model: Model, state: State, row: int) -> Vec:
    """Return 0 on a lane's centre and along it, rising to 1 a lane's width away or across it."""
    lane, misfit = lane_of(model, state, row)
    return simd.minimum(misfit, f32(1)) if lane >= 0 else f32(0)


@stage
def lane_speed(model: Model, state: State, row: int) -> Vec:
    """Return the speed along the car's lane in units of 10 m/s, and 0 off the lanes."""
    lane, misfit = lane_of(model, state, row)
    if misfit >= 1:
        return f32(0)
    _, _, x, y = segment_at(model.segments, lane)
    along = (x * state.cos[row] + y * state.sin[row]) / magnitude(x, y)
    return state.speed[row] * along * f32(1 / 10)


@stage
def over_limit(model: Model, state: State, row: int) -> Vec:
    """Return the speed above the limit of the car's lane, and 0 where none is known."""
    limit = speed_limit_of(model, state, row)
    return simd.maximum(abs(state.speed[row]) - limit, f32(0)) if limit > 0 else f32(0)


@stage
def off_log(model: Model, state: State, row: int) -> Vec:
    """Return the metres to where the log is at this point of the trip, and 0 where it has a gap."""
    entry = own_entry(model, state, row, 0)
    if entry < 0:
        return f32(0)
    logged = pose_at(model.log_poses, entry)
    to_x = logged.x - state.x[row]
    to_y = logged.y - state.y[row]
    return simd.minimum(magnitude(to_x, to_y), _FARTHEST_FROM_LOG)


def built_in(sees_signals: bool) -> dict[str, tuple[Stage, float]]:
    """Return every reward with its default weight. A car is not blamed for what it cannot see."""
    weights = {goal: 1.0, progress: 0.02, step: -0.01, collision: -2.0, off_road: -2.0}
    weights |= {red_light: -2.0 * sees_signals, stop_sign: -0.5 * sees_signals}
    comfort = acceleration, cornering, discomfort
    others = rushing, late, speed, reversing, *comfort, off_lane, lane_speed, over_limit, off_log
    weights |= dict.fromkeys((*others, at_fault, wrong_way, rushing_sign), 0.0)
    return {term.__name__: (term, weight) for term, weight in weights.items()}
