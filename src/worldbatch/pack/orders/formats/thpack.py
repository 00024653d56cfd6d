"""The container instances of Bischoff and Ratcliff: whole numbers, with no unit and no weight."""

import re

from worldbatch.pack.orders.order import Order, Tally
from worldbatch.pack.orders.rules import Box, Rules, checked_size
from worldbatch.util.errors import InputError

LONGEST_TEXT = 10**7  # characters

_RULES = Rules(min_support=1)  # as in the published results for stable loads


def is_thpack(text: str) -> bool:
    """Tell by the first two lines: the count of instances, then one's number and seed."""
    return bool(re.match(r"\s*\d+[ \t]*\n\s*\d+([ \t]+\d+)?[ \t]*\n", text))


def read_thpack(text: str) -> list[Order]:
    if len(text) > LONGEST_TEXT:
        raise InputError(f"a thpack file can have up to {LONGEST_TEXT:,} characters")
    lines = _Lines(text)
    tally = Tally()
    try:
        orders = [
            _instance(lines, tally) for _ in range(lines.take("the count of instances", 1)[0])
        ]
        lines.finish()
    except InputError as error:
        raise InputError(f"line {lines.number}: {error}") from None
    return orders


class _Lines:
    def __init__(self, text: str) -> None:
        numbered = enumerate(map(str.split, text.splitlines()), start=1)
        self._lines = (line for line in numbered if line[1])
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


def _instance(lines: _Lines, tally: Tally) -> Order:
    number, *_ = lines.take("an instance's number and seed", 1, 2)
    size = checked_size("the container", lines.take("the container's three sides", 3))
    boxes: list[Box] = []
    for _ in range(lines.take("the count of box types", 1)[0]):
        name, *sides, quantity = lines.take("a type, three sides with flags, and a quantity", 8)
        vertical = (sides[1] > 0, sides[3] > 0, sides[5] > 0)
        box = Box(
            (sides[0], sides[2], sides[4]), vertical=vertical, name=str(name), row=lines.number
        )
        tally.add(boxes, box, quantity)
    return Order(str(number), boxes, size, _RULES)
