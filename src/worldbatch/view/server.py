"""A viser server that keeps to this machine and prints nothing. Importing this needs viser."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator

import rich
import viser

from worldbatch.util.errors import InputError

HOST = "127.0.0.1"

_silence = threading.RLock()


class Server(viser.ViserServer):
    """Listens on a port of the loopback address, or on any free one if `port` is 0.

    Raises:
        InputError: the port cannot be had.
    """

    def __init__(self, port: int = 0) -> None:
        _check_port(port)
        self._process = os.getpid()
        with _quietly():
            super().__init__(host=HOST, port=port, label="worldbatch", verbose=False)
        if port not in (0, self.get_port()):  # it was taken meanwhile, and viser moved on
            self.stop()
            raise _refusal(port, "it is in use")

    def stop(self) -> None:
        if os.getpid() == self._process:  # a forked child has none of its threads
            with _quietly():
                super().stop()

    def request_share_url(self, verbose: bool = True) -> None:
        """Open no public tunnel, which viser would do for any page that asks."""


def _check_port(port: int) -> None:
    if not isinstance(port, int) or not 0 <= port < 2**16:
        raise InputError(f"port is {port!r}; expected a whole number from 0 to 65535")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise _refusal(port, os.strerror(error.errno or 0).lower()) from None


def _refusal(port: int, cause: str) -> InputError:
    return InputError(f"cannot serve on port {port}: {cause}; choose another, or 0 for a free one")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Viser announces its start and its end on rich's console, even if it is not verbose."""
    with _silence:
        console = rich.get_console()
        was_quiet = console.quiet
        console.quiet = True
        try:
            yield
        finally:
            console.quiet = was_quiet
