"""Tensors from an env's arrays, whichever device they are on, and from files."""

from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from worldbatch.runtime.cuda.arrays import DeviceArray, as_device_array
from worldbatch.util.errors import InputError


def as_tensor(array: Any) -> Tensor:
    """Return the same numbers where they lie, without a copy if they are an array."""
    if isinstance(array, Tensor):
        return array
    if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        return torch.utils.dlpack.from_dlpack(array)
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def like(given: Any, tensor: Tensor) -> Any:
    """Return a tensor as the kind of array that `given` is."""
    if isinstance(given, DeviceArray):
        return as_device_array(given.device, tensor)
    return tensor if isinstance(given, Tensor) else tensor.cpu().numpy()


def read_safetensors(content: bytes) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(content)
    # The others come from a type or a shape that the format allows and torch does not.
    except (safetensors.SafetensorError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(str(error)) from None


def has_non_finite(rows: Tensor) -> Tensor:
    if rows.is_cuda:
        return ~rows.sum(1).isfinite()
    with np.errstate(invalid="ignore", over="ignore"):
        sums = np.einsum("ij->i", rows.numpy())  # several times faster than `sum` or `isfinite`
    return torch.from_numpy(~np.isfinite(sums))
