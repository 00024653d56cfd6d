"""One bin's exact contents in the user's units, and the fixed point that the kernels work in."""

import copy
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.boxes import ORIENTATIONS, Box, Rules, Size, checked_size, int_if_whole
from worldbatch.pack.exact.bin_state import (
    Limits,
    OrientedBox,
    Verdict,
    add_box,
    check_placement,
    empty_bin,
    with_capacity,
)
from worldbatch.pack.exact.heuristic import HeuristicWeights, find_positions
from worldbatch.pack.exact.steadiness import centre_of_gravity, masses_of, withstood_push
from worldbatch.util.errors import InputError

_DIGITS = 12  # that are kept of the longest length: a float holds these, and their sums, exactly
_CENTRE_DIGITS = 4  # of the same length, to which a centre of gravity is given
_NOISE = 0.01  # of the last digit: a decimal's error as a float stays well below it
_WEIGHTS = HeuristicWeights()
_SCORE = operator.itemgetter(0)  # of a score and its pose
_REASONS: dict[int, str | None] = {
    Verdict.FEASIBLE: None,
    Verdict.OUTSIDE: "it would reach outside the bin",
    Verdict.TOO_HIGH: "it would rise above the bin",
    Verdict.TOO_HEAVY: "the bin would be too heavy",
    Verdict.UNSUPPORTED: "too little of its base would be supported",
    Verdict.TIPPING: "it could tip over, or tip the boxes beneath it",
    Verdict.CRUSHING: "a box beneath would bear too much",
    Verdict.BLOCKED: "other boxes stand between it and the door",
}


class FixedPoint:
    """Decimal fixed point for a bin and its boxes: whole multiples of a power of ten of the unit.

    Sums of such lengths are exact, so rounding cannot make boxes overlap.
    """

    def __init__(self, size: Size, rules: Rules) -> None:
        if rules.overhang > max(size):
            raise InputError(f"overhang is {rules.overhang:g}, which is more than the whole bin")
        longest = max(size) + 2 * rules.overhang
        self._scale: int = 10 ** max(_DIGITS - math.ceil(math.log10(longest)), 0)
        self._rules = rules
        length, width, height = size
        self.limits = Limits(
            length=self.encode(length),
            width=self.encode(width),
            height=self.encode(height),
            max_weight=_or_infinite(rules.max_weight),
            min_support=float(rules.min_support),
            height_tolerance=self.encode(min(rules.height_tolerance, longest)),
            gap=self.encode(min(rules.gap, longest)),
            overhang=self.encode(rules.overhang),
            equilibrium=bool(rules.equilibrium),
            door=bool(rules.door),
        )

    def encode(self, length: float) -> float:
        """Return a length in fixed point, rounded down so that three thirds fit in a whole."""
        return float(math.floor(length * self._scale + _NOISE))

    def decode(self, x: float, y: float, z: float) -> Size:
        """Return a position or a size in the user's unit."""
        scale = self._scale
        return (
            int_if_whole(int(x) / scale),
            int_if_whole(int(y) / scale),
            int_if_whole(int(z) / scale),
        )

    def last_digit(self, lengths: Iterable[float]) -> float:
        """Return the largest power of ten, up to one unit, that divides these and the bin."""
        limits = self.limits
        own = (limits.length, limits.width, limits.gap, limits.overhang, self._scale)
        divisor = str(math.gcd(*map(int, (*own, *lengths))))
        return 10.0 ** (len(divisor) - len(divisor.rstrip("0")))

    def oriented(self, box: Box, orientation: int) -> OrientedBox:
        """Return a box as the kernels take it."""
        length, width, height = (max(self.encode(side), 1.0) for side in box.turned(orientation))
        max_load = self._rules.max_load if box.max_load is None else box.max_load
        weight = float(box.weight or 0)
        return OrientedBox(length, width, height, weight, _or_infinite(max_load), box.stop or 0)


def _or_infinite(limit: float | None) -> float:
    return math.inf if limit is None else float(limit)


class Pose(NamedTuple):
    """Where and how a box lies in its bin, in the user's unit."""

    position: Size  # its lowest corner
    size: Size  # as rotated
    orientation: int  # an index into `ORIENTATIONS`


class Load:
    """A bin that takes boxes from above, one at a time, and only where the rules allow.

    Attributes:
        boxes: The boxes in loading order.
        poses: Where each of them is.
    """

    def __init__(self, size: Sequence[float], rules: Rules | None = None) -> None:
        self.size = checked_size("the bin", size)
        self.rules = rules or Rules()
        self.boxes: list[Box] = []
        self.poses: list[Pose] = []
        self._scale = FixedPoint(self.size, self.rules)
        self._state = empty_bin(self._scale.limits, capacity=16)

    def __len__(self) -> int:
        return len(self.boxes)

    def __repr__(self) -> str:
        return f"<Load of {len(self)} boxes in {self.size}, {self.utilisation:.1%} full>"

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
        *_, top = self._scale.decode(0, 0, self._state.boxes["top"][: len(self)].max(initial=0))
        return top

    @property
    def centre_of_gravity(self) -> Size:
        """Its x, y and z. A box of unknown weight has the mean density of the others."""
        if not self.boxes:
            return self.size[0] / 2, self.size[1] / 2, 0
        centre = centre_of_gravity(self._state.boxes[: len(self)], masses_of(self.boxes))
        return self._scale.decode(*(round(each, _CENTRE_DIGITS - _DIGITS) for each in centre))

    @property
    def push(self) -> float:
        """The sideways push that the load withstands with no walls and no wrap, in g."""
        placed = self._state.boxes[: len(self)]
        return withstood_push(placed, masses_of(self.boxes), self._scale.limits)

    def fixed_corners(self) -> NDArray[np.float64]:
        """Return the boxes' positions in fixed point, `[boxes, 3]`."""
        return np.stack([self._state.boxes[edge][: len(self)] for edge in "xyz"], axis=1)

    def candidates(self, box: Box) -> list[Pose]:
        """Return the feasible poses that the placement heuristic finds, the best first."""
        scored = sorted(self._scored(box, only_improving=False), key=_SCORE, reverse=True)
        return list(dict.fromkeys(pose for _, pose in scored))

    def choose(self, box: Box) -> Pose | None:
        """Return the first of the candidates, or None if there is none."""
        _, pose = max(self._scored(box, only_improving=True), key=_SCORE, default=(0, None))
        return pose

    def lower(self, box: Box, x: float, y: float, orientation: int = 0) -> Pose:
        """Return where a box would come to rest, feasible or not."""
        scale = self._scale
        oriented = scale.oriented(box, orientation)
        x = scale.encode(x)
        y = scale.encode(y)
        _, z = check_placement(self._state, oriented, x, y)
        return Pose(scale.decode(x, y, z), scale.decode(*oriented.size), orientation)

    def check(self, box: Box, pose: Pose) -> str | None:
        """Return why a box may not take a pose next, or None if it may."""
        if pose.orientation not in range(len(ORIENTATIONS)) or not box.allows(pose.orientation):
            return "it may not be turned that way"
        oriented = self._scale.oriented(box, pose.orientation)
        if tuple(map(self._scale.encode, pose.size)) != oriented.size:
            return f"turned that way, its size is {box.turned(pose.orientation)}"
        x, y, z = map(self._scale.encode, pose.position)
        verdict, rest = check_placement(self._state, oriented, x, y)
        if rest != z:
            return "another box is in the way" if rest > z else "it would hang in the air"
        return _REASONS[verdict]

    def add(self, box: Box, pose: Pose) -> None:
        """Load a box, or raise an `InputError` that names the rule against it."""
        if len(self) == len(self._state.boxes):
            self._state = with_capacity(self._state, 2 * len(self))
        if reason := self.check(box, pose):
            raise InputError(f"a box of {box.size} cannot go to {pose.position}: {reason}")
        oriented = self._scale.oriented(box, pose.orientation)
        add_box(self._state, oriented, *map(self._scale.encode, pose.position))
        self.boxes.append(box)
        self.poses.append(pose)

    def try_add(self, box: Box) -> bool:
        """Load a box in its best pose, and tell whether it has one."""
        if pose := self.choose(box):
            self.add(box, pose)
        return pose is not None

    def in_equilibrium(self) -> "Load":
        """Return a view that offers only the poses that keep the load in static equilibrium."""
        view = copy.copy(self)
        view._state = self._state._replace(limits=self._state.limits._replace(equilibrium=True))
        return view

    def without_last(self) -> "Load":
        rest = Load(self.size, self.rules)
        for box, pose in zip(self.boxes[:-1], self.poses[:-1], strict=True):
            rest.add(box, pose)
        return rest

    def _scored(self, box: Box, only_improving: bool) -> Iterator[tuple[float, Pose]]:
        for orientation in box.orientations():
            oriented = self._scale.oriented(box, orientation)
            size = self._scale.decode(*oriented.size)
            for score, x, y, z in find_positions(self._state, oriented, _WEIGHTS, only_improving):
                yield score, Pose(self._scale.decode(x, y, z), size, orientation)
