"""Compiled kernels on disk, one file each, named by a fingerprint."""

import contextlib
import functools
import hashlib
import logging
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import config
from numba.core.caching import NullCache
from numba.core.registry import cpu_target

from worldbatch.jit.fingerprint import Fingerprint
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.jit.numba_internals import dump_compiled, load_compiled
from worldbatch.util.errors import InputError
from worldbatch.util.files import write_files

logger = logging.getLogger("worldbatch")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_UNUSED_SECONDS = 30 * 24 * 3600  # after which a kernel is dropped
_OWN_FILES = f"*-{'[0-9a-f]' * 32}.kernel"


def cache_folder() -> Path:
    return Path(os.environ.get("WORLDBATCH_CACHE") or platformdirs.user_cache_dir("worldbatch"))


@functools.cache
def _toolchain() -> tuple[object, ...]:
    """Return what shapes every kernel: the compiler, its settings, and our code generators."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()
    settings = (WIDTH, config.BOUNDSCHECK, repr(config.OPT))
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    return (*versions, digest, *settings)


@functools.cache
def _say_once(message: str) -> None:
    logger.warning(message)


def path_for(name: str, *facts: object) -> Path:
    """Return the file of a kernel that depends on these facts, and on the toolchain."""
    stem = re.sub(r"\W+", "_", name, flags=re.ASCII)[:40]
    return cache_folder() / f"{stem}-{Fingerprint(facts, _toolchain())}.kernel"


def _checksum(path: Path, payload: bytes) -> bytes:
    """Cover the name too: another kernel's code would run, on tables that it does not fit."""
    return hashlib.sha256(path.name.encode() + payload).digest()


def read(path: Path) -> bytes | None:
    """Return what was kept. A file that is missing or damaged has to be compiled."""
    try:
        content = path.read_bytes()
    except OSError:
        content = b""
    checksum = content[:_CHECKSUM_BYTES]
    payload = content[_CHECKSUM_BYTES:]
    if _checksum(path, payload) == checksum:
        with contextlib.suppress(OSError):  # the folder may be another user's
            os.utime(path)
        return payload
    _say_once("worldbatch is compiling kernels for this machine; later runs reuse them")
    return None


@functools.cache
def _drop_unused(folder: Path) -> None:
    """Runs once in a process, and only in one that compiles."""
    for path in folder.glob(_OWN_FILES):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _UNUSED_SECONDS:
                path.unlink()


def write(path: Path, payload: bytes) -> None:
    try:
        write_files(path.parent, {path.name: _checksum(path, payload) + payload})
    except InputError as error:
        cause = getattr(error.__cause__, "strerror", error)
        _say_once(
            f"cannot keep kernels in {path.parent} ({cause}); "
            "set WORLDBATCH_CACHE to a writable folder"
        )
    else:
        _drop_unused(path.parent)


class KernelCache(NullCache):  # type: ignore[misc]
    """Stands in for a Numba dispatcher's cache."""

    def __init__(self, name: str, fingerprint: Callable[[], Fingerprint]) -> None:
        self._name = name
        self._fingerprint = fingerprint

    def _path(self, signature: Any, codegen: Any) -> Path:
        return path_for(self._name, str(self._fingerprint()), str(signature), codegen.magic_tuple())

    def holds(self, signature: Any) -> bool:
        return os.access(self._path(signature, cpu_target.target_context.codegen()), os.R_OK)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (payload := read(self._path(signature, context.codegen()))) is None:
            return None
        return load_compiled(context, payload)

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # holds addresses that are good in this process only
            return
        write(self._path(signature, result.codegen), dump_compiled(result))
