"""Plans as pictures, and as films of their loading."""

import math
from collections.abc import Iterator, Sequence

from worldbatch.pack import drawing
from worldbatch.pack.orders import reports
from worldbatch.pack.orders.load import Load
from worldbatch.pack.orders.order import Plan
from worldbatch.util.text import printable
from worldbatch.view import Picture

MOST_BOXES = 10_000  # in a film that gives each its own step
_MOST_STEPS = 600  # in a summary
_MOST_STEPS_A_BIN = 200  # in a summary
_MOST_BINS_SHOWN = 60  # side by side
_MOST_FILLS_LISTED = 6  # in their caption


def overview(plans: Sequence[Plan]) -> Picture:
    """Return the bins side by side."""
    loads = [load for plan in plans for load in plan.bins]
    shown = loads[:_MOST_BINS_SHOWN]
    spots = [spot for load in shown for spot in load.spots]
    fills = [
        f"{load.utilisation:.1%}" + f" ({printable(plan.order.id):.16})" * (len(plans) > 1)
        for plan in plans
        for load in plan.bins
    ]
    listed = ", ".join(fills[:_MOST_FILLS_LISTED]) + ", ..." * (len(fills) > _MOST_FILLS_LISTED)
    cut = f"the first {len(shown)} of " * (len(shown) < len(loads))
    return drawing.picture(
        [load.size for load in shown],
        [spot.position for spot in spots],
        [spot.size for spot in spots],
        f"{cut}{reports.counted(len(loads), 'bin', 'bins')}, filled to {listed}",
        [number for number, load in enumerate(shown) for _ in load.spots],
    )


def whole(plans: Sequence[Plan], pause: int) -> Iterator[Picture]:
    """Yield a step for every box, placed or not. Each full bin stays for `pause` pictures."""
    for plan in plans:
        yield from _loading(plan, MOST_BOXES, pause)
        for number, box in enumerate(plan.unplaced, start=1):
            title = f"unplaced {number} of {len(plan.unplaced)}: {reports.described(box)}"
            yield _empty_bin(plan, f"{title}\n{reports.why_unplaced(box, plan.order)}")


def summary(plans: Sequence[Plan], pause: int) -> Iterator[Picture]:
    """Like `whole`, but a large plan takes several boxes a step."""
    bins = max(sum(len(plan.bins) for plan in plans), 1)
    steps = min(max(_MOST_STEPS // bins, 1), _MOST_STEPS_A_BIN)
    for plan in plans:
        yield from _loading(plan, steps, min(pause, steps))
        if plan.unplaced:
            unplaced = f"{reports.counted(len(plan.unplaced), 'box', 'boxes')} unplaced"
            yield from [_empty_bin(plan, unplaced)] * min(pause, steps)


def _loading(plan: Plan, most_steps: int, pause: int) -> Iterator[Picture]:
    for number, load in enumerate(plan.bins, start=1):
        title = f"order {printable(plan.order.id)}, bin {number} of {len(plan.bins)}"
        stride = math.ceil(len(load) / most_steps)
        captions = [f"{title}\n{_step(load, i, stride)}" for i in range(0, len(load), stride)]
        captions.append(f"{title}\n{reports.summary(load, plan.order)}")
        positions, sizes, _ = zip(*load.spots, strict=True)
        for picture in drawing.loading(load.size, positions, sizes, captions, stride):
            yield picture
        yield from [picture] * (pause - 1)


def _step(load: Load, first: int, stride: int) -> str:
    boxes = load.boxes[first : first + stride]
    names = {box.name for box in boxes}
    steps = f"{first + 1} to {first + len(boxes)}" if len(boxes) > 1 else first + 1
    what = printable(boxes[0].name) if len(names) == 1 else f"{len(names)} products"
    return f"{steps} of {len(load)}: {what}"


def _empty_bin(plan: Plan, caption: str) -> Picture:
    assert plan.order.bin is not None  # or it could not have been planned
    return drawing.picture(plan.order.bin, [], [], f"order {printable(plan.order.id)}\n{caption}")
