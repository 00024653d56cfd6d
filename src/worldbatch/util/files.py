"""Paths as users write them, and atomic writes: an output appears whole or not at all."""

import contextlib
import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, Self

from worldbatch.util.errors import InputError


def expanded(path: str | os.PathLike[str]) -> Path:
    """Put the home folder for `~`. `Path.expanduser` would raise for a name such as `~draft`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


_SCRATCH_PREFIX = ".worldbatch-"
_STDOUT = 1
_STDERR = 2


@contextlib.contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the block's `OSError`, such as a full disk, into an `InputError` that names `path`."""
    try:
        yield
    except BrokenPipeError:  # the reader has seen enough, which is no fault of the path
        raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"cannot write to {os.fspath(path)}: {cause}") from error


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Write a file atomically."""
    with AtomicFile(path) as draft:
        draft.write(content)


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write files that belong together. None is replaced until all are on the disk."""
    make_folder(folder)
    with contextlib.ExitStack() as drafts:
        for name, content in contents.items():
            drafts.enter_context(AtomicFile(folder / name)).write(content)


def write_folder(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Create a folder of files atomically. Only an empty folder gives way to it."""
    make_folder(folder.parent)
    with writing(folder), _scratch_folder(folder.parent) as scratch:
        draft = Path(scratch, folder.name)
        draft.mkdir()
        for name, content in contents.items():
            (draft / name).write_bytes(content)
            _fsync(draft / name)
        if folder.exists():
            folder.rmdir()  # Windows renames nothing onto a folder
        draft.rename(folder)


def make_folder(folder: Path) -> None:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)


def remove_drafts(folder: Path) -> None:
    """Delete the drafts that a killed process left. The caller holds the folder's lock."""
    for scratch in list(folder.glob(f"{_SCRATCH_PREFIX}*")):
        shutil.rmtree(scratch, ignore_errors=True)


class AtomicFile:
    """A file that takes its name when its `with` block ends without an error, or at `finish`.

    Fill it with `write`, or let a library write to `path` inside `writing(draft.target)`. The
    folder of `path` is the draft's own, and may hold intermediate files.

    A symlink is written through, and a file that is replaced keeps its permissions and owner. A
    pipe, a device or this process's standard output is sent the content once it is whole.

    Raises:
        InputError: the file cannot be written, or has none of the suffixes, if any are given.
    """

    def __init__(self, path: str | os.PathLike[str], suffixes: Collection[str] = ()) -> None:
        self.target = expanded(path).absolute()
        if "\0" in str(self.target):
            raise InputError(f"cannot write to {self.target}: a path cannot hold a null byte")
        if suffixes and self.target.suffix.lower() not in suffixes:
            raise InputError(f"{self.target}: the name must end in one of {', '.join(suffixes)}")
        with writing(self.target), contextlib.ExitStack() as stack:
            self._stream = _open_stream(self.target)
            self._real = Path(os.path.realpath(self.target))
            if self._stream is None:
                _check_replaceable(self._real)
                scratch = _scratch_folder(self._real.parent)  # a rename stays on one file system
            else:
                stack.enter_context(self._stream)
                scratch = _scratch_folder(None)
            self.path = Path(stack.enter_context(scratch), self.target.name)
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.finish()
        else:
            self.discard()

    def write(self, content: bytes) -> None:
        """Set the whole content."""
        with writing(self.target):
            self.path.write_bytes(content)
            _fsync(self.path)

    def finish(self, content: bytes | None = None) -> None:
        """Move the file into place, with this content unless it has been written."""
        with writing(self.target), self._resources:
            if content is not None:
                self.write(content)
            if self._stream is None:
                _fsync(self.path)
                _copy_permissions(self._real, self.path)
                self.path.replace(self._real)
            else:
                with self.path.open("rb") as file:
                    shutil.copyfileobj(file, self._stream)

    def discard(self) -> None:
        self._resources.close()


def _scratch_folder(parent: Path | None) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(
        prefix=_SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True
    )


def _open_stream(target: Path) -> BinaryIO | None:
    """Open a target that must not be replaced by a rename. Return None for any other."""
    try:
        status = target.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise InputError(f"{target} is a folder")
    # With `>> log`, /dev/stdout is a regular file, whose earlier content must stay.
    for descriptor, text in (_STDOUT, sys.stdout), (_STDERR, sys.stderr):
        if _is_open_as(descriptor, status):
            text.flush()
            return os.fdopen(os.dup(descriptor), "wb")
    if stat.S_ISREG(status.st_mode):
        return None
    if not stat.S_ISFIFO(status.st_mode) or sys.platform == "win32":
        return target.open("wb")
    try:
        descriptor = os.open(target, os.O_WRONLY | os.O_NONBLOCK)  # else it waits for a reader
    except OSError as error:
        if error.errno == errno.ENXIO:
            raise InputError(f"{target} is a device or pipe that nothing reads") from None
        raise
    os.set_blocking(descriptor, True)
    return os.fdopen(descriptor, "wb")


def _is_open_as(descriptor: int, status: os.stat_result) -> bool:
    try:
        # Windows gives every device and pipe the inode 0.
        return status.st_ino != 0 and os.path.samestat(os.fstat(descriptor), status)
    except OSError:  # it is closed
        return False


def _check_replaceable(file: Path) -> None:
    """Refuse a read-only file, which a rename would replace all the same."""
    if file.exists() and not os.access(file, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def _fsync(file: Path) -> None:
    with file.open("r+b") as opened:
        os.fsync(opened.fileno())


def _copy_permissions(old: Path, new: Path) -> None:
    # There may be no old file, and some file systems have neither modes nor owners.
    with contextlib.suppress(OSError):
        status = old.stat()
        new.chmod(stat.S_IMODE(status.st_mode))
        if sys.platform != "win32":
            os.chown(new, -1, status.st_gid)  # which any member of the group may do
            os.chown(new, status.st_uid, -1)
