"""A scene's empty streets as shapes."""

from collections.abc import Iterator

import numpy as np

from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.fields import Floats
from worldbatch.drive.scene.roads import RoadType
from worldbatch.view.shapes import Discs, Lines, Polygons, Shape

GROUND = (203, 221, 196)
SIDEWALK = (243, 242, 237)
DRIVEWAY = (222, 222, 217)
ASPHALT = (62, 69, 82)
KERB = (160, 166, 174)
LANE = (255, 255, 255, 18)
PAINT = (255, 255, 255, 150)
SPEED_BUMP = (240, 205, 110, 110)
STOP_SIGN = (176, 72, 72)
_TRIANGLE = np.array([(0, -1), (0.87, 0.5), (-0.87, 0.5)])

LANE_WIDTH = 4.4  # metres
SIDEWALK_WIDTH = 1.8  # metres
WIDEST_ROAD = 48.0  # metres


def shapes(scene: Scene) -> list[Shape]:
    roads: dict[RoadType, list[Floats]] = {kind: [] for kind in RoadType}
    for road in scene.roads:
        roads[road.type].append(road.points)
    lanes = roads[RoadType.LANE]
    edges = [_resampled(edge, 0.5) for edge in roads[RoadType.EDGE]]
    signs = [points[0] for points in roads[RoadType.STOP_SIGN]]
    yields = [points[0] for points in roads[RoadType.YIELD_SIGN]]
    stripes = [stripe for outline in roads[RoadType.CROSSWALK] for stripe in _zebra(outline)]
    return [
        Polygons(roads[RoadType.DRIVEWAY], DRIVEWAY),
        Lines([_resampled(lane, 2.0) for lane in lanes], LANE_WIDTH, ASPHALT),
        # A sidewalk is drawn on both sides of its edge, and the pavement covers the inner half.
        Lines(edges, 2 * SIDEWALK_WIDTH, SIDEWALK),
        Polygons(_pavement(edges), ASPHALT),
        Lines(lanes, 0.12, LANE),
        Polygons(roads[RoadType.SPEED_BUMP], SPEED_BUMP),
        Lines(roads[RoadType.LINE], 0.14, PAINT),
        Polygons(stripes, PAINT),
        Lines(edges, 0.3, KERB),
        Discs(signs, 0.55, (255, 255, 255)),
        Discs(signs, 0.42, STOP_SIGN),
        Polygons([point + 0.8 * _TRIANGLE for point in yields], STOP_SIGN),
        Polygons([point + 0.45 * _TRIANGLE for point in yields], (255, 255, 255)),
    ]


def _pavement(edges: list[Floats]) -> Iterator[Floats]:
    """Yield overlapping discs that cover the road.

    Maps are cropped and their edges have gaps, so there is no outline to fill. But the road lies
    left of each edge, and so does the largest disc that touches the edge there and crosses none.
    """
    edges = [edge for edge in edges if len(edge) > 1]
    if not edges:
        return
    kerbs = np.concatenate(edges)
    loose_ends = _loose_ends(edges)
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    for edge in edges:
        normals = _left_normals(edge)
        for first in range(0, len(edge), 64):  # a short piece has few kerbs near it
            points = edge[first : first + 64 : 2]
            left = normals[first : first + 64 : 2]
            width = _largest_diameters(points, left, kerbs)
            # A disc that only a loose end stops, or nothing, would spill out where the map ends.
            spills = width >= _largest_diameters(points, left, loose_ends)
            width[spills] = np.minimum(width[spills], LANE_WIDTH)
            yield from points[:, None] + width[:, None, None] / 2 * (left[:, None] + circle)


def _largest_diameters(points: Floats, left: Floats, obstacles: Floats) -> Floats:
    """Grow a disc leftwards from each point until it meets an obstacle or is wider than a road."""
    low = points.min(axis=0) - WIDEST_ROAD
    high = points.max(axis=0) + WIDEST_ROAD
    near = obstacles[((low < obstacles) & (obstacles < high)).all(axis=1)]
    x, y = near.T[:, None] - points.T[..., None]
    across = x * left[:, :1] + y * left[:, 1:]
    slack = 0.05  # lets a disc ignore the jitter of its own edge
    diameters = np.where(across > slack, (x**2 + y**2) / np.maximum(across, slack), np.inf)
    largest: Floats = diameters.min(axis=1, initial=WIDEST_ROAD)
    return largest


def _loose_ends(edges: list[Floats]) -> Floats:
    """Return the ends of edges at which no edge carries on."""
    starts = np.array([edge[0] for edge in edges])
    ends = np.array([edge[-1] for edge in edges])
    return np.concatenate([_apart(starts, ends), _apart(ends, starts)])


def _apart(points: Floats, others: Floats) -> Floats:
    """Return the points that are a metre or more from all the others."""
    x, y = others.T
    return points[[((x - a) ** 2 + (y - b) ** 2).min() >= 1 for a, b in points]]


def _zebra(outline: Floats) -> Iterator[Floats]:
    """Yield the stripes of a crosswalk, which follow each other along its longest side."""
    start = outline
    side = np.roll(outline, -1, axis=0) - outline
    lengths = np.linalg.norm(side, axis=1)
    # Some maps call a whole car park a crosswalk, and its stripes would hide the traffic.
    if not 0 < lengths.max() < 2 * WIDEST_ROAD or lengths.min() > 3 * LANE_WIDTH:
        return
    along = side[lengths.argmax()] / lengths.max()
    begin = start @ along
    end = (start + side) @ along
    for place in np.arange(begin.min() + 0.6, begin.max() - 0.3, 1.1):
        cut = (begin < place) != (end < place)
        ends = start[cut] + side[cut] * ((place - begin[cut]) / (end - begin)[cut])[:, None]
        yield np.concatenate([ends[:2] - 0.28 * along, ends[1::-1] + 0.28 * along])


def _resampled(path: Floats, spacing: float) -> Floats:
    travelled = np.concatenate([[0], np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()])
    count = min(int(np.ceil(travelled[-1] / spacing)), 4096) + 1
    places = np.linspace(0, travelled[-1], count)
    return np.column_stack([np.interp(places, travelled, column) for column in path.T])


def _left_normals(path: Floats) -> Floats:
    x, y = np.gradient(path, axis=0).T
    normals: Floats = np.column_stack([-y, x]) / np.maximum(np.hypot(x, y), 1e-9)[:, None]
    return normals
