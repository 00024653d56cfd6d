import copy
import dataclasses
import pickle
import weakref

import numpy as np
import pytest

from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.drive.scene.roads import Road, RoadType
from worldbatch.util.errors import InputError

NORTHWARDS = [[(0, 0), (0, 1), (0, 2)]]


def test_positions_alone_make_a_scene():
    scene = Scene(position=NORTHWARDS)
    np.testing.assert_allclose(scene.velocity, [[(0, 10)] * 3])
    np.testing.assert_allclose(scene.heading, np.pi / 2)
    assert scene.goal.tolist() == [[0, 2]]
    assert scene.valid.all()
    assert (scene.type.tolist(), scene.id.tolist(), scene.sdc) == ([ObjectType.VEHICLE], [0], -1)


def test_an_object_at_rest_faces_the_way_that_it_moves():
    scene = Scene(position=[[(0, 0)] * 3 + [(0, 1)] * 3 + [(-1, 1)] * 3])
    np.testing.assert_allclose(scene.heading[0, [0, 4, 8]], [np.pi / 2, np.pi / 2, np.pi])


def test_invalid_entries_become_zeros_and_feed_no_default():
    scene = Scene(position=[[(5, 0), (6, 0), (np.nan, -1e4)]], valid=[[1, 1, 0]])
    assert scene.position[0, 2].tolist() == [0, 0]
    np.testing.assert_allclose(scene.velocity[0], [(10, 0), (10, 0), (0, 0)])
    assert scene.goal.tolist() == [[6, 0]]


def test_an_object_that_is_never_seen_may_have_any_size_and_goal():
    scene = Scene(position=NORTHWARDS, valid=False, length=0, width=-1, goal=[(np.nan, 0)])
    assert min(scene.length[0], scene.width[0]) > 0
    assert np.isfinite(scene.goal).all()


def test_headings_are_wrapped():
    scene = Scene(position=NORTHWARDS, heading=[[0.5, 0.5 + 4 * np.pi, -4.0]])
    np.testing.assert_allclose(scene.heading, [[0.5, 0.5, 2 * np.pi - 4]])


def test_types_are_taken_by_name_or_value_and_set_the_default_size():
    scene = Scene(position=NORTHWARDS * 3, type=["Pedestrian", 3, ObjectType.VEHICLE])
    assert scene.type.tolist() == [2, 3, 1]
    assert scene.length[0] < scene.length[1] < scene.length[2]
    assert Road("stop_sign", [(1, 2)]).type is RoadType.STOP_SIGN


@pytest.mark.parametrize("position", [[], np.zeros((0, 91, 2))])
def test_a_scene_may_be_empty(position):
    scene = Scene(position=position)
    assert scene.position[:, 0].shape == scene.goal.shape == (0, 2)


def test_a_scene_keeps_its_own_copies():
    position = np.array(NORTHWARDS, dtype=float)
    scene = Scene(position=position, valid=[[True, False, True]])
    assert position[0, 1, 1] == 1
    position[:] = 9
    assert scene.position[0, 2, 1] == 2


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, dataclasses.replace, lambda it: pickle.loads(pickle.dumps(it))]
)
def test_a_duplicate_is_equal_and_as_frozen(duplicate):
    scene = duplicate(Scene(position=NORTHWARDS, roads=[Road("edge", [(0, 0), (1, 0)])]))
    assert scene.position.tolist() == [[[0, 0], [0, 1], [0, 2]]]
    assert not scene.position.flags.writeable
    assert not scene.roads[0].points.flags.writeable
    with pytest.raises(dataclasses.FrozenInstanceError):
        scene.name = "other"


def test_scenes_can_key_a_weak_cache():
    scene = Scene(position=NORTHWARDS)
    cache = weakref.WeakKeyDictionary({scene: 1})
    assert Scene(position=NORTHWARDS) not in cache
    del scene
    assert not cache


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("position", [[(0, 0), (np.nan, 0), (0, 0)]]),
        ("position", [[(0, 0), (1e30, 0), (0, 0)]]),
        ("position", [[(0, 0), (-1e4, -1e4), (0, 0)]]),
        ("position", [[(0, 0)], [(0, 0), (1, 1)]]),
        ("position", [(0, 0), (1, 1)]),
        ("position", np.zeros((1, 0, 2))),
        ("position", "here"),
        ("position", None),
        ("heading", [[0, 0]]),
        ("heading", [[0, np.inf, 0]]),
        ("velocity", np.full((1, 3, 2), 1e4)),
        ("valid", [[1, 2, 0]]),
        ("length", -1),
        ("length", [4, 4]),
        ("width", np.nan),
        ("type", "lorry"),
        ("type", 0),
        ("id", [1.5]),
        ("goal", [(np.inf, 0)]),
        ("expert", "yes"),
        ("sdc", 1),
        ("roads", [[(0, 0), (1, 1)]]),
    ],
)
def test_a_bad_field_is_named_with_its_scene(field, value):
    with pytest.raises(InputError, match=f"'mine'.*{field}"):
        Scene(**{"name": "mine", "position": NORTHWARDS, field: value})


@pytest.mark.parametrize(
    ("kind", "points"),
    [("egde", [(0, 0)]), ("edge", []), ("edge", [0, 1]), ("edge", [(0, np.nan)])],
)
def test_a_bad_road_is_refused(kind, points):
    with pytest.raises(InputError, match="road"):
        Road(kind, points)
