"""A model's setting is honoured, or the model is refused."""

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from benchmarks.oracle import expected, ours
from tests.rigid.oracle import model_of, random_states
from worldbatch.rigid.io import source, support

ARM = '<body><joint name="j" axis="0 1 0" armature=".1"/><geom size=".1" pos=".3 0 0"/></body>'
SENSED = """<actuator><motor name="a" joint="j"/></actuator>
<sensor><jointvel joint="j"/><actuatorvel actuator="a"/><actuatorfrc actuator="a"/></sensor>"""


@pytest.mark.parametrize("flag", ["sensor", "actuation"])
def test_sensors_read_as_in_mujoco_under_a_flag(flag):
    model = model_of(ARM, f'<option><flag {flag}="disable"/></option>{SENSED}')
    states = random_states(model, 4)
    simulation = ours(model, states)
    simulation.forward()
    np.testing.assert_allclose(simulation.sensordata, *expected(model, states, "sensordata"))


def test_another_convex_collider_is_refused():
    with pytest.raises(wb.InputError, match="the nativeccd flag switched off"):
        wb.rigid.Simulation(model_of(ARM, '<option><flag nativeccd="disable"/></option>'))


def test_every_array_of_this_mujoco_is_listed():
    model = model_of("")
    arrays = {name for name in dir(model) if isinstance(getattr(model, name), np.ndarray)}
    assert {name for name in arrays if not name.startswith(support.FAMILIES)} == support.ARRAYS


def test_what_a_later_mujoco_adds_is_refused_only_when_it_is_used(monkeypatch):
    monkeypatch.setattr(support, "ARRAYS", support.ARRAYS - {"dof_armature", "geom_friction"})
    monkeypatch.setattr(support, "OPTIONS", support.OPTIONS - {"impratio", "gravity"})
    wb.rigid.Simulation(model_of(ARM.replace('armature=".1"', "")))
    model = model_of(ARM, '<option impratio="3"/>')
    model.opt.disableflags = 1 << int(mujoco.mjtDisableBit.mjNDISABLE)
    causes = r"the bit \d+ flag switched off; the option impratio; the field dof_armature\."
    with pytest.raises(wb.InputError, match=causes):
        wb.rigid.Simulation(model)


def test_an_installed_mujoco_3_is_named(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "3.3.7")
    with pytest.raises(wb.Error, match=r"mujoco 3.3.7 is installed.*uninstall"):
        source._import_mujoco()
