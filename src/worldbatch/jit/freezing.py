"""Freezes users' stages: copies each, and all that it names, as they are when an env is made.

Only frozen stages are compiled. They hold nothing but values that a `Fingerprint` covers whole,
so a kernel is never stale. Any other value is refused if the compiler meets it.
"""

import builtins
import dis
import enum
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

import numba
import numpy as np
from numba.core import types
from numba.core.errors import TypingError
from numba.core.registry import cpu_target
from numba.extending import intrinsic, typeof_impl

from worldbatch.jit import constants
from worldbatch.jit.fingerprint import Fingerprint, FrozenModule, names_in
from worldbatch.jit.numba_internals import overloads_of, undecorate
from worldbatch.jit.stage import (
    Launch,
    Stage,
    StageOptions,
    define,
    is_built_in,
    is_stage,
    options_of,
)
from worldbatch.util.errors import InputError

_HELPER = StageOptions(bounds_check=True, allocates=True)
_NUMBERS = types.Number | types.Boolean
_IMMUTABLE = (bool, int, float, complex, str, bytes, type(None), type(...))
_LIBRARIES = frozenset({"builtins", "math", "cmath", "_operator", "numpy"})
_NUMBA_FUNCTIONS = (numba.literal_unroll, numba.literally, numba.prange, numba.typeof)
_HINTS = {
    "random": "ignores the env's seed; use wb.random",
    "_random": "ignores the env's seed; use wb.random",
    "numpy.random": "ignores the env's seed; use wb.random",
    "numpy.lib.stride_tricks": "cannot be bounds-checked",
}

# Numba never forgets a function, so equal frozen stages are one. They hold no array's content.
_frozen: dict[str, FunctionType] = {}


@dataclass(frozen=True)
class Refused:
    """Stands for a value that cannot be frozen. Dead code may name it."""

    reason: str


@typeof_impl.register(Refused)  # type: ignore[untyped-decorator]
def _refuse(value: Refused, context: Any) -> NoReturn:
    raise TypingError(value.reason)


class Freezer:
    """Freezes the stages of one env.

    Attributes:
        copies: Of the arrays that they name. Hold these for as long as the stages may run.
        names: Every attribute and string in their code, and so each field that they can read.
    """

    def __init__(self, on_gpu: bool) -> None:
        self.copies: set[constants.Copy] = set()
        self.names: set[str] = set()
        self._on_gpu = on_gpu
        self._done: dict[int, tuple[object, Any]] = {}  # by id: the original, and its frozen form

    def stage(self, function: Stage) -> Stage:
        frozen: Stage | Refused = self._value(function, ())
        if isinstance(frozen, Refused):
            raise InputError(f"{function!r} cannot be launched: {frozen.reason}")
        return frozen

    def launch(self, launch: Launch) -> Launch:
        when = launch.when and self.stage(launch.when)
        return replace(launch, stage=self.stage(launch.stage), when=when)

    def _value(self, value: Any, attributes: tuple[str, ...]) -> Any:
        """Freeze a value, of which the code may use these attributes."""
        if type(value) is str:
            self.names.add(value)
        if type(value) in _IMMUTABLE or isinstance(value, enum.Enum | np.dtype | types.Type):
            return value
        if isinstance(value, np.generic):
            return value.copy()  # a record is a view
        if isinstance(value, tuple):
            items = [self._value(item, attributes) for item in value]
            return type(value)._make(items) if hasattr(value, "_make") else tuple(items)
        if isinstance(value, ModuleType):
            return self._module(value, attributes)
        if id(value) not in self._done:
            self._done[id(value)] = value, Refused("a stage cannot call itself; write a loop")
            self._done[id(value)] = value, self._object(value)
        return self._done[id(value)][1]

    def _module(self, module: ModuleType, attributes: tuple[str, ...]) -> ModuleType:
        frozen = FrozenModule(module.__name__)
        for name in dict.fromkeys(attributes):
            if not name.startswith("__") and hasattr(module, name):
                # Dropping the name ends the walk where modules import each other.
                others = tuple(each for each in attributes if each != name)
                setattr(frozen, name, self._value(getattr(module, name), others))
        return frozen

    def _object(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, FunctionType) and is_built_in(value):
            return value
        if is_stage(value):
            return self._function(value, options_of(value))
        if helper := undecorate(value):
            options = _HELPER._replace(signatures=helper.signatures, variables=helper.variables)
            return self._function(helper.function, options)
        if _is_fixed(value):
            return value
        if isinstance(value, FunctionType) and (overloads := overloads_of(value)):
            return self._overloaded(value, overloads)
        return Refused(_reason(value))

    def _array(self, array: np.ndarray[Any, Any]) -> Any:
        if array.dtype.hasobject or np.ma.isMaskedArray(array):
            return Refused("an array of objects, or one with a mask, cannot be compiled")
        copy = constants.copy_of(array, self._on_gpu)
        self.copies.add(copy)
        return copy.content if numba.config.DISABLE_JIT else copy.reference

    def _overloaded(self, function: FunctionType, overloads: list[FunctionType]) -> FunctionType:
        """Freeze a function that `register_jitable` or `overload` has made known to Numba."""
        if all(each.__module__ == "numba.core.extending" for each in overloads):
            return self._function(function, _HELPER)
        choosers = tuple(self._clone(each) for each in overloads)
        return self._function(function, _HELPER._replace(overloads=choosers))

    def _function(self, function: FunctionType, options: StageOptions) -> FunctionType:
        clone = self._clone(function)
        # An array that a helper returns is freed only by a caller that counts references.
        callees = filter(is_stage, Fingerprint(clone).functions)
        if any(options_of(each).allocates for each in callees):
            options = options._replace(allocates=True)
        vars(clone)["stage_options"] = options
        if numba.config.DISABLE_JIT:
            return clone
        if (key := str(Fingerprint(clone))) not in _frozen:
            typed = [casting(clone, options)] if options.signatures else []
            _frozen[key] = define(clone, options, *typed, *options.overloads)
        return _frozen[key]

    def _clone(self, function: FunctionType) -> FunctionType:
        code = function.__code__
        attributes = names_in(code)
        self.names.update(_operands(code, "LOAD_ATTR", "LOAD_METHOD"), _strings_in(code))
        scope = vars(builtins) | function.__globals__
        named = {
            name: self._value(scope[name], attributes)
            for name in _operands(code, "LOAD_GLOBAL")
            if name in scope
        }
        cells = tuple(CellType(self._cell(cell, attributes)) for cell in function.__closure__ or ())
        defaults = self._value(function.__defaults__, attributes)
        clone = FunctionType(code, named, function.__name__, defaults, cells)
        clone.__kwdefaults__ = {
            name: self._value(value, attributes)
            for name, value in (function.__kwdefaults__ or {}).items()
        }
        return clone

    def _cell(self, cell: CellType, attributes: tuple[str, ...]) -> Any:
        try:
            content = cell.cell_contents
        except ValueError:
            return Refused("it has no value yet")
        return self._value(content, attributes)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _operands(code: CodeType, *operations: str) -> dict[str, None]:
    instructions = (each for inner in _codes(code) for each in dis.get_instructions(inner))
    return dict.fromkeys(each.argval for each in instructions if each.opname in operations)


def _strings_in(code: CodeType) -> set[str]:
    return {each for inner in _codes(code) for each in inner.co_consts if isinstance(each, str)}


def _module_of(value: Any) -> str:
    """Return the module of a function or a class, or of the class of a method's object."""
    owner = getattr(value, "__self__", None)
    is_method = owner is not None and not isinstance(owner, ModuleType)
    return str(getattr(type(owner) if is_method else value, "__module__", None))


def _hint(value: Any) -> str | None:
    module = _module_of(value) + "."
    return next((hint for name, hint in _HINTS.items() if module.startswith(name + ".")), None)


def _is_fixed(value: Any) -> bool:
    """Tell whether a class or a function means the same in every process."""
    if isinstance(value, type) and issubclass(
        value, tuple | enum.Enum | BaseException | types.Type
    ):
        return True
    if any(value is each for each in _NUMBA_FUNCTIONS):
        return True
    module = _module_of(value)
    is_its_own = getattr(sys.modules.get(module), getattr(value, "__name__", ""), None) is value
    return is_its_own and module.partition(".")[0] in _LIBRARIES and not _hint(value)


def _reason(value: Any) -> str:
    if hint := _hint(value):
        return f"it {hint}"
    if isinstance(value, FunctionType):
        return f"{value.__name__} is not marked with @worldbatch.stage"
    return (
        f"a stage cannot use a {type(value).__name__}; it names numbers, tuples, NumPy arrays, "
        "the functions of math, and other stages"
    )


def casting(function: FunctionType, options: StageOptions) -> Callable[..., Any]:
    """Return an overload of the function that casts numbers as its signatures say."""
    code = function.__code__
    closure = function.__closure__
    untyped = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    define(untyped, options._replace(signatures=()))

    def choose(*args: Any) -> Any:
        cases = [_for(each, args) for each in options.signatures if len(each.args) == len(args)]
        chosen = cpu_target.typing_context.resolve_overload(function, cases, args, {})
        if chosen is None:
            return None
        as_arguments = _cast_to(types.Tuple(chosen.args))
        if not isinstance(chosen.return_type, _NUMBERS):
            return lambda *values: untyped(*as_arguments(values))
        as_result = _cast_to(chosen.return_type)
        return lambda *values: as_result(untyped(*as_arguments(values)))

    return choose


def _for(signature: Any, args: tuple[Any, ...]) -> Any:
    """Keep only the signature's numbers, since it would not let a read-only array in."""
    pairs = zip(signature.args, args, strict=True)
    kinds = tuple(formal if isinstance(formal, _NUMBERS) else actual for formal, actual in pairs)
    return signature.replace(args=kinds)


def _cast_to(kind: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cast = context.cast(builder, values[0], signature.args[0], kind)
        if context.enable_nrt:
            context.nrt.incref(builder, kind, cast)
        return cast

    return intrinsic(lambda context, value: (kind(value), emit))
