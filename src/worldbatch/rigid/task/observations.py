"""The parts of a task's observation: fields of the state, or what its own stages write."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from worldbatch.core import random
from worldbatch.core.layout import Feature, Part
from worldbatch.core.terms import MOST_COLUMNS, check_stage
from worldbatch.jit.lower_tables import field_getter
from worldbatch.jit.stage import Stage, stage
from worldbatch.jit.tables import Field, Floats, Values
from worldbatch.rigid.io.source import Fields
from worldbatch.rigid.math import ONE, TWO
from worldbatch.rigid.task.tables import Model, State
from worldbatch.util.errors import InputError, unknown


@dataclass(frozen=True)
class Observation:
    """A part of the observation.

    Attributes:
        source: The name of an array of the state, or a stage `(model, state, row, out)`.
        width: Of what a stage writes: a number, the name of a size such as `"nq"`, or several to
            multiply. An array is shown to its end, unless it has one too.
        first: How many entries to leave out at the start of an array, such as the world's body.
        scale: Multiplies the numbers, which are then clipped to ±`clip`.
        noise: The amplitude of uniform noise that is added last, times the option `noise`.
        critic_only: A privileged observation, which the actor does not get.
        features: A name for each number, in the place of `width`.
    """

    source: str | Stage
    width: int | str | tuple[int | str, ...] | None = None
    _: KW_ONLY
    first: int = 0
    scale: float = 1.0
    clip: float = math.inf
    noise: float = 0.0
    critic_only: bool = False
    features: Sequence[Feature] = ()
    frame: str = ""


def writer_of(shown: Observation, name: str, index: int, state: type[State]) -> Stage:
    """Return the stage that writes an observation as the part of this name and index."""
    if isinstance(shown.source, str):
        return _copier(shown.source, len(_field(shown, name, state).axes), index)
    check_stage(shown.source, f"observations[{name!r}]", arguments=4)
    return shown.source


def part_of(shown: Observation, name: str, state: type[State], values: Values) -> Part:
    where = f"observations[{name!r}]"
    width = len(shown.features) or _product(shown.width, values, where)
    first = 0
    if isinstance(shown.source, str):
        _, *shape = (_product(axis, values, where) for axis in _field(shown, name, state).axes)
        first = shown.first * math.prod(shape[1:])
        most = max(math.prod(shape) - first, 0)
        if width > most or first < 0:
            raise InputError(f"{where}: {shown.source} has only {math.prod(shape)} numbers")
        width = most if shown.width is None and not shown.features else width
    elif shown.width is None and not shown.features:
        raise InputError(f"{where}: a stage needs a width")
    if not 0 <= width <= MOST_COLUMNS:
        raise InputError(f"{where}: the width must be at most {MOST_COLUMNS}, not {width}")
    features = shown.features or (Feature(f"{name}_{first + each}") for each in range(width))
    return Part(name, tuple(features), frame=shown.frame, critic_only=shown.critic_only)


def _field(shown: Observation, name: str, state: type[State]) -> Field:
    arrays = {
        key: field
        for key, field in state.fields.items()
        if field.dims[:1] in (("rows",), ("worlds",))
        and len(field.dims) + bool(field.record) <= len(_COPIERS)
    }
    if shown.source not in arrays:
        raise unknown(f"array in observations[{name!r}]:", shown.source, arrays)
    return arrays[str(shown.source)]


def _product(sizes: Any, values: Values, where: str) -> int:
    factors = sizes if isinstance(sizes, tuple) else (sizes or 0,)
    for size in factors:
        if isinstance(size, str) and size not in values:
            raise unknown(f"size in {where}:", size, values)
    return math.prod(int(values.get(size, size)) for size in factors)


def part_fields(observations: Mapping[str, Observation], noise: float) -> Fields:
    parts = observations.values()
    return {
        "part_first": np.array([each.first for each in parts], int),
        "part_scale": np.array([each.scale for each in parts], float),
        "part_clip": np.array([each.clip for each in parts], float),
        "part_noise": np.array([each.noise * noise for each in parts], float),
    }


def needs_conditioning(fields: Fields) -> bool:
    is_plain = (fields["part_scale"] == 1) & np.isinf(fields["part_clip"])
    return bool((~is_plain | (fields["part_noise"] != 0)).any())


@stage
def condition_observation(model: Model, state: State, row: int) -> None:
    """Scale and clip each part, and add its noise, which draws nothing from the world's stream."""
    for part in range(len(model.part_scale)):
        limit = model.part_clip[part]
        noise = model.part_noise[part]
        for column in range(model.part_start[part], model.part_start[part + 1]):
            value = min(max(state.obs[row, column] * model.part_scale[part], -limit), limit)
            if noise:
                value += (TWO * random.peek(state, row, column) - ONE) * noise
            state.obs[row, column] = value


@stage
def _copy_number(source: Any, row: int, first: int, out: Floats) -> None:
    for column in range(len(out)):
        out[column] = source[row]


@stage
def _copy_numbers(source: Any, row: int, first: int, out: Floats) -> None:
    for column in range(len(out)):
        out[column] = source[row, first + column]


@stage
def copy_entries(source: Any, row: int, first: int, out: Floats) -> None:
    """Write the entries of a row's array from `first` on, one after another."""
    size = source.shape[2]
    for entry in range((len(out) + size - 1) // max(size, 1)):
        for index in range(min(size, len(out) - entry * size)):
            out[entry * size + index] = source[row, first + entry, index]


_COPIERS = (_copy_number, _copy_numbers, copy_entries)  # by the array's axes


@functools.cache
def _copier(name: str, axes: int, part: int) -> Stage:
    source = field_getter(name)
    copy = _COPIERS[axes - 1]

    @stage
    def copy_field(model: Model, state: State, row: int, out: Floats) -> None:
        copy(source(state), row, model.part_first[part], out)

    return copy_field
