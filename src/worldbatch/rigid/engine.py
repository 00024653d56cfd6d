"""What a `Simulation` asks of an engine."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from worldbatch.runtime.memory import MemoryPlan

Array = NDArray[Any]

MASSES = ("body_mass", "body_inertia", "dof_armature")  # from which constants are derived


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

    def forward(self) -> None: ...

    def reset(self, worlds: Array, keyframe: int | None) -> None: ...

    def contacts(self) -> Contacts: ...

    def rays(self, rays: Array, ignored_body: int, groups: Array) -> Hits:
        """Take origins and directions, `[worlds, rays, 6]`, and a flag for each geom group."""

    def contents(self) -> dict[str, Array]:
        """Return the live arrays that a copy of the engine must be given."""

    def take(self, contents: dict[str, Array]) -> None: ...

    def close(self) -> None: ...
