"""A file's content, gzipped or not, and the error for a file that is no scene."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from worldbatch.util.errors import InputError

MAX_FILE_BYTES = 256 * 2**20  # after decompression; a Waymo scene takes a few megabytes

_HEAD_BYTES = 4096
_ORDINARY_BYTES = 16 * 2**20  # a longer file is measured before it is held

# The gzipped file that was last read in part, by its path, size and time of change.
_paused: dict[tuple[Path, int, int], gzip.GzipFile] = {}


class ForeignFileError(InputError):
    """A file is sound but holds no scene. Within a folder such a file is skipped."""


@contextmanager
def open_content(path: Path) -> Iterator[io.BufferedIOBase]:
    """Open a file, through gzip if it starts like that. Failures become `InputError`."""
    with _readable(), path.open("rb") as file:
        if is_gzipped(file):
            with gzip.GzipFile(fileobj=file) as inflated:
                yield inflated
        else:
            yield file


def is_gzipped(file: io.BufferedReader) -> bool:
    return file.peek(3).startswith(b"\x1f\x8b\x08")


def read_head(path: Path) -> bytes:
    """Return enough of a file's content to tell its format, or what can be read of that."""
    head = b""
    with suppress(InputError), open_content(path) as file:  # a reader will report the failure
        while more := file.read1(_HEAD_BYTES - len(head)):
            head += more
    return head


def read_bytes(path: Path) -> bytes:
    """Return all of a file's content."""
    with open_content(path) as file:
        content = file.read(min(_ORDINARY_BYTES, MAX_FILE_BYTES))
        if not file.read(1):
            return content
        file.seek(MAX_FILE_BYTES)
        if file.read(1):
            raise InputError(f"holds more than the limit of {MAX_FILE_BYTES / 2**20:g} MiB")
        file.seek(0)
        return file.read(MAX_FILE_BYTES)


def read_parts(path: Path, offset: int, *sizes: int) -> list[bytes]:
    """Return successive parts of a file's content, which are short where it ends.

    Gzip can only be read from the start, so a call goes on where the last one paused. Otherwise
    the records of a shard would take quadratic time.
    """
    with _readable(), path.open("rb") as file:
        if not is_gzipped(file):
            file.seek(offset)
            return [file.read(size) for size in sizes]
        status = path.stat()
        key = path.absolute(), status.st_size, status.st_mtime_ns
        inflated = _paused.pop(key, None) or gzip.GzipFile(fileobj=_Bookmark(key[0]), mode="rb")
        inflated.seek(offset)
        parts = [inflated.read(size) for size in sizes]
    _paused.clear()
    _paused[key] = inflated
    return parts


class _Bookmark:
    """Reads a file without keeping it open, so it needs no closing and survives a fork."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def seek(self, offset: int, /) -> None:
        self._offset = offset

    def read(self, size: int, /) -> bytes:
        with self._path.open("rb", buffering=0) as file:
            file.seek(self._offset)
            part = file.read(size)
        self._offset += len(part)
        return part


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None


def stem(path: Path) -> str:
    """Return a file's name without the endings of its format."""
    return (
        re.sub(r"(?i)(\.(json|bin|parquet|tfrecords?|xodr))?(\.gz)?$", "", path.name) or path.name
    )
