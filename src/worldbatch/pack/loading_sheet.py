"""The loading sheet: plans as one HTML page to load bins from, on a screen or on paper."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from worldbatch.pack.boxes import THIS_SIDE_UP, Box, Order, Size
from worldbatch.pack.exact.load import Load, Pose
from worldbatch.pack.exact.plan import Plan, counted, describe_rules, why_unplaced
from worldbatch.view import pages

MAX_SHEET_BOXES = 10_000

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
    number: int  # in its order, which picks its colour
    box: Box
    notes: list[str]


@dataclass(frozen=True)
class _BinForm:
    load: Load
    title: str
    facts: dict[str, str]
    steps: list[tuple[_Product, Pose]]

    @property
    def products(self) -> Counter[_Product]:
        return Counter(product for product, _ in self.steps)


class _OrderForm:
    def __init__(self, plan: Plan, is_named: bool) -> None:
        order = plan.order
        self.plan = plan
        self.products = {
            box: _Product(number, box, list(_notes(box, order)))
            for number, box in enumerate(dict.fromkeys(order.boxes))
        }
        self.unplaced = Counter(self.products[box] for box in plan.unplaced)
        self.left_out = len(plan.unplaced)
        self.placed = sum(map(len, plan.bins))
        start = f"Order {order.id}, bin" if is_named else "Bin"
        self.bins = [
            _BinForm(
                load,
                f"{start} {number} of {len(plan.bins)}",
                _facts(load, order),
                [(self.products[box], pose) for box, pose in zip(load.boxes, load.poses, strict=True)],
            )
            for number, load in enumerate(plan.bins, start=1)
        ]


def loading_sheet(plans: Sequence[Plan]) -> str:
    """Return the page, which needs no other file."""
    orders = [_OrderForm(plan, is_named=len(plans) > 1) for plan in plans]
    templates = pages.templates("worldbatch.pack")
    templates.filters |= {"number": _number, "sides": _sides}
    return templates.get_template("sheet.html").render(
        title=_title(plans),
        orders=orders,
        bin_count=sum(len(plan.bins) for plan in plans),
        colours=map(_colour, range(max(len(order.products) for order in orders))),
        counted=counted,
        describe_rules=describe_rules,
        why_unplaced=why_unplaced,
    )


def _title(plans: Sequence[Plan]) -> str:
    others = f" and {len(plans) - 1} more" if len(plans) > 1 else ""
    return f"Loading sheet: order {plans[0].order.id}{others}"


def _colour(number: int) -> _Colour:
    hue = round(_FIRST_HUE + number * _GOLDEN_ANGLE) % 360
    return _Colour(hue, *_TONES[number // _HUES_PER_TONE % len(_TONES)])


def _facts(load: Load, order: Order) -> dict[str, str]:
    facts = {
        "Size": f"{_sides(load.size)} {order.length_unit}",
        "Load": f"{counted(len(load), 'box', 'boxes')}, {load.utilisation:.1%} full",
        "Height": f"{_number(load.height)} {order.length_unit}",
    }
    if load.weight:
        facts["Weight"] = _weight(load.weight, order)
        if unknown := sum(box.weight is None for box in load.boxes):
            facts["Weight"] += f" and {counted(unknown, 'box', 'boxes')} of unknown weight"
    return facts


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
    return f"{value:.12g}"
