"""All that is particular to PufferDrive: objects, map, dynamics, ghosts, rewards, observation."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import (
    Box,
    Pose,
    Segment,
    box_touches_segment,
    magnitude,
    pose_at,
    relative_pose,
    relative_segment,
    rotate_into,
)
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
from worldbatch.drive.presets.maps import LINES, THICKNESS, Map, poses_in, thinned_segments
from worldbatch.drive.presets.stages import (
    Steering,
    action_reader,
    hide,
    step_stages,
    take_logged_speed,
)
from worldbatch.drive.presets.tables import RINGS, Model, RoadShape, State
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.roads import RoadType
from worldbatch.drive.stages import dynamics
from worldbatch.drive.stages.boxes import box_of, first_box, pose_of, put_box
from worldbatch.drive.stages.collision import edge_box, touches_other
from worldbatch.drive.stages.dynamics import FASTEST
from worldbatch.drive.stages.events import TERMINATIONS
from worldbatch.drive.stages.logs import find_entry
from worldbatch.drive.stages.sensors.encodings import PLAIN
from worldbatch.drive.stages.sensors.observing import Ego
from worldbatch.drive.stages.starts import reset_caches
from worldbatch.drive.tables import STEP, NoRow, ObjectFlag, SceneTables
from worldbatch.jit import simd, trig
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import per_row, stage
from worldbatch.util.errors import InputError

_PARKED = 2.0  # metres from its goal within which an object gets no row, whatever goal_radius is
_CELL = 5  # metres along a side of a cell of its grid
_MOST_CELLS = 2**24
_TOUCHED_RINGS = 2  # a segment whose middle lies farther out is not hit, however long it is
_PER_RANGE = f32(1 / 50)
_PER_HUNDRED = f32(1 / 100)


# Objects and the map


def _order(tables: SceneTables, scene: Scene) -> Indices:
    """Put the controlled objects first."""
    return np.argsort(
        (tables.row_of_object < 0) | (tables.row_of_object >= NoRow.REPLAYED), kind="stable"
    )


def _assign(
    tables: SceneTables, control: ControlOptions, scene: Callable[[], Scene]
) -> ControlAssignment:
    entries = start_entries(tables, control.init_steps)
    eligible = candidates(tables, replace(control, goal_radius=_PARKED), entries)
    stands = ~eligible & (tables.flags & ObjectFlag.EXPERT == 0)  # even a pedestrian in mid-stride
    return assign_created(tables, control, scene, np.flatnonzero(entries >= 0), eligible, stands)


def _segment_map(scene: Scene, thinning: float) -> Map:
    """Sort the segments of lanes, lines and edges by the cell that holds their middle."""
    begins, ends, owners = thinned_segments(scene.roads, thinning)
    lone = [road.points for road in scene.roads if road.type in LINES and len(road.points) == 1]
    points = np.vstack([begins, ends, *lone]) if len(begins) else np.zeros((1, 2))
    corner = points.min(axis=0)
    middles = (begins + ends) / 2
    counts = np.ceil((points.max(axis=0) - corner) / _CELL).astype(np.intp)
    stride, lines = (counts + 2 * RINGS).tolist()
    if stride * lines > _MOST_CELLS:
        raise InputError(
            f"{scene.name}: its roads span {counts[0] * _CELL} by {counts[1] * _CELL} m, which "
            f"is more than {_MOST_CELLS} cells of PufferDrive's grid"
        )
    places = ((middles - corner) / _CELL).astype(np.intp)
    cells = (places + RINGS) @ (1, stride)
    order = np.argsort(cells, kind="stable")
    order = order[(places[order] < counts).all(axis=1)]
    kinds = np.array([road.type for road in scene.roads], np.intp)[owners[order]]
    frame = SceneFrame.of(scene)
    ways = (ends - begins)[order]
    thickness = np.full((len(order), 2), THICKNESS)
    return Map(
        poses_in(frame, middles[order], ways),
        np.column_stack([np.hypot(*ways.T) / 2, thickness, kinds]),
        kinds == RoadType.EDGE,
        poses_in(frame, corner[None], np.array([(1.0, 0.0)]))[0],
        counts.tolist(),
        np.searchsorted(cells[order], np.arange(stride * lines + 1)),
    )


# Dynamics


@stage
def _steering(steering: Vec) -> Steering:
    """The slip has a hyperbolic tangent where the geometry has an inverse one."""
    cos, sin = trig.cos_sin(steering)
    tangent = sin / cos
    cos, sin = trig.cos_sin(f32(math.tanh(tangent * f32(0.5))))
    return Steering(cos, sin, cos * tangent)


_read_action = action_reader(_steering)


@stage
def drive_pufferdrive(model: Model, state: State, row: int) -> None:
    """Go at the new speed for the whole step, with the scaled length for a wheelbase."""
    acceleration, (cos, sin, turn) = _read_action(model, state, row)
    speed = simd.clip(abs(state.speed[row]) + acceleration * STEP, -FASTEST, FASTEST)
    travel = speed * STEP
    dynamics.move(
        model, state, row, travel * cos, travel * sin, turn * travel / state.length[row], speed
    )


# Collisions and ghosts


@stage
def _cell_under(model: Model, state: State, row: int) -> tuple[int, int]:
    """Return a car's cell, or 0 off the grid, and the step from one line of cells to the next.

    Indices are cut toward zero, so the first column and the first line are twice as wide.
    """
    scene = state.scene[model.world[row]]
    x, y, _, _ = relative_pose(pose_at(model.map_corners, scene), pose_of(state, row))
    x = x / f32(_CELL)
    y = y / f32(_CELL)
    columns = model.map_cell_counts[scene, 0]
    lines = model.map_cell_counts[scene, 1]
    stride = columns + 2 * RINGS
    if min(columns, lines) == 0 or not (f32(-1) < x < f32(columns) and f32(-1) < y < f32(lines)):
        return 0, stride
    return model.first_map_cell[scene] + (int(y) + RINGS) * stride + int(x) + RINGS, stride


@stage
def _crosses_side(pose: Pose, box: Box, segment: Segment) -> Vec:
    """A segment that lies wholly within the box does not count."""
    x, y, half_x, half_y = relative_segment(pose, segment)
    sticks_out = (abs(x) + abs(half_x) >= box.half_length) | (
        abs(y) + abs(half_y) >= box.half_width
    )
    return sticks_out & box_touches_segment(pose, box, segment)


@stage
def _crosses_edge(model: Model, state: State, row: int) -> bool:
    cell, stride = _cell_under(model, state, row)
    if cell == 0:
        return False
    pose = pose_of(state, row)
    box = edge_box(model, state, row)
    crossed = False
    for line in range(-_TOUCHED_RINGS, _TOUCHED_RINGS + 1):
        left = max(cell + line * stride - _TOUCHED_RINGS, 0)
        end = model.map_cell_starts[left + 2 * _TOUCHED_RINGS + 1]
        for first in range(max(model.map_cell_starts[left], 0), end, simd.width()):
            to_x = simd.load(model.map_x, first) - pose.x
            to_y = simd.load(model.map_y, first) - pose.y
            reach = simd.load(model.map_radius, first) + box.half_length + box.half_width
            near = (abs(to_x) < reach) & (abs(to_y) < reach) & (simd.indices(first) < end)
            if simd.bits(near):
                x, y, cos, sin = Pose(*simd.load_records(model.map_poses, first))
                half = RoadShape(*simd.load_records(model.map_shapes, first)).half_length
                crossed |= near & _crosses_side(pose, box, Segment(x, y, cos * half, sin * half))
    return simd.count(crossed) > 0


@stage
def find_contacts(model: Model, state: State, row: int) -> None:
    """A ghost passes through others. A collision hides that a car is off the road too."""
    collided = not state.respawned[row] and touches_other(model, state, row)
    state.touches_other[row] = collided
    state.touches_road[row] = not collided and _crosses_edge(model, state, row)


@stage
def may_respawn(model: Model, state: State, row: int) -> bool:
    """Only a car with a log has a start to go back to, and one that follows it stays on it."""
    is_free = not (model.follows_log or state.stopped[row])
    return bool(state.reached_goal[row] and state.object_index[row] >= 0 and is_free)


@stage
def respawn(model: Model, state: State, row: int) -> None:
    """Go back to the log's first entry, even if the world started from a later one."""
    world = model.world[row]
    object_index = state.object_index[row]
    entry = find_entry(model, state.scene[world], 0, object_index)
    state.start_clock[row] = state.clock[world] + (state.start_frame[world] if entry >= 0 else 0)
    if entry < 0:
        entry = state.start_entries[first_box(model, world) + object_index]
    pose = pose_at(model.log_poses, entry)
    velocities = model.log_velocities
    state.x[row], state.y[row], state.cos[row], state.sin[row] = pose
    state.heading[row] = math.atan2(pose.sin, pose.cos)
    state.respawned[row] = True
    state.speed[row] = rotate_into(pose, velocities[entry, 0], velocities[entry, 1]).ahead
    take_logged_speed(model, state, row, entry)
    reset_caches(model, state, row)
    at = first_box(model, world) + state.box_index[row]
    put_box(model, state, at, object_index, pose, box_of(state, row), state.ground_z[row])
    hide(state, at)


# Rewards


@stage
def goal(model: Model, state: State, row: int) -> bool:
    return bool(state.first_goal[row])


@stage
def goal_after_respawn(model: Model, state: State, row: int) -> bool:
    return bool(state.reached_goal[row] and not state.first_goal[row])


@stage
def collision(model: Model, state: State, row: int) -> bool:
    """The first goal erases the penalty of its step."""
    return bool(state.collided[row] and not state.first_goal[row])


@stage
def off_road(model: Model, state: State, row: int) -> bool:
    return bool(state.off_road[row] and not state.first_goal[row])


_WEIGHTS = {goal: 1.0, goal_after_respawn: 0.25, collision: -0.5, off_road: -0.2}


# The observation


@stage(inline=False)
def _walk_spiral(model: Model, state: State, row: int, cell: int, stride: int) -> int:
    """List the segments cell by cell: along x, along y, back along each, and so on outwards."""
    cells = state.occupied_cells[scratch_slot(row)]
    occupied = 0
    listed = 0
    step = 1
    next_step = stride
    for leg in range(4 * RINGS + 1):
        for _ in range(leg // 2 + 1):
            count = model.map_cell_starts[max(cell, 0) + 1] - model.map_cell_starts[max(cell, 0)]
            # Most cells are empty, but to write regardless is cheaper than a branch.
            cells[max(occupied, 0)] = cell
            occupied += (count > 0) & (listed < model.road_slots)
            listed += count
            cell += step
        if listed >= model.road_slots:
            break
        step, next_step = next_step, -step
    listed = 0
    for index in range(occupied):
        begin = model.map_cell_starts[cells[index]]
        count = min(model.map_cell_starts[cells[index] + 1] - begin, model.road_slots - listed)
        simd.store(state.observed, (row, listed), simd.indices(begin))
        for more in range(simd.width(), count, simd.width()):
            simd.store(state.observed, (row, listed + more), simd.indices(begin + more))
        listed += count
    return listed


@stage
def _list_roads(model: Model, state: State, row: int) -> int:
    """A list holds for as long as the car stays in its cell."""
    cell, stride = _cell_under(model, state, row)
    if cell != state.observed_from[row]:
        count = _walk_spiral(model, state, row, cell, stride) if cell else 0
        state.observed_from[row] = cell
        state.observed_count[row] = count
    return int(state.observed_count[row])


_EGO = (
    Feature("goal_x", "200 m", "how far ahead the goal lies"),
    Feature("goal_y", "200 m", "how far to the left it lies"),
    Feature("speed", "100 m/s", "without a sign"),
    Feature("width", "15 m", "as used for collisions"),
    Feature("length", "30 m", "as used for collisions"),
    Feature("collided", "", "1 while the car touches an object or an edge"),
    Feature("respawned", "", "1 for a ghost"),
)


@stage
def _ego(model: Model, state: State, row: int, goal_x: Vec, goal_y: Vec) -> tuple[Vec, ...]:
    return (
        goal_x * f32(1 / 200),
        goal_y * f32(1 / 200),
        abs(state.speed[row]) * _PER_HUNDRED,
        state.width[row] * f32(1 / 15),
        state.length[row] * f32(1 / 30),
        f32(state.touches_other[row] | state.touches_road[row]),
        f32(state.respawned[row]),
    )


_PARTNER = (
    *PLAIN.partner_features[:-1],
    Feature("speed", "100 m/s", "without a sign; 0 if it replays its log"),
)


@stage
def _partner(ego: Ego, pose: Pose, box: Box) -> tuple[Vec, ...]:
    x, y, cos, sin = pose
    speed = magnitude(box.velocity_x, box.velocity_y) * _PER_HUNDRED
    width = box.half_width * f32(2 / 15)
    length = box.half_length * f32(2 / 30)
    return x * _PER_RANGE, y * _PER_RANGE, width, length, cos, sin, speed


_ROAD = (
    Feature("x", "50 m", "how far ahead the segment's middle lies"),
    Feature("y", "50 m", "how far to the left"),
    Feature("half_length", "100 m", "of the segment"),
    Feature("width", "100 m", "always 0.1 m"),
    Feature("cos", "", "of its direction less the car's heading"),
    Feature("sin", "", "of the same"),
    Feature("kind", "", "0 for a lane, 1 for a line and 2 for an edge"),
)


@stage
def _road(pose: Pose, shape: RoadShape) -> tuple[Vec, ...]:
    x, y, cos, sin = pose
    half, width, _, kind = shape
    return x * _PER_RANGE, y * _PER_RANGE, half * _PER_HUNDRED, width * _PER_HUNDRED, cos, sin, kind


PRESET = Preset(
    name="pufferdrive",
    # Its 91st step only resets, as the step after a truncation does here.
    defaults={"episode_length": 90, "on_infraction": "ignore", "on_goal": "ghost"},
    max_steering=1,
    assign=_assign,
    order=_order,
    segmenter=_segment_map,
    move=drive_pufferdrive,
    steering=_steering,
    stages=step_stages(find_contacts, ghosts=[per_row(respawn, may_respawn)]),
    encoding=PresetEncoding(
        ego=_ego,
        partner=_partner,
        road=_road,
        ego_features=_EGO,
        partner_features=_PARTNER,
        road_features=_ROAD,
        list_roads=_list_roads,
        no_road=(0.0,) * len(_ROAD),
    ),
    hides_logged_speed=True,
    rewards={term.__name__: (term, weight) for term, weight in _WEIGHTS.items()},
    terminations=TERMINATIONS,
    info=("respawned",),
    quirks={"replay_lag": 0, "gaps_are_final": True, "frozen_fade": False},
)
