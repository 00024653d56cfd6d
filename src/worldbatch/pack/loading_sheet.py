"""The loading sheet: plans as one HTML page to load bins from, on a screen or on paper.

Numbers are rounded to six digits. Where scripts do not run, the page has its tables but no
drawings.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from worldbatch.pack.boxes import THIS_SIDE_UP, Box, Order, Size
from worldbatch.pack.drawing import product_colour, product_numbers
from worldbatch.pack.exact.load import Load
from worldbatch.pack.exact.plan import Plan, counted, describe_rules, load_facts, why_unplaced
from worldbatch.view import pages

MAX_SHEET_BOXES = 10_000

_DIGITS = 6  # significant: 400 mm in inches would fill a phone's line


@dataclass(frozen=True, eq=False)
class _Product:
    """Boxes that are equal, whatever their delivery stops."""

    number: int  # in its order, which picks its colour
    box: Box
    notes: list[str]


class _OrderForm:
    def __init__(self, plan: Plan) -> None:
        self.order = plan.order
        self.products = _products(plan.order)
        self.unplaced = Counter(self.products[box] for box in plan.unplaced)
        self.bins = [_BinForm(load, self) for load in plan.bins]


class _BinForm:
    def __init__(self, load: Load, owner: _OrderForm) -> None:
        self.load = load
        self.products = Counter(owner.products[box] for box in load.boxes)
        self.steps = list(zip(load.boxes, load.poses, strict=True))
        self.facts = load_facts(load, owner.order, _number, _sides)
        if stops := dict.fromkeys(str(box.stop) for box in load.boxes if box.stop is not None):
            self.facts["Stops, as loaded"] = ", ".join(stops)


def loading_sheet(plans: Sequence[Plan]) -> str:
    """Return the page, which needs no other file."""
    forms = [_OrderForm(plan) for plan in plans]
    others = f" and {len(plans) - 1} more" if len(plans) > 1 else ""
    templates = pages.templates("worldbatch.pack")
    templates.filters |= {"number": _number, "sides": _sides, "counted": counted}
    return templates.get_template("sheet.html").render(
        title=f"Loading sheet: order {plans[0].order.id}{others}",
        forms=forms,
        bin_count=sum(len(plan.bins) for plan in plans),
        placed_count=sum(len(load) for plan in plans for load in plan.bins),
        unplaced_count=sum(len(plan.unplaced) for plan in plans),
        colours=map(product_colour, range(max(len(form.products) for form in forms))),
        describe_rules=describe_rules,
        why_unplaced=why_unplaced,
    )


def _products(order: Order) -> dict[Box, _Product]:
    """Return the product of each box."""
    numbers = product_numbers(order)
    products = {
        number: _Product(number, box, list(_notes(box, order))) for box, number in numbers.items()
    }
    return {box: products[number] for box, number in numbers.items()}


def _notes(box: Box, order: Order) -> Iterator[str]:
    if box.weight is not None:
        yield _weight(box.weight, order)
    if box.vertical == THIS_SIDE_UP:
        yield "this side up"
    max_load = order.rules.max_load if box.max_load is None else box.max_load
    if max_load == 0:
        yield "nothing on top"
    elif max_load is not None:
        yield f"bears {_weight(max_load, order)}"


def _weight(weight: float, order: Order) -> str:
    return f"{_number(weight)}\N{NO-BREAK SPACE}{order.weight_unit or 'in weight'}"


def _sides(size: Size) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(_number, size))


def _number(value: float) -> str:
    return np.format_float_positional(float(value), _DIGITS, fractional=False, trim="-")
