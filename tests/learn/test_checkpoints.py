import errno
import json
import os
import shutil
import signal

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import examples.new_family  # noqa: F401  (registers "puck")
import worldbatch as wb
from tests.learn import toys
from tests.learn.toys import read_log, score, train
from worldbatch.learn.trainer import Trainer

DRIVE = {"towns": 1, "num_envs": 64, "episode_length": 20, "steps": 3000}


def tensors(run):
    last = max(run.glob("checkpoints/*"))
    return load_file(last / "policy.safetensors") | load_file(last / "trainer.safetensors")


def untimed(run):
    return [{k: v for k, v in line.items() if "second" not in k} for line in read_log(run)]


def stop_at(iteration):
    return lambda line: line["iteration"] < iteration


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    train("puck", run, steps=1500, checkpoint_seconds=0)
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("drive", DRIVE | {"threads": 2, "shard_size": 16}),
        ("drive", DRIVE | {"threads": 2, "shard_size": 16, "learner": "torch"}),
        ("puck", {"steps": 3000, "recurrent": 8, "autoreset_mode": "same_step"}),
    ],
)
def test_a_run_that_was_stopped_and_resumed_equals_one_that_was_not(
    task, settings, tmp_path, caplog
):
    whole, halves = tmp_path / "whole", tmp_path / "halves"
    train(task, whole, **settings)
    train(task, halves, callback=stop_at(2), **settings)
    assert len(read_log(halves)) == 2
    wb.train(task, halves, resume=True, quiet=True)
    torch.testing.assert_close(tensors(halves), tensors(whole), rtol=0, atol=0)
    assert untimed(halves) == untimed(whole)
    assert "new episodes" not in caplog.text


def test_a_run_keeps_its_settings_when_defaults_change(tmp_path, monkeypatch):
    kind = wb.make("puck").options_type
    train("puck", tmp_path / "old", steps=1)
    path = tmp_path / "old/checkpoints/00000001/settings.json"
    settings = json.loads(path.read_text())
    del settings["env"]["options"]["episode_length"]
    path.write_text(json.dumps(settings))
    former = {"episode_length": 7, "seed": 5, "rewards": {"distance": -3.0}}
    monkeypatch.setattr(kind, "FORMER_DEFAULTS", (former, {"episode_length": 9}))

    resumed = wb.train("puck", tmp_path / "old", resume=True, steps=600, quiet=True)
    for policy in wb.load_policy(path), resumed:
        options = policy.make_env().options
        assert (options.episode_length, options.seed, options.rewards) == (7, 0, former["rewards"])
    options = train("puck", tmp_path / "new", steps=1).make_env().options
    assert (options.episode_length, options.rewards) == (1000, {})


def test_another_seed_gives_another_run(finished, tmp_path):
    train("puck", tmp_path, steps=1500, seed=1)
    assert not torch.equal(tensors(tmp_path)["head.weight"], tensors(finished)["head.weight"])


def test_resuming_after_a_kill_drops_what_came_after_the_last_checkpoint(run, finished):
    last = run / "checkpoints/00000003"
    (last / "settings.json").unlink()
    shutil.copytree(last, last.with_name(".00000007.partial"))
    last.rename(last.with_name(".00000003.partial"))
    with (run / "log.jsonl").open("a") as log:
        log.write('{"iteration": 4, "ste')
    assert wb.load_policy(run).manifest.progress.iteration == 2
    wb.train("puck", run, resume=True, quiet=True)
    assert untimed(run) == untimed(finished)
    assert [each.name for each in sorted(run.glob("checkpoints/*"))] == [
        f"{n:08}" for n in range(4)
    ]


def test_a_damaged_line_of_the_log_costs_no_other(run):
    lines = (run / "log.jsonl").read_bytes().splitlines(keepends=True)
    (run / "log.jsonl").write_bytes(b"".join([b"[]\n\0\0\n", *lines[1:]]))
    wb.train("puck", run, resume=True, quiet=True, steps=2000)
    *kept, added = (run / "log.jsonl").read_bytes().splitlines(keepends=True)[2:]
    assert (kept, json.loads(added)["iteration"]) == (lines[1:], 4)


def test_only_as_many_checkpoints_stay_as_were_asked_for(run):
    wb.train("puck", run, resume=True, quiet=True, steps=2500, kept_checkpoints=2)
    assert sorted(each.name for each in (run / "checkpoints").iterdir()) == ["00000004", "00000005"]


def test_one_command_starts_a_run_and_resumes_it(finished, tmp_path):
    for stop in 1, 99:
        train("puck", tmp_path, steps=1500, resume="auto", callback=stop_at(stop))
    assert untimed(tmp_path) == untimed(finished)


def test_a_checkpoint_that_comes_while_a_run_starts_up_is_not_rewound(run, finished, monkeypatch):
    def overtaken(trainer, saved):
        restore(trainer, saved)
        (run / "aside").rename(run / "checkpoints/00000003")

    (run / "checkpoints/00000003").rename(run / "aside")
    restore = Trainer.restore
    monkeypatch.setattr(Trainer, "restore", overtaken)
    with pytest.raises(
        wb.InputError, match="00000003, but the one that was read is of iteration 2"
    ):
        wb.train("puck", run, resume=True, quiet=True)
    assert read_log(run) == read_log(finished)


def test_a_picture_that_cannot_be_replaced_ends_no_run(tmp_path, caplog):
    (tmp_path / "learning_curve.png").mkdir()
    assert train(toys.Quiz(), tmp_path, steps=1000).manifest.progress.iteration == 2
    assert "the learning curve was not redrawn" in caplog.text


def test_a_run_with_the_name_of_a_shipped_policy_is_pointed_out(run, monkeypatch, caplog):
    monkeypatch.chdir(run.rename(run.with_name("pack")).parent)
    assert [wb.load_policy(each).manifest.env.task for each in ("pack", "./pack")] == [
        "pack",
        "puck",
    ]
    assert caplog.text.count("write ./pack for the run here") == 1


def test_a_policy_is_saved_into_an_empty_folder_and_over_nothing(run, tmp_path):
    policy = wb.load_policy(run)
    (tmp_path / "empty").mkdir()
    policy.save(tmp_path / "empty")
    assert wb.load_policy(tmp_path / "empty").manifest.progress == policy.manifest.progress
    with pytest.raises(wb.InputError, match="not empty"):
        policy.save(run)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["empty", "run"]


def test_a_larger_budget_extends_a_finished_run(run, caplog):
    assert wb.train("puck", run, resume=True, quiet=True).manifest.progress.iteration == 3
    assert "the run has spent its budget" in caplog.text
    assert (
        wb.train("puck", run, resume=True, quiet=True, steps=2500).manifest.progress.iteration == 5
    )


def test_an_env_without_snapshots_resumes_with_new_episodes(tmp_path, caplog):
    train(toys.Quiz(), tmp_path, callback=stop_at(3))
    assert score(train(toys.Quiz(), tmp_path, resume=True), toys.Quiz()) > 0.9
    assert "new episodes" in caplog.text


def test_the_new_episodes_of_a_resumed_run_are_not_its_first_ones_again(tmp_path):
    first, second = toys.Quiz(), toys.Quiz()
    train(first, tmp_path, callback=stop_at(1))
    train(second, tmp_path, resume=True, callback=stop_at(2))
    assert first.steps == second.steps
    assert (first.answer != second.answer).any()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"gamma": 0.5}, "gamma was 0.99 .* cannot be 0.5"),
        ({"episode_length": 7}, "episode_length was 1000 in training and is 7"),
        ({"num_envs": 7}, "num_envs was 64 .* 7"),
    ],
)
def test_resuming_refuses_other_settings(run, change, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.train("puck", run, resume=True, **change)


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_and_then_exits(number, error, tmp_path):
    def interrupt(line):
        if line["iteration"] == 2:
            signal.raise_signal(number)

    handler = signal.getsignal(number)
    with pytest.raises(error):
        train(toys.Quiz(), tmp_path, callback=interrupt)
    assert wb.load_policy(tmp_path).manifest.progress.iteration == 2
    assert signal.getsignal(number) == handler


def test_a_run_never_overwrites_another(run, tmp_path):
    before = read_log(run)
    with pytest.raises(wb.InputError, match="holds a run already"):
        train("puck", run)
    assert read_log(run) == before

    def intrude(_):
        train("puck", tmp_path / "busy", resume=True)

    with pytest.raises(wb.InputError, match="in use by another run"):
        train("puck", tmp_path / "busy", callback=intrude)


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(run, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = tensors(run)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(wb.InputError, match=r"No space left.*the last checkpoint is .*00000003"):
        wb.train("puck", run, resume=True, quiet=True, steps=2000)
    assert len(list(run.glob("checkpoints/*"))) == 4
    torch.testing.assert_close(tensors(run), before)


def test_a_disk_that_fills_during_a_run_ends_it_with_one_error(tmp_path):
    resource = pytest.importorskip("resource", reason="Windows cannot limit the size of files")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(line):
        if line["iteration"] == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))

    try:
        with pytest.raises(wb.InputError, match=r"too large; the last checkpoint is .*00000001"):
            train("puck", tmp_path, steps=1500, checkpoint_seconds=0, callback=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    wb.train("puck", tmp_path, resume=True, quiet=True)
    assert [line["iteration"] for line in read_log(tmp_path)] == [1, 2, 3]


def test_fine_tuning_starts_from_the_weights_with_a_fresh_budget(tmp_path):
    train(toys.Slots(slots=3), tmp_path / "first", hidden=(24,))
    settings = {"init_from": tmp_path / "first", "steps": 1, "quiet": True}
    wb.train(toys.Slots(slots=9), tmp_path / "second", **settings)
    (line,) = read_log(tmp_path / "second")
    assert line["episode_return"] > 0.9
    with pytest.raises(wb.InputError, match=r"hidden was \(24,\) .* cannot be \(8,\)"):
        wb.train(toys.Slots(), tmp_path / "third", hidden=(8,), **settings)
    with pytest.raises(wb.InputError, match=r"parts were \['things'\] and are \['cue'\]"):
        wb.train(toys.Quiz(), tmp_path / "third", **settings)


def flip_a_bit(content):
    return content[:-1] + bytes([content[-1] ^ 1])


def changed(**entries):
    return lambda content: json.dumps(json.loads(content) | entries).encode()


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("policy.safetensors", flip_a_bit, "policy.safetensors is damaged"),
        ("policy.safetensors", lambda content: content[:99], "policy.safetensors is damaged"),
        ("settings.json", lambda content: content[:99], "settings.json is damaged"),
        ("settings.json", lambda _: b'{"lr": 1}', "not a worldbatch checkpoint"),
        ("settings.json", changed(version=2, env=None), "version 2, .* reads up to 1"),
        ("settings.json", changed(env={"task": "puck"}), "damaged: .*actions"),
        ("settings.json", changed(config={"hiden": [8]}), "settings.json: unknown .*hiden"),
        ("settings.json", changed(config={"hidden": [8]}), r"float32 \[32\] there, .* \[8\] here"),
        ("settings.json", lambda _: b"", "without .*00000003 the run is back at the checkpoint"),
    ],
)
def test_a_damaged_or_newer_checkpoint_is_named(run, file, damage, cause):
    path = run / "checkpoints/00000003" / file
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(wb.InputError, match=cause):
        wb.load_policy(run)


def test_a_pickle_or_an_empty_folder_is_no_checkpoint(run, tmp_path):
    torch.save({}, run / "model.pt")
    for path in run / "model.pt", tmp_path:
        with pytest.raises(wb.InputError, match="is not a worldbatch checkpoint"):
            wb.load_policy(path)


def test_a_policy_opens_from_any_path_into_its_run(run):
    paths = "", "checkpoints", "checkpoints/00000001", "checkpoints/00000002/policy.safetensors"
    assert [wb.load_policy(run / path).manifest.progress.iteration for path in paths] == [
        3,
        3,
        1,
        2,
    ]


def test_tensorboard_and_the_picture_show_the_run(finished):
    events = EventAccumulator(str(finished)).Reload().Scalars("entropy")
    last = read_log(finished)[-1]
    assert (events[-1].step, events[-1].value) == (last["steps"], pytest.approx(last["entropy"]))
    picture = Image.open(finished / "learning_curve.png").convert("RGB")
    assert (0x25, 0x63, 0xEB) in dict(map(reversed, picture.getcolors(2**24)))


def test_frequent_checkpoints_do_not_each_redraw_the_picture(tmp_path):
    picture, seen = tmp_path / "learning_curve.png", []
    settings = {"steps": 1500, "checkpoint_seconds": 0}
    train(toys.Quiz(), tmp_path, callback=lambda _: seen.append(picture.exists()), **settings)
    assert (seen, picture.exists()) == ([False] * 3, True)


def test_tensorboard_forgets_what_a_killed_run_logged_after_its_last_checkpoint(run):
    shutil.rmtree(run / "checkpoints/00000003")
    wb.train("puck", run, resume=True, quiet=True)
    events = EventAccumulator(str(run)).Reload().Scalars("iteration")
    assert [event.value for event in events].count(3) == 1
