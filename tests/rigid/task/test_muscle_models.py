"""`pose` and `reach` on models laid out as OpenSim's are, and what a rollout tells of muscles."""

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from tests.rigid.task.test_suite import stepped

# A pelvis on slides and a hinge with wide ranges, which only its keyframe lifts off the floor.
LEG = """<mujoco><compiler angle="radian"/><default><joint axis="0 1 0" damping="0.5"/></default>
<worldbody><geom type="plane" size="0 0 1"/><site name="post" pos="0 0 3"/>
<body><joint name="tx" type="slide" axis="1 0 0" range="-5 5"/>
<joint name="ty" type="slide" axis="0 0 1" range="-1 2"/><joint name="tilt" range="-1.5 1.5"/>
<geom size="0.1" rgba="1 0 0 1"/><site name="origin" pos="0.1 0 0"/>
<body pos="0 0 -0.1"><joint name="hip" range="-1 1"/><site name="insertion" pos="0.05 0 -0.2"/>
<geom type="capsule" size="0.04" fromto="0 0 0 0 0 -0.5"/><site name="ankle" pos="0 0 -0.5"/>
</body></body></worldbody>
<tendon><spatial name="flexor"><site site="origin"/><site site="insertion"/></spatial></tendon>
<actuator><muscle tendon="flexor" force="100" lengthrange="0.2 0.4"/></actuator>
<keyframe><key name="default-pose" qpos="0 0.9 0 0"/></keyframe></mujoco>"""
OF_MUSCLES = (
    *("actuator_length", "actuator_velocity", "actuator_force"),
    *("ten_length", "ten_velocity", "qfrc_actuator"),
)


def leg(old="", new=""):
    return mujoco.MjSpec.from_string(LEG.replace(old, new))


def started(task, **options):
    env = wb.make(task, num_envs=64, **options)
    env.reset(seed=0)
    return env


def test_myoconverters_keyframe_is_home_unless_another_is_named_so():
    assert started("pose", model=leg()).scene.home[1] == 0.9
    both = leg("</keyframe>", '<key name="home" qpos="0 0.7 0 0"/></keyframe>')
    assert started("pose", model=both).scene.home[1] == 0.7


def test_pose_neither_scatters_a_floating_base_nor_gives_it_targets():
    qpos, goal = started("pose", model=leg()).read("qpos", "goal")
    np.testing.assert_allclose(qpos[:, :3], np.tile([0, 0.9, 0], (64, 1)), atol=1e-6)
    assert np.ptp(qpos[:, 3]) > 1.5
    assert goal.shape == (64, 1)


def test_reach_draws_its_targets_about_a_floating_base_at_home():
    goal = started("reach", model=leg(), tips=["ankle"]).read("goal")[0]
    np.testing.assert_allclose(np.linalg.norm(goal - (0, 0, 0.8), axis=2), 0.5, atol=1e-5)


def test_joints_that_a_muscle_pulls_on_are_no_floating_base():
    hung = leg('<site site="origin"/>', '<site site="post"/>')
    assert started("pose", model=hung).read("goal")[0].shape == (64, 4)


def test_the_picture_follows_a_base_whose_slides_have_ranges():
    env = started("pose", model=leg())
    renderer = env.renderer(env.scene)
    row = {name: env.read(name)[0][0] for name in ("qpos", "act", "mocap_pos", "mocap_quat")}
    cameras = [renderer.picture(row | {"qpos": (x, 0.9, 0, 0)}).camera for x in (0, 4)]
    assert cameras[0] != cameras[1]


def test_reach_suggests_as_tips_the_sites_that_guide_no_tendon():
    with pytest.raises(wb.InputError, match=r"set tips to sites such as ankle$"):
        wb.make("reach", model=leg())


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
def test_read_gives_the_lengths_velocities_and_torques_of_muscles(engine):
    env, _ = stepped("pose", 5, 4, engine=engine)
    data = mujoco.MjData(env.scene.mj)
    data.qpos, data.qvel, data.act = (each[3] for each in env.read("qpos", "qvel", "act"))
    mujoco.mj_forward(env.scene.mj, data)
    for name in OF_MUSCLES:
        wanted = getattr(data, name)
        np.testing.assert_allclose(env.read(name)[0][3], wanted, rtol=1e-4, atol=1e-5, err_msg=name)


def test_reading_muscles_changes_no_rollout():
    watched = started("pose")
    alone = started("pose")
    for _ in range(20):
        action = alone.action_space.sample()
        watched.read(*OF_MUSCLES)
        np.testing.assert_array_equal(watched.step(action)[0], alone.step(action)[0])
