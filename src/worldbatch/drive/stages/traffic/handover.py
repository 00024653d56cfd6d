"""Takes over from a scene's log when it ends."""

from numpy import float32 as f32

from worldbatch.core.episodes import is_restarting, is_running
from worldbatch.drive.geometry import level_at, record, squared_distance_to_segment
from worldbatch.drive.stages.bodies import first_body, logged_rows
from worldbatch.drive.stages.ground import list_at
from worldbatch.drive.stages.logs import entries_at, frame_of, logged_level
from worldbatch.drive.stages.traffic import routing
from worldbatch.drive.stages.traffic.slots import first_slot, is_vehicle, level_gap, send_away
from worldbatch.drive.tables import DRIVING, GONE, LANE_COUNT, LIST_HEADER, PARKS, Model, State
from worldbatch.jit.stage import stage

_IN_THE_WAY = f32(2)  # metres from a lane's centre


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
    """Let IDM drive the replayed vehicles that are not parked, and clear the lanes of the rest."""
    scene = state.scene[world]
    rows = logged_rows(model, state, world)
    frame = model.last_frame[scene] - 1
    holds_back = model.safe_spawning and not model.follows_log
    for entry in entries_at(model, scene, frame):
        index = int(model.log_objects[entry])
        slot = first_slot(model, world) + index
        if model.seats[model.first_object[scene] + index] < rows:
            continue
        if is_vehicle(model, state, world, slot):
            routing.follow_log(model, state, world, slot, frame)
            is_shown = state.shown_until[first_body(model, world) + index] >= state.clock[world]
            if state.path_counts[slot] > 1 and (is_shown or not holds_back):
                state.traffic_modes[slot] = DRIVING
            elif state.path_sources[slot] != PARKS:
                send_away(model, state, world, slot)
        elif _is_on_lane(model, state, world, entry):
            state.traffic_modes[slot] = GONE


@stage
def _is_on_lane(model: Model, state: State, world: int, entry: int) -> bool:
    scene = state.scene[world]
    (x, y, _, _) = record(model.log_poses, entry)
    start = list_at(model, scene, x, y)
    for place in range(start + LIST_HEADER, start + LIST_HEADER + model.listed[start + LANE_COUNT]):
        at = model.first_segment[scene] + model.listed[place]
        segment = record(model.segments, at)
        rise = level_at(x, y, segment, record(model.traits, at)) - logged_level(model, entry)
        is_near = squared_distance_to_segment(x, y, segment) < _IN_THE_WAY * _IN_THE_WAY
        if is_near and abs(rise) < level_gap(model, state, world):
            return True
    return False
