"""A lock that survives a fork, and Ctrl-C."""

import os
import threading
import weakref
from collections.abc import Callable


class ForkSafeLock:
    """Reentrant, and free in a forked child, which lacks the thread that may have held it.

    `with` gets the inner lock's own methods, which are in C. A method in Python could be
    interrupted after it acquires, or before it releases, and leave the lock held.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    @property
    def __enter__(self) -> Callable[[], object]:
        return self._lock.__enter__

    @property
    def __exit__(self) -> Callable[..., None]:
        return self._lock.__exit__


_locks: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _renew_locks() -> None:
    for lock in _locks:
        lock._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
