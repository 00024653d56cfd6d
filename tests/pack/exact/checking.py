"""Hands the packer's objects to the checker, and makes random orders."""

import dataclasses

import numpy as np

from tests.pack import checker
from worldbatch.pack.boxes import Box, Order, Rules
from worldbatch.pack.exact.plan import as_json


def faults(plan):
    items = [
        checker.Item(box.name, box.size, box.weight or 0, box.vertical, box.max_load)
        for box in plan.order.boxes
    ]
    rules = dataclasses.asdict(plan.order.rules)
    return checker.faults(as_json([plan])["orders"][0], items, **rules)


def random_order(seed):
    """Return an order under a random mix of rules, in whole numbers or in awkward decimals."""
    random = np.random.default_rng(seed)
    per_unit = (1, 10, 1000)[seed % 3]

    def maybe(*values, otherwise=None):
        return values[random.integers(len(values))] if random.random() < 0.5 else otherwise

    boxes = []
    for kind in range(random.integers(1, 12)):
        size = random.integers((3, 3, 1), 16) / per_unit
        vertical = maybe((False, False, True), (True, False, True), otherwise=(True, True, True))
        box = Box(size, random.integers(40) / 10, vertical, maybe(0, 0.3, 4, 9), name=str(kind))
        boxes += [box] * random.integers(1, 9)
    rules = Rules(
        max_weight=maybe(3, 20.1, 40),
        max_load=maybe(5, 15),
        min_support=maybe(0, 0.5, 0.9, 1, otherwise=0.75),
        height_tolerance=maybe(1, 2, otherwise=0) / per_unit,
        gap=maybe(1, 2, otherwise=0) / per_unit,
        overhang=maybe(1, 3, otherwise=0) / per_unit,
    )
    arrivals = [boxes[index] for index in random.permutation(len(boxes))]
    return Order(str(seed), arrivals, tuple(random.integers(12, 36, 3) / per_unit), rules)
