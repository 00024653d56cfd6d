"""GPUDrive's rules and its observation."""

from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import boxes_touch, magnitude, record, scaled
from worldbatch.drive.presets.maps import GPUDRIVE_CODES
from worldbatch.drive.presets.sight import Sight
from worldbatch.drive.presets.tables import FROZEN, Model, State
from worldbatch.drive.roads import RoadType
from worldbatch.drive.stages.bodies import first_body, logged_rows, pose_of
from worldbatch.drive.stages.collision import edge_body, touches_body, touches_other
from worldbatch.drive.stages.judging import sternest_response
from worldbatch.drive.tables import REMOVE, STOP, VEHICLE
from worldbatch.jit import simd, trig
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

_STOP_SIGN = f32(GPUDRIVE_CODES[RoadType.STOP_SIGN])
_PER_KILOMETRE = f32(1e-3)
_PER_HUNDRED = f32(1e-2)
_PER_TURN = f32(1) / trig.TWO_PI


@stage
def _pieces_of(model: Model, scene: int) -> tuple[int, int]:
    first = max(model.first_piece[scene], 0)
    return first, first + model.piece_count[scene]


@stage
def _squared_distances(model: Model, first: int, pose: Records) -> Vec:
    to_x = simd.load(model.piece_circles, (0, first)) - pose[0]
    to_y = simd.load(model.piece_circles, (1, first)) - pose[1]
    return to_x * to_x + to_y * to_y


@stage
def _touches_road(model: Model, scene: int, pose: Records, body: Records, is_vehicle: bool) -> bool:
    """An edge is a wall 0.2 m thick, for vehicles. A stop sign is a post, for everyone."""
    begin, end = _pieces_of(model, scene)
    for first in range(begin, end, simd.width()):
        reach = simd.load(model.piece_circles, (2, first)) + (body[0] + body[1])
        near = _squared_distances(model, first, pose) <= reach * abs(reach)
        if simd.count(near):
            poses = simd.load_records(model.piece_poses, first)
            shapes = simd.load_records(model.piece_shapes, first)
            near &= (simd.indices(first) < end) & ((shapes[3] == _STOP_SIGN) | is_vehicle)
            if simd.count(near & boxes_touch(pose, body, poses, shapes)):
                return True
    return False


@stage
def find_contacts(model: Model, state: State, row: int) -> None:
    scene = state.scene[model.world[row]]
    is_vehicle = state.keeps_to_road[row]
    pose = pose_of(state, row)
    body = edge_body(model, state, row)
    state.touches_other[row] = touches_other(model, state, row)
    state.touches_road[row] = _touches_road(model, scene, pose, body, is_vehicle)


@stage
def mark_leavers(model: Model, state: State, row: int) -> None:
    """An infraction removes a car one step late, so its flag and its penalty come twice."""
    hit = state.touches_other[row] and model.collision_response == REMOVE
    strayed = state.touches_road[row] and model.off_road_response == REMOVE
    state.leaving[row] = (hit or strayed) and not state.unseen[row]


@stage
def infraction(model: Model, state: State, row: int) -> bool:
    ran_light = state.ran_red_light[row] and model.red_light_response == REMOVE
    return bool(state.leaving[row] or ran_light or sternest_response(model, state, row) == STOP)


@stage
def judge_logged(model: Model, state: State, world: int) -> None:
    """Objects without a row leave too: at their goals, and after an infraction that removes."""
    scene = state.scene[world]
    first = first_body(model, world)
    rows = logged_rows(model, state, world)
    for place in range(state.body_count[world]):
        owner = state.owners[first + place]
        at = model.first_object[scene] + owner
        if not 0 <= owner < model.object_count[scene] or model.seats[at] < rows:
            continue
        pose = record(state.poses, first + place)
        body = record(state.bodies, first + place)
        to_goal = magnitude(model.goals[at, 0] - pose[0], model.goals[at, 1] - pose[1])
        is_done = to_goal < model.goal_radius and model.seats[at] != FROZEN
        is_done = is_done and state.clock[world] > 0
        is_solid = state.circles[2, first + place] > 0
        if is_solid and model.collision_response == REMOVE:
            is_done |= touches_body(model, state, world, pose, body, f32(0), place)
        if is_solid and model.off_road_response == REMOVE:
            body = scaled(body, model.edge_ratio)
            is_done |= _touches_road(model, scene, pose, body, model.types[at] == VEHICLE)
        state.gone[first + owner] = is_done


@stage
def _list_roads(model: Model, state: State, row: int) -> int:
    """List the first pieces of the file whose centres are in range, however near others are."""
    (begin, end) = _pieces_of(model, state.scene[model.world[row]])
    listed = 0
    pose = pose_of(state, row)
    squared_radius = model.radius * model.radius
    for first in range(begin, end, simd.width()):
        seen = _squared_distances(model, first, pose) <= squared_radius
        seen &= simd.indices(first) < end
        listed += simd.append_indices(state.sighted, (row, listed), first, seen)
        if listed >= model.road_slots:
            break
    return listed


_EGO = (
    Feature("speed", "100 m/s", "without a sign"),
    Feature("length", "30 m", "as used for collisions"),
    Feature("width", "15 m", "as used for collisions"),
    Feature("goal_x", "1000 m", "how far ahead the goal lies"),
    Feature("goal_y", "1000 m", "how far to the left it lies"),
    Feature("collided", "", "1 while the car touches an object, an edge or a stop sign"),
)


@stage
def _ego(state: State, row: int, goal_x: Vec, goal_y: Vec) -> tuple[Vec, ...]:
    return (
        abs(state.speed[row]) * _PER_HUNDRED,
        state.length[row] * f32(1 / 30),
        state.width[row] * f32(1 / 15),
        goal_x * _PER_KILOMETRE,
        goal_y * _PER_KILOMETRE,
        f32(state.touches_other[row] | state.touches_road[row]),
    )


_PARTNER = (
    Feature("speed", "100 m/s", "without a sign"),
    Feature("x", "1000 m", "how far ahead its centre lies"),
    Feature("y", "1000 m", "how far to the left"),
    Feature("heading", "2π", "less the car's, within ±π"),
    Feature("length", "30 m", "as used for collisions"),
    Feature("width", "15 m", "as used for collisions"),
)


@stage
def _partner(pose: Records, body: Records) -> tuple[Vec, ...]:
    x, y, cos, sin = pose
    speed = magnitude(body[2], body[3]) * _PER_HUNDRED
    heading = trig.angle_of(cos, sin)
    length = body[0] * f32(2 / 30)
    width = body[1] * f32(2 / 15)
    return speed, x * _PER_KILOMETRE, y * _PER_KILOMETRE, heading * _PER_TURN, length, width


_ROAD = (
    Feature("x", "1000 m", "how far ahead its centre lies"),
    Feature("y", "1000 m", "how far to the left"),
    *(Feature(f"half_{size}", "100 m", "of its box") for size in ("length", "width", "height")),
    Feature("heading", "2π", "less the car's, within ±π"),
    Feature("empty", "", "1 in an empty slot"),
    *(Feature(kind.name.lower(), "", "1 for that kind") for kind in GPUDRIVE_CODES),
)


@stage
def _road(pose: Records, shape: Records) -> tuple[Vec, ...]:
    (x, y, cos, sin) = pose
    (length, width, height, code) = shape
    return (
        x * _PER_KILOMETRE,
        y * _PER_KILOMETRE,
        length * _PER_HUNDRED,
        width * _PER_HUNDRED,
        height * _PER_HUNDRED,
        trig.angle_of(cos, sin) * _PER_TURN,
        simd.full(f32(0)),
        simd.to_float(code == f32(1)),
        simd.to_float(code == f32(2)),
        simd.to_float(code == f32(3)),
        simd.to_float(code == f32(4)),
        simd.to_float(code == f32(5)),
        simd.to_float(code == f32(6)),
    )


_NO_ROAD = tuple(float(feature.name == "empty") for feature in _ROAD)
SIGHT = Sight(_ego, _partner, _road, _list_roads, _EGO, _PARTNER, _ROAD, _NO_ROAD)
