"""The grocery orders of BED-BPP: JSON, in millimetres and kilograms."""

from typing import Annotated

import msgspec

from worldbatch.pack.orders.order import Order, Tally
from worldbatch.pack.orders.rules import THIS_SIDE_UP, Box, Rules
from worldbatch.util.errors import InputError

MOST_MEMBERS = 6 * 10**6  # of all objects together; a box has eight

_TARGETS = {"euro-pallet": (1200, 800, 2000), "rollcontainer": (800, 700, 2000)}
_RULES = Rules(height_tolerance=5)

_Side = Annotated[float, msgspec.Meta(gt=0)]
_Weight = Annotated[float, msgspec.Meta(ge=0)]


class _Item(msgspec.Struct):
    length: _Side = msgspec.field(name="length/mm")
    width: _Side = msgspec.field(name="width/mm")
    height: _Side = msgspec.field(name="height/mm")
    weight: _Weight | None = msgspec.field(name="weight/kg", default=None)
    article: str | None = None
    sequence: int | None = None


class _Properties(msgspec.Struct):
    target: str = ""


class _Order(msgspec.Struct):
    item_sequence: dict[int, msgspec.Raw]
    properties: _Properties = msgspec.field(default_factory=_Properties)


def read_bed_bpp(text: str) -> list[Order]:
    if text.count(":") > MOST_MEMBERS:
        raise InputError(f"a JSON file can have up to {MOST_MEMBERS:,} members")
    try:
        orders = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"not BED-BPP's JSON: {error}") from None
    tally = Tally()
    return [_order(name, order, tally) for name, order in orders.items()]


def _order(name: str, raw: msgspec.Raw, tally: Tally) -> Order:
    place = f"order {name!r:.60}"
    steps = []
    boxes = list[Box]()
    try:
        order = msgspec.json.decode(raw, type=_Order, strict=False)
        for key, raw_item in order.item_sequence.items():
            place = f"order {name!r:.60}, item {key}"
            item = msgspec.json.decode(raw_item, type=_Item, strict=False)
            size = item.length, item.width, item.height
            box = Box(size, item.weight, THIS_SIDE_UP, name=item.article or f"item {key}", row=key)
            tally.add(boxes, box, 1)
            steps.append(key if item.sequence is None else item.sequence)
    except (msgspec.DecodeError, RecursionError, InputError) as error:
        raise InputError(f"{place}: {error}") from None
    boxes = [boxes[index] for index in sorted(range(len(boxes)), key=steps.__getitem__)]
    return Order(name, boxes, _TARGETS.get(order.properties.target), _RULES, "mm", "kg")
