"""Turns a scene into the tables that stages read.

Most tables follow from the scene alone. The road grid and the control assignment also depend on
options, and are made again from the others when those change.
"""

import copy
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from worldbatch.drive.prepare.control import Assigner, ControlOptions, assign_control
from worldbatch.drive.prepare.derived import DERIVED
from worldbatch.drive.prepare.objects import SceneFrame, object_tables
from worldbatch.drive.prepare.road_grid import GridSpec, grid_tables
from worldbatch.drive.prepare.roadmap import has_heights, road_tables
from worldbatch.drive.scene import Scene
from worldbatch.drive.tables import SHORTEST_LANES, STARTS, SceneTables
from worldbatch.util.errors import InputError

# A field that has each size which scenes share out.
_MEASURED = {field.dims[0]: name for name, field in SceneTables.fields.items()}


class PrepareOptions(NamedTuple):
    """The options that shape a prepared scene."""

    grid: GridSpec
    control: ControlOptions
    assign: Assigner = assign_control


@dataclass(frozen=True, eq=False)
class Prepared:
    """One scene's tables. They hold no reference to the `Scene`, which is their cache key.

    Attributes:
        violators: How many objects would be controlled, but start in violation.
        dropped: How many objects `max_objects` left out.
    """

    tables: SceneTables
    options: PrepareOptions | None = None
    violators: int = 0
    dropped: int = 0

    @classmethod
    def of(cls, scene: Scene) -> Self:
        """Return the tables that no option changes."""
        frame = SceneFrame.of(scene)
        heights = has_heights(scene)
        arrays = {"frame": [frame], "has_heights": [heights], **object_tables(scene, frame)}
        tables = _with(SceneTables(), arrays | road_tables(scene, frame, heights))
        return cls(with_derived(tables, lambda: scene))

    def with_options(self, options: PrepareOptions, scene: Callable[[], Scene]) -> Self:
        """Return the tables for these options. Only `drivers` and presets may need the `scene`."""
        if self.options == options and not callable(options.control.drivers):
            return self
        tables = self.tables
        if self.options is None or self.options.grid != options.grid:
            tables = _with(tables, grid_tables(tables, options.grid, self.options is not None))
        arrays, violators, dropped = options.assign(tables, options.control, scene)
        tables = _with(tables, arrays)
        return replace(self, tables=tables, options=options, violators=violators, dropped=dropped)

    @property
    def agents(self) -> int:
        return int(self.tables.agent_count[0])

    @property
    def has_lanes(self) -> bool:
        return bool(self.tables.arc_lengths[-1:].sum() >= SHORTEST_LANES)

    def rows(self, added_cars: int) -> int:
        return self.agents + added_cars * self.has_lanes

    @property
    def sizes(self) -> dict[str, int]:
        """How many entries the scene takes along each size of `STARTS`, in that order."""
        return {size: len(getattr(self.tables, _MEASURED[size])) for size in STARTS}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.tables.arrays().values())


def with_derived(tables: SceneTables, scene: Callable[[], Scene]) -> SceneTables:
    """Add those of the derived tables that are missing."""
    for name, derive in DERIVED.items():
        if name not in vars(tables):
            tables = _with(tables, {name: derive(tables, scene)})
    return tables


def _with(tables: SceneTables, arrays: Mapping[str, Any]) -> SceneTables:
    changed = copy.copy(tables)
    for name, array in arrays.items():
        setattr(changed, name, np.ascontiguousarray(array, SceneTables.fields[name].dtype))
    return changed


_prepared: weakref.WeakKeyDictionary[Scene, Prepared] = weakref.WeakKeyDictionary()


def prepare(scene: Scene, options: PrepareOptions) -> Prepared:
    """Return the prepared scene. The latest one is kept for as long as the scene lives."""
    try:
        prepared = (_prepared.get(scene) or Prepared.of(scene)).with_options(options, lambda: scene)
    except InputError as error:
        raise InputError(f"scene {scene.name!r}: {error}") from None
    _prepared[scene] = prepared
    return prepared


def remember(scene: Scene, prepared: Prepared) -> None:
    """Let a scene from a store keep the tables that were made from its original."""
    _prepared[scene] = prepared
