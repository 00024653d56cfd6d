"""Measures the base, the feet and the ground from qpos and qvel alone, so any engine will do."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import (
    ALONG_Z,
    HUGE,
    ONE,
    ZERO,
    Spatial,
    Vec3,
    axes_of,
    cross,
    dot,
    into,
    motion_at,
    no_motion,
    unit,
)
from worldbatch.rigid.legged.tables import (
    SCAN_ACROSS,
    SCAN_ALONG,
    SCAN_BEHIND,
    SCAN_SPACING,
    Model,
    State,
)
from worldbatch.rigid.stages.kinematics import find_motions, place_bodies, root_position

_SCAN_SPACING = f32(SCAN_SPACING)


@stage
def ground_height(model: Model, x: Vec, y: Vec) -> Vec:
    """Interpolate on the same triangles as a heightfield has."""
    columns = model.ground_columns
    rows = model.ground_rows
    x = simd.clip((x - model.ground_first[0]) / model.ground_cell[0], ZERO, f32(columns - 1))
    y = simd.clip((y - model.ground_first[1]) / model.ground_cell[1], ZERO, f32(rows - 1))
    column = simd.to_int(simd.minimum(x, f32(columns - 2)))
    row = simd.to_int(simd.minimum(y, f32(rows - 2)))
    x = x - simd.to_float(column)
    y = y - simd.to_float(row)
    corner = row * columns + column
    near = model.ground[corner]
    far = model.ground[corner + (columns + 1)]
    side = model.ground[simd.select(x > y, corner + 1, corner + columns)]
    return near + (side - near) * simd.maximum(x, y) + (far - side) * simd.minimum(x, y)


@stage
def sense(model: Model, state: State) -> None:
    if not simd.bits(state.unsensed[()] > 0):
        return
    state.unsensed[()] = 0
    place_bodies(model, state)
    find_motions(model, state)
    position, orientation = state.pose[model.base]
    axes = axes_of(orientation @ model.upright[0])
    velocity = _velocity(model, state, model.base)
    linear = motion_at(velocity, position - root_position(model, state, model.base)).linear
    forward = unit(Vec3(axes.x.x, axes.x.y, simd.full(ZERO)))
    left = cross(ALONG_Z, forward)
    position = position + state.origin[0]
    state.up[()] = into(axes, ALONG_Z)
    state.angular_velocity[()] = into(axes, velocity.angular)
    state.linear_velocity[()] = Vec3(dot(linear, forward), dot(linear, left), linear.z)
    ground = simd.full(ZERO)
    for foot in range(len(model.foot_body)):
        ground += _sense_foot(model, state, foot)
    state.base_position[()] = position
    state.base_height[()] = position.z - ground / f32(len(model.foot_body))
    _scan(model, state, position, forward, left)


@stage
def _velocity(model: Model, state: State, body: int) -> Spatial:
    velocity = no_motion()
    dof = model.body_last_dof[body]
    while dof >= 0:
        velocity = velocity + state.motion[dof] * state.qvel[dof]
        dof = model.dof_parentid[dof]
    return velocity


@stage
def _sense_foot(model: Model, state: State, foot: int) -> Vec:
    """Return the height of the ground under the foot."""
    body = model.foot_body[foot]
    velocity = _velocity(model, state, body)
    root = root_position(model, state, body)
    least = simd.full(HUGE)
    square = simd.full(ZERO)
    below = simd.full(ZERO)
    for sole in range(model.sole_start[foot], model.sole_start[foot + 1]):
        point = state.pose[body].position + state.axes[body] @ model.sole_centre[sole]
        point -= ALONG_Z * model.sole_radius[sole]
        x, y, z = point + state.origin[0]
        ground = ground_height(model, x, y)
        along_x, along_y, _ = motion_at(velocity, point - root).linear
        is_lowest = z - ground < least
        square = simd.select(is_lowest, along_x * along_x + along_y * along_y, square)
        least = simd.select(is_lowest, z - ground, least)
        below = simd.select(is_lowest, ground, below)
    state.foot_height[foot] = least
    state.foot_speed[foot] = simd.sqrt(square)
    return below


@stage
def _scan(model: Model, state: State, position: Vec3, forward: Vec3, left: Vec3) -> None:
    spacing = model.home_height * _SCAN_SPACING
    for along in range(SCAN_ALONG):
        middle = position + forward * (f32(along - SCAN_BEHIND) * spacing)
        for across in range(SCAN_ACROSS):
            x, y, z = middle + left * (f32(across - SCAN_ACROSS // 2) * spacing)
            rise = ONE - (z - ground_height(model, x, y)) / model.home_height
            state.scan[along * SCAN_ACROSS + across] = simd.clip(rise, -ONE - ONE, ONE + ONE)
