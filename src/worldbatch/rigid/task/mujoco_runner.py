"""Runs a task's own stages around MuJoCo C's physics."""

import functools
import itertools
from collections.abc import Collection
from typing import Literal, NamedTuple

from worldbatch.jit.stage import Launch, Stage, per_world, stage
from worldbatch.jit.tables import Field
from worldbatch.rigid.io.source import MjModel, mujoco
from worldbatch.rigid.mujoco_engine import has_hidden_state
from worldbatch.rigid.settings import SETTINGS
from worldbatch.rigid.simulation import Simulation
from worldbatch.rigid.task.scene import Scene
from worldbatch.rigid.task.tables import Model, State
from worldbatch.runtime.cpu import CpuRunner
from worldbatch.runtime.runner import Programs
from worldbatch.util.errors import InputError

_ADVANCED = ("qpos", "qvel", "act")
_HELD = ("ctrl", "qfrc_applied", "xfrc_applied", "mocap_pos", "mocap_quat", "eq_active")
_AT_ONCE = ("reset", "step")  # the programs that are compiled before their first run


class _Call(NamedTuple):
    method: Literal["step", "forward", "reset"]
    outputs: frozenset[str]


_calls: dict[Stage, _Call] = {}


@functools.cache
def in_mujoco(
    method: Literal["step", "forward", "reset"], outputs: frozenset[str] = frozenset()
) -> Launch:
    """Return what stands in a program for a call of MuJoCo, after which these outputs are read.

    As in the engine, `forward` and `reset` leave out the worlds that are `skipped`.
    """

    @stage
    def call_mujoco(model: Model, state: State, world: int) -> None:
        pass

    _calls[call_mujoco] = _Call(method, outputs)
    return per_world(call_mujoco)


def state_fields(scene: Scene) -> tuple[tuple[str, Field], ...]:
    """Return the array that holds MuJoCo's own state between steps, so that snapshots have it.

    That is its float64 integration state, with the time, the warm start and that of the plugins.
    """
    if scene.options.engine != "mujoco":
        return ()
    if has_hidden_state(scene.mj):
        raise InputError(
            "the model enables the flag sleep or ipc, whose state MuJoCo cannot save, so that a "
            "snapshot or a resumed run would differ; disable the flag"
        )
    size = mujoco.mj_stateSize(scene.mj, mujoco.mjtState.mjSTATE_INTEGRATION)
    return (("mujoco_state", Field("float64", ("rows", size))),)


def _is_call(launch: Launch) -> bool:
    return launch.stage in _calls


class MujocoRunner(CpuRunner):
    """Cuts each program at its calls of MuJoCo, and hands the worlds over in between."""

    def __init__(
        self, mj: MjModel, model: Model, state: State, programs: Programs, threads: int
    ) -> None:
        parts: dict[str, list[Launch]] = {}
        later: list[str] = []
        self._plans: dict[str, list[str | _Call]] = {name: [] for name in programs}
        for name, plan in self._plans.items():
            for is_call, run in itertools.groupby(programs[name], _is_call):
                if is_call:
                    plan.extend(_calls[launch.stage] for launch in run)
                    continue
                part = f"{name} {len(plan)}"
                parts[part] = list(run)
                plan.append(part)
                later += [part] * (name not in _AT_ONCE)
        super().__init__(model, state, parts, threads, later)
        self._arrays = state.arrays()
        self._settings = [
            name for name in SETTINGS if not state.fields[name].is_common(state.values)
        ]
        self._simulation = Simulation(mj, state.count_worlds(), threads=threads, engine="mujoco")
        with self._simulation.lending() as engine:
            self._mujoco_state = engine.contents()["state"]

    def run(self, program: str, repeats: int = 1) -> None:
        self._mujoco_state[...] = self._arrays["mujoco_state"]
        for part in self._plans[program] * repeats:
            if isinstance(part, str):
                super().run(part)
            elif part.method == "step":
                self._step(part.outputs)
            elif (chosen := self._arrays["skipped"][:, 0] == 0).any():
                self._hand_over()
                getattr(self._simulation, part.method)(chosen)
                for name in part.outputs:
                    self._arrays[name][chosen] = getattr(self._simulation, name)[chosen]
        self._arrays["mujoco_state"][...] = self._mujoco_state

    def close(self) -> None:
        super().close()
        del self._mujoco_state
        self._simulation.close()

    def _hand_over(self) -> None:
        for name in (*self._settings, *_ADVANCED, *_HELD):
            getattr(self._simulation, name)[...] = self._arrays[name]

    def _step(self, outputs: Collection[str]) -> None:
        simulation = self._simulation
        self._hand_over()
        simulation.step()
        for name in (*_ADVANCED, *outputs):
            self._arrays[name][...] = getattr(simulation, name)
        if simulation.diverged.any():
            self._arrays["diverged"][:, 0] |= simulation.diverged
            simulation.reset(simulation.diverged > 0)
