"""Says once that contacts were dropped, and once that the solver did not converge."""

import logging

import numpy as np

from worldbatch.rigid.tables import Data

logger = logging.getLogger("worldbatch")

# By the field that counts it.
WARNINGS = {
    "contacts_dropped": "has more contacts than its budget of {budget}, so some are dropped and "
    "its bodies may sink",
    "unconverged": "has constraints on which the solver stopped short of convergence",
}


class SolverWarnings:
    def __init__(self, data: Data) -> None:
        arrays = data.arrays()
        self._budget = arrays["contact_pair"].shape[1]
        self._unsaid = {name: arrays[name] for name in WARNINGS}

    def watch(self) -> None:
        for name, counts in list(self._unsaid.items()):
            if np.count_nonzero(counts):
                del self._unsaid[name]
                what = WARNINGS[name].format(budget=self._budget)
                logger.warning("world %d %s; %s counts them", np.flatnonzero(counts)[0], what, name)
