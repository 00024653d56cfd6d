"""Generated ground, the user's own, and the model's."""

import mujoco
import numpy as np
import pytest
from PIL import Image

import worldbatch as wb
from tests.rigid.legged.robots import calm, pup, scene_of, stand
from worldbatch.rigid.task import terrain

BUMPS = np.random.default_rng(0).uniform(0, 0.1, (30, 50))
PLANE = '<geom name="floor" type="plane" size="0 0 1" pos="0 0 -0.4" conaffinity="1"'
RAMP = '<geom type="box" size="4 4 1" euler="0.1 0 0" conaffinity="1"/>'
GROUNDS = {
    **{kind: lambda kind=kind: {"terrain": kind, "curriculum": True} for kind in terrain.KINDS},
    "own": lambda: {"terrain": BUMPS - 3, "terrain_cell": 0.3},
    "plane": lambda: {"model": pup("<worldbody>", f"<worldbody>{PLANE}/>")},
    "ramp": lambda: {"model": pup("<worldbody>", f"<worldbody>{RAMP}")},
}


@pytest.mark.parametrize("ground", GROUNDS)
def test_robots_stand_on_it_and_scan_it_as_mujocos_rays_do(ground):
    options = GROUNDS[ground]()
    env, scene = calm(**options), scene_of(**options)
    env.reset()
    obs, *_, info = stand(env, 40)
    assert (info["steps_remaining"] == 960).all()
    assert np.abs(env.read("foot_height")[0]).min(axis=1).max() < 0.01

    mj, data, height = scene.mj, mujoco.MjData(scene.mj), scene.robot.height
    mj.geom_group[mj.geom_bodyid > 0], only_ground = 1, np.uint8([1, 0, 0, 0, 0, 0])
    for qpos, scan in zip(*env.read("qpos"), env.layout.split(obs)["scan"], strict=True):
        data.qpos = qpos
        mujoco.mj_kinematics(mj, data)
        x, y = data.xmat[1, [0, 3]] / np.hypot(*data.xmat[1, [0, 3]]) * 0.35 * height
        for feature, seen in zip(env.layout["scan"].features, scan, strict=True):
            along, across = map(int, feature.name.split("_")[1:])
            top = qpos[:3] + np.array([along * x - across * y, along * y + across * x, 5])
            below = mujoco.mj_ray(mj, data, top, [0, 0, -1], only_ground, True, -1, None) - 5
            assert seen == pytest.approx(1 - below / height, abs=1e-3)


def test_stairs_have_their_height_up_and_down_and_grades_rise_to_it():
    full, curriculum = (terrain.generate("stairs", 0.15, each, 0).heights for each in (False, True))
    assert {*np.abs(np.diff(full)).round(4).ravel().tolist()} == {0, np.float32(0.15).item()}
    assert full.min() == -full.max() < -1
    steps = np.abs(np.diff(curriculum[:-1])).reshape(terrain.LEVELS, -1).max(axis=1)
    assert steps == pytest.approx(0.15 * np.arange(1, 9) / 8, abs=1e-5)


def test_the_seed_makes_the_terrain():
    first, again, other = (scene_of(terrain="mixed", seed=s).ground.heights for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_robots_that_do_well_move_up_and_those_that_do_not_move_down():
    env = calm(terrain="rough", curriculum=True, episode_length=40)
    env.steer([0, 0, 0])
    env.reset()
    stand(env, 3 * 41)
    assert env.read("terrain_level")[0].tolist() == [3] * 4
    env.steer([[1, 0, 0]] * 2 + [[0, 0, 0]] * 2)
    stand(env, 41)
    levels, qpos = env.read("terrain_level", "qpos")
    assert levels.tolist() == [2, 2, 4, 4]
    assert qpos[2, 1] - qpos[0, 1] == pytest.approx(12, abs=0.5)


def test_terrain_inherits_the_pairs_that_a_robot_stands_on():
    model = pup('contype="1"', 'contype="0"', "<worldbody>", f"<worldbody>{PLANE}/>")
    for index, geom in enumerate(each for each in model.geoms if each.classname.name == "foot"):
        geom.name = f"foot{index}"
        model.add_pair(geomname1="floor", geomname2=geom.name)
    env = calm(model=model, terrain="rough", friction=(0.55, 0.55))
    env.reset()
    assert (stand(env, 50)[-1]["steps_remaining"] == 950).all()
    assert env.read("pair_friction")[0][..., :2] == pytest.approx(0.55)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "I;16"])
def test_a_png_is_read_with_north_up(tmp_path, mode):
    levels = np.array([[255, 51], [0, 102]])
    deep = Image.fromarray(np.uint16(257 * levels))
    image = deep if mode == "I;16" else Image.fromarray(np.uint8(levels)).convert(mode)
    image.save(tmp_path / "höhen 1.PNG")
    scene = scene_of(terrain=tmp_path / "höhen 1.PNG", terrain_height=0.5, terrain_cell=1)
    np.testing.assert_allclose(scene.ground.heights, [[0, 0.2], [0.5, 0.1]], atol=1e-6)


def test_a_robot_that_leaves_is_truncated_and_is_no_fault():
    env = calm(terrain=np.zeros((2, 2)), terrain_cell=1, push=30, terminations={"fall": None})
    env.reset()
    cut = sum(stand(env, 1)[3] for _ in range(900))
    assert cut.sum() >= 4
    assert env.counts["non_finite_worlds"] == 0


def test_bad_terrain_is_named(tmp_path):
    holed = BUMPS.copy()
    holed[3, 4] = np.nan
    np.save(tmp_path / "holed.npy", holed)
    (tmp_path / "text.png").write_text("no picture")
    for given, message in [
        (holed, r"terrain\[3, 4\] is nan; fill"),
        (tmp_path / "holed.npy", r"terrain\[3, 4\] is nan"),
        (BUMPS[0], r"shape \(50,\)"),
        ("stair", "did you mean 'stairs'"),
        (tmp_path / "text.png", "text.png"),
        (tmp_path / "survey.tif", "survey.tif: expected a .npy or a .png"),
        (tmp_path / "missing.png", "missing.png: No such file"),
    ]:
        with pytest.raises(wb.InputError, match=message):
            calm(terrain=given)
