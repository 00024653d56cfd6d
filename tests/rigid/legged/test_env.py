"""Observations, commands, randomisation and rewards."""

import os
from multiprocessing import get_context

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from tests.rigid.legged.robots import calm, pup, scene_of, stand
from worldbatch.rigid.legged.pattern import pattern
from worldbatch.rigid.legged.rewards import REWARDS


def wriggle(env, steps, size=0.5):
    rng = np.random.default_rng(0)
    for _ in range(steps):
        action = rng.uniform(-size, size, env.action_space.shape)
        results = env.step(action)
    return action, results


def test_the_sensors_read_what_mujoco_computes():
    env, scene = calm(), scene_of()
    env.reset()
    action, (obs, *_) = wriggle(env, 15)
    parts, mj, data = env.layout.split(obs), scene.mj, mujoco.MjData(scene.mj)
    for row, state in enumerate(zip(*env.read("qpos", "qvel"), strict=True)):
        data.qpos, data.qvel = state
        mujoco.mj_forward(mj, data)
        angles = data.qpos[7:] - scene.robot.home[7:]
        frame = [*data.qvel[3:6], *-data.xmat[1, 6:], *angles, *data.qvel[6:], *action[row]]
        np.testing.assert_allclose(parts["sensors"][row, :42], frame, atol=1e-5)
        level = complex(*data.qvel[:2]) / np.exp(1j * np.arctan2(*data.xmat[1, [3, 0]]))
        np.testing.assert_allclose(
            parts["velocity"][row], [level.real, level.imag, data.qvel[2]], atol=1e-5
        )
        for foot, (height, speed, _) in zip(
            scene.robot.feet, parts["stance"][row, 1:].reshape(4, 3), strict=True
        ):
            point, jacobian = (
                data.geom_xpos[mj.body_geomadr[foot] + 1] - [0, 0, 0.022],
                np.zeros((3, mj.nv)),
            )
            mujoco.mj_jac(mj, data, jacobian, None, point, foot)
            assert (height, speed) == pytest.approx(
                (point[2], np.hypot(*jacobian[:2] @ data.qvel)), abs=1e-4
            )


def test_history_holds_the_last_frames_with_their_own_noise():
    env = calm(history=4, noise=1)
    first = env.layout.split(env.reset()[0])["sensors"].reshape(4, 4, 42)
    assert (first == first[:, :1]).all()
    assert 0.1 < np.abs(first[:, 0, 18:30]).max() <= 1.5
    one, two = (env.layout.split(wriggle(env, 1)[1][0])["sensors"] for _ in range(2))
    np.testing.assert_array_equal(two[:, 42:], one[:, :-42])


def test_the_actor_sees_only_what_a_robot_has_unless_asked():
    def seen(env):
        return [part.name for part in env.layout if not part.critic_only]

    assert seen(calm()) == ["sensors", "command"]
    assert seen(calm(actor_sees=["scan", "velocity"])) == ["sensors", "command", "velocity", "scan"]


def test_the_clock_runs_and_stops_at_a_zero_command():
    env = calm(2, gait_rate=2.5)
    env.steer([[0, 0, 0], [0, 0, 0.1]])
    env.reset()
    clocks = np.array(
        [env.layout.split(stand(env, 1)[0])["command"][:, 3:] @ [1, 1j] for _ in range(30)]
    )
    assert not clocks[:, 0].any()
    np.testing.assert_allclose(clocks[1:, 1] / clocks[:-1, 1], np.exp(2j * np.pi / 20), atol=1e-5)


def test_commands_are_redrawn_within_their_range_unless_steered():
    env = calm(200, command_range=(2, 0, 0.5), command_seconds=0.1, standing_share=0.25)
    env.reset()
    drawn = np.array([env.layout.split(stand(env, 1)[0])["command"][:, :3] for _ in range(20)])
    assert np.flatnonzero(np.diff(drawn, axis=0).any(axis=(1, 2))).tolist() == [3, 8, 13, 18]
    assert np.abs(drawn).max(axis=(0, 1)) == pytest.approx([2, 0, 0.5], abs=0.05)
    assert (~drawn.any(axis=2)).mean() == pytest.approx(0.25, abs=0.05)
    env.steer([0.3, 0, 0])
    assert env.layout.split(stand(env, 9)[0])["command"][:, 0] == pytest.approx(0.3)
    with pytest.raises(wb.InputError, match=r"commands\[0, 0\] is nan"):
        env.steer([np.nan, 0, 0])


def test_a_delay_holds_the_last_target_for_some_time_steps():
    env = calm(64, delay=0.02)
    env.reset()
    env.step(np.ones((64, 12)))
    delay, ctrl = env.read("delay", "ctrl")
    assert {*delay.tolist()} == {0, 1, 2, 3, 4}
    np.testing.assert_array_equal(ctrl[:, 0] == 0, delay == 4)


def test_each_episode_draws_its_mass_gains_and_friction():
    env, names = wb.make("legged", num_envs=200), ("body_mass", "actuator_gainprm", "geom_friction")
    env.reset()
    plain = calm()
    plain.reset()
    (mass, gain, friction), (mass0, gain0, friction0) = env.read(*names), plain.read(*names)
    for drawn, low, high in [
        (mass.sum(axis=1) / mass0[0].sum(), 0.9, 1.1),
        (gain[..., 0] / gain0[0, :, 0], 0.9, 1.1),
        (friction[:, [0, -1], 0], 0.4, 1),
    ]:
        assert (drawn.min(), drawn.max()) == pytest.approx((low, high), abs=0.02)
    assert friction0[0, -1, 0] == pytest.approx(0.8)


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
def test_a_fall_terminates_and_is_reported(mode):
    env = calm(stiffness=0.5, autoreset_mode=mode)
    env.reset()
    results = [stand(env, 1) for _ in range(30)]
    assert sum(each[2] for each in results).all()
    assert all(np.array_equal(each[2], each[4]["fallen"]) and not each[3].any() for each in results)


@pytest.mark.parametrize("name", REWARDS)
def test_each_reward_is_its_formula(name):
    env, home = calm(32, rewards=dict.fromkeys(REWARDS, 0) | {name: 1}), scene_of().robot
    env.reset()
    wriggle(env, 8, size=3)
    action, (_, reward, *_, info) = wriggle(env, 1, size=2)
    names = (
        "qpos qvel command linear_velocity angular_velocity up base_height foot_height foot_speed"
    )
    qpos, qvel, command, linear, angular, up, height, lifted, speed = env.read(*names.split())
    wanted, previous, force = env.read("wanted_height", "previous_action", "actuator_force")
    error, miss = (
        np.hypot(*(linear - command).T[:2]),
        (lifted.clip(0) - wanted) / scene_of().swing_height,
    )
    gait = np.where(wanted, 1 - np.maximum(-miss, 0.3 * miss), 1 - miss - speed / 2).clip(0)
    lift, sweep = pattern(env.scene).values()
    angle = 2 * np.pi * (env.read("gait_phase")[0][:, None] + home.phases)
    reach = command[:, :1] / (4 * env.scene.gait_rate)
    walk = wanted / env.scene.swing_height @ lift - reach * np.cos(angle) @ sweep
    formulas = {
        "velocity": np.exp(-4 * error**2),
        "velocity_error": error.clip(max=1),
        "yaw": np.exp(-4 * (angular - command)[:, 2] ** 2),
        "yaw_error": np.abs(angular - command)[:, 2].clip(max=2),
        "gait": gait.mean(axis=1),
        "pattern": np.abs((qpos - home.home)[:, 7:] - walk).mean(axis=1),
        "pose": np.exp(-np.square(qpos - home.home)[:, 7:].sum(axis=1)),
        "height": (height / home.height - 1) ** 2,
        "tilt": np.square(up[:, :2]).sum(axis=1),
        "bounce": qvel[:, 2] ** 2,
        "wobble": np.square(qvel[:, 3:5]).sum(axis=1),
        "slip": (speed * (lifted < 0.002)).sum(axis=1),
        "action_change": np.square(action - previous).sum(axis=1),
        "effort": 0 * qvel[:, 0],  # servos have no activation
        "power": np.abs(force * qvel[:, 6:]).sum(axis=1),
        "fall": info["fallen"],
    }
    stepped = ~info["episode_start"]
    if name == "collision":
        assert not reward[stepped & (height > 0.25) & (up[:, 2] > 0.9)].any()
    else:
        np.testing.assert_allclose(reward[stepped], formulas[name][stepped], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
def test_lying_on_the_ground_is_a_collision(engine):
    only = dict.fromkeys(REWARDS, 0) | {"collision": 1}
    env = calm(stiffness=0.5, engine=engine, rewards=only, terminations={"fall": None})
    env.reset()
    assert not stand(env, 1)[1].any()
    assert stand(env, 50)[1].all()


@wb.stage
def pressure(model, state, row):
    total = 0.0
    for contact in range(state.contact_count[row, 0]):
        total += state.contact_push[row, contact, 2]
    return total


def test_a_users_stage_reads_the_engines_fields():
    env = calm(rewards=dict.fromkeys(REWARDS, 0) | {"pressure": (pressure, 1)})
    env.reset()
    assert stand(env, 150)[1] == pytest.approx(11 * 9.81, rel=0.02)


def test_mujoco_steps_the_same_task():
    ours, theirs = (wb.make("legged", num_envs=20, engine=e) for e in ("worldbatch", "mujoco"))
    np.testing.assert_array_equal(ours.reset()[0], theirs.reset()[0])
    one, other = (wriggle(env, 12)[1] for env in (ours, theirs))
    assert not np.array_equal(one[0], other[0])
    assert np.median(np.abs(one[0] - other[0]).max(axis=1)) < 1e-2


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
def test_a_world_that_diverges_is_truncated_and_counted(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log
    env = calm(engine=engine)
    env.reset()
    stand(env, 3)
    env._state.qvel[2, 0] = np.nan
    obs, reward, _, truncated, _ = stand(env, 1)
    assert np.isfinite(obs).all() & np.isfinite(reward).all()
    assert truncated.tolist() == [False, False, True, False]
    assert stand(env, 5)[-1]["active"].all()
    assert env.counts["non_finite_worlds"] == 1


def test_a_frame_shows_the_robot_in_the_middle_of_its_ground():
    env = calm(terrain="stairs")
    env.reset()
    frame = env.render()[1].astype(int)
    rows, columns = np.nonzero(frame[..., 0] > frame[..., 2] + 60)
    assert len(rows) > 5000
    assert (rows.mean(), columns.mean()) == pytest.approx((250, 480), abs=50)


SENSED = """<sensor><framepos objtype="xbody" objname="trunk"/><subtreelinvel body="trunk"/>
<framelinacc objtype="xbody" objname="trunk"/></sensor>"""


@wb.stage
def outputs(model, state, row, out):
    for axis in range(3):
        out[axis] = state.xpos[row, 3, axis]
    for index in range(9):
        out[3 + index] = state.sensordata[row, index]


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
def test_poses_and_sensors_are_those_of_the_present_state_and_change_nothing(engine):
    options = {"model": pup(more=SENSED), "engine": engine, "episode_length": 20}
    env, plain = calm(observations={"own": (outputs, 12)}, **options), calm(**options)
    model = env._blueprint.scene.mj
    data, obs = mujoco.MjData(model), env.reset()[0]
    plain.reset()
    for _ in range(25):
        data.qpos, data.qvel, data.ctrl = (each[1] for each in env.read("qpos", "qvel", "ctrl"))
        mujoco.mj_forward(model, data)
        np.testing.assert_allclose(obs[1, -12:-3], [*data.xpos[3], *data.sensordata[:6]], atol=1e-4)
        np.testing.assert_allclose(obs[1, -3:], data.sensordata[6:], atol=0.05)
        (obs, reward, *_), (expected, expected_reward, *_) = stand(env, 1), stand(plain, 1)
        np.testing.assert_array_equal(obs[:, :-12], expected)
        np.testing.assert_array_equal(reward, expected_reward)
    np.testing.assert_array_equal(plain.read("xpos")[0][:, 3], obs[:, -12:-9])


def test_a_sensor_that_is_not_computed_cannot_be_read():
    model = pup(
        more=SENSED.replace(
            "</sensor>", '<e_kinetic name="energy" nsample="2" delay="0.01"/></sensor>'
        )
    )
    with pytest.raises(wb.InputError, match=r"state.sensordata: .* sensor energy"):
        calm(model=model, observations={"own": (outputs, 12)})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_forked_child_steps_mujocos_engine_as_its_parent_would():
    def child():
        results.put(stand(env, 3)[0])
        env.close()

    env, fork = wb.make("legged", num_envs=8, engine="mujoco", threads=2), get_context("fork")
    env.reset()
    stand(env, 2)
    results = fork.Queue()
    process = fork.Process(target=child, daemon=True)
    process.start()
    np.testing.assert_allclose(results.get(timeout=120), stand(env, 3)[0], atol=1e-5)
    process.join(120)
    assert process.exitcode == 0
