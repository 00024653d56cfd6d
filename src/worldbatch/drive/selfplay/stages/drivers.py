"""The dynamics of self-play, the drivers who brake at random, and those who stall."""

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.episodes import LIVE, rows_of
from worldbatch.drive.scene.signals import LightColour
from worldbatch.drive.selfplay.stages.ahead import gap_to_full_junction
from worldbatch.drive.selfplay.stages.conflicts import conflict_of
from worldbatch.drive.selfplay.tables import Model, Precedence, State
from worldbatch.drive.stages import dynamics
from worldbatch.jit import simd, trig
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

LONGEST_STALL = f32(20)  # seconds
_STANDING = f32(1)  # m/s
_QUEUE_GAP = f32(8)  # metres
_FASTEST = f32(45)  # m/s
_SHARPEST = f32(0.25)  # curvature, in 1/m
_REAR_AXLE = f32(0.3)  # of a car's length, behind its centre
_MOST_SLIP = f32(0.9)  # its sine
_FIT_SECONDS = f32(20)  # from one fit of braking to the next, on average
_SHORTEST_FIT = f32(1)  # seconds
_LONGEST_FIT = f32(5)


@stage
def drive_scaled_bicycle(model: Model, state: State, row: int) -> None:
    """Advance a kinematic bicycle about its centre, along an arc. It never reverses.

    With steering u and mean speed v, the curvature is κ = u min(0.25 / m, 5 m/s² / v²), so that
    one grid of actions serves at every speed. The slip angle is β = asin(κ l), with the rear axle
    l behind the centre. Nothing carries over but the speed, so a policy suits any time step.
    """
    wanted = dynamics.control(model, state, row, 0)
    if state.braking_left[row] > 0:
        wanted = dynamics.HARDEST_BRAKING
    gain = state.throttle_gain[row] if wanted > 0 else state.brake_gain[row]
    acceleration = simd.minimum(wanted, dynamics.HARDEST_ACCELERATION) * gain
    before = simd.maximum(state.speed[row], f32(0))
    after = simd.clip(before + acceleration * model.time_step, f32(0), _FASTEST)
    speed = (before + after) * f32(0.5)
    travel = speed * model.time_step
    if after == 0 and acceleration < 0:  # it comes to rest within the step
        travel = before * before / (f32(-2) * acceleration)

    sharpest = simd.minimum(_SHARPEST, dynamics.HARDEST_TURN / dynamics.steering_speed(speed))
    curvature = (
        dynamics.leftward_control(model, state, row, 1) * state.steering_gain[row] * sharpest
    )
    rear = _REAR_AXLE * dynamics.wheelbase(model, state, row)
    slip_sin = simd.clip(curvature * rear, -_MOST_SLIP, _MOST_SLIP)
    slip_cos = simd.sqrt(f32(1) - slip_sin * slip_sin)
    turn = curvature * travel
    cos, sin = trig.cos_sin(turn * f32(0.5))
    chord = travel * (f32(1) - turn * turn * f32(1 / 24))
    ahead = chord * (cos * slip_cos - sin * slip_sin)
    aside = chord * (sin * slip_cos + cos * slip_sin)
    dynamics.move(model, state, row, ahead, aside, turn, after)


@stage
def brake_at_random(model: Model, state: State, world: int) -> None:
    """Count down the erratic drivers' fits of braking, and start new ones as a Poisson process."""
    for row in rows_of(model, world):
        if state.is_erratic[row] and state.status[row] == LIVE:
            state.braking_left[row] = simd.maximum(
                state.braking_left[row] - model.time_step, f32(0)
            )
            if random.uniform(state, world) * _FIT_SECONDS < model.time_step:
                state.braking_left[row] = random.between(state, world, _SHORTEST_FIT, _LONGEST_FIT)


@stage
def _is_at_light(state: State, row: int, metres: Vec) -> bool:
    colour = state.line_colour[row]
    is_held = colour in (LightColour.RED.value, LightColour.AMBER.value)
    return bool(is_held and state.line_gap[row] < metres)


@stage
def has_cause_to_stand(state: State, row: int, metres: Vec) -> bool:
    """Tell whether a car has something to wait for within these metres."""
    conflict = conflict_of(state, row, Precedence.GIVES_WAY.value)
    gives_way = conflict.gap < _QUEUE_GAP and conflict.its_speed > _STANDING
    gap = simd.minimum(state.leader_gap[row], gap_to_full_junction(state, row))
    is_held = gap < metres or _is_at_light(state, row, metres)
    return bool(is_held or gives_way or state.braking_left[row] > 0)


@stage
def time_stall(model: Model, state: State, row: int) -> None:
    """Count how long a car has stood with no cause, or blocked a junction behind another."""
    blocks_junction = state.junction_gap[row] == 0 and not _is_at_light(state, row, _QUEUE_GAP)
    if state.speed[row] >= _STANDING:
        state.stall_time[row] = 0
    elif blocks_junction or not has_cause_to_stand(state, row, _QUEUE_GAP):
        state.stall_time[row] += model.time_step


@stage
def stalled(model: Model, state: State, row: int) -> bool:
    """A car that stands for good would jam its world, and teach nobody anything."""
    return bool(model.ends_stalls and state.stall_time[row] > LONGEST_STALL)
