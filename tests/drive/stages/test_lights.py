"""Traffic lights and stop signs in a step."""

import itertools

import numpy as np
import pytest

from tests.drive.scenes import coast, started, straight
from worldbatch.drive import Light, Road, load_scenes

OFF = {"goal": 0, "progress": 0, "step": 0}
# A street along x, with a stop line at x = 20, and one that crosses it.
LANES = [
    Road("lane", [(-50, 0), (20, 0)], id=1, successors=[2]),
    Road("lane", [(20, 0), (200, 0)], id=2, successors=[]),
    Road("lane", [(30, -50), (30, -10)], id=3, successors=[4]),
    Road("lane", [(30, -10), (30, 50)], id=4, successors=[]),
]


def lit(states, car=(0.5, 0, 0, 10), **fields):
    """The car's nose passes the line in step 18."""
    lights = [Light((20, 0), states, lane=2), Light((30, -10), ["stop"] * 91, lane=4)]
    return straight(car, roads=LANES, lights=lights, goal=[(900, 0)], **fields)


def steps_with(flag, results):
    return [step for step, each in enumerate(results, 1) if each[4][flag][0]]


def seen(env, obs, feature):
    return env.layout.split(obs)["signals"][0, env.layout["signals"].index(feature)]


def test_the_logged_state_of_a_step_shows_in_that_steps_observation():
    states = ["stop", "go", "caution", "unknown", "arrow_stop"] + ["arrow_go"] * 86
    env = started(lit(states), signal_slots=2)
    shown = [env.reset()[0], *(each[0] for each in coast(env, 5))]
    colours = [[seen(env, obs, name)[0] for name in ("red", "amber", "green")] for obs in shown]
    assert colours == [[1, 0, 0], [0, 0, 1], [0, 1, 0], [0, 0, 0], [1, 0, 0], [0, 0, 1]]
    assert seen(env, shown[0], "x") == pytest.approx([19.5 / 50, 0])  # the cross street's is not
    assert seen(env, shown[0], "red_braking")[0] == pytest.approx(100 / (2 * 16.5) / 4, abs=1e-3)
    assert not env.layout.split(coast(env, 13)[-1][0])["signals"].any()


@pytest.mark.parametrize(
    ("states", "runs"),
    [
        (["stop"] * 91, [18]),
        (["stop"] * 18 + ["go"] * 73, []),
        (["go"] * 18 + ["stop"] * 73, [18]),
        (["caution"] * 19 + ["stop"] * 72, []),
    ],
)
def test_a_red_light_is_run_in_the_step_in_which_the_nose_crosses_its_line(states, runs):
    results = coast(started(lit(states), signal_slots=1, rewards=OFF), 40)
    assert steps_with("ran_red_light", results) == runs
    assert sum(each[1][0] for each in results) == -2 * len(runs)


@pytest.mark.parametrize(
    ("car", "runs"),
    [((0.5, 0, 0, 95), 1), ((0.5, 3, 0, 10), 1), ((0.5, 4, 0, 10), 0), ((40, 0, np.pi, 10), 0)],
)
def test_a_line_rules_cars_near_its_lane_that_go_its_way_at_any_speed(car, runs):
    assert len(steps_with("ran_red_light", coast(started(lit(["stop"] * 91, car)), 40))) == runs


def test_a_light_that_is_not_observed_costs_nothing_and_one_that_is_off_is_not_run():
    scene = lit(["stop"] * 91)
    assert not any(each[1][0] for each in coast(started(scene, rewards=OFF), 20))
    assert steps_with("ran_red_light", coast(started(scene, lights="off"), 20)) == []
    assert coast(started(scene, on_red_light="remove"), 18)[-1][2][0]


@pytest.mark.parametrize(
    ("state", "speed", "cost"),
    [
        ("stop", 10, 2.226),
        ("caution", 10, 2.226),
        ("caution", 15, 0),
        ("go", 10, 0),
        ("stop", 3, 0),
    ],
)
def test_rushing_is_the_braking_beyond_a_gentle_one_that_a_light_calls_for(state, speed, cost):
    env = started(lit([state] * 91, (0.5, 0, 0, speed)), rewards=OFF | {"rushing": 1})
    assert coast(env)[0][1][0] == pytest.approx(cost, abs=1e-3)  # 10² / (2 * 15.5) - 1


@pytest.mark.parametrize(("state", "y", "steps"), [("stop", 0, 0), ("go", 0, 10), ("stop", 5, 10)])
def test_a_car_that_waits_at_its_own_red_is_not_late(state, y, steps):
    env = started(lit([state] * 91, (15, y, 0, 0)), rewards=OFF | {"late": 1})
    assert sum(each[1][0] for each in coast(env, 91)) == steps


def colours_over(env, steps):
    shows = []
    for _ in range(steps):
        coast(env)
        lines = env.stop_lines()
        shows.append(lines.shows[np.argsort(lines.x)])
    return np.array(shows)


@pytest.mark.parametrize("lights", ["cycled", "auto"])
def test_cycled_lights_take_turns_and_go_from_green_through_amber_to_red(lights):
    env = started(lit(["go"] * 91, (0, 0, 0, 0)), lights=lights, episode_length=999)
    shows = colours_over(env, 700)
    assert (shows == "red").any(axis=1).all()
    for line in shows.T:
        changes = {(a, b) for a, b in itertools.pairwise(line[125:]) if a != b}
        assert changes == {("green", "amber"), ("amber", "red"), ("red", "green")}
    if lights == "auto":
        assert shows[:120, 0].tolist() == ["green"] * 90 + ["amber"] * 30


@pytest.mark.parametrize(("start", "blamed"), [(0.5, True), (5.5, False)])
def test_a_cycle_blames_only_cars_that_start_far_enough_away_to_stop(start, blamed):
    env = started(lit(["go"] * 91, (start, 0, 0, 10)), num_envs=40, cycling=1.0)  # needs 16.7 m
    assert np.any([each[4]["ran_red_light"] for each in coast(env, 20)]) == blamed
    assert (env.stop_lines().shows[::2] == "red").any()


def test_a_stop_sign_is_run_unless_the_car_halts_shortly_before_it():
    def runs(start, halt_after):
        roads = [*LANES, Road("stop_sign", [(19, -3)], lanes=[2])]
        env = started(
            straight((start, 0, 0, 4), roads=roads, goal=[(900, 0)]),
            signal_slots=1,
            episode_length=200,
        )
        assert seen(env, env.reset()[0], "stop_sign") == [1]
        pedals = [3] * halt_after + [0] * 10 + [6] * 10 + [3] * 60
        return len(steps_with("ran_stop_sign", [env.step([(pedal, 6)]) for pedal in pedals]))

    assert [runs(0, 30), runs(0, 5), runs(0, 60)] == [0, 1, 1]


def test_a_map_without_lights_gets_some_only_when_they_are_cycled(data):
    scenes = load_scenes(data / "drive/carla")
    assert len(started(scenes).stop_lines()) == 0
    assert len(started(scenes, lights="cycled").stop_lines()) == 36  # 12 junctions of three arms
