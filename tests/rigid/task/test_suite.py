"""`pose`, `reach`, `pick` and `track`, against their definitions."""

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import worldbatch as wb
from tests.rigid.task.models import GANTRY, gantry, sway
from worldbatch.rigid.legged.scene import BUNDLED
from worldbatch.rigid.suite import clips
from worldbatch.rigid.suite.pick import Pick
from worldbatch.rigid.suite.track import Track, TrackOptions

X_SERVO = '<position joint="x"/>'
X_PID = '<pid joint="x" kp="10" kv="1"/>'
HELD = {"model": BUNDLED, "motion": sway(), "random_start": False, "noise": 0}


def stepped(task, steps, rows=64, **options):
    env = wb.make(task, num_envs=rows, **options)
    env.reset(seed=0)
    for _ in range(steps):
        results = env.step(env.action_space.sample())
    return env, results


def test_pose_has_myosuites_observation_and_reward():
    env, (obs, reward, *_, info) = stepped("pose", 30, 400)
    qpos, qvel, act, goal = env.read("qpos", "qvel", "act", "goal")
    np.testing.assert_allclose(obs, np.hstack([qpos, 0.02 * qvel, goal - qpos, act]), atol=1e-6)
    error, near = np.linalg.norm(goal - qpos, axis=1), 0.175 * 2**0.5
    bonus = 4.0 * (error < near) + 4.0 * (error < 1.5 * near)
    np.testing.assert_allclose(reward, bonus - error - np.linalg.norm(act, axis=1) / 4, atol=1e-5)
    np.testing.assert_array_equal(info["success"], error < near)
    assert set(bonus) == {0, 4, 8}
    np.testing.assert_allclose([goal.min(0), goal.max(0)], env.scene.mj.jnt_range.T, atol=0.05)


def test_pose_starts_with_coupled_joints_in_step_and_works_on_servos():
    env = wb.make("pose", model=gantry(), joints=["z", "left"], target_range=[(0, 0.1), (0, 0)])
    env.reset()
    qpos, goal = env.read("qpos", "goal")
    assert np.ptp(qpos[:, 3]) > 0.03
    np.testing.assert_allclose(qpos[:, 3], qpos[:, 4], atol=1e-7)
    assert (goal.min(), goal.max()) == pytest.approx((0, 0.1), abs=0.01)


def test_pose_counts_a_slides_range_as_half_a_turn():
    env, (*_, info) = stepped("pose", 1, model=gantry(), joints=["left"])
    qpos, goal = env.read("qpos", "goal")
    np.testing.assert_allclose(
        info["pose_error"], abs(goal[:, 0] - qpos[:, 3]) * np.pi / 0.04, 1e-4
    )
    assert info["success"].mean() < 0.3


def turret():
    """An arm that turns without end about z, and can point into the floor."""
    return mujoco.MjSpec.from_string("""<mujoco><worldbody><geom type="plane" size="0 0 1"/>
        <body pos="0 0 0.2"><joint name="yaw"/><joint name="pitch" axis="0 1 0" range="-90 90"/>
        <geom type="capsule" fromto="0 0 0 0.5 0 0" size="0.02"/><site name="tip" pos="0.5 0 0"/>
        </body></worldbody><actuator><motor joint="yaw"/><motor joint="pitch"/></actuator>
        </mujoco>""")


def test_reach_has_targets_all_round_an_endless_hinge_and_none_under_the_floor():
    x, y, z = stepped("reach", 1, 500, model=turret())[0].read("goal")[0][:, 0].T
    assert (np.ptp(x), np.ptp(y)) == pytest.approx((1, 1), abs=0.05)
    assert 0 <= z.min() < 0.03


def test_pose_starts_nothing_in_the_floor():
    env = wb.make("pose", model=turret(), num_envs=500)
    env.reset(seed=0)
    tip_height = 0.2 - 0.5 * np.sin(env.read("qpos")[0][:, 1])
    assert 0 <= tip_height.min() < 0.03
    assert tip_height.max() > 0.69


def test_pose_ends_no_episode_for_a_target_that_it_drew_itself():
    _, (_, _, terminated, *_) = stepped("pose", 1, target_range=[(-9, 9)] * 2)
    assert not terminated.any()


def test_reach_has_myosuites_reward_and_ends_when_the_tip_is_far():
    box = [(-0.1, 0.3), (0, 0), (0.35, 0.5)]
    options = {"target_range": box, "target_sampling": "box", "far": 0.25}
    env, (obs, reward, ended, _, info) = stepped("reach", 3, 2000, **options)
    sites, goal = env.read("site_xpos", "goal")
    tip = sites[:, env.scene.mj.site("tip").id]
    error = np.linalg.norm(goal[:, 0] - tip, axis=1)
    bonus = 4.0 * (error < 0.025) + 4.0 * (error < 0.0125)
    np.testing.assert_allclose(reward, bonus - error - 50 * (error > 0.25), atol=1e-5)
    np.testing.assert_allclose(obs[:, 4:10], np.hstack([tip, goal[:, 0] - tip]), atol=1e-6)
    np.testing.assert_array_equal([ended, info["success"]], [error > 0.25, error < 0.0125])
    assert ended.any()
    assert set(bonus) == {0, 4, 8}


def test_reach_draws_only_the_part_of_a_box_that_the_tip_can_reach():
    box = np.array([(0, 0.9), (-0.3, 0.3), (0.3, 0.9)])
    env, _ = stepped("reach", 1, 500, target_range=box.tolist())
    goal = env.read("goal")[0][:, 0]
    assert ((box[:, 0] <= goal) & (goal <= box[:, 1])).all()
    radius = np.linalg.norm(goal - (0, 0, 1), axis=1)  # of two links of 0.3 m, bent by 0 to 2.2
    assert (radius.min(), radius.max()) == pytest.approx((0.6 * np.cos(1.1), 0.6), abs=0.02)
    assert not goal[:, 1].any()


def test_a_scripted_gantry_picks_the_cube_and_earns_its_rewards():
    weights = {"clear_of_floor": 0.25, "alignment": 0, "windup": 0, "progress": 0, "lift": 2}
    env = wb.make("pick", model=gantry(), num_envs=16, rewards=weights)
    obs, _ = env.reset(seed=0)
    for step in range(150):
        grasp, lead = (env.layout.split(obs)[name] for name in ("grasp", "lead"))
        to_cube, to_goal = grasp[:, 15:18], grasp[:, 18:21]
        way = np.add(to_cube, (0, 0, 0.1)) if step < 30 else to_cube if step < 75 else to_goal
        moves = np.clip((way - lead[:, :3]) / 0.04, -0.3, 0.3)
        fingers = np.full((16, 1), 1 if step < 60 else -0.2)
        obs, reward, terminated, truncated, info = env.step(np.hstack([moves, fingers]))
        assert not terminated.any()
        if step == 29:
            gap = np.linalg.norm(env.layout.split(obs)["grasp"][:, 15:18], axis=1)
            np.testing.assert_allclose(reward, 4 * (1 - np.tanh(5 * gap)) + 0.55, atol=1e-5)
            assert not info["success"].any()
    assert (truncated & info["success"]).all()
    assert reward.min() > 14.4
    assert env.read("qpos")[0][:, 7].min() > 0.2


def test_a_gripper_with_controls_from_0_to_255_moves_as_one_in_metres():
    seen = []
    for widest in 0.04, 255:
        model = gantry()
        servo = model.actuators[3]
        servo.inheritrange = 0
        servo.ctrlrange = 0, widest
        servo.gainprm[0] = 400 * 0.04 / widest
        servo.biasprm[2] = -9
        env = wb.make("pick", model=model, num_envs=1)
        env.reset(seed=0)
        seen.append([env.step([[0, 0, 0, -0.2]])[0] for _ in range(10)])
        assert env.read("qpos")[0][0, 3] < 0.005
    np.testing.assert_allclose(*seen, atol=1e-4)


def test_pick_loses_its_bonus_on_the_floor():
    only = dict.fromkeys(Pick.rewards, 0) | {"clear_of_floor": 0.25}
    env = wb.make("pick", model=gantry(), num_envs=1, spread=0.4, rewards=only)
    env.reset(seed=0)
    rewards = [env.step([[0, 0, -0.5, 0]])[1][0] for _ in range(40)]
    assert (rewards[0], rewards[-1]) == (0.25, 0)


def test_pick_pays_for_progress_and_charges_for_leaning_on_the_floor():
    only = dict.fromkeys(Pick.rewards, 0) | {"progress": 1, "windup": 10, "alignment": 100}
    env = wb.make("pick", model=gantry(), num_envs=64, spread=0.1, rewards=only)
    obs, _ = env.reset(seed=0)
    first = np.linalg.norm(env.layout.split(obs)["grasp"][:, 18:21], axis=1)
    for action in [(0, 0, -0.5, 0)] * 22 + [(0, 0.1, 0, 0)] * 25:  # down, and into some cubes
        obs, reward, *_, info = env.step(np.tile(action, (64, 1)))
    progress = first - info["cube_error"]
    windup = np.linalg.norm(env.layout.split(obs)["lead"], axis=1)
    np.testing.assert_allclose(reward, progress + 10 * windup + 100, atol=1e-4)
    assert np.abs(progress).max() > 1e-3
    assert windup.min() > 0.01


def motion(model, qpos, qvel, bodies):
    data = mujoco.MjData(model)
    data.qpos, data.qvel = qpos, qvel
    mujoco.mj_forward(model, data)
    velocity = np.zeros((len(bodies), 6))
    for body, row in zip(bodies, velocity, strict=True):
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, body, row, 0)
    return data.xpos[bodies], Rotation.from_quat(data.xquat[bodies], scalar_first=True), velocity


def test_track_has_beyondmimics_rewards():
    env, (_, reward, *_) = stepped("track", 4, 1, **HELD, rewards={"action_change": 0})
    mj, bodies = env.scene.mj, env._model.tracked_body
    qvel = np.zeros(mj.nv)
    mujoco.mj_differentiatePos(mj, qvel, 0.04, HELD["motion"][3], HELD["motion"][5])
    place, axes, velocity = motion(mj, *(each[0] for each in env.read("qpos", "qvel")), bodies)
    wanted, wanted_axes, wanted_velocity = motion(mj, HELD["motion"][4], qvel, bodies)
    twist = axes[0] * wanted_axes[0].inv()
    yaw = Rotation.from_quat(twist.as_quat() * [0, 0, 1, 1])
    aligned = yaw.apply(wanted - wanted[0]) + np.r_[place[0, :2], wanted[0, 2]]
    misses = [
        (0.5, 0.3, place[:1] - wanted[:1]),
        (0.5, 0.4, twist.as_rotvec()[None]),
        (1, 0.3, place - aligned),
        (1, 0.4, (axes * (yaw * wanted_axes).inv()).as_rotvec()),
        (1, 1, (velocity - wanted_velocity)[:, 3:]),
        (1, 3.14, (velocity - wanted_velocity)[:, :3]),
    ]
    total = sum(w * np.exp(-(miss**2).sum(1).mean() / sigma**2) for w, sigma, miss in misses)
    assert reward[0] == pytest.approx(total, abs=1e-4)
    assert 1 < total < 4.9


def test_a_clip_that_servos_can_follow_ends_in_success():
    env = wb.make("track", num_envs=1, **HELD | {"motion": sway(41)})
    env.reset()
    *early, (*_, truncated, info) = [env.step(np.zeros((1, 12))) for _ in range(40)]
    assert not any(each[3] | each[4]["success"] for each in early)
    assert truncated & info["success"]
    assert info["body_error"] < 0.05


@pytest.mark.parametrize("move", ["away and back", "turn"])
def test_standing_still_through_a_clip_that_goes_somewhere_is_no_success(move):
    clip = sway(41)
    out_and_back = np.sin(np.linspace(0, np.pi, 41)) ** 2
    if move == "turn":
        clip[:, 3], clip[:, 6] = np.cos(out_and_back), np.sin(out_and_back)
    else:
        clip[:, 0] += out_and_back
    env = wb.make("track", num_envs=1, **HELD | {"motion": clip})
    env.reset()
    *_, (*_, truncated, info) = [env.step(np.zeros((1, 12))) for _ in range(40)]
    assert truncated & ~info["success"]


@pytest.mark.parametrize(("x", "planes"), [(0, 0), (3, 1)])
def test_track_adds_a_floor_unless_something_lies_under_the_robot(x, planes):
    spec = mujoco.MjSpec.from_file(str(BUNDLED))
    for geom in spec.worldbody.geoms:
        spec.delete(geom)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[1, 1, 0.1], pos=[x, 0, -0.1])
    mj = Track.load(TrackOptions.parse(HELD | {"model": spec})).mj
    assert np.count_nonzero(mj.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)) == planes


def test_a_clip_follows_its_uneven_times(tmp_path):
    qpos = sway(51)
    kept = np.r_[0:10, 10:51:2]
    np.savez(tmp_path / "uneven.npz", qpos=qpos[kept], times=3 + kept / 50)
    mj = mujoco.MjModel.from_xml_path(str(BUNDLED))
    np.testing.assert_allclose(
        clips.load(tmp_path / "uneven.npz", None, mj, 50).qpos, qpos, atol=1e-3
    )


def test_a_clip_in_other_units_or_another_order_is_refused(tmp_path):
    mj = mujoco.MjModel.from_xml_path(str(BUNDLED))
    qpos = sway(31)
    qpos[:, 3:7] = 0.8, 0, 0, 0.6
    qpos[:, 8] += 0.4
    bodies = [motion(mj, frame, 0, np.arange(1, mj.nbody))[0] for frame in qpos]
    root = {"body_pos_w": bodies, "body_quat_w": qpos[:, None, 3:7]}
    np.savez(tmp_path / "right.npz", joint_pos=qpos[:, 7:], **root)
    np.savez(tmp_path / "legs.npz", joint_pos=np.roll(qpos[:, 7:], 3, axis=1), **root)
    np.savetxt(tmp_path / "w_first.csv", qpos, delimiter=",")
    np.testing.assert_array_equal(clips.load(tmp_path / "right.npz", None, mj, 50).qpos, qpos)
    for clip, cause in [
        (tmp_path / "legs.npz", "another order than the model's.* add joint_names"),
        (tmp_path / "w_first.csv", "quaternion in another order"),
        (qpos[:, [0, 1, 2, 4, 5, 6, 3, *range(7, 19)]], "quaternion in another order"),
        (np.hstack([qpos[:, :7], np.degrees(qpos[:, 7:])]), "its range is .* Expected radians"),
    ]:
        with pytest.raises(wb.InputError, match=cause):
            clips.load(clip, None, mj, 50)


def test_starts_gather_where_episodes_fail():
    clip = sway(500)
    clip[320:330, 2] += 1
    env = wb.make("track", model=BUNDLED, motion=clip, num_envs=64)
    env.reset(seed=0)
    first = env.read("frame")[0]
    starts = []
    for _ in range(1500):
        *_, info = env.step(np.zeros((64, 12)))
        starts.extend(env.read("frame")[0][info["episode_start"]])
    near = [np.mean(np.abs(np.array(each) - 300) <= 50) for each in (first, starts[-200:])]
    assert near[0] < 0.35
    assert near[1] > 0.6


def clip_files(folder):
    qpos = sway(31)
    mj = mujoco.MjModel.from_xml_path(str(BUNDLED))
    names = [mj.joint(joint).name for joint in range(1, mj.njnt)]
    unitree = np.hstack([qpos[:, :3], qpos[:, [4, 5, 6, 3]], qpos[:, 7:]])
    np.savetxt(folder / "unitree.csv", unitree, delimiter=",")
    np.savetxt(folder / "Excel.CSV", unitree, delimiter=";", newline=";\r\n", encoding="utf-8-sig")
    np.savez(folder / "times.npz", qpos=qpos, times=np.arange(31) / 30)
    root = {"body_pos_w": qpos[:, None, :3], "body_quat_w": qpos[:, None, 3:7], "fps": [30]}
    np.savez(folder / "mjlab.npz", joint_pos=qpos[:, 7:], **root)
    backwards = np.hstack([qpos[:, :7], qpos[:, :6:-1]])
    np.savez(folder / "named.npz", joint_pos=backwards, joint_names=names[::-1], **root)
    return qpos, names


def test_every_format_gives_the_same_clip(tmp_path):
    qpos, _ = clip_files(tmp_path)
    wanted = wb.make("track", **HELD | {"motion": qpos, "motion_fps": 30}).scene.clip.qpos
    assert len(wanted) == 51
    np.testing.assert_allclose(wanted[::5], qpos[::3], atol=1e-12)
    np.testing.assert_allclose(wanted[1], 0.4 * qpos[0] + 0.6 * qpos[1], atol=1e-5)
    for path in tmp_path.iterdir():
        found = wb.make("track", **HELD | {"motion": path}).scene.clip.qpos
        np.testing.assert_allclose(found, wanted, atol=1e-9, err_msg=path.name)


def test_a_clip_that_does_not_fit_says_which_joints_differ(tmp_path):
    qpos, names = clip_files(tmp_path)
    np.savez(tmp_path / "other.npz", qpos=qpos, joint_names=["tail", *names[1:]])
    np.savez(tmp_path / "empty.npz", a=1)
    (tmp_path / "header.csv").write_text("x,y\n1,2")
    (tmp_path / "error.csv").write_text("1,2\n#REF!,2")
    for options, cause in [
        ({"motion": tmp_path / "error.csv"}, "could not convert string '#REF!'"),
        ({"motion": tmp_path / "other.npz"}, rf"lacks .*'{names[0]}'.* has the joints \['tail'\]"),
        ({"motion": qpos[:, :-1]}, f"11 numbers after the root's.* 12, for {names[0]}"),
        ({"motion": tmp_path / "empty.npz"}, "expected qpos, or joint_pos"),
        ({"motion": tmp_path / "header.csv"}, "header.csv: could not convert string 'x'"),
        (
            {"motion": tmp_path / "mjlab.npz", "motion_fps": 50},
            "30 frames a second, and motion_fps is 50",
        ),
        ({"motion": 2 * qpos}, "quaternion in frame 0"),
        ({"motion": qpos * np.nan}, r"qpos\[0, 0\] is nan"),
        ({"motion": None}, "set motion"),
    ]:
        with pytest.raises(wb.InputError, match=cause):
            wb.make("track", **HELD | options)


def test_a_checkpoint_holds_its_clip(tmp_path):
    clip_files(tmp_path)
    options = {
        "model": BUNDLED,
        "motion": tmp_path / "unitree.csv",
        "motion_fps": 25,
        "num_envs": 16,
    }
    wanted = wb.make("track", **options).scene.clip.qpos
    wb.train("track", tmp_path / "run", steps=1, batch_size=128, hidden=[8], quiet=True, **options)
    (tmp_path / "unitree.csv").unlink()
    np.testing.assert_array_equal(
        wb.load_policy(tmp_path / "run").make_env().scene.clip.qpos, wanted
    )


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("pick", {}, "set model"),
        ("pick", {"model": BUNDLED}, "set stiffness|gripper: "),
        ("pick", {"model": gantry(), "cube": "world"}, "needs a <freejoint/>"),
        (
            "pick",
            {"model": gantry(), "cube": "bux"},
            "cube: unknown body 'bux'; did you mean 'box'",
        ),
        ("reach", {"model": gantry()}, "set tips"),
        (
            "reach",
            {"model": mujoco.MjSpec.from_string(GANTRY.replace("gripper", "target_tip"))},
            "set tips",
        ),
        (
            "reach",
            {"model": mujoco.MjSpec.from_string(GANTRY.replace('name="gripper"', ""))},
            "set tips to a <site> that you add",
        ),
        ("reach", {"target_range": [(5, 6)] * 3}, "only 0 of .* target_sampling='box'"),
        ("reach", {"target_range": [(0, 1)]}, "3 lows and highs"),
        ("pose", {"joints": ["elbo"]}, "joints: unknown joint 'elbo'; did you mean 'elbow'"),
        ("pose", {"target_range": [(0, 1)]}, "each of 2 joints"),
        (
            "pose",
            {"model": mujoco.MjSpec.from_string(GANTRY.split("<actuator>")[0] + "</mujoco>")},
            "no actuator",
        ),
        (
            "pose",
            {
                "model": mujoco.MjSpec.from_string(GANTRY.replace(X_SERVO, X_PID)),
                "engine": "mujoco",
            },
            "one control for each actuator",
        ),
        ("track", {"model": gantry(), "motion": sway()}, "first joint must be"),
    ],
)
def test_a_model_without_what_the_task_needs_says_what_to_set(task, options, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.make(task, **options)


@pytest.mark.parametrize(
    ("task", "options"), [("reach", {}), ("pick", {"model": gantry()}), ("track", HELD)]
)
def test_a_frame_shows_the_goal_in_green(task, options):
    red, green, blue = stepped(task, 1, 1, **options)[0].render()[0].astype(int).transpose(2, 0, 1)
    assert np.count_nonzero((green > red + 50) & (green > blue + 30)) > 100
