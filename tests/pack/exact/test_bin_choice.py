import dataclasses

import pytest

from tests.pack.exact.checking import faults, random_order
from worldbatch import InputError
from worldbatch.pack import Box, plan_boxes
from worldbatch.pack.exact.planning import plan_order

CUBE = Box((10, 10, 10), 1, name="cube")
POLE = Box((90, 5, 5), 1, name="pole")
SMALL, MEDIUM, LARGE = (10, 10, 20), (20, 20, 15), (20, 20, 20)


@pytest.mark.parametrize(
    ("boxes", "offered", "chosen"),
    [
        ([CUBE] * 2, [LARGE, SMALL, MEDIUM], [SMALL]),
        ([CUBE] * 3, [LARGE, SMALL, MEDIUM], [MEDIUM]),
        ([CUBE] * 5, [SMALL, LARGE, MEDIUM], [LARGE]),
        ([CUBE] * 18, [SMALL, LARGE], [LARGE, LARGE, SMALL]),
        ([CUBE] * 10, [LARGE, (10, 10, 50)], [(10, 10, 50)] * 2),
        ([CUBE] * 8, [(19, 19, 39), LARGE], [LARGE]),  # the larger takes fewer
        ([CUBE] * 11, [(10, 10, 100), (10, 10, 70), (10, 10, 40)], [(10, 10, 70), (10, 10, 40)]),
        ([CUBE] * 8, [(10, 10, 80), LARGE], [LARGE]),  # of equal ones, no tower
        ([CUBE] * 8, [LARGE, (10, 10, 80)], [LARGE]),
        ([CUBE] * 8 + [POLE], [LARGE, (90, 5, 5)], [LARGE, (90, 5, 5)]),
        ([CUBE] * 2 + [POLE], [(30, 30, 30), (90, 15, 10)], [(90, 15, 10)]),
    ],
)
def test_the_fewest_bins_are_chosen_and_then_the_smallest(boxes, offered, chosen):
    plan = plan_boxes(boxes, offered, effort=0.01)
    assert (faults(plan), plan.unplaced) == ([], [])
    assert [load.size for load in plan.bins] == chosen


@pytest.mark.parametrize("spread", [True, False])
def test_fragile_boxes_top_the_bins_and_need_none_of_their_own(spread):
    vase = Box((10, 10, 9), 1, (False, False, True), max_load=0, name="vase")
    plan = plan_boxes([CUBE] * 8 + [vase] * 4, [(10, 10, 30)], effort=0.01, spread=spread)
    assert (faults(plan), len(plan.bins)) == ([], 4)


@pytest.mark.parametrize("seed", range(12))
def test_a_further_size_keeps_every_rule_and_costs_no_bin(seed):
    order = random_order(seed)
    length, width, height = order.bin
    offered = dataclasses.replace(order, other_bins=((length, width, height / 2),))
    plan = plan_order(offered, effort=0.005)
    assert faults(plan) == []
    assert len(plan.bins) <= len(plan_order(order, effort=0.005).bins)


def test_a_box_is_unplaced_only_if_no_size_takes_it():
    assert plan_boxes([POLE, CUBE], [SMALL, LARGE], effort=0).unplaced == [POLE]


@pytest.mark.parametrize(
    ("boxes", "bins", "settings", "cause"),
    [
        ([CUBE], LARGE, {}, "each of bins"),
        ([CUBE], [], {}, "bins is empty"),
        ([(1, 1, 1)], [LARGE], {}, "must be a Box"),
        ([CUBE], [LARGE], {"effort": -1}, "effort"),
        ([CUBE], [LARGE], {"dor": True}, "unknown rule"),
        ([Box((1, 1, 1))], [LARGE], {"max_weight": 5}, "needs a weight"),
        ([CUBE, Box((1, 1, 1), stop=1)], [LARGE], {}, "give each its stop"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(boxes, bins, settings, cause):
    with pytest.raises(InputError, match=cause):
        plan_boxes(boxes, bins, **settings)
