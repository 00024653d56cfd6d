"""The boxes that are still to be loaded, as the searches see them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.stage import stage
from worldbatch.pack.orders.stack import Limits, Piece, Stack


class Cargo(NamedTuple):
    """Kinds of box. A kind has one piece for each way in which it may be turned."""

    pieces: NDArray[np.float64]  # [pieces, 5], the fields of `Piece`
    kind: NDArray[np.int64]  # [pieces]
    first_piece: NDArray[np.int64]  # [kinds + 1]
    quantity: NDArray[np.int64]  # [kinds]
    worth: NDArray[np.float64]  # [kinds]: a box's share of a bin's volume, plus that of its weight


class Fill(NamedTuple):
    """One way to fill a bin."""

    worth: float
    pieces: NDArray[np.int64]  # [boxes], in loading order
    corners: NDArray[np.float64]  # [boxes, 3], in ticks
    height: float


def cargo_of(kinds: Sequence[Sequence[Piece]], counts: Sequence[int], limits: Limits) -> Cargo:
    ways = [len(pieces) for pieces in kinds]
    room = math.prod(limits[:3])
    payload = limits.max_weight or math.inf
    return Cargo(
        pieces=np.array([piece for pieces in kinds for piece in pieces]),
        kind=np.repeat(np.arange(len(kinds)), ways),
        first_piece=np.cumsum([0, *ways]),
        quantity=np.array(counts),
        worth=np.array(
            [math.prod(first[:3]) / room + first.weight / payload for first, *_ in kinds]
        ),
    )


def part_of(cargo: Cargo, kinds: NDArray[np.intp]) -> tuple[Cargo, NDArray[np.intp]]:
    """Return the cargo of some kinds, in rising order, and its pieces' places in the whole."""
    places = np.flatnonzero(np.isin(cargo.kind, kinds))
    ways = np.diff(cargo.first_piece)[kinds]
    part = Cargo(
        pieces=cargo.pieces[places],
        kind=np.repeat(np.arange(len(kinds)), ways),
        first_piece=np.append(0, ways.cumsum()),
        quantity=cargo.quantity[kinds],
        worth=cargo.worth[kinds],
    )
    return part, places


def fill_of(stack: Stack, pieces: NDArray[np.int64], worth: float) -> Fill:
    """Return a copy of what a kernel has loaded."""
    boxes = stack.boxes[: stack.totals[0]["boxes"]]
    corners = np.stack([boxes["x"], boxes["y"], boxes["z"]], axis=1)
    return Fill(worth, pieces[: len(boxes)].copy(), corners, float(boxes["top"].max(initial=0)))


@stage
def piece_of(cargo: Cargo, index: int) -> Piece:
    row = cargo.pieces[index]
    return Piece(row[0], row[1], row[2], row[3], row[4])
