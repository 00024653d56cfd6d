"""Assigns each object of a scene to its driver: a row, its log, or IDM."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from worldbatch.drive.geometry import (
    Box,
    Pose,
    Segment,
    attrs_at,
    box_touches_segment,
    boxes_touch,
    ground_z_at,
    segment_at,
)
from worldbatch.drive.prepare.roadmap import Indices, near_points
from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.drive.tables import GROUND_Z_UNIT, LEVEL_GAP, NoRow, ObjectFlag, SceneTables
from worldbatch.jit.tables import Bools, Ints
from worldbatch.util.errors import InputError, unknown

Controlled: TypeAlias = Literal["vehicles", "all", "tracks_to_predict", "sdc"]
Driver: TypeAlias = Literal["policy", "log", "idm"]

_AT_ONCE = 64  # boxes that are tested together against all that is near any of them
_ROUNDING = 1.0  # metres; more than float32 loses in any scene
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
    present = np.flatnonzero(entries >= 0)
    poses = tables.log_poses[entries[present]]
    ground_z = tables.log_ground_z[entries[present]] * GROUND_Z_UNIT
    sizes, on_road = (
        tables.half_sizes[present] * np.float32(scale)
        for scale in (control.core_scale, control.edge_scale)
    )
    radii = np.hypot(*np.maximum(sizes, on_road).T[:2])
    squares = np.column_stack([poses[:, :2], radii, radii])
    span = slice(tables.lane_count[0], tables.lane_count[0] + tables.edge_count[0])
    edges = tables.segments[span]
    segment_attrs = tables.segment_attrs[span]
    violating = np.zeros(len(asked), bool)
    places = np.flatnonzero(asked[present])
    places = places[poses[places, 0].argsort()]  # so that each batch is a narrow strip
    for first in range(0, len(places), _AT_ONCE):
        own = places[first : first + _AT_ONCE]
        pose = Pose(*poses.T[:, own, None])
        margin = np.float32(control.safety_margin / 2)
        box = _at_rest(sizes[own, None] + margin)
        edge_box = _at_rest(on_road[own, None] + margin)
        reach = float(radii[own].max()) + control.safety_margin + _ROUNDING
        others, near = (near_points(each, poses[own, :2], reach) for each in (squares, edges))
        boxes = boxes_touch(pose, box, Pose(*poses[others].T), _at_rest(sizes[others]))
        roads = box_touches_segment(pose, edge_box, Segment(*edges[near].T))
        if tables.is_layered[0]:
            boxes &= abs(ground_z[others] - ground_z[own, None]) < LEVEL_GAP
            for car, edge in np.argwhere(roads):
                x = poses[own[car], 0]
                y = poses[own[car], 1]
                at = near[edge]
                there = ground_z_at(x, y, segment_at(edges, at), attrs_at(segment_attrs, at))
                roads[car, edge] = abs(there - ground_z[own[car]]) < LEVEL_GAP
        off_road = roads.any(axis=1) & (tables.types[present[own]] == ObjectType.VEHICLE)
        violating[present[own]] = (boxes.sum(axis=1) > 1) | off_road
    return violating


def _at_rest(half_sizes: Any) -> Box:
    return Box(half_sizes[..., 0], half_sizes[..., 1], 0, 0)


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
