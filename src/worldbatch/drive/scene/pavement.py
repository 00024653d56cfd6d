"""Road edges from strips of pavement, and the centre line of a lane that tapers.

A point of a line is x, y and z here, in metres.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from worldbatch.drive.scene.fields import Floats, check_limit
from worldbatch.drive.scene.roads import NO_JUNCTION, Road, RoadType

Shapes = NDArray[Any]  # of shapely's geometries

CAR_ROOM = 2.5  # metres; a lane that tapers below this width merges into its neighbour
MAX_RELIEF = 5000  # metres from a map's lowest road to its highest

_BOUNDARY = 1  # Waymo's subtype of an edge
_GRID = 0.001  # metres
_CRACK = 0.2  # metres; a gap under twice this is paved over
_SLIVER = 0.7  # metres; pavement under twice this wide is of no use to a car
_ISLAND = 3.0  # metres; a gap in a junction is an island if a circle of this radius fits in it
_PIECE = 32  # cross-sections in a polygon, few enough that none laps itself
_LONGEST_SEGMENT = 5.0  # metres
_LONGEST_EDGE = 200  # segments

# The map is outlined a band of heights at a time, so that a bridge never meets the road below.
_BAND = 2.0  # metres
_BAND_FLOOR = -0.937  # where one starts; no flat road is likely to lie just there
_BAND_MARGIN = 0.5  # metres beyond a band in which pavement still counts


class Strip(NamedTuple):
    """Pavement between two lines of as many points, each [points, 3]."""

    left: Floats
    right: Floats
    junction: int = NO_JUNCTION
    is_driven: bool = True  # false for a shoulder, which counts only where it joins a lane
    is_raised: bool = False  # true for a sidewalk or a median, which keeps a gap from being paved


class _Patch(NamedTuple):
    area: shapely.Geometry
    low: float  # this and the next are heights
    high: float
    strip: Strip | None = None  # None for a gap in a junction


def merged_centre(centre: Floats, width: Floats, neighbour: Floats) -> Floats:
    """Bend a centre line onto its neighbour's as the lane's width goes from `CAR_ROOM` to 0.

    The true middle of such a lane runs into the kerb, where no car could follow it.
    """
    share = np.clip(1 - width / CAR_ROOM, 0, 1)
    return centre + share[:, None] * (neighbour - centre)


def road_edges(strips: Sequence[Strip], open_ends: Sequence[Floats] = ()) -> list[Road]:
    """Return the outline of the pavement, but for these lines [2, 3] where roads leave the map."""
    pieces = [piece for strip in strips for piece in _pieces(strip)]
    patches = [
        _Patch(area, *_heights([piece]), piece)
        for piece, area in zip(pieces, _areas(pieces), strict=True)
    ]
    paved = [patch for patch in patches if patch.strip and not patch.strip.is_raised]
    raised = [patch.area for patch in patches if patch.strip and patch.strip.is_raised]
    paved += list(_junction_gaps(paved, shapely.STRtree(raised)))
    low, high = np.array([(patch.low, patch.high) for patch in paved]).T
    check_limit("metres of relief", int(high.max() - low.min()), MAX_RELIEF)
    ends = np.reshape(open_ends, (-1, 2, 3))
    edges: list[Road] = []
    for band in range(
        int((low.min() - _BAND_FLOOR) // _BAND), int((high.max() - _BAND_FLOOR) // _BAND) + 1
    ):
        floor = _BAND_FLOOR + band * _BAND
        is_near = (high >= floor - _BAND_MARGIN) & (low <= floor + _BAND + _BAND_MARGIN)
        near = [paved[index] for index in np.flatnonzero(is_near)]
        on_level = np.abs(ends[..., 2].mean(axis=1) - floor - _BAND / 2) < _BAND
        edges += _band_edges(near, ends[on_level], floor)
    return edges


def _pieces(strip: Strip) -> Iterator[Strip]:
    """Cut a strip into pieces that are short, and about level."""
    level = (strip.left[:, 2] + strip.right[:, 2]) / 2 // _BAND_MARGIN
    last = len(level) - 1
    cuts = np.unique([*range(0, last, _PIECE), *np.flatnonzero(np.diff(level)), last])
    for start, end in itertools.pairwise(cuts):
        yield strip._replace(left=strip.left[start : end + 1], right=strip.right[start : end + 1])


def _heights(strips: Sequence[Strip]) -> tuple[float, float]:
    z = np.concatenate([side[:, 2] for strip in strips for side in (strip.left, strip.right)])
    return z.min(), z.max()


def _outline(strip: Strip) -> Floats:
    return np.concatenate([strip.right, strip.left[::-1], strip.right[:1]])


def _areas(strips: Sequence[Strip]) -> Shapes:
    """Return a valid polygon of each strip, whose inner side may fold over in a tight bend."""
    outlines = [_outline(strip)[:, :2] for strip in strips]
    owners = np.arange(len(strips)).repeat([len(outline) for outline in outlines])
    polygons = shapely.polygons(shapely.linearrings(np.concatenate(outlines), indices=owners))
    return np.asarray(shapely.make_valid(polygons, method="structure", keep_collapsed=False))


def _union(patches: Sequence[_Patch]) -> shapely.Geometry:
    """Snap to a grid, for in floating point GEOS can lose a polygon that nearly shares a side."""
    return shapely.union_all([patch.area for patch in patches], grid_size=_GRID)


def _grown(area: shapely.Geometry, *distances: float) -> Shapes:
    """Return the polygons that are left after dilating or eroding by each distance in turn."""
    for distance in distances:
        area = shapely.buffer(area, distance, join_style="mitre", mitre_limit=2)
    parts: Shapes = shapely.get_parts(area)
    return parts[~shapely.is_empty(parts)]


def _junction_gaps(patches: Sequence[_Patch], raised: shapely.STRtree) -> Iterator[_Patch]:
    """Yield the ground between a junction's lanes, which a map leaves out but which is paved."""
    every = shapely.STRtree([patch.area for patch in patches])
    members = defaultdict(list)
    for patch in patches:
        if patch.strip and patch.strip.junction != NO_JUNCTION:
            members[patch.strip.junction].append(patch)
    for own in members.values():
        # The ends of the roads that meet there close the gaps at the corners.
        pairs = every.query([patch.area for patch in own], "dwithin", _CRACK).T.tolist()
        near = {other for one, other in pairs if _are_level(own[one], patches[other])}
        for gap in _small_gaps([patches[index] for index in sorted(near)]):
            if not len(raised.query(shapely.buffer(gap.area, -2 * _CRACK), "intersects")):
                yield gap


def _are_level(one: _Patch, other: _Patch) -> bool:
    return max(one.low - other.high, other.low - one.high) < _BAND_MARGIN


def _small_gaps(patches: Sequence[_Patch]) -> Iterator[_Patch]:
    around = shapely.STRtree([patch.area for patch in patches])
    for part in _grown(_union(patches), _CRACK):
        for hole in map(shapely.Polygon, part.interiors):
            if shapely.buffer(hole, -_ISLAND).is_empty:
                area = shapely.buffer(hole, 1.5 * _CRACK, join_style="bevel")
                rim = [patches[index] for index in around.query(area, "dwithin", _CRACK)]
                yield _Patch(area, min(it.low for it in rim), max(it.high for it in rim))


def _band_edges(patches: Sequence[_Patch], open_ends: Floats, floor: float) -> Iterator[Road]:
    driven = [patch.area for patch in patches if patch.strip and patch.strip.is_driven]
    if not driven:
        return
    parts = _grown(_union(patches), _CRACK, -_CRACK - _SLIVER, _SLIVER)
    parts = parts[np.unique(shapely.STRtree(driven).query(parts, "intersects")[0])]
    rings = shapely.get_rings(shapely.orient_polygons(parts))
    ground = _Ground([patch.strip for patch in patches if patch.strip])
    ends = shapely.STRtree(shapely.buffer(_lines(open_ends), 2 * _CRACK))
    for ring in shapely.segmentize(rings, _LONGEST_SEGMENT):
        points = ground.under(shapely.get_coordinates(ring))
        segments = np.stack([points[:-1], points[1:]], axis=1)
        is_open = ends.query(_lines(segments), "within")[0]
        for line in _chained(_clipped(np.delete(segments, is_open, axis=0), floor)):
            yield Road(RoadType.EDGE, line[:, :2], z=line[:, 2], subtype=_BOUNDARY)


def _lines(segments: Floats) -> Shapes:
    return np.asarray(shapely.linestrings(segments[..., :2]))


class _Ground:
    """The height of the nearest outline of a strip."""

    def __init__(self, strips: Sequence[Strip]) -> None:
        outlines = [_outline(strip) for strip in strips]
        self._starts = np.concatenate([outline[:-1] for outline in outlines])
        self._ends = np.concatenate([outline[1:] for outline in outlines])
        self._tree = shapely.STRtree(_lines(np.stack([self._starts, self._ends], axis=1)))

    def under(self, points: Floats) -> Floats:
        """Return points [n, 2] with their heights."""
        nearest = self._tree.nearest(shapely.points(points))
        start = self._starts[nearest]
        move = self._ends[nearest] - start
        along = np.vecdot(points - start[:, :2], move[:, :2])
        share = along / np.maximum(np.vecdot(move[:, :2], move[:, :2]), 1e-12)
        return np.column_stack([points, start[:, 2] + share.clip(0, 1) * move[:, 2]])


def _clipped(segments: Floats, floor: float) -> Floats:
    """Return the parts of segments [n, 2, 3] that lie in the band above this floor."""
    z = segments[..., 2]
    segments = segments[(z.max(axis=1) >= floor) & (z.min(axis=1) < floor + _BAND)]
    z = segments[..., 2:]
    move = segments[:, 1:] - segments[:, :1]
    rise = move[..., 2:]
    shift = (z.clip(floor, floor + _BAND) - z) / np.where(rise == 0, 1, rise)
    return np.asarray(segments + shift * move)


def _chained(segments: Floats) -> Iterator[Floats]:
    """Yield polylines of the segments that follow one another."""
    is_first = np.arange(len(segments)) % _LONGEST_EDGE == 0
    is_first[1:] |= (segments[1:, 0] != segments[:-1, 1]).any(axis=1)
    for run in np.split(segments, np.flatnonzero(is_first))[1:]:
        yield np.vstack([run[:, 0], run[-1, 1]])
