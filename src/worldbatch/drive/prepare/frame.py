"""A scene's own frame of reference."""

import math
from typing import NamedTuple, Self

import numpy as np

from worldbatch.drive.fields import Floats
from worldbatch.drive.scene import Scene


class Frame(NamedTuple):
    """The first logged pose of a scene's self-driving car, or of its first object.

    Float32 is exact to 0.1 mm this close to the origin, and a scene that is turned or shifted as
    a whole gets the same numbers.
    """

    x: float
    y: float
    z: float
    heading: float

    @classmethod
    def of(cls, scene: Scene) -> Self:
        seen = np.flatnonzero(np.count_nonzero(scene.valid, axis=1))
        if not len(seen):
            x, y = scene.roads[0].points[0] if scene.roads else (0.0, 0.0)
            return cls(x, y, 0.0, 0.0)
        index = scene.sdc if scene.sdc in seen else seen[0]
        entry = index, scene.valid[index].argmax()
        x, y = scene.position[entry]
        return cls(x, y, 0.0 if scene.z is None else scene.z[entry], scene.heading[entry])

    def turn(self, vectors: Floats) -> Floats:
        """Express vectors of the dataset's frame in this one."""
        return _turned(vectors, -self.heading)

    def place(self, points: Floats) -> Floats:
        return self.turn(points - (self.x, self.y))

    def turn_back(self, vectors: Floats) -> Floats:
        return _turned(vectors, self.heading)

    def place_back(self, points: Floats) -> Floats:
        return np.asarray(self.turn_back(points) + np.array([self.x, self.y]))


def _turned(vectors: Floats, angle: float) -> Floats:
    numbers = np.ascontiguousarray(vectors, np.float64).view(np.complex128)
    turned: Floats = (numbers * complex(math.cos(angle), math.sin(angle))).view(np.float64)
    return turned
