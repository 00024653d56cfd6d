"""Takes another library's mask of worlds without leaving the GPU."""

from typing import Any

from worldbatch.runtime.cuda import io_kernels
from worldbatch.runtime.cuda.arrays import DeviceArray
from worldbatch.runtime.cuda.device import KernelCall
from worldbatch.util.errors import InputError


def write_negated(mask: Any, target: DeviceArray) -> None:
    """Write 0 into consecutive int32 where a mask on the same GPU is true, and 1 elsewhere."""
    device = target.device
    if tuple(mask.__dlpack_device__()) != device.dl_device:
        raise InputError("the mask of worlds is on another device than the simulation")
    try:
        given = device.from_dlpack(mask)
    except (BufferError, RuntimeError) as error:
        raise InputError(f"the mask of worlds cannot be read through DLPack: {error}") from None
    if given.dtype != "bool8" or given.shape != target.shape:
        raise InputError(
            f"worlds is {given.dtype} of the shape {given.shape}; "
            f"on a GPU, expected a mask of {len(target)} booleans"
        )
    words = target.address, given.address, given.strides[0]
    device.launch(KernelCall(io_kernels.negator(), len(target), words))
    device.hold(given.capsule)
