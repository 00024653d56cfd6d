"""Roads that pass over each other, and cars too fast for a step."""

import numpy as np
import pytest

from tests.drive.scenes import coast, crossing, started, straight
from worldbatch.drive import Road


@pytest.mark.parametrize(("height", "meet"), [(0.3, True), (6, False), (-6, False)])
def test_a_bridge_does_not_collide_with_the_road_beneath_it(height, meet):
    env = started(crossing(height))
    results = coast(env, 30)
    for flag in "collided", "off_road":
        assert np.any([each[4][flag] for each in results], axis=0).tolist() == [meet, meet]
    parts = env.layout.split(results[-1][0])
    assert parts["partners"].any() == meet
    assert parts["edges"].any(axis=1).sum(axis=1).tolist() == [2 + 2 * meet] * 2
    assert env.agents().z == pytest.approx([0.8, height + 0.8], abs=0.31)


@pytest.mark.parametrize("x", np.arange(20, 35, 1.75))
def test_a_bridge_is_found_wherever_it_lies(x):
    env = started(straight((0, 0, 0, 10), z=0.8, roads=[Road("edge", [(x, -40), (x, 40)], z=5)]))
    assert not any(each[4]["off_road"][0] for each in coast(env, 40))


def test_a_car_that_starts_under_a_bridge_is_controlled():
    scene = crossing(6)
    assert started(scene, init_steps=30).num_envs == started(scene, init_steps=26).num_envs == 2


def test_a_car_climbs_a_ramp_and_then_meets_only_what_is_up_there():
    x = np.arange(-10, 121, 5)
    ramp = Road("lane", np.column_stack([x, 0 * x]), z=np.clip(x / 8, 0, 7))
    walls = [Road("edge", [(x, -9), (x, 9)], z=z) for x, z in ((65.5, 0), (80.5, 7))]
    env = started(straight((0, 0, 0, 10), z=0.8, roads=[ramp, *walls]))
    touched = [step for step, each in enumerate(coast(env, 82), 1) if each[4]["off_road"][0]]
    assert touched == [79, 80, 81, 82]
    assert env.agents().z[0] == pytest.approx(7.8, abs=0.3)  # to which roads are thinned


def test_on_a_hill_a_car_is_as_high_as_the_road_and_still_meets_its_edges():
    roads = [
        Road("lane", [(0, 0), (100, 0)], z=[50, 60]),
        Road("edge", [(60.5, -9), (60.5, 9)], z=56),
    ]
    env = started(straight((0, 0, 0, 10), z=50.8 + np.arange(91)[None] / 10, roads=roads))
    coast(env, 30)
    assert env.agents().z[0] == pytest.approx(53.8, abs=0.01)
    assert coast(env, 30)[-1][4]["off_road"][0]


@pytest.mark.parametrize("place", np.arange(12.5, 21, 1.0))
def test_a_fast_car_jumps_neither_an_edge_nor_a_goal(place):
    wall = Road("edge", [(place, -9), (place, 9)])
    env = started(straight((0, 0, 0, 95), roads=[wall]), collision_scale=0.2)
    assert any(each[4]["off_road"][0] for each in coast(env, 3))
    env = started(straight((0, 0, 0, 95), goal=[(place, 0.9)]), goal_radius=1)
    assert sum(each[4]["reached_goal"][0] for each in coast(env, 3)) == 1


@pytest.mark.parametrize(("y", "crosses"), [(40, True), (18, False)])
def test_a_leap_to_the_side_touches_the_edges_on_its_way(y, crosses):
    env = started(
        straight((0, 0, 0, 5), roads=[Road("edge", [(-9, 20), (9, 20)])]), dynamics="state"
    )
    assert env.step([(0, y, 0, 0)])[4]["off_road"][0] == crosses
