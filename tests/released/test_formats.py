"""What users stored opens whole in every later release."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file

import worldbatch as wb
from tests.learn.toys import each_learner, read_log
from tests.released.record import FORMATS, PACKERS, packer_facts, scores, write_sources
from tests.tasks import assert_close, play
from worldbatch.drive import load_scenes
from worldbatch.drive.store import format as store_format
from worldbatch.learn import checkpoint
from worldbatch.learn.pytorch import export
from worldbatch.learn.trainer import Trainer
from worldbatch.pack import Packer

# Rounding makes a robot's path diverge, so its means are compared. Packing is exact.
TOLERANCES = {
    "drive": {"rel": 0.01, "abs": 0.02},
    "legged": {"rel": 0.02, "abs": 0.002},
    "pack": {"rel": 0.01},
}


def each_version(newest, *names):
    """A new version fails here until `record.py` has added its fixture."""
    paths = [FORMATS / f"{name}-{version}" for name in names for version in range(1, newest + 1)]
    return pytest.mark.parametrize("stored", paths, ids=lambda path: path.name)


each_checkpoint = each_version(
    checkpoint.VERSION, "checkpoint", "legged-checkpoint", "pack-checkpoint"
)


@each_checkpoint
def test_a_checkpoint_acts_as_it_did(stored):
    policy = wb.load_policy(stored, deterministic=True)
    with np.load(stored / "expected.npz") as expected:
        assert len(np.unique(expected["actions"], axis=0)) > 2
        np.testing.assert_allclose(policy(expected["obs"]), expected["actions"], atol=1e-5)


@each_checkpoint
def test_a_policy_scores_in_its_env_as_it_did(stored):
    """If a change of a default fails here, add the old value to the task's `FORMER_DEFAULTS`."""
    expected = json.loads((stored / "scores.json").read_text())
    tolerance = TOLERANCES[wb.load_policy(stored).manifest.env.task]
    found = scores(stored)
    assert {name: found[name] for name in expected} == pytest.approx(expected, **tolerance)


@each_learner
@each_checkpoint
def test_a_run_resumes_with_all_but_its_episodes(stored, learner, tmp_path, monkeypatch, caplog):
    def watched(trainer):
        weights = trainer.learner.state_dict() | trainer.state_dict()
        weights["episodes"] = trainer.env.env.read("monitor_running")[0]
        seen.append(({n: np.asarray(w).copy() for n, w in weights.items()}, trainer.fraction_done))
        return iterate(trainer)

    seen, iterate = [], Trainer.iterate
    monkeypatch.setattr(Trainer, "iterate", watched)
    run = shutil.copytree(stored, tmp_path / "run")
    before = wb.load_policy(run)
    progress, budget = before.manifest.progress, before.manifest.progress.steps + 1
    given = {"steps": budget, "learner": learner.replace("native", "auto")}
    after = wb.train(before.manifest.env.task, run, resume=True, quiet=True, **given)

    ((restored, spent),) = seen
    saved = load_file(before.path / checkpoint.POLICY) | load_file(before.path / checkpoint.TRAINER)
    kept = [name for name in saved if not name.startswith("rank0.")]
    assert {"optimiser", "normaliser"} <= {name.split(".")[0] for name in kept}
    for name in kept:
        assert np.array_equal(restored[name], saved[name]), name
    assert spent == progress.steps / budget
    assert saved["rank0.episodes"].any()
    assert not restored["episodes"].any()
    (line,) = [each for each in caplog.messages if "new episodes" in each]
    assert "another release" in line
    *earlier, added = read_log(run)
    assert earlier == (read_log(stored) if (stored / "log.jsonl").exists() else [])
    assert added["iteration"] == after.manifest.progress.iteration == progress.iteration + 1 > 1
    assert after.env_options() == after.env_options() | _without_paths(before.env_options())

    caplog.clear()
    wb.train(before.manifest.env.task, run, resume=True, steps=2 * budget, quiet=True)
    assert "new episodes" not in caplog.text


def _without_paths(options):
    return {name: value for name, value in options.items() if name != "model"}


@each_version(export.VERSION, "export")
def test_an_old_policy_is_exported_as_it_was(stored, tmp_path):
    source = FORMATS / "legged-checkpoint-1"
    export.export(wb.load_policy(source), tmp_path)
    then, now = (json.loads((each / export.FACTS).read_text()) for each in (stored, tmp_path))
    assert {name: now[name] for name in then} == then
    obs = np.random.default_rng(0).normal(size=(8, then["observation"][-1]["columns"][1]))
    sessions = [onnxruntime.InferenceSession(each / export.NETWORK) for each in (stored, tmp_path)]
    actions = [each.run(None, {"obs": obs.astype(np.float32)})[0] for each in sessions]
    np.testing.assert_allclose(*actions, atol=1e-5)


@each_version(1, "packer")
@pytest.mark.parametrize("name", PACKERS)
def test_a_saved_packer_holds_its_boxes_and_keeps_its_rules(stored, name):
    packer = Packer.restore(stored / f"{name}.json")
    expected = json.loads((stored / "expected.json").read_text())[name]
    assert json.loads(json.dumps(packer_facts(packer))) == expected
    settings, boxes = PACKERS[name]
    packer.undo()
    if "max_weight" in settings:
        assert packer.place(boxes[-1], weight=settings["max_weight"] + 1) is None
    assert packer.place(boxes[-1])


@each_version(store_format.VERSION, "store")
def test_a_store_holds_its_scenes_whole_and_steps_as_they_do(stored, tmp_path):
    sources = write_sources(tmp_path)
    for ours, source in zip(load_scenes(stored), load_scenes(sources), strict=True):
        for name in "id", "type", "valid", "position", "z", "heading", "velocity", "length":
            assert getattr(ours, name) == pytest.approx(getattr(source, name), abs=1e-3), name
        assert ours.scenario_id == source.scenario_id
        assert [road.type for road in ours.roads] == [road.type for road in source.roads]
        assert (ours.lights is None) == (source.lights is None)
    assert_close(*(play(wb.make("drive", scenes=each), 5) for each in (stored, sources)))
