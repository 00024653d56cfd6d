"""An order, and the plan that loads it."""

from dataclasses import dataclass, field

from worldbatch.pack.orders.load import Load
from worldbatch.pack.orders.rules import Box, Rules, Size
from worldbatch.util.errors import InputError

MOST_BOXES = 100_000  # in one order; a larger quantity is more likely an article number
MOST_BOXES_A_FILE = 2_000_000


class Tally:
    """Counts the boxes of a file as its reader lists them."""

    def __init__(self) -> None:
        self._count = 0

    def add(self, order: list[Box], box: Box, quantity: int) -> None:
        self._count += quantity
        if len(order) + quantity > MOST_BOXES:
            raise InputError(f"an order can have up to {MOST_BOXES:,} boxes")
        if self._count > MOST_BOXES_A_FILE:
            raise InputError(f"a file can have up to {MOST_BOXES_A_FILE:,} boxes")
        order += [box] * quantity


@dataclass(frozen=True)
class Order:
    """Boxes that travel together, in their order of arrival.

    Attributes:
        bin: The bin's size, where the file gives it.
        rules: Those that go with the file's format.
        length_unit: Such as "mm", or empty where the file names none. So is `weight_unit`.
    """

    id: str
    boxes: list[Box]
    bin: Size | None = None
    rules: Rules = field(default_factory=Rules)
    length_unit: str = ""
    weight_unit: str = ""


@dataclass(frozen=True)
class Plan:
    """Every box of an order, either in a bin or among those that no empty bin would take."""

    order: Order
    bins: list[Load]
    unplaced: list[Box]

    def _repr_html_(self) -> str:
        from worldbatch.pack.orders import reports  # which imports this module

        return reports.as_html(self)
