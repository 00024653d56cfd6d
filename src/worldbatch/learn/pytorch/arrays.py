"""Tensors from an env's arrays, and back."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldbatch.runtime.cuda.arrays import DeviceArray, as_device_array


def as_tensor(array: Any) -> Tensor:
    """Return the same numbers on the same device, without a copy if they are an array."""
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
