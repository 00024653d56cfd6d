"""A file that threads, and forked children, read side by side."""

import os
import sys
import threading
import weakref
from pathlib import Path

from worldbatch.util.errors import InputError


class SharedFile:
    """Open for as long as it lives.

    It is no memory map: that would end the process if the file shrank or its server went away,
    and Python holds the interpreter while it advises one.
    """

    def __init__(self, path: Path, size: int) -> None:
        """Refuse a file that has fewer than `size` bytes."""
        self.path = path
        self._seeking = threading.Lock()
        try:
            self._file = path.open("rb", buffering=0)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        weakref.finalize(self, self._file.close)
        if (found := os.fstat(self._file.fileno()).st_size) < size:
            raise InputError(f"{path} is cut short: it has {found} of {size} bytes")

    def read(self, offset: int, size: int) -> bytes:
        try:
            if sys.platform == "win32":  # which has no `pread`, and no fork to share a position
                with self._seeking:
                    self._file.seek(offset)
                    content = self._file.read(size)
            else:
                content = os.pread(self._file.fileno(), size, offset)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from None
        if len(content) < size:
            raise InputError(f"{self.path} was cut short while it was open")
        return content

    def expect(self, offset: int, size: int) -> None:
        """Have the system fetch a part ahead of its reading, where it can be asked to."""
        if sys.platform == "linux":
            os.posix_fadvise(self._file.fileno(), offset, size, os.POSIX_FADV_WILLNEED)
