"""Measures the figures of docs/reference/datasets.md: python benchmarks/store.py SCENES FOLDER [COUNT]

FOLDER gets a store of COUNT copies of the scenes, by default 100,000, which is kept for next time.
"""

import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from worldbatch.drive import DriveEnv, convert, load_scenes
from worldbatch.drive.store import is_store
from worldbatch.drive.store.packing import pack
from worldbatch.drive.store.writing import Writer

ROUNDS, EPISODES = 15, 10
CACHED = 2000  # scenes, few enough to stay in the system's cache
USUAL: dict[str, Any] = {"num_envs": 1034, "threads": 1, "copy": False, "on_infraction": "ignore"}


def conversion(source: str) -> None:
    rates = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            done = convert(source, folder)
            rates.append(done.scenes / (time.perf_counter() - start))
    size = done.nbytes / done.scenes / 1e3
    print(f"conversion: {statistics.median(rates):.1f} scenes/s on a core, {size:.0f} kB each")


def write_copies(source: str, folder: Path, count: int) -> None:
    records = itertools.cycle([pack(scene) for scene in load_scenes(source)])
    with Writer(folder) as writer:
        for number, (row, record) in enumerate(itertools.islice(records, count)):
            writer.add(row, record, source=number, stamp=0)
        writer.finish()


def rate(env: DriveEnv) -> float:
    """Return agent-steps a second over whole episodes, and let the env's thread catch up."""
    actions = [env.action_space.sample() for _ in range(env.options.episode_length + 1)]
    active, start = 0, time.perf_counter()
    for action in actions * EPISODES:
        active += int(np.count_nonzero(env.step(action)[4]["active"]))
    seconds = time.perf_counter() - start
    time.sleep(0.05)
    return float(active / seconds)


def streaming(folder: Path, **options: Any) -> None:
    """Take turns with an env of as many worlds, each of which keeps one scene of the store."""
    start = time.perf_counter()
    streamed = DriveEnv(scenes=folder, **USUAL | options)
    opened = time.perf_counter() - start
    held = DriveEnv(scenes=folder, **USUAL | options | {"max_scenes": streamed.num_worlds})
    held.reset()
    streamed.reset(seed=time.time_ns())  # so that no scene is in the system's cache from last time
    before = psutil.Process().memory_info().rss
    ratios = [rate(held) / rate(streamed) for _ in range(ROUNDS)]
    grown = (psutil.Process().memory_info().rss - before) / 1e6
    print(
        f"{len(streamed.scenes)} scenes, {options}: made in {opened:.2f} s, "
        f"{streamed.memory.total_bytes / 1e6:.0f} MB planned, grew by {grown:.0f} MB; "
        f"streaming costs {statistics.median(ratios) - 1:.1%}"
    )


def main(source: str, folder: str, count: str = "100000") -> None:
    conversion(source)
    if not is_store(Path(folder)):
        write_copies(source, Path(folder), int(count))
    for scenes in {}, {"max_scenes": CACHED}:
        for options in {}, {"threads": 2}, {"safety_margin": 0.3}:
            streaming(Path(folder), **scenes | options)


if __name__ == "__main__":
    main(*sys.argv[1:])
