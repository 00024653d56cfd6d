"""The sensors of contacts, which run world by world: `touch` and `contact`."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import single
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.dynamics.frames import extent_of, root_position, site_pose
from worldbatch.rigid.dynamics.state import live_contacts
from worldbatch.rigid.math import (
    ALONG_X,
    ALONG_Y,
    HUGE,
    LEAST,
    ONE,
    ORIGIN,
    ZERO,
    Mat3,
    Spatial,
    Vec3,
    cross,
    dot,
    force_from,
    motion_at,
    mul_transposed,
    norm,
)
from worldbatch.rigid.rendering.shapes import in_frame_of, ray_primitive
from worldbatch.rigid.sensors.geometry import append_number, append_vector, is_in_site
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import (
    ContactField,
    ContactPoint,
    ObjectType,
    Ray,
    Reduction,
    SensorType,
)

_STILL = Spatial(ORIGIN, ORIGIN)


@stage
def read_touch(model: Model, data: Data) -> None:
    for sensor in range(len(model.sensor_type)):
        if model.sensor_type[sensor] == SensorType.TOUCH:
            for lane in range(simd.width()):
                world = single(data, lane)
                site = model.sensor_objid[sensor, 0]
                world.readings[model.sensor_start[sensor]] = _touch(model, world, site)


@stage
def _touch(model: Model, world: Data, site: int) -> Vec:
    """Sum the normal forces on a site's body whose outward ray meets the site."""
    total = ZERO
    for contact in range(live_contacts(world)):
        for side in range(2):
            geom = model.pair_geom[world.contact_pair[contact], side]
            if model.geom_bodyid[geom] != model.site_bodyid[site]:
                continue
            position, normal, _ = world.contact[contact]
            outward = Ray(position - world.origin[0], -normal if side else normal)
            ray = in_frame_of(site_pose(model, world, site), outward)
            kind = model.site_type[site]
            if ray_primitive(kind, extent_of(kind, world.site_size[site]), ray) < HUGE:
                total += dot(world.contact_push[contact].force, normal)
    return total


@stage
def read_contacts(model: Model, data: Data) -> None:
    for sensor in range(len(model.sensor_type)):
        if model.sensor_type[sensor] != SensorType.CONTACT:
            continue
        for index in range(model.sensor_start[sensor], model.sensor_start[sensor + 1]):
            data.readings[index] = ZERO
        for lane in range(simd.width()):
            world = single(data, lane)
            found = 0
            for contact in range(live_contacts(world)):
                world.contact_sense[contact] = _match(model, world, sensor, contact)
                found += world.contact_sense[contact] != 0
            if found and model.sensor_intprm[sensor, 1] == Reduction.NETFORCE:
                _write_sum(model, world, sensor, found)
            elif found:
                _write_slots(model, world, sensor, found)


@stage
def _match(model: Model, world: Data, sensor: int, contact: int) -> int:
    """Return 1 if a contact goes from the sensor's first object to its second, -1 if back, or 0."""
    one = model.pair_geom[world.contact_pair[contact], 0]
    other = model.pair_geom[world.contact_pair[contact], 1]
    if model.sensor_objtype[sensor, 0] == ObjectType.SITE:
        point = world.contact[contact].position - world.origin[0]
        if not is_in_site(model, world, model.sensor_objid[sensor, 0], point):
            return 0
    if _holds(model, sensor, 0, one) and _holds(model, sensor, 1, other):
        return 1
    return -1 if _holds(model, sensor, 0, other) and _holds(model, sensor, 1, one) else 0


@stage
def _holds(model: Model, sensor: int, side: int, geom: int) -> bool:
    kind = model.sensor_objtype[sensor, side]
    index = model.sensor_objid[sensor, side]
    if kind == ObjectType.GEOM:
        return geom == index
    if kind == ObjectType.BODY:
        return model.geom_bodyid[geom] == index
    if kind == ObjectType.XBODY:  # a subtree
        return index <= model.geom_bodyid[geom] < model.body_subtree_end[index]
    return True


@stage
def _write_slots(model: Model, world: Data, sensor: int, found: int) -> None:
    """Give each slot the next contact by the sensor's `reduce`, in that contact's frame."""
    place = model.sensor_start[sensor]
    for _ in range(found):
        if place == model.sensor_start[sensor + 1]:
            break
        contact = _best(world, model.sensor_intprm[sensor, 1])
        sense = f32(world.contact_sense[contact])
        world.contact_sense[contact] = 0
        position, normal, distance = world.contact[contact]
        tangent = world.contact_tangent[contact]
        # Seen from the other geom, the first two axes and all vectors turn round.
        frame = Mat3(normal, tangent, cross(normal, tangent) * sense)
        force, torque = world.contact_push[contact]
        motion = _STILL
        for side in range(2):
            body = model.geom_bodyid[model.pair_geom[world.contact_pair[contact], side]]
            offset = position - world.origin[0] - root_position(model, world, body)
            motion = motion_at(world.step_cvel[body], offset) - motion
        place = _write_slot(
            world,
            place,
            model.sensor_intprm[sensor, 0],
            found,
            Spatial(mul_transposed(frame, torque), mul_transposed(frame, force)),
            ContactPoint(position, normal * sense, distance),
            tangent * sense,
            Spatial(mul_transposed(frame, motion.angular), mul_transposed(frame, motion.linear)),
        )


@stage
def _best(world: Data, reduction: int) -> int:
    """Return the first, the deepest or the strongest of the matching contacts that are left."""
    best = -1
    least = HUGE
    for contact in range(live_contacts(world)):
        rank = ZERO
        if reduction == Reduction.MINDIST:
            rank = world.contact[contact].distance
        elif reduction == Reduction.MAXFORCE:
            rank = -norm(world.contact_push[contact].force)
        if world.contact_sense[contact] and (best < 0 or rank < least):
            best = contact
            least = rank
    return best


@stage
def _write_sum(model: Model, world: Data, sensor: int, found: int) -> None:
    """Write the net wrench, along the world's axes, about the contacts' centroid by force."""
    moment = ORIGIN
    weight = ZERO
    total = _STILL
    for contact in range(live_contacts(world)):
        if world.contact_sense[contact]:
            position = world.contact[contact].position - world.origin[0]
            force, torque = world.contact_push[contact]
            moment += position * norm(force)
            weight += norm(force)
            total += force_from(position, Spatial(torque, force)) * f32(
                world.contact_sense[contact]
            )
    centre = moment * (ONE / max(weight, LEAST))
    point = ContactPoint(centre + world.origin[0] if weight > LEAST else ORIGIN, ALONG_X, ZERO)
    place = model.sensor_start[sensor]
    fields = model.sensor_intprm[sensor, 0]
    _write_slot(world, place, fields, found, force_from(-centre, total), point, ALONG_Y, _STILL)


@stage(inline=False)
def _write_slot(
    world: Data,
    place: int,
    fields: int,
    found: int,
    wrench: Spatial,
    point: ContactPoint,
    tangent: Vec3,
    motion: Spatial,
) -> int:
    place = append_number(world, place, fields, ContactField.FOUND.value, f32(found))
    place = append_vector(world, place, fields, ContactField.FORCE.value, wrench.linear)
    place = append_vector(world, place, fields, ContactField.TORQUE.value, wrench.angular)
    place = append_number(world, place, fields, ContactField.DIST.value, point.distance)
    place = append_vector(world, place, fields, ContactField.POS.value, point.position)
    place = append_vector(world, place, fields, ContactField.NORMAL.value, point.normal)
    place = append_vector(world, place, fields, ContactField.TANGENT.value, tangent)
    place = append_vector(world, place, fields, ContactField.LINVEL.value, motion.linear)
    return append_vector(world, place, fields, ContactField.ANGVEL.value, motion.angular)
