"""Runs programs on a GPU. Importing this package loads nothing of CUDA; `open_device` does."""

import os

from numba import config

from worldbatch.runtime.cuda.device import Device


def open_device(name: str) -> Device | None:
    """Return the GPU that a name stands for, if any. Under torchrun "cuda" is the rank's own."""
    if name == "cpu":
        return None
    from worldbatch.runtime.cuda.toolkit import import_numba_cuda

    import_numba_cuda()
    if config.ENABLE_CUDASIM:
        from worldbatch.runtime.cuda.simulator import Simulator

        return Simulator()
    from worldbatch.runtime.cuda.gpu import Gpu

    return Gpu(int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0")))
