"""Turns a scene into the tables that stages read.

Most tables follow from the scene alone. The road grid and the cast also depend on options, and
are made again from the others when those change.
"""

import copy
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from worldbatch.drive.options import DriveOptions
from worldbatch.drive.prepare.cast import Cast, Rules, cast
from worldbatch.drive.prepare.derived import DERIVED
from worldbatch.drive.prepare.frame import Frame
from worldbatch.drive.prepare.objects import object_tables
from worldbatch.drive.prepare.road_grid import GridSpec, grid_tables
from worldbatch.drive.prepare.roadmap import has_heights, road_tables
from worldbatch.drive.presets.casts import CASTS
from worldbatch.drive.scene import Scene
from worldbatch.drive.tables import SHORTEST_LANES, STARTS, SceneTables
from worldbatch.util.errors import InputError

# A field that has each size which scenes share out.
_MEASURED = {field.dims[0]: name for name, field in SceneTables.fields.items()}


class Recipe(NamedTuple):
    """The options that shape a prepared scene."""

    grid: GridSpec
    rules: Rules
    cast: Callable[[SceneTables, Rules, Callable[[], Scene]], Cast] = cast

    @classmethod
    def of(cls, options: DriveOptions) -> Self:
        return cls(GridSpec.of(options), Rules.of(options), CASTS.get(options.preset, cast))


@dataclass(frozen=True, eq=False)
class Prepared:
    """One scene's tables. They hold no reference to the `Scene`, which is their cache key.

    Attributes:
        violators: How many objects would be controlled, but start in violation.
        dropped: How many objects `max_objects` left out.
    """

    tables: SceneTables
    recipe: Recipe | None = None
    violators: int = 0
    dropped: int = 0

    @classmethod
    def of(cls, scene: Scene) -> Self:
        """Return the tables that no option changes."""
        frame = Frame.of(scene)
        heights = has_heights(scene)
        arrays = {"frame": [frame], "has_heights": [heights], **object_tables(scene, frame)}
        tables = _with(SceneTables(), arrays | road_tables(scene, frame, heights))
        return cls(with_derived(tables, lambda: scene))

    def fitted(self, recipe: Recipe, scene: Callable[[], Scene]) -> Self:
        """Return the tables for a recipe. Only `drivers` and presets may need the `scene`."""
        if self.recipe == recipe and not callable(recipe.rules.drivers):
            return self
        tables = self.tables
        if self.recipe is None or self.recipe.grid != recipe.grid:
            tables = _with(tables, grid_tables(tables, recipe.grid))
        arrays, violators, dropped = recipe.cast(tables, recipe.rules, scene)
        tables = _with(tables, arrays)
        return replace(self, tables=tables, recipe=recipe, violators=violators, dropped=dropped)

    @property
    def agents(self) -> int:
        return int(self.tables.agent_count[0])

    @property
    def has_lanes(self) -> bool:
        return bool(self.tables.stations[-1:].sum() >= SHORTEST_LANES)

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


def prepare(scene: Scene, recipe: Recipe) -> Prepared:
    """Return the prepared scene. The latest one is kept for as long as the scene lives."""
    try:
        prepared = (_prepared.get(scene) or Prepared.of(scene)).fitted(recipe, lambda: scene)
    except InputError as error:
        raise InputError(f"scene {scene.name!r}: {error}") from None
    _prepared[scene] = prepared
    return prepared


def remember(scene: Scene, prepared: Prepared) -> None:
    """Let a scene from a store keep the tables that were made from its original."""
    _prepared[scene] = prepared
