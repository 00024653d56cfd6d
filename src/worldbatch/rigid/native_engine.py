"""The engine of this package, on CPU threads or on a GPU."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from worldbatch.core import snapshot
from worldbatch.jit import blocks
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.jit.stage import per_block
from worldbatch.jit.tables import Values
from worldbatch.rigid import calls, outputs
from worldbatch.rigid.dynamics import state
from worldbatch.rigid.dynamics.smooth import kinematics
from worldbatch.rigid.engine import (
    WARNINGS,
    Array,
    Contacts,
    Hits,
    Images,
    Jacobian,
    SolverWarnings,
    Worlds,
    check_controls,
)
from worldbatch.rigid.forward import Pipeline, before_rays, com_pos_and_transmission, launches
from worldbatch.rigid.io.bodies import integrator
from worldbatch.rigid.io.compiled import (
    BVH,
    JACOBIAN,
    Asked,
    CompiledModel,
    note_sources,
    sources_of,
)
from worldbatch.rigid.io.conditioning import check_solvable
from worldbatch.rigid.io.sensors import unread_sensors
from worldbatch.rigid.io.source import Fields, MjModel
from worldbatch.rigid.io.support import check_support
from worldbatch.rigid.rendering import calls as ray_calls
from worldbatch.rigid.rendering.calls import SimulationData
from worldbatch.rigid.rendering.cameras import item_count
from worldbatch.rigid.settings import OPTIONS, SETTINGS, SOURCES
from worldbatch.rigid.tables import ON_DEMAND, Model
from worldbatch.rigid.types import LastCall, SensorType
from worldbatch.runtime import transfers
from worldbatch.runtime.cuda.device import Device
from worldbatch.runtime.cuda.masks import write_negated
from worldbatch.runtime.instance import Instance
from worldbatch.runtime.memory import Buffer, MemoryPlan, buffers_of
from worldbatch.runtime.runner import Programs

_ONE_A_WORLD = (*OPTIONS, "diverged", *WARNINGS)
_ASKED_FOR = frozenset((*SETTINGS, *ON_DEMAND, JACOBIAN))
_RETURNED = [f"data.{name}" for name in ("ray_distance", "ray_geom", *Images._fields)]
_FIRST_PROGRAMS = ("reset", "set_const", "substep", "step")


def programs(pipeline: Pipeline) -> Programs:
    """Return a `Simulation`'s programs. A `substep` writes no outputs, and a replay only those."""
    forward = launches([*pipeline.forward(), *pipeline.report(senses=True)])
    step = launches(pipeline.step(reports=True, senses=True))
    is_rk4 = integrator(pipeline.model.mj) == "rk4"  # whose outputs are from its last stage
    finish = per_block(calls.choose_all)
    rewind = per_block(calls.rewind)
    restore = [per_block(calls.restore_inputs), finish]
    return {
        "reset": [*launches([calls.reset]), finish],
        "set_const": [*pipeline.set_const(), per_block(state.screen_inputs)],
        "forward": [*launches([calls.remember_forward]), *forward, finish],
        "substep": launches([state.check_state, *pipeline.step()]),
        "step": [*launches([state.check_state, calls.remember_step]), *step],
        f"replay {LastCall.FORWARD.name}": [rewind, *forward, *restore],
        f"replay {LastCall.STEP.name}": [rewind, *(step if is_rk4 else forward), *restore],
        "rays": [*before_rays(), ray_calls.RAYS],
        "camera": [*before_rays(), ray_calls.CAMERA],
        "jacobian": launches([kinematics, com_pos_and_transmission, outputs.report_jacobian]),
    }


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
        self.mj = mj
        self._device = device
        self._memory_limit = memory_limit
        self._worlds = worlds
        self._threads = min(threads, -(-worlds // WIDTH))
        compiled = CompiledModel(mj, max_contacts)
        self.pipeline = Pipeline(compiled, frozenset(), compiled.is_articulated)
        self._room = {"rays": 0, "pixels": 0}
        values = self._values(frozenset(), self._room)
        self.plan = self._plan(values)
        self.plan.check_for(device, memory_limit, option="worlds")
        self.model = Model.allocate(values)
        self.data = SimulationData.allocate(values, resident=not device)
        compiled.fill(self.model)
        compiled.fill(self.data)
        self._arrays = self.model.arrays() | self.data.arrays()
        self._warnings = SolverWarnings(self.data)
        self._target = 0
        every = programs(self.pipeline)
        self._instance = Instance.compile(
            "simulation",
            self.model,
            self.data,
            every,
            device=device,
            threads=self._threads,
            later=every.keys() - _FIRST_PROGRAMS,
        )

    def _values(self, asked: Asked, room: dict[str, int]) -> Values:
        width = None if self._device else WIDTH
        values = self.pipeline.model.values(self._worlds, width, asked)
        values["remembered_inputs"] = values["input_numbers"]
        values |= ray_calls.sizes(**room)
        return {**values, **blocks.sizes(self._worlds, self._threads, width)}

    def _plan(self, values: Values) -> MemoryPlan:
        buffers = buffers_of({"model": Model, "data": SimulationData}, values)
        returned = sum(each.nbytes for each in buffers if each.name in _RETURNED)
        if returned:
            buffers += (Buffer("returned hits and images", (), "", returned),)
        return MemoryPlan(self._worlds, self._worlds, buffers)

    def _ask(self, names: Iterable[str]) -> None:
        """Take the memory for settings and outputs, and compute those outputs for the last call."""
        new = _ASKED_FOR.intersection(names) - self.pipeline.asked
        if not new:
            return
        self._grow(self.pipeline.asked | new, self._room)
        if not new.isdisjoint(ON_DEMAND):
            for call in LastCall.FORWARD, LastCall.STEP:
                self._aim(call)
                self._instance.run(f"replay {call.name}")

    def _grow(self, asked: Asked, room: dict[str, int]) -> None:
        pipeline = replace(self.pipeline, asked=asked)
        values = self._values(asked, room)
        plan = self._plan(values)
        plan.check_growth(self.plan, self._device, self._memory_limit, option="worlds")
        self._room = room
        self._set_const()
        self._instance.sync(sources_of(self.data))
        resized = self.data.resize(values, resident=not self._device)
        self._arrays |= self.data.arrays()
        self.plan = plan
        self._switch_to(pipeline, resized)
        note_sources(self.data)
        self._instance.runner.upload(["sources_seen"])

    def _switch_to(self, pipeline: Pipeline, resized: Collection[str] = ()) -> None:
        self.pipeline = pipeline
        self._instance.runner.reprogram(programs(pipeline), resized)

    def _aim(self, target: int) -> None:
        if target != self._target:  # so that a GPU's usual calls copy nothing
            self._instance.write(target=target)
            self._target = target

    def _choose(self, worlds: Worlds) -> None:
        """Let the next program skip all but these worlds."""
        if isinstance(worlds, np.ndarray):
            self._instance.write(skipped=~worlds[:, None])
        elif worlds is not None:
            write_negated(
                worlds, self._instance.runner.live("skipped", self._arrays["skipped"][:, 0])
            )

    def field(self, name: str, columns: slice | None = None) -> Any:
        if name == "time":
            (steps,) = self._instance.sync(["steps"])
            return np.asarray(steps[:, 0] * self.mj.opt.timestep)
        if name in _ASKED_FOR:
            self._ask([name])
        view = self._arrays[name][:, 0 if name in _ONE_A_WORLD else columns or slice(None)]
        return self._instance.runner.live(name, view)

    def assign(self, name: str, values: Array) -> None:
        if not values.size:
            return
        with np.errstate(over="ignore"):  # such a world diverges
            self._instance.write(**{name: values[:, None] if name in _ONE_A_WORLD else values})
        if self._device and name in SOURCES:
            self._instance.run("set_const")
            self._choose_solver()

    def own_settings(self) -> list[str]:
        """Name the settings of which each world has a copy."""
        return [name for name in SETTINGS if name in self.pipeline.asked]

    def unread(self, sensors: Iterable[int]) -> list[str]:
        indices = np.fromiter(sensors, int)
        is_unsupported = self._arrays["sensor_type"][indices] == SensorType.UNSUPPORTED
        return unread_sensors(self.mj, indices[is_unsupported])

    def step(self, steps: int) -> None:
        if self._set_const():
            check_controls(self.field)
        if steps > 1:
            self._instance.run("substep", steps - 1)
        self._run_and_watch("step")

    def forward(self, worlds: Worlds) -> None:
        self._set_const()
        self._choose(worlds)
        self._run_and_watch("forward")

    def _set_const(self) -> bool:
        """Return whether any input is unusual. A GPU is not waited for: its world diverges."""
        self._instance.run("set_const")
        if self._device or not np.count_nonzero(self._arrays["needs_host"]):
            return False
        self._choose_solver()
        return True

    def _choose_solver(self) -> None:
        """Change for good to the articulated solver once a world's own masses need it."""
        if self.pipeline.is_articulated:
            return
        (growth,) = self._instance.sync(["condition_growth"])
        needy = growth > self.model.matrix_growth_limit
        # No solver helps a world beyond `growth_limit`.
        if np.count_nonzero(needy) and growth[needy].min() <= self.model.growth_limit:
            self._switch_to(replace(self.pipeline, is_articulated=True))

    def _run_and_watch(self, program: str) -> None:
        self._instance.run(program)
        if not self._device:
            self._warnings.watch()

    def reset(self, worlds: Worlds, keyframe: int | None) -> None:
        self._aim(-1 if keyframe is None else keyframe)
        self._choose(worlds)
        self._instance.run("reset")

    def jacobian(self, kind: Literal["body", "site"], index: int) -> Jacobian:
        self._ask([JACOBIAN])
        self._aim(index + self.mj.nbody if kind == "site" else index)
        self._instance.run("jacobian")
        (columns,) = self._instance.sync([JACOBIAN])
        jacr, jacp = np.split(columns.transpose(0, 2, 1), 2, axis=1)
        return Jacobian(jacp.copy(), jacr.copy())

    def contacts(self) -> Contacts:
        counts, pairs, points, wrenches = self._instance.sync(
            ("contact_count", "contact_pair", "contact", "contact_push")
        )
        self._instance.sync(WARNINGS)
        self._warnings.watch()
        numbers = np.concatenate([points, wrenches], axis=2)
        return Contacts.of(counts[:, 0], self._arrays["pair_geom"][pairs], numbers)

    def rays(self, origins: Any, directions: Any, ignored_body: int, groups: int) -> Hits:
        shape = origins.shape[:2]
        self._make_room(rays=shape[1])
        self._instance.write(ray_request=(shape[1], groups, ignored_body))
        transfers.copy_in(self._instance, "ray_origin", origins)
        transfers.copy_in(self._instance, "ray_direction", directions)
        self._instance.run("rays")
        hits = (transfers.copy_out(self._instance, f"ray_{name}", shape) for name in Hits._fields)
        is_from_host = isinstance(origins, np.ndarray) and isinstance(directions, np.ndarray)
        return Hits._make(map(np.asarray, hits) if is_from_host else hits)

    def camera(self, view: Fields) -> Images:
        width, height = map(int, view["view_lens"][:2])
        self._make_room(pixels=item_count(width, height))
        self._instance.write(**view)
        self._instance.run("camera")
        shape = self._worlds, height, width
        return Images(
            depth=transfers.copy_out(self._instance, "depth", shape),
            segmentation=transfers.copy_out(self._instance, "segmentation", shape),
            rgb=transfers.copy_out(self._instance, "rgb", (*shape, 3)),
        )

    def _make_room(self, **wanted: int) -> None:
        """Get ready to cast this many rays, or those of this many pixels."""
        room = self._room | {name: max(self._room[name], each) for name, each in wanted.items()}
        if room != self._room or BVH not in self.pipeline.asked:
            self._grow(self.pipeline.asked | {BVH}, room)
        self._set_const()

    def contents(self) -> dict[str, Array]:
        names = snapshot.kept_names(self.data)
        return dict(zip(names, self._instance.sync(names), strict=True))

    def take(self, contents: dict[str, Array]) -> None:
        self._ask(name for name, array in contents.items() if array.size or name in SETTINGS)
        self._instance.write(**contents)
        self._choose_solver()

    def close(self) -> None:
        self._instance.close()
