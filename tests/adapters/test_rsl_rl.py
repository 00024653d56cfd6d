import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import MultiDiscrete
from rsl_rl.runners import OnPolicyRunner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import worldbatch as wb
from examples.new_family import PuckEnv
from examples.rsl_rl_walking import CONFIG
from tests.tasks import SMALL, make, on_host
from worldbatch.adapters.rsl_rl import RslRlEnv
from worldbatch.learn.signature import ActionSpec

pytestmark = pytest.mark.usefixtures("one_torch_thread")


class SwitchedPuck(PuckEnv):
    @classmethod
    def describe(cls, options):
        return replace(
            super().describe(options), action_space=MultiDiscrete([3, 3], start=[-1, -1])
        )


def scores(env, generator=None):
    return 2 * torch.randn(env.num_envs, env.num_actions, generator=generator).to(env.device)


def native_actions(twin, given, info):
    """Clip, or take the legal choice with the highest score."""
    spec = ActionSpec.of(twin.single_action_space)
    if spec.continuous:
        return given.clip(*spec.bounds)
    legal = np.where(info.get("action_mask", True), given, -np.inf)
    heads = np.split(legal, np.cumsum(spec.counts)[:-1], axis=1)
    return np.stack([head.argmax(1) for head in heads], 1).reshape(twin.action_space.shape)


def assert_follows(env, twin):
    def assert_groups(groups, obs):
        parts = twin.layout.split(obs)
        seen = [
            parts[part.name].reshape(len(obs), -1) for part in twin.layout if not part.critic_only
        ]
        np.testing.assert_array_equal(groups["policy"].cpu(), np.hstack(seen))
        np.testing.assert_array_equal(groups["critic"].cpu(), obs)

    ((before, info),) = on_host([twin.reset(seed=0)])
    held, ends, generator = env.get_observations(), 0, torch.Generator().manual_seed(0)
    for _ in range(9):
        given = scores(env, generator)
        groups, rewards, dones, extras = env.step(given)
        actions = native_actions(twin, given.cpu().numpy(), info)
        ((obs, reward, terminated, truncated, info),) = on_host([twin.step(actions)])
        assert_groups(held, before)
        assert_groups(groups, obs)
        assert_groups(extras["final_obs"], info["final_obs"])
        np.testing.assert_array_equal(rewards.cpu(), reward)
        np.testing.assert_array_equal(dones.cpu(), terminated | truncated)
        np.testing.assert_array_equal(extras["time_outs"].cpu(), truncated & ~terminated)
        held, before, ends = groups, obs, ends + int(dones.sum())
    assert ends


def runner_of(env, folder=None):
    torch.manual_seed(0)
    config = copy.deepcopy(CONFIG)
    config["actor"]["distribution_cfg"] |= {"init_std": 1.0, "learn_std": True}
    config["algorithm"] |= {"gamma": 0.97, "lam": 0.95, "num_learning_epochs": 4, "entropy_coef": 0}
    return OnPolicyRunner(env, config, folder and str(folder), str(env.device))


@pytest.mark.parametrize("task", SMALL)
def test_steps_are_those_of_the_native_env_with_restarts_in_the_same_step(task):
    twin = make(task, episode_length=4, autoreset_mode="same_step")
    assert_follows(RslRlEnv(make(task, episode_length=4)), twin)


def test_the_actor_sees_an_added_part_behind_the_critics():
    options = {"episode_length": 4, "reward_ranges": {"fall": (-30, -10)}}
    env = RslRlEnv(make("legged", **options))
    assert [part.critic_only for part in env.batch.layout][-2:] == [True, False]
    assert_follows(env, make("legged", autoreset_mode="same_step", **options))


@pytest.mark.parametrize("is_started", [False, True])
def test_the_env_that_was_given_is_the_one_that_steps_and_keeps_its_commands(is_started):
    native = make("legged")
    if is_started:
        native.reset()
    native.steer([0.7, 0, 0])
    env = RslRlEnv(native)
    env.step(scores(env))
    clock, command = native.read("clock", "command")
    assert (clock == 1).all()
    np.testing.assert_allclose(command, [[0.7, 0, 0]] * 40)
    assert env.unwrapped.step_dt == 0.02


def test_the_log_has_the_means_of_finished_episodes():
    env = RslRlEnv(make("legged", episode_length=5), reward_scale=0.5)
    steps = [env.step(0 * scores(env)) for _ in range(5)]
    assert steps[3][3]["log"] == {}
    log = steps[4][3]["log"]
    assert (log["Episode/length"], log["Episode/fall_rate"]) == (5, 0)
    assert 0.5 * log["Episode/return"] == pytest.approx(
        sum(each[1] for each in steps).mean().item(), rel=1e-4
    )


def test_assigned_episode_lengths_stagger_the_first_time_outs():
    env = RslRlEnv(make("puck", num_envs=4, episode_length=5, terminations={"home": None}))
    env.episode_length_buf = torch.tensor([0, 2, 4, 9])
    assert env.episode_length_buf.tolist() == [0, 2, 4, 4]
    time_outs = torch.stack([env.step(scores(env))[3]["time_outs"] for _ in range(8)])
    assert [row.nonzero().ravel().tolist() for row in time_outs.T] == [[4], [2, 7], [0, 5], [0, 5]]
    assert env.episode_length_buf.tolist() == [3, 0, 2, 2]


@wb.stage
def break_at_two(model, state, row):
    if row == 0 and state.clock[row] == 2:
        state.obs[row, 0] = np.nan


class BrokenPuck(PuckEnv):
    @classmethod
    def describe(cls, options):
        usual = super().describe(options)
        return replace(usual, observe=[*usual.observe, break_at_two], terminations={})


def assert_contains_nans(episode_length, **options):
    env = RslRlEnv(BrokenPuck(episode_length=episode_length, **options))
    for step in range(1, 5):
        obs, _, dones, extras = env.step(scores(env))
        assert obs["critic"].isfinite().all()
        assert extras["final_obs"]["policy"].isfinite().all()
        assert dones[0] or step != 2


@pytest.mark.parametrize("episode_length", [2, 9])
def test_a_world_with_a_nan_ends_and_shows_none(episode_length):
    assert_contains_nans(episode_length)


@pytest.mark.parametrize(
    ("actions", "cause"),
    [
        (torch.zeros(40, 3), r"shape \(40, 3\), not \(40, 2\)"),
        (torch.zeros(40, 2, dtype=torch.bool), "type torch.bool"),
        (torch.zeros(40, 2, device="meta"), "is on meta, and the env on cpu"),
        (np.zeros((40, 2)), "must be a torch tensor"),
        (torch.full((40, 2), torch.nan), "nan"),
    ],
)
def test_wrong_actions_are_refused(actions, cause):
    with pytest.raises(wb.InputError, match=cause):
        RslRlEnv(make("puck")).step(actions)


def test_a_score_that_is_nan_is_refused():
    env = RslRlEnv(make("pack"))
    with pytest.raises(wb.InputError, match="a score that is NaN"):
        env.step(scores(env).index_fill(1, torch.tensor([3]), torch.nan))


def test_a_subclass_keeps_its_own_step():
    class Doubled(PuckEnv):
        def step(self, actions):
            obs, reward, *rest = super().step(actions)
            return obs, 2 * reward, *rest

    options = {"episode_length": 4, "terminations": {"home": None}}
    env, twin = RslRlEnv(Doubled(**options)), RslRlEnv(PuckEnv(**options))
    for _ in range(6):
        ours, theirs = (each.step(torch.ones(64, 2)) for each in (env, twin))
        assert torch.equal(ours[1], 2 * theirs[1])
        assert torch.equal(ours[3]["time_outs"], theirs[3]["time_outs"])


def test_a_name_is_not_an_env():
    with pytest.raises(wb.InputError, match=r"takes an env of worldbatch\.make"):
        RslRlEnv("legged")


@pytest.mark.slow
@pytest.mark.parametrize("family", [PuckEnv, SwitchedPuck])
def test_the_runner_learns_and_logs_the_episodes(family, tmp_path):
    env = RslRlEnv(family(num_envs=256, episode_length=40))
    runner_of(env, tmp_path).learn(30)
    events = EventAccumulator(str(tmp_path)).Reload()
    returns = [each.value for each in events.Scalars("Episode/return")]
    assert min(returns) < -3 < -0.5 < min(returns[-5:])
