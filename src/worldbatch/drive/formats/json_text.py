"""Decodes JSON into typed structures, within a limit on how many values it holds."""

import codecs
import json
from typing import Annotated, TypeVar

import msgspec
import numpy as np

from worldbatch.drive.scene.fields import Floats, check_limit
from worldbatch.util.errors import InputError

MAX_VALUES = 5_000_000  # a Waymo scene has some 200,000

Id = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Document = TypeVar("_Document")


# A scene holds some 30,000 points, which the garbage collector need not track.
class Point(msgspec.Struct, gc=False):
    x: float
    y: float
    z: float | None = None


class SchemaError(InputError):
    """JSON does not have the fields or the types that were expected."""


def decode(content: bytes, kind: type[_Document]) -> _Document:
    """Return the document in UTF-8 content.

    The bare NaN that Python writes is not JSON, and only the standard library reads it. It is
    harmless in an invalid entry, and is otherwise reported with its field.
    """
    if len(content) > MAX_VALUES:
        check_limit("JSON values", sum(map(content.count, (b",", b"[", b"{"))), MAX_VALUES)
    try:
        try:
            return msgspec.json.decode(content, type=kind, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            return msgspec.convert(json.loads(content), kind, strict=False)
    except msgspec.ValidationError as error:
        raise SchemaError(str(error)) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"is cut short or is not JSON: {error}") from None


def as_utf8(content: bytes) -> bytes:
    """Return text as UTF-8 with no byte order mark. Windows' tools write one, and UTF-16 too."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8)


def to_array(points: list[Point]) -> Floats:
    """Return [points, 3], with NaN for a missing z. Flat lists convert faster than triples."""
    array = np.empty((len(points), 3))
    array[:, 0] = [point.x for point in points]
    array[:, 1] = [point.y for point in points]
    array[:, 2] = [np.nan if point.z is None else point.z for point in points]
    return array
