"""Monte Carlo rollouts: copies of the packing world, each played greedily by the learnt score."""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.core import episodes
from worldbatch.core.episodes import ENDED, IDLE, LIVE, is_live
from worldbatch.jit import blocks, simd
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.jit.stage import Stage, per_row, stage
from worldbatch.jit.tables import Floats, Ints, array
from worldbatch.pack import tables
from worldbatch.pack.blueprint import fill, stack_values, table_values
from worldbatch.pack.items import ItemSource, is_item
from worldbatch.pack.online.critic import Critic
from worldbatch.pack.online.score import INPUTS, Model, Score, mlp_scores
from worldbatch.pack.options import PackOptions
from worldbatch.pack.stages.feasibility import placement_finder
from worldbatch.pack.stages.height_map import split_support
from worldbatch.pack.stages.observation import (
    SUMMARY_FEATURES,
    candidate_features,
)
from worldbatch.pack.stages.placing import place_item, placement_of, stack_item
from worldbatch.pack.stages.stack import add_to_stack, read_cuboid
from worldbatch.pack.tables import ITEM_COLUMNS, MOVE_COLUMNS, MoveColumn, StabilityRule, as_int64
from worldbatch.runtime.instance import Instance
from worldbatch.runtime.memory import MemoryPlan, buffers_of
from worldbatch.util import machine

HORIZON = 48  # the most boxes that a rollout places after the first
MAX_DEPTH = 3  # the most moves in a path
CRITIC_DEPTH = 5  # the moves after which a critic ends a rollout
EMPTY_PATH = np.zeros((1, 0, MOVE_COLUMNS), np.int32)  # from which all others grow

_ROWS = 64
_NO_SAMPLES = np.zeros((1, 0, ITEM_COLUMNS), np.int16)


class Stack(NamedTuple):
    """What the stack rule needs to know of the bins. Under other rules it is not looked at."""

    boxes: Ints  # [StackField, boxes], each after those that it rests on
    densities: Floats  # of those, and then of the item to be placed


class State(tables.State):
    upcoming: NDArray[np.int16] = array("rows", HORIZON + 1, ITEM_COLUMNS)  # items, then zeros
    move: Ints = array("rows", MOVE_COLUMNS)  # the next one
    scores: Floats = array("rows", "vector_slots")  # of the candidates
    features: Floats = array("rows", "feature_entries")
    summary: Floats = array("rows", len(SUMMARY_FEATURES))

    # All rows share these, since they run in turn on one thread.
    root_count: Ints = array(1)  # the boxes that were stacked before the first move
    root_densities: Floats = array("stack_slots")
    later_density: Floats = array(1)  # of every item after the first
    activations: Floats = array(2, "units", simd.PADDING)


@stage
def choose_greedily(model: Model, state: State, row: int) -> None:
    """Score the candidates, and take the best as the next move. With none, the rollout ends."""
    best = 0
    count = state.candidate_count[row]
    scores = state.scores[row]
    moves = state.count[row] - state.root_count[0]
    features = state.features[row]
    # A forced move counts in a path, and a critic reads its features.
    if count > 1 or (count and (moves < MAX_DEPTH or moves == CRITIC_DEPTH)):
        candidate_features(model, state, row, features, state.summary[row])
        for first in range(0, count, simd.width()):
            simd.store(scores, first, mlp_scores(model, features, first, state.activations))
        for slot in range(1, count):
            best = slot if scores[slot] > scores[best] else best
    for column in range(MOVE_COLUMNS):
        state.move[row, column] = state.candidates[row, best, column]
    if count == 0:
        state.status[row] = ENDED


@functools.cache
def move_applier(is_stacked: bool) -> Stage:
    @stage
    def apply_move(model: Model, state: State, row: int) -> None:
        """Make the row's move, and bring up its next item."""
        base, _ = split_support(model, state.move[row, MoveColumn.SUPPORT])
        placement = placement_of(model, state, row, as_int64(state.move[row, MoveColumn.ACTION]))
        if is_stacked:
            stack_item(model, state, row, placement, base)
            state.densities[row, 0] = state.later_density[0]
        place_item(model, state, row, placement, base)
        moves = state.count[row] - state.root_count[0]
        for column in range(ITEM_COLUMNS):
            state.items[row, 0, column] = state.upcoming[row, moves - 1, column]

    return apply_move


@stage
def restack(model: Model, state: State, row: int) -> None:
    """Find the loads of the root's boxes, by stacking them again."""
    for index in range(state.root_count[0]):
        state.count[row] = index
        box = read_cuboid(state.stack[row], index)
        add_to_stack(model, state, row, box, state.root_densities[index])


class Rollouts:
    """Owns a batch of worlds. `set_root` gives the state from which the other calls set out.

    A path is `[moves, MoveColumn]`: a move for each of the first known items.
    """

    def __init__(
        self, options: PackOptions, source: ItemSource, score: Score, stack_slots: int
    ) -> None:
        values = {
            **episodes.bare_values(_ROWS, _ROWS),
            **blocks.sizes(_ROWS, threads=1, width=WIDTH),
            **table_values(replace(options, box_slots=0), source),
            **stack_values(stack_slots, contacts=options.bin[0] * options.bin[1]),
            **score.table_values(),
            "feature_entries": (INPUTS + 1) * options.placement_slots + simd.PADDING,
        }
        buffers = buffers_of({"model": Model, "state": State}, values)
        MemoryPlan(_ROWS, _ROWS, buffers).check(machine.free_memory())
        model = Model.allocate(values)
        model.first_row[:] = np.arange(_ROWS + 1)
        fill(source, model)
        self._state = State.allocate(values)
        score.fill(model)
        self._is_stacked = options.stability == "stack"
        find_placements = placement_finder(StabilityRule(model.stability))
        choose = [per_row(find_placements, is_live), per_row(choose_greedily, is_live)]
        move = [per_row(move_applier(self._is_stacked), is_live)]
        programs = {"choose": choose, "move": move, "roll_out": (choose + move) * HORIZON + choose}
        programs["roll_to_critic"] = (choose + move) * (CRITIC_DEPTH - 1) + choose
        self._slots = options.placement_slots
        if self._is_stacked:
            programs["restack"] = [per_row(restack, is_live)]
        self._instance = Instance.compile("planner", model, self._state, programs)
        length, width, height = options.bin
        self._cells = length * width
        self._capacity = options.bins * self._cells * height

    def set_root(
        self,
        heights: NDArray[np.int16],
        last_box: NDArray[np.int16],
        known: NDArray[np.int16],
        stack: Stack,
    ) -> None:
        self._heights = heights.reshape(-1, self._cells)
        self._last_box = last_box
        self._known = known[: HORIZON + 1]
        if self._is_stacked:
            self._restack(stack)

    def _restack(self, stack: Stack) -> None:
        state = self._state
        count = state.root_count[0] = stack.boxes.shape[1]
        state.stack[:, :, :count] = stack.boxes
        state.root_densities[: count + 1] = stack.densities
        state.later_density[0] = stack.densities.mean()
        state.status[0] = LIVE
        state.status[1:] = IDLE
        self._instance.run("restack")
        self._loads = state.loads[0, :count].copy()

    def expand(self, paths: Ints) -> tuple[NDArray[np.intp], Ints, Floats]:
        """Extend up to 64 paths by each candidate of the next item.

        Returns each child's parent, the children, and the scores of their last moves.
        """
        state = self._state
        rows = len(paths)
        self._follow(paths)
        self._instance.run("choose")
        present = np.arange(state.scores.shape[1]) < state.candidate_count[:rows, None]
        parents, slots = np.nonzero(present)
        children = np.hstack([paths[parents], state.candidates[parents, slots, None]])
        return parents, children, state.scores[parents, slots]

    def feasible_actions(self) -> NDArray[np.intp]:
        """Return all of the root's, and not just its candidates."""
        self._follow(EMPTY_PATH)
        self._instance.run("choose")
        return np.flatnonzero(self._state.action_mask[0])

    def simulate(self, paths: Ints, samples: NDArray[np.int16]) -> NDArray[np.float64]:
        """Return the volume that is packed by each path, the other known items and its samples.

        A rollout that placed all of these is credited with the space that it leaves open.
        """
        state = self._state
        volumes = []
        for first in range(0, len(paths), _ROWS):
            rows = min(len(paths) - first, _ROWS)
            self._follow(paths[first : first + _ROWS], samples[first : first + _ROWS])
            self._instance.run("roll_out")
            free = self._capacity - state.heights[:rows].sum(axis=(1, 2))
            volumes.append(state.volume[:rows] + np.where(is_item(state.items[:rows, 0]), 0, free))
        return np.concatenate(volumes, dtype=float)

    def estimate(
        self, paths: Ints, samples: NDArray[np.int16], critic: Critic, packed: int
    ) -> NDArray[np.float64]:
        """Play paths of one move up to `CRITIC_DEPTH`, and add the volume that a critic expects.

        The returns include `packed`, the root's volume.
        """
        state = self._state
        volumes = np.zeros(len(paths))
        for first in range(0, len(paths), _ROWS):
            rows = min(len(paths) - first, _ROWS)
            batch = slice(first, first + rows)
            self._follow(paths[batch], samples[batch])
            state.volume[:rows] += packed  # the critic sees the utilisation
            self._instance.run("roll_to_critic")
            volumes[batch] = state.volume[:rows]
            live = np.flatnonzero(state.status == LIVE)
            if len(live):
                features = state.features[:, : INPUTS * self._slots].reshape(_ROWS, INPUTS, -1)
                counts = state.candidate_count[live]
                shares = critic.share_to_come(
                    features[live, :, : counts.max()], counts, state.summary[live]
                )
                volumes[first + live] += self._capacity * shares
        return volumes

    def _follow(self, paths: Ints, samples: NDArray[np.int16] = _NO_SAMPLES) -> None:
        """Give each path a row that starts at the root, and make its moves there."""
        state = self._state
        rows = len(paths)
        state.heights[:rows, :, : self._cells] = self._heights
        state.last_box[:rows] = self._last_box
        state.items[:rows, 0] = self._known[0]
        state.volume[:rows] = state.upcoming[:rows] = 0
        state.count[:rows] = state.root_count
        if self._is_stacked:
            state.loads[:rows, : len(self._loads)] = self._loads
            state.densities[:rows] = state.root_densities[len(self._loads)]
        state.status[:rows] = LIVE
        state.status[rows:] = IDLE
        known = len(self._known) - 1
        state.upcoming[:rows, :known] = self._known[1:]
        state.upcoming[:rows, known : known + samples.shape[1]] = samples
        for moves in paths.swapaxes(0, 1):
            state.move[:rows] = moves
            self._instance.run("move")
