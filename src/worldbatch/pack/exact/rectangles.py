"""Free space as the maximal rectangles on the floor and on the tops of blocks.

They overlap, and nothing stands above them, so they are the floors of those empty maximal spaces
(EMS; Parreño et al., 2008) that give full support. The last argument of `cut_out` and `add_top` is
scratch: an empty list, which they leave empty.
"""

from worldbatch.jit.compiler import host_helper
from worldbatch.jit.stage import stage
from worldbatch.pack.exact.bin_state import Rect, overlap


@host_helper
def cut_out(
    rects: list[Rect], base: Rect, below: float, narrowest: float, parts: list[Rect]
) -> None:
    """Cut an area out of the rectangles below a height. Each leaves up to four, on its sides."""
    for index in range(len(rects) - 1, -1, -1):
        if rects[index].z < below and min(_overlaps(rects[index], base)) > 0:
            x, y, x_end, y_end, z = swap_remove(rects, index)
            for part in (
                Rect(x, y, base.x, y_end, z),
                Rect(base.x_end, y, x_end, y_end, z),
                Rect(x, y, x_end, base.y, z),
                Rect(x, base.y_end, x_end, y_end, z),
            ):
                if min(part.x_end - part.x, part.y_end - part.y) >= narrowest:
                    parts.append(part)
    while parts:
        _insert_if_maximal(rects, parts.pop())


@host_helper
def add_top(rects: list[Rect], top: Rect, span: float, waiting: list[Rect]) -> None:
    """Add a block's top, and the rectangles that join it to level ones up to `span` away."""
    waiting.append(top)
    while waiting:
        new = waiting.pop()
        if not _insert_if_maximal(rects, new):
            continue
        for old in rects:
            along, across = _overlaps(old, new)
            if old.z != new.z or min(along, across) < -span:
                continue
            if across > span:
                y = max(old.y, new.y)
                y_end = min(old.y_end, new.y_end)
                waiting.append(Rect(min(old.x, new.x), y, max(old.x_end, new.x_end), y_end, new.z))
            if along > span:
                x = max(old.x, new.x)
                x_end = min(old.x_end, new.x_end)
                waiting.append(Rect(x, min(old.y, new.y), x_end, max(old.y_end, new.y_end), new.z))


@host_helper
def swap_remove(rects: list[Rect], index: int) -> Rect:
    """Remove a rectangle, and move the last one into its place."""
    taken = rects[index]
    rects[index] = rects[-1]
    rects.pop()
    return taken


@host_helper
def _insert_if_maximal(rects: list[Rect], new: Rect) -> bool:
    """Add a rectangle in place of those that it contains, unless one contains it."""
    for index in range(len(rects) - 1, -1, -1):
        if _contains(rects[index], new):
            return False
        if _contains(new, rects[index]):
            swap_remove(rects, index)
    rects.append(new)
    return True


@stage
def _contains(outer: Rect, inner: Rect) -> bool:
    along = outer.x <= inner.x and inner.x_end <= outer.x_end
    return outer.z == inner.z and along and outer.y <= inner.y and inner.y_end <= outer.y_end


@stage
def _overlaps(one: Rect, other: Rect) -> tuple[float, float]:
    along = overlap(one.x, one.x_end, other.x, other.x_end)
    return along, overlap(one.y, one.y_end, other.y, other.y_end)
