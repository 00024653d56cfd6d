"""Decodes JSON into typed structures, within a limit on how many values it holds."""

import codecs
import json
from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec
import numpy as np

from worldbatch.drive.fields import Floats
from worldbatch.drive.limits import check_limit
from worldbatch.util.errors import InputError

MAX_VALUES = 5_000_000  # a Waymo scene has some 200,000

Id = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Document = TypeVar("_Document")


# A scene holds some 30,000 points, which the garbage collector need not track.
class Point(msgspec.Struct, gc=False):
    x: float
    y: float
    z: float | None = None


def decode(
    content: bytes, kind: type[_Document], inspect: Callable[[object], None] = lambda tree: None
) -> _Document:
    """Return the document. If it does not fit `kind`, `inspect` may raise a better error.

    The bare NaN that Python writes is read too. It is harmless in an invalid entry, and is
    otherwise reported with its field.
    """
    if len(content) > MAX_VALUES:
        check_limit("JSON values", sum(map(content.count, (b",", b"[", b"{"))), MAX_VALUES)
    try:
        return msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8), type=kind)
    except (ValueError, RecursionError, msgspec.DecodeError):
        pass
    try:
        tree = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"is cut short or is not JSON: {error}") from None
    inspect(tree)
    try:
        return msgspec.convert(tree, kind, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(str(error)) from None


def as_ascii(content: bytes) -> bytes:
    """Return JSON in any of its encodings in a form in which keys can be searched for."""
    return content.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")


def to_array(points: list[Point]) -> Floats:
    """Return [points, 3], with NaN for a missing z. Flat lists convert faster than triples."""
    array = np.empty((len(points), 3))
    array[:, 0] = [point.x for point in points]
    array[:, 1] = [point.y for point in points]
    array[:, 2] = [np.nan if point.z is None else point.z for point in points]
    return array
