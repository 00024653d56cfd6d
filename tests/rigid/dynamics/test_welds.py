"""Welds, and equalities that each world switches, against MuJoCo C."""

import numpy as np
import pytest

import worldbatch as wb
from benchmarks.oracle import converged
from tests.rigid.oracle import assert_outputs, model_of, random_states, step_errors
from tests.rigid.random_models import limbs, softness

WELDS = {
    "to the world": 'body1="b4"',
    "across trees": 'body1="b2" body2="b4" anchor="0.1 0.2 0" torquescale="0.3"',
    "within a tree": 'body1="b3" body2="b2" relpose="0.1 0 0.2 1 0.2 0.3 0"',
    "of sites": 'site1="s13" site2="s10" torquescale="2"',
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("weld", WELDS)
def test_a_weld(weld, seed, solver):
    text = f"<equality><weld {WELDS[weld]} {softness(np.random.default_rng(seed))}/></equality>"
    model = converged(limbs(seed, tendons=False, rest=text))
    states = random_states(model, 20, seed, spread=0.2)
    assert step_errors(model, states).max() < 3e-4
    assert_outputs(model, states, ["cfrc_ext"], 1e-3)


def test_each_world_switches_its_own_equalities(solver):
    text = """<equality><weld body1="b4" active="false"/><connect body1="b2" anchor="0 0 0.1"/>
    <joint joint1="hinge0" joint2="slide1"/><tendon tendon1="t0" active="false"/></equality>"""
    model = converged(limbs(0, rest=text))
    states = random_states(model, 16, spread=0.2)
    for index, state in enumerate(states):
        state["eq_active"] = index >> np.arange(4) & 1
    assert step_errors(model, states).max() < 3e-4


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
def test_a_weld_carries_a_body_until_it_is_released_and_a_reset_restores_it(engine):
    bodies = (
        '<body name="hand" mocap="true"/><body name="box"><freejoint/><geom size="0.1"/></body>'
    )
    model = model_of(bodies, '<equality><weld body1="hand" body2="box"/></equality>')
    simulation = wb.rigid.Simulation(model, 2, engine=engine)
    simulation.mocap_pos[:, 0, 0] = 0.5
    simulation.step(200)
    simulation.eq_active[1] = False
    simulation.step(200)
    np.testing.assert_allclose(simulation.qpos[:, :3], [[0.5, 0, 0], [0.5, 0, -0.79]], atol=0.01)
    simulation.reset()
    assert simulation.eq_active.all()
