"""What a `Packer` is told at the start."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from worldbatch.pack.items import is_generator, read_items
from worldbatch.pack.options import Cells, Rotation, Stability
from worldbatch.pack.orders.rules import Box, Rules
from worldbatch.pack.planner.grid import BUDGET
from worldbatch.util.errors import InputError
from worldbatch.util.settings import Seed, Settings

_MOST_EXAMPLES = 512


@dataclass(frozen=True, kw_only=True)
class PackerSettings(Settings):
    """The arguments of `Packer`."""

    bin: tuple[float, float, float] = (10, 10, 10)
    """The length, width and height of a bin, in any unit."""
    bins: Annotated[int, Meta(ge=1, le=64)] = 1
    """How many bins are open at once."""
    rotation: Rotation = False
    """Whether boxes may be turned about the vertical. With all, they may be turned six ways."""
    items: Any = None
    """What to expect: rs, cut1, cut2, or examples as sizes, boxes or a file. By default, more of
    what has been seen."""
    min_item: Cells = (2, 2, 2)
    """The least size that a named generator gives."""
    max_item: Cells = (5, 5, 5)
    """The greatest size that a named generator gives."""
    stability: Stability | None = None
    """One of the env's rules, which need whole cells. By default the paper's in a bin of few cells
    for which no rule of support or distance is given."""
    budget: Annotated[int, Meta(ge=0, le=10**6)] = BUDGET
    """The most rollouts for one box. With 0 the score alone decides."""
    seed: Seed = 0
    """Seeds the futures that rollouts play."""

    max_weight: float | None = None
    """The most that one bin's boxes may weigh."""
    max_load: float | None = None
    """The most weight on top of a box that states no limit of its own."""
    min_support: float | None = None
    """The share of each base that must be supported. By default 0.75, unless stability applies."""
    height_tolerance: float = 0
    """How far below a box's base a top may lie and still support it."""
    gap: float = 0
    """The least distance between boxes that stand side by side."""
    overhang: float = 0
    """How far a box may reach beyond each side of the floor."""
    equilibrium: bool | None = None
    """Require static equilibrium after every box. By default yes, unless stability is given
    or applies."""

    @property
    def keeps_distances(self) -> bool:
        """Whether a rule applies that a height map cannot express."""
        return bool(self.height_tolerance or self.gap or self.overhang)

    FORMER_DEFAULTS = ({"equilibrium": False},)

    def rules(self, usual_support: float, usual_equilibrium: bool) -> Rules:
        given = {name: getattr(self, name) for name in vars(Rules())}
        support = usual_support if self.min_support is None else self.min_support
        equilibrium = usual_equilibrium if self.equilibrium is None else self.equilibrium
        given.update(min_support=support, equilibrium=equilibrium)
        return Rules(**given)


def as_box(box: Box | Sequence[float]) -> Box:
    return box if isinstance(box, Box) else Box(box)  # type: ignore[arg-type]


def examples(items: Any) -> list[Box]:
    """Return an even sample of the boxes that the setting `items` lists."""
    if items is None or is_generator(items):
        return []
    sequences = read_items(items) if isinstance(items, str | os.PathLike) else None
    try:
        if sequences is not None:
            items = [np.asarray(each)[:, :3] for each in sequences if len(each)]
        if not all(isinstance(each, Box) for each in items):
            nested = np.ndim(items[0]) == 2
            sizes = np.concatenate(list(items)) if nested else np.asarray(items)
            items = sizes[sizes.any(axis=1)]
        picks = np.linspace(0, len(items), min(len(items), _MOST_EXAMPLES), endpoint=False)
        boxes = [as_box(items[int(pick)]) for pick in picks]
    except InputError as error:
        raise InputError(f"items: {error}") from None
    except (TypeError, ValueError, LookupError):
        boxes = []
    if not boxes:
        raise InputError(f"items={items!r:.80}: expected rs, cut1, cut2, a file, or sizes of boxes")
    return boxes
