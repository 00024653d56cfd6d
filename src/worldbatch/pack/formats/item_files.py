"""Reads sequences of items from files. Nothing in a file is ever run."""

import contextlib
import io
import math
import os
import pickle
import pickletools
import zipfile
from collections.abc import Iterator, Sized
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.boxes import Box
from worldbatch.pack.formats import read_orders
from worldbatch.pack.formats.pickles import unpickle_numbers
from worldbatch.pack.tables import ITEM_WIDTHS
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded

MAX_ITEMS = 10**7  # with each sequence padded to the longest
MAX_PICKLE_BYTES = 64 * 10**6  # a test set of PCT, with 450,000 items, takes 20 MB as lists

_TORCH_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)[2:-1]
_TORCH_PREFACE = 3  # pickles that come first in its format before 1.6


def read_sequences(path: str | os.PathLike[str]) -> Any:
    """Return a file's sequences, as an array or as lists. Their numbers are not checked."""
    path = expanded(path)
    readers = {".npy": _read_numpy, ".npz": _read_numpy, ".pt": _read_torch, ".pth": _read_torch}
    if path.suffix.lower() not in readers:
        return _read_orders(path)
    try:
        with path.open("rb") as file:
            return readers[path.suffix.lower()](file)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@contextlib.contextmanager
def _damage() -> Iterator[None]:
    """On a damaged file, the readers of NumPy, zip and pickle raise almost anything."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"it is damaged, or holds no items: {str(error)!r:.200}") from None


def _check_count(count: int) -> None:
    if count > MAX_ITEMS:
        raise InputError(f"a file can hold up to {MAX_ITEMS:,} items, padding included")


def _check_lengths(sequences: list[Sized]) -> None:
    _check_count(len(sequences) * max(map(len, sequences), default=0))


def _read_numpy(file: IO[bytes]) -> NDArray[Any]:
    with _damage():
        if not zipfile.is_zipfile(file):
            return _read_array(file)
        archive = zipfile.ZipFile(file)
        names = archive.namelist()
        if "items.npy" not in names and len(names) != 1:
            raise InputError(f"expected an array named items, but it holds {names!r:.200}")
        return _read_array(archive.open("items.npy" if "items.npy" in names else names[0]))


def _read_array(file: IO[bytes]) -> NDArray[Any]:
    """The header is checked first, since NumPy takes whatever memory it asks for."""
    npy = np.lib.format
    file.seek(0)
    is_short = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(file)
    if dtype.kind not in "iuf" or len(shape) != 3 or shape[2] not in ITEM_WIDTHS:
        raise InputError(f"it holds {dtype} {shape}, not numbers [sequences, length, 3]")
    _check_count(math.prod(shape[:2]))
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _read_torch(file: IO[bytes]) -> list[Any]:
    """Read the lists that `torch.save` wrote, in its present format or the one before 1.6."""
    with _damage():
        if zipfile.is_zipfile(file):
            archive = zipfile.ZipFile(file)
            names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            file = archive.open(names[0] if names else "data.pkl")
        file.seek(0)
        content = file.read(MAX_PICKLE_BYTES + 1)
        if len(content) > MAX_PICKLE_BYTES:
            raise InputError(
                f"its lists can take {MAX_PICKLE_BYTES // 10**6} MB; save them as .npy"
            )
        stream = io.BytesIO(content)
        if _TORCH_MAGIC in content[:32]:
            for _ in range(_TORCH_PREFACE):
                for _ in pickletools.genops(stream):  # which skips one pickle, and runs nothing
                    pass
        sequences = unpickle_numbers(content[stream.tell() :])
    if not _is_list(sequences) or not all(map(_is_list, sequences)):
        raise InputError("it is not a list of sequences")
    _check_lengths(sequences)
    if not all(_is_item(item) for items in sequences for item in items):
        raise InputError("it is not a list of sequences of [length, width, height]")
    return [each[:-1] for each in sequences] if _has_end_markers(sequences) else list(sequences)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _is_item(item: Any) -> bool:
    if not _is_list(item) or len(item) not in ITEM_WIDTHS:
        return False
    return all(isinstance(side, int | float) and abs(side) < 2**63 for side in item)


def _has_end_markers(sequences: list[Any]) -> bool:
    """Tell whether each sequence ends in the block that it was cut from, as Zhao et al.'s do."""
    return all(
        len(items) > 2
        and items[-1] == sequences[0][-1]
        and math.prod(items[-1]) == sum(map(math.prod, items[:-1]))
        for items in sequences
    )


def _read_orders(path: Path) -> list[Any]:
    """Read each order of a spreadsheet, a BED-BPP file or a thpack file as one sequence.

    Items have densities if every box has a weight.
    """
    orders = read_orders(path)
    _check_lengths([order.boxes for order in orders])
    is_weighed = all(box.weight for order in orders for box in order.boxes)
    return [[_as_item(box, is_weighed) for box in order.boxes] for order in orders]


def _as_item(box: Box, is_weighed: bool) -> tuple[float, ...]:
    item = *box.size, sum(flag << side for side, flag in enumerate(box.vertical))
    return (*item, (box.weight or 0) / box.volume) if is_weighed else item
