"""Where items come from: a generator, or sequences that were given."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.boxes import ORIENTATIONS
from worldbatch.pack.options import (
    MAX_LENGTH,
    MAX_SIDE,
    MIN_LENGTH,
    AnyOptions,
    Cells,
    PackOptions,
)
from worldbatch.pack.stages.item_queue import MAX_BLOCK_SIDE, can_be_cut, max_pieces
from worldbatch.pack.tables import ITEM_COLUMNS, ITEM_WIDTHS, ItemColumn, SourceKind
from worldbatch.util import machine
from worldbatch.util.errors import InputError, OutOfMemory
from worldbatch.util.files import expanded

# [sequences, length, 4 or 5]: sizes, the sum of the sides that may be vertical, and any density.
# Zeros pad the end.
Sequences: TypeAlias = NDArray[Any]

GENERATORS = {
    "rs": SourceKind.RS,
    "cut1": SourceKind.CUT1,
    "cut2": SourceKind.CUT2,
    "mixed": SourceKind.MIXED,
}
NO_SEQUENCES: Sequences = np.zeros((0, 0, ITEM_COLUMNS), np.int16)
DENSITY = ITEM_COLUMNS  # the column of given sequences
MIN_DENSITY = 1e-15
MAX_DENSITY = 1e15

_SIDES = ("length", "width", "height")
_VERTICAL = ItemColumn.ORIENTATIONS  # the column that `orientation_bits` converts for the model
_ANY_SIDE = 0b111
_ROUNDING = 1e-9  # of a sum of volumes


@dataclass(frozen=True)
class ItemSource:
    """The items of an env, checked against its bin. Lengths are in cells.

    Attributes:
        min_size: The least side along each axis, and `max_size` the greatest.
        step: Along each axis, every side is `min_size` plus a multiple of this.
        block: What is cut up: all bins, in a rectangle that is as square as can be.
        max_pieces: The most items that a cut can give.
    """

    kind: SourceKind
    min_size: Sequence[int]
    max_size: Sequence[int]
    sequences: Sequences
    step: Sequence[int] = (1, 1, 1)
    block: Sequence[int] = (0, 0, 0)
    max_pieces: int = 0

    @classmethod
    def of(cls, options: PackOptions) -> Self:
        if not is_generator(options.items):
            return cls.listed(given_sequences(options), options.bin)
        check_range(options.min_item, options.max_item, options.bin)
        source = cls.uniform(options.min_item, options.max_item, options.item_step, options.bin)
        return source if options.items == "rs" else source._cut_up(options)

    @classmethod
    def listed(cls, sequences: Sequences, bin: Sequence[int]) -> Self:
        sizes = sizes_of(sequences[is_item(sequences)]).astype(np.int64)
        # An item that no bin can hold only ends its episode, so it sets no scale.
        sizes = sizes[(np.sort(sizes) <= np.sort(bin)).all(axis=1)]
        least, most, step = (
            each.reduce(sizes).tolist() for each in (np.minimum, np.maximum, np.gcd)
        )
        return cls(SourceKind.LISTED, least, most, sequences, step)

    @classmethod
    def uniform(
        cls, least: Sequence[int], most: Sequence[int], step: Sequence[int], bin: Sequence[int]
    ) -> Self:
        reach = np.minimum(most, bin) - least
        return cls(
            SourceKind.RS, least, (least + reach - reach % step).tolist(), NO_SEQUENCES, step
        )

    def _cut_up(self, options: PackOptions) -> Self:
        if max(self.step) > 1:
            raise InputError(f"item_step={options.item_step} needs items='rs'")
        block = _side_by_side(options.bin, options.bins)
        if max(block) > MAX_BLOCK_SIDE:
            raise InputError(f"bins={options.bins} of bin={options.bin} are too long to be cut up")
        pieces = 1
        for name, side, low, high in zip(_SIDES, block, self.min_size, self.max_size, strict=True):
            if not can_be_cut(side, low, high):
                raise InputError(
                    f"items={options.items!r}: a {name} of {side} cannot be cut into sides of "
                    f"{low} to {high}; change bin, min_item or max_item"
                )
            pieces *= max_pieces(side, low, high)
        return replace(self, kind=GENERATORS[options.items], block=block, max_pieces=pieces)

    def most_boxes(self, capacity: int) -> int:
        """Bound the items that fill a volume. RS could exceed this, but practically never does."""
        if self.kind == SourceKind.LISTED:
            volumes = sizes_of(self.sequences).prod(axis=2, dtype=float).cumsum(axis=1)
            fitting = is_item(self.sequences) & (volumes <= capacity * (1 + _ROUNDING))
            return int(fitting.sum(axis=1).max())
        mean_volume = math.prod(np.add(self.min_size, self.max_size) / 2)
        likely = max(math.ceil(4 * capacity / mean_volume) + 64, self.max_pieces)
        return min(likely, capacity // math.prod(self.min_size))


def check_range(least: Sequence[float], most: Sequence[float], bin: Sequence[float]) -> None:
    for name, limit in ("max_item", most), ("bin", bin):
        if np.greater(least, limit).any():
            raise InputError(f"min_item={least} is larger than {name}={limit} along some side")


def given_sequences(options: AnyOptions) -> Sequences:
    """Return the sequences that the options give, with their densities if those count."""
    in_cells = isinstance(options, PackOptions)
    sequences = load_sequences(options.items, in_cells=in_cells)[: options.max_sequences]
    _check_first_items(sequences, options)
    if options.stability != "stack" or options.densities is False:
        return sequences[..., :ITEM_COLUMNS].astype(np.int16 if in_cells else float, copy=False)
    if options.densities and not has_densities(sequences):
        raise InputError(
            "densities=True, but the items have none; whole numbers count as densities only in a "
            "fifth column, after a fourth of zeros"
        )
    return sequences


def has_densities(sequences: Sequences) -> bool:
    return bool(sequences.shape[2] > DENSITY)


def sizes_of(items: NDArray[Any]) -> NDArray[Any]:
    """Return the length, width and height of `items [..., columns]`."""
    return items[..., : ItemColumn.ORIENTATIONS]


def is_item(items: NDArray[Any]) -> NDArray[np.bool_]:
    """Tell the items of `items [..., columns]` from the zeros that pad a sequence."""
    return items[..., ItemColumn.LENGTH] > 0


def is_generator(items: Any) -> bool:
    return isinstance(items, str) and items in GENERATORS


def load_sequences(items: Any, *, in_cells: bool = True) -> Sequences:
    """Return the sequences of a file, an array or nested lists, checked and padded."""
    if not isinstance(items, str | os.PathLike):
        return _checked(items, "items", in_cells)
    return _checked(read_items(items), os.fspath(items), in_cells)


def read_items(path: str | os.PathLike[str]) -> Any:
    """Return the sequences of the file that the option `items` names, in any unit."""
    if not os.path.exists(expanded(path)):  # noqa: PTH110  (never raises)
        names = ", ".join(GENERATORS)
        raise InputError(f"items={os.fspath(path)!r} is neither a file nor one of {names}")
    # The readers take 0.1 s to import, which a generator need not spend.
    from worldbatch.pack.formats.item_files import read_sequences

    return read_sequences(path)


def orientation_bits(vertical: NDArray[Any]) -> NDArray[np.int16]:
    """Turn sums of the sides that may be vertical into a bit for each allowed orientation."""
    bits = [(vertical >> up & 1) << index for index, (_, _, up) in enumerate(ORIENTATIONS)]
    return np.asarray(sum(bits), np.int16)


def orientation_count(rotation: bool | str) -> int:
    """Return how many of `ORIENTATIONS` the option `rotation` allows."""
    if rotation == "all":
        return len(ORIENTATIONS)
    return 2 if rotation else 1


def _side_by_side(bin: Cells, bins: int) -> Cells:
    across = max(each for each in range(1, math.isqrt(bins) + 1) if bins % each == 0)
    return bin[0] * (bins // across), bin[1] * across, bin[2]


def _checked(given: Any, name: str, in_cells: bool) -> Sequences:
    items = _as_array(given, name)
    if items.ndim != 3 or items.shape[2] not in ITEM_WIDTHS or not items.size:
        raise InputError(f"{name} has the shape {items.shape}, not [sequences, length, 3]")
    if items.dtype.kind not in "iuf":
        raise InputError(f"{name} holds {items.dtype}, not {'whole ' * in_cells}numbers")
    sizes = sizes_of(items)
    present = np.asarray(sizes.any(axis=2))
    vertical, densities = _other_columns(items, present)
    faults = _size_faults(sizes, in_cells) | {
        "the fourth number sums the sides that may be up: 0 to 7": ~np.isin(vertical, range(8)),
        f"a density is from {MIN_DENSITY:g} to {MAX_DENSITY:g}": ~(
            (densities >= np.float64(MIN_DENSITY)) & (densities <= np.float64(MAX_DENSITY))
        ).all(axis=2),
        "it follows zeros, which end a sequence": ~np.logical_and.accumulate(present, axis=1),
    }
    for fault, found in faults.items():
        if (found & present).any():
            sequence, index = np.argwhere(found & present)[0]
            item = items[sequence, index].tolist()
            raise InputError(f"{name}: item {index} of sequence {sequence} is {item}, but {fault}")
    vertical = np.select([~present, vertical == 0], [0, _ANY_SIDE], vertical)
    columns = sizes, vertical[..., None], np.where(present[..., None], densities, 0)
    dtype = np.int16 if in_cells and not densities.size else np.float64
    return np.concatenate(columns, axis=2, dtype=dtype, casting="unsafe")


def _other_columns(items: NDArray[Any], present: NDArray[np.bool_]) -> tuple[Any, NDArray[Any]]:
    """Return the sides that may be vertical, and the densities as a last axis of one or none.

    A fourth and last column that holds fractions is one of densities, as in the files of PCT.
    """
    rest = items[..., _VERTICAL:]
    if not rest.size or (rest.shape[2] == 1 and (rest != np.round(rest))[present].any()):
        return np.zeros_like(present), rest
    return rest[..., 0], rest[..., 1:]


def _size_faults(sizes: NDArray[Any], in_cells: bool) -> dict[str, NDArray[np.bool_]]:
    if in_cells:
        rule = f"whole numbers of cells from 1 to {MAX_SIDE}; pack_continuous takes any others"
        valid = (sizes >= 1) & (sizes <= np.int16(MAX_SIDE)) & (sizes == np.round(sizes))
    else:
        rule = f"from {MIN_LENGTH:g} to {MAX_LENGTH:g}"
        valid = (sizes >= np.float64(MIN_LENGTH)) & (sizes <= np.float64(MAX_LENGTH))
    return {f"sides are {rule}": ~valid.all(axis=2)}


def _as_array(given: Any, name: str) -> NDArray[Any]:
    """Return an array as it is, and pad lists of unequal length."""
    try:
        if not isinstance(given, list | tuple) or not given:
            return np.asarray(given)
        longest = max(map(len, given))
        if 64 * len(given) * longest > machine.free_memory():
            raise OutOfMemory(f"{name}: {len(given)} sequences of up to {longest} items do not fit")
        sequences = [np.asarray(each) for each in given]
        return np.stack([np.pad(each, ((0, longest - len(each)), (0, 0))) for each in sequences])
    except (TypeError, ValueError):
        raise InputError(f"{name} is not a list of sequences of [length, width, height]") from None


def _check_first_items(sequences: Sequences, options: AnyOptions) -> None:
    """An episode must begin with a legal action."""
    first = sequences[:, 0]
    bits = orientation_bits(first[:, _VERTICAL].astype(int))
    fits = np.zeros(len(first), bool)
    for index, axes in enumerate(ORIENTATIONS[: orientation_count(options.rotation)]):
        fits |= (first[:, axes] <= options.bin).all(axis=1) & (bits >> index & 1 > 0)
    if not fits.all():
        sequence = fits.argmin()
        if not first[sequence].any():
            raise InputError(f"items: sequence {sequence} is empty")
        is_sizeable = (first[sequence, :3] <= options.bin).all()
        why = ", by the sides that its fourth column lets be vertical" if is_sizeable else ""
        raise InputError(
            f"items: sequence {sequence} starts with {sizes_of(first[sequence]).tolist()}, which "
            f"does not fit bin={options.bin} with rotation={options.rotation!r}{why}"
        )
