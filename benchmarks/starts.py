"""The time from starting Python to a step, on an empty kernel cache and on a full one."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figure import RELEASE, Figure, Inputs, seconds, variables_for

ROUNDS = 3


def figures(inputs: Inputs) -> Iterator[Figure]:
    checkouts = [None, inputs.checkout] if inputs.checkout else [None]
    for task in "drive", "legged", "pack":
        rounds = [[start_twice(task, each) for each in checkouts] for _ in range(ROUNDS)]
        first, later = map(statistics.median, zip(*(each[0] for each in rounds), strict=True))
        beside = ""
        if inputs.checkout:
            ratio = statistics.median(ours[0] / theirs[0] for ours, theirs in rounds)
            beside = f"the first takes {ratio:.2f} times as long as in {RELEASE}"
        yield Figure(task, f"{first:.1f} s at first, then {later:.1f} s", beside)


def start_twice(task: str, checkout: Path | None) -> list[float]:
    program = f"""
import worldbatch as wb
from worldbatch.evaluate import RandomPolicy
env = wb.make({task!r})
env.step(RandomPolicy(env)(*env.reset()))
"""
    with tempfile.TemporaryDirectory() as cache:
        variables = variables_for(checkout) | {"WORLDBATCH_CACHE": cache}
        command = [sys.executable, "-c", program]
        return [
            seconds(lambda: subprocess.run(command, env=variables, check=True)) for _ in range(2)
        ]
