"""A heightfield is a solid. One that is level must act as the box of its size does."""

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from tests.rigid.oracle import model_of
from tests.rigid.shapes import MESH, PLANE, SHAPES, field, free, turned

FLOOR = f'<geom {PLANE} friction=".01"/>'
WEIGHTLESS = '<option gravity="0 0 0"/>'


def tiles(bodies, heights, rest=""):
    """Level fields of 2 x 2 m in a row along x, each 0.1 m thick below z = 0."""
    geoms = "".join(
        f'<geom type="hfield" hfield="t{n}" pos="{2 * n} 0 0" friction=".01"/>'
        for n in range(len(heights))
    )
    assets = "".join(
        f'<hfield name="t{n}" nrow="9" ncol="9" size="1 1 {height} .1"/>'
        for n, height in enumerate(heights)
    )
    model = model_of(geoms + bodies, f"<asset>{assets}</asset>{MESH}{rest}")
    model.hfield_data[:] = 1
    return model


@pytest.mark.parametrize("shape", SHAPES)
def test_shallow_contacts_all_around_are_those_of_a_box(shape):
    box = '<geom type="box" size="1 1 .3" pos="0 0 .2"/>'
    models = model_of(box + free(shape), MESH), tiles(free(shape), [0.5])
    rng, count = np.random.default_rng(0), 20_000
    positions = rng.uniform(-1, 1, (count, 3)) * [1.15, 1.15, 0.45] + [0, 0, 0.2]
    found = []
    for model in models:
        simulation = wb.rigid.Simulation(model, count)
        simulation.qpos = np.column_stack([positions, turned(count)])
        simulation.forward()
        contacts = simulation.contacts()
        deepest = np.arange(count), contacts.distance.argmin(axis=1)
        outward = np.where(contacts.geoms[deepest][:, :1] == 0, 1, -1)
        found.append((-contacts.distance[deepest], contacts.normal[deepest] * outward))
    (wanted, wanted_normal), (depth, normal) = found
    assert depth[wanted == 0].max() < 1e-4
    shallow = (wanted > 1e-4) & (wanted < 0.005)
    assert shallow.sum() > 200
    agrees = (np.abs(depth - wanted) < 2e-3) & ((normal * wanted_normal).sum(axis=1) > 0.9)
    assert agrees[shallow].mean() > 0.97
    assert depth[shallow].max() < 0.02


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("is_rough", [False, True])
def test_nothing_that_slides_into_a_side_is_thrown_or_gets_in(shape, is_rough):
    model = tiles(FLOOR + free(shape, (-1.5, 0, 0.16), 'friction=".01"'), [0.8])
    rng = np.random.default_rng(0)
    if is_rough:
        model.hfield_data[:] = rng.uniform(0.5, 1, 81)
    simulation = wb.rigid.Simulation(model, 64)
    simulation.qpos[:, 1], simulation.qpos[:, 3:] = rng.uniform(-0.5, 0.5, 64), turned(64)
    simulation.qvel[:, 0] = 2
    for _ in range(50):
        simulation.step(10)
        assert simulation.qpos[:, 0].max() < -1
        assert simulation.qpos[:, 2].max() < 0.3


@pytest.mark.parametrize("shape", SHAPES)
def test_nothing_comes_up_through_the_underside(shape):
    simulation = wb.rigid.Simulation(tiles(free(shape, (0, 0, -0.4)), [0.01], WEIGHTLESS), 64)
    simulation.qpos[:, :2] = np.random.default_rng(0).uniform(-0.6, 0.6, (64, 2))
    simulation.qpos[:, 3:], simulation.qvel[:, 2] = turned(64), 3
    for _ in range(20):
        simulation.step(10)
        assert simulation.qpos[:, 2].max() < -0.1


@pytest.mark.parametrize("shape", ["sphere", "box", "cylinder"])
def test_a_level_seam_between_tiles_is_not_felt_and_a_higher_tile_stops(shape):
    model = tiles(free(shape, (0, 0, 0.28), 'friction=".01"'), [0.2, 0.2, 0.6])
    simulation = wb.rigid.Simulation(model, 16)
    simulation.step(200)
    simulation.qvel[:, 0] = speeds = np.linspace(2, 2.5, 16)
    simulation.step(500)
    assert (simulation.qpos[:, 0] > 1.5).all()
    np.testing.assert_allclose(simulation.qvel[:, 0], speeds - 0.1, atol=0.03)
    for _ in range(50):
        simulation.step(10)
        assert (simulation.qpos[:, [0, 2]] < [3, 0.4]).all()


def test_rays_from_anywhere_meet_the_solid():
    rng = np.random.default_rng(0)
    asset, geom = field("hill", rng.uniform(0, 0.5, (7, 9)), 1)
    model = model_of(f"<geom {geom}/>", asset)
    data, count = mujoco.MjData(model), 4000
    mujoco.mj_forward(model, data)
    origins = rng.uniform([-1.2, -1.2, -0.3], [1.2, 1.2, 0.6], (count, 3))
    directions = rng.normal(size=(count, 3))
    hit = np.zeros(1, np.int32)
    wanted = np.array(
        [
            mujoco.mj_ray(model, data, *ray, None, 1, -1, hit)
            for ray in zip(origins, directions, strict=True)
        ]
    )
    found = wb.rigid.Simulation(model).rays(origins, directions).distance[0]
    np.testing.assert_allclose(found, wanted, atol=1e-4)
