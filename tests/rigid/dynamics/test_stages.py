"""Each stage without contacts, against MuJoCo C."""

import copy

import mujoco
import numpy as np
import pytest

from benchmarks.oracle import converged, expected, ours, theirs
from tests.rigid.oracle import assert_close, model_of, random_states, step_errors
from tests.rigid.random_models import INTEGRATORS, random_model

SEEDS = range(8)


def workspace(simulation, name):
    """Return what a stage left for the next, in a simulation of one block."""
    return np.moveaxis(getattr(simulation._engine.data, name)[0], -1, 0)[: simulation.worlds]


def forward(model, seed):
    states = random_states(model, 4, seed)
    simulation = ours(model, states)
    simulation.forward()
    return simulation, states


@pytest.mark.parametrize("seed", SEEDS)
def test_poses(seed):
    model = random_model(seed)
    simulation, states = forward(model, seed)
    names = "xpos", "xquat", "site_xpos", "site_xquat"
    for name, wanted in zip(names, expected(model, states, *names), strict=True):
        assert_close(getattr(simulation, name), wanted, 1e-5, name)


@pytest.mark.parametrize("seed", SEEDS)
def test_mass_matrix(seed, matrix_solver):
    model = random_model(seed)
    simulation, states = forward(model, seed)
    for found, data in zip(
        workspace(simulation, "mass_matrix"), theirs(model, states), strict=True
    ):
        matrix = np.zeros((model.nv, model.nv))
        for column, unit in zip(matrix, np.eye(model.nv), strict=True):
            mujoco.mj_mulM(model, data, column, unit)
        assert_close(found[None], matrix[np.tril_indices(model.nv)][None], 1e-5)


@pytest.mark.parametrize("fluid", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_forces_and_free_acceleration(seed, fluid, matrix_solver):
    model = random_model(seed, fluid=fluid)
    simulation, states = forward(model, seed)
    effort, force, qacc = expected(model, states, "actuator_force", "qfrc_smooth", "qacc")
    assert_close(simulation.actuator_force, effort, 1e-5)
    assert_close(workspace(simulation, "qfrc_smooth"), force, 1e-5)
    assert_close(simulation.qacc, qacc, 1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_limits_friction_loss_and_equalities(seed, solver):
    model = converged(random_model(seed, constraints=True))
    simulation, states = forward(model, seed)
    qacc, free = expected(model, states, "qacc", "qacc_smooth")
    assert np.abs(qacc - free).max() > 10
    assert_close(simulation.qacc, qacc, 1e-3)


@pytest.mark.parametrize("integrator", INTEGRATORS)
@pytest.mark.parametrize("seed", SEEDS)
def test_integrators(seed, integrator, solver):
    model = random_model(seed, constraints=seed % 2, fluid=seed > 3, integrator=integrator)
    model = converged(model)
    states = random_states(model, 20, seed, spread=0.3)
    simulation = ours(model, states)
    simulation.step()
    qpos, qvel, time = expected(model, states, "qpos", "qvel", "time", call=mujoco.mj_step)
    assert_close(simulation.qvel, qvel, 2e-4)
    assert_close(simulation.qpos, qpos, 1e-5)
    assert_close(simulation.time, time, 1e-9)


FLAGS = "constraint equality frictionloss limit spring damper gravity clampctrl actuation refsafe"


@pytest.mark.parametrize("integrator", INTEGRATORS[:2])
@pytest.mark.parametrize("flag", [*FLAGS.split(), "eulerdamp", "spring damper"])
def test_flags_that_switch_things_off(flag, integrator, solver):
    model = converged(random_model(1, constraints=True, fluid=True, integrator=integrator))
    model.opt.timestep = 0.01
    for word in flag.split():
        model.opt.disableflags |= int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{word.upper()}"))
    assert step_errors(model, random_states(model, 8, spread=0.3)).max() < 1e-3


@pytest.mark.parametrize("seed", SEEDS)
def test_each_world_has_its_own_settings_and_the_constants_that_follow(seed, solver):
    model = converged(random_model(seed, constraints=True))
    rng, states = np.random.default_rng(0), random_states(model, 5)
    simulation = ours(model, states)
    names = "body_mass body_inertia dof_damping dof_armature actuator_gainprm actuator_biasprm"
    for name in (*names.split(), "gravity"):
        getattr(simulation, name)[...] *= rng.uniform(0.7, 1.3, getattr(simulation, name).shape)
    simulation.step()
    for world, state in enumerate(states):
        changed = copy.copy(model)
        changed.opt.gravity = simulation.gravity[world]
        for name in names.split():
            values = getattr(simulation, name)[world]
            getattr(changed, name)[..., : values.shape[-1]] = values
        mujoco.mj_setConst(changed, mujoco.MjData(changed))
        own = simulation._engine.data
        lines = np.concatenate([changed.dof_invweight0, changed.tendon_invweight0])
        np.testing.assert_allclose(own.trn_invweight0[world], lines, rtol=1e-3)
        np.testing.assert_allclose(own.body_invweight0[world], changed.body_invweight0, 1e-3)
        (qvel,) = expected(changed, [state], "qvel", call=mujoco.mj_step)
        assert_close(simulation.qvel[[world]], qvel, 1e-4)


@pytest.mark.parametrize("target", [2, 5, -9, 14])
def test_a_ball_joints_servo_turns_the_short_way(target):
    servo = '<actuator><position joint="j" kp="2" gear="0 1.5 0"/></actuator>'
    model = model_of('<body><joint name="j" type="ball"/><geom size=".1"/></body>', servo)
    states = [state | {"ctrl": np.float32([target])} for state in random_states(model, 8)]
    assert step_errors(model, states).max() < 1e-4


def test_a_double_pendulum_follows_mujoco_for_a_second():
    link = '<body pos="0.4 0 0"><joint axis="0 1 0"/><geom size="0.03" fromto="0 0 0 0.4 0 0" '
    model = model_of(f'{link}type="capsule"/>' * 2 + "</body>" * 2, '<option integrator="RK4"/>')
    states = [{"qpos": np.array([0.3, 0.5])}]
    simulation = ours(model, states)
    simulation.step(500)
    (qpos,) = expected(model, states, "qpos", call=lambda *both: mujoco.mj_step(*both, 500))
    assert_close(simulation.qpos, qpos, 1e-3)
