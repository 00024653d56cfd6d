"""Every plan stands after every step. The checker solves for the contact forces."""

import dataclasses
import json

import numpy as np
import pytest

from tests.pack import checker
from tests.pack.exact.checking import faults
from worldbatch.pack import Packer
from worldbatch.pack.boxes import THIS_SIDE_UP, Box, Order, Rules
from worldbatch.pack.exact.load import Load
from worldbatch.pack.exact.plan import Plan
from worldbatch.pack.exact.planning import plan_online

WIDENING = [
    Box((length, 4, 2), weight, THIS_SIDE_UP, turns=False, name=str(number))
    for number, (length, weight) in enumerate([(45, 1), (60, 1), (80, 1), (56, 1), (24, 30)])
]
BIN = (80, 4, 9)


def staircase(weights, equilibrium=False):
    """Each of four planks reaches a quarter beyond the one beneath, so the top one is outside."""
    rules = Rules(equilibrium=equilibrium)
    load = Load((20, 1, 9), rules)
    for step, weight in enumerate(weights):
        box = Box((8, 1, 1), weight, name=str(step))
        load.add(box, load.lower(box, 2 * step, 0))
    return Plan(Order("stairs", load.boxes, load.size, Rules()), [load], [])


def test_the_checker_weighs_the_whole_stack():
    assert faults(staircase([1, 9, 1, 1])) == []
    assert faults(staircase([1, 1, 1, 9])) == ["the load falls after box 3"]
    assert faults(staircase([None] * 5)) == ["the load falls after box 4"]


def test_a_box_that_could_tip_those_beneath_is_refused_whatever_it_weighs():
    with pytest.raises(ValueError, match="tip the boxes beneath"):
        staircase([1, 9, 1], equilibrium=True)


def test_a_heavy_box_is_not_put_on_a_cantilever():
    assert faults(plan_online(Order("a", WIDENING, BIN))) == []
    careless = plan_online(Order("a", WIDENING, BIN, Rules(equilibrium=False)))
    judged = dataclasses.replace(careless, order=Order("a", WIDENING, BIN))
    assert faults(judged) == ["the load falls after box 4"]


@pytest.mark.parametrize(("size", "scale"), [((120, 80, 150), 1), ((2, 1, 3), 1 / 64)])
def test_a_packer_in_real_units_keeps_its_bin_standing(size, scale):
    def fallen(seed, **settings):
        random, packer = np.random.default_rng(seed), Packer(size, budget=0, **settings)
        items, boxes = [], []
        for number in range(60):
            sides = tuple((random.integers((10, 10, 5), (90, 60, 9)) * scale).tolist())
            weight = float(random.choice([1, 100]))
            if at := packer.place(sides, weight=weight):
                items.append(checker.Item(str(number), sides, weight))
                boxes.append({"name": str(number), "position": (at.x, at.y, at.z), "size": at.size})
        bins = [{"size": size, "boxes": boxes, "utilisation": packer.utilisation}]
        return checker.faults({"bins": bins, "unplaced": []}, items, equilibrium=True)

    settings = {"min_support": 0.55} if scale == 1 else {}  # as Zhao's rule is off its grid
    assert not any(fallen(seed, **settings) for seed in range(8))
    assert any(fallen(seed, equilibrium=False, **settings) for seed in range(8))


def test_a_packer_that_was_saved_without_the_rule_opens_whole(tmp_path):
    packer = Packer(BIN, min_support=0.75, equilibrium=False, budget=0)
    for box in WIDENING:
        packer.place(box)
    packer.save(path := tmp_path / "packer.json")
    saved = json.loads(path.read_text())
    del saved["settings"]["equilibrium"]
    path.write_text(json.dumps(saved))
    assert Packer.restore(path).placements == packer.placements


def test_examples_from_a_file_may_be_decimals(tmp_path):
    (path := tmp_path / "examples.csv").write_text("l,w,h\n40.5,30,20\n")
    assert Packer((120, 80, 150), items=path).place((40.5, 30, 20)).size == (40.5, 30, 20)
