"""Heightfields, by physical properties: engines differ in where they put contacts there."""

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from tests.rigid.oracle import model_of
from tests.rigid.shapes import MESH, SHAPES, field, free, on_field, turned
from tests.rigid.test_forward import ROBOTS

GRIPPY = 'condim="6" friction="1 0.03 0.03"'  # so that round shapes stop rolling too
WORLDS = 4


def ground(kind, cell):
    """Return heights, and half the side of the field."""
    half = max(0.6, 2 * cell)
    across = np.linspace(-half, half, round(2 * half / cell) + 1)
    x, y = np.meshgrid(across, across)
    noise = np.random.default_rng(0).uniform(0, min(0.4 * cell, 0.04), x.shape)
    heights = {"flat": 0 * x, "sloped": 0.1 * x + 0.05 * y, "rough": noise}[kind]
    return heights - heights.min(), half


def assert_comes_to_rest(model, over):
    """Drop the model's one body above a point, in a few orientations."""
    simulation = wb.rigid.Simulation(model, WORLDS)
    simulation.qpos[:, :3], simulation.qpos[:, 3:] = np.add(over, [0, 0, 0.18]), turned(WORLDS)
    simulation.step(1500)
    before = simulation.qpos.copy()
    simulation.step(250)
    assert np.abs(simulation.qpos - before)[:, :3].max() < 0.005
    assert np.abs(simulation.qvel[:, :3]).max() < 0.02
    below = simulation.rays(simulation.qpos[:, None, :3], [0, 0, -1], ignore_body=1).distance
    assert ((below > 0.04) & (below < 0.17)).all()
    contacts = simulation.contacts()
    assert contacts.distance.min() > -0.003
    weight = 9.81 * model.body_mass[1]
    assert contacts.force[..., 2].sum(axis=1) == pytest.approx(weight, rel=0.05)
    assert not simulation.diverged.any()


@pytest.mark.parametrize("cell", [0.005, 0.05, 1])
@pytest.mark.parametrize("kind", ["flat", "sloped", "rough"])
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_come_to_rest(shape, kind, cell):
    heights, half = ground(kind, cell)
    model = on_field(
        free(shape, more=GRIPPY), heights, half, rest='<option cone="elliptic" impratio="10"/>'
    )
    assert_comes_to_rest(model, (0, 0, heights[len(heights) // 2, len(heights) // 2]))


def test_a_rim_on_a_peak_gets_contacts_beside_it_with_normals_of_unit_length():
    """Three support points on the rim coincide here, but for rounding."""
    simulation = wb.rigid.Simulation(on_field(free("cylinder"), *ground("rough", 1)), 4096)
    place = -0.0002731240529101342, 0.0002463329001329839, 0.131954625248909
    turn = -0.8465457558631897, -0.07957424223423004, -0.45384854078292847, -0.2665516138076782
    simulation.qpos[:] = *place, *turn
    simulation.qpos[1:] += np.random.default_rng(0).normal(0, 1e-7, (4095, 7))
    simulation.forward()
    contacts = simulation.contacts()
    assert contacts.valid.any(axis=1).all()
    assert np.abs(contacts.position[contacts.valid] - place).max() < 0.11
    assert np.linalg.norm(contacts.normal[contacts.valid], axis=1) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("where", [(3, 0, 0.5), (1000, -1000, 20)], ids=["second", "far"])
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_rest_on_a_second_field_anywhere(shape, where):
    first, geom = field("first", np.zeros((2, 2)), 1)
    second, other = field("second", *ground("rough", 0.05))
    model = model_of(
        f'<geom {geom}/><geom {other} pos="{where[0]} {where[1]} {where[2]}" euler="2 0 40"/>'
        + free(shape, more=GRIPPY),
        f'{first}{second}{MESH}<option cone="elliptic" impratio="10"/>',
    )
    assert_comes_to_rest(model, np.add(where, [0, 0, 0.02]))


@pytest.mark.parametrize("cell", [0.005, 0.05, 0.6])
@pytest.mark.parametrize("kind", ["flat", "sloped"])
def test_a_ball_rolls_over_seams_without_a_hop(kind, cell):
    heights, half = ground(kind, cell)
    normal = np.array([-0.1, -0.05, 1] if kind == "sloped" else [0, 0, 1.0])
    normal /= np.linalg.norm(normal)
    start = 0.0797 * normal + [0, 0, heights.mean()]
    simulation = wb.rigid.Simulation(on_field(free("sphere", start), heights, half), WORLDS)
    angles = np.array([0, 0.3, np.pi / 4, 2])
    velocity = 0.4 * np.cross(normal, np.c_[np.cos(angles), np.sin(angles), 0 * angles])
    simulation.qvel = np.c_[velocity, np.cross(normal, velocity) / 0.08]
    simulation.step(50)
    for _ in range(250):
        simulation.step()
        contacts = simulation.contacts()
        assert contacts.valid.any(axis=1).all()
        assert (contacts.normal[contacts.valid] @ normal > 0.9999).all()
        assert np.abs(simulation.qvel[:, :3] @ normal).max() < 2e-3
    assert (np.linalg.norm(simulation.qpos[:, :3] - start, axis=1) > 0.1).all()


def test_a_long_capsule_on_fine_cells_needs_few_contacts():
    geom = '<geom type="capsule" size="0.02" fromto="-0.5 0 0 0.5 0.1 0"/>'
    rod = f'<body pos="0 0 0.03"><freejoint/>{geom}</body>'
    simulation = wb.rigid.Simulation(on_field(rod, *ground("flat", 0.005)))
    simulation.step(500)
    contacts = simulation.contacts()
    assert 2 <= contacts.valid.sum() <= 8
    assert np.ptp(contacts.position[contacts.valid][:, 0]) > 0.9
    assert simulation.qpos[0, 2] == pytest.approx(0.02, abs=1e-3)
    assert simulation.contacts_dropped[0] == 0


def test_a_box_stands_alike_on_coarse_and_fine_cells():
    heights = []
    for points in 2, 100:
        model = on_field(free("box", (0.03, 0.01, 0.07)), np.zeros((points, points)), 1)
        simulation = wb.rigid.Simulation(model)
        simulation.step(500)
        assert np.abs(simulation.qvel).max() < 1e-3
        heights.append(simulation.qpos[0, 2])
    assert heights == pytest.approx([0.06, 0.06], abs=5e-4)


def test_heights_written_above_the_stated_range_still_hold():
    model = on_field(free("sphere", (0, 0, 3.2)), np.eye(4), 1)
    model.hfield_data[:] = 3
    simulation = wb.rigid.Simulation(model)
    simulation.step(500)
    assert simulation.qpos[0, 2] == pytest.approx(3.08, abs=2e-3)


@pytest.mark.parametrize("robot", ROBOTS)
def test_robots_stand_on_rough_ground_as_in_mujoco(data, robot):
    model = mujoco.MjModel.from_xml_path(str(data / "rigid" / robot / "rough.xml"))
    spots, heights = np.random.default_rng(0).uniform(-5, 5, (16, 2)), []
    for engine in "worldbatch", "mujoco":
        simulation = wb.rigid.Simulation(model, len(spots), engine=engine)
        simulation.reset(keyframe=0 if model.nkey else None)
        simulation.qpos[:, :2] = spots
        simulation.step(round(0.5 / model.opt.timestep))
        assert not simulation.diverged.any()
        assert not simulation.contacts_dropped.any()
        heights.append(simulation.qpos[:, 2].copy())
    assert np.median(np.abs(heights[0] - heights[1])) < 0.01
    assert heights[0].min() > heights[1].min() - 0.03
