"""What a second thread adds to each family's speed."""

import functools
from collections.abc import Iterator
from typing import Any

import worldbatch as wb
from benchmarks.drive import PLAIN, USUAL
from benchmarks.figure import Figure, Inputs, Rounds, speed_of, spell

ROUNDS = 9
SECONDS = 0.3


def figures(inputs: Inputs) -> Iterator[Figure]:
    scenes = {"scenes": inputs.load_scenes()}
    cases: dict[str, tuple[str, dict[str, Any]]] = {
        "drive": ("drive", USUAL | scenes),
        "drive, plain": ("drive", PLAIN | scenes),
        "selfplay": ("selfplay", {"num_envs": 1200}),
        "legged": ("legged", {"num_envs": 256}),
        "Ant-v5": ("Ant-v5", {"num_envs": 256}),
        "pack": ("pack", {"num_envs": 1024}),
    }
    for name, (task, options) in cases.items():
        envs = {
            label: wb.make(task, **options | {"threads": threads, "copy": False})
            for label, threads in (("one", 1), ("two", 2))
        }
        rates = {label: functools.partial(speed_of, env, SECONDS) for label, env in envs.items()}
        rounds = Rounds(rates, ROUNDS)
        beside = f"{rounds.ratio('two', 'one'):.2f} times one thread"
        yield Figure(name, f"{spell(rounds.median('two'))} steps/s", beside)
