"""Many worlds of one model, whichever engine steps them."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from worldbatch.rigid.engine import Array, Contacts, Engine, Hits, Jacobian, Worlds
from worldbatch.rigid.io.source import Source, index_of, read_model
from worldbatch.rigid.mujoco_engine import MujocoEngine
from worldbatch.rigid.native_engine import NativeEngine
from worldbatch.rigid.settings import SETTINGS
from worldbatch.rigid.tables import ON_DEMAND
from worldbatch.runtime.cuda import open_device
from worldbatch.runtime.instance import Resource
from worldbatch.runtime.memory import MemoryPlan
from worldbatch.util import checks, machine
from worldbatch.util.errors import InputError
from worldbatch.util.settings import DeviceName, MemoryLimit, Positive, Settings, Threads

_GEOM_GROUPS = 6
_SHORTEST = 1e-12  # of a ray's direction


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimulationSettings(Settings):
    worlds: Positive = 1
    """How many copies of the model are stepped together."""
    threads: Threads | None = None
    """CPU threads. By default the cores that the process may use."""
    max_contacts: Annotated[int, Meta(ge=1, le=2**20)] | None = None
    """Contact capacity of each world (nconmax). By default it is sized from the model."""
    engine: Literal["worldbatch", "mujoco"] = "worldbatch"
    """With mujoco, MuJoCo's own batch steps the worlds, whatever features the model has."""
    device: DeviceName = "cpu"
    """Where the worlds are stepped: cpu, cuda, or cuda:N for another GPU than the first."""
    memory_limit: MemoryLimit | None = None
    """Refuse to take more memory than this: bytes, or a size such as 2GB."""


def _read_only(view: Array) -> Array:
    if isinstance(view, np.ndarray):  # DLPack's consumers know no such flag
        view.flags.writeable = False
    return view


class _Output:
    """A live array of the engine, `[worlds, ...]`, which only the engine writes."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, simulation: "Simulation | None", owner: type) -> Array:
        if simulation is None:
            return self  # type: ignore[return-value]
        with simulation._using() as engine:
            view = engine.field(self.name)
        return view if isinstance(self, _Input) else _read_only(view)

    def __set__(self, simulation: "Simulation", value: ArrayLike) -> None:
        raise InputError(f"{self.name} is computed by the simulation, and cannot be set")


class _Input(_Output):
    """A live array that may be written in place, or assigned from anything that broadcasts."""

    def __set__(self, simulation: "Simulation", value: ArrayLike) -> None:
        with simulation._using() as engine:
            shape = engine.field(self.name).shape
            engine.assign(self.name, checks.broadcast(self.name, value, shape))


class Simulation:
    """Steps many worlds of an MJCF model. The arrays have MuJoCo's names and conventions.

    Beside the attributes below, it has each of `SETTINGS` to read and write, and each output in
    `ON_DEMAND` to read. Those take memory and time only from their first use on.

    Attributes:
        model: The compiled `mujoco.MjModel`, for names and sizes. Changing it has no effect.
    """

    qpos = _Input()
    qvel = _Input()
    act = _Input()
    ctrl = _Input()
    qfrc_applied = _Input()
    xfrc_applied = _Input()
    mocap_pos = _Input()
    mocap_quat = _Input()
    eq_active = _Input()

    time = _Output()
    qacc = _Output()
    actuator_force = _Output()
    contacts_dropped = _Output()
    unconverged = _Output()
    diverged = _Output()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Array: ...

        def __setattr__(self, name: str, value: Any) -> None: ...

    __slots__ = ("__weakref__", "_engine", "_gpu", "_resource", "model", "settings")

    def __init__(
        self,
        model: Source,
        worlds: int = 1,
        *,
        threads: int | None = None,
        max_contacts: int | None = None,
        engine: Literal["worldbatch", "mujoco"] = "worldbatch",
        device: str = "cpu",
        memory_limit: float | str | None = None,
    ) -> None:
        self.settings = settings = SimulationSettings.parse(
            {
                "worlds": worlds,
                "threads": threads,
                "max_contacts": max_contacts,
                "engine": engine,
                "device": device,
                "memory_limit": memory_limit,
            }
        )
        self.model = read_model(model)
        if settings.engine == "mujoco" and settings.device != "cpu":
            raise InputError(f"engine='mujoco' does not run on device={settings.device!r}")
        sizes = settings.worlds, self.threads, settings.max_contacts, settings.memory_limit
        self._gpu = open_device(settings.device)
        self._engine: Engine = (
            NativeEngine(copy.copy(self.model), *sizes, self._gpu)
            if settings.engine == "worldbatch"
            else MujocoEngine(copy.copy(self.model), *sizes)
        )
        self._resource = Resource("simulation", self._engine.close)
        self.reset()

    @property
    def worlds(self) -> int:
        return self.settings.worlds

    @property
    def threads(self) -> int:
        return self.settings.threads or machine.usable_cores()

    @property
    def memory(self) -> MemoryPlan:
        """Every buffer that was taken. It prints as a table."""
        with self._using() as engine:
            return engine.plan

    def step(self, n: int = 1) -> None:
        """Advance every world by `n` time steps. As in MuJoCo, outputs are from before the last."""
        steps = checks.check_whole("n", n, least=0, most=2**31 - 1)
        with self._using() as engine:
            if steps:
                engine.step(steps)

    def forward(self, worlds: ArrayLike | None = None) -> None:
        """Compute the outputs for the state as it is now, in all worlds or by index or by mask."""
        chosen = self._chosen(worlds)
        with self._using() as engine:
            engine.forward(chosen)

    def reset(self, worlds: ArrayLike | None = None, keyframe: str | int | None = None) -> None:
        """Restart worlds, given by index or by mask, in the model's own pose or a keyframe.

        Their masses, gains and other settings stay. Their outputs are zero until the next `step`
        or `forward`.
        """
        chosen = self._chosen(worlds)
        if keyframe is not None:
            keyframe = index_of(self.model, "keyframe", keyframe, self.model.nkey)
        with self._using() as engine:
            engine.reset(chosen, keyframe)

    def sensor(self, name: str | int) -> Array:
        """Return a live view of one sensor's readings, `[worlds, n]`."""
        index = index_of(self.model, "sensor", name, self.model.nsensor)
        first = self.model.sensor_adr[index]
        return self._readings([index], slice(first, first + self.model.sensor_dim[index]))

    @property
    def sensordata(self) -> Array:
        """All sensors' readings, side by side."""
        return self._readings(range(self.model.nsensor))

    def jac_site(self, site: str | int) -> Jacobian:
        """Return a site's Jacobians at the state as it is now, as `mj_jacSite` does."""
        index = index_of(self.model, "site", site, self.model.nsite)
        with self._using() as engine:
            return engine.jacobian("site", index)

    def jac_body(self, body: str | int) -> Jacobian:
        """Return those of a body's frame, as `mj_jacBody` does."""
        index = index_of(self.model, "body", body, self.model.nbody)
        with self._using() as engine:
            return engine.jacobian("body", index)

    def contacts(self) -> Contacts:
        """Return a copy of the contacts of the last step, with their forces."""
        with self._using() as engine:
            return engine.contacts()

    def rays(
        self,
        origins: ArrayLike,
        directions: ArrayLike,
        *,
        ignore_body: str | int | None = None,
        groups: Iterable[int] | None = None,
    ) -> Hits:
        """Cast rays at the state as it is now, and at the geoms of `groups` only, if given.

        Origins and directions broadcast to `[worlds, rays, 3]`.
        """
        rays = _checked_rays(origins, directions, self.worlds)
        flags = _group_flags(groups)
        body = -1
        if ignore_body is not None:
            body = index_of(self.model, "body", ignore_body, self.model.nbody)
        with self._using() as engine:
            return engine.rays(rays, body, flags)

    def lending(self) -> contextlib.AbstractContextManager[Engine]:
        """Hold the simulation, and lend its engine to an adapter."""
        return self._using()

    def close(self) -> None:
        """Free the threads and the memory. Arrays already handed out stay valid."""
        with self._resource.lock:
            if self._resource.is_open:
                self._resource.close()
                del self._engine
                self._gpu = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        with self._using() as engine:
            contents = {name: np.array(array) for name, array in engine.contents().items()}
            return {"model": engine.mj, "settings": self.settings.as_dict(), "contents": contents}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Simulation.__init__(self, state["model"], **state["settings"])
        with self._using() as engine:
            engine.take(state["contents"])

    def _chosen(self, worlds: Any) -> Worlds:
        """Return a mask. One that is on the simulation's GPU stays there."""
        place = not isinstance(worlds, np.ndarray) and getattr(worlds, "__dlpack_device__", None)
        is_on_gpu = self._gpu and place and place()[0] == self._gpu.dl_device[0]
        return worlds if worlds is None or is_on_gpu else _mask_of(worlds, self.worlds)

    def _readings(self, sensors: Iterable[int], columns: slice | None = None) -> Array:
        with self._using() as engine:
            if names := engine.unread(sensors):
                raise InputError(
                    f"this engine does not compute the sensor {', '.join(names)}. "
                    'Read others with sensor(name), or pass engine="mujoco"'
                )
            return _read_only(engine.field("sensordata", columns))

    @contextlib.contextmanager
    def _using(self) -> Iterator[Engine]:
        with self._resource.lock:
            self._resource.require_open()
            yield self._engine


def _declare(names: Iterable[str], kind: type[_Output]) -> None:
    for name in names:
        attribute = kind()
        attribute.__set_name__(Simulation, name)
        setattr(Simulation, name, attribute)


_declare(SETTINGS, _Input)
_declare(ON_DEMAND, _Output)


def _mask_of(worlds: ArrayLike, total: int) -> Array:
    given = np.atleast_1d(checks.real_array("worlds", worlds))
    if given.dtype == bool:
        return checks.broadcast("the mask of worlds", given, (total,))
    if given.size and (given.dtype.kind == "f" or given.min() < 0 or given.max() >= total):
        raise InputError(f"worlds={worlds!r:.80}: expected a mask, or indices below {total}")
    mask = np.zeros(total, bool)
    mask[given.astype(np.int64)] = True
    return mask


def _checked_rays(origins: ArrayLike, directions: ArrayLike, worlds: int) -> Array:
    """Return origins and directions side by side, `[worlds, rays, 6]`."""
    parts = {"origins": origins, "directions": directions}
    given = {name: np.atleast_2d(checks.real_array(name, part)) for name, part in parts.items()}
    shape = worlds, max(part.shape[-2] for part in given.values()), 3
    for name, part in given.items():
        checks.check_magnitude(name, part)
    if not (np.abs(given["directions"]) > _SHORTEST).any(axis=-1).all():
        raise InputError("a ray's direction is zero, or next to it")
    return np.concatenate(
        [checks.broadcast(name, part, shape) for name, part in given.items()], axis=2
    )


def _group_flags(wanted: Iterable[int] | None) -> Array:
    """Return a flag for each geom group."""
    every = np.arange(_GEOM_GROUPS)
    chosen = checks.real_array("groups", [*wanted]) if isinstance(wanted, Iterable) else wanted
    if chosen is not None and (np.ndim(chosen) != 1 or not np.isin(chosen, every).all()):
        raise InputError(
            f"groups={wanted!r:.80}: expected a list of numbers from 0 to {_GEOM_GROUPS - 1}"
        )
    return np.isin(every, every if chosen is None else chosen)
