"""The base of every family's environment."""

import contextlib
import functools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from worldbatch.core import monitor, snapshot
from worldbatch.core.blueprint import BatchSpec, Blueprint
from worldbatch.core.episodes import Model
from worldbatch.core.metrics import Metric, Scorer
from worldbatch.core.monitor import Monitor
from worldbatch.core.options import Options
from worldbatch.core.random import stream_starts
from worldbatch.core.snapshot import Snapshot
from worldbatch.core.spaces import batched
from worldbatch.core.step_io import CudaIO, HostIO, StepIO
from worldbatch.jit.tables import Bools, Floats
from worldbatch.runtime.cuda import open_device
from worldbatch.runtime.cuda.device import Device
from worldbatch.runtime.cuda.runner import CudaRunner
from worldbatch.runtime.instance import Instance
from worldbatch.runtime.memory import MemoryPlan
from worldbatch.util.checks import check_seed
from worldbatch.util.errors import Error, InputError, unknown

Info: TypeAlias = dict[str, Any]

MOST_ROWS = 2**31 - 2


class BatchEnv(VectorEnv[Any, Any, Any]):
    """A batch of worlds, stepped by compiled stages. A family overrides `describe`.

    Attributes:
        options: Every option, as checked. Its `episode_length` is the most that any world lasts.
        given_options: The same, but with what the data decides still open, to make another env.
        layout: What each column of the observation means.
        memory: The plan of the env's memory.
        threads: The CPU threads in use.
    """

    options_type: ClassVar[type[Options]] = Options
    metrics: ClassVar[tuple[Metric, ...]] = ()
    scorer: ClassVar[type[Scorer]] = Scorer
    training: ClassVar[Mapping[str, Any]] = {}  # the trainer's defaults, if `register` has none
    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": ["rgb_array"],
        "render_fps": 10,
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    @classmethod
    def training_for(cls, options: Any) -> Mapping[str, Any]:
        """Return what these options change in the trainer's defaults."""
        return {}

    @classmethod
    def describe(cls, options: Any) -> Blueprint:
        """Return the blueprint of a batch with these options."""
        raise NotImplementedError

    @classmethod
    def evaluation_batches(cls, options: Any) -> Iterator[Options]:
        """Yield the options of batches whose first episodes make up one evaluation."""
        yield options

    @classmethod
    def plan(cls, **options: Any) -> MemoryPlan:
        """Return the memory that an env with these options would take."""
        checked = cls.options_type.parse(options)
        return BatchSpec(cls.describe(checked), checked, cls.metrics).plan()

    def __init__(self, **options: Any) -> None:
        given = self.given_options = self.options_type.parse(options)
        batch = BatchSpec(self.describe(given), given, self.metrics)
        self.options = replace(given, episode_length=int(batch.values["episode_length"]))
        self.memory = batch.plan()
        self.layout = batch.layout
        self.num_envs = batch.rows
        self.num_worlds = batch.worlds
        self.threads = batch.threads
        self._open(batch)

        self.render_mode = self.options.render_mode
        self.metadata = self.metadata | {"autoreset_mode": batch.mode}
        self.single_observation_space = Box(-np.inf, np.inf, (self.layout.width,), np.float32)
        self.observation_space = batched(self.single_observation_space, self.num_envs)
        self.single_action_space = batch.blueprint.action_space
        self.action_space = batched(self.single_action_space, self.num_envs)
        self.action_space.seed(self.options.seed)

    def _open(self, batch: BatchSpec) -> None:
        device = open_device(self.options.device)
        self.memory.check_for(device, self.options.memory_limit)
        if batch.rows > MOST_ROWS:
            raise InputError(f"num_envs={batch.rows}: a batch holds at most {MOST_ROWS} rows")
        model, state = batch.allocate()
        self._instance = self._instantiate(batch, model, state, device)
        self._lock = self._instance.lock
        runner = self._instance.runner
        ends = state, batch.blueprint.action_space, batch.outputs, self.options.copy
        self._io: StepIO = (
            CudaIO(runner, *ends) if isinstance(runner, CudaRunner) else HostIO(*ends)
        )
        self._blueprint: Any = batch.blueprint
        self._info = batch.info
        self._constants = batch.constants
        self._values = batch.values
        self._model_digest = ""
        self._stage_names = [launch.name for launch in batch.programs["step"]]
        self._has_monitor = monitor.PROGRAM in batch.programs
        self._seeded = self._started = False
        self.viewers: weakref.WeakSet[Any] = weakref.WeakSet()  # which close with the env

    def _instantiate(
        self, batch: BatchSpec, model: Any, state: Any, device: Device | None
    ) -> Instance[Any, Any]:
        later = {"refresh", monitor.PROGRAM, *batch.blueprint.extra_programs}
        return Instance.compile(
            "env", model, state, batch.programs, device=device, threads=self.threads, later=later
        )

    @property
    def _model(self) -> Any:
        return self._instance.model

    @property
    def _state(self) -> Any:
        return self._instance.state

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> tuple[Floats, Info]:
        """Restart every world, or those whose rows `options["reset_mask"]` marks."""
        with self._lock:
            self._require(started=False)
            worlds = _chosen_worlds(self._model, options)
            if not self._started and not worlds.all():
                raise InputError("reset_mask: reset every row once before resetting some")
            if not self._seeded:
                self._seed(worlds, self.options.seed)
            if seed is not None:
                self._seed(worlds, seed)
            self._seeded = True
            self._instance.write(reset_wanted=worlds)
            self._run("reset")
            return self._shown()

    def step(self, actions: Any) -> tuple[Floats, Floats, Bools, Bools, Info]:
        with self._lock:
            self._require(started=True)
            self._io.take(actions)
            self._run("step")
            out = self._io.results()
            info = _looked_up(self._info, out)
            return out["obs"], out["reward"], out["terminated"], out["truncated"], info

    def monitor(self) -> Monitor | None:
        """Return a way to step that keeps the episodes' statistics on the env's own device.

        There is none if `step` or `reset` is overridden, since it would pass them by.
        """
        is_overridden = any(
            name in vars(self) or getattr(type(self), name) is not getattr(BatchEnv, name)
            for name in ("step", "reset")
        )
        with self._lock:
            self._require(started=False)
            if is_overridden or not self._has_monitor:
                return None
            step = functools.partial(self._run, "step")
            return Monitor(
                self._instance, self._io, step, self._stepping, needs_host=self._needs_host
            )

    def expert_actions(self) -> tuple[NDArray[Any], Bools]:
        """Return what an expert would do in each row now, and the rows in which that is known."""
        raise InputError(f"{type(self).__name__} has no logs for expert_actions to follow")

    def with_options(self, **changes: Any) -> Self:
        """Return a new env of this kind and on the same data, with some options changed."""
        with self._lock:
            self._require(started=False)
            return type(self)(**self._portable_options().as_dict() | changes)

    def render(self) -> Any:
        """Return one frame a row, as `view.Frames`."""
        raise Error(f"{type(self).__name__} draws nothing; give it a render method")

    def snapshot(self) -> Snapshot:
        """Return a copy of every world, random streams included."""
        with self._lock:
            self._require(started=True)
            self._instance.sync(snapshot.kept_names(self._state))
            return snapshot.take(self._state, self._identity())

    def restore(self, saved: Snapshot) -> tuple[Floats, Info]:
        """Go back to a snapshot, and return the observation and info that held then."""
        with self._lock:
            self._require(started=False)
            snapshot.restore(self._state, self._identity(), saved)
            self._instance.runner.upload(snapshot.kept_names(self._state))
            self._seeded = self._started = True
            return self._shown()

    @property
    def counts(self) -> dict[str, int]:
        """What was skipped, dropped or repaired so far."""
        with self._lock:
            self._require(started=False)
            past, current = self._instance.sync(("faults", "faulty"))
            faults = {"non_finite_worlds": int(past.sum() + current.sum())}
            return {**self._blueprint.counts, **faults, **self._io.counts()}

    @property
    def row_worlds(self) -> NDArray[np.int32]:
        """The world of each row."""
        with self._lock:
            self._require(started=False)
            return np.array(self._model.world)

    def read(self, *names: str) -> tuple[NDArray[Any], ...]:
        """Return copies of arrays of the state."""
        with self._lock:
            self._require(started=True)
            return self._instance.read(*names)

    def files(self) -> dict[str, tuple[str, bytes]]:
        """Return, by option, the suffix and content of each file that a checkpoint must hold."""
        return {}

    def data_keys(self, most: int | None = None) -> set[int]:
        """Return 32 bits for each piece of data, up to `most`, that are the same from any file.

        An evaluation tells by these whether a policy was trained on its data.
        """
        return set()

    def data_digests(self) -> dict[str, set[int]]:
        """Return, by option, a 64-bit digest of each scene or other piece of data that it gave.

        A run compares these when it resumes, so that its data may move but not change.
        """
        return {}

    def deployment(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the facts, and the files by name, that an exported policy needs beside it."""
        return {}, {}

    def close_extras(self, **_: Any) -> None:
        for viewer in list(self.viewers):
            viewer.close()
        with self._lock:
            if self._instance.is_open:
                self._instance.close()
                self._blueprint = None
                del self._io, self._constants

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            self._require(started=False)
            return {
                "options": self._portable_options().as_dict(),
                "snapshot": self.snapshot() if self._started else None,
                "attributes": {
                    name: getattr(self, name)
                    for name in ("action_space", "spec", "_np_random", "_np_random_seed")
                },
            }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        BatchEnv.__init__(self, **saved["options"])
        vars(self).update(saved["attributes"])
        if saved["snapshot"]:
            self.restore(saved["snapshot"])

    def _portable_options(self) -> Options:
        """Return options that make this env again. A family puts data in the place of paths."""
        return self.given_options

    def _require(self, *, started: bool) -> None:
        self._instance.require_open()
        if started and not self._started:
            raise Error("call reset() first")

    def _seed(self, worlds: Bools, seed: int | Sequence[int | None]) -> None:
        streams, is_given = _streams(self._model, seed)
        seeded = worlds & is_given
        self._instance.write(seeded, stream=streams[seeded], episode=-1)
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))

    def _run(self, program: str) -> None:
        try:
            self._instance.run(program)
        except (InputError, RuntimeError):
            self._started = False  # a stage raised, and left its worlds half way through
            raise
        self._started = True

    @contextlib.contextmanager
    def _stepping(self) -> Iterator[None]:
        with self._lock:
            self._require(started=True)
            try:
                yield
            except (InputError, RuntimeError):
                self._started = False
                raise

    @property
    def _needs_host(self) -> bool:
        """Whether `_run` has work between two steps that their results depend on."""
        return False

    def _shown(self) -> tuple[Floats, Info]:
        out = self._io.results()
        return out["obs"], _looked_up(self._info, out)

    def _identity(self) -> dict[str, str]:
        if not self._model_digest:
            self._model_digest = snapshot.digest(self._model, self._blueprint.swapped)[:16]
        private = self._state.scratch_sizes() | {"threads", "scratch_slots", "lanes", "shared"}
        values = {name: value for name, value in self._values.items() if name not in private}
        return {
            "task": type(self).__name__,
            "num_envs": str(self.num_envs),
            "autoreset_mode": self.metadata["autoreset_mode"].value,
            "layout": str({part.name: part.shape for part in self.layout}),
            **{name: str(value) for name, value in values.items()},
            "list of stages": ", ".join(self._stage_names),
            "list of fields": str(list(self._state.fields)),
            "digest of data and weights": self._model_digest,
        }


def _looked_up(names: Mapping[str, Any], arrays: Mapping[str, Any]) -> Info:
    return {
        key: arrays[name] if isinstance(name, str) else _looked_up(name, arrays)
        for key, name in names.items()
    }


def _chosen_worlds(model: Model, options: Mapping[str, Any] | None) -> Bools:
    """Return which worlds are to restart."""
    if not isinstance(options, Mapping | None):
        raise InputError(f"the options of reset are a dict, not {options!r}")
    if others := set(options or ()) - {"reset_mask"}:
        raise unknown("option of reset", others.pop(), ["reset_mask"])
    if not options:
        return np.ones(len(model.first_row) - 1, bool)
    mask = options["reset_mask"]
    if not isinstance(mask, np.ndarray) or mask.dtype != bool or mask.shape != model.world.shape:
        raise InputError(f"reset_mask must be a NumPy array of {len(model.world)} booleans")
    worlds: Bools = mask[model.first_row[:-1]]
    if (splits := mask != worlds[model.world]).any():
        world = model.world[splits.argmax()]
        first = model.first_row[world]
        last = model.first_row[world + 1] - 1
        raise InputError(f"reset_mask splits world {world}, which owns rows {first} to {last}")
    return worlds


def _streams(model: Model, seed: Any) -> tuple[NDArray[np.uint64], Bools]:
    """Return each world's stream for a seed or a list of one a row, and whether it has a seed.

    A world takes the first seed among its rows that is not None.
    """
    worlds = len(model.first_row) - 1
    if not isinstance(seed, list | tuple | np.ndarray):
        return stream_starts(check_seed(seed), worlds), np.ones(worlds, bool)
    if getattr(seed, "ndim", 1) != 1 or len(seed) != len(model.world):
        raise InputError(f"a list of seeds needs one for each of the {len(model.world)} rows")
    starts = np.zeros(worlds, np.uint64)
    is_given = np.zeros(worlds, bool)
    for world, each in zip(model.world, seed, strict=True):
        if each is not None and not is_given[world]:
            starts[world] = stream_starts(check_seed(each), 1)[0]
            is_given[world] = True
    return starts, is_given
