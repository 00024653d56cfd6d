"""Reads a run of little-endian 32-bit numbers, and never beyond its end."""

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.scene.fields import check_limit
from worldbatch.util.errors import InputError


class BinaryReader:
    """A cursor in a file. Each call takes the name of the field, for the error."""

    def __init__(self, content: bytes) -> None:
        self._integers = np.frombuffer(content, "<i4", count=len(content) // 4)
        self._size = len(content)
        self.position = 0

    @property
    def bytes_left(self) -> int:
        return self._size - 4 * self.position

    def integers(self, field: str, count: int) -> NDArray[np.int32]:
        if 4 * count > self.bytes_left:
            raise InputError(f"is cut short in {field}")
        self.position += count
        return self._integers[self.position - count : self.position]

    def floats(self, field: str, count: int) -> NDArray[np.float32]:
        return self.integers(field, count).view("<f4")

    def integer(self, field: str) -> int:
        return int(self.integers(field, 1)[0])

    def count(self, field: str, limit: int) -> int:
        if (count := self.integer(field)) < 0:
            raise InputError(f"{field} is {count}; a count cannot be negative")
        check_limit(field, count, limit)
        return count

    def listed(self, field: str, limit: int) -> NDArray[np.int32]:
        """Return whole numbers that follow their count."""
        return self.integers(field, self.count(f"the length of {field}", limit))

    def text(self, field: str, size: int) -> str:
        return self.integers(field, size // 4).tobytes().split(b"\0")[0].decode(errors="replace")

    def finish(self) -> None:
        if self.bytes_left:
            raise InputError(f"has {self.bytes_left:,} bytes after its last field")
