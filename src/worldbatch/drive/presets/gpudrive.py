"""All that is particular to GPUDrive: its objects, map, dynamics, collisions and observation.

GPUDrive cuts a map at 956 roads and 10,000 segments. The preset keeps them all.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import Box, Pose, box_at, boxes_touch, magnitude, pose_at, scaled
from worldbatch.drive.prepare.control import (
    ControlAssignment,
    ControlOptions,
    candidates,
    start_entries,
)
from worldbatch.drive.prepare.objects import SceneFrame
from worldbatch.drive.prepare.roadmap import Indices
from worldbatch.drive.presets.base import Preset, assign_created
from worldbatch.drive.presets.encoding import PresetEncoding
from worldbatch.drive.presets.maps import THICKNESS, Map, poses_in, thinned_segments
from worldbatch.drive.presets.stages import Steering, action_reader, step_stages
from worldbatch.drive.presets.tables import Model, RoadShape, State
from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.drive.scene.roads import Road, RoadType
from worldbatch.drive.stages import dynamics, rewards
from worldbatch.drive.stages.boxes import first_box, logged_rows, pose_of
from worldbatch.drive.stages.collision import edge_box, touches_box, touches_other
from worldbatch.drive.stages.events import TERMINATIONS, strongest_response
from worldbatch.drive.stages.sensors.observing import Ego
from worldbatch.drive.tables import STEP, InfractionResponse, NoRow, ObjectFlag, SceneTables
from worldbatch.jit import simd, trig
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import per_row, per_world, stage

_PARKED = 0.2  # metres from its goal within which an object gets no row, whatever goal_radius is
_SIGN = (0.2, 0.2, 1.0)  # half sizes, in metres
_CODES = {
    RoadType.EDGE: 1,
    RoadType.LINE: 2,
    RoadType.LANE: 3,
    RoadType.CROSSWALK: 4,
    RoadType.SPEED_BUMP: 5,
    RoadType.STOP_SIGN: 6,
}
_STOP_SIGN = f32(_CODES[RoadType.STOP_SIGN])
_PER_KILOMETRE = f32(1e-3)
_PER_HUNDRED = f32(1e-2)
_PER_TURN = f32(1) / trig.TWO_PI


# Objects and the map


def _order(tables: SceneTables, scene: Scene) -> Indices:
    """Put the self-driving car first, then the tracks to predict, then the objects of interest."""
    groups = (
        tables.flags & ObjectFlag.SELF_DRIVING > 0,
        tables.flags & ObjectFlag.TO_PREDICT > 0,
        scene.of_interest,
    )
    return np.argsort(np.select(groups, range(len(groups)), len(groups)), kind="stable")


def _assign(
    tables: SceneTables, control: ControlOptions, scene: Callable[[], Scene]
) -> ControlAssignment:
    entries = start_entries(tables, control.init_steps)
    order = _order(tables, scene())
    present = entries >= 0
    is_parked = np.zeros(len(entries), bool)
    to_goal = tables.goals[present] - tables.log_poses[entries[present], :2]
    is_parked[present] = np.hypot(*to_goal.T) < _PARKED
    if control.controlled in ("vehicles", "sdc"):
        present &= tables.types == ObjectType.VEHICLE
    eligible = candidates(tables, replace(control, goal_radius=_PARKED), entries)
    return assign_created(tables, control, scene, order[present[order]], eligible, is_parked)


def _segment_map(scene: Scene, thinning: float) -> Map:
    """Make a box of every segment, crossing and sign, in the order of the file."""
    begins, ends, owners = thinned_segments(scene.roads, thinning)
    halves = np.hypot(*(ends - begins).T) / 2
    lines = np.column_stack(
        [(begins + ends) / 2, ends - begins, halves, np.full((len(halves), 2), THICKNESS)]
    )
    codes = np.array([_CODES.get(road.type, 0) for road in scene.roads], np.intp)
    others = np.flatnonzero(codes >= _CODES[RoadType.CROSSWALK])
    owners = np.concatenate([owners, others])
    order = np.argsort(owners, kind="stable")
    boxes = np.vstack([lines, *(_outline_box(scene.roads[index]) for index in others)])[order]
    boxes[~boxes[:, 2:4].any(axis=1), 2] = 1  # what has no direction points along x
    codes = codes[owners[order]]
    is_solid = np.isin(codes, [_CODES[RoadType.EDGE], _CODES[RoadType.STOP_SIGN]])
    poses = poses_in(SceneFrame.of(scene), boxes[:, :2], boxes[:, 2:4])
    return Map(poses, np.column_stack([boxes[:, 4:], codes]), is_solid)


def _outline_box(road: Road) -> list[float]:
    """Return a centre, a direction and half sizes. An outline counts by its first four points."""
    if road.type is RoadType.STOP_SIGN:
        return [*road.points[0], 1, 0, *_SIGN]
    corners = np.resize(road.points, (4, 2))
    sides = np.roll(corners, -1, axis=0) - corners
    halves = np.hypot(*sides.T) / 2
    return [*corners.mean(axis=0), *sides[halves.argmax()], halves.max(), halves.min(), THICKNESS]


# Dynamics


@stage
def _steering(steering: Vec) -> Steering:
    """Only the tangent counts, so past a right angle the car steers the other way."""
    cos, sin = dynamics.slip_of(trig.wrap_angle(steering))
    sin = -sin if cos < 0 else sin
    return Steering(abs(cos), sin, f32(2) * sin)


_read_action = action_reader(_steering)


@stage
def drive_gpudrive(model: Model, state: State, row: int) -> None:
    """Advance GPUDrive's kinematic bicycle, at the step's mean speed and with no limit on it."""
    acceleration, (cos, sin, turn) = _read_action(model, state, row)
    before = abs(state.speed[row])
    gain = acceleration * STEP
    travel = (before + gain * f32(0.5)) * STEP
    turn *= travel / dynamics.wheelbase(model, state, row)
    dynamics.move(model, state, row, travel * cos, travel * sin, turn, before + gain)


# Collisions


@stage
def _segments_of(model: Model, scene: int) -> tuple[int, int]:
    first = max(model.first_map_segment[scene], 0)
    return first, first + model.map_segment_count[scene]


@stage
def _squared_distances(model: Model, first: int, pose: Pose) -> Vec:
    to_x = simd.load(model.map_x, first) - pose.x
    to_y = simd.load(model.map_y, first) - pose.y
    return to_x * to_x + to_y * to_y


@stage
def _touches_road(model: Model, scene: int, pose: Pose, box: Box, is_vehicle: bool) -> bool:
    """An edge is a wall 0.2 m thick, for vehicles. A stop sign is a post, for everyone."""
    begin, end = _segments_of(model, scene)
    for first in range(begin, end, simd.width()):
        reach = simd.load(model.map_radius, first) + (box.half_length + box.half_width)
        near = _squared_distances(model, first, pose) <= reach * abs(reach)
        if simd.count(near):
            poses = Pose(*simd.load_records(model.map_poses, first))
            shapes = RoadShape(*simd.load_records(model.map_shapes, first))
            near &= (simd.indices(first) < end) & ((shapes.kind == _STOP_SIGN) | is_vehicle)
            solids = Box(shapes.half_length, shapes.half_width, f32(0), f32(0))
            if simd.count(near & boxes_touch(pose, box, poses, solids)):
                return True
    return False


@stage
def find_contacts(model: Model, state: State, row: int) -> None:
    scene = state.scene[model.world[row]]
    is_vehicle = state.is_vehicle[row]
    pose = pose_of(state, row)
    box = edge_box(model, state, row)
    state.touches_other[row] = touches_other(model, state, row)
    state.touches_road[row] = _touches_road(model, scene, pose, box, is_vehicle)


@stage
def mark_leavers(model: Model, state: State, row: int) -> None:
    """An infraction removes a car one step late, so its flag and its penalty come twice."""
    hit = state.touches_other[row] and model.collision_response == InfractionResponse.REMOVE
    strayed = state.touches_road[row] and model.off_road_response == InfractionResponse.REMOVE
    state.leaving[row] = (hit or strayed) and not state.unseen[row]


@stage
def infraction(model: Model, state: State, row: int) -> bool:
    ran_light = state.ran_red_light[row] and model.red_light_response == InfractionResponse.REMOVE
    return bool(
        state.leaving[row]
        or ran_light
        or strongest_response(model, state, row) == InfractionResponse.STOP
    )


@stage
def remove_logged(model: Model, state: State, world: int) -> None:
    """Objects without a row leave too: at their goals, and after an infraction that removes."""
    scene = state.scene[world]
    first = first_box(model, world)
    rows = logged_rows(model, state, world)
    for place in range(state.box_count[world]):
        owner = state.owners[first + place]
        at = model.first_object[scene] + owner
        if not 0 <= owner < model.object_count[scene] or model.row_of_object[at] < rows:
            continue
        pose = pose_at(state.poses, first + place)
        box = box_at(state.boxes, first + place)
        to_goal = magnitude(model.goals[at, 0] - pose.x, model.goals[at, 1] - pose.y)
        is_done = to_goal < model.goal_radius and model.row_of_object[at] != NoRow.FROZEN
        is_done = is_done and state.clock[world] > 0
        is_solid = state.circle_radius[first + place] > 0
        if is_solid and model.collision_response == InfractionResponse.REMOVE:
            is_done |= touches_box(model, state, world, pose, box, f32(0), place)
        if is_solid and model.off_road_response == InfractionResponse.REMOVE:
            box = scaled(box, model.edge_ratio)
            is_done |= _touches_road(model, scene, pose, box, model.types[at] == ObjectType.VEHICLE)
        state.gone[first + owner] = is_done


# The observation


@stage
def _list_roads(model: Model, state: State, row: int) -> int:
    """List the first segments of the file whose centres are in range, however near others are."""
    begin, end = _segments_of(model, state.scene[model.world[row]])
    listed = 0
    pose = pose_of(state, row)
    squared_radius = model.radius * model.radius
    for first in range(begin, end, simd.width()):
        seen = _squared_distances(model, first, pose) <= squared_radius
        seen &= simd.indices(first) < end
        listed += simd.append_indices(state.observed, (row, listed), first, seen)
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
def _ego(model: Model, state: State, row: int, goal_x: Vec, goal_y: Vec) -> tuple[Vec, ...]:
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
def _partner(ego: Ego, pose: Pose, box: Box) -> tuple[Vec, ...]:
    x, y, cos, sin = pose
    speed = magnitude(box.velocity_x, box.velocity_y) * _PER_HUNDRED
    heading = trig.angle_of(cos, sin)
    length = box.half_length * f32(2 / 30)
    width = box.half_width * f32(2 / 15)
    return speed, x * _PER_KILOMETRE, y * _PER_KILOMETRE, heading * _PER_TURN, length, width


_ROAD = (
    Feature("x", "1000 m", "how far ahead its centre lies"),
    Feature("y", "1000 m", "how far to the left"),
    *(Feature(f"half_{size}", "100 m", "of its box") for size in ("length", "width", "height")),
    Feature("heading", "2π", "less the car's, within ±π"),
    Feature("empty", "", "1 in an empty slot"),
    *(Feature(kind.name.lower(), "", "1 for that kind") for kind in _CODES),
)


@stage
def _road(pose: Pose, shape: RoadShape) -> tuple[Vec, ...]:
    x, y, cos, sin = pose
    length, width, height, code = shape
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

PRESET = Preset(
    name="gpudrive",
    defaults={"episode_length": 91, "on_infraction": "remove"},
    max_steering=math.pi,
    wraps_steering=True,
    assign=_assign,
    order=_order,
    segmenter=_segment_map,
    move=drive_gpudrive,
    steering=_steering,
    stages=step_stages(
        find_contacts,
        before_moving=[per_row(mark_leavers)],
        after_contacts=[per_world(remove_logged)],
    ),
    encoding=PresetEncoding(
        ego=_ego,
        partner=_partner,
        road=_road,
        ego_features=_EGO,
        partner_features=_PARTNER,
        road_features=_ROAD,
        list_roads=_list_roads,
        no_road=_NO_ROAD,
    ),
    rewards={"goal": (rewards.goal, 1.0)},
    terminations=TERMINATIONS | {"infraction": infraction},
    quirks={"replay_lag": 1, "gaps_are_final": False, "frozen_fade": True},
)
