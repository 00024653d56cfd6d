"""The options of the packing tasks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from msgspec import Meta

from worldbatch.core.options import Options
from worldbatch.util.settings import Positive, Steps

MAX_SIDE = 2**15 - 2  # cells; heights are stored as int16
MIN_LENGTH = 1e-9  # of a continuous size, in any unit
MAX_LENGTH = 1e12

Side: TypeAlias = Annotated[int, Meta(ge=1, le=MAX_SIDE)]
Cells: TypeAlias = tuple[Side, Side, Side]
Length: TypeAlias = Annotated[float, Meta(ge=MIN_LENGTH, le=MAX_LENGTH)]
Step: TypeAlias = Annotated[float, Meta(ge=0, le=MAX_LENGTH)]
Rotation: TypeAlias = bool | Literal["all"]
Stability: TypeAlias = Literal["paper", "centre", "stack", "none"]


@dataclass(frozen=True, kw_only=True)
class _SequenceOptions(Options):
    """How the trainer and `eval` treat the options that pick the items."""

    DATA: ClassVar[frozenset[str]] = frozenset({"items", "max_sequences"})
    DATA_LIMITS: ClassVar[frozenset[str]] = frozenset({"max_sequences"})
    GENERATED = ("rs", "cut1", "cut2", "mixed")
    # A finished row waits, so that nothing is planned or counted beyond the episodes reported.
    FOR_EVALUATION: ClassVar[Mapping[str, Any]] = {"autoreset_mode": "disabled"}


@dataclass(frozen=True, kw_only=True)
class PackOptions(_SequenceOptions):
    """Online 3D bin packing on height maps."""

    bin: Cells = (10, 10, 10)
    """The length, width and height of a bin, in cells."""
    bins: Annotated[int, Meta(ge=1, le=1024)] = 1
    """How many bins are open at once."""
    rotation: Rotation = False
    """Allow 90° rotations about the vertical axis. With all, allow all six orientations."""
    stability: Stability = "paper"
    """paper: the support-area and corner rule of Zhao et al. (2021). centre: the centre of mass
    lies in the support polygon. stack: so does that of every box with its load, as in PCT (2022).
    none: no check."""
    densities: bool | None = None
    """Whether items differ in density under stack. A generator then draws it from (0, 1]. By
    default they do if the given sequences have densities."""

    items: Any = "cut2"
    """rs (uniform sides), cut1 or cut2 (guillotine cuts of the bin), mixed (one of those each
    episode), a file, or sizes of shape [sequences, length, 3]."""
    max_sequences: Positive | None = None
    """Use only this many of the sequences that a file or an array holds, from the first on."""
    min_item: Cells = (2, 2, 2)
    """Minimum length, width and height of a generated item."""
    max_item: Cells = (5, 5, 5)
    """Maximum length, width and height of a generated item."""
    item_step: Cells = (1, 1, 1)
    """The steps in which rs draws sides, from min_item up."""
    preview: Annotated[int, Meta(ge=1, le=1024)] = 1
    """Lookahead: how many items are known, the one to be placed included."""
    placement_slots: Annotated[int, Meta(ge=0, le=4096)] = 32
    """How many candidate placements are observed. Where there are more, the lowest are kept."""
    box_slots: Annotated[int, Meta(ge=0, le=10**6)] | None = None
    """How many boxes are kept to be drawn. By default up to 1024, but 0 with no placement slots."""
    episode_length: Steps = 10**6
    """Items after which an episode is truncated. It ends anyway when an item fits nowhere."""


@dataclass(frozen=True, kw_only=True)
class ContinuousOptions(_SequenceOptions):
    """Online 3D bin packing with continuous sizes, on empty maximal spaces."""

    bin: tuple[Length, Length, Length] = (1.0, 1.0, 1.0)
    """The length, width and height of the bin, in any unit."""
    rotation: Rotation = False
    """Allow 90° rotations about the vertical axis. With all, allow all six orientations."""
    stability: Literal["stack", "none"] = "stack"
    """The stability rule, as in pack."""
    densities: bool | None = None
    """Whether items differ in density, as in pack."""

    items: Any = "rs"
    """rs (uniform sides), a file, or sizes of shape [sequences, length, 3]."""
    max_sequences: Positive | None = None
    """Use only this many of the given sequences."""
    min_item: tuple[Length, Length, Length] | None = None
    """Minimum size of a generated item. By default a tenth of the bin along each axis."""
    max_item: tuple[Length, Length, Length] | None = None
    """Maximum size of a generated item. By default half of the bin along each axis."""
    item_step: tuple[Step, Step, Step] = (0.0, 0.0, 0.0)
    """The steps in which rs draws sides, from min_item up. With 0 it draws any length."""
    placement_slots: Annotated[int, Meta(ge=1, le=4096)] = 64
    """How many candidates an action chooses among. Where there are more, the lowest are kept."""
    episode_length: Steps = 10**6
    """Items after which an episode is truncated."""


AnyOptions: TypeAlias = PackOptions | ContinuousOptions
