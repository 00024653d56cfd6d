"""How a family's own reports and clips follow an evaluation, which knows no family."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from worldbatch.core.env import BatchEnv
from worldbatch.core.metrics import Samples
from worldbatch.core.options import Options
from worldbatch.jit.tables import Bools
from worldbatch.util.errors import InputError


class Watcher(Protocol):
    """Chooses an evaluation's batches, and is shown each of them as it is played."""

    def batches(self, options: Any) -> Iterator[Options]:
        """Stand in for the family's `evaluation_batches`."""

    def begin(self, env: Any, repeat: int) -> None:
        """See a batch just after its reset. Its repeats come in a row, from 0."""

    def observe(self, env: Any, playing: Bools) -> None:
        """See it after a step, with the rows for which that step was scored."""

    def end(self, env: Any, scored: Bools, samples: Samples) -> None:
        """Take the rows that played an episode, and each figure's value in those rows."""

    def counts(self, env: Any) -> Mapping[str, int]:
        """Stand in for `env.counts`, after the batch's last repeat."""


class WorldFinder(Protocol):
    """Picks the world to film."""

    def find(self, env: Any) -> int | None:
        """Return its place in this batch, if it is there. Every batch is offered once."""

    def failure(self) -> InputError:
        """Say why it was in no batch."""


@dataclass(frozen=True)
class Clip:
    """Hands `record` the env and a row at each moment of one episode that is scored.

    Attributes:
        world: Its number, counted through all batches, or what finds it.
        repeat: Which of the world's repeats, from 0.
    """

    record: Callable[[BatchEnv, int], None]
    world: int | WorldFinder = 0
    repeat: int = 0

    def finder(self) -> WorldFinder:
        return _Numbered(self.world) if isinstance(self.world, int | np.integer) else self.world


class _Numbered:
    def __init__(self, world: int) -> None:
        self._world = world
        self._seen = 0

    def find(self, env: BatchEnv) -> int | None:
        place = self._world - self._seen
        self._seen += env.num_worlds
        return place if 0 <= place < env.num_worlds else None

    def failure(self) -> InputError:
        return InputError(f"world={self._world}: the evaluation has worlds 0 to {self._seen - 1}")
