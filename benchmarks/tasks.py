"""Gymnasium's and muscle tasks beside EnvPool, and beside MuJoCo's physics alone."""

import functools
import importlib.util
import statistics
from collections.abc import Iterator
from typing import Any

import worldbatch as wb
from benchmarks.figure import Figure, Inputs, Rounds, printed_number, seconds, speed_of, spell
from worldbatch.core import registry
from worldbatch.rigid import Task

WORLDS = 256
ROUNDS = 3
STEPS = 40
SECONDS = 0.5
# By EnvPool's name, the model of myo-sim on which `pose` does the same task.
POSES = {
    "myoElbowPose1D6MRandom-v0": "myoelbow",
    "myoFingerPoseRandom-v0": "myofinger",
    "myoHandPoseRandom-v0": "myohand_r",
}
_ENVPOOL = """
import sys, time, envpool, numpy as np
task, rows, duration = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
env = envpool.make_gymnasium(task, num_envs=rows, num_threads=1)
env.reset()
space = env.action_space
rng = np.random.default_rng(0)
for _ in range(2):
    steps = spent = 0
    while spent < duration:
        actions = rng.uniform(space.low, space.high, (rows, *space.shape)).astype(space.dtype)
        start = time.perf_counter()
        info = env.step(actions)[-1]
        spent += time.perf_counter() - start
        steps += np.count_nonzero(info["elapsed_step"])
print(steps / spent)
"""
ENVPOOL_ROWS = 16  # with more, a round would see only the start of an episode


def figures(inputs: Inputs) -> Iterator[Figure]:
    for name in sorted(filter(registry.VERSION.search, registry.names())):
        yield speed(name, name, {}, name, inputs)
    if importlib.util.find_spec("myo_sim"):
        for peer_task, name in POSES.items():
            model = importlib.import_module("myo_sim").load_spec(name)
            yield speed(f"`pose`, {name}", "pose", {"model": model}, peer_task, inputs)


def speed(name: str, task: str, options: dict[str, Any], peer_task: str, inputs: Inputs) -> Figure:
    usual = {"num_envs": WORLDS, "threads": 1, "copy": False}
    with wb.make(task, **usual, **options) as env:
        cases = {name: functools.partial(speed_of, env, SECONDS)}
        if inputs.envpool:
            arguments = map(str, (peer_task, ENVPOOL_ROWS, SECONDS))
            command = inputs.envpool, "-c", _ENVPOOL, *arguments
            cases["EnvPool"] = functools.partial(printed_number, *command)
        timed = Rounds(cases, ROUNDS)
    beside = [timed.beside(name, ["EnvPool"])] if inputs.envpool else []
    if not options:
        with wb.make(task, autoreset_mode="same_step", **usual) as env:
            assert isinstance(env, Task)
            ratio = statistics.median(theirs / ours for ours, theirs in list(rounds(env))[1:])
        beside.append(f"{ratio:.1f} times MuJoCo")
    return Figure(name, f"{spell(timed.median(name))} steps/s", "; ".join(beside))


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
