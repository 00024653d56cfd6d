"""Pairs of observations and expert actions, for imitation learning."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.core.layout import Layout
from worldbatch.drive.env import DriveEnv
from worldbatch.drive.options import DriveOptions
from worldbatch.util.errors import InputError

_ROWS = 256  # in a batch; with the default observation its pairs take 35 MB


@dataclass(frozen=True)
class Demonstrations:
    """One entry for each step of an agent whose next entry is logged, agent by agent in order.

    Attributes:
        step: Since the agent started.
        id: The agent's own, within its scenario.
    """

    layout: Layout
    obs: NDArray[np.float32]
    action: NDArray[Any]
    scenario_id: NDArray[np.str_]
    id: NDArray[np.int64]
    step: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.obs)

    def arrays(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)[1:]}


def demonstrations(**options: Any) -> Iterator[Demonstrations]:
    """Drive every agent of every scene along its log once, and yield the pairs batch by batch.

    The options are the env's. Actions are those of `DriveEnv.expert_actions`, and each
    observation is the one that the actions before it led to.
    """
    usual = {**DriveOptions.FOR_EVALUATION, "num_envs": _ROWS, "safe_spawning": False}
    checked = DriveOptions.parse(usual | options)
    if checked.dynamics == "log":
        raise InputError("dynamics='log' takes no actions; choose the one that you will train with")
    return (_demonstrate(batch) for batch in DriveEnv.evaluation_batches(checked))


def _demonstrate(options: DriveOptions) -> Demonstrations:
    with DriveEnv(**options.as_dict() | {"copy": True}) as env:
        obs, info = env.reset()
        cars = env.agents()
        playing = np.asarray(info["active"])
        taken = []
        cars = cars[cars.row >= 0]
        for step in itertools.count():
            action, valid = env.expert_actions()
            rows = np.flatnonzero(valid & playing)
            taken.append((rows, np.full(len(rows), step), np.asarray(obs)[rows], action[rows]))
            obs, _, terminated, truncated, _ = env.step(action)
            playing = playing & ~np.logical_or(terminated, truncated)
            if not playing.any():
                break
        rows, steps, seen, actions = map(np.concatenate, zip(*taken, strict=True))
        order = np.lexsort((steps, rows))
        places = np.zeros(env.num_envs, np.intp)
        places[cars.row] = np.arange(len(cars))
        cars = cars[places[rows[order]]]
        names = np.array([scene.scenario_id for scene in env.scenes])[cars.scene]
        return Demonstrations(env.layout, seen[order], actions[order], names, cars.id, steps[order])
