"""Readers of two public benchmarks: BED-BPP's JSON, and the thpack files of container loading."""

import re
from typing import Annotated

import msgspec

from worldbatch.pack.boxes import THIS_SIDE_UP, Box, BoxCounter, Order, Rules, checked_size
from worldbatch.util.errors import InputError

MAX_JSON_MEMBERS = 6 * 10**6  # of all objects together; a box has eight

_TARGETS = {"euro-pallet": (1200, 800, 2000), "rollcontainer": (800, 700, 2000)}
_BED_BPP_RULES = Rules(height_tolerance=5)

_Side = Annotated[float, msgspec.Meta(gt=0)]
_Weight = Annotated[float, msgspec.Meta(ge=0)]

MAX_THPACK_CHARACTERS = 10**7  # characters

_THPACK_RULES = Rules(min_support=1)  # as in the published results for stable loads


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
    """Read the grocery orders of BED-BPP (Kagerer et al., 2023), in mm and kg."""
    if text.count(":") > MAX_JSON_MEMBERS:
        raise InputError(f"a JSON file can have up to {MAX_JSON_MEMBERS:,} members")
    try:
        orders = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"not BED-BPP's JSON: {error}") from None
    counter = BoxCounter()
    return [_bed_bpp_order(name, order, counter) for name, order in orders.items()]


def _bed_bpp_order(name: str, raw: msgspec.Raw, counter: BoxCounter) -> Order:
    where = f"order {name!r:.60}"
    steps = []
    boxes = list[Box]()
    try:
        order = msgspec.json.decode(raw, type=_Order, strict=False)
        for key, raw_item in order.item_sequence.items():
            where = f"order {name!r:.60}, item {key}"
            item = msgspec.json.decode(raw_item, type=_Item, strict=False)
            size = item.length, item.width, item.height
            box = Box(size, item.weight, THIS_SIDE_UP, name=item.article or f"item {key}", row=key)
            counter.add(boxes, box, 1)
            steps.append(key if item.sequence is None else item.sequence)
    except (msgspec.DecodeError, RecursionError, InputError) as error:
        raise InputError(f"{where}: {error}") from None
    boxes = [boxes[index] for index in sorted(range(len(boxes)), key=steps.__getitem__)]
    return Order(name, boxes, _TARGETS.get(order.properties.target), _BED_BPP_RULES, "mm", "kg")


def is_thpack(text: str) -> bool:
    """Tell by the first two lines: the count of instances, then one's number and seed."""
    return bool(re.match(r"\s*\d+[ \t]*\n\s*\d+([ \t]+\d+)?[ \t]*\n", text))


def read_thpack(text: str) -> list[Order]:
    """Read the container instances of Bischoff and Ratcliff (1995): no unit, and no weights."""
    if len(text) > MAX_THPACK_CHARACTERS:
        raise InputError(f"a thpack file can have up to {MAX_THPACK_CHARACTERS:,} characters")
    lines = _Lines(text)
    counter = BoxCounter()
    try:
        (count,) = lines.take("the count of instances", 1)
        orders = [_thpack_order(lines, counter) for _ in range(count)]
        lines.finish()
    except InputError as error:
        raise InputError(f"line {lines.number}: {error}") from None
    return orders


class _Lines:
    def __init__(self, text: str) -> None:
        numbered = enumerate(map(str.split, text.splitlines()), start=1)
        self._lines = ((number, words) for number, words in numbered if words)
        self.number = 1

    def take(self, what: str, *counts: int) -> list[int]:
        """Return the next line, which must have one of these counts of numbers."""
        self.number, words = next(self._lines, (self.number, []))
        if len(words) not in counts or not all(re.fullmatch(r"\d{1,12}", word) for word in words):
            found = repr(" ".join(words)[:60]) if words else "the end of the file"
            raise InputError(f"expected {what}, but found {found}")
        return list(map(int, words))

    def finish(self) -> None:
        self.number, words = next(self._lines, (self.number, []))
        if words:
            raise InputError("there are more instances than the first line says")


def _thpack_order(lines: _Lines, counter: BoxCounter) -> Order:
    number, *_ = lines.take("an instance's number and seed", 1, 2)
    size = checked_size("the container", lines.take("the container's three sides", 3))
    boxes: list[Box] = []
    (types,) = lines.take("the count of box types", 1)
    for _ in range(types):
        name, *sides, quantity = lines.take("a type, three sides with flags, and a quantity", 8)
        length, on_length, width, on_width, height, on_height = sides
        vertical = (on_length > 0, on_width > 0, on_height > 0)
        box = Box((length, width, height), vertical=vertical, name=str(name), row=lines.number)
        counter.add(boxes, box, quantity)
    return Order(
        str(number), boxes, size, _THPACK_RULES, spread=False
    )  # it asks for one full container
