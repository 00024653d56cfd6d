"""What a device must offer in order to run stages."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from worldbatch.jit.stage import Launch

Programs: TypeAlias = Mapping[str, Sequence[Launch]]


class Runner(Protocol):
    """Runs named programs on a model and a state, whose arrays the host holds too."""

    def run(self, program: str, repeats: int = 1) -> None: ...

    def reprogram(self, programs: Programs, resized: Collection[str]) -> None:
        """Take other programs, each compiled at its first run, and the state's `resized` arrays."""

    def upload(self, names: Iterable[str]) -> None:
        """Let stages see what the host wrote into these arrays of the state."""

    def upload_model(self, parts: Iterable[tuple[str, slice]]) -> None:
        """Let stages see what the host wrote into these ranges of the model's arrays."""

    def download(self, names: Iterable[str]) -> None:
        """Let the host see what stages wrote into these arrays of the state."""

    def live(self, name: str, view: NDArray[Any]) -> Any:
        """Return the entries that stages work on, for a view of one of the state's columns."""

    def close(self) -> None: ...
