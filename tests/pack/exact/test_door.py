"""Loading through a door, and by delivery stop. The checker knows the door's rule."""

import dataclasses

import pytest

from tests.pack.exact.checking import faults, random_order
from worldbatch import InputError
from worldbatch.pack import plan_boxes
from worldbatch.pack.boxes import Box, Order, Rules
from worldbatch.pack.exact.load import Load
from worldbatch.pack.exact.plan import Plan
from worldbatch.pack.exact.planning import plan_online, plan_order

CUBE = Box((10, 10, 10))
DOOR = Rules(door=True)


def with_stops(order, door):
    boxes = [dataclasses.replace(box, stop=1 + int(box.name) % 3) for box in order.boxes]
    rules = dataclasses.replace(order.rules, door=door)
    return dataclasses.replace(order, boxes=boxes, rules=rules)


def test_a_box_cannot_pass_one_that_stands_nearer_the_door():
    def loaded(rules):
        load = Load((20, 10, 10), rules)
        for x in 10, 0:
            load.add(CUBE, load.lower(CUBE, x, 0))
        return load

    from_above = loaded(Rules())
    plan = Plan(Order("", from_above.boxes, from_above.size, DOOR), [from_above], [])
    assert faults(plan) == ["box 1 cannot come through the door"]
    with pytest.raises(InputError, match="between it and the door"):
        loaded(DOOR)


@pytest.mark.parametrize("door", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_the_last_stop_is_loaded_first_under_every_rule(seed, door):
    plan = plan_order(with_stops(random_order(seed), door), effort=0.005)
    assert faults(plan) == []
    for load in plan.bins:
        stops = [box.stop for box in load.boxes]
        assert stops == sorted(stops, reverse=True)


@pytest.mark.parametrize("seed", range(8))
def test_online_plans_come_through_the_door(seed):
    order = random_order(seed)
    rules = dataclasses.replace(order.rules, door=True)
    assert faults(plan_online(dataclasses.replace(order, rules=rules))) == []


def test_a_box_is_not_put_out_of_reach_behind_those_of_later_stops():
    def loaded(rules, x):
        load = Load((60, 10, 20), rules)
        for box in Box((60, 10, 10), name="bed", stop=2), dataclasses.replace(CUBE, stop=1):
            load.add(box, load.lower(box, x if load else 0, 0))
        return Plan(Order("", load.boxes, load.size, DOOR), [load], [])

    assert faults(loaded(DOOR, 40)) == []
    assert faults(loaded(Rules(), 39)) == ["box 1 is out of reach"]
    with pytest.raises(InputError, match="between it and the door"):
        loaded(DOOR, 39)


def test_a_door_costs_equal_boxes_no_room_and_they_go_in_wall_by_wall():
    (load,) = plan_order(Order("", [CUBE] * 12, (30, 20, 20), DOOR), effort=0.01).bins
    assert [pose.position[0] for pose in load.poses] == [0] * 4 + [10] * 4 + [20] * 4
    boxes = [dataclasses.replace(CUBE, stop=stop) for stop in (1, 2, 3) for _ in range(4)]
    (load,) = plan_order(Order("", boxes, (30, 20, 20), DOOR), effort=0.01).bins
    assert [box.stop for box in load.boxes] == [3] * 4 + [2] * 4 + [1] * 4


def test_online_refuses_stops_that_would_be_buried():
    boxes = [dataclasses.replace(CUBE, stop=stop) for stop in (1, 2)]
    with pytest.raises(InputError, match="stop 2 after stop 1"):
        plan_online(Order("", boxes, (30, 20, 20)))
    assert len(plan_online(Order("", boxes[::-1], (30, 20, 20))).bins) == 1


def test_boxes_that_share_one_stop_are_spread_as_if_they_had_none():
    boxes = [Box((400, 400, 300), vertical=(False, False, True), stop=1)] * 42
    plan = plan_boxes(boxes, [(1200, 800, 1800)], effort=0.1)
    assert [len(load) for load in plan.bins] == [21, 21]
