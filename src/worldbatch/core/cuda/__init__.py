"""Runs programs on a GPU. Importing this package loads nothing of CUDA; `open_device` does."""

from numba import config

from worldbatch.core.cuda.device import Device
from worldbatch.core.errors import require


def open_device(name: str) -> Device | None:
    """Return the GPU that "cuda" or "cuda:N" names, or None for "cpu"."""
    if name == "cpu":
        return None
    require("numba_cuda", "cuda")
    if config.ENABLE_CUDASIM:
        from worldbatch.core.cuda.simulator import Simulator

        return Simulator()
    from worldbatch.core.cuda.gpu import Gpu

    return Gpu(int(name.partition(":")[2] or 0))
