"""What a preset consists of, and the defaults and the control assignment that both share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from worldbatch.drive.prepare.control import (
    Assigner,
    ControlAssignment,
    ControlOptions,
    asked_drivers,
    assignment_tables,
    for_policy,
)
from worldbatch.drive.prepare.roadmap import Indices
from worldbatch.drive.presets.encoding import PresetEncoding
from worldbatch.drive.presets.maps import Order, Segmenter
from worldbatch.drive.scene import Scene
from worldbatch.drive.stages import StepStages
from worldbatch.drive.tables import NoRow, SceneTables
from worldbatch.jit.stage import Stage
from worldbatch.jit.tables import Bools

_SHARED_DEFAULTS = {
    "max_objects": 64,
    "after_log": "leave",
    "on_finish": "idle",
    "safe_spawning": False,
    "collision_scale": 0.7,
    "edge_scale": None,
}


@dataclass(frozen=True, kw_only=True)
class Preset:
    """All that sets one simulator's rules apart.

    Attributes:
        defaults: Values of options, on top of those that all presets share.
        max_steering: Radians that its grid of steering angles spans to each side.
        wraps_steering: Whether a steering angle may be past a right angle.
        assign: Decides which objects exist, and who drives each.
        order: Of a scene's objects, as its cars observe them.
        segmenter: Cuts a scene's roads into the segments that it collides with and observes.
        move: The stage of its dynamics.
        steering: A stage from a steering angle to its `Steering`.
        hides_logged_speed: Whether its encoding shows replayed objects as standing.
        rewards: Those that have a weight.
        quirks: Numbers of the model.
    """

    name: str
    defaults: Mapping[str, Any]
    max_steering: float
    wraps_steering: bool = False
    assign: Assigner
    order: Order
    segmenter: Segmenter
    move: Stage
    steering: Stage
    stages: StepStages
    encoding: PresetEncoding
    hides_logged_speed: bool = False
    rewards: Mapping[str, tuple[Stage, float]]
    terminations: Mapping[str, Stage]
    info: tuple[str, ...] = ()
    quirks: Mapping[str, int]

    def with_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Fill in what was not given. Grids come with the dynamics, and slots with the encoding."""
        own = {"dynamics": self.name, "encoding": self.name}
        values = {**_SHARED_DEFAULTS, **self.defaults, **own, **given}
        if values["dynamics"] == self.name:
            values.setdefault("accelerations", _rounded(4, 3))
            values.setdefault("steering_angles", _rounded(self.max_steering, 6))
        if values["encoding"] == self.name:
            values.setdefault("partner_slots", 63)
        return values


def _rounded(largest: float, steps: int) -> tuple[float, ...]:
    """Return an even grid as both peers have it, to three decimals."""
    return tuple(round(largest * step / steps, 3) for step in range(-steps, steps + 1))


def assign_created(
    tables: SceneTables,
    control: ControlOptions,
    scene: Callable[[], Scene],
    created: Indices,
    eligible: Bools,
    stands: Bools,
) -> ControlAssignment:
    """Keep the first of the created objects. An agent that starts in violation gets a row too."""
    kept_objects = created[: control.max_objects]
    kept = np.zeros(len(eligible), bool)
    kept[kept_objects] = True
    asked = asked_drivers(tables, control, scene)
    wanted = for_policy(eligible & kept, control, asked)
    arrays = assignment_tables(tables, control, asked, kept_objects[wanted[kept_objects]], kept)
    row_of_object = arrays["row_of_object"]
    row_of_object[(row_of_object == NoRow.REPLAYED) & stands & ~asked["log"]] = NoRow.FROZEN
    return ControlAssignment(arrays, violators=0, dropped=len(created) - len(kept_objects))
