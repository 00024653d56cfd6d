"""What every layout of PufferDrive's maps holds, and the scene that it makes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.formats import conventions
from worldbatch.drive.limits import check_logs
from worldbatch.drive.roads import RoadFields, split_roads
from worldbatch.drive.scene import Scene

Singles = NDArray[np.float32]


class Track(NamedTuple):
    id: int
    type: int
    log: Singles  # [6, steps]: x, y, z, heading, and the velocity's x and y
    valid: NDArray[np.int32]  # [steps]
    size: Singles  # length, width and height
    goal: Singles  # x and y
    expert: bool


@dataclass
class Parts:
    tracks: list[Track] = field(default_factory=list)
    lines: list[Singles] = field(default_factory=list)  # each [3, points]
    roads: list[RoadFields] = field(default_factory=list)  # one for each line
    others: dict[str, Any] = field(default_factory=dict)  # arguments of `Scene`
    may_hold_degrees: bool = False

    @property
    def steps(self) -> int:
        return max([1, *(len(track.valid) for track in self.tracks)])

    def to_scene(self, name: str) -> Scene:
        tracks = self.tracks
        steps = self.steps
        check_logs(len(tracks), steps)
        logs = np.zeros((len(tracks), steps, 6))
        valid = np.zeros((len(tracks), steps), bool)
        for index, track in enumerate(tracks):
            logs[index, : len(track.valid)] = track.log.T
            valid[index, : len(track.valid)] = track.valid != 0
        centres = logs[..., :3]
        heading = logs[..., 3]
        velocity = logs[..., 4:]
        if self.may_hold_degrees:
            heading = conventions.in_radians(heading, velocity, valid)
        ground = np.hstack([np.empty((3, 0)), *self.lines]).T
        z, ground_z = conventions.heights(centres, valid, ground)
        counts = [line.shape[1] for line in self.lines]
        types = conventions.object_types(np.array([track.type for track in tracks], np.int64))
        ids = [track.id for track in tracks]
        return Scene(
            name=name,
            position=centres[..., :2],
            z=z,
            heading=heading,
            velocity=velocity,
            valid=valid,
            type=types,
            id=ids if any(ids) else None,  # the converter writes 0 for an id that it lacks
            **conventions.sizes(*np.reshape([track.size for track in tracks], (-1, 3)).T),
            goal=np.reshape([track.goal for track in tracks], (-1, 2)),
            expert=[track.expert for track in tracks],
            roads=split_roads("roads[{}]".format, ground[:, :2], ground_z, counts, self.roads),
            **self.others,
        )
