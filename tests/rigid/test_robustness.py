"""Overflow, divergence, memory, and the inputs on which other engines have failed."""

import subprocess
import sys
import tracemalloc

import mujoco
import numpy as np
import psutil
import pytest

import worldbatch as wb
from tests.rigid.oracle import model_of
from tests.rigid.shapes import MESH, PLANE, SHAPES, free, on_field, turned

ROUGH = np.random.default_rng(0).uniform(0, 0.03, (40, 40))
ROW = "".join(free(shape, (0.4 * place - 1, 0, 0.2)) for place, shape in enumerate(SHAPES))


def heap(worlds, **options):
    bodies = "".join(free(shape, (0, 0.02 * z, 0.2 + 0.3 * z)) for z, shape in enumerate(SHAPES))
    simulation = wb.rigid.Simulation(on_field(bodies, ROUGH, 4), worlds, **options)
    for body in range(len(SHAPES)):
        simulation.qpos[:, 7 * body + 3 : 7 * body + 7] = turned(worlds, body)
    return simulation


# With two contacts the six bodies take turns, and each falls freely for two thirds of the time.
@pytest.mark.parametrize(("budget", "lowest"), [(2, 0.015), (6, 0.02)])
@pytest.mark.parametrize("terrain", [False, True])
def test_nothing_falls_through_the_ground_on_a_tiny_budget(terrain, budget, lowest):
    model = on_field(ROW, ROUGH, 4) if terrain else model_of(f"<geom {PLANE}/>{ROW}", MESH)
    simulation = wb.rigid.Simulation(model, max_contacts=budget)
    for _ in range(100):
        simulation.step(10)
        assert simulation.qpos[0, 2::7].min() > lowest
        assert simulation.contacts().valid.sum() <= budget
    assert simulation.contacts_dropped[0] > 1000


def test_overflow_keeps_the_deepest_contact_of_each_pair():
    boxes = "".join(free("box", (x, 0, 0.055 - 0.01 * x), 'euler="1 2 0"') for x in range(3))
    model, found = model_of(f"<geom {PLANE}/>{boxes}"), []
    for budget in None, 3:
        simulation = wb.rigid.Simulation(model, max_contacts=budget)
        simulation.forward()
        contacts = simulation.contacts()
        found.append(contacts.distance[contacts.valid])
    assert simulation.contacts_dropped[0] == len(found[0]) - 3 == 9
    assert list(found[1]) == list(found[0].reshape(3, 4).min(axis=1))


def board_on_tiles(**options):
    tiles = "".join(
        f'<geom type="box" size=".03 .03 .005" pos="{0.06 * x - 0.27} {0.06 * y - 0.27} -.005"/>'
        for x in range(10)
        for y in range(10)
    )
    board = '<body pos="0 0 .006"><freejoint/><geom type="box" size=".28 .28 .005"/></body>'
    simulation = wb.rigid.Simulation(model_of(tiles + board), **options)
    simulation.step(700)
    return simulation


def test_the_default_budget_covers_the_static_geoms_that_can_touch(caplog):
    assert board_on_tiles().contacts_dropped[0] == 0
    assert not [each for each in caplog.messages if "contacts" in each]


@pytest.mark.parametrize("budget", [8, 28])
def test_the_contacts_that_are_kept_span_the_support_and_the_first_drop_warns(budget, caplog):
    simulation = board_on_tiles(max_contacts=budget)
    for _ in range(30):
        simulation.step(10)
        assert simulation.qpos[0, 2] == pytest.approx(0.005, abs=1e-4)
        assert np.abs(simulation.qvel[0, 3:]).max() < 0.01
    (warning,) = [each for each in caplog.messages if "contacts" in each]
    assert f"budget of {budget}" in warning


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
@pytest.mark.parametrize("autoreset", ["enable", "disable"])
def test_a_diverged_world_restarts_as_its_flag_says(autoreset, engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log
    model = model_of(free("box", (0, 0, 1)), f'<option><flag autoreset="{autoreset}"/></option>')
    simulation, data = wb.rigid.Simulation(model, 2, engine=engine), mujoco.MjData(model)
    simulation.step(9)
    simulation.qvel[1, 0] = data.qvel[0] = np.nan
    simulation.step(3)
    mujoco.mj_step(model, data, 3)
    assert simulation.diverged.tolist() == [0, 1]
    assert np.isfinite(simulation.qvel[1]).all() == (autoreset == "enable")
    if autoreset == "enable":
        np.testing.assert_allclose(simulation.qvel[1], data.qvel, atol=1e-6)
        assert simulation.time[1] == pytest.approx(data.time)


def test_a_world_is_the_same_bits_whatever_its_neighbours_and_threads():
    crowd, alone = heap(40, threads=2, max_contacts=12), heap(1, max_contacts=12)
    alone.qpos = crowd.qpos[21]
    crowd.qvel[20, 0], crowd.qpos[22, 9], crowd.qvel[23] = np.nan, np.inf, 1e30
    crowd.qpos[19, 2::7] = 0.05
    crowd.step(400)
    for _ in range(400):
        alone.step()
    np.testing.assert_array_equal(crowd.qpos[21], alone.qpos[0])
    assert list(np.flatnonzero(crowd.diverged)) == [20, 22, 23]
    assert crowd.contacts_dropped[19] > 0


def test_a_diverged_world_works_again_after_a_reset():
    simulation = heap(3)
    simulation.reset()
    simulation.qvel[1, 3] = np.nan
    simulation.step(5)
    assert list(simulation.diverged) == [0, 1, 0]
    simulation.reset(simulation.diverged > 0)
    simulation.reset([0])
    simulation.step(200)
    assert not simulation.diverged.any()
    np.testing.assert_array_equal(simulation.qpos[0], simulation.qpos[1])


@pytest.mark.parametrize("name", ["body_mass", "gravity", "dof_damping", "geom_friction", "qpos"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30, 0])
def test_absurd_numbers_stay_in_their_world(name, value):
    simulation = heap(3)
    simulation.reset()
    getattr(simulation, name)[1] = value
    simulation.step(150)
    np.testing.assert_array_equal(simulation.qpos[0], simulation.qpos[2])
    assert list(simulation.diverged[::2]) == [0, 0]
    assert simulation.diverged[1] or np.isfinite(simulation.qpos[1]).all()


def test_memory_stays_flat_with_meshes_on_a_heightfield():
    simulation, process = heap(16), psutil.Process()
    simulation.step(10)
    before = process.memory_info().rss
    tracemalloc.start()
    for _ in range(20):
        simulation.step(100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000
    assert process.memory_info().rss - before < 2_000_000
    assert simulation.contacts().valid.sum(axis=1).min() >= len(SHAPES)
    assert not simulation.contacts_dropped.any()


@pytest.mark.parametrize("cone", ["pyramidal", "elliptic"])
@pytest.mark.parametrize("friction", [1e-3, 1e-5])
def test_stacked_boxes_with_hardly_any_friction(cone, friction):
    model = model_of(
        f"<geom {PLANE}/>{free('box', (0, 0, 0.06))}{free('box', (0.01, 0, 0.18))}",
        f'<option cone="{cone}"/><default><geom friction="{friction}"/></default>',
    )
    simulation = wb.rigid.Simulation(model)
    simulation.step(500)
    assert not simulation.diverged.any()
    assert simulation.qpos[0, 2::7] == pytest.approx([0.06, 0.18], abs=2e-3)


def test_sliding_near_the_apex_of_an_elliptic_cone():
    speeds = np.r_[0, np.logspace(-20, -2, 37)]
    ball = free("sphere", (0, 0, 0.08 - 1e-7), 'condim="6"')
    model = model_of(f"<geom {PLANE}/>{ball}", '<option cone="elliptic" impratio="100"/>')
    simulation = wb.rigid.Simulation(model, 2 * len(speeds))
    simulation.qvel[:, 0], simulation.gravity[len(speeds) :] = np.tile(speeds, 2), 0
    simulation.step(100)
    assert not simulation.diverged.any()
    assert np.abs(simulation.qvel[:, :3]).max() < 0.011


def test_a_solve_that_stops_short_is_counted_and_warns():
    assert board_on_tiles().unconverged[0] == 0
    program = """
from worldbatch.rigid.dynamics import solver
solver._MAX_ITERATIONS = 2
from tests.rigid.test_robustness import board_on_tiles
print(board_on_tiles().unconverged[0])
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert int(run.stdout) > 0
    assert run.stderr.count("short of convergence") == 1
