"""Gymnasium's MuJoCo v5 tasks, against Gymnasium's own envs from the same states."""

import sys
from unittest import mock

import gymnasium
import mujoco
import numpy as np
import pytest
from scipy import stats

import worldbatch as wb
from benchmarks.oracle import converged

IDS = [
    name
    for name, spec in gymnasium.registry.items()
    if name.endswith("-v5") and str(spec.entry_point).startswith("gymnasium.envs.mujoco")
]
ROWS = 12
every_task = pytest.mark.parametrize("name", IDS)


def theirs(name):
    """Gymnasium imports a window library that it needs only to draw."""
    sys.modules.setdefault("glfw", mock.Mock())
    env = gymnasium.make(name).unwrapped
    solved = converged(env.model)
    env.model, env.data = solved, mujoco.MjData(solved)
    return env


def test_there_are_eleven():
    assert len(IDS) == 11


@every_task
def test_spaces_and_time_limits_are_gymnasiums(name):
    ours, other = gymnasium.make(f"worldbatch/{name}"), theirs(name)
    assert ours.action_space == other.action_space
    assert ours.observation_space.shape == other.observation_space.shape
    assert ours.unwrapped.batch.options.episode_length == gymnasium.spec(name).max_episode_steps
    assert 1 / ours.metadata["render_fps"] == pytest.approx(other.dt)
    assert ours.unwrapped.batch.scene.substeps == other.frame_skip


@every_task
def test_observations_rewards_and_endings_are_gymnasiums(name):
    env, other = wb.make(name, num_envs=ROWS), theirs(name)
    obs, _ = env.reset(seed=0)
    lagging = [each for each in ("xpos", "subtree_com") if each in env._blueprint.kept]
    for row, state in enumerate(zip(*env.read("qpos", "qvel"), strict=True)):
        other.reset()
        other.set_state(*state)
        np.testing.assert_allclose(obs[row], other._get_obs(), rtol=1e-4, atol=1e-4)

    errors, endings = [], []
    for _ in range(40):
        actions = env.action_space.sample()
        qpos, qvel, was_active, *poses = env.read("qpos", "qvel", "active", *lagging)
        obs, reward, terminated, *_ = env.step(actions)
        for row in np.flatnonzero(was_active):
            other.set_state(qpos[row], qvel[row])
            for field, pose in zip(lagging, poses, strict=True):  # as the last step left them
                if field == "xpos":
                    other.data.xpos = pose[row]
                else:
                    other.data.xipos += pose[row, 0] - other.data.subtree_com[0]
            wanted, wanted_reward, has_ended, *_ = other.step(actions[row])
            parts = zip(
                *(env.layout.split(each).values() for each in (obs[row], wanted)), strict=True
            )
            error = max(np.abs(a - b).max() / (1 + np.abs(b).max()) for a, b in parts)
            errors.append(max(error, abs(reward[row] - wanted_reward) / (1 + abs(wanted_reward))))
            endings.append((terminated[row], has_ended))
    assert np.mean(np.array(errors) < 1e-3) > 0.98
    ours, wanted = np.transpose(endings)
    np.testing.assert_array_equal(ours, wanted)
    assert ours.any() == bool(type(env).terminations)


@every_task
def test_resets_are_drawn_as_gymnasiums(name):
    env, other = wb.make(name, num_envs=400), theirs(name)
    env.reset(seed=0)
    other.reset(seed=0)
    wanted = np.array([(other.reset(), other.state_vector())[1] for _ in range(400)])
    for ours, column in zip(np.hstack(env.read("qpos", "qvel")).T, wanted.T, strict=True):
        assert stats.ks_2samp(ours, column.astype(np.float32)).pvalue > 1e-5


def test_another_model_needs_the_joints_that_the_task_reads():
    small = wb.make("InvertedPendulum-v5").scene.spec
    with pytest.raises(wb.InputError, match="Pusher needs at least 11 dofs"):
        wb.make("Pusher-v5", model=small)


def test_on_stairs_the_ants_health_is_its_height_above_the_ground():
    env = wb.make("Ant-v5", num_envs=32, terrain="stairs")
    assert np.ptp(env.reset(seed=0)[0][:, 0]) > 1.5
    assert not env.step(np.zeros((32, 8)))[2].any()
