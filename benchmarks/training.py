"""The trainer's speed with each task's defaults, on every core."""

import statistics
import tempfile
from collections.abc import Iterator
from typing import Any

import worldbatch as wb
from benchmarks.figure import Figure, Inputs, in_fresh_process, resident_bytes, spell

MINUTES = 0.3


def figures(inputs: Inputs) -> Iterator[Figure]:
    for task in "drive", "legged", "pack":
        yield in_fresh_process(figure, task)


def figure(task: str) -> Figure:
    rate, memory = measure(task, minutes=MINUTES)
    return Figure(task, f"{spell(rate)} samples/s", f"{memory / 1e6:.0f} MB for the process")


def measure(task: str, **settings: Any) -> tuple[float, int]:
    """Return the median iteration's samples a second, and the most memory held after any."""
    seen: list[tuple[float, int]] = []
    with tempfile.TemporaryDirectory() as folder:
        wb.train(
            task,
            folder,
            callback=lambda line: seen.append((line["samples_per_second"], resident_bytes())),
            quiet=True,
            **settings,
        )
    return statistics.median(rate for rate, _ in seen), max(memory for _, memory in seen)
