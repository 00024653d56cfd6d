import pytest

from tests.pack.exact.checking import faults, random_order
from worldbatch.pack.boxes import THIS_SIDE_UP, Box, Order, Rules
from worldbatch.pack.exact import filling
from worldbatch.pack.exact.plan import as_json
from worldbatch.pack.exact.planning import plan_online, plan_order
from worldbatch.pack.formats import read_orders


def plan_quickly(order):
    return plan_order(order, effort=0.01)


def counts(plan):
    return [len(load) for load in plan.bins]


both = pytest.mark.parametrize("planner", [plan_quickly, plan_online])


@both
@pytest.mark.parametrize("seed", range(45))
def test_plans_keep_every_rule(planner, seed):
    assert faults(planner(random_order(seed))) == []


@pytest.mark.parametrize("seed", range(12))
def test_plans_keep_every_rule_when_bins_are_filled_from_a_window_of_types(seed, monkeypatch):
    monkeypatch.setattr(filling, "_WINDOW_TYPES", 2)
    monkeypatch.setattr(filling, "_WINDOW_BINS", 0.5)
    assert faults(plan_quickly(random_order(seed))) == []


@both
@pytest.mark.parametrize(
    ("box", "size"),
    [
        ((10, 10, 10), (30, 30, 30)),
        ((0.1, 0.1, 0.1), (0.3, 0.3, 0.3)),
        ((1 / 3, 1 / 3, 1 / 3), (1, 1, 1)),
        ((400, 266.6, 310), (1200, 800, 930)),
        ((2, 3, 5), (6, 9, 15)),
    ],
)
def test_27_equal_boxes_go_where_27_fit(planner, box, size):
    assert counts(planner(Order("", [Box(box)] * 27, size))) == [27]
    assert counts(planner(Order("", [Box(box)] * 28, size, spread=False))) == [27, 1]


@both
def test_a_hair_too_much_does_not_fit(planner):
    assert counts(planner(Order("", [Box((400.000001, 800, 9))] * 3, (1200, 800, 9)))) == [2, 1]


@both
@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (Rules(max_weight=0.3), [3, 3, 2]),
        (Rules(max_load=0), [4, 4]),
        (Rules(max_load=0.1), [8]),
        (Rules(gap=1), [2, 2, 2, 2]),
        (Rules(gap=2, overhang=1), [8]),
        (Rules(gap=2, overhang=1, min_support=1), [2, 2, 2, 2]),
    ],
)
def test_a_rule_costs_no_more_than_it_must(planner, rules, expected):
    assert counts(planner(Order("", [Box((10, 10, 10), 0.1)] * 8, (20, 20, 20), rules))) == expected


@both
def test_a_box_that_fits_no_bin_is_listed(planner):
    pole, anvil = Box((1, 1, 9), vertical=THIS_SIDE_UP), Box((1, 1, 1), weight=99)
    plan = planner(Order("", [pole, Box((1, 1, 9)), anvil], (9, 9, 5), Rules(max_weight=50)))
    assert (counts(plan), plan.unplaced) == ([1], [pole, anvil])


def test_online_keeps_the_order_of_arrival_and_never_looks_ahead():
    order = random_order(3)
    plan = plan_online(order)
    assert len(plan.bins) > 1
    placed = [box for load in plan.bins for box in load.boxes]
    assert placed == [box for box in order.boxes if box not in plan.unplaced]
    start = plan_online(Order("", placed[: len(plan.bins[0])], order.bin, order.rules))
    assert start.bins[0].poses == plan.bins[0].poses


def test_a_second_open_bin_takes_what_the_newest_would_not():
    order = Order("", [Box((5, 5, height)) for height in (3, 4, 2)], (5, 5, 5))
    assert counts(plan_online(order)) == [1, 1, 1]
    assert counts(plan_online(order, open_bins=2)) == [2, 1]


def test_the_search_finds_a_pinwheel():
    boxes = [Box((3, 2, 1), vertical=THIS_SIDE_UP)] * 4
    assert counts(plan_quickly(Order("", boxes, (5, 5, 1)))) == [4]


def test_orientations_are_mixed_where_no_layer_of_one_would_do():
    plan = plan_order(
        Order("", [Box((167, 132, 55))] * 29, (420, 420, 260), Rules(min_support=1)), effort=0.05
    )
    assert (counts(plan), faults(plan)) == ([29], [])


def test_the_last_bin_is_loaded_low():
    plan = plan_quickly(Order("", [Box((400, 400, 300))] * 6, (1200, 800, 2000)))
    assert plan.bins[0].height == 300


def test_a_plan_repeats_exactly():
    assert as_json([plan_quickly(random_order(5))]) == as_json([plan_quickly(random_order(5))])


@pytest.mark.parametrize("name", ["thpack1.txt", "thpack7.txt"])
def test_containers_are_filled_to_85_percent_with_full_support(data, name):
    orders = read_orders(data / "pack/orders" / name)
    assert (len(orders), orders[0].rules.min_support) == (100, 1)
    plans = [plan_order(order, effort=0.1) for order in orders[:4]]
    assert not any(map(faults, plans))
    assert sum(plan.bins[0].utilisation for plan in plans) / len(plans) > 0.85


@both
def test_grocery_orders_are_buildable(data, planner):
    orders = read_orders(data / "pack/orders/bed_bpp_5_orders.json")
    assert [len(order.boxes) for order in orders] == [26, 44, 38, 34, 58]
    assert not any(faults(planner(order)) for order in orders)
