"""The narrowphase, and each world's list of contacts."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import single
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.collision import manifold
from worldbatch.rigid.collision.gjk import gjk_epa
from worldbatch.rigid.collision.heightfield_walls import (
    EDGES,
    collide_heightfield,
    edge_near,
    filter_edge_contacts,
)
from worldbatch.rigid.collision.manifold import Tolerances
from worldbatch.rigid.collision.primitives import (
    closest_along,
    collide_boxes,
    collide_capsule_box,
    collide_capsules,
    collide_plane,
    collide_sphere_solid,
)
from worldbatch.rigid.collision.shapes import (
    Shape,
    is_rounded,
    radius_of,
    support,
)
from worldbatch.rigid.dynamics.frames import geom_pose
from worldbatch.rigid.math import (
    ALONG_Y,
    ALONG_Z,
    HALF,
    HUGE,
    IDENTITY,
    ONE,
    ORIGIN,
    ZERO,
    Mat3,
    Vec3,
    dot,
    mul_transposed,
    norm,
    quat_inv,
    quat_to_mat,
    rotate,
    unit,
)
from worldbatch.rigid.tables import MAX_COUNT, MAX_MANIFOLD_POINTS, MAX_PAIR_CONTACTS, Data, Model
from worldbatch.rigid.types import ContactPoint, GeomType, SeparatingAxis

_ROUNDING = f32(1e-4)  # of a pair's reach, which the gap along a cached axis gives up
_ASKEW = f32(1e-8)  # the squared sine from which a capsule's axis can be a tangent


_LEVEL = f32(0.005)  # radians


@stage
def narrowphase(model: Model, data: Data) -> None:
    """Turn each world's candidate pairs into contacts, within that world's own budget."""
    for lane in range(simd.width()):
        world = single(data, lane)
        if not world.skipped[0]:
            world.contact_count[0] = 0
        for index in range(world.ncandidate[0]):
            if world.candidate_lanes[index] >> lane & 1:
                _collide(model, world, world.candidate_pair[index])


@stage
def _collide(model: Model, world: Data, pair: int) -> None:
    """Find one pair's contacts.

    It works along the first geom's axes and about the second's centre, where float32 is finest.
    """
    one = model.pair_geom[pair, 0]
    other = model.pair_geom[pair, 1]
    margin = world.pair_clearance[pair]
    base = geom_pose(model, world, one)
    centre, orientation = geom_pose(model, world, other)
    frame = quat_to_mat(base.orientation)
    first = shape_of(model, world, one, IDENTITY, mul_transposed(frame, base.position - centre))
    second = shape_of(
        model, world, other, quat_to_mat(quat_inv(base.orientation) @ orientation), ORIGIN
    )
    world.manifold_size[0] = 0
    parts = 1  # of the first geom, that are convex
    if first.kind == GeomType.PLANE:
        collide_plane(model, world, first, second, margin)
        parts = 0
    elif first.kind == GeomType.HFIELD:
        parts = EDGES if collide_heightfield(model, world, first, second, margin) else 0
    # One call serves geoms and edges, since a GPU's compiler copies the code for each call.
    for part in range(parts):
        one_part = first
        old = world.manifold_size[0]
        if first.kind == GeomType.HFIELD:
            reach = norm(second.size) + radius_of(second) + margin
            one_part = edge_near(model, first, part, reach)
            if one_part.size.z == ZERO or old > MAX_MANIFOLD_POINTS - MAX_PAIR_CONTACTS:
                continue
        apart = _collide_convex(model, world, one_part, second, margin)
        if first.kind == GeomType.HFIELD:
            filter_edge_contacts(model, world, first, second, part, old)
        elif world.manifold_size[0] == 0 and model.pair_cached_axis[pair] >= 0:
            gap = dot(support(model, second, -apart)[0] - support(model, first, apart)[0], apart)
            gap -= radius_of(first) + radius_of(second)
            turn = geom_pose(model, world, one).orientation
            _cache_axis(model, world, pair, rotate(turn, apart), gap)
    if world.manifold_size[0]:
        _keep_manifold(model, world, pair, frame, centre, second.axes.z)


@stage
def _keep_manifold(
    model: Model, world: Data, pair: int, frame: Mat3, centre: Vec3, axis: Vec3
) -> None:
    """Reduce the manifold, and append it to the world's contacts, each with a tangent.

    The manifold and the second geom's `axis` are along `frame`, and about `centre`.
    """
    one = model.pair_geom[pair, 0]
    other = model.pair_geom[pair, 1]
    is_lying = model.geom_type[one] == GeomType.PLANE and model.geom_type[other] == GeomType.CAPSULE
    is_lying = is_lying and axis.x * axis.x + axis.y * axis.y > _ASKEW
    if world.manifold_size[0] > 1:
        manifold.reduce(world, MAX_PAIR_CONTACTS)
    for index in range(world.manifold_size[0]):
        position, normal, distance = world.manifold[index]
        contact = ContactPoint(centre + frame @ position, frame @ normal, distance)
        # A pyramidal friction cone is not round, so its tangents are chosen as MuJoCo's are.
        tangent = ALONG_Y if abs(contact.normal.y) < HALF else ALONG_Z
        if is_lying:
            tangent = frame @ Vec3(axis.x, axis.y, ZERO)
        _keep(
            model,
            world,
            pair,
            contact,
            unit(tangent - contact.normal * dot(tangent, contact.normal)),
        )


@stage
def shape_of(model: Model, world: Data, geom: int, axes: Mat3, centre: Vec3) -> Shape:
    return Shape(
        model.geom_type[geom], model.geom_dataid[geom], world.geom_extent[geom], axes, centre
    )


@stage(inline=False)
def _collide_convex(model: Model, world: Data, first: Shape, second: Shape, margin: Vec) -> Vec3:
    """Add the contacts of two convex shapes. If there is none, return a separating axis."""
    if is_rounded(second):
        collide_capsules(world, first, second, margin)
        return ORIGIN
    if second.kind == GeomType.BOX and first.kind == GeomType.BOX:
        return collide_boxes(model, world, first, second, margin)
    is_capsule_on_box = (
        second.kind == GeomType.BOX and first.kind == GeomType.CAPSULE and first.size.x > ZERO
    )
    along = ZERO
    needs_nearest = True
    if is_capsule_on_box:
        along, needs_nearest = closest_along(first, second)
    contact = ContactPoint(ORIGIN, ORIGIN, ZERO)
    if first.kind == GeomType.SPHERE and (
        second.kind == GeomType.BOX or second.kind == GeomType.CYLINDER
    ):
        contact = collide_sphere_solid(first.centre, first.size.x, second)
    elif needs_nearest:
        contact = gjk_epa(model, world, first, second, margin)
    if is_capsule_on_box:
        lift = contact.normal * contact.distance
        return collide_capsule_box(world, first, second, along, lift, margin)
    if contact.distance < margin and model.multiccd:
        manifold.expand(model, world, first, second, contact, Tolerances(margin, ZERO))
    elif contact.distance < margin:
        manifold.add(world, contact, ZERO)
    return contact.normal


@stage
def _cache_axis(model: Model, world: Data, pair: int, direction: Vec3, gap: Vec) -> None:
    """Cache a separating axis, by which the broadphase culls the pair in later steps."""
    one = model.pair_geom[pair, 0]
    other = model.pair_geom[pair, 1]
    between = dot(world.geom_centre[other] - world.geom_centre[one], direction)
    world.cached_axis[model.pair_cached_axis[pair]] = SeparatingAxis(
        f32(pair + 1),
        mul_transposed(world.step_xmat[model.geom_bodyid[one]], direction),
        mul_transposed(world.step_xmat[model.geom_bodyid[other]], direction),
        between - gap + _ROUNDING * world.pair_reach[pair],
    )


@stage
def _keep(model: Model, world: Data, pair: int, contact: ContactPoint, tangent: Vec3) -> None:
    """Append a contact. If the list is full, count an overflow and drop the least needed."""
    count = world.contact_count[0]
    if count == len(world.contact):
        world.contacts_dropped[0] = min(world.contacts_dropped[0] + 1, MAX_COUNT)
        dropped = _least_needed(model, world, pair, contact)
        if dropped == count:
            return
        count -= 1
        for index in range(dropped, count):
            world.contact_pair[index] = world.contact_pair[index + 1]
            world.contact[index] = world.contact[index + 1]
            world.contact_tangent[index] = world.contact_tangent[index + 1]
    world.contact_pair[count] = pair
    world.contact[count] = contact
    world.contact_tangent[count] = tangent
    world.contact_count[0] = count + 1


@stage(inline=False)
def _least_needed(model: Model, world: Data, pair: int, new: ContactPoint) -> int:
    """Return the index of the contact to drop from a full list, or its length for the new one.

    The body pair with the most contacts gives up one of the two that are most alike, so that the
    others still span each support polygon.
    """
    first, end = _longest_run(model, world, pair, new)
    other = pair if first == len(world.contact) else world.contact_pair[first]
    reach = min(
        world.geom_reach[model.pair_geom[other, 0]], world.geom_reach[model.pair_geom[other, 1]]
    )
    centre = ORIGIN
    for index in range(first, end):
        centre += _contact_at(world, index, new).position * (ONE / f32(end - first))
    dropped = first
    least = HUGE
    for one in range(first + 1, end):
        a = _contact_at(world, one, new)
        for earlier in range(first, one):
            b = _contact_at(world, earlier, new)
            apart = a.position - b.position
            turn = dot(a.normal, b.normal)
            difference = dot(apart, apart) + reach * reach * (ONE - turn * turn)
            if difference < least:
                least = difference
                dropped = one if _is_less_needed(a, b, centre) else earlier
    return dropped


@stage
def _is_less_needed(contact: ContactPoint, other: ContactPoint, centre: Vec3) -> bool:
    """Prefer the deeper one, or if they are level the outer one, lest the choice flicker."""
    rise = contact.distance - other.distance
    if abs(rise) > _LEVEL * norm(contact.position - other.position):
        return bool(rise > ZERO)
    return bool(norm(contact.position - centre) <= norm(other.position - centre))


@stage
def _contact_at(world: Data, index: int, new: ContactPoint) -> ContactPoint:
    return new if index == len(world.contact) else world.contact[index]


@stage
def _longest_run(model: Model, world: Data, pair: int, new: ContactPoint) -> tuple[int, int]:
    """Return the bounds of the longest run of one body pair's contacts; of ties, the shallowest."""
    count = len(world.contact)
    best = (0, 1)
    claim = (0, -HUGE)
    first = 0
    last_bodypair = -1
    deepest = HUGE
    for index in range(count + 2):
        bodypair = -1
        if index <= count:
            bodypair = model.pair_bodypair[pair if index == count else world.contact_pair[index]]
        if bodypair != last_bodypair:
            if index and (index - first, deepest) > claim:
                best = (first, index)
                claim = (index - first, deepest)
            first = index
            last_bodypair = bodypair
            deepest = HUGE
        if index <= count:
            deepest = min(deepest, _contact_at(world, index, new).distance)
    return best
