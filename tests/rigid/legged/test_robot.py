"""What the task finds in a model, and what it changes."""

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from docs.generate import ROOT
from tests.rigid.legged.robots import PUP, calm, pup, scene_of, stand

FEET = {
    "go1": ["FR_calf", "FL_calf", "RR_calf", "RL_calf"],
    "go2": ["FL_calf", "FR_calf", "RL_calf", "RR_calf"],
    "anymal_c": ["LF_SHANK", "RF_SHANK", "LH_SHANK", "RH_SHANK"],
    "g1": ["left_ankle_roll_link", "right_ankle_roll_link"],
    "h1": ["left_ankle_link", "right_ankle_link"],
}
KEYFRAME = PUP[PUP.index("<keyframe>") : PUP.index("</mujoco>")]


@pytest.mark.parametrize("robot", FEET)
def test_feet_and_a_bent_pose_are_found(data, robot):
    scene = scene_of(model=data / "rigid" / robot / "robot.xml")
    assert [scene.mj.body(foot).name for foot in scene.robot.feet] == FEET[robot]
    assert len(scene.joints) == (10 if robot == "h1" else 12)
    knees = [name for name in scene.joint_names if any(k in name for k in ("calf", "KFE", "knee"))]
    angles = [scene.robot.home[scene.mj.joint(name).qposadr[0]] for name in knees]
    assert len(angles) == len(FEET[robot])
    assert np.abs(angles).min() > 0.6
    x, y = scene.robot.footprints.T
    diagonal = x * y > 0 if len(x) == 4 else y > 0
    assert len({*zip(diagonal, scene.robot.phases, strict=True)}) == len({*scene.robot.phases}) == 2


@pytest.mark.parametrize("robot", ["go1", "go2", "anymal_c"])
def test_quadrupeds_stand_on_their_files_ground(data, robot):
    env = calm(model=data / "rigid" / robot / "rough.xml")
    env.reset()
    *_, info = stand(env, 50)
    assert (info["steps_remaining"] == 950).all()
    assert env.read("up")[0][:, 2].min() > 0.95


def test_straight_legs_are_bent_the_way_their_limits_allow():
    scene = scene_of(model=pup(KEYFRAME, "", "-2.7 -0.6", "-2.7 0"))
    hip, thigh, knee = scene.robot.home[7:10]
    assert (hip, thigh) == pytest.approx((0, -knee / 2), abs=0.01)
    assert knee < -0.9


def test_base_feet_and_home_can_be_given():
    angles = [0.1, 0.7, -1.4] * 4
    scene = scene_of(feet=["hind_left_shank", "front_right_shank"], home=angles, base="trunk")
    assert scene.robot.home[7:] == pytest.approx(angles)
    assert [name.rpartition("_")[0] for name in scene.joint_names[::3]] == [
        "front_right",
        "hind_left",
    ]
    assert len(scene_of(feet=["hind_left_shank", "front_right_shank"], joints="all").joints) == 12


def test_a_motor_keeps_its_torque_limit_through_its_gear():
    scene = scene_of(model=pup('ctrlrange="-28 28"', 'ctrlrange="-1 1" gear="9"'), stiffness=500)
    data = mujoco.MjData(scene.mj)
    data.qpos, data.ctrl = scene.robot.home, scene.robot.home[7:] + np.tile([0.01, -1, 1], 4)
    mujoco.mj_forward(scene.mj, data)
    assert data.qfrc_actuator[6:9] == pytest.approx([5, -9, 9])


def test_what_is_changed_is_said_and_contact_settings_stay(caplog):
    model = pup('timestep="0.005"', 'timestep="0.0031" cone="elliptic" impratio="7"')
    calm(model=model)
    assert "the time step from 0.0031 s to 0.005 s" in caplog.text
    assert "servos with stiffness 34" in caplog.text
    assert scene_of(model=model).mj.opt.impratio == 7


def test_nothing_is_said_of_the_built_in_robot(caplog):
    calm(stiffness=41.5)
    assert "changed" not in caplog.text


def test_a_file_is_read_with_its_includes_whatever_the_case_of_its_suffix(tmp_path):
    (tmp_path / "pup.xml").write_text(PUP)
    (tmp_path / "SCENE.XML").write_text('<mujoco><include file="pup.xml"/></mujoco>')
    assert scene_of(model=tmp_path / "SCENE.XML").joint_names == scene_of().joint_names


def urdf_link(name, parent, place, shape):
    link = (
        f'<link name="{name}"><collision><origin xyz="0 0 -0.1"/><geometry>{shape}</geometry>'
        "</collision></link>"
    )
    joint = (
        f'<joint name="{name}" type="revolute"><parent link="{parent}"/><child link="{name}"/>'
        f'<origin xyz="{place}"/><axis xyz="0 1 0"/>'
        f'<limit lower="-2" upper="{2 if "thigh" in name else 0}" effort="21"/></joint>'
    )
    return link + joint * bool(parent)


def test_a_urdf_stands_with_the_lines_that_the_docs_give(tmp_path):
    text, rod = urdf_link("trunk", "", "", '<box size="0.4 0.2 0.05"/>'), '<box size=".03 .03 .2"/>'
    for leg, place in enumerate(["0.2 0.15", "0.2 -0.15", "-0.2 0.15", "-0.2 -0.15"]):
        text += urdf_link(f"thigh{leg}", "trunk", f"{place} -0.1", rod)
        text += urdf_link(f"shank{leg}", f"thigh{leg}", "0 0 -0.2", rod)
    (tmp_path / "dog.urdf").write_text(f'<robot name="dog">{text}</robot>', encoding="utf-8")
    assert wb.rigid.Simulation(tmp_path / "dog.urdf").qpos.shape == (1, 8)
    page, names = (ROOT / "docs/reference/legged.md").read_text(encoding="utf-8"), {}
    exec(page.split("```python")[1].split("```")[0], names)
    env = names["env_of"](str(tmp_path / "dog.urdf"))
    env.reset()
    assert (stand(env, 25)[-1]["steps_remaining"] == 975).all()
    assert [servo["torque_limit"] for servo in env.deployment()[0]["driven"]] == [21] * 8


def test_a_loose_ball_is_no_part_of_the_robot():
    ball = '<worldbody><body pos="2 0 0"><freejoint/><geom type="sphere" size="0.3"/></body>'
    scene = scene_of(model=pup("<worldbody>", ball, '"0 0 0.315 1', '"2 0 0 1 0 0 0  0 0 0.315 1'))
    assert scene.mj.body(scene.robot.base).name == "trunk"


ACTUATORS = PUP[PUP.index("<actuator>") : PUP.index("<keyframe>")]
BAD = {
    "no free joint.*freejoint": lambda: {"model": pup("<freejoint/>", "", KEYFRAME, "")},
    "no actuators.*<motor>": lambda: {"model": pup(ACTUATORS, "")},
    "two feet.*name their bodies in feet": lambda: {"home": [0, 0, -0.6] + [0, 1.3, -2.6] * 3},
    "did you mean 'hind_left_shank'": lambda: {"feet": ["hind_left_shenk", "trunk"]},
    "feet: trunk must hang": lambda: {"feet": ["hind_left_shank", "trunk"]},
    r"two feet or more, and has \[\]": lambda: {"model": pup('contype="1"', 'contype="0"')},
    "too little for a robot.*terrain_cell": lambda: {"terrain": np.zeros((9, 9))},
    "is a folder": lambda: {"model": ROOT},
    "12 angles": lambda: {"home": [0, 1]},
    "keyframe 'sit'": lambda: {"home": "sit"},
    "sleep.*Remove these$": lambda: {"model": pup(more='<option><flag sleep="enable"/></option>')},
    "path or a mujoco.MjSpec, not MjModel": lambda: {"model": pup().compile()},
    "no such model file": lambda: {"model": "nowhere.xml"},
}


@pytest.mark.parametrize("message", BAD)
def test_a_robot_that_cannot_walk_is_refused_with_what_to_set(message):
    with pytest.raises(wb.InputError, match=message):
        calm(**BAD[message]())
