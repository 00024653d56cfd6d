"""Meshes: their convex hulls for contacts, and their trees of boxes for rays."""

import functools
import itertools

import numpy as np

from worldbatch.rigid.model.arrays import Numbers, joined, starts
from worldbatch.rigid.model.source import Fields, MjModel
from worldbatch.rigid.tables import CAP_VERTICES, CUBE_FACES, CUBE_MAP_SIDE, CUBE_VERTICES

_RIM_POINTS = 16  # that stand for a cylinder's cap
_BOX_SLACK = 1e-6  # metres, since the box of one triangle may be flat


def mesh_points(mj: MjModel, mesh: int) -> Numbers:
    first = mj.mesh_vertadr[mesh]
    return np.asarray(mj.mesh_vert[first : first + mj.mesh_vertnum[mesh]], float)


def _gathered(entries: Numbers, first: Numbers, lengths: Numbers) -> Numbers:
    """Return runs of entries end to end."""
    return entries[np.repeat(first - starts(lengths)[:-1], lengths) + np.arange(lengths.sum())]


@functools.cache
def _cube_map() -> Numbers:
    """Return the middle of each cell, in the order in which `furthest_vertex` counts them."""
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
    turns = np.linspace(0, 2 * np.pi, _RIM_POINTS, endpoint=False)
    rim = np.column_stack([np.cos(turns), np.sin(turns), np.ones(_RIM_POINTS)])
    points = np.concatenate([poles, poles, cube, rim, rim * [1, -1, -1]])
    normals = np.concatenate([poles, np.eye(3), -np.eye(3)])
    faces = list(np.arange(CUBE_VERTICES + len(cube), len(points)).reshape(2, -1))
    for normal in normals[CUBE_FACES:]:
        corners = np.flatnonzero(cube @ normal > 0)
        across = np.roll(normal, 1)
        angles = np.arctan2(cube[corners] @ np.cross(normal, across), cube[corners] @ across)
        faces.append(CUBE_VERTICES + corners[np.argsort(angles)])
    at = [
        [face for face in range(CUBE_FACES, len(faces)) if vertex in faces[face]]
        for vertex in range(len(points))
    ]
    at[CAP_VERTICES:CUBE_VERTICES] = [0], [1]
    return points, normals, faces, at


def mesh_fields(mj: MjModel) -> Fields:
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
    return _box_trees(mj) | {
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
        "outline_points": 2 * sides.max(initial=_RIM_POINTS) + 2,
    }


def _box_trees(mj: MjModel) -> Fields:
    first_box = starts(mj.mesh_bvhnum)[:-1]
    nodes = _gathered(np.arange(mj.nbvh), mj.mesh_bvhadr, mj.mesh_bvhnum)
    mesh = np.repeat(np.arange(mj.nmesh), mj.mesh_bvhnum)
    leaves = np.column_stack(
        [np.full(len(nodes), -1), mj.bvh_nodeid[nodes] + mj.mesh_faceadr[mesh]]
    )
    branches = mj.bvh_child[nodes] + first_box[mesh, None]
    return {
        "mesh_first_box": first_box,
        "box": mj.bvh_aabb[nodes] + np.repeat([0, _BOX_SLACK], 3),
        "box_content": np.where(mj.bvh_nodeid[nodes, None] >= 0, leaves, branches),
        "box_depth": mj.bvh_depth.max(initial=0) + 2,
    }
