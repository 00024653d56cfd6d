"""Files that MuJoCo's compiler refuses as they are."""

import mujoco
import pytest

import worldbatch as wb
from worldbatch.rigid.io.source import read_model, reading, unpack
from worldbatch.rigid.task.archive import archive_of

BALLS = """<mujoco>{option}<worldbody><geom name="floor" type="plane" size="0 0 1"/>
<body><freejoint/><geom name="paired" size="0.1" contype="0" conaffinity="0"/></body>
<body pos="1 0 0"><freejoint/><geom name="unpaired" size="0.1"/></body></worldbody>
<contact><pair geom1="floor" geom2="paired"/></contact></mujoco>"""


@pytest.mark.parametrize(
    ("option", "touching"),
    [
        ('<option timestep="0.005" collision="predefined"/>', {"paired"}),
        ("<option\ncollision = 'dynamic'></option>", {"unpaired"}),
        ('<option collision="all"/>', {"paired", "unpaired"}),
        ('<!-- <option collision="predefined"/> -->', {"paired", "unpaired"}),
    ],
)
def test_mujoco_2s_collision_option_keeps_its_contacts(tmp_path, option, touching):
    path = tmp_path / "old.xml"
    path.write_text(BALLS.format(option=option))
    for model in read_model(path), unpack(archive_of(path)).compile():
        data = mujoco.MjData(model)
        mujoco.mj_forward(model, data)
        assert {model.geom(geom).name for geom in data.contact.geom2} == touching


def test_a_muscle_whose_length_range_is_not_found_is_told_once_to_state_it():
    endless = """<mujoco><worldbody><body><joint name="j"/><geom size="0.1"/></body></worldbody>
    <actuator><muscle joint="j"/></actuator></mujoco>"""
    with pytest.raises(wb.InputError) as caught, reading("outer"):
        read_model(mujoco.MjSpec.from_string(endless))
    assert str(caught.value).count('give it lengthrange="') == 1
