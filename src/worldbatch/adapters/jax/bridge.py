"""Lets a compiled JAX program call Python on XLA's own buffers, and on a GPU on its stream."""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import Buffer, buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from worldbatch.runtime.cuda import dlpack
from worldbatch.runtime.cuda.arrays import DeviceArray
from worldbatch.runtime.cuda.device import on_stream
from worldbatch.runtime.cuda.io_kernels import copy_call
from worldbatch.util.errors import InputError

_KEPT_GRAPHS = 16  # of copies, by their addresses, which stay the same throughout a scan
_C_LIBRARY = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)
_FloatEnvironment = ctypes.c_uint64 * 16  # room for any system's fenv_t


class Bridge:
    """JAX's side of the device on which an env or a simulation has the array `sample`.

    Attributes:
        view: Inside a callback, returns one of XLA's buffers as an array of ours, without a copy.
    """

    def __init__(self, owner: str, sample: Any) -> None:
        self._owner = owner
        self._gpu = sample.device if isinstance(sample, DeviceArray) else None
        kind, index = sample.__dlpack_device__()
        self._platform = "cpu" if kind == dlpack.CPU else "cuda"
        self._device = _jax_device(self._platform, index)
        self._float_environment = _float_environment()
        self.view: Callable[[Any], Any] = Buffer.__array__
        if self._gpu:
            self.view = self._view_on_gpu
            self._record = functools.lru_cache(_KEPT_GRAPHS)(self._gpu.record)

    def checked(self, name: str, value: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        """Return an argument in this type, or refuse it. No real number passes for an integer."""
        array = self._as_array(name, value)
        is_real = np.dtype(dtype).kind == "f"
        if not jnp.isdtype(array.dtype, ("integral", "real floating" if is_real else "bool")):
            wanted = "real numbers" if is_real else "integers"
            raise InputError(f"{name} has the type {array.dtype}, but must hold {wanted}")
        if array.shape != shape:
            raise InputError(f"{name} has the shape {array.shape}, not {shape}")
        return array.astype(dtype)

    def callback(
        self, function: Callable[..., None], results: Any, *, has_side_effect: bool
    ) -> Callable[..., Any]:
        """Return a JAX function whose results `function(results, *arguments)` writes in place.

        The collector cannot see through a compiled program, so `function` must not refer to
        whatever holds that program.
        """

        def on_host(context: Any, *buffers: Any) -> None:
            # XLA flushes subnormal numbers to zero, so results would depend on a world's thread.
            before = _float_environment()
            _C_LIBRARY.fesetenv(self._float_environment)
            try:
                function(*buffers)
            finally:
                _C_LIBRARY.fesetenv(before)

        def on_gpu(context: Any, *buffers: Any) -> None:
            with on_stream(self._stream(context)):
                on_host(context, *buffers)

        run = on_gpu if self._gpu else on_host
        call = buffer_callback(run, results, has_side_effect=has_side_effect)

        def guarded(*arguments: Any) -> Any:
            guard = functools.partial(_guard.bind, owner=self._owner, platform=self._platform)
            return call(*jax.tree.map(guard, arguments))

        return guarded

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a jitted function. Outside `jit`, wait for it, and raise its error as our own."""
        try:
            with jax.default_device(self._device):
                results = function(*arguments)
            is_traced = any(isinstance(each, jax.core.Tracer) for each in jax.tree.leaves(results))
            return results if is_traced else jax.block_until_ready(results)
        except jax.errors.JaxRuntimeError as error:
            _, is_ours, cause = str(error).partition(f"{InputError.__name__}: ")
            if is_ours:
                raise InputError(cause) from None
            raise

    def copy(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        """Inside a callback, write each pair's second array into its first."""
        if not self._gpu:
            for target, source in pairs:
                target[...] = source
            return
        calls = []
        for target, source in pairs:
            if not isinstance(source, DeviceArray):
                content = np.broadcast_to(np.asarray(source, target.dtype), target.shape)
                self._gpu.write(target.address, content)
            elif target.nbytes:
                calls.append(copy_call(target, source))
        self._record(tuple(calls))()

    def _as_array(self, name: str, value: Any) -> Any:
        if isinstance(value, jax.core.Tracer):
            return value
        if isinstance(value, jax.Array):
            if value.committed and value.devices() != {self._device}:
                places = ", ".join(sorted(map(str, value.devices())))
                raise InputError(f"{name} is on {places}, and the {self._owner} on {self._device}")
            return value
        try:
            return np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{name} is not an array of JAX or NumPy: {error}") from None

    def _stream(self, context: Any) -> int | None:
        return None if self._platform == "cpu" else context.stream  # as under Numba's simulator

    def _view_on_gpu(self, buffer: Any) -> DeviceArray:
        assert self._gpu
        if (place := buffer.__dlpack_device__()) != self._gpu.dl_device:
            raise InputError(f"JAX runs on GPU {place[1]}, and the {self._owner} on {self._device}")
        given = dlpack.from_dlpack(buffer, None)
        return DeviceArray(given.shape, buffer.dtype, given.strides, given.address, self._gpu, None)


def _float_environment() -> Any:
    environment = _FloatEnvironment()
    _C_LIBRARY.fegetenv(environment)
    return environment


def _jax_device(platform: str, index: int) -> Any:
    try:
        devices = jax.local_devices(backend=platform)
    except RuntimeError as error:
        raise InputError(
            f"JAX cannot use the device {platform!r}; for a GPU, install jax[cuda13]: {error}"
        ) from None
    for device in devices:
        if platform == "cpu" or device.local_hardware_id == index:
            return device
    raise InputError(f"JAX has {', '.join(map(str, devices))} in this process, not cuda:{index}")


def _lower_guard(context: Any, value: Any, *, owner: str, platform: str) -> list[Any]:
    if others := set(context.module_context.platforms) - {platform}:
        other = others.pop()
        raise InputError(
            f"JAX compiles this for {other}, and the {owner} is on {platform}; make both use one "
            "device, by the option device or by jax.default_device"
        )
    return [value]


def _refuse_vmap(*_: Any, owner: str, platform: str) -> NoReturn:
    raise InputError(
        f"vmap cannot map over the {owner}: it is one batch already, and its state is a token, "
        "not a copy of its worlds. Raise num_envs, or use JaxPhysics, which is pure"
    )


def _refuse_gradient(*_: Any, owner: str, platform: str) -> NoReturn:
    raise InputError(f"the {owner} has no gradient; pass its inputs through jax.lax.stop_gradient")


# The identity. Only a primitive learns the platform and the transformation before anything runs.
_guard = Primitive("worldbatch_guard")
_guard.def_impl(lambda value, **_: value)
_guard.def_abstract_eval(lambda value, **_: value)
mlir.register_lowering(_guard, _lower_guard)
batching.primitive_batchers[_guard] = _refuse_vmap
ad.primitive_jvps[_guard] = _refuse_gradient
