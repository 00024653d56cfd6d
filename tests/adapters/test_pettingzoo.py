import pickle

import numpy as np
import pytest
import supersuit
from gymnasium.utils.env_checker import data_equivalence
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
from pettingzoo.utils import parallel_to_aec
from stable_baselines3 import PPO
from stable_baselines3.common.utils import set_random_seed

import worldbatch as wb
from tests.drive.scenes import COAST, convoy, straight
from worldbatch.adapters.pettingzoo import DriveParallelEnv

RANDOM = {"towns": 3, "added_cars": 30, "jitter": 0.3, "latest_start": 9, "lane_dropout": 0.2}


def coast(env):
    return env.step(dict.fromkeys(env.agents, COAST))


@pytest.mark.filterwarnings("error")
def test_the_api_test_passes_on_one_scene_with_no_warning(capsys):
    parallel_api_test(DriveParallelEnv(towns=1))
    assert "Passed" in capsys.readouterr().out


@pytest.mark.filterwarnings("error", "ignore:No agents present but not all possible_agents")
def test_the_api_and_seed_tests_pass_on_scenes_of_any_size(capsys):
    parallel_api_test(DriveParallelEnv(**RANDOM))
    parallel_seed_test(lambda: DriveParallelEnv(**RANDOM))
    assert "Passed" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::UserWarning")  # advice on the bounds of spaces
def test_it_converts_to_turns(capsys):
    api_test(parallel_to_aec(DriveParallelEnv(towns=1, episode_length=30)), num_cycles=40)
    assert "Passed" in capsys.readouterr().out


def test_each_agent_gets_its_row_of_the_native_env_until_it_finishes():
    env, native = DriveParallelEnv(towns=1), wb.make("drive", towns=1, on_finish="idle")
    env.reset(seed=0)
    native.reset(seed=0)
    finished = []
    while env.agents:
        actions, live = native.action_space.sample(), env.agents
        *results, infos = env.step(dict(zip(env.possible_agents, actions, strict=True)))
        *arrays, info = native.step(actions)
        rows = [int(name.removeprefix("car_")) for name in live]
        for by_name, array in zip(results, arrays, strict=True):
            assert list(by_name) == live
            np.testing.assert_array_equal(list(by_name.values()), array[rows])
        assert [infos[name]["collided"] for name in live] == info["collided"][rows].tolist()
        np.testing.assert_array_equal(env.state(), arrays[0])
        finished += [name for name in live if results[2][name] or results[3][name]]
    assert sorted(finished) == sorted(env.possible_agents)


def test_every_scene_comes_up_with_all_of_its_cars():
    parked = straight((0, 0, 0, 0))
    env = DriveParallelEnv(scenes=[convoy(2), parked, convoy(5), convoy(1)])
    assert env.possible_agents == [f"car_{row}" for row in range(5)]
    assert {len(env.reset(seed=seed)[0]) for seed in range(20)} == {1, 2, 5}
    assert list(env.reset(options={"scene": 0})[0]) == ["car_0", "car_1"]
    assert env.state() in env.state_space
    assert env.state().any(axis=1).tolist() == [True, True, False, False, False]


def test_a_car_whose_start_was_blocked_joins_later():
    env = DriveParallelEnv(**RANDOM | {"towns": 1, "added_cars": 200})
    at_first = set(env.reset(seed=0)[0])
    for _ in range(5):
        obs, rewards, *_, infos = coast(env)
        if joined := set(env.agents) - at_first:
            break
    assert joined
    assert all(obs[car].any() and infos[car]["episode_start"] for car in joined)
    assert not any(rewards[car] for car in joined)


def test_a_pickle_goes_on_alike_into_later_episodes():
    env = DriveParallelEnv(**RANDOM)
    env.reset(seed=3)
    twin = pickle.loads(pickle.dumps(env))
    for call in coast, *[DriveParallelEnv.reset] * 4, coast:
        assert data_equivalence(call(env), call(twin), exact=True)


def test_it_renders_its_world():
    env = DriveParallelEnv(scenes=convoy(2), render_mode="rgb_array")
    env.reset()
    np.testing.assert_array_equal(env.render(), env.batch.render()[0])


def test_bad_input_is_named_and_changes_nothing():
    env = DriveParallelEnv(scenes=convoy(2))
    with pytest.raises(wb.Error, match="reset"):
        env.step({})
    env.reset()
    before = env.batch.snapshot()
    for call, cause in [
        (lambda: env.step({"car_0": COAST}), "no entry for 'car_1'"),
        (lambda: env.step({"car_0": COAST, "car1": COAST}), "did you mean 'car_1'"),
        (lambda: env.step({"car_0": COAST, "car_1": 3}), "'car_1' has the shape"),
        (lambda: env.step({"car_0": COAST, "car_1": (3, 99)}), r"actions\[1\].*range"),
        (lambda: env.step([COAST, COAST]), "dict by agent"),
        (lambda: env.reset(options={"scene": 1}), "from 0 to 0"),
        (lambda: env.reset(seed=-1), "seed must be a whole number of at least 0, not -1"),
        (lambda: env.action_space("bus"), "unknown agent"),
        (lambda: DriveParallelEnv(num_envs=4), "num_envs=4"),
        (lambda: DriveParallelEnv(device="cuda"), "device='cuda'"),
        (lambda: DriveParallelEnv(scenes=straight((0, 0, 0, 0))), "vehicle to control"),
    ]:
        with pytest.raises(wb.InputError, match=cause):
            call()
    assert env.batch.snapshot() == before
    env.close()
    with pytest.raises(wb.Error, match="closed"):
        env.reset()


@pytest.mark.slow
def test_ppo_learns_to_drive_through_supersuit(one_torch_thread):
    # SuperSuit needs every agent to stay until the episode ends.
    rules = {"on_goal": "ignore", "on_infraction": "ignore"}
    env = DriveParallelEnv(towns=1, rewards={"collision": 0, "off_road": 0}, **rules)

    def goal_rate(model):
        arrivals = 0
        for seed in range(5):
            obs, _ = env.reset(seed=seed)
            while env.agents:
                actions, _ = model.predict(np.stack([obs[car] for car in env.agents]))
                obs, *_, infos = env.step(dict(zip(env.agents, actions, strict=True)))
                arrivals += sum(info["reached_goal"] for info in infos.values())
        return arrivals / (5 * env.max_num_agents)

    cars = supersuit.pettingzoo_env_to_vec_env_v1(env)
    vec_env = supersuit.concat_vec_envs_v1(cars, 2, base_class="stable_baselines3")
    set_random_seed(0)  # SuperSuit's VecEnv cannot take PPO's `seed`
    settings = {"n_steps": 91, "batch_size": 91 * 11, "n_epochs": 4, "gae_lambda": 0.8}
    model = PPO("MlpPolicy", vec_env, learning_rate=3e-3, **settings)
    before = goal_rate(model)
    after = goal_rate(model.learn(80_000))
    assert before < 0.2 < 0.6 < after
