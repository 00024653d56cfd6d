"""Calls into NVIDIA's driver, with its errors as ours."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver as api

from worldbatch.core.errors import Error, InputError, OutOfMemory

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
