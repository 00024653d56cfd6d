"""Where items come from: a generator, or sequences that were given."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.boxes import ORIENTATIONS
from worldbatch.pack.options import MAX_SIDE, Cells, PackOptions
from worldbatch.pack.stages.item_queue import MAX_BLOCK_SIDE, can_be_cut, max_pieces
from worldbatch.pack.tables import ITEM_COLUMNS, ItemColumn, SourceKind
from worldbatch.util import machine
from worldbatch.util.errors import InputError, OutOfMemory
from worldbatch.util.files import expanded

# [sequences, length, 4]: sizes, and the sum of the sides that may be vertical. Zeros pad the end.
Sequences: TypeAlias = NDArray[np.int16]

GENERATORS = {
    "rs": SourceKind.RS,
    "cut1": SourceKind.CUT1,
    "cut2": SourceKind.CUT2,
    "mixed": SourceKind.MIXED,
}
NO_SEQUENCES: Sequences = np.zeros((0, 0, ITEM_COLUMNS), np.int16)

_SIDES = ("length", "width", "height")
_VERTICAL = ItemColumn.ORIENTATIONS  # the column that `orientation_bits` converts for the model
_ANY_SIDE = 0b111


@dataclass(frozen=True)
class ItemSource:
    """The items of an env, checked against its bin.

    Attributes:
        min_size: The least side along each axis, and `max_size` the greatest.
        block: What is cut up: all bins, in a rectangle that is as square as can be.
        max_pieces: The most items that a cut can give.
    """

    kind: SourceKind
    min_size: Sequence[int]
    max_size: Sequence[int]
    sequences: Sequences
    block: Sequence[int] = (0, 0, 0)
    max_pieces: int = 0

    @classmethod
    def of(cls, options: PackOptions) -> Self:
        if is_generator(options.items):
            return cls._generated(options)
        sequences = load_sequences(options.items)[: options.max_sequences]
        _check_first_items(sequences, options)
        sizes = sizes_of(sequences[is_item(sequences)])
        # An item that no bin can hold only ends its episode, so it sets no scale.
        sizes = sizes[(np.sort(sizes) <= np.sort(options.bin)).all(axis=1)]
        return cls(SourceKind.LISTED, sizes.min(0).tolist(), sizes.max(0).tolist(), sequences)

    @classmethod
    def _generated(cls, options: PackOptions) -> Self:
        min_size = options.min_item
        max_size = np.minimum(options.max_item, options.bin).tolist()
        for name, limit in ("max_item", options.max_item), ("bin", options.bin):
            if np.greater(min_size, limit).any():
                raise InputError(
                    f"min_item={min_size} is larger than {name}={limit} along some side"
                )
        kind = GENERATORS[options.items]
        if kind == SourceKind.RS:
            return cls(kind, min_size, max_size, NO_SEQUENCES)
        block = _side_by_side(options.bin, options.bins)
        if max(block) > MAX_BLOCK_SIDE:
            raise InputError(f"bins={options.bins} of bin={options.bin} are too long to be cut up")
        pieces = 1
        for name, side, low, high in zip(_SIDES, block, min_size, max_size, strict=True):
            if not can_be_cut(side, low, high):
                raise InputError(
                    f"items={options.items!r}: a {name} of {side} cannot be cut into sides of "
                    f"{low} to {high}; change bin, min_item or max_item"
                )
            pieces *= max_pieces(side, low, high)
        return cls(kind, min_size, max_size, NO_SEQUENCES, block, pieces)


def sizes_of(items: NDArray[Any]) -> NDArray[Any]:
    """Return the length, width and height of `items [..., columns]`."""
    return items[..., : ItemColumn.ORIENTATIONS]


def is_item(items: NDArray[Any]) -> NDArray[np.bool_]:
    """Tell the items of `items [..., columns]` from the zeros that pad a sequence."""
    return items[..., ItemColumn.LENGTH] > 0


def is_generator(items: Any) -> bool:
    return isinstance(items, str) and items in GENERATORS


def load_sequences(items: Any) -> Sequences:
    """Return the sequences of a file, an array or nested lists, checked and padded."""
    if not isinstance(items, str | os.PathLike):
        return _checked(items, "items")
    return _checked(read_items(items), os.fspath(items))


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


def _checked(given: Any, name: str) -> Sequences:
    items = _as_array(given, name)
    if items.ndim != 3 or items.shape[2] not in (3, 4) or not items.size:
        raise InputError(f"{name} has the shape {items.shape}, not [sequences, length, 3]")
    if items.dtype.kind not in "iuf":
        raise InputError(f"{name} holds {items.dtype}, not whole numbers")
    sizes = sizes_of(items)
    present = sizes.any(axis=2)
    whole = (sizes >= 1) & (sizes <= np.int16(MAX_SIDE)) & (sizes == np.round(sizes))
    vertical = items[..., _VERTICAL] if items.shape[2] == ITEM_COLUMNS else np.zeros_like(present)
    faults = {
        f"sides are whole numbers of cells from 1 to {MAX_SIDE}": ~whole.all(axis=2),
        "the fourth number sums the sides that may be up: 0 to 7": ~np.isin(vertical, range(8)),
        "it follows zeros, which end a sequence": ~np.logical_and.accumulate(present, axis=1),
    }
    for fault, found in faults.items():
        if (found & present).any():
            sequence, index = np.argwhere(found & present)[0]
            item = items[sequence, index].tolist()
            raise InputError(f"{name}: item {index} of sequence {sequence} is {item}, but {fault}")
    vertical = np.select([~present, vertical == 0], [0, _ANY_SIDE], vertical)
    return np.concatenate([sizes, vertical[..., None]], axis=2, dtype=np.int16, casting="unsafe")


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


def _check_first_items(sequences: Sequences, options: PackOptions) -> None:
    """An episode must begin with a legal action."""
    first = sequences[:, 0]
    bits = orientation_bits(first[:, _VERTICAL])
    fits = np.zeros(len(first), bool)
    for index, axes in enumerate(ORIENTATIONS[: orientation_count(options.rotation)]):
        fits |= (first[:, axes] <= options.bin).all(axis=1) & (bits >> index & 1 > 0)
    if not fits.all():
        sequence = fits.argmin()
        if not first[sequence].any():
            raise InputError(f"items: sequence {sequence} is empty")
        raise InputError(
            f"items: sequence {sequence} starts with {sizes_of(first[sequence]).tolist()}, which "
            f"does not fit bin={options.bin} with rotation={options.rotation!r}"
        )
