"""What the actor and the critic see."""

from collections.abc import Sequence

import numpy as np

from worldbatch.core import random
from worldbatch.core.layout import Feature, Part
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import ONE, ZERO
from worldbatch.rigid.legged.options import LeggedOptions
from worldbatch.rigid.legged.stages.judging import clock, is_moving, is_touching
from worldbatch.rigid.legged.tables import SCAN_ACROSS, SCAN_ALONG, SCAN_BEHIND, Model, State
from worldbatch.rigid.model.arrays import Numbers

_OF_A_FOOT = ("height", "m"), ("speed", "m/s"), ("touching", "")
_IMU = 6  # numbers at the start of a frame
_NOISE = (0.2, 0.05, 0.01, 1.5, 0)  # of the gyro, gravity, angles, speeds and actions


def frame_noise(joints: int) -> Numbers:
    return np.repeat(_NOISE, [3, 3, joints, joints, joints])


def parts(options: LeggedOptions, joints: Sequence[str], feet: Sequence[str]) -> tuple[Part, ...]:
    frame = [
        *(Feature(f"gyro_{axis}", "rad/s") for axis in "xyz"),
        *(Feature(f"gravity_{axis}", "", "its direction") for axis in "xyz"),
        *(Feature(f"angle_{joint}", "rad", "from home") for joint in joints),
        *(Feature(f"speed_{joint}", "rad/s") for joint in joints),
        *(Feature(f"action_{joint}", "", "the last") for joint in joints),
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
    return (
        Part("sensors", tuple(sensors), frame="body"),
        Part("command", command, frame="heading"),
        Part(
            "velocity", velocity, frame="heading", critic_only="velocity" not in options.actor_sees
        ),
        Part("scan", tuple(scan), frame="heading", critic_only="scan" not in options.actor_sees),
        Part("stance", stance, critic_only=True),
    )


@stage
def read_sensors(model: Model, state: State, row: int) -> None:
    """Push a new frame onto the history. An episode starts with copies of its first."""
    frames = state.frames[row]
    joints = len(model.driven_qpos)
    width = len(model.noise)
    for index in range(len(frames) - 1, width - 1, -1):
        frames[index] = frames[index - width]
    for axis in range(3):
        frames[axis] = state.angular_velocity[row, axis]
        frames[3 + axis] = -state.up[row, axis]
    for joint in range(joints):
        place = model.driven_qpos[joint]
        frames[_IMU + joint] = state.qpos[row, place] - model.home[place]
        frames[_IMU + joints + joint] = state.qvel[row, model.driven_dof[joint]]
        frames[_IMU + 2 * joints + joint] = state.applied_action[row, joint]
    for index in range(width - joints if model.noise[0] else 0):
        frames[index] += random.between(state, row, -ONE, ONE) * model.noise[index]
    for index in range(width, len(frames) if state.clock[row] == 0 else 0):
        frames[index] = frames[index - width]


@stage
def show(model: Model, state: State, row: int) -> None:
    out = state.obs[row]
    starts = model.part_start
    for index in range(state.frames.shape[1]):
        out[index] = state.frames[row, index]
    for axis in range(3):
        out[starts[1] + axis] = state.command[row, axis]
        out[starts[2] + axis] = state.linear_velocity[row, axis]
    out[starts[1] + 3], out[starts[1] + 4] = (
        clock(state.gait_phase[row]) if is_moving(state, row) else (ZERO, ZERO)
    )
    for index in range(SCAN_ALONG * SCAN_ACROSS):
        out[starts[3] + index] = state.scan[row, index]
    out[starts[4]] = state.base_height[row]
    for foot in range(len(model.foot_body)):
        first = starts[4] + 1 + 3 * foot
        out[first] = state.foot_height[row, foot]
        out[first + 1] = state.foot_speed[row, foot]
        out[first + 2] = is_touching(state, row, foot)
