"""Data parallelism over the threads of a process, for torch."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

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
        self._shard_size = shard_size or 1
        self._workers = ThreadPoolExecutor(
            max(self._threads - 1, 1), "worldbatch-learn", torch.set_num_threads, (1,)
        )
        self._threads_before = torch.get_num_threads()
        torch.set_num_threads(1 if shard_size else threads)

    def close(self) -> None:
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
