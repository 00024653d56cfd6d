"""The rewards that are off by default, and weights that vary by row."""

import numpy as np
import pytest

import worldbatch as wb
from tests.drive.scenes import COAST, coast, convoy, started, straight
from worldbatch.drive import Road

OFF = {"goal": 0, "progress": 0, "step": 0}


def reward(name, car, action=COAST, roads=()):
    env = started(straight(car, roads=roads, goal=[(500, 0)]), rewards=OFF | {name: 1})
    return env.step(np.array([action]))[1][0]


def test_speed_and_acceleration_are_squared_and_only_reversing_counts_as_such():
    assert reward("speed", (0, 0, 0, 20)) == pytest.approx(4)
    assert reward("acceleration", (0, 0, 0, 20), action=(0, 6)) == pytest.approx(16, rel=1e-3)
    assert [reward("reversing", (0, 0, 0, speed)) for speed in (3, -3)] == pytest.approx([0, 3])


@pytest.mark.parametrize(("speed", "cost"), [(10, 2.5**2), (20, 5 * 10)])
def test_cornering_is_squared_up_to_a_firm_turn(speed, cost):
    # 0.1 rad on a wheelbase of 4 m makes a radius of 40 m.
    assert reward("cornering", (0, 0, 0, speed), action=(3, 4)) == pytest.approx(cost, rel=0.01)


@pytest.mark.parametrize(
    ("y", "heading", "cost"),
    [(0, 0, 0), (1.5, 0, 0.25), (0, np.pi / 3, 0.5), (4, 0, 1), (4, np.pi, 0), (70, 0, 0)],
)
def test_off_lane_is_the_least_over_the_lanes_in_sight(y, heading, cost):
    roads = [Road("lane", [(-50, 0), (50, 0)]), Road("lane", [(50, 4), (-50, 4)])]
    roads.append(Road("edge", [(0, 90), (1, 90)]))
    assert reward("off_lane", (0, y, heading, 0), roads=roads) == pytest.approx(cost, abs=1e-4)


def test_a_car_is_late_in_the_last_second_of_its_log_however_long_the_episode():
    scene = straight((0, 0, 0, 1), steps=31, goal=[(500, 0)])
    env = started(scene, rewards=OFF | {"late": 1}, episode_length=50)
    assert [step[1][0] for step in coast(env, 50)] == [0] * 20 + [1] * 10 + [0] * 20


def test_a_car_that_respawns_has_the_whole_of_its_trips_time():
    env = started(straight((0, 0, 0, 10), steps=19), on_finish="respawn", episode_length=91)
    column = env.layout["ego"].index("time_left")
    first = [9 * obs[0, column] for obs, *_, info in coast(env, 60) if info["episode_start"][0]]
    assert first == pytest.approx([1.8] * 3)


@pytest.mark.parametrize(("action", "count"), [(COAST, 0), ((4, 6), 1), ((6, 6), 2), ((6, 10), 3)])
def test_discomfort_counts_hard_acceleration_hard_turning_and_jerk(action, count):
    assert reward("discomfort", (0, 0, 0, 10), action=action) == count


@pytest.mark.parametrize(
    ("y", "heading", "along", "excess"), [(0, 0, 1.2, 2), (0, 0.5, 1.053, 2), (9, 0, 0, 0)]
)
def test_speed_is_judged_along_the_cars_lane_and_against_its_limit(y, heading, along, excess):
    car, roads = (0, y, heading, 12), [Road("lane", [(-50, 0), (50, 0)], speed_limit=10)]
    assert reward("lane_speed", car, roads=roads) == pytest.approx(along, abs=1e-3)
    assert reward("over_limit", car, roads=roads) == pytest.approx(excess, abs=1e-3)
    env = started(straight(car, roads=roads), observe_speed_limit=True)
    assert env.layout.split(coast(env)[0][0])["speed_limit"][0] == [excess / 2]


def test_the_distance_to_the_log_counts_from_the_cars_own_start():
    scene = straight((0, 0, 0, 10), steps=9)
    env = started(scene, rewards=OFF | {"off_log": 1}, on_finish="respawn", episode_length=91)
    distances = [env.step([(6, 6)])[1][0] for _ in range(14)]
    assert distances == pytest.approx(([0.02 * t * t for t in range(1, 7)] + [0]) * 2, abs=1e-4)


def test_each_row_draws_weights_that_it_observes_and_is_paid_by():
    ranges = {"step": (-3, -1), "speed": (2, 2)}
    env = started(convoy(3), num_envs=60, rewards=OFF, reward_ranges=ranges, episode_length=2)
    first, second, restart = (env.layout.split(each[0])["weights"] for each in coast(env, 3))
    assert (first == second).all()
    assert len({*first[:, 0], *restart[:, 0]}) == 120
    assert -3 <= first[:, 0].min() < -2.8 < -1.2 < first[:, 0].max() <= -1
    assert coast(env)[0][1] == pytest.approx(restart[:, 0] + 2, abs=1e-5)


@pytest.mark.parametrize(
    ("ranges", "message"),
    [({"gaol": (0, 1)}, "mean 'goal'"), ({"goal": (1, 0)}, "down to"), ({"goal": 1}, "array")],
)
def test_wrong_ranges_of_weights_are_refused(ranges, message):
    with pytest.raises(wb.InputError, match=message):
        started(convoy(1), reward_ranges=ranges)
