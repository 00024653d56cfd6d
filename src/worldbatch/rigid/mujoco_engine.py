"""MuJoCo's own batch as an engine, for models that ours refuses."""

import contextlib
import ctypes
import os
import weakref
from collections.abc import Iterable, Iterator
from math import prod
from typing import Any, Literal

import numpy as np

from worldbatch.rigid.engine import (
    WARNINGS,
    Array,
    Contacts,
    Hits,
    Images,
    Jacobian,
    Worlds,
    check_controls,
)
from worldbatch.rigid.io.actuators import parameter_count
from worldbatch.rigid.io.source import Fields, MjModel, is_disabled, mujoco
from worldbatch.rigid.io.support import check_support
from worldbatch.rigid.native_engine import NativeEngine
from worldbatch.rigid.settings import OPTIONS, PARAMETERS, SETTINGS, SOURCES
from worldbatch.rigid.tables import GEOM_GROUPS, ON_DEMAND
from worldbatch.rigid.types import LastCall
from worldbatch.runtime.memory import Buffer, MemoryPlan
from worldbatch.util import machine
from worldbatch.util.errors import InputError, require

_OUTPUTS = ("qacc", "actuator_force", "sensordata")
_NOT_IN_BATCH = "cfrc_ext"  # which MuJoCo computes only for some sensors
_SEEN_SETTINGS = {*SOURCES, "cam_pos", "cam_quat"}
_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class MujocoEngine:
    """Settings and most outputs are stored for each world only once they are asked for."""

    def __init__(
        self,
        mj: MjModel,
        worlds: int,
        threads: int,
        max_contacts: int | None,
        memory_limit: float | str | None,
    ) -> None:
        if max_contacts is not None:
            raise InputError('max_contacts does not apply to engine="mujoco", which keeps them all')
        self.mj = mj
        threads = min(threads, worlds)
        self.plan = _plan(mj, worlds, threads, _OUTPUTS)
        self.plan.check(machine.free_memory(), memory_limit, option="worlds")
        self._batch = _batch_of(mj, worlds, threads)
        self._worker = self._batch
        self._process = os.getpid()
        _engines.add(self)
        self._outputs = {name: np.zeros_like(self._batch.bind(name)) for name in _OUTPUTS}
        self._own = {name: np.zeros(worlds, np.int32) for name in ("diverged", *WARNINGS)}
        self._last_call = np.zeros(worlds, np.int32)
        self._last_state = np.zeros_like(self._batch.state)  # that it started from
        self._settings: dict[str, Array] = {}
        self._sources_seen: dict[str, Array] = {}
        self._renderer: NativeEngine | None = None

    def field(self, name: str, columns: slice | None = None) -> Array:
        if name in PARAMETERS:
            return self._setting(name)[..., : parameter_count(self.mj)]
        if name in SETTINGS:
            return self._setting(name)[...]
        if name in ON_DEMAND and name not in self._outputs:
            self._add_output(name)
        found = (self._outputs | self._own).get(name)
        array: Array = self._batch.bind(name) if found is None else found
        return array[..., columns or slice(None)]

    def assign(self, name: str, values: Array) -> None:
        self.field(name)[...] = values

    def unread(self, sensors: Iterable[int]) -> list[str]:
        return []

    def step(self, steps: int) -> None:
        check_controls(self.field)
        time = self._batch.bind("time")
        due = time + (steps - 0.5) * self.mj.opt.timestep
        if steps > 1:
            with self._working() as batch:
                batch.step(nstep=steps - 1)
        self._run(LastCall.STEP, None)
        self._own["diverged"] |= time < due  # MuJoCo restarts such a world, and its clock
        if is_disabled(self.mj, "autoreset"):
            state = np.column_stack([self._batch.bind("qpos"), self._batch.bind("qvel")])
            self._own["diverged"] |= ~(np.abs(state) < mujoco.mjMAXVAL).all(axis=1)

    def forward(self, worlds: Worlds) -> None:
        self._run(LastCall.FORWARD, worlds)

    def reset(self, worlds: Worlds, keyframe: int | None) -> None:
        chosen = self._indices(worlds)
        if len(chosen):
            key = -1 if keyframe is None else keyframe
            with self._working() as batch:
                batch.reset(chosen, key, stage=mujoco.mjtStage.mjSTAGE_NONE)
        for array in (*self._outputs.values(), *self._own.values(), self._last_call):
            array[chosen] = 0

    def jacobian(self, kind: Literal["body", "site"], index: int) -> Jacobian:
        compute = mujoco.mj_jacSite if kind == "site" else mujoco.mj_jacBody
        found = Jacobian(*np.zeros((2, self._batch.nsim, 3, self.mj.nv)))
        for world, model, data in self._each(self._indices(None)):
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            compute(model, data, found.jacp[world], found.jacr[world], index)
        return found

    def contacts(self) -> Contacts:
        """The batch keeps none, so they are found anew, for the state as it is now."""
        found = []
        for _, model, data in self._each(self._indices(None)):
            mujoco.mj_forward(model, data)
            found.append(_list_contacts(model, data))
        counts = np.array([len(rows) for rows in found])
        table = np.zeros((len(found), counts.max(), 15))
        for world, rows in enumerate(found):
            table[world, : len(rows)] = rows
        return Contacts.of(counts, table[..., :2].astype(np.int32), table[..., 2:])

    def rays(self, origins: Array, directions: Array, ignored_body: int, groups: int) -> Hits:
        flags = (groups >> np.arange(GEOM_GROUPS) & 1).astype(bool)
        with self._working() as batch:
            return Hits(*batch.ray(origins, directions, flags, bodyexclude=ignored_body))

    def camera(self, view: Fields) -> Images:
        """MuJoCo renders only through GL, so our own engine does, from a copy of the poses."""
        if self._renderer is None:
            check_support(self.mj, remedy="Remove these to use a camera, or cast rays")
            self._renderer = NativeEngine(
                self.mj, self._batch.nsim, self._batch.nthread, None, None
            )
            self._renderer.reset(None, None)
        for name in (*self._settings.keys() & _SEEN_SETTINGS, "qpos", "mocap_pos", "mocap_quat"):
            self._renderer.field(name)
            self._renderer.assign(name, self.field(name))
        return self._renderer.camera(view)

    def contents(self) -> dict[str, Array]:
        last = {"last_call": self._last_call, "last_state": self._last_state}
        return {"state": self._batch.state} | last | self._settings | self._outputs | self._own

    def take(self, contents: dict[str, Array]) -> None:
        for name in contents.keys() & {*SETTINGS, *ON_DEMAND}:
            self.field(name)
        for name, array in self.contents().items():
            array[...] = contents[name]

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
        self._batch = self._worker = self._renderer = None

    def _indices(self, worlds: Worlds) -> Array:
        return np.arange(self._batch.nsim) if worlds is None else np.flatnonzero(worlds)

    def _setting(self, name: str) -> Array:
        if name not in self._settings:
            self._settings[name] = _expand(self._batch, name)
            if name in SOURCES:
                self._sources_seen[name] = self._settings[name].copy()
        return self._settings[name]

    def _add_output(self, name: str) -> None:
        self._outputs[name] = np.zeros_like(self._batch.bind(name))
        self._worker.bind(name)
        self.plan = _plan(self.mj, self._batch.nsim, self._batch.nthread, self._outputs)
        self._replay(name, np.flatnonzero(self._last_call))

    def _replay(self, name: str, worlds: Array) -> None:
        """Compute an output by doing each world's last call again."""
        for world, model, data in self._each(worlds):
            mujoco.mj_setState(model, data, self._last_state[world], _STATE)
            has_stepped = self._last_call[world] == LastCall.STEP
            (mujoco.mj_step if has_stepped else mujoco.mj_forward)(model, data)
            mujoco.mj_rnePostConstraint(model, data)
            self._outputs[name][world] = getattr(data, name)

    def _each(self, worlds: Array) -> Iterator[tuple[int, MjModel, Any]]:
        """Yield each of these worlds with its own model, and data that holds its state."""
        data = mujoco.MjData(self.mj)
        with self._working() as batch:
            model = batch.get_model(0)
            for world in worlds:
                yield world, batch.get_model(world, model), batch.get_data(world, data)

    def _run(self, call: LastCall, worlds: Worlds) -> None:
        chosen = self._indices(worlds)
        if not len(chosen):
            return
        self._last_call[chosen] = call
        self._last_state[chosen] = self._batch.state[chosen]
        with self._working() as batch:
            (batch.step if call == LastCall.STEP else batch.forward)(chosen)
        for name, array in self._outputs.items():
            array[chosen] = batch.bind(name)[chosen]
        if _NOT_IN_BATCH in self._outputs:
            self._replay(_NOT_IN_BATCH, chosen)

    @contextlib.contextmanager
    def _working(self) -> Iterator[Any]:
        """Lend a batch that has threads in this process, with the present state and constants.

        A forked child inherits no thread. There the first batch only holds the arrays, to which
        the caller may have views.
        """
        seen = self._sources_seen
        is_stale = any((self._settings[name] != each).any() for name, each in seen.items())
        if self._process != os.getpid():
            self._worker = _batch_of(self.mj, self._batch.nsim, self._batch.nthread)
            self._process = os.getpid()
            is_stale = bool(seen)
            for name in self._outputs:
                self._worker.bind(name)
        if (worker := self._worker) is not self._batch:
            worker.state[...] = self._batch.state
            for name, values in self._settings.items():
                _expand(worker, name)[...] = values
        try:
            if is_stale:
                worker.set_const()
                self._sources_seen = {name: self._settings[name].copy() for name in seen}
            yield worker
        except mujoco.batch.SimulationError as error:
            raise InputError(f"MuJoCo stopped: {error}") from error
        if worker is not self._batch:
            self._batch.state[...] = worker.state


def has_hidden_state(mj: MjModel) -> bool:
    """Tell whether each world needs an `MjData` of its own, for what its state leaves out."""
    flags = (int(getattr(mujoco.mjtEnableBit, f"mjENBL_{name}")) for name in ("SLEEP", "IPC"))
    return any(mj.opt.enableflags & flag for flag in flags)


def _batch_of(mj: MjModel, worlds: int, threads: int) -> Any:
    return require("mujoco.batch", "rigid").Batch(mj, worlds, threads, has_hidden_state(mj))


def _expand(batch: Any, name: str) -> Array:
    values: Array = batch.expand(f"opt.{name}" if name in OPTIONS else name)
    return values


_engines: weakref.WeakSet[MujocoEngine] = weakref.WeakSet()


def _keep_inherited_batches() -> None:
    """To destroy a batch would wait for its threads, which a forked child lacks."""
    for engine in _engines:
        for batch in engine._batch, engine._worker:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(batch))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited_batches)


def _plan(mj: MjModel, worlds: int, threads: int, names: Iterable[str]) -> MemoryPlan:
    """The batch allocates for itself, so this is an estimate."""
    data = mujoco.MjData(mj)
    outputs = sum(getattr(data, name).size for name in names)
    shapes = {
        "state": (worlds, 2 * mujoco.mj_stateSize(mj, _STATE)),
        "outputs": (worlds, 2 * outputs),
        "MjData": (worlds if has_hidden_state(mj) else threads, (data.nbuffer + data.narena) // 8),
    }
    buffers = (Buffer(name, shape, "float64", 8 * prod(shape)) for name, shape in shapes.items())
    return MemoryPlan(worlds, worlds, tuple(buffers))


def _list_contacts(model: MjModel, data: Any) -> Array:
    """Return for each contact between geoms the two, and then its numbers as in `Contacts`."""
    contacts = data.contact
    rows = []
    push = np.zeros(6)
    for index in np.flatnonzero((contacts.efc_address >= 0) & (contacts.geom >= 0).all(axis=1)):
        mujoco.mj_contactForce(model, data, index, push)
        contact = contacts[index]
        frame = contact.frame.reshape(3, 3)
        pushes = (push.reshape(2, 3) @ frame).ravel()
        rows.append([*contact.geom, *contact.pos, *frame[0], contact.dist, *pushes])
    return np.reshape(rows, (-1, 15))
