"""How a family describes a batch of worlds, and the programs and memory that follow from it."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, Space
from gymnasium.vector import AutoresetMode

from worldbatch.core import episodes, final_info, monitor, terms
from worldbatch.core.episodes import Model, State
from worldbatch.core.layout import Layout, Part
from worldbatch.core.metrics import Metric
from worldbatch.core.options import Options
from worldbatch.core.spaces import action_bounds
from worldbatch.jit import blocks
from worldbatch.jit.fingerprint import Fingerprint
from worldbatch.jit.freezing import Freezer
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.jit.stage import Launch, Stage, always, per_row, per_world
from worldbatch.jit.tables import Values
from worldbatch.runtime.memory import Buffer, MemoryPlan, buffers_of, parse_size
from worldbatch.runtime.runner import Programs
from worldbatch.util import machine
from worldbatch.util.errors import InputError

_MODES = {mode.value.lower(): mode for mode in AutoresetMode}


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """All that a family says about a batch. Making one allocates no world.

    `start`, `advance` and `observe` list stages, which run for each row, or launches. Unless a
    launch has a `when` of its own, `start` runs on the rows that start and the worlds that
    restart, `advance` on live rows and running worlds, and `observe` on rows that are shown.
    `observe` writes every column of the family's parts, and changes nothing but outputs.

    Attributes:
        worlds: By default each row is a world.
        part_stages: By name, a stage that writes one of the parts, as those of the option
            `observations` do. They run before `observe`.
        measures: By the name of an array of the state, a stage that returns the row's entry. They
            run after `advance`.
        after_scoring: What runs on live rows once their rewards and terminations are known.
        values: The sizes that the tables' arrays name, and the tables' numbers.
        fill: Writes the model's arrays, `first_row` too if worlds own several rows.
        prepare: Writes what the state holds before its first reset, where that is not zero.
        respawn: Whether a row that ended restarts ahead of its world.
        info: Arrays of the state, one entry a row, to return in `info`.
        extra_programs: What the family runs outside a step. Each is compiled when first run.
        refresh: What catches up with a change of the state between steps. The program of that
            name runs it, and then observes again.
        swapped: Arrays of the model that the env refills between steps.
        counts: What was skipped or dropped on the way to this batch.
        around_users: What runs before each of users' stages, and again after it.
        unreadable: Why a user's stage may not name these fields, which would be stale or wrong.
        held_bytes: Memory outside the tables that the env keeps alive, by name.
        rows_per_thread: The fewest rows for which another thread pays.
    """

    state: type[State]
    model: type[Model] = Model
    rows: int
    worlds: int | None = None
    parts: tuple[Part, ...]
    action_space: Space[Any]
    start: Sequence[Stage | Launch]
    advance: Sequence[Stage | Launch]
    observe: Sequence[Stage | Launch]
    part_stages: Mapping[str, Stage] = field(default_factory=dict)
    measures: Mapping[str, Stage] = field(default_factory=dict)
    after_scoring: Sequence[Stage | Launch] = ()
    rewards: Mapping[str, tuple[Stage, float]] = field(default_factory=dict)
    terminations: Mapping[str, Stage] = field(default_factory=dict)
    values: Values = field(default_factory=dict)
    fill: Callable[[Any], None] | None = None
    prepare: Callable[[Any], None] | None = None
    respawn: bool = False
    info: tuple[str, ...] = ()
    extra_programs: Programs = field(default_factory=dict)
    refresh: Sequence[Launch] = ()
    swapped: Collection[str] = ()
    counts: Mapping[str, int] = field(default_factory=dict)
    around_users: Sequence[Launch] = ()
    unreadable: Mapping[str, str] = field(default_factory=dict)
    held_bytes: Mapping[str, int] = field(default_factory=dict)
    rows_per_thread: int = 128


def unreadable_scratch(state: type[State]) -> dict[str, str]:
    """Return a state's scratch arrays, for `Blueprint.unreadable`."""
    names = (
        name for name, each in state.fields.items() if each.scratch and not each.is_block_scratch
    )
    return dict.fromkeys(names, "it is scratch space, which holds nothing of this step")


class BatchSpec:
    """A blueprint joined with the options that every task has, and with users' stages frozen.

    Attributes:
        constants: The copies of the arrays that users' stages name. Hold them while those may run.
    """

    def __init__(self, blueprint: Blueprint, options: Options, metrics: Sequence[Metric]) -> None:
        self.blueprint = blueprint
        self._copy = options.copy
        self._on_gpu = options.on_gpu
        if options.memory_limit is not None:
            parse_size(options.memory_limit)  # `plan` checks no limit, but refuses one that is junk
        self.rows = blueprint.rows
        self.worlds = blueprint.worlds or blueprint.rows
        usual = min(machine.usable_cores(), self.rows // blueprint.rows_per_thread)
        self.threads = min(options.threads or max(usual, 1), self.worlds)
        self.mode = _MODES[options.autoreset_mode.replace("_", "").lower()]
        self._rewards = terms.merge_rewards(blueprint.rewards, options.rewards)
        self._terminations = terms.merge_terminations(blueprint.terminations, options.terminations)
        self._ranges = options.reward_ranges
        self._added = terms.weights_part(self._rewards, self._ranges)
        self._added |= terms.added_parts((*blueprint.parts, *self._added), options.observations)
        self.layout = Layout(tuple(dict.fromkeys((*blueprint.parts, *self._added))))
        self._info_names = ("active", "episode_start", "steps_remaining", *blueprint.info)
        state: Any = blueprint.state
        if self.mode == AutoresetMode.SAME_STEP:
            state = final_info.with_room(state, self._info_names)
        self._state_type: Any = monitor.with_fields(state)
        self._metrics = tuple(metrics)
        freezer = Freezer(self._on_gpu)
        self.programs = self._programs(freezer)
        self.constants = freezer.copies
        for name in sorted(freezer.names & blueprint.unreadable.keys()):
            field = f"{'state' if name in state.fields else 'model'}.{name}"
            raise InputError(f"a stage cannot read {field}: {blueprint.unreadable[name]}")
        autoreset = self.mode != AutoresetMode.DISABLED
        self.values = {
            **episodes.bare_values(self.rows, self.worlds),
            **blocks.sizes(self.worlds, self.threads, None if self._on_gpu else WIDTH, self.rows),
            **monitor.values(metrics),
            "gpu_rows": self.rows * self._on_gpu,
            "final_rows": self.rows if self.mode == AutoresetMode.SAME_STEP else 0,
            "obs_width": self.layout.width,
            "action_width": action_bounds(blueprint.action_space).shape[1],
            "part_bounds": len(self.layout.parts) + 1,
            "rewards": len(self._rewards),
            "drawn_weights": len(self._ranges),
            "episode_length": options.episode_length,
            "autoreset": autoreset,
            "copies_outputs": self._copy or self._on_gpu,
            "respawn": blueprint.respawn and autoreset,
            **blueprint.values,
        }
        blueprint.model.check(self.values)
        blueprint.state.check(self.values)

    @property
    def info(self) -> dict[str, Any]:
        """The name of the state's array behind each key of `info`, or of a dict in it."""
        info: dict[str, Any] = {name: name for name in self._info_names}
        if self.mode != AutoresetMode.SAME_STEP:
            return info
        kept = {name: final_info.kept_name(name) for name in info}
        masks = {f"_{name}": "has_final_obs" for name in info}  # as Gymnasium has for each key
        return info | {
            "final_obs": "final_obs",
            "_final_obs": "has_final_obs",
            "final_info": kept | masks,
            "_final_info": "has_final_obs",
        }

    @property
    def outputs(self) -> tuple[str, ...]:
        """The state's arrays that a step returns."""
        names = ("obs", "reward", "terminated", "truncated", *self._info_names)
        if self.mode != AutoresetMode.SAME_STEP:
            return names
        return (*names, "final_obs", "has_final_obs", *map(final_info.kept_name, self._info_names))

    def plan(self) -> MemoryPlan:
        tables = {"model": self.blueprint.model, "state": self._state_type}
        buffers = buffers_of(tables, self.values)
        sizes = {buffer.name: buffer.nbytes for buffer in buffers}
        held = {"actions being checked": sizes["state.action"]}
        if isinstance(self.blueprint.action_space, Discrete):
            held["action space"] = 2 * 8 * self.rows  # Gymnasium's count and start for each row
        if self.constants:
            held["arrays that stages name"] = sum(each.content.nbytes for each in self.constants)
        held |= self.blueprint.held_bytes
        # A loop holds the last step's copies during the next. A GPU never lends its state.
        sets = max(2 * self._copy, self._on_gpu)
        copies = sets * sum(sizes[f"state.{name}"] for name in self.outputs)
        others = [Buffer(name, (), "", nbytes, host_only=True) for name, nbytes in held.items()]
        if sets:
            others.append(Buffer("returned copies", (), "", copies))
        return MemoryPlan(self.rows, self.worlds, (*buffers, *others))

    def allocate(self) -> tuple[Model, State]:
        model = self.blueprint.model.allocate(self.values)
        model.first_row[:] = np.arange(self.worlds + 1)
        model.action_bounds[:] = action_bounds(self.blueprint.action_space)
        model.reward_weights[:] = [reward.weight for reward in self._rewards.values()]
        model.weight_ranges[:] = np.reshape(list(self._ranges.values()), (-1, 2))
        model.part_start[1:] = [columns.stop for columns in self.layout.slices.values()]
        if self.blueprint.fill:
            self.blueprint.fill(model)
        model.world[:] = np.repeat(np.arange(self.worlds, dtype=np.int32), np.diff(model.first_row))
        state = self._state_type.allocate(self.values, resident=not self._on_gpu)
        if self.blueprint.prepare:
            self.blueprint.prepare(state)
        return model, state

    def _programs(self, freezer: Freezer) -> Programs:
        """Return the launches of `reset`, of `step`, and of the family's extra programs."""
        start = [
            *_launches(self.blueprint.start, episodes.is_starting, episodes.is_restarting),
            *([per_world(terms.draw_weights)] if self._ranges else []),
            per_world(episodes.activate),
            per_row(episodes.blank_obs, episodes.needs_blanking),
        ]
        advancing = [
            *self.blueprint.advance,
            *self._scoring(freezer),
            *self.blueprint.after_scoring,
        ]
        advance = [
            per_world(episodes.tick),
            *_launches(advancing, episodes.is_live, episodes.is_running),
            per_world(episodes.finish, episodes.is_running),
        ]
        reset = [per_world(episodes.restart_on_request)]
        retire = per_world(episodes.retire)
        observe = self._observing(freezer, episodes.is_shown)
        if self.mode == AutoresetMode.SAME_STEP:
            last_look = self._observing(freezer, episodes.has_ended)
            keep = self._keeping(episodes.has_or_had_ended)
            step = [*advance, *last_look, *keep, retire, *start, *observe]
            reset += self._keeping(episodes.is_reset_after_end)
        else:
            step = [retire, *advance, *start, *observe]
        programs = {"reset": [*reset, *start, *observe], "step": step}
        if self.blueprint.refresh:
            programs["refresh"] = [*self.blueprint.refresh, *observe]
        if monitor.is_supported(self.blueprint.state, self._metrics, self._info_names):
            has_mask = monitor.MASK in self._info_names
            watch = monitor.monitoring(self._metrics, has_mask)
            programs[monitor.PROGRAM] = [
                Launch(watch, "worlds", tables=(self.blueprint.model, self._state_type))
            ]
        # The family's own tables name the kernels, so that each autoreset mode has the same.
        tables = self.blueprint.model, self.blueprint.state
        return {
            name: [
                freezer.launch(replace(each, tables=each.tables or tables))
                for each in _wrapping_users(launches, self.blueprint.around_users)
            ]
            for name, launches in {**programs, **self.blueprint.extra_programs}.items()
        }

    def _scoring(self, freezer: Freezer) -> list[Stage]:
        measures = [
            terms.recorder(name, freezer.stage(term))
            for name, term in self.blueprint.measures.items()
        ]
        drawn = {name: column for column, name in enumerate(self._ranges)}
        rewards = [
            terms.reward_adder(name, freezer.stage(term.stage), drawn.get(name, at), name in drawn)
            for at, (name, term) in enumerate(self._rewards.items())
            if term.weight or name in drawn
        ]
        terminations = [
            terms.terminator(name, freezer.stage(term)) for name, term in self._terminations.items()
        ]
        return measures + rewards + terminations

    def _observing(self, freezer: Freezer, when: Stage) -> list[Launch]:
        def writer(name: str, term: Stage) -> Stage:
            return terms.part_writer(name, freezer.stage(term), [*self.layout.slices].index(name))

        own = itertools.starmap(writer, self.blueprint.part_stages.items())
        added = (writer(part.name, term) for part, term in self._added.items())
        return _launches([*own, *self.blueprint.observe, *added], when, always)

    def _keeping(self, when: Stage) -> list[Launch]:
        keeper = final_info.keeper(self._state_type, self._info_names)
        keep_info = Launch(keeper, "rows", when, (self.blueprint.model, self._state_type))
        return [keep_info, per_row(episodes.keep_final_obs, when)]


def _wrapping_users(launches: Sequence[Launch], around: Sequence[Launch]) -> Iterator[Launch]:
    def is_users(launch: Launch) -> bool:
        return bool(around and Fingerprint(launch.stage).users_functions)

    for wraps, run in itertools.groupby(launches, is_users):
        ends = around if wraps else ()
        yield from (*ends, *run, *ends)


def _launches(steps: Sequence[Stage | Launch], rows: Stage, worlds: Stage) -> list[Launch]:
    """Give each launch that has no condition of its own the one for its rows or worlds."""
    launches = (step if isinstance(step, Launch) else per_row(step) for step in steps)
    usual = {"rows": rows, "worlds": worlds}  # a block runs whatever its worlds are doing
    return [replace(launch, when=launch.when or usual.get(launch.over)) for launch in launches]
