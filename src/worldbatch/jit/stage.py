"""Stages: the plain functions that both devices compile, and how they are launched."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, get_type_hints, overload

from numba import extending

from worldbatch.jit.guards import GuardedCompiler
from worldbatch.util.errors import InputError

Stage: TypeAlias = Callable[..., Any]
StageT = TypeVar("StageT", bound=Stage)

# Full fastmath would delete the checks for NaN. The NumPy error model divides without a branch.
ARITHMETIC = {"fastmath": {"contract", "nsz"}, "error_model": "numpy"}


class StageOptions(NamedTuple):
    """How a stage is compiled. The last four are for helpers with Numba's own decorators."""

    bounds_check: bool
    inline: bool = True
    allocates: bool = False
    signatures: tuple[Any, ...] = ()
    variables: tuple[tuple[str, Any], ...] = ()  # Numba's `locals`
    overloads: tuple[FunctionType, ...] = ()  # which choose a body by the arguments' types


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
    stages. It cannot allocate. Outside this package its indices are checked, unless
    `bounds_check=False`. A long stage with several callers compiles sooner with `inline=False`.
    """
    if function is None:
        return lambda function: _mark(function, bounds_check, inline)
    return _mark(function, bounds_check, inline)


def _mark(function: Stage, bounds_check: bool | None, inline: bool) -> Stage:
    if not isinstance(function, FunctionType):
        raise InputError(f"a stage must be a plain function, not {function!r}")
    if bounds_check is None:
        bounds_check = not is_built_in(function)
    options = vars(function)["stage_options"] = StageOptions(bounds_check, inline)
    # Numba gets to know a user's stage only as `jit.freezing` copies it.
    return define(function, options) if is_built_in(function) else function


def define(function: StageT, options: StageOptions, *overloads: Callable[..., Any]) -> StageT:
    """Tell Numba how to compile calls of a function: by its own body, unless overloads give one."""
    # Without reference counts and wrappers a stage inlines into its launcher at no cost.
    bare = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **ARITHMETIC}
    on_cpu = bare | {"forceinline": options.inline}  # unset, it would be the caller's
    if not is_built_in(function):
        on_cpu |= {"pipeline_class": GuardedCompiler, "_nrt": options.allocates}
        on_cpu |= {"boundscheck": options.bounds_check, "locals": dict(options.variables)}
    elif options.bounds_check:
        on_cpu |= {"boundscheck": True}
    # On a GPU the checks come from `runtime.cuda.compiler`, and a call spills registers. A generic
    # definition gives way to one for the CPU, such as those in `jit.lower_simd`.
    targets: dict[str, dict[str, Any]] = {"generic": bare | {"forceinline": True}}
    if options.bounds_check or not is_built_in(function):
        targets = {"cpu": on_cpu, "cuda": {"forceinline": True}}
    elif not options.inline:
        targets["cpu"] = on_cpu
    choosers = overloads or [lambda *args, **keywords: function]
    for target, flags in targets.items():
        for chooser in choosers:
            extending.overload(function, flags, strict=False, target=target)(chooser)
    return function


def is_stage(value: object) -> bool:
    return isinstance(value, FunctionType) and "stage_options" in vars(value)


def options_of(function: Stage) -> StageOptions:
    options: StageOptions = vars(function)["stage_options"]
    return options


def is_built_in(function: Stage) -> bool:
    """Tell by the function's globals, since `functools.wraps` copies its `__module__`."""
    return str(function.__globals__.get("__name__")).startswith("worldbatch.")


@stage
def always(model: Any, state: Any, index: int = 0) -> bool:
    return True


@dataclass(frozen=True)
class Launch:
    """Call `stage(model, state, index)` for each row, or each world, for which `when` holds.

    Launches run in order within a world. Nothing orders two worlds, or two rows of one launch.
    Over blocks the calls are `when(model, data)` and `stage(model, data)`, with views of the bases
    named in `tables`. For `items` and `prepare`, see `per_item`.
    """

    stage: Stage
    over: Literal["rows", "worlds", "blocks"]
    when: Stage | None = None
    tables: tuple[Any, ...] = ()
    items: Stage | None = None
    prepare: Stage | None = None

    @property
    def name(self) -> str:
        return self.stage.__name__

    def on_grid(self) -> list["Launch"]:
        """Return it as a GPU runs it, where `prepare` is a kernel of its own."""
        if self.prepare is None:
            return [self]
        own = replace(self, prepare=None)
        return [replace(own, stage=self.prepare, items=None), own]


def per_row(stage: Stage, when: Stage | None = None) -> Launch:
    return Launch(stage, "rows", when)


def per_world(stage: Stage, when: Stage | None = None) -> Launch:
    return Launch(stage, "worlds", when)


def per_item(
    stage: Stage,
    items: Stage,
    *,
    over: Literal["rows", "worlds"] = "rows",
    prepare: Stage | None = None,
    when: Stage | None = None,
) -> Launch:
    """Launch `stage(model, state, index, begin, end)` on ranges of the items of each row or world.

    Items are such things as rays, of which there are `items(model, state)`. A CPU takes them all in
    one call, and a GPU has a thread for each. `prepare(model, state, index)` runs first, and what
    it leaves in the thread's scratch is there for the items to read.
    """
    return Launch(stage, over, when, items=items, prepare=prepare)


def per_block(stage: Stage, when: Stage | None = None) -> Launch:
    """Launch a stage of `jit.blocks`, on the tables that its two arguments are annotated with."""
    model, data, *_ = get_type_hints(stage).values()
    return Launch(stage, "blocks", when, tables=(model, data))
