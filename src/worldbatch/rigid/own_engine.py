"""The engine of this package, on CPU threads or on a GPU."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from worldbatch.core import snapshot
from worldbatch.jit import blocks
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.rigid.arguments import check_controls
from worldbatch.rigid.engine import MASSES, Array, Contacts, Hits
from worldbatch.rigid.model.bodies import first_state, world_settings
from worldbatch.rigid.model.compiled import CompiledModel
from worldbatch.rigid.model.conditioning import check_solvable
from worldbatch.rigid.model.sensors import unread_sensors
from worldbatch.rigid.model.source import MjModel
from worldbatch.rigid.model.support import check_support
from worldbatch.rigid.programs import ARTICULATED, SHARED, WITH_MATRIX, programs
from worldbatch.rigid.solver_warnings import WARNINGS, SolverWarnings
from worldbatch.rigid.stages.sensors import UNSUPPORTED
from worldbatch.rigid.tables import RAYS_AT_ONCE, Data, Model
from worldbatch.runtime.cuda.device import Device
from worldbatch.runtime.instance import Instance
from worldbatch.runtime.memory import MemoryPlan, buffers_of

_ONE_A_WORLD = ("gravity", "diverged", *WARNINGS)
_SOLVERS = {"matrix": WITH_MATRIX, "articulated": ARTICULATED}


class OwnEngine:
    def __init__(
        self,
        mj: MjModel,
        worlds: int,
        threads: int,
        max_contacts: int | None,
        memory_limit: float | str | None,
        device: Device | None = None,
    ) -> None:
        check_support(mj, remedy='Remove these, or pass engine="mujoco"')
        check_solvable(mj, remedy=', or pass engine="mujoco"')
        compiled = CompiledModel(mj, max_contacts)
        threads = min(threads, -(-worlds // WIDTH))
        width = None if device else WIDTH
        values = {**compiled.values(worlds, width), **blocks.sizes(worlds, threads, width)}
        self.plan = MemoryPlan(worlds, worlds, buffers_of({"model": Model, "data": Data}, values))
        self.plan.check_for(device, memory_limit, option="worlds")
        self.mj = mj
        self.model = Model.allocate(values)
        self.data = Data.allocate(values, resident=not device)
        compiled.fill(self.model)
        compiled.prepare(self.data)
        self._arrays = self.model.arrays() | self.data.arrays()
        self._on_gpu = bool(device)
        self._warnings = SolverWarnings(self.data)
        self._solver = "articulated" if compiled.is_articulated else "matrix"
        every = {
            f"{solver} {name}": launches
            for solver, stages in _SOLVERS.items()
            for name, launches in programs(mj, stages).items()
        }
        later = [name for name in every if not name.startswith(self._solver)]
        if device:
            later += ["all", "rays"]
        self._instance = Instance.compile(
            "simulation",
            self.model,
            self.data,
            {**every, **SHARED},
            device=device,
            threads=threads,
            later=later,
        )

    def field(self, name: str, columns: slice | None = None) -> Any:
        if name == "time":
            self._instance.sync(["steps"])
            return np.asarray(self._arrays["steps"][:, 0] * self.mj.opt.timestep)
        if name == "act":  # no actuator here has a state
            name = "ctrl"
            columns = slice(0)
        view = self._arrays[name][:, 0 if name in _ONE_A_WORLD else columns or slice(None)]
        return self._instance.runner.live(name, view)

    def assign(self, name: str, values: Array) -> None:
        if values.size:
            with np.errstate(over="ignore"):  # such a world diverges
                self._arrays[name][:, 0 if name in _ONE_A_WORLD else slice(None)] = values
            self._instance.runner.upload([name])
            if self._on_gpu and name in MASSES:
                self._instance.run("set_const")
                self._choose_solver()

    def unread(self, sensors: Iterable[int]) -> list[str]:
        indices = np.fromiter(sensors, int)
        return unread_sensors(self.mj, indices[self._arrays["sensor_kind"][indices] == UNSUPPORTED])

    def step(self, steps: int) -> None:
        if self._set_const():
            check_controls(self.field)
        if steps > 1:
            self._instance.run(f"{self._solver} substep", steps - 1)
        self._run_and_watch("step")

    def forward(self) -> None:
        self._set_const()
        self._run_and_watch("forward")

    def _set_const(self) -> bool:
        """Return whether any input is unusual. A GPU is not waited for: its world diverges."""
        self._instance.run("set_const")
        if self._on_gpu or not np.count_nonzero(self._arrays["needs_host"]):
            return False
        self._choose_solver()
        return True

    def _choose_solver(self) -> None:
        """Change for good to the articulated solver once a world's own masses need it."""
        self._instance.sync(["unevenness"])
        unevenness = self._arrays["unevenness"]
        needy = unevenness > self.model.matrix_headroom
        # No solver helps a world beyond the headroom.
        if np.count_nonzero(needy) and unevenness[needy].min() <= self.model.headroom:
            self._solver = "articulated"

    def _run_and_watch(self, program: str) -> None:
        self._instance.run(f"{self._solver} {program}")
        if not self._on_gpu:
            self._warnings.watch()

    def reset(self, worlds: Array, keyframe: int | None) -> None:
        state = first_state(self.mj, keyframe)
        settings = world_settings(self.mj)
        for name, array in self.contents().items():
            if name not in settings:
                array[worlds] = state.get(name, 0)
                self._instance.runner.upload([name])

    def contacts(self) -> Contacts:
        arrays = self._arrays
        self._instance.sync(("contact", "contact_push", "contact_count", "contact_pair"))
        self._instance.sync(WARNINGS)
        self._warnings.watch()
        numbers = np.concatenate([arrays["contact"], arrays["contact_push"]], axis=2)
        return Contacts.of(
            arrays["contact_count"][:, 0], arrays["pair_geom"][arrays["contact_pair"]], numbers
        )

    def rays(self, rays: Array, ignored_body: int, groups: Array) -> Hits:
        arrays = self._arrays
        hits = Hits(np.empty(rays.shape[:2], np.float32), np.empty(rays.shape[:2], np.int32))
        for first in range(0, rays.shape[1], RAYS_AT_ONCE):
            some = np.s_[:, first : first + RAYS_AT_ONCE]
            count = rays[some].shape[1]
            arrays["ray"][:, :count] = rays[some]
            arrays["ray_filter"][:] = count, ignored_body, np.packbits(groups, bitorder="little")[0]
            self._instance.runner.upload(("ray", "ray_filter"))
            self._instance.run("rays")
            self._instance.sync(("ray_distance", "ray_geom"))
            hits.distance[some] = arrays["ray_distance"][:, :count]
            hits.geom[some] = arrays["ray_geom"][:, :count]
        return hits

    def contents(self) -> dict[str, Array]:
        self._instance.sync(names := snapshot.kept_names(self.data))
        return {name: self._arrays[name] for name in names}

    def take(self, contents: dict[str, Array]) -> None:
        self._instance.write(**contents)
        self._choose_solver()

    def close(self) -> None:
        self._instance.close()
