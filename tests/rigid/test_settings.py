"""Each world's own settings, against MuJoCo C on a model that has them."""

import copy
import pickle

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from benchmarks.oracle import converged, expected, ours
from tests.rigid.oracle import assert_close, model_of, random_states
from tests.rigid.random_models import limbs
from worldbatch.rigid.settings import OPTIONS, SETTINGS

ACTUATORS = """<position joint="hinge0" ctrlrange="-0.2 0.2" forcerange="-2 2" kp="11"/>
<motor joint="slide1"/>
<motor cranksite="s7" slidersite="s10" cranklength="0.9"/><intvelocity joint="hinge2"
actrange="-0.1 0.1"/>"""
REST = """<option density="50" viscosity="0.1" wind="1 0 0" cone="elliptic" impratio="2"/>
<worldbody><geom name="floor" type="plane" size="0 0 1" pos="0 0 -2"/><camera name="eye"
pos="0 0 3"/>
<body pos="2 0 -1.9" gravcomp="0.3"><freejoint/>
<geom size="0.1" margin="0.001" gap="0.012" fluidshape="ellipsoid"/></body>
<body pos="3 0 -1.9"><freejoint/><geom name="paired" size="0.1"/><site name="skin" size="0.095"/>
</body>
<body pos="4 0 -1.91"><freejoint/><geom type="box" size="0.1 0.1 0.1"/></body>
<body pos="4 0 -1.72"><freejoint/><geom type="capsule" size="0.1 0.05" euler="0 1.5 0"/></body>
</worldbody>
<contact><pair geom1="floor" geom2="paired" margin="0.005" gap="0.008" solreffriction="0.03 1"/>
</contact>
<equality><connect body1="b2" body2="b4" anchor="0 0 0.1"/><weld body1="b3" body2="b4"
solref="0.2 1"/>
<joint joint1="hinge0" joint2="slide1" solref="0.2 1"/><tendon tendon1="t2" solref="0.2 1"/>
</equality>
<sensor><magnetometer site="s1"/><framexaxis objtype="camera" objname="eye" reftype="site"
refname="s2"/>
<framepos objtype="camera" objname="eye"/><touch site="skin"/><contact/></sensor>"""
WORLDS = 24
READ = ("qvel", "act", "actuator_force", "sensordata")


def everything():
    """Return a model in which each setting has an effect."""
    model = converged(limbs(5, actuators=ACTUATORS, rest=REST))
    model.jnt_limited[:4] = model.jnt_actfrclimited[1:3] = model.tendon_limited[:] = True
    model.jnt_range[:4] = [-0.02, 0.03]
    model.jnt_actfrcrange[1:3] = [-3, 3]
    model.tendon_actfrclimited[0] = True
    model.tendon_actfrcrange[0] = [-0.3, 0.3]
    model.tendon_range[:] = model.tendon_length0[:, None] + [-0.01, 0.01]
    model.jnt_margin[:] = model.tendon_margin[:] = 0.02
    model.jnt_stiffness[:4] = 30
    model.dof_frictionloss[:6] = model.tendon_frictionloss[:] = 300
    model.dof_damping[:6] = 3
    return model


def perturbed(model, name, rng):
    """Return a copy of the model with other values in one field, and those values."""
    model = copy.copy(model)
    owner = model.opt if name in OPTIONS else model
    values = getattr(owner, name)
    values = values * rng.uniform(0.6, 1.02 if "solimp" in name else 1.4, np.shape(values))
    if name.endswith(("range", "spring")) and name != "qpos_spring":
        values = np.sort(values)
    if name in ("geom_pos", "geom_size", "body_pos", "qpos0"):
        values = getattr(owner, name) + 0.03 * (values - getattr(owner, name)).clip(-0.3, 0.3)
    if name.endswith(("quat", "axis")):
        values = getattr(owner, name) + rng.normal(0, 0.03, values.shape)
        values /= np.linalg.norm(values, axis=1, keepdims=True)
    if name == "geom_fluid":  # MuJoCo derives the virtual masses
        values[:, 6:] = model.geom_fluid[:, 6:]
    if name == "qpos0":
        mujoco.mj_normalizeQuat(model, values)
    if name in ("body_ipos", "body_iquat", "jnt_pos", "jnt_axis"):  # MuJoCo fixes a simple body's
        is_simple = model.body_simple[model.jnt_bodyid if "jnt" in name else slice(None)] > 0
        values[is_simple] = getattr(owner, name)[is_simple]
    if name.startswith("body"):
        values[0] = getattr(owner, name)[0]
    setattr(owner, name, values)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model, values


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
@pytest.mark.parametrize("name", SETTINGS)
def test_a_world_steps_as_a_model_with_its_setting_does(name, engine):
    model = everything()
    rng = np.random.default_rng(0)
    states = random_states(model, WORLDS, spread=0.015)
    simulation = ours(model, states, engine=engine)
    wanted = []
    for world, state in enumerate(states):
        own = model
        if world % 4:
            own, getattr(simulation, name)[world] = perturbed(model, name, rng)
        wanted.append(np.hstack(expected(own, [state], *READ, call=mujoco.mj_step))[0])
    simulation.step()
    usual = np.hstack(expected(model, states, *READ, call=mujoco.mj_step))
    errors = np.abs(np.hstack([getattr(simulation, each) for each in READ]) - wanted) / (
        1 + np.abs(wanted)
    )
    effect = np.abs(usual - wanted) / (1 + np.abs(wanted))
    assert errors.max() < min(5e-4, effect.max() / 5)


def test_a_setting_takes_memory_once_it_is_asked_for_and_changes_no_bit():
    model = everything()
    states = random_states(model, 100, spread=0.015)
    plain, asked = ours(model, states), ours(model, states)
    size = asked.jnt_solimp.nbytes
    assert size <= asked.memory.total_bytes - plain.memory.total_bytes < 1.2 * size
    for name in SETTINGS:
        if not name.startswith(("geom_sol", "pair_sol")):  # which then are mixed in float32
            getattr(asked, name)
    for simulation in plain, asked:
        simulation.step(3)
    np.testing.assert_array_equal(asked.qvel, plain.qvel)


def test_a_setting_that_does_not_fit_is_refused_and_nothing_is_lost():
    plain = wb.rigid.Simulation(limbs(0), 1000)
    simulation = wb.rigid.Simulation(limbs(0), 1000, memory_limit=plain.memory.total_bytes + 1000)
    with pytest.raises(wb.OutOfMemory, match="memory_limit"):
        simulation.site_pos = 0
    for each in plain, simulation:
        each.step()
    np.testing.assert_array_equal(simulation.qvel, plain.qvel)


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
def test_a_geom_that_grows_or_moves_still_collides(engine):
    hills = (
        '<asset><hfield name="hills" nrow="9" ncol="9" size="1 1 0.5 1" elevation="'
        + "0 " * 41
        + "1 "
        + "0 " * 39
        + '"/></asset>'
    )
    bodies = """<geom type="hfield" hfield="hills"/><body pos="0 0 0.5"><freejoint/>
    <geom size="0.01"/></body>
    <body pos="0 5 0"><freejoint/><geom type="box" size="0.1 0.1 0.1"/></body>
    <body pos="0 6 0"><freejoint/><geom type="ellipsoid" size="0.1 0.2 0.1"/></body>"""
    simulation = wb.rigid.Simulation(model_of(bodies, hills), 4, engine=engine)
    simulation.forward()
    simulation.geom_size[1, 1, 0] = 0.4
    simulation.geom_size[2, 2, 1] = 0.85
    simulation.geom_pos[3, 3, 1] = -0.75
    simulation.forward()
    contacts = simulation.contacts()
    touching = [
        set(geoms[valid].ravel())
        for geoms, valid in zip(contacts.geoms, contacts.valid, strict=True)
    ]
    assert touching == [set(), {0, 1}, {2, 3}, {2, 3}]
    hits = simulation.rays([0, 0, 2], [0, 0, -1])
    assert_close(hits.distance[:2, 0], np.array([1.49, 1.1]), 1e-5)


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
def test_a_reset_goes_to_the_worlds_own_qpos0_and_a_copy_keeps_its_settings(engine):
    simulation = wb.rigid.Simulation(limbs(0), 2, engine=engine)
    simulation.qpos0[1, 0] = 0.25
    simulation.body_ipos[1, 2] += 0.1
    simulation.reset()
    assert simulation.qpos[:, 0].tolist() == [pytest.approx(simulation.model.qpos0[0]), 0.25]
    twin = pickle.loads(pickle.dumps(simulation))
    for each in simulation, twin:
        each.step(3)
    np.testing.assert_array_equal(twin.qvel, simulation.qvel)
