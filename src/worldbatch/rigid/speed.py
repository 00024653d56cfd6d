"""Times a simulation beside `mujoco.batch`, on the same states, controls and threads."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from worldbatch.rigid.engine import Array
from worldbatch.rigid.io.source import MjModel
from worldbatch.rigid.simulation import Simulation
from worldbatch.rigid.types import JointType
from worldbatch.util.errors import require

_HELD = 10  # steps for which a control is held
# controls in a round
_SETTLING = 10
_TIMED = 20
_JITTER = 0.1  # of each control, about the first keyframe's
_SPREAD = 0.5  # the share of the first heightfield over which worlds start


@dataclass(frozen=True)
class Comparison:
    """Medians over rounds. `ratio` is taken within each round, and so is the steadiest."""

    steps_per_second: float
    mujoco_steps_per_second: float
    ratio: float
    contacts: float  # of one of our worlds, at the end of a round


def compare(simulation: Simulation, rounds: int) -> Comparison:
    """Each round restarts both from the first keyframe, and times their steps 100 to 300."""
    mj = simulation.model
    worlds = simulation.worlds
    rng = np.random.default_rng(0)
    batch = require("mujoco.batch", "rigid").Batch(mj, worlds, simulation.threads)
    keyframe = 0 if mj.nkey else None
    rates = []
    contacts = []
    for _ in range(rounds):
        simulation.reset(keyframe=keyframe)
        batch.reset(np.arange(worlds), -1 if keyframe is None else keyframe)
        simulation.qpos = batch.bind("qpos")[...] = scattered(mj, simulation.qpos, rng)
        controls = np.asarray(simulation.ctrl) + _JITTER * rng.uniform(
            -1, 1, (_SETTLING + _TIMED, worlds, mj.nu)
        )
        ours = theirs = 0.0
        for index, control in enumerate(controls):
            simulation.ctrl = batch.bind("ctrl")[...] = control
            ours += _seconds(lambda: _step(simulation)) * (index >= _SETTLING)
            theirs += _seconds(lambda: batch.step(nstep=_HELD)) * (index >= _SETTLING)
        steps = worlds * _HELD * _TIMED
        rates.append((steps / ours, steps / theirs, theirs / ours))
        contacts.append(simulation.contacts().valid.sum() / worlds)
    ours, theirs, ratio = map(statistics.median, zip(*rates, strict=True))
    return Comparison(ours, theirs, ratio, float(np.mean(contacts)))


def _step(simulation: Simulation) -> None:
    simulation.step(_HELD)
    np.asarray(simulation.diverged)  # waits for a GPU


def scattered(mj: MjModel, qpos: Array, rng: np.random.Generator) -> Array:
    """Move each world's free bodies together to a place of its own on a heightfield."""
    qpos = np.array(qpos)
    if mj.nhfield:
        shift = rng.uniform(-_SPREAD, _SPREAD, (len(qpos), 2)) * mj.hfield_size[0, :2]
        for first in mj.jnt_qposadr[mj.jnt_type == JointType.FREE]:
            qpos[:, first : first + 2] += shift
    return qpos


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
