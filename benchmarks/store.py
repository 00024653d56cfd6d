"""The speed of conversion and of loading a map, and what streaming a store costs."""

import functools
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.drive import USUAL
from benchmarks.figure import Figure, Inputs, Rounds, seconds
from worldbatch.drive import DriveEnv, Scene, convert, load_scenes
from worldbatch.drive.prepare import prepare
from worldbatch.drive.store.format import STORED_OPTIONS
from worldbatch.drive.store.writer import Writer, pack

ROUNDS = 15
EPISODES = 10
CACHED = 2000  # scenes, few enough to stay in the system's cache


def figures(inputs: Inputs) -> Iterator[Figure]:
    if inputs.record:
        yield conversion(inputs.record)
    yield from map(loading, inputs.maps)
    with tempfile.TemporaryDirectory() as folder:
        write_copies(inputs.load_scenes(), Path(folder), inputs.stored_scenes)
        make = functools.partial(seconds, lambda: DriveEnv(scenes=folder, **USUAL))
        made = Rounds({"make": make}, 3).median("make")
        planned = DriveEnv.plan(scenes=folder, **USUAL).total_bytes
        name = f"{inputs.stored_scenes:,} scenes"
        yield Figure(f"an env on a store of {name}", f"{made:.2f} s", f"{planned / 1e6:.0f} MB")
        yield streaming(f"streaming {name}", folder)
        yield streaming(f"streaming {CACHED:,} scenes", folder, max_scenes=CACHED)
        yield streaming(
            "the same, with `safety_margin`", folder, max_scenes=CACHED, safety_margin=0.3
        )


def conversion(source: str) -> Figure:
    rates = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            done = convert(source, folder)
            rates.append(done.scenes / (time.perf_counter() - start))
    size = f"{done.nbytes / done.scenes / 1e3:.0f} kB a scene"
    return Figure("converting a Waymo record", f"{statistics.median(rates):.0f} scenes/s", size)


def loading(path: Path) -> Figure:
    """Time reading a map and preparing it for stepping, in CPU seconds."""

    def cpu_seconds() -> float:
        start = time.process_time()
        prepare(load_scenes(path)[0], STORED_OPTIONS)
        return time.process_time() - start

    return Figure(
        f"loading {path.name}", f"{Rounds({'load': cpu_seconds}, 3).median('load'):.2f} s"
    )


def write_copies(scenes: list[Scene], folder: Path, count: int) -> None:
    records = itertools.cycle([pack(scene) for scene in scenes])
    with Writer(folder) as writer:
        for number, (row, record) in enumerate(itertools.islice(records, count)):
            writer.add(row, record, source=number, stamp=0)
        writer.finish()


def streaming(name: str, folder: str, **options: Any) -> Figure:
    """Take turns with an env whose worlds keep the scenes that the streamed ones start on."""
    with DriveEnv(scenes=folder, **USUAL | options) as streamed:
        streamed.reset(seed=time.time_ns())  # so that no scene is cached from another case
        agents = streamed.agents()
        shown = agents.scene[np.unique(agents.world, return_index=True)[1]]
        with DriveEnv(scenes=[streamed.scenes[each] for each in shown], **USUAL | options) as held:
            held.reset()
            cases = {"held": lambda: rate(held), "streamed": lambda: rate(streamed)}
            rounds = Rounds(cases, ROUNDS)
    return Figure(name, f"{rounds.ratio('held', 'streamed') - 1:.0%} more time a step")


def rate(env: DriveEnv) -> float:
    """Return agent-steps a second over whole episodes, and let the env's thread catch up."""
    actions = [env.action_space.sample() for _ in range((env.options.episode_length or 0) + 1)]
    active = 0
    start = time.perf_counter()
    for action in actions * EPISODES:
        active += int(np.count_nonzero(env.step(action)[4]["active"]))
    spent = time.perf_counter() - start
    time.sleep(0.05)
    return float(active / spent)
