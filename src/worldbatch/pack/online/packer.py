"""`Packer`: an online planner that takes boxes one at a time, as a robot cell does."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Meta

from worldbatch.pack.boxes import (
    THIS_SIDE_UP,
    Box,
    Rules,
    Size,
    checked_size,
    int_if_whole,
    weights_matter,
)
from worldbatch.pack.exact.load import Load, Pose
from worldbatch.pack.items import is_generator, orientation_count, read_items, sizes_of
from worldbatch.pack.online.grid import DEFAULT_BUDGET, Grid, GridPlanner
from worldbatch.pack.online.off_grid import Choice, choose_off_grid
from worldbatch.pack.online.score import Score
from worldbatch.pack.options import Cells, PackOptions, Rotation, Stability
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded, write_file
from worldbatch.util.settings import Seed, Settings

_HISTORY = 512  # the latest boxes, from which rollouts resample
_MAX_EXAMPLES = 512
_OVER_HALF = 0.5 + 1e-9  # follows from the rule of Zhao et al., and stands in for it off the grid
_FORMAT = "worldbatch-packer-1"


@dataclass(frozen=True, kw_only=True)
class PackerSettings(Settings):
    """The arguments of `Packer`."""

    bin: tuple[float, float, float] = (10, 10, 10)
    """The length, width and height of a bin, in any unit."""
    bins: Annotated[int, Meta(ge=1, le=64)] = 1
    """How many bins are open at once."""
    rotation: Rotation = False
    """Allow 90° rotations about the vertical axis. With all, allow all six orientations."""
    items: Any = None
    """The distribution that rollouts sample: rs, cut1, cut2, or examples as sizes, boxes or a
    file. By default they resample the boxes seen so far."""
    min_item: Cells = (2, 2, 2)
    """Minimum item size of a named generator."""
    max_item: Cells = (5, 5, 5)
    """Maximum item size of a named generator."""
    stability: Stability | None = None
    """One of the env's stability rules, which need whole cells. By default paper (Zhao et al.,
    2021) in a bin of few cells, unless min_support, height_tolerance, gap or overhang is given."""
    policy: Any = None
    """A policy that you trained on pack, or its folder, to take the place of the shipped scores."""
    budget: Annotated[int, Meta(ge=0, le=10**6)] = DEFAULT_BUDGET
    """Maximum number of Monte Carlo rollouts for one box. With 0 the learnt score decides."""
    seed: Seed = 0
    """Seeds the item sequences that rollouts sample."""

    max_weight: float | None = None
    """Payload limit: the most that one bin's boxes may weigh."""
    max_load: float | None = None
    """Load-bearing limit: the most weight on top of a box that states no limit of its own."""
    min_support: float | None = None
    """Minimum supported fraction of each base. By default 0.75, unless stability applies."""
    height_tolerance: float = 0
    """How far below a box's base a top may lie and still support it."""
    gap: float = 0
    """Minimum clearance between boxes that stand side by side."""
    overhang: float = 0
    """How far a box may reach beyond each side of the floor."""
    equilibrium: bool | None = None
    """Require static equilibrium after every box. By default yes, unless stability is given
    or applies."""

    FORMER_DEFAULTS = ({"equilibrium": False},)

    @property
    def keeps_distances(self) -> bool:
        """Whether a rule applies that a height map cannot express."""
        return bool(self.height_tolerance or self.gap or self.overhang)

    def rules(self, default_support: float, default_equilibrium: bool) -> Rules:
        given = {name: getattr(self, name) for name in vars(Rules()) if name != "door"}
        support = default_support if self.min_support is None else self.min_support
        equilibrium = default_equilibrium if self.equilibrium is None else self.equilibrium
        given.update(min_support=support, equilibrium=equilibrium)
        return Rules(**given)


@dataclass(frozen=True)
class Placement:
    """Where a box goes: a bin's number, the box's lowest corner, and its size as rotated."""

    bin: int
    x: float
    y: float
    z: float
    orientation: int
    size: Size


class _Entry(NamedTuple):
    box: Box
    placement: Placement


@dataclass(frozen=True)
class _Saved:
    """The JSON of a saved packer."""

    format: str
    settings: dict[str, Any]
    examples: list[Box]
    seen: list[Box]
    open_bins: list[int]
    contents: list[_Entry]
    score: Score | None = None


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
        self._examples = [self._restrict_rotation(box) for box in _examples(self.settings.items)]
        self._score = self._resolve_score()
        self._unit_grid = Grid.fitting(self._size, (), cell=1)
        self._stability = self._resolve_stability()
        self._rules = self.settings.rules(
            self._default_support(), not (self._stability or self.settings.stability)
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
        self._contents: list[_Entry] = []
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
        box = _as_box(size)
        box = box if weight is None else replace(box, weight=weight)
        box = box if max_load is None else replace(box, max_load=max_load)
        self._check_weighed(box)
        if box.stop is not None:
            raise InputError("Packer cannot keep to a box's stop; use plan_boxes, or leave it out")
        known = [self._restrict_rotation(_as_box(each)) for each in (box, *upcoming)]
        if (choice := self._choose(known)) is None:
            return None
        index, pose = choice
        placement = Placement(self.open_bins[index], *pose.position, pose.orientation, pose.size)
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
        self._contents = [each for each in self._contents if each.placement.bin != bin]
        self._loads[max(self._loads) + 1] = Load(self._size, self._rules)
        del self._loads[bin], self._seen[: -2 * _HISTORY]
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
        settings = self.settings.as_dict()
        del settings["policy"]
        if self._examples:
            settings = settings | {"items": None}
        saved = _Saved(
            _FORMAT,
            settings,
            self._examples,
            self._seen,
            self.open_bins,
            self._contents,
            self._score,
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
        Packer.__init__(self, **settings.as_dict() | {"items": items, "policy": saved.score})
        self._loads = {number: Load(self._size, self._rules) for number in saved.open_bins}
        self._seen = saved.seen
        used = {placement.bin for _, placement in saved.contents}
        if len(self._loads) != self.settings.bins or not used <= self._loads.keys():
            raise InputError(f"the open bins {saved.open_bins} do not match the rest")
        for box, each in saved.contents:
            if max(abs(each.x), abs(each.y), abs(each.z)) > 2 * max(self._size):
                raise InputError(f"a box lies outside the bin, at {each.x, each.y, each.z}")
            x, y, z = map(int_if_whole, (each.x, each.y, each.z))
            self._add(box, replace(each, x=x, y=y, z=z, size=checked_size("a size", each.size)))

    def _add(self, box: Box, at: Placement) -> None:
        self._loads[at.bin].add(box, Pose((at.x, at.y, at.z), at.size, at.orientation))
        self._contents.append(_Entry(box, at))

    def _check_weighed(self, box: Box) -> None:
        beneath = (each for each, _ in self._contents)
        if box.weight is None and weights_matter(self._rules, beneath):
            raise InputError(
                f"a box of {box.size} has no weight, but max_weight or a max_load applies; "
                "pass weight="
            )
        weighed = {each.weight is not None for each in (box, *(e.box for e in self._contents[:1]))}
        if self._stability == "stack" and len(weighed) > 1:
            raise InputError("under the stack rule, give every box a weight or none")

    def _restrict_rotation(self, box: Box) -> Box:
        """Return the box with only those orientations that both it and the settings allow."""
        if self.settings.rotation == "all":
            return box
        if not box.vertical[2]:
            raise InputError(
                f"a box of {box.size} may not stand upright, so it needs rotation='all'"
            )
        return replace(box, vertical=THIS_SIDE_UP, turns=box.turns and self.settings.rotation)

    def _resolve_score(self) -> Score | None:
        policy = self.settings.policy
        if policy is not None and self.settings.keeps_distances:
            raise InputError("a policy plans on cells, with no gap, overhang or height_tolerance")
        return policy if isinstance(policy, Score | None) else Score.of(policy)

    def _rule(self) -> Stability:
        """Return the rule that candidates keep: the packer's, or else the one that was learnt."""
        return self._stability or (self._score.stability if self._score else "paper")

    def _resolve_stability(self) -> Stability | None:
        """Return the env's stability rule that every box must keep, if any."""
        settings = self.settings
        grid = self._unit_grid
        if settings.stability is None:
            learnt = self._score and Grid.like(self._score.bin, self._size, ())
            is_coarser = learnt and learnt.cell < 1
            in_cells = grid and grid.is_small and not is_coarser and settings.min_support is None
            return "paper" if in_cells and not settings.keeps_distances else None
        if settings.stability == "none":
            return None
        if not grid or settings.keeps_distances:
            raise InputError(
                f"stability={settings.stability!r} needs a bin of whole cells, and no gap, "
                "overhang or height_tolerance; use min_support"
            )
        return settings.stability

    def _default_support(self) -> float:
        if self._stability == "paper":
            return _OVER_HALF
        return 0 if self.settings.stability else Rules().min_support

    def _choose(self, known: list[Box]) -> Choice | None:
        """Plan the first known box on a grid if one fits, and otherwise in real units."""
        loads = list(self._loads.values())
        box = known[0]
        likely = self._examples or [*self._seen[-_HISTORY:], *known]
        if grid := self._grid_for(box, [*known, *likely]):
            count = orientation_count(self.settings.rotation)

            def allowed(action: int) -> bool:
                index, pose = grid.decode(loads, box, action, count)
                return loads[index].check(box, pose) is None

            last = (
                self.open_bins.index(self._contents[-1].placement.bin) if self._contents else None
            )
            state = grid.planner_state(loads, last, known, likely)
            if (action := self._planner(grid).choose(state, allowed)) is not None:
                return grid.decode(loads, box, action, count)
            if self._stability:
                return None
        elif self._score and any(load.choose(box) for load in loads):
            odd = next((each for each in known if not self._grid_for(box, [each])), box)
            raise InputError(
                f"a policy plans on a small grid of cubes, but with a box of {odd.size} the sizes "
                f"have none; round them up to whole cells, for a bin like its {self._score.bin}"
            )
        if self._stability and self.settings.equilibrium is None:  # off the grid, so in real units
            loads = [load.in_equilibrium() for load in loads]
        return choose_off_grid(loads, known, likely, self.settings.budget, self.settings.seed)

    def _grid_for(self, box: Box, others: list[Box]) -> Grid | None:
        """Return the grid to plan on, if any. A stability rule fixes the cell at 1."""
        present = {side for each, _ in self._contents for side in each.size} | {*box.size}
        if self._stability:
            grid = Grid.fitting(self._size, present, cell=1)
            if not grid and self.settings.stability:
                raise InputError(f"stability={self._stability!r} needs whole cells, not {box.size}")
            return grid
        if self.settings.keeps_distances:
            return None
        sides = present | {side for each in others for side in each.size}
        if self._score and (learnt := Grid.like(self._score.bin, self._size, sides)):
            return learnt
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
                | {"stability": self._rule()}
            )
            self._planners = {grid: GridPlanner(options, settings.budget, self._score)}
        return self._planners[grid]


def _as_box(box: Box | Sequence[float]) -> Box:
    return box if isinstance(box, Box) else Box(box)  # type: ignore[arg-type]


def _examples(items: Any) -> list[Box]:
    """Return an even sample of the boxes that the setting `items` lists."""
    if items is None or is_generator(items):
        return []
    sequences = read_items(items) if isinstance(items, str | os.PathLike) else None
    try:
        if sequences is not None:
            items = [sizes_of(np.asarray(each)) for each in sequences if len(each)]
        if not all(isinstance(each, Box) for each in items):
            nested = np.ndim(items[0]) == 2
            sizes = np.concatenate(list(items)) if nested else np.asarray(items)
            items = sizes[sizes.any(axis=1)]
        picks = np.linspace(0, len(items), min(len(items), _MAX_EXAMPLES), endpoint=False)
        boxes = [_as_box(items[int(pick)]) for pick in picks]
    except InputError as error:
        raise InputError(f"items: {error}") from None
    except (TypeError, ValueError, LookupError):
        boxes = []
    if not boxes:
        raise InputError(f"items={items!r:.80}: expected rs, cut1, cut2, a file, or sizes of boxes")
    return boxes
