"""Finds the height of the ground under tracks that have none."""

import math
from collections.abc import Sequence

import numpy as np

from worldbatch.drive.fields import Flags, Floats
from worldbatch.drive.formats.outlines import nearest_on
from worldbatch.drive.roads import Road, RoadType
from worldbatch.jit.compiler import host_kernel

# Where roads cross at two levels, a track stays on its own. Both add to a squared distance.
_ACROSS_COST = 25.0  # for a road at right angles to the heading
_JUMP_COST = 4.0  # for each squared metre up or down from the step before
_RUN = 16  # segments that are passed over together, if the box round them is too far


def ground_under(
    position: Floats, heading: Floats, valid: Flags, roads: Sequence[Road]
) -> Floats | None:
    """Return z [objects, steps] from the nearest lanes and edges, if they have heights."""
    lines = [
        np.column_stack([road.points, road.z])
        for road in roads
        if road.type in (RoadType.LANE, RoadType.EDGE) and road.z is not None and len(road.z) > 1
    ]
    if not lines:
        return None
    segments = np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines])
    along = segments[:, 1] - segments[:, 0]
    angle = np.arctan2(along[:, 1], along[:, 0])
    z = np.zeros(valid.shape)
    runs = np.arange(0, len(segments), _RUN)
    low, high = (each.reduceat(each.reduce(segments, 1), runs) for each in (np.minimum, np.maximum))
    _follow(position, heading, valid, segments, np.cos(angle), np.sin(angle), low, high, z)
    return z


@host_kernel
def _follow(
    position: Floats,
    heading: Floats,
    valid: Flags,
    segments: Floats,
    cosines: Floats,
    sines: Floats,
    low: Floats,
    high: Floats,
    z: Floats,
) -> None:
    for track in range(valid.shape[0]):
        before = 0.0
        jump_cost = 0.0
        best_run = 0
        for step in range(valid.shape[1]):
            if not valid[track, step]:
                continue
            x = position[track, step, 0]
            y = position[track, step, 1]
            cosine = math.cos(heading[track, step])
            sine = math.sin(heading[track, step])
            least = math.inf
            first_run = best_run
            for turn in range(first_run, first_run + len(low)):
                run = turn if turn < len(low) else turn - len(low)
                gap = max(low[run, 0] - x, x - high[run, 0], low[run, 1] - y, y - high[run, 1], 0)
                if gap**2 >= least:
                    continue
                for segment in range(run * _RUN, min((run + 1) * _RUN, len(segments))):
                    _, cost, height = nearest_on(segments, segment, x, y)
                    cost += _ACROSS_COST * (cosine * sines[segment] - sine * cosines[segment]) ** 2
                    cost += jump_cost * (height - before) ** 2
                    if cost < least:
                        least = cost
                        z[track, step] = height
                        best_run = run
            before = z[track, step]
            jump_cost = _JUMP_COST
