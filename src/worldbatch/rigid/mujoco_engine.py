"""MuJoCo's own batch as an engine, for models that ours refuses."""

import contextlib
import ctypes
import os
import weakref
from collections.abc import Iterable, Iterator
from math import prod
from typing import Any

import numpy as np

from worldbatch.rigid.engine import MASSES, WARNINGS, Array, Contacts, Hits, check_controls
from worldbatch.rigid.io.source import MjModel, is_disabled, mujoco
from worldbatch.runtime.memory import Buffer, MemoryPlan
from worldbatch.util import machine
from worldbatch.util.errors import InputError, require

_OUTPUTS = ("qacc", "xpos", "xquat", "site_xpos", "site_xquat", "actuator_force", "sensordata")
_GAINS = ("actuator_gainprm", "actuator_biasprm")
_SETTINGS = {"gravity": "opt.gravity"} | {
    name: name for name in (*MASSES, *_GAINS, "dof_damping", "geom_friction", "pair_friction")
}


class MujocoEngine:
    """A setting is stored for each world only once it is asked for: it slows every step."""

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
        self.plan = _plan(mj, worlds, threads)
        self.plan.check(machine.free_memory(), memory_limit, option="worlds")
        self._batch = require("mujoco.batch", "rigid").Batch(mj, worlds, threads)
        self._worker = self._batch
        self._process = os.getpid()
        _engines.add(self)
        self._outputs = {name: np.zeros_like(self._batch.bind(name)) for name in _OUTPUTS}
        self._own = {name: np.zeros(worlds, np.int32) for name in ("diverged", *WARNINGS)}
        self._settings: dict[str, Array] = {}
        self._masses_seen: dict[str, Array] = {}

    def field(self, name: str, columns: slice | None = None) -> Array:
        if name in _SETTINGS:
            return self._setting(name)[..., : 3 if name in _GAINS else None]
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
        self._run("step", nstep=steps)
        self._own["diverged"] |= time < due  # MuJoCo restarts such a world, and its clock
        if is_disabled(self.mj, "autoreset"):
            state = np.column_stack([self._batch.bind("qpos"), self._batch.bind("qvel")])
            self._own["diverged"] |= ~(np.abs(state) < mujoco.mjMAXVAL).all(axis=1)

    def forward(self) -> None:
        self._run("forward")

    def reset(self, worlds: Array, keyframe: int | None) -> None:
        if len(worlds):
            key = -1 if keyframe is None else keyframe
            with self._working() as batch:
                batch.reset(worlds, key, stage=mujoco.mjtStage.mjSTAGE_NONE)
        for array in (self._outputs | self._own).values():
            array[worlds] = 0

    def contacts(self) -> Contacts:
        """The batch keeps none, so they are found anew, for the state as it is now."""
        data = mujoco.MjData(self.mj)
        found = []
        with self._working() as batch:
            model = batch.get_model(0)
            for world in range(batch.nsim):
                mujoco.mj_forward(batch.get_model(world, model), batch.get_data(world, data))
                found.append(_list_contacts(model, data))
        counts = np.array([len(rows) for rows in found])
        table = np.zeros((len(found), counts.max(), 15))
        for world, rows in enumerate(found):
            table[world, : len(rows)] = rows
        return Contacts.of(counts, table[..., :2].astype(np.int32), table[..., 2:])

    def rays(self, rays: Array, ignored_body: int, groups: Array) -> Hits:
        origins = rays[..., :3]
        directions = rays[..., 3:]
        with self._working() as batch:
            return Hits(*batch.ray(origins, directions, groups, bodyexclude=ignored_body))

    def contents(self) -> dict[str, Array]:
        return {"state": self._batch.state} | self._settings | self._outputs | self._own

    def take(self, contents: dict[str, Array]) -> None:
        for name in contents.keys() & _SETTINGS:
            self._setting(name)
        for name, array in self.contents().items():
            array[...] = contents[name]

    def close(self) -> None:
        self._batch = self._worker = None

    def _setting(self, name: str) -> Array:
        if name not in self._settings:
            self._settings[name] = self._batch.expand(_SETTINGS[name])
            if name in MASSES:
                self._masses_seen[name] = self._settings[name].copy()
        return self._settings[name]

    def _run(self, call: str, **options: int) -> None:
        try:
            with self._working() as batch:
                getattr(batch, call)(**options)
        except mujoco.batch.SimulationError as error:
            raise InputError(f"MuJoCo stopped: {error}") from error
        for name, array in self._outputs.items():
            array[...] = batch.bind(name)

    @contextlib.contextmanager
    def _working(self) -> Iterator[Any]:
        """Lend a batch that has threads in this process, with the present state and constants.

        A forked child inherits no thread. There the first batch only holds the arrays, to which
        the caller may have views.
        """
        seen = self._masses_seen
        is_stale = any((self._settings[name] != each).any() for name, each in seen.items())
        if self._process != os.getpid():
            self._worker = mujoco.batch.Batch(self.mj, self._batch.nsim, self._batch.nthread)
            self._process = os.getpid()
            is_stale = bool(seen)
            for name in _OUTPUTS:
                self._worker.bind(name)
        if (worker := self._worker) is not self._batch:
            worker.state[...] = self._batch.state
            for name, values in self._settings.items():
                worker.expand(_SETTINGS[name])[...] = values
        if is_stale:
            worker.set_const()
            self._masses_seen = {name: self._settings[name].copy() for name in seen}
        yield worker
        if worker is not self._batch:
            self._batch.state[...] = worker.state


_engines: weakref.WeakSet[MujocoEngine] = weakref.WeakSet()


def _keep_inherited_batches() -> None:
    """To destroy a batch would wait for its threads, which a forked child lacks."""
    for engine in _engines:
        for batch in engine._batch, engine._worker:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(batch))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited_batches)


def _plan(mj: MjModel, worlds: int, threads: int) -> MemoryPlan:
    """The batch allocates for itself, so this is an estimate."""
    data = mujoco.MjData(mj)
    state = mujoco.mj_stateSize(mj, mujoco.mjtState.mjSTATE_INTEGRATION)
    outputs = sum(getattr(data, name).size for name in _OUTPUTS)
    shapes = {
        "state": (worlds, state),
        "outputs": (worlds, 2 * outputs),
        "each thread's MjData": (threads, (data.nbuffer + data.narena) // 8),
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
