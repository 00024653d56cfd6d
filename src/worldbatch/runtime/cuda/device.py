"""What the CUDA path asks of a GPU, or of the simulator that stands in for one."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from worldbatch.jit.stage import Stage
from worldbatch.runtime.cuda.dlpack import ForeignArray

WORDS = 5  # integers that a kernel takes, after the index of its thread
BLOCK = 64  # threads; small, so that a few thousand worlds still reach every multiprocessor

named_stream: ContextVar[int | None] = ContextVar("named_stream", default=None)


@contextlib.contextmanager
def on_stream(stream: int | None) -> Iterator[None]:
    """Queue this thread's work on a stream of a library that has no current one, such as XLA."""
    before = named_stream.set(stream)
    try:
        yield
    finally:
        named_stream.reset(before)


@dataclass(frozen=True)
class GridKernel:
    """A stage of an index and `WORDS` integers. `facts` are what its code cannot tell of it."""

    name: str
    stage: Stage
    facts: tuple[Any, ...] = ()
    reports_faults: bool = False  # to the `Faults.words` that are its last two


class KernelCall(NamedTuple):
    kernel: GridKernel
    threads: int
    words: tuple[int, ...]

    @property
    def arguments(self) -> tuple[int, ...]:
        return self.threads, *self.words, *(0 for _ in range(WORDS - len(self.words)))

    @property
    def blocks(self) -> int:
        return -(-self.threads // BLOCK)


@dataclass(eq=False)
class Allocation:
    """Bytes on a device, which are freed when the last reference to this goes."""

    address: int


class Device(Protocol):
    """All work is queued in order, behind the caller's. Only `read` and `wait` wait for it.

    Attributes:
        dl_device: DLPack's type and index of the device.
        after_wait: Called whenever the host has waited for the work so far.
    """

    dl_device: tuple[int, int]
    after_wait: Callable[[], None] | None

    def free_memory(self) -> int: ...

    def allocate(self, nbytes: int) -> Allocation:
        """Return zeroed memory."""

    def allocate_pinned(self, nbytes: int) -> Allocation:
        """Return zeroed memory of the host, which kernels can write."""

    def clear(self, address: int, nbytes: int) -> None: ...

    def write(self, address: int, content: NDArray[Any]) -> None: ...

    def read(self, address: int, nbytes: int) -> NDArray[Any]: ...

    def wait(self) -> None: ...

    def launch(self, call: KernelCall, /) -> None: ...

    def record(self, calls: Sequence[KernelCall]) -> Callable[[], None]:
        """Return a function that launches them all."""

    def is_capturing(self) -> bool:
        """Tell whether the caller is recording a CUDA graph."""

    def from_dlpack(self, array: Any) -> ForeignArray:
        """Take another library's array on this device, for the work that follows."""

    def make_stream_wait(self, stream: int | None) -> None:
        """Make a consumer's stream wait for the work so far."""

    def hold(self, owner: object) -> None:
        """Keep an object alive until the work so far is done."""
