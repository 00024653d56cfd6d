"""The reported push is a lower bound, and plans stand up to it."""

import dataclasses

import numpy as np
import pytest

from benchmarks.falls import count_falls
from tests.pack.exact.checking import faults
from worldbatch.pack import plan_boxes
from worldbatch.pack.boxes import THIS_SIDE_UP, Box, Order, Rules
from worldbatch.pack.exact.load import Load
from worldbatch.pack.exact.planning import plan_online, plan_order

PALLET = (1200, 800, 1500)
CARTON = Box((400, 200, 250), 8, THIS_SIDE_UP)


def stacked(*boxes_at, **rules):
    load = Load((2000, 2000, 3000), Rules(**rules))
    for box, x in boxes_at:
        load.add(box, load.lower(box, x, 0))
    return load


def column(*weights):
    return stacked(*((Box((300, 300, 200), weight), 0) for weight in weights))


def groceries(seed, types=8):
    random = np.random.default_rng(seed)
    boxes = []
    for kind in range(types):
        size = random.integers((25, 15, 15), (60, 40, 30)) * 10
        box = Box(size, int(random.integers(2, 15)), THIS_SIDE_UP, name=str(kind))
        boxes += [box] * random.integers(2, 7)
    return Order(str(seed), boxes, PALLET, Rules(height_tolerance=10 * (seed % 2)))


@pytest.mark.parametrize("weights", [[5] * 4, [5] * 9, [1, 1, 1, 1, 30], [None] * 6])
def test_a_column_withstands_a_little_less_than_tips_it(weights):
    load = column(*weights)
    height = np.average(100 + 200 * np.arange(len(weights)), weights=[w or 1 for w in weights])
    assert load.centre_of_gravity == (150, 150, pytest.approx(height, abs=0.5))
    assert 0.85 * 150 / height < load.push < 150 / height


def test_the_top_of_a_column_can_tip_on_a_heavy_foot():
    assert column(1000, *[1] * 6).push == column(*[1] * 6).push


def test_a_low_load_is_limited_by_sliding():
    assert column(5).push == 0.47


def test_a_box_of_unknown_weight_has_the_density_of_the_others():
    assert column(4, None).centre_of_gravity == column(4, 4).centre_of_gravity


def test_a_box_across_two_columns_ties_them_only_if_it_touches_both():
    def tied(other_height):
        posts = [(Box((200, 900, 800), 1), 0), (Box((200, 900, other_height), 1), 200)]
        return stacked(*posts, (Box((300, 900, 50), 9), 20), height_tolerance=5).push

    assert tied(800) > 0.15 > 0.05 > tied(799)


def test_equal_cartons_are_interlocked():
    plan = plan_boxes([CARTON] * 48, [PALLET], effort=0.3)
    assert (faults(plan), len(plan.bins)) == ([], 1)
    assert plan.bins[0].push >= 0.3  # columns of them tip at 0.2 g


def test_heavy_boxes_go_low():
    light, heavy = (Box((600, 400, 300), kg, THIS_SIDE_UP, name=str(kg)) for kg in (1, 30))
    (load,) = plan_boxes([light, heavy] * 4, [(1200, 800, 600)], effort=0.02).bins
    assert [box.weight for box in load.boxes] == [30] * 4 + [1] * 4


def test_the_centre_of_gravity_is_near_the_middle():
    crates = [Box((1200, 800, 1000), kg, THIS_SIDE_UP) for kg in [900] * 10 + [20] * 10]
    (load,) = plan_boxes(crates, [(12030, 2350, 2390)], effort=0.1).bins
    assert load.centre_of_gravity[:2] == pytest.approx((6015, 1175), abs=60)


def test_boxes_are_spread_over_the_bins_only_where_full_ones_would_tip():
    def counts(size, **settings):
        plan = plan_boxes([Box(size)] * 8, [(10, 10, 6 * size[2])], effort=0.01, **settings)
        return [len(load) for load in plan.bins]

    assert counts((10, 10, 10)) == [4, 4]
    assert counts((10, 10, 10), spread=False) == [6, 2]
    assert counts((10, 10, 2)) == [6, 2]


@pytest.mark.slow
def test_mujoco_fells_a_column_just_beyond_its_limit():
    load = column(*[5] * 6)  # tips at 0.25 g
    assert count_falls(load, load.push) == 0
    assert count_falls(load, 0.3) > 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_plans_stand_in_mujoco_at_rest_and_under_their_reported_push(seed):
    order = groceries(seed)
    for load in [*plan_order(order, effort=0.05).bins, *plan_online(order).bins]:
        assert count_falls(load, 0) == 0
        assert count_falls(load, load.push) == 0


@pytest.mark.slow
def test_equal_cartons_stand_in_mujoco_where_columns_of_them_fall():
    order = Order("", [CARTON] * 60, PALLET)
    (load,) = plan_order(order, effort=0.3).bins
    assert count_falls(load, 0.3) == 0
    unturned = dataclasses.replace(
        order, boxes=[dataclasses.replace(CARTON, turns=False)] * 20, bin=(400, 800, 1500)
    )
    assert count_falls(plan_online(unturned).bins[0], 0.3) > 10
