"""Geoms with their bounding capsules, meshes with their hulls and BVHs, and heightfields."""

import functools
import itertools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from worldbatch.rigid.dynamics.frames import BOUNDLESS, extent_of
from worldbatch.rigid.io.arrays import Numbers, joined, rotated, starts
from worldbatch.rigid.io.source import Fields, MjModel, name_of
from worldbatch.rigid.math import Vec3
from worldbatch.rigid.tables import (
    CAP_VERTICES,
    CUBE_FACES,
    CUBE_MAP_SIDE,
    CUBE_VERTICES,
    PATCH_CELLS,
)
from worldbatch.rigid.types import GROUND_GEOMS, ROUNDED_GEOMS, GeomType, Grid
from worldbatch.util.errors import InputError

_SLACK = 1.001  # so that rounding culls no pair that is in contact
_WIDENINGS = np.linspace(1, 1.5, 11)[:, None]  # of the thinnest capsule around some points


_RIM_POINTS = 16  # that stand for a cylinder's cap
# The corner at which each face of a cube ends, which is where MuJoCo's clipping starts.
_LAST_CORNERS = np.array([[1, 1, 1], [-1, 1, -1], [-1, 1, 1], [-1, 1, -1], [-1, -1, 1], [1, 1, -1]])
_BOX_SLACK = 1e-6  # metres, since the box of one triangle may be flat


def colliding(mj: MjModel) -> Numbers:
    """Return whether each geom can collide with any other."""
    is_paired = np.isin(np.arange(mj.ngeom), [mj.pair_geom1, mj.pair_geom2])
    return np.asarray((mj.geom_contype | mj.geom_conaffinity).astype(bool) | is_paired)


def geom_fields(mj: MjModel) -> Fields:
    shapes = zip(mj.geom_type, mj.geom_size, strict=True)
    sizes = joined([extent_of(kind, Vec3(*size)) for kind, size in shapes], 3)
    bounds = np.zeros((mj.ngeom, 7))
    is_mesh = mj.geom_type == GeomType.MESH
    for geom in np.flatnonzero(~is_mesh):
        bounds[geom] = _bound(mj.geom_type[geom], sizes[geom])
    for mesh in np.unique(mj.geom_dataid[is_mesh]):
        points = mesh_points(mj, mesh)
        users = is_mesh & (mj.geom_dataid == mesh)
        sizes[users] = np.abs(points).max(axis=0)
        bounds[users] = _mesh_bound(points)
    centre = bounds[:, :3]
    half = bounds[:, 3:6]
    radius = bounds[:, 6] * _SLACK
    return {
        "geom_type": mj.geom_type,
        "geom_bodyid": mj.geom_bodyid,
        "geom_dataid": mj.geom_dataid,
        "geom_extent0": sizes,
        "geom_bound0": np.column_stack([centre, half, radius]),
        "geom_extent": sizes,
        "geom_bound": np.column_stack(
            [mj.geom_pos + rotated(mj.geom_quat, centre), rotated(mj.geom_quat, half), radius]
        ),
        "geom_reach": np.where(
            np.isin(mj.geom_type, GROUND_GEOMS), BOUNDLESS, np.linalg.norm(half, axis=1) + radius
        ),
    }


def _bound(kind: int, size: Numbers) -> Numbers:
    """Return the centre, half axis and radius of a capsule around a geom, in its own frame."""
    axis = int(np.argmax(size))
    if kind in GROUND_GEOMS:
        axis = 2
        half = 1.0
        radius = 0.0
    elif kind in ROUNDED_GEOMS:
        axis = 2
        half = size[2]
        radius = size[0]
    elif kind == GeomType.ELLIPSOID:
        half = size[axis] - np.median(size)
        radius = float(np.median(size))
    elif kind == GeomType.CYLINDER:
        axis = 2
        half, radius = _around(size[None] * [1, 0, 1], 2)
    elif kind == GeomType.BOX:
        half, radius = _around(size[None], axis)
    else:
        raise ValueError(f"no bounding capsule for the geom type {kind}")
    return np.array([0, 0, 0, *np.eye(3)[axis] * half, radius])


def _mesh_bound(points: Numbers) -> Numbers:
    low = points.min(axis=0)
    high = points.max(axis=0)
    centre = (low + high) / 2
    axis = int(np.argmax(high - low))
    half, radius = _around(points - centre, axis)
    return np.array([*centre, *np.eye(3)[axis] * half, radius])


def _around(points: Numbers, axis: int) -> tuple[float, float]:
    """Return the half length and radius of the capsule of least mean width that holds points."""
    aside = np.linalg.norm(np.delete(points, axis, axis=1), axis=1)
    radii = aside.max() * _WIDENINGS
    halves = np.max(np.abs(points[:, axis]) - np.sqrt(radii**2 - aside**2), axis=1, initial=0)
    best = np.argmin(halves + 2 * radii[:, 0])
    return halves[best], radii[best, 0]


def mesh_points(mj: MjModel, mesh: int) -> Numbers:
    first = mj.mesh_vertadr[mesh]
    return np.asarray(mj.mesh_vert[first : first + mj.mesh_vertnum[mesh]], float)


def _gathered(entries: Numbers, first: Numbers, lengths: Numbers) -> Numbers:
    """Return runs of entries end to end."""
    return entries[np.repeat(first - starts(lengths)[:-1], lengths) + np.arange(lengths.sum())]


@functools.cache
def _cube_map() -> Numbers:
    """Return the middle of each cell, in the order in which `support_vertex` counts them."""
    slopes = (np.arange(CUBE_MAP_SIDE) + 0.5) * 2 / CUBE_MAP_SIDE - 1
    cells = np.stack(np.meshgrid([1, -1], slopes, slopes, indexing="ij"), axis=-1).reshape(-1, 3)
    return np.concatenate([np.roll(cells, axis, axis=1) for axis in range(3)])


def _hull(mj: MjModel, mesh: int) -> tuple[Numbers, Numbers]:
    """Return the edges of a hull in both directions, and its vertex in each cube map's cell."""
    first = mj.mesh_vertadr[mesh]
    if mj.mesh_graphadr[mesh] < 0:
        return np.zeros((0, 2)), np.full(len(_cube_map()), first)
    graph = mj.mesh_graph[mj.mesh_graphadr[mesh] :]
    count, faces = graph[:2]
    vertices = first + graph[2 + count : 2 + 2 * count]
    ends = graph[2 + 2 * count : 2 + 3 * count + 3 * faces]  # each vertex's, and then -1
    edges = np.column_stack([np.cumsum(ends < 0), ends])[ends >= 0]
    points = mj.mesh_vert[vertices]
    strips = _cube_map().reshape(-1, CUBE_MAP_SIDE, 3)
    furthest = [np.einsum("vx,dx->dv", points, strip).argmax(axis=1) for strip in strips]
    return vertices[edges], vertices[np.concatenate(furthest)]


def _primitives() -> tuple[Numbers, Numbers, list[Numbers], list[list[int]]]:
    """Return the vertices, face normals, faces and faces at each vertex of shapes of size 1."""
    poles = [[0, 0, 1], [0, 0, -1]]
    cube = np.array([*itertools.product((1, -1), repeat=3)])
    turns = np.linspace(0, 2 * np.pi, _RIM_POINTS + 1)[1:]
    rim = np.column_stack([np.cos(turns), np.sin(turns), np.ones(_RIM_POINTS)])
    points = np.concatenate([poles, poles, cube, rim, rim * [1, -1, -1]])
    normals = np.concatenate([poles, np.eye(3), -np.eye(3)])
    faces = list(np.arange(CUBE_VERTICES + len(cube), len(points)).reshape(2, -1))
    for normal, last in zip(normals[CUBE_FACES:], _LAST_CORNERS, strict=True):
        spokes = np.array([np.cross(normal, last), normal - last])
        ring = normal + np.concatenate([spokes, -spokes])
        faces.append(CUBE_VERTICES + (ring < 0) @ [4, 2, 1])
    at = [
        [face for face in range(CUBE_FACES, len(faces)) if vertex in faces[face]]
        for vertex in range(len(points))
    ]
    at[CAP_VERTICES:CUBE_VERTICES] = [0], [1]
    return points, normals, faces, at


def mesh_fields(mj: MjModel) -> Fields:
    """Return the meshes' convex hulls, for contacts, and their BVHs, for rays."""
    points, normals, faces, at = _primitives()
    hulls = [_hull(mj, mesh) for mesh in range(mj.nmesh)]
    edges = joined([edges for edges, _ in hulls], 2).astype(int) + len(points)
    edges = edges[np.argsort(edges[:, 0], kind="stable")]
    faces_at = mj.mesh_polymapnum
    sides = mj.mesh_polyvertnum
    first = mj.mesh_vertadr + len(points)
    own_faces = _gathered(mj.mesh_polymap, mj.mesh_polymapadr, faces_at) + len(faces)
    own_faces += np.repeat(np.repeat(mj.mesh_polyadr, mj.mesh_vertnum), faces_at)
    own_vertices = _gathered(mj.mesh_polyvert, mj.mesh_polyvertadr, sides)
    own_vertices += np.repeat(np.repeat(first, mj.mesh_polynum), sides)
    return _bvh_fields(mj) | {
        "mesh_vert": np.concatenate([points, mj.mesh_vert]),
        "mesh_face": mj.mesh_face + np.repeat(first, mj.mesh_facenum)[:, None],
        "hull_first_guess": joined([each for _, each in hulls], len(_cube_map())) + len(points),
        "hull_neighbour_start": starts(
            np.bincount(edges[:, 0], minlength=len(points) + mj.nmeshvert)
        ),
        "hull_neighbour": edges[:, 1],
        "hull_face_start": starts([*map(len, at), *faces_at]),
        "hull_face": joined([*at, own_faces]),
        "face_normal": np.concatenate([normals, mj.mesh_polynormal]),
        "face_start": starts([*map(len, faces), *sides]),
        "face_vertex": joined([*faces, own_vertices]),
        "polygon_points": 2 * sides.max(initial=_RIM_POINTS) + 2,
    }


def _bvh_fields(mj: MjModel) -> Fields:
    """Return the bounding volume hierarchies (BVH) that MuJoCo has built over the triangles."""
    first_box = starts(mj.mesh_bvhnum)[:-1]
    nodes = _gathered(np.arange(mj.nbvh), mj.mesh_bvhadr, mj.mesh_bvhnum)
    mesh = np.repeat(np.arange(mj.nmesh), mj.mesh_bvhnum)
    is_leaf = mj.bvh_nodeid[nodes] >= 0
    children = np.where(is_leaf[:, None], -1, mj.bvh_child[nodes] + first_box[mesh, None])
    parents = np.full(len(nodes), -1)
    parents[children[~is_leaf]] = np.flatnonzero(~is_leaf)[:, None]
    return {
        "mesh_bvhadr": first_box,
        "bvh_aabb": mj.bvh_aabb[nodes] + np.repeat([0, _BOX_SLACK], 3),
        "bvh_child": children,
        "bvh_parent": parents,
        "bvh_face": np.where(is_leaf, mj.bvh_nodeid[nodes] + mj.mesh_faceadr[mesh], -1),
    }


class Grids:
    """The heightfields, and coarse max-height maps by which rays and the broadphase pass them."""

    def __init__(self, mj: MjModel) -> None:
        self._heights: list[Numbers] = []
        self._grids: list[Grid] = []
        self._max_height_maps: dict[tuple[int, int, int], int] = {}
        for field in range(mj.nhfield):
            half_x, half_y, scale, base = mj.hfield_size[field]
            heights = mj.hfield(field).data * np.float32(scale)
            rows, columns = heights.shape
            if min(rows, columns) < 2 or not min(half_x, half_y) > 0:
                name = name_of(mj, "hfield", field)
                raise InputError(f"hfield {name} needs a size, and at least 2 x 2 heights")
            cells = 2 * half_x / (columns - 1), 2 * half_y / (rows - 1)
            self._heights.append(heights)
            self._grids.append(
                Grid(half_x, half_y, *cells, min(heights.min(), 0) - base, heights.max())
            )
        self._patches = np.arange(mj.nhfield) + mj.nhfield
        for field in range(mj.nhfield):
            peaks = _run_maxima(_run_maxima(self._heights[field], PATCH_CELLS).T, PATCH_CELLS).T
            self._add_map(field, peaks, PATCH_CELLS, PATCH_CELLS)

    def _add_map(self, field: int, heights: Numbers, wide: int, long: int) -> None:
        grid = self._grids[field]
        self._heights.append(heights)
        self._grids.append(grid._replace(cell_x=grid.cell_x * wide, cell_y=grid.cell_y * long))

    def max_height_map(self, field: int, reach: float) -> int:
        """Return the grid whose cells hold the greatest height within `reach` of them.

        The grid after it holds the greatest slope there.
        """
        grid = self._grids[field]
        rows, columns = self._heights[field].shape
        wide = _cells_in(reach, grid.cell_x, columns)
        long = _cells_in(reach, grid.cell_y, rows)
        if (field, wide, long) not in self._max_height_maps:
            self._max_height_maps[field, wide, long] = len(self._grids)
            for values in self._heights[field], _slopes(self._heights[field], grid):
                self._add_map(field, _coarsened(_coarsened(values, long).T, wide).T, wide, long)
        return self._max_height_maps[field, wide, long]

    def fields(self) -> Fields:
        return {
            "grid": joined(self._grids, len(Grid._fields)),
            "hfield_patches": self._patches,
            "grid_rows": np.array([len(heights) for heights in self._heights]),
            "grid_columns": np.array([heights.shape[1] for heights in self._heights]),
            "grid_first": starts(heights.size for heights in self._heights)[:-1],
            "heights": np.concatenate([np.zeros(0, np.float32), *map(np.ravel, self._heights)]),
        }


def _slopes(heights: Numbers, grid: Grid) -> Numbers:
    """Return at each grid point the greater slope of the two triangles of the cell it starts."""
    along = np.diff(heights, axis=1) / grid.cell_x
    across = np.diff(heights, axis=0) / grid.cell_y
    steeper = np.maximum(np.hypot(along[:-1], across[:, 1:]), np.hypot(along[1:], across[:, :-1]))
    return np.pad(steeper, (0, 1), "edge").astype(np.float32)


def _cells_in(reach: float, cell: float, most: int) -> int:
    """Round up to a power of two, so that geoms of about one size share a max-height map."""
    return 1 << math.ceil(math.log2(min(max(reach, cell), most * cell) / cell))


def _run_maxima(heights: Numbers, rows: int) -> Numbers:
    """Return for each run of `rows` cells the greatest height in it."""
    cells = np.maximum(heights[:-1], heights[1:])
    return np.maximum.reduceat(cells, np.arange(0, len(cells), rows))


def _coarsened(heights: Numbers, rows: int) -> Numbers:
    """Return the greatest height in each run and in the runs beside it."""
    runs = _run_maxima(heights, rows)
    return np.asarray(
        sliding_window_view(np.pad(runs, ((1, 1), (0, 0)), "edge"), 3, axis=0).max(axis=-1)
    )
