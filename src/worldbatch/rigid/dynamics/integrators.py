"""MuJoCo's integrators: semi-implicit Euler with implicit damping, `implicitfast` and RK4."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.dynamics import linalg
from worldbatch.rigid.dynamics.actuation import advance_activations
from worldbatch.rigid.dynamics.state import (
    autoreset,
    is_finite,
    put_quat,
    put_vector,
    quat_at,
    remainder,
    vector_at,
)
from worldbatch.rigid.dynamics.transmission import gear_ratio, terms_of
from worldbatch.rigid.math import (
    HALF,
    ONE,
    ZERO,
    Spatial,
    axis_angle_to_quat,
    cross,
    dot,
    norm,
    spatial_dot,
    unit,
)
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import QUATERNION_JOINTS, SCALAR_JOINTS, JointType

_WEIGHTS = (f32(1 / 6), f32(1 / 3), f32(1 / 3), f32(1 / 6))  # of Runge-Kutta's four stages
_REACHES = (HALF, HALF, ONE, ONE)  # the fraction of the time step at which the next one lies


@stage
def deriv_smooth_vel(model: Model, data: Data) -> None:
    """Start the system of an implicit step of length h: (M - h ∂force/∂qvel) x = M qacc."""
    if not model.implicit_damping:
        return
    collect_damping(model, data)
    linalg.copy_mass_to_hessian(data, model.mass_rownnz, model.mass_colind)
    for dof in range(len(data.qvel)):
        data.hessian[linalg.row_start(dof) + dof] += data.trn_damping[dof] * model.timestep
        data.search[dof] = data.mass_qacc[dof]
    for trn in damped_transmissions(model, data):
        if not model.trn_is_chain[trn]:
            continue
        for term in terms_of(model, trn):
            first = linalg.row_start(model.trn_dof[term])
            force = data.trn_damping[trn] * data.trn_moment[term] * model.timestep
            for other in range(model.trn_start[trn], term + 1):
                data.hessian[first + model.trn_dof[other]] += force * data.trn_moment[other]


@stage
def damped_transmissions(model: Model, data: Data) -> range:
    """Return those beyond the dofs whose damping JᵀJ may be implicit.

    As in MuJoCo, one that ties branches of the tree stays explicit.
    """
    return range(len(data.qvel), len(data.trn_length) if model.implicit_forces else 0)


@stage
def collect_damping(model: Model, data: Data) -> None:
    """Sum the implicit -∂force/∂velocity of each transmission. A clamped actuator has none."""
    for dof in range(len(data.qvel)):
        data.trn_damping[dof] = data.dof_damping[dof]
    if not model.implicit_forces:
        return
    for trn in damped_transmissions(model, data):
        tendon = trn - len(data.qvel)
        is_tendon = tendon < len(data.tendon_damping)
        data.trn_damping[trn] = data.tendon_damping[tendon] if is_tendon else ZERO
    for actuator in range(len(data.ctrl)):
        trn = model.actuator_trn[actuator]
        gear = gear_ratio(model, data, actuator)
        slope = data.actuator_force_slope[actuator] * gear * gear
        if trn < len(data.qvel):
            slope = simd.select(data.dof_is_saturated[trn] != 0, ZERO, slope)
        data.trn_damping[trn] -= slope


@stage
def implicit_gyroscopic(model: Model, data: Data) -> None:
    """Integrate the gyroscopic force of each isolated free body implicitly too.

    Otherwise a fast spin gains energy. Its derivative is not symmetric, so each such body's 6 x 6
    block is solved apart.
    """
    equations = data.gyroscopic_system
    for index in range(len(model.isolated_bodies)):
        body = model.isolated_bodies[index]
        first = model.body_dof_start[body]
        spin = data.step_cvel[body].angular
        rotational, moment, _ = data.crb[body]
        for column in range(6):
            axis = data.cdof[first + column].angular
            torque = cross(axis, rotational @ spin) + cross(spin, rotational @ axis)
            force = cross(axis, cross(spin, moment)) + cross(spin, cross(axis, moment))
            slope = Spatial(torque, force) * model.timestep
            equations[column, 6] = data.search[first + column]
            for row in range(6):
                entry = linalg.row_start(first + max(row, column)) + first + min(row, column)
                equations[row, column] = data.hessian[entry] + spatial_dot(
                    data.cdof[first + row], slope
                )
        _eliminate(equations)
        # Leave the solve of the whole matrix a force that gives this acceleration.
        for row in range(6):
            total = simd.full(ZERO)
            for column in range(6):
                entry = linalg.row_start(first + max(row, column)) + first + min(row, column)
                total += data.hessian[entry] * (equations[column, 6] / equations[column, column])
            data.search[first + row] = total


@stage
def _eliminate(equations: BlockArray[Vec]) -> None:
    """Gauss-Jordan elimination of six equations. M dominates them, so they need no pivoting."""
    for pivot in range(6):
        for row in range(6):
            if row != pivot:
                ratio = equations[row, pivot] / equations[pivot, pivot]
                for column in range(pivot, 7):
                    equations[row, column] -= ratio * equations[pivot, column]


@stage
def euler(model: Model, data: Data) -> None:
    """Solve the implicit step's system, if there is one, and advance."""
    if model.implicit_damping:
        linalg.factor_solve(data, model.mass_rownnz, model.mass_colind)
    advance(model, data, data.search if model.implicit_damping else data.step_qacc)


@stage
def advance(model: Model, data: Data, change: BlockArray[Vec]) -> None:
    """Take a semi-implicit Euler step: qvel += h change, and then qpos moves by h qvel."""
    for dof in range(len(data.qvel)):
        data.qvel[dof] += change[dof] * model.timestep
        data.displacement[dof] = data.qvel[dof] * model.timestep
    _integrate_pos(model, data)
    _finish(model, data)


@stage
def rk4_stage(model: Model, data: Data) -> None:
    """Weigh in the acceleration just found, and move on to the next of RK4's four stages."""
    number = data.rk4_stage[0]
    data.rk4_stage[0] = (number + 1) & 3
    if number == 0:
        _copy(data.qpos_remainder, data.rk4_first_remainder)
        _copy(data.qpos, data.rk4_first_qpos)
        for dof in range(len(data.qvel)):
            data.rk4_first_qvel[dof] = data.qvel[dof]
            data.displacement[dof] = data.rk4_qvel[dof] = data.rk4_qacc[dof] = ZERO
    _correct_rotation_rates(model, data)
    span = model.timestep * _REACHES[number]
    for dof in range(len(data.qvel)):
        speed = data.qvel[dof]
        acceleration = data.step_qacc[dof]
        data.rk4_qvel[dof] += speed * _WEIGHTS[number]
        data.rk4_qacc[dof] += acceleration * _WEIGHTS[number]
        data.qacc_warmstart[dof] = acceleration
        if number == 3:
            speed = data.rk4_qvel[dof]
            acceleration = data.rk4_qacc[dof]
        data.displacement[dof] = speed * span
        data.qvel[dof] = data.rk4_first_qvel[dof] + acceleration * span
    _copy(data.rk4_first_remainder, data.qpos_remainder)
    _copy(data.rk4_first_qpos, data.qpos)
    _integrate_pos(model, data)
    if number == 3:
        _finish(model, data)


@stage
def rk4_activations(model: Model, data: Data) -> None:
    """Do for `act` what `rk4_stage`, which comes next, does for qpos and qvel."""
    number = data.rk4_stage[0]
    for act in range(len(data.act)):
        if number == 0:
            data.rk4_first_act[act] = data.act[act]
            data.rk4_act_dot[act] = ZERO
        data.rk4_act_dot[act] += data.act_dot[act] * _WEIGHTS[number]
        data.act[act] = data.rk4_first_act[act]
        if number < 3:
            data.act[act] += data.act_dot[act] * (model.timestep * _REACHES[number])
    if number == 3:
        _copy(data.rk4_act_dot, data.act_dot)
        advance_activations(model, data)


@stage
def _copy(source: BlockArray[Vec], target: BlockArray[Vec]) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@stage
def _correct_rotation_rates(model: Model, data: Data) -> None:
    """Turn angular velocities into rates of the rotation vector (Munthe-Kaas, 1998)."""
    for joint in range(len(model.jnt_type)):
        if model.jnt_type[joint] in QUATERNION_JOINTS:
            dof = model.jnt_dofadr[joint] + (3 if model.jnt_type[joint] == JointType.FREE else 0)
            turn = vector_at(data.displacement, dof)
            spin = vector_at(data.qvel, dof)
            square = dot(turn, turn)
            drift = cross(turn, spin)
            bend = f32(1 / 12) + square * (f32(1 / 720) + square * f32(1 / 30240))
            put_vector(data.qvel, dof, spin + drift * HALF + cross(turn, drift) * bend)


@stage(inline=False)
def _integrate_pos(model: Model, data: Data) -> None:
    """Move qpos by `displacement`, as `mj_integratePos` does."""
    for joint in range(len(model.jnt_type)):
        kind = model.jnt_type[joint]
        first = model.jnt_qposadr[joint]
        dof = model.jnt_dofadr[joint]
        if kind in SCALAR_JOINTS:
            _add_compensated(data, first, data.displacement[dof])
            continue
        if kind == JointType.FREE:
            for axis in range(3):
                _add_compensated(data, first + axis, data.displacement[dof + axis])
            first += 3
            dof += 3
        turn = vector_at(data.displacement, dof)
        turned = quat_at(data.qpos, first) @ axis_angle_to_quat(unit(turn), norm(turn))
        put_quat(data.qpos, first, turned)


@stage
def _add_compensated(data: Data, index: int, distance: Vec) -> None:
    """Add to a position by compensated summation (Kahan, 1965), so that no step is too small."""
    position = data.qpos[index]
    distance = distance + remainder(data, index)
    data.qpos[index] = position + distance
    data.qpos_remainder[index] = distance - (data.qpos[index] - position)


@stage
def _finish(model: Model, data: Data) -> None:
    _copy(data.step_qacc, data.qacc_warmstart)
    data.steps[0] += 1
    autoreset(model, data, is_finite(data) & (data.live[0] > 0))
