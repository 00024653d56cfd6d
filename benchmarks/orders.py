"""Loading plans: the boxes that a push fells, and the fill of containers."""

import dataclasses
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.falls import count_falls
from benchmarks.figure import Figure, Inputs
from worldbatch.pack.boxes import THIS_SIDE_UP, Box, Order
from worldbatch.pack.exact.filling import fill_bins
from worldbatch.pack.exact.planning import FILLING_WORK, plan_order
from worldbatch.pack.exact.steadiness import DESIGN_PUSH
from worldbatch.pack.formats import read_orders

PALLET = (1200, 800, 1500)
CARTONS = Order(
    "60 cartons of 400 x 200 x 250", [Box((400, 200, 250), 8, THIS_SIDE_UP)] * 60, PALLET
)
OFFICE = Path(__file__).parents[1] / "examples/office.csv"


def figures(inputs: Inputs) -> Iterator[Figure]:
    yield falls(CARTONS)
    yield falls(dataclasses.replace(read_orders(OFFICE)[0], bin=PALLET))
    for path in inputs.orders:
        orders = read_orders(path)
        if path.suffix == ".json":
            yield from map(falls, orders)
        else:
            yield first_fill(path.stem, orders)


def falls(order: Order) -> Figure:
    loads = plan_order(order).bins
    fallen = sum(count_falls(load, DESIGN_PUSH) for load in loads)
    reported = ", ".join(f"{load.push:.2f}" for load in loads)
    name = f"{order.id}: boxes that fall at {DESIGN_PUSH} g"
    return Figure(name, f"{fallen} of {len(order.boxes)}", f"reported push {reported} g")


def first_fill(name: str, orders: list[Order]) -> Figure:
    """Later steps of a plan only rearrange a container, so they are left out."""
    fills = [
        100 * next(fill_bins(order.boxes, order.bin, order.rules, FILLING_WORK)).utilisation
        for order in orders
        if order.bin
    ]
    error = statistics.stdev(fills) / len(fills) ** 0.5
    return Figure(
        f"{name}: the first container's fill", f"{statistics.mean(fills):.2f} ± {error:.2f}%"
    )
