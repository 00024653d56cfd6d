"""The errors that worldbatch raises."""

import difflib
import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from worldbatch.util.text import printable_lines


class Error(Exception):
    """Base of every error that worldbatch raises on purpose."""

    def __str__(self) -> str:
        # Messages quote names from users' files, and end up on a terminal.
        return printable_lines(super().__str__())


class InputError(Error, ValueError):
    """A file, an option or an argument is wrong. The message names it."""


class OptionError(InputError):
    """An option's value does not fit its annotation."""

    def __init__(self, option: str, value: object, cause: str) -> None:
        super().__init__(f"{option}={value!r:.80}: {cause}")
        self.option = option
        self.value = value
        self.cause = cause

    def __reduce__(self) -> tuple[object, ...]:
        return InputError, self.args


class OutOfMemory(Error, MemoryError):  # noqa: N818
    """A request needs more memory than is free. Nothing has been allocated."""


class TrainingError(Error):
    """A run cannot go on. The message gives the cause and the last good checkpoint."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed. The message gives the command."""


def unknown(kind: str, name: object, known: Iterable[str], most: int = 1) -> InputError:
    """Return the error for a name that is not among `known`, with up to `most` likely ones."""
    choices = sorted(known)
    close = difflib.get_close_matches(str(name), choices, n=most)
    hint = (
        f"did you mean {' or '.join(map(repr, close))}?"
        if close
        else f"choose from {', '.join(choices)}"
    )
    return InputError(f"unknown {kind} {name!r}; {hint}")


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        # Pip finds the installed package by this name and adds only the extra's dependencies.
        command = f'"{Path(sys.executable)}" -m pip install "worldbatch[{extra}]"'
        raise MissingExtraError(f"{module} is missing ({error}); run: {command}") from error
