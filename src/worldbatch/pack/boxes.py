"""Boxes, orders and loading constraints. Lengths share one unit, and so do weights."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeAlias

from worldbatch.util.errors import InputError

Size: TypeAlias = tuple[float, float, float]

# The sides of a box that lie along x, y and z. An odd orientation is the one before it, rotated
# about the vertical.
ORIENTATIONS = ((0, 1, 2), (1, 0, 2), (0, 2, 1), (2, 0, 1), (1, 2, 0), (2, 1, 0))
THIS_SIDE_UP = (False, False, True)
ANY_SIDE_UP = (True, True, True)

MAX_ORDER_BOXES = 100_000  # a larger quantity is more likely an article number
MAX_FILE_BOXES = 2_000_000

# These two are far beyond any unit in use, and their cubes stay finite.
_SMALLEST = 1e-9
_LARGEST = 1e12


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The loading constraints, beside each box being lowered straight down in its turn."""

    max_weight: float | None = None
    """The most that one bin's boxes may weigh."""
    max_load: float | None = None
    """The most weight on top of a box that states no limit of its own."""
    min_support: float = 0.75
    """The share of a box's base that must rest on something."""
    height_tolerance: float = 0
    """How far below a box's base a top may lie and still support it."""
    gap: float = 0
    """The least distance between boxes that stand side by side."""
    overhang: float = 0
    """How far a box may reach beyond each side of the floor."""
    equilibrium: bool = True
    """Whether the whole load must be in static equilibrium after every box."""
    door: bool = False
    """Whether boxes come through a door at the end of the length, where x is greatest."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_unlimited = value is None and name in ("max_weight", "max_load")
            if name in ("equilibrium", "door"):
                if value not in (True, False):
                    raise InputError(f"{name} is {value!r:.80}; expected True or False")
            elif not is_unlimited:
                vars(self)[name] = _amount(name, value)
        if self.min_support > 1:
            raise InputError(f"min_support is {self.min_support:g}; it is a share, from 0 to 1")


@dataclass(frozen=True)
class Box:
    """One box to be loaded.

    Attributes:
        size: Length, width and height.
        weight: None where it is not known. The rules then count it as 0.
        vertical: For each of those sides, whether it may be the vertical one.
        max_load: The most weight that may rest on it, directly or through other boxes.
        turns: Whether it may be rotated about the vertical.
        row: The row of the order's file that lists it.
        stop: The number of its delivery stop. The highest is loaded first.
    """

    size: Size
    weight: float | None = None
    vertical: tuple[bool, bool, bool] = ANY_SIDE_UP
    max_load: float | None = None
    turns: bool = True
    name: str = ""
    row: int | None = field(default=None, compare=False)
    stop: int | None = None

    def __post_init__(self) -> None:
        flags = self.vertical if isinstance(self.vertical, Iterable) else ()
        vars(self).update(
            size=checked_size("a box's size", self.size),
            weight=None if self.weight is None else _amount("a box's weight", self.weight),
            vertical=tuple(map(bool, flags)),
            max_load=None if self.max_load is None else _amount("a box's max_load", self.max_load),
        )
        if len(self.vertical) != 3 or not any(self.vertical):
            raise InputError(f"vertical is {self.vertical}; expected three flags, one or more set")
        if self.stop is not None:
            if not isinstance(stop := _amount("a box's stop", self.stop), int):
                raise InputError(f"a box's stop is {stop:g}; expected a whole number")
            vars(self)["stop"] = stop

    def turned(self, orientation: int) -> Size:
        """Return the size along x, y and z."""
        x, y, z = ORIENTATIONS[orientation]
        return self.size[x], self.size[y], self.size[z]

    def allows(self, orientation: int) -> bool:
        return self.vertical[ORIENTATIONS[orientation][2]] and (self.turns or orientation % 2 == 0)

    def orientations(self) -> list[int]:
        """Return the allowed orientations, without those that repeat a size."""
        first: dict[Size, int] = {}
        for orientation in filter(self.allows, range(len(ORIENTATIONS))):
            first.setdefault(self.turned(orientation), orientation)
        return list(first.values())

    @property
    def volume(self) -> float:
        return math.prod(self.size)


@dataclass(frozen=True)
class Order:
    """Boxes that travel together, in their order of arrival.

    Attributes:
        bin: The bin's size, where the file gives it.
        rules: Those that go with the file's format.
        length_unit: Such as "mm", or empty where the file names none. So is `weight_unit`.
        other_bins: Further sizes that a plan may choose from.
        spread: Whether boxes may be spread evenly over the bins, where full ones would tip.
    """

    id: str
    boxes: list[Box]
    bin: Size | None = None
    rules: Rules = field(default_factory=Rules)
    length_unit: str = ""
    weight_unit: str = ""
    other_bins: tuple[Size, ...] = ()
    spread: bool = True

    @property
    def has_stops(self) -> bool:
        return any(box.stop is not None for box in self.boxes)


class BoxCounter:
    """Counts the boxes of a file as its reader lists them, and refuses too many."""

    def __init__(self) -> None:
        self._count = 0

    def add(self, order: list[Box], box: Box, quantity: int) -> None:
        self._count += quantity
        if len(order) + quantity > MAX_ORDER_BOXES:
            raise InputError(f"an order can have up to {MAX_ORDER_BOXES:,} boxes")
        if self._count > MAX_FILE_BOXES:
            raise InputError(f"a file can have up to {MAX_FILE_BOXES:,} boxes")
        order += [box] * quantity


def weights_matter(rules: Rules, boxes: Iterable[Box]) -> bool:
    """Tell whether some limit depends on what boxes weigh. A load limit of 0 does not."""
    return rules.max_weight is not None or any([rules.max_load, *(box.max_load for box in boxes)])


def checked_size(name: str, value: Any) -> Size:
    """Return three positive lengths, the whole ones as `int`."""
    try:
        sides = tuple(itertools.islice(value, 4))
    except TypeError:
        sides = ()
    if len(sides) != 3 or not all(_is_number(side) and side >= _SMALLEST for side in sides):
        raise InputError(f"{name} is {value!r:.80}; expected a positive length, width and height")
    return int_if_whole(sides[0]), int_if_whole(sides[1]), int_if_whole(sides[2])


def int_if_whole(number: float) -> float:
    """Return an `int` if the number is whole, and otherwise a `float`."""
    return int(number) if number == int(number) else float(number)


def _amount(name: str, value: Any) -> float:
    if not _is_number(value) or value < 0:
        raise InputError(f"{name} is {value!r:.80}; expected a number from 0 to {_LARGEST:g}")
    return int_if_whole(value)


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    return is_real and bool(-_LARGEST <= value <= _LARGEST)
