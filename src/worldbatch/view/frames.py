"""From pictures to pixels."""

import functools
import io
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, overload

import numpy as np
from numpy.typing import NDArray

from worldbatch.util.errors import InputError, MissingExtraError, require
from worldbatch.view import projection
from worldbatch.view.shapes import Camera, Colour, Picture, Shape

if TYPE_CHECKING:
    from worldbatch.view.canvas import Canvas

Frame = NDArray[np.uint8]  # [height, width, 3], red, green and blue

SIZE = (1280, 720)
_NOTEBOOK_SIZE = (960, 540)
MAX_SIDE = 4096  # pixels; the supersampled buffers of a larger frame would take gigabytes


def draw(picture: Picture, size: tuple[int, int] = SIZE) -> Frame:
    """Return a new frame of a picture. `size` is its width and height in pixels."""
    size = _checked(size)
    camera = camera_of(picture)
    canvas = _backdrop(tuple(picture.scenery), picture.background, camera, size).copy()
    projection.paint(canvas, picture.moving, camera)
    if picture.caption:
        canvas.caption(picture.caption)
    return canvas.pixels


def notebook_png(picture: Picture) -> bytes | None:
    """Return a picture for `_repr_png_`. Without the extra `view`, a notebook shows the text."""
    try:
        image = require("PIL.Image", "view")
    except MissingExtraError:
        return None
    file = io.BytesIO()
    image.fromarray(draw(picture, _NOTEBOOK_SIZE)).save(file, "png")
    return file.getvalue()


def camera_of(picture: Picture) -> Camera:
    if picture.camera:
        return picture.camera
    scenery = tuple(picture.scenery)
    return _camera_over(scenery) if scenery else projection.camera_over(picture.shapes)


class Frames(Sequence[Frame]):
    """One frame a row, each drawn only when it is asked for.

    `picture_of_row` may be called after further steps, so it should read a copy of the state.
    """

    def __init__(
        self, count: int, picture_of_row: Callable[[int], Picture], size: tuple[int, int] = SIZE
    ) -> None:
        self._rows = range(count)
        self._picture_of_row = picture_of_row
        self.size = _checked(size)

    def picture(self, index: int) -> Picture:
        """Return what a frame shows, as a `Replay` takes it."""
        return self._picture_of_row(self._rows[index])

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Frame: ...

    @overload
    def __getitem__(self, index: slice) -> "Frames": ...

    def __getitem__(self, index: int | slice) -> "Frame | Frames":
        if isinstance(index, slice):
            rows = self._rows[index]
            return Frames(len(rows), lambda row: self._picture_of_row(rows[row]), self.size)
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no frame {index} among {len(self)}")
        return draw(self.picture(index), self.size)

    def __iter__(self) -> Iterator[Frame]:
        # The inherited one would take an IndexError inside `picture_of_row` for the end.
        return (self[row] for row in self._rows)

    def __repr__(self) -> str:
        return f"<Frames: {len(self)} of {self.size[0]} x {self.size[1]} pixels>"

    def _repr_png_(self) -> bytes | None:
        return notebook_png(self.picture(0)) if self else None


# Shapes compare by identity, so these look-ups are cheap however large the scenery is.
_camera_over = functools.lru_cache(maxsize=8)(projection.camera_over)


@functools.lru_cache(maxsize=8)
def _backdrop(
    scenery: tuple[Shape, ...], background: Colour, camera: Camera, size: tuple[int, int]
) -> "Canvas":
    require("PIL", "view")
    from worldbatch.view.canvas import Canvas

    canvas = Canvas.blank(size, background)
    projection.paint(canvas, scenery, camera)
    return canvas


def _checked(size: tuple[int, int]) -> tuple[int, int]:
    sides = np.asarray(size)
    whole = sides.shape == (2,) and sides.dtype.kind in "iu"
    if not whole or sides.min() < 1 or sides.max() > MAX_SIDE:
        raise InputError(f"size is {size!r}; expected a width and a height from 1 to {MAX_SIDE}")
    return int(sides[0]), int(sides[1])
