"""Robots with gears, closed loops, springs and damping of their own."""

import numpy as np
import pytest

import worldbatch as wb
from tests.rigid.legged.robots import calm, pup, scene_of, stand
from tests.tasks import play
from worldbatch.rigid.legged.robot import widest_gap


def geared():
    """Return the pup with a motor of its own, on the trunk, for the first hip."""
    spec = pup()
    hip, motor = spec.actuators[0].target, spec.body("trunk").add_body()
    motor.add_joint(name="motor", armature=0.01)
    motor.add_geom(type=2, size=(0.01, 0, 0), contype=0, conaffinity=0)
    gear = spec.add_equality(type=2, name="gear", name1="motor", name2=hip)
    gear.data[:5], gear.solref = (0, -2, 0, 0, 0), (0.01, 1)
    spec.actuators[0].target = "motor"
    spec.keys[0].qpos = [*spec.keys[0].qpos, 0.2]
    return spec


def test_a_motor_that_moves_a_leg_through_a_gear_is_driven():
    scene = scene_of(model=geared())
    assert (len(scene.joints), scene.joint_names[0]) == (12, "motor")
    assert scene.robot.home[7] == pytest.approx(-scene.robot.home[-1] / 2, abs=1e-3)
    assert len(scene_of(model=geared(), linkages=False).joints) == 11


def test_a_home_that_cannot_close_an_equality_is_refused():
    spec = geared()
    spec.equality("gear").name2 = spec.actuators[1].target
    with pytest.raises(wb.InputError, match="leaves the equality gear open"):
        scene_of(model=spec)


@pytest.mark.parametrize(("robot", "motors"), [("cassie", 10), ("toddlerbot", 12)])
def test_real_linkages_stay_closed_and_stand(data, robot, motors):
    env = calm(16, model=data / "rigid" / robot / "scene.xml")
    scene = env._blueprint.scene
    assert len(scene.joints) == motors
    assert widest_gap(scene.mj, scene.robot.home)[0] < 2e-3
    env.reset()
    assert (stand(env, 25)[-1]["steps_remaining"] == 975).all()
    play(env, 200)
    assert env.counts["non_finite_worlds"] == 0


def test_a_stiff_spring_gets_a_shorter_time_step_and_a_longer_one_is_refused():
    spec = pup()
    spec.joint(spec.actuators[0].target).stiffness[0] = 3e4
    assert scene_of(model=spec).mj.opt.timestep < 0.003
    with pytest.raises(wb.InputError, match=r"unstable at a time step of 0.005 s: the joint \w+"):
        scene_of(model=spec, timestep=0.005)


def test_the_files_passive_damping_stays_unless_it_is_replaced():
    spec = pup("armature=", 'damping="2" armature=')
    for options, damping in ({}, 2), ({"joint_damping": 0.25}, 0.25):
        np.testing.assert_array_equal(scene_of(model=spec, **options).mj.dof_damping[6:], damping)
