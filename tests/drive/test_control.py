"""Who gets a row, what follows a goal, and what a user may set between steps."""

import numpy as np
import pytest

import worldbatch as wb
from tests.drive.scenes import coast, convoy, moved, started, straight
from worldbatch.drive import Road, Scene

CROWD = straight(
    *[(0, 10 * index, 0, speed) for index, speed in enumerate([9, 9, 1, 4, 0, 9])],
    type=["vehicle", "vehicle", "pedestrian", "cyclist", "vehicle", "vehicle"],
    id=[10, 11, 12, 13, 14, 15],
    expert=np.arange(6) == 1,
    to_predict=np.isin(np.arange(6), [1, 2]),
    sdc=5,
    roads=[Road("edge", [(4, 15), (4, 35)])],
)


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ({}, [10, 15]),
        ({"controlled": "all"}, [10, 12, 13, 15]),
        ({"controlled": "tracks_to_predict"}, [11, 12]),
        ({"controlled": "sdc"}, [15]),
        ({"controlled": "all", "policy_share": 0.5}, [10, 13]),
        ({"drivers": {10: "log", 13: "policy"}}, [13, 15]),
        ({"drivers": ["10=log", "13=policy"]}, [13, 15]),
        ({"drivers": lambda scene: {scene.id[scene.sdc]: "log"}}, [10]),
    ],
)
def test_rows_go_to_those_who_were_asked_for(options, ids):
    agents = started(CROWD, **options).agents()
    assert agents.id[agents.row >= 0].tolist() == ids
    assert agents.id[agents.driver == "policy"].tolist() == ids


@pytest.mark.parametrize(
    ("drivers", "message"),
    [({1: "idn"}, "mean 'idm'"), (3, "expected a dict"), ("x=log", "expected a dict")],
)
def test_wrong_drivers_are_refused(drivers, message):
    with pytest.raises(wb.InputError, match=message):
        started(CROWD, drivers=drivers)


def test_controlled_walkers_and_cyclists_may_cross_an_edge():
    env = started(CROWD, controlled="all")
    assert not any(each[4]["off_road"].any() for each in coast(env, 50))
    assert (env.agents().x[2:4] > 4.9).all()


def test_an_ignored_goal_pays_once_and_the_car_drives_on():
    results = coast(started(straight((0, 0, 0, 10), goal=[(5.5, 0)]), on_goal="ignore"), 20)
    assert [each[4]["reached_goal"][0] for each in results] == [step == 3 for step in range(20)]
    assert not any(each[2][0] for each in results)


def test_goals_are_renewed_along_linked_lanes_until_those_end():
    lanes = [Road("lane", [(x, 0), (x + 50, 0)]) for x in range(0, 300, 50)]
    scene = straight((0, 0, 0, 10), goal=[(10, 0)], roads=lanes)
    env, goals = started(scene, on_goal="renew", episode_length=999), [10]
    while not (result := coast(env)[0])[2][0]:
        if result[4]["reached_goal"][0]:
            goals.append(env.agents().goal_x[0])
            assert env.layout.split(result[0])["ego"][0, env.layout["ego"].index("time_left")] == 1
    assert 5 <= len(goals) <= 9
    assert ((np.diff(goals[:-1]) > 37) & (np.diff(goals[:-1]) < 80)).all()
    assert env.agents().x[0] > 290


def test_cars_are_added_to_a_map_that_has_no_objects():
    lanes = [Road("lane", [(0, 0), (200, 0)]), Road("lane", [(0, 9), (200, 9)], subtype=3)]
    agents = started(Scene(position=np.zeros((0, 1, 2)), roads=lanes), added_cars=5).agents()
    assert len(agents) >= 4
    assert not agents.y.any()  # the other lane is for bikes


def test_a_pose_and_a_goal_that_are_set_show_as_if_the_scene_began_there():
    def scene(car, goal):
        roads = [Road("edge", [(-50, -9), (50, -9)])]
        return moved(straight((0, 0, 0, 5), car, roads=roads, goal=[(99, 0), goal]), 1.0, (300, 40))

    env, twin = started(scene((0, 9, 0, 5), (99, 9))), started(scene((12, 3, 2, -1), (20, 30)))
    wanted = twin.agents()[1]
    env.set_poses(1, wanted.x, wanted.y, wanted.heading, wanted.speed)
    obs, info = env.set_goals(np.array([False, True]), wanted.goal_x, wanted.goal_y)
    np.testing.assert_allclose(obs, twin.reset()[0], atol=1e-4)
    assert info["steps_remaining"][0] == 91
    for ours, theirs in zip(coast(env)[0][:2], coast(twin)[0][:2], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 2], 0, 0), "rows 0 to 1"),
        (([0.5], 0, 0), "whole numbers"),
        (([0, 1], [1, 2, 3], 0), "x has shape"),
        ((0, 1, np.nan), "must be finite"),
        ((0, 1, 1, 0, 1e9), "speed"),
    ],
)
def test_a_wrong_pose_is_refused_and_changes_nothing(arguments, message):
    env = started(convoy(2))
    before = env.snapshot()
    with pytest.raises(wb.InputError, match=message):
        env.set_poses(*arguments)
    assert env.snapshot() == before


def test_a_row_without_a_car_cannot_be_set():
    env = started(straight((0, 0, 0, 10), (0, 9, 0, 10), goal=[(3, 0), (99, 9)]))
    coast(env, 4)
    with pytest.raises(wb.InputError, match="row 0 has no car"):
        env.set_goals(0, 50, 0)
