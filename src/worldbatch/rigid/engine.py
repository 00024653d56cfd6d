"""What a `Simulation` asks of an engine, and what both engines share."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from worldbatch.rigid.io.source import Fields
from worldbatch.rigid.tables import Data
from worldbatch.runtime.memory import MemoryPlan
from worldbatch.util.checks import check_magnitude

Array = NDArray[Any]
Worlds = Any  # None for all, or a mask: of NumPy, or on the simulation's GPU

logger = logging.getLogger("worldbatch")

# The warnings of `SolverWarnings`, by the field that counts each.
WARNINGS = {
    "contacts_dropped": "has more contacts than its budget of {budget}, so some are dropped and "
    "its bodies may sink",
    "unconverged": "has constraints on which the solver stopped short of convergence",
}


class Contacts(NamedTuple):
    """Each world's contacts, `[worlds, slots, ...]`, along the world's axes. Others are zero."""

    valid: NDArray[np.bool_]
    geoms: Array  # two, of which the first is a plane or a heightfield if either is
    position: Array  # halfway between the surfaces
    normal: Array  # from the first geom to the second
    distance: Array  # negative where they overlap
    force: Array  # on the second geom
    torque: Array  # about the position

    @classmethod
    def of(cls, counts: Array, geoms: Array, numbers: Array) -> "Contacts":
        """Take each contact's thirteen numbers in the order of the fields."""
        valid = np.arange(geoms.shape[1]) < counts[:, None]
        position, normal, distance, force, torque = np.split(
            np.where(valid[..., None], numbers, 0), [3, 6, 7, 10], axis=2
        )
        return cls(
            valid, geoms * valid[..., None], position, normal, distance[..., 0], force, torque
        )


class Hits(NamedTuple):
    """What each world's rays met first, `[worlds, rays]`. Both are -1 for a miss."""

    distance: Array  # in multiples of the ray's direction
    geom: Array


class Images(NamedTuple):
    """What a camera sees in each world, `[worlds, height, width]`, from the top left."""

    depth: Array  # metres along the optical axis, or inf for a miss
    segmentation: Array  # the geom, or -1
    rgb: Array  # with one more axis, of three bytes


class Jacobian(NamedTuple):
    """How fast a point moves and its body turns for each dof's velocity, `[worlds, 3, nv]`."""

    jacp: Array
    jacr: Array


class Engine(Protocol):
    """Takes arguments that have been checked."""

    mj: Any
    plan: MemoryPlan

    def field(self, name: str, columns: slice | None = None) -> Any:
        """Return a new view of one of `Simulation`'s attributes, `[worlds, ...]`."""

    def assign(self, name: str, values: Array) -> None: ...

    def unread(self, sensors: Iterable[int]) -> list[str]:
        """Name those of these sensors that the engine does not compute."""

    def step(self, steps: int) -> None: ...

    def forward(self, worlds: Worlds) -> None: ...

    def reset(self, worlds: Worlds, keyframe: int | None) -> None: ...

    def jacobian(self, kind: Literal["body", "site"], index: int) -> Jacobian: ...

    def contacts(self) -> Contacts: ...

    def rays(self, origins: Any, directions: Any, ignored_body: int, groups: int) -> Hits:
        """Take two arrays `[worlds, rays, 3]`, and a bit for each geom group."""

    def camera(self, view: Fields) -> Images: ...

    def contents(self) -> dict[str, Array]:
        """Return the live arrays that a copy of the engine must be given."""

    def take(self, contents: dict[str, Array]) -> None: ...

    def close(self) -> None: ...


def check_controls(field: Callable[[str], Array]) -> None:
    for name in "ctrl", "qfrc_applied", "xfrc_applied":
        check_magnitude(name, field(name))


class SolverWarnings:
    """Warns once that contacts were dropped, and once that the solver did not converge."""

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
