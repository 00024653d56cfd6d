"""The engine of this package, on CPU threads or on a GPU."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from worldbatch.core import snapshot
from worldbatch.jit import blocks
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.rigid.engine import (
    MASSES,
    WARNINGS,
    Array,
    Contacts,
    Hits,
    SolverWarnings,
    check_controls,
)
from worldbatch.rigid.forward import ARTICULATED, SHARED, WITH_MATRIX, programs
from worldbatch.rigid.io.bodies import first_state, world_settings
from worldbatch.rigid.io.compiled import CompiledModel
from worldbatch.rigid.io.conditioning import check_solvable
from worldbatch.rigid.io.sensors import unread_sensors
from worldbatch.rigid.io.source import MjModel
from worldbatch.rigid.io.support import check_support
from worldbatch.rigid.tables import RAYS_AT_ONCE, Data, Model
from worldbatch.rigid.types import SensorType
from worldbatch.runtime.cuda.device import Device
from worldbatch.runtime.instance import Instance
from worldbatch.runtime.memory import MemoryPlan, buffers_of

_ONE_A_WORLD = ("gravity", "diverged", *WARNINGS)
_PIPELINES = {"matrix": WITH_MATRIX, "articulated": ARTICULATED}


class NativeEngine:
    """Runs the stages of `rigid.forward`, with the mass matrix or with the articulated solver."""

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
            for solver, pipeline in _PIPELINES.items()
            for name, launches in programs(mj, pipeline).items()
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
            (steps,) = self._instance.sync(["steps"])
            return np.asarray(steps[:, 0] * self.mj.opt.timestep)
        if name == "act":  # no actuator here has a state
            name = "ctrl"
            columns = slice(0)
        view = self._arrays[name][:, 0 if name in _ONE_A_WORLD else columns or slice(None)]
        return self._instance.runner.live(name, view)

    def assign(self, name: str, values: Array) -> None:
        if not values.size:
            return
        with np.errstate(over="ignore"):  # such a world diverges
            self._instance.write(**{name: values[:, None] if name in _ONE_A_WORLD else values})
        if self._on_gpu and name in MASSES:
            self._instance.run("set_const")
            self._choose_solver()

    def unread(self, sensors: Iterable[int]) -> list[str]:
        indices = np.fromiter(sensors, int)
        is_unsupported = self._arrays["sensor_type"][indices] == SensorType.UNSUPPORTED
        return unread_sensors(self.mj, indices[is_unsupported])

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
        (growth,) = self._instance.sync(["condition_growth"])
        needy = growth > self.model.matrix_growth_limit
        # No solver helps a world beyond `growth_limit`.
        if np.count_nonzero(needy) and growth[needy].min() <= self.model.growth_limit:
            self._solver = "articulated"

    def _run_and_watch(self, program: str) -> None:
        self._instance.run(f"{self._solver} {program}")
        if not self._on_gpu:
            self._warnings.watch()

    def reset(self, worlds: Array, keyframe: int | None) -> None:
        state = first_state(self.mj, keyframe)
        settings = world_settings(self.mj)
        names = (name for name in snapshot.kept_names(self.data) if name not in settings)
        self._instance.write(worlds, **{name: state.get(name, 0) for name in names})

    def contacts(self) -> Contacts:
        counts, pairs, points, wrenches = self._instance.sync(
            ("contact_count", "contact_pair", "contact", "contact_push")
        )
        self._instance.sync(WARNINGS)
        self._warnings.watch()
        numbers = np.concatenate([points, wrenches], axis=2)
        return Contacts.of(counts[:, 0], self._arrays["pair_geom"][pairs], numbers)

    def rays(self, rays: Array, ignored_body: int, groups: Array) -> Hits:
        hits = Hits(np.empty(rays.shape[:2], np.float32), np.empty(rays.shape[:2], np.int32))
        group_bits = np.packbits(groups, bitorder="little")[0]
        self._instance.write(ray_ignored_body=ignored_body, ray_groups=group_bits)
        for first in range(0, rays.shape[1], RAYS_AT_ONCE):
            some = np.s_[:, first : first + RAYS_AT_ONCE]
            count = rays[some].shape[1]
            self._arrays["ray"][:, :count] = rays[some]  # `write` would first download the rest
            self._instance.runner.upload(["ray"])
            self._instance.write(ray_count=count)
            self._instance.run("rays")
            distance, geom = self._instance.sync(("ray_distance", "ray_geom"))
            hits.distance[some] = distance[:, :count]
            hits.geom[some] = geom[:, :count]
        return hits

    def contents(self) -> dict[str, Array]:
        names = snapshot.kept_names(self.data)
        return dict(zip(names, self._instance.sync(names), strict=True))

    def take(self, contents: dict[str, Array]) -> None:
        self._instance.write(**contents)
        self._choose_solver()

    def close(self) -> None:
        self._instance.close()
