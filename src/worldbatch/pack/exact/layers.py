"""Whole layers of equal boxes, in the patterns that palletisers use, alternated to interlock."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.exact.bin_state import Limits
from worldbatch.pack.exact.search import BoxTypes, first_variants, free_steps, held_steps

_MAX_ROWS = 10  # counts that are tried for each side of each block of a pinwheel
_SPARSEST = 0.8  # of the densest pinwheel's boxes, that one must have


class Grid(NamedTuple):
    """Boxes in rows and columns. A box is a along x and b along y, unless it is turned."""

    x: Any  # each a number, or an array of them for as many grids
    y: Any
    nx: Any
    ny: Any
    is_turned: bool


class Cycle(NamedTuple):
    """Layers of one type that repeat up the stack."""

    variant: int  # the layers hold this one, turned or not
    layers: list[NDArray[Any]]  # of STEP


class Layers:
    """Draws whole layers for the types that are numerous enough, and stacks them.

    Args:
        grain: The length of which positions are multiples.
    """

    def __init__(
        self, types: BoxTypes, limits: Limits, grain: float, random: np.random.Generator
    ) -> None:
        self._types = types
        self._limits = limits
        self._grain = grain
        self._random = random
        reach = 2 * limits.overhang + limits.gap
        self._floor = (limits.length + reach, limits.width + reach)
        length, width, height, _, max_load = first_variants(types)
        density = types.mass / (length * width * height)
        self._order = np.lexsort((density, max_load, types.stop))[::-1]
        sizes = types.variants[:, :3]
        pitches = sizes + np.array([limits.gap, limits.gap, 0])
        fits = (pitches <= (*self._floor, limits.height)).all(axis=1)
        covered = types.quantity[types.type_of] * sizes[:, 0] * sizes[:, 1]
        self._variants = np.flatnonzero(
            fits & (covered >= _SPARSEST * limits.length * limits.width)
        )
        self.layered_types = np.unique(types.type_of[self._variants]).tolist()

    def draw_cycle(self, box_type: int) -> Cycle:
        """Return a pattern by turns with a mirror image of it, or with another."""
        variant = self._random.choice(
            self._variants[self._types.type_of[self._variants] == box_type]
        )
        first = self._draw_pattern(variant)
        second = first if self._random.random() < 0.5 else self._draw_pattern(variant)
        return Cycle(variant, [self._layer(variant, first), self._layer(variant, second)] * 2)

    def vary(self, cycle: Cycle) -> Cycle:
        """Return a cycle with a new pattern in one of its layers, or in every other one."""
        layer = self._layer(cycle.variant, self._draw_pattern(cycle.variant))
        layers = cycle.layers.copy()
        first = self._random.integers(len(layers))
        for place in (first, first - 2)[: self._random.integers(1, 3)]:
            layers[place] = layer
        return Cycle(cycle.variant, layers)

    def stack(self, cycles: Mapping[int, Cycle]) -> NDArray[Any]:
        """Return the steps of these types' layers, strong and dense first, and then of the rest."""
        types = self._types
        left = types.quantity.copy()
        layers = []
        room = self._limits.height
        for box_type in filter(cycles.__contains__, self._order):
            height = types.variants[cycles[box_type].variant, 2]
            for layer in itertools.cycle(cycles[box_type].layers):
                may_be_short = box_type == self._order[-1]
                if room < height or left[box_type] < (1 if may_be_short else len(layer)):
                    break
                layers.append(layer[: left[box_type]])
                left[box_type] -= len(layers[-1])
                room -= height
        rest = free_steps(types, np.repeat(self._order, left[self._order]))
        return np.concatenate([*layers, rest])

    def _turned(self, variant: int) -> int:
        """Return the variant that is this one rotated about the vertical, or else this one."""
        types = self._types
        own = range(*types.first_variant[types.type_of[variant] :][:2])
        length, width, height = types.variants[variant, :3]
        turned = (i for i in own if tuple(types.variants[i, :3]) == (width, length, height))
        return next(turned, variant)

    def _draw_pattern(self, variant: int) -> list[Grid]:
        a, b = self._types.variants[variant, :2] + self._limits.gap
        length, width = self._floor
        if self._turned(variant) == variant:
            return [Grid(0, 0, int(length // a), int(width // b), False)]
        family = self._random.random()
        if family < 0.25:
            return _bands(a, b, length, width, self._random)
        if family < 0.5:
            across = _bands(b, a, width, length, self._random)
            return [Grid(y, x, ny, nx, is_turned) for x, y, nx, ny, is_turned in across]
        pinwheels = _pinwheels(a, b, length, width)
        rows = pinwheels[int(len(pinwheels) * self._random.random() ** 3)]  # mostly dense ones
        return _pinwheel(a, b, length, width, *rows)

    def _layer(self, variant: int, pattern: list[Grid]) -> NDArray[Any]:
        """Return a pattern's steps, mirrored at random and centred. The innermost come first."""
        limits = self._limits
        variants = []
        corners = []
        for grid in pattern:
            own = self._turned(variant) if grid.is_turned else variant
            cells = np.indices((grid.nx, grid.ny)).reshape(2, -1).T
            corners.append((grid.x, grid.y) + cells * (self._types.variants[own, :2] + limits.gap))
            variants += [own] * len(cells)
        sizes = self._types.variants[variants, :2]
        low = np.concatenate(corners)
        low -= low.min(axis=0)
        extent = (low + sizes).max(axis=0)
        low = np.where(self._random.random(2) < 0.5, low, extent - low - sizes)
        inwards = np.argsort(np.square(2 * low + sizes - extent).sum(axis=1), kind="stable")
        margin = (np.array([limits.length, limits.width]) - extent) / 2 // self._grain * self._grain
        margin = np.maximum(margin, -limits.overhang)
        if limits.door:
            margin[0] = min(margin[0], 0)
        steps = held_steps(np.array(variants), low + margin)
        return steps[np.argsort(low[:, 0], kind="stable") if limits.door else inwards]


def _bands(
    a: float, b: float, length: float, width: float, random: np.random.Generator
) -> list[Grid]:
    """Return bands across the width, turned or not in a random order: split and brick patterns."""
    bands = []
    x = 0.0
    for _ in range(int(length // min(a, b))):
        ways = [
            (turned, along, across)
            for turned, along, across in ((False, a, b), (True, b, a))
            if x + along <= length and across <= width
        ]
        if not ways:
            break
        is_turned, along, across = ways[random.integers(len(ways))]
        bands.append(Grid(x, 0, 1, int(width // across), is_turned))
        x += along
    return bands


def _pinwheel(
    a: float, b: float, length: float, width: float, i: Any, j: Any, k: Any, m: Any
) -> list[Grid]:
    """Return four blocks in the corners, turned by turns (Smith and De Cani, 1980).

    The first has i x j boxes, the second k rows and the third m columns. The rest follows.
    """
    second_nx = (length - i * a) // b
    third_ny = (width - k * a) // b
    fourth_nx = (length - m * a) // b
    fourth_ny = (width - j * b) // a
    x_end = np.maximum(i * a + second_nx * b, m * a + fourth_nx * b)
    y_end = np.maximum(j * b + fourth_ny * a, k * a + third_ny * b)
    return [
        Grid(0, 0, i, j, False),
        Grid(x_end - second_nx * b, 0, np.int64(second_nx), k, True),
        Grid(x_end - m * a, y_end - third_ny * b, m, np.int64(third_ny), False),
        Grid(0, y_end - fourth_ny * a, np.int64(fourth_nx), np.int64(fourth_ny), True),
    ]


@functools.lru_cache(maxsize=64)
def _pinwheels(a: float, b: float, length: float, width: float) -> NDArray[np.int64]:
    """Return the i, j, k and m of the dense pinwheels whose blocks do not meet, densest first."""
    most = (length // a, width // b, width // a, length // a)
    tried = [np.unique(np.linspace(0, count, _MAX_ROWS).astype(np.int64)) for count in most]
    rows = np.stack(np.meshgrid(*tried), axis=-1).reshape(-1, 4)
    grids = first, second, third, fourth = _pinwheel(a, b, length, width, *rows.T)
    meet = (third.x < first.nx * a) & (third.y < first.ny * b)
    meet |= (second.x < fourth.nx * b) & (fourth.y < second.ny * a)
    counts = np.where(meet, 0, sum(grid.nx * grid.ny for grid in grids))
    dense = np.flatnonzero(counts >= _SPARSEST * counts.max())
    return rows[dense[np.argsort(-counts[dense], kind="stable")]]
