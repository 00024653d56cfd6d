"""Spatial tendons: their lengths and moment arms, and any tendon's armature.

A tendon pulls along each straight piece of its path. So the moment arms of a piece are those of a
unit force along it on the body at its end, and of the opposite force on the body at its start.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.dynamics.frames import point_on, root_position, site_point
from worldbatch.rigid.dynamics.linalg import row_start
from worldbatch.rigid.dynamics.transmission import add_lever, add_trn_force
from worldbatch.rigid.dynamics.wrap import detour
from worldbatch.rigid.math import (
    ONE,
    ORIGIN,
    TINY,
    ZERO,
    Mat3,
    Spatial,
    Vec3,
    absolute,
    choose,
    cross,
    dot,
    motion_at,
    norm,
    point_acceleration,
    quat_to_mat,
    splat,
    unit,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import GeomType

_COLLINEAR = f32(1e-14)  # a squared sine, below which rounding decides on a plane


@stage
def _pull(model: Model, data: Data, lever: int, point: Vec3, direction: Vec3) -> None:
    """Add the moment arms of a straight piece through a point, for two levers in a row."""
    for end in range(2):
        force = direction if end else -direction
        offset = point - root_position(model, data, model.lever_body[lever + end])
        wrench = Spatial(cross(offset, force), force)
        add_lever(model, data, lever + end, wrench)
        if len(data.lever_wrench):
            data.lever_wrench[lever + end] = wrench


@stage
def straight_segments(model: Model, data: Data) -> None:
    """Add the segments that go straight from site to site."""
    for segment in range(model.straight_segments):
        first = model.segment_site[segment, 0]
        last = model.segment_site[segment, 1]
        share = model.segment_share[segment]
        if model.site_bodyid[first] == model.site_bodyid[last]:
            length = norm(data.site_pos[last] - data.site_pos[first])
        else:
            start = site_point(model, data, first)
            chord = site_point(model, data, last) - start
            length = simd.sqrt(dot(chord, chord) + TINY)
            _pull(model, data, model.segment_lever[segment], start, chord * (share / length))
        data.trn_length[model.segment_trn[segment]] += length * share


@stage
def wrapped_segments(model: Model, data: Data) -> None:
    """Add the segments that may wrap around a sphere or a cylinder.

    Unrolled, the path over a cylinder is a straight line, so it climbs the axis at an even slope.
    """
    for segment in range(model.straight_segments, len(model.segment_trn)):
        geom = model.segment_geom[segment]
        body = model.geom_bodyid[geom]
        centre = point_on(data, body, data.geom_pos[geom])
        radius = data.geom_size[geom].x
        start = site_point(model, data, model.segment_site[segment, 0])
        end = site_point(model, data, model.segment_site[segment, 1])
        side = splat(ORIGIN)
        is_inside = radius < ZERO
        if model.segment_side[segment] >= 0:
            side = site_point(model, data, model.segment_side[segment]) - centre
            is_inside = dot(side, side) < radius * radius
        if model.geom_type[geom] == GeomType.SPHERE:
            axes = _plane_through(start - centre, end - centre)
        else:
            axes = quat_to_mat(data.pose[body].orientation @ data.geom_quat[geom])
        a = _in_plane(axes, start - centre)
        path = detour(a, _in_plane(axes, end - centre), radius, _in_plane(axes, side), is_inside)
        chord = end - start
        climb = dot(chord, axes.z)
        length = simd.sqrt(
            simd.select(path.wraps, path.length * path.length + climb * climb, dot(chord, chord))
            + TINY
        )
        scale = model.segment_share[segment] / length
        for piece in range(2):
            x, y, _ = path.arriving if piece else path.leaving
            bent = axes @ Vec3(x * path.length, y * path.length, climb)
            # With one point for both pieces, a geom that is not touched gets exactly no force.
            point = choose(path.wraps, end, start) if piece else start
            direction = choose(path.wraps, bent, chord) * scale
            _pull(model, data, model.segment_lever[segment] + 2 * piece, point, direction)
        data.trn_length[model.segment_trn[segment]] += length * model.segment_share[segment]


@stage
def _in_plane(axes: Mat3, offset: Vec3) -> Vec3:
    return Vec3(dot(axes.x, offset), dot(axes.y, offset), simd.full(ZERO))


@stage
def _plane_through(a: Vec3, b: Vec3) -> Mat3:
    """Return axes with x along a, and b in the xy plane. On one line, MuJoCo's plane is taken."""
    along = unit(a)
    normal = cross(along, b)
    is_collinear = dot(normal, normal) <= dot(b, b) * _COLLINEAR
    if simd.bits(is_collinear):
        x, y, z = absolute(along)
        is_y = (y > x) & (y > z)
        is_z = (z > x) & (z > y)
        aside = Vec3(simd.to_float(is_y | is_z), simd.to_float(~is_y), simd.to_float(~is_z))
        normal = choose(is_collinear, cross(along, aside), normal)
    across = unit(cross(normal, along))
    return Mat3(along, across, cross(along, across))


@stage
def armature_mass(model: Model, data: Data) -> None:
    """Add armature JᵀJ to the mass matrix, where it has entries, as MuJoCo does."""
    for entry in range(len(model.armature_entry)):
        row, column, mass = _armature_entry(model, data, entry)
        data.mass_matrix[row_start(row) + column] += mass


@stage
def add_armature_force(
    model: Model, data: Data, rates: BlockArray[Vec], share: Vec, forces: BlockArray[Vec]
) -> None:
    """Add a share of those entries of M, times some rates of the dofs."""
    for entry in range(len(model.armature_entry)):
        row, column, mass = _armature_entry(model, data, entry)
        forces[row] += mass * share * rates[column]
        if row != column:
            forces[column] += mass * share * rates[row]


@stage
def _armature_entry(model: Model, data: Data, entry: int) -> tuple[int, int, Vec]:
    one = model.armature_entry[entry, 1]
    other = model.armature_entry[entry, 2]
    armature = model.tendon_armature[model.armature_entry[entry, 0]]
    mass = data.trn_moment[one] * data.trn_moment[other] * armature
    return model.trn_dof[one], model.trn_dof[other], mass


@stage
def armature_bias(model: Model, data: Data) -> None:
    """Subtract armature Jᵀ J̇ qvel from `qfrc_smooth`. MuJoCo allows no wrap on such a tendon."""
    for tendon in range(len(model.tendon_armature)):
        data.tendon_drift[tendon] = ZERO
    for segment in range(model.straight_segments):
        tendon = model.segment_trn[segment] - len(data.qvel)
        if not model.tendon_armature[tendon]:
            continue
        chord = velocity = acceleration = splat(ORIGIN)
        for end in range(2):
            site = model.segment_site[segment, end]
            body = model.site_bodyid[site]
            point = site_point(model, data, site)
            offset = point - root_position(model, data, body)
            motion = data.step_cvel[body]
            chord = point - chord
            velocity = motion_at(motion, offset).linear - velocity
            acceleration = point_acceleration(motion, data.cacc[body], offset) - acceleration
        direction = unit(chord)
        aside = cross(direction, velocity)
        drift = dot(direction, acceleration) + dot(aside, aside) / (norm(chord) + TINY)
        data.tendon_drift[tendon] += drift * model.segment_share[segment]
    add_armature_bias(model, data, -ONE, data.qfrc_smooth)


@stage
def add_armature_bias(model: Model, data: Data, sign: Vec, forces: BlockArray[Vec]) -> None:
    for tendon in range(len(model.tendon_armature)):
        if model.tendon_armature[tendon]:
            force = data.tendon_drift[tendon] * (model.tendon_armature[tendon] * sign)
            add_trn_force(model, data, len(data.qvel) + tendon, force, forces)
