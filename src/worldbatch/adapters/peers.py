"""What the peers' interfaces share: their settings as ours, and who is in a scene."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.options import DriveOptions, prepare_options
from worldbatch.drive.prepare import prepare
from worldbatch.drive.presets import PRESETS
from worldbatch.drive.scene import Scene
from worldbatch.drive.tables import NoRow
from worldbatch.util.checks import check_weight
from worldbatch.util.errors import InputError, OptionError

_Ours = TypeVar("_Ours")
Indices = NDArray[np.int64]


def not_offered(what: str, remedy: str) -> InputError:
    return InputError(f"{what} is not offered; {remedy}")


def pick(name: str, value: object, choices: Mapping[Any, _Ours]) -> _Ours:
    """Return what stands for the value of a peer's setting."""
    for theirs, ours in choices.items():
        if theirs == value:
            return ours
    raise InputError(f"{name}={value!r}: choose from {', '.join(map(repr, choices))}")


def weight(name: str, value: Any) -> float:
    """Return a reward's weight. The peers take whatever `float` does, such as a tensor."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        value = float(value)
    return check_weight(name, value)


def checked(options: Mapping[str, Any], their_names: Mapping[str, str]) -> dict[str, Any]:
    """Return the options, or raise an error that calls the bad one by the peer's name for it."""
    try:
        DriveOptions.parse(options)
    except OptionError as error:
        name = their_names.get(error.option, error.option)
        raise OptionError(name, error.value, error.cause) from None
    return dict(options)


def assignment_of(scene: Scene, options: Mapping[str, Any]) -> tuple[Indices, Indices]:
    """Return the objects that the preset creates, and those that it controls, in its order."""
    tables = prepare(scene, prepare_options(DriveOptions.parse(options))).tables
    order = PRESETS[options["preset"]].order(tables, scene)
    row_of_object = tables.row_of_object[order]
    has_row = (row_of_object >= 0) & (row_of_object < NoRow.REPLAYED)
    return order[row_of_object != NoRow.DROPPED], order[has_row]


def first_for_policy(scene: Scene, objects: Indices, most: int | None) -> dict[int, str]:
    """Return the `drivers` under which the first of these objects get rows, and the rest replay."""
    return dict.fromkeys(scene.id[objects].tolist(), "log") | dict.fromkeys(
        scene.id[objects[:most]].tolist(), "policy"
    )


def by_scene(drivers: dict[Scene, dict[int, str]]) -> Callable[[Scene], dict[int, str]]:
    """Return the option `drivers`. A bound method would not be copied along with its scenes."""
    return functools.partial(dict.__getitem__, drivers)


def without(scene: Scene, objects: Indices) -> Scene:
    """Return a scene in which these objects are never seen. The others keep their places."""
    valid = scene.valid.copy()
    valid[objects] = False
    fields: dict[str, Any] = vars(scene) | {"valid": valid}
    return Scene(**fields)


def logged(values: NDArray[Any], first: int, end: int) -> NDArray[Any]:
    """Return entries `first` to `end` of logs `[objects, steps, ...]`, with zeros past the last."""
    entries = np.zeros((len(values), end - first, *values.shape[2:]), values.dtype)
    known = values[:, first:end]
    entries[:, : known.shape[1]] = known
    return entries
