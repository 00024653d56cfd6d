"""What an environment hands over to be drawn: shapes, cameras and pictures.

Shapes come in batches, in the world's own unit, with z up. A point or a size may leave out z,
which is then 0. A colour is red, green, blue and optionally opacity, each from 0 to 255. Where a
field has an entry for each item, a single value holds for all. Shapes keep read-only copies of
their arrays, so a picture stays true while its world moves on.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldbatch.util.checks import real_array
from worldbatch.util.errors import InputError, unknown

Floats = NDArray[np.float64]
Colour = tuple[int, ...]
Symbol = Literal["box", "outline", "ring", "line", "dot"]

# A unit box.
CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
# Each face's corners, anticlockwise as seen from outside.
FACES = np.array(
    [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
)
TRIANGLES = np.concatenate([FACES[:, [0, 1, 2]], FACES[:, [0, 2, 3]]])
EDGES = np.array(
    [(corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if ~corner & bit]
)
EDGE_SHADE = 0.45  # an edge's colour as a share of its box's

_MAX_MARKS = 256  # in a `Trail`, beyond which the oldest go
_BLUE = (56, 140, 245)
_SLATE = (70, 78, 92)


@dataclass(frozen=True, eq=False, init=False)
class Boxes:
    """Upright boxes, each turned about the vertical."""

    centre: Floats  # [boxes, 3]
    size: Floats  # [boxes, 3]: along the heading, across it, and up
    heading: Floats  # [boxes], radians anticlockwise from x
    colour: Floats  # [boxes, 4]
    rounding: float  # of the upright edges, from 0 (sharp) to 1 (semicircular ends)

    def __init__(
        self,
        centre: ArrayLike,
        size: ArrayLike,
        heading: ArrayLike = 0.0,
        colour: ArrayLike = _BLUE,
        rounding: float = 0.0,
    ) -> None:
        centre = _points("centre", centre)
        vars(self).update(
            centre=centre,
            size=_each("size", _points("size", size), (len(centre), 3)),
            heading=_each("heading", heading, (len(centre),)),
            colour=_each("colour", _colours(colour), (len(centre), 4)),
            rounding=float(_each("rounding", rounding, ()).clip(0, 1)),
        )


@dataclass(frozen=True, eq=False, init=False)
class Discs:
    """Level discs, or rings."""

    centre: Floats  # [discs, 3]
    radius: Floats  # [discs]
    colour: Floats  # [discs, 4]
    hole: float  # as a share of the radius

    def __init__(
        self, centre: ArrayLike, radius: ArrayLike, colour: ArrayLike = _BLUE, hole: float = 0.0
    ) -> None:
        centre = _points("centre", centre)
        vars(self).update(
            centre=centre,
            radius=_each("radius", radius, (len(centre),)),
            colour=_each("colour", _colours(colour), (len(centre), 4)),
            hole=float(_each("hole", hole, ()).clip(0, 1)),
        )


@dataclass(frozen=True, eq=False, init=False)
class Lines:
    """Polylines of one width and colour, with round ends. Overlaps are painted once."""

    paths: tuple[Floats, ...]  # each [points, 3]
    width: float
    colour: Floats  # [4]

    def __init__(
        self, paths: Iterable[ArrayLike], width: float, colour: ArrayLike = _SLATE
    ) -> None:
        vars(self).update(
            paths=_paths("paths", paths),
            width=float(_each("width", width, ())),
            colour=_each("colour", _colours(colour), (1, 4))[0],
        )


@dataclass(frozen=True, eq=False, init=False)
class Polygons:
    """Filled polygons of one colour. Overlaps are painted once."""

    outlines: tuple[Floats, ...]  # each [corners, 3]
    colour: Floats  # [4]

    def __init__(self, outlines: Iterable[ArrayLike], colour: ArrayLike = _SLATE) -> None:
        vars(self).update(
            outlines=_paths("outlines", outlines),
            colour=_each("colour", _colours(colour), (1, 4))[0],
        )


@dataclass(frozen=True, eq=False, init=False)
class Mesh:
    """Opaque triangles, each anticlockwise as seen from outside. A `Solid` places them."""

    points: Floats  # [points, 3]
    triangles: NDArray[np.int64]  # [triangles, 3]
    colour: Floats  # [triangles, 4]

    def __init__(self, points: ArrayLike, triangles: ArrayLike, colour: ArrayLike = _BLUE) -> None:
        points = _points("points", points)
        triangles = _points("triangles", triangles).astype(int)
        if ((triangles < 0) | (triangles >= len(points))).any():
            raise InputError(f"triangles must hold indices below {len(points)}")
        colour = _each("colour", _colours(colour), (len(triangles), 4))
        vars(self).update(points=points, triangles=triangles, colour=colour)

    @classmethod
    def joined(cls, meshes: Iterable["Mesh"]) -> "Mesh":
        points, triangles, colours = zip(
            *((m.points, m.triangles, m.colour) for m in meshes), strict=True
        )
        firsts = np.cumsum([0, *map(len, points)])
        shifted = [each + first for each, first in zip(triangles, firsts, strict=False)]
        return cls(np.concatenate(points), np.concatenate(shifted), np.concatenate(colours))


@dataclass(frozen=True, eq=False, init=False)
class Solid:
    """A mesh in some pose. Those that follow each other in a picture hide and shade each other."""

    mesh: Mesh
    position: Floats  # [3]
    orientation: Floats  # [4], a unit quaternion with w first

    def __init__(
        self, mesh: Mesh, position: ArrayLike = 0.0, orientation: ArrayLike = (1, 0, 0, 0)
    ) -> None:
        vars(self).update(
            mesh=mesh,
            position=_each("position", position, (3,)),
            orientation=_each("orientation", orientation, (4,)),
        )

    @property
    def points(self) -> Floats:
        w, x, y, z = self.orientation
        cross = np.array([[0, z, -y], [-z, 0, x], [y, -x, 0]])
        placed: Floats = self.mesh.points @ (np.eye(3) + 2 * (w * cross + cross @ cross))
        return placed + self.position


Shape = Boxes | Discs | Lines | Polygons | Solid


@dataclass(frozen=True)
class TopDown:
    """A camera that looks straight down on a rectangle, and on more if the frame's shape asks."""

    centre: tuple[float, float]
    size: tuple[float, float]  # from left to right, and from bottom to top
    heading: float = 0.0  # the direction that points right, in radians anticlockwise from x

    def __post_init__(self) -> None:
        # Tuples, whatever was given, because the camera is a key of the scenery's cache.
        vars(self).update(
            centre=tuple(_each("centre", self.centre, (2,)).tolist()),
            size=tuple(_each("size", self.size, (2,)).tolist()),
            heading=float(_each("heading", self.heading, ())),
        )
        if min(self.size) <= 0:
            raise InputError(f"a camera's size must be positive, not {self.size}")


@dataclass(frozen=True)
class Oblique:
    """An orthographic camera that looks at a point from a slant.

    Boxes that follow each other in a picture hide each other by their depth, and have sharp edges.
    """

    centre: tuple[float, float, float]
    size: tuple[float, float]  # what it takes in at least: from left to right, and bottom to top
    azimuth: float = 1.0  # where the camera stands, in radians anticlockwise from x
    elevation: float = 0.5  # in radians above the horizon

    def __post_init__(self) -> None:
        vars(self).update(
            centre=tuple(_each("centre", self.centre, (3,)).tolist()),
            size=tuple(_each("size", self.size, (2,)).tolist()),
            azimuth=float(_each("azimuth", self.azimuth, ())),
            elevation=float(_each("elevation", self.elevation, ())),
        )
        if min(self.size) <= 0:
            raise InputError(f"a camera's size must be positive, not {self.size}")

    @property
    def axes(self) -> Floats:
        """The directions that point right, up and at the camera, as rows."""
        level = np.array([np.cos(self.azimuth), np.sin(self.azimuth), 0])
        right = np.array([-level[1], level[0], 0])
        back = np.cos(self.elevation) * level + (0, 0, np.sin(self.elevation))
        return np.array([right, np.cross(back, right), back])


Camera = TopDown | Oblique


@dataclass(frozen=True, init=False)
class LegendEntry:
    """What a symbol means, in one colour or several."""

    label: str
    colours: tuple[Colour, ...]
    symbol: Symbol

    def __init__(self, label: str, colours: ArrayLike, symbol: Symbol = "box") -> None:
        if symbol not in get_args(Symbol):
            raise unknown("symbol", symbol, get_args(Symbol))
        levels = _colours(colours)[:, :3].astype(int).tolist()
        vars(self).update(label=str(label), colours=tuple(map(tuple, levels)), symbol=symbol)


@dataclass(frozen=True, eq=False)
class Picture:
    """One moment of one world. Later shapes cover earlier ones.

    Attributes:
        shapes: What moves.
        scenery: What lies beneath and stays. Hand over the same objects in every picture, and
            they are painted only once.
        camera: By default it takes in the scenery, or else the shapes.
        marks: Where something has just happened. They lie on the scenery, and a `Trail` keeps them.
        legend: What the colours mean. Replays and the live viewer list it beside the picture.
    """

    shapes: Sequence[Shape] = ()
    scenery: Sequence[Shape] = ()
    camera: Camera | None = None
    caption: str = ""
    background: Colour = (244, 245, 247)
    marks: Discs | None = None
    legend: Sequence[LegendEntry] = ()

    @property
    def moving(self) -> Sequence[Shape]:
        """All that lies on the scenery, in its order."""
        return self.shapes if self.marks is None else (self.marks, *self.shapes)

    def __post_init__(self) -> None:
        if not isinstance(self.marks, Discs | None):
            raise InputError(f"marks must be Discs, not {type(self.marks).__name__}")
        legend = tuple(self.legend) if isinstance(self.legend, Iterable) else (self.legend,)
        if not all(isinstance(entry, LegendEntry) for entry in legend):
            raise InputError(f"legend is {self.legend!r:.80}; expected a list of LegendEntry")
        vars(self).update(
            legend=legend,
            shapes=_shapes("shapes", self.shapes),
            scenery=_shapes("scenery", self.scenery),
            background=tuple(int(level) for level in _colours(self.background)[0, :3]),
        )


class Trail:
    """Keeps the marks of one episode's pictures, so that a video shows where things happened."""

    def __init__(self) -> None:
        self._marks: Discs | None = None

    def extend(self, picture: Picture) -> Picture:
        """Return a picture with the marks so far. One that overlaps its like adds nothing."""
        old = self._marks
        new = picture.marks
        if old is None:
            self._marks = new
        elif new is not None:
            gaps = np.linalg.norm(new.centre[:, None] - old.centre, axis=-1) - old.radius
            alike = (new.colour[:, None] == old.colour).all(axis=-1)
            fresh = ~(alike & (gaps <= new.radius[:, None])).any(axis=1)
            if fresh.any():
                pairs = (old.centre, new.centre), (old.radius, new.radius), (old.colour, new.colour)
                centre, radius, colour = (
                    np.concatenate([a, b[fresh]])[-_MAX_MARKS:] for a, b in pairs
                )
                self._marks = Discs(centre, radius, colour, new.hole)
        return replace(picture, marks=self._marks)


def box_corners(boxes: Boxes) -> Floats:
    """Return [boxes, 8, 3], in the order of `CORNERS`."""
    x, y, z = np.moveaxis(CORNERS * boxes.size[:, None], -1, 0)
    cos = np.cos(boxes.heading)[:, None]
    sin = np.sin(boxes.heading)[:, None]
    turned: Floats = np.stack([x * cos - y * sin, x * sin + y * cos, z], axis=-1)
    return turned + boxes.centre[:, None]


def _shapes(field: str, value: object) -> tuple[Shape, ...]:
    shapes = tuple(value) if isinstance(value, Iterable) else (value,)
    for shape in shapes:
        if not isinstance(shape, Shape):
            kind = type(shape).__name__
            raise InputError(
                f"{field} must hold Boxes, Discs, Lines, Polygons or a Solid, not {kind}"
            )
    return shapes


def _paths(field: str, paths: Iterable[ArrayLike]) -> tuple[Floats, ...]:
    return tuple(points for path in paths if len(points := _points(field, path)))


def _points(field: str, value: ArrayLike) -> Floats:
    return _rows(field, value, columns=3, last=0.0)


def _colours(value: ArrayLike) -> Floats:
    colours = _rows("colour", value, columns=4, last=255.0)
    if ((colours < 0) | (colours > 255)).any():
        raise InputError("colour must lie between 0 and 255")
    return colours


def _rows(field: str, value: ArrayLike, columns: int, last: float) -> Floats:
    """Return a table of one row or many, whose last column may have been left out."""
    given = _numbers(field, value)
    given = np.atleast_2d(given) if given.size else np.empty((0, columns))
    if given.ndim != 2 or given.shape[1] not in (columns - 1, columns):
        expected = f"rows of {columns - 1} or {columns} numbers"
        raise InputError(f"{field} has shape {list(np.shape(value))}; expected {expected}")
    rows = np.full((len(given), columns), last)
    rows[:, : given.shape[1]] = given
    rows.setflags(write=False)
    return rows


def _each(field: str, value: ArrayLike, shape: tuple[int, ...]) -> Floats:
    numbers = _numbers(field, value)
    try:
        return np.broadcast_to(numbers, shape)
    except ValueError:
        message = f"{field} has shape {list(numbers.shape)}; expected {list(shape)}"
        raise InputError(message) from None


def _numbers(field: str, value: ArrayLike) -> Floats:
    numbers = real_array(field, value).astype(np.float64)
    if not np.isfinite(numbers).all():
        raise InputError(f"{field} must be finite")
    return numbers
