"""Clears `info`, and keeps it as it was at an episode's end, for a row that restarts at once."""

import functools
from dataclasses import replace
from typing import Any

from worldbatch.core.episodes import ENDED, Model, State, extended
from worldbatch.jit.lower_tables import field_getter
from worldbatch.jit.stage import Stage, stage


def kept_name(name: str) -> str:
    return f"final_info_{name}"


@functools.cache
def with_room(state: Any, names: tuple[str, ...]) -> type[State]:
    """Return a state that also holds a copy of each of these arrays."""
    added = {}
    for name in names:
        field = state.fields[name]
        dims = ("final_rows", *field.dims[1:])
        added[kept_name(name)] = replace(field, dims=dims, scratch=False, storage="plain")
    return extended(state, added)


@functools.cache
def keeper(state: Any, names: tuple[str, ...]) -> Stage:
    """Return the stage that copies a row's entries if it has ended, and else clears the copies."""
    *others, name = names
    keep_others = keeper(state, tuple(others)) if others else _keep_nothing
    source = field_getter(name)
    target = field_getter(kept_name(name))
    copy = _copier(len(state.fields[name].axes))

    @stage
    def keep_final_info(model: Model, state: State, row: int) -> None:
        keep_others(model, state, row)
        copy(target(state), source(state), row, state.status[row] == ENDED)

    return keep_final_info


@functools.cache
def clearer(state: Any, names: tuple[str, ...]) -> Stage:
    """Return the stage that sets a row's entries to zero."""
    if not names:
        return _keep_nothing
    clear_others = clearer(state, names[:-1])
    target = field_getter(names[-1])
    copy = _copier(len(state.fields[names[-1]].axes))

    @stage
    def clear_info(model: Model, state: State, row: int) -> None:
        clear_others(model, state, row)
        copy(target(state), target(state), row, False)

    return clear_info


@stage
def _keep_nothing(model: Model, state: State, row: int) -> None:
    pass


@stage
def _copy_number(target: Any, source: Any, index: int, is_kept: bool) -> None:
    if is_kept:
        target[index] = source[index]
    else:
        target[index] = 0


@functools.cache
def _copier(axes: int) -> Stage:
    if axes == 1:
        return _copy_number
    copy_inner = _copier(axes - 1)

    @stage
    def copy_entry(target: Any, source: Any, index: int, is_kept: bool) -> None:
        for inner in range(target.shape[1]):
            copy_inner(target[index], source[index], inner, is_kept)

    return copy_entry
