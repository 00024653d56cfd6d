"""The processes of a `torchrun` launch. A process on its own is the one rank of its run."""

import atexit
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

from worldbatch.util.errors import Error, InputError

ResultT = TypeVar("ResultT")


class Ranks:
    """Every rank must call the same methods in the same order."""

    def __init__(self, device: str) -> None:
        self.count = int(os.environ.get("WORLD_SIZE", 1))
        self.rank = int(os.environ.get("RANK", 0)) if self.count > 1 else 0
        self.device = torch.device("cpu")
        if device != "cpu":
            own = int(os.environ.get("LOCAL_RANK", "0"))
            index = int(device.partition(":")[2] or own)
            if self.count > 1 and index != own:
                raise InputError(f"device={device!r}: this rank's GPU is 'cuda:{own}'")
            if index >= (found := torch.cuda.device_count()):
                raise InputError(
                    f"device={device!r} needs GPU {index}, but torch finds {found} GPUs"
                )
            self.device = torch.device("cuda", index)
            torch.cuda.set_device(self.device)
        if self.count > 1 and not distributed.is_initialized():
            # The group outlives the run: a second one would read the first one's addresses.
            try:
                distributed.init_process_group("gloo" if device == "cpu" else "nccl")
            except ValueError as error:
                raise InputError(f"WORLD_SIZE={self.count} asks for torchrun: {error}") from None
            atexit.register(distributed.destroy_process_group)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor

    def share(self, tensor: Tensor) -> None:
        """Overwrite a tensor with the first rank's."""
        if self.count > 1:
            distributed.broadcast(tensor, 0)

    def totals(self, numbers: dict[str, float]) -> dict[str, float]:
        """Sum numbers over the ranks, name by name."""
        values = torch.tensor(list(numbers.values()), dtype=torch.float64, device=self.device)
        return dict(zip(numbers, self.sum(values).tolist(), strict=True))

    def gather(self, value: ResultT) -> list[ResultT]:
        """Return every rank's value."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def from_leader(self, function: Callable[[], ResultT]) -> ResultT:
        """Run a function on the first rank, and give every rank its result or its error."""
        if self.count == 1:
            return function()
        outcome: list[Any] = [None]
        try:
            outcome[0] = function() if self.leads else None
        except Error as error:
            outcome[0] = error
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], Error):
            raise outcome[0]
        result: ResultT = outcome[0]
        return result
