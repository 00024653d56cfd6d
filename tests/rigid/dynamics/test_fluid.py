"""The ellipsoid fluid model, against MuJoCo C."""

import numpy as np
import pytest

from benchmarks.oracle import converged
from tests.rigid.oracle import assert_outputs, model_of, random_states, step_errors
from tests.rigid.random_models import INTEGRATORS, Tree

SHAPED = 'contype="0" conaffinity="0" fluidshape="ellipsoid" fluidcoef="0.6 0.3 1.2 0.9 1.1"'
PLAIN = '<body><joint/><geom type="box" size="0.1 0.2 0.05" contype="0" conaffinity="0"/></body>'


@pytest.mark.parametrize("integrator", INTEGRATORS)
@pytest.mark.parametrize("seed", range(6))
def test_bodies_in_a_current(seed, integrator, solver):
    tree = Tree(seed, constraints=False, geom=SHAPED)
    bodies = tree.body(2, "<freejoint/>") + tree.body(0, "<freejoint/>") + PLAIN
    medium = f'density="1000" viscosity="0.5" wind="1 -2 0.5" integrator="{integrator}"'
    model = converged(model_of(bodies, f'<option timestep="0.005" {medium}/>'))
    states = random_states(model, 20, seed)
    assert_outputs(model, states, ["qacc"], 2e-4)
    assert step_errors(model, states).max() < 5e-4


def test_a_flys_wing_in_centimetres_and_in_metres():
    for unit in 1, 0.01:
        size = f"{0.0005 * unit} {0.05 * unit} {0.11 * unit}"
        wing = f'<body><freejoint/><geom type="ellipsoid" size="{size}" {SHAPED}/></body>'
        model = model_of(
            wing, '<compiler boundinertia="1e-14" boundmass="1e-9"/><option density="1.2"/>'
        )
        states = [{"qvel": np.float32(state["qvel"] * 10)} for state in random_states(model, 8)]
        assert_outputs(model, states, ["qacc"], 1e-4)
