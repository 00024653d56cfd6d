"""Assigns each object of a scene to its driver: a row, its log, or IDM."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from worldbatch.drive.geometry import (
    Box,
    attrs_at,
    box_touches_segment,
    boxes_touch,
    ground_z_at,
    pose_at,
    segment_at,
)
from worldbatch.drive.prepare.roadmap import Indices
from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.drive.tables import GROUND_Z_UNIT, LEVEL_GAP, NoRow, ObjectFlag, SceneTables
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Bools, Floats, Ints
from worldbatch.util.errors import InputError, unknown

Controlled: TypeAlias = Literal["vehicles", "all", "tracks_to_predict", "sdc"]
Driver: TypeAlias = Literal["policy", "log", "idm"]

_PARKED = 1.0  # metres; a vehicle that ends this close to its start has no path for IDM to follow
CORE_SCALE = 0.7  # logged boxes are loose, so a lesser overlap is not one of the objects
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, however few they are


@dataclass(frozen=True)
class ControlOptions:
    """The options that the control assignment depends on."""

    controlled: Controlled
    traffic: str
    policy_share: float
    drivers: Any
    init_steps: int
    max_objects: int | None
    core_scale: float  # of the boxes that may not overlap at the start
    edge_scale: float
    safety_margin: float
    goal_radius: float


class ControlAssignment(NamedTuple):
    """The tables that say who drives, and how many objects did not get what they were due."""

    tables: dict[str, Any]
    violators: int
    dropped: int


Assigner: TypeAlias = Callable[
    [SceneTables, ControlOptions, Callable[[], Scene]], ControlAssignment
]


def assign_control(
    tables: SceneTables, control: ControlOptions, scene: Callable[[], Scene]
) -> ControlAssignment:
    """Return the default assignment. Only a user's `drivers` function needs the `scene`."""
    entries = start_entries(tables, control.init_steps)
    asked = asked_drivers(tables, control, scene)
    wanted = for_policy(candidates(tables, control, entries), control, asked) & (entries >= 0)
    kept = _kept(tables, wanted, control.max_objects)
    violating = in_violation(tables, control, np.where(kept, entries, -1), wanted & kept)
    agents = np.flatnonzero(wanted & kept & ~violating)
    arrays = assignment_tables(tables, control, asked, agents, kept)
    return ControlAssignment(arrays, int(violating.sum()), int((~kept).sum()))


def without_violators(tables: SceneTables, control: ControlOptions) -> ControlAssignment:
    """Return the assignment for a wider `safety_margin`, from one with the same other options."""
    agents = tables.object_of_row[: tables.agent_count[0]]
    has_row = np.zeros(len(tables.ids), bool)
    has_row[agents] = True
    violating = in_violation(tables, control, start_entries(tables, control.init_steps), has_row)
    remaining = agents[~violating[agents]].astype(int)
    if len(remaining) == len(agents):
        return ControlAssignment({}, 0, 0)
    nobody = dict.fromkeys(get_args(Driver), np.zeros_like(has_row))
    arrays = assignment_tables(tables, control, nobody, remaining, np.ones_like(has_row))
    return ControlAssignment(arrays, len(agents) - len(remaining), 0)


def asked_drivers(
    tables: SceneTables, control: ControlOptions, scene: Callable[[], Scene]
) -> dict[str, Bools]:
    """Mark for each driver the objects that the option `drivers` gives it."""
    chosen = (
        drivers_by_id(control.drivers(scene()))
        if callable(control.drivers)
        else control.drivers or {}
    )
    return {
        driver: np.isin(tables.ids, [id for id in chosen if chosen[id] == driver])
        for driver in get_args(Driver)
    }


def for_policy(candidates: Bools, control: ControlOptions, asked: Mapping[str, Bools]) -> Bools:
    """Mark the policy's share of the candidates, as amended by what was asked."""
    wanted = candidates.copy()
    wanted[wanted] = np.arange(wanted.sum()) * _GOLDEN % 1 < control.policy_share
    return (wanted & ~asked["log"] & ~asked["idm"]) | asked["policy"]


def assignment_tables(
    tables: SceneTables,
    control: ControlOptions,
    asked: Mapping[str, Bools],
    agents: Indices,
    kept: Bools,
) -> dict[str, Any]:
    """Return the tables that give the agents rows in this order, and leave the rest to traffic."""
    row_of_object = np.full(len(kept), NoRow.REPLAYED.value)
    if control.traffic == "idm" or asked["idm"].any():
        movers = (_travel(tables) > _PARKED) & (tables.types == ObjectType.VEHICLE)
        row_of_object[asked["idm"] | (movers & ~asked["log"] & (control.traffic == "idm"))] = (
            NoRow.IDM
        )
    row_of_object[~kept] = NoRow.DROPPED
    row_of_object[agents] = np.arange(len(agents))
    object_of_row = np.zeros(len(row_of_object), np.int32)
    object_of_row[: len(agents)] = agents
    return {
        "agent_count": [len(agents)],
        "row_of_object": row_of_object,
        "object_of_row": object_of_row,
    }


def start_entries(tables: SceneTables, frame: int) -> Ints:
    """Return each object's entry of the log at a frame, or -1."""
    entries = np.full(len(tables.ids), -1, np.int32)
    if frame < tables.last_frame[0]:
        shown = np.arange(*tables.frame_starts[frame : frame + 2])
        entries[tables.log_objects[shown]] = shown
    return entries


def candidates(tables: SceneTables, control: ControlOptions, entries: Ints) -> Bools:
    """Mark the objects that the option `controlled` asks for."""
    wanted: Bools = entries >= 0
    if mark := {"tracks_to_predict": ObjectFlag.TO_PREDICT, "sdc": ObjectFlag.SELF_DRIVING}.get(
        control.controlled
    ):
        return wanted & (tables.flags & mark > 0)
    to_goal = tables.goals[wanted] - tables.log_poses[entries[wanted], :2]
    wanted[wanted] = np.hypot(*to_goal.T) >= control.goal_radius
    wanted &= tables.flags & ObjectFlag.EXPERT == 0
    wanted &= (tables.types == ObjectType.VEHICLE) | (control.controlled == "all")
    return wanted


def in_violation(
    tables: SceneTables, control: ControlOptions, entries: Ints, asked: Bools
) -> Bools:
    """Mark the asked objects that start in a collision or off road, by a step's own tests."""
    edges = slice(tables.lane_count[0], tables.lane_count[0] + tables.edge_count[0])
    objects = tables.half_sizes, tables.types, tables.log_poses, tables.log_ground_z
    roads = tables.segments[edges], tables.segment_attrs[edges]
    sizing = f32(control.core_scale), f32(control.edge_scale), f32(control.safety_margin / 2)
    level_gap = LEVEL_GAP if tables.is_layered[0] else np.inf
    return _find_violators(
        _read_only(objects), _read_only(roads), sizing, f32(level_gap), entries.astype(int), asked
    )


def _read_only(arrays: Iterable[NDArray[Any]]) -> tuple[Any, ...]:
    """A store's arrays are so, and Numba would compile once for each kind."""
    return tuple(np.broadcast_to(each, each.shape) for each in arrays)


@host_kernel
def _find_violators(
    objects: tuple[Any, ...],
    roads: tuple[Any, ...],
    sizing: tuple[f32, f32, f32],
    level_gap: f32,
    entries: Indices,
    asked: Bools,
) -> Bools:
    half_sizes, types, log_poses, log_ground_z = objects
    edges, edge_attrs = roads
    core_scale, edge_scale, margin = sizing
    present = np.flatnonzero(entries >= 0)
    violating = np.zeros(len(asked), np.bool_)
    for own in present:
        if not asked[own]:
            continue
        pose = pose_at(log_poses, entries[own])
        ground_z = log_ground_z[entries[own]] * GROUND_Z_UNIT
        box = _box_at_rest(half_sizes, own, core_scale, margin)
        for other in present:
            other_box = _box_at_rest(half_sizes, other, core_scale, f32(0))
            if other != own and boxes_touch(
                pose, box, pose_at(log_poses, entries[other]), other_box
            ):
                there = log_ground_z[entries[other]] * GROUND_Z_UNIT
                violating[own] |= abs(there - ground_z) < level_gap
        if types[own] != ObjectType.VEHICLE:
            continue
        box = _box_at_rest(half_sizes, own, edge_scale, margin)
        reach = box.half_length + box.half_width
        for at in range(len(edges)):
            edge = segment_at(edges, at)
            is_near = abs(edge.x - pose.x) <= reach + abs(edge.half_x)
            if is_near and box_touches_segment(pose, box, edge):
                there = ground_z_at(pose.x, pose.y, edge, attrs_at(edge_attrs, at))
                violating[own] |= abs(there - ground_z) < level_gap
    return violating


@stage
def _box_at_rest(half_sizes: Floats, index: Any, scale: f32, margin: f32) -> Box:
    length = half_sizes[index, 0] * scale + margin
    return Box(length, half_sizes[index, 1] * scale + margin, f32(0), f32(0))


def _first_places(tables: SceneTables, backwards: bool = False) -> Any:
    """Return where each object is first, or last, seen."""
    order = slice(None, None, -1 if backwards else 1)
    seen, entries = np.unique(tables.log_objects[order], return_index=True)
    places = np.zeros((len(tables.ids), 2), np.float32)
    places[seen] = tables.log_poses[order][entries, :2]
    return places


def _travel(tables: SceneTables) -> Any:
    return np.hypot(*(_first_places(tables, backwards=True) - _first_places(tables)).T)


def _kept(tables: SceneTables, wanted: Bools, most: int | None) -> Bools:
    kept = np.ones(len(wanted), bool)
    if most is not None and most < len(kept):
        distance = np.hypot(*_first_places(tables).T)
        distance[np.bincount(tables.log_objects, minlength=len(kept)) == 0] = np.inf
        kept[
            np.lexsort((distance, ~wanted, tables.flags & ObjectFlag.SELF_DRIVING == 0))[most:]
        ] = False
    return kept


def drivers_by_id(drivers: Any) -> dict[int, str]:
    """Read a mapping from ids to drivers, or the words `ID=DRIVER` of a command line."""
    if drivers is None:
        return {}
    try:
        words: Iterable[str] = [drivers] if isinstance(drivers, str) else drivers
        pairs = drivers.items() if isinstance(drivers, Mapping) else (w.split("=") for w in words)
        chosen = {int(id): driver for id, driver in pairs}
    except (AttributeError, OverflowError, TypeError, ValueError):
        raise InputError(
            f"drivers={drivers!r:.80}: expected a dict from object ids to policy, log or idm"
        ) from None
    for driver in chosen.values():
        if driver not in get_args(Driver):
            raise unknown("driver in drivers", driver, get_args(Driver))
    return chosen
