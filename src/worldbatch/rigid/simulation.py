"""Many worlds of one model, whichever engine steps them."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from worldbatch.rigid.engine import Array, Contacts, Engine, Hits, Images, Jacobian, Worlds
from worldbatch.rigid.io.source import Source, index_of, read_model
from worldbatch.rigid.mujoco_engine import MujocoEngine
from worldbatch.rigid.native_engine import NativeEngine
from worldbatch.rigid.rendering.options import CameraOptions, Cameras, group_bits, view_of
from worldbatch.rigid.settings import SETTINGS
from worldbatch.rigid.tables import GEOM_GROUPS, ON_DEMAND
from worldbatch.runtime.cuda import open_device
from worldbatch.runtime.cuda.arrays import DeviceArray, as_device_array
from worldbatch.runtime.cuda.device import Device
from worldbatch.runtime.cuda.dlpack import packed_strides
from worldbatch.runtime.instance import Resource
from worldbatch.runtime.memory import MemoryPlan
from worldbatch.util import checks, machine
from worldbatch.util.errors import InputError, OutOfMemory
from worldbatch.util.settings import DeviceName, MemoryLimit, Positive, Settings, Threads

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
    cameras: Cameras = dataclasses.field(default_factory=dict)
    """By name, the options of a camera to add, or of one of the model's."""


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

    __slots__ = ("__weakref__", "_cameras", "_engine", "_gpu", "_resource", "model", "settings")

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
        cameras: Cameras | None = None,
    ) -> None:
        self.settings = settings = SimulationSettings.parse(
            {
                "worlds": worlds,
                "threads": threads,
                "max_contacts": max_contacts,
                "engine": engine,
                "device": device,
                "memory_limit": memory_limit,
                "cameras": {} if cameras is None else cameras,
            }
        )
        self.model = read_model(model)
        self._cameras = CameraOptions.parse_all(settings.cameras)
        for name in self._cameras:
            view_of(self.model, self._cameras, name, 1, 1)  # which refuses an unknown name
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

        Origins and directions broadcast to `[worlds, rays, 3]`. If either is on the simulation's
        GPU, it must have that very shape, and the hits stay there.
        """
        bits = group_bits(_checked_groups(groups))
        body = -1
        if ignore_body is not None:
            body = index_of(self.model, "body", ignore_body, self.model.nbody)
        with self._using() as engine:
            rays = self._checked_rays(origins=origins, directions=directions)
            return engine.rays(rays["origins"], rays["directions"], body, bits)

    def camera(self, name: str | int, width: int, height: int) -> Images:
        """Render one of the model's cameras, or of `cameras`, at the state as it is now."""
        with self._using() as engine:
            view = view_of(engine.mj, self._cameras, name, width, height)
            try:
                return engine.camera(view)
            except OutOfMemory as error:
                raise OutOfMemory(f"with images of {width} x {height}, {error}") from None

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
        return (
            worlds if worlds is None or self._is_on_gpu(worlds) else _mask_of(worlds, self.worlds)
        )

    def _is_on_gpu(self, array: Any) -> bool:
        place = not isinstance(array, np.ndarray) and getattr(array, "__dlpack_device__", None)
        return bool(self._gpu and place and place()[0] == self._gpu.dl_device[0])

    def _checked_rays(self, **parts: Any) -> dict[str, Any]:
        """Return each as `[worlds, rays, 3]`, on the device where it is."""
        given: dict[str, Any] = {
            name: _rays_on_gpu(self._gpu, name, part, self.worlds)
            if self._gpu and self._is_on_gpu(part)
            else _rays_on_host(name, part)
            for name, part in parts.items()
        }
        shape = self.worlds, max(part.shape[-2] for part in given.values()), 3
        for name, part in given.items():
            if isinstance(part, np.ndarray):
                given[name] = checks.broadcast(name, part, shape)
            elif part.shape != shape:
                raise InputError(f"{name} has the shape {shape}, which {part.shape} does not fit")
        return given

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


def _rays_on_gpu(gpu: Device, name: str, array: Any, worlds: int) -> DeviceArray:
    if tuple(array.__dlpack_device__()) != gpu.dl_device:
        raise InputError(f"{name} is on another device than the simulation")
    try:
        given = as_device_array(gpu, array)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(f"{name} cannot be read through DLPack: {error}") from None
    packed = packed_strides(given.shape, given.dtype.itemsize)
    is_packed = all(
        a == b or n == 1 for a, b, n in zip(given.strides, packed, given.shape, strict=True)
    )
    has_shape = given.ndim == 3 and given.shape[::2] == (worlds, 3)
    if given.dtype != np.float32 or not has_shape or not is_packed:
        raise InputError(
            f"{name} is {given.dtype} of the shape {given.shape}; "
            f"on a GPU, expected contiguous float32 of the shape ({worlds}, rays, 3)"
        )
    return given


def _rays_on_host(name: str, array: ArrayLike) -> Array:
    given = np.atleast_2d(checks.real_array(name, array))
    checks.check_magnitude(name, given)
    if name == "directions" and not (np.abs(given) > _SHORTEST).any(axis=-1).all():
        raise InputError("a ray's direction is zero, or next to it")
    return given


def _checked_groups(wanted: Iterable[int] | None) -> Iterable[int]:
    every = range(GEOM_GROUPS)
    chosen = checks.real_array("groups", [*wanted]) if isinstance(wanted, Iterable) else wanted
    if chosen is not None and (np.ndim(chosen) != 1 or not np.isin(chosen, every).all()):
        raise InputError(
            f"groups={wanted!r:.80}: expected a list of numbers from 0 to {GEOM_GROUPS - 1}"
        )
    return every if chosen is None else chosen
