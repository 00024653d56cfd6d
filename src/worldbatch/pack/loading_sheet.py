"""The loading sheet: plans as one HTML page to load bins from, on a screen or on paper.

Numbers are rounded to six digits. Where scripts do not run, the page has its tables but no
drawings.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from worldbatch.pack.boxes import THIS_SIDE_UP, Box, Order, Size
from worldbatch.pack.exact.load import Load
from worldbatch.pack.exact.plan import Plan, counted, describe_rules, why_unplaced
from worldbatch.view import pages

MAX_SHEET_BOXES = 10_000

_DIGITS = 6  # significant: 400 mm in inches would fill a phone's line
_GOLDEN_ANGLE = 137.508  # degrees: each new hue falls into the widest gap
_FIRST_HUE = 210
_TONES = ((72, 60), (50, 50), (75, 74))  # saturation and lightness, which part close hues
_HUES_PER_TONE = 5


class _Colour(NamedTuple):
    hue: int  # degrees
    saturation: int  # percent
    lightness: int  # percent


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
        self.facts = dict(_facts(load, owner.order))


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
        colours=map(_colour, range(max(len(form.products) for form in forms))),
        describe_rules=describe_rules,
        why_unplaced=why_unplaced,
    )


def _products(order: Order) -> dict[Box, _Product]:
    """Return the product of each box."""
    kinds = {box: replace(box, stop=None) for box in dict.fromkeys(order.boxes)}
    products = {
        kind: _Product(number, kind, list(_notes(kind, order)))
        for number, kind in enumerate(dict.fromkeys(kinds.values()))
    }
    return {box: products[kind] for box, kind in kinds.items()}


def _colour(number: int) -> _Colour:
    hue = round(_FIRST_HUE + number * _GOLDEN_ANGLE) % 360
    return _Colour(hue, *_TONES[number // _HUES_PER_TONE % len(_TONES)])


def _facts(load: Load, order: Order) -> Iterator[tuple[str, str]]:
    unit = order.length_unit
    yield "Size", f"{_sides(load.size)} {unit}"
    yield "Load", f"{counted(len(load), 'box', 'boxes')}, {load.utilisation:.1%} full"
    yield "Height", f"{_number(load.height)} {unit}"
    if load.weight:
        weight = _weight(load.weight, order)
        if unknown := sum(box.weight is None for box in load.boxes):
            weight += f" and {counted(unknown, 'box', 'boxes')} of unknown weight"
        yield "Weight", weight
    if stops := dict.fromkeys(str(box.stop) for box in load.boxes if box.stop is not None):
        yield "Stops, as loaded", ", ".join(stops)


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
