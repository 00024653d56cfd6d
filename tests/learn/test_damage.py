"""Whatever a run's folder holds, it opens or is refused with an `InputError`."""

import contextlib
import hashlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import examples.new_family  # noqa: F401  (registers "puck")
import worldbatch as wb
from tests.fuzzing import damaged_bytes, damaged_tree, run_capped
from tests.learn import toys
from worldbatch.learn.checkpoint import POLICY, SETTINGS, TRAINER

LAST = "checkpoints/00000001"
TINY = {"steps": 1, "batch_size": 64, "hidden": (4,), "critic_hidden": (4,), "recurrent": 2}
FEWER = settings(max_examples=settings().max_examples // 3)  # where each example trains


class Everything(toys.Listed):
    def __init__(self):
        super().__init__(num_envs=8)
        image = toys.part("image", 1, "raster", (3, 3))
        self.parts = (*self.parts, image)
        toys.Quiz.__init__(self, num_envs=8)

    def ask(self, sign, offers, image):
        super().ask(sign, offers)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    toys.train("puck", folder / "puck", num_envs=8, **TINY)
    toys.train(Everything(), folder / "parts", **TINY)
    toys.train(toys.TwoHeads(8), folder / "heads", **TINY)
    return folder


@contextlib.contextmanager
def copy_of(run):
    with tempfile.TemporaryDirectory() as folder:
        yield Path(shutil.copytree(run, Path(folder, "run")))


def rewrite(path, change):
    tree = json.loads(path.read_bytes())
    path.write_text(json.dumps(change(tree) or tree))


def act(run):
    with contextlib.suppress(wb.InputError):
        policy = wb.load_policy(run)
        assert np.isfinite(policy(np.ones((2, policy.manifest.env.layout.width)))).all()
        policy.make_env(num_envs=2).close()


def resume(run):
    with contextlib.suppress(wb.InputError, wb.OutOfMemory):
        policy = wb.train("puck", run, resume=True, quiet=True, steps=100, callback=lambda _: False)
        assert policy.path.is_dir()


@pytest.mark.fuzz
@given(st.sampled_from(["puck", "parts", "heads"]), st.data())
def test_a_policy_with_damaged_settings_acts_or_is_refused(runs, name, data):
    def damage(tree):
        branch = data.draw(st.sampled_from([tree, tree["env"], tree["env"]["actions"]]))
        damaged = data.draw(damaged_tree(branch))
        branch.clear()
        branch.update(damaged)

    with copy_of(runs / name / LAST) as saved:
        rewrite(saved / SETTINGS, damage)
        act(saved)


@pytest.mark.fuzz
@FEWER
@given(st.data())
def test_a_run_with_damaged_settings_resumes_or_is_refused(runs, data):
    with copy_of(runs / "puck") as run:
        rewrite(run / LAST / SETTINGS, lambda tree: data.draw(damaged_tree(tree)))
        resume(run)


@pytest.mark.fuzz
@FEWER
@given(st.sampled_from([POLICY, TRAINER, SETTINGS, "../../log.jsonl"]), st.data())
def test_a_run_with_a_damaged_file_resumes_or_is_refused_even_if_its_digest_fits(runs, name, data):
    with copy_of(runs / "puck") as run:
        path = run / LAST / name
        content = path.read_bytes()
        head = data.draw(st.sampled_from([1000, len(content)]))  # the header, or anywhere
        content = data.draw(damaged_bytes(content[:head])) + content[head:]
        digest = {name: hashlib.sha256(content).hexdigest()}
        rewrite(run / LAST / SETTINGS, lambda tree: tree["digests"].update(digest))
        path.write_bytes(content)
        resume(run)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"interleaved": True}, "cannot be interleaved"),
        ({"extent": [3, -3]}, "cannot be raster of the shape"),
        ({"kind": "slots"}, "cannot be slots of the shape"),
        ({"name": "sign"}, "names of their own"),
    ],
)
def test_a_part_that_no_env_could_have_is_refused(runs, change, cause):
    with copy_of(runs / "parts" / LAST) as saved:
        rewrite(saved / SETTINGS, lambda tree: tree["env"]["layout"]["parts"][2].update(change))
        with pytest.raises(wb.InputError, match=cause):
            wb.load_policy(saved)


def test_a_checkpoint_names_no_file_outside_its_folder(runs):
    with copy_of(runs / "puck") as run:
        name = "../../log.jsonl"
        digest = {name: hashlib.sha256((run / LAST / name).read_bytes()).hexdigest()}
        rewrite(run / LAST / SETTINGS, lambda tree: tree["digests"].update(digest))
        rewrite(run / LAST / SETTINGS, lambda tree: tree["env"]["files"].update(model=name))
        with pytest.raises(wb.InputError, match=r"damaged: .*env\.files"):
            wb.load_policy(run)


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files and a cap on memory")
def test_a_checkpoint_beyond_the_limits_is_refused_in_little_memory(runs, tmp_path):
    saved = [shutil.copytree(runs / "puck" / LAST, tmp_path / str(each)) for each in range(4)]
    os.truncate(saved[0] / SETTINGS, 2**33)
    os.truncate(saved[1] / POLICY, 2**33)
    (saved[2] / SETTINGS).write_text('{"config": ' + "[" * 10**6)
    rewrite(saved[3] / SETTINGS, lambda tree: tree["config"].update(hidden=[8192] * 64))
    program = """
import sys, worldbatch as wb
for path in sys.argv[1:]:
    try:
        wb.load_policy(path)
    except wb.InputError as error:
        print(error)
"""
    causes = "33,554,432 can be read", "has 8,589,934,592 bytes", "recursion", "8192] here"
    done = run_capped(program, *saved, loads_torch=True)
    lines = done.stdout.splitlines()
    assert len(lines) == 4, done.stderr
    assert [line for cause, line in zip(causes, lines, strict=True) if cause not in line] == []
