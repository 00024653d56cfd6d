"""A planner that takes boxes one at a time, as a robot cell does."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec

from worldbatch.pack.items import is_generator, orientation_count
from worldbatch.pack.options import PackOptions, Stability
from worldbatch.pack.orders.load import Load, Spot
from worldbatch.pack.orders.rules import (
    THIS_SIDE_UP,
    Box,
    Rules,
    Size,
    checked_size,
    plain,
    weights_matter,
)
from worldbatch.pack.planner import exact
from worldbatch.pack.planner.cells import Grid
from worldbatch.pack.planner.grid import GridPlanner
from worldbatch.pack.planner.settings import PackerSettings, as_box, examples
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded, write_file

_MEMORY = 512  # the latest boxes from which a distribution is learnt
_OVER_HALF = 0.5 + 1e-9  # follows from the paper's rule, and stands in for it off the grid
_FORMAT = "worldbatch-packer-1"


@dataclass(frozen=True)
class Placement:
    """Where a box goes: a bin's number, the box's lowest corner, and its size as turned."""

    bin: int
    x: float
    y: float
    z: float
    orientation: int
    size: Size


@dataclass(frozen=True)
class _Saved:
    format: str
    settings: dict[str, Any]
    examples: list[Box]
    seen: list[Box]
    open_bins: list[int]
    contents: list[tuple[Box, Placement]]


class Packer:
    """Says at once where each box goes. It takes the fields of `PackerSettings`.

    The same settings and the same boxes give the same plan.

    ```python
    packer = Packer(bin=(1200, 800, 1500), rotation=True, max_weight=500)
    placement = packer.place((400, 300, 250), weight=8.5)
    ```
    """

    def __init__(self, bin: Any = (10, 10, 10), **settings: Any) -> None:
        self._size = checked_size("bin", bin)
        self.settings = PackerSettings.parse({"bin": self._size, **settings})
        self._examples = [self._turnable(box) for box in examples(self.settings.items)]
        self._unit_grid = Grid.fitting(self._size, (), cell=1)
        self._stability = self._chosen_stability()
        self._rules = self.settings.rules(
            self._usual_support(), not (self._stability or self.settings.stability)
        )
        self._planners: dict[Grid, GridPlanner] = {}
        if self._unit_grid and (self._stability or self._unit_grid.is_small):
            self._planner(self._unit_grid)  # so that settings that it refuses are named now
        self.reset()

    def reset(self) -> None:
        """Start again with empty bins, and forget the boxes seen. `close_bin` keeps those."""
        self._loads = {
            number: Load(self._size, self._rules) for number in range(self.settings.bins)
        }
        self._contents: list[tuple[Box, Placement]] = []
        self._seen: list[Box] = []

    @property
    def open_bins(self) -> list[int]:
        """The numbers of the bins that take boxes."""
        return list(self._loads)

    @property
    def placements(self) -> list[Placement]:
        """Where the boxes in the open bins are, in loading order."""
        return [placement for _, placement in self._contents]

    @property
    def utilisation(self) -> float:
        """The share of the open bins' volume that is filled."""
        return math.fsum(load.utilisation for load in self._loads.values()) / len(self._loads)

    def place(
        self,
        size: Box | Sequence[float],
        upcoming: Iterable[Box | Sequence[float]] = (),
        *,
        weight: float | None = None,
        max_load: float | None = None,
    ) -> Placement | None:
        """Put a box into an open bin. If none can take it, return None and change nothing.

        Args:
            size: Length, width and height, or a `Box`, which can also say which side is up.
            upcoming: The boxes that are known to follow, in their order.
            weight: Needed if a limit on weight or load applies.
            max_load: The most weight that may rest on this box.
        """
        if not isinstance(upcoming, Iterable):
            raise InputError(f"upcoming is {upcoming!r:.80}; expected a list of sizes")
        box = as_box(size)
        box = box if weight is None else replace(box, weight=weight)
        box = box if max_load is None else replace(box, max_load=max_load)
        self._check_weighed(box)
        known = [self._turnable(as_box(each)) for each in (box, *upcoming)]
        if (choice := self._choose(known)) is None:
            return None
        index, spot = choice
        placement = Placement(self.open_bins[index], *spot.position, spot.orientation, spot.size)
        self._add(known[0], placement)
        self._seen.append(known[0])
        return placement

    def undo(self) -> Placement:
        """Take back the last box in the open bins, as after a failed pick."""
        if not self._contents:
            raise InputError("there is no box to take back: the open bins are empty")
        box, placement = self._contents.pop()
        self._loads[placement.bin] = self._loads[placement.bin].without_last()
        if self._seen[-1:] == [box]:
            self._seen.pop()
        return placement

    def close_bin(self, bin: int | None = None) -> list[Placement]:
        """Swap an open bin, by default the fullest, for an empty one. Return what it holds."""
        if bin is None:
            bin = max(self._loads, key=lambda number: self._loads[number].utilisation)
        if bin not in self.open_bins:
            raise InputError(f"bin {bin!r} is not open; the open ones are {self.open_bins}")
        closed = [placement for placement in self.placements if placement.bin == bin]
        self._contents = [each for each in self._contents if each[1].bin != bin]
        self._loads[max(self._loads) + 1] = Load(self._size, self._rules)
        del self._loads[bin], self._seen[: -2 * _MEMORY]
        return closed

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, the open bins and what was learnt as JSON, whole or not at all."""
        write_file(path, self.__getstate__())

    @classmethod
    def restore(cls, path: str | os.PathLike[str]) -> Self:
        """Return the packer that `save` wrote. Every box is checked against the rules again."""
        packer = cls.__new__(cls)
        try:
            packer.__setstate__(expanded(path).read_bytes())
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, InputError) as error:
            raise InputError(f"{path} is not a saved packer: {error}") from None
        return packer

    def __getstate__(self) -> bytes:
        settings = self.settings.as_dict() | ({"items": None} if self._examples else {})
        saved = _Saved(
            _FORMAT, settings, self._examples, self._seen, self.open_bins, self._contents
        )
        return msgspec.json.encode(saved)

    def __setstate__(self, content: bytes) -> None:
        saved = msgspec.json.decode(content, type=_Saved)
        if saved.format != _FORMAT:
            raise InputError(f"its format is {saved.format!r}, not {_FORMAT!r}")
        items = saved.examples or saved.settings.get("items")
        if not (items is None or saved.examples or is_generator(items)):
            raise InputError(f"its items are {items!r:.60}")
        settings = PackerSettings.parse(PackerSettings.completed(saved.settings))
        Packer.__init__(self, **settings.as_dict() | {"items": items})
        self._loads = {number: Load(self._size, self._rules) for number in saved.open_bins}
        self._seen = saved.seen
        used = {placement.bin for _, placement in saved.contents}
        if len(self._loads) != self.settings.bins or not used <= self._loads.keys():
            raise InputError(f"the open bins {saved.open_bins} do not match the rest")
        for box, each in saved.contents:
            if max(abs(each.x), abs(each.y), abs(each.z)) > 2 * max(self._size):
                raise InputError(f"a box lies outside the bin, at {each.x, each.y, each.z}")
            x, y, z = map(plain, (each.x, each.y, each.z))
            self._add(box, replace(each, x=x, y=y, z=z, size=checked_size("a size", each.size)))

    def _add(self, box: Box, at: Placement) -> None:
        self._loads[at.bin].add(box, Spot((at.x, at.y, at.z), at.size, at.orientation))
        self._contents.append((box, at))

    def _check_weighed(self, box: Box) -> None:
        beneath = (each for each, _ in self._contents)
        if box.weight is None and weights_matter(self._rules, beneath):
            raise InputError(
                f"a box of {box.size} has no weight, but max_weight or a max_load applies; "
                "pass weight="
            )

    def _turnable(self, box: Box) -> Box:
        """Return the box with only those ways to turn that both it and the settings allow."""
        if self.settings.rotation == "all":
            return box
        if not box.vertical[2]:
            raise InputError(
                f"a box of {box.size} may not stand upright, so it needs rotation='all'"
            )
        return replace(box, vertical=THIS_SIDE_UP, turns=box.turns and self.settings.rotation)

    def _chosen_stability(self) -> Stability | None:
        """Return the env's rule that every box must keep, if any."""
        settings = self.settings
        grid = self._unit_grid
        if settings.stability is None:
            in_cells = grid and grid.is_small and settings.min_support is None
            return "paper" if in_cells and not settings.keeps_distances else None
        if settings.stability == "none":
            return None
        if not grid or settings.keeps_distances:
            raise InputError(
                f"stability={settings.stability!r} needs a bin of whole cells, and no gap, "
                "overhang or height_tolerance; use min_support"
            )
        return settings.stability

    def _usual_support(self) -> float:
        if self._stability == "paper":
            return _OVER_HALF
        return 0 if self.settings.stability else Rules().min_support

    def _choose(self, known: list[Box]) -> tuple[int, Spot] | None:
        """Return a place among the open bins, and a spot there."""
        loads = list(self._loads.values())
        box = known[0]
        likely = self._examples or [*self._seen[-_MEMORY:], *known]
        if grid := self._grid_for(box, [*known, *likely]):
            count = orientation_count(self.settings.rotation)

            def allowed(action: int) -> bool:
                index, spot = grid.spot(loads, box, action, count)
                return loads[index].check(box, spot) is None

            last = self.open_bins.index(self._contents[-1][1].bin) if self._contents else None
            situation = grid.situation(loads, last, known, likely)
            if (action := self._planner(grid).choose(situation, allowed)) is not None:
                return grid.spot(loads, box, action, count)
            if self._stability:
                return None
        if self._stability and self.settings.equilibrium is None:  # off the grid, so in real units
            loads = [load.in_equilibrium() for load in loads]
        return exact.choose(loads, known, likely, self.settings.budget, self.settings.seed)

    def _grid_for(self, box: Box, others: list[Box]) -> Grid | None:
        """Return the grid to plan on, if any. A rule of stability fixes the cell at 1."""
        present = {side for each, _ in self._contents for side in each.size} | {*box.size}
        if self._stability:
            grid = Grid.fitting(self._size, present, cell=1)
            if not grid and self.settings.stability:
                raise InputError(f"stability={self._stability!r} needs whole cells, not {box.size}")
            return grid
        if self.settings.keeps_distances:
            return None
        sides = present | {side for each in others for side in each.size}
        cells = [1] if is_generator(self.settings.items) else []
        grids = (Grid.fitting(self._size, sides, cell) for cell in (*cells, None))
        return next((grid for grid in grids if grid and grid.is_small), None)

    def _planner(self, grid: Grid) -> GridPlanner:
        if grid not in self._planners:
            settings = self.settings
            named = grid.cell == 1 and is_generator(self.settings.items)
            shared = ("bins", "rotation", "min_item", "max_item", "seed")
            options = PackOptions.parse(
                {name: getattr(settings, name) for name in shared}
                | {"bin": grid.bin, "items": settings.items if named else None}
                | {"stability": self._stability or "paper"}
            )
            self._planners = {grid: GridPlanner(options, settings.budget)}
        return self._planners[grid]
