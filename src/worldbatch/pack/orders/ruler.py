"""Lengths as whole numbers of ticks, in which sums are exact and boxes cannot creep together."""

import math

from worldbatch.pack.orders.rules import Box, Rules, Size, plain
from worldbatch.pack.orders.stack import Limits, Piece
from worldbatch.util.errors import InputError

_DIGITS = 12  # that are kept of the longest length: a float holds these, and their sums, exactly
_NOISE = 0.01  # of a tick: a decimal's error as a float stays well below it


class Ruler:
    """Measures a bin and its boxes for the kernels. A tick is a power of ten of the user's unit."""

    def __init__(self, size: Size, rules: Rules) -> None:
        if rules.overhang > max(size):
            raise InputError(f"overhang is {rules.overhang:g}, which is more than the whole bin")
        longest = max(size) + 2 * rules.overhang
        self._ticks_in_unit: int = 10 ** max(_DIGITS - math.ceil(math.log10(longest)), 0)
        self._rules = rules
        self.limits = Limits(
            length=self.ticks(size[0]),
            width=self.ticks(size[1]),
            height=self.ticks(size[2]),
            max_weight=_limit(rules.max_weight),
            min_support=float(rules.min_support),
            height_tolerance=self.ticks(min(rules.height_tolerance, longest)),
            gap=self.ticks(min(rules.gap, longest)),
            overhang=self.ticks(rules.overhang),
            equilibrium=bool(rules.equilibrium),
        )

    def ticks(self, length: float) -> float:
        """Drop the digits beyond a tick, so that three thirds fit in a whole."""
        return float(math.floor(length * self._ticks_in_unit + _NOISE))

    def lengths(self, x: float, y: float, z: float) -> Size:
        """Return ticks in the user's unit."""
        unit = self._ticks_in_unit
        return plain(int(x) / unit), plain(int(y) / unit), plain(int(z) / unit)

    def piece(self, box: Box, orientation: int) -> Piece:
        length, width, height = (max(self.ticks(side), 1.0) for side in box.turned(orientation))
        max_load = self._rules.max_load if box.max_load is None else box.max_load
        return Piece(length, width, height, float(box.weight or 0), _limit(max_load))


def _limit(weight: float | None) -> float:
    return math.inf if weight is None else float(weight)
