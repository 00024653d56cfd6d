"""An instance: a model and a state in memory, and the runner of their compiled programs."""

import weakref
from collections.abc import Callable, Collection, Iterable
from typing import Any, Generic, TypeVar

from numpy.typing import ArrayLike, NDArray

from worldbatch.jit.tables import Table
from worldbatch.runtime.cpu import CpuRunner
from worldbatch.runtime.cuda.device import Device
from worldbatch.runtime.cuda.runner import CudaRunner
from worldbatch.runtime.runner import Programs, Runner
from worldbatch.util.errors import InputError
from worldbatch.util.locks import ForkSafeLock

ModelT = TypeVar("ModelT", bound=Table)
StateT = TypeVar("StateT", bound=Table)


class Resource:
    """Something that holds threads or a GPU's memory until it is closed or collected.

    Attributes:
        lock: Held by whoever uses it, so that another thread cannot close it meanwhile.
    """

    def __init__(self, name: str, release: Callable[[], None]) -> None:
        self.lock = ForkSafeLock()
        self._name = name
        self._release = weakref.finalize(self, release)

    @property
    def is_open(self) -> bool:
        return self._release.alive

    def require_open(self) -> None:
        if not self._release.alive:
            raise InputError(f"the {self._name} is closed")

    def close(self) -> None:
        with self.lock:
            self._release()


class Instance(Resource, Generic[ModelT, StateT]):
    """What an env, a `Simulation` and the packer's rollouts each run on.

    `model` and `state` are the host's arrays. On a GPU stages work on copies of those, which
    `read`, `sync` and `write` keep in step.
    """

    def __init__(self, name: str, model: ModelT, state: StateT, runner: Runner) -> None:
        super().__init__(name, runner.close)
        self.model = model
        self.state = state
        self.runner = runner

    @classmethod
    def compile(
        cls,
        name: str,
        model: ModelT,
        state: StateT,
        programs: Programs,
        *,
        device: Device | None = None,
        threads: int = 1,
        later: Collection[str] = (),
    ) -> "Instance[ModelT, StateT]":
        """Compile for a GPU or for CPU threads. Programs in `later` wait for their first run."""
        if device:
            return cls(name, model, state, CudaRunner(device, model, state, programs, later))
        return cls(name, model, state, CpuRunner(model, state, programs, threads, later))

    def run(self, program: str, repeats: int = 1) -> None:
        self.runner.run(program, repeats)

    def sync(self, names: Iterable[str]) -> list[NDArray[Any]]:
        """Bring the host's arrays of these names up to date, and return them without a copy."""
        names = list(names)
        self.runner.download(names)
        return [getattr(self.state, name) for name in names]

    def read(self, *names: str) -> tuple[NDArray[Any], ...]:
        """Return copies of arrays of the state."""
        return tuple(array.copy() for array in self.sync(names))

    def write(self, where: Any = ..., /, **values: ArrayLike) -> None:
        """Assign to arrays of the state, whole or at the index `where`."""
        if where is not ...:
            self.runner.download(values)
        for name, value in values.items():
            getattr(self.state, name)[where] = value
        self.runner.upload(values)

    def close(self) -> None:
        """Free the threads and the memory. Arrays that were handed out stay valid."""
        with self.lock:
            if self.is_open:
                super().close()
                del self.model, self.state, self.runner
