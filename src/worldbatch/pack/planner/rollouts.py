"""A batch of copies of the packing world, each of which plays one future by the score."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from worldbatch.core import episodes
from worldbatch.core.episodes import ENDED, IDLE, LIVE, is_live
from worldbatch.jit import blocks, simd
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.jit.stage import per_row, stage
from worldbatch.jit.tables import Floats, Ints, array
from worldbatch.pack import tables
from worldbatch.pack.blueprint import fill, table_values
from worldbatch.pack.items import Supply
from worldbatch.pack.options import PackOptions
from worldbatch.pack.planner.score import HIDDEN, INPUTS, score_slots
from worldbatch.pack.stages.features import SUMMARY_FEATURES, describe_candidates
from worldbatch.pack.stages.footprints import split_footing
from worldbatch.pack.stages.placing import put
from worldbatch.pack.stages.survey import survey
from worldbatch.runtime.instance import Instance
from worldbatch.runtime.memory import MemoryPlan, buffers_of
from worldbatch.util import machine

HORIZON = 48  # the most boxes that a rollout places after the first
ROWS = 64
DEPTH = 3  # the most moves in a line
NO_MOVES = np.zeros((1, 0, 2), np.int32)  # the line from which all others grow

_NO_GUESSES = np.zeros((1, 0, 4), np.int16)


class Model(tables.Model):
    moments: Floats = array(2, INPUTS)  # the mean of each feature, and 1 over its deviation
    first_layer: Floats = array(INPUTS + 1, HIDDEN)
    second_layer: Floats = array(HIDDEN + 1, HIDDEN)
    last_layer: Floats = array(HIDDEN)


class State(tables.State):
    futures: NDArray[np.int16] = array("rows", HORIZON + 1, 4)  # items, then zeros
    move: Ints = array("rows", 2)  # the next action, and its footing
    scores: Floats = array("rows", "slot_room")  # of the candidates
    features: Floats = array("feature_room")
    summary: Floats = array(len(SUMMARY_FEATURES))
    units: Floats = array(2, max(INPUTS, HIDDEN), simd.PADDING)


@stage
def make_move(model: Model, state: State, row: int) -> None:
    put(model, state, row, state.move[row, 0], split_footing(model, state.move[row, 1])[0])
    for column in range(4):
        state.items[row, 0, column] = state.futures[row, state.count[row] - 1, column]


@stage
def weigh(model: Model, state: State, row: int) -> None:
    """Score the candidates, and choose the best. Rows run in turn, so they share scratch."""
    best = 0
    count = state.candidate_count[row]
    scores = state.scores[row]
    if count > 1 or (count and state.count[row] < DEPTH):  # a forced move counts in a line
        describe_candidates(model, state, row, state.features, state.summary)
        for first in range(0, count, simd.width()):
            simd.store(scores, first, score_slots(model, state.features, first, state.units))
        for slot in range(1, count):
            best = slot if scores[slot] > scores[best] else best
    for column in range(2):
        state.move[row, column] = state.candidates[row, best, column]
    if count == 0:
        state.status[row] = ENDED


class Rollouts:
    """Owns the batch. `start` sets the bins and the items from which the other calls set out.

    A line is `[moves, 2]`: an action and its footing for each of the first known items.
    """

    def __init__(self, options: PackOptions, supply: Supply, score: Mapping[str, Floats]) -> None:
        values = {
            **episodes.bare_values(ROWS, ROWS),
            **blocks.sizes(ROWS, threads=1, width=WIDTH),
            **table_values(replace(options, box_slots=0), supply, ROWS),
            "feature_room": (INPUTS + 1) * options.placement_slots + simd.PADDING,
        }
        buffers = buffers_of({"model": Model, "state": State}, values)
        MemoryPlan(ROWS, ROWS, buffers).check(machine.free_memory())
        model = Model.allocate(values)
        model.first_row[:] = np.arange(ROWS + 1)
        fill(supply, model)
        self._state = State.allocate(values)
        for name, weights in score.items():
            getattr(model, name)[:] = weights
        look = [per_row(survey, is_live), per_row(weigh, is_live)]
        move = [per_row(make_move, is_live)]
        programs = {"look": look, "move": move, "play": (look + move) * HORIZON + look}
        self._instance = Instance.compile("planner", model, self._state, programs)
        self._cells = options.bin[0] * options.bin[1]
        self._capacity = options.bins * self._cells * options.bin[2]

    def start(
        self, heights: NDArray[np.int16], last_box: NDArray[np.int16], known: NDArray[np.int16]
    ) -> None:
        self._root = heights.reshape(-1, self._cells), last_box, known[: HORIZON + 1]

    def extend(self, lines: Ints) -> tuple[NDArray[np.intp], Ints, Floats]:
        """Continue up to `ROWS` lines by a move. Return the parents, the lines and its scores."""
        state = self._state
        rows = len(lines)
        self._follow(lines)
        self._instance.run("look")
        present = np.arange(state.scores.shape[1]) < state.candidate_count[:rows, None]
        parents, slots = np.nonzero(present)
        longer = np.hstack([lines[parents], state.candidates[parents, slots, None]])
        return parents, longer, state.scores[parents, slots]

    def legal_actions(self) -> NDArray[np.intp]:
        self._follow(NO_MOVES)
        self._instance.run("look")
        return np.flatnonzero(self._state.action_mask[0])

    def play(self, lines: Ints, guesses: NDArray[np.int16]) -> NDArray[np.float64]:
        """Return the volume that is packed by each line, the other known items and its guesses.

        A rollout that placed all of these is credited with the room that it leaves open.
        """
        state = self._state
        volumes = []
        for first in range(0, len(lines), ROWS):
            rows = min(len(lines) - first, ROWS)
            self._follow(lines[first : first + ROWS], guesses[first : first + ROWS])
            self._instance.run("play")
            room = self._capacity - state.heights[:rows].sum(axis=(1, 2))
            volumes.append(state.volume[:rows] + room * (state.items[:rows, 0, 0] == 0))
        return np.concatenate(volumes, dtype=float)

    def _follow(self, lines: Ints, guesses: NDArray[np.int16] = _NO_GUESSES) -> None:
        """Give each line a row, and make its moves there."""
        state = self._state
        rows = len(lines)
        (heights, last_box, known) = self._root
        state.heights[:rows, :, : self._cells] = heights
        state.last_box[:rows] = last_box
        state.items[:rows, 0] = known[0]
        state.volume[:rows] = state.count[:rows] = state.futures[:rows] = 0
        state.status[:rows] = LIVE
        state.status[rows:] = IDLE
        upcoming = len(known) - 1
        state.futures[:rows, :upcoming] = known[1:]
        state.futures[:rows, upcoming : upcoming + guesses.shape[1]] = guesses
        for moves in lines.swapaxes(0, 1):
            state.move[:rows] = moves
            self._instance.run("move")
