"""Euler's method with implicit damping, its `implicitfast` form, and Runge-Kutta's."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.algebra import (
    HALF,
    ONE,
    ZERO,
    Spatial,
    about_axis,
    cross,
    dot,
    norm,
    power,
    unit,
)
from worldbatch.rigid.records import FREE, SLIDE
from worldbatch.rigid.stages import matrices
from worldbatch.rigid.stages.forces import actuator_line
from worldbatch.rigid.stages.kinematics import is_finite, put_vector, quat_at, remainder, vector_at
from worldbatch.rigid.stages.restarts import restart
from worldbatch.rigid.tables import Data, Model

_WEIGHTS = (f32(1 / 6), f32(1 / 3), f32(1 / 3), f32(1 / 6))  # of Runge-Kutta's four stages
_REACHES = (HALF, HALF, ONE, ONE)  # the share of the time step at which the next one lies


@stage
def add_damping_slopes(model: Model, data: Data) -> None:
    """Start the matrix of an implicit step: the mass, less the time step times ∂force/∂speed."""
    if not model.implicit_damping:
        return
    matrices.start_from_mass(data)
    for dof in range(len(data.qvel)):
        data.hessian[matrices.row_start(dof) + dof] += data.dof_damping[dof] * model.timestep
        data.direction[dof] = data.inertial_force[dof]
    if not model.implicit_forces:
        return
    for line in range(len(data.qvel), len(data.length)):
        _add_line(model, data, line, damping_of(model, data, line))


@stage
def damping_of(model: Model, data: Data, line: int) -> Vec:
    """Return -∂force/∂speed of a tendon's or an actuator's line."""
    actuator = line - actuator_line(data, 0)
    if actuator < 0:
        return simd.full(model.tendon_damping[line - len(data.qvel)])
    slope = data.effort_slope[actuator]
    for term in range(model.line_start[line], model.line_start[line + 1]):
        actuation = data.actuation[model.line_dof[term]]
        low, high = model.dof_actuation[model.line_dof[term]]
        slope = simd.select((actuation > low) & (actuation < high), slope, ZERO)
    return -slope


@stage
def _add_line(model: Model, data: Data, line: int, damping: Vec) -> None:
    """Add a line's damping. As in MuJoCo, one that ties branches together stays explicit."""
    if not model.line_is_chain[line]:
        return
    for term in range(model.line_start[line], model.line_start[line + 1]):
        first = matrices.row_start(model.line_dof[term])
        force = damping * (model.line_coefficient[term] * model.timestep)
        for other in range(model.line_start[line], term + 1):
            data.hessian[first + model.line_dof[other]] += force * model.line_coefficient[other]


@stage
def steady_lone_bodies(model: Model, data: Data) -> None:
    """Solve for each lone body with its gyroscopic slopes too, or a fast spin would gain energy."""
    equations = data.six_equations
    for index in range(len(model.lone_bodies)):
        body = model.lone_bodies[index]
        first = model.body_dof_start[body]
        spin = data.velocity[body].angular
        rotational, moment, _ = data.subtree_inertia[body]
        for column in range(6):
            axis = data.motion[first + column].angular
            torque = cross(axis, rotational @ spin) + cross(spin, rotational @ axis)
            force = cross(axis, cross(spin, moment)) + cross(spin, cross(axis, moment))
            slope = Spatial(torque, force) * model.timestep
            equations[column, 6] = data.direction[first + column]
            for row in range(6):
                entry = matrices.row_start(first + max(row, column)) + first + min(row, column)
                equations[row, column] = data.hessian[entry] + power(
                    data.motion[first + row], slope
                )
        _eliminate(equations)
        # Leave the solve of the whole matrix a force that gives this acceleration.
        for row in range(6):
            total = simd.full(ZERO)
            for column in range(6):
                entry = matrices.row_start(first + max(row, column)) + first + min(row, column)
                total += data.hessian[entry] * (equations[column, 6] / equations[column, column])
            data.direction[first + row] = total


@stage
def _eliminate(equations: BlockArray[Vec]) -> None:
    """Make six equations diagonal. The mass matrix dominates them, so they need no pivoting."""
    for pivot in range(6):
        for row in range(6):
            if row != pivot:
                ratio = equations[row, pivot] / equations[pivot, pivot]
                for column in range(pivot, 7):
                    equations[row, column] -= ratio * equations[pivot, column]


@stage
def take_euler_step(model: Model, data: Data) -> None:
    if model.implicit_damping:
        matrices.solve(data)
    advance(model, data, data.direction if model.implicit_damping else data.acceleration)


@stage
def advance(model: Model, data: Data, change: BlockArray[Vec]) -> None:
    """Take a semi-implicit Euler step with this rate of change of qvel."""
    for dof in range(len(data.qvel)):
        data.qvel[dof] += change[dof] * model.timestep
        data.displacement[dof] = data.qvel[dof] * model.timestep
    _displace(model, data)
    _finish(model, data)


@stage
def take_runge_kutta_stage(model: Model, data: Data) -> None:
    """Weigh in the acceleration just found, and move on to the next of the four stages."""
    number = data.runge_kutta_stage[0]
    data.runge_kutta_stage[0] = (number + 1) & 3
    if number == 0:
        _copy(data.qpos_remainder, data.first_remainder)
        _copy(data.qpos, data.first_qpos)
        for dof in range(len(data.qvel)):
            data.first_qvel[dof] = data.qvel[dof]
            data.displacement[dof] = data.mean_rate[dof, 0] = data.mean_rate[dof, 1] = ZERO
    _correct_turning(model, data)
    span = model.timestep * _REACHES[number]
    for dof in range(len(data.qvel)):
        speed = data.qvel[dof]
        acceleration = data.acceleration[dof]
        data.mean_rate[dof, 0] += speed * _WEIGHTS[number]
        data.mean_rate[dof, 1] += acceleration * _WEIGHTS[number]
        data.qacc_warmstart[dof] = acceleration
        if number == 3:
            speed = data.mean_rate[dof, 0]
            acceleration = data.mean_rate[dof, 1]
        data.displacement[dof] = speed * span
        data.qvel[dof] = data.first_qvel[dof] + acceleration * span
    _copy(data.first_remainder, data.qpos_remainder)
    _copy(data.first_qpos, data.qpos)
    _displace(model, data)
    if number == 3:
        _finish(model, data)


@stage
def _copy(source: BlockArray[Vec], target: BlockArray[Vec]) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@stage
def _correct_turning(model: Model, data: Data) -> None:
    """Turn angular velocities into rates of the rotation vector, after Munthe-Kaas."""
    for joint in range(len(model.jnt_type)):
        if model.jnt_type[joint] < SLIDE:
            dof = model.jnt_dofadr[joint] + (3 if model.jnt_type[joint] == FREE else 0)
            turn = vector_at(data.displacement, dof)
            spin = vector_at(data.qvel, dof)
            square = dot(turn, turn)
            drift = cross(turn, spin)
            bend = f32(1 / 12) + square * (f32(1 / 720) + square * f32(1 / 30240))
            put_vector(data.qvel, dof, spin + drift * HALF + cross(turn, drift) * bend)


@stage(inline=False)
def _displace(model: Model, data: Data) -> None:
    for joint in range(len(model.jnt_type)):
        kind = model.jnt_type[joint]
        first = model.jnt_qposadr[joint]
        dof = model.jnt_dofadr[joint]
        if kind >= SLIDE:
            _shift(data, first, data.displacement[dof])
            continue
        if kind == FREE:
            for axis in range(3):
                _shift(data, first + axis, data.displacement[dof + axis])
            first = first + 3
            dof = dof + 3
        turn = vector_at(data.displacement, dof)
        turned = quat_at(data.qpos, first) @ about_axis(unit(turn), norm(turn))
        data.qpos[first], data.qpos[first + 1], data.qpos[first + 2], data.qpos[first + 3] = turned


@stage
def _shift(data: Data, index: int, distance: Vec) -> None:
    """Add to a position by Kahan's compensated summation, so that no step is too small."""
    position = data.qpos[index]
    distance = distance + remainder(data, index)
    data.qpos[index] = position + distance
    data.qpos_remainder[index] = distance - (data.qpos[index] - position)


@stage
def _finish(model: Model, data: Data) -> None:
    _copy(data.acceleration, data.qacc_warmstart)
    data.steps[0] += 1
    restart(model, data, is_finite(data) & (data.live[0] > 0))
