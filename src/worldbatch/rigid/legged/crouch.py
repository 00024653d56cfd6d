"""Bends legs that a model leaves straight, since those can neither push off nor lift a foot."""

from typing import NamedTuple

import numpy as np

from worldbatch.rigid.legged import linkages
from worldbatch.rigid.model.arrays import Numbers, ranges
from worldbatch.rigid.model.source import MjModel, mujoco

# shares of the robot's height, by which it is lowered
_STEP = 0.01
_MOST_STEPS = 25
# A pose is bent enough once no joint must turn by more radians than this for one more step.
_ON_TWO_FEET = 0.075
_ON_MORE = 0.04
_AWAY_FROM_LIMITS = 0.2  # of a joint's range, which tells a knee the way to bend
_ITERATIONS = 30
_DAMPING = 1e-3
_UNLIMITED = 1e3  # radians
_OPEN = 1e-3  # metres or radians of an equality, at which the legs can bend no further
_SETTLED = 1e-5  # radians
_SINGULAR = 1e-4  # of the equalities' largest singular value
_LOWEST = 1e-6  # metres, of a robot that can be lowered


class Legs(NamedTuple):
    joints: Numbers  # that have an actuator
    passive_dofs: Numbers  # a mask of those that follow them through equalities
    has_equalities: bool


def crouched(
    mj: MjModel, qpos: Numbers, free_joint: int, legs: Legs, feet: dict[int, Numbers]
) -> Numbers:
    """Lower the robot with a point of each foot kept in place, and a biped's feet kept level."""
    joints = legs.joints
    data = mujoco.MjData(mj)
    places = mj.jnt_qposadr[joints]
    dofs = mj.jnt_dofadr[joints]
    up = mj.jnt_qposadr[free_joint] + 2
    low, high = ranges(mj.jnt_limited, mj.jnt_range)[joints].clip(-_UNLIMITED, _UNLIMITED).T
    is_biped = len(feet) == 2
    following = np.eye(mj.nv)[:, dofs]  # how every dof moves with those
    movable = legs.passive_dofs & (mj.jnt_stiffness[mj.dof_jntid] == 0)  # a spring stays as it is

    def stance() -> tuple[Numbers, Numbers, Numbers]:
        """Return where the feet are, how they are turned, and the Jacobian of both."""
        mujoco.mj_kinematics(mj, data)
        mujoco.mj_comPos(mj, data)
        axes = data.xmat[[*feet]].reshape(-1, 3, 3)
        jacobian = np.zeros((len(feet), 2, 3, mj.nv))
        points = data.xpos[[*feet]] + np.einsum("fij,fj->fi", axes, [*feet.values()])
        for foot, point, (moving, turning) in zip(feet, points, jacobian, strict=True):
            mujoco.mj_jac(mj, data, moving, turning, point, foot)
        return points, axes, jacobian @ following

    def close_equalities() -> None:
        if legs.has_equalities:
            data.qpos = linkages.closed(mj, data.qpos, movable)
            _, ties = linkages.violations(mj, data)
            following[movable] = -np.linalg.pinv(ties[:, movable], _SINGULAR) @ ties[:, dofs]

    data.qpos = pose = qpos.copy()
    points, axes, _ = stance()
    height = pose[up] - points[:, 2].min()
    slack = _AWAY_FROM_LIMITS * (high - low)
    if height < _LOWEST:
        return pose
    weights = np.array([1 / height, float(is_biped)])[:, None]
    data.qpos[places] = np.clip(pose[places], low + slack, high - slack)
    for _ in range(_MOST_STEPS):
        data.qpos[up] -= _STEP * height
        for _ in range(_ITERATIONS):
            close_equalities()
            now, turned, jacobian = stance()
            twist = np.cross(turned, axes, axis=1).sum(axis=2) / 2
            error = (np.stack([points - now, twist], axis=1) * weights).ravel()
            matrix = (jacobian * weights[..., None]).reshape(len(error), -1)
            change = np.linalg.solve(
                matrix.T @ matrix + _DAMPING * np.eye(len(dofs)), error @ matrix
            )
            data.qpos[places] = np.clip(data.qpos[places] + change, low, high)
            if legs.has_equalities and np.abs(change).max() < _SETTLED:
                break
        close_equalities()
        if legs.has_equalities and linkages.widest_gap(mj, data.qpos)[0] > _OPEN:
            break
        if np.abs(data.qpos - pose)[places].max() < (_ON_TWO_FEET if is_biped else _ON_MORE):
            break
        pose = data.qpos.copy()
    return pose
