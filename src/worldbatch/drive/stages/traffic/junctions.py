"""Stop lines, and right of way by reservation where the paths of two cars cross or merge.

Each car requests a stretch of its path, and reserves as much of it as nobody else has reserved:
first come, first served. One that cannot have all of it waits at the junction's mouth and reserves
nothing beyond. Cars therefore seldom block each other, which is what gridlock needs.
"""

from numpy import float32 as f32

from worldbatch.drive.geometry import (
    Box,
    Pose,
    boxes_touch,
    magnitude,
    pose_at,
    relative_pose,
    rotate_into,
)
from worldbatch.drive.scene.signals import LightColour
from worldbatch.drive.stages.signals import colour_of, is_stop_sign
from worldbatch.drive.stages.traffic.leaders import (
    FIRM_BRAKING,
    LATERAL_MARGIN,
    SAME_WAY,
    Leader,
    stopping_distance,
)
from worldbatch.drive.stages.traffic.paths import (
    PathMark,
    column,
    corridor_of,
    distance_to,
    is_within,
    strips_along,
    waypoint,
)
from worldbatch.drive.stages.traffic.slots import (
    first_slot,
    is_driven,
    level_gap,
    nose_of,
    slots_of,
)
from worldbatch.drive.tables import FAR, WAYPOINTS, Model, PathColumn, State, TrafficMode
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

HARDEST_BRAKING = f32(8)  # m/s²
JUNCTION_LENGTH = f32(25)  # metres after its mouth in which a car should not come to rest
_HALTED = f32(0.3)  # m/s
_AT_THE_LINE = f32(3)  # metres

_SPAN_OVERLAP = f32(0.5)  # metres beyond either end of a span at which a waypoint meets it
_CRAWL = f32(1.5)  # m/s below which a leader may stop for good
_REQUEST_SECONDS = f32(2)  # seconds that a request reaches beyond the stopping distance
_PATIENCE = 30  # steps of giving way after which others let a car in
_COURTESY = 80  # steps for which they stand to do so, in case the car waits for them in turn


@stage
def _distance_to_line(model: Model, state: State, scene: int, slot: int, index: int) -> Vec:
    at = model.first_signal[scene] + int(state.paths[slot, PathColumn.MARK.value, index])
    beyond, _, facing, _ = relative_pose(
        pose_at(model.signal_poses, at), waypoint(state, slot, index)
    )
    return distance_to(state, slot, index) - beyond / facing


@stage
def gap_to_stop(model: Model, state: State, world: int, slot: int) -> Vec:
    """Return the gap to the first line at which a car must stop, or FAR. Note a halt at a sign."""
    scene = state.scene[world]
    speed = state.traffic_speeds[slot]
    if model.signal_count[scene] == 0:
        return FAR
    lines = 0  # a bit for each waypoint
    for first in range(0, state.path_counts[slot], simd.width()):
        lines |= simd.bits(column(state, slot, PathColumn.MARK, first) >= 0) << first
    lines &= (1 << int(state.path_counts[slot])) - 2
    while lines:
        index = simd.first_bit(lines)
        lines &= lines - 1
        signal = int(state.paths[slot, PathColumn.MARK.value, index])
        distance = _distance_to_line(model, state, scene, slot, index)
        gap = distance - nose_of(model, state, slot)
        room = distance - state.traffic_half_length[slot]
        is_sign = is_stop_sign(model, scene, signal)
        colour = colour_of(model, state, world, signal)
        braking = FIRM_BRAKING if colour == LightColour.AMBER else HARDEST_BRAKING
        must_stop = is_sign or colour in (LightColour.RED.value, LightColour.AMBER.value)
        if is_sign and speed < _HALTED and gap < _AT_THE_LINE:
            state.paths[slot, PathColumn.MARK.value, index] = PathMark.SERVED.value
        elif must_stop and room >= stopping_distance(speed, braking):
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
        mark = int(state.paths[slot, PathColumn.MARK.value, index])
        if mark == PathMark.NONE:
            continue
        distance = distance_to(state, slot, index)
        if mark >= 0:
            distance = _distance_to_line(model, state, state.scene[world], slot, index)
        elif mark == PathMark.FORK:
            distance -= state.paths[slot, PathColumn.SPAN.value, index]
        mouth = distance - nose_of(model, state, slot)
        if simd.maximum(least, gap - JUNCTION_LENGTH) <= mouth <= gap:
            found = mouth
            if mark != PathMark.FORK:
                break
    return found


@stage(inline=False)
def reserve_path(
    model: Model, state: State, world: int, slot: int, stop: Vec, leader: Leader
) -> None:
    """Renew a car's request, reservation and stop, given the gap to its line and its leader."""
    nose = nose_of(model, state, slot)
    speed = state.traffic_speeds[slot]
    request = speed * _REQUEST_SECONDS + stopping_distance(speed, model.idm_braking)
    request = simd.minimum(simd.maximum(request, JUNCTION_LENGTH + f32(5)), stop)
    stop_gap = FAR
    if leader.speed < _CRAWL and leader.gap < stop:
        stop_gap = gap_to_mouth(model, state, world, slot, leader.gap)
    request = simd.minimum(
        simd.minimum(request, stop_gap), _room_behind(model, state, world, leader)
    )
    least = nose + stopping_distance(speed, FIRM_BRAKING)
    state.requested_dist[slot] = simd.maximum(nose + request, least)
    gap, state.yields_to[slot] = _find_conflict(model, state, world, slot)
    if gap < FAR:
        stop_gap = simd.minimum(
            simd.minimum(stop_gap, gap), gap_to_mouth(model, state, world, slot, gap)
        )
    elif state.idle_steps[slot] == 0:  # one that stands keeps its turn through a red light
        state.yielding_steps[slot] = 0
    state.stop_dist[slot] = nose + stop_gap
    state.reserved_dist[slot] = simd.maximum(
        simd.minimum(state.requested_dist[slot], nose + stop_gap), least
    )


@stage
def _room_behind(model: Model, state: State, world: int, leader: Leader) -> Vec:
    """Return the gap that a leader will open. A car reserves nothing beyond its leader's own."""
    gap, speed, at = leader
    if at >= 0 and speed > 0 and is_driven(model, state, world, state.owners[at]):
        return gap + state.reserved_dist[first_slot(model, world) + state.owners[at]]
    return gap + simd.maximum(speed, f32(0)) * f32(4)


@stage
def _find_conflict(model: Model, state: State, world: int, slot: int) -> tuple[Vec, int]:
    """Return the gap to where a car must wait to give way, or FAR, and for whom."""
    nearest = FAR
    winner = -1
    earliest = FAR  # of the meetings before which it can still stop
    slots = slots_of(model, state, world)
    for first in range(slots.start, slots.stop, simd.width()):
        marked = simd.bits(_may_meet(state, slot, first) & (simd.indices(first) < slots.stop))
        while marked:
            other = first + simd.first_bit(marked)
            marked &= marked - 1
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
def _may_meet(state: State, slot: int, first: int) -> Vec:
    """The broadphase: mark the cars of a SIMD block of slots whose corridors touch a car's own."""
    pose = pose_at(state.traffic_poses, slot)
    others = Pose(*simd.load_records(state.traffic_poses, first))
    apart = magnitude(others.x - pose.x, others.y - pose.y)
    reach = state.requested_dist[slot] + simd.load(state.requested_dist, first) + f32(4)
    is_driving = simd.load(state.traffic_modes, first) == TrafficMode.DRIVING.value
    abreast = _abreast(state, slot, simd.load(state.traffic_half_width, first))
    frame, corridor = corridor_of(state, slot, magnitude(abreast, _SPAN_OVERLAP))
    half_lengths = simd.load(state.corridor_half_length, first)
    corridors = Box(half_lengths, simd.load(state.corridor_half_width, first), f32(0), f32(0))
    frames = Pose(*simd.load_records(state.corridor_poses, first))
    is_near = (apart <= reach) & boxes_touch(frame, corridor, frames, corridors)
    return is_driving & is_near & (simd.indices(first) != slot)


@stage
def _abreast(state: State, slot: int, other_half_width: Vec) -> Vec:
    """Return the distance within which two cars' paths meet."""
    return state.traffic_half_width[slot] + other_half_width + LATERAL_MARGIN


@stage
def _meeting(model: Model, state: State, world: int, slot: int, other: int) -> tuple[int, int]:
    """Return the first waypoint of each request that comes close to the other, or `WAYPOINTS`."""
    reach = _abreast(state, slot, state.traffic_half_width[other])
    own = WAYPOINTS
    its = WAYPOINTS
    level_height = level_gap(model, state, world)
    spans = _spans_in_corridor(state, slot, other, reach)
    for first in range(0, WAYPOINTS, simd.width()):
        requested = is_within(state, slot, first, state.requested_dist[slot])
        if not (spans and simd.bits(requested)):
            break
        x = column(state, slot, PathColumn.X, first)
        y = column(state, slot, PathColumn.Y, first)
        ground_z = column(state, slot, PathColumn.GROUND_Z, first)
        marked = 0
        left = spans
        while left:
            index = simd.first_bit(left)
            left &= left - 1
            point = waypoint(state, other, index)
            ahead, aside = rotate_into(point, x - point.x, y - point.y)
            behind = state.paths[other, PathColumn.SPAN.value, index] + _SPAN_OVERLAP
            rise = ground_z - state.paths[other, PathColumn.GROUND_Z.value, index]
            close = requested & (abs(aside) < reach) & (ahead < _SPAN_OVERLAP) & (ahead > -behind)
            close_bits = simd.bits(close & (abs(rise) < level_height))
            marked |= close_bits
            its = min(its, index if close_bits else WAYPOINTS)
        if marked:
            own = min(own, first + simd.first_bit(marked))
    return own, its


@stage
def _spans_in_corridor(state: State, slot: int, other: int, reach: Vec) -> int:
    """Return a bit for each span that the other requests within `reach` of a car's corridor."""
    frame, corridor = corridor_of(state, slot, f32(0))
    spans = 0
    for first in range(0, state.path_counts[other], simd.width()):
        pose, strip = strips_along(state, other, first, _SPAN_OVERLAP, reach)
        requested = is_within(state, other, first, state.requested_dist[other])
        spans |= simd.bits(requested & boxes_touch(pose, strip, frame, corridor)) << first
    return spans & ~1  # no span leads to the first waypoint


@stage
def _is_in_file(state: State, slot: int, own: int, other: int, its: int) -> bool:
    """Tell whether one car is on the other's path already, and so is simply its leader."""
    _, _, cos, sin = waypoint(state, other, its)
    alignment = rotate_into(waypoint(state, slot, own), cos, sin).ahead
    return bool(min(own, its) <= 1 and alignment > SAME_WAY)


@stage
def _entry(state: State, slot: int, index: int) -> Vec:
    """Return the distance to the last waypoint that is clear of a meeting."""
    return distance_to(state, slot, max(index - 1, 0))


@stage
def _gives_way(
    model: Model, state: State, slot: int, entry: Vec, other: int, its_entry: Vec
) -> bool:
    has_reserved = state.reserved_dist[slot] > entry + f32(0.1)
    if state.reserved_dist[other] > its_entry + f32(0.1):
        own = _slack(model, state, slot, entry)
        its = _slack(model, state, other, its_entry)
        return bool(not has_reserved or own > its or (own == its and slot > other))
    is_due = state.yielding_steps[other] > max(state.yielding_steps[slot], _PATIENCE)
    return bool(not has_reserved and is_due and state.idle_steps[slot] < _COURTESY)


@stage
def _slack(model: Model, state: State, slot: int, entry: Vec) -> Vec:
    """Return the metres that a car would have to spare if it stopped for a meeting."""
    braking = stopping_distance(state.traffic_speeds[slot], FIRM_BRAKING)
    return entry - nose_of(model, state, slot) - braking
