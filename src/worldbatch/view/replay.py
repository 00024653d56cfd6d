"""Pictures as one HTML page that plays them in 3D, and needs no network."""

import os
from collections.abc import Iterable
from typing import Self

from worldbatch.util.errors import InputError, require
from worldbatch.util.files import AtomicFile
from worldbatch.view.files import checked_fps
from worldbatch.view.shapes import Picture


def require_browser() -> None:
    for module in "viser", "mapbox_earcut", "shapely":
        require(module, "view")


def save_replay(pictures: Iterable[Picture], path: str | os.PathLike[str], fps: float) -> None:
    """Write pictures as an .html file."""
    with Replay(path, fps) as replay:
        for picture in pictures:
            replay.add(picture)


class Replay:
    """An .html file, filled picture by picture and written when the `with` block ends.

    A shape is stored once for as long as the same object keeps its place in the pictures.

    Raises:
        InputError: the file cannot be written. This is known at once, before any picture is made.
    """

    def __init__(self, path: str | os.PathLike[str], fps: float) -> None:
        self.fps = checked_fps(fps)
        require_browser()
        self._draft = AtomicFile(path, (".html", ".htm"))
        self._pictures: list[Picture] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        from worldbatch.view.browser import page

        try:
            if error_type is None:
                if not self._pictures:
                    raise InputError(f"{self._draft.path.name}: no picture was added")
                self._draft.finish(page(self._pictures, self.fps).encode())
        finally:
            self._draft.discard()

    def add(self, picture: Picture) -> None:
        self._pictures.append(picture)
