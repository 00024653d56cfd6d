"""Data parallelism: over the threads of a process, and over the ranks of a `torchrun` launch."""

import atexit
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from worldbatch.util.errors import Error, InputError

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


class ShardPool:
    """A thread pool in which each thread runs the whole network on a shard of a batch.

    The networks are so small that torch's intra-op threads, which split every operation, spend
    their time synchronising. These synchronise once a batch, and torch and the kernels release the
    GIL in between. The calling thread takes the first shard.

    Args:
        shard_size: The fewest samples in a shard. With None, batches stay whole and torch gets the
            threads, as code that is not known to be thread-safe needs.
    """

    def __init__(self, threads: int, shard_size: int | None) -> None:
        self._threads = threads if shard_size else 1
        self._torch_threads = 1 if shard_size else threads
        self._shard_size = shard_size or 1
        self._workers = ThreadPoolExecutor(
            max(self._threads - 1, 1), "worldbatch-learn", torch.set_num_threads, (1,)
        )

    def __enter__(self) -> Self:
        self._threads_before = torch.get_num_threads()
        torch.set_num_threads(self._torch_threads)
        return self

    def __exit__(self, *_: object) -> None:
        self._workers.shutdown()
        torch.set_num_threads(self._threads_before)

    def shards(self, indices: Tensor, samples_each: int = 1) -> Sequence[Tensor]:
        """Split indices, which each stand for some samples, into shards. No shard is empty."""
        if not len(indices):
            return ()
        most = max(len(indices) * samples_each // self._shard_size, 1)
        return indices.tensor_split(min(most, self._threads, len(indices)))

    def map(self, function: Callable[[ItemT], ResultT], items: Sequence[ItemT]) -> list[ResultT]:
        if self._threads == 1 or len(items) < 2:
            return [function(item) for item in items]
        futures = [self._workers.submit(function, item) for item in items[1:]]
        return [function(items[0]), *(future.result() for future in futures)]


class Distributed:
    """The collectives of distributed data-parallel (DDP) training, over gloo or NCCL.

    A process on its own is the only rank of its run. Every rank must call the same methods in the
    same order.
    """

    def __init__(self, device: str) -> None:
        self.num_ranks = int(os.environ.get("WORLD_SIZE", 1))
        self.rank = int(os.environ.get("RANK", 0)) if self.num_ranks > 1 else 0
        self.device = torch.device("cpu") if device == "cpu" else self._select_gpu(device)
        if self.num_ranks > 1 and not dist.is_initialized():
            # The group outlives the run: a second one would read the first one's addresses.
            try:
                dist.init_process_group("gloo" if device == "cpu" else "nccl")
            except ValueError as error:
                raise InputError(
                    f"WORLD_SIZE={self.num_ranks} asks for torchrun: {error}"
                ) from None
            atexit.register(dist.destroy_process_group)

    @property
    def is_rank0(self) -> bool:
        return self.rank == 0

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum a tensor over the ranks, in place."""
        if self.num_ranks > 1:
            dist.all_reduce(tensor)
        return tensor

    def all_reduce_dict(self, numbers: dict[str, float]) -> dict[str, float]:
        """Sum numbers over the ranks, name by name."""
        values = torch.tensor(list(numbers.values()), dtype=torch.float64, device=self.device)
        return dict(zip(numbers, self.all_reduce(values).tolist(), strict=True))

    def broadcast(self, tensor: Tensor) -> None:
        """Overwrite a tensor with that of rank 0."""
        if self.num_ranks > 1:
            dist.broadcast(tensor, 0)

    def all_gather(self, value: ResultT) -> list[ResultT]:
        """Return every rank's value."""
        values = [value] * self.num_ranks
        if self.num_ranks > 1:
            dist.all_gather_object(values, value)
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
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], Error):
            raise outcome[0]
        result: ResultT = outcome[0]
        return result

    def _select_gpu(self, device: str) -> torch.device:
        local_rank = int(os.environ.get("LOCAL_RANK", "0"))
        index = int(device.partition(":")[2] or local_rank)
        if self.num_ranks > 1 and index != local_rank:
            raise InputError(f"device={device!r}: this rank's GPU is 'cuda:{local_rank}'")
        if index >= (found := torch.cuda.device_count()):
            raise InputError(f"device={device!r} needs GPU {index}, but torch finds {found} GPUs")
        gpu = torch.device("cuda", index)
        torch.cuda.set_device(gpu)
        return gpu
