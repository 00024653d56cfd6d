"""What lies ahead on a car's route asks of it: where it must stop, and how hard it must brake."""

from numpy import float32 as f32

from worldbatch.drive.scene import TIME_STEP
from worldbatch.drive.scene.signals import LightColour
from worldbatch.drive.selfplay.tables import YIELD_LINE, Model, State
from worldbatch.drive.stages import signals
from worldbatch.drive.tables import FAR
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

STANDOFF = f32(1.5)  # metres before a line or a leader at which a car should come to rest
_HARDEST_BRAKING = f32(8)  # m/s²
_AMBER_MARGIN = f32(6)  # metres past the line at red, with which a car may go on at amber
_HALT_MARGIN = f32(3)  # metres
_CRAWL = f32(2.5)  # m/s below which a leader may be about to stand


@stage
def braking_for(closing_speed: Vec, gap: Vec) -> Vec:
    """Return the deceleration that takes a closing speed to zero just short of a gap's end."""
    closing_speed = simd.maximum(closing_speed, f32(0))
    room = simd.maximum(gap - STANDOFF, f32(0.2))
    return simd.minimum(closing_speed * closing_speed / (f32(2) * room), _HARDEST_BRAKING)


@stage
def is_at_sign(state: State, row: int) -> bool:
    """Tell whether the next line is that of a yield sign or a stop sign."""
    return bool(state.line_colour[row] == LightColour.DARK and state.line_signal[row] >= YIELD_LINE)


@stage
def must_halt(model: Model, state: State, row: int) -> bool:
    """Tell whether the next line is that of a stop sign for which the car has not halted.

    A halt counts only well within the rule's zone, or a long step could carry a car out of it.
    """
    signal = state.line_signal[row]
    gap = state.line_gap[row] + _HALT_MARGIN
    return bool(signal >= 0 and signals.must_halt(model, state, row, signal, gap))


@stage
def amber_margin(model: Model, state: State, row: int) -> Vec:
    """Return the metres by which a car would be past its amber light at red, at its speed."""
    world = model.world[row]
    at = model.first_signal[state.scene[world]] + state.line_signal[row]
    _, time = signals.cycle_time(model, state, world, at)
    seconds = f32(signals.GREEN_STEPS + signals.AMBER_STEPS - time) * f32(TIME_STEP)
    return state.speed[row] * seconds - state.line_gap[row]


@stage
def gap_to_line(model: Model, state: State, row: int) -> Vec:
    """Return the gap to the next line if the car must stop there, and else FAR."""
    colour = state.line_colour[row]
    must_stop = colour == LightColour.RED or must_halt(model, state, row)
    if colour == LightColour.AMBER:
        must_stop = amber_margin(model, state, row) < _AMBER_MARGIN
    return state.line_gap[row] if must_stop else FAR


@stage
def gap_to_full_junction(state: State, row: int) -> Vec:
    """Return the gap to a junction in which the car's leader would leave it standing, or FAR."""
    nose = state.length[row] * f32(0.5)
    gap = state.junction_gap[row] - nose
    is_full = state.leader_gap[row] < state.junction_end[row] + nose
    is_full &= state.leader_speed[row] < _CRAWL
    return gap if is_full and 0 < gap < state.leader_gap[row] and not state.is_blind[row] else FAR


@stage
def gap_to_hold(model: Model, state: State, row: int) -> Vec:
    """Return the gap to a line or a junction before which the car should stop, or FAR."""
    return simd.minimum(gap_to_line(model, state, row), gap_to_full_junction(state, row))
