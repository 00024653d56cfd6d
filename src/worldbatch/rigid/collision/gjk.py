"""GJK and EPA: where any two convex shapes are closest, or deepest in each other.

Both work on the Minkowski difference, the points of the second core minus those of the first. GJK
(Gilbert, Johnson and Keerthi, 1988) moves a simplex toward the origin. If the origin is inside, the
expanding polytope algorithm (EPA; van den Bergen, 2001) finds the penetration depth.
"""

from numpy import float32 as f32

from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.collision.manifold import contact_below
from worldbatch.rigid.collision.shapes import Shape, radius_of, support
from worldbatch.rigid.math import (
    ALONG_Z,
    HALF,
    HUGE,
    IDENTITY,
    ONE,
    TINY,
    ZERO,
    Vec3,
    cross,
    dot,
    mul_transposed,
    norm,
    unit,
)
from worldbatch.rigid.tables import MAX_POLYTOPE_VERTICES, Data, Model
from worldbatch.rigid.types import ContactPoint, GeomType, Plane, SupportPoint, Vertices

_MAX_STEPS = 32
# Shares of the smaller shape's size. Closer than the second, rounding would decide the normal.
_TOLERANCE = f32(1e-6)
_TOUCHING = f32(1e-4)
_BEYOND = f32(1.001)  # times a shape's bounding sphere
_WELL_APART = f32(0.8)  # the fraction of their distance that must be proved, of shapes out of reach


@stage(inline=False)
def gjk_epa(model: Model, world: Data, first: Shape, second: Shape, margin: Vec) -> ContactPoint:
    """Return the closest or deepest contact of two shapes, by GJK and, if their cores overlap, EPA.

    Beyond the margin it is only roughly right. It lies between the first three vertices of
    `world.polytope`, which may repeat.
    """
    radii = radius_of(first) + radius_of(second)
    scale = min(norm(first.size), norm(second.size))
    start = first.centre - second.centre
    closest = _minkowski_support(
        model, first, second, start if dot(start, start) > TINY else ALONG_Z
    )
    world.polytope[0] = closest
    count = 1
    proved = -HUGE
    for _ in range(_MAX_STEPS):
        distance = norm(closest.difference)
        normal = unit(closest.difference)
        if distance < scale * _TOUCHING:
            proved = -HUGE
            break
        vertex = _minkowski_support(model, first, second, -normal)
        gap = dot(vertex.difference, normal)
        proved = max(proved, gap)
        if distance - gap < scale * _TOLERANCE or gap > max(margin + radii, distance * _WELL_APART):
            break
        if count == 3 and proved <= ZERO and _encloses(world, vertex.difference):
            world.polytope[3] = vertex
            count = 4
            break
        closest, count, closer = _reduce_simplex(world, count, vertex, closest)
        if not closer:
            break
    distance = norm(closest.difference)
    normal = unit(closest.difference)
    for index in range(count, 3):
        world.polytope[index] = world.polytope[0]
    if proved <= ZERO:
        _complete_tetrahedron(model, world, first, second, count)
        closest, normal, distance = _epa(model, world, first, second, scale * _TOLERANCE)
    point = closest.on_first + normal * distance
    if not norm(point - second.centre) <= norm(second.size) * _BEYOND:  # from a sliver of a facet
        point, _ = support(model, second, -normal)
    if second.kind == GeomType.ELLIPSOID:
        normal = -_polished(second, point, -normal, distance)
    elif first.kind == GeomType.ELLIPSOID:
        normal = _polished(first, closest.on_first, normal, distance)
    return contact_below(point, radius_of(second), normal, distance - radii)


@stage
def _polished(ellipsoid: Shape, point: Vec3, outward: Vec3, distance: Vec) -> Vec3:
    """Return a better normal at an ellipsoid's point than that of the polytope's facet.

    A facet whose depth is right to float32 may lean by 1e-3. The point is then off by only that
    lean times the distance. So the surface's own normal counts by its radius of curvature.
    """
    x, y, z = ellipsoid.size
    local = mul_transposed(ellipsoid.axes, point - ellipsoid.centre)
    gradient = Vec3(local.x / (x * x), local.y / (y * y), local.z / (z * z))
    radius = x * y * z * dot(gradient, gradient)
    if distance < -HALF * radius:
        return outward
    return unit(ellipsoid.axes @ unit(gradient) * radius + outward * distance)


@stage(inline=False)
def _minkowski_support(model: Model, first: Shape, second: Shape, direction: Vec3) -> SupportPoint:
    """Return the support point of the Minkowski difference."""
    on_first, one = support(model, first, -direction)
    on_second, other = support(model, second, direction)
    return SupportPoint(on_second - on_first, on_first, Vertices(f32(one), f32(other)))


@stage
def _encloses(world: Data, apex: Vec3) -> bool:
    """Return whether the origin is between the simplex's triangle and a point beyond it."""
    a = world.polytope[0].difference
    b = world.polytope[1].difference
    c = world.polytope[2].difference
    x = dot(cross(a, b), apex)
    y = dot(cross(b, c), apex)
    z = dot(cross(c, a), apex)
    return bool(min(x, y, z) >= ZERO or max(x, y, z) <= ZERO)


@stage(inline=False)
def _project(
    apex: SupportPoint, first: SupportPoint, second: SupportPoint
) -> tuple[SupportPoint, bool]:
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
    return SupportPoint(scaled * dot(start, normal), on_first, apex.vertices), is_inside


@stage
def _reduce_simplex(
    world: Data, count: int, apex: SupportPoint, last: SupportPoint
) -> tuple[SupportPoint, int, bool]:
    """Keep the part of the simplex, with a new apex, that is closest to the origin."""
    start = apex.difference
    polytope = world.polytope
    best = apex
    least = dot(start, start)
    one = -1
    two = -1
    for index in range(count):
        edge = polytope[index].difference - start
        share = -dot(start, edge) / dot(edge, edge)
        point = start + edge * share
        if ZERO < share < ONE and dot(point, point) < least:
            on_first = apex.on_first + (polytope[index].on_first - apex.on_first) * share
            best = SupportPoint(point, on_first, apex.vertices)
            least = dot(point, point)
            one = index
            two = -1
        for other in range(index):
            found, inside = _project(apex, polytope[index], polytope[other])
            if inside and dot(found.difference, found.difference) <= least:
                best = found
                least = dot(found.difference, found.difference)
                one = index
                two = other
    if not least < dot(last.difference, last.difference):
        return last, count, False
    polytope[0], polytope[1], polytope[2] = apex, polytope[max(one, 0)], polytope[max(two, 0)]
    return best, 1 + (one >= 0) + (two >= 0), True


@stage(inline=False)
def _complete_tetrahedron(
    model: Model, world: Data, first: Shape, second: Shape, count: int
) -> None:
    """Grow the simplex into EPA's first tetrahedron, by the points furthest from what it spans."""
    start = world.polytope[0].difference
    for index in range(count, 4):
        edge = world.polytope[1].difference - start
        widest = -ONE
        for trial in range(6 if index < 3 else 2):
            direction = IDENTITY[trial >> 1]
            if index > 1:
                direction = cross(
                    edge, direction if index == 2 else world.polytope[2].difference - start
                )
            vertex = _minkowski_support(
                model, first, second, -unit(direction) if trial & 1 else unit(direction)
            )
            width = abs(dot(vertex.difference - start, direction))
            if width > widest:
                world.polytope[index] = vertex
                widest = width


@stage(inline=False)
def _put_facet(world: Data, facet: int, corners: tuple[int, int, int], tolerance: Vec) -> None:
    """A facet that is narrower than the tolerance has only rounding for a normal, and no use."""
    a, b, c = corners
    start = world.polytope[a].difference
    along = world.polytope[b].difference - start
    across = world.polytope[c].difference - start
    normal = cross(along, across)
    longest = max(dot(along, along), dot(across, across))
    is_sound = dot(normal, normal) > longest * tolerance * tolerance + TINY
    world.polytope_facet[facet] = Plane(
        unit(normal), dot(unit(normal), start) if is_sound else HUGE
    )
    facet_vertex = world.facet_vertex
    facet_vertex[facet, 0] = a
    facet_vertex[facet, 1] = b
    facet_vertex[facet, 2] = c


@stage(inline=False)
def _epa(
    model: Model, world: Data, first: Shape, second: Shape, tolerance: Vec
) -> tuple[SupportPoint, Vec3, Vec]:
    """EPA: return the deepest point, and the normal and signed distance of the shortest way out.

    Every direction tried is a true way out, so a polytope that rounding spoils does no harm.
    """
    polytope = world.polytope
    facet_vertex = world.facet_vertex
    _put_facet(world, 0, (0, 1, 2), tolerance)
    if dot(world.polytope_facet[0].normal, polytope[3].difference) > world.polytope_facet[0].offset:
        polytope[0], polytope[1] = polytope[1], polytope[0]
    for facet, corners in enumerate(((0, 1, 2), (0, 3, 1), (1, 3, 2), (2, 3, 0))):
        _put_facet(world, facet, corners, tolerance)
    facets = 4
    deepest = (0, 1, 2)
    normal = ALONG_Z
    depth = HUGE
    for count in range(4, MAX_POLYTOPE_VERTICES):
        inmost = 0
        for facet in range(facets):
            inmost = (
                facet
                if world.polytope_facet[facet].offset < world.polytope_facet[inmost].offset
                else inmost
            )
        outward, offset = world.polytope_facet[inmost]
        if offset >= HUGE:
            break
        polytope[count] = _minkowski_support(model, first, second, outward)
        reach = dot(polytope[count].difference, outward)
        if reach < depth + tolerance:
            deepest = facet_vertex[inmost, 0], facet_vertex[inmost, 1], facet_vertex[inmost, 2]
            normal = -outward
            depth = reach
        if reach - offset < tolerance:
            break
        facets = _add_vertex(world, facets, count, tolerance)
    a, b, c = deepest
    polytope[0], polytope[1], polytope[2] = polytope[a], polytope[b], polytope[c]
    return (
        _project(polytope[0], polytope[1], polytope[2])[0],
        normal,
        -depth if depth < HUGE else HUGE,
    )


@stage
def _add_vertex(world: Data, facets: int, vertex: int, tolerance: Vec) -> int:
    """Remove the facets that a new vertex sees, and join it to their horizon."""
    kept = edges = 0
    facet_vertex = world.facet_vertex
    horizon = world.horizon_edge
    for facet in range(facets):
        normal, offset = world.polytope_facet[facet]
        if dot(normal, world.polytope[vertex].difference) <= offset + tolerance * f32(0.1):
            world.polytope_facet[kept] = world.polytope_facet[facet]
            for side in range(3):
                facet_vertex[kept, side] = facet_vertex[facet, side]
            kept += 1
            continue
        for side in range(3):
            start = facet_vertex[facet, side]
            end = facet_vertex[facet, side + 1 if side < 2 else 0]
            twin = 0
            while twin < edges and (horizon[twin, 0] != end or horizon[twin, 1] != start):
                twin += 1
            if twin < edges:
                edges -= 1
                start = horizon[edges, 0]
                end = horizon[edges, 1]
            else:
                edges += 1
            horizon[twin, 0] = start
            horizon[twin, 1] = end
    edges = min(edges, len(world.polytope_facet) - kept)
    for edge in range(edges):
        _put_facet(world, kept + edge, (horizon[edge, 0], horizon[edge, 1], vertex), tolerance)
    return kept + edges
