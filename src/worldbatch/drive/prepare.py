"""Turns a scene into the tables that stages read, and decides who can be controlled."""

import math
import weakref
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from worldbatch.core.errors import InputError
from worldbatch.core.table import Bools, Floats
from worldbatch.drive import routes
from worldbatch.drive.geometry import box_touches_segment, boxes_touch
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.polylines import to_segments
from worldbatch.drive.road_grid import MOST_SEGMENTS, RoadGrid
from worldbatch.drive.roads import RoadType
from worldbatch.drive.scene import ObjectType, Scene

Doubles = NDArray[np.float64]
Indices = NDArray[np.intp]

_EDGE_TOLERANCE, _LANE_TOLERANCE = 0.1, 0.3  # metres by which thinned roads may stray
_LEAST_HALF_SIZE = 1e-3  # metres; stages divide by sizes
_AT_REST = 0.5  # m/s; a slower object stays when its log ends, and a faster one leaves


@dataclass(frozen=True)
class Frame:
    """A scene's own frame: the first logged pose of its self-driving car, or of its first object.

    Float32 is exact to 0.1 mm this close to the origin, and a scene that is turned or shifted as
    a whole gets the same numbers.
    """

    x: float
    y: float
    heading: float

    @classmethod
    def of(cls, scene: Scene) -> Self:
        seen = np.argwhere(scene.valid)
        for entry in [*seen[seen[:, 0] == scene.sdc][:1], *seen[:1]]:
            x, y = scene.position[*entry]
            return cls(x, y, scene.heading[*entry])
        x, y = scene.roads[0].points[0] if scene.roads else (0.0, 0.0)
        return cls(x, y, 0.0)

    def turn(self, vectors: Doubles) -> Doubles:
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        x, y = vectors[..., 0], vectors[..., 1]
        return np.stack([x * cos + y * sin, y * cos - x * sin], axis=-1)

    def place(self, points: Doubles) -> Doubles:
        return self.turn(points - (self.x, self.y))


@dataclass(frozen=True)
class Recipe:
    """The options that shape a prepared scene."""

    collision_scale: float
    safety_margin: float
    goal_radius: float
    radius: float
    lane_slots: int
    edge_slots: int
    max_objects: int | None
    added_cars: int

    @classmethod
    def of(cls, options: DriveOptions) -> Self:
        return cls(*(getattr(options, field.name) for field in fields(cls)))


class Prepared:
    """A scene in its own frame. It holds no reference to the `Scene`, which is its cache key.

    Attributes:
        objects: Places in the scene's file, those that can be controlled first.
        agents: How many can be controlled.
        violators: How many more could, but start in violation.
        dropped: How many objects `max_objects` left out.
    """

    def __init__(self, scene: Scene, recipe: Recipe) -> None:
        self.recipe, self.frame = recipe, Frame.of(scene)
        centres, edge_lines = (
            [self.frame.place(road.points) for road in scene.roads if road.type == kind]
            for kind in (RoadType.LANE, RoadType.EDGE)
        )
        lanes, edges = (
            to_segments(centres, _LANE_TOLERANCE),
            to_segments(edge_lines, _EDGE_TOLERANCE),
        )
        if len(lanes) + len(edges) > MOST_SEGMENTS:
            raise InputError(f"{scene.name}: roads have more than {MOST_SEGMENTS} segments")

        wanted = _wants_to_drive(scene, recipe.goal_radius)
        kept = _kept_objects(scene, wanted, recipe.max_objects)
        violating = wanted[kept] & self._starts_in_violation(scene, kept, wanted[kept], edges)
        controllable = wanted[kept] & ~violating
        self.objects = np.concatenate([kept[controllable], kept[~controllable]])
        self.agents, self.violators = int(controllable.sum()), int(violating.sum())
        self.dropped = len(wanted) - len(kept)
        self.frames = scene.valid.shape[1] + 1

        self.trips = routes.sample_trips(centres if recipe.added_cars else [])
        self.trips.bodies[:, :2] *= recipe.collision_scale
        self.rows = self.agents + (recipe.added_cars if len(self.trips.goals) else 0)
        slots = recipe.lane_slots, recipe.edge_slots
        self.grid = RoadGrid(lanes, edges, slots, self._reach(scene), recipe.radius)

    @property
    def sizes(self) -> dict[str, int]:
        """How many entries the scene takes along each size of the model."""
        return {
            "objects": len(self.objects),
            "entries": self.frames * len(self.objects),
            "trips": len(self.trips.goals),
            "segments": len(self.grid.segments),
            "cells": len(self.grid.cells),
            "listed": self.grid.listed_count,
        }

    def tables(self, scene: Scene) -> dict[str, NDArray[Any]]:
        """Return the scene's share of the model's arrays."""
        logged = np.arange(self.frames).clip(max=self.frames - 2)
        poses, bodies = self._records(scene, self.objects, logged)
        valid = scene.valid[self.objects].T[logged]
        valid[-1] &= np.hypot(*bodies[-1, :, 2:].T) < _AT_REST
        bodies[-1, :, 2:] = 0
        return {
            "goals": self.frame.place(scene.goal[self.objects]),
            "is_vehicle": scene.type[self.objects] == ObjectType.VEHICLE,
            "log_poses": poses.reshape(-1, 4),
            "log_bodies": bodies.reshape(-1, 4),
            "log_valid": valid.ravel(),
            **{f"trip_{name}": table for name, table in self.trips._asdict().items()},
            "segments": self.grid.segments,
            "cells": self.grid.cells,
            "listed": self.grid.lists,
        }

    def _records(self, scene: Scene, objects: Indices, frames: Indices) -> tuple[Floats, Floats]:
        """Return poses and bodies, each `[frames, objects, 4]`."""
        entries = objects, frames[:, None]
        heading = scene.heading[entries] - self.frame.heading
        poses, bodies = np.empty((2, *heading.shape, 4), np.float32)
        poses[..., :2] = self.frame.place(scene.position[entries])
        poses[..., 2], poses[..., 3] = np.cos(heading), np.sin(heading)
        bodies[..., 0] = scene.length[objects] * self.recipe.collision_scale / 2
        bodies[..., 1] = scene.width[objects] * self.recipe.collision_scale / 2
        bodies[..., :2] = bodies[..., :2].clip(min=_LEAST_HALF_SIZE)
        bodies[..., 2:] = self.frame.turn(scene.velocity[entries])
        return poses, bodies

    def _starts_in_violation(
        self, scene: Scene, kept: Indices, asked: Bools, edges: Floats
    ) -> Bools:
        """Judge the first frame as a step would: NumPy's arrays stand in for SIMD lanes."""
        poses, bodies = (table[0] for table in self._records(scene, kept, np.zeros(1, np.intp)))
        grown = bodies + np.float32(self.recipe.safety_margin / 2)
        present, violating = scene.valid[kept, 0], np.zeros(len(kept), bool)
        for index in np.flatnonzero(asked):
            box = tuple(poses[index]), tuple(grown[index])
            touched = boxes_touch(*box, tuple(poses.T), tuple(bodies.T)) & present
            violating[index] = touched.sum() > 1 or box_touches_segment(*box, tuple(edges.T)).any()
        return violating

    def _reach(self, scene: Scene) -> float:
        """Return how far the corner of any vehicle's box lies from its centre."""
        vehicles = self.objects[scene.type[self.objects] == ObjectType.VEHICLE]
        added = math.hypot(routes.LONGEST_CAR, routes.WIDEST_CAR) * bool(self.recipe.added_cars)
        diagonal = np.hypot(scene.length[vehicles], scene.width[vehicles]).max(initial=added)
        return float(diagonal * self.recipe.collision_scale / 2 + self.recipe.safety_margin)


def _wants_to_drive(scene: Scene, goal_radius: float) -> Bools:
    to_goal = np.linalg.norm(scene.goal - scene.position[:, 0], axis=1)
    vehicle = scene.type == ObjectType.VEHICLE
    return np.asarray(vehicle & scene.valid[:, 0] & ~scene.expert & (to_goal >= goal_radius))


def _kept_objects(scene: Scene, wanted: Bools, most: int | None) -> Indices:
    everyone = np.arange(len(wanted))
    if most is None or most >= len(everyone):
        return everyone
    first_seen = scene.position[everyone, scene.valid.argmax(axis=1)]
    distance = np.linalg.norm(Frame.of(scene).place(first_seen), axis=1)
    return np.sort(np.lexsort((distance, ~wanted, everyone != scene.sdc))[:most])


_prepared: weakref.WeakKeyDictionary[Scene, Prepared] = weakref.WeakKeyDictionary()


def prepare(scene: Scene, recipe: Recipe) -> Prepared:
    """Return the prepared scene. The latest one is kept for as long as the scene lives."""
    prepared = _prepared.get(scene)
    if prepared is None or prepared.recipe != recipe:
        prepared = _prepared[scene] = Prepared(scene, recipe)
    return prepared
