"""The speed of video, and the size of a replay, of driving scenes."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import Figure, Inputs
from worldbatch.cli.recording import recording
from worldbatch.drive import DriveEnv, DriveOptions, Scene
from worldbatch.evaluate import RandomPolicy

MOST_SCENES = 8
FRAMES = 91


def figures(inputs: Inputs) -> Iterator[Figure]:
    rates = []
    sizes = []
    with tempfile.TemporaryDirectory() as folder:
        video = f"{folder}/clip.mp4"
        html = f"{folder}/replay.html"
        for scene in inputs.load_scenes()[:MOST_SCENES]:
            rates.append(FRAMES / seconds_to_film(scene, video=video))
            seconds_to_film(scene, html=html)
            sizes.append(Path(html).stat().st_size)
    yield Figure("video at 1280 x 720, two cores", f"{statistics.median(rates):.0f} frames/s")
    yield Figure("the largest replay of 91 steps", f"{max(sizes) / 1e6:.1f} MB")


def seconds_to_film(scene: Scene, video: str | None = None, html: str | None = None) -> float:
    """Random actions leave the most marks of infractions. The streets are drawn inside the time."""
    with DriveEnv(scenes=scene, on_goal="ignore", **DriveOptions.FOR_EVALUATION) as env:
        policy = RandomPolicy(env)
        (obs, info) = env.reset()
        env.render()
        start = time.perf_counter()
        with recording(video, html) as clip:
            assert clip is not None
            for _ in range(FRAMES):
                clip.record(env, 0)
                obs, *_, info = env.step(policy(obs, info))
        return time.perf_counter() - start
