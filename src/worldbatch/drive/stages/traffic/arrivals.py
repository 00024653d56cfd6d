"""Hands cars to IDM: from their logs, anywhere on the lanes, at entrances, and when a log ends."""

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.episodes import is_restarting, is_running
from worldbatch.drive.geometry import (
    PlacedBox,
    attrs_at,
    ground_z_at,
    pose_at,
    scaled,
    segment_at,
    squared_distance_to_segment,
)
from worldbatch.drive.stages import roads
from worldbatch.drive.stages.boxes import first_box, logged_rows
from worldbatch.drive.stages.collision import touches_edge
from worldbatch.drive.stages.logs import entries_at, frame_of, logged_box, logged_ground_z
from worldbatch.drive.stages.roads import cell_at
from worldbatch.drive.stages.spawning import has_room_for_traffic
from worldbatch.drive.stages.traffic import paths
from worldbatch.drive.stages.traffic.idm import desired_speed, gap_to_rest
from worldbatch.drive.stages.traffic.junctions import gap_to_stop, reserve_path
from worldbatch.drive.stages.traffic.leaders import find_leader
from worldbatch.drive.stages.traffic.slots import (
    first_slot,
    is_vehicle,
    level_gap,
    send_away,
    show,
    slots_of,
    traffic_box,
)
from worldbatch.drive.tables import Model, NoRow, PathSource, State, TrafficMode
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_TRIES = 32  # to place an added car as its world starts
_RETRY_STEPS = 5  # between a car's tries to come back
_SHORTEST_PATH = f32(10)  # metres to a dead end, within which a car is not worth placing
# The sizes of added cars, in metres.
_MIN_LENGTH = f32(4.2)
_MAX_LENGTH = f32(5.2)
_MIN_WIDTH = f32(1.8)
_MAX_WIDTH = f32(2.1)
_LOGGED_CAUTION = f32(0.3)  # the share of the usual reaction time and clearance for a logged car

_IN_THE_WAY = f32(2)  # metres from a lane's centre


@stage
def admit_logged(model: Model, state: State, world: int) -> None:
    """Start IDM's objects at the first entry of their log that is clear."""
    scene = state.scene[world]
    frame = min(frame_of(state, world), model.last_frame[scene])
    caution = _LOGGED_CAUTION if state.clock[world] else f32(0)
    for entry in entries_at(model, scene, frame):
        index = int(model.log_objects[entry])
        at = model.first_object[scene] + index
        slot = first_slot(model, world) + index
        if model.row_of_object[at] != NoRow.IDM or state.traffic_modes[slot] != TrafficMode.UNUSED:
            continue
        pose = pose_at(model.log_poses, entry)
        box = logged_box(model, at, entry)
        if not state.clock[world]:  # where logged boxes may overlap a little
            box = scaled(box, model.core_ratio)
        car = PlacedBox(pose, box, logged_ground_z(model, entry))
        if has_room_for_traffic(model, state, world, car, caution):
            paths.start_on_log(model, state, world, slot, frame)
            state.traffic_modes[slot] = TrafficMode.DRIVING
            show(model, state, world, slot)


@stage
def scatter_traffic(model: Model, state: State, world: int) -> None:
    """Spread the added cars over the lanes. Those that find no room come in later."""
    scene = state.scene[world]
    if not roads.has_lanes(model, scene):
        return
    end = slots_of(model, state, world).stop
    for slot in range(end - model.added_traffic, end):
        half = model.collision_scale * f32(0.5)
        length = random.between(state, world, _MIN_LENGTH, _MAX_LENGTH)
        width = random.between(state, world, _MIN_WIDTH, _MAX_WIDTH)
        state.traffic_half_length[slot] = length * half
        state.traffic_half_width[slot] = width * half
        state.traffic_modes[slot] = TrafficMode.AWAY
        state.idle_steps[slot] = 0
        for _ in range(_TRIES):
            lane, along = roads.random_place(model, state, world)
            if _enter(model, state, world, slot, lane, along):
                break


@stage
def bring_back(model: Model, state: State, world: int) -> None:
    """Let the cars that are away try an entrance, or any lane on a map without entrances."""
    scene = state.scene[world]
    if not roads.has_lanes(model, scene):
        return
    for slot in slots_of(model, state, world):
        if state.traffic_modes[slot] != TrafficMode.AWAY:
            continue
        state.idle_steps[slot] += 1
        if state.idle_steps[slot] < _RETRY_STEPS:
            continue
        state.idle_steps[slot] = 0
        entrances = model.entrance_count[scene]
        if entrances:
            at = model.first_entrance[scene] + random.below(state, world, entrances)
            inside = state.traffic_half_length[slot] + f32(1)
            lane, along, _ = roads.walk(model, state, world, int(model.entrances[at]), inside)
        else:
            lane, along = roads.random_place(model, state, world)
        _enter(model, state, world, slot, lane, along)


@stage(inline=False)
def _enter(model: Model, state: State, world: int, slot: int, lane: int, along: Vec) -> bool:
    """Put a car on a lane if there is room, as fast as what lies ahead allows."""
    scene = state.scene[world]
    pose, ground_z = roads.pose_on(model, scene, lane, along)
    state.traffic_speeds[slot] = 0
    box = traffic_box(state, slot)
    if not has_room_for_traffic(model, state, world, PlacedBox(pose, box, ground_z), f32(1)):
        return False
    if touches_edge(model, scene, pose, scaled(box, model.edge_ratio), ground_z):
        return False
    paths.start_on_lane(model, state, world, slot, lane, along)
    if paths.distance_to(state, slot, paths.last_index(state, slot)) < _SHORTEST_PATH:
        return False
    stop = gap_to_stop(model, state, world, slot)
    leader = find_leader(model, state, world, slot)
    state.traffic_speeds[slot] = desired_speed(state, slot)
    reserve_path(model, state, world, slot, stop, leader)
    room = simd.minimum(gap_to_rest(model, state, slot, stop), leader.gap - model.idm_gap)
    # Half the comfortable braking leaves room for the headway too.
    safe = simd.sqrt(model.idm_braking * simd.maximum(room, f32(0)))
    state.traffic_speeds[slot] = simd.minimum(desired_speed(state, slot), safe)
    state.traffic_modes[slot] = TrafficMode.DRIVING
    state.reserved_dist[slot] = 0
    reserve_path(model, state, world, slot, stop, leader)
    show(model, state, world, slot)
    return True


@stage
def has_log_just_ended(model: Model, state: State, world: int) -> bool:
    has_ended = frame_of(state, world) == model.last_frame[state.scene[world]]
    return bool(is_running(model, state, world) and has_ended)


@stage
def starts_after_log(model: Model, state: State, world: int) -> bool:
    has_ended = frame_of(state, world) >= model.last_frame[state.scene[world]]
    return bool(is_restarting(model, state, world) and has_ended)


@stage(inline=False)
def take_over(model: Model, state: State, world: int) -> None:
    """Let IDM drive the replayed vehicles that are not parked, and clear the lanes of the rest.

    One that moves off the lanes leaves, and comes back at an entrance.
    """
    scene = state.scene[world]
    rows = logged_rows(model, state, world)
    frame = model.last_frame[scene] - 1
    holds_back = model.safe_spawning and not model.follows_log
    for entry in entries_at(model, scene, frame):
        index = int(model.log_objects[entry])
        slot = first_slot(model, world) + index
        if model.row_of_object[model.first_object[scene] + index] < rows:
            continue
        if is_vehicle(model, state, world, slot):
            paths.start_on_log(model, state, world, slot, frame)
            is_shown = state.shown_until[first_box(model, world) + index] >= state.clock[world]
            if state.path_counts[slot] > 1 and (is_shown or not holds_back):
                state.traffic_modes[slot] = TrafficMode.DRIVING
            elif state.path_sources[slot] != PathSource.PARKS:
                send_away(model, state, world, slot)
        elif _is_on_lane(model, state, world, entry):
            state.traffic_modes[slot] = TrafficMode.GONE


@stage
def _is_on_lane(model: Model, state: State, world: int, entry: int) -> bool:
    scene = state.scene[world]
    x, y, _, _ = pose_at(model.log_poses, entry)
    cell = cell_at(model, scene, x, y)
    for place in range(cell.start, cell.start + cell.lane_count):
        at = model.first_segment[scene] + model.cell_lists[place]
        segment = segment_at(model.segments, at)
        rise = ground_z_at(x, y, segment, attrs_at(model.segment_attrs, at)) - logged_ground_z(
            model, entry
        )
        is_near = squared_distance_to_segment(x, y, segment) < _IN_THE_WAY * _IN_THE_WAY
        if is_near and abs(rise) < level_gap(model, state, world):
            return True
    return False
