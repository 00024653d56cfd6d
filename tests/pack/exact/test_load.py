import copy
import itertools

import pytest

from tests.pack.exact.checking import faults, random_order
from worldbatch import InputError
from worldbatch.pack.boxes import THIS_SIDE_UP, Box, Order, Rules
from worldbatch.pack.exact.load import Load, Pose
from worldbatch.pack.exact.plan import Plan

SLAB = Box((4, 4, 2), weight=3, vertical=THIS_SIDE_UP)


def loaded(*corners, **rules):
    load = Load((10, 10, 5), Rules(**rules))
    for x, y in corners:
        load.add(SLAB, load.lower(SLAB, x, y))
    return load


def checker_accepts(load, box, pose):
    trial = copy.copy(load)
    trial.boxes, trial.poses = [*load.boxes, box], [*load.poses, pose]
    return not faults(Plan(Order("", trial.boxes, load.size, load.rules), [trial], []))


@pytest.mark.parametrize("seed", range(0, 24, 3))
def test_a_load_and_the_checker_agree_on_what_is_legal(seed):
    order = random_order(seed)
    load = Load(order.bin, order.rules)
    *first, box = order.boxes[:8]
    for each in first:
        if pose := load.choose(each):
            load.add(each, pose)
    way = box.orientations()[-1]
    grid = itertools.product(range(-3, load.size[0], 3), range(-3, load.size[1], 3))
    for pose in [load.lower(box, x, y, way) for x, y in grid]:
        assert (load.check(box, pose) is None) == checker_accepts(load, box, pose)
    candidates = load.candidates(box)
    assert all(checker_accepts(load, box, pose) for pose in candidates)
    assert load.choose(box) == next(iter(candidates), None)


@pytest.mark.parametrize(
    ("position", "rules", "cause"),
    [
        ((7, 0, 0), {}, "outside"),
        ((3, 0, 0), {}, "in the way"),
        ((4, 0, 0), {"gap": 1}, "in the way"),
        ((4, 0, 1), {}, "in the air"),
        ((2, 0, 2), {}, "supported"),
        ((4, 0, 0), {"max_weight": 5}, "too heavy"),
        ((0, 0, 2), {"max_load": 2}, "bear too much"),
    ],
)
def test_an_illegal_pose_is_refused_with_its_cause(position, rules, cause):
    load = loaded((0, 0), **rules)
    with pytest.raises(InputError, match=cause):
        load.add(SLAB, Pose(position, SLAB.size, 0))
    assert len(load) == 1


def test_a_box_is_turned_only_as_it_allows():
    assert Box((1, 2, 3)).orientations() == [0, 1, 2, 3, 4, 5]
    assert Box((2, 2, 3)).orientations() == [0, 2, 3]
    assert Box((1, 2, 3), vertical=THIS_SIDE_UP, turns=False).orientations() == [0]
    assert "turned" in loaded().check(SLAB, Pose((0, 0, 0), (4, 2, 4), 2))


def test_a_top_within_the_tolerance_gives_support():
    for tolerance, legal in ((0.5, True), (0.4, False)):
        load, low, plank = (
            loaded((0, 0), height_tolerance=tolerance),
            Box((4, 4, 1.5)),
            Box((8, 4, 1)),
        )
        load.add(low, load.lower(low, 4, 0))
        assert (load.check(plank, load.lower(plank, 0, 0)) is None) == legal


def test_a_thin_sheet_does_not_double_the_support_beneath_it():
    load, sheet = loaded((0, 0), height_tolerance=1), Box((4, 3, 0.5))
    load.add(sheet, load.lower(sheet, 0, 0))
    assert "supported" in load.check(SLAB, load.lower(SLAB, 2, 0))


def test_a_removed_box_frees_its_room_and_its_weight():
    load = loaded((0, 0), (5, 5), (0, 0), max_weight=9)
    assert load.choose(SLAB) is None
    pose, load = load.poses[-1], load.without_last()
    assert (len(load), load.weight, load.height, load.check(SLAB, pose)) == (2, 6, 2, None)


def test_whole_sizes_give_int_coordinates():
    poses = loaded((0, 0), gap=1.0).candidates(Box((3.0, 2.0, 1.0)))
    assert {type(number) for pose in poses for number in pose.position + pose.size} == {int}


@pytest.mark.parametrize(
    "make",
    [
        lambda: Box((1, 0, 1)),
        lambda: Box((1, float("nan"), 1)),
        lambda: Box("abc"),
        lambda: Box((1, 1, 1), weight=-1),
        lambda: Box((1, 1, 1), vertical=(False, False, False)),
        lambda: Load((1, 1)),
        lambda: Rules(min_support=75),
        lambda: Rules(gap=float("inf")),
    ],
)
def test_nonsense_is_refused(make):
    with pytest.raises(InputError):
        make()
