"""IDM on bare maps: it follows routes, gives way by the signs, and changes lanes by `mobil`.

It drives the added traffic and, under `dynamics="idm"`, the cars of rows. A row's car has the slot
of its object, and is never taken out of a jam; a car that finds its street full takes a detour.

IDM keeps to the map's own speed limits, which `limit_spread` does not raise for it.
"""

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE, STARTING, rows_of
from worldbatch.drive.geometry import pose_at, relative_pose
from worldbatch.drive.selfplay.stages import mobil
from worldbatch.drive.selfplay.stages.paths import extend, lay_anew, row_of_slot, start_route
from worldbatch.drive.selfplay.tables import Model, State
from worldbatch.drive.stages import dynamics
from worldbatch.drive.stages.boxes import pose_of
from worldbatch.drive.stages.traffic import idm, paths, slots
from worldbatch.drive.stages.traffic.junctions import JUNCTION_LENGTH, gap_to_stop
from worldbatch.drive.stages.traffic.leaders import Leader, find_leader
from worldbatch.drive.stages.traffic.paths import PathMark
from worldbatch.drive.tables import FAR, WAYPOINTS, PathColumn, PathSource, TrafficMode
from worldbatch.jit import simd, trig
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_MOBIL_STEPS = 10  # between a car's looks at the other lanes
_AT_THE_SIGN = f32(6)  # metres before a yield line from which a car asks for the junction
_SIGN_PATIENCE = 200  # steps for which it stands there before others let it in
_JAM_PATIENCE = 150  # steps for which it waits before a full street, until it turns elsewhere
_STANDING = f32(0.5)  # m/s
_QUEUE_GAP = f32(5)  # metres
_PASSING_ROOM = f32(10)  # metres that a car keeps behind a stopped one, so as to steer round it


@stage
def hand_rows_to_idm(model: Model, state: State, world: int) -> None:
    """Give the cars that start a slot and a path."""
    for row in rows_of(model, world):
        if state.status[row] == STARTING:
            slot = slots.first_slot(model, world) + state.object_index[row]
            paths.begin(state, slot, pose_of(state, row), state.ground_z[row], f32(0))
            state.traffic_half_length[slot] = state.length[row] * f32(0.5)
            state.traffic_half_width[slot] = state.width[row] * f32(0.5)
            state.traffic_modes[slot] = TrafficMode.DRIVING
            state.cruising_speeds[slot] = 0
            start_route(model, state, world, slot, state.lane[row], False)


@stage
def gather_added(model: Model, state: State, world: int) -> None:
    """List the added traffic. The cars of rows are listed as any row's."""
    end = slots.slots_of(model, state, world).stop
    for slot in range(end - model.added_traffic, end):
        if state.traffic_modes[slot] == TrafficMode.DRIVING:
            slots.show(model, state, world, slot)


@stage
def follow_slot(model: Model, state: State, row: int) -> None:
    """Move a row's car to where IDM has driven its slot."""
    slot = slots.first_slot(model, model.world[row]) + state.object_index[row]
    ahead, aside, cos, sin = relative_pose(pose_of(state, row), pose_at(state.traffic_poses, slot))
    turn = trig.angle_of(cos, sin)
    dynamics.move(model, state, row, ahead, aside, turn, state.traffic_speeds[slot])


@stage
def _is_under_way(model: Model, state: State, world: int, slot: int) -> bool:
    row = row_of_slot(model, world, slot)
    is_driving = state.traffic_modes[slot] == TrafficMode.DRIVING
    return bool(is_driving and (row < 0 or state.status[row] == LIVE))


@stage
def _release_rows(model: Model, state: State, world: int) -> None:
    """A car that an infraction has stopped keeps its slot, but no right of way."""
    for row in rows_of(model, world):
        slot = slots.first_slot(model, world) + row - model.first_row[world]
        if state.status[row] != LIVE and state.stopped[row]:
            pose = pose_at(state.traffic_poses, slot)
            paths.begin(state, slot, pose, state.ground_z[row], f32(0))
            state.change_dist[slot] = 0
        elif state.status[row] != LIVE:
            state.traffic_modes[slot] = TrafficMode.UNUSED


@stage
def drive_traffic(model: Model, state: State, world: int) -> None:
    """All cars decide before any moves, so that they see each other at the same time."""
    if model.idm_drives_rows:
        _release_rows(model, state, world)
    first = slots.first_slot(model, world)
    for slot in slots.slots_of(model, state, world):
        if _is_under_way(model, state, world, slot):
            if state.path_sources[slot] == PathSource.LANES:  # it has just been added
                lay_anew(model, state, world, slot, False)
            if (slot - first + state.clock[world]) % _MOBIL_STEPS == 0:
                mobil.consider_change(model, state, world, slot)
            _decide(model, state, world, slot)
    for slot in slots.slots_of(model, state, world):
        if _is_under_way(model, state, world, slot):
            _move(model, state, world, slot)


@stage
def _decide(model: Model, state: State, world: int, slot: int) -> None:
    paths.fit_corridor(state, slot)
    leader = find_leader(model, state, world, slot)
    stop = simd.minimum(gap_to_stop(model, state, world, slot), _give_way(model, state, slot))
    idm.decide(model, state, world, slot, _with_passing_room(model, state, world, leader), stop)
    row = row_of_slot(model, world, slot)
    is_barred = leader.speed < _STANDING and _QUEUE_GAP < leader.gap < JUNCTION_LENGTH + _QUEUE_GAP
    if is_barred and state.idle_steps[slot] > _JAM_PATIENCE:  # or gridlock would last for good
        lay_anew(model, state, world, slot, True)
    if row >= 0 and state.braking_left[row] > 0:
        state.traffic_accelerations[slot] = simd.minimum(
            state.traffic_accelerations[slot], dynamics.HARDEST_BRAKING
        )


@stage
def _give_way(model: Model, state: State, slot: int) -> Vec:
    """Return the gap to a yield line that a car has not come up to, or FAR.

    The car so reserves nothing beyond the line until it is there, by when every car that comes
    along the main road has reserved its own way. At any sign, those let it in only after a while.
    """
    for index in range(1, state.path_counts[slot]):
        mark = int(state.paths[slot, PathColumn.MARK.value, index])
        if mark not in (PathMark.YIELD.value, PathMark.SERVED.value):
            continue
        gap = paths.distance_to(state, slot, index) - slots.nose_of(model, state, slot)
        if gap > _AT_THE_SIGN:
            return gap
        if state.idle_steps[slot] < _SIGN_PATIENCE:
            state.yielding_steps[slot] = 0
    return FAR


@stage
def _with_passing_room(model: Model, state: State, world: int, leader: Leader) -> Leader:
    if leader.box_index < 0 or not 0 <= state.owners[leader.box_index] < model.cars:
        return leader
    if not state.stopped[model.first_row[world] + state.owners[leader.box_index]]:
        return leader
    return Leader(leader.gap - _PASSING_ROOM, leader.speed, leader.box_index)


@stage
def _move(model: Model, state: State, world: int, slot: int) -> None:
    idm.pure_pursuit(state, slot)
    paths.catch_up(state, slot)
    state.change_dist[slot] -= state.traffic_speeds[slot] * model.time_step
    if state.path_counts[slot] < WAYPOINTS:
        extend(model, state, world, slot)
    is_added = row_of_slot(model, world, slot) < 0
    if is_added and (idm.is_out_of_path(state, slot) or idm.is_stuck(state, slot)):
        slots.send_away(model, state, world, slot)
