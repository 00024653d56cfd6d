"""What one car observes, decoded from its observation and laid on the world as shapes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.core.layout import Layout, Part
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.readout import Agents
from worldbatch.drive.scene.fields import Floats
from worldbatch.drive.stages import signals
from worldbatch.drive.stages.sensors import lidar, raster
from worldbatch.drive.stages.sensors.encodings import CLOSENESS, PLAIN
from worldbatch.view.shapes import Discs, LegendEntry, Lines, Shape

Points: TypeAlias = NDArray[np.complex128]  # x + iy, in metres
Columns: TypeAlias = Mapping[str, Floats]  # each feature's value in the slots that are filled

OBSERVER = (255, 255, 255)
SEEN_OBJECT = (255, 255, 255)
SEEN_LANE = (94, 234, 212)
SEEN_EDGE = (232, 80, 240)
LIDAR_HIT = (190, 242, 60)

_GAP = 0.4  # metres between a box and the outline round it
_OUTLINE = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j, 1 + 1j])


def shapes(
    car: Agents, obs: NDArray[Any], layout: Layout, options: DriveOptions, mirrored: bool
) -> list[Shape]:
    """Return what a row's `obs` says of the world. `car` holds the row's car alone.

    Only the observation is read, so whatever dropout or occlusion takes from it is missing here.
    """
    here = complex(car.x[0], car.y[0])
    facing = np.exp(1j * car.heading[0])

    def placed(points: Points) -> Floats:
        turned = (points.conj() if mirrored else points) * facing + here
        return np.stack([turned.real, turned.imag], axis=-1)

    own = _outlines(np.zeros(1, complex), np.ones(1, complex), car.length, car.width)
    goal = np.column_stack([car.goal_x, car.goal_y])
    parts = layout.split(obs.astype(np.float64))
    return [
        *(shape for part in layout for shape in _part(part, parts[part.name], options, placed)),
        Lines(placed(own), 0.7, OBSERVER),
        Discs(goal, 1.5, OBSERVER, hole=0.75),
    ]


def legend(layout: Layout) -> Iterator[LegendEntry]:
    """Yield the entries for what `shapes` draws of this layout."""
    yield LegendEntry("Observing car (thick outline)", OBSERVER, "outline")
    yield LegendEntry("Observing car's goal", OBSERVER, "ring")
    for part in layout:
        if part.features in _PARTNERS:
            yield LegendEntry("Object that it observes", SEEN_OBJECT, "outline")
        elif part.features in _ROADS and part.name == "edges":
            yield LegendEntry("Road edge that it observes", SEEN_EDGE, "line")
        elif part.features in _ROADS:
            yield LegendEntry("Lane that it observes", SEEN_LANE, "line")
        elif part.features == signals.SIGNAL:
            yield LegendEntry("Stop line that it observes", SEEN_OBJECT, "outline")
        elif part.features == lidar.LIDAR:
            yield LegendEntry("Where its lidar hits", LIDAR_HIT, "dot")
        elif part.features == raster.RASTER:
            yield LegendEntry("What its raster covers", LIDAR_HIT, "outline")


def _part(
    part: Part, values: Floats, options: DriveOptions, placed: Callable[[Points], Floats]
) -> Iterator[Shape]:
    if part.kind == "slots":
        values = values[:, values.any(axis=0)]
    columns = dict(zip((feature.name for feature in part.features), values, strict=True))
    if part.features in _PARTNERS:
        outlines = _PARTNERS[part.features](columns)
        links = np.outer(outlines[:, :4].mean(axis=1), (0, 1))
        yield Lines(placed(links), 0.12, (*SEEN_OBJECT, 130))
        yield Lines(placed(outlines), 0.22, SEEN_OBJECT)
    elif part.features in _ROADS:
        colour = SEEN_EDGE if part.name == "edges" else SEEN_LANE
        yield Lines(placed(_ROADS[part.features](columns)), 0.36, colour)
    elif part.features == signals.SIGNAL:
        centre = 50 * _point(columns, "x", "y")
        direction = _point(columns, "cos", "sin")
        yield Lines(placed(_outlines(centre, direction, 0.7, 3.0)), 0.22, SEEN_OBJECT)
    elif part.features == lidar.LIDAR:
        cos, sin = lidar.ray_directions(options.lidar_rays, options.lidar_field)
        reach = columns["distance"][0]
        hits = options.lidar_range * reach * (cos + 1j * sin)
        yield Discs(placed(hits[reach < 1]), 0.35, LIDAR_HIT)
    elif part.features == raster.RASTER:
        yield Lines([placed(options.raster_range * _OUTLINE)], 0.22, LIDAR_HIT)


def _point(columns: Columns, x: str, y: str) -> Points:
    return columns[x] + 1j * columns[y]


def _outlines(
    centre: Points, direction: Points, length: Floats | float, width: Floats | float
) -> Points:
    along = np.outer(length / 2 + _GAP, _OUTLINE.real)
    across = np.outer(width / 2 + _GAP, _OUTLINE.imag)
    outlines: Points = centre[:, None] + direction[:, None] * (along + 1j * across)
    return outlines


def _unfaded(columns: Columns) -> tuple[Points, Columns]:
    """Return where each slot lies, and its features without the weight of its closeness."""
    close = columns["closeness"]
    columns = {name: values / close for name, values in columns.items()}
    return (8 / close - 4) * _point(columns, "bearing_cos", "bearing_sin"), columns


def _close_partners(columns: Columns) -> Points:
    centre, columns = _unfaded(columns)
    direction = _point(columns, "cos", "sin")
    return _outlines(centre, direction, 5 * columns["length"], 2 * columns["width"])


def _close_roads(columns: Columns) -> Points:
    nearest, columns = _unfaded(columns)
    reach = 20 * np.column_stack([-columns["backward"], columns["onward"]])
    ends: Points = nearest[:, None] + _point(columns, "cos", "sin")[:, None] * reach
    return ends


def _plain_partners(columns: Columns) -> Points:
    centre = 50 * _point(columns, "x", "y")
    direction = _point(columns, "cos", "sin")
    return _outlines(centre, direction, 30 * columns["length"], 15 * columns["width"])


def _plain_roads(columns: Columns) -> Points:
    half = 50 * columns["length"] * _point(columns, "cos", "sin")
    ends: Points = 50 * _point(columns, "x", "y")[:, None] + np.outer(half, (-1, 1))
    return ends


# By a part's features, what turns its slots into polylines in the car's frame.
_PARTNERS = {CLOSENESS.partner_features: _close_partners, PLAIN.partner_features: _plain_partners}
_ROADS = {CLOSENESS.road_features: _close_roads, PLAIN.road_features: _plain_roads}
