"""Positions far from zero, where a step is smaller than float32's last digit."""

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from tests.rigid.oracle import model_of

BALL = '<geom size=".1" contype="0"/>'
FREE = f"<body><freejoint/>{BALL}</body>"


@pytest.mark.parametrize("integrator", ["Euler", "RK4"])
@pytest.mark.parametrize(
    "last_body",
    [f'<body><joint type="slide"/>{BALL}</body>', f"<body><joint/>{BALL}</body>", FREE],
    ids=["slide", "hinge", "second free body"],
)
def test_a_slow_motion_adds_up(last_body, integrator):
    model = model_of(FREE + last_body, f'<option gravity="0 0 0" integrator="{integrator}"/>')
    simulation = wb.rigid.Simulation(model)
    simulation.qpos[0, 7], simulation.qvel[0, 6] = 1000, 0.01
    simulation.step(5000)
    assert simulation.qpos[0, 7] == pytest.approx(1000.1, abs=1e-4)


def test_a_position_that_is_overwritten_keeps_nothing_of_the_old_one():
    model = model_of(f'<body><joint type="slide" axis="1 0 0"/>{BALL}</body>')
    simulation = wb.rigid.Simulation(model)
    simulation.qpos, simulation.qvel = 1e5, 1
    simulation.step()
    simulation.qpos, simulation.qvel = 0.25, 0
    simulation.step()
    assert simulation.qpos[0, 0] == 0.25


def test_a_wheel_that_has_turned_for_hours_points_the_right_way():
    simulation = wb.rigid.Simulation(model_of(f"<body><joint/>{BALL}</body>"))
    simulation.qpos = angle = 100_000.0
    simulation.forward()
    wanted = np.cos(angle / 2), 0, 0, np.sin(angle / 2)
    np.testing.assert_allclose(simulation.xquat[0, 1], wanted, atol=1e-5)


def test_a_pendulum_on_a_gantry_swings_as_it_does_at_the_origin():
    pole = '<body><joint axis="0 1 0"/><geom size=".02" pos=".25 0 0" contype="0"/></body>'
    model = model_of(
        f'<body>{BALL}<body><joint type="slide" axis="1 0 0"/>{BALL}{pole}</body></body>'
    )
    simulation, data = wb.rigid.Simulation(model), mujoco.MjData(model)
    simulation.qpos[0, 0] = data.qpos[0] = 1000
    simulation.step(300)
    mujoco.mj_step(model, data, 300)
    np.testing.assert_allclose(simulation.qpos[0], data.qpos, atol=1e-3, rtol=0)
