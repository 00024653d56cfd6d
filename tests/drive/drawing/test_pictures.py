import gc
import weakref
from dataclasses import fields, replace

import numpy as np
import pytest

from worldbatch import view
from worldbatch.drive import drawing
from worldbatch.drive.drawing import streets
from worldbatch.drive.loading import load_scenes
from worldbatch.drive.readout import Agents
from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.drive.scene.roads import Road, RoadType

SIZE = (640, 360)


def street(turn=0.0, shift=(0.0, 0.0)):
    """One car that drives 40 m down the middle of a street 12 m wide."""

    def placed(points):
        cos, sin = np.cos(turn), np.sin(turn)
        return np.array(points) @ [[cos, sin], [-sin, cos]] + shift

    roads = [
        Road("edge", placed([(-90, -6), (90, -6)])),
        Road("edge", placed([(90, 6), (-90, 6)])),
        Road("crosswalk", placed([(28, -6), (32, -6), (32, 6), (28, 6)])),
    ]
    return Scene(position=[placed(np.linspace((-20, 0), (20, 0), 41))], roads=roads)


def at_start(scene, **changes):
    """Return a scene's objects on their first pose, all controlled unless changed."""
    count = len(scene.id)
    values = {field.name: 0 for field in fields(Agents)} | {
        "index": np.arange(count),
        "type": scene.type,
        "present": scene.valid[:, 0],
        "x": scene.position[:, 0, 0],
        "y": scene.position[:, 0, 1],
        "heading": scene.heading[:, 0],
        "length": scene.length,
        "width": scene.width,
        "goal_x": scene.goal[:, 0],
        "goal_y": scene.goal[:, 1],
        **dict.fromkeys(["collided", "off_road", "reached_goal"], False),
        **changes,
    }
    return Agents(**{name: np.full(count, value) for name, value in values.items()})


def frame_of(scene, **changes):
    return view.draw(drawing.picture(scene, at_start(scene, **changes)), SIZE)


def colour_at(frame, x, y):
    """Look up a point of the street, which is framed at eight pixels a metre."""
    return tuple(frame[int(180 - 8 * y), int(320 + 8 * x)])


STREET = street()


@pytest.mark.parametrize(
    ("changes", "colour"),
    [
        ({}, drawing.CONTROLLED[0]),
        ({"row": -1}, drawing.REPLAYED),
        ({"collided": True, "off_road": True}, drawing.COLLIDED),
        ({"off_road": True}, drawing.OFF_ROAD),
        ({"reached_goal": True}, drawing.ARRIVED),
        ({"type": ObjectType.PEDESTRIAN, "row": -1}, drawing.PEDESTRIAN),
        ({"type": ObjectType.CYCLIST, "row": -1}, drawing.CYCLIST),
    ],
)
def test_an_agents_colour_tells_its_state(changes, colour):
    assert colour_at(frame_of(STREET, **changes), -20, 0) == colour


def test_an_absent_agent_is_not_drawn_whatever_its_pose():
    empty = view.draw(drawing.scenery(STREET), SIZE)
    assert np.array_equal(frame_of(STREET, present=False), empty)
    assert np.array_equal(frame_of(STREET, present=False, x=np.nan), empty)


def test_the_windscreen_shows_the_heading():
    assert sum(colour_at(frame_of(STREET), -19.2, 0)) < sum(drawing.CONTROLLED[0]) / 2
    assert colour_at(frame_of(STREET, heading=np.pi), -19.2, 0) == drawing.CONTROLLED[0]


def test_only_a_controlled_agents_goal_is_shown():
    assert colour_at(frame_of(STREET), 20, 0.7) == drawing.CONTROLLED[0]
    assert colour_at(frame_of(STREET, row=-1), 20, 0.7) == streets.ASPHALT


def test_the_pavement_lies_between_the_edges():
    frame = frame_of(STREET)
    assert {colour_at(frame, 0, y) for y in np.linspace(-5.5, 5.5, 50)} == {streets.ASPHALT}
    assert {colour_at(frame, 0, y) for y in (-7, 7)} == {streets.SIDEWALK}
    assert {colour_at(frame, 0, y) for y in (-9, 9)} == {streets.GROUND}


@pytest.mark.parametrize("turn", [0.5, 1.2])
def test_a_turned_and_distant_scene_looks_the_same(turn):
    moved = frame_of(street(turn, shift=(4e5, -5e6)))
    assert np.abs(moved.astype(int) - frame_of(STREET)).mean() < 0.5


def test_the_camera_keeps_still_and_the_scenery_is_shared():
    agents = at_start(STREET)
    first, later = (
        drawing.picture(STREET, agents),
        drawing.picture(STREET, replace(agents, x=agents.x + 500)),
    )
    assert (first.camera, first.scenery) == (later.camera, later.scenery)


def test_drawing_does_not_keep_a_scene_alive():
    scene = street()
    frame_of(scene)
    watched = weakref.ref(scene)
    del scene
    gc.collect()
    assert watched() is None


ODD_ROADS = [
    Road(kind, points)
    for kind in RoadType
    for points in ([(1, 1)], [(1, 1)] * 3, [(0, 0), (9, 0), (0, 0)], [(0, 9), (1e7, 9)])
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "scene",
    [
        Scene(position=[]),
        Scene(position=[], roads=STREET.roads),
        Scene(position=[[(3, 4)]]),
        Scene(position=[[(3, 4)]], valid=False),
        Scene(position=[[(3, 4)]], roads=ODD_ROADS),
    ],
)
def test_a_bare_or_odd_scene_can_be_drawn(scene):
    assert frame_of(scene).shape == (360, 640, 3)


def test_a_real_scene_shows_its_cars_on_asphalt(data):
    (scene,) = load_scenes(data / "drive" / "examples", max_scenes=1)
    frame = frame_of(scene)
    assert (frame == streets.ASPHALT).all(axis=-1).mean() > 0.05
    assert (frame == drawing.CONTROLLED[0]).all(axis=-1).any()


def test_the_pavement_does_not_spill_where_one_edge_ends_early():
    roads = [Road("edge", [(-90, -6), (90, -6)]), Road("edge", [(0, 6), (-90, 6)])]
    frame = frame_of(Scene(position=STREET.position, roads=roads))
    assert colour_at(frame, -10, 4) == streets.ASPHALT
    assert colour_at(frame, 15, 12) == streets.GROUND


def test_each_infraction_of_a_controlled_car_is_marked():
    def colours(**changes):
        marks = drawing.picture(STREET, at_start(STREET, **changes)).marks
        return {tuple(colour[:3]) for colour in marks.colour}

    assert colours(collided=True, off_road=True) == {drawing.COLLIDED, drawing.OFF_ROAD}
    assert colours() == colours(collided=True, row=-1) == set()
