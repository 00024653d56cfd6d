"""What the legged task costs over its physics, and its memory: python benchmarks/legged.py [RUN]

RUN is a trained policy, by default the shipped one, so that the robots really walk.
"""

import statistics
import sys
import time

import numpy as np
import psutil

import worldbatch as wb
from worldbatch.rigid.legged import deployment
from worldbatch.rigid.model.source import unpack

ROWS, STEPS, ROUNDS = 256, 100, 9
MANY_ROWS = 4096


def overhead(source: str) -> None:
    """A `Simulation` of the same model repeats each of the env's steps, from the same state."""
    policy = wb.load_policy(source, deterministic=True)
    with policy.make_env(num_envs=ROWS, threads=1, copy=False, noise=1.0) as env:
        facts, files = env.deployment()
        model = unpack(files[deployment.MODEL_FILE])
        simulation, rounds = wb.rigid.Simulation(model, ROWS, threads=1), []
        obs, info = env.reset()
        for _ in range(ROUNDS):
            seconds = np.zeros(2)
            for _ in range(STEPS):
                actions = policy(obs, info)
                simulation.qpos, simulation.qvel = env.read("qpos", "qvel")
                start = time.perf_counter()
                obs, *_, info = env.step(actions)
                seconds[0] += time.perf_counter() - start
                simulation.ctrl = env.read("ctrl")[0]
                start = time.perf_counter()
                simulation.step(facts["substeps"])
                seconds[1] += time.perf_counter() - start
            rounds.append(seconds)
    rate = statistics.median(ROWS * STEPS / whole for whole, _ in rounds)
    extra = statistics.median(whole / physics - 1 for whole, physics in rounds)
    print(f"{rate:,.0f} env steps/s on one thread, {extra:.1%} over the physics")


def memory(source: str) -> None:
    policy, process = wb.load_policy(source), psutil.Process()
    policy.make_env(num_envs=1, terrain="flat").reset()
    before = process.memory_info().rss
    with policy.make_env(num_envs=MANY_ROWS, terrain="mixed") as env:
        print(f"{MANY_ROWS} worlds on terrain: {env.memory.total_bytes / 1e6:.0f} MB planned")
        obs, info = env.reset()
        for step in range(1, 1001):
            obs, *_, info = env.step(policy(obs, info))
            if step in (100, 1000):
                print(f"  {(process.memory_info().rss - before) / 1e6:.0f} MB after {step} steps")


if __name__ == "__main__":
    for measure in memory, overhead:
        measure(*sys.argv[1:] or ["legged"])
