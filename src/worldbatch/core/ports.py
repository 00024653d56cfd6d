"""Where actions enter an env, and results leave it."""

from collections.abc import Sequence
from typing import Any, Protocol

from gymnasium.spaces import Space

from worldbatch.core.episodes import State
from worldbatch.core.spaces import ActionReader


class Port(Protocol):
    def take(self, actions: Any) -> None:
        """Let the next step see these actions, or raise and change nothing."""

    def results(self) -> dict[str, Any]:
        """Return the state's outputs by name, as arrays of the device."""

    def counts(self) -> dict[str, int]: ...


class HostPort:
    def __init__(self, state: State, space: Space[Any], names: Sequence[str], copy: bool) -> None:
        self._reader = ActionReader(space, state.action)
        self._copy = copy
        self._outputs = [(name, getattr(state, name)) for name in names]

    def take(self, actions: Any) -> None:
        self._reader.read(actions)

    def results(self) -> dict[str, Any]:
        return {name: each.copy() if self._copy else each.view() for name, each in self._outputs}

    def counts(self) -> dict[str, int]:
        return {}
