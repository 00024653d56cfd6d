"""The sensors of shapes and cameras, which run world by world: rays, distances and enclosure."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import single
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.collision.gjk import gjk_epa
from worldbatch.rigid.collision.shapes import Shape, radius_of, support
from worldbatch.rigid.dynamics.frames import extent_of, geom_pose, site_pose
from worldbatch.rigid.dynamics.state import put_vector
from worldbatch.rigid.math import (
    HALF,
    HUGE,
    LEAST,
    ONE,
    ORIGIN,
    ZERO,
    Vec3,
    absolute,
    dot,
    norm,
    quat_inv,
    quat_to_mat,
    rotate,
    unit,
)
from worldbatch.rigid.rendering.bvh import Filter, cast_ray
from worldbatch.rigid.rendering.cameras import pixel_ray
from worldbatch.rigid.sensors.motion import sensor_frame
from worldbatch.rigid.tables import GEOM_GROUPS, Data, Model
from worldbatch.rigid.types import GeomType, ObjectType, Ray, RayField, SensorType

DISTANCE_SENSORS = (SensorType.GEOMDIST, SensorType.GEOMNORMAL, SensorType.GEOMFROMTO)
_ALL_GROUPS = 2**GEOM_GROUPS - 1


@stage
def append_number(world: Data, place: int, fields: int, bit: int, number: Vec) -> int:
    """Write a number into `readings` if `fields` has its bit, and return the next place."""
    if not fields >> bit & 1:
        return place
    world.readings[place] = number
    return place + 1


@stage(inline=False)
def append_vector(world: Data, place: int, fields: int, bit: int, vector: Vec3) -> int:
    if not fields >> bit & 1:
        return place
    put_vector(world.readings, place, vector)
    return place + 3


@stage
def read_ranges(model: Model, data: Data) -> None:
    """Read the rangefinders: a ray along a site's z, or one for each pixel of a camera."""
    for sensor in range(len(model.sensor_type)):
        if model.sensor_type[sensor] == SensorType.RANGEFINDER:
            for lane in range(simd.width()):
                _read_range(model, single(data, lane), sensor)


@stage
def _read_range(model: Model, world: Data, sensor: int) -> None:
    body, (position, orientation), _ = sensor_frame(model, world, sensor, False)
    axes = quat_to_mat(orientation)
    fields = model.sensor_intprm[sensor, 0]
    place = model.sensor_start[sensor]
    pixel = 0
    while place < model.sensor_start[sensor + 1]:
        local = Ray(ORIGIN, Vec3(ZERO, ZERO, ONE))
        if model.sensor_objtype[sensor, 0] == ObjectType.CAMERA:
            lens = model.camera[model.sensor_objid[sensor, 0]]
            line = simd.floor((f32(pixel) + HALF) / lens.width)
            aside, ahead = pixel_ray(lens, f32(pixel) - line * lens.width, line)
            local = Ray(aside, unit(ahead))
        pixel += 1
        ray = Ray(position + axes @ local.origin, axes @ local.direction)
        hit = cast_ray(model, world, ray, HUGE, Filter(_ALL_GROUPS, body, True))
        start = ray.origin + world.origin[0]
        direction = point = normal = ORIGIN
        distance = depth = -ONE
        if hit.geom >= 0:
            distance, _, normal = hit
            direction = ray.direction
            point = start + direction * distance
            depth = distance * abs(local.direction.z)
        place = append_number(world, place, fields, RayField.DIST.value, distance)
        place = append_vector(world, place, fields, RayField.DIR.value, direction)
        place = append_vector(world, place, fields, RayField.ORIGIN.value, start)
        place = append_vector(world, place, fields, RayField.POINT.value, point)
        place = append_vector(world, place, fields, RayField.NORMAL.value, normal)
        place = append_number(world, place, fields, RayField.DEPTH.value, depth)


@stage
def read_places(model: Model, data: Data) -> None:
    """Read `insidesite` and `camprojection`."""
    for sensor in range(len(model.sensor_type)):
        kind = model.sensor_type[sensor]
        if kind not in (SensorType.INSIDESITE, SensorType.CAMPROJECTION):
            continue
        first = model.sensor_start[sensor]
        reference = model.sensor_objid[sensor, 1]
        for lane in range(simd.width()):
            world = single(data, lane)
            point = sensor_frame(model, world, sensor, False).pose.position
            if kind == SensorType.INSIDESITE:
                world.readings[first] = ONE if is_in_site(model, world, reference, point) else ZERO
                continue
            position, orientation = sensor_frame(model, world, sensor, True).pose
            x, y, z = rotate(quat_inv(orientation), point - position)
            z = min(z, -LEAST) if z < ZERO else max(z, LEAST)
            lens = model.camera[reference]
            world.readings[first] = lens.width * HALF - lens.focal_x * x / z
            world.readings[first + 1] = lens.height * HALF + lens.focal_y * y / z


@stage(inline=False)
def is_in_site(model: Model, world: Data, site: int, point: Vec3) -> bool:
    position, orientation = site_pose(model, world, site)
    x, y, z = absolute(rotate(quat_inv(orientation), point - position))
    kind = model.site_type[site]
    size = extent_of(kind, world.site_size[site])
    if kind == GeomType.BOX:
        return bool(x < size.x and y < size.y and z < size.z)
    if kind == GeomType.ELLIPSOID:
        return bool(norm(Vec3(x / size.x, y / size.y, z / size.z)) < ONE)
    if kind == GeomType.CYLINDER and z >= size.z:
        return False
    return bool(norm(Vec3(x, y, max(z - size.z, ZERO))) < size.x)


@stage
def read_distances(model: Model, data: Data) -> None:
    """Read `distance`, `normal` and `fromto`, of the nearest two shapes within the cutoff."""
    for sensor in range(len(model.sensor_type)):
        if model.sensor_type[sensor] in DISTANCE_SENSORS:
            for lane in range(simd.width()):
                if single(data, lane).live[0]:
                    _read_distance(model, single(data, lane), sensor)


@stage
def _read_distance(model: Model, world: Data, sensor: int) -> None:
    least = model.sensor_cutoff[sensor]
    start = end = direction = ORIGIN
    for one in _shapes(model, sensor, 0):
        for other in _shapes(model, sensor, 1):
            first = _shape(model, world, model.sensor_objtype[sensor, 0], one)
            second = _shape(model, world, model.sensor_objtype[sensor, 1], other)
            point, normal, distance = _separation(model, world, first, second, least)
            if distance < least:
                least = distance
                start = point + world.origin[0]
                end = start + normal * distance
                direction = -normal if distance < ZERO else normal
    kind = model.sensor_type[sensor]
    place = model.sensor_start[sensor]
    if kind == SensorType.GEOMDIST:
        world.readings[place] = least
    elif kind == SensorType.GEOMNORMAL:
        put_vector(world.readings, place, direction)
    else:
        put_vector(world.readings, place, start)
        put_vector(world.readings, place + 3, end)


@stage
def _shapes(model: Model, sensor: int, side: int) -> range:
    """Return the geoms of a body, or else the one geom or site."""
    index = model.sensor_objid[sensor, side]
    if model.sensor_objtype[sensor, side] == ObjectType.BODY:
        return range(model.body_geom_start[index], model.body_geom_start[index + 1])
    return range(index, index + 1)


@stage
def _shape(model: Model, world: Data, kind: int, index: int) -> Shape:
    if kind == ObjectType.SITE:
        centre, orientation = site_pose(model, world, index)
        form = model.site_type[index]
        size = extent_of(form, world.site_size[index])
        return Shape(form, -1, size, quat_to_mat(orientation), centre)
    centre, orientation = geom_pose(model, world, index)
    size = world.geom_extent[index]
    axes = quat_to_mat(orientation)
    return Shape(model.geom_type[index], model.geom_dataid[index], size, axes, centre)


@stage
def _separation(
    model: Model, world: Data, first: Shape, second: Shape, reach: Vec
) -> tuple[Vec3, Vec3, Vec]:
    """Return the first shape's nearest point, the normal toward the second, and their distance."""
    if first.kind == GeomType.PLANE and second.kind == GeomType.PLANE:
        return ORIGIN, ORIGIN, HUGE
    if first.kind == GeomType.PLANE or second.kind == GeomType.PLANE:
        plane = first if first.kind == GeomType.PLANE else second
        solid = second if first.kind == GeomType.PLANE else first
        up = plane.axes.z
        lowest = support(model, solid, -up)[0] - up * radius_of(solid)
        height = dot(lowest - plane.centre, up)
        if first.kind == GeomType.PLANE:
            return lowest - up * height, up, height
        return lowest, -up, height
    position, normal, distance = gjk_epa(model, world, first, second, reach)
    return position - normal * (distance * HALF), normal, distance
