import subprocess
import sys

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3 import PPO, SAC
from stable_baselines3.common import vec_env
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy

import worldbatch as wb
from tests.drive.scenes import convoy
from tests.tasks import SMALL, make
from worldbatch.adapters.sb3 import BatchVecEnv
from worldbatch.evaluate import RandomPolicy

pytestmark = pytest.mark.usefixtures("one_torch_thread")
every_task = pytest.mark.parametrize("task", SMALL)
BRIEF = {"n_steps": 8, "batch_size": 160, "n_epochs": 1, "seed": 0}


def adapted(task, **options):
    return BatchVecEnv(task, **{"num_envs": 40, **SMALL[task], **options})


@every_task
def test_steps_are_the_native_ones_and_stay_as_they_were_returned(task):
    env = adapted(task, episode_length=7)
    native = make(task, episode_length=7, autoreset_mode="same_step")
    env.seed(3)
    policy, (obs, info), pairs = RandomPolicy(native), native.reset(seed=3), []
    np.testing.assert_array_equal(env.reset(), obs)
    assert [each["active"] for each in env.reset_infos] == info["active"].tolist()
    for _ in range(16):
        actions = policy(obs, info)
        pairs.append((env.step(actions), native.step(actions)))
        obs, *_, info = pairs[-1][1]

    ends = 0
    for (*arrays, infos), (obs, reward, terminated, truncated, info) in pairs:
        for got, expected in zip(arrays, (obs, reward, terminated | truncated), strict=True):
            np.testing.assert_array_equal(got, expected)
        assert [bool(each) for each in infos] == arrays[2].tolist()
        assert len(set(map(id, infos))) == 40
        for row in np.flatnonzero(arrays[2]):
            last, ends = infos[row].copy(), ends + 1
            np.testing.assert_array_equal(last.pop("terminal_observation"), info["final_obs"][row])
            assert last.pop("TimeLimit.truncated") == (not terminated[row])
            assert last == {key: info["final_info"][key][row] for key in last}
            assert last.keys() >= {metric.key for metric in native.metrics}
    assert ends > 60


def test_a_seed_holds_for_one_reset():
    env = adapted("pack")
    env.seed(1)
    first, second = env.reset(), env.reset()
    env.seed(1)
    np.testing.assert_array_equal(env.reset(), first)
    assert (first != second).any()


def test_masks_follow_restarts_and_a_monitor_sees_whole_episodes():
    env = vec_env.VecMonitor(adapted("pack"), info_keywords=("utilisation", "items_packed"))
    env.reset()
    episodes = []
    for _ in range(30):
        infos = env.step(get_action_masks(env).argmax(axis=1))[3]
        episodes += [info["episode"] for info in infos if info]
    assert len(episodes) > 40
    assert all(each["r"] == pytest.approx(10 * each["utilisation"], 1e-4) for each in episodes)
    assert all(each["l"] == each["items_packed"] for each in episodes)
    assert env.get_attr("counts", 0)[0]["illegal_actions"] == 0
    picked = env.env_method("action_masks", indices=[7, 2])
    np.testing.assert_array_equal(picked, get_action_masks(env)[[7, 2]])


@pytest.mark.parametrize(
    ("task", "algorithm", "settings"),
    [
        ("drive", MaskablePPO, BRIEF),
        ("legged", PPO, BRIEF),
        ("pack", MaskablePPO, BRIEF),
        ("puck", SAC, {"buffer_size": 1000, "batch_size": 16, "seed": 0}),
    ],
)
def test_algorithms_run_under_stock_wrappers_and_repeat(task, algorithm, settings):
    def weights_after(steps):
        env = vec_env.VecCheckNan(adapted(task, episode_length=5), raise_exception=True)
        env = vec_env.VecNormalize(vec_env.VecFrameStack(vec_env.VecMonitor(env), 2))
        return algorithm("MlpPolicy", env, **settings).learn(steps).policy.parameters_to_vector()

    with np.errstate():  # VecCheckNan makes NumPy raise, for the whole process
        first, second, untrained = map(weights_after, (320, 320, 0))
    np.testing.assert_array_equal(first, second)
    assert np.isfinite(first).all()
    assert (first != untrained).any()


@pytest.mark.filterwarnings("ignore:.*(symmetric and normalized|not wrapped with a ``Monitor)")
def test_the_one_row_env_passes_sb3s_checker_and_has_masks():
    for task, options in SMALL.items():
        check_env(gymnasium.make(f"worldbatch/{task.capitalize()}-v0", **options))
    env = gymnasium.make("worldbatch/Pack-v0", **SMALL["pack"])
    model = MaskablePPO("MlpPolicy", env, n_steps=32, batch_size=32, n_epochs=1).learn(32)
    assert evaluate_masked(model, env, 2)[0] > 0
    assert env.unwrapped.batch.counts["illegal_actions"] == 0


def test_a_video_shows_a_few_worlds_however_many_rows_there_are(tmp_path):
    env = BatchVecEnv("drive", scenes=convoy(3), num_envs=300, render_mode="rgb_array")
    recorder = vec_env.VecVideoRecorder(env, str(tmp_path), lambda step: step == 0)
    recorder.reset()
    np.testing.assert_array_equal(env.get_images()[1], env.batch.render()[3])
    recorder.close()
    facts, _ = imageio_ffmpeg.read_frames(recorder.video_path)
    assert (facts["size"], facts["fps"]) == ((2560, 1440), 10)


def test_attributes_and_methods_are_those_of_the_batch():
    env = adapted("pack")
    env.reset()
    env.set_attr("label", "a")
    assert env.get_attr("label", [0, 39]) == ["a", "a"]
    assert env.get_attr("action_space", 3) == [env.batch.single_action_space]
    assert env.env_method("snapshot")[39] == env.batch.snapshot()
    assert not env.has_attr("nonsense")


def test_bad_input_is_named():
    env = adapted("puck")
    with pytest.raises(wb.Error, match="reset"):
        env.action_masks()
    env.reset()
    env.set_options({"level": 2})
    for call, cause in [
        (env.reset, "no options"),
        (env.action_masks, "only discrete actions"),
        (lambda: env.step(np.zeros(3)), "shape"),
        (lambda: env.set_attr("episode_length", 5), "fixed once the env is made"),
        (lambda: env.set_attr("label", 5, indices=0), "whole batch"),
        (lambda: env.env_method("close", indices=[1]), "whole batch"),
        (lambda: env.get_attr("layout", 40), "there are 40 rows"),
        (lambda: adapted("puck", device="cuda"), "needs device='cpu'"),
        (lambda: adapted("puck", autoreset_mode="disabled"), "autoreset_mode='same_step'"),
        (lambda: BatchVecEnv("pak"), "did you mean 'pack'"),
    ]:
        with pytest.raises(wb.InputError, match=cause):
            call()
    env.close()
    with pytest.raises(wb.Error, match="closed"):
        env.reset()


def test_a_missing_library_names_its_extra_and_gymnasium_needs_neither():
    program = """
import importlib, sys, gymnasium
sys.modules.update(stable_baselines3=None, pettingzoo=None, torch=None)
gymnasium.make("worldbatch:worldbatch/Pack-v0").reset()
for name in "sb3", "pettingzoo":
    try:
        importlib.import_module(f"worldbatch.adapters.{name}")
    except ImportError as error:
        print(str(error).split("-m ")[-1])
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert printed == ['pip install "worldbatch[sb3]"', 'pip install "worldbatch[pettingzoo]"']


@pytest.mark.slow
def test_ppo_learns_to_drive():
    def goal_rate(model):
        arrived = []

        def count(names, _):
            if names["done"] and names["episode_counts"][names["i"]] == 0:
                arrived.append(names["info"]["reached_goal"])

        unseen = vec_env.VecMonitor(BatchVecEnv("drive", towns=6, seed=1, on_finish="idle"))
        evaluate_policy(model, unseen, unseen.num_envs, deterministic=False, callback=count)
        return np.mean(arrived)

    env = vec_env.VecNormalize(BatchVecEnv("drive", num_envs=256), norm_obs=False, gamma=0.97)
    settings = {"n_steps": 32, "batch_size": 1024, "n_epochs": 3, "learning_rate": 3e-3}
    model = PPO("MlpPolicy", env, seed=0, gamma=0.97, gae_lambda=0.85, **settings)
    before = goal_rate(model)
    after = goal_rate(model.learn(450_000))
    assert before < 0.2 < 0.5 < after
