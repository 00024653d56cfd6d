"""Decides who gives way where the paths of two cars cross or merge.

Each car wishes for a stretch of its path, and claims as much of it as nobody else has claimed. One
that cannot have all of it waits at the junction's mouth and claims nothing beyond. Cars therefore
seldom stand in each other's way, which is what gridlock needs.
"""

from numpy import float32 as f32

from worldbatch.drive.geometry import magnitude, record, turn_into
from worldbatch.drive.stages.traffic.leaders import BERTH, FIRM_BRAKING, SAME_WAY, stopping_distance
from worldbatch.drive.stages.traffic.paths import column, distance_to, first_marked, waypoint
from worldbatch.drive.stages.traffic.slots import (
    first_slot,
    is_driven,
    level_gap,
    nose_of,
    slots_of,
)
from worldbatch.drive.stages.traffic.stops import JUNCTION_LENGTH, gap_to_mouth
from worldbatch.drive.tables import (
    DRIVING,
    FAR,
    LEVEL,
    SPAN,
    STATION,
    WAYPOINTS,
    Model,
    State,
    X,
    Y,
)
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_CRAWL = f32(1.5)  # m/s below which a leader may stop for good
_NOTICE = f32(2)  # seconds that a wish reaches beyond the way to a stop
_PATIENCE = 30  # steps of giving way after which others let a car in
_COURTESY = 80  # steps for which they stand to do so, in case the car waits for them in turn


@stage(inline=False)
def negotiate(
    model: Model, state: State, world: int, slot: int, stop: Vec, leader: tuple[Vec, Vec, int]
) -> None:
    """Renew a car's wish, claim and hold, given the gap to its stop line and its leader."""
    nose = nose_of(model, state, slot)
    speed = state.traffic_speeds[slot]
    wish = speed * _NOTICE + stopping_distance(speed, model.idm_braking)
    wish = simd.minimum(simd.maximum(wish, JUNCTION_LENGTH + f32(5)), stop)
    hold = FAR
    if leader[1] < _CRAWL and leader[0] < stop:
        hold = gap_to_mouth(model, state, world, slot, leader[0])
    wish = simd.minimum(simd.minimum(wish, hold), _room_behind(model, state, world, leader))
    least = nose + stopping_distance(speed, FIRM_BRAKING)
    state.wishes[slot] = simd.maximum(nose + wish, least)
    gap, state.yields_to[slot] = _find_conflict(model, state, world, slot)
    if gap < FAR:
        hold = simd.minimum(simd.minimum(hold, gap), gap_to_mouth(model, state, world, slot, gap))
    elif state.idle_steps[slot] == 0:  # one that stands keeps its turn through a red light
        state.yielding_steps[slot] = 0
    state.holds[slot] = nose + hold
    state.claims[slot] = simd.maximum(simd.minimum(state.wishes[slot], nose + hold), least)


@stage
def _room_behind(model: Model, state: State, world: int, leader: tuple[Vec, Vec, int]) -> Vec:
    """Return the gap that a leader will open. A car claims nothing that its leader may not use."""
    gap, speed, at = leader
    if at >= 0 and speed > 0 and is_driven(model, state, world, state.owners[at]):
        return gap + state.claims[first_slot(model, world) + state.owners[at]]
    return gap + simd.maximum(speed, f32(0)) * f32(4)


@stage
def _find_conflict(model: Model, state: State, world: int, slot: int) -> tuple[Vec, int]:
    """Return the gap to where a car must wait to give way, or FAR, and for whom."""
    pose = record(state.traffic_poses, slot)
    nearest = FAR
    winner = -1
    earliest = FAR  # of the meetings before which it can still stop
    for other in slots_of(model, state, world):
        if state.traffic_modes[other] != DRIVING or other == slot:
            continue
        its_pose = record(state.traffic_poses, other)
        apart = magnitude(its_pose[0] - pose[0], its_pose[1] - pose[1])
        if apart > state.wishes[slot] + state.wishes[other] + f32(4):
            continue
        # Both cars of a pair must come to the same result.
        low, high = _meeting(model, state, world, min(slot, other), max(slot, other))
        own, its = (low, high) if slot < other else (high, low)
        if own == WAYPOINTS or _is_in_file(state, slot, own, other, its):
            continue
        entry = _entry(state, slot, own)
        its_entry = _entry(state, other, its)
        if _slack(model, state, slot, entry) >= 0:
            earliest = simd.minimum(earliest, entry)
        if entry < nearest and _gives_way(model, state, slot, entry, other, its_entry):
            nearest = entry
            winner = other
    # Not every junction has a mouth, and a car that waits between two meetings blocks the first.
    if nearest - JUNCTION_LENGTH < earliest < nearest:
        nearest = earliest
    return nearest - nose_of(model, state, slot), winner


@stage
def _meeting(model: Model, state: State, world: int, slot: int, other: int) -> tuple[int, int]:
    """Return the first waypoint of each wish that comes close to the other, or `WAYPOINTS`."""
    reach = state.traffic_sizes[slot, 1] + state.traffic_sizes[other, 1] + BERTH
    end = state.path_progress[slot] + state.wishes[slot]
    count = state.path_counts[slot]
    own = WAYPOINTS
    its = WAYPOINTS
    storey = level_gap(model, state, world)
    for first in range(0, count, simd.width()):
        wished = (column(state, slot, STATION, first) <= end) & (simd.indices(first) < count)
        if simd.count(wished) == 0:
            break
        x = column(state, slot, X, first)
        y = column(state, slot, Y, first)
        level = column(state, slot, LEVEL, first)
        for index in range(1, state.path_counts[other]):
            if distance_to(state, other, index) > state.wishes[other]:
                break
            point = waypoint(state, other, index)
            ahead, aside = turn_into(point, x - point[0], y - point[1])
            behind = state.paths[other, SPAN, index] + f32(0.5)
            close = wished & (abs(aside) < reach) & (ahead < f32(0.5)) & (ahead > -behind)
            if simd.count(close):
                close &= abs(level - state.paths[other, LEVEL, index]) < storey
                if simd.count(close):
                    own = min(own, first_marked(close, first))
                    its = min(its, index)
    return own, its


@stage
def _is_in_file(state: State, slot: int, own: int, other: int, its: int) -> bool:
    """Tell whether one car is on the other's path already, and so is simply its leader."""
    _, _, cos, sin = waypoint(state, other, its)
    alignment = turn_into(waypoint(state, slot, own), cos, sin)[0]
    return bool(min(own, its) <= 1 and alignment > SAME_WAY)


@stage
def _entry(state: State, slot: int, index: int) -> Vec:
    """Return the distance to the last waypoint that is clear of a meeting."""
    return distance_to(state, slot, max(index - 1, 0))


@stage
def _gives_way(
    model: Model, state: State, slot: int, entry: Vec, other: int, its_entry: Vec
) -> bool:
    has_claim = state.claims[slot] > entry + f32(0.1)
    if state.claims[other] > its_entry + f32(0.1):
        own = _slack(model, state, slot, entry)
        its = _slack(model, state, other, its_entry)
        return bool(not has_claim or own > its or (own == its and slot > other))
    is_due = state.yielding_steps[other] > max(state.yielding_steps[slot], _PATIENCE)
    return bool(not has_claim and is_due and state.idle_steps[slot] < _COURTESY)


@stage
def _slack(model: Model, state: State, slot: int, entry: Vec) -> Vec:
    """Return the metres that a car would have to spare if it stopped for a meeting."""
    braking = stopping_distance(state.traffic_speeds[slot], FIRM_BRAKING)
    return entry - nose_of(model, state, slot) - braking
