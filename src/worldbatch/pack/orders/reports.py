"""Plans as text, JSON, CSV and pictures."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from worldbatch.core.markup import html_table
from worldbatch.core.text import csv_cell, printable
from worldbatch.pack import drawing
from worldbatch.pack.orders.load import Load
from worldbatch.pack.orders.order import Order, Plan
from worldbatch.pack.orders.rules import Box, Size
from worldbatch.view import Picture

_MOST_STEPS, _MOST_STEPS_A_BIN = 600, 200  # in a film; beyond these a step takes several boxes
_MOST_BINS_SHOWN = 60  # side by side
_MOST_FILLS_LISTED = 6  # in their caption
_MOST_ROWS_SHOWN = 500  # in a notebook
_CSV_HEADER = "order,bin,step,name,x,y,z,length,width,height,weight,length_unit,weight_unit"
_STEP_COLUMNS = ("step", "x", "y", "z", "size as turned", "name")


def as_json(plans: Sequence[Plan]) -> dict[str, Any]:
    def bin_of(load: Load) -> dict[str, Any]:
        boxes = [
            {"name": box.name, "position": spot.position, "size": spot.size}
            for box, spot in zip(load.boxes, load.spots, strict=True)
        ]
        return {"size": load.size, "utilisation": round(load.utilisation, 12), "boxes": boxes}

    orders = [
        {
            "id": plan.order.id,
            "bins": list(map(bin_of, plan.bins)),
            "unplaced": [{"name": box.name, "size": box.size} for box in plan.unplaced],
        }
        for plan in plans
    ]
    return {"orders": orders}


def as_csv(plans: Sequence[Plan]) -> bytes:
    """Return one row a box, in loading order."""
    rows: list[Sequence[object]] = [_CSV_HEADER.split(",")]
    for plan in plans:
        order, units = csv_cell(plan.order.id), (plan.order.length_unit, plan.order.weight_unit)
        for number, load in enumerate(plan.bins, start=1):
            for step, (box, spot) in enumerate(zip(load.boxes, load.spots, strict=True), start=1):
                place: Sequence[object] = (*spot.position, *spot.size)
                rows.append((order, number, step, csv_cell(box.name), *place, box.weight, *units))
        for box in plan.unplaced:
            place = ("", "", "", *box.size)
            rows.append((order, "unplaced", "", csv_cell(box.name), *place, box.weight, *units))
    file = io.StringIO()
    # Quotes keep a name in one cell, whichever separator the spreadsheet expects.
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    text = file.getvalue()
    return text.encode(
        "ascii" if text.isascii() else "utf-8-sig", "replace"
    )  # Excel needs the mark


def as_text(plan: Plan) -> Iterator[str]:
    """Yield the lines of an order's loading instructions."""
    order = plan.order
    yield _title(plan)
    for number, load in enumerate(plan.bins, start=1):
        yield f"\nbin {number}: {_summary(load, order)}"
        rows = [_STEP_COLUMNS, *_steps(load)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for *numbers, name in rows:
            yield "  ".join([*map(str.rjust, numbers, widths), name])
    if plan.unplaced:
        yield "\nunplaced:"
    for box, count in Counter(plan.unplaced).items():
        boxes = f"{printable(box.name)}, {_sides(box.size)}" + f", {count} times" * (count > 1)
        yield f"  {boxes}: {_why_unplaced(box, order)}"


def as_html(plan: Plan) -> str:
    """Return an order's loading instructions as one table, which a notebook can bear."""
    rows = [
        (str(number), *step) for number, load in enumerate(plan.bins, 1) for step in _steps(load)
    ]
    rows += [
        ("unplaced", *[""] * 4, _sides(box.size), printable(box.name)) for box in plan.unplaced
    ]
    cut = f"; the first {_MOST_ROWS_SHOWN} are listed" * (len(rows) > _MOST_ROWS_SHOWN)
    return html_table(("bin", *_STEP_COLUMNS), rows[:_MOST_ROWS_SHOWN], _title(plan) + cut)


def settings(order: Order) -> str:
    """Return the units and the rules in one line."""
    rules = ", ".join(
        f"{name.replace('_', ' ')} {_number(value)}"
        for name, value in vars(order.rules).items()
        if value is not None
    )
    units = f"lengths in {order.length_unit or 'the units of the file'}"
    if any(box.weight for box in order.boxes):
        units += f", weights in {order.weight_unit or 'the units of the file'}"
    return f"{units}; {rules}"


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
        f"{cut}{_count(len(loads), 'bin', 'bins')}, filled to {listed}",
        [number for number, load in enumerate(shown) for _ in load.spots],
    )


def film(plans: Sequence[Plan], pause: int) -> Iterator[Picture]:
    """Yield the loading of one bin after another. Each full bin stays for `pause` pictures."""
    steps = min(max(_MOST_STEPS // sum(len(plan.bins) for plan in plans), 1), _MOST_STEPS_A_BIN)
    for plan in plans:
        for number, load in enumerate(plan.bins, start=1):
            title = f"order {printable(plan.order.id)}, bin {number} of {len(plan.bins)}"
            captions = [
                f"{title}\n{step} of {len(load)}: {printable(box.name)}"
                for step, box in enumerate(load.boxes, start=1)
            ]
            captions.append(f"{title}\n{_summary(load, plan.order)}")
            positions, sizes, _ = zip(*load.spots, strict=True)
            *pictures, full = drawing.loading(load.size, positions, sizes, captions, steps)
            yield from pictures + [full] * min(pause, steps)


def _title(plan: Plan) -> str:
    left_out = f", {len(plan.unplaced)} unplaced" if plan.unplaced else ""
    return (
        f"order {printable(plan.order.id)}: {_count(len(plan.order.boxes), 'box', 'boxes')}, "
        f"{_count(len(plan.bins), 'bin', 'bins')}{left_out}"
    )


def _steps(load: Load) -> Iterator[tuple[str, ...]]:
    for step, (box, spot) in enumerate(zip(load.boxes, load.spots, strict=True), start=1):
        yield str(step), *map(_number, spot.position), _sides(spot.size), printable(box.name)


def _summary(load: Load, order: Order) -> str:
    size = f"{_sides(load.size)} {order.length_unit}".rstrip()
    weight = f", {_number(load.weight)} {order.weight_unit or 'in weight'}" if load.weight else ""
    if weight and (unknown := sum(box.weight is None for box in load.boxes)):
        weight += f" and {_count(unknown, 'box', 'boxes')} of unknown weight"
    return (
        f"{size}, {_count(len(load), 'box', 'boxes')}, {load.utilisation:.1%} full, "
        f"loaded to a height of {_number(load.height)}{weight}"
    )


def _why_unplaced(box: Box, order: Order) -> str:
    limit = order.rules.max_weight
    if limit is not None and (box.weight or 0) > limit:
        return "it is heavier than a bin may be"
    return "it is too large for the bin, in every way that it may be turned"


def _sides(size: Size) -> str:
    return " x ".join(map(_number, size))


def _number(value: float) -> str:
    return f"{value:.12g}"


def _count(count: int, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"
