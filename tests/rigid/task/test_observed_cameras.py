"""Cameras as parts of a task's observation."""

import json
from pathlib import Path

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from tests.tasks import PUP, play

GANTRY = Path(__file__).with_name("gantry.xml")
EYE = {"body": "trunk", "pos": (0.2, 0.3, 0.3), "forward": (-1, -1, -2), "fovy": 100}
ALL = {"width": 10, "height": 7, "channels": ["segmentation", "rgb", "depth"], "max_depth": 0.9}


def images_of(env, steps, name):
    return np.array([env.layout.split(obs)[name] for obs, *_ in play(env, steps)])


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
def test_the_parts_show_what_a_simulation_renders_of_the_same_state(engine):
    cloud = EYE | {"width": 10, "height": 7, "point_cloud": True, "max_depth": 0.9}
    env = wb.make("legged", num_envs=18, cameras={"eye": EYE | ALL, "cloud": cloud}, engine=engine)
    parts = env.layout.split(play(env, 4)[-1][0])
    simulation = wb.rigid.Simulation(env.scene.mj, 18, cameras={"eye": EYE})
    (simulation.qpos,) = env.read("qpos")
    depth, geom, rgb = simulation.camera("eye", 10, 7)
    is_near = depth < 0.9
    assert 0.3 < is_near.mean() < 0.95
    assert len(np.unique(geom)) > 3
    np.testing.assert_allclose(parts["eye"][:, 0], np.minimum(depth / 0.9, 1), atol=1e-5)
    np.testing.assert_array_equal(parts["eye"][:, 4], (geom + 1) * is_near)
    colours = np.moveaxis(parts["eye"][:, 1:4], 1, -1) * 255
    np.testing.assert_allclose(colours, rgb * is_near[..., None], atol=0.51)

    right, up, ahead = np.moveaxis(parts["cloud"].reshape(18, 3, 7, 10), 1, 0)
    pitch = np.tan(np.radians(50)) / 3.5
    np.testing.assert_allclose(ahead, np.where(is_near, depth / 0.9, 0), atol=1e-5)
    np.testing.assert_allclose(right, ahead * pitch * (np.arange(10) - 4.5), atol=1e-5)
    np.testing.assert_allclose(up, ahead * pitch * (3 - np.arange(7))[:, None], atol=1e-5)


def test_a_camera_changes_nothing_else_of_an_episode():
    plain, seeing = (wb.make("legged", num_envs=5, depth_camera=each) for each in (False, True))
    for (obs, reward, *_), (wider, other, *_) in zip(
        play(plain, 30), play(seeing, 30), strict=True
    ):
        np.testing.assert_array_equal(wider[:, : obs.shape[1]], obs)
        np.testing.assert_array_equal(other, reward)


def test_each_camera_holds_its_image_between_its_own_frames():
    cameras = {"fast": EYE, "slow": EYE | {"rate": 20}}
    env = wb.make("legged", num_envs=2, cameras=cameras, episode_length=11)
    fast, slow = (images_of(env, 14, name) for name in cameras)
    fresh = [step + 1 for step in range(14) if (fast[step] == slow[step]).all()]
    assert fresh == [3, 5, 8, 10, 12]  # of 50 a second; the 12th starts an episode
    np.testing.assert_array_equal(slow[6], fast[4])


def test_pose_noise_is_drawn_for_each_episode_and_is_off_in_evaluation():
    down = {"body": "world", "pos": (0.6, 0, 1), "forward": (0, 0, -1), "up": (1, 0, 0), "fovy": 9}
    options = {"model": GANTRY, "num_envs": 32, "episode_length": 2}
    options["cameras"] = {"down": down | {"position_noise": 0.1, "width": 1, "height": 1}}
    depths = 5 * images_of(wb.make("pick", **options), 4, "down").reshape(4, 32)
    np.testing.assert_array_equal(depths[0], depths[1])
    assert (depths[1] != depths[2]).all()
    assert 0.15 < np.ptp(depths) <= 0.2
    steady = wb.make("pick", **options, **wb.rigid.TaskOptions.WITHOUT_AIDS)
    np.testing.assert_allclose(5 * images_of(steady, 1, "down"), depths.mean(), atol=0.02)
    assert np.ptp(images_of(steady, 1, "down")) == 0


def test_with_vision_the_actor_learns_of_the_cube_from_the_camera_alone():
    env = wb.make("pick", model=GANTRY, vision=True, num_envs=8, spread=0.05)
    parts = env.layout.split(env.reset(seed=0)[0])
    (goal,) = env.read("goal")
    parts["arm"][:, 3:6] -= goal
    varying = {name for name, part in parts.items() if np.ptp(part, axis=0).max() > 1e-6}
    assert varying - {part.name for part in env.layout if part.critic_only} == {"wrist"}


def test_the_depth_camera_clears_a_torso_that_is_not_fixed_to_the_base():
    spec = mujoco.MjSpec.from_file(str(PUP))
    torso = spec.body("trunk").add_body(name="torso")
    torso.add_joint(axis=(0, 0, 1), stiffness=50, damping=1)
    torso.add_geom(
        type=mujoco.mjtGeom.mjGEOM_SPHERE, size=(0.05, 0, 0), pos=(0.36, 0, -0.02), mass=0.1
    )
    cameras = {"depth": {"channels": ["segmentation"]}}
    env = wb.make("legged", model=spec, num_envs=8, depth_camera=True, cameras=cameras)
    seen = env.layout.split(env.reset(seed=0)[0])["depth"].astype(int) - 1
    assert (env.scene.mj.geom_bodyid[seen[seen >= 0]] == 0).mean() == 1


def test_a_snapshot_from_another_camera_is_refused():
    wide, narrow = (
        wb.make("legged", num_envs=1, cameras={"eye": EYE | {"fovy": n}}) for n in (90, 9)
    )
    narrow.reset(seed=0)
    with pytest.raises(wb.InputError, match="does not fit"):
        wide.restore(narrow.snapshot())


def test_a_deployment_tells_where_each_camera_is():
    env = wb.make("legged", num_envs=1, cameras={"eye": EYE | {"fovy": 90, "rate": 5}})
    facts = json.loads(json.dumps(env.deployment()[0]))["cameras"]["eye"]
    assert (facts["body"], facts["pos"], facts["rate"]) == ("trunk", [0.2, 0.3, 0.3], 5)
    assert [*facts["focal"], *facts["centre"], facts["max_depth"]] == pytest.approx([16] * 4 + [5])


def test_a_policy_keeps_its_cameras(tmp_path):
    cameras = {"wrist": {"width": np.int64(8), "height": 8, "pos": np.array([0.05, 0, 0.1])}}
    options = {"model": GANTRY, "vision": True, "cameras": cameras, "num_envs": 16, "quiet": True}
    options |= {"batch_size": 256, "minibatch_size": 128}
    wb.train("pick", tmp_path, steps=256, **options)
    wb.train("pick", tmp_path, steps=512, resume=True, **options)
    assert wb.load_policy(tmp_path).make_env(num_envs=1).layout["wrist"].shape == (6, 64)


@pytest.mark.parametrize(
    ("cameras", "message"),
    [
        (["head"], "no camera 'head'"),
        ({"sensors": EYE}, "another part of that name"),
        ({"eye": EYE | {"channels": ["normals"]}}, "choose from 'depth'"),
        ({"eye": EYE | {"channels": []}}, "channels is empty"),
        ({"eye": EYE | {"width": 4000, "height": 4000}}, "16,000,000 columns"),
        ("head", "cameras"),
    ],
)
def test_a_wrong_camera_is_named(cameras, message):
    with pytest.raises(wb.InputError, match=message):
        wb.make("legged", cameras=cameras)
