"""Episode statistics and the containment of NaNs, kept by a stage on the env's own device.

Whoever steps an env through its `Monitor` need not read a step's results on the host.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32

from worldbatch.core import episodes
from worldbatch.core.episodes import ENDED, IDLE, LIVE, OVER, Model, rows_of
from worldbatch.core.metrics import Metric
from worldbatch.core.step_io import StepIO
from worldbatch.jit.lower_tables import field_getter
from worldbatch.jit.stage import Stage, always, stage
from worldbatch.jit.tables import Bools, Floats, Ints, array
from worldbatch.runtime.cpu import ChunkProgram, CpuRunner
from worldbatch.runtime.instance import Instance
from worldbatch.util.errors import Error

PROGRAM = "monitor"
MASK = "action_mask"
_INFINITY = f32(math.inf)


class _Column(IntEnum):
    """The statistics of an episode. The env's metrics follow."""

    LENGTH = 0
    RETURN = 1
    METRICS = 2


class State(episodes.State):
    """The fields that `with_fields` adds to a family's state."""

    monitor_has_acted: Bools = array("rows")  # was active before the step
    monitor_running: Floats = array("rows", "monitor_statistics")
    monitor_finished: Floats = array("worlds", "monitor_statistics")  # sums over episodes
    monitor_episodes: Ints = array("worlds")
    monitor_no_legal_action: Ints = array("worlds")
    monitor_steps_to_truncation: Ints = array("worlds")  # while above 0, it counts down


_SUMS = "monitor_finished", "monitor_episodes", "monitor_no_legal_action"


class Totals(NamedTuple):
    """Sums over finished episodes of their length, their return and each metric, and two counts."""

    statistics: Sequence[float]
    episodes: int
    no_legal_action: int


def values(metrics: Sequence[Metric]) -> dict[str, int]:
    return {"monitor_statistics": _Column.METRICS + len(metrics)}


@functools.cache
def with_fields(state: Any) -> type[episodes.State]:
    """Return a family's state with the monitor's fields after its own."""
    added = {name: each for name, each in State.fields.items() if name not in episodes.State.fields}
    return episodes.extended(state, added)


def is_supported(
    state: type[episodes.State], metrics: Sequence[Metric], info: Collection[str]
) -> bool:
    """Tell whether every metric, and any mask of booleans, is a plain array of the state."""
    axes = {metric.key: 1 for metric in metrics} | ({MASK: 2} if MASK in info else {})
    fields = state.fields
    if MASK in info and fields[MASK].dtype != "bool":
        return False
    return all(
        name in info and len(fields[name].axes) == count and fields[name].storage == "plain"
        for name, count in axes.items()
    )


@functools.cache
def monitoring(metrics: tuple[Metric, ...], has_mask: bool) -> Stage:
    """Return the stage that follows each step of a world."""
    add_metrics = _metric_adder(metrics)
    can_act = _has_legal_action if has_mask else always

    @stage
    def monitor(model: Model, state: State, world: int) -> None:
        is_broken = _shows_non_finite(model, state, world)
        for row in rows_of(model, world):
            if is_broken:
                state.reward[row] = 0
            if state.monitor_has_acted[row]:
                state.monitor_running[row, _Column.LENGTH.value] += f32(1)
                state.monitor_running[row, _Column.RETURN.value] += state.reward[row]
                add_metrics(state, row)
                if state.terminated[row] or state.truncated[row]:
                    _end_episode(state, world, row, not is_broken)
        is_due = state.monitor_steps_to_truncation[world] == 1
        state.monitor_steps_to_truncation[world] = max(
            state.monitor_steps_to_truncation[world] - 1, 0
        )
        state.faulty[world] |= is_broken
        if is_broken or is_due:
            _truncate(model, state, world)
        for row in rows_of(model, world):
            state.monitor_has_acted[row] = state.active[row]
            if state.active[row] and not can_act(model, state, row):
                state.monitor_no_legal_action[world] += 1

    return monitor


@stage
def _shows_non_finite(model: Model, state: State, world: int) -> bool:
    is_finite = True
    for row in rows_of(model, world):
        if state.status[row] >= LIVE:
            for column in range(state.obs.shape[1]):
                is_finite &= abs(state.obs[row, column]) < _INFINITY
    return not is_finite


@stage
def _end_episode(state: State, world: int, row: int, is_counted: bool) -> None:
    if is_counted:
        state.monitor_episodes[world] += 1
    for column in range(state.monitor_running.shape[1]):
        if is_counted:
            state.monitor_finished[world, column] += state.monitor_running[row, column]
        state.monitor_running[row, column] = 0


@stage
def _truncate(model: Model, state: State, world: int) -> None:
    """End a world as its time limit would, but count none of its episodes."""
    state.phase[world] = OVER
    for row in rows_of(model, world):
        if state.status[row] == LIVE and not (state.terminated[row] or state.truncated[row]):
            state.truncated[row] = True
            if len(state.has_final_obs):
                state.has_final_obs[row] = True
                for column in range(state.obs.shape[1]):
                    state.final_obs[row, column] = state.obs[row, column]
        _end_episode(state, world, row, False)
        state.active[row] = False
        state.status[row] = ENDED if state.status[row] >= LIVE else IDLE


@stage
def _has_legal_action(model: Model, state: Any, row: int) -> bool:
    """Tell whether each head of the action has one."""
    end = 0
    for head in range(model.action_bounds.shape[1]):
        first = end
        end += int(model.action_bounds[1, head] - model.action_bounds[0, head]) + 1
        found = False
        for column in range(max(first, 0), min(end, state.action_mask.shape[1])):
            found |= state.action_mask[row, column] != 0
        if not found:
            return False
    return True


@stage
def _add_nothing(state: State, row: int) -> None:
    pass


@functools.cache
def _metric_adder(metrics: tuple[Metric, ...]) -> Stage:
    """Return the stage that reduces each metric as `EpisodeStatistics` does."""
    if not metrics:
        return _add_nothing
    add_others = _metric_adder(metrics[:-1])
    source = field_getter(metrics[-1].key)
    column = _Column.METRICS.value + len(metrics) - 1
    is_any = metrics[-1].reduce == "any"
    is_mean = metrics[-1].reduce == "mean"

    @stage
    def add_metric(state: State, row: int) -> None:
        add_others(state, row)
        value = f32(source(state)[row])
        so_far = state.monitor_running[row, column]
        if is_any:
            value = f32(1) if value != 0 else so_far
        elif is_mean:
            value = so_far + (value - so_far) / state.monitor_running[row, _Column.LENGTH.value]
        state.monitor_running[row, column] = value

    return add_metric


class Monitor:
    """Steps an env, and truncates each world that shows a NaN or an inf.

    Args:
        step: Runs the env's step.
        guard: Gives the context in which the env's programs may run.
        needs_host: Whether the host has work to do between two steps.
    """

    def __init__(
        self,
        instance: Instance[Any, Any],
        io: StepIO,
        step: Callable[[], None],
        guard: Callable[[], AbstractContextManager[None]],
        *,
        needs_host: bool,
    ) -> None:
        self._instance = instance
        self._io = io
        self._step = step
        self._guard = guard
        self._is_on_host = isinstance(instance.runner, CpuRunner)
        self.has_chunk_program = type(instance.runner) is CpuRunner and not needs_host

    def start(self, truncation_steps: Ints) -> None:
        """Follow the env from its reset. Each world is truncated after this many steps, if any."""
        with self._guard():
            cleared = dict.fromkeys(("monitor_has_acted", "monitor_running", *_SUMS), 0)
            countdown = truncation_steps + (truncation_steps > 0)  # this run takes one off
            self._instance.write(**cleared, monitor_steps_to_truncation=countdown)
            self._instance.run(PROGRAM)

    def step(self, actions: Any | None) -> None:
        """Step with these actions, or on the CPU with the valid ones in the array `action`."""
        with self._guard():
            if actions is not None:
                self._io.take(actions)
            self._step()
            self._instance.run(PROGRAM)

    def arrays(self) -> dict[str, Any]:
        """Return the results by name: on the CPU the state's own arrays, which stay in place."""
        with self._guard():
            return self._instance.state.arrays() if self._is_on_host else self._io.results()

    @contextlib.contextmanager
    def chunk_program(self) -> Iterator[ChunkProgram]:
        """Lend the kernels of a step to a caller that takes chunks of worlds through them."""
        with self._guard():
            runner = self._instance.runner
            if not (self.has_chunk_program and isinstance(runner, CpuRunner)):
                raise Error("this env is stepped as a whole")
            yield runner.chunk_program("step", PROGRAM)

    def pop_totals(self) -> Totals:
        """Return the sums since the last call."""
        with self._guard():
            statistics, finished, stuck = self._instance.read(*_SUMS)
            self._instance.write(**dict.fromkeys(_SUMS, 0))
        sums = statistics.sum(0, dtype=np.float64).tolist()
        return Totals(sums, int(finished.sum()), int(stuck.sum()))
