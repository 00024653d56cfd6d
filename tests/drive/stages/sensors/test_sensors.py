"""What holds for the lidar, the raster and occlusion alike."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import worldbatch as wb
from tests.drive.scenes import moved, started, straight
from tests.drive.sensor_reference import mixed_clutter
from tests.tasks import play
from worldbatch.drive import DriveOptions, Light, Road, blueprint

ALL = {"lidar_rays": 20, "raster_size": 24, "occlusion": True}
PARTS = "sight", "lidar", "raster"


def test_sensors_that_are_off_have_no_columns_launches_or_memory():
    off, on = (blueprint.describe(DriveOptions.parse({"towns": 1, **each})) for each in ({}, ALL))
    assert [part.name for part in on.parts] == [*(part.name for part in off.parts), *PARTS]
    assert (len(off.observe), len(on.observe)) == (1, 4)
    scratch = "candidates", "box_occluders", "edge_occluders", "hit_type", "hidden"
    names = {"model.rays", *(f"state.{name}" for name in scratch)}
    sizes = [each.nbytes for each in wb.plan("drive", towns=1).buffers if each.name in names]
    assert sizes == [0] * 6


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lidar_rays": 1, "raster_size": 1, "lidar_range": 1, "raster_range": 1, "radius": 1e-300},
        {"lidar_rays": 4096, "lidar_field": 1e-300, "lidar_range": 1000, "raster_range": 1000},
        {"raster_size": 1024, "raster_range": 1, "radius": 1000, "collision_scale": 10},
        {"collision_scale": 0.01, "partner_slots": 0, "added_cars": 2},
    ],
)
def test_every_column_is_written_in_every_step_and_reset_and_is_finite(options):
    cars = (0, 0, 0, 5), (0, 80, 1, 5), (9, 0, 0, 0), (19, 0, 0, 0)
    roads = [Road("lane", [(-50, 0), (50, 0)]), Road("edge", [(-50, 30), (50, 30)])]
    env = started(straight(*cars, roads=roads), copy=False, **ALL | options)
    obs = env.reset()[0]
    for _ in range(3):
        obs[:] = np.nan
        assert env.step(env.action_space.sample())[0] in env.observation_space
        assert np.isfinite(obs).all()
    obs[:] = np.nan
    assert np.isfinite(env.reset()[0]).all()


@pytest.mark.parametrize(
    "name", ["lidar_rays", "lidar_range", "lidar_field", "raster_size", "raster_range"]
)
def test_values_out_of_range_are_refused_by_name(name):
    for value in -1, 10**9, float("nan"), *[0] * (name not in ALL):
        with pytest.raises(wb.InputError, match=name):
            wb.plan("drive", towns=1, **{name: value})


def test_a_mirrored_world_looks_like_the_mirror_image_of_its_scene():
    scene, options = mixed_clutter(1), ALL | {"raster_size": 25}
    mirrored = started(scene, mirroring=1.0, **options)
    image = started(moved(scene, 0, 0, mirror=True), **options)
    for ours, theirs in zip(play(mirrored, 3), play(image, 3), strict=True):
        for name in PARTS:
            a, b = (image.layout.split(obs)[name] for obs in (ours[0], theirs[0]))
            np.testing.assert_allclose(a, b, atol=1e-3)


@pytest.mark.parametrize(("height", "is_seen"), [(0.0, True), (8.0, False)])
def test_what_is_on_a_bridge_is_not_sensed_and_hides_nothing(height, is_seen):
    def across(kind, x, **fields):
        return Road(kind, [(x, -12), (x, 12)], z=[height] * 2, **fields)

    below = Road("lane", [(-30, 0), (60, 0)], z=[0, 0], id=1)
    scene = straight(
        *((0, 0, 0, 5), (10, 0, np.pi / 2, 0), (20, 0, 0, 0)),
        roads=[below, across("edge", 7), across("line", 13), across("lane", 10, id=2)],
        z=np.array([0, height, 0])[:, None] + np.full(91, 0.8),
        lights=[Light((10, -12), ["stop"] * 91, 2)],
    )
    env = started(scene, lidar_rays=1, raster_size=50, raster_range=25, occlusion=True)
    parts = env.layout.split(env.reset()[0][0])
    assert 50 * parts["lidar"][[0, 2], 0, 0] == pytest.approx([7, 9] if is_seen else [18, 18])
    assert 50 * parts["sight"][0] == pytest.approx(9 if is_seen else 18)
    lanes, edges, bodies = parts["raster"]
    on_bridge = (
        lanes[:, :20].any(),
        (lanes < 0).any(),
        1 in edges,
        0.5 in edges,
        bodies[10:20].any(),
    )
    assert on_bridge == (is_seen,) * 5
    assert bodies[:10].any() != is_seen


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "variables"),
    [
        ("cpu", {"WORLDBATCH_LANES": "4", "NUMBA_BOUNDSCHECK": "1"}),
        ("cuda", {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_DISABLE_JIT": "1"}),
    ],
    ids=["four lanes in bounds", "simulated grid"],
)
def test_other_numbers_of_lanes_agree(device, variables, tmp_path):
    if device == "cuda":
        pytest.importorskip("numba_cuda")
    options = ALL | {"scenes": mixed_clutter(2, cars=24, span=30, roads=40), "mirroring": 1.0}
    (tmp_path / "options").write_bytes(pickle.dumps(options))
    program = f"""
import pickle, sys, numpy, worldbatch
from tests.tasks import play
with open(sys.argv[1] + "/options", "rb") as options:
    env = worldbatch.make("drive", device={device!r}, **pickle.load(options))
numpy.save(sys.argv[1] + "/obs", play(env, 2)[-1][0])
"""
    subprocess.run(
        [sys.executable, "-c", program, tmp_path], env=os.environ | variables, check=True
    )
    expected = play(wb.make("drive", **options), 2)[-1][0]
    np.testing.assert_allclose(np.load(tmp_path / "obs.npy"), expected, atol=1e-3)


def test_the_trainer_takes_every_sensor(tmp_path):
    pytest.importorskip("torch")
    env = wb.make("drive", towns=1, num_envs=8, **ALL)
    wb.train(env, out=tmp_path, steps=512, batch_size=256, minibatch_size=128)
    assert env.action_space.contains(wb.load_policy(tmp_path)(*env.reset()))
