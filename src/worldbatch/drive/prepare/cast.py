"""Decides who drives each object of a scene: a row, its log, or IDM."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self, get_args

import numpy as np

from worldbatch.drive.geometry import box_touches_segment, boxes_touch, level_at, record
from worldbatch.drive.options import Controlled, DriveOptions, Driver
from worldbatch.drive.prepare.polylines import Indices, near_points
from worldbatch.drive.scene import Scene
from worldbatch.drive.tables import (
    DROPPED,
    EXPERT,
    LEVEL_GAP,
    LEVEL_UNIT,
    REPLAYED,
    SELF_DRIVING,
    TO_PREDICT,
    UNDER_IDM,
    VEHICLE,
    SceneTables,
)
from worldbatch.jit.tables import Bools, Ints
from worldbatch.util.errors import InputError, unknown

_AT_ONCE = 64  # boxes that are tested together against all that is near any of them
_ROUNDING = 1.0  # metres; more than float32 loses in any scene
_PARKED = 1.0  # metres; a vehicle that ends this close to its start has no path for IDM to follow
_CORE_SCALE = 0.7  # logged boxes are loose, so a lesser overlap is not one of the objects
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, however few they are


@dataclass(frozen=True)
class Rules:
    """The options that the cast depends on."""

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

    @classmethod
    def of(cls, options: DriveOptions) -> Self:
        given: dict[str, Any] = options.as_dict() | {
            "core_scale": min(options.collision_scale, _CORE_SCALE),
            "edge_scale": options.edge_scale or options.collision_scale,
        }
        values = {field.name: given[field.name] for field in fields(cls)}
        if not callable(options.drivers):
            values["drivers"] = _by_id(options.drivers) or None
        return cls(**values)


class Cast(NamedTuple):
    """The tables that say who drives, and how many objects did not get what they were due."""

    tables: dict[str, Any]
    violators: int
    dropped: int


def cast(tables: SceneTables, rules: Rules, scene: Callable[[], Scene]) -> Cast:
    """Return the cast. Only a user's `drivers` function needs the `scene`."""
    entries = start_entries(tables, rules.init_steps)
    asked = asked_drivers(tables, rules, scene)
    wanted = for_policy(candidates(tables, rules, entries), rules, asked) & (entries >= 0)
    kept = _kept(tables, wanted, rules.max_objects)
    violating = in_violation(tables, rules, np.where(kept, entries, -1), wanted & kept)
    agents = np.flatnonzero(wanted & kept & ~violating)
    arrays = seating(tables, rules, asked, agents, kept)
    return Cast(arrays, int(violating.sum()), int((~kept).sum()))


def asked_drivers(
    tables: SceneTables, rules: Rules, scene: Callable[[], Scene]
) -> dict[str, Bools]:
    """Mark for each driver the objects that the option `drivers` gives it."""
    chosen = _by_id(rules.drivers(scene())) if callable(rules.drivers) else rules.drivers or {}
    return {
        driver: np.isin(tables.ids, [id for id in chosen if chosen[id] == driver])
        for driver in get_args(Driver)
    }


def for_policy(candidates: Bools, rules: Rules, asked: Mapping[str, Bools]) -> Bools:
    """Mark the policy's share of the candidates, as amended by what was asked."""
    wanted = candidates.copy()
    wanted[wanted] = np.arange(wanted.sum()) * _GOLDEN % 1 < rules.policy_share
    return (wanted & ~asked["log"] & ~asked["idm"]) | asked["policy"]


def seating(
    tables: SceneTables, rules: Rules, asked: Mapping[str, Bools], agents: Indices, kept: Bools
) -> dict[str, Any]:
    """Return the tables that seat the agents in this order, and leave the rest to traffic."""
    seats = np.full(len(kept), REPLAYED)
    if rules.traffic == "idm" or asked["idm"].any():
        movers = (_travel(tables) > _PARKED) & (tables.types == VEHICLE)
        seats[asked["idm"] | (movers & ~asked["log"] & (rules.traffic == "idm"))] = UNDER_IDM
    seats[~kept] = DROPPED
    seats[agents] = np.arange(len(agents))
    seated = np.zeros(len(seats), np.int32)
    seated[: len(agents)] = agents
    return {"agent_count": [len(agents)], "seats": seats, "seated": seated}


def start_entries(tables: SceneTables, frame: int) -> Ints:
    """Return each object's entry of the log at a frame, or -1."""
    entries = np.full(len(tables.ids), -1, np.int32)
    if frame < tables.last_frame[0]:
        shown = np.arange(*tables.frame_starts[frame : frame + 2])
        entries[tables.log_objects[shown]] = shown
    return entries


def candidates(tables: SceneTables, rules: Rules, entries: Ints) -> Bools:
    """Mark the objects that the option `controlled` asks for."""
    wanted: Bools = entries >= 0
    if mark := {"tracks_to_predict": TO_PREDICT, "sdc": SELF_DRIVING}.get(rules.controlled):
        return wanted & (tables.marks & mark > 0)
    to_goal = tables.goals[wanted] - tables.log_poses[entries[wanted], :2]
    wanted[wanted] = np.hypot(*to_goal.T) >= rules.goal_radius
    wanted &= tables.marks & EXPERT == 0
    wanted &= (tables.types == VEHICLE) | (rules.controlled == "all")
    return wanted


def in_violation(tables: SceneTables, rules: Rules, entries: Ints, asked: Bools) -> Bools:
    """Judge the first frame as a step would: NumPy's arrays stand in for SIMD lanes."""
    present = np.flatnonzero(entries >= 0)
    poses = tables.log_poses[entries[present]]
    levels = tables.log_levels[entries[present]] * LEVEL_UNIT
    sizes, on_road = (
        tables.half_sizes[present] * np.float32(scale)
        for scale in (rules.core_scale, rules.edge_scale)
    )
    radii = np.hypot(*np.maximum(sizes, on_road).T[:2])
    squares = np.column_stack([poses[:, :2], radii, radii])
    span = slice(tables.lane_count[0], tables.lane_count[0] + tables.edge_count[0])
    edges = tables.segments[span]
    traits = tables.traits[span]
    violating = np.zeros(len(asked), bool)
    places = np.flatnonzero(asked[present])
    places = places[poses[places, 0].argsort()]  # so that each batch is a narrow strip
    for first in range(0, len(places), _AT_ONCE):
        own = places[first : first + _AT_ONCE]
        pose = tuple(poses.T[:, own, None])
        body, edge_body = (
            tuple(each.T[:, own, None] + np.float32(rules.safety_margin / 2))
            for each in (sizes, on_road)
        )
        reach = float(radii[own].max()) + rules.safety_margin + _ROUNDING
        others, near = (near_points(each, poses[own, :2], reach) for each in (squares, edges))
        bodies = boxes_touch(pose, body, tuple(poses[others].T), tuple(sizes[others].T))
        roads = box_touches_segment(pose, edge_body, tuple(edges[near].T))
        if tables.is_layered[0]:
            bodies &= abs(levels[others] - levels[own, None]) < LEVEL_GAP
            for car, edge in np.argwhere(roads):
                x = poses[own[car], 0]
                y = poses[own[car], 1]
                at = near[edge]
                there = level_at(x, y, record(edges, at), record(traits, at))
                roads[car, edge] = abs(there - levels[own[car]]) < LEVEL_GAP
        off_road = roads.any(axis=1) & (tables.types[present[own]] == VEHICLE)
        violating[present[own]] = (bodies.sum(axis=1) > 1) | off_road
    return violating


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
        kept[np.lexsort((distance, ~wanted, tables.marks & SELF_DRIVING == 0))[most:]] = False
    return kept


def _by_id(drivers: Any) -> dict[int, str]:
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
