"""Stages: the plain functions that both devices compile, and how they are launched."""

from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Literal, TypeAlias, TypeVar, get_type_hints, overload

from numba import extending

from worldbatch.core.errors import InputError

Stage: TypeAlias = Callable[..., Any]
StageT = TypeVar("StageT", bound=Stage)

# Full fastmath would delete the checks for NaN. The NumPy error model divides without a branch.
ARITHMETIC = {"fastmath": {"contract", "nsz"}, "error_model": "numpy"}


@overload
def stage(function: StageT, /) -> StageT: ...
@overload
def stage(
    *, bounds_check: bool | None = None, inline: bool = True
) -> Callable[[StageT], StageT]: ...
def stage(
    function: Stage | None = None, /, *, bounds_check: bool | None = None, inline: bool = True
) -> Stage:
    """Mark a function as compilable for the CPU and for CUDA. It stays callable from Python.

    A stage works on numbers, tuples and the arrays that it is given, and calls `math` and other
    stages. It cannot allocate. Outside this package its indices are checked on the CPU, unless
    `bounds_check=False`. A long stage with several callers compiles sooner with `inline=False`.
    """
    if function is None:
        return lambda function: _register(function, bounds_check, inline)
    return _register(function, bounds_check, inline)


def _register(function: Stage, bounds_check: bool | None, inline: bool) -> Stage:
    if not isinstance(function, FunctionType):
        raise InputError(f"a stage must be a plain function, not {function!r}")
    if bounds_check is None:
        bounds_check = not is_built_in(function)
    vars(function)["bounds_check"] = bounds_check
    # Without reference counts and wrappers a stage inlines into its launcher at no cost.
    bare = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **ARITHMETIC}
    # A GPU refuses bounds checks, and a call there spills registers. A generic definition gives
    # way to one for the CPU, such as those in `core.cpu`.
    targets: dict[str, dict[str, Any]] = {"generic": bare | {"forceinline": True}}
    if bounds_check:
        checked = bare | {"forceinline": inline, "boundscheck": True}
        targets = {"cpu": checked, "cuda": {"forceinline": True}}
    elif not inline:
        targets["cpu"] = bare | {"forceinline": False}  # unset, it would be the caller's
    for target, options in targets.items():
        define = extending.overload(function, options, strict=False, target=target)
        define(lambda *args, **keywords: function)
    return function


def is_stage(value: object) -> bool:
    return isinstance(value, FunctionType) and "bounds_check" in vars(value)


def is_built_in(function: Stage) -> bool:
    return str(function.__module__).startswith("worldbatch.")


@stage
def always(model: Any, state: Any, index: int) -> bool:
    return True


@dataclass(frozen=True)
class Launch:
    """Call `stage(model, state, index)` for each row, or each world, for which `when` holds.

    Launches run in order within a world. Nothing orders two worlds, or two rows of one launch.
    Over blocks the call is `stage(model, data)`, with views of the bases named in `tables`.
    """

    stage: Stage
    over: Literal["rows", "worlds", "blocks"]
    when: Stage | None = None
    tables: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        return self.stage.__name__


def per_row(stage: Stage, when: Stage | None = None) -> Launch:
    return Launch(stage, "rows", when)


def per_world(stage: Stage, when: Stage | None = None) -> Launch:
    return Launch(stage, "worlds", when)


def per_block(stage: Stage) -> Launch:
    """Launch a stage of `core.blocks`, on the tables that its two arguments are annotated with."""
    model, data, *_ = get_type_hints(stage).values()
    return Launch(stage, "blocks", tables=(model, data))
