"""Rewards, terminations and observations: a family's own, and those that users add."""

import functools
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.core import types
from numba.core.errors import TypingError

from worldbatch.core import random
from worldbatch.core.episodes import STARTING, Model, State, columns_of, rows_of
from worldbatch.core.layout import Feature, Part
from worldbatch.jit.lower_tables import field_getter
from worldbatch.jit.lowering import Call, lowered
from worldbatch.jit.stage import Stage, is_stage, stage
from worldbatch.jit.tables import Floats, read_only
from worldbatch.util.checks import check_weight
from worldbatch.util.errors import InputError, unknown

MOST_COLUMNS = 2**20


@dataclass(frozen=True)
class Reward:
    stage: Stage
    weight: float


def merge_rewards(
    built_in: Mapping[str, tuple[Stage, float]], chosen: Mapping[str, Any]
) -> dict[str, Reward]:
    """Apply the option `rewards`, whose values are a weight or a `(stage, weight)`."""
    rewards = {name: Reward(*term) for name, term in built_in.items()}
    for name, term in chosen.items():
        where = f"rewards[{name!r}]"
        if isinstance(term, tuple | list) or callable(term):
            function, weight = _pair(term, where, "(stage, weight)", arguments=3)
        elif name in rewards:
            function = rewards[name].stage
            weight = term
        else:
            raise unknown("name in rewards", name, rewards)
        rewards[name] = Reward(function, check_weight(f"{where}: the weight", weight))
    return rewards


def weights_part(rewards: Mapping[str, Reward], ranges: Mapping[str, Any]) -> dict[Part, Stage]:
    """Read the option `reward_ranges`, and return the part that shows the weights, if any."""
    for name, (low, high) in ranges.items():
        if name not in rewards:
            raise unknown("name in reward_ranges", name, rewards)
        if low > high:
            raise InputError(f"reward_ranges[{name!r}] runs from {low} down to {high}")
    return dict.fromkeys(parts_for_ranges(ranges), _show_weights)


def parts_for_ranges(ranges: Mapping[str, Any]) -> list[Part]:
    """Return that part, if any. It follows a family's parts, unless they list it elsewhere."""
    features = tuple(Feature(name, "", "this reward's weight") for name in ranges)
    return [Part("weights", features)] if ranges else []


@stage
def draw_weights(model: Model, state: State, world: int) -> None:
    for row in rows_of(model, world):
        for column in range(len(model.weight_ranges) if state.status[row] == STARTING else 0):
            low = model.weight_ranges[column, 0]
            high = model.weight_ranges[column, 1]
            state.weights[row, column] = random.between(state, world, low, high)


@stage
def _show_weights(model: Model, state: State, row: int, out: Floats) -> None:
    for column in range(len(out)):
        out[column] = state.weights[row, column]


def merge_terminations(
    built_in: Mapping[str, Stage], chosen: Mapping[str, Any]
) -> dict[str, Stage]:
    """Apply the option `terminations`, in which None switches a built-in one off."""
    for name, function in chosen.items():
        if function is not None:
            check_stage(function, f"terminations[{name!r}]", arguments=3)
        elif name not in built_in:
            raise unknown("name in terminations", name, built_in)
    return {name: each for name, each in {**built_in, **chosen}.items() if each is not None}


def added_parts(built_in: tuple[Part, ...], chosen: Mapping[str, Any]) -> dict[Part, Stage]:
    """Read the option `observations`, whose values are `(stage, width)`."""
    parts = {}
    for name, term in chosen.items():
        where = f"observations[{name!r}]"
        function, width = _pair(term, where, "(stage, width)", arguments=4)
        if not isinstance(width, numbers.Integral) or not 1 <= int(width) <= MOST_COLUMNS:
            raise InputError(f"{where}: the width must be 1 to {MOST_COLUMNS}, not {width!r}")
        if any(part.name == name for part in built_in):
            raise InputError(f"{where}: the task has a part of that name")
        parts[Part(name, tuple(Feature(f"{name}_{i}") for i in range(width)))] = function
    return parts


def _pair(term: Any, where: str, form: str, arguments: int) -> tuple[Stage, Any]:
    if not isinstance(term, tuple | list) or len(term) != 2:
        raise InputError(f"{where} must be {form}, not {term!r}")
    check_stage(term[0], where, arguments)
    return term[0], term[1]


def check_stage(function: Any, where: str, arguments: int) -> None:
    if not is_stage(function):
        raise InputError(f"{where}: {function!r} is not a function marked with @worldbatch.stage")
    if function.__code__.co_argcount != arguments:
        names = ", ".join(("model", "state", "row", "out")[:arguments])
        line = f"{function.__code__.co_filename}, line {function.__code__.co_firstlineno}"
        raise InputError(f"{where}: {function.__name__} must take ({names}) ({line})")


def _as_number(result: Any) -> np.float32:
    return np.float32(result)


def _type_as_number(result: Any) -> Any:
    if not isinstance(result, types.Integer | types.Float | types.Boolean):
        raise TypingError(f"it must return a number on every path, not {result}")
    return types.float32


@lowered(_as_number, _type_as_number)
def _emit_as_number(call: Call) -> Any:
    return call.context.cast(call.builder, call.values[0], call.types[0], types.float32)


# Numba never forgets a stage, so each wrapper below is made once. Its term is frozen.


@functools.cache
def reward_adder(name: str, term: Stage, index: int, is_drawn: bool) -> Stage:
    def add_reward(model: Model, state: State, row: int) -> None:
        weight = state.weights[row, index] if is_drawn else model.reward_weights[index]
        state.reward[row] += weight * _as_number(term(model, read_only(state), row))

    return _named(add_reward, f"reward {name!r}")


@functools.cache
def terminator(name: str, term: Stage) -> Stage:
    def terminate(model: Model, state: State, row: int) -> None:
        if _as_number(term(model, read_only(state), row)) != 0:
            state.terminated[row] = True

    return _named(terminate, f"termination {name!r}")


@functools.cache
def recorder(name: str, term: Stage) -> Stage:
    target = field_getter(name)

    def record(model: Model, state: State, row: int) -> None:
        target(state)[row] = _as_number(term(model, read_only(state), row))

    return _named(record, f"info {name!r}")


@functools.cache
def part_writer(name: str, term: Stage, part: int) -> Stage:
    def write_part(model: Model, state: State, row: int) -> None:
        out = state.obs[row, columns_of(model, part)]
        for column in range(len(out)):
            out[column] = 0
        term(model, read_only(state), row, out)
        for column in range(len(out)):
            if not math.isfinite(out[column]):
                out[column] = 0
                state.faulty[model.world[row]] = True

    return _named(write_part, f"observation {name!r}")


def _named(function: Stage, name: str) -> Stage:
    function.__name__ = name
    return stage(function)
