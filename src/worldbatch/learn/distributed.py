"""Data parallelism over the ranks of a `torchrun` launch."""

import atexit
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from worldbatch.util.errors import Error, InputError, require

ArrayT = TypeVar("ArrayT")
ResultT = TypeVar("ResultT")


class Distributed:
    """The collectives of distributed data-parallel (DDP) training, over gloo or NCCL.

    A process on its own is the only rank of its run, and on the CPU needs no torch. Every rank must
    call the same methods in the same order.

    Attributes:
        device: "cpu", or this rank's "cuda:N".
    """

    def __init__(self, device: str, *, is_alone: bool = False) -> None:
        """With `is_alone`, the process is a run of its own even under `torchrun`."""
        self.num_ranks = 1 if is_alone else int(os.environ.get("WORLD_SIZE", 1))
        self.rank = int(os.environ.get("RANK", 0)) if self.num_ranks > 1 else 0
        self.device = "cpu" if device == "cpu" else self._select_gpu(device)
        if self.num_ranks == 1:
            return
        self._torch = require("torch", "train")
        self._dist = require("torch.distributed", "train")
        if not self._dist.is_initialized():
            # The group outlives the run: a second one would read the first one's addresses.
            try:
                self._dist.init_process_group("gloo" if device == "cpu" else "nccl")
            except ValueError as error:
                raise InputError(
                    f"WORLD_SIZE={self.num_ranks} asks for torchrun: {error}"
                ) from None
            atexit.register(self._dist.destroy_process_group)

    @property
    def is_rank0(self) -> bool:
        return self.rank == 0

    def all_reduce(self, array: ArrayT) -> ArrayT:
        """Sum a tensor or a NumPy array over the ranks, in place."""
        if self.num_ranks > 1:
            self._dist.all_reduce(self._torch.as_tensor(array))
        return array

    def all_reduce_dict(self, numbers: dict[str, float]) -> dict[str, float]:
        """Sum numbers over the ranks, name by name."""
        values: Any = np.array(list(numbers.values()), np.float64)
        if self.num_ranks > 1:
            values = self.all_reduce(self._torch.as_tensor(values, device=self.device))
        return dict(zip(numbers, values.tolist(), strict=True))

    def all_gather(self, value: ResultT) -> list[ResultT]:
        """Return every rank's value."""
        values = [value] * self.num_ranks
        if self.num_ranks > 1:
            self._dist.all_gather_object(values, value)
        return values

    def on_rank0(self, function: Callable[[], ResultT]) -> ResultT:
        """Run a function on rank 0, and give every rank its result or its error."""
        if self.num_ranks == 1:
            return function()
        outcome: list[Any] = [None]
        try:
            outcome[0] = function() if self.is_rank0 else None
        except Error as error:
            outcome[0] = error
        self._dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], Error):
            raise outcome[0]
        result: ResultT = outcome[0]
        return result

    def _select_gpu(self, device: str) -> str:
        cuda = require("torch.cuda", "train")
        local_rank = int(os.environ.get("LOCAL_RANK", "0"))
        index = int(device.partition(":")[2] or local_rank)
        if self.num_ranks > 1 and index != local_rank:
            raise InputError(f"device={device!r}: this rank's GPU is 'cuda:{local_rank}'")
        if index >= (found := cuda.device_count()):
            raise InputError(f"device={device!r} needs GPU {index}, but torch finds {found} GPUs")
        cuda.set_device(index)
        return f"cuda:{index}"
