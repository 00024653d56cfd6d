"""Ledges: the largest level rectangles on a load. They overlap, and nothing stands above them."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

from numba.extending import register_jitable

from worldbatch.jit.stage import ARITHMETIC, stage
from worldbatch.pack.orders.stack import overlap

FunctionT = TypeVar("FunctionT", bound=Callable[..., object])


def on_lists(function: FunctionT) -> FunctionT:
    """Mark a kernel's helper that may allocate. Without a way in from Python it compiles sooner."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **ARITHMETIC}
    return cast(FunctionT, register_jitable(**options)(function))


class Ledge(NamedTuple):
    x: float
    y: float
    x_end: float
    y_end: float
    z: float


@on_lists
def cover(ledges: list[Ledge], base: Ledge, narrowest: float) -> None:
    """Cut a block's base out of the ledges. Each leaves up to four, on the block's four sides."""
    parts = ledges[:0]
    for index in range(len(ledges) - 1, -1, -1):
        if ledges[index].z == base.z and min(_overlaps(ledges[index], base)) > 0:
            x, y, x_end, y_end, z = take(ledges, index)
            parts.append(Ledge(x, y, base.x, y_end, z))
            parts.append(Ledge(base.x_end, y, x_end, y_end, z))
            parts.append(Ledge(x, y, x_end, base.y, z))
            parts.append(Ledge(x, base.y_end, x_end, y_end, z))
    for part in parts:
        if min(part.x_end - part.x, part.y_end - part.y) >= narrowest:
            _include(ledges, part)


@on_lists
def join(ledges: list[Ledge], top: Ledge) -> None:
    """Add a block's top, and the ledges that span it and its level neighbours."""
    waiting = [top]
    while waiting:
        new = take(waiting, len(waiting) - 1)
        if not _include(ledges, new):
            continue
        for old in ledges:
            along, across = _overlaps(old, new)
            if old.z != new.z or min(along, across) < 0:
                continue
            if across > 0:
                y = max(old.y, new.y)
                y_end = min(old.y_end, new.y_end)
                waiting.append(Ledge(min(old.x, new.x), y, max(old.x_end, new.x_end), y_end, new.z))
            if along > 0:
                x = max(old.x, new.x)
                x_end = min(old.x_end, new.x_end)
                waiting.append(Ledge(x, min(old.y, new.y), x_end, max(old.y_end, new.y_end), new.z))


@on_lists
def take(ledges: list[Ledge], index: int) -> Ledge:
    """Remove a ledge, and let the last one have its place."""
    taken = ledges[index]
    ledges[index] = ledges[-1]
    ledges.pop()
    return taken


@on_lists
def _include(ledges: list[Ledge], new: Ledge) -> bool:
    """Add a ledge in place of those that it holds, unless one holds it."""
    for index in range(len(ledges) - 1, -1, -1):
        if _holds(ledges[index], new):
            return False
        if _holds(new, ledges[index]):
            take(ledges, index)
    ledges.append(new)
    return True


@stage
def _holds(outer: Ledge, inner: Ledge) -> bool:
    along = outer.x <= inner.x and inner.x_end <= outer.x_end
    return outer.z == inner.z and along and outer.y <= inner.y and inner.y_end <= outer.y_end


@stage
def _overlaps(one: Ledge, other: Ledge) -> tuple[float, float]:
    along = overlap(one.x, one.x_end, other.x, other.x_end)
    return along, overlap(one.y, one.y_end, other.y, other.y_end)
