"""Worlds shown in a browser while they are stepped."""

import time
import weakref
from typing import TYPE_CHECKING, Any, Self

from worldbatch.core.env import BatchEnv
from worldbatch.util.errors import Error, InputError
from worldbatch.util.locks import ForkSafeLock
from worldbatch.view.files import checked_fps, require_browser
from worldbatch.view.frames import Frames

if TYPE_CHECKING:
    from worldbatch.view.browser import BrowserScene

_POLL = 0.05  # seconds between looks at the page's controls


class Viewer:
    """A page on this machine's loopback address, in which the user picks a row and can pause.

        with Viewer(env) as viewer:
            print(viewer.url)
            viewer.show(env.render(), fps=10)

    Args:
        env: Closing it closes the viewer too.
        port: By default any that is free.
        title: The page's.

    Raises:
        InputError: the port is in use.
    """

    def __init__(
        self, env: BatchEnv | None = None, port: int = 0, title: str = "worldbatch"
    ) -> None:
        batch = getattr(env, "unwrapped", env)
        if batch is not None and not isinstance(batch, BatchEnv):
            raise InputError(f"env is {env!r:.80}; expected one from worldbatch.make, or None")
        if batch is not None and batch.closed:
            raise Error("the env is closed")
        require_browser()
        from worldbatch.view.browser import HOST, Server

        self._server = Server(port)
        self._stop = weakref.finalize(self, self._server.stop)
        self._server.set_title(title)
        self.port = self._server.get_port()
        self.url = f"http://{HOST}:{self.port}"
        self._lock = ForkSafeLock()
        self._due = 0.0
        self._scene: BrowserScene | None = None
        gui = self._server.gui
        gui.configure_theme(show_logo=False, show_share_button=False)
        # In text fields, since viser reads its other kinds of text as markup.
        self._note: Any = gui.add_text("showing", "", multiline=True, disabled=True, visible=False)
        self._caption: Any = gui.add_text("now", "", multiline=True, disabled=True, visible=False)
        self._row: Any = gui.add_number("row", 0, min=0, step=1)
        self._paused = gui.add_checkbox("pause", False)
        self._legend_folder = gui.add_folder("legend", expand_by_default=False, visible=False)
        with self._legend_folder:
            self._legend = gui.add_html("")
        if batch is not None:
            batch.viewers.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def show(self, frames: Frames, fps: float | None = None, note: str = "") -> None:
        """Show the row that is picked in the page, and wait for as long as the page is paused.

        Args:
            frames: What `env.render()` returns.
            fps: Wait so that calls come no more often than this.
            note: Text for the page's panel.
        """
        if not isinstance(frames, Frames) or not frames:
            raise InputError(f"frames is {frames!r:.80}; expected what env.render() returns")
        period = 0.0 if fps is None else 1 / checked_fps(fps)
        if not self._stop.alive:
            raise Error("the viewer is closed")
        time.sleep(max(self._due - time.monotonic(), 0))
        self._due = time.monotonic() + period
        shown = self._send(frames, note)
        while self._paused.value and self._stop.alive:
            time.sleep(_POLL)
            if self._row.value != shown:
                shown = self._send(frames, note)

    def close(self) -> None:
        """Free the port and the threads."""
        with self._lock:
            self._stop()

    def _send(self, frames: Frames, note: str) -> int:
        from worldbatch.view.browser import BrowserScene, legend_html

        row = min(max(int(self._row.value), 0), len(frames) - 1)
        picture = frames.picture(row)
        with self._lock:
            if self._stop.alive:
                with self._server.atomic():
                    self._scene = self._scene or BrowserScene(self._server, picture)
                    self._scene.show(picture)
                self._note.value = note
                self._note.visible = bool(note)
                self._caption.value = picture.caption
                self._caption.visible = bool(picture.caption)
                self._legend.content = legend_html(picture.legend)
                self._legend_folder.visible = bool(picture.legend)
                self._row.max = len(frames) - 1
                self._row.visible = len(frames) > 1
                if self._row.value >= len(frames):
                    self._row.value = row
        return row
