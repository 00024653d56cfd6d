"""A digest of everything that a compiled function depends on.

Numba's own cache looks at one file's date. It misses an edit to a callee or a constant elsewhere,
and cannot key a function typed at the prompt.
"""

import enum
import hashlib
import sys
from collections.abc import Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core import types
from numba.core.typing import Signature

from worldbatch.jit.constants import Reference
from worldbatch.jit.stage import is_built_in

_LIBRARIES = sys.stdlib_module_names | {"numpy", "numba", "llvmlite"}
_PRINTED_WHOLE = (
    *(int, float, complex, str, bytes, type(None)),
    *(np.dtype, types.Type, Signature, Reference),
)


class FrozenModule(ModuleType):
    """The attributes of a module that a user's stage names. See `jit.freezing`."""


class Fingerprint:
    """Digests values, and for a function its code and all that the code names.

    It covers the package's own functions, and those that `jit.freezing` has frozen.
    """

    def __init__(self, *values: object) -> None:
        self._reached: dict[FunctionType, int] = {}  # and in which order
        self._hash = hashlib.sha256()
        self._add(values, ())

    def __str__(self) -> str:
        return self._hash.hexdigest()[:32]

    @property
    def functions(self) -> list[FunctionType]:
        """Every function that was reached, each before those that it names."""
        return list(self._reached)

    @property
    def users_functions(self) -> list[FunctionType]:
        return [each for each in self._reached if not is_built_in(each)]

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
            self._note(value.co_code, value.co_exceptiontable, value.co_flags, value.co_argcount)
            self._note(value.co_names, value.co_varnames, value.co_freevars)
            self._add(value.co_consts, ())
        elif isinstance(value, np.ndarray | np.generic):
            self._note(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        elif isinstance(value, type) and issubclass(value, tuple):
            self._add_record(value)
        elif isinstance(value, enum.EnumType):
            members: Mapping[str, enum.Enum] = value.__members__
            self._add(tuple((name, each.value) for name, each in members.items()), ())
        elif isinstance(value, enum.Enum):
            self._add((type(value), value.value), ())
        elif isinstance(value, _PRINTED_WHOLE):
            self._note(value)
        elif hasattr(value, "py_func"):  # a host kernel
            self._add(value.py_func, names)
        else:
            self._note(getattr(value, "__module__", None), getattr(value, "__name__", type(value)))

    def _add_function(self, function: FunctionType) -> None:
        code = function.__code__
        self._note(function.__qualname__, self._reached.get(function))
        if function in self._reached:
            return
        if _is_library(function.__module__):
            self._note(function.__module__, code.co_code)
            return
        self._reached[function] = len(self._reached)
        if not is_built_in(function):  # its errors name their line
            self._note(code.co_filename, code.co_firstlineno, code.co_linetable)
        names = names_in(code)
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        used = tuple(function.__globals__.get(name) for name in names)
        defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
        self._add((code, vars(function).get("stage_options"), defaults, cells, used), names)

    def _add_record(self, record: type) -> None:
        """Digest a named tuple's class, and the operators that stages may use."""
        self._note(record.__name__, getattr(record, "_fields", None))
        for method in vars(record).values():
            if isinstance(method, FunctionType) and method.__module__ == record.__module__:
                self._add_function(method)

    def _add_module(self, module: ModuleType, names: tuple[str, ...]) -> None:
        self._note(module.__name__)
        if isinstance(module, FrozenModule):
            self._add(tuple(vars(module).items()), ())
        elif not _is_library(module.__name__):
            for name in names:
                # Dropping the name ends the walk where modules import each other.
                self._add(vars(module).get(name), tuple(each for each in names if each != name))


def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def names_in(code: CodeType) -> tuple[str, ...]:
    """Return the globals and the attributes that the code names."""
    inner = (names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return code.co_names + tuple(name for names in inner for name in names)
