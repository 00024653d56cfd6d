"""Gymnasium's MuJoCo tasks beside a bare `mujoco.batch`, which does only their physics."""

import functools
import importlib
import statistics
from collections.abc import Iterator

import numpy as np

import worldbatch as wb
from benchmarks.figure import Figure, Inputs, seconds, spell
from worldbatch.core import registry
from worldbatch.rigid import Task

WORLDS = 256
ROUNDS = 5
STEPS = 40


def figures(inputs: Inputs) -> Iterator[Figure]:
    for name in sorted(filter(registry.VERSION.search, registry.names())):
        with wb.make(
            name, num_envs=WORLDS, threads=1, copy=False, autoreset_mode="same_step"
        ) as env:
            assert isinstance(env, Task)
            spent = list(rounds(env))[1:]
        ours, theirs = (spell(WORLDS * STEPS / each) for each in np.median(spent, axis=0))
        ratio = statistics.median(theirs / ours for ours, theirs in spent)
        yield Figure(name, f"{ours} env steps/s", f"{ratio:.1f} times MuJoCo, which makes {theirs}")


def rounds(env: Task) -> Iterator[tuple[float, float]]:
    """Yield the seconds of both. MuJoCo repeats each step from the same state and controls."""
    batch = importlib.import_module("mujoco.batch").Batch(env.scene.mj, WORLDS, 1)
    physics = functools.partial(batch.step, nstep=env.scene.substeps)
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(1 + ROUNDS):
        ours = theirs = 0.0
        for _ in range(STEPS):
            actions = env.action_space.sample()
            batch.bind("qpos")[...], batch.bind("qvel")[...] = env.read("qpos", "qvel")
            batch.bind("ctrl")[...] = actions
            ours += seconds(functools.partial(env.step, actions))
            theirs += seconds(physics)
        yield ours, theirs
