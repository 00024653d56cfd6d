"""The ray caster: a two-level bounding volume hierarchy (BVH), walked without a stack.

The upper level is over a world's geoms, and is refitted to each state. Below it a mesh has a fixed
one over its triangles. A packet of rays enters a box if any of them meets it (Wald et al., 2001).
"""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.dynamics.frames import geom_pose
from worldbatch.rigid.math import (
    ALONG_Z,
    HALF,
    LEAST,
    ONE,
    ZERO,
    Mat3,
    Vec3,
    absolute,
    choose,
    dot,
    quat_to_mat,
    rotate,
    splat,
    times,
    unit,
)
from worldbatch.rigid.rendering.heightfield import cross_heightfield
from worldbatch.rigid.rendering.shapes import (
    Crossing,
    cross_plane,
    cross_primitive,
    cross_triangle,
    in_frame_of,
    no_crossing,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import ROUNDED_GEOMS, Aabb, GeomType, Ray

_ROUNDING = f32(1 + 2e-6)  # by which a ray may miss a box and still enter it


class Filter(NamedTuple):
    """What rays may meet."""

    groups: int  # as in `node_groups`
    ignored_body: int
    sees_backs: bool  # whether a surface stops a ray that leaves its geom


class Hit(NamedTuple):
    """Where `geom` is -1, the distance is the caller's limit."""

    distance: Vec
    geom: Vec
    normal: Vec3


@stage
def refit(model: Model, data: Data) -> None:
    """Compute the boxes of the upper level from the leaves up, after `kinematics`."""
    for node in range(len(model.node_geom) - 1, -1, -1):
        geom = model.node_geom[node]
        if geom >= 0:
            position, orientation = geom_pose(model, data, geom)
            x, y, z = quat_to_mat(orientation)
            spread = Mat3(absolute(x), absolute(y), absolute(z))
            data.node_box[node] = Aabb(position, spread @ _half_size(model, data, geom))
        else:
            second = model.node_end[node + 1]
            data.node_box[node] = _merged(data.node_box[node + 1], data.node_box[second])


@stage
def _half_size(model: Model, data: Data, geom: int) -> Vec3:
    kind = model.geom_type[geom]
    size = data.geom_extent[geom]
    if kind == GeomType.HFIELD:
        half_x, half_y, _, _, bottom, top = model.grid[model.geom_dataid[geom]]
        return splat(Vec3(half_x, half_y, max(top, -bottom)))
    return size + ALONG_Z * size.x if kind in ROUNDED_GEOMS else size


@stage
def _merged(a: Aabb, b: Aabb) -> Aabb:
    high = _greatest(a.centre + a.half, b.centre + b.half)
    low = -_greatest(a.half - a.centre, b.half - b.centre)
    return Aabb((high + low) * HALF, (high - low) * (HALF * _ROUNDING))


@stage
def _greatest(a: Vec3, b: Vec3) -> Vec3:
    return Vec3(simd.maximum(a.x, b.x), simd.maximum(a.y, b.y), simd.maximum(a.z, b.z))


@stage
def _reciprocal(direction: Vec3) -> Vec3:
    x, y, z = direction
    return Vec3(ONE / _nonzero(x), ONE / _nonzero(y), ONE / _nonzero(z))


@stage
def _nonzero(rate: Vec) -> Vec:
    return simd.select(abs(rate) < LEAST, LEAST, rate)


@stage
def _any_enters(box: Aabb, origin: Vec3, reciprocal: Vec3, limit: Vec) -> bool:
    middle = times(box.centre - origin, reciprocal)
    span = times(box.half, absolute(reciprocal)) + absolute(middle) * (_ROUNDING - ONE)
    near = middle - span
    far = middle + span
    low = simd.maximum(simd.maximum(near.x, near.y), simd.maximum(near.z, ZERO))
    high = simd.minimum(simd.minimum(far.x, far.y), simd.minimum(far.z, limit))
    return simd.bits(low <= high) != 0


@stage
def cast_ray(model: Model, world: Data, ray: Ray, limit: Vec, seen: Filter) -> Hit:
    """Return what rays meet first, after `refit`. Their directions are about 1 long.

    `world` is a `single` one, and the rays are plain numbers or lanes.
    """
    distance, normal = no_crossing(ray)
    distance = simd.minimum(distance, limit)
    found = -1
    reciprocal = _reciprocal(ray.direction)
    node = 0
    while node < len(model.node_geom) and world.live[0]:
        if not (
            model.node_groups[node] & seen.groups
            and _any_enters(world.node_box[node], ray.origin, reciprocal, distance)
        ):
            node = model.node_end[node]
            continue
        geom = model.node_geom[node]
        node += 1
        if geom < 0 or model.geom_bodyid[geom] == seen.ignored_body:
            continue
        pose = geom_pose(model, world, geom)
        local = in_frame_of(pose, ray)
        met = _cross_geom(model, world, geom, local, distance, seen.sees_backs)
        is_first = _is_first(met, local, distance, seen.sees_backs)
        distance = simd.select(is_first, met.distance, distance)
        found = simd.select(is_first, geom, found)
        normal = choose(is_first, rotate(pose.orientation, met.normal), normal)
    return Hit(distance, found, unit(normal))


@stage
def _is_first(met: Crossing, ray: Ray, limit: Vec, sees_backs: bool) -> Vec:
    return (met.distance < limit) & ((dot(met.normal, ray.direction) < ZERO) | sees_backs)


@stage
def _cross_geom(
    model: Model, world: Data, geom: int, ray: Ray, limit: Vec, sees_backs: bool
) -> Crossing:
    kind = model.geom_type[geom]
    if kind == GeomType.PLANE:
        return cross_plane(world.geom_extent[geom], ray)
    if kind == GeomType.HFIELD:
        return cross_heightfield(model, model.geom_dataid[geom], ray, limit)
    if kind == GeomType.MESH:
        return _cross_mesh(model, model.geom_dataid[geom], ray, limit, sees_backs)
    return cross_primitive(kind, world.geom_extent[geom], ray)


@stage
def _cross_mesh(model: Model, mesh: int, ray: Ray, limit: Vec, sees_backs: bool) -> Crossing:
    """Walk the nearer child first. A bit for each level tells whether the other is still to come.

    That is the bit trail of Barringer and Akenine-Möller (2013).
    """
    distance = limit
    normal = no_crossing(ray).normal
    reciprocal = _reciprocal(ray.direction)
    x, y, z = ray.direction
    heading = Vec3(simd.float_total(x), simd.float_total(y), simd.float_total(z))
    node = model.mesh_bvhadr[mesh]
    trail = 0
    while True:
        if _any_enters(model.bvh_aabb[node], ray.origin, reciprocal, distance):
            face = model.bvh_face[node]
            if face < 0:
                first = model.bvh_child[node, 0]
                second = model.bvh_child[node, 1]
                apart = model.bvh_aabb[second].centre - model.bvh_aabb[first].centre
                node = first if dot(apart, heading) > ZERO else second
                trail = trail << 1 | 1
                continue
            points = model.mesh_vert
            corners = model.mesh_face
            met = cross_triangle(
                points[corners[face, 0]], points[corners[face, 1]], points[corners[face, 2]], ray
            )
            is_first = _is_first(met, ray, distance, sees_backs)
            distance = simd.select(is_first, met.distance, distance)
            normal = choose(is_first, met.normal, normal)
        if not trail:
            return Crossing(distance, normal)
        while not trail & 1:
            node = model.bvh_parent[node]
            trail >>= 1
        parent = model.bvh_parent[node]
        node = model.bvh_child[parent, 0] + model.bvh_child[parent, 1] - node
        trail ^= 1
