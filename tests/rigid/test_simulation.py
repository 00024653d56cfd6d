"""The interface, on both engines, and bad input."""

import copy
import os
import pickle
import subprocess
import sys
import threading

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from tests.rigid.oracle import model_of
from tests.rigid.shapes import PLANE

XML = f"""<mujoco><worldbody><geom {PLANE}/>
  <body pos="0 0 0.3"><freejoint/><geom type="box" size="0.1 0.1 0.05"/><site name="imu"/>
    <body pos="0.2 0 0"><joint name="arm"/><geom size="0.04"/></body></body></worldbody>
  <actuator><position joint="arm" kp="0.1" kv="0.01"/></actuator>
  <sensor><gyro name="gyro" site="imu"/><jointpos name="angle" joint="arm"/></sensor>
  <keyframe><key name="bent" time="1" qpos="0 0 1 1 0 0 0 0.5" ctrl="0.5"/></keyframe></mujoco>"""
MODEL = mujoco.MjModel.from_xml_string(XML)


@pytest.fixture(params=["worldbatch", "mujoco"])
def simulation(request):
    with wb.rigid.Simulation(MODEL, worlds=5, engine=request.param) as made:
        yield made


def test_arrays_are_live_and_writable(simulation):
    qpos, ctrl, angle = simulation.qpos, simulation.ctrl, simulation.sensor("angle")
    assert (qpos.shape, simulation.qvel.shape, ctrl.shape) == ((5, 8), (5, 7), (5, 1))
    ctrl[:, 0] = np.linspace(-1, 1, 5)
    simulation.step(1000)
    assert qpos[:, 7] == pytest.approx(ctrl[:, 0], abs=0.02)
    assert angle[:, 0] == pytest.approx(ctrl[:, 0], abs=0.02)
    assert simulation.time == pytest.approx(2)
    assert simulation.xpos[:, 1, 2] == pytest.approx(0.05, abs=1e-3)
    contacts = simulation.contacts()
    assert contacts.valid.sum(axis=1).tolist() == [4] * 5
    assert contacts.force.sum(axis=1)[:, 2] == pytest.approx(9.81 * MODEL.body_mass.sum(), rel=1e-3)
    assert simulation.contacts_dropped.tolist() == [0] * 5


def test_reset_of_chosen_worlds_keeps_their_settings(simulation):
    simulation.gravity[1] = 0
    simulation.step(50)
    before = simulation.qpos.copy()
    simulation.reset([1, 3], keyframe="bent")
    simulation.reset(np.arange(5) == 4)
    simulation.reset([])
    wanted = [before[0], MODEL.key_qpos[0], before[2], MODEL.key_qpos[0], MODEL.qpos0]
    np.testing.assert_allclose(simulation.qpos, wanted, rtol=1e-6)
    assert simulation.ctrl[:, 0].tolist() == [0, 0.5, 0, 0.5, 0]
    assert simulation.time == pytest.approx([0.1, 1, 0.1, 1, 0])
    simulation.step(50)
    assert simulation.qpos[[1, 3], 2] == pytest.approx([1, 0.95], abs=2e-3)


def test_masses_and_gains_differ_by_world(simulation):
    simulation.gravity, simulation.ctrl = [0, 0, 0], 1
    simulation.body_mass[1] *= 2
    simulation.actuator_gainprm[2, 0, 0] = 0.3
    simulation.qfrc_applied[:, 2] = 1
    simulation.forward()
    assert simulation.qacc[1, 2] == pytest.approx(simulation.qacc[0, 2] / 2, rel=0.05)
    assert simulation.actuator_force[:3, 0] == pytest.approx([0.1, 0.1, 0.3])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda made: pickle.loads(pickle.dumps(made))])
def test_a_copy_goes_on_alike_and_alone(simulation, clone):
    simulation.body_mass[2] *= 3
    simulation.ctrl = 0.4
    simulation.step(130)
    other = clone(simulation)
    simulation.step(50)
    assert not np.array_equal(other.qpos, simulation.qpos)
    other.step(50)
    np.testing.assert_array_equal(other.qpos, simulation.qpos)


def test_closing_keeps_arrays_and_refuses_steps(simulation):
    qpos = simulation.qpos
    simulation.close()
    simulation.close()
    assert qpos[0, 2] == pytest.approx(0.3)
    with pytest.raises(wb.InputError, match="closed"):
        simulation.step()


def test_divergence_is_flagged(simulation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log
    simulation.step(3)
    simulation.qvel[2, 0] = np.nan
    simulation.step()
    assert simulation.diverged.tolist() == [0, 0, 1, 0, 0]


def test_simulations_come_and_go():
    threads = threading.active_count()
    for _ in range(40):
        wb.rigid.Simulation(MODEL, 64, threads=2).step()
    assert threading.active_count() <= threads


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_steps():
    simulation = wb.rigid.Simulation(MODEL, 64, threads=2)
    simulation.step()
    if not (child := os.fork()):
        simulation.step(20)
        os._exit(int((simulation.qpos[:, 2] > 0.299).any()))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    "bodies", ["", f"<geom {PLANE}/>", '<body mocap="true"><geom size="1"/></body>']
)
def test_a_model_with_no_joint_steps(bodies):
    simulation = wb.rigid.Simulation(model_of(bodies), 2)
    simulation.step(2)
    assert simulation.qpos.shape == (2, 0)
    assert not simulation.contacts().valid.any()


def test_importing_the_package_loads_no_mujoco():
    code = "import sys, worldbatch; sys.exit('mujoco' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


MISUSES = {
    r"qpos has the shape \(5, 8\), which \(5, 7\)": lambda it: setattr(it, "qpos", np.ones((5, 7))),
    r"which \(4, 1\)": lambda it: setattr(it, "ctrl", np.ones((4, 1))),
    "real numbers": lambda it: setattr(it, "ctrl", "fast"),
    "xpos is computed": lambda it: setattr(it, "xpos", 0),
    "n must be a whole number .* not -1": lambda it: it.step(-1),
    "n must be a whole number .* not 1.5": lambda it: it.step(1.5),
    "indices below 5": lambda it: it.reset([5]),
    "mask of worlds": lambda it: it.reset([True, False]),
    "did you mean 'bent'": lambda it: it.reset(keyframe="bend"),
    "did you mean 'gyro'": lambda it: it.sensor("giro"),
    "origins has the shape": lambda it: it.rays([0, 0], [0, 0, 1]),
    "direction is zero": lambda it: it.rays([0, 0, 0], [0, 0, 0]),
    r"origins\[0, 1\] is nan": lambda it: it.rays([0, np.nan, 0], [0, 0, 1]),
    "groups=": lambda it: it.rays([0, 0, 0], [0, 0, 1], groups=[9]),
}


@pytest.mark.parametrize("message", MISUSES)
def test_bad_arguments_are_named_and_change_nothing(simulation, message):
    with pytest.raises(wb.InputError, match=message):
        MISUSES[message](simulation)
    np.testing.assert_allclose(simulation.qpos, np.tile(MODEL.qpos0, (5, 1)), rtol=1e-6)
    simulation.step()


def test_a_nan_control_is_refused_before_any_world_moves(simulation):
    simulation.ctrl[3] = np.nan
    with pytest.raises(wb.InputError, match=r"ctrl\[3, 0\] is nan"):
        simulation.step()
    assert not simulation.time.any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (XML[:200], "robot.xml.*XML"),
        ('<mujoco><asset><mesh file="leg.stl"/></asset></mujoco>', "robot.xml.*leg.stl"),
        ("", "robot.xml"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "robot.xml").write_text(text)
    with pytest.raises(wb.InputError, match=message):
        wb.rigid.Simulation(tmp_path / "robot.xml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_is_read(tmp_path, encoding):
    (tmp_path / "röbot 1.xml").write_text(XML, encoding, newline="\r\n")
    assert wb.rigid.Simulation(str(tmp_path / "röbot 1.xml")).qpos.shape == (1, 8)


def test_a_spec_and_an_archive_are_read(tmp_path):
    spec = mujoco.MjSpec.from_string(XML)
    spec.encode(str(tmp_path / "robot.mjz"), spec.compile())
    for source in spec, tmp_path / "robot.mjz":
        assert wb.rigid.Simulation(source).qpos.shape == (1, 8)


@pytest.mark.parametrize(
    "options", [{"worlds": 0}, {"threads": 0}, {"max_contacts": -1}, {"engine": "warp"}], ids=str
)
def test_bad_options_are_named(options):
    with pytest.raises(wb.InputError, match=next(iter(options))):
        wb.rigid.Simulation(MODEL, **options)


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
@pytest.mark.parametrize("options", [{"worlds": 10**13}, {"worlds": 9999, "memory_limit": "1MB"}])
def test_too_many_worlds(options, engine):
    with pytest.raises(wb.OutOfMemory, match=rf"worlds={options['worlds']} needs \d+ bytes"):
        wb.rigid.Simulation(MODEL, engine=engine, **options)


def test_all_that_is_unsupported_is_refused_in_one_message():
    model = model_of(
        '<site name="a"/><body name="hand"><joint name="j"/><geom size="1"/>'
        '<site name="b" pos="1 0 0"/></body>',
        '<option integrator="discrete"><flag sleep="enable"/></option>'
        '<tendon><spatial name="rope" stiffness="1 2"><site site="a"/><site site="b"/></spatial>'
        '</tendon><actuator><general name="lazy" joint="j" dyntype="user"/></actuator>',
    )
    with pytest.raises(wb.InputError) as refusal:
        wb.rigid.Simulation(model)
    for word in "discrete", "sleep", "polynomial", "rope", "user dynamics", "lazy", "engine=":
        assert word in str(refusal.value)
    wb.rigid.Simulation(model, engine="mujoco").step()


@pytest.mark.slow
def test_muscles_run_on_mujocos_engine():
    model, _ = pytest.importorskip("myo_sim").load("myolegs")
    simulation = wb.rigid.Simulation(model, 3, engine="mujoco")
    simulation.ctrl[1] = 0.5
    simulation.step(50)
    data = mujoco.MjData(model)
    data.ctrl = 0.5
    mujoco.mj_step(model, data, 50)
    np.testing.assert_allclose(simulation.qpos[1], data.qpos, atol=1e-9)
    assert simulation.act[1].min() > 0.3 > simulation.act[0].max()
