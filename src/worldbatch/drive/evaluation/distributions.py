"""Compares a quantity's simulated and logged distributions, in constant memory."""

from dataclasses import dataclass

import numpy as np

from worldbatch.drive.fields import Floats

BIN = 0.01  # in the quantity's own unit


@dataclass(frozen=True)
class Comparison:
    """One quantity on both sides. The figures are None if it could never be measured.

    Attributes:
        samples: How many values each side has.
        distance: The 1-Wasserstein distance: how far, on average, the simulated values must be
            moved to be distributed as the logged ones.
    """

    unit: str
    samples: int
    simulated_mean: float | None
    logged_mean: float | None
    distance: float | None


class HistogramPair:
    """Counts values at the nearest multiple of `BIN`. Those out of range count at its ends."""

    def __init__(self, unit: str, least: float, most: float) -> None:
        self._unit = unit
        self._least = least
        self._most = most
        self._counts = np.zeros((2, round((most - least) / BIN) + 1), np.int64)
        self._sums = np.zeros(2)

    def add(self, values: Floats) -> None:
        """Take `[2, samples]`, simulated above logged. A pair counts only if both are finite."""
        values = values[:, np.isfinite(values).all(axis=0)]
        bins = np.rint((values.clip(self._least, self._most) - self._least) / BIN).astype(np.intp)
        for counts, own in zip(self._counts, bins, strict=True):
            np.add.at(counts, own, 1)
        self._sums += values.sum(axis=1)

    def comparison(self) -> Comparison:
        samples = int(self._counts[0].sum())
        if not samples:
            return Comparison(self._unit, 0, None, None, None)
        simulated, logged = self._counts.cumsum(axis=1) / samples
        area_between = float(np.abs(simulated - logged).sum() * BIN)
        simulated_mean, logged_mean = (self._sums / samples).tolist()
        return Comparison(self._unit, samples, simulated_mean, logged_mean, area_between)
