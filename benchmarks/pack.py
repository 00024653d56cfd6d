"""Packing's speed and memory, and the planner's time for a box."""

import functools
import shlex
import statistics
import time
from collections.abc import Iterator
from typing import Any

import worldbatch as wb
from benchmarks.figure import (
    RELEASE,
    Figure,
    Inputs,
    Rounds,
    printed_number,
    speed_in,
    speed_of,
    spell,
)
from worldbatch.pack import PackEnv, Packer

ROUNDS = 5
SECONDS = 0.3
SEQUENCES = 16
USUAL: dict[str, Any] = {"items": "cut2", "num_envs": 1024, "threads": 1, "copy": False}
BARE = {"placement_slots": 0}
# Items grow with the floor, so that an episode is as long.
LARGE = {"bin": (100, 100, 10), "min_item": (20, 20, 2), "max_item": (50, 50, 5)}
CASES: dict[str, dict[str, Any]] = {
    "RS": BARE | {"items": "rs"},
    "CUT-2": BARE,
    "CUT-2, rotation": BARE | {"rotation": True},
    "CUT-2, 32 candidates": {"placement_slots": 32},
    "CUT-2, a floor of 100 x 100": BARE | LARGE,
}


def figures(inputs: Inputs) -> Iterator[Figure]:
    for name, options in CASES.items():
        yield speed(name, USUAL | options, inputs)
    times = [
        1e3 * seconds_for_a_box(items, rotation)
        for items in ("rs", "cut1", "cut2")
        for rotation in (False, True)
    ]
    yield Figure(
        "`Packer`, over the six settings", f"{min(times):.1f} to {max(times):.1f} ms a box"
    )


def speed(name: str, options: dict[str, Any], inputs: Inputs) -> Figure:
    with wb.make("pack", **options) as env:
        cases = {name: functools.partial(speed_of, env, SECONDS)}
        if inputs.bpp and name == "CUT-2":
            cases["Online-3D-BPP-DRL"] = functools.partial(printed_number, *shlex.split(inputs.bpp))
        if inputs.checkout and name in ("CUT-2", "CUT-2, 32 candidates"):
            cases[RELEASE] = functools.partial(speed_in, inputs.checkout, "pack", options, SECONDS)
        rounds = Rounds(cases, ROUNDS)
        size = f"{env.memory.total_bytes / env.num_envs / 1e3:.1f} kB a world"
    value = f"{spell(rounds.median(name))} steps/s, {size}"
    return Figure(name, value, rounds.beside(name, list(cases)[1:]))


def seconds_for_a_box(items: str, rotation: bool) -> float:
    env = PackEnv(items=items, num_envs=SEQUENCES, preview=64, placement_slots=0)
    env.reset(seed=1)
    planner = Packer(items=items, rotation=rotation)
    spent = []
    planner.place((2, 2, 2))  # loads the kernels
    for sizes in env.items():
        planner.reset()
        for size in sizes[sizes[:, 0] > 0]:
            start = time.perf_counter()
            placement = planner.place(size)
            spent.append(time.perf_counter() - start)
            if placement is None:
                break
    return statistics.mean(spent)
