"""Reads sequences of items from files. Nothing in a file is ever run."""

import contextlib
import io
import math
import os
import pickle
import pickletools
import re
import zipfile
from collections.abc import Iterator, Sized
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from worldbatch.pack.formats import read_orders
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded

MAX_ITEMS = 10**7  # with each sequence padded to the longest
MAX_PICKLE_BYTES = 16 * 10**6  # bytes

_TORCH_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)[2:-1]
_TORCH_PREFACE = 3  # pickles that come first in its format before 1.6
_PLAIN_CODE = re.compile(
    r"PROTO|FRAME|STOP|MARK|EMPTY_(LIST|TUPLE)|APPENDS?|TUPLE\d?|BININT\d?|LONG1|BINFLOAT"
    r"|MEMOIZE|(LONG_)?BIN(PUT|GET)"
)
_PLAIN_CODES = {code.name for code in pickletools.opcodes if _PLAIN_CODE.fullmatch(code.name)}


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
    if dtype.kind not in "iuf" or len(shape) != 3 or shape[2] not in (3, 4):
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
        sequences = _unpickled(content[stream.tell() :])
    if not _is_list(sequences) or not all(map(_is_list, sequences)):
        raise InputError("it is not a list of sequences")
    _check_lengths(sequences)
    if not all(_is_item(item) for items in sequences for item in items):
        raise InputError("it is not a list of sequences of [length, width, height]")
    return [each[:-1] for each in sequences] if _has_end_markers(sequences) else list(sequences)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise InputError("only plain lists of numbers are read")


def _unpickled(content: bytes) -> Any:
    """Refuse all but lists and numbers, and a memo that is larger than the file could need."""
    for code, argument, position in pickletools.genops(content):
        if code.name not in _PLAIN_CODES:
            found = f"{argument or code.name!r:.60}"
            raise InputError(f"it holds {found}, but only plain lists of numbers are read")
        if code.name == "LONG_BINPUT" and (argument or 0) > (position or 0):
            raise InputError(f"it is damaged at byte {position} of its lists")
    return _PlainUnpickler(io.BytesIO(content)).load()


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _is_item(item: Any) -> bool:
    if not _is_list(item) or len(item) not in (3, 4):
        return False
    return all(not _is_list(side) and abs(side) < 2**63 for side in item)


def _has_end_markers(sequences: list[Any]) -> bool:
    """Tell whether each sequence ends in the block that it was cut from, as Zhao et al.'s do."""
    return all(
        len(items) > 2
        and items[-1] == sequences[0][-1]
        and math.prod(items[-1]) == sum(map(math.prod, items[:-1]))
        for items in sequences
    )


def _read_orders(path: Path) -> list[Any]:
    """Read each order of a spreadsheet, a BED-BPP file or a thpack file as one sequence."""
    orders = read_orders(path)
    _check_lengths([order.boxes for order in orders])
    return [
        [
            (*box.size, sum(flag << side for side, flag in enumerate(box.vertical)))
            for box in order.boxes
        ]
        for order in orders
    ]
