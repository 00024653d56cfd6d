import gc
import weakref

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import worldbatch as wb
from worldbatch.adapters.jax import JaxPhysics
from worldbatch.rigid.tables import INPUT, Data

WORLDS = 20
OUTPUTS = ("xpos", "sensordata")
MODEL = mujoco.MjModel.from_xml_string("""<mujoco><worldbody><geom type="plane" size="0 0 1"/>
<body name="marker" mocap="true" pos="1 0 1"/>
<body name="sled" pos="0 0 0.1"><freejoint/><geom type="box" size="0.2 0.2 0.1"/><site name="imu"/>
<body name="arm" pos="0 0 0.2"><joint name="arm" axis="0 1 0" range="-60 60" damping="0.5"/>
<geom type="capsule" fromto="0 0 0 0 0 0.3" size="0.03"/></body></body></worldbody>
<equality><joint joint1="arm" active="false"/></equality>
<actuator><muscle joint="arm" gear="0.05" force="200" lengthrange="-0.06 0.06"/></actuator>
<sensor><accelerometer site="imu"/><clock/></sensor>
<keyframe><key name="high" time="2" qpos="0 0 1 1 0 0 0 0.3"/></keyframe></mujoco>""")
CONTROLS = np.random.default_rng(0).uniform(0, 1, (30, WORLDS, 1)).astype(np.float32)


def simulation(worlds=WORLDS, **options):
    return wb.rigid.Simulation(MODEL, worlds, **options)


def rollout(physics, controls):
    """One world's last data, in the way of an env that was written for MJX."""

    def step(data, ctrl):
        return physics.step(data.replace(ctrl=ctrl), 2), None

    return jax.lax.scan(step, physics.make_data(), controls)[0]


def rollouts(physics, controls=CONTROLS):
    return jax.jit(jax.vmap(lambda each: rollout(physics, each), in_axes=1))(controls)


def assert_as_native(data, native):
    assert native.contacts().valid.any()
    for name in "qpos", "qvel", "act", *OUTPUTS:
        np.testing.assert_array_equal(getattr(data, name), getattr(native, name), name)
    np.testing.assert_allclose(data.time, native.time, rtol=1e-6)


def stepped(native):
    for native.ctrl in CONTROLS:
        native.step(2)
    return native


@pytest.fixture(scope="module")
def physics():
    return JaxPhysics(simulation(), OUTPUTS)


@pytest.fixture(scope="module")
def last(physics):
    return rollouts(physics)


def test_vmap_of_a_scan_gives_the_bits_of_the_simulation(last):
    assert_as_native(last, stepped(simulation()))


def test_the_data_holds_all_that_a_step_starts_from(physics):
    inputs = {name for name, field in Data.fields.items() if field.group == INPUT}
    assert vars(physics.make_data()).keys() == inputs - {"steps"} | {"time", *OUTPUTS}


def test_a_step_is_pure_whatever_the_simulation_did_meanwhile(physics, last):
    step = jax.jit(jax.vmap(physics.step))
    first = step(last)
    step(last.replace(qpos=last.qpos + jnp.nan))
    physics.simulation.xfrc_applied = 9
    physics.simulation.step(5)
    jax.tree.map(np.testing.assert_array_equal, step(last), first)


def test_one_world_some_worlds_and_nested_vmaps_agree(physics, last):
    one = rollout(physics, CONTROLS[:, 3])
    np.testing.assert_array_equal(one.qpos, last.qpos[3])
    nested = jax.vmap(jax.vmap(lambda each: rollout(physics, each)))
    grid = nested(CONTROLS[:, :6].swapaxes(0, 1).reshape(2, 3, 30, 1))
    np.testing.assert_array_equal(grid.xpos.reshape(6, -1, 3), last.xpos[:6])


def test_forward_sees_a_keyframe_and_every_input_and_moves_nothing(physics):
    inputs = {
        "xfrc_applied": np.ones((MODEL.nbody, 6)),
        "qfrc_applied": np.arange(MODEL.nv),
        "mocap_pos": [[3, 2, 1]],
        "eq_active": [True],
    }
    data = physics.forward(physics.make_data("high").replace(**inputs))
    expected = mujoco.MjData(MODEL)
    mujoco.mj_resetDataKeyframe(MODEL, expected, 0)
    for name, value in inputs.items():
        getattr(expected, name)[:] = value
    mujoco.mj_forward(MODEL, expected)
    for name in "time", "qpos", *OUTPUTS:
        np.testing.assert_allclose(getattr(data, name), getattr(expected, name), 1e-3, 1e-4)


def test_a_world_that_diverges_restarts_alone_and_says_so(physics, last):
    after = jax.vmap(physics.step)(last.replace(qvel=last.qvel.at[4].set(jnp.inf)))
    assert np.flatnonzero(after.diverged).tolist() == [4]
    assert np.isfinite(after.qpos).all()


def test_each_entry_has_its_worlds_settings_and_a_smaller_call_is_refused():
    ours, native = simulation(), simulation()
    for each in ours, native:
        each.gravity[:, 2] = np.linspace(-20, -1, WORLDS)
    physics = JaxPhysics(ours, OUTPUTS)
    assert_as_native(rollouts(physics), stepped(native))
    with pytest.raises(wb.InputError, match="differ in gravity, so a call must be mapped over"):
        physics.step(physics.make_data())
    ours.gravity = (0, 0, -1)
    assert physics.step(physics.make_data("high")).qvel[2] == pytest.approx(-0.002, rel=0.05)


def test_a_dropped_simulation_is_collected():
    physics = JaxPhysics(simulation())
    jax.block_until_ready(rollouts(physics))
    dropped = weakref.ref(physics.simulation)
    del physics
    for _ in range(5):
        gc.collect()
    assert dropped() is None


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda p, d: p.step(d.replace(ctrl=jnp.zeros(2))), r"data.ctrl has the shape \(2,\), not"),
        (lambda p, d: p.step(d.replace(eq_active=jnp.ones(1))), "float32, but must hold integers"),
        (lambda p, d: d.replace(qvell=0), "did you mean 'qvel'"),
        (lambda p, d: p.step(d, 0), "n must be a whole number"),
        (lambda p, d: p.step(d.qpos), "data is what make_data"),
        (lambda p, d: p.make_data("low"), "keyframe"),
        (
            lambda p, d: jax.vmap(lambda c: p.step(d.replace(ctrl=c)))(jnp.zeros((21, 1))),
            "vmap over 21 entries, and the simulation has worlds=20",
        ),
        (
            lambda p, d: jax.grad(lambda c: p.step(d.replace(ctrl=c)).qpos[0])(jnp.zeros(1)),
            "no gradient",
        ),
        (lambda p, d: JaxPhysics(p.simulation, ["xposs"]), "did you mean 'xpos'"),
        (lambda p, d: JaxPhysics(p.simulation, "xpos"), "a list of names"),
        (lambda p, d: JaxPhysics(MODEL), "takes a worldbatch.rigid.Simulation"),
        (lambda p, d: JaxPhysics(simulation(engine="mujoco")), "needs engine='worldbatch'"),
    ],
)
def test_bad_input_is_refused_when_tracing(physics, call, cause):
    with pytest.raises(wb.InputError, match=cause):
        jax.eval_shape(lambda data: call(physics, data), physics.make_data())


def test_a_control_that_is_not_finite_raises(physics):
    with pytest.raises(wb.InputError, match="ctrl"):
        physics.step(physics.make_data().replace(ctrl=[np.nan]))


def test_an_output_that_was_not_chosen_says_how_to_get_it(last):
    with pytest.raises(AttributeError, match="list it in `outputs`"):
        _ = last.site_xpos
