"""A scene's own frame of reference, and its objects and their logs as tables."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.fields import MAX_INDEXED, Floats, check_limit
from worldbatch.drive.tables import GROUND_Z_UNIT, Bytes, ObjectFlag

_LEAST_HALF_SIZE = 1e-3  # metres; stages divide by sizes
_AT_REST = 0.5  # m/s; a slower object stays when the log ends, and a faster one leaves


class SceneFrame(NamedTuple):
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


def object_tables(scene: Scene, frame: SceneFrame) -> dict[str, Any]:
    count = len(scene.id)
    check_limit("objects", count, MAX_INDEXED)
    flags = np.zeros(count, np.int64)
    flags[scene.expert] |= ObjectFlag.EXPERT
    flags[np.arange(count) == scene.sdc] |= ObjectFlag.SELF_DRIVING
    flags[scene.unsized] |= ObjectFlag.UNSIZED
    if scene.to_predict is not None:
        flags[scene.to_predict] |= ObjectFlag.TO_PREDICT
    sizes = np.column_stack([scene.length, scene.width, scene.height])
    return {
        "object_count": [count],
        "ids": scene.id,
        "types": scene.type,
        "flags": flags,
        "half_sizes": np.maximum(sizes / 2, _LEAST_HALF_SIZE),
        "goals": frame.place(scene.goal),
        **_log(scene, frame),
    }


def count_unsized(flags: Bytes) -> int:
    return int(np.count_nonzero(flags & ObjectFlag.UNSIZED.value))


def _log(scene: Scene, frame: SceneFrame) -> dict[str, Any]:
    steps = scene.valid.shape[1]
    resting = scene.valid[:, -1] & (np.hypot(*scene.velocity[:, -1].T) < _AT_REST)
    frames, objects = np.nonzero(np.vstack([scene.valid.T, resting]))
    entries = objects, frames.clip(max=steps - 1)
    heading = scene.heading[entries] - frame.heading
    position = frame.place(scene.position[entries])
    ground_z = np.zeros(len(objects))
    if scene.z is not None:
        ground_z = scene.z[entries] - scene.height[objects] / 2 - frame.z
    return {
        "last_frame": [steps],
        "frame_starts": np.searchsorted(frames, np.arange(steps + 2)),
        "log_objects": objects,
        "log_poses": np.column_stack([position, np.cos(heading), np.sin(heading)]),
        "log_velocities": frame.turn(scene.velocity[entries]) * (frames < steps)[:, None],
        "log_ground_z": np.rint(ground_z / GROUND_Z_UNIT).clip(-(2**15), 2**15 - 1),
    }
