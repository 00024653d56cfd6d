"""A work-stealing thread pool that runs a list of kernels over chunks of worlds.

A step is dispatched once, without the GIL. Each thread drains its own queue of chunks and then
the others', so a thread that is late or missing costs time but never blocks the step. Between
steps a worker polls briefly before it sleeps, since waking it can take as long as a small step.

Numba's pools abort after a fork or under concurrent calls, and Python's take longer to dispatch
than a small step takes.
"""

import ctypes
import os
import sys
import threading

import numpy as np
from numba import typeof

from worldbatch.jit.atomics import Words, add, call_kernel, call_system, peek, swap, throw
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage

# Words of the control block. Those that threads race on have a cache line each.
_ROUND = 0
_PENDING = 16
_REPEATS = 32
_YIELD = 33
_FAILED = 34
_LENGTH = 35
_KERNELS = 36
# Words of a thread's queue: its chunks, the exception that the thread met, and its tables.
_NEXT, _FIRST, _END, _EXCEPTION, _STATUS, _FAILED_KERNEL, _TABLES = range(7)
_QUEUE_WORDS = 16
_POLLS = 200  # about 0.1 ms


@host_kernel
def _raise(exception: int) -> None:
    throw(exception)


@stage
def _run_kernels(control: Words, mine: Words, first: int, last: int) -> None:
    for index in range(control[_LENGTH]):
        if peek(control, _FAILED):  # an endless loop would take its time in each chunk
            break
        status, exception = call_kernel(control[_KERNELS + index], mine[_TABLES], first, last)
        if exception:
            mine[_EXCEPTION] = exception
            mine[_STATUS] = status
            mine[_FAILED_KERNEL] = index
            swap(control, _FAILED, 1)


@stage
def _drain(control: Words, queues: Words, bounds: Words, me: int) -> None:
    """Run chunks until no queue has any. Only who holds a chunk may read the round's kernels."""
    for turn in range(len(queues)):
        queue = queues[(me + turn) % len(queues)]
        while True:
            chunk = add(queue, _NEXT, 1)
            if chunk >= queue[_END]:
                break
            for _ in range(control[_REPEATS]):
                _run_kernels(control, queues[me], bounds[chunk], bounds[chunk + 1])
            add(control, _PENDING, -1)


@host_kernel
def _dispatch(control: Words, queues: Words, bounds: Words, kernels: Words, repeats: int) -> int:
    """Run a round to its end, and return the thread that met an exception, or -1."""
    for index in range(len(kernels)):
        control[_KERNELS + index] = kernels[index]
    control[_LENGTH] = len(kernels)
    control[_REPEATS] = repeats
    control[_PENDING] = len(bounds) - 1
    control[_FAILED] = 0
    for thread in range(len(queues)):
        queues[thread, _EXCEPTION] = 0
    for thread in range(len(queues)):
        swap(queues[thread], _NEXT, queues[thread, _FIRST])
    add(control, _ROUND, 1)
    _drain(control, queues, bounds, 0)
    while peek(control, _PENDING):
        call_system(control[_YIELD])
    for thread in range(len(queues)):
        if queues[thread, _EXCEPTION]:
            return thread
    return -1


@host_kernel
def _worker_loop(control: Words, queues: Words, bounds: Words, me: int) -> None:
    """Help with rounds until none has come for a while."""
    served = -1
    polls = 0
    while polls < _POLLS:
        current = peek(control, _ROUND)
        if current == served:
            polls += 1
            call_system(control[_YIELD])
        else:
            served = current
            polls = 0
            _drain(control, queues, bounds, me)


def _yield_address() -> int:
    """Return the system's function that offers this thread's core to another thread."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return int(ctypes.cast(function, ctypes.c_void_p).value or 0)


class KernelError(Exception):
    """The kernel at `index` returned `status`, and raised the exception that is the cause."""

    def __init__(self, index: int, status: int, exception: int) -> None:
        self.index = int(index)
        self.status = int(status)
        try:
            _raise(exception)
        except Exception as error:
            self.__cause__ = error


class ThreadPool:
    """The calling thread and its workers. One caller may use it at a time."""

    def __init__(self, tables: list[int], bounds: Words, most_kernels: int) -> None:
        """Share out the chunks, of which chunk `i` holds worlds `bounds[i]` to `bounds[i + 1]`.

        There is one thread for each address in `tables`, which it hands to the kernels.
        """
        threads = len(tables)
        control = np.zeros(_KERNELS + most_kernels, np.int64)
        control[_YIELD] = _yield_address()
        queues = np.zeros((threads, _QUEUE_WORDS), np.int64)
        queues[:, _TABLES] = tables
        shares = np.arange(threads + 1) * (len(bounds) - 1) // threads
        queues[:, _FIRST] = shares[:-1]
        queues[:, _END] = shares[1:]
        queues[:, _NEXT] = shares[1:]
        self._shared = control, queues, bounds
        self._workers: list[tuple[threading.Thread, threading.Lock]] = []
        self._process: int | None = None
        self._closing = False

    def run(self, kernels: Words, repeats: int) -> None:
        if self._process != os.getpid():  # the first run here: a forked child inherits no thread
            self._start()
        self._wake()
        failed = _dispatch(*self._shared, kernels, repeats)
        if failed >= 0:
            queue = self._shared[1][failed]
            raise KernelError(queue[_FAILED_KERNEL], queue[_STATUS], queue[_EXCEPTION])

    def close(self) -> None:
        self._closing = True
        self._wake()
        for thread, _ in self._workers:
            if thread is not threading.current_thread():  # a collection can run on any thread
                thread.join()

    def _start(self) -> None:
        self._process = os.getpid()
        self._workers = []
        queues = self._shared[1]
        queues[:, _NEXT] = queues[:, _END]
        for me in range(1, len(queues)):
            _worker_loop.compile(tuple(map(typeof, (*self._shared, me))))  # type: ignore[attr-defined]
            wake_lock = threading.Lock()
            thread = threading.Thread(
                target=self._work, args=(me, wake_lock), name=f"worldbatch-{me}", daemon=True
            )
            thread.start()
            self._workers.append((thread, wake_lock))

    def _wake(self) -> None:
        for _, wake_lock in self._workers:
            if wake_lock.locked():
                wake_lock.release()

    def _work(self, me: int, wake_lock: threading.Lock) -> None:
        while wake_lock.acquire() and not self._closing:
            _worker_loop(*self._shared, me)
