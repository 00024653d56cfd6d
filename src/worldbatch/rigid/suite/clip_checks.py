"""Refuses a clip that has the model's shape, but other units or another order."""

import numpy as np

from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.source import MjModel, mujoco, name_of
from worldbatch.rigid.types import SCALAR_JOINTS
from worldbatch.util.errors import InputError

_MOST_EXCESS = 0.5  # radians beyond a joint's range; retargeted clips overshoot by hundredths
_MOST_MISS = 0.1  # of the robot's radius, between a body and the clip's nearest
_PROBED_FRAMES = 8
# Of the mean cosine of the root's tilt.
_LEANING = 0.8
_UPRIGHT = 0.9


def check_plausible(mj: MjModel, qpos: Numbers, body_positions: Numbers | None) -> None:
    """Check frames of the model's `qpos`, and their bodies against those that the file lists."""
    if body_positions is not None and body_positions.shape[1] >= mj.njnt:
        _check_joint_order(mj, qpos, body_positions)
    _check_ranges(mj, qpos)
    _check_quaternion_order(mj, qpos)


def _check_joint_order(mj: MjModel, qpos: Numbers, body_positions: Numbers) -> None:
    data = mujoco.MjData(mj)
    for frame in np.linspace(0, len(qpos) - 1, _PROBED_FRAMES).astype(int):
        data.qpos = qpos[frame]
        mujoco.mj_kinematics(mj, data)
        own = data.xpos[mj.jnt_bodyid]
        misses = np.linalg.norm(own[:, None] - body_positions[frame], axis=2).min(axis=1)
        if misses.max() > _MOST_MISS * np.linalg.norm(own - own[0], axis=1).max():
            raise InputError(
                f"its joint_pos put a body {misses.max():.2f} m from any in its body_pos_w. Its "
                "joints may be in another order than the model's, as Isaac Lab's are; "
                "add joint_names to the file"
            )


def _check_ranges(mj: MjModel, qpos: Numbers) -> None:
    for joint in np.flatnonzero(mj.jnt_limited & np.isin(mj.jnt_type, SCALAR_JOINTS)).tolist():
        low, high = mj.jnt_range[joint]
        values = qpos[:, mj.jnt_qposadr[joint]]
        excess = np.maximum(low - values, values - high)
        if excess.max() > _MOST_EXCESS:
            frame = excess.argmax()
            raise InputError(
                f"the joint {name_of(mj, 'joint', joint)} is at {values[frame]:.3g} in frame "
                f"{frame}, and its range is {low:.3g} to {high:.3g}. Expected radians, and the "
                "joints in the model's order"
            )


def _check_quaternion_order(mj: MjModel, qpos: Numbers) -> None:
    quaternions = qpos[:, 3:7]
    reordered = max(_uprightness(mj, np.roll(quaternions, shift, axis=1)) for shift in (1, -1))
    if _uprightness(mj, quaternions) < _LEANING and reordered > _UPRIGHT:
        raise InputError(
            "the robot lies tilted, and would be upright with the root's quaternion in another "
            "order. Expected w last in a .csv file, and w first in any other"
        )


def _uprightness(mj: MjModel, quaternions: Numbers) -> float:
    """Return the mean z of the root's axis that points up in the model's file."""

    def up_in_body(quaternion: Numbers) -> Numbers:
        w, x, y, z = quaternion.T
        return np.stack([2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)], -1)

    return float((up_in_body(quaternions) @ up_in_body(mj.qpos0[3:7])).mean())
