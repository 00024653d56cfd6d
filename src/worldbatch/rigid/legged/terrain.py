"""Heights to walk on: generated in tiles, or the user's own."""

import io
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from worldbatch.rigid.legged.options import LeggedOptions
from worldbatch.rigid.model.arrays import Numbers
from worldbatch.rigid.model.limits import MOST_HEIGHTS
from worldbatch.rigid.model.source import reading
from worldbatch.util.checks import real_array
from worldbatch.util.errors import InputError, require, unknown
from worldbatch.util.files import expanded

# The usual height of each kind, in metres. `mixed` has all four.
HEIGHTS = {"rough": 0.05, "slopes": 0.1, "stairs": 0.12, "obstacles": 0.08}
KINDS = LeggedOptions.GENERATED
GRADES = 8  # rows of tiles, and as many columns

_CELL = 0.05
_TILE_CELLS = 120
# in cells: a step's depth, and half the level middle of a tile
_TREAD = 6
_PLATFORM = 12
_INNER = slice(2, GRADES - 2)  # tiles from which few robots reach the edge in an episode
_BUMP = 3  # in cells
_BLOCK = 10  # in cells
_PNG_WHITE = 1.0  # metres
_HIGHEST = 1e6  # metres


@dataclass(frozen=True)
class Terrain:
    """Heights `[y, x]` about the origin.

    Attributes:
        starts: `[grades, spots, 2]`, where robots may start. The user's heights have none.
        step_height: Of what a foot has to step over.
    """

    heights: Numbers
    cell: float
    starts: Numbers | None = None
    step_height: float = 0.0


def chosen(options: LeggedOptions) -> Terrain | None:
    """Return None for flat ground, and for the model's own."""
    source = options.terrain
    height = options.terrain_height
    if isinstance(source, str) and source in KINDS:
        is_flat = source == "flat"
        return None if is_flat else generate(source, height, options.curriculum, options.seed)
    return None if source is None else Terrain(_read(source, height), options.terrain_cell)


def generate(kind: str, height: float | None, graded: bool, seed: int) -> Terrain:
    """Return square tiles, which grow harder along y if `graded`. All their edges are at zero."""
    rng = np.random.default_rng(seed)
    kinds = list(HEIGHTS) if kind == "mixed" else [kind]
    rises = {own: HEIGHTS[own] if height is None else height for own in kinds}
    heights = np.zeros((GRADES * _TILE_CELLS + 1,) * 2, np.float32)
    for row, column in np.ndindex(GRADES, GRADES):
        own = kinds[(column + row // 2) % len(kinds)]
        tile = _tile(own, rng) * rises[own] * (-1) ** column * ((row + 1) / GRADES if graded else 1)
        heights[row * _TILE_CELLS :, column * _TILE_CELLS :][:_TILE_CELLS, :_TILE_CELLS] = tile
    middles = (np.arange(GRADES) + (1 - GRADES) / 2) * _TILE_CELLS * _CELL
    starts = np.stack(np.meshgrid(middles[_INNER], middles), axis=-1)
    step = max(rises.get("stairs", 0), rises.get("obstacles", 0))
    return Terrain(heights, _CELL, starts if graded else starts[_INNER].reshape(1, -1, 2), step)


def _tile(kind: str, rng: np.random.Generator) -> Numbers:
    """Return heights in multiples of a bump, a step or an obstacle."""
    across = np.abs(np.arange(_TILE_CELLS) - _TILE_CELLS // 2)
    from_middle = np.maximum(across, across[:, None])
    climbed = (_TILE_CELLS // 2 - np.maximum(from_middle, _PLATFORM)) / _TREAD
    if kind in ("slopes", "stairs"):
        return np.asarray(np.floor(climbed) if kind == "stairs" else climbed)
    if kind == "obstacles":
        blocks = rng.uniform(0.4, 1, (_TILE_CELLS // _BLOCK,) * 2)
        blocks *= rng.random(blocks.shape) < 0.4
        return np.kron(blocks, np.ones((_BLOCK, _BLOCK))) * (from_middle > _PLATFORM)
    knots = np.arange(_TILE_CELLS // _BUMP + 1)
    tents = np.maximum(1 - np.abs(np.arange(_TILE_CELLS)[:, None] / _BUMP - knots), 0)
    return np.asarray(tents @ rng.uniform(-0.5, 0.5, (len(knots),) * 2) @ tents.T)


def _read(source: Any, white: float | None) -> Numbers:
    """Return the user's heights in metres, as float32."""
    if isinstance(source, str | os.PathLike):
        source = _read_file(expanded(source), _PNG_WHITE if white is None else white)
    given = real_array("terrain", source)
    _check_shape(given.shape)
    with np.errstate(over="ignore", invalid="ignore"):
        heights = given.astype(np.float32)
    if not (fits := np.abs(heights) < _HIGHEST).all():
        row, column = np.unravel_index(fits.argmin(), fits.shape)
        raise InputError(
            f"terrain[{row}, {column}] is {given[row, column]}; fill such holes with a height"
        )
    return heights


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or min(shape) < 2 or math.prod(shape) > MOST_HEIGHTS:
        raise InputError(
            f"terrain has the shape {shape}; expected one of {', '.join(KINDS)}, "
            f"or from 2 x 2 to {MOST_HEIGHTS:,} heights"
        )


def as_file(heights: Numbers) -> bytes:
    content = io.BytesIO()
    np.save(content, heights)
    return content.getvalue()


def from_file(content: bytes) -> Numbers:
    return np.asarray(np.load(io.BytesIO(content)))


def _read_file(path: Path, white: float) -> Numbers:
    if not path.suffix:
        raise unknown("terrain", str(path), KINDS)
    if path.suffix.lower() == ".npy":
        with reading(f"terrain {path}"):  # mapped, so that its shape is known before it is read
            return np.asarray(np.lib.format.open_memmap(path, "r"))
    if path.suffix.lower() != ".png":
        raise InputError(f"terrain {path}: expected a .npy or a .png file")
    png = require("PIL.PngImagePlugin", "view")
    with reading(f"terrain {path}"), png.PngImageFile(path) as image:
        _check_shape((image.height, image.width))
        is_deep = image.mode.startswith("I")
        levels = np.asarray(image if is_deep else image.convert("RGBA").convert("L"), np.float32)
    return levels[::-1] * (white / (2**16 - 1 if is_deep else 255))  # a picture's top is north
