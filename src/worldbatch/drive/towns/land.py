"""Keeps the parts of a town from running into each other."""

import numpy as np

from worldbatch.drive.fields import Flags
from worldbatch.drive.towns.curves import Points


class Land:
    """The ground that is taken, as discs."""

    def __init__(self) -> None:
        self._centres: Points = np.empty(0, dtype=np.complex128)
        self._radii = np.empty(0)

    def claim(self, centres: Points, radius: float) -> slice:
        """Take discs of ground, and return the handle that gives them back."""
        first = len(self._radii)
        self._centres = np.concatenate((self._centres, centres))
        self._radii = np.concatenate((self._radii, np.full(len(centres), radius)))
        return slice(first, len(self._radii))

    def release(self, claim: slice) -> None:
        self._radii[claim] = -np.inf

    def is_taken(self, points: Points, margin: float) -> Flags:
        """Return whether each point is within `margin` of ground that is taken."""
        near = np.abs(points[:, None] - self._centres) < self._radii + margin
        return np.asarray(near.any(axis=1))
