"""One bin and its candidates, laid out so that each SIMD lane takes a candidate."""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.core import lanes
from worldbatch.core.lanes import Lanes
from worldbatch.core.stage import stage
from worldbatch.core.table import Ints
from worldbatch.pack.stages.conveyor import turned
from worldbatch.pack.stages.footprints import Floor, split_footing, volume_under
from worldbatch.pack.stages.placing import decode
from worldbatch.pack.tables import Model, State, wide


class Spot(NamedTuple):
    """An item at rest. Its size is as turned."""

    x: Lanes
    y: Lanes
    base: Lanes
    length: Lanes
    width: Lanes
    height: Lanes
    support: Lanes  # cells
    trapped: Lanes  # the empty volume beneath it
    action: Lanes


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
        lanes.store(spots, (field, count), 0)
    return count


@stage
def load_spots(spots: Ints, first: int) -> Spot:
    return Spot(
        lanes.load(spots, (0, first)),
        lanes.load(spots, (1, first)),
        lanes.load(spots, (2, first)),
        lanes.load(spots, (3, first)),
        lanes.load(spots, (4, first)),
        lanes.load(spots, (5, first)),
        lanes.load(spots, (6, first)),
        lanes.load(spots, (7, first)),
        lanes.load(spots, (8, first)),
    )


@stage
def wall_height(model: Model) -> int:
    return model.height + 1


@stage
def walled_cell(model: Model, x: Lanes, y: Lanes) -> Lanes:
    """Return the place of a cell in the floor that `wall_in` writes."""
    return (x + model.wall) * (model.width + model.wall) + y


@stage
def wall_in(model: Model, floor: Floor, walled: Ints) -> tuple[int, Lanes]:
    """Copy a floor between walls, so that a look beyond it needs no check.

    Returns its lowest and its mean height.
    """
    for first in range(0, len(walled), lanes.width()):
        lanes.store(walled, first, wall_height(model))
    deepest = free = 0 * lanes.indices(0)
    for first in range(0, model.width, lanes.width()):
        inside = lanes.indices(first) < model.width
        for x in range(model.length):
            at = walled_cell(model, x, first)
            heights = lanes.load(floor, x * model.width + first)
            lanes.store(walled, at, lanes.select(inside, heights, lanes.load(walled, at)))
            depth = lanes.select(inside, model.height - heights, 0)
            deepest = lanes.maximum(deepest, depth)
            free = free + depth
    mean = f32(model.height) - f32(lanes.total(free)) / f32(model.length * model.width)
    return model.height - lanes.largest(deepest), mean
