"""One bin and its candidates, laid out so that each SIMD lane takes a candidate."""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Ints
from worldbatch.pack.stages.conveyor import turned
from worldbatch.pack.stages.footprints import Floor, split_footing, volume_under
from worldbatch.pack.stages.placing import decode
from worldbatch.pack.tables import Model, State, wide


class Spot(NamedTuple):
    """An item at rest. Its size is as turned."""

    x: Vec
    y: Vec
    base: Vec
    length: Vec
    width: Vec
    height: Vec
    support: Vec  # cells
    trapped: Vec  # the empty volume beneath it
    action: Vec


@stage
def list_spots(model: Model, state: State, row: int, bin: int, first: int, spots: Ints) -> int:
    """Spell out a bin's candidates from slot `first` on, and return how many there are.

    Spots of no size follow them, which stand for the bin as it is.
    """
    count = 0
    candidates = state.candidates[row]
    for slot in range(max(first, 0), state.candidate_count[row]):
        its_bin, orientation, x, y = decode(model, candidates[slot, 0])
        if its_bin != bin:
            break
        length, width, height = turned(state, row, orientation)
        base, support = split_footing(model, candidates[slot, 1])
        trapped = 0
        if support < length * width:
            floor = state.heights[row, bin]
            corner = x * model.width + y
            trapped = base * length * width - volume_under(model, floor, corner, length, width)
        fields = x, y, base, length, width, height, support, trapped, wide(candidates[slot, 0])
        for field, value in enumerate(fields):
            spots[field, count] = value
        count += 1
    for field in range(len(spots)):
        simd.store(spots, (field, count), 0)
    return count


@stage
def load_spots(spots: Ints, first: int) -> Spot:
    return Spot(
        simd.load(spots, (0, first)),
        simd.load(spots, (1, first)),
        simd.load(spots, (2, first)),
        simd.load(spots, (3, first)),
        simd.load(spots, (4, first)),
        simd.load(spots, (5, first)),
        simd.load(spots, (6, first)),
        simd.load(spots, (7, first)),
        simd.load(spots, (8, first)),
    )


@stage
def wall_height(model: Model) -> int:
    return model.height + 1


@stage
def walled_cell(model: Model, x: Vec, y: Vec) -> Vec:
    """Return the place of a cell in the floor that `wall_in` writes."""
    return (x + model.wall) * (model.width + model.wall) + y


@stage
def wall_in(model: Model, floor: Floor, walled: Ints) -> tuple[int, Vec]:
    """Copy a floor between walls, so that a look beyond it needs no check.

    Returns its lowest and its mean height.
    """
    for first in range(0, len(walled), simd.width()):
        simd.store(walled, first, wall_height(model))
    deepest = free = 0 * simd.indices(0)
    for first in range(0, model.width, simd.width()):
        inside = simd.indices(first) < model.width
        for x in range(model.length):
            at = walled_cell(model, x, first)
            heights = simd.load(floor, x * model.width + first)
            simd.store(walled, at, simd.select(inside, heights, simd.load(walled, at)))
            depth = simd.select(inside, model.height - heights, 0)
            deepest = simd.maximum(deepest, depth)
            free = free + depth
    mean = f32(model.height) - f32(simd.total(free)) / f32(model.length * model.width)
    return model.height - simd.largest(deepest), mean
