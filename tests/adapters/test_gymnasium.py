import copy
import pickle

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector

import worldbatch as wb
from tests.drive.scenes import COAST, convoy
from tests.tasks import SMALL, assert_same, make, play
from worldbatch.evaluate import RandomPolicy

every_task = pytest.mark.parametrize("task", SMALL)


def name_of(task):
    return f"worldbatch/{task.capitalize()}-v0"


def one_row(task, **options):
    return gymnasium.make(name_of(task), **SMALL[task] | options)


def many_rows(task, rows=40, **options):
    return gymnasium.make_vec(name_of(task), rows, **SMALL[task] | options)


def legal_action(env, info):
    return env.action_space.sample(info.get("action_mask"))


class TestOneRow:
    @every_task
    @pytest.mark.filterwarnings("error", "ignore:.*(infinity|symmetric and normalized)")
    def test_gymnasiums_checker_passes(self, task):
        draws = task != "puck"
        env = one_row(task, render_mode="rgb_array" if draws else None).unwrapped
        check_env(env, skip_render_check=not draws)
        assert env.reset(seed=0)[0] in env.observation_space

    @every_task
    def test_episodes_are_those_of_the_native_env(self, task):
        env = one_row(task, episode_length=12)
        native = make(task, num_envs=1, episode_length=12, autoreset_mode="disabled")
        env.action_space.seed(0)
        for seed in 5, None, None:
            obs, info = env.reset(seed=seed)
            np.testing.assert_array_equal(obs, native.reset(seed=seed)[0][0])
            ended = False
            while not ended:
                action = legal_action(env, info)
                obs, reward, terminated, truncated, info = env.step(action)
                row = {key: np.array([value]) for key, value in info.items()}
                got = ([obs], [reward], [terminated], [truncated], row)
                assert_same([got], [native.step([action])])
                ended = terminated or truncated

    @every_task
    def test_a_copy_goes_on_alone_from_the_same_moment(self, task):
        env = one_row(task)
        action = legal_action(env, env.reset(seed=1)[1])
        copies = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
        result = env.step(action)
        env.close()
        assert all(data_equivalence(each.step(action), result, exact=True) for each in copies)

    def test_a_start_that_is_blocked_is_drawn_again(self):
        options = {"towns": 3, "latest_start": 89}
        native = wb.make("drive", num_envs=1, autoreset_mode="disabled", **options)
        blocked = [seed for seed in range(200) if not native.reset(seed=seed)[1]["active"][0]]
        env = gymnasium.make(name_of("drive"), **options)
        assert blocked
        assert all(env.reset(seed=seed)[1]["active"] for seed in blocked)

    def test_driving_goes_through_every_scene(self):
        env = gymnasium.make(name_of("drive"), scenes=[convoy(cars) for cars in (1, 2, 3)])
        cars = set()
        for _ in range(30):
            env.reset()
            cars.add(len(env.unwrapped.batch.agents()))
        assert cars == {1, 2, 3}

    def test_a_spec_survives_json(self):
        spec = EnvSpec.from_json(gymnasium.make(name_of("pack"), bin=[6, 6, 6]).spec.to_json())
        assert gymnasium.make(spec).action_space.n == 36

    def test_gymnasium_collects_frames(self):
        env = one_row("pack", render_mode="rgb_array_list")
        env.step(legal_action(env, env.reset(seed=0)[1]))
        empty, with_a_box = env.render()
        assert empty.shape == (720, 1280, 3)
        assert (empty != with_a_box).any()

    @pytest.mark.parametrize("mode", AutoresetMode)
    def test_each_autoreset_mode_matches_gymnasiums_own_step_for_step(self, mode):
        options = {"episode_length": 9, "autoreset_mode": mode}
        native = make("pack", num_envs=3, **options)
        rows = [lambda: one_row("pack", episode_length=9)] * 3
        stock, ends = gymnasium.vector.SyncVectorEnv(rows, autoreset_mode=mode), 0
        ours, theirs = native.reset(seed=[4, 5, 6]), stock.reset(seed=4)
        for _ in range(40):
            np.testing.assert_array_equal(ours[0], theirs[0])
            actions = ours[-1]["action_mask"].argmax(axis=1)
            ours, theirs = native.step(actions), stock.step(actions)
            np.testing.assert_array_equal(ours[1:4], theirs[1:4])
            ended = ours[2] | ours[3]
            ends += ended.sum()
            if ended.any() and mode == AutoresetMode.SAME_STEP:
                last = np.stack(theirs[4]["final_obs"][ended])
                np.testing.assert_array_equal(ours[4]["final_obs"][ended], last)
                for key, entries in theirs[4]["final_info"].items():
                    np.testing.assert_allclose(ours[4]["final_info"][key], entries, err_msg=key)
            if ended.any() and mode == AutoresetMode.DISABLED:
                ours, theirs = (env.reset(options={"reset_mask": ended}) for env in (native, stock))
        assert ends > 9

    def test_a_row_whose_seed_is_none_goes_on_with_its_stream(self):
        native = make("pack", num_envs=3)
        stock = gymnasium.vector.SyncVectorEnv([lambda: one_row("pack")] * 3)
        for seeds in [4, 5, 6], [None, 7, None], [None] * 3:
            np.testing.assert_array_equal(native.reset(seed=seeds)[0], stock.reset(seed=seeds)[0])

    def test_gymnasiums_own_vector_env_takes_it(self):
        envs = many_rows("pack", 3, vectorization_mode="sync")
        _, info = envs.reset(seed=0)
        returns = np.zeros(3)
        for _ in range(60):
            _, reward, _, _, info = envs.step(info["action_mask"].argmax(axis=1))
            returns += reward
        assert (returns > 10).all()  # which no one bin pays

    @pytest.mark.parametrize(
        "option", [{"num_envs": 2}, {"autoreset_mode": "same_step"}, {"device": "cuda"}]
    )
    def test_options_that_cannot_hold_are_named(self, option):
        with pytest.raises(wb.InputError, match=f"{next(iter(option))}=.*worldbatch.make"):
            one_row("pack", **option)

    def test_misuse_is_named(self):
        env = one_row("drive", episode_length=1).unwrapped
        for early in lambda: env.step(COAST), env.action_masks:
            with pytest.raises(wb.Error, match="reset"):
                early()
        with pytest.raises(
            wb.InputError, match="seed must be a whole number of at least 0, not -1"
        ):
            env.reset(seed=-1)
        with pytest.raises(wb.InputError, match="no options"):
            env.reset(options={"scene": 1})
        env.reset(seed=0)
        for action, cause in (
            ([COAST], r"\(1, 2\), not \(2,\)"),
            ((3, 99), "range"),
            ([[1], 2], "CPU"),
        ):
            with pytest.raises(wb.InputError, match=cause):
                env.step(action)
        assert env.step(COAST)[3]
        with pytest.raises(wb.Error, match="episode is over"):
            env.step(COAST)


class TestVectorWrappers:
    """The contract holds statistics and normalised observations to their true values."""

    @every_task
    @pytest.mark.parametrize("mode", ["next_step", "same_step"])
    def test_torch_gets_the_same_numbers(self, task, mode):
        options = {"episode_length": 3, "autoreset_mode": mode}
        native, env = make(task, **options), vector.NumpyToTorch(many_rows(task, **options))
        policy, (obs, info) = RandomPolicy(native), native.reset(seed=0)
        env.reset(seed=0)
        for _ in range(5):
            actions = policy(obs, info)
            *tensors, keyed = env.step(torch.from_numpy(actions))
            obs, *_, info = expected = native.step(actions)
            flat = [each for name, each in keyed.items() if name != "final_info"]
            flat += keyed.get("final_info", {}).values()
            assert all(isinstance(each, torch.Tensor) for each in (*tensors, *flat))
            assert_same([(*tensors, keyed)], [expected])

    @every_task
    def test_a_usual_stack_reports_raw_returns_and_scales_the_rest(self, task):
        native = make(task, episode_length=4)
        env = vector.RecordEpisodeStatistics(many_rows(task, episode_length=4))
        env = vector.NumpyToTorch(vector.NormalizeReward(vector.NormalizeObservation(env)))
        policy, (obs, info), returns = RandomPolicy(native), native.reset(seed=0), np.zeros(40)
        env.reset(seed=0)
        for _ in range(4):
            actions = policy(obs, info)
            scaled, scaled_reward, *_, keyed = env.step(torch.from_numpy(actions))
            obs, reward, terminated, truncated, info = native.step(actions)
            returns += reward
            if (ended := terminated | truncated).any():
                np.testing.assert_allclose(keyed["episode"]["r"][ended], returns[ended], atol=1e-5)
            returns[ended] = 0
        assert ended.sum() > 20
        assert scaled.isfinite().all()
        assert not np.allclose(scaled, obs)
        np.testing.assert_array_equal(scaled_reward.sign(), np.sign(reward))

    @pytest.mark.parametrize(
        ("task", "rows", "size"),
        [("drive", 40, (1280, 720)), ("legged", 40, (960, 540)), ("pack", 2, (2560, 720))],
    )
    def test_a_video_is_recorded(self, task, rows, size, tmp_path):
        native = many_rows(task, rows, render_mode="rgb_array")
        env = vector.RecordVideo(native, str(tmp_path / "videos"), record_first_only=rows > 2)
        play(env, 2)
        env.close()
        facts, *frames = imageio_ffmpeg.read_frames(tmp_path / "videos/rl-video-episode-0.mp4")
        assert (facts["size"], facts["fps"]) == (size, native.metadata["render_fps"])
        assert len(frames) in (3, 4)  # MoviePy may round the duration up
        assert frames[0] != frames[2]
