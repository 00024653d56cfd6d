"""Lists what lies within reach of a car and on its level, and shows it in the car's frame."""

from worldbatch.drive.geometry import level_at, seen_from, squared_distance_to_segment
from worldbatch.drive.stages.bodies import circles_at, first_body, levels_at, pose_of
from worldbatch.drive.stages.ground import is_in_sight
from worldbatch.drive.tables import VEHICLE, Model, State
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage


@stage
def view(pose: Records, handedness: Vec, other: Records) -> Records:
    """Return a pose or a segment as a car sees it, with left and right swapped if mirrored."""
    x, y, along, across = seen_from(pose, other)
    return x, y * handedness, along, across * handedness


@stage
def type_of(model: Model, state: State, world: int, place: int) -> int:
    """Return the `ObjectType` of one of a world's bodies. Added cars are vehicles."""
    scene = state.scene[world]
    owner = state.owners[first_body(model, world) + place]
    if 0 <= owner < model.object_count[scene]:
        return int(model.types[model.first_object[scene] + owner])
    return VEHICLE


@stage
def pick_bodies(model: Model, state: State, row: int, reach: Vec) -> int:
    """List in `picks` the other bodies whose circles come within reach, and return how many."""
    world = model.world[row]
    scratch = scratch_slot(row)
    picked = 0
    base = first_body(model, world)
    count = state.body_count[world]
    for first in range(0, count, simd.width()):
        x, y, radius = circles_at(state, base + first)
        to_x = x - state.x[row]
        to_y = y - state.y[row]
        index = simd.indices(first)
        distance = to_x * to_x + to_y * to_y
        near = distance <= (radius + reach) * (radius + reach)
        near &= (index < count) & (index != state.body[row])
        if model.is_layered[state.scene[world]]:
            near &= is_in_sight(levels_at(state, base + first) - state.level[row], distance)
        picked += simd.append_indices(state.picks, (scratch, picked), first, near)
    return _close_list(state, scratch, picked)


@stage
def pick_segments(model: Model, state: State, row: int, begin: int, end: int, reach: Vec) -> int:
    """List in `picks` those of a range of the scene's segments that come within reach."""
    scene = state.scene[model.world[row]]
    scratch = scratch_slot(row)
    picked = 0
    base = max(model.first_segment[scene], 0)
    (x, y, _, _) = pose_of(state, row)
    for first in range(begin, end, simd.width()):
        segments = simd.load_records(model.segments, base + first)
        distance = squared_distance_to_segment(x, y, segments)
        near = (distance <= reach * reach) & (simd.indices(first) < end)
        if model.is_layered[scene]:
            level = level_at(x, y, segments, simd.load_records(model.traits, base + first))
            near &= is_in_sight(level - state.level[row], distance)
        picked += simd.append_indices(state.picks, (scratch, picked), first, near)
    return _close_list(state, scratch, picked)


@stage
def _close_list(state: State, scratch: int, count: int) -> int:
    """Lanes past the end of a list gather too, so they need an index that is in every table."""
    simd.store(state.picks, (scratch, count), 0)
    return count
