"""A digest of everything that a compiled function depends on.

Numba's own cache looks at one file's date. It misses an edit to a callee or a constant elsewhere,
and cannot key a function typed at the prompt.
"""

import enum
import hashlib
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from worldbatch.core.stage import is_built_in, is_stage

_LIBRARIES = sys.stdlib_module_names | {"numpy", "numba", "llvmlite"}


class Fingerprint:
    """Digests values, and for a function its code and all that the code names.

    Attributes:
        functions: Every function that was reached.
    """

    def __init__(self, *values: object) -> None:
        self.functions: set[FunctionType] = set()
        self._hash = hashlib.sha256()
        self._add(values, ())

    def __str__(self) -> str:
        return self._hash.hexdigest()[:32]

    @property
    def is_complete(self) -> bool:
        """Numba may link in a callee that is no stage as it was when first compiled."""
        return all(is_built_in(each) or is_stage(each) for each in self.functions)

    def _note(self, *facts: object) -> None:
        self._hash.update(repr(facts).encode())

    def _add(self, value: Any, names: tuple[str, ...]) -> None:
        """Digest a value, of which the code may use the attributes `names`."""
        if isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, ModuleType):
            self._add_module(value, names)
        elif isinstance(value, tuple):
            self._note(len(value), getattr(value, "_fields", None))
            for item in value:
                self._add(item, names)
        elif isinstance(value, frozenset):
            self._note(sorted(map(repr, value)))
        elif isinstance(value, CodeType):
            self._note(value.co_code, value.co_names, value.co_argcount, value.co_varnames)
            self._add(value.co_consts, ())
        elif isinstance(value, np.ndarray):
            self._note(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        elif isinstance(value, type) and issubclass(value, tuple):
            self._add_record(value)
        elif isinstance(value, enum.EnumType):
            self._note(list(value))
        elif isinstance(value, int | float | complex | str | bytes | np.generic | enum.Enum | None):
            self._note(value)
        elif hasattr(value, "py_func"):  # compiled by Numba's own decorators
            self._add(value.py_func, names)
        else:
            self._note(getattr(value, "__name__", type(value)), getattr(value, "_fields", None))

    def _add_function(self, function: FunctionType) -> None:
        self._note(function.__qualname__, vars(function).get("bounds_check"))
        if function in self.functions or _is_library(function.__module__):
            self._note(function.__module__, function.__code__.co_code)
            return
        self.functions.add(function)
        names = _names(function.__code__)
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        used = tuple(function.__globals__.get(name) for name in names)
        self._add((function.__code__, function.__defaults__, cells, used), names)

    def _add_record(self, record: type) -> None:
        """Digest a named tuple's class, and the operators that stages may use."""
        self._note(record.__name__, getattr(record, "_fields", None))
        for method in vars(record).values():
            if isinstance(method, FunctionType) and method.__module__ == record.__module__:
                self._add_function(method)

    def _add_module(self, module: ModuleType, names: tuple[str, ...]) -> None:
        self._note(module.__name__)
        if not _is_library(module.__name__):
            for name in names:
                # Dropping the name ends the walk where modules import each other.
                self._add(vars(module).get(name), tuple(each for each in names if each != name))


def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _names(code: CodeType) -> tuple[str, ...]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return code.co_names + tuple(name for names in inner for name in names)
