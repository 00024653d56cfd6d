from dataclasses import replace

import numpy as np
import pytest

import worldbatch as wb
from tests.drive.scenes import straight
from worldbatch.drive import Road

COAST = 3 * 13 + 6
MAPS = "00000-of-01000_325", "00000-of-01000_4", "00000-of-01000_402", "00002-of-01000_407"
FLAGS = {
    "collided": "collision",
    "off_road": "offroad",
    "reached_goal": "goal",
    "respawned": "respawned",
}
# The grid spans the roads, and a car off the grid neither sees nor touches any.
DIAGONAL = Road("lane", [(-52, -52), (152, 152)])


def started(scenes, **options):
    env = wb.make("drive", preset="pufferdrive", scenes=scenes, **options)
    return env, env.reset()[0]


def coast(env, steps):
    return [env.step(np.full(env.num_envs, COAST)) for _ in range(steps)]


@pytest.mark.parametrize("episode", ["", "policy_"])
@pytest.mark.parametrize("name", MAPS)
def test_the_traces_of_pufferdrive_are_reproduced(data, name, episode):
    path = data / f"drive/golden/tfrecord-{name}.npz"
    with np.load(path) as file:
        trace = dict(file) | {
            key.removeprefix(episode): file[key] for key in file if episode in key
        }
    env, obs = started(path.with_suffix(".bin"))
    observed, centre = [obs], trace["center"].astype(float)
    for step, action in enumerate(trace["action"], 1):
        obs, reward, terminated, truncated, info = env.step(action)
        observed.append(obs)
        np.testing.assert_allclose(reward, trace["reward"][step], rtol=0, atol=1e-6)
        for ours, theirs in FLAGS.items():
            np.testing.assert_array_equal(info[ours], trace[theirs][step], f"{ours} at {step}")
        assert not terminated.any()
        assert (truncated == (step == 90)).all()

        agents = env.agents()
        cars, others = agents[agents.row >= 0], agents[agents.row < 0]
        places = np.column_stack([agents.x, agents.y]) - centre
        expected = np.column_stack([trace["x"][step], trace["y"][step]])
        np.testing.assert_allclose(places[agents.row >= 0], expected, rtol=0, atol=1e-3)
        np.testing.assert_allclose(abs(cars.speed), trace["speed"][step], atol=1e-3)
        for name in "collided", "off_road", "reached_goal":
            np.testing.assert_array_equal(getattr(cars, name), info[name])
        poses = trace["other_pose"][step]
        np.testing.assert_array_equal(others.present, poses[:, 0] != -10_000)
        shown = places[agents.row < 0][others.present]
        np.testing.assert_allclose(shown, poses[others.present, :2], rtol=0, atol=1e-3)
    np.testing.assert_array_equal(cars.index, trace["object_index"])
    np.testing.assert_array_equal(others.index, trace["other_index"])
    np.testing.assert_allclose(np.array(observed)[trace["obs_steps"]], trace["obs"], atol=1e-4)


@pytest.mark.parametrize("name", MAPS)
def test_roads_are_thinned_as_by_pufferdrives_converter(data, name):
    _, obs = started(data / f"drive/examples/tfrecord-{name}.json")
    _, expected = started(data / f"drive/golden/tfrecord-{name}.bin")
    # The converter rounds points to a millimetre, which turns a short segment a little.
    np.testing.assert_allclose(obs, expected, atol=2e-2)


def test_a_car_restarts_from_its_goal_as_a_ghost_that_earns_less():
    scene = straight((0, 0, 0, 10), (6, 0, 0, 0), goal=[(7.5, 0), (6, 0)])
    env, obs = started(scene)
    assert env.layout.split(obs)["partners"][0, :2, 0] == pytest.approx([6 / 50, 0])
    results = coast(env, 12)
    # It overlaps the parked car from the fourth step on, and arrives in the sixth.
    rewards = [0, 0, 0, -0.5, -0.5, 1, 0, 0, 0, 0, 0, 0.25]
    assert [reward[0] for _, reward, *_ in results] == rewards
    parts = env.layout.split(results[5][0])
    assert parts["ego"][0, [0, 5, 6]] == pytest.approx([7.5 / 200, 1, 1])
    assert not parts["partners"].any()


def test_nobody_sees_or_hits_a_ghost():
    env, _ = started(straight((0, 0, 0, 10), (-9, 0, 0, 20), goal=[(4.5, 0), (500, 0)]))
    results = coast(env, 9)
    seen = [env.layout.split(obs)["partners"][1].any() for obs, *_ in results]
    assert seen == [True] * 2 + [False] * 7
    assert not any(info["collided"].any() for *_, info in results)


def test_only_experts_replay_and_a_gap_ends_them():
    valid = np.ones((3, 91), bool)
    valid[1, 3] = False
    cars = (0, 0, 0, 10), (0, 8, 0, 10), (0, 16, 0, 2)
    env, _ = started(straight(*cars, valid=valid, expert=[0, 1, 0], type=[1, 1, 2]))
    obs, *_ = coast(env, 2)[-1]
    assert env.agents().x == pytest.approx([2, 2, 0])
    assert env.layout.split(obs)["partners"][0, 6, :2].tolist() == [0, 0]
    coast(env, 2)
    assert env.agents().present.tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("edge", "is_hit"),
    [
        ([(1, -5), (1, 5)], True),
        ([(0.5, 0), (1.5, 0)], False),  # wholly within the box
        ([(1, -5), (1, 65)], False),  # its middle is too many squares away
    ],
)
def test_a_car_is_off_the_road_where_a_near_edge_crosses_a_side(edge, is_hit):
    env, _ = started(straight((0, 0, 0, 10), roads=[DIAGONAL, Road("edge", edge)]))
    _, reward, _, _, info = coast(env, 1)[0]
    assert info["off_road"][0] == is_hit
    assert reward[0] == pytest.approx(-0.2 * is_hit)


def test_roads_come_in_a_spiral_and_none_are_seen_from_off_the_grid():
    middles = [(0, -5), (-5, 0), (0, 5), (5, 5), (5, 0), (0, 0), (55, 0)]
    lines = [Road("line", [(x - 1, y), (x + 1, y)]) for x, y in middles]
    env, obs = started(straight((0, 0, 0, 10), (0, -58, 0, 10), roads=[DIAGONAL, *lines]))
    roads = env.layout.split(obs)["roads"]
    expected = [*middles[-2::-1], (50, 50), (0, 0)]
    np.testing.assert_allclose(roads[0, :2, :8].T * 50, expected, atol=1e-4)
    assert roads[0, 6, :8].tolist() == [1] * 6 + [0, 0]
    assert not roads[1].any()


def test_roads_along_one_axis_span_no_grid():
    _, obs = started(straight((0, -0.5, 0, 10), roads=[Road("lane", [(-9, 0), (9, 0)])]))
    assert not obs[:, 7:].any()


def test_a_map_too_large_for_the_grid_is_refused():
    scene = replace(straight((0, 0, 0, 10)), roads=[Road("lane", [(0, 0), (1e5, 1e5)])])
    with pytest.raises(wb.InputError, match="roads span 100000 by 100000 m"):
        wb.plan("drive", preset="pufferdrive", scenes=scene)
