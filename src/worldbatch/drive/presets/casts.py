"""Which objects each peer creates, and which of them it controls, replays or freezes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from worldbatch.drive.prepare.cast import (
    Cast,
    Rules,
    asked_drivers,
    candidates,
    for_policy,
    seating,
    start_entries,
)
from worldbatch.drive.prepare.polylines import Indices
from worldbatch.drive.presets.tables import FROZEN
from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.drive.tables import EXPERT, REPLAYED, SELF_DRIVING, TO_PREDICT, SceneTables
from worldbatch.jit.tables import Bools

# Metres from its goal within which an object gets no row, whatever the goal's radius is.
_GPUDRIVE_PARKED = 0.2
_PUFFERDRIVE_PARKED = 2.0


def gpudrive_order(tables: SceneTables, scene: Scene) -> Indices:
    """Put the self-driving car first, then the tracks to predict, then the objects of interest."""
    groups = tables.marks & SELF_DRIVING > 0, tables.marks & TO_PREDICT > 0, scene.of_interest
    return np.argsort(np.select(groups, range(len(groups)), len(groups)), kind="stable")


def pufferdrive_order(tables: SceneTables, scene: Scene) -> Indices:
    """Put the controlled objects first."""
    return np.argsort((tables.seats < 0) | (tables.seats >= REPLAYED), kind="stable")


def cast_gpudrive(tables: SceneTables, rules: Rules, scene: Callable[[], Scene]) -> Cast:
    entries = start_entries(tables, rules.init_steps)
    order = gpudrive_order(tables, scene())
    present = entries >= 0
    is_parked = np.zeros(len(entries), bool)
    to_goal = tables.goals[present] - tables.log_poses[entries[present], :2]
    is_parked[present] = np.hypot(*to_goal.T) < _GPUDRIVE_PARKED
    if rules.controlled in ("vehicles", "sdc"):
        present &= tables.types == ObjectType.VEHICLE
    eligible = candidates(tables, replace(rules, goal_radius=_GPUDRIVE_PARKED), entries)
    return _cast(tables, rules, scene, order[present[order]], eligible, is_parked)


def cast_pufferdrive(tables: SceneTables, rules: Rules, scene: Callable[[], Scene]) -> Cast:
    entries = start_entries(tables, rules.init_steps)
    eligible = candidates(tables, replace(rules, goal_radius=_PUFFERDRIVE_PARKED), entries)
    stands = ~eligible & (tables.marks & EXPERT == 0)  # even a pedestrian in mid-stride
    return _cast(tables, rules, scene, np.flatnonzero(entries >= 0), eligible, stands)


def _cast(
    tables: SceneTables,
    rules: Rules,
    scene: Callable[[], Scene],
    created: Indices,
    eligible: Bools,
    stands: Bools,
) -> Cast:
    """Keep the first of the created objects. An agent that starts in violation gets a row too."""
    actors = created[: rules.max_objects]
    kept = np.zeros(len(eligible), bool)
    kept[actors] = True
    asked = asked_drivers(tables, rules, scene)
    wanted = for_policy(eligible & kept, rules, asked)
    arrays = seating(tables, rules, asked, actors[wanted[actors]], kept)
    arrays["seats"][(arrays["seats"] == REPLAYED) & stands & ~asked["log"]] = FROZEN
    return Cast(arrays, violators=0, dropped=len(created) - len(actors))


CASTS: dict[str | None, Callable[[SceneTables, Rules, Callable[[], Scene]], Cast]] = {
    "gpudrive": cast_gpudrive,
    "pufferdrive": cast_pufferdrive,
}
