"""A driving world as shapes for `worldbatch.view`."""

import weakref
from dataclasses import fields, replace
from typing import Any

import numpy as np

from worldbatch.drive.drawing import framing, streets
from worldbatch.drive.readout import Agents, StopLines
from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.drive.scene.fields import Flags, Floats
from worldbatch.view.frames import notebook_png
from worldbatch.view.shapes import Boxes, Discs, LegendEntry, Lines, Picture, Shape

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

LEGEND = (
    LegendEntry("Controlled car", CONTROLLED),
    LegendEntry("Its goal", CONTROLLED, "ring"),
    LegendEntry("At its goal", ARRIVED),
    LegendEntry("Touching an object", COLLIDED),
    LegendEntry("Touching a road edge", OFF_ROAD),
    LegendEntry("Other traffic", REPLAYED),
    LegendEntry("Pedestrian", PEDESTRIAN, "dot"),
    LegendEntry("Cyclist", CYCLIST),
    LegendEntry(
        "Traffic light", [STOP_LINES[light] for light in ("red", "amber", "green")], "line"
    ),
    LegendEntry("Stop sign's line", STOP_LINES["stop_sign"], "line"),
    LegendEntry("Collided here", COLLIDED, "ring"),
    LegendEntry("Touched a road edge here", OFF_ROAD, "ring"),
    LegendEntry("Ran a light or stop sign here", RAN_LINE, "ring"),
)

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
    return replace(scenery(scene), shapes=shapes, caption=caption, marks=marks, legend=LEGEND)


def logs(scene: Scene) -> Picture:
    """Return a scene's first moment, with the way that each object goes from there."""
    index = np.arange(len(scene.id))
    start = scene.position[:, 0]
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


def scene_png(scene: Scene) -> bytes | None:
    """Return what a notebook shows for a scene, or None without the extra `view`."""
    return notebook_png(logs(scene))


def scenery(scene: Scene) -> Picture:
    """Return the picture of a scene's empty streets, which is kept while the scene lives."""
    if scene not in _stills:
        _stills[scene] = Picture(
            scenery=streets.shapes(scene), camera=framing.camera(scene), background=streets.GROUND
        )
    return _stills[scene]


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
    centre = np.column_stack([lines.x, lines.y])
    size = np.tile((0.7, 3.0), (len(lines), 1))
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
