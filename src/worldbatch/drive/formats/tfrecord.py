"""TFRecord files: a run of payloads, each with its length and two checksums.

A gzipped shard is slower to read, as it must be inflated to be listed.
"""

import gzip
import io
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import google_crc32c
import numpy as np

from worldbatch.drive.formats import files
from worldbatch.drive.scene.fields import check_limit
from worldbatch.util.errors import InputError

MAX_RECORD_BYTES = 64 * 2**20  # a Waymo scene takes about one, and several with its lidar
MAX_RECORDS = 100_000  # in one file
MAX_INFLATION = 100  # of a gzipped shard that is larger than `files.MAX_FILE_BYTES`

_MAX_DAMAGED_HEADERS = 16
_HEADER = struct.Struct("<QI")  # the payload's length, and the checksum of that
_FOOTER = struct.Struct("<I")  # the payload's checksum
_SEARCH_BYTES = 2**20
# How Waymo's payloads start: with the times 0 and 0.1 s, or with the name of a feature. This tells
# a shard whose first header is damaged.
_WAYMO_PAYLOAD = re.compile(
    rb"\t\0{8}\t.{6}\xb9\x3f|\n.{1,4}\n.{1,4}\n.(state|roadgraph_samples|traffic_light_state)/",
    re.DOTALL,
)


class Span(NamedTuple):
    offset: int  # of the payload in the file's content
    size: int
    problem: str | None = None


def recognises(head: bytes) -> bool:
    if b"brain.Event" in head[:64]:  # TensorBoard's logs are TFRecords too
        return False
    return _size_in(head[: _HEADER.size]) is not None or bool(
        _WAYMO_PAYLOAD.match(head, _HEADER.size)
    )


def list_spans(path: Path) -> list[Span]:
    """Return where the payloads lie. Each damaged stretch is one span with a problem."""
    spans: list[Span] = []
    try:
        with files.open_content(path) as file:
            most = path.stat().st_size
            if isinstance(file, gzip.GzipFile):
                most = max(files.MAX_FILE_BYTES, MAX_INFLATION * most)
            for span in _walk(file, most):
                check_limit("records in the file", len(spans) + 1, MAX_RECORDS)
                spans.append(span)
    except InputError as error:
        spans.append(Span(0, 0, str(error)))
    return spans or [Span(0, 0, "is empty")]


def read_payload(path: Path, offset: int, size: int) -> bytes:
    check_limit("bytes in the record", size, MAX_RECORD_BYTES)
    payload, footer = files.read_parts(path, offset, size, _FOOTER.size)
    if len(footer) < _FOOTER.size:
        raise InputError("is cut short")
    if _masked_crc(payload) != _FOOTER.unpack(footer)[0]:
        raise InputError("is damaged: the payload does not match its checksum")
    return payload


def foreign(what: str) -> files.ForeignFileError:
    """Return the error for a payload that is sound, but is something else than a scene."""
    return files.ForeignFileError(
        f"is not a scene: it is {what}; use the folder scenario/ or tf_example/ of the Waymo Open "
        "Motion Dataset"
    )


def _walk(file: io.BufferedIOBase, most: int) -> Iterator[Span]:
    """Step from header to header, in content of at most `most` bytes."""
    offset = damaged = 0
    while header := file.read(_HEADER.size):
        if len(header) < _HEADER.size:
            raise InputError("is cut short in its header")
        if (size := _size_in(header)) is None:
            yield Span(offset, 0, f"has a damaged header, at byte {offset}")
            damaged += 1
            found = _next_header(file, offset, header) if damaged < _MAX_DAMAGED_HEADERS else None
            if found is None:
                return
            offset = file.seek(found)
            continue
        start = offset + _HEADER.size
        offset = start + size + _FOOTER.size
        if isinstance(file, gzip.GzipFile):
            check_limit("bytes after decompression", offset, most)
        if offset > most or file.seek(offset) < offset:
            raise InputError(f"is cut short: the file ends within its {size:,} bytes")
        yield Span(start, size)


def _next_header(file: io.BufferedIOBase, offset: int, header: bytes) -> int | None:
    """Return the offset of the first sound header within a record's length of a damaged one."""
    window = header
    for _ in range(MAX_RECORD_BYTES // _SEARCH_BYTES + 1):
        kept = window[1 - _HEADER.size :]
        offset += len(window) - len(kept)
        if not (more := file.read(_SEARCH_BYTES)):
            break
        window = kept + more
        # The length that a header would state, if it started at each byte.
        sizes = np.ndarray(len(window) - _HEADER.size + 1, "<u8", window, strides=(1,))
        for start in np.flatnonzero((sizes > 0) & (sizes <= MAX_RECORD_BYTES)).tolist():
            if _size_in(window[start : start + _HEADER.size]) is not None:
                return offset + start
    return None


def _size_in(header: bytes) -> int | None:
    """Return the payload's length, if this is a sound header."""
    if len(header) < _HEADER.size:
        return None
    size, checksum = _HEADER.unpack(header)
    return int(size) if _masked_crc(header[:8]) == checksum else None


def _masked_crc(content: bytes) -> int:
    """Return TFRecord's masked CRC32C."""
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
