"""The noslip solver, against MuJoCo C."""

import numpy as np
import pytest

import worldbatch as wb
from benchmarks.oracle import converged, rollout
from tests.rigid.oracle import assert_outputs, model_of, random_states, step_errors
from tests.rigid.random_models import limbs, random_model

SLOPE = """<geom type="plane" size="0 0 1" condim="1"/>
<body pos="0 0 0.1"><freejoint/><geom type="box" size="0.1 0.2 0.1" condim="{condim}"/></body>
<body pos="1 0 0.1"><freejoint/><geom size="0.1" condim="{condim}" friction="0.3 0.02 0.02"/></body>
<body pos="1 1 0.1"><freejoint/><geom size="0.1" condim="1"/></body>"""


def slope(cone, condim, iterations):
    option = f"""<option gravity="3 1 -9" cone="{cone}" noslip_iterations="{iterations}"
    noslip_tolerance="0"/>"""
    return model_of(SLOPE.format(condim=condim), option)


@pytest.mark.parametrize("cone", ["pyramidal", "elliptic"])
def test_a_box_on_a_slope_stops_creeping(cone, solver):
    speeds = []
    for iterations in 0, 10:
        simulation = wb.rigid.Simulation(slope(cone, 3, iterations))
        simulation.step(300)
        speeds.append(abs(simulation.qvel[0, 0]))
    assert speeds[0] > 5e-4
    assert speeds[1] < 1e-5


@pytest.mark.parametrize("condim", [3, 4, 6])
@pytest.mark.parametrize("cone", ["pyramidal", "elliptic"])
def test_contacts_that_stick_slide_and_roll(cone, condim, solver):
    model = converged(slope(cone, condim, 200))
    states = [state for seed in range(3) for state in rollout(model, 30, seed=seed)]
    assert step_errors(model, states).max() < 2e-4
    assert_outputs(model, states, ["cfrc_ext"], 2e-3)


@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_friction_loss_takes_the_same_sweeps(seed, iterations, solver):
    for model in converged(random_model(seed, constraints=True)), converged(limbs(seed)):
        model.dof_frictionloss += 5
        states = random_states(model, 20, seed, spread=0.2)
        for state in states:
            state["qvel"] *= np.float32(0.01)
        model.opt.noslip_iterations = iterations
        model.opt.noslip_tolerance = 0
        assert step_errors(model, states).max() < 2e-4
