"""Odd models, states and arguments end in a result or an `InputError`."""

import contextlib

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import worldbatch as wb
from tests.rigid.odd_models import EVERYTHING, folder, odd_xml  # noqa: F401

pytestmark = [pytest.mark.fuzz, pytest.mark.filterwarnings("error::RuntimeWarning")]

INPUTS = """qpos qvel ctrl qfrc_applied xfrc_applied mocap_pos mocap_quat gravity body_mass
body_inertia dof_damping dof_armature geom_friction pair_friction actuator_gainprm
actuator_biasprm"""
ODD = [0, -1, 1e-30, 1e4, -1e9, 1e20, 1e300, np.inf, np.nan]
JUNK = [*ODD, None, True, 2**70, "", "x", b"x", {}, [], [[]], [1, [2]], [[0]], 1j, np.eye(3)]


@pytest.fixture(scope="module")
def model():
    return mujoco.MjModel.from_xml_string(EVERYTHING)


def exercise(simulation):
    """A failed bounds check raises from here."""
    simulation.step(4)
    simulation.contacts()
    simulation.rays([[0.1, 0, 1], [-2, 0, 0.05]], [[0, 0, -1], [1, 0, 0]])
    assert (np.isfinite(simulation.qpos).all(axis=1) | (simulation.diverged > 0)).all()


@given(odd_xml(EVERYTHING), st.sampled_from([None, 1, 5]))
def test_an_odd_model_steps_or_is_refused(folder, text, budget):  # noqa: F811
    (folder / "odd.xml").write_text(text, encoding="utf-8")
    try:
        simulation = wb.rigid.Simulation(folder / "odd.xml", 2, threads=1, max_contacts=budget)
    except wb.InputError:
        return
    simulation.reset([1], keyframe=0 if simulation.model.nkey else None)
    exercise(simulation)


@given(st.randoms(use_true_random=True))
def test_odd_numbers_in_one_world_leave_the_others_alike(model, pick):
    simulation = wb.rigid.Simulation(model, 3, threads=1)
    for name in pick.sample(INPUTS.split(), 2):
        values = np.array(getattr(simulation, name), float)
        is_checked = name in ("ctrl", "qfrc_applied", "xfrc_applied")
        odd = pick.choice(ODD[:-3] if is_checked else ODD)
        values[1].flat[pick.choice([slice(None), pick.randrange(values[1].size)])] = odd
        setattr(simulation, name, values)
    exercise(simulation)
    np.testing.assert_array_equal(simulation.qpos[0], simulation.qpos[2])
    assert not simulation.diverged[0]


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
def test_junk_as_any_argument_leaves_a_simulation_that_steps(model, engine, folder):  # noqa: F811
    simulation, down = wb.rigid.Simulation(model, 3, engine=engine), [0, 0, -1]
    calls = [
        lambda junk: simulation.step(junk),
        lambda junk: simulation.reset(junk),
        lambda junk: simulation.reset(keyframe=junk),
        lambda junk: simulation.sensor(junk),
        lambda junk: simulation.rays(junk, down),
        lambda junk: simulation.rays([[junk] * 3, [junk, 0, 0.05]], down),
        lambda junk: simulation.rays([0, 0, 0.05], [[junk] * 3, [junk, 1, 0]]),
        lambda junk: simulation.rays(down, down, ignore_body=junk),
        lambda junk: simulation.rays(down, down, groups=junk),
        lambda junk: setattr(simulation, "qvel", junk),
        lambda junk: wb.rigid.Simulation(junk, engine=engine),
    ]
    for call in calls:
        for junk in JUNK:
            with contextlib.suppress(wb.InputError):
                call(junk)
            simulation.reset()
    exercise(simulation)
    assert not simulation.diverged.any()
