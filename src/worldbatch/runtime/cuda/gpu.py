"""A real GPU through NVIDIA's driver: memory, launches and graphs, on the caller's stream."""

import contextlib
import ctypes
import functools
import os
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from cuda.bindings import driver as api
from numpy.typing import NDArray

from worldbatch.runtime.cuda import compiler, dlpack
from worldbatch.runtime.cuda.device import BLOCK, Allocation, GridKernel, KernelCall, named_stream
from worldbatch.util.errors import Error, InputError, OutOfMemory

_FORKED = "CUDA cannot be used in a forked child; start the process with spawn"


def call(name: str, *arguments: Any) -> Any:
    """Call a function of the driver, and return its first result."""
    status, *results = getattr(api, name)(*arguments)
    if status != api.CUresult.CUDA_SUCCESS:
        kind = OutOfMemory if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY else Error
        raise kind(f"{name} failed with {status.name}")
    return results[0] if results else None


class Context:
    """A GPU's primary context, which torch, JAX and CuPy use too. It lasts as the process does."""

    def __init__(self, index: int) -> None:
        self._process = os.getpid()
        device = _find(index)
        self._handle = call("cuDevicePrimaryCtxRetain", device)
        prefix = "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_"
        kinds = (getattr(api.CUdevice_attribute, prefix + part) for part in ("MAJOR", "MINOR"))
        major, minor = (int(call("cuDeviceGetAttribute", kind, device)) for kind in kinds)
        self.capability = major, minor

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise Error(_FORKED)
        call("cuCtxPushCurrent", self._handle)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    def release(self, name: str, handle: Any) -> None:
        """Free something. The collector may do so at any time, even during someone's capture."""
        if os.getpid() == self._process:
            with self.current():
                relaxed = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
                before = call("cuThreadExchangeStreamCaptureMode", relaxed)
                try:
                    call(name, handle)
                finally:
                    call("cuThreadExchangeStreamCaptureMode", before)


context = functools.cache(Context)


def _find(index: int) -> Any:
    try:
        (status,) = api.cuInit(0)
    except RuntimeError:
        raise InputError("device='cuda' needs NVIDIA's driver, and none was found") from None
    if status == api.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        raise Error(_FORKED)
    if status != api.CUresult.CUDA_SUCCESS:
        raise InputError(f"device='cuda' needs a GPU, and the driver finds none ({status.name})")
    offered = call("cuDriverGetVersion") // 1000
    needed = api.CUDA_VERSION // 1000
    if offered < needed:
        raise InputError(
            f"device='cuda': the installed packages are for CUDA {needed}, and the driver is for "
            f"CUDA {offered}; update it, or install the extra cuda12 in place of cuda"
        )
    if index >= (count := call("cuDeviceGetCount")):
        raise InputError(f"device='cuda:{index}': the driver finds GPUs 0 to {count - 1} only")
    return call("cuDeviceGet", index)


OwnerT = TypeVar("OwnerT")

_DEFAULT_STREAM = 1  # for the driver and for DLPack
_NO_STREAM = -1  # DLPack's word for a consumer that orders its work by itself


class Gpu:
    """One env's use of a GPU. See `Device`."""

    def __init__(self, index: int) -> None:
        self.dl_device = (dlpack.CUDA, index)
        self._context = context(index)
        self._last_stream = _DEFAULT_STREAM
        self._done = _Event(self._context)  # follows the latest work
        self._held: deque[tuple[_Event, object]] = deque()
        self.after_wait: Callable[[], None] | None = None

    def free_memory(self) -> int:
        with self._context.current():
            return int(call("cuMemGetInfo"))

    def allocate(self, nbytes: int) -> Allocation:
        self._refuse_capture("take memory")
        with self._context.current():
            address = int(call("cuMemAlloc", max(nbytes, 1)))
        memory = _releasing(Allocation(address), self._context, "cuMemFree", address)
        self.clear(address, nbytes)
        return memory

    def allocate_pinned(self, nbytes: int) -> Allocation:
        with self._context.current():  # with unified addressing, a kernel uses the same address
            address = int(call("cuMemAllocHost", nbytes))
        ctypes.memset(address, 0, nbytes)
        return _releasing(Allocation(address), self._context, "cuMemFreeHost", address)

    def clear(self, address: int, nbytes: int) -> None:
        with self._queue() as stream:
            call("cuMemsetD8Async", address, 0, nbytes, stream)

    def write(self, address: int, content: NDArray[Any]) -> None:
        self._refuse_capture("copy from the host")
        content = np.ascontiguousarray(content)
        with self._queue() as stream:  # pageable memory has been read when this call returns
            call("cuMemcpyHtoDAsync", address, content.ctypes.data, content.nbytes, stream)

    def read(self, address: int, nbytes: int) -> NDArray[Any]:
        self.wait()
        content = np.empty(nbytes, np.uint8)
        with self._context.current():
            call("cuMemcpyDtoH", content.ctypes.data, address, nbytes)
        return content

    def wait(self) -> None:
        self._refuse_capture("copy to the host")
        if named_stream.get():  # its library's other streams may be waiting for this thread
            with self._queue() as stream:
                call("cuStreamSynchronize", stream)
        else:
            with self._context.current():  # a caller's graph may run our work on any stream
                call("cuCtxSynchronize")
        self._held.clear()
        if self.after_wait:
            self.after_wait()

    def launch(self, each: KernelCall, /) -> None:
        with self._queue() as stream:
            self._launch(each, stream)

    def record(self, calls: Sequence[KernelCall]) -> Callable[[], None]:
        for each in calls:
            _function(self._context, each.kernel)  # so that a stage's errors come now

        graph = functools.cache(functools.partial(_Graph, self._context, calls))

        def replay() -> None:
            with self._queue() as stream:
                if _captures(stream):  # a graph cannot be launched into another
                    for each in calls:
                        self._launch(each, stream)
                else:
                    call("cuGraphLaunch", graph().handle, stream)

        return replay

    def is_capturing(self) -> bool:
        with self._context.current():
            return _captures(self._stream())

    def from_dlpack(self, array: Any) -> dlpack.ForeignArray:
        # A lender refuses an array that is not on its own idea of the current GPU.
        with self._context.current(), self._selected_in_torch():
            return dlpack.from_dlpack(array, self._stream())

    def _selected_in_torch(self) -> contextlib.AbstractContextManager[object]:
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            selected: contextlib.AbstractContextManager[object] = torch.cuda.device(
                self.dl_device[1]
            )
            return selected
        return contextlib.nullcontext()

    def _stream(self) -> int:
        """Return the stream that `on_stream` names, or else the current one of torch or CuPy."""
        if named := named_stream.get():
            return named
        torch = sys.modules.get("torch")
        cupy = sys.modules.get("cupy")
        stream = 0
        if torch and torch.cuda.is_initialized():
            stream = torch.cuda.current_stream(self.dl_device[1]).cuda_stream
        if cupy and not stream:
            stream = cupy.cuda.get_current_stream(self.dl_device[1]).ptr
        return stream or _DEFAULT_STREAM

    def make_stream_wait(self, stream: int | None) -> None:
        if (stream := stream or _DEFAULT_STREAM) not in (self._last_stream, _NO_STREAM):
            with self._context.current():
                if not _captures(stream):  # a graph may not depend on work outside it
                    call("cuStreamWaitEvent", stream, self._done.handle, 0)

    def hold(self, owner: object) -> None:
        with self._queue() as stream:
            if not _captures(stream):
                while self._held and self._held[0][0].has_passed():
                    self._held.popleft()
                self._held.append((event := _Event(self._context), owner))
                call("cuEventRecord", event.handle, stream)

    @contextlib.contextmanager
    def _queue(self) -> Iterator[int]:
        """Lend the caller's stream, which first waits for what we gave to another."""
        self.make_stream_wait(stream := self._stream())
        with self._context.current():
            yield stream
            if not _captures(stream):
                call("cuEventRecord", self._done.handle, stream)
                self._last_stream = stream

    def _launch(self, each: KernelCall, stream: Any) -> None:
        function = _function(self._context, each.kernel)
        shape = (each.blocks, 1, 1, BLOCK, 1, 1)
        with _parameters(each) as parameters:
            call("cuLaunchKernel", function, *shape, 0, stream, parameters, 0)

    def _refuse_capture(self, action: str) -> None:
        if self.is_capturing():
            raise Error(
                f"an env cannot {action} inside a CUDA graph's capture; capture only steps, with "
                "actions on the GPU and scenes that are not streamed"
            )


class _Event:
    def __init__(self, context: Context) -> None:
        with context.current():
            self.handle = call("cuEventCreate", api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        _releasing(self, context, "cuEventDestroy", self.handle)

    def has_passed(self) -> bool:
        return bool(api.cuEventQuery(self.handle)[0] != api.CUresult.CUDA_ERROR_NOT_READY)


class _Graph:
    """A chain of launches. Capturing it would forbid other threads to wait for the GPU."""

    def __init__(self, context: Context, calls: Sequence[KernelCall]) -> None:
        draft = call("cuGraphCreate", 0)
        last = list[Any]()
        try:
            for each in calls:
                node = api.CUDA_KERNEL_NODE_PARAMS()
                node.func = _function(context, each.kernel)
                node.gridDimX = each.blocks
                node.blockDimX = BLOCK
                node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1
                with _parameters(each) as node.kernelParams:
                    last = [call("cuGraphAddKernelNode", draft, last, len(last), node)]
            self.handle = call("cuGraphInstantiate", draft, 0)
        finally:
            call("cuGraphDestroy", draft)
        _releasing(self, context, "cuGraphExecDestroy", self.handle)


@contextlib.contextmanager
def _parameters(each: KernelCall) -> Iterator[int]:
    """Lend the address of a pointer to each of a call's arguments."""
    words = np.array(each.arguments, np.int64)
    pointers = words.ctypes.data + words.itemsize * np.arange(len(words))
    yield pointers.ctypes.data


def _releasing(owner: OwnerT, context: Context, name: str, handle: Any) -> OwnerT:
    weakref.finalize(owner, context.release, name, handle).atexit = False
    return owner


def _captures(stream: int) -> bool:
    idle = api.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE
    return stream != _DEFAULT_STREAM and call("cuStreamIsCapturing", stream) != idle


@functools.cache
def _function(context: Context, kernel: GridKernel) -> Any:
    entry, code = compiler.machine_code(kernel, context.capability)
    with context.current():
        return call("cuModuleGetFunction", call("cuModuleLoadData", code), entry)
