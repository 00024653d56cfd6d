"""The frames of bodies, inertias, geoms and sites, each from a world's own settings."""

from numpy import float32 as f32

from worldbatch.jit.stage import stage
from worldbatch.rigid.math import ZERO, Pose, Quat, Vec3
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import GeomType, ObjectType

BOUNDLESS = f32(1e15)  # whose square is still a float32


@stage
def root_position(model: Model, data: Data, body: int) -> Vec3:
    """Return the point that a body's `cdof`, `cvel`, `cinert` and `cfrc` are about."""
    return data.pose[model.body_rootid[body]].position


@stage
def pose_in_parent(data: Data, body: int) -> Pose:
    return Pose(data.body_pos[body], data.body_quat[body])


@stage
def point_on(data: Data, body: int, local: Vec3) -> Vec3:
    """Return where a point in a body's frame is, from the origin."""
    return data.pose[body].position + data.step_xmat[body] @ local


@stage
def inertial_orientation(data: Data, body: int) -> Quat:
    return data.pose[body].orientation @ data.body_iquat[body]


@stage
def site_point(model: Model, data: Data, site: int) -> Vec3:
    return point_on(data, model.site_bodyid[site], data.site_pos[site])


@stage
def site_pose(model: Model, data: Data, site: int) -> Pose:
    return data.pose[model.site_bodyid[site]] @ Pose(data.site_pos[site], data.site_quat[site])


@stage
def geom_pose(model: Model, data: Data, geom: int) -> Pose:
    return data.pose[model.geom_bodyid[geom]] @ Pose(data.geom_pos[geom], data.geom_quat[geom])


@stage(inline=False)
def object_pose(data: Data, kind: int, index: int, body: int) -> Pose:
    """Return the pose of any `ObjectType` on a body, or else the body's own."""
    carrier = data.pose[body]
    if kind == ObjectType.SITE:
        return carrier @ Pose(data.site_pos[index], data.site_quat[index])
    if kind == ObjectType.GEOM:
        return carrier @ Pose(data.geom_pos[index], data.geom_quat[index])
    if kind == ObjectType.CAMERA:
        return carrier @ Pose(data.cam_pos[index], data.cam_quat[index])
    if kind == ObjectType.BODY:
        return carrier @ Pose(data.body_ipos[index], data.body_iquat[index])
    return carrier


@stage
def extent_of(kind: int, size: Vec3) -> Vec3:
    """Return one geom's or site's size as half of its bounding box, less a capsule's caps."""
    x, y, z = size
    if kind == GeomType.SPHERE:
        return Vec3(x, x, ZERO)
    if kind in (GeomType.CAPSULE, GeomType.CYLINDER):
        return Vec3(x, x, y)
    if kind == GeomType.PLANE:
        return Vec3(x if x > ZERO else BOUNDLESS, y if y > ZERO else BOUNDLESS, z)
    return size
