"""Chooses the contact to drop from a full list, so that the others still span each support."""

from numpy import float32 as f32

from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import HUGE, ONE, ORIGIN, ZERO, Vec3, dot, norm
from worldbatch.rigid.records import Touch
from worldbatch.rigid.tables import Data, Model

_LEVEL = f32(0.005)  # radians


@stage(inline=False)
def least_needed(model: Model, world: Data, pair: int, new: Touch) -> int:
    """Return an index of the list, or its length for the new contact.

    The group with the most contacts gives up one of the two that are most alike.
    """
    first, end = _longest_group(model, world, pair, new)
    other = pair if first == len(world.contact) else world.contact_pair[first]
    reach = min(
        model.geom_reach[model.pair_geom[other, 0]], model.geom_reach[model.pair_geom[other, 1]]
    )
    centre = ORIGIN
    for index in range(first, end):
        centre += _touch_at(world, index, new).position * (ONE / f32(end - first))
    dropped = first
    least = HUGE
    for one in range(first + 1, end):
        a = _touch_at(world, one, new)
        for earlier in range(first, one):
            b = _touch_at(world, earlier, new)
            apart = a.position - b.position
            turn = dot(a.normal, b.normal)
            difference = dot(apart, apart) + reach * reach * (ONE - turn * turn)
            if difference < least:
                least = difference
                dropped = one if _is_less_needed(a, b, centre) else earlier
    return dropped


@stage
def _is_less_needed(touch: Touch, other: Touch, centre: Vec3) -> bool:
    """Prefer the deeper one, or if they are level the outer one, lest the choice flicker."""
    rise = touch.distance - other.distance
    if abs(rise) > _LEVEL * norm(touch.position - other.position):
        return bool(rise > ZERO)
    return bool(norm(touch.position - centre) <= norm(other.position - centre))


@stage
def _touch_at(world: Data, index: int, new: Touch) -> Touch:
    return new if index == len(world.contact) else world.contact[index]


@stage
def _longest_group(model: Model, world: Data, pair: int, new: Touch) -> tuple[int, int]:
    """Return the bounds of its contacts. Of equally long groups take the one that is least deep."""
    count = len(world.contact)
    best = (0, 1)
    claim = (0, -HUGE)
    first = 0
    last_group = -1
    deepest = HUGE
    for index in range(count + 2):
        group = -1
        if index <= count:
            group = model.pair_group[pair if index == count else world.contact_pair[index]]
        if group != last_group:
            if index and (index - first, deepest) > claim:
                best = (first, index)
                claim = (index - first, deepest)
            first = index
            last_group = group
            deepest = HUGE
        if index <= count:
            deepest = min(deepest, _touch_at(world, index, new).distance)
    return best
