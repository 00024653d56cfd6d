"""Checks a loading plan by brute force, and imports nothing of worldbatch.

All but the static equilibrium is checked in exact fractions.
A plan is an order as `worldbatch pack --json` prints it. The boxes that were asked for are `Item`s.
"""

import itertools
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls


class Item(NamedTuple):
    name: str
    size: tuple
    weight: float = 0
    vertical: tuple = (True, True, True)
    max_load: float | None = None


class Rules(NamedTuple):
    max_weight: float | None = None
    max_load: float | None = None
    min_support: float = 0
    height_tolerance: float = 0
    gap: float = 0
    overhang: float = 0
    equilibrium: bool = False
    door: bool = False


class Solid(NamedTuple):
    low: tuple
    high: tuple


def exact(number):
    """Take a number for the decimal that it prints as."""
    if number is None or isinstance(number, int):
        return number
    return Fraction(str(number))


def faults(plan, items, **rules):
    """Return a line for everything that is wrong with a plan. Items of one name must be equal."""
    rules = Rules(**{name: exact(value) for name, value in rules.items()})
    by_name = {item.name: item for item in items}
    assert len(by_name) == len(set(items))
    listed = [box for each in plan["bins"] for box in each["boxes"]] + plan["unplaced"]
    if Counter(box["name"] for box in listed) != Counter(item.name for item in items):
        return ["the boxes are not those of the order"]
    found = [fault for each in plan["bins"] for fault in _bin_faults(each, by_name, rules)]
    return found + ["a bin is empty" for each in plan["bins"] if not each["boxes"]]


def _bin_faults(loaded, by_name, rules):
    room = Solid((0, 0, 0), tuple(map(exact, loaded["size"])))
    items = [by_name[box["name"]] for box in loaded["boxes"]]
    solids = [_solid(box) for box in loaded["boxes"]]
    for step, (box, item) in enumerate(zip(loaded["boxes"], items, strict=True)):
        for fault in _box_faults(solids[step], solids[:step], room, rules):
            yield f"box {step} {fault}"
        if not _is_turned_legally(box["size"], item):
            yield f"box {step} is turned wrongly"
    weight = sum(exact(item.weight) for item in items)
    if rules.max_weight is not None and weight > rules.max_weight:
        yield "the bin is too heavy"
    yield from _load_faults(solids, items, rules)
    if rules.equilibrium:
        yield from _balance_faults(solids, items, room, rules)
    if abs(sum(map(_volume, solids)) / _volume(room) - loaded["utilisation"]) > 1e-9:
        yield "the utilisation is wrong"


def _box_faults(solid, earlier, room, rules):
    spill = [max(-solid.low[axis], solid.high[axis] - room.high[axis]) for axis in range(3)]
    if max(spill[:2]) > rules.overhang or spill[2] > 0:
        yield "is outside the bin"
    for other in earlier:
        along, across, up = (_shared(solid, other, axis) for axis in range(3))
        if min(along, across, up) > 0:
            yield "overlaps another"
        elif min(along, across) > -rules.gap and other.high[2] > solid.low[2]:
            yield "leaves no gap" if up > 0 else "cannot be lowered"
        elif rules.door and min(across, up) > 0 and other.low[0] > solid.low[0]:
            yield "cannot come through the door"
    under = [room] if solid.low[2] == 0 else [o for o in earlier if _rests_on(solid, o, rules)]
    if not any(solid.low[2] in (0, other.high[2]) for other in under):
        yield "floats"
    elif _covered(solid, under) < rules.min_support * _volume(solid) / _shared(solid, solid, 2):
        yield "has too little support"


def _load_faults(solids, items, rules):
    """Every box weighs in full on all that it rests on, directly or through others."""
    carriers, loads = [], Counter()
    for step, solid in enumerate(solids):
        direct = [index for index in range(step) if _rests_on(solid, solids[index], rules)]
        carriers.append(set(direct).union(*(carriers[index] for index in direct)))
        loads.update(dict.fromkeys(carriers[step], exact(items[step].weight)))
    for index, load in loads.items():
        limit = rules.max_load if items[index].max_load is None else exact(items[index].max_load)
        if limit is not None and (load > limit or limit == 0):
            yield f"box {index} bears too much"


def _balance_faults(solids, items, room, rules):
    """After each step, contact forces that only push must cancel every weight and its moments."""
    weighed = [pair for pair in zip(solids, items, strict=True) if pair[1].weight]
    mass = sum(exact(item.weight) for _, item in weighed)
    density = mass / sum(_volume(solid) for solid, _ in weighed) if weighed else 1
    weights, forces = np.zeros(3 * len(solids)), []

    def wrench(index, x, y):
        values = np.zeros((len(solids), 3))
        values[index] = 1, x / room.high[0], y / room.high[1]
        return values.ravel()

    for step, (solid, item) in enumerate(zip(solids, items, strict=True)):
        centre = [Fraction(solid.low[axis] + solid.high[axis], 2) for axis in range(2)]
        weights += float(item.weight or density * _volume(solid)) * wrench(step, *centre)
        under = {i: solids[i] for i in range(step) if _rests_on(solid, solids[i], rules)}
        for index, other in (under if solid.low[2] else {None: room}).items():
            spans = [
                (max(solid.low[axis], other.low[axis]), min(solid.high[axis], other.high[axis]))
                for axis in range(2)
            ]
            for corner in itertools.product(*spans):
                reaction = 0 if index is None else wrench(index, *corner)
                forces.append(wrench(step, *corner) - reaction)
        if not forces or nnls(np.transpose(forces), weights / weights.max())[1] > 1e-9:
            yield f"the load falls after box {step}"
            return


def _solid(box):
    low = tuple(map(exact, box["position"]))
    return Solid(low, tuple(a + exact(b) for a, b in zip(low, box["size"], strict=True)))


def _is_turned_legally(size, item):
    uprights = [side for side, allowed in zip(item.size, item.vertical, strict=True) if allowed]
    return sorted(size) == sorted(item.size) and size[2] in uprights


def _shared(one, other, axis):
    return min(one.high[axis], other.high[axis]) - max(one.low[axis], other.low[axis])


def _volume(solid):
    return Fraction(_shared(solid, solid, 0) * _shared(solid, solid, 1) * _shared(solid, solid, 2))


def _rests_on(solid, other, rules):
    close = 0 <= solid.low[2] - other.high[2] <= rules.height_tolerance
    return close and _shared(solid, other, 0) > 0 and _shared(solid, other, 1) > 0


def _covered(solid, under):
    """Return the area of a base that lies over the union of others, cell by cell."""

    def strips(axis):
        edges = {edge[axis] for each in (solid, *under) for edge in each}
        return itertools.pairwise(
            sorted(e for e in edges if solid.low[axis] <= e <= solid.high[axis])
        )

    return sum(
        (x_end - x) * (y_end - y)
        for (x, x_end), (y, y_end) in itertools.product(strips(0), strips(1))
        if any(o.low[0] <= x < o.high[0] and o.low[1] <= y < o.high[1] for o in under)
    )
