"""Spatial tendons and muscles, against MuJoCo C."""

import itertools

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from benchmarks.oracle import converged, expected
from tests.rigid.oracle import assert_close, assert_outputs, model_of, random_states, step_errors
from tests.rigid.random_models import INTEGRATORS, limbs

SEEDS = range(8)
CRANK = """<geom name="wheel" type="{shape}" size="0.1 0.3" contype="0" conaffinity="0"/>
<site name="anchor" pos="0.3 0 0.02"/><site name="above" pos="0 0.15 0"/>
<site name="below" pos="0.05 -0.2 0"/><site name="inside" pos="0.01 0.02 0"/>
<body><joint name="crank" axis="0 0 1"/><geom size="0.01" pos="0.2 0 0"/>
<site name="end" pos="{reach} 0 -0.04"/></body>"""


def crank(shape, side, reach=0.2):
    """Return a tendon whose end circles the geom that it wraps."""
    side = f'sidesite="{side}"' if side else ""
    path = f'<site site="anchor"/><geom geom="wheel" {side}/><site site="end"/>'
    return model_of(
        CRANK.format(shape=shape, reach=reach), f"<tendon><spatial>{path}</spatial></tendon>"
    )


def turned_to(angles):
    return [{"qpos": np.float32([angle]), "qvel": np.ones(1)} for angle in angles]


def wrap_changes(model):
    """Return the angles at which MuJoCo's tendon begins or ends to wrap, by bisection."""

    def wraps(angle):
        return expected(model, turned_to([angle]), "ten_wrapnum")[0].item()

    grid = np.linspace(-3.1, 3.1, 63)
    found = []
    for low, high in itertools.pairwise(grid):
        if wraps(low) != wraps(high):
            for _ in range(20):
                middle = (low + high) / 2
                low, high = (middle, high) if wraps(middle) == wraps(low) else (low, middle)
            found.append(low)
    return found


@pytest.mark.parametrize("side", ["", "above", "below", "inside"])
@pytest.mark.parametrize("shape", ["sphere", "cylinder"])
def test_a_wrap_agrees_all_round_and_where_it_begins_and_ends(shape, side):
    model = crank(shape, side)
    changes = wrap_changes(model)
    assert changes
    near = np.add.outer(changes, [-1e-2, -1e-4, -1e-5, 1e-5, 1e-4, 1e-2]).ravel()
    states = turned_to([*np.linspace(-3.1, 3.1, 200), *near])
    assert_outputs(model, states, ["ten_length", "ten_velocity"], 2e-5)


@pytest.mark.parametrize("reach", [0.05, 0.1001, 0.102])
@pytest.mark.parametrize("side", ["", "above", "inside"])
def test_an_end_inside_the_geom_or_just_outside_it(side, reach):
    states = turned_to(np.linspace(-3.1, 3.1, 100))
    assert_outputs(crank("cylinder", side, reach), states, ["ten_length", "ten_velocity"], 1e-4)


def test_ends_in_line_with_a_spheres_centre_go_round_it():
    sites = '<geom name="ball" size="0.1"/><site name="a" pos="0.3 0 0"/>'
    slider = """<body><joint type="slide" axis="1 0 0"/><geom size="0.01" contype="0"
    conaffinity="0"/><site name="b" pos="-0.2 0 0"/></body>"""
    path = '<tendon><spatial><site site="a"/><geom geom="ball"/><site site="b"/></spatial></tendon>'
    model = model_of(sites + slider, path)
    assert_outputs(model, turned_to([0, -0.1]), ["ten_length", "ten_velocity"], 1e-6)


def test_a_wrap_from_a_site_to_itself_has_no_length():
    path = '<site site="s0"/><site site="s13"/><geom geom="b1" sidesite="s13"/><site site="s13"/>'
    model = limbs(0, tendons=False, rest=f"<tendon><spatial>{path}</spatial></tendon>")
    assert_outputs(model, random_states(model, 50), ["ten_length", "ten_velocity"], 1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_lengths_and_forces_of_random_tendons(seed):
    model = limbs(seed)
    names = "ten_length ten_velocity actuator_length actuator_velocity actuator_force qfrc_actuator"
    assert_outputs(model, random_states(model, 50, seed), names.split(), 1e-4)


@pytest.mark.parametrize("integrator", INTEGRATORS)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_step_with_limits_friction_springs_muscles_and_filters(seed, integrator, solver):
    model = converged(limbs(seed, integrator=integrator))
    assert step_errors(model, random_states(model, 30, seed, spread=0.5)).max() < 2e-4


@pytest.mark.parametrize("integrator", INTEGRATORS)
@pytest.mark.parametrize("seed", SEEDS[:4])
def test_armature(seed, integrator, solver):
    model = converged(limbs(seed, wraps=False, armature=True, integrator=integrator))
    states = random_states(model, 20, seed, spread=0.5)
    assert step_errors(model, states).max() < 2e-4
    assert_outputs(model, states, ["qfrc_bias", "cfrc_ext"], 1e-3)


def test_with_armature_a_worlds_own_masses_are_refused():
    simulation = wb.rigid.Simulation(limbs(0, wraps=False, armature=True))
    with pytest.raises(wb.InputError, match=r"tendon armature.*its own body_mass"):
        simulation.body_mass = 1
    simulation.dof_damping = 1
    simulation.step()


@pytest.mark.parametrize("seed", SEEDS)
def test_tendons_pull_on_the_bodies_along_them(seed):
    coupled = '<equality><tendon tendon1="t0" tendon2="t1" polycoef="0.1 0.5 0.2 0 0"/></equality>'
    model = converged(limbs(seed, rest=coupled))
    assert_outputs(model, random_states(model, 20, seed), ["cfrc_ext"], 1e-3)


def test_a_muscle_over_its_whole_range_of_lengths_speeds_and_activations():
    slider = '<body><joint name="j" type="slide" axis="1 0 0"/><geom size="0.1"/></body>'
    muscle = '<actuator><muscle joint="j" lengthrange="0.75 1.05" force="10"/></actuator>'
    model = model_of(slider, muscle)
    grid = np.meshgrid(
        np.linspace(0.3, 2, 35), np.linspace(-2, 1, 13), [-0.1, 0.4, 1.2], [-1, 0.5, 2]
    )
    rows = np.float32(np.reshape(grid, (4, -1, 1))).transpose(1, 0, 2)
    states = [dict(zip(("qpos", "qvel", "act", "ctrl"), row, strict=True)) for row in rows]
    assert_outputs(model, states, ["actuator_force"], 1e-5)
    assert step_errors(model, states).max() < 1e-6


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
def test_act_is_state_that_a_keyframe_sets_and_a_reset_clears(engine):
    model = limbs(0, rest=f'<keyframe><key act="{"0.3 " * 8}"/></keyframe>')
    simulation = wb.rigid.Simulation(model, 3, engine=engine)
    simulation.ctrl = 1
    simulation.step(5)
    before = simulation.act.copy()
    simulation.reset([0], keyframe=0)
    simulation.reset([1])
    assert_close(simulation.act, np.stack([[0.3] * 8, [0] * 8, before[2]]), 1e-7)
    (act,) = expected(
        model, [{"ctrl": np.ones(8)}], "act", call=lambda *both: mujoco.mj_step(*both, 5)
    )
    assert_close(before[:1], act, 1e-6)


def test_a_nan_activation_restarts_its_world_alone():
    simulation = wb.rigid.Simulation(limbs(0), 2)
    simulation.act[0, 1] = np.nan
    simulation.step()
    assert simulation.diverged.tolist() == [1, 0]
    assert np.isfinite(simulation.act).all()
