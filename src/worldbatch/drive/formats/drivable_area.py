"""What Argoverse 2 leaves out: edges from the union of drivable areas, and objects' heights."""

import math
from collections.abc import Sequence

import numpy as np

from worldbatch.drive.scene.fields import Flags, Floats, Integers, check_limit
from worldbatch.drive.scene.roads import Road, RoadType
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage

MAX_SIDES = 20_000  # of all polygons; the work grows with the square

_TOUCHING = 0.05  # metres; maps are rounded to a centimetre
_STOREY = 2.5  # metres; an area further above or below an edge is a bridge or an underpass

# Where roads cross at two levels, a track stays on its own. Both add to a squared distance.
_ACROSS_COST = 25.0  # for a road at right angles to the heading
_JUMP_COST = 4.0  # for each squared metre up or down from the step before
_RUN = 16  # segments that are passed over together, if the box round them is too far


def outline(polygons: Sequence[Floats]) -> list[Floats]:
    """Return polylines with the union of the polygons on their left. All are [points, 3]."""
    check_limit("points of drivable areas", sum(map(len, polygons)), MAX_SIDES)
    rings = [_sides(polygon) for polygon in polygons if len(polygon) > 2]
    if not rings:
        return []
    sides = np.concatenate(rings)
    bounds = np.cumsum([0, *map(len, rings)])
    pieces = _split(sides)
    along = pieces[:, 1] - pieces[:, 0]
    right = along[:, [1, 0, 2]] * (1, -1, 0) / np.hypot(along[:, :1], along[:, 1:2])
    is_inner = np.zeros(len(pieces), bool)
    _mark_covered(pieces.mean(axis=1) + _TOUCHING * right, sides, bounds, is_inner)
    return _chain(pieces[~is_inner])


def _sides(polygon: Floats) -> Floats:
    """Return [sides, 2, 3], anticlockwise, without those of no length."""
    x, y, _ = (polygon - polygon[0]).T
    ring = polygon if x @ np.roll(y, -1) >= y @ np.roll(x, -1) else polygon[::-1]
    sides = np.stack([ring, np.roll(ring, -1, axis=0)], axis=1)
    kept: Floats = sides[np.hypot(*(sides[:, 1, :2] - sides[:, 0, :2]).T) > 1e-6]
    return kept


def _split(sides: Floats) -> Floats:
    """Cut sides where others touch or cross them, so that each piece is wholly in or out."""
    cuts = np.empty((2 * MAX_SIDES, 2))
    count = _find_cuts(sides, cuts)
    check_limit("crossings of drivable areas", count, len(cuts))
    whole = np.column_stack([np.arange(len(sides)), np.zeros(len(sides))])
    cuts = np.unique(np.concatenate([whole, cuts[:count].round(9)]), axis=0)
    side = cuts[:, 0].astype(np.int64)
    start = cuts[:, 1]
    end = np.where(np.diff(side, append=-1) == 0, np.roll(start, -1), 1.0)
    share = np.column_stack([start, end])[..., None]
    pieces: Floats = sides[side, :1] * (1 - share) + sides[side, 1:] * share
    return pieces[np.flatnonzero((pieces[:, 0, :2] != pieces[:, 1, :2]).any(axis=1))]


def _chain(pieces: Floats) -> list[Floats]:
    """Join pieces [pieces, 2, 3] end to start. A loop ends on its first point."""
    keys = [(tuple(start), tuple(end)) for start, end in pieces[..., :2].round(3).tolist()]
    leaving: dict[tuple[float, ...], list[int]] = {}
    for index, (start, _) in enumerate(keys):
        leaving.setdefault(start, []).append(index)
    ends = {end for _, end in keys}
    lines = []
    for at in sorted(leaving, key=ends.__contains__):  # open lines first, from their starts
        while leaving[at]:
            run = [leaving[at].pop()]
            while following := leaving.get(keys[run[-1]][1]):
                run.append(following.pop())
            lines.append(np.vstack([pieces[run, 0], pieces[run[-1], 1]]))
    return lines


@stage
def nearest_on(segments: Floats, index: int, x: float, y: float) -> tuple[float, float, float]:
    """Return the share along a segment of its nearest point, that one's squared distance and z."""
    along_x = segments[index, 1, 0] - segments[index, 0, 0]
    along_y = segments[index, 1, 1] - segments[index, 0, 1]
    x = x - segments[index, 0, 0]
    y = y - segments[index, 0, 1]
    share = min(max((x * along_x + y * along_y) / (along_x**2 + along_y**2 + 1e-18), 0.0), 1.0)
    z = segments[index, 0, 2] + share * (segments[index, 1, 2] - segments[index, 0, 2])
    return share, (x - share * along_x) ** 2 + (y - share * along_y) ** 2, z


@host_kernel
def _find_cuts(sides: Floats, cuts: Floats) -> int:
    """Count the cuts, and list those that fit, each as a side and a share along it."""
    count = 0
    for side in range(len(sides)):
        x = sides[side, 0, 0]
        y = sides[side, 0, 1]
        along_x = sides[side, 1, 0] - x
        along_y = sides[side, 1, 1] - y
        margin = _TOUCHING / math.hypot(along_x, along_y)
        for other in range(len(sides)):
            share, distance, _ = nearest_on(sides, side, sides[other, 0, 0], sides[other, 0, 1])
            if distance > _TOUCHING**2:
                from_x = sides[other, 0, 0] - x
                from_y = sides[other, 0, 1] - y
                to_x = sides[other, 1, 0] - x
                to_y = sides[other, 1, 1] - y
                before = along_x * from_y - along_y * from_x
                after = along_x * to_y - along_y * to_x
                if before * after >= 0:
                    continue
                share = (from_x * to_y - from_y * to_x) / (after - before)
            if margin < share < 1 - margin:
                if count < len(cuts):
                    cuts[count, 0] = side
                    cuts[count, 1] = share
                count += 1
    return count


@host_kernel
def _mark_covered(probes: Floats, sides: Floats, bounds: Integers, covered: Flags) -> None:
    """Mark the probes that lie in a polygon, by the even-odd rule, and at about its height."""
    for probe in range(len(probes)):
        x = probes[probe, 0]
        y = probes[probe, 1]
        z = probes[probe, 2]
        for polygon in range(len(bounds) - 1):
            inside = False
            for side in range(bounds[polygon], bounds[polygon + 1]):
                from_y = sides[side, 0, 1]
                to_y = sides[side, 1, 1]
                if (from_y > y) != (to_y > y):
                    from_x = sides[side, 0, 0]
                    to_x = sides[side, 1, 0]
                    inside ^= x < from_x + (y - from_y) / (to_y - from_y) * (to_x - from_x)
            if inside:
                least = math.inf
                ground = z
                for side in range(bounds[polygon], bounds[polygon + 1]):
                    _, distance, height = nearest_on(sides, side, x, y)
                    if distance < least:
                        least = distance
                        ground = height
                covered[probe] |= abs(ground - z) < _STOREY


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
