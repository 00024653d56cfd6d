"""Turns each world's candidate pairs into contacts, within that world's own budget."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import single
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import (
    ALONG_Y,
    ALONG_Z,
    HALF,
    ORIGIN,
    UNTURNED,
    ZERO,
    Axes,
    Pose,
    Vec3,
    axes_of,
    dot,
    into,
    inverse,
    norm,
    rotate,
    unit,
)
from worldbatch.rigid.collision import boxes, convex, patches, rounded, touches, walls
from worldbatch.rigid.collision.overflow import least_needed
from worldbatch.rigid.collision.planes import touch_plane
from worldbatch.rigid.collision.shapes import Shape, furthest, radius_of
from worldbatch.rigid.records import (
    BOX,
    CAPSULE,
    CYLINDER,
    HEIGHTFIELD,
    PLANE,
    SPHERE,
    Separator,
    Touch,
)
from worldbatch.rigid.tables import MOST_TOUCHES, Data, Model

_MOST_COUNTED = 2**31 - 1
_ROUNDING = f32(1e-4)  # of a pair's reach, which a separator's gap gives up
_ASKEW = f32(1e-8)  # the squared sine from which a capsule's axis can be a tangent


@stage
def find_contacts(model: Model, data: Data) -> None:
    for lane in range(simd.width()):
        world = single(data, lane)
        world.contact_count[0] = 0
        for index in range(world.candidates[0]):
            if world.candidate[index, 1] >> lane & 1:
                _collide(model, world, world.candidate[index, 0])


@stage
def _collide(model: Model, world: Data, pair: int) -> None:
    """Work along the first geom's axes and about the second's centre, where float32 is finest."""
    one = model.pair_geom[pair, 0]
    other = model.pair_geom[pair, 1]
    margin = model.pair_margin[pair]
    base = _pose_of(model, world, one)
    centre, orientation = _pose_of(model, world, other)
    frame = axes_of(base.orientation)
    first = _shape(model, one, UNTURNED, into(frame, base.position - centre))
    second = _shape(model, other, axes_of(inverse(base.orientation) @ orientation), ORIGIN)
    world.touches[0] = 0
    parts = 1  # of the first geom, that are convex
    if first.kind == PLANE:
        touch_plane(model, world, first, second, margin)
        parts = 0
    elif first.kind == HEIGHTFIELD:
        parts = walls.EDGES if walls.touch_heightfield(model, world, first, second, margin) else 0
    # One call serves geoms and edges, since a GPU's compiler copies the code for each call.
    for part in range(parts):
        one_part = first
        old = world.touches[0]
        if first.kind == HEIGHTFIELD:
            reach = norm(second.size) + radius_of(second) + margin
            one_part = walls.edge_near(model, first, part, reach)
            if one_part.size.z == ZERO or old > MOST_TOUCHES - touches.MOST_KEPT:
                continue
        apart = _touch_convex(model, world, one_part, second, margin)
        if first.kind == HEIGHTFIELD:
            walls.sift_edge(model, world, first, second, part, old)
        elif world.touches[0] == 0 and model.pair_memo[pair] >= 0:
            gap = dot(furthest(model, second, -apart)[0] - furthest(model, first, apart)[0], apart)
            gap -= radius_of(first) + radius_of(second)
            turn = _pose_of(model, world, one).orientation
            _remember_gap(model, world, pair, rotate(turn, apart), gap)
    if world.touches[0]:
        _keep_touches(model, world, pair)


@stage
def _pose_of(model: Model, world: Data, geom: int) -> Pose:
    return world.pose[model.geom_bodyid[geom]] @ model.geom_pose[geom]


@stage
def _keep_touches(model: Model, world: Data, pair: int) -> None:
    one = model.pair_geom[pair, 0]
    other = model.pair_geom[pair, 1]
    frame = axes_of(_pose_of(model, world, one).orientation)
    centre, orientation = _pose_of(model, world, other)
    axis = into(frame, rotate(orientation, ALONG_Z))
    is_lying = model.geom_type[one] == PLANE and model.geom_type[other] == CAPSULE
    is_lying = is_lying and axis.x * axis.x + axis.y * axis.y > _ASKEW
    if world.touches[0] > 1:
        touches.thin(world, touches.MOST_KEPT)
    for index in range(world.touches[0]):
        position, normal, distance = world.touch[index]
        touch = Touch(centre + frame @ position, frame @ normal, distance)
        # A pyramid of friction is not round, so its tangents are chosen as MuJoCo's are.
        tangent = ALONG_Y if abs(touch.normal.y) < HALF else ALONG_Z
        if is_lying:
            tangent = frame @ Vec3(axis.x, axis.y, ZERO)
        _keep(model, world, pair, touch, unit(tangent - touch.normal * dot(tangent, touch.normal)))


@stage
def _shape(model: Model, geom: int, axes: Axes, centre: Vec3) -> Shape:
    return Shape(
        model.geom_type[geom], model.geom_dataid[geom], model.geom_size[geom], axes, centre
    )


@stage(inline=False)
def _touch_convex(model: Model, world: Data, first: Shape, second: Shape, margin: Vec) -> Vec3:
    """Add the touches. If there is none, return a direction along which the shapes lie apart."""
    if second.kind <= CAPSULE:
        rounded.touch_capsules(world, first, second, margin)
        return ORIGIN
    if second.kind == BOX and first.kind == BOX:
        return boxes.touch_boxes(model, world, first, second, margin)
    is_capsule_on_box = second.kind == BOX and first.kind == CAPSULE and first.size.x > ZERO
    along = ZERO
    needs_nearest = True
    if is_capsule_on_box:
        along, needs_nearest = rounded.closest_along(first, second)
    touch = Touch(ORIGIN, ORIGIN, ZERO)
    if first.kind == SPHERE and (second.kind == BOX or second.kind == CYLINDER):
        touch = rounded.against_solid(first.centre, first.size.x, second)
    elif needs_nearest:
        touch = convex.nearest(model, world, first, second, margin)
    if is_capsule_on_box:
        lift = touch.normal * touch.distance
        return rounded.touch_capsule_and_box(world, first, second, along, lift, margin)
    if touch.distance < margin and model.several_touches:
        patches.spread(model, world, first, second, touch, (margin, ZERO))
    elif touch.distance < margin:
        touches.add(world, touch, ZERO)
    return touch.normal


@stage
def _remember_gap(model: Model, world: Data, pair: int, direction: Vec3, gap: Vec) -> None:
    one = model.pair_geom[pair, 0]
    other = model.pair_geom[pair, 1]
    between = dot(world.geom_centre[other] - world.geom_centre[one], direction)
    world.separator[model.pair_memo[pair]] = Separator(
        f32(pair + 1),
        into(world.axes[model.geom_bodyid[one]], direction),
        into(world.axes[model.geom_bodyid[other]], direction),
        between - gap + _ROUNDING * model.pair_reach[pair],
    )


@stage
def _keep(model: Model, world: Data, pair: int, touch: Touch, tangent: Vec3) -> None:
    count = world.contact_count[0]
    if count == len(world.contact):
        world.contacts_dropped[0] = min(world.contacts_dropped[0] + 1, _MOST_COUNTED)
        dropped = least_needed(model, world, pair, touch)
        if dropped == count:
            return
        count -= 1
        for index in range(dropped, count):
            world.contact_pair[index] = world.contact_pair[index + 1]
            world.contact[index] = world.contact[index + 1]
            world.contact_tangent[index] = world.contact_tangent[index + 1]
    world.contact_pair[count] = pair
    world.contact[count] = touch
    world.contact_tangent[count] = tangent
    world.contact_count[0] = count + 1
