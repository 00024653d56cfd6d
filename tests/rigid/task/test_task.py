"""What `Task` does for a task of one's own, with both engines."""

import dataclasses
import json
import math

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from examples.arm import MODEL, Arm
from tests.rigid.task.models import gantry
from worldbatch.cli import main
from worldbatch.jit import compiler
from worldbatch.rigid import Observation, Task

both_engines = pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])

PUCK = """<mujoco><option timestep="0.005"/><worldbody><geom type="plane" size="0 0 1"/>
<body pos="0 0 0.1"><freejoint/><geom size="0.1"/><site name="middle"/>
<body><joint name="wheel" damping="0.1"/><geom size="0.05" contype="0" conaffinity="0"/></body>
</body></worldbody><actuator><motor joint="wheel" ctrlrange="-2 3"/></actuator></mujoco>"""
ROPE = """<flexcomp name="rope" type="grid" count="4 1 1" spacing="0.1 0.1 0.1" dim="1" pos="0 1 1">
<edge equality="true"/><pin id="0"/></flexcomp></worldbody>"""


class Plain(Task):
    default_model = mujoco.MjSpec.from_string(PUCK)
    observations = {"qpos": Observation("qpos"), "qvel": Observation("qvel", first=6, noise=0.5)}


def subclass(base, **attributes):
    return type(base.__name__, (base,), attributes)


def started(task, rows=3, **options):
    env = task(num_envs=rows, **options)
    env.reset(seed=0)
    return env


def act(env, action, steps=1):
    for _ in range(steps):
        results = env.step(np.full(env.action_space.shape, action))
    return results


def replayed(env, before, row=0):
    """Return MuJoCo's data after the env's last step, from the state before it."""
    model = env.scene.mj
    data = mujoco.MjData(model)
    data.qpos, data.qvel = (each[row] for each in before)
    data.ctrl, data.mocap_pos = (each[row] for each in env.read("ctrl", "mocap_pos"))
    mujoco.mj_step(model, data, env.scene.substeps)
    return model, data


class TestActions:
    def test_direct_ones_span_the_control_range(self):
        env = started(Plain)
        assert (env.single_action_space.low, env.single_action_space.high) == (-2, 3)
        act(env, 2.5)
        assert (env.read("ctrl")[0] == 2.5).all()

    def test_position_targets_are_offsets_from_home(self):
        env = started(subclass(Plain, actions="position"), model=gantry(), action_scale=0.1)
        act(env, -0.3, steps=2)
        np.testing.assert_allclose(env.read("ctrl")[0][0], [-0.03] * 3 + [0.01], atol=1e-7)

    def test_deltas_add_up_within_the_control_range(self):
        env = started(subclass(Plain, actions="delta"), model=gantry())
        act(env, 1, steps=10)
        act(env, -0.5)
        np.testing.assert_allclose(env.read("ctrl")[0][0], [0.38, 0.38, 0.28, 0.02], atol=1e-6)

    def test_excitations_pass_through_myosuites_sigmoid(self):
        env = started(
            subclass(
                Plain,
                observations={"act": Observation("act")},
                default_model=wb.make("pose").scene.spec,
            )
        )
        act(env, 0.2)
        np.testing.assert_allclose(env.read("ctrl")[0], 1 / (1 + math.exp(1.5)), rtol=1e-5)

    def test_motors_take_targets_once_they_are_made_servos(self):
        task = subclass(Plain, actions="position")
        with pytest.raises(wb.InputError, match="the actuator #0 is none; set stiffness"):
            task()
        env = started(task, stiffness=5)
        act(env, 1, steps=50)
        np.testing.assert_allclose(env.read("qpos")[0][:, 7], 0.5, atol=0.01)

    def test_new_servos_span_their_joints_and_ignore_a_keyframes_torques(self):
        key = '<keyframe><key name="home" qpos="0 0 0.1 1 0 0 0 1.2" ctrl="-2"/></keyframe>'
        text = PUCK.replace("</mujoco>", f"{key}</mujoco>").replace(
            'damping="0.1"', 'range="-90 90"'
        )
        options = {"model": mujoco.MjSpec.from_string(text), "stiffness": 5}
        assert Plain(**options).single_action_space.high == pytest.approx(1.5708)
        env = started(subclass(Plain, actions="position"), **options)
        assert act(env, 0, steps=10)[0][0, 7] == pytest.approx(1.2, abs=1e-4)

    def test_a_filtered_servo_starts_at_home_and_an_integrating_one_is_no_servo(self):
        def model(actuator):
            return mujoco.MjSpec.from_string(PUCK.replace("motor", actuator))

        task, home = subclass(Plain, actions="position"), (0, 0, 0.1, 1, 0, 0, 0, 1.2)
        env = started(task, model=model('position timeconst="0.1"'), home=home)
        assert act(env, 0, steps=3)[0][0, 7] == pytest.approx(1.2, abs=1e-4)
        with pytest.raises(wb.InputError, match="need position servos"):
            task(model=model('intvelocity actrange="-2 2"'))

    @both_engines
    def test_a_delay_holds_the_last_controls_for_some_time_steps(self, engine):
        env = started(Plain, rows=40, delay=1, engine=engine)
        act(env, 1)
        before = env.read("qpos", "qvel")
        act(env, -1)
        delays, qvel = env.read("delay", "qvel")
        assert set(delays) == set(range(5))
        for row, delay in enumerate(delays):
            data = mujoco.MjData(env.scene.mj)
            data.qpos, data.qvel = (each[row] for each in before)
            for substep in range(4):
                data.ctrl = 1 if substep < delay else -1
                mujoco.mj_step(env.scene.mj, data)
            assert qvel[row, 6] == pytest.approx(data.qvel[6], abs=2e-3)


@both_engines
@pytest.mark.parametrize("lags", [False, True])
@pytest.mark.parametrize("field", ["site_xpos", "cvel", "qfrc_bias", "sensordata"])
def test_outputs_are_of_the_present_state_unless_they_lag(field, lags, engine):
    task = subclass(
        Arm,
        observations={"own": Observation(field)},
        rewards={},
        on_step=(),
        lagging=[field] * lags,
    )
    env = started(task, engine=engine, noise=0)
    act(env, 1, steps=3)
    before = env.read("qpos", "qvel")
    obs = act(env, 1)[0][0]
    model, data = replayed(env, before)
    lagging = getattr(data, field).ravel().copy()
    mujoco.mj_forward(model, data)
    fresh = getattr(data, field).ravel()
    np.testing.assert_allclose(obs, lagging if lags else fresh, atol=5e-5)
    assert np.abs(fresh - lagging).max() > 5e-4


@both_engines
def test_an_intervals_event_comes_after_the_reward_and_before_the_observation(engine):
    task = subclass(Arm, observations={"target": Observation("xpos", 3, first=1)})
    env = started(task, engine=engine, jump_seconds=0.06, rewards={"haste": 0})
    seen = env.read("mocap_pos")[0][:, 0]
    for step in range(1, 8):
        obs, reward, *_ = act(env, 0)
        hand, target = env.read("site_xpos", "mocap_pos")
        distance = np.linalg.norm(hand[:, 0] - seen, axis=1)
        np.testing.assert_allclose(reward, np.exp(-5 * distance) - 2 * distance, atol=1e-5)
        np.testing.assert_allclose(obs, target[:, 0], atol=1e-6)
        assert (np.abs(obs - seen).max() > 1e-3) == (step % 3 == 0)
        seen = obs


def test_names_and_numbers_reach_the_stages_without_a_new_compile(monkeypatch):
    act(started(Arm), 0)
    monkeypatch.setattr(compiler, "_compile", None)
    model = mujoco.MjSpec.from_string(MODEL.replace("<site ", '<site name="wrist"/><site '))
    env = started(Arm, model=model, hand="wrist", tolerance=9, radius=(2, 2))
    info = act(env, 0)[-1]
    sites, target, distance = env.read("site_xpos", "mocap_pos", "distance")
    assert info["success"].all()
    np.testing.assert_allclose(np.linalg.norm(target[:, 0, :2], axis=1), 2, rtol=1e-5)
    np.testing.assert_allclose(distance, np.linalg.norm(sites[:, 0] - target[:, 0], axis=1), 1e-5)


@wb.stage
def grow(model, state, row):
    state.geom_size[row, 1, 0] = 0.1 + 0.05 * row
    state.qpos[row, 2] = 0.1 + 0.05 * row


@both_engines
def test_a_setting_that_a_stage_writes_is_each_worlds_own(engine):
    env = started(subclass(Plain, on_reset=(grow,)), engine=engine)
    obs = act(env, 0, steps=20)[0]
    np.testing.assert_allclose(obs[:, 2], [0.1, 0.15, 0.2], atol=2e-3)


def test_randomisation_stays_within_its_ranges_and_takes_no_memory_when_it_is_off():
    ranges = {"mass_spread": 0.2, "gain_spread": 0.3, "friction": (0.2, 0.4)}
    env = started(Plain, rows=500, **ranges)
    mass, gain, friction = env.read("body_mass", "actuator_gainprm", "geom_friction")
    drawn = mass[:, 1:] / env.scene.mj.body_mass[1:], gain[:, 0, :1], friction[:, :2, 0]
    for values, ends in zip(drawn, [(0.8, 1.2), (0.7, 1.3), (0.2, 0.4)], strict=True):
        for column in values.T:
            assert (column.min(), column.max()) == pytest.approx(ends, abs=0.01)
    assert Plain.plan(num_envs=500).total_bytes < env.memory.total_bytes - 500 * 100


def test_noise_has_its_amplitude_and_changes_no_physics():
    noisy, clean = (act(started(Plain, 500, noise=noise), 1, steps=3)[0] for noise in (2, 0))
    np.testing.assert_array_equal(noisy[:, :-1], clean[:, :-1])
    assert np.ptp((noisy - clean)[:, -1]) == pytest.approx(2, abs=0.05)


def test_pushes_move_a_free_robot_and_are_refused_for_a_fixed_one():
    speeds = np.abs(
        (env := started(Plain, 500, push=1), act(env, 0), env.read("qvel"))[2][0][:, :2]
    )
    assert 0 < np.count_nonzero(speeds.max(axis=1) > 1e-3) < 10
    with pytest.raises(wb.InputError, match="no free joint to push"):
        Arm(push=1)


def test_a_free_robot_starts_on_the_terrain_and_is_truncated_at_its_edge():
    slope = np.tile(np.linspace(0, 0.5, 11), (11, 1))
    env = started(Plain, 50, terrain=slope, terrain_cell=0.2)
    x, _, z = env.read("qpos")[0][:, :3].T
    assert np.ptp(x) > 0.3
    np.testing.assert_allclose(z, 0.1 + 0.25 * (x + 1), atol=1e-5)
    left = np.zeros(50, bool)
    for _ in range(100):
        obs, _, _, truncated, _ = act(env, 0)
        assert (obs[truncated, 0] < -0.99).all()
        left |= truncated
    assert left.all()


def test_a_snapshot_holds_the_clock_and_warm_start_of_mujoco():
    text = PUCK.replace('timestep="0.005"', 'timestep="0.005" iterations="1"')
    text = text.replace("</mujoco>", "<sensor><clock/></sensor></mujoco>")
    task = subclass(
        Plain, observations={name: Observation(name) for name in ("sensordata", "qvel")}
    )
    env, other = (
        started(task, model=mujoco.MjSpec.from_string(text), engine="mujoco") for _ in range(2)
    )
    act(env, 1, steps=10)
    other.restore(env.snapshot())
    obs = act(env, 1)[0]
    assert obs[0, 0] == pytest.approx(0.22)
    np.testing.assert_array_equal(act(other, 1)[0], obs)


def test_a_model_whose_state_no_snapshot_could_hold_is_refused():
    text = PUCK.replace("</mujoco>", '<option><flag sleep="enable"/></option></mujoco>')
    with pytest.raises(wb.InputError, match="flag sleep"):
        Plain(model=mujoco.MjSpec.from_string(text), engine="mujoco")


def test_mujoco_runs_a_task_on_a_model_that_the_engine_refuses():
    model = mujoco.MjSpec.from_string(PUCK.replace("</worldbody>", ROPE))
    task = subclass(Plain, observations={"xpos": Observation("xpos")})
    with pytest.raises(wb.InputError, match=r'flexes.*pass engine="mujoco"'):
        task(model=model)
    env = started(task, model=model, engine="mujoco", mass_spread=0.0)
    act(env, 1, steps=10)
    before = env.read("qpos", "qvel")
    obs = act(env, 1)[0][0]
    mj, data = replayed(env, before)
    mujoco.mj_kinematics(mj, data)
    np.testing.assert_allclose(obs, data.xpos.ravel(), atol=1e-5)
    assert data.xpos[-1, 2] < 0.9
    assert env.render()[0].shape == (540, 960, 3)


@wb.stage
def first_pair(model, state, row):
    return model.pair_geom[0, 0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Clashing(wb.rigid.TaskOptions):
    sites: int = 1


@pytest.mark.parametrize(
    ("attributes", "options", "cause"),
    [
        ({}, {"hand": "hnd"}, "hand: unknown site 'hnd'; did you mean 'hand'"),
        ({}, {"speedometer": "hand"}, "speedometer: unknown sensor 'hand'"),
        ({}, {"home": "rest"}, "home: unknown keyframe 'rest'"),
        ({}, {"home": (1, 2)}, "expected a keyframe, or 3 numbers"),
        ({}, {"tolerance": math.nan}, "tolerance"),
        ({}, {"damping": 1}, "damping needs stiffness"),
        ({}, {"engine": "mujoco", "rewards": {"a": (first_pair, 1)}}, "read model.pair_geom"),
        ({"constants": classmethod(lambda *_: {"driven": 2})}, {}, "keeps the name driven"),
        ({"on_reset": (first_pair,)}, {"engine": "mujoco"}, "read model.pair_geom"),
        ({}, {"terrain": "stairs"}, "take rough"),
        (
            {"lagging": ["xpos"], "observations": {"a": Observation("xpos")}},
            {},
            "have site_xpos too",
        ),
        ({"default_model": None}, {}, "set model"),
        ({"actions": "deltas"}, {}, "did you mean 'delta'"),
        ({"on_step": grow}, {}, "Arm.on_step must be a tuple of stages"),
        ({"on_reset": (act,)}, {}, "Arm.on_reset: .* is not a function marked"),
        ({"rewards": {"a": grow}}, {}, r"rewards\['a'\] must be \(stage, weight\)"),
        ({"observations": {}}, {}, "observations must map names"),
        ({"observations": {"a": Observation("xpose")}}, {}, "did you mean 'xpos'"),
        ({"observations": {"a": Observation("qpos", 4)}}, {}, "qpos has only 3 numbers"),
        ({"observations": {"a": Observation(grow, 1)}}, {}, r"must take \(model, state, row, out"),
        ({"options_type": Clashing, "intervals": {}}, {}, "keeps the name sites"),
    ],
)
def test_a_mistake_is_named(attributes, options, cause):
    with pytest.raises(wb.InputError, match=cause):
        subclass(Arm, **attributes)(**options)


def test_a_file_registers_a_task_that_trains_scores_and_records(tmp_path, capsys):
    stages, run = "--stages examples/cartpole.py --json", tmp_path / "run"
    assert main(f"train {stages} --out {run} --steps 1000000 --threads 1 --quiet".split()) == 0
    capsys.readouterr()
    flags = f"--policy {run} --num-envs 16 --episode-length 250"
    returns = []
    for more in "", "--engine mujoco":
        assert main(f"eval cartpole {stages} {flags} {more}".split()) == 0
        returns.append(json.loads(capsys.readouterr().out)["return"])
    assert min(returns) > 120
    assert returns[1] == pytest.approx(returns[0], rel=0.05)
