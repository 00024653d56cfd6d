"""Tries the engine on folders of models: python -m benchmarks.census --help

Each model is rolled out in MuJoCo C under random controls. From each state on the way, both take
one step, with MuJoCo's solver and collider run to convergence.
"""

import logging
import statistics
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import tyro

import worldbatch as wb
from benchmarks.oracle import converged, expected, ours, rollout
from worldbatch.rigid.io.sensors import unread_sensors
from worldbatch.rigid.io.source import read_model
from worldbatch.rigid.speed import compare
from worldbatch.util.errors import require

TOLERANCE = 1e-3  # absolute plus relative, in qvel and act
SENSOR_TOLERANCE = 1e-2  # of each sensor's largest reading, or of 1
GOOD = 0.99
SEEDS = 4
STATES = 100  # of a rollout, three steps apart
EXPLODED = 1e3  # a qvel of MuJoCo's, from which on a rollout is left out
WORLDS = 64
LONGEST_TIMED = 200  # dofs


@dataclass(frozen=True)
class Entry:
    """Shares are None where there is nothing to compare."""

    refusal: str = ""
    steps: float | None = None
    sensors: float | None = None
    unread: int = 0
    dropped: int = 0
    ratio: float | None = None

    def cells(self) -> list[str]:
        if self.refusal:
            return [f"refused: {self.refusal}", "", "", "", ""]
        sensors = _share(self.sensors) + f" ({self.unread} not computed)" * bool(self.unread)
        speed = "" if self.ratio is None else f"{self.ratio:.1f}"
        return ["loaded", _share(self.steps), sensors, str(self.dropped), speed]


def _share(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def models(folders: tuple[Path, ...], myo: bool) -> Iterator[tuple[str, Any]]:
    """Yield each file that MuJoCo compiles to a model that moves. The others are parts of one."""
    for folder in folders:
        for path in sorted(folder.rglob("*.xml")):
            try:
                model = read_model(path)
            except wb.InputError:
                continue
            if model.nv:
                yield str(path.relative_to(folder.parent)), model
    if myo:  # its larger models are put together by code
        package = require("myo_sim", "dev")
        for name in sorted(require("myo_sim.build.compose", "dev").MODEL_REGISTRY):
            yield f"myo_sim.load({name!r})", package.load_model(name)


def examine(model: Any, timed: bool) -> Entry:
    try:
        simulation = wb.rigid.Simulation(model, WORLDS, threads=1)
    except wb.InputError as error:
        return Entry(
            refusal=str(error).partition("lacks: ")[2].partition(". Remove")[0] or str(error)
        )
    with simulation:
        ratio = compare(simulation, 1).ratio if timed and model.nv <= LONGEST_TIMED else None
    model = converged(model)
    states = [state for seed in range(SEEDS) for state in _calm(rollout(model, STATES, seed=seed))]
    if not states:
        return Entry(ratio=ratio)
    qvel, act, readings = expected(model, states, "qvel", "act", "sensordata", call=mujoco.mj_step)
    wanted = np.hstack([qvel, act])
    read = [index for index in range(model.nsensor) if not unread_sensors(model, [index])]
    with ours(model, states) as simulation:
        simulation.step()
        errors = np.abs(np.hstack([simulation.qvel, simulation.act]) - wanted) / (
            1 + np.abs(wanted)
        )
        agree = [_agrees(simulation.sensor(index), readings, model.sensor(index)) for index in read]
        return Entry(
            steps=float(np.mean(errors.max(axis=1) <= TOLERANCE)),
            sensors=float(np.all(agree, axis=0).mean()) if read else None,
            unread=model.nsensor - len(read),
            dropped=int(simulation.contacts_dropped.sum()),
            ratio=ratio,
        )


def _calm(states: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for state in states:
        if not np.abs(state["qvel"]).max() < EXPLODED:
            return
        yield state


def _agrees(found: Any, readings: Any, sensor: Any) -> Any:
    wanted = readings[:, sensor.adr[0] : sensor.adr[0] + sensor.dim[0]]
    scale = np.abs(wanted).max(axis=1, initial=1)
    return np.abs(found - wanted).max(axis=1, initial=0) <= SENSOR_TOLERANCE * scale


def summarise(entries: list[Entry]) -> Iterator[str]:
    loaded = [entry for entry in entries if not entry.refusal]
    yield f"{len(loaded)} of {len(entries)} models load."
    reasons = Counter(
        reason.partition(" (")[0]
        for entry in entries
        for reason in entry.refusal.split("; ")
        if reason
    )
    yield from (f"  {count} refused for {reason}" for reason, count in reasons.most_common())
    for name in "steps", "sensors":
        if shares := [share for entry in loaded if (share := getattr(entry, name)) is not None]:
            good = sum(share >= GOOD for share in shares)
            yield f"{name.capitalize()} agree {GOOD:.0%} of the time in {good} of {len(shares)}."
    yield f"{sum(entry.unread > 0 for entry in loaded)} have a sensor that is not computed."
    yield f"{sum(entry.dropped > 0 for entry in loaded)} drop contacts."
    if ratios := [entry.ratio for entry in loaded if entry.ratio is not None]:
        yield f"The median speed is {statistics.median(ratios):.1f} times MuJoCo's."


def main(folders: tuple[Path, ...], /, myo: bool = False, timed: bool = True) -> None:
    """Print a line for each model, and a summary.

    Args:
        folders: They are searched for MJCF files.
        myo: Add the models that the package myo-sim composes.
        timed: Time each model of up to 200 dofs beside mujoco.batch, on one thread.
    """
    mujoco.set_mju_user_warning(lambda message: None)
    logging.getLogger("worldbatch").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", UserWarning)
    print("| model | | steps | sensors | dropped | speed |\n|---|---|---|---|---|---|")
    entries = []
    for name, model in models(folders, myo):
        entries.append(examine(model, timed))
        print(f"| {' | '.join([name, *entries[-1].cells()])} |", flush=True)
    print("", *summarise(entries), sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
