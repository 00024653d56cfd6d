"""One bin's exact contents, in the user's units."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from worldbatch.pack.orders import stack as kernels
from worldbatch.pack.orders.ruler import Ruler
from worldbatch.pack.orders.rules import ORIENTATIONS, Box, Rules, Size, checked_size
from worldbatch.pack.orders.spots import Taste, find_spots
from worldbatch.util.errors import InputError

_FAULTS = {
    kernels.OUTSIDE: "it would reach outside the bin",
    kernels.TOO_HIGH: "it would rise above the bin",
    kernels.TOO_HEAVY: "the bin would be too heavy",
    kernels.UNSUPPORTED: "too little of its base would be supported",
    kernels.TIPPING: "it could tip over, or tip the boxes beneath it",
    kernels.CRUSHING: "a box beneath would bear too much",
}


class Spot(NamedTuple):
    """Where a box goes."""

    position: Size  # its lowest corner
    size: Size  # as turned
    orientation: int  # an index into `ORIENTATIONS`


class Load:
    """A bin that takes boxes from above, one at a time, and only where the rules allow.

    Attributes:
        boxes: The boxes in loading order.
        spots: Where each of them is.
    """

    def __init__(self, size: Sequence[float], rules: Rules | None = None) -> None:
        self.size = checked_size("the bin", size)
        self.rules = rules or Rules()
        self.boxes: list[Box] = []
        self.spots: list[Spot] = []
        self._ruler = Ruler(self.size, self.rules)
        self._stack = kernels.empty_stack(self._ruler.limits, capacity=16)

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def utilisation(self) -> float:
        """The boxes' volume as a share of the bin's."""
        return math.fsum(box.volume for box in self.boxes) / math.prod(self.size)

    @property
    def weight(self) -> float:
        return math.fsum(box.weight or 0 for box in self.boxes)

    @property
    def height(self) -> float:
        """The height of the highest top."""
        return self._ruler.lengths(0, 0, self._stack.boxes["top"][: len(self)].max(initial=0))[2]

    def candidates(self, box: Box) -> list[Spot]:
        """Return the legal spots in line with the walls and the other boxes, the best first."""
        scored = sorted(self._scored(box, only_records=False), key=lambda each: -each[0])
        return list(dict.fromkeys(spot for _, spot in scored))

    def choose(self, box: Box) -> Spot | None:
        """Return the first of the candidates, or None if there is none."""
        scored = self._scored(box, only_records=True)
        return max(scored, key=lambda each: each[0], default=(0, None))[1]

    def lower(self, box: Box, x: float, y: float, orientation: int = 0) -> Spot:
        """Return where a box would come to rest, legally or not."""
        piece, x, y = self._ruler.piece(box, orientation), *map(self._ruler.ticks, (x, y))
        _, z = kernels.judge(self._stack, piece, x, y)
        return Spot(self._ruler.lengths(x, y, z), self._ruler.lengths(*piece[:3]), orientation)

    def check(self, box: Box, spot: Spot) -> str | None:
        """Return why a box may not go to a spot next, or None if it may."""
        if spot.orientation not in range(len(ORIENTATIONS)) or not box.allows(spot.orientation):
            return "it may not be turned that way"
        piece = self._ruler.piece(box, spot.orientation)
        if tuple(map(self._ruler.ticks, spot.size)) != piece[:3]:
            return f"turned that way, its size is {box.turned(spot.orientation)}"
        x, y, z = map(self._ruler.ticks, spot.position)
        fault, rest = kernels.judge(self._stack, piece, x, y)
        if rest != z:
            return "another box is in the way" if rest > z else "it would hang in the air"
        return _FAULTS.get(fault)

    def add(self, box: Box, spot: Spot) -> None:
        """Load a box, or raise an `InputError` that names the rule against it."""
        if fault := self.check(box, spot):
            raise InputError(f"a box of {box.size} cannot go to {spot.position}: {fault}")
        if len(self) == len(self._stack.boxes):
            full = self._stack
            self._stack = kernels.empty_stack(self._stack.limits, 2 * len(self))
            kernels.copy_into(self._stack, full)
            self._stack.bearing[: len(self)] = full.bearing[: len(self)]
        piece = self._ruler.piece(box, spot.orientation)
        kernels.put(self._stack, piece, *map(self._ruler.ticks, spot.position))
        self.boxes.append(box)
        self.spots.append(spot)

    def in_equilibrium(self) -> "Load":
        """Return a view that offers only the spots at which a box keeps the load standing."""
        view = copy.copy(self)
        view._stack = self._stack._replace(limits=self._stack.limits._replace(equilibrium=True))
        return view

    def without_last(self) -> "Load":
        rest = Load(self.size, self.rules)
        for box, spot in zip(self.boxes[:-1], self.spots[:-1], strict=True):
            rest.add(box, spot)
        return rest

    def _scored(self, box: Box, only_records: bool) -> Iterator[tuple[float, Spot]]:
        for orientation in box.orientations():
            piece = self._ruler.piece(box, orientation)
            size = self._ruler.lengths(*piece[:3])
            for score, x, y, z in find_spots(self._stack, piece, Taste(), only_records):
                yield score, Spot(self._ruler.lengths(x, y, z), size, orientation)
