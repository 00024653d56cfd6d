"""Driving's speed, memory and start-up."""

import functools
import shlex
import statistics
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import worldbatch as wb
from benchmarks.figure import (
    RELEASE,
    Figure,
    Inputs,
    Rounds,
    in_fresh_process,
    printed_number,
    resident_bytes,
    seconds,
    speed_in,
    speed_of,
    spell,
)
from worldbatch.drive import Scene
from worldbatch.drive.selfplay.options import SelfPlayOptions

ROWS = 1034
ROUNDS = 15
SECONDS = 0.3
USUAL: dict[str, Any] = {"num_envs": ROWS, "threads": 1, "copy": False, "on_infraction": "ignore"}
PLAIN = USUAL | {"encoding": "plain", "partner_slots": 63, "lane_slots": 100, "edge_slots": 100}
FILLED = "plain, every road slot filled"
IDM = "default, half the cars under IDM"
PRESET = '`preset="pufferdrive"`'
CASES = {
    FILLED: PLAIN | {"radius": 300},
    PRESET: USUAL | {"preset": "pufferdrive"},
    "plain": PLAIN,
    "plain, ten times the rows": PLAIN | {"num_envs": 10 * ROWS},
    "default": USUAL,
    IDM: USUAL | {"traffic": "idm", "policy_share": 0.5},
    "default, lidar of 64 rays": USUAL | {"lidar_rays": 64},
    "default, raster of 128 x 128": USUAL | {"raster_size": 128},
    '`preset="gpudrive"`': USUAL | {"preset": "gpudrive"},
}
SELFPLAY: dict[str, Any] = {"num_envs": 1200, "threads": 1, "copy": False, "time_step": 0.3}
SELFPLAY_CARS = 50, 150
SELFPLAY_STEPS = 30  # in a round


def figures(inputs: Inputs) -> Iterator[Figure]:
    scenes = inputs.load_scenes()
    yield from speeds(scenes, inputs)
    yield from selfplay_speeds()
    yield in_fresh_process(memory, inputs)
    yield creation(scenes)


def speeds(scenes: list[Scene], inputs: Inputs) -> Iterator[Figure]:
    cases = {
        name: functools.partial(speed_of, wb.make("drive", scenes=scenes, **options), SECONDS)
        for name, options in CASES.items()
    }
    commands = {"PufferDrive": inputs.pufferdrive, "its tuned build": inputs.tuned_pufferdrive}
    peers = {
        name: functools.partial(printed_number, *shlex.split(command))
        for name, command in commands.items()
        if command
    }
    others = {FILLED: list(peers), PRESET: list(peers)}
    if inputs.checkout and inputs.scenes:
        options = CASES[IDM] | {"scenes": inputs.scenes}
        cases[RELEASE] = functools.partial(speed_in, inputs.checkout, "drive", options, SECONDS)
        others[IDM] = [RELEASE]
    rounds = Rounds(cases | peers, ROUNDS)
    for name in CASES:
        beside = rounds.beside(name, others.get(name, ()))
        yield Figure(name, f"{spell(rounds.median(name))} agent-steps/s", beside)


def selfplay_speeds() -> Iterator[Figure]:
    """Time cars that drive, in CPU seconds. Under random actions they would hardly move."""
    envs = {
        f"selfplay, {cars} cars a world": wb.make("selfplay", cars=cars, **SELFPLAY)
        for cars in SELFPLAY_CARS
    }
    latest = {name: env.reset() for name, env in envs.items()}

    def rate(name: str) -> float:
        obs, info = latest[name]
        active = 0
        elapsed = 0.0
        for _ in range(SELFPLAY_STEPS):
            actions = follow_route(envs[name].layout, obs)
            active += int(info["active"].sum())
            start = time.process_time()
            obs, _, _, _, info = envs[name].step(actions)
            elapsed += time.process_time() - start
        latest[name] = obs, info
        return active / elapsed

    rounds = Rounds({name: functools.partial(rate, name) for name in envs}, ROUNDS)
    for name, env in envs.items():
        pace = f"at a mean of {env.read('speed')[0].mean():.1f} m/s"
        yield Figure(name, f"{spell(rounds.median(name))} agent-steps/s", pace)


def follow_route(layout: wb.Layout, obs: NDArray[np.float32]) -> NDArray[np.intp]:
    """Steer by pure pursuit, and brake for limits, bends, red lights and leaders."""
    parts = layout.split(obs)

    def seen(part: str, feature: str) -> NDArray[np.float32]:
        return parts[part][:, layout[part].index(feature)]

    speed = 10 * seen("ego", "speed")
    curvature = np.where(speed < 10, 2 * seen("route", "y_5") / 5, 2 * seen("route", "y_14") / 14)
    steering = curvature / np.minimum(0.25, 5 / np.maximum(speed**2, 1))
    braking = 4 * np.maximum(seen("ahead", "red_braking"), seen("ahead", "leader_braking"))
    too_fast = 5 * np.maximum(seen("lane", "over_limit"), seen("lane", "over_bend"))
    acceleration = np.where(braking > 1, -1.5 * braking, -too_fast)
    grids = (SelfPlayOptions.accelerations, acceleration), (SelfPlayOptions.steering, steering)
    return np.column_stack([abs(wanted[:, None] - grid).argmin(axis=1) for grid, wanted in grids])


def memory(inputs: Inputs) -> Figure:
    """Compare the plan with the growth of a process that has its kernels and scenes loaded."""

    def stepped(**options: Any) -> wb.BatchEnv:
        env = wb.make("drive", **PLAIN | options)
        env.reset()
        env.step(env.action_space.sample())
        return env

    stepped(towns=1, num_envs=1)
    scenes = inputs.load_scenes()
    before = resident_bytes()
    env = stepped(scenes=scenes)
    planned = sum(each.nbytes for each in env.memory.buffers if each.name != "loaded scenes")
    sizes = (
        f"{size / env.num_worlds / 1e3:.0f} kB" for size in (resident_bytes() - before, planned)
    )
    return Figure("plain, memory of a world", next(sizes), f"{next(sizes)} planned")


def creation(scenes: list[Scene]) -> Figure:
    def create() -> wb.BatchEnv:
        env = wb.make("drive", scenes=scenes, **PLAIN)
        env.reset()
        return env

    worlds = create().num_worlds
    each = statistics.median(seconds(create) for _ in range(ROUNDS)) / worlds
    return Figure("plain, making and resetting a world", f"{1e3 * each:.2f} ms")
