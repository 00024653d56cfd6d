"""Long chains and heavy loads, which the articulated solver takes, against MuJoCo C."""

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from benchmarks.oracle import converged, expected, ours, rollout
from tests.rigid.oracle import model_of, step_errors
from tests.rigid.shapes import PLANE

HINGE = '<joint axis="0 1 0" damping=".01"/>'
FLOOR = f'<geom {PLANE} pos="0 0 -.1"/>'


def chain(links, joint=HINGE, geom='contype="0" conaffinity="0"', tip="", rest="", beside=""):
    link = (
        f'<body pos=".1 0 0">{joint}<geom type="capsule" size=".03" fromto="0 0 0 .1 0 0" {geom}/>'
    )
    return converged(model_of(f"{beside}{link * links}{tip}{'</body>' * links}", rest))


def crane(load):
    """A rope of 0.5 kg that hangs straight down."""
    weight = f'<body pos=".1 0 0"><joint axis="0 1 0"/><geom size=".3" mass="{load}"/></body>'
    geom = 'contype="0" conaffinity="0" mass=".05"'
    return chain(10, geom=geom, tip=weight, rest='<option gravity="9.81 0 .5" timestep="1e-4"/>')


TIP = '<body name="tip" pos=".1 0 0"/>'
CHAINS = {
    "50 hinges": lambda: chain(50),
    "200 hinges": lambda: chain(200),
    "60 balls": lambda: chain(60, '<joint type="ball" damping=".01" range="0 10"/>'),
    "on a floor": lambda: chain(100, geom='contype="0"', beside=FLOOR),
    "held at its tip": lambda: chain(
        100, tip=TIP, rest='<equality><connect body1="tip" anchor="0 0 0"/></equality>'
    ),
    "stiff joints": lambda: chain(100, '<joint axis="0 1 0" range="-5 5" frictionloss=".01"/>'),
    "in water": lambda: chain(50, rest='<option integrator="implicitfast" density="1000"/>'),
    "a crane": lambda: crane(1e3),
    "a crane for 10 t": lambda: crane(1e4),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_step_agrees(name):
    model = CHAINS[name]()
    assert step_errors(model, rollout(model, 20, every=15)).max() < 1e-3


@pytest.mark.parametrize("links", [25, 200])
def test_a_falling_chain_stays_within_a_millimetre_for_a_second(links):
    model = chain(links)
    simulation, data = wb.rigid.Simulation(model), mujoco.MjData(model)
    simulation.step(500)
    mujoco.mj_step(model, data, 500)
    np.testing.assert_allclose(simulation.xpos[0], data.xpos, atol=1e-3)


def test_a_worlds_own_heavy_load_is_solved_as_if_the_model_had_it():
    light, heavy = crane(0.05), crane(1e3)
    states = rollout(heavy, 8)
    simulation = ours(light, states)
    assert not simulation._engine.pipeline.is_articulated
    simulation.body_mass[:], simulation.body_inertia[:] = heavy.body_mass, heavy.body_inertia
    simulation.step()
    (qvel,) = expected(heavy, states, "qvel", call=mujoco.mj_step)
    np.testing.assert_allclose(simulation.qvel, qvel, atol=1e-4, rtol=1e-3)


def test_a_load_that_float32_cannot_solve_is_refused():
    with pytest.raises(wb.InputError, match=r"float32 cannot solve .* joint #\d+.*armature"):
        wb.rigid.Simulation(crane(1e7))
    simulation = wb.rigid.Simulation(crane(1), 2)
    simulation.body_mass[1, -1] = 1e9
    simulation.step()
    assert simulation.diverged.tolist() == [0, 1]


def test_a_world_is_the_same_bits_whatever_its_neighbours():
    model = chain(40, geom="", beside=FLOOR)
    states = rollout(model, 20, every=10)
    crowd, alone = ours(model, states, threads=2), ours(model, states[7:8])
    crowd.body_mass[6] *= 2
    crowd.step(100)
    alone.step(100)
    np.testing.assert_array_equal(crowd.qpos[7], alone.qpos[0])
