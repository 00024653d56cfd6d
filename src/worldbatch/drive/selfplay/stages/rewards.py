"""The reward terms of self-play. Those that are not events count by the metre or the second."""

from numpy import float32 as f32

from worldbatch.drive.scene.signals import LightColour
from worldbatch.drive.selfplay.stages.drivers import has_cause_to_stand, stalled
from worldbatch.drive.selfplay.stages.observing import (
    STANDOFF,
    amber_margin,
    braking_for,
    must_halt,
)
from worldbatch.drive.selfplay.stages.routes import speed_limit
from worldbatch.drive.selfplay.tables import Model, State
from worldbatch.drive.stages import rewards
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Stage, stage

_GENTLE_BRAKING = f32(1.5)  # m/s²
_CREEPING = f32(4)  # m/s² of braking that count as much as 1 m/s at the line
_WALKING = f32(2)  # m/s
_HEADWAY = f32(1)  # seconds
_LEAST_GAP = f32(1.5)  # metres
_AMBER_MARGIN = f32(4)  # metres past the line at red, with which a car may go on at amber


@stage
def progress(model: Model, state: State, row: int) -> Vec:
    """Return the metres by which the step shortened the route."""
    return state.route_progress[row]


@stage
def collision(model: Model, state: State, row: int) -> bool:
    """A blind driver is excused, or it would learn to stand still and be no hazard."""
    return bool(state.collided[row] and not state.is_blind[row])


@stage
def wrong_way(model: Model, state: State, row: int) -> Vec:
    return state.wrong_way[row]


@stage
def over_limit(model: Model, state: State, row: int) -> Vec:
    """Return the metres driven beyond what the speed limit allows."""
    limit = speed_limit(model, state, model.world[row], state.lane[row])
    return simd.maximum(state.speed[row] - limit, f32(0)) * model.time_step


@stage
def off_centre(model: Model, state: State, row: int) -> Vec:
    """Return the metres beside the lane's centre, up to 2, times the seconds."""
    return simd.minimum(abs(state.lane_offset[row]), f32(2)) * model.time_step


@stage
def discomfort(model: Model, state: State, row: int) -> Vec:
    """Return the squared acceleration, ahead and sideways, times the seconds."""
    ahead = f32(0) if state.braking_left[row] > 0 else state.acceleration[row]
    return (ahead * ahead + state.sideways[row] * state.sideways[row]) * model.time_step


@stage
def rushing(model: Model, state: State, row: int) -> Vec:
    """Return how much harder than gently the car must brake for its line, times the seconds.

    Creeping up to the line counts too, as no braking is needed for it.
    """
    colour = state.line_colour[row]
    must_stop = colour == LightColour.RED or must_halt(model, state, row)
    if colour == LightColour.AMBER:
        must_stop = amber_margin(model, state, row) < _AMBER_MARGIN
    if not must_stop:
        return f32(0)
    braking = braking_for(state.speed[row], state.line_gap[row])
    creeping = _CREEPING * state.speed[row] if state.line_gap[row] < STANDOFF else f32(0)
    return (simd.maximum(braking - _GENTLE_BRAKING, f32(0)) + creeping) * model.time_step


@stage
def idling(model: Model, state: State, row: int) -> Vec:
    """Return the seconds spent below a walking pace with no cause."""
    if has_cause_to_stand(state, row):
        return f32(0)
    return simd.maximum(f32(1) - state.speed[row] / _WALKING, f32(0)) * model.time_step


@stage
def tailgating(model: Model, state: State, row: int) -> Vec:
    """Return the same for the leader, plus the share of a safe gap that is missing."""
    if state.is_blind[row]:
        return f32(0)
    gap = simd.maximum(state.leader_gap[row], f32(0))
    braking = braking_for(state.speed[row] - state.leader_speed[row], gap)
    missing = f32(1) - gap / (_LEAST_GAP + _HEADWAY * abs(state.speed[row]))
    harder = simd.maximum(braking - _GENTLE_BRAKING, f32(0))
    return (harder + simd.maximum(missing, f32(0))) * model.time_step


_WEIGHTS = {
    progress: 0.02,
    rewards.goal: 0.1,
    collision: -3.0,
    rewards.at_fault: 0.0,
    rewards.off_road: -3.0,
    rewards.red_light: -3.0,
    rewards.stop_sign: -3.0,
    wrong_way: -3.0,
    stalled: -4.0,
    rushing: -0.15,
    idling: -0.08,
    tailgating: -0.05,
    over_limit: -0.04,
    off_centre: -0.08,
    discomfort: -0.003,
}
BUILT_IN: dict[str, tuple[Stage, float]] = {
    term.__name__: (term, weight) for term, weight in _WEIGHTS.items()
}
