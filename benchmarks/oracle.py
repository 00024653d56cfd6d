"""MuJoCo C as the oracle of the census and the tests: its states, and what it makes of them."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mujoco
import numpy as np

from worldbatch.rigid import Simulation
from worldbatch.rigid.engine import Array
from worldbatch.rigid.io.source import MjModel

State = dict[str, Any]
Call = Callable[[MjModel, Any], None]

STATE = ("qpos", "qvel", "act", "ctrl", "qfrc_applied", "xfrc_applied", "mocap_pos", "mocap_quat")


def converged(model: MjModel) -> MjModel:
    """Return a copy whose solver and collider run to the end, as ours always do."""
    model = copy.copy(model)
    model.opt.solver, model.opt.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 1e-12
    model.opt.iterations, model.opt.ls_iterations = 200, 100
    model.opt.ccd_iterations, model.opt.ccd_tolerance = 200, 1e-9
    return model


def rollout(
    model: MjModel, count: int, every: int = 3, seed: int = 0, effort: float = 1.0
) -> list[State]:
    """Return states along a rollout under random controls, from the first keyframe if any."""
    rng = np.random.default_rng(seed)
    data = mujoco.MjData(model)
    states = []
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, data, 0)
    data.qvel += rng.normal(0, 0.1, model.nv)
    home = data.ctrl.copy()
    low, high = np.where(model.actuator_ctrllimited, model.actuator_ctrlrange.T, [[-1], [1]])
    for index in range(count):
        if index % 4 == 0:
            data.ctrl = home + effort * (rng.uniform(low, high) - home)
        mujoco.mj_step(model, data, every)
        states.append({name: np.float32(getattr(data, name)) for name in STATE})
    return states


def ours(model: MjModel, states: Sequence[State], **options: Any) -> Simulation:
    """Return a simulation with a world in each state."""
    simulation = Simulation(model, len(states), **options)
    for name in states[0]:
        setattr(simulation, name, np.stack([state[name] for state in states]))
    return simulation


def theirs(
    model: MjModel, states: Sequence[State], call: Call = mujoco.mj_forward
) -> Iterator[Any]:
    """Yield MuJoCo's data after the call, for each state."""
    data = mujoco.MjData(model)
    for state in states:
        mujoco.mj_resetData(model, data)
        for name, value in state.items():
            getattr(data, name)[...] = value
        call(model, data)
        yield data


def expected(
    model: MjModel, states: Sequence[State], *names: str, call: Call = mujoco.mj_forward
) -> list[Array]:
    rows = [
        [np.array(getattr(data, name)) for name in names] for data in theirs(model, states, call)
    ]
    return [np.stack(column) for column in zip(*rows, strict=True)]
