"""Actuators on sites, slider-cranks, bodies and turning joints, against MuJoCo C."""

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from benchmarks.oracle import converged, rollout
from tests.rigid.oracle import assert_outputs, model_of, random_states, step_errors, words
from tests.rigid.random_models import INTEGRATORS, limbs

TARGETS = {
    "site": 'site="s7"',
    "reference site": 'site="s7" refsite="s10"',
    "reference site on another tree": 'site="s4" refsite="s13"',
    "slider-crank": 'cranksite="s7" slidersite="s10" cranklength="0.6"',
    "ball": 'joint="ball0"',
    "ball in its parent": 'jointinparent="ball0"',
    "free": 'joint="free"',
    "free in its parent": 'jointinparent="free"',
}
STICKY = """<geom type="plane" size="0 0 1" euler="0 {tilt} 0"/>
<body name="pad" pos="0 0 {height}" euler="0 {tilt} 0"><freejoint/>
<geom type="box" size="0.1 0.1 0.02" gap="0.02"/></body>
<body pos="0 0 {ball}"><freejoint/><geom size="0.03"/></body>"""


@pytest.mark.parametrize("integrator", INTEGRATORS)
@pytest.mark.parametrize("target", TARGETS)
def test_a_transmission(target, integrator, solver):
    for seed in range(3):
        gear = words(np.random.default_rng(seed).normal(size=6))
        servo = f'<position {TARGETS[target]} gear="{gear}" kp="5" kv="0.5"/>'
        model = converged(limbs(seed, tendons=False, integrator=integrator, actuators=servo))
        states = random_states(model, 20, seed, spread=0.5)
        assert_outputs(
            model, states, ["actuator_velocity", "actuator_force", "qfrc_actuator"], 2e-4
        )
        assert step_errors(model, states).max() < 2e-4


@pytest.mark.parametrize("kind", ["position", "intvelocity"])
@pytest.mark.parametrize("target", ["ball", "ball in its parent", "reference site"])
def test_a_servo_of_a_rotation_turns_the_short_way(target, kind):
    gear = "0 0 0 0.2 0.1 0" if "site" in target else "0.2 0.1 0"
    limits = 'actrange="-9 9"' if kind == "intvelocity" else ""
    model = converged(
        limbs(0, tendons=False, actuators=f'<{kind} {TARGETS[target]} gear="{gear}" {limits}/>')
    )
    states = random_states(model, 40)
    assert_outputs(model, states, ["actuator_length", "actuator_force"], 1e-4)
    assert step_errors(model, states).max() < 2e-4


@pytest.mark.parametrize("cone", ["pyramidal", "elliptic"])
def test_adhesion_pulls_through_contacts_and_their_gaps(cone, solver):
    rest = f"""<option cone="{cone}"/><actuator><adhesion body="pad" ctrlrange="0 1" gain="30"/>
    </actuator>"""
    model = converged(model_of(STICKY.format(tilt=5, height=0.035, ball=0.1), rest))
    states = rollout(model, 60)
    assert_outputs(model, states, ["qfrc_actuator"], 1e-4)
    assert step_errors(model, states).max() < 1e-3


def test_adhesion_holds_a_pad_under_a_ceiling():
    rest = '<actuator><adhesion body="pad" ctrlrange="0 1" gain="30"/></actuator>'
    simulation = wb.rigid.Simulation(
        model_of(STICKY.format(tilt=180, height=-0.03, ball=-1), rest), 2
    )
    simulation.ctrl[1] = 1
    simulation.step(200)
    assert simulation.qpos[0, 2] < -0.5
    assert simulation.qpos[1, 2] == pytest.approx(-0.02, abs=1e-3)


@pytest.mark.parametrize("integrator", INTEGRATORS)
def test_actuators_that_are_switched_off(integrator):
    model = converged(limbs(1, integrator=integrator))
    model.actuator_group[:4] = 2
    model.opt.disableactuator = 1 << 2
    states = random_states(model, 10, spread=0.5)
    assert step_errors(model, states).max() < 2e-4
    model.opt.disableflags = int(mujoco.mjtDisableBit.mjDSBL_ACTUATION)
    assert step_errors(model, states).max() < 2e-4
