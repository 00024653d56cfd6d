"""Anti-aliased painting in pixels. Importing this module needs Pillow.

Each shape visits just the pixels that it touches: a frame costs what moves in it, not its area.
"""

import functools
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from worldbatch.view import raster2d
from worldbatch.view.shapes import Colour, Floats

_THINNEST_LINE = 0.25  # pixels


class Canvas:
    """An image to paint on. Points are [..., 2], in pixels right of and below its top left."""

    def __init__(self, pixels: NDArray[np.uint8]) -> None:
        self.pixels = pixels  # [rows, columns, 3]

    @classmethod
    def blank(cls, size: tuple[int, int], colour: Colour) -> "Canvas":
        return cls(np.full((size[1], size[0], 3), colour, np.uint8))

    def copy(self) -> "Canvas":
        return Canvas(self.pixels.copy())

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height."""
        rows, columns, _ = self.pixels.shape
        return columns, rows

    def fill_each(self, outlines: Floats, colours: Floats) -> None:
        """Fill polygons [polygons, corners, 2] in turn, each with its own colour."""
        count, corners, _ = outlines.shape
        self._fill(outlines.reshape(-1, 2), corners * np.arange(count + 1), colours)

    def fill_union(self, outlines: Sequence[Floats], colour: Floats) -> None:
        """Fill the union of polygons, with no seam where two of them meet."""
        self._fill(np.concatenate(outlines), np.cumsum([0, *map(len, outlines)]), colour[None])

    def stroke(self, paths: Sequence[Floats], width: float, colour: Floats) -> None:
        """Draw the union of polylines, with round joints and ends."""
        starts = np.concatenate([path[: max(len(path) - 1, 1)] for path in paths])
        ends = np.concatenate([path[min(len(path) - 1, 1) :] for path in paths])
        points = np.concatenate([starts, ends])
        width = max(width, _THINNEST_LINE)
        window = points.min(axis=0) - width - 1, points.max(axis=0) + width + 2
        low, high = np.clip(np.floor(window), 0, self.size).astype(np.int64)
        mask = np.zeros((high - low)[::-1], np.uint8)
        raster2d.cover_segments(mask, np.hstack([starts - low, ends - low]), float(width))
        left, top = low
        raster2d.blend_mask(self.pixels, mask, left, top, colour.copy())

    def blend(self, layer: NDArray[np.uint8], left: int, top: int, supersampling: int = 1) -> None:
        """Blend in an RGBA layer that has `supersampling` samples along a pixel's side."""
        if supersampling > 1:
            layer = np.array(Image.fromarray(layer).reduce(supersampling))
        raster2d.blend_layer(self.pixels, layer, left, top)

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

    def _fill(self, points: Floats, bounds: NDArray[np.int64], colours: Floats) -> None:
        # Copies are contiguous and writable, so the kernel is compiled for one signature.
        raster2d.fill_polygons(self.pixels, points.copy(), bounds, colours.copy())


@functools.lru_cache(maxsize=4)
def _font(height: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(height)
