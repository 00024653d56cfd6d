"""Batches of scene files, in the order that GPUDrive's loader gives them for the same seed."""

import itertools
import os
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from worldbatch.util.checks import check_whole
from worldbatch.util.errors import InputError

_MOST_WORLDS = 2**20


@dataclass
class SceneDataLoader:
    """Yields lists of paths, one for each world. With replacement it never ends.

    Attributes:
        dataset: The first `dataset_size` files by name, repeated if they do not fill a batch.
    """

    root: str | os.PathLike[str]
    batch_size: int
    dataset_size: int
    sample_with_replacement: bool = False
    file_prefix: str = "tfrecord"
    seed: int = 42
    shuffle: bool = False

    def __post_init__(self) -> None:
        check_whole("batch_size", self.batch_size, least=1)
        check_whole("dataset_size", self.dataset_size, least=1)
        check_whole("seed", self.seed, least=0)
        if self.batch_size > _MOST_WORLDS:
            raise InputError(f"batch_size={self.batch_size}: expected at most {_MOST_WORLDS}")
        files = self._files()[: self.dataset_size]
        count = max(len(files), self.batch_size)
        self.dataset = list(itertools.islice(itertools.cycle(files), count))
        if self.shuffle:
            random.Random(int(self.seed)).shuffle(self.dataset)
        self._batches_given = 0

    def __len__(self) -> int:
        return len(self.dataset) // self.batch_size

    def __iter__(self) -> Self:
        self._batches_given = 0
        return self

    def __next__(self) -> list[str]:
        number = self._batches_given
        self._batches_given = self._batches_given + 1
        if self.sample_with_replacement:
            stream = random.Random(int(self.seed) + number)
            return [stream.choice(self.dataset) for _ in range(self.batch_size)]
        if batch := self.dataset[number * self.batch_size : (number + 1) * self.batch_size]:
            return batch
        raise StopIteration

    def _files(self) -> list[str]:
        try:
            paths = sorted(map(str, Path(self.root).iterdir()))
        except OSError as error:
            raise InputError(f"root={str(self.root)!r}: {error.strerror}") from None
        if files := [path for path in paths if Path(path).name.startswith(self.file_prefix)]:
            return files
        raise InputError(
            f"{self.root}: none of its {len(paths)} names starts with "
            f"file_prefix={self.file_prefix!r}"
        )
