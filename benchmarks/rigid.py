"""The rigid-body engine beside MuJoCo, and what the legged task adds to it."""

import functools
import importlib.util
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import worldbatch as wb
from benchmarks.figure import (
    Figure,
    Inputs,
    Rounds,
    in_fresh_process,
    resident_bytes,
    seconds,
    spell,
)
from worldbatch.rigid import Simulation
from worldbatch.rigid.io.source import unpack
from worldbatch.rigid.speed import compare, scattered
from worldbatch.rigid.task.env import MODEL_FILE

WORLDS = 256
MANY_WORLDS = 4096
ROUNDS = 5
STEPS = 100
WARP_STEPS = 10
MOST_WARP_MISS = 1e-3  # m/s; without its contacts a robot would miss by 0.2
MUSCLE_MODELS = ("myohand_r", "myoarm_r", "myolegs", "myofullbody")


def figures(inputs: Inputs) -> Iterator[Figure]:
    models = {f"{path.parent.name}/{path.name}": path for path in inputs.robots}
    chosen: dict[str, Any] = models or {"the built-in robot": own_model()}
    for name, model in chosen.items():
        yield beside_mujoco(name, model, WORLDS)
    name, model = list(chosen.items())[-1]
    yield beside_mujoco(f"{name}, one world", model, 1)
    if inputs.warp and inputs.robots:
        yield in_fresh_process(beside_warp, name, model, inputs.warp)
    yield in_fresh_process(memory, *next(iter(chosen.items())))
    if importlib.util.find_spec("myo_sim"):
        for name in MUSCLE_MODELS:
            model = importlib.import_module("myo_sim").load_model(name)
            yield beside_mujoco(name, model, WORLDS // 4)
    yield task_speed()


def own_model() -> Any:
    with wb.load_policy("legged").make_env(num_envs=1) as env:
        return unpack(env.deployment()[1][MODEL_FILE])


def beside_mujoco(name: str, model: Any, worlds: int) -> Figure:
    with Simulation(model, worlds, threads=1) as simulation:
        found = compare(simulation, ROUNDS)
    beside = f"{found.ratio:.1f} times MuJoCo, which makes {spell(found.mujoco_steps_per_second)}"
    return Figure(name, f"{spell(found.steps_per_second)} steps/s", beside)


def beside_warp(name: str, model: Any, folder: Path) -> Figure:
    """In each round both take the same steps on one core, from the same settled worlds."""
    sys.path.append(str(folder))
    warp = importlib.import_module("warp")
    warp.config.log_level = warp.LOG_WARNING
    warp.set_device("cpu")
    mjw = importlib.import_module("mujoco_warp")
    simulation = Simulation(model, WORLDS, threads=1)
    simulation.reset(keyframe=0)
    simulation.qpos = scattered(simulation.model, simulation.qpos, np.random.default_rng(0))
    simulation.step(STEPS)
    settled = {field: np.array(getattr(simulation, field)) for field in ("qpos", "qvel", "ctrl")}
    theirs = mjw.put_model(simulation.model)
    data = mjw.make_data(simulation.model, nworld=WORLDS, nconmax=64, njmax=256)

    def our_rate() -> float:
        for field, values in settled.items():
            setattr(simulation, field, values)
        return WORLDS * WARP_STEPS / seconds(lambda: simulation.step(WARP_STEPS))

    def their_rate() -> float:
        for field, values in settled.items():
            getattr(data, field).assign(values)
        spent = sum(seconds(lambda: mjw.step(theirs, data)) for _ in range(WARP_STEPS))
        misses = np.abs(data.qvel.numpy()[:, :3] - simulation.qvel[:, :3]).max(axis=1)
        np.testing.assert_array_less(np.median(misses), MOST_WARP_MISS)
        return WORLDS * WARP_STEPS / spent

    rounds = Rounds({"ours": our_rate, "MuJoCo Warp": their_rate}, ROUNDS)
    beside = rounds.beside("ours", ["MuJoCo Warp"])
    return Figure(f"{name}, settled", f"{spell(rounds.median('ours'))} steps/s", beside)


def memory(name: str, model: Any) -> Figure:
    Simulation(model, WORLDS).step(2)  # compiles what a large batch needs
    before = resident_bytes()
    with Simulation(model, MANY_WORLDS) as simulation:
        simulation.step(STEPS)
        sizes = resident_bytes() - before, simulation.memory.total_bytes
    taken, planned = (f"{size / MANY_WORLDS / 1e3:.0f} kB" for size in sizes)
    return Figure(f"{name}, memory of a world", taken, f"{planned} planned")


def task_speed() -> Figure:
    """The shipped policy walks, and a `Simulation` repeats each step from the same state."""
    policy = wb.load_policy("legged", deterministic=True)
    rounds = []
    simulation = Simulation(own_model(), WORLDS, threads=1)
    with policy.make_env(num_envs=WORLDS, threads=1, copy=False, noise=1.0) as env:
        physics = functools.partial(simulation.step, env.deployment()[0]["substeps"])
        obs, info = env.reset()
        for _ in range(ROUNDS):
            spent = np.zeros(2)
            for _ in range(STEPS):
                simulation.qpos, simulation.qvel = env.read("qpos", "qvel")
                # Without copies, `obs` and `info` are the env's own buffers, and stay current.
                spent[0] += seconds(functools.partial(env.step, policy(obs, info)))
                simulation.ctrl = env.read("ctrl")[0]
                spent[1] += seconds(physics)
            rounds.append(spent)
    rate = statistics.median(WORLDS * STEPS / whole for whole, _ in rounds)
    extra = statistics.median(whole / alone - 1 for whole, alone in rounds)
    return Figure("the legged task", f"{spell(rate)} steps/s", f"{extra:.0%} over its physics")
