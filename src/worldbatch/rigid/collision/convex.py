"""Where any two convex shapes are closest, or deepest in each other.

Both work on the set of all points of the second core minus points of the first. GJK closes in on
the origin from outside. If the origin is inside, EPA grows a polytope around it.
"""

from numpy import float32 as f32

from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import (
    ALONG_Z,
    HUGE,
    ONE,
    TINY,
    UNTURNED,
    ZERO,
    Vec3,
    cross,
    dot,
    norm,
    unit,
)
from worldbatch.rigid.collision.shapes import Shape, furthest, radius_of
from worldbatch.rigid.collision.touches import touch_below
from worldbatch.rigid.records import Corner, Plane, Touch, Vertices
from worldbatch.rigid.tables import MOST_CORNERS, Data, Model

_MOST_STEPS = 32
# Shares of the smaller shape's size. Closer than the second, rounding would decide the normal.
_TOLERANCE = f32(1e-6)
_TOUCHING = f32(1e-4)
_WELL_APART = f32(0.8)  # the share of their distance that must be proved, of shapes out of reach


@stage(inline=False)
def nearest(model: Model, world: Data, first: Shape, second: Shape, margin: Vec) -> Touch:
    """Return the one touch of two shapes. Beyond the margin it is only roughly right.

    It lies between the first three of `world.corner`, which may repeat.
    """
    radii = radius_of(first) + radius_of(second)
    scale = min(norm(first.size), norm(second.size))
    start = first.centre - second.centre
    closest = _extreme(model, first, second, start if dot(start, start) > TINY else ALONG_Z)
    world.corner[0] = closest
    count = 1
    proved = -HUGE
    for _ in range(_MOST_STEPS):
        distance = norm(closest.difference)
        normal = unit(closest.difference)
        if distance < scale * _TOUCHING:
            proved = -HUGE
            break
        corner = _extreme(model, first, second, -normal)
        gap = dot(corner.difference, normal)
        proved = max(proved, gap)
        if distance - gap < scale * _TOLERANCE or gap > max(margin + radii, distance * _WELL_APART):
            break
        if count == 3 and proved <= ZERO and _encloses(world, corner.difference):
            world.corner[3] = corner
            count = 4
            break
        closest, count, closer = _approach(world, count, corner, closest)
        if not closer:
            break
    distance = norm(closest.difference)
    normal = unit(closest.difference)
    for index in range(count, 3):
        world.corner[index] = world.corner[0]
    if proved <= ZERO:
        _complete_tetrahedron(model, world, first, second, count)
        closest, normal, distance = _expand(model, world, first, second, scale * _TOLERANCE)
    point = closest.on_first + normal * distance
    return touch_below(point, radius_of(second), normal, distance - radii)


@stage(inline=False)
def _extreme(model: Model, first: Shape, second: Shape, direction: Vec3) -> Corner:
    on_first, one = furthest(model, first, -direction)
    on_second, other = furthest(model, second, direction)
    return Corner(on_second - on_first, on_first, Vertices(f32(one), f32(other)))


@stage
def _encloses(world: Data, apex: Vec3) -> bool:
    """Return whether the origin is between a triangle of corners and a point beyond it."""
    a = world.corner[0].difference
    b = world.corner[1].difference
    c = world.corner[2].difference
    x = dot(cross(a, b), apex)
    y = dot(cross(b, c), apex)
    z = dot(cross(c, a), apex)
    return bool(min(x, y, z) >= ZERO or max(x, y, z) <= ZERO)


@stage(inline=False)
def _project(apex: Corner, first: Corner, second: Corner) -> tuple[Corner, bool]:
    """Return the point of a triangle's plane that is closest to the origin, and if it is inside."""
    start = apex.difference
    along = first.difference - start
    across = second.difference - start
    normal = cross(along, across)
    scaled = normal * (ONE / dot(normal, normal))
    u = dot(cross(across, start), scaled)
    v = dot(cross(start, along), scaled)
    on_first = apex.on_first * (ONE - u - v) + first.on_first * u + second.on_first * v
    is_inside = u > ZERO and v > ZERO and u + v < ONE
    return Corner(scaled * dot(start, normal), on_first, apex.vertices), is_inside


@stage
def _approach(world: Data, count: int, apex: Corner, last: Corner) -> tuple[Corner, int, bool]:
    """Keep the part of the simplex, with a new apex, that is closest to the origin."""
    start = apex.difference
    corners = world.corner
    best = apex
    least = dot(start, start)
    one = -1
    two = -1
    for index in range(count):
        edge = corners[index].difference - start
        share = -dot(start, edge) / dot(edge, edge)
        point = start + edge * share
        if ZERO < share < ONE and dot(point, point) < least:
            on_first = apex.on_first + (corners[index].on_first - apex.on_first) * share
            best = Corner(point, on_first, apex.vertices)
            least = dot(point, point)
            one = index
            two = -1
        for other in range(index):
            found, inside = _project(apex, corners[index], corners[other])
            if inside and dot(found.difference, found.difference) <= least:
                best = found
                least = dot(found.difference, found.difference)
                one = index
                two = other
    if not least < dot(last.difference, last.difference):
        return last, count, False
    corners[0], corners[1], corners[2] = apex, corners[max(one, 0)], corners[max(two, 0)]
    return best, 1 + (one >= 0) + (two >= 0), True


@stage(inline=False)
def _complete_tetrahedron(
    model: Model, world: Data, first: Shape, second: Shape, count: int
) -> None:
    """Add the corners that lie furthest from the point, line or plane of those that there are."""
    start = world.corner[0].difference
    for index in range(count, 4):
        edge = world.corner[1].difference - start
        widest = -ONE
        for trial in range(6 if index < 3 else 2):
            direction = UNTURNED[trial >> 1]
            if index > 1:
                direction = cross(
                    edge, direction if index == 2 else world.corner[2].difference - start
                )
            corner = _extreme(
                model, first, second, -unit(direction) if trial & 1 else unit(direction)
            )
            width = abs(dot(corner.difference - start, direction))
            if width > widest:
                world.corner[index] = corner
                widest = width


@stage(inline=False)
def _put_facet(world: Data, facet: int, a: int, b: int, c: int) -> None:
    start = world.corner[a].difference
    normal = cross(world.corner[b].difference - start, world.corner[c].difference - start)
    is_sound = dot(normal, normal) > TINY
    world.facet[facet] = Plane(unit(normal), dot(unit(normal), start) if is_sound else HUGE)
    names = world.facet_corner
    names[facet, 0] = a
    names[facet, 1] = b
    names[facet, 2] = c


@stage(inline=False)
def _expand(
    model: Model, world: Data, first: Shape, second: Shape, tolerance: Vec
) -> tuple[Corner, Vec3, Vec]:
    """Return the deepest point, and the normal and signed distance of the shortest way out.

    Every direction tried is a true way out, so a polytope that rounding spoils does no harm.
    """
    corners = world.corner
    names = world.facet_corner
    _put_facet(world, 0, 0, 1, 2)
    if dot(world.facet[0].normal, corners[3].difference) > world.facet[0].offset:
        corners[0], corners[1] = corners[1], corners[0]
    for facet, (a, b, c) in enumerate(((0, 1, 2), (0, 3, 1), (1, 3, 2), (2, 3, 0))):
        _put_facet(world, facet, a, b, c)
    facets = 4
    deepest = (0, 1, 2)
    normal = ALONG_Z
    depth = HUGE
    for count in range(4, MOST_CORNERS):
        inmost = 0
        for facet in range(facets):
            inmost = facet if world.facet[facet].offset < world.facet[inmost].offset else inmost
        outward, offset = world.facet[inmost]
        if offset >= HUGE:
            break
        corners[count] = _extreme(model, first, second, outward)
        reach = dot(corners[count].difference, outward)
        if reach < depth + tolerance:
            deepest = names[inmost, 0], names[inmost, 1], names[inmost, 2]
            normal = -outward
            depth = reach
        if reach - offset < tolerance:
            break
        facets = _add_corner(world, facets, count, tolerance * f32(0.1))
    a, b, c = deepest
    corners[0], corners[1], corners[2] = corners[a], corners[b], corners[c]
    return _project(corners[0], corners[1], corners[2])[0], normal, -depth if depth < HUGE else HUGE


@stage
def _add_corner(world: Data, facets: int, corner: int, tolerance: Vec) -> int:
    """Remove the facets that a new corner sees, and join it to the rim of the hole."""
    kept = edges = 0
    names = world.facet_corner
    rim = world.rim
    for facet in range(facets):
        normal, offset = world.facet[facet]
        if dot(normal, world.corner[corner].difference) <= offset + tolerance:
            world.facet[kept] = world.facet[facet]
            for side in range(3):
                names[kept, side] = names[facet, side]
            kept += 1
            continue
        for side in range(3):
            start = names[facet, side]
            end = names[facet, side + 1 if side < 2 else 0]
            twin = 0
            while twin < edges and (rim[twin, 0] != end or rim[twin, 1] != start):
                twin += 1
            if twin < edges:
                edges -= 1
                start = rim[edges, 0]
                end = rim[edges, 1]
            else:
                edges += 1
            rim[twin, 0] = start
            rim[twin, 1] = end
    edges = min(edges, len(world.facet) - kept)
    for edge in range(edges):
        _put_facet(world, kept + edge, rim[edge, 0], rim[edge, 1], corner)
    return kept + edges
