"""Measurements of the robot and its ground, and the actor's and the critic's observation."""

from collections.abc import Iterable

import numpy as np
from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.layout import Feature
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats
from worldbatch.rigid.dynamics.frames import root_position
from worldbatch.rigid.dynamics.smooth import com_pos, kinematics
from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.source import name_of
from worldbatch.rigid.legged.scene import LeggedScene
from worldbatch.rigid.legged.step import clock_signal, is_moving, is_touching
from worldbatch.rigid.legged.tables import (
    SCAN_ACROSS,
    SCAN_ALONG,
    SCAN_BEHIND,
    SCAN_SPACING,
    Model,
    State,
)
from worldbatch.rigid.math import (
    ALONG_Z,
    HUGE,
    ONE,
    ZERO,
    Spatial,
    Vec3,
    cross,
    dot,
    motion_at,
    mul_transposed,
    quat_to_mat,
    unit,
    zero_spatial,
)
from worldbatch.rigid.task.observations import Observation
from worldbatch.rigid.task.terrain import ground_height

_OF_A_FOOT = ("height", "m"), ("speed", "m/s"), ("touching", "")
_IMU = 6  # numbers at the start of a frame
_NOISE = (0.2, 0.05, 0.01, 1.5, 0)  # of the gyro, gravity, angles, speeds and actions


_SCAN_SPACING = f32(SCAN_SPACING)


def frame_noise(scene: LeggedScene) -> Numbers:
    """Return the amplitude of the uniform noise on each number of a frame."""
    joints = len(scene.joints)
    actions = 0 if scene.robot.has_muscles else joints
    return np.repeat(_NOISE, [3, 3, joints, joints, actions]) * scene.options.noise


def parts(scene: LeggedScene) -> dict[str, Observation]:
    """Return the observation's parts.

    `velocity`, `scan` and `stance` are privileged observations, which by default only the critic
    gets: an asymmetric actor-critic (Pinto et al., 2018). Muscles show their activations in the
    place of the last action.
    """
    options = scene.options
    joints = scene.joint_names
    servos = [] if scene.robot.has_muscles else joints
    feet = [name_of(scene.mj, "body", foot) for foot in scene.robot.feet]
    frame = [
        *(Feature(f"gyro_{axis}", "rad/s") for axis in "xyz"),
        *(Feature(f"gravity_{axis}", "", "its direction") for axis in "xyz"),
        *(Feature(f"angle_{joint}", "rad", "from home") for joint in joints),
        *(Feature(f"speed_{joint}", "rad/s") for joint in joints),
        *(Feature(f"action_{joint}", "", "the last") for joint in servos),
    ]
    sensors = (
        Feature(f"{each.name}_{age}", each.unit, each.meaning)
        for age in range(options.history)
        for each in frame
    )
    command = (
        Feature("forward", "m/s"),
        Feature("left", "m/s"),
        Feature("turn", "rad/s"),
        *(Feature(f"clock_{name}", "", "0 at a zero command") for name in ("cos", "sin")),
    )
    scan = (
        Feature(f"ground_{along - SCAN_BEHIND}_{across - SCAN_ACROSS // 2}", "home height")
        for along, across in np.ndindex(SCAN_ALONG, SCAN_ACROSS)
    )
    stance = (
        Feature("base_height", "m"),
        *(Feature(f"{name}_{foot}", unit) for foot in feet for name, unit in _OF_A_FOOT),
    )
    velocity = tuple(Feature(name, "m/s") for name in ("forward", "left", "up"))
    muscles = {
        "activations": Observation("act"),
        "muscle_forces": Observation("actuator_force", critic_only=True),
    }

    def privileged(name: str, source: str, features: Iterable[Feature]) -> Observation:
        is_hidden = name not in options.actor_sees
        return Observation(source, features=[*features], frame="heading", critic_only=is_hidden)

    return {
        "sensors": Observation("frames", features=[*sensors], frame="body"),
        "command": Observation(_show_command, features=command, frame="heading"),
        **(muscles if scene.robot.has_muscles else {}),
        "velocity": privileged("velocity", "linear_velocity", velocity),
        "scan": privileged("scan", "scan", scan),
        "stance": Observation(_show_stance, features=stance, critic_only=True),
    }


@stage
def update_history(model: Model, state: State, row: int) -> None:
    """Push a new frame of proprioception onto the history. An episode starts with copies of it."""
    frames = state.frames[row]
    joints = len(model.driven_qpos)
    width = len(model.frame_noise)
    for index in range(len(frames) - 1, width - 1, -1):
        frames[index] = frames[index - width]
    for axis in range(3):
        frames[axis] = state.angular_velocity[row, axis]
        frames[3 + axis] = -state.up[row, axis]
    for joint in range(joints):
        place = model.driven_qpos[joint]
        frames[_IMU + joint] = state.qpos[row, place] - model.home[place]
        frames[_IMU + joints + joint] = state.qvel[row, model.driven_dof[joint]]
    sensed = _IMU + 2 * joints
    for index in range(width - sensed):
        frames[sensed + index] = state.applied_action[row, index]
    if model.frame_noise[0]:
        for index in range(sensed):
            frames[index] += random.between(state, row, -ONE, ONE) * model.frame_noise[index]
    if state.clock[row] == 0:
        for index in range(width, len(frames)):
            frames[index] = frames[index - width]


@stage
def _show_command(model: Model, state: State, row: int, out: Floats) -> None:
    for axis in range(3):
        out[axis] = state.command[row, axis]
    if is_moving(state, row):
        out[3], out[4] = clock_signal(state.gait_phase[row])


@stage
def _show_stance(model: Model, state: State, row: int, out: Floats) -> None:
    out[0] = state.base_height[row]
    for foot in range(len(model.foot_body)):
        first = 1 + 3 * foot
        out[first] = state.foot_height[row, foot]
        out[first + 1] = state.foot_speed[row, foot]
        out[first + 2] = is_touching(state, row, foot)


@stage
def measure_state(model: Model, state: State) -> None:
    """Measure the base, the feet and the ground from qpos and qvel alone, so any engine will do."""
    if not simd.bits(state.unsensed[()] > 0):
        return
    state.unsensed[()] = 0
    kinematics(model, state)
    com_pos(model, state)
    position, orientation = state.pose[model.base]
    axes = quat_to_mat(orientation @ model.upright[0])
    velocity = _velocity(model, state, model.base)
    linear = motion_at(velocity, position - root_position(model, state, model.base)).linear
    forward = unit(Vec3(axes.x.x, axes.x.y, simd.full(ZERO)))
    left = cross(ALONG_Z, forward)
    position = position + state.origin[0]
    state.up[()] = mul_transposed(axes, ALONG_Z)
    state.angular_velocity[()] = mul_transposed(axes, velocity.angular)
    state.linear_velocity[()] = Vec3(dot(linear, forward), dot(linear, left), linear.z)
    ground = simd.full(ZERO)
    for foot in range(len(model.foot_body)):
        ground += _measure_foot(model, state, foot)
    state.base_position[()] = position
    state.base_height[()] = position.z - ground / f32(len(model.foot_body))
    _height_scan(model, state, position, forward, left)


@stage
def _velocity(model: Model, state: State, body: int) -> Spatial:
    velocity = zero_spatial()
    dof = model.body_last_dof[body]
    while dof >= 0:
        velocity = velocity + state.cdof[dof] * state.qvel[dof]
        dof = model.dof_parentid[dof]
    return velocity


@stage
def _measure_foot(model: Model, state: State, foot: int) -> Vec:
    """Write a foot's clearance and speed, and return the height of the ground under it."""
    body = model.foot_body[foot]
    velocity = _velocity(model, state, body)
    root = root_position(model, state, body)
    least = simd.full(HUGE)
    square = simd.full(ZERO)
    below = simd.full(ZERO)
    for sole in range(model.sole_start[foot], model.sole_start[foot + 1]):
        if model.sole_body[sole] != body:
            body = model.sole_body[sole]
            velocity = _velocity(model, state, body)
        point = state.pose[body].position + state.step_xmat[body] @ model.sole_centre[sole]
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
def _height_scan(model: Model, state: State, position: Vec3, forward: Vec3, left: Vec3) -> None:
    """Write the height scan: the ground on a grid that turns with the robot's heading."""
    spacing = model.home_height * _SCAN_SPACING
    for along in range(SCAN_ALONG):
        middle = position + forward * (f32(along - SCAN_BEHIND) * spacing)
        for across in range(SCAN_ACROSS):
            x, y, z = middle + left * (f32(across - SCAN_ACROSS // 2) * spacing)
            rise = ONE - (z - ground_height(model, x, y)) / model.home_height
            state.scan[along * SCAN_ACROSS + across] = simd.clip(rise, -ONE - ONE, ONE + ONE)
