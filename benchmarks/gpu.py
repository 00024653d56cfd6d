"""Measures each family on a GPU: python -m benchmarks.gpu --help"""

import multiprocessing
from collections.abc import Mapping
from typing import Any

import tyro

import worldbatch as wb
from benchmarks import training
from worldbatch.evaluate import measure_speed
from worldbatch.util import machine

SECONDS = 2.0
TRAINING_MINUTES = 0.5
DRIVE = {"encoding": "plain", "partner_slots": 63, "lane_slots": 100, "edge_slots": 100}
DRIVE_ROWS = 2**18
LEGGED_ROWS = 2**15
PACK_ROWS = 2**18
TRAINING_ROWS = 2**16
CPU_ROWS = 2**14


def rate(task: str, options: Mapping[str, Any]) -> float:
    with wb.make(task, copy=False, **options) as env:
        substeps = getattr(env.options, "substeps", 1)
        return measure_speed(env, SECONDS).steps_per_second * substeps


def compile_kernels(task: str, options: Mapping[str, Any]) -> None:
    wb.make(task, **{**options, "num_envs": 1}).close()


def training_rate(device: str, rows: int) -> float:
    sizes = {"num_envs": rows, "batch_size": 16 * rows, "minibatch_size": 2 * rows}
    return training.measure("drive", device=device, minutes=TRAINING_MINUTES, **sizes)[0]


def main(robot: str | None = None, device: str = "cuda", shrink: int = 1) -> None:
    """Print each family's speed on a GPU, and that of driving on more and more CPU threads.

    Args:
        robot: An MJCF file. By default the legged task's own quadruped.
        device: Where the first four cases run.
        shrink: Divides every batch, for a small GPU.
    """
    drive = DRIVE | {"on_infraction": "ignore"}
    cases: dict[str, tuple[str, Mapping[str, Any], int]] = {
        "driving, active agent-steps/s, 63 + 200 slots": ("drive", drive, DRIVE_ROWS),
        f"{robot or 'the built-in robot'} on terrain, physics steps/s": (
            "legged",
            {"model": robot, "terrain": "rough"},
            LEGGED_ROWS,
        ),
        "packing, steps/s": ("pack", {"placement_slots": 0}, PACK_ROWS),
    }
    jobs = {
        name: (task, {**options, "device": device, "num_envs": rows // shrink})
        for name, (task, options, rows) in cases.items()
    }
    with multiprocessing.get_context("spawn").Pool(len(jobs)) as pool:
        pool.starmap(compile_kernels, jobs.values())
    for name, job in jobs.items():
        print(f"{name}: {rate(*job) / 1e6:.2f}M", flush=True)
    samples = training_rate(device, TRAINING_ROWS // shrink)
    print(f"driving, training samples/s: {samples / 1e6:.2f}M", flush=True)
    for threads in (each for each in (1, 2, 4, 8, 16) if each <= machine.usable_cores()):
        speed = rate("drive", drive | {"num_envs": CPU_ROWS // shrink, "threads": threads})
        print(f"driving on the CPU, threads={threads}: {speed / 1e6:.2f}M", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
