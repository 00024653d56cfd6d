"""Marks that stay, so that a film shows where something happened long after it did."""

from dataclasses import replace

import numpy as np

from worldbatch.view.shapes import Discs, Picture

_MOST = 256  # beyond which the oldest go


class Trail:
    """Gathers the marks of one episode's pictures."""

    def __init__(self) -> None:
        self._marks: Discs | None = None

    def extend(self, picture: Picture) -> Picture:
        """Return a picture with the marks so far. One that overlaps its like adds nothing."""
        old = self._marks
        new = picture.marks
        if old is None:
            self._marks = new
        elif new is not None:
            gaps = np.linalg.norm(new.centre[:, None] - old.centre, axis=-1) - old.radius
            alike = (new.colour[:, None] == old.colour).all(axis=-1)
            fresh = ~(alike & (gaps <= new.radius[:, None])).any(axis=1)
            if fresh.any():
                pairs = (old.centre, new.centre), (old.radius, new.radius), (old.colour, new.colour)
                centre, radius, colour = (np.concatenate([a, b[fresh]])[-_MOST:] for a, b in pairs)
                self._marks = Discs(centre, radius, colour, new.hole)
        return replace(picture, marks=self._marks)
