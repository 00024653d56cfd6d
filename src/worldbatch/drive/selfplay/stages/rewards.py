"""The reward terms of self-play. Those that are not events count by the metre or the second."""

from numpy import float32 as f32

from worldbatch.drive.selfplay.stages.ahead import (
    STANDOFF,
    braking_for,
    gap_to_full_junction,
    gap_to_line,
)
from worldbatch.drive.selfplay.stages.conflicts import conflict_of
from worldbatch.drive.selfplay.stages.drivers import has_cause_to_stand, stalled
from worldbatch.drive.selfplay.stages.routes import speed_limit
from worldbatch.drive.selfplay.tables import KERB_PROBES, Model, Precedence, State
from worldbatch.drive.stages import rewards
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Stage, stage

_GENTLE_BRAKING = f32(1.5)  # m/s²
_CREEPING = f32(4)  # m/s² of braking that count as much as 1 m/s at the line
_WALKING = f32(2)  # m/s
_BEND_LEEWAY = f32(1)  # m/s
_HEADWAY = f32(1)  # seconds
_SAFE_CLEARANCE = f32(0.7)  # metres
_CLOSED_UP = f32(4)  # metres; a looser queue gets fewer cars through a green light
_LEAST_GAP = f32(1.5)  # metres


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
    """Return the metres driven beyond what the speed limit and the bends ahead allow."""
    limit = speed_limit(model, state, model.world[row], state.lane[row])
    limit = simd.minimum(limit, state.bend_speed[row] + _BEND_LEEWAY)
    return simd.maximum(state.speed[row] - limit, f32(0)) * model.time_step


@stage
def off_centre(model: Model, state: State, row: int) -> Vec:
    """Return the metres beside the lane's centre, up to 2, times the seconds."""
    return simd.minimum(abs(state.lane_offset[row]), f32(2)) * model.time_step


@stage
def scraping(model: Model, state: State, row: int) -> Vec:
    """Return the share of a safe clearance from road edges that is missing, times the seconds."""
    least = _SAFE_CLEARANCE
    for probe in range(KERB_PROBES - 1):  # the last lies beyond the car
        for side in range(2):
            least = simd.minimum(least, state.clearances[row, probe, side])
    return (f32(1) - least / _SAFE_CLEARANCE) * model.time_step


@stage
def discomfort(model: Model, state: State, row: int) -> Vec:
    """Return the squared acceleration, ahead and sideways, times the seconds."""
    ahead = f32(0) if state.braking_left[row] > 0 else state.acceleration[row]
    return (ahead * ahead + state.sideways[row] * state.sideways[row]) * model.time_step


@stage
def _beyond_gentle(closing_speed: Vec, gap: Vec) -> Vec:
    return simd.maximum(braking_for(closing_speed, gap) - _GENTLE_BRAKING, f32(0))


@stage
def rushing(model: Model, state: State, row: int) -> Vec:
    """Return how much harder than gently the car must brake for its line, times the seconds.

    Creeping up to the line counts too, as no braking is needed for it.
    """
    gap = gap_to_line(model, state, row)
    creeping = _CREEPING * state.speed[row] if gap < STANDOFF else f32(0)
    return (_beyond_gentle(state.speed[row], gap) + creeping) * model.time_step


@stage
def barging(model: Model, state: State, row: int) -> Vec:
    """Return the same for a conflict in which the car gives way, or a junction that is full."""
    conflict = conflict_of(state, row, Precedence.GIVES_WAY.value)
    gap = simd.minimum(conflict.gap, gap_to_full_junction(state, row))
    return _beyond_gentle(state.speed[row], gap) * model.time_step


@stage
def idling(model: Model, state: State, row: int) -> Vec:
    """Return the seconds spent below a walking pace with no cause."""
    if has_cause_to_stand(state, row, _CLOSED_UP):
        return f32(0)
    return simd.maximum(f32(1) - state.speed[row] / _WALKING, f32(0)) * model.time_step


@stage
def tailgating(model: Model, state: State, row: int) -> Vec:
    """Return the same for the leader, plus the share of a safe gap that is missing."""
    if state.is_blind[row]:
        return f32(0)
    gap = simd.maximum(state.leader_gap[row], f32(0))
    missing = f32(1) - gap / (_LEAST_GAP + _HEADWAY * abs(state.speed[row]))
    harder = _beyond_gentle(state.speed[row] - state.leader_speed[row], gap)
    return (harder + simd.maximum(missing, f32(0))) * model.time_step


_WEIGHTS = {
    progress: 0.015,
    rewards.goal: 0.1,
    collision: -6.0,
    rewards.at_fault: 0.0,
    rewards.off_road: -6.0,
    rewards.red_light: -8.0,
    rewards.stop_sign: -6.0,
    wrong_way: -6.0,
    stalled: -6.0,
    rushing: -0.25,
    barging: -0.08,
    idling: -0.08,
    tailgating: -0.1,
    over_limit: -0.04,
    off_centre: -0.08,
    scraping: -0.4,
    discomfort: -0.003,
}
BUILT_IN: dict[str, tuple[Stage, float]] = {
    term.__name__: (term, weight) for term, weight in _WEIGHTS.items()
}
