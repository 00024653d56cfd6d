"""Monte Carlo rollouts: copies of the packing world, each played greedily by the learnt score.

The score is the logit that a trained policy's MLP gives a candidate. It runs as a stage, without
torch, from the weights in `scores/`.
"""

import functools
from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum
from pathlib import Path

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from worldbatch.core import episodes
from worldbatch.core.episodes import ENDED, IDLE, LIVE, is_live
from worldbatch.jit import blocks, simd
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import per_row, stage
from worldbatch.jit.tables import Floats, Ints, array
from worldbatch.pack import tables
from worldbatch.pack.blueprint import fill, table_values
from worldbatch.pack.items import ItemSource, is_item
from worldbatch.pack.options import PackOptions
from worldbatch.pack.stages.feasibility import find_placements
from worldbatch.pack.stages.height_map import split_support
from worldbatch.pack.stages.observation import (
    PLACEMENT_FEATURES,
    SUMMARY_FEATURES,
    candidate_features,
)
from worldbatch.pack.stages.placing import place_item
from worldbatch.pack.tables import ITEM_COLUMNS, MOVE_COLUMNS, MoveColumn
from worldbatch.runtime.instance import Instance
from worldbatch.runtime.memory import MemoryPlan, buffers_of
from worldbatch.util import machine

SCORES = Path(__file__).parent / "scores"
GENERAL_SCORE = "cut2-rotation"  # that of the shipped policy
HORIZON = 48  # the most boxes that a rollout places after the first
MAX_DEPTH = 3  # the most moves in a path
EMPTY_PATH = np.zeros((1, 0, MOVE_COLUMNS), np.int32)  # from which all others grow

_ROWS = 64
_NO_SAMPLES = np.zeros((1, 0, ITEM_COLUMNS), np.int16)
_INPUTS = len(PLACEMENT_FEATURES) - 1  # the last feature is the action
_HIDDEN = 32
_CLIP = f32(10)  # standard deviations, as the trainer's observation normaliser has it
_UNROLL = 8  # sums in flight, which hides the latency of each multiply-add


class _Moment(IntEnum):
    MEAN = 0
    SCALE = 1  # 1 over the standard deviation


class Model(tables.Model):
    """The task's model, and the MLP. Its arrays have the names of those in a score's file."""

    moments: Floats = array(len(_Moment), _INPUTS)
    first_layer: Floats = array(_INPUTS + 1, _HIDDEN)  # the weights, then a row of biases
    second_layer: Floats = array(_HIDDEN + 1, _HIDDEN)
    last_layer: Floats = array(_HIDDEN)


class State(tables.State):
    upcoming: NDArray[np.int16] = array("rows", HORIZON + 1, ITEM_COLUMNS)  # items, then zeros
    move: Ints = array("rows", MOVE_COLUMNS)  # the next one
    scores: Floats = array("rows", "vector_slots")  # of the candidates

    # Rows run in turn on one thread, so they share these.
    features: Floats = array("feature_entries")
    summary: Floats = array(len(SUMMARY_FEATURES))
    activations: Floats = array(2, max(_INPUTS, _HIDDEN), simd.PADDING)  # used in turn


def score_name(generator: str | None, rotation: bool | str) -> str:
    """Name the score that was trained on a generator, or else the general one."""
    if not generator:
        return GENERAL_SCORE
    return f"{generator}-rotation" if rotation else generator


@functools.cache
def shipped_score(name: str) -> dict[str, Floats]:
    with np.load(SCORES / f"{name}.npz") as arrays:
        return dict(arrays)


@stage
def _mlp_scores(model: Model, features: Floats, first: int, activations: Floats) -> Vec:
    """Return the scores of a vector of candidates.

    score = w · relu(W₂ relu(W₁ x + b₁) + b₂), with x = clip((features - mean) / std, ±10).
    """
    for index in range(_INPUTS):
        value = simd.load(features, index * model.placement_slots + first)
        centred = value - model.moments[_Moment.MEAN, index]
        standard = centred * model.moments[_Moment.SCALE, index]
        simd.store(activations, (0, index, 0), simd.clip(standard, -_CLIP, _CLIP))
    _linear_relu(model.first_layer, activations[0], activations[1])
    _linear_relu(model.second_layer, activations[1], activations[0])
    score = f32(0)
    for index in range(_HIDDEN):
        score += simd.load(activations, (0, index, 0)) * model.last_layer[index]
    return score


@stage
def _linear_relu(layer: Floats, inputs: Floats, outputs: Floats) -> None:
    zero = simd.to_float(simd.indices(0) * 0)
    for group in range(0, _HIDDEN, _UNROLL):
        a = b = c = d = e = f = g = h = zero
        for index in range(len(layer) - 1):
            x = simd.load(inputs, (index, 0))
            w = layer[index, group:]
            a = a + x * w[0]
            b = b + x * w[1]
            c = c + x * w[2]
            d = d + x * w[3]
            e = e + x * w[4]
            f = f + x * w[5]
            g = g + x * w[6]
            h = h + x * w[7]
        for unit, total in enumerate((a, b, c, d, e, f, g, h)):
            output = simd.maximum(total + layer[len(layer) - 1, group + unit], zero)
            simd.store(outputs, (group + unit, 0), output)


@stage
def choose_greedily(model: Model, state: State, row: int) -> None:
    """Score the candidates, and take the best as the next move. With none, the rollout ends."""
    best = 0
    count = state.candidate_count[row]
    scores = state.scores[row]
    if count > 1 or (count and state.count[row] < MAX_DEPTH):  # a forced move counts in a path
        candidate_features(model, state, row, state.features, state.summary)
        for first in range(0, count, simd.width()):
            simd.store(scores, first, _mlp_scores(model, state.features, first, state.activations))
        for slot in range(1, count):
            best = slot if scores[slot] > scores[best] else best
    for column in range(MOVE_COLUMNS):
        state.move[row, column] = state.candidates[row, best, column]
    if count == 0:
        state.status[row] = ENDED


@stage
def apply_move(model: Model, state: State, row: int) -> None:
    """Make the row's move, and bring up its next item."""
    base, _ = split_support(model, state.move[row, MoveColumn.SUPPORT])
    place_item(model, state, row, state.move[row, MoveColumn.ACTION], base)
    for column in range(ITEM_COLUMNS):
        state.items[row, 0, column] = state.upcoming[row, state.count[row] - 1, column]


class Rollouts:
    """Owns a batch of worlds. `set_root` gives the state from which the other calls set out.

    A path is `[moves, MoveColumn]`: a move for each of the first known items.
    """

    def __init__(
        self, options: PackOptions, source: ItemSource, score: Mapping[str, Floats]
    ) -> None:
        values = {
            **episodes.bare_values(_ROWS, _ROWS),
            **blocks.sizes(_ROWS, threads=1, width=WIDTH),
            **table_values(replace(options, box_slots=0), source),
            "feature_entries": (_INPUTS + 1) * options.placement_slots + simd.PADDING,
        }
        buffers = buffers_of({"model": Model, "state": State}, values)
        MemoryPlan(_ROWS, _ROWS, buffers).check(machine.free_memory())
        model = Model.allocate(values)
        model.first_row[:] = np.arange(_ROWS + 1)
        fill(source, model)
        self._state = State.allocate(values)
        for name, weights in score.items():
            getattr(model, name)[:] = weights
        choose = [per_row(find_placements, is_live), per_row(choose_greedily, is_live)]
        move = [per_row(apply_move, is_live)]
        programs = {"choose": choose, "move": move, "roll_out": (choose + move) * HORIZON + choose}
        self._instance = Instance.compile("planner", model, self._state, programs)
        length, width, height = options.bin
        self._cells = length * width
        self._capacity = options.bins * self._cells * height

    def set_root(
        self, heights: NDArray[np.int16], last_box: NDArray[np.int16], known: NDArray[np.int16]
    ) -> None:
        self._heights = heights.reshape(-1, self._cells)
        self._last_box = last_box
        self._known = known[: HORIZON + 1]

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

    def _follow(self, paths: Ints, samples: NDArray[np.int16] = _NO_SAMPLES) -> None:
        """Give each path a row that starts at the root, and make its moves there."""
        state = self._state
        rows = len(paths)
        state.heights[:rows, :, : self._cells] = self._heights
        state.last_box[:rows] = self._last_box
        state.items[:rows, 0] = self._known[0]
        state.volume[:rows] = state.count[:rows] = state.upcoming[:rows] = 0
        state.status[:rows] = LIVE
        state.status[rows:] = IDLE
        known = len(self._known) - 1
        state.upcoming[:rows, :known] = self._known[1:]
        state.upcoming[:rows, known : known + samples.shape[1]] = samples
        for moves in paths.swapaxes(0, 1):
            state.move[:rows] = moves
            self._instance.run("move")
