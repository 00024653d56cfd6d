"""The episode state machine of rows and worlds, with autoreset, which every family shares.

A world owns a run of rows and a clock. A row goes round these statuses:

    STARTING -> LIVE -> ENDED -> STARTING (at once, or IDLE until its world restarts)

A family's start stages may set a STARTING row to WAITING, to try again in the next step, or to
IDLE. Stages take no index from an array that users get, since `copy=False` lets them write to it.
"""

import math

import numpy as np
from numpy.typing import NDArray

from worldbatch.core import random
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Bools, Field, Floats, Ints, Table, TableT, array
from worldbatch.util.errors import InputError

IDLE, WAITING, STARTING, LIVE, ENDED = range(5)  # of a row
OVER, RESTARTING, RUNNING = range(3)  # of a world


class Model(Table):
    """What no step changes. Each family adds its own fields."""

    episode_length: int  # steps, which a start stage may shorten in `horizon`
    autoreset: bool  # whether worlds restart by themselves
    respawn: bool  # whether a row that ended restarts ahead of its world
    copies_outputs: bool  # whether the caller gets copies of the state's arrays
    first_row: Ints = array("world_bounds")  # world w owns rows first_row[w] to first_row[w + 1]
    world: Ints = array("rows")
    action_bounds: Floats = array(2, "action_width")
    reward_weights: Floats = array("rewards")
    weight_ranges: Floats = array("drawn_weights", 2)
    part_start: Ints = array("part_bounds")  # the first column of each part of the observation


class State(Table):
    """What steps change. Each family adds its own fields."""

    action: Floats = array("rows", "action_width")  # a discrete action is a whole number here
    obs: Floats = array("rows", "obs_width")
    reward: Floats = array("rows")
    weights: Floats = array("rows", "drawn_weights")  # of the rewards in `reward_ranges`
    terminated: Bools = array("rows")
    truncated: Bools = array("rows")
    active: Bools = array("rows")
    episode_start: Bools = array("rows")
    steps_remaining: Ints = array("rows")
    final_obs: Floats = array("final_rows", "obs_width")
    has_final_obs: Bools = array("final_rows")
    status: NDArray[np.uint8] = array("rows")
    is_blank: Bools = array("rows")  # the row is not shown, and its `obs` has been set to zeros
    bad_actions: Ints = array("gpu_rows", scratch=True)  # that a GPU has made harmless so far

    phase: NDArray[np.uint8] = array("worlds")
    clock: Ints = array("worlds")  # steps since the world started
    horizon: Ints = array("worlds")  # the clock at which the world is truncated
    episode: NDArray[np.int64] = array("worlds")  # restarts since the world was seeded
    stream: NDArray[np.uint64] = array("worlds")
    rows_left: Bools = array("worlds")  # rows have left since the world last advanced
    faulty: Bools = array("worlds")  # a number was not finite, so the world is to be truncated
    cut_short: Bools = array("worlds")  # the family wants the world truncated
    faults: Ints = array("worlds")  # faulty episodes before this one
    reset_wanted: Bools = array("worlds", scratch=True)


def extended(table: type[TableT], added: dict[str, Field]) -> type[TableT]:
    """Return a family's table with more fields after its own, so that its kernels still fit."""
    if taken := sorted(added.keys() & table.fields.keys()):
        raise InputError(f"{table.__name__}.{taken[0]}: the env keeps this name for itself")
    longer: type[TableT] = type(table.__name__, (table,), {})
    longer.fields = table.fields | added
    return longer


def bare_values(rows: int, worlds: int) -> dict[str, int]:
    """Return the sizes and numbers of these tables for rows that observe and earn nothing."""
    unused = (
        *("obs_width", "action_width", "part_bounds", "rewards", "drawn_weights"),
        *("final_rows", "gpu_rows", "episode_length", "autoreset", "respawn", "copies_outputs"),
    )
    return {"rows": rows, "world_bounds": worlds + 1, **dict.fromkeys(unused, 0)}


@stage
def rows_of(model: Model, world: int) -> range:
    return range(max(model.first_row[world], 0), model.first_row[world + 1])


@stage
def is_starting(model: Model, state: State, row: int) -> bool:
    return bool(state.status[row] == STARTING)


@stage
def is_live(model: Model, state: State, row: int) -> bool:
    return bool(state.status[row] == LIVE)


@stage
def has_ended(model: Model, state: State, row: int) -> bool:
    return bool(state.status[row] == ENDED)


@stage
def is_shown(model: Model, state: State, row: int) -> bool:
    return bool(state.status[row] >= LIVE)


@stage
def is_restarting(model: Model, state: State, world: int) -> bool:
    return bool(state.phase[world] == RESTARTING)


@stage
def is_running(model: Model, state: State, world: int) -> bool:
    return bool(state.phase[world] == RUNNING)


@stage
def _count_down(model: Model, state: State, world: int) -> None:
    for row in rows_of(model, world):
        state.steps_remaining[row] = state.horizon[world] - state.clock[world]


@stage
def _restart(model: Model, state: State, world: int) -> None:
    state.phase[world] = RESTARTING
    state.clock[world] = 0
    state.horizon[world] = model.episode_length
    state.episode[world] += 1
    state.faults[world] += state.faulty[world]
    state.rows_left[world] = True
    state.faulty[world] = False
    state.cut_short[world] = False
    for row in rows_of(model, world):
        state.status[row] = STARTING


@stage
def restart_on_request(model: Model, state: State, world: int) -> None:
    if state.reset_wanted[world]:
        _restart(model, state, world)


@stage
def retire(model: Model, state: State, world: int) -> None:
    """Let go of the rows that ended, and line up those that may start."""
    if state.phase[world] == OVER and model.autoreset:
        _restart(model, state, world)
        return
    for row in rows_of(model, world):
        if state.status[row] == ENDED:
            state.status[row] = STARTING if model.respawn else IDLE
            state.rows_left[world] = True
        elif state.status[row] == WAITING:
            state.status[row] = STARTING


@stage
def tick(model: Model, state: State, world: int) -> None:
    """Clear the last step's results and advance the clock."""
    for row in rows_of(model, world):
        state.reward[row] = 0
        state.terminated[row] = state.truncated[row] = state.episode_start[row] = False
    if state.phase[world] == RUNNING:
        state.clock[world] += 1
        state.rows_left[world] = False
        random.advance(state, world)
        _count_down(model, state, world)


@stage
def finish(model: Model, state: State, world: int) -> None:
    """End the rows that terminated, and the world if its time is up or nobody is left."""
    live = 0
    for row in rows_of(model, world):
        if not math.isfinite(state.reward[row]):
            state.reward[row] = 0
            state.faulty[world] = True
        if state.terminated[row]:
            state.status[row] = ENDED
            state.active[row] = False
        live += state.status[row] == LIVE
    deserted = live == 0 and not model.respawn
    is_due = state.cut_short[world] or state.clock[world] >= state.horizon[world]
    if deserted or state.faulty[world] or is_due:
        state.phase[world] = OVER
        for row in rows_of(model, world):
            state.truncated[row] = state.status[row] == LIVE
            state.active[row] = False
            state.status[row] = ENDED if state.status[row] >= LIVE else IDLE


@stage
def has_or_had_ended(model: Model, state: State, row: int) -> bool:
    return bool(state.status[row] == ENDED or state.has_final_obs[row])


@stage
def keep_final_obs(model: Model, state: State, row: int) -> None:
    ended = state.status[row] == ENDED
    for column in range(state.obs.shape[1]):
        state.final_obs[row, column] = state.obs[row, column] if ended else np.float32(0)
    state.has_final_obs[row] = ended


@stage
def is_reset_after_end(model: Model, state: State, row: int) -> bool:
    return bool(state.reset_wanted[model.world[row]] and state.has_final_obs[row])


@stage
def activate(model: Model, state: State, world: int) -> None:
    """Bring the rows that started to life, and tell the caller where every row stands."""
    if state.phase[world] == RESTARTING:
        state.phase[world] = RUNNING
    state.rows_left[world] = state.reset_wanted[world] = False
    _count_down(model, state, world)
    for row in rows_of(model, world):
        if state.status[row] == STARTING:
            state.status[row] = LIVE
            state.episode_start[row] = True
            state.is_blank[row] = False
            for column in range(state.action.shape[1]):
                state.action[row, column] = 0
        elif state.status[row] < STARTING:
            state.episode_start[row] = False
        state.active[row] = state.status[row] == LIVE


@stage
def needs_blanking(model: Model, state: State, row: int) -> bool:
    """A caller who is lent `obs` may have written to it since it was blanked."""
    return bool(state.status[row] < LIVE and not (state.is_blank[row] and model.copies_outputs))


@stage
def blank_obs(model: Model, state: State, row: int) -> None:
    for column in range(state.obs.shape[1]):
        state.obs[row, column] = 0
    state.is_blank[row] = True


@stage
def columns_of(model: Model, part: int) -> slice:
    """Return the columns of the observation that hold one part."""
    return slice(model.part_start[part], model.part_start[part + 1])
