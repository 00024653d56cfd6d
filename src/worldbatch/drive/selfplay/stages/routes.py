"""Keeps each car's place on the lane graph, and looks ahead along its route."""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.drive.geometry import (
    Box,
    PlacedBox,
    Pose,
    attrs_at,
    box_at,
    magnitude,
    pose_at,
    relative_pose,
    rotate_into,
    segment_at,
    squared_distance_to_segment,
)
from worldbatch.drive.scene.signals import LightColour
from worldbatch.drive.selfplay.tables import (
    CLAIM_POINTS,
    CLAIM_SPACING,
    FORK,
    NO_DESTINATION,
    NO_LANE,
    NO_LINE,
    ROUTE_POINTS,
    UNREACHABLE,
    YIELD_LINE,
    Model,
    State,
)
from worldbatch.drive.stages import roads
from worldbatch.drive.stages.boxes import box_of, first_box, load_circles, load_ground_z, pose_of
from worldbatch.drive.stages.signals import colour_of, is_stop_sign
from worldbatch.drive.tables import FAR
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

SIGHT = ROUTE_POINTS[-1]  # metres, at least
_SIGHT_SECONDS = f32(5)
MOST_LINKS = 256  # in one walk, since a map may hold a loop of tiny segments
_ON_LANE = f32(0.36)  # the misfit (see `nearest_lane`) of a car that is 1.8 m beside its lane
_FAR_OFF = f32(16)  # that of one 12 m from it
_BETTER = f32(0.02)  # by which another lane must fit better
_DETOUR = f32(30)  # metres by which a route grows when a car has missed its way
_MOST_PROGRESS = f32(20)  # metres in a step, to either side, beyond those driven
_HIGHEST_LIMIT = f32(33)  # m/s to which one is raised
_SIDEWAYS = f32(3)  # m/s² in a bend
_EASING = f32(2)  # m/s² before one
_SHORTEST_CHORD = f32(3)  # metres over which a kink between two lanes is spread
_CORRIDOR = f32(0.3)  # metres beside a car within which a box on its route is its leader


class Place(NamedTuple):
    lane: int
    along: Vec


class Itinerary(NamedTuple):
    """Where a route leads: to one destination, and from there to the next."""

    destination: int
    next_destination: int


@stage
def widened(number: int) -> int:
    """Return a table's entry with 64 bits, as Numba keeps records of different widths apart."""
    return int(number) + 0


@stage
def lane_at(model: Model, scene: int, lane: int) -> int:
    """Return where the model's tables of lanes hold one of a scene."""
    return int(max(model.first_lane[scene] + lane, 0))


@stage
def lane_frame(model: Model, scene: int, lane: int) -> Pose:
    """Return the pose at a lane's start."""
    return pose_at(model.lane_starts, lane_at(model, scene, lane))


@stage
def speed_limit(model: Model, state: State, world: int, lane: int) -> Vec:
    """Return a lane's speed limit in a world. Where none is known it is `idm_speed`."""
    at = max(model.first_segment[state.scene[world]] + lane, 0)
    known = attrs_at(model.segment_attrs, at).speed_limit
    limit = known if known > 0 else model.idm_speed
    return simd.minimum(limit * state.limit_scale[world], simd.maximum(limit, _HIGHEST_LIMIT))


@stage
def route_length(model: Model, scene: int, destination: int, place: Place) -> Vec:
    at = lane_at(model, scene, place.lane)
    return model.route_lengths[max(destination, 0), at] + model.lane_lengths[at] - place.along


@stage
def beside(model: Model, scene: int, lane: int, side: int) -> Place:
    """Return the place abreast of a lane's end, whose lane may be `NO_LANE`."""
    at = lane_at(model, scene, lane)
    return Place(widened(model.beside_lanes[at, side]), model.beside_alongs[at, side])


@stage
def change_gain(model: Model, scene: int, destination: int, lane: int, side: int) -> Vec:
    """Return the metres by which the route is shorter from the neighbour on one side, or 0."""
    other = beside(model, scene, lane, side)
    if other.lane == NO_LANE:
        return f32(0)
    own = model.route_lengths[max(destination, 0), lane_at(model, scene, lane)]
    return own - route_length(model, scene, destination, other)


@stage
def successor(model: Model, scene: int, lane: int, destination: int) -> int:
    """Return the lane that follows on the shortest route, or `NO_LANE` at a dead end."""
    at = lane_at(model, scene, lane)
    if model.sole_successors[at] != FORK:
        return widened(model.sole_successors[at])
    first = max(model.first_link[scene] + model.link_ranges[at, 0], 0)
    count = model.link_ranges[at, 1] - model.link_ranges[at, 0]
    best = NO_LANE
    least = FAR
    for link in range(first, first + count):
        length = route_length(model, scene, destination, Place(widened(model.links[link]), f32(0)))
        if length < least:
            best = widened(model.links[link])
            least = length
    return best


@stage
def go_on(model: Model, scene: int, lane: int, itinerary: Itinerary) -> tuple[int, Itinerary]:
    """Return the next lane of a route, and where the route leads from there."""
    destination, following = itinerary
    if lane == model.destination_lanes[scene, max(destination, 0)] and following != NO_DESTINATION:
        destination = following
    return successor(model, scene, lane, destination), Itinerary(destination, following)


@stage
def itinerary_of(state: State, row: int) -> Itinerary:
    return Itinerary(widened(state.destination[row]), widened(state.next_destination[row]))


@stage
def place_of(state: State, row: int) -> Place:
    return Place(widened(state.lane[row]), state.along[row])


@stage
def _lane_under(model: Model, state: State, scene: int, row: int) -> int:
    """Follow the route from a car's last lane, unless the car has left it for another."""
    pose = pose_of(state, row)
    lane = widened(state.lane[row])
    itinerary = itinerary_of(state, row)
    for _ in range(MOST_LINKS):
        along, _, cos, _ = relative_pose(lane_frame(model, scene, lane), pose)
        if along <= model.lane_lengths[lane_at(model, scene, lane)]:
            break
        following, itinerary = go_on(model, scene, lane, itinerary)
        if following == NO_LANE:
            break
        lane = following
    segment = segment_at(model.segments, max(model.first_segment[scene] + lane, 0))
    misfit = roads.misfit_of(squared_distance_to_segment(pose.x, pose.y, segment), cos)
    if misfit > _ON_LANE:
        other, its_misfit = roads.nearest_lane(model, scene, pose, state.ground_z[row])
        # A car that strays into an oncoming lane keeps its own, whose route leads it back.
        may_switch = its_misfit < 1 or misfit > _FAR_OFF
        if may_switch and its_misfit < misfit - _BETTER and roads.is_for_cars(model, scene, other):
            return other
    return lane


@stage
def put_on_lane(model: Model, state: State, row: int, lane: int) -> None:
    """Note a car's place on a lane, and the length of its route from there."""
    scene = state.scene[model.world[row]]
    along, offset, cos, sin = relative_pose(lane_frame(model, scene, lane), pose_of(state, row))
    state.lane[row] = lane
    state.along[row] = along
    state.lane_offset[row] = offset
    state.lane_cos[row] = cos
    state.lane_sin[row] = -sin
    state.route_length[row] = route_length(model, scene, state.destination[row], Place(lane, along))


@stage
def track_lane(model: Model, state: State, row: int) -> None:
    """Find the place of a car that has moved, its height, and its progress along its route."""
    scene = state.scene[model.world[row]]
    before = state.route_length[row]
    lane = _lane_under(model, state, scene, row)
    put_on_lane(model, state, row, lane)
    length = model.lane_lengths[lane_at(model, scene, lane)]
    share = simd.clip(f32(2) * state.along[row] / length - f32(1), f32(-1), f32(1))
    attrs = attrs_at(model.segment_attrs, max(model.first_segment[scene] + lane, 0))
    state.ground_z[row] = attrs.ground_z + share * attrs.rise

    travel = magnitude(state.moved_x[row], state.moved_y[row])
    progress = before - state.route_length[row]
    has_passed = before < _DETOUR and progress < -_DETOUR
    most = travel + _MOST_PROGRESS
    state.passed_destination[row] = has_passed
    state.route_progress[row] = travel if has_passed else simd.clip(progress, -most, most)


@stage
def is_lost(state: State, row: int) -> bool:
    """Tell whether no way leads to a car's destination."""
    return bool(state.route_length[row] >= UNREACHABLE * f32(0.5))


@stage
def _sight(speed: Vec) -> Vec:
    """Return the metres of its route that a car looks ahead."""
    return simd.maximum(speed * _SIGHT_SECONDS, SIGHT)


@stage
def _squared_bend_speed(model: Model, scene: int, lane: int, following: int, gap: Vec) -> Vec:
    """Return the squared speed from which a car can ease into the bend between two lanes."""
    _, _, cos, sin = lane_frame(model, scene, lane)
    _, _, next_cos, next_sin = lane_frame(model, scene, following)
    turn = abs(next_sin * cos - next_cos * sin) + f32(1) - (next_cos * cos + next_sin * sin)
    length = model.lane_lengths[lane_at(model, scene, lane)]
    chord = simd.minimum(length, model.lane_lengths[lane_at(model, scene, following)])
    radius = simd.maximum(chord, _SHORTEST_CHORD) / (turn + f32(1e-4))
    return _SIDEWAYS * radius + f32(2) * _EASING * simd.maximum(gap - chord, f32(0))


@stage
def look_ahead(model: Model, state: State, row: int) -> None:
    """Walk a car's route, without lane changes, for its points, speeds, junction and next line.

    Beyond a dead end the route goes straight on.
    """
    world = model.world[row]
    scene = state.scene[world]
    lane = widened(state.lane[row])
    itinerary = itinerary_of(state, row)
    start = -state.along[row]  # metres from the car to the lane's start
    limit = FAR
    bend = _HIGHEST_LIMIT * _HIGHEST_LIMIT
    junction_gap = FAR
    junction_end = f32(0)
    point = 0
    claimed = 0
    state.claim_start[row] = state.route_length[row] % CLAIM_SPACING
    sight = _sight(state.speed[row])
    state.line_signal[row] = NO_LINE
    state.line_colour[row] = LightColour.DARK.value
    state.line_gap[row] = FAR
    for walked in range(1, MOST_LINKS + 1):
        at = lane_at(model, scene, lane)
        limit = simd.minimum(limit, speed_limit(model, state, world, lane))
        if model.in_junction[at] and (junction_gap == FAR or junction_end == start):
            junction_gap = simd.minimum(junction_gap, simd.maximum(start, f32(0)))
            junction_end = start + model.lane_lengths[at]
        for line in range(model.line_ranges[at, 0], model.line_ranges[at, 1]):
            _note_line(model, state, row, line, start)
        following, itinerary = go_on(model, scene, lane, itinerary)
        end = (
            FAR if following == NO_LANE or walked == MOST_LINKS else start + model.lane_lengths[at]
        )
        frame = lane_frame(model, scene, lane)
        point = _lay_route_points(model, state, row, point, frame, start, end)
        claimed = _lay_claim_points(state, row, claimed, frame, start, end)
        if end >= sight:
            break
        bend = simd.minimum(bend, _squared_bend_speed(model, scene, lane, following, end))
        lane = following
        start = end
    state.bend_speed[row] = simd.sqrt(bend)
    state.limit_ahead[row] = limit
    state.junction_gap[row] = junction_gap
    state.junction_end[row] = junction_end


@stage
def _lay_route_points(
    model: Model, state: State, row: int, point: int, lane: Pose, start: Vec, end: Vec
) -> int:
    """Write those from `point` on that lie on a lane, between these metres. Return the next."""
    while point < len(ROUTE_POINTS) and model.route_points[point] <= end:
        along = model.route_points[point] - start
        state.route_poses[row, point, 0] = lane.x + along * lane.cos
        state.route_poses[row, point, 1] = lane.y + along * lane.sin
        state.route_poses[row, point, 2] = lane.cos
        state.route_poses[row, point, 3] = lane.sin
        point += 1
    return point


@stage
def _lay_claim_points(state: State, row: int, point: int, lane: Pose, start: Vec, end: Vec) -> int:
    metres = state.claim_start[row] + f32(point) * CLAIM_SPACING
    while point < CLAIM_POINTS and metres <= end:
        state.claim_x[row, point] = lane.x + (metres - start) * lane.cos
        state.claim_y[row, point] = lane.y + (metres - start) * lane.sin
        metres += CLAIM_SPACING
        point += 1
    return point


@stage
def _note_line(model: Model, state: State, row: int, line: int, start: Vec) -> None:
    """Keep the first line that the car's nose has not crossed, unless it is a dark light."""
    gap = start + model.line_alongs[line] - state.length[row] * f32(0.5)
    if state.line_signal[row] != NO_LINE or gap < 0:
        return
    world = model.world[row]
    signal = widened(model.line_signals[line])
    colour = LightColour.DARK.value
    if signal != YIELD_LINE:
        colour = colour_of(model, state, world, signal)
        if colour == LightColour.DARK and not is_stop_sign(model, state.scene[world], signal):
            return
    state.line_signal[row] = signal
    state.line_colour[row] = colour
    state.line_gap[row] = gap


@stage
def _list_boxes_in_sight(
    model: Model, state: State, world: int, scratch: int, car: PlacedBox, itself: int
) -> int:
    """List in `nearest` the boxes within sight that are not behind a car, and count them."""
    base = first_box(model, world)
    count = state.box_count[world]
    listed = 0
    sight = _sight(magnitude(car.box.velocity_x, car.box.velocity_y))
    for first in range(0, count, simd.width()):
        x, y, _ = load_circles(state, base + first)
        ahead, left = rotate_into(car.pose, x - car.pose.x, y - car.pose.y)
        distance_sq = ahead * ahead + left * left
        index = simd.indices(first)
        near = (
            (distance_sq < sight * sight) & (ahead > f32(0)) & (index < count) & (index != itself)
        )
        if model.is_layered[state.scene[world]]:
            rise = load_ground_z(state, base + first) - car.ground_z
            near &= roads.is_on_visible_level(rise, distance_sq)
        listed += simd.append_indices(state.nearest, (scratch, listed), first, near)
    simd.store(state.nearest, (scratch, listed), 0)  # a gather reads past the end of the list
    return listed


@stage
def _extents(lane: Pose, pose: Pose, box: Box) -> tuple[Vec, Vec, Vec, Vec]:
    """Return a box's centre in a lane's frame, and its half extents along and across the lane."""
    along, aside, cos, sin = relative_pose(lane, pose)
    half_along = box.half_length * abs(cos) + box.half_width * abs(sin)
    return along, aside, half_along, box.half_length * abs(sin) + box.half_width * abs(cos)


@stage
def leader_on_route(
    model: Model,
    state: State,
    row: int,
    car: PlacedBox,
    itself: int,
    place: Place,
    itinerary: Itinerary,
) -> tuple[Vec, Vec]:
    """Return the gap to the first box on the route from a place, or FAR, and its speed along it.

    Args:
        row: Any of the world, whose scratch is used.
        itself: The car's own place among the world's boxes.
    """
    world = model.world[row]
    scene = state.scene[world]
    scratch = scratch_slot(row)
    base = first_box(model, world)
    count = _list_boxes_in_sight(model, state, world, scratch, car, itself)
    lane = place.lane
    start = -place.along
    sight = _sight(magnitude(car.box.velocity_x, car.box.velocity_y))
    gap = FAR
    speed = f32(0)
    for _ in range(MOST_LINKS if count else 0):
        frame = lane_frame(model, scene, lane)
        length = model.lane_lengths[lane_at(model, scene, lane)]
        for first in range(0, count, simd.width()):
            poses = Pose(*simd.gather_records(state.poses, base, state.nearest, (scratch, first)))
            boxes = Box(*simd.gather_records(state.boxes, base, state.nearest, (scratch, first)))
            along, aside, half_along, half_aside = _extents(frame, poses, boxes)
            is_on = abs(aside) < half_aside + car.box.half_width + _CORRIDOR
            is_on &= (along + half_along > f32(0)) & (along - half_along < length)
            marked = simd.bits(is_on & (start + along > f32(0)) & (simd.indices(first) < count))
            while marked:
                at = base + state.nearest[scratch, first + simd.first_bit(marked)]
                marked &= marked - 1
                box = box_at(state.boxes, at)
                centre, _, half, _ = _extents(frame, pose_at(state.poses, at), box)
                its_gap = start + centre - half - car.box.half_length
                if its_gap < gap:
                    gap = its_gap
                    speed = rotate_into(frame, box.velocity_x, box.velocity_y).ahead
        start += length
        lane, itinerary = go_on(model, scene, lane, itinerary)
        if gap < FAR or start >= sight or lane == NO_LANE:
            break
    return gap, speed


@stage
def find_leader(model: Model, state: State, row: int) -> None:
    car = PlacedBox(pose_of(state, row), box_of(state, row), state.ground_z[row])
    itself = state.box_index[row]
    state.leader_gap[row], state.leader_speed[row] = leader_on_route(
        model, state, row, car, itself, place_of(state, row), itinerary_of(state, row)
    )
