"""Puts a task's own options and constants into its `Model`, so that no value is compiled in."""

import functools
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, TypeAlias, Union, get_args, get_origin

import numpy as np

from worldbatch.core.episodes import extended
from worldbatch.jit.tables import Field
from worldbatch.rigid.io.source import Fields, MjModel, index_of
from worldbatch.rigid.task.options import TaskOptions
from worldbatch.rigid.task.tables import Model
from worldbatch.util.checks import check_magnitude
from worldbatch.util.errors import InputError


@dataclass(frozen=True)
class _Named:
    """Marks an option as a name in the MJCF file, which stages get as its id."""

    kind: str
    count: str  # the size of `MjModel` that counts such things


Actuator: TypeAlias = Annotated[str, _Named("actuator", "nu")]
Body: TypeAlias = Annotated[str, _Named("body", "nbody")]
Geom: TypeAlias = Annotated[str, _Named("geom", "ngeom")]
Joint: TypeAlias = Annotated[str, _Named("joint", "njnt")]
Sensor: TypeAlias = Annotated[str, _Named("sensor", "nsensor")]
Site: TypeAlias = Annotated[str, _Named("site", "nsite")]
Tendon: TypeAlias = Annotated[str, _Named("tendon", "ntendon")]

_DTYPES = {"b": "bool", "i": "int32", "u": "int32", "f": "float32"}


def parameters(options: TaskOptions, mj: MjModel) -> Fields:
    """Return the options that a task adds, where they are numbers, names, or tuples of either.

    A number that may be None is left out, and so is a name that is.
    """
    found = {}
    for name, hint in options.hints().items():
        value = getattr(options, name)
        if name in TaskOptions.hints() or value is None:
            continue
        match _leaves(hint):
            case [_Named() as named] | [_Named() as named, None]:
                found[name] = _ids(mj, named, name, value)
            case [kind] if kind in (bool, int, float):
                found[name] = np.array(value, kind)
                check_magnitude(name, found[name], 2**31 - 1 if kind is int else 1e30)
    return found


def _leaves(hint: Any) -> list[Any]:
    """Return the different types within unions and tuples, with None last."""
    origin = get_origin(hint)
    if origin is Annotated:
        inner, *marks = get_args(hint)
        return [each for each in marks if isinstance(each, _Named)] or _leaves(inner)
    if origin not in (tuple, Union, UnionType):
        return [None if hint is NoneType else hint]
    leaves = (leaf for each in get_args(hint) if each is not ... for leaf in _leaves(each))
    return sorted(dict.fromkeys(leaves), key=lambda leaf: leaf is None)


def _ids(mj: MjModel, named: _Named, option: str, value: Any) -> Any:
    names = np.array(value, object)
    try:
        ids = [index_of(mj, named.kind, each, getattr(mj, named.count)) for each in names.flat]
    except InputError as error:
        raise InputError(f"{option}: {error}") from None
    return np.array(ids, int).reshape(names.shape)


def table_with(table: Any, fields: Fields) -> type[Model]:
    """Return the table with a field for each of these that it lacks.

    An array `tips` gives its length the name `len(tips)`, for a state's arrays to use.
    """
    added = []
    for name, content in fields.items():
        if name not in table.fields:
            array = np.asarray(content)
            if array.dtype.kind not in _DTYPES:
                raise InputError(f"the constant {name} must be a number or an array of numbers")
            dims = (f"{name}:{axis}" if axis else f"len({name})" for axis in range(array.ndim))
            added.append((name, Field(_DTYPES[array.dtype.kind], tuple(dims))))
    return with_fields(table, tuple(added))


@functools.cache
def with_fields(table: Any, added: tuple[tuple[str, Field], ...]) -> Any:
    return extended(table, dict(added)) if added else table
