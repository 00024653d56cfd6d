"""Terrain: generated tiles or the user's heights, the model's floor, and its height map."""

import copy
import io
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.geoms import colliding
from worldbatch.rigid.io.source import MjModel, MjSpec, mujoco, reading
from worldbatch.rigid.io.support import MAX_HEIGHTS
from worldbatch.rigid.math import HUGE, ZERO
from worldbatch.rigid.task.options import TaskOptions
from worldbatch.rigid.task.tables import Model
from worldbatch.rigid.types import GROUND_GEOMS, GeomType
from worldbatch.util.checks import real_array
from worldbatch.util.errors import InputError, require, unknown
from worldbatch.util.files import expanded

# The default height of each kind, in metres. `mixed` has all four.
HEIGHTS = {"rough": 0.05, "slopes": 0.1, "stairs": 0.12, "obstacles": 0.08}
KINDS = TaskOptions.GENERATED
LEVELS = 8  # rows of tiles, one for each level of the curriculum, and as many columns

_CELL = 0.05
_TILE_CELLS = 120
_TREAD = 6  # cells of a step's depth
_PLATFORM = 12  # cells: half the level middle of a tile
_INNER = slice(2, LEVELS - 2)  # tiles from which few robots reach the edge in an episode
_BUMP = 3  # in cells
_BLOCK = 10  # in cells
_PNG_WHITE = 1.0  # metres
_HIGHEST = 1e6  # metres


_INHERITED = "contype conaffinity condim priority friction solref solimp margin gap"
_DEPTH = 1.0  # metres of a heightfield below its lowest point
_MAP_CELL = 0.05  # metres, of a height map that is made by ray casting
_MAX_MAP_POINTS = 1024  # along each side
_MAP_BORDER = 2.0  # metres of that map beyond the geoms


@dataclass(frozen=True)
class Terrain:
    """Heights `[y, x]` about the origin.

    Attributes:
        starts: `[levels, spots, 2]`, where robots may start. The user's heights have none.
        step_height: Of what a foot has to step over.
    """

    heights: Numbers
    cell: float
    starts: Numbers | None = None
    step_height: float = 0.0


def chosen(options: TaskOptions, curriculum: bool) -> Terrain | None:
    """Return None for flat ground, and for the model's own."""
    source = options.terrain
    height = options.terrain_height
    if isinstance(source, str) and source in KINDS:
        is_flat = source == "flat"
        return None if is_flat else generate(source, height, curriculum, options.seed)
    return None if source is None else Terrain(_read(source, height), options.terrain_cell)


def generate(kind: str, height: float | None, curriculum: bool, seed: int) -> Terrain:
    """Return square tiles with their edges at zero. A `curriculum` makes them harder along y."""
    rng = np.random.default_rng(seed)
    kinds = list(HEIGHTS) if kind == "mixed" else [kind]
    rises = {own: HEIGHTS[own] if height is None else height for own in kinds}
    heights = np.zeros((LEVELS * _TILE_CELLS + 1,) * 2, np.float32)
    for row, column in np.ndindex(LEVELS, LEVELS):
        own = kinds[(column + row // 2) % len(kinds)]
        tile = (
            _tile(own, rng)
            * rises[own]
            * (-1) ** column
            * ((row + 1) / LEVELS if curriculum else 1)
        )
        heights[row * _TILE_CELLS :, column * _TILE_CELLS :][:_TILE_CELLS, :_TILE_CELLS] = tile
    middles = (np.arange(LEVELS) + (1 - LEVELS) / 2) * _TILE_CELLS * _CELL
    starts = np.stack(np.meshgrid(middles[_INNER], middles), axis=-1)
    step = max(rises.get("stairs", 0), rises.get("obstacles", 0))
    return Terrain(heights, _CELL, starts if curriculum else starts[_INNER].reshape(1, -1, 2), step)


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
    if isinstance(source, bytes):
        source = _from_file(source)
    elif isinstance(source, str | os.PathLike):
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
    if len(shape) != 2 or min(shape) < 2 or math.prod(shape) > MAX_HEIGHTS:
        raise InputError(
            f"terrain has the shape {shape}; expected one of {', '.join(KINDS)}, "
            f"or from 2 x 2 to {MAX_HEIGHTS:,} heights"
        )


def as_file(heights: Numbers) -> bytes:
    content = io.BytesIO()
    np.save(content, heights)
    return content.getvalue()


def _from_file(content: bytes) -> Numbers:
    with reading("terrain"):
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


@dataclass(frozen=True)
class GroundMap:
    """Heights `[y, x]`, whose edges hold outside them.

    Attributes:
        first: The x and y of `heights[0, 0]`. `cell` is the distance to the next.
        centre: Of the ground, which ends at `half` from it along x and y.
    """

    heights: Numbers
    first: Numbers
    cell: Numbers
    centre: Numbers
    half: Numbers


def fixed_geoms(mj: MjModel) -> Numbers:
    """Return the geoms that collide and never move."""
    return np.flatnonzero(colliding(mj) & (mj.body_weldid[mj.geom_bodyid] == 0))


def geom_aabbs(mj: MjModel, data: Any, origin: Numbers, frame: Numbers) -> tuple[Numbers, Numbers]:
    """Return the centre and half-size of each posed geom's AABB, along the rows of `frame`."""
    axes = frame @ data.geom_xmat.reshape(-1, 3, 3)
    offsets = np.einsum("gij,gj->gi", axes, mj.geom_aabb[:, :3])
    halves = np.einsum("gij,gj->gi", np.abs(axes), mj.geom_aabb[:, 3:])
    return (data.geom_xpos - origin) @ frame.T + offsets, halves


def has_floor(mj: MjModel, root: int) -> bool:
    """Tell whether a body has a plane, a heightfield or a fixed geom whose bounds lie under it."""
    geoms = fixed_geoms(mj)
    data = mujoco.MjData(mj)
    mujoco.mj_kinematics(mj, data)
    centres, halves = geom_aabbs(mj, data, data.xpos[root], np.eye(3))
    is_under = (np.abs(centres) <= halves)[:, :2].all(axis=1) & (centres[:, 2] < 0)
    return bool((is_under | np.isin(mj.geom_type, GROUND_GEOMS))[geoms].any())


def replace_floor(spec: MjSpec, mj: MjModel, terrain: Terrain | None) -> None:
    """Put a heightfield, or else a plane, in the place of the model's own.

    The floor that is in most explicit pairs lives on, with its name and its contact settings.
    """
    floors = [spec.geoms[geom] for geom in fixed_geoms(mj) if mj.geom_type[geom] in GROUND_GEOMS]
    paired = [name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)]
    floors.sort(key=lambda geom: -paired.count(geom.name))
    floor = spec.worldbody.add_geom(contype=1, conaffinity=1, condim=3)
    if floors:
        for name in _INHERITED.split():
            setattr(floor, name, getattr(floors[0], name))
    names = [geom.name for geom in floors]
    for pair in spec.pairs:
        if {pair.geomname1, pair.geomname2} & {*names[1:]}:
            spec.delete(pair)
    for geom in floors:
        spec.delete(geom)
    for field in spec.hfields:
        spec.delete(field)
    floor.name = names[0] if names else ""
    floor.type = mujoco.mjtGeom.mjGEOM_PLANE
    floor.size = (0, 0, 1)
    floor.pos = (0, 0, 0)
    if terrain:
        heights = terrain.heights
        rows, columns = terrain.heights.shape
        half = np.array([columns - 1, rows - 1]) * terrain.cell / 2
        rise = np.ptp(heights)
        field = spec.add_hfield(name="terrain", nrow=rows, ncol=columns)
        field.size = (*half, rise or 1, _DEPTH)
        field.userdata = heights.ravel()
        floor.type = mujoco.mjtGeom.mjGEOM_HFIELD
        floor.hfieldname = field.name
        floor.pos = 0, 0, heights.min()


def map_ground(mj: MjModel, geoms: Numbers) -> GroundMap:
    """Return the height map of fixed geoms: exact for one floor, and else by ray casting."""
    data = mujoco.MjData(mj)
    mujoco.mj_kinematics(mj, data)
    position = data.geom_xpos[geoms]
    kinds = mj.geom_type[geoms]
    if len(geoms) == 1 and np.allclose(data.geom_xmat[geoms[0]], np.eye(3).ravel()):
        centre = position[0, :2]
        z = position[0, 2]
        if kinds[0] == GeomType.PLANE:
            return GroundMap(np.full((2, 2), z), centre, np.ones(2), centre, np.full(2, HUGE))
        if kinds[0] == GeomType.HFIELD:
            field = mj.hfield(mj.geom_dataid[geoms[0]])
            half = field.size[:2].copy()
            heights = field.data * field.size[2] + z
            cell = 2 * half / (np.array(heights.shape[::-1]) - 1)
            return GroundMap(heights.astype(np.float32), centre - half, cell, centre, half)
    centres, halves = geom_aabbs(mj, data, np.zeros(3), np.eye(3))
    is_plane = kinds[:, None] == GeomType.PLANE  # whose AABB has no end
    low = np.where(is_plane, position, (centres - halves)[geoms]).min(axis=0)
    high = np.where(is_plane, position, (centres + halves)[geoms]).max(axis=0)
    half = np.full(2, HUGE) if GeomType.PLANE in kinds else (high - low)[:2] / 2
    first = low[:2] - _MAP_BORDER
    last = high[:2] + _MAP_BORDER
    points = np.clip((last - first) // _MAP_CELL + 1, 2, _MAX_MAP_POINTS).astype(int)
    x, y = np.meshgrid(*map(np.linspace, first, last, points))
    heights = _cast_down(mj, geoms, np.stack([x, y, np.full_like(x, 2 * high[2] + 10)], -1), low[2])
    return GroundMap(heights, first, (last - first) / (points - 1), (first + last) / 2, half)


def _cast_down(mj: MjModel, geoms: Numbers, origins: Numbers, lowest: float) -> Numbers:
    """Return the height of these geoms under each origin, or `lowest` where there is none."""
    seen = copy.copy(mj)
    seen.geom_group = 1
    seen.geom_matid = -1
    seen.geom_rgba = 1
    seen.geom_group[geoms] = 0
    seen.geom_size[seen.geom_type == GeomType.PLANE, :2] = 0
    rays = origins.reshape(1, -1, 3)
    down = np.broadcast_to([0.0, 0, -1], rays.shape)
    groups = np.arange(6) == 0
    distance, _ = require("mujoco.batch", "rigid").Batch(seen, 1, 1).ray(rays, down, groups)
    return np.where(distance < 0, lowest, rays[..., 2] - distance).reshape(origins.shape[:2])


@stage
def ground_height(model: Model, x: Vec, y: Vec) -> Vec:
    """Return the ground's height, interpolated on the same triangles as a heightfield has."""
    columns = model.ground_columns
    rows = model.ground_rows
    x = simd.clip((x - model.ground_first[0]) / model.ground_cell[0], ZERO, f32(columns - 1))
    y = simd.clip((y - model.ground_first[1]) / model.ground_cell[1], ZERO, f32(rows - 1))
    column = simd.to_int(simd.minimum(x, f32(columns - 2)))
    row = simd.to_int(simd.minimum(y, f32(rows - 2)))
    x = x - simd.to_float(column)
    y = y - simd.to_float(row)
    corner = row * columns + column
    near = model.ground[corner]
    far = model.ground[corner + (columns + 1)]
    side = model.ground[simd.select(x > y, corner + 1, corner + columns)]
    return near + (side - near) * simd.maximum(x, y) + (far - side) * simd.minimum(x, y)
