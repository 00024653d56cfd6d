"""Lane changes by MOBIL (Kesting, Treiber and Helbing, 2007).

With a the accelerations of IDM now and ã those after a change, a car c changes lanes if its new
follower n need not brake harder than b_safe, and, with o its old follower and p its politeness,

    ã_c - a_c + p (ã_n - a_n + ã_o - a_o) + bias > threshold.

The bias draws it to the lanes of its route.
"""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.drive.geometry import (
    PlacedBox,
    Pose,
    box_at,
    boxes_touch,
    magnitude,
    padded,
    pose_at,
    relative_pose,
    rotate_into,
)
from worldbatch.drive.selfplay.stages import routes
from worldbatch.drive.selfplay.stages.paths import lay, row_of_slot
from worldbatch.drive.selfplay.stages.routes import MOST_LINKS, Itinerary, Place, lane_at, widened
from worldbatch.drive.selfplay.tables import (
    LANE_CHANGE,
    NO_DESTINATION,
    NO_LANE,
    Model,
    Side,
    State,
)
from worldbatch.drive.stages import roads
from worldbatch.drive.stages.boxes import first_box, is_on_same_level
from worldbatch.drive.stages.traffic import paths, slots
from worldbatch.drive.stages.traffic.idm import desired_speed, idm_acceleration
from worldbatch.drive.stages.traffic.leaders import (
    FIRM_BRAKING,
    LATERAL_MARGIN,
    SAME_WAY,
    find_on_path,
    stopping_distance,
)
from worldbatch.drive.tables import FAR
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_POLITENESS = f32(0.3)
_THRESHOLD = f32(0.3)  # m/s²
_SAFE_BRAKING = f32(1.5)  # m/s²
_ROUTE_BIAS = f32(0.8)  # m/s²
_CHANGE_SECONDS = f32(3)
_SHORTEST_CHANGE = f32(12)  # metres along the lane
_LANE_WIDTH = f32(3.5)  # metres to the side at which a neighbour is sought
_NEAREST = f32(2.4)  # metres between the centres of two lanes
_FARTHEST = f32(5)
_FITS = f32(0.2)  # the misfit (see `nearest_lane`) up to which a pose is on a lane
_NEARBY = f32(100)  # metres within which a follower is sought
_OTHER_CHANGE = f32(40)  # metres within which two cars do not change lanes at once
_CLEARANCE = f32(1.5)  # metres at each end of a car


class _Follower(NamedTuple):
    gap: Vec  # or FAR for none
    speed: Vec


class _Lane(NamedTuple):
    """How a car and its follower would fare on a lane."""

    own: Vec  # the car's acceleration
    follower: Vec  # that of its follower
    follower_alone: Vec  # likewise without the car
    gap: Vec  # to its leader
    leader_speed: Vec


@stage(inline=False)
def consider_change(model: Model, state: State, world: int, slot: int) -> None:
    """Lay a car's path onto the neighbouring lane that MOBIL prefers, if any."""
    scene = state.scene[world]
    pose = pose_at(state.traffic_poses, slot)
    speed = state.traffic_speeds[slot]
    length = simd.maximum(_CHANGE_SECONDS * speed, _SHORTEST_CHANGE)
    room = length + stopping_distance(speed, FIRM_BRAKING)
    own = _place_under(model, state, scene, slot, pose)
    if state.change_dist[slot] > 0 or own.lane == NO_LANE:
        return
    destination = _itinerary(model, state, world, slot).destination
    best = NO_LANE
    most = _THRESHOLD
    for side in range(2):
        place = _neighbour(model, state, scene, slot, own.lane, side)
        if place.lane == NO_LANE or not _can_change(model, scene, own, place, room):
            continue
        gain = routes.change_gain(model, scene, destination, own.lane, side)
        bias = _ROUTE_BIAS * simd.clip(gain / LANE_CHANGE, f32(-1), f32(1))
        incentive = _incentive(model, state, world, slot, own, place, length) + bias
        if incentive > most:
            best = place.lane
            most = incentive
    if best != NO_LANE:
        _change(model, state, world, slot, best, length)


@stage
def _itinerary(model: Model, state: State, world: int, slot: int) -> Itinerary:
    row = row_of_slot(model, world, slot)
    if row >= 0:
        return routes.itinerary_of(state, row)
    return Itinerary(widened(state.path_destinations[slot]), NO_DESTINATION)


@stage(inline=False)
def _place_under(model: Model, state: State, scene: int, slot: int, pose: Pose) -> Place:
    lane, misfit = roads.nearest_lane(model, scene, pose, state.traffic_ground_z[slot])
    if misfit > _FITS:
        return Place(NO_LANE, f32(0))
    return Place(widened(lane), roads.along_lane(model, scene, lane, pose.x, pose.y))


@stage
def _neighbour(model: Model, state: State, scene: int, slot: int, lane: int, side: int) -> Place:
    """Return the place abreast of a car on the lane beside its own, if it may change to one."""
    if routes.beside(model, scene, lane, side).lane == NO_LANE:
        return Place(NO_LANE, f32(0))
    x, y, cos, sin = pose = pose_at(state.traffic_poses, slot)
    left = _LANE_WIDTH if side == Side.LEFT else -_LANE_WIDTH
    place = _place_under(model, state, scene, slot, Pose(x - left * sin, y + left * cos, cos, sin))
    if place.lane == NO_LANE:
        return place
    offset = relative_pose(routes.lane_frame(model, scene, place.lane), pose).y
    return place if abs(offset) > _NEAREST else Place(NO_LANE, f32(0))


@stage
def _can_change(model: Model, scene: int, own: Place, other: Place, metres: Vec) -> bool:
    """Tell whether two lanes are open road for these metres, and are still side by side then."""
    own = _after_open_road(model, scene, own, metres)
    other = _after_open_road(model, scene, other, metres)
    if own.lane == NO_LANE or other.lane == NO_LANE:
        return False
    end, _ = roads.pose_on(model, scene, own.lane, own.along)
    offset = relative_pose(routes.lane_frame(model, scene, other.lane), end).y
    return bool(_NEAREST < abs(offset) < _FARTHEST)


@stage(inline=False)
def _after_open_road(model: Model, scene: int, place: Place, metres: Vec) -> Place:
    """Return the place so far on, or none if a junction, line, fork or dead end comes first."""
    lane = place.lane
    along = place.along + metres
    for _ in range(MOST_LINKS):
        at = lane_at(model, scene, lane)
        is_open = not model.in_junction[at]
        for line in range(model.line_ranges[at, 0], model.line_ranges[at, 1]):
            is_open &= not along - metres <= model.line_alongs[line] < along
        if is_open and along <= model.lane_lengths[at]:
            return Place(lane, along)
        if not is_open or model.sole_successors[at] < 0:
            break
        along -= model.lane_lengths[at]
        lane = widened(model.sole_successors[at])
    return Place(NO_LANE, f32(0))


@stage
def _incentive(
    model: Model, state: State, world: int, slot: int, own: Place, other: Place, length: Vec
) -> Vec:
    """Return MOBIL's advantage of a change over these metres, or -FAR if it is unsafe."""
    here = _assess(model, state, world, slot, own)
    there = _assess(model, state, world, slot, other)
    can_steer_round = here.gap + here.leader_speed * _CHANGE_SECONDS > f32(0.75) * length
    can_finish = there.gap + there.leader_speed * _CHANGE_SECONDS > length
    is_safe = simd.minimum(there.own, there.follower) > -_SAFE_BRAKING
    if not (is_safe and can_steer_round and can_finish):
        return -FAR
    others = there.follower - there.follower_alone + here.follower_alone - here.follower
    return there.own - here.own + _POLITENESS * others


@stage(inline=False)
def _assess(model: Model, state: State, world: int, slot: int, place: Place) -> _Lane:
    pose, ground_z = roads.pose_on(model, state.scene[world], place.lane, place.along)
    car = PlacedBox(pose, slots.traffic_box(state, slot), ground_z)
    speed = state.traffic_speeds[slot]
    desired = desired_speed(state, slot)
    itself, follower = _scan(model, state, world, slot, car)
    itinerary = _itinerary(model, state, world, slot)
    row = model.first_row[world]
    gap, leader_speed = routes.leader_on_route(model, state, row, car, itself, place, itinerary)
    through = simd.minimum(follower.gap + f32(2) * car.box.half_length + gap, FAR)
    its_desired = simd.maximum(desired, follower.speed)
    return _Lane(
        idm_acceleration(model, speed, desired, gap, leader_speed),
        idm_acceleration(model, follower.speed, its_desired, follower.gap, speed),
        idm_acceleration(
            model, follower.speed, its_desired, through if follower.gap < FAR else FAR, leader_speed
        ),
        gap,
        leader_speed,
    )


@stage
def _scan(
    model: Model, state: State, world: int, slot: int, car: PlacedBox
) -> tuple[int, _Follower]:
    """Return a car's place among the boxes, and its follower. One that is alongside has no gap."""
    first = first_box(model, world)
    itself = -1
    follower = _Follower(FAR, f32(0))
    for at in range(first, first + state.box_count[world]):
        if state.owners[at] == slot - slots.first_slot(model, world):
            itself = at - first
            continue
        gap = _gap_behind(model, state, world, car, at)
        if gap < follower.gap:
            box = box_at(state.boxes, at)
            follower = _Follower(gap, magnitude(box.velocity_x, box.velocity_y))
    return itself, follower


@stage
def _gap_behind(model: Model, state: State, world: int, car: PlacedBox, at: int) -> Vec:
    pose = pose_at(state.poses, at)
    box = box_at(state.boxes, at)
    ahead, aside, cos, _ = relative_pose(car.pose, pose)
    distance = magnitude(ahead, aside)
    if distance > _NEARBY or not is_on_same_level(model, state, world, car.ground_z, at):
        return FAR
    if boxes_touch(car.pose, padded(car.box, _CLEARANCE, LATERAL_MARGIN), pose, box):
        return f32(0)
    if slots.is_driven(model, state, world, state.owners[at]):
        other = slots.first_slot(model, world) + state.owners[at]
        return find_on_path(model, state, world, other, car, LATERAL_MARGIN)[0]
    # Nobody knows this one's path. On a bend, it is as far to one side as the car is seen from it.
    seen_aside = rotate_into(pose, car.pose.x - pose.x, car.pose.y - pose.y).left
    is_in_lane = abs(aside - seen_aside) * f32(0.5) < _NEAREST
    follows = ahead < 0 and cos > SAME_WAY and is_in_lane
    return distance - box.half_length - car.box.half_length if follows else FAR


@stage
def _change(model: Model, state: State, world: int, slot: int, lane: int, length: Vec) -> None:
    pose = pose_at(state.traffic_poses, slot)
    for other in slots.slots_of(model, state, world):
        x, y, _, _ = pose_at(state.traffic_poses, other)
        is_changing = state.change_dist[other] > 0 and state.traffic_speeds[other] > 0
        if is_changing and magnitude(x - pose.x, y - pose.y) < _OTHER_CHANGE:
            return
    state.path_destinations[slot] = _itinerary(model, state, world, slot).destination
    paths.begin(state, slot, pose, state.traffic_ground_z[slot], state.traffic_speeds[slot])
    paths.join(model, state, state.scene[world], slot, lane)
    offset = magnitude(state.path_offsets[slot, 0], state.path_offsets[slot, 1])
    lay(model, state, world, slot, offset / length)
    state.change_dist[slot] = length + _SHORTEST_CHANGE
    state.reserved_dist[slot] = length  # the new follower, which has room to, gives way
