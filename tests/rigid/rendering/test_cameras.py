"""Cameras and rays, against `mj_ray` through the frustum of MuJoCo's own renderer."""

import copy

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from benchmarks.oracle import ours, theirs
from tests.rigid.oracle import model_of, random_states, words
from tests.rigid.random_models import pose
from tests.rigid.shapes import MESH, PLANE, SHAPES, field

LENSES = {
    "fixed": 'fovy="60"',
    "track": 'mode="track"',
    "trackcom": 'mode="trackcom"',
    "trackcom with a target": 'mode="trackcom" target="box"',
    "targetbody": 'mode="targetbody" target="box"',
    "targetbodycom": 'mode="targetbodycom" target="tripod"',
    "orthographic": 'projection="orthographic" fovy="1.7"',
    "offset": 'resolution="8 6" sensorsize="4 3" focal="3 3.5" principal="0.4 -0.2"',
}


def ring(around=40, across=16):
    """Return a torus, which is not convex and has a deep BVH."""
    u, v = np.meshgrid(*(np.arange(n) * 2 * np.pi / n for n in (around, across)), indexing="ij")
    radius = 0.15 + 0.05 * np.cos(v)
    points = np.dstack([radius * np.cos(u), radius * np.sin(u), 0.05 * np.sin(v)])
    a = np.arange(around * across).reshape(around, across)
    b, d = np.roll(a, -1, 0), np.roll(a, -1, 1)
    faces = np.dstack([a, b, np.roll(b, -1, 1), a, np.roll(b, -1, 1), d])
    return f'<asset><mesh name="ring" vertex="{words(points)}" face="{words(faces)}"/></asset>'


@pytest.fixture(scope="module")
def scenery():
    rng = np.random.default_rng(0)
    heights = rng.uniform(0, 0.03, (45, 52)) + 0.2 * (np.arange(52) > 30)
    asset, hill = field("hill", heights, 0.6)
    visual = 'type="mesh" mesh="ring" contype="0" conaffinity="0" mass="1" group="2"'
    bodies = "".join(
        f'<body name="{name}" {pose(rng, 0.3)}><freejoint/><geom {shape}/></body>'
        for name, shape in (SHAPES | {"ring": visual}).items()
    )
    cameras = "".join(
        f'<camera name="{name}" pos="0.1 -1.3 1" xyaxes="1 0 0 0 1 1.2" {lens}/>'
        for name, lens in LENSES.items()
    )
    tripod = (
        f'<body name="tripod" euler="0 0 20"><freejoint/><geom size="0.02"/>{cameras}'
        '<body pos="0.1 0.1 0"><joint/><geom size="0.03" pos="0.1 0 0"/>'
        '<geom size="0.3" group="3" mass="0"/></body></body>'
    )
    grounds = '<geom type="plane" size="1 2 1" pos="0 0 -1"/><geom size="0.4" rgba="1 1 1 0"/>'
    grounds += f'<geom {hill} pos="0 0.3 -0.6" euler="9 0 30"/>'
    return model_of(grounds + bodies + tripod, MESH + asset + ring())


def seen_by_mujoco(model, data, name, width, height):
    scene, view = mujoco.MjvScene(model, 100), mujoco.MjvCamera()
    view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera(name).id
    mujoco.mjv_updateCamera(model, data, view, scene)
    eye = scene.camera[0]
    half = eye.frustum_width or (eye.frustum_top - eye.frustum_bottom) / 2 * width / height
    across = eye.frustum_center + half * np.linspace(-1, 1, 2 * width + 1)[1::2]
    down = np.linspace(eye.frustum_top, eye.frustum_bottom, 2 * height + 1)[1::2]
    position, axes = data.camera(name).xpos, data.camera(name).xmat.reshape(3, 3)
    depth, geoms = np.zeros((height, width)), np.zeros((height, width), np.int32)
    shown = np.uint8([1, 1, 1, 0, 0, 0])
    for line, column in np.ndindex(height, width):
        aside = axes[:, :2] @ (across[column], down[line])
        ray = position, aside / eye.frustum_near - axes[:, 2]
        if eye.orthographic:
            ray = position + aside, -axes[:, 2]
        geom = geoms[line, column : column + 1]
        depth[line, column] = mujoco.mj_ray(model, data, *ray, shown, True, -1, geom)
    return np.where(geoms < 0, np.inf, depth), geoms


@pytest.mark.parametrize("name", LENSES)
def test_depth_and_segmentation_are_those_of_mj_ray(scenery, name):
    states = random_states(scenery, 3, spread=0.1)
    images = ours(scenery, states).camera(name, 50, 37)
    kinds = set()
    for world, data in enumerate(theirs(scenery, states)):
        depth, geoms = seen_by_mujoco(scenery, data, name, 50, 37)
        np.testing.assert_array_equal(images.segmentation[world], geoms)
        np.testing.assert_allclose(images.depth[world], depth, atol=1e-4)
        kinds |= set(scenery.geom_type[geoms[geoms >= 0]])
    assert kinds == set(range(8))


def test_worlds_sizes_engines_and_copies_do_not_change_an_image(scenery):
    states = random_states(scenery, 19, spread=0.1)
    simulation = ours(scenery, states, threads=2)
    first = simulation.camera("track", 9, 7)
    kept = copy.deepcopy(first)
    simulation.camera("fixed", 40, 30)
    others = copy.deepcopy(simulation), simulation, ours(scenery, states, engine="mujoco")
    for images in (first, *(each.camera("track", 9, 7) for each in others)):
        np.testing.assert_array_equal(images.segmentation, kept.segmentation)
        np.testing.assert_allclose(images.depth, kept.depth, atol=1e-5)
    alone = ours(scenery, states[-1:]).camera(1, 9, 7)
    np.testing.assert_array_equal(alone.rgb[0], kept.rgb[-1])


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
def test_an_added_camera_follows_its_body_and_each_worlds_settings(engine):
    model = model_of(
        f'<geom {PLANE}/><geom type="box" size="0.1 0.1 0.1"/>'
        '<body name="drone" pos="0 0 2"><freejoint/><geom size="0.2"/></body>'
    )
    down = {"body": "drone", "pos": (0, 0, -0.1), "forward": (0, 0, -1)}
    simulation = wb.rigid.Simulation(model, 3, cameras={"down": down | {"fovy": 90}}, engine=engine)
    simulation.geom_size[:, 1, 2] = 0.1, 0.5, 0.1
    simulation.qpos[2, :2] = -0.72, -0.72
    depth, segmentation, _ = simulation.camera("down", 5, 5)  # from inside the drone
    np.testing.assert_allclose(depth[:, 2, 2], [1.8, 1.4, 1.9], atol=1e-5)
    np.testing.assert_allclose(depth[:, 0, 0], 1.9, atol=1e-5)
    assert np.argwhere(segmentation[2] == 1).tolist() == [[1, 1]]  # ahead, and to the left


def test_colours_are_the_materials_unless_a_geom_has_its_own():
    model = model_of(
        '<camera name="top" pos="0 0 5" projection="orthographic" fovy="1"/>'
        '<geom size="0.4" pos="-1.5 0 0" material="red"/>'
        '<geom size="0.4" pos="-0.5 0 0" material="red" rgba="0 0.5 0 1"/>'
        '<geom size="0.4" pos="1.5 0 0" material="red" rgba="1 0 0 0"/>'
        '<geom size="0.4" pos="0.5 0 0" material="tiled"/>',
        '<asset><material name="red" rgba="1 0 0 1"/><material name="tiled" texture="blue"/>'
        '<texture name="blue" type="2d" builtin="flat" rgb1="0 0 1" width="4" height="4"/></asset>',
    )
    rgb = wb.rigid.Simulation(model).camera("top", 36, 9).rgb[0]
    assert rgb.dtype == np.uint8
    assert rgb[4, 4::9].tolist() == [[255, 0, 0], [0, 128, 0], [0, 0, 255], [0, 0, 0]]
    assert 255 * 0.3 < rgb[4, 1, 0] < rgb[4, 2, 0] < rgb[4, 3, 0] < 255


def test_a_robot_without_visual_geoms_shows_its_others():
    model = model_of(
        '<camera name="top" pos="0 0 5"/><geom size="2" group="3"/><geom size="1" pos="9 0 0"/>'
        '<body><freejoint/><geom size="1" group="3"/></body>'
    )
    for options, geom in ({}, 2), ({"groups": [3]}, 0), ({"groups": [0]}, -1):
        simulation = wb.rigid.Simulation(model, cameras={"top": options})
        assert simulation.camera("top", 1, 1).segmentation.item() == geom


def test_a_world_far_from_the_origin_sees_as_sharply():
    model = model_of(
        f'<geom {PLANE}/><body pos="0 0 1"><freejoint/><camera name="eye" pos="0 0 0.5"/>'
        '<geom type="box" size="0.1 0.1 0.1" euler="20 30 0"/></body>'
    )
    simulation = wb.rigid.Simulation(model, 2)
    simulation.qpos[1, :2] = 2**17
    near, far = simulation.camera("eye", 32, 32).depth
    np.testing.assert_allclose(far, near, atol=1e-5)


def test_no_ray_slips_between_a_heightfields_cells():
    asset, geom = field("hill", np.random.default_rng(0).uniform(0, 0.3, (33, 33)), 1.6)
    simulation = wb.rigid.Simulation(model_of(f"<geom {geom}/>", asset))
    seams = np.stack(np.meshgrid(*[np.linspace(-1.5, 1.5, 61)] * 2, 0.0), axis=-1).reshape(-1, 3)
    for origins in np.add(seams, [0, 0, 1]), [0, 0, 2], [0.1, 0.1, 0.4]:
        hits = simulation.rays(origins, seams - origins)
        assert (hits.geom == 0).all()
        assert hits.distance.max() <= 1 + 1e-4


WRONG = {
    "unknown camera 'tarck'.*track": lambda make: make().camera("tarck", 8, 8),
    "width must be a whole number": lambda make: make().camera("track", 0, 8),
    "height must be a whole number": lambda make: make().camera("track", 8, 8.5),
    "unknown body 'tripd'.*tripod": lambda make: make(cameras={"eye": {"body": "tripd"}}),
    "unknown camera 'eye'": lambda make: make(cameras={"eye": {}}),
    r"cameras\['track'\]: pos is for an added": lambda m: m(cameras={"track": {"pos": (0, 0, 1)}}),
    "give another up": lambda make: make(cameras={"a": {"body": "box", "up": (2, 0, 0)}}),
    "unknown option 'fov'": lambda make: make(cameras={"track": {"fov": 30}}),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_camera_is_named(scenery, message):
    with pytest.raises(wb.InputError, match=message):
        WRONG[message](lambda **options: wb.rigid.Simulation(scenery, **options))


def test_images_that_do_not_fit_are_refused_and_the_simulation_goes_on(scenery):
    simulation = wb.rigid.Simulation(scenery, 64, memory_limit="200MB")
    with pytest.raises(wb.OutOfMemory, match="images of 4096 x 4096"):
        simulation.camera("fixed", 4096, 4096)
    assert simulation.camera("fixed", 4, 4).depth.shape == (64, 4, 4)
