"""The other dynamics, the actions that follow a log under each, and their export."""

import cmath
import json

import numpy as np
import pytest

import worldbatch as wb
from tests.drive.scenes import coast, moved, started, straight
from worldbatch.cli import main
from worldbatch.drive import Scene, demonstrations, generate_towns, load_scenes

FAR_GOAL = {"goal": [(900, 900)]}
# The mean displacement that each kind of expert stays under, in metres.
BOUNDS = [
    *[
        (kind, type, 0.2)
        for kind in ("bicycle", "invertible", "jerk")
        for type in ("continuous", "discrete")
    ],
    ("delta", "discrete", 0.2),
    ("delta", "continuous", 0.01),
    ("state", "continuous", 0.01),
]


def car_after(dynamics, actions, start=(7, -3, 0.5, 10), **options):
    env = started(straight(start, **FAR_GOAL), dynamics=dynamics, **options)
    for action in actions:
        env.step([action])
    car = env.agents()[0]
    return car.x + 1j * car.y, car.heading, car.speed


def test_the_invertible_bicycle_goes_straight_and_then_turns():
    travel = 1 + 0.5 * 2 * 0.01
    expected = 7 - 3j + travel * cmath.exp(0.5j), 0.5 - 0.15 * travel, 10.2
    moved_to = car_after("invertible", [(0.5, -0.5)], action_type="continuous")
    assert moved_to == pytest.approx(expected, abs=1e-5)


def test_delta_moves_within_the_cars_own_frame():
    expected = 7 - 3j + (2 - 1j) * cmath.exp(0.5j), 0.5 + 0.8, 20
    moved_to = car_after("delta", [(0.5, -0.5, 0.25)], action_type="continuous")
    assert moved_to == pytest.approx(expected, abs=1e-5)


def test_state_takes_a_pose_in_the_datasets_frame():
    assert car_after("state", [(20, 30, 7, -2)]) == pytest.approx(
        (20 + 30j, 7 - 2 * np.pi, -2), abs=1e-4
    )


def test_jerks_add_up_to_accelerations_that_stop_at_zero_and_at_their_limits():
    ahead, hold, brake = (6, 3), (4, 3), (0, 3)  # 4, 0 and -15 m/s³
    assert car_after("jerk", [ahead] * 5)[2] == pytest.approx(10 + 4 * 0.5**2 / 2, abs=1e-4)
    assert car_after("jerk", [ahead, brake, hold, hold])[2] == pytest.approx(10.04, abs=1e-4)
    speeds = [car_after("jerk", [ahead] * steps)[2] for steps in (20, 30)]
    assert speeds[1] - speeds[0] == pytest.approx(4, abs=1e-3)


def test_a_steady_sideways_acceleration_drives_a_circle_and_is_observed():
    env = started(straight((0, 0, 0, 10), **FAR_GOAL), dynamics="jerk")
    for _ in range(5):
        env.step([(4, 5)])
    centres = []
    for _ in range(30):
        obs, car = env.step([(4, 3)])[0], env.agents()[0]
        centres.append(car.x + 1j * car.y + 50j * cmath.exp(1j * car.heading))
    assert abs(np.array(centres) - centres[0]).max() < 0.01
    assert env.layout.split(obs)["commanded"][0] == pytest.approx([0, 0.5], abs=1e-5)


def mean_displacement(scenes, **options):
    """Record the expert's actions, and replay them without looking in a second env."""
    options = {"on_goal": "ignore", "collision_scale": 0.7, "episode_length": 90} | options
    env, replay, errors = started(scenes, **options), started(scenes, **options), []
    for step in range(1, 91):
        actions, valid = env.expert_actions()
        assert actions in env.action_space
        env.step(actions)
        replay.step(actions)
        cars = replay.agents()
        cars = cars[(cars.row >= 0) & valid[cars.row]]
        assert all(scenes[s].valid[i, step] for s, i in zip(cars.scene, cars.index, strict=True))
        logged = [scenes[s].position[i, step] for s, i in zip(cars.scene, cars.index, strict=True)]
        errors += list(abs(np.array(logged) @ (1, 1j) - cars.x - 1j * cars.y))
    assert len(errors) > 40 * env.num_envs
    return np.mean(errors)


@pytest.mark.parametrize(("dynamics", "action_type", "bound"), BOUNDS)
def test_expert_actions_replay_a_town(dynamics, action_type, bound):
    scenes = [moved(generate_towns(1)[0], 2.0, (8000, -3000))]
    mirroring = dynamics != "state"
    options = {"dynamics": dynamics, "action_type": action_type, "mirroring": mirroring * 1.0}
    assert mean_displacement(scenes, **options) < bound


@pytest.mark.slow
@pytest.mark.parametrize(("dynamics", "action_type", "bound"), BOUNDS)
def test_expert_actions_replay_real_drivers(data, dynamics, action_type, bound):
    scenes = load_scenes(data / "drive/validation")
    assert mean_displacement(scenes, dynamics=dynamics, action_type=action_type) < bound


@pytest.mark.parametrize("dynamics", ["bicycle", "delta", "state"])
def test_actions_into_a_gap_or_past_the_log_are_invalid_but_carry_the_car_on(dynamics):
    valid = np.ones((1, 21), bool)
    valid[0, 5:9] = False
    scene = straight((0, 0, 0, 10), steps=21, valid=valid, **FAR_GOAL)
    env, marks = started(scene, dynamics=dynamics, episode_length=91), []
    for _ in range(30):
        actions, usable = env.expert_actions()
        marks.append(usable[0])
        env.step(actions)
    assert marks == [*valid[0, 1:], *[False] * 10]
    assert env.agents().x[0] == pytest.approx(30, abs=0.01)


def test_a_warm_start_takes_up_the_log_at_that_entry():
    time = np.arange(91) / 10
    paths = [np.column_stack([time**2, np.full(91, y)]) for y in (0, 9, 18)]
    valid = np.ones((3, 91), bool)
    valid[0, :5] = valid[1, 10] = False
    scene = Scene(position=paths, valid=valid, expert=[False, False, True])
    env = started(scene, init_steps=10)
    agents = env.agents()
    assert (agents.row.tolist(), agents.present.tolist()) == ([0, -1, -1], [True, False, True])
    assert (agents.x[0], agents.speed[0], *env.read("acceleration")[0]) == pytest.approx(
        (1, 2, 2), abs=1e-4
    )
    coast(env, 10)
    assert env.agents().x[2] == pytest.approx(4)
    with pytest.raises(wb.InputError, match="valid at entry 91"):
        started(scene, init_steps=91)


def test_exported_pairs_are_what_the_env_shows_and_the_expert_does():
    scene = straight((0, 0, 0, 10), (0, 9, 0, 5), steps=11, id=[70, 30], scenario_id="s")
    options = {"scenes": scene, "dynamics": "delta", "action_type": "continuous"}
    (pairs,) = demonstrations(goal_radius=0.7, **options)
    assert (pairs.id.tolist(), pairs.step.tolist()) == (
        [70] * 10 + [30] * 9,
        [*range(10), *range(9)],
    )
    assert set(pairs.scenario_id) == {"s"}
    np.testing.assert_allclose(pairs.action[:, 0], [0.25] * 10 + [0.125] * 9, atol=1e-5)
    np.testing.assert_array_equal(
        pairs.obs[pairs.step == 0], wb.make("drive", **options).reset()[0]
    )


def test_the_command_writes_the_pairs_and_overwrites_nothing(tmp_path, capsys):
    command = f"imitation drive --towns 2 --num-envs 1 --episode-length 4 --out {tmp_path} --json"
    assert main(command.split()) == 0
    files = [np.load(path) for path in sorted(tmp_path.glob("*.npz"))]
    assert len(files) == 2
    assert (
        sum(len(each["action"]) for each in files) == json.loads(capsys.readouterr().out)["pairs"]
    )
    assert files[0]["obs"].shape[1] == 377
    assert main(command.split()) == 2
