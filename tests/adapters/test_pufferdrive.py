import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import worldbatch as wb
from tests.adapters.scene_folders import folder_of, street
from worldbatch.adapters.pufferdrive import Drive

COAST = 3 * 13 + 6


@pytest.fixture
def make(tmp_path):
    def make_env(*documents, **arguments):
        documents = documents or (street(3),)
        usual = {"num_agents": 3, "num_maps": len(documents), "resample_frequency": 0}
        return Drive(**usual | {"map_dir": folder_of(tmp_path, *documents)} | arguments)

    return make_env


def coast(env):
    return env.step(np.full((env.num_agents, 1), COAST))


def test_maps_fill_one_axis_of_agents_in_reused_buffers(make):
    env = make(street(3), street(0), street(2), num_agents=11)
    obs, logs = env.reset(seed=0)
    assert (obs.shape, logs) == ((11, 1848), [])
    assert env.single_action_space.nvec.tolist() == [91]
    assert set(env.map_ids) == {0, 2}
    sizes = [{0: 3, 2: 2}[number] for number in env.map_ids]
    assert env.agent_offsets == [0, *np.cumsum(sizes[:-1]), 11]
    results = env.step(env.action_space.sample())
    buffers = obs, env.rewards, env.terminals, env.truncations
    assert all(result is buffer for result, buffer in zip(results, buffers, strict=False))


def test_the_last_step_only_restarts_and_reports_the_episode(make):
    env = make(street(1), num_agents=2, reward_goal=2.0, goal_radius=2.5)
    first = env.reset()[0].copy()
    for _ in range(2):
        for _ in range(90):
            *_, terminals, truncations, logs = coast(env)
            assert not any([*terminals, *truncations, *logs])
        obs, rewards, terminals, truncations, (log,) = coast(env)
        assert np.array_equal(obs, first)
        assert truncations.all()
        assert not any([*rewards, *terminals])
        nonzero = {name: value for name, value in log.items() if value}
        expected = {"score": 1, "completion_rate": 1, "episode_return": 2, "episode_length": 90}
        assert nonzero == expected | {"n": 2}


def test_maps_are_drawn_anew_by_the_seed(make):
    def drawn(seed):
        env = make(*map(street, range(2, 7)), num_agents=2, resample_frequency=3, seed=seed)
        maps = []
        for step in range(1, 25):
            assert coast(env)[2].all() == (step % 3 == 0)
            maps += env.map_ids
        return maps

    assert drawn(1) == drawn(1) != drawn(2)
    assert len(set(drawn(1))) > 2


def test_a_removed_agent_terminates_once_and_is_masked_until_the_restart(make):
    env = make(street(1), num_agents=1, offroad_behavior=2, scenario_length=30, report_interval=60)
    env.async_reset()
    history = []
    for _ in range(60):
        env.send([COAST - 2.0])
        _, _, terminals, _, logs, _, masks = env.recv()
        history.append((terminals[0], masks[0]))
    ended, counted = np.array(history[:30]).T
    (last,) = np.flatnonzero(ended)
    assert counted.tolist() == [True] * (last + 1) + [False] * (28 - last) + [True]
    assert history[:30] == history[30:]
    assert (logs[0]["offroad_rate"], logs[0]["episode_length"], logs[0]["n"]) == (1, last + 1, 2)


def test_states_and_logs_are_in_the_datasets_frame(make):
    env = make(init_steps=10, max_controlled_agents=2)
    coast(env)
    state, logs = env.get_global_agent_state(), env.get_ground_truth_trajectories()
    assert state["id"].tolist() == logs["id"][:, 0].tolist() == [10, 11, 10]
    assert logs["x"].shape == logs["valid"].shape == (3, 1, 81)
    assert logs["x"][:, 0, 1].tolist() == [11, -1, 11]
    assert state["x"] == pytest.approx([11, -1, 11], abs=1e-4)


def test_create_only_controlled_leaves_out_the_parked_car(make):
    assert 99 in make().native.agents().id
    assert make(init_mode="create_only_controlled").native.agents().id.tolist() == [10, 11, 12]


def test_given_buffers_are_filled_and_a_picture_has_its_size(make):
    shared = {"observations": np.zeros((3, 1848), np.float32), "rewards": np.ones(3, np.float32)}
    env = make(buf=shared, width=64, height=48)
    assert shared["observations"][:, 2] * 100 == pytest.approx([10] * 3)
    assert not shared["rewards"].any()
    assert env.render().shape == (48, 64, 3)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"dynamics_model": "jerk"}, 'dynamics="jerk"'),
        ({"reward_ade": -0.1}, "off_log"),
        ({"dt": 0.2}, "always 0.1 s"),
        ({"goal_speed": 5}, "goal_speed=5 is not offered"),
        ({"goal_behavior": 3}, "goal_behavior=3: choose from 0, 1, 2"),
        ({"num_maps": 2}, "has only 1"),
        ({"num_agents": 0}, "num_agents=0"),
        ({"num_agents": None}, "num_agents"),
        ({"human_agent_idx": 3}, "human_agent_idx=3: there are 3 agents"),
        ({"reward_goal": np.nan}, "reward_goal must be a finite number, not nan"),
        ({"map_dir": "nowhere"}, "map_dir='nowhere'"),
        ({"scenario_length": 1}, "scenario_length"),
        ({"buf": {"rewards": np.zeros(4)}}, "buf['rewards']"),
    ],
)
def test_an_argument_is_refused_with_its_name_or_its_replacement(make, arguments, named):
    with pytest.raises(wb.InputError, match=re.escape(named)):
        make(**arguments)


def test_it_loads_no_torch():
    code = "import sys, worldbatch.adapters.pufferdrive; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_it_repeats_a_recording_of_pufferdrive(data, tmp_path):
    name = data / "drive/golden/tfrecord-00000-of-01000_4"
    golden = np.load(name.with_suffix(".npz"))
    shutil.copy(name.with_suffix(".bin"), tmp_path / "map_000.bin")
    env = Drive(num_agents=len(golden["object_id"]), num_maps=1, map_dir=tmp_path)
    env.reset()
    for step, actions in enumerate(golden["action"], 1):
        obs, rewards, *_ = env.step(actions[:, None])
        assert rewards == pytest.approx(golden["reward"][step])
        if step == golden["obs_steps"][-1]:
            assert np.abs(obs - golden["obs"][-1]).max() < 1e-3
    x = golden["x"][-1] + golden["center"][0]
    assert env.get_global_agent_state()["x"] == pytest.approx(x, abs=0.01)
    (log,) = env.step(actions)[-1]
    assert log["completion_rate"] == golden["goal"].any(axis=0).mean()
    assert log["avg_collisions_per_agent"] == golden["collision"].sum(axis=0).mean()
    assert log["offroad_rate"] == golden["offroad"].any(axis=0).mean()
