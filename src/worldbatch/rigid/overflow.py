"""Says once that contacts were dropped."""

import logging

import numpy as np

from worldbatch.rigid.engine import Array

logger = logging.getLogger("worldbatch")


class Overflow:
    def __init__(self, budget: int) -> None:
        self._budget, self._has_warned = budget, False

    def watch(self, contacts_dropped: Array) -> None:
        if not self._has_warned and np.count_nonzero(contacts_dropped):
            self._has_warned = True
            logger.warning(
                "world %d has more contacts than its budget of %d, so some are dropped and its "
                "bodies may sink; contacts_dropped counts them",
                np.flatnonzero(contacts_dropped)[0],
                self._budget,
            )
