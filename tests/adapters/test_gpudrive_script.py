"""Programs written as for GPUDrive, with nothing changed but the imports."""

import dataclasses

import numpy as np
import pytest
import torch

import worldbatch as wb
from tests.adapters.scene_folders import folder_of, street
from worldbatch.adapters.gpudrive import (
    EnvConfig,
    GPUDriveTorchEnv,
    RenderConfig,
    SceneDataLoader,
    img_from_fig,
)


@pytest.fixture
def loader(tmp_path):
    root = folder_of(tmp_path, street(3), street(2), street(1), street(4))
    return SceneDataLoader(root=str(root), batch_size=2, dataset_size=4)


def test_fifty_envs_in_a_loop_each_take_their_own_action_grid(loader):
    for angles in range(2, 52):
        config = dataclasses.replace(
            EnvConfig(),
            steer_actions=torch.round(torch.linspace(-1.0, 1.0, angles), decimals=3),
            accel_actions=torch.round(torch.linspace(-3, 3, 3), decimals=3),
        )
        env = GPUDriveTorchEnv(config=config, data_loader=loader, max_cont_agents=64, device="cpu")
        env.reset()
        assert env.action_space.n == 3 * angles
        env.step_dynamics(torch.full((2, 64), env.values_to_action_key[3.0, -1.0, 0.0]))
        assert env.get_obs()[0, 0, 0] * 100 == pytest.approx(10.3)
        if angles % 2:
            env.close()


def test_random_rollouts_end_and_are_filmed_over_every_batch(loader):
    env = GPUDriveTorchEnv(EnvConfig(), loader, 64, "cpu", render_config=RenderConfig())
    env.action_space.seed(0)
    env.vis.figsize = (2, 1.5)
    for batch, agents in enumerate([[3, 2], [1, 4]]):
        if batch:
            env.swap_data_batch()
        assert env.data_batch == loader.dataset[2 * batch : 2 * batch + 2]
        assert env.cont_agent_mask.sum(dim=1).tolist() == agents
        obs, frames = env.reset(), []
        for t in range(env.episode_len):
            actions = torch.Tensor([env.action_space.sample() for _ in range(128)]).reshape(2, 64)
            env.step_dynamics(actions)
            obs, reward, done = env.get_obs(), env.get_rewards(), env.get_dones()
            if t % 5 == 0:
                figures = env.vis.plot_simulator_state([0, 1], time_steps=[t, t], zoom_radius=70)
                frames.append([img_from_fig(figure) for figure in figures])
            if done.all():
                break
        assert done.all()
        assert obs.shape == (2, 64, 2984)
        assert reward.shape == done.shape == env.get_infos().shape == (2, 64)
        assert np.shape(frames)[1:] == (2, 150, 200, 3)
        assert (frames[0][1] != frames[-1][1]).any()
    assert env.get_scenario_ids() == {0: "1 cars", 1: "4 cars"}
    assert env.get_env_filenames() == {0: "tfrecord-2.json", 1: "tfrecord-3.json"}
    with pytest.raises(StopIteration):
        env.swap_data_batch()


def replay(loader, dynamics_model):
    """Return the env after a replay, the expert's tensors, and every distance to a log."""
    config = EnvConfig(dynamics_model=dynamics_model, collision_behavior="ignore")
    env = GPUDriveTorchEnv(config, loader, 64, device="cpu", action_type="continuous")
    mask = env.cont_agent_mask
    env.reset(mask)
    expert = env.get_expert_actions()
    misses = []
    for t in range(env.episode_len - 1):
        env.step_dynamics(expert[0][:, :, t, :])
        agents = env.native.agents()
        cars = agents[(agents.row >= 0) & agents.present]
        for scene, index, x, y in zip(cars.scene, cars.index, cars.x, cars.y, strict=True):
            log = env.native.scenes[scene]
            if log.valid[index, t + 1]:
                misses.append(np.hypot(*log.position[index, t + 1] - (x, y)))
    return env, expert, misses


MODELS = [
    "classic",
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("delta_local", "bicycle", "state")),
]


@pytest.mark.parametrize("dynamics_model", MODELS)
def test_expert_actions_take_every_agent_along_its_log_to_its_goal(tmp_path, dynamics_model):
    bend = street(2)
    for step in range(91):
        car, angle = bend["objects"][1], step / 100
        car["position"][step] = {"x": 100 * np.sin(angle), "y": 100 - 100 * np.cos(angle), "z": 0}
        car["velocity"][step] = {"x": 10 * np.cos(angle), "y": 10 * np.sin(angle)}
        car["heading"][step], car["goalPosition"] = angle, car["position"][step]
    loader = SceneDataLoader(folder_of(tmp_path, bend), 1, 1)
    env, expert, misses = replay(loader, dynamics_model)
    widths = [10 if dynamics_model == "state" else 3, 2, 2, 1]
    assert [tensor.shape for tensor in expert] == [(1, 64, 91, width) for width in widths]
    assert max(misses) < 0.1
    assert env.get_infos().goal_achieved[env.cont_agent_mask].all()


@pytest.mark.parametrize("dynamics_model", MODELS)
def test_expert_actions_replay_real_logs(data, dynamics_model):
    env, _, misses = replay(SceneDataLoader(data / "drive/examples", 4, 4), dynamics_model)
    assert np.median(misses) < 0.05  # two logs jump by over 15 m/s in a step, as no car can
    missed = env.get_infos().goal_achieved[env.cont_agent_mask] == 0
    # One of the two overshoots its goal, and classic cars cannot reverse.
    assert missed.nonzero().flatten().tolist() == ([17] if dynamics_model == "classic" else [])


def test_a_gpudrive_policy_drives_safely_through_padded_tensors(data):
    policy = wb.load_policy(data / "drive/policies/gpudrive_75_scenes.pt")
    config = EnvConfig(collision_behavior="ignore", reward_type="weighted_combination")
    env = GPUDriveTorchEnv(config, SceneDataLoader(data / "drive/examples", 4, 4), 64, "cpu")
    obs, mask = env.reset(), env.cont_agent_mask
    erred = torch.zeros_like(mask)
    for _ in range(env.episode_len):
        actions = torch.zeros((4, 64), dtype=torch.int64)
        actions[mask] = policy(obs[mask])
        env.step_dynamics(actions)
        obs, info = env.get_obs(), env.get_infos()
        erred |= (info.collided + info.off_road) > 0
    assert info.goal_achieved[mask].float().mean() > 0.95
    assert erred[mask].float().mean() < 0.06
