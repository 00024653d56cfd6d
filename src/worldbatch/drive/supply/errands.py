"""Work that a thread does ahead of time if it can, and that nobody depends on."""

import contextlib
import queue
import threading
from collections.abc import Callable

from worldbatch.util.errors import Error

_IDLE_SECONDS = 1.0  # after which the thread ends, so that an env that is dropped leaves none


class Errands:
    """Runs functions in order on a thread that exists while there are any.

    One may be late, or lost in a fork, or fail without a word. So whoever needs its result must
    be ready to do the work.
    """

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._waiting: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()

    def add(self, errand: Callable[[], object]) -> None:
        if not (self._thread and self._thread.is_alive()):
            self._waiting = queue.SimpleQueue()
            self._thread = threading.Thread(
                target=_run, args=(self._waiting,), name="worldbatch-scenes", daemon=True
            )
            self._thread.start()
        self._waiting.put(errand)

    def close(self) -> None:
        if self._thread and self._thread.is_alive():
            with contextlib.suppress(queue.Empty):
                while True:
                    self._waiting.get_nowait()
            self._waiting.put(None)
            self._thread.join()


def _run(waiting: queue.SimpleQueue[Callable[[], object] | None]) -> None:
    with contextlib.suppress(queue.Empty):
        while errand := waiting.get(timeout=_IDLE_SECONDS):
            with contextlib.suppress(Error):
                errand()
            del errand
