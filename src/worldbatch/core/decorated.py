"""Reads helpers that carry Numba's own decorators, so that their source can become a stage."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from numba.core import types
from numba.core.ccallback import CFunc
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numba.np.ufunc.dufunc import DUFunc

from worldbatch.core.stage import StageOptions, define

HELPER = StageOptions(bounds_check=True, allocates=True)
_NUMBERS = types.Number | types.Boolean


def source_of(value: Any) -> tuple[FunctionType, StageOptions] | None:
    """Return the Python function behind `njit`, `vectorize` or `cfunc`, with its declared types."""
    if isinstance(value, DUFunc):
        declared = value._dispatcher.overloads if value._frozen else ()
        return value._dispatcher.py_func, HELPER._replace(signatures=tuple(declared))
    if isinstance(value, CFunc):
        return value._pyfunc, HELPER._replace(signatures=(value._sig,))
    if type(value).__module__.startswith("numba") and hasattr(value, "py_func"):
        declared = () if getattr(value, "_can_compile", True) else value.nopython_signatures
        variables = tuple(getattr(value, "locals", {}).items())
        return value.py_func, HELPER._replace(signatures=tuple(declared), variables=variables)
    return None


def overloads_of(function: FunctionType) -> list[FunctionType]:
    """Return what `overload` or `register_jitable` has registered for a user's function."""
    if str(function.__module__).partition(".")[0] in {"numba", "numpy"}:
        return []
    context = cpu_target.typing_context
    context.refresh()
    templates = getattr(context._get_global_type(function), "templates", ())
    return [each._overload_func for each in templates if hasattr(each, "_overload_func")]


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
