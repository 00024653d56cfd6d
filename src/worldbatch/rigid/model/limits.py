"""How large a model, and the numbers in it, may be."""

import re
from collections.abc import Iterator

import numpy as np

from worldbatch.rigid.model.arrays import Numbers
from worldbatch.rigid.model.source import MjModel
from worldbatch.util.errors import InputError

MOST_HEIGHTS = 2**26
MOST_PAIRS = 2**20
MOST_GROUP_DOFS = 2**26  # groups of pairs, times the model's dofs

_MOST = {
    "nv": (2048, "dofs"),  # the mass matrix is a whole triangle
    "nbody": (2**14, "bodies"),
    "ngeom": (2**16, "geoms"),
    "nu": (2048, "actuators"),
    "ntendon": (2048, "tendons"),
    "neq": (2048, "equalities"),
    "nmeshvert": (16_000_000, "mesh vertices"),  # whose indices float32 holds exactly
    "nhfielddata": (MOST_HEIGHTS, "heights"),
}
_LARGEST = 1e18  # whose square is still a float32
_SHORTEST_STEP = 1e-9  # seconds
_PHYSICAL = re.compile(
    r"(body|jnt|dof|geom|site|cam|pair|eq|tendon|wrap|actuator|sensor|hfield|key)_(?!user)\w+"
    r"|qpos0|qpos_spring|mesh_vert"
)
_OPTIONS = ("timestep", "gravity", "wind", "magnetic", "density", "viscosity", "impratio")


def check_count(count: int, most: int, things: str, remedy: str = "") -> None:
    if count > most:
        raise InputError(f"the model has more than {most:,} {things}{remedy}")


def check_limits(mj: MjModel) -> None:
    for size, (most, things) in _MOST.items():
        check_count(getattr(mj, size), most, things)
    for name, values in _numbers(mj):
        largest = np.inf if name.endswith("range") else _LARGEST
        if not (fits := np.abs(values) <= largest).all():
            place = np.argwhere(~fits)[0].tolist()
            raise InputError(
                f"the model's {name}{place} is {values[*place]:g}; "
                f"expected a number within {_LARGEST:g}"
            )
    if mj.opt.timestep < _SHORTEST_STEP:
        raise InputError(
            f"the model's timestep is {mj.opt.timestep:g}; expected {_SHORTEST_STEP:g} or more"
        )


def _numbers(mj: MjModel) -> Iterator[tuple[str, Numbers]]:
    for name in _OPTIONS:
        yield name, np.atleast_1d(getattr(mj.opt, name))
    for name in filter(_PHYSICAL.fullmatch, dir(mj)):
        if (values := np.asarray(getattr(mj, name))).dtype.kind == "f":
            yield name, values
