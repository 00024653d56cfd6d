"""A scene's objects and their logs, as tables."""

from typing import Any

import numpy as np

from worldbatch.drive.limits import MAX_INDEXED, check_limit
from worldbatch.drive.prepare.frame import Frame
from worldbatch.drive.scene import Scene
from worldbatch.drive.tables import EXPERT, LEVEL_UNIT, SELF_DRIVING, TO_PREDICT, UNSIZED, Bytes

_LEAST_HALF_SIZE = 1e-3  # metres; stages divide by sizes
_AT_REST = 0.5  # m/s; a slower object stays when the log ends, and a faster one leaves


def object_tables(scene: Scene, frame: Frame) -> dict[str, Any]:
    count = len(scene.id)
    check_limit("objects", count, MAX_INDEXED)
    marks = EXPERT * scene.expert + SELF_DRIVING * (np.arange(count) == scene.sdc)
    marks += UNSIZED * scene.unsized
    sizes = np.column_stack([scene.length, scene.width, scene.height])
    return {
        "object_count": [count],
        "ids": scene.id,
        "types": scene.type,
        "marks": marks if scene.to_predict is None else marks + TO_PREDICT * scene.to_predict,
        "half_sizes": np.maximum(sizes / 2, _LEAST_HALF_SIZE),
        "goals": frame.place(scene.goal),
        **_log(scene, frame),
    }


def count_unsized(marks: Bytes) -> int:
    return int(np.count_nonzero(marks & UNSIZED))


def _log(scene: Scene, frame: Frame) -> dict[str, Any]:
    steps = scene.valid.shape[1]
    resting = scene.valid[:, -1] & (np.hypot(*scene.velocity[:, -1].T) < _AT_REST)
    frames, objects = np.nonzero(np.vstack([scene.valid.T, resting]))
    entries = objects, frames.clip(max=steps - 1)
    heading = scene.heading[entries] - frame.heading
    position = frame.place(scene.position[entries])
    levels = np.zeros(len(objects))
    if scene.z is not None:
        levels = scene.z[entries] - scene.height[objects] / 2 - frame.z
    return {
        "last_frame": [steps],
        "frame_starts": np.searchsorted(frames, np.arange(steps + 2)),
        "log_objects": objects,
        "log_poses": np.column_stack([position, np.cos(heading), np.sin(heading)]),
        "log_velocities": frame.turn(scene.velocity[entries]) * (frames < steps)[:, None],
        "log_levels": np.rint(levels / LEVEL_UNIT).clip(-(2**15), 2**15 - 1),
    }
