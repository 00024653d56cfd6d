"""The checker must find each kind of fault, or passing it would mean nothing."""

import math

import pytest

from tests.pack.checker import Item, faults

SLAB = Item("slab", (4, 4, 2), weight=3, vertical=(False, False, True))


def found(*positions, size=SLAB.size, items=None, **rules):
    boxes = [{"name": "slab", "position": position, "size": size} for position in positions]
    loaded = {"size": (10, 10, 10), "utilisation": len(boxes) * math.prod(size) / 1000}
    plan = {"bins": [loaded | {"boxes": boxes}], "unplaced": []}
    return faults(plan, items or [SLAB] * len(boxes), **rules)


@pytest.mark.parametrize(
    ("positions", "broken", "kept", "fault"),
    [
        ([(7, 0, 0)], {}, {"overhang": 1}, "box 0 is outside the bin"),
        ([(0, 0, 0), (5, 0, 0)], {"gap": 1.1}, {"gap": 1}, "box 1 leaves no gap"),
        ([(0, 0, 0), (4, 0, 0)], {"max_weight": 5.9}, {"max_weight": 6}, "the bin is too heavy"),
        (
            [(0, 0, 0), (1, 0, 2)],
            {"min_support": 0.76},
            {"min_support": 0.75},
            "box 1 has too little support",
        ),
        (
            [(0, 0, 0), (0, 0, 2), (0, 0, 4)],
            {"max_load": 5},
            {"max_load": 6},
            "box 0 bears too much",
        ),
    ],
)
def test_a_rule_is_enforced_exactly_at_its_limit(positions, broken, kept, fault):
    assert found(*positions, **broken) == [fault]
    assert found(*positions, **kept) == []


def test_impossible_loads_are_found():
    assert found((0, 0, 0), (3.999, 0, 0)) == ["box 1 overlaps another"]
    assert found((0, 0, 0), (0, 0, 2.5), height_tolerance=1) == ["box 1 floats"]
    assert found((0, 0, 0), (2, 0, 2), (4, 0, 0)) == ["box 2 cannot be lowered"]
    assert found((0, 0, 0), size=(4, 2, 4)) == ["box 0 is turned wrongly"]
    assert found((0, 0, 0), items=[SLAB] * 2) == ["the boxes are not those of the order"]
