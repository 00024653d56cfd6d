"""The trainer's speed with each task's defaults, on every core.

As a program, it trains a task with the settings in some JSON, and prints its speed and memory.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import worldbatch as wb
from benchmarks.figure import RELEASE, Figure, Inputs, resident_bytes, spell, variables_for
from worldbatch.core import registry

MINUTES = 0.1
ROUNDS = 3


def figures(inputs: Inputs) -> Iterator[Figure]:
    for task in "drive", "legged", "pack":
        settings = dict(registry.task(task).training)
        settings |= settings.pop("env")
        cases: dict[str, tuple[Mapping[str, Any], Path | None]] = {
            "native": (settings, None),
            "the torch learner": (settings | {"learner": "torch"}, None),
        }
        if inputs.checkout:
            cases[RELEASE] = settings, inputs.checkout
        rounds = [{n: _run(task, *case) for n, case in cases.items()} for _ in range(ROUNDS)]
        rates, memories = zip(*(each["native"] for each in rounds), strict=True)
        ratios = (
            f"{statistics.median(r['native'][0] / r[name][0] for r in rounds):.1f} times {name}"
            for name in list(cases)[1:]
        )
        memory = statistics.median(memories) / 1e6
        value = f"{spell(statistics.median(rates))} samples/s in {memory:.0f} MB"
        yield Figure(task, value, ", ".join(ratios))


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


def _run(task: str, settings: Mapping[str, Any], checkout: Path | None) -> list[float]:
    """Measure in a fresh process, with this package or with that of another checkout."""
    command = [sys.executable, "-m", __spec__.name, task, json.dumps(settings)]
    printed = subprocess.check_output(command, env=variables_for(checkout))
    measured: list[float] = json.loads(printed)
    return measured


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], minutes=MINUTES, **json.loads(sys.argv[2]))))
