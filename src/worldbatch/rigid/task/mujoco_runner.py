"""Runs a task's own stages around MuJoCo C's physics."""

import itertools

from worldbatch.jit.stage import per_world, stage
from worldbatch.rigid.io.source import MjModel
from worldbatch.rigid.settings import SETTINGS
from worldbatch.rigid.simulation import Simulation
from worldbatch.rigid.task.tables import Model, State
from worldbatch.runtime.cpu import CpuRunner
from worldbatch.runtime.runner import Programs


@stage
def mujoco_steps_here(model: Model, state: State, world: int) -> None:
    """Stand in a program for one time step."""


SUBSTEP = per_world(mujoco_steps_here)


class MujocoRunner(CpuRunner):
    """Cuts a step at each `SUBSTEP`, and hands the worlds to MuJoCo in between."""

    def __init__(
        self, mj: MjModel, model: Model, state: State, programs: Programs, threads: int
    ) -> None:
        runs = itertools.groupby(programs["step"], lambda each: each.stage is mujoco_steps_here)
        own = [list(run) for is_physics, run in runs if not is_physics]
        self._parts = {f"part {index}": run for index, run in enumerate(own)}
        later = programs.keys() - {"reset"}
        super().__init__(model, state, {**programs, **self._parts}, threads, later)
        self._arrays = state.arrays()
        self._settings = [
            name for name in SETTINGS if not state.fields[name].is_common(state.values)
        ]
        self._simulation = Simulation(mj, state.count_worlds(), threads=threads, engine="mujoco")

    def run(self, program: str, repeats: int = 1) -> None:
        if program != "step":
            super().run(program, repeats)
            return
        for name in self._settings:
            setattr(self._simulation, name, self._arrays[name])
        for index, part in enumerate(self._parts):
            if index:
                self._step_physics()
            super().run(part)

    def close(self) -> None:
        super().close()
        self._simulation.close()

    def _step_physics(self) -> None:
        simulation = self._simulation
        arrays = self._arrays
        for name in "qpos", "qvel", "act", "ctrl":
            setattr(simulation, name, arrays[name])
        simulation.step()
        for name in "qpos", "qvel", "act", "actuator_force":
            arrays[name][...] = getattr(simulation, name)
        if simulation.diverged.any():
            arrays["diverged"][:, 0] |= simulation.diverged
            simulation.reset(simulation.diverged > 0)
