"""The options of the packing task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from msgspec import Meta

from worldbatch.core.options import Options
from worldbatch.util.settings import Positive, Steps

MAX_SIDE = 2**15 - 2  # cells; heights are stored as int16

Side: TypeAlias = Annotated[int, Meta(ge=1, le=MAX_SIDE)]
Cells: TypeAlias = tuple[Side, Side, Side]
Rotation: TypeAlias = bool | Literal["all"]
Stability: TypeAlias = Literal["paper", "centre", "none"]


@dataclass(frozen=True, kw_only=True)
class PackOptions(Options):
    """Online 3D bin packing on height maps."""

    bin: Cells = (10, 10, 10)
    """The length, width and height of a bin, in cells."""
    bins: Annotated[int, Meta(ge=1, le=1024)] = 1
    """How many bins are open at once."""
    rotation: Rotation = False
    """Allow 90° rotations about the vertical axis. With all, allow all six orientations."""
    stability: Stability = "paper"
    """paper: the support-area and corner rule of Zhao et al. (2021). centre: the centre of mass
    lies in the support polygon. none: no check."""

    items: Any = "cut2"
    """rs (uniform sides), cut1 or cut2 (guillotine cuts of the bin), mixed (one of those each
    episode), a file, or sizes of shape [sequences, length, 3]."""
    max_sequences: Positive | None = None
    """Use only this many of the sequences that a file or an array holds, from the first on."""
    min_item: Cells = (2, 2, 2)
    """Minimum length, width and height of a generated item."""
    max_item: Cells = (5, 5, 5)
    """Maximum length, width and height of a generated item."""
    preview: Annotated[int, Meta(ge=1, le=1024)] = 1
    """Lookahead: how many items are known, the one to be placed included."""
    placement_slots: Annotated[int, Meta(ge=0, le=4096)] = 32
    """How many candidate placements are observed. Where there are more, the lowest are kept."""
    box_slots: Annotated[int, Meta(ge=0, le=10**6)] | None = None
    """How many boxes are kept to be drawn. By default up to 1024, but 0 with no placement slots."""
    episode_length: Steps = 10**6
    """Items after which an episode is truncated. It ends anyway when an item fits nowhere."""

    DATA: ClassVar[frozenset[str]] = frozenset({"items", "max_sequences"})
    DATA_LIMITS: ClassVar[frozenset[str]] = frozenset({"max_sequences"})
    GENERATED = ("rs", "cut1", "cut2", "mixed")
    # A finished row waits, so that nothing is planned or counted beyond the episodes reported.
    FOR_EVALUATION: ClassVar[Mapping[str, Any]] = {"autoreset_mode": "disabled"}
