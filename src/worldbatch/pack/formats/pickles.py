"""Reads a pickle of nested lists of numbers, and refuses all else. Nothing in it is ever run.

NumPy's arrays and scalars may stand among the lists. The names by which NumPy pickles them lead to
stand-ins here, which only decode numbers.
"""

import io
import math
import pickle
import pickletools
import re
from typing import Any

import numpy as np

from worldbatch.util.errors import InputError

MAX_OPCODES = 16 * 10**6  # each can make an object, so this bounds the memory
MAX_ARRAY_NUMBERS = 8 * 10**6

_PLAIN_CODE = re.compile(
    r"PROTO|FRAME|STOP|MARK|EMPTY_(LIST|TUPLE)|APPENDS?|TUPLE\d?|BININT\d?|LONG1|BINFLOAT"
    r"|MEMOIZE|(LONG_)?BIN(PUT|GET)|GLOBAL|REDUCE|BUILD|BINUNICODE|NONE|NEW(TRUE|FALSE)"
)
_PLAIN_CODES = {code.name for code in pickletools.opcodes if _PLAIN_CODE.fullmatch(code.name)}
_NUMBER_TYPE = re.compile(r"[iu][1248]|f[248]")
_ONLY_PLAIN = "but only plain lists of numbers are read"


def unpickle_numbers(content: bytes) -> Any:
    """Return what a pickle holds, with arrays as lists. A damaged one may raise anything."""
    for count, (code, argument, position) in enumerate(pickletools.genops(content)):
        if code.name not in _PLAIN_CODES:
            raise InputError(f"it holds {argument or code.name!r:.60}, {_ONLY_PLAIN}")
        if code.name == "LONG_BINPUT" and (argument or 0) > (position or 0):
            raise InputError(f"it is damaged at byte {position} of its lists")
        if count == MAX_OPCODES:
            raise InputError("its lists have too many parts; save them as .npy")
    return _Unpickler(io.BytesIO(content)).load()


class _NumberType:
    """Stands in for `numpy.dtype`."""

    def __init__(self, code: str, *_: object) -> None:
        if not _NUMBER_TYPE.fullmatch(code):
            raise InputError(f"it holds an array of {code!r:.60}, {_ONLY_PLAIN}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, byte_order, *_ = state
        self.dtype = self.dtype.newbyteorder(byte_order)

    def decode(self, text: str, count: int) -> Any:
        if len(text) != count * self.dtype.itemsize:
            raise InputError("it is damaged: an array's size does not match its shape")
        return np.frombuffer(text.encode("latin1"), self.dtype)


class _Array(list[Any]):
    """Stands in for `numpy.ndarray`."""

    def __init__(self, reader: "_Unpickler") -> None:
        self._reader = reader

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, is_fortran, text = state
        if not 1 <= len(shape) <= 3 or min(shape) < 1 or shape[-1] < 3:
            raise InputError("it holds an array that is no item, nor sequences of items")
        count = math.prod(map(int, shape))
        self._reader.array_numbers += count
        if self._reader.array_numbers > MAX_ARRAY_NUMBERS:
            raise InputError("its arrays have too many numbers; save them as .npy")
        self[:] = kind.decode(text, count).reshape(shape, order="F" if is_fortran else "C").tolist()


class _Unpickler(pickle.Unpickler):
    array_numbers = 0

    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            "_codecs.encode": lambda text, _: text,  # how protocol 2 writes bytes
            "numpy.dtype": _NumberType,
            "numpy.ndarray": None,
            "numpy.core.multiarray._reconstruct": lambda *_: _Array(self),
            "numpy.core.multiarray.scalar": lambda kind, text: kind.decode(text, 1).item(),
        }
        path = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if path not in stand_ins:
            raise InputError(f"it holds {path!r:.60}, {_ONLY_PLAIN}")
        return stand_ins[path]
