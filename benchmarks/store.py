"""Measures the figures of docs/datasets.md: python benchmarks/store.py SCENES FOLDER [COUNT]

FOLDER gets a store of COUNT copies of the scenes, by default 100,000, which is kept for next time.
"""

import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from worldbatch.drive import DriveEnv, convert, load_scenes
from worldbatch.drive.store import is_store
from worldbatch.drive.store.packing import pack
from worldbatch.drive.store.writing import Writer
from worldbatch.evaluate import measure_speed

ROUNDS, SECONDS = 15, 1.5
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


def streaming(source: str, folder: Path, **options: Any) -> None:
    """Take turns with an env that holds the same scenes, and whose worlds keep theirs."""
    held = DriveEnv(scenes=source, **USUAL | options)
    start = time.perf_counter()
    streamed = DriveEnv(scenes=folder, **USUAL | options)
    opened = time.perf_counter() - start
    streamed.reset()
    ratios, before = [], psutil.Process().memory_info().rss
    for _ in range(ROUNDS):
        one, other = (measure_speed(env, SECONDS).steps_per_second for env in (held, streamed))
        ratios.append(one / other)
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
    for options in {}, {"threads": 2}, {"safety_margin": 0.3}:
        streaming(source, Path(folder), **options)


if __name__ == "__main__":
    main(*sys.argv[1:])
