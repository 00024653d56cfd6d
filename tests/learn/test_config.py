import contextlib
import math

import pytest
from hypothesis import given

import worldbatch as wb
from tests.fuzzing import damaged_bytes, run_capped
from tests.learn import toys
from tests.learn.toys import train
from worldbatch.drive import DriveOptions
from worldbatch.learn.checkpoint import SHIPPED
from worldbatch.learn.config import TRAIN_SETTINGS, merge_layers, read_config


def read(tmp_path, content):
    (tmp_path / "run.toml").write_bytes(content)
    return read_config(tmp_path / "run.toml", DriveOptions)


def test_arguments_override_the_file_and_that_the_tasks_defaults(tmp_path):
    (tmp_path / "run.toml").write_text(
        "minutes = 5\ngamma = 0.5\nclip = 0.1\n[env]\ntowns = 1\nrewards = {goal = 7, step = -1}"
    )
    settings = {"steps": 1, "clip": 0.3, "num_envs": 8, "batch_size": 64, "rewards": {"step": -2}}
    saved = wb.train("drive", tmp_path, config=tmp_path / "run.toml", **settings).manifest
    config, options = saved.config, saved.env.options
    assert [config[name] for name in ("minutes", "gamma", "clip", "epochs")] == [None, 0.5, 0.3, 1]
    assert (options["towns"], options["mirroring"]) == (1, 0.5)
    assert (options["rewards"]["goal"], options["rewards"]["step"]) == (7, -2)


def test_a_file_from_notepad_is_read(tmp_path):
    layer = read(tmp_path, b"\xef\xbb\xbfhidden = [8, 4]\r\njitter = 1\r\n")
    config, options = merge_layers(layer)
    assert (config.hidden, options) == ((8, 4), {"jitter": 1})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"learnig_rate = 1", "unknown setting 'learnig_rate'; did you mean 'learning_rate'"),
        (b"[env]\njiter = 1", "did you mean 'jitter'"),
        (b"[evn]\njitter = 1", "unknown setting 'evn'"),
        (b"gamma = 2", "gamma=2"),
        (b"gamma = nan", "gamma=nan"),
        (b"jitter = 'much'", "jitter='much'"),
        (b"steps = 5\nminutes = 1", "give one of them"),
        (b"seed = 1\n[env]\nseed = 2", "seed stands both above"),
        (b"gamma = 0,9", "line 1"),
        ("gamma = 0.9".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    with pytest.raises(wb.InputError, match=f"run.toml: .*{cause}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (toys.Quiz(), {"num_envs": 4}, "unknown setting 'num_envs'"),
        (toys.Quiz(), {"ignored_parts": ["cu"]}, "did you mean 'cue'"),
        (toys.Quiz(), {"ignored_parts": ["cue"]}, "no part of the observation is left"),
        (toys.Quiz(), {"resume": True}, "no run to resume"),
        (toys.Quiz(), {"callback": 3}, "callback must be a function"),
        (object(), {}, "expected a Gymnasium VectorEnv"),
        ("drive", {"towns": 1, "autoreset_mode": "disabled"}, "autoreset_mode='disabled'"),
    ],
)
def test_a_run_that_cannot_start_leaves_no_folder(env, settings, cause, tmp_path):
    with pytest.raises(wb.InputError, match=cause):
        train(env, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_rollout_too_large_for_memory_is_refused_and_planned(tmp_path):
    settings = {"towns": 1, "num_envs": 64, "batch_size": 64 * 10**9}
    with pytest.raises(wb.OutOfMemory, match=r"largest buffer is rollout\.obs"):
        train("drive", tmp_path, **settings)
    assert wb.plan("drive", train=True, **settings).total_bytes > 64 * 10**12


@pytest.mark.parametrize("name", TRAIN_SETTINGS)
def test_an_extreme_setting_trains_or_is_refused_by_name(name, tmp_path):
    is_list = isinstance(getattr(wb.TrainConfig, name), tuple)
    for place, value in enumerate([0, -1, math.nan, math.inf, 1e-320, 1e6, 2**62, 10**30]):
        settings = {"steps": None if name == "minutes" else 64, "batch_size": 64}
        settings |= {name: [value] if is_list else value, "callback": lambda _: False}
        try:
            policy = train(toys.Continuous(8), tmp_path / str(place), **settings)
        except (wb.InputError, wb.OutOfMemory) as error:
            refusal = str(error)
        else:
            refusal = None
            assert wb.load_policy(policy.path).manifest.progress.iteration == 1
        assert refusal is None or name in refusal or "rollout" in refusal


@pytest.mark.fuzz
@given(damaged_bytes((SHIPPED / "drive/recipe.toml").read_bytes()))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, content):
    with contextlib.suppress(wb.InputError):
        assert merge_layers(read(tmp_path_factory.getbasetemp(), content))[0].batch_size > 0


def test_a_file_beyond_the_limits_is_refused_in_little_memory(tmp_path):
    files = {
        "at most 1,048,576 bytes": "#" * 2**21,
        "lists or tables are nested too deeply": "hidden = " + "[" * 10**5,
        "... is nested too deeply": "a." * 10**5 + "a = 1",
        "Exceeds the limit": "seed = " + "9" * 10**5,
    }
    for place, text in enumerate(files.values()):
        (tmp_path / str(place)).write_text(text)
    program = """
import sys, worldbatch.learn.config as config
for path in sys.argv[1:]:
    try:
        config.read_config(path, None)
    except config.InputError as error:
        print(error)
"""
    lines = run_capped(program, *sorted(tmp_path.iterdir())).stdout.splitlines()
    assert [cause in line for cause, line in zip(files, lines, strict=True)] == [True] * 4
