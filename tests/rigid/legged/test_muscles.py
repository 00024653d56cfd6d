"""`legged` with muscles: excitations, synergies, the walking pattern and the training defaults."""

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from tests.rigid.task.models import biped
from tests.rigid.task.test_suite import stepped
from worldbatch.cli.evaluation import choose_policy
from worldbatch.core import registry
from worldbatch.rigid.legged.pattern import pattern
from worldbatch.rigid.legged.rewards import REWARDS


def test_legged_drives_muscles_and_faces_as_the_pelvis_does():
    env, (obs, *_) = stepped("legged", 3, 8, model=biped(), terrain="rough", delay=0, noise=0)
    scene, parts = env.scene, env.layout.split(obs)
    assert env.single_action_space.shape == (16,)
    assert (len(scene.joints), scene.substeps) == (8, 5)
    np.testing.assert_allclose(scene.robot.footprints[:, 1], [0.1, -0.1], atol=1e-6)
    assert scene.foot_geoms.sum() == 4
    ctrl, action, act = env.read("ctrl", "applied_action", "act")
    np.testing.assert_allclose(ctrl, 1 / (1 + np.exp(2.5 - 5 * action)), rtol=1e-5)
    np.testing.assert_array_equal(parts["activations"], act)
    assert act.min() > 0


def test_muscles_pay_for_their_activation():
    only = dict.fromkeys(REWARDS, 0) | {"effort": 1}
    env, (_, reward, *_) = stepped("legged", 3, 8, model=biped(), rewards=only)
    np.testing.assert_allclose(reward, np.square(env.read("act")[0]).mean(axis=1), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"model": biped(), "stiffness": 9}, "has muscles"), ({"synergies": True}, "has servos")],
)
def test_an_option_for_the_other_kind_of_actuator_is_refused(options, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.make("legged", **options)


def test_a_synergy_excites_the_muscle_that_pulls_toward_the_target():
    env, _ = stepped("legged", 3, 8, model=biped(), synergies=True, delay=0)
    assert env.single_action_space.shape == (8,)
    qpos, qvel = env.read("qpos", "qvel")
    action = env.action_space.sample()
    env.step(action)
    error = 0.5 * action - qpos[:, 7:] - 0.04 * qvel[:, 6:]
    # A muscle shortens its transmission, so the one with the positive gear turns a joint back.
    wanted = (0.03 + np.stack([-error, error], axis=-1) / 0.8).clip(0, 1).reshape(8, 16)
    np.testing.assert_allclose(env.read("ctrl")[0], wanted, atol=1e-5)
    assert env.deployment()[0]["synergies"]["joints"][:2] == ["hipL", "kneeL"]
    assert env.deployment()[0]["action_scale"] == 0.5


@pytest.mark.parametrize("feet", [None, ("toesL", "toesR")])
def test_a_foot_on_its_heel_or_its_toes_has_not_left_the_ground(feet):
    env, _ = stepped("legged", 12, 64, model=biped(), terrain="flat", feet=feet)
    mj = env.scene.mj
    data = mujoco.MjData(mj)
    lowest = []
    for data.qpos in env.read("qpos")[0]:
        mujoco.mj_kinematics(mj, data)
        bottoms = data.geom_xpos[:, 2] - np.abs(data.geom_xmat[:, 8]) * mj.geom_size[:, 1] - 0.04
        lowest.append([bottoms[mj.body(name).geomadr[0]] for name in ("heelL", "toesL")])
    np.testing.assert_allclose(env.read("foot_height")[0][:, 0], np.min(lowest, axis=1), atol=1e-4)
    assert np.diff(lowest).min() < -0.005 < 0.005 < np.diff(lowest).max()


def test_the_pattern_lifts_and_sweeps_one_level_foot():
    scene = wb.make("legged", model=biped(), num_envs=1, swing_height=0.04).scene
    lift, sweep = (each[0] for each in pattern(scene).values())

    def toes(turns):
        data = scene.posed(scene.home + np.pad(turns, (7, 0)))
        return np.array([data.body(name).xpos for name in ("toesL", "toesR")]) - data.xpos[1]

    np.testing.assert_allclose(toes(lift) - toes(0 * lift), [(0, 0, 0.04), (0, 0, 0)], atol=2e-3)
    np.testing.assert_allclose(lift[:3].sum(), 0, atol=0.02)
    swept = toes(lift + 0.05 * sweep) - toes(lift - 0.05 * sweep)
    np.testing.assert_allclose(swept, [(0, 0.1, 0), (0, 0, 0)], atol=5e-3)


def test_a_moving_start_is_in_stride_at_the_commanded_speed():
    commands = {"command_centre": (0.8, 0, 0), "command_range": (0.3, 0, 0), "standing_share": 0}
    env = wb.make("legged", model=biped(), num_envs=400, moving_starts=0.75, **commands)
    env.reset(seed=0)
    velocity, command, qpos = env.read("linear_velocity", "command", "qpos")
    assert (command[:, 0].min(), command[:, 0].max()) == pytest.approx((0.5, 1.1), abs=0.02)
    is_moving = velocity.any(axis=1)
    assert is_moving.mean() == pytest.approx(0.75, abs=0.07)
    np.testing.assert_allclose(velocity[is_moving], command[is_moving], atol=1e-5)
    spread = np.abs(qpos[:, 7] - qpos[:, 11])
    assert spread[is_moving].min() > spread[~is_moving].max()


def test_a_model_with_muscles_gets_training_defaults_of_its_own(tmp_path):
    small = {"steps": 256, "num_envs": 16, "batch_size": 128, "quiet": True}
    policy = wb.train("legged", tmp_path / "a", model=biped(), rewards={"tilt": -1}, **small)
    tuned = wb.train("legged", tmp_path / "b", init_from=tmp_path / "a", terrain="rough", **small)
    for each in policy, tuned:
        options = each.make_env(num_envs=1).options
        assert (options.synergies, options.moving_starts) == (True, 0)
        assert options.rewards["tilt"] == -1
        assert options.rewards["pattern"] < 0
        assert each.config.gae_lambda == 0.9
    servos = wb.train("legged", tmp_path / "c", **small)
    assert servos.config.gae_lambda == 0.8


@pytest.mark.parametrize(
    ("given", "centre"),
    [
        ({}, (0.8, 0, 0)),
        ({"command_range": (1.0, 0.5, 1.0)}, (0, 0, 0)),
        ({"command_range": (0.2, 0, 0), "command_centre": (1, 0, 0)}, (1, 0, 0)),
    ],
)
def test_a_command_range_of_ones_own_is_not_about_the_tuned_centre(tmp_path, given, centre):
    small = {"steps": 128, "num_envs": 16, "batch_size": 128, "quiet": True}
    policy = wb.train("legged", tmp_path, model=biped(), **given, **small)
    assert policy.make_env(num_envs=1).options.command_centre == centre


def test_eval_says_that_a_new_command_range_keeps_the_centre_of_the_run(tmp_path, caplog):
    wb.train("legged", tmp_path, model=biped(), steps=128, num_envs=16, batch_size=128, quiet=True)
    given = {"command_range": (0, 0, 0)}
    choose_policy(registry.task("legged"), str(tmp_path), given | {"command_centre": (1, 0, 0)})
    assert "command_centre" not in caplog.text
    choose_policy(registry.task("legged"), str(tmp_path), given)
    assert "from the run's command_centre, (0.8, 0.0, 0.0)" in caplog.text
