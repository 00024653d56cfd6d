"""Finds the stop lines at which a car must halt, and the mouths of junctions where it may wait."""

from numpy import float32 as f32

from worldbatch.drive.geometry import record, seen_from
from worldbatch.drive.signals import AMBER, RED
from worldbatch.drive.stages.signals import colour_of, is_stop_sign
from worldbatch.drive.stages.traffic.leaders import FIRM_BRAKING, stopping_distance
from worldbatch.drive.stages.traffic.paths import FORK, NO_MARK, SERVED, distance_to, waypoint
from worldbatch.drive.stages.traffic.slots import nose_of
from worldbatch.drive.tables import FAR, MARK, SPAN, Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

HARDEST_BRAKING = f32(8)  # m/s²
JUNCTION_LENGTH = f32(25)  # metres after its mouth in which a car should not come to rest
# m/s and metres
_HALTED = f32(0.3)
_AT_THE_LINE = f32(3)


@stage
def _distance_to_line(model: Model, state: State, scene: int, slot: int, index: int) -> Vec:
    at = model.first_signal[scene] + int(state.paths[slot, MARK, index])
    beyond, _, facing, _ = seen_from(record(model.signal_poses, at), waypoint(state, slot, index))
    return distance_to(state, slot, index) - beyond / facing


@stage
def gap_to_stop(model: Model, state: State, world: int, slot: int) -> Vec:
    """Return the gap to the first line at which a car must stop, or FAR. Note a halt at a sign."""
    scene = state.scene[world]
    speed = state.traffic_speeds[slot]
    for index in range(1, state.path_counts[slot] if model.signal_count[scene] else 0):
        signal = int(state.paths[slot, MARK, index])
        if signal < 0:
            continue
        distance = _distance_to_line(model, state, scene, slot, index)
        gap = distance - nose_of(model, state, slot)
        room = distance - state.traffic_sizes[slot, 0]
        is_sign = is_stop_sign(model, scene, signal)
        colour = colour_of(model, state, world, signal)
        braking = FIRM_BRAKING if colour == AMBER else HARDEST_BRAKING
        if is_sign and speed < _HALTED and gap < _AT_THE_LINE:
            state.paths[slot, MARK, index] = SERVED
        elif (is_sign or colour in (RED, AMBER)) and room >= stopping_distance(speed, braking):
            return gap
    return FAR


@stage
def gap_to_mouth(model: Model, state: State, world: int, slot: int, gap: Vec) -> Vec:
    """Return the gap to the mouth of the junction in which `gap` ends, or FAR.

    A mouth is a stop line, or failing that the last fork, before which the car can still stop.
    """
    found = FAR
    least = stopping_distance(state.traffic_speeds[slot], FIRM_BRAKING) - f32(0.5)
    for index in range(1, state.path_counts[slot]):
        mark = int(state.paths[slot, MARK, index])
        if mark == NO_MARK:
            continue
        distance = distance_to(state, slot, index)
        if mark >= 0:
            distance = _distance_to_line(model, state, state.scene[world], slot, index)
        elif mark == FORK:
            distance -= state.paths[slot, SPAN, index]
        mouth = distance - nose_of(model, state, slot)
        if simd.maximum(least, gap - JUNCTION_LENGTH) <= mouth <= gap:
            found = mouth
            if mark != FORK:
                break
    return found
