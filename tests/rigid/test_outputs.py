"""The outputs on demand, the Jacobians, and calls on a subset of worlds, with both engines."""

import copy

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from benchmarks.oracle import converged, expected, ours, theirs
from tests.rigid.oracle import assert_close, random_states
from tests.rigid.random_models import limbs, random_model
from worldbatch.rigid.tables import ON_DEMAND

pytestmark = pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])

EVERY = (*ON_DEMAND, "qacc", "actuator_force", "sensordata")
SOLVED = ("cfrc_ext", "qfrc_constraint")
SENSED = '<sensor><accelerometer site="s3"/><force site="s4"/></sensor>'


def stepped(model, data):
    mujoco.mj_step(model, data)
    mujoco.mj_rnePostConstraint(model, data)


def grounded(integrator="Euler"):
    model = converged(
        limbs(
            2,
            integrator=integrator,
            rest=SENSED + '<worldbody><geom type="plane" size="0 0 1" pos="0 0 0.1"/></worldbody>',
        )
    )
    model.geom_conaffinity[:] = model.body_conaffinity[:] = 1
    return model


@pytest.mark.parametrize("asked_before", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_each_output_is_mujocos_whenever_it_is_first_read(seed, asked_before, engine):
    model = converged(random_model(seed, constraints=True, integrator=["Euler", "RK4"][seed % 2]))
    states = random_states(model, 5, seed)
    simulation = ours(model, states, engine=engine)
    for name in ON_DEMAND if asked_before else ():
        assert not getattr(simulation, name).any()
    simulation.step()
    after = simulation.qpos.copy()
    simulation.ctrl = simulation.xfrc_applied = simulation.qvel = 0  # of no concern to that step
    for name, wanted in zip(
        ON_DEMAND, expected(model, states, *ON_DEMAND, call=stepped), strict=True
    ):
        assert_close(getattr(simulation, name), wanted, 1e-3 if name in SOLVED else 5e-5, name)
    np.testing.assert_array_equal(simulation.qpos, after)
    assert not simulation.qvel.any()


def test_contacts_count_among_the_external_forces(engine):
    model = grounded()
    states = random_states(model, 8, spread=0.1)
    simulation = ours(model, states, engine=engine)
    simulation.step()
    *wanted, contacts = expected(model, states, *SOLVED, "ncon", call=stepped)
    assert contacts.all()
    for name, values in zip(SOLVED, wanted, strict=True):
        assert_close(getattr(simulation, name), values, 1e-3, name)


def test_an_output_takes_memory_only_once_it_is_read(engine):
    simulation = wb.rigid.Simulation(limbs(0), 100, engine=engine)
    before = simulation.memory.total_bytes
    size = simulation.site_xmat.nbytes
    assert size <= simulation.memory.total_bytes - before < 3 * size
    with pytest.raises(wb.InputError, match="cvel is computed"):
        simulation.cvel = 0


def test_jacobians(engine):
    model = random_model(3)
    states = random_states(model, 4)
    simulation = ours(model, states, engine=engine)
    for kind, compute in ("site", mujoco.mj_jacSite), ("body", mujoco.mj_jacBody):
        for index in range(getattr(model, f"n{kind}")):
            wanted = np.zeros((2, len(states), 3, model.nv))
            for world, data in enumerate(theirs(model, states)):
                compute(model, data, *wanted[:, world], index)
            np.testing.assert_allclose(getattr(simulation, f"jac_{kind}")(index), wanted, atol=1e-5)
    with pytest.raises(wb.InputError, match="b1"):
        simulation.jac_site("b1x")


@pytest.mark.parametrize("integrator", ["Euler", "RK4"])
@pytest.mark.parametrize("call", ["forward", "reset"])
def test_a_call_on_some_worlds_leaves_the_others_as_they_are(call, integrator, engine):
    model = grounded(integrator)
    simulation = ours(model, random_states(model, 37, spread=0.1), engine=engine)
    simulation.step(2)
    untouched, everywhere = copy.deepcopy(simulation), copy.deepcopy(simulation)
    chosen = np.isin(np.arange(37), [0, 3, 20, 36])
    getattr(simulation, call)(chosen)
    getattr(everywhere, call)()

    def check(names):
        for name in names:
            found = getattr(simulation, name)
            np.testing.assert_array_equal(found[chosen], getattr(everywhere, name)[chosen], name)
            np.testing.assert_array_equal(found[~chosen], getattr(untouched, name)[~chosen], name)

    assert (everywhere.xpos != untouched.xpos).any(axis=(1, 2)).all()
    check((*EVERY, "qpos", "act", "time"))
    np.testing.assert_array_equal(
        simulation.contacts().force.sum(axis=1)[~chosen],
        untouched.contacts().force.sum(axis=1)[~chosen],
    )
    for each in simulation, untouched, everywhere:
        each.step()
    check(("qvel", "xpos"))
