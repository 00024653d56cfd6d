"""Anti-aliased painting in pixels. Importing this module needs Pillow.

Each mark visits just the pixels that it touches: a frame costs what moves in it, not its area.
"""

import functools
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from worldbatch.view import brushes
from worldbatch.view.shapes import Colour, Floats

_FINE = 4  # samples along a pixel's side


class Canvas:
    """An image to paint on. Points are [..., 2], in pixels right of and below its top left."""

    def __init__(self, pixels: NDArray[np.uint8]) -> None:
        self.pixels = pixels  # [rows, columns, 3]

    @classmethod
    def blank(cls, size: tuple[int, int], colour: Colour) -> "Canvas":
        return cls(np.full((size[1], size[0], 3), colour, np.uint8))

    def copy(self) -> "Canvas":
        return Canvas(self.pixels.copy())

    def fill_each(self, outlines: Floats, colours: Floats) -> None:
        """Fill polygons [polygons, corners, 2] in turn, each with its own colour."""
        brushes.fill_each(self.pixels, outlines.copy(), colours.copy())

    def fill(self, outlines: Sequence[Floats], colour: Floats) -> None:
        """Fill the union of polygons. A finer mask leaves no seam where two of them meet."""
        low, high = self._windows(
            np.array([outline.min(axis=0) for outline in outlines]),
            np.array([outline.max(axis=0) for outline in outlines]),
        )
        seen = np.flatnonzero((low < high).all(axis=1))
        if not len(seen):
            return
        corner = low[seen].min(axis=0)
        mask = Image.new("L", ((high[seen].max(axis=0) - corner) * _FINE).tolist())
        pen = ImageDraw.Draw(mask)
        for index in seen.tolist():
            if len(outlines[index]) > 2:
                pen.polygon(((outlines[index] - corner) * _FINE).ravel().tolist(), fill=255)
        self._paint_through(np.array(mask.reduce(_FINE)), corner, colour)

    def stroke(self, paths: Sequence[Floats], width: float, colour: Floats) -> None:
        """Draw the union of polylines, with round joints and ends."""
        starts = np.concatenate([path[: max(len(path) - 1, 1)] for path in paths])
        ends = np.concatenate([path[min(len(path) - 1, 1) :] for path in paths])
        points = np.concatenate([starts, ends])
        width = max(width, 1 / _FINE)
        low, high = self._windows(points.min(axis=0) - width - 1, points.max(axis=0) + width + 1)
        mask = np.zeros((high - low)[::-1], np.uint8)
        brushes.cover_segments(mask, np.hstack([starts - low, ends - low]), float(width))
        self._paint_through(mask, low, colour)

    def lay(self, layer: NDArray[np.uint8], corner: tuple[int, int], fine: int) -> None:
        """Paint a layer [rows, columns, 4] that has `fine` samples along a pixel's side."""
        brushes.lay(self.pixels, np.array(Image.fromarray(layer).reduce(fine)), *corner)

    def caption(self, text: str) -> None:
        """Write on a dark label in the bottom left corner."""
        # Pillow's own font has no accents, and a bare letter reads better than an empty box.
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(letter for letter in letters if not unicodedata.combining(letter))
        height = max(10, len(self.pixels) // 40)
        font = _font(height)
        padding = height // 2
        _, _, right, bottom = ImageDraw.Draw(Image.new("L", (0, 0))).textbbox((0, 0), text, font)
        # The label's height follows the lines, not their letters, so that it keeps still.
        bottom = max(bottom, 1.25 * height * len(text.splitlines()))
        x = 2 * height
        y = len(self.pixels) - 1.5 * height - bottom
        top = max(int(y) - padding, 0)
        corner = self.pixels[top:, : int(x + right) + 3 * padding]
        y = y - top
        image = Image.fromarray(corner)
        pen = ImageDraw.Draw(image, "RGBA")
        label = (x - 2 * padding, y - padding, x + right + 2 * padding, y + bottom + padding)
        pen.rounded_rectangle(label, padding, fill=(22, 27, 36, 220))
        pen.text((x, y), text, fill=(244, 246, 250), font=font)
        corner[:] = np.asarray(image)

    def _paint_through(self, mask: brushes.Pixels, corner: NDArray[np.int64], ink: Floats) -> None:
        brushes.paint_through(self.pixels, mask, corner[0], corner[1], ink.copy())

    def _windows(self, low: Floats, high: Floats) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Widen rectangles to whole pixels and cut them to the image. Those outside end empty."""
        first, last = np.clip([np.floor(low), np.floor(high) + 1], 0, self.pixels.shape[1::-1])
        return first.astype(np.int64), last.astype(np.int64)


@functools.lru_cache(maxsize=4)
def _font(height: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(height)
