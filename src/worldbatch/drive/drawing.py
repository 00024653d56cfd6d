"""A driving world as shapes for `worldbatch.view`."""

import weakref
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from worldbatch.drive.agents import Agents, StopLines
from worldbatch.drive.fields import Flags, Floats
from worldbatch.drive.roads import RoadType
from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.view.shapes import Boxes, Discs, Lines, Picture, Polygons, Shape, TopDown

GROUND = (203, 221, 196)
SIDEWALK = (243, 242, 237)
DRIVEWAY = (222, 222, 217)
ASPHALT = (62, 69, 82)
KERB = (160, 166, 174)
LANE = (255, 255, 255, 18)
PAINT = (255, 255, 255, 150)
SPEED_BUMP = (240, 205, 110, 110)
STOP_SIGN = (176, 72, 72)
STOP_LINES = {
    "red": (239, 68, 68),
    "amber": (251, 191, 36),
    "green": (52, 211, 120),
    "dark": (110, 117, 130),
    "stop_sign": (226, 228, 232),
}

# Several cool colours, so that a car can be matched with its goal. Warm ones mean trouble.
CONTROLLED = ((56, 160, 255), (34, 211, 238), (150, 140, 255))
ARRIVED = (74, 222, 128)
COLLIDED = (250, 62, 62)
OFF_ROAD = (255, 146, 40)
RAN_LINE = (255, 225, 60)
REPLAYED = (143, 152, 168)
PEDESTRIAN = (253, 224, 71)
CYCLIST = (244, 134, 200)
GLASS = (16, 24, 40, 190)
RIM = (24, 30, 42)

LANE_WIDTH, SIDEWALK_WIDTH, WIDEST_ROAD = 4.4, 1.8, 48.0  # metres

ASPECT = 16 / 9
MIN_VIEW, MAX_VIEW = 80.0, 160.0  # metres across the frame; in a wider view cars are specks
MARGIN = 7.0  # metres kept in view round the traffic

_stills: weakref.WeakKeyDictionary[Scene, Picture] = weakref.WeakKeyDictionary()


def picture(
    scene: Scene,
    agents: Agents,
    caption: str = "",
    lines: StopLines | None = None,
    ran_line: Flags | None = None,
) -> Picture:
    """Return the picture of one world, given the agents and the stop lines of that world alone.

    `ran_line` marks the rows of the batch that have just run a red light or a stop sign.
    """
    agents = agents[agents.present]
    # Cars that matter go last, and so on top.
    agents = agents[np.lexsort((agents.collided | agents.off_road, agents.row >= 0))]
    shapes = [
        *([] if lines is None else _stop_lines(lines)),
        *_goals(agents[(agents.row >= 0) & ~agents.reached_goal]),
        *_vehicles(agents[agents.type != ObjectType.PEDESTRIAN]),
        *_pedestrians(agents[agents.type == ObjectType.PEDESTRIAN]),
    ]
    marks = _infractions(agents[agents.row >= 0], ran_line)
    return replace(scenery(scene), shapes=shapes, caption=caption, marks=marks)


def logs(scene: Scene) -> Picture:
    """Return a scene's first moment, with the way that each object goes from there."""
    index, start = np.arange(len(scene.id)), scene.position[:, 0]
    travels = np.linalg.norm(scene.goal - start, axis=1) >= 2
    columns: dict[str, Any] = {field.name: np.zeros(len(index), bool) for field in fields(Agents)}
    columns |= {name: getattr(scene, name) for name in ("type", "length", "width")}
    agents = replace(
        Agents(**columns),
        index=index,
        row=np.where(travels & (scene.type == ObjectType.VEHICLE), index, -1),
        present=scene.valid[:, 0],
        x=start[:, 0],
        y=start[:, 1],
        heading=scene.heading[:, 0],
        goal_x=scene.goal[:, 0],
        goal_y=scene.goal[:, 1],
    )
    shown = np.flatnonzero(travels & agents.present)
    ways = [
        Lines([scene.position[each, scene.valid[each]]], 0.2, (*colour, 170))
        for each, colour in zip(shown, _colours(agents[shown]), strict=True)
    ]
    first = picture(scene, agents, scene.name)
    return replace(first, shapes=[*ways, *first.shapes])


def scenery(scene: Scene) -> Picture:
    """Return the picture of a scene's empty streets, which is kept while the scene lives."""
    if scene not in _stills:
        _stills[scene] = Picture(scenery=_streets(scene), camera=_camera(scene), background=GROUND)
    return _stills[scene]


# Agents


def _goals(agents: Agents) -> list[Shape]:
    centre = np.column_stack([agents.goal_x, agents.goal_y])
    return [Discs(centre, 0.9, _own_colours(agents), hole=0.68)]


def _infractions(cars: Agents, ran_line: Flags | None) -> Discs:
    ran = np.zeros(len(cars), bool) if ran_line is None else ran_line[cars.row]
    kind, car = np.nonzero([cars.off_road, cars.collided, ran])
    colours = np.array([OFF_ROAD, COLLIDED, RAN_LINE])[kind]
    # Each kind has a size of its own, so that none covers another.
    return Discs(np.column_stack([cars.x, cars.y])[car], 2.2 + 0.4 * kind, colours, hole=0.88)


def _standing(centre: Floats, size: Floats, height: float) -> tuple[Floats, Floats]:
    """Return the centres and sizes of boxes that stand on the ground, for the browser's sake."""
    up = np.full(len(centre), height)
    return np.column_stack([centre, up / 2]), np.column_stack([size, up])


def _stop_lines(lines: StopLines) -> list[Shape]:
    colours = np.array([STOP_LINES[shows] for shows in lines.shows], np.float64).reshape(-1, 3)
    centre, size = np.column_stack([lines.x, lines.y]), np.tile((0.7, 3.0), (len(lines), 1))
    return [Boxes(*_standing(centre, size, 0.4), lines.heading, colours, rounding=0.3)]


def _vehicles(agents: Agents) -> list[Shape]:
    centre = np.column_stack([agents.x, agents.y])
    size = np.column_stack([agents.length, agents.width])
    ahead = np.column_stack([np.cos(agents.heading), np.sin(agents.heading)])
    # A lorry's windscreen is no deeper than a car's, and no farther from the front.
    cab = np.minimum(agents.length, 2.4 * agents.width)
    windscreen = centre + ahead * (agents.length / 2 - 0.33 * cab)[:, None]
    glass = np.column_stack([0.18 * cab, 0.78 * agents.width])
    return [
        Boxes(*_standing(centre, size, 1.3), agents.heading, _colours(agents), rounding=0.55),
        Boxes(*_standing(windscreen, glass, 1.4), agents.heading, GLASS, rounding=0.6),
    ]


def _pedestrians(agents: Agents) -> list[Shape]:
    centre = np.column_stack([agents.x, agents.y])
    body = _standing(centre, np.full(centre.shape, 0.92), 1.7)
    return [Discs(centre, 0.6, RIM), Boxes(*body, agents.heading, _colours(agents), rounding=1)]


def _own_colours(agents: Agents) -> Floats:
    colours: Floats = np.array(CONTROLLED, np.float64)[agents.index % len(CONTROLLED)]
    return colours


def _colours(agents: Agents) -> Floats:
    controlled = agents.row >= 0
    colours = _own_colours(agents)
    colours[~controlled] = REPLAYED
    colours[agents.type == ObjectType.PEDESTRIAN] = PEDESTRIAN
    colours[agents.type == ObjectType.CYCLIST] = CYCLIST
    colours[controlled & agents.reached_goal] = ARRIVED
    colours[controlled & agents.off_road] = OFF_ROAD
    colours[controlled & agents.collided] = COLLIDED
    return colours


# Streets


def _streets(scene: Scene) -> list[Shape]:
    roads: dict[RoadType, list[Floats]] = {kind: [] for kind in RoadType}
    for road in scene.roads:
        roads[road.type].append(road.points)
    lanes = roads[RoadType.LANE]
    edges = [_resampled(edge, 0.5) for edge in roads[RoadType.EDGE]]
    signs = [points[0] for points in roads[RoadType.STOP_SIGN]]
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
    ]


def _pavement(edges: list[Floats]) -> Iterator[Floats]:
    """Yield overlapping discs that cover the road.

    Maps are cropped and their edges have gaps, so there is no outline to fill. But the road lies
    left of each edge, and so does the largest disc that touches the edge there and crosses none.
    """
    edges = [edge for edge in edges if len(edge) > 1]
    if not edges:
        return
    kerbs, loose_ends = np.concatenate(edges), _loose_ends(edges)
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    for edge in edges:
        normals = _left_normals(edge)
        for first in range(0, len(edge), 64):  # a short piece has few kerbs near it
            points, left = edge[first : first + 64 : 2], normals[first : first + 64 : 2]
            width = _largest_diameters(points, left, kerbs)
            # A disc that only a loose end stops, or nothing, would spill out where the map ends.
            spills = width >= _largest_diameters(points, left, loose_ends)
            width[spills] = np.minimum(width[spills], LANE_WIDTH)
            yield from points[:, None] + width[:, None, None] / 2 * (left[:, None] + circle)


def _largest_diameters(points: Floats, left: Floats, obstacles: Floats) -> Floats:
    """Grow a disc leftwards from each point until it meets an obstacle or is wider than a road."""
    low, high = points.min(axis=0) - WIDEST_ROAD, points.max(axis=0) + WIDEST_ROAD
    near = obstacles[((low < obstacles) & (obstacles < high)).all(axis=1)]
    x, y = near.T[:, None] - points.T[..., None]
    across = x * left[:, :1] + y * left[:, 1:]
    slack = 0.05  # lets a disc ignore the jitter of its own edge
    diameters = np.where(across > slack, (x**2 + y**2) / np.maximum(across, slack), np.inf)
    largest: Floats = diameters.min(axis=1, initial=WIDEST_ROAD)
    return largest


def _loose_ends(edges: list[Floats]) -> Floats:
    """Return the ends of edges at which no edge carries on."""
    starts, ends = np.array([edge[0] for edge in edges]), np.array([edge[-1] for edge in edges])
    joined = np.linalg.norm(starts[:, None] - ends, axis=-1) < 1.0
    return np.concatenate([starts[~joined.any(axis=1)], ends[~joined.any(axis=0)]])


def _zebra(outline: Floats) -> Iterator[Floats]:
    """Yield the stripes of a crosswalk, which follow each other along its longest side."""
    start, side = outline, np.roll(outline, -1, axis=0) - outline
    lengths = np.linalg.norm(side, axis=1)
    # Some maps call a whole car park a crosswalk, and its stripes would hide the traffic.
    if not 0 < lengths.max() < 2 * WIDEST_ROAD or lengths.min() > 3 * LANE_WIDTH:
        return
    along = side[lengths.argmax()] / lengths.max()
    begin, end = start @ along, (start + side) @ along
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


# Framing


def _camera(scene: Scene) -> TopDown:
    """Frame the traffic, with its streets level and upright."""
    moving = scene.valid & (np.linalg.norm(scene.velocity, axis=-1) > 0.5)
    driving = moving & (scene.type == ObjectType.VEHICLE)[:, None]
    from_start = driving & scene.valid[:, :1]  # the vehicles that can be controlled
    shown = next((mask for mask in (from_start, driving, moving, scene.valid) if mask.any()), None)
    if shown is None:
        points = np.concatenate([np.empty((0, 2)), *(road.points for road in scene.roads)])
        return _framed(points if len(points) else np.zeros((1, 2)), 0.0)[1]
    # Four times a heading is the same both ways along a street and along those that cross it.
    grid = float(np.angle(np.exp(4j * scene.heading[shown]).sum())) / 4
    choices = [_framed(scene.position[shown], heading) for heading in (grid, grid + np.pi / 2)]
    return max(choices, key=lambda choice: (round(choice[0], 2), -choice[1].size[0]))[1]


def _framed(points: Floats, heading: float) -> tuple[float, TopDown]:
    """Return the share of the points that a camera with this heading can hold, and the camera."""
    turn = np.array([[np.cos(heading), -np.sin(heading)], [np.sin(heading), np.cos(heading)]])
    held = points @ turn
    for axis, span in enumerate((MAX_VIEW, MAX_VIEW / ASPECT)):
        held = held[_busiest(held[:, axis], span - 2 * MARGIN)]
    low, high = held.min(axis=0) - MARGIN, held.max(axis=0) + MARGIN
    width = max(MIN_VIEW, *((high - low) * (1, ASPECT)))
    size = np.array([width, width / ASPECT])
    # A lone car up a side street must not push the rest of the traffic to the frame's border.
    bulk = np.median(held, axis=0)
    centre = np.clip((low + high) / 2, bulk - 0.25 * size, bulk + 0.25 * size)
    return len(held) / len(points), TopDown(tuple(turn @ centre), tuple(size), heading)


def _busiest(values: Floats, span: float) -> Flags:
    """Mark the values inside the interval of this length that holds the most."""
    starts = np.sort(values)
    counts = np.searchsorted(starts, starts + span, side="right") - np.arange(len(starts))
    start = starts[counts.argmax()]
    inside: Flags = (start <= values) & (values <= start + span)
    return inside
