"""The stack rule, written the slow and obvious way: all loads are found anew for each box."""

import itertools

import numpy as np
from shapely import MultiPoint, Point, affinity

TIE = 1e-4  # of a box's sides: nearer to an edge than this, rounding decides


def margin(boxes, densities):
    """Return how far inside its shrunk hull the worst centre of mass lies, in its box's sides.

    Boxes are x, y, z and a size, in loading order.
    """
    boxes = np.asarray(boxes, float)
    low, high = boxes[:, :3], boxes[:, :3] + boxes[:, 3:]
    masses = boxes[:, 3:].prod(axis=1) * densities
    moments = masses[:, None] * (low + high)[:, :2] / 2
    worst = np.inf
    for index in np.flatnonzero(low[:, 2] > 0)[::-1]:
        starts, ends = np.maximum(low, low[index])[:, :2], np.minimum(high, high[index])[:, :2]
        is_level = np.isclose(high[:, 2], low[index, 2], rtol=1e-9)
        under = np.flatnonzero(is_level & (ends - starts > 1e-9).all(axis=1))
        centre = moments[index] / masses[index]
        sides = boxes[index, 3:5].sum()
        worst = min(worst, _depth(starts[under], ends[under], centre) / sides)
        for other, share, point in zip(
            under, *_shares(starts[under], ends[under], centre), strict=True
        ):
            masses[other] += share * masses[index]
            moments[other] += share * masses[index] * point
    return worst


def _depth(starts, ends, centre):
    pairs = zip(starts, ends, strict=True)
    corners = [corner for pair in pairs for corner in itertools.product(*np.transpose(pair))]
    hull = MultiPoint(np.round(corners, 9)).convex_hull.simplify(1e-12)
    mean = np.mean(hull.exterior.coords[:-1], axis=0)
    shrunk = affinity.scale(hull, 0.9, 0.9, origin=tuple(mean))
    return shrunk.exterior.distance(Point(centre)) * (1 if shrunk.contains(Point(centre)) else -1)


def _shares(starts, ends, centre):
    """Return each contact's share of a load, and where it acts."""
    beneath = ((starts + 1e-9 < centre) & (centre < ends - 1e-9)).all(axis=1) | (len(starts) == 1)
    if beneath.any():
        return beneath, [centre] * len(starts)
    middles = (starts + ends) / 2
    if len(middles) == 2:
        line = middles[0] - middles[1]
        return abs((centre - middles[::-1]) @ line) / (line @ line), middles
    unit = np.eye(len(middles))
    rows = [np.ones(len(middles))]
    for one, other in itertools.combinations(range(len(middles)), 2):
        own, others = (centre - middles[[one, other]]) @ (middles[one] - middles[other])
        if abs(own) > 1e-9:
            rows.append(unit[one] - abs(others) / own * unit[other])
    return np.linalg.lstsq(rows, np.eye(len(rows))[0])[0], middles
