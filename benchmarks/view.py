"""Times video, and weighs the replay, of driving scenes: python benchmarks/view.py [SCENES]"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from worldbatch.cli.filming import filming
from worldbatch.drive import DriveEnv, DriveOptions, Scene, generate_towns, load_scenes
from worldbatch.evaluate import RandomPolicy

MOST_SCENES = 8
FRAMES = 91


def cpu_seconds() -> float:
    """Of this process and of ffmpeg, once that has ended."""
    return float(sum(psutil.Process().cpu_times()[:4]))


def film(scene: Scene, video: str | None = None, html: str | None = None) -> tuple[float, float]:
    """Return the seconds, and the CPU seconds, that `eval` takes for a file with every car in it.

    Random actions leave the most marks of infractions. The streets are drawn inside the time.
    """
    with DriveEnv(scenes=scene, on_goal="ignore", **DriveOptions.FOR_EVALUATION) as env:
        policy, (obs, info) = RandomPolicy(env), env.reset()
        env.render()
        start = time.perf_counter(), cpu_seconds()
        with filming(video, html) as clip:
            assert clip is not None
            for _ in range(FRAMES):
                clip.record(env, 0)
                obs, *_, info = env.step(policy(obs, info))
        return time.perf_counter() - start[0], cpu_seconds() - start[1]


def main(source: str | None = None) -> None:
    scenes = load_scenes(source, MOST_SCENES) if source else generate_towns(MOST_SCENES)
    print("| scene | objects | video, frames/s | for a CPU second | replay, MB | replay, s |")
    print("|---|---|---|---|---|---|")
    rates, sizes = [], []
    with tempfile.TemporaryDirectory() as folder:
        video, html = f"{folder}/clip.mp4", f"{folder}/replay.html"
        for scene in scenes:
            (seconds, cpu), (waited, _) = film(scene, video=video), film(scene, html=html)
            rates.append(FRAMES / seconds)
            sizes.append(Path(html).stat().st_size / 1e6)
            figures = f"{rates[-1]:.0f} | {FRAMES / cpu:.0f} | {sizes[-1]:.2f} | {waited:.1f}"
            print(f"| {scene.name} | {len(scene.id)} | {figures} |", flush=True)
    print(f"\nmedian {statistics.median(rates):.0f} frames/s; largest replay {max(sizes):.2f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
