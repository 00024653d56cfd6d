"""One step from states along a rollout of MuJoCo C, on models that people use."""

from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest

from benchmarks.oracle import converged, rollout
from tests.rigid.oracle import step_errors

GYMNASIUM = sorted((Path(gymnasium.__file__).parent / "envs/mujoco/assets").glob("*.xml"))
ROBOTS = "anymal_c", "g1", "go1", "go2", "h1"


def share_that_agrees(path, effort):
    model = converged(mujoco.MjModel.from_xml_path(str(path)))
    if path.stem == "point":  # it hovers at exactly zero, where the last bit decides on a contact
        model.geom_size[1, 0] += 1e-4
    states = [state for seed in range(4) for state in rollout(model, 100, 3, seed, effort)]
    return np.mean(step_errors(model, states) <= 1e-3)


def test_gymnasium_has_its_models():
    assert len(GYMNASIUM) >= 14


@pytest.mark.parametrize("path", GYMNASIUM, ids=lambda path: path.stem)
def test_gymnasium_models(path, solver):
    assert share_that_agrees(path, 1.0) >= 0.99


@pytest.mark.parametrize("effort", [0.1, 1.0], ids=["standing", "flailing"])
@pytest.mark.parametrize("robot", ROBOTS)
def test_robots_on_the_plane(data, robot, effort, solver):
    assert share_that_agrees(data / "rigid" / robot / "plane.xml", effort) >= 0.99


@pytest.mark.parametrize("robot", ["cassie", "toddlerbot"])
def test_robots_with_closed_loops(data, robot):
    assert share_that_agrees(data / "rigid" / robot / "scene.xml", 0.1) >= 0.99


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Attaching a spec")
@pytest.mark.parametrize(
    "name", ["elbow", "finger", "myohand_r", "myoarm_r", "myolegs", "myofullbody"]
)
def test_myosims_muscle_models(name):
    model = converged(pytest.importorskip("myo_sim").load_model(name))
    states = [state for seed in range(2) for state in rollout(model, 100, 3, seed)]
    assert np.mean(step_errors(model, states) <= 1e-3) >= 0.99
