"""What users stored opens whole in every later release."""

import shutil

import numpy as np
import pytest

import worldbatch as wb
from tests.released.record import FORMATS, write_sources
from tests.tasks import assert_close, play
from worldbatch.drive import load_scenes
from worldbatch.drive.store import layout
from worldbatch.learn import checkpoint


def each_version(name, newest):
    """A new version fails here until `record.py` has added its fixture."""
    paths = [FORMATS / f"{name}-{version}" for version in range(1, newest + 1)]
    return pytest.mark.parametrize("stored", paths, ids=lambda path: path.name)


@each_version("checkpoint", checkpoint.VERSION)
def test_a_checkpoint_acts_as_it_did_and_makes_its_env(stored):
    policy = wb.load_policy(stored, deterministic=True)
    with np.load(stored / "expected.npz") as expected:
        assert len(np.unique(expected["actions"], axis=0)) > 2
        np.testing.assert_allclose(policy(expected["obs"]), expected["actions"], atol=1e-5)
    env = policy.make_env()
    assert policy(*env.reset()) in env.action_space


@each_version("checkpoint", checkpoint.VERSION)
def test_a_run_resumes(stored, tmp_path, one_torch_thread):
    run = shutil.copytree(stored, tmp_path / "run")
    before = wb.load_policy(run).manifest.progress
    after = wb.train("drive", run, resume=True, steps=before.steps + 1, quiet=True)
    assert after.manifest.progress.iteration == before.iteration + 1 > 1


@each_version("store", layout.VERSION)
def test_a_store_holds_its_scenes_whole_and_steps_as_they_do(stored, tmp_path):
    sources = write_sources(tmp_path)
    for ours, source in zip(load_scenes(stored), load_scenes(sources), strict=True):
        for name in "id", "type", "valid", "position", "z", "heading", "velocity", "length":
            assert getattr(ours, name) == pytest.approx(getattr(source, name), abs=1e-3), name
        assert ours.scenario_id == source.scenario_id
        assert [road.type for road in ours.roads] == [road.type for road in source.roads]
        assert (ours.lights is None) == (source.lights is None)
    assert_close(*(play(wb.make("drive", scenes=each), 5) for each in (stored, sources)))
