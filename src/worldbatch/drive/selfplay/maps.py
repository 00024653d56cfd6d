"""The scenes of self-play: each map and its warped copies, with objects that have no log."""

import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.loading import subset
from worldbatch.drive.options import prepare_options
from worldbatch.drive.prepare import prepare
from worldbatch.drive.prepare.control import (
    ControlAssignment,
    ControlOptions,
    asked_drivers,
    assignment_tables,
)
from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.drive.scene.roads import Light, Road, RoadType
from worldbatch.drive.scene_source import InMemoryScenes, each_scene, shard_of
from worldbatch.drive.selfplay.lanes import LaneTables, lane_tables
from worldbatch.drive.selfplay.options import SelfPlayOptions
from worldbatch.drive.selfplay.stages.goals import SHORTEST_TRIP
from worldbatch.drive.tables import Model, SceneTables
from worldbatch.drive.towns import generate_closed_town
from worldbatch.runtime.memory import Buffer, MemoryPlan
from worldbatch.util import machine
from worldbatch.util.errors import InputError

Matrix = NDArray[np.float64]

_WARP = 0.1  # the largest stretch and shear
_GAP = 2.0  # metres between cars at their start
_PACKING = 0.6  # of the lanes that cars fill; parked at random, they jam at 0.75 (Rényi, 1958)
_FEW_SCENES = 128  # which are checked with the rest of the env
_SCENE_BYTES = 1_500_000  # of a usual town with its tables

_copies: weakref.WeakKeyDictionary[Scene, dict[tuple[int, ...], list[Scene]]]
_copies = weakref.WeakKeyDictionary()


class MapSource(InMemoryScenes):
    """Every world has as many rows, and after its first episode draws any of the scenes.

    Attributes:
        maps: As they were given. `scenes` has these first, and then their warped copies.
        lanes: The tables of each scene's lanes.
    """

    def __init__(self, options: SelfPlayOptions) -> None:
        self.maps = load_maps(options)
        _check_memory(len(self.maps), options)
        by_map = [_copies_of(each, options) for each in self.maps]
        scenes = tuple(scene for copies in zip(*by_map, strict=True) for scene in copies)
        wanted = prepare_options(options)._replace(assign=_assign_cars)
        prepared = [prepare(scene, wanted) for scene in scenes]
        self.lanes = [
            lane_tables(scene, each.tables) for scene, each in zip(scenes, prepared, strict=True)
        ]
        for given, lanes in zip(self.maps, self.lanes, strict=False):
            _check_room(given, lanes, options)
        rows = options.num_envs or options.cars * len(self.maps)
        super().__init__(scenes, prepared, replace(options, num_envs=rows))

    def held_bytes(self) -> dict[str, int]:
        return super().held_bytes() | {"lane tables": sum(each.nbytes for each in self.lanes)}

    def fill(self, model: Model) -> None:
        super().fill(model)
        model.pool[:] = 0, len(self.scenes)


def load_maps(options: SelfPlayOptions) -> list[Scene]:
    """Return the scenes that the options name, or generated closed towns."""
    first, stride = shard_of(options)
    if options.scenes is None:
        picked = subset(options.towns, options.max_scenes, options.seed)
        _check_memory(len(picked), options)
        maps = _towns(tuple(picked.tolist()), options.seed)
    else:
        maps = list(each_scene(replace(options, shard=None)))
    return maps[first::stride] if len(maps) >= stride else maps


@functools.lru_cache(maxsize=2)
def _towns(indices: tuple[int, ...], seed: int) -> list[Scene]:
    return [generate_closed_town(seed, index) for index in indices]


def _check_memory(maps: int, options: SelfPlayOptions) -> None:
    count = maps * (1 + options.warps)
    if count > _FEW_SCENES:
        scenes = Buffer("the maps and their warps", (), "", count * _SCENE_BYTES, host_only=True)
        limit = None if options.on_gpu else options.memory_limit
        option = "towns" if options.scenes is None else "max_scenes"
        MemoryPlan(maps, count, (scenes,)).check(machine.free_memory(), limit, option=option)


def _check_room(scene: Scene, lanes: LaneTables, options: SelfPlayOptions) -> None:
    metres = float(lanes.lengths[lanes.spawn_weights > 0].sum())
    if not metres:
        raise InputError(f"scene {scene.name!r} has no driving lanes outside junctions")
    if metres < (trip := options.goal_radius + 2 * float(SHORTEST_TRIP)):
        raise InputError(
            f"scene {scene.name!r} is too small for a trip: it has {metres:.0f} m of lanes outside "
            f"junctions, and goal_radius={options.goal_radius:g} needs {trip:.0f}"
        )
    each = float(np.mean(options.car_lengths)) * options.collision_scale + _GAP
    most = int(metres * _PACKING / each)
    if options.cars + options.added_traffic > most:
        added = f" and added_traffic={options.added_traffic}" if options.added_traffic else ""
        raise InputError(
            f"scene {scene.name!r} is too small for cars={options.cars}{added}: its {metres:.0f} m "
            f"of lanes outside junctions have room for {most}"
        )


def _assign_cars(
    tables: SceneTables, control: ControlOptions, scene: Callable[[], Scene]
) -> ControlAssignment:
    is_car = tables.types == ObjectType.VEHICLE
    asked = asked_drivers(tables, control, scene)
    everyone = np.ones_like(is_car)
    return ControlAssignment(
        assignment_tables(tables, control, asked, np.flatnonzero(is_car), everyone), 0, 0
    )


def _copies_of(given: Scene, options: SelfPlayOptions) -> list[Scene]:
    """Return a map and its warped copies. The latest are kept for as long as the map lives."""
    key = options.cars, options.pedestrians, options.warps, options.seed
    if key not in _copies.get(given, {}):
        copies = [_populated(given, given.name, given.roads, np.eye(2), options)]
        for number in range(1, options.warps + 1):
            rng = np.random.default_rng([options.seed, given.key(), number])
            stretch_x, shear, stretch_y = rng.uniform(-_WARP, _WARP, 3)
            matrix = np.array([[1 + stretch_x, 0], [shear, 1 + stretch_y]])
            roads = warped_roads(given.roads, matrix)
            copies.append(_populated(given, f"{given.name} warp {number}", roads, matrix, options))
        _copies[given] = {key: copies}
    return _copies[given][key]


def _populated(
    given: Scene, name: str, roads: Sequence[Road], matrix: Matrix, options: SelfPlayOptions
) -> Scene:
    """Return a scene of these roads, whose objects and lights have no log."""
    kinds = np.repeat(
        [ObjectType.VEHICLE, ObjectType.PEDESTRIAN], [options.cars, options.pedestrians]
    )
    lights = [
        Light(light.point @ matrix, (), light.lane, junction=light.junction, phase=light.phase)
        for light in given.lights or ()
    ]
    z = np.zeros((len(kinds), 1))
    position = np.zeros((*z.shape, 2))
    return Scene(
        name=name, position=position, z=z, valid=False, type=kinds, roads=roads, lights=lights
    )


def warped_roads(roads: Sequence[Road], matrix: Matrix) -> list[Road]:
    """Return roads whose points, as rows, are multiplied by a matrix. Signs keep their lines."""
    lanes = {road.id: road for road in roads if road.type is RoadType.LANE}

    def moved(lane: int, metres: float) -> float:
        if lane not in lanes:
            return metres
        points = lanes[lane].points
        return float(np.interp(metres, _arc_lengths(points), _arc_lengths(points @ matrix)))

    return [
        replace(
            road,
            points=road.points @ matrix,
            stops=road.stops and tuple(map(moved, road.lanes, road.stops)),
        )
        for road in roads
    ]


def _arc_lengths(points: Matrix) -> Matrix:
    return np.append(0, np.hypot(*np.diff(points, axis=0).T).cumsum())
