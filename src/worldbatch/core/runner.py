"""What a device must offer in order to run stages."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, TypeAlias

from worldbatch.core.stage import Launch

Programs: TypeAlias = Mapping[str, Sequence[Launch]]


class Runner(Protocol):
    """Runs named programs on a model and a state, whose arrays the host holds too."""

    def run(self, program: str) -> None: ...

    def upload(self, names: Iterable[str]) -> None:
        """Let stages see what the host wrote into these arrays of the state."""

    def upload_model(self, parts: Iterable[tuple[str, slice]]) -> None:
        """Let stages see what the host wrote into these ranges of the model's arrays."""

    def download(self, names: Iterable[str]) -> None:
        """Let the host see what stages wrote into these arrays of the state."""

    def close(self) -> None: ...
