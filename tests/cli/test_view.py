import functools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
from imageio_ffmpeg import read_frames
from playwright.sync_api import expect

import worldbatch as wb
from tests.drive.scene_files import make_document, make_object, write_scene
from tests.view import chromium
from worldbatch import view
from worldbatch.cli import main
from worldbatch.cli import view as view_command
from worldbatch.cli.recording import recording
from worldbatch.drive import DriveEnv, drawing
from worldbatch.drive.drawing import observation
from worldbatch.evaluate import evaluate
from worldbatch.learn import checkpoint

MARKUP = "&lt;" if sys.platform == "win32" else "<b>"  # which a file's name can hold
SMALL = {"towns": 1, "num_envs": 32, "batch_size": 64, "hidden": [16], "threads": 1, "quiet": True}


@pytest.fixture
def run(tmp_path):
    wb.train("drive", tmp_path / f"{MARKUP}run", steps=1, **SMALL)
    return tmp_path / f"{MARKUP}run"


def note_of(run):
    return f"{run} after {wb.load_policy(run).manifest.progress.steps:,} steps"


def train_on(run):
    before = note_of(run)
    wb.train("drive", run, resume=True, steps=1000, quiet=True)
    assert note_of(run) != before


def test_the_viewer_follows_the_run_past_a_damaged_checkpoint(run, monkeypatch, capsys, caplog):
    expected, notes, captions, show = [note_of(run)] * 4, [], [], view.Viewer.show

    def watch(viewer, frames, fps, note):
        show(viewer, frames, None, note)
        notes.append(note)
        captions.append(frames.picture(0).caption.split()[:2])
        if len(notes) == 1:
            damaged = shutil.copytree(checkpoint.latest(run), checkpoint.numbered(run, 99))
            (damaged / checkpoint.POLICY).write_bytes(b"cut")
        elif len(notes) == 4:
            shutil.rmtree(checkpoint.numbered(run, 99))
            train_on(run)
            expected.extend([note_of(run)] * 5)
        elif len(notes) == 9:
            raise KeyboardInterrupt

    monkeypatch.setattr(view.Viewer, "show", watch)
    monkeypatch.setattr(view_command, "POLL_SECONDS", 0)
    flags = ["--port", "0", "--json", "--towns", "2", "--episode-length", "2"]
    assert main(["view", str(run), *flags]) == 130
    assert [note.partition("; ")[0] for note in notes] == expected
    assert ["passing over checkpoint 00000099" in note for note in notes[::2]] == [0, 1, 0, 0, 0]
    assert caplog.text.count("passing over a checkpoint") == 1
    assert [clock for _, clock in captions] == ["0.0", "0.1", "0.2"] * 3
    assert len({scene for scene, _ in captions}) == 3
    port = int(json.loads(capsys.readouterr().out)["url"].rpartition(":")[2])
    socket.create_server(("127.0.0.1", port)).close()


def test_the_viewer_waits_for_a_robots_run_and_outlives_its_first_checkpoint(tmp_path, monkeypatch):
    run, notes = tmp_path / "run", []
    small = {"num_envs": 16, "batch_size": 64, "minibatch_size": 32, "threads": 1, "quiet": True}

    def watch(viewer, frames, fps, note):
        notes.append(note)
        if len(notes) == 1:
            starting.join()
            first = checkpoint.latest(run)
            wb.train("legged", run, resume=True, steps=200, kept_checkpoints=1, quiet=True)
            assert not first.exists()
        elif len(notes) == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr(view.Viewer, "show", watch)
    monkeypatch.setattr(view_command, "POLL_SECONDS", 0)
    starting = threading.Timer(1, wb.train, ("legged", run), {"steps": 1, **small})
    starting.start()
    assert main(["view", str(run), "--port", "0", "--episode-length", "2"]) == 130
    assert notes[-1] == note_of(run) != notes[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "name a run's folder"),
        ("nowhere", "nowhere: no such checkpoint"),
        ("pack --port {port}", "cannot serve on port {port}"),
        ("pack --port 70000", "port=70000"),
        ("pack --speed 0", "speed=0"),
        ("pack --speed nan", "speed=nan"),
        ("pack --num-envs 4", "one world at a time"),
    ],
)
def test_bad_input_gets_one_line(capsys, monkeypatch, arguments, cause):
    monkeypatch.setattr(view_command, "START_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert main(["view", *arguments.format(port=port).split()]) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert cause.format(port=port) in printed.err


def covering(colours):
    """Return what counts the pixels in the hue of each colour, which the page's light dims."""

    def count(pixels):
        pixels = pixels[:-50, :, :3]  # above the bar
        tints = pixels - pixels.min(axis=2, keepdims=True)
        tints = tints[tints.max(axis=2) > 70]
        hues = tints / tints.max(axis=1, keepdims=True)
        wanted = [(np.array(colour) - min(colour)) / np.ptp(colour) for colour in colours]
        return [int((np.abs(hues - hue).max(axis=1) < 0.1).sum()) for hue in wanted]

    return count


@pytest.mark.slow
@chromium.needs_chromium
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_a_browser_sees_the_run_move_on(run):
    command = [sys.executable, "-m", "worldbatch", "view", str(run), "--port", "0", "--json"]
    # A suite that runs in the background ignores SIGINT, and its children would inherit that.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [*command, "--speed", "0.1"], stdout=subprocess.PIPE, preexec_fn=heed
    ) as server:
        try:
            with chromium.opened(json.loads(server.stdout.readline())["url"], (900, 500)) as page:
                note = page.locator("textarea:visible").first
                expect(note).to_have_value(note_of(run), timeout=300_000)
                chromium.wait_until(page, all, covering([drawing.CONTROLLED[2]]))
                caption = page.locator("textarea:visible").last
                expect(caption).to_have_value(re.compile(r"^town.* s\b"))
                page.get_by_text("legend", exact=True).click()
                expect(page.get_by_text("Controlled car")).to_be_visible(timeout=60_000)
                train_on(run)
                expect(note).to_have_value(note_of(run), timeout=300_000)
                server.send_signal(signal.SIGINT)
                assert server.wait(timeout=120) == 130
        finally:
            server.kill()


@pytest.mark.slow
@chromium.needs_chromium
def test_a_driving_replay_shows_an_observation_and_keeps_infractions(tmp_path):
    cars = [make_object((0.0, -2.0), id=7), make_object((20.0, -2.0), speed=1.0, id=9)]
    scene, file = write_scene(tmp_path / f"{MARKUP}.json", make_document(cars)), tmp_path / "a.html"
    flags = ["--policy", "log", "--observer", "9", "--episode-length", "40"]
    assert main(["eval", "drive", "--scenes", str(scene), "--html", str(file), *flags]) == 0
    find = covering([drawing.CONTROLLED[0], observation.SEEN_EDGE, drawing.COLLIDED])
    with chromium.opened(file.as_uri(), (1180, 640)) as page:
        assert page.title() == "drive, policy log, world 0"
        assert {"Collided here", "Road edge that it observes"} < {
            *page.locator("#legend li").all_inner_texts()
        }
        chromium.scrub(page, 0.95)  # long after the crash
        chromium.wait_until(page, lambda counts: min(counts) > 10, find)
        chromium.scrub(page, 0.1)
        chromium.wait_until(page, lambda counts: min(counts[:2]) > 10 and not counts[2], find)


@pytest.mark.slow
@chromium.needs_chromium
@pytest.mark.parametrize("task", ["pack", "legged"])
def test_the_replay_of_another_task_moves_when_it_is_scrubbed(tmp_path, task):
    flags = ["--policy", "shipped", "--num-envs", "1", "--episode-length", "30"]
    assert main(["eval", task, *flags, "--html", str(tmp_path / "a.html")]) == 0
    with chromium.opened((tmp_path / "a.html").as_uri()) as page:

        def world(pixels):
            return pixels[:-50]  # above the bar

        chromium.scrub(page, 0.95)
        late = chromium.wait_until(page, lambda seen: seen.std(axis=(0, 1)).min() > 15, world)
        chromium.scrub(page, 0.1)
        chromium.wait_until(page, lambda seen: (np.abs(seen - late) > 30).mean() > 0.002, world)


def test_the_replay_of_a_crowded_scene_takes_under_5_mb(data, tmp_path):
    scene = data / "drive/examples/tfrecord-00000-of-01000_402.json"
    assert main(["eval", "drive", "--scenes", str(scene), "--html", str(tmp_path / "a.html")]) == 0
    assert (tmp_path / "a.html").stat().st_size < 5e6


def test_one_command_films_a_chosen_world_of_a_run_with_no_display_or_gl(run, tmp_path):
    program = """
import sys
from worldbatch.cli import main
for world in "01":
    flags = f"--towns 2 --episode-length 2 --world {world} --video {world}.mp4"
    assert main(["eval", "drive", "--policy", sys.argv[1], *flags.split()]) == 0
assert not {"OpenGL", "glfw", "pygame", "tkinter"} & sys.modules.keys()
"""
    headless = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    subprocess.run([sys.executable, "-c", program, run], cwd=tmp_path, env=headless, check=True)
    first, second = (list(read_frames(str(tmp_path / f"{world}.mp4")))[1:] for world in "01")
    assert len(first) == len(second) == 3
    assert first[0] != second[0]


def test_the_policy_that_training_returns_is_scored_and_filmed_alike_from_observations(tmp_path):
    policy, seen = wb.train("drive", tmp_path, steps=1, **SMALL), []

    def policy_for(env):
        policy.attach(env)
        return lambda obs, info: seen.append(obs.copy()) or policy(obs, info)

    options = policy.env_options(episode_length=4)
    evaluate(DriveEnv, options, policy_for)
    with recording(str(tmp_path / "a.mp4")) as clip:
        evaluate(DriveEnv, options, policy_for, clip=clip)
    assert len(list(read_frames(str(tmp_path / "a.mp4")))[1:]) == 5
    np.testing.assert_array_equal(seen[:4], seen[4:])
