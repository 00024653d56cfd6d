"""A walking pattern in joint space, from inverse kinematics, for the reward `pattern`.

A straight leg does not lift its foot to first order, so the feet's heights alone are slow to teach
a step. The legs are taken as open chains.
"""

import numpy as np

from worldbatch.rigid.io.arrays import Numbers, ranges, rotated
from worldbatch.rigid.io.source import Fields, mujoco
from worldbatch.rigid.legged.scene import LeggedScene

_REACH = 0.1  # of the home height, by which a foot is moved fore and aft
_LEVEL = 0.3  # the weight of a foot's tilt in radians, beside its place in home heights
# A straight knee is singular, so joints start this far from home and from their limits, in radians.
_NUDGE = 0.02
_BEND = 0.2  # also the most that an iteration turns them
_PROBE = 1e-4
_DAMPING = 1e-3
_ITERATIONS = 15


def pattern(scene: LeggedScene) -> Fields:
    """Return `[feet, joints]`: the turns that lift a foot, and that move it forward by a metre."""
    robot = scene.robot
    reach = _REACH * robot.height
    ahead = rotated(robot.heading, np.array([[reach, 0, 0]]))[0]
    up = np.array([0, 0, scene.swing_height])
    lifts = []
    sweeps = []
    for foot in range(len(robot.feet)):
        lift = _turns(scene, foot, up)
        lifts.append(lift)
        # Both start from the lift, so that the knee bends the same way in each.
        sweeps.append(_turns(scene, foot, up + ahead, lift) - _turns(scene, foot, up - ahead, lift))
    return {"pattern_lift": np.array(lifts), "pattern_sweep": np.array(sweeps) / (2 * reach)}


def _turns(scene: LeggedScene, foot: int, shift: Numbers, start: Numbers | None = None) -> Numbers:
    """Return the turns of the driven joints that shift a level foot, by damped least squares."""
    mj = scene.mj
    data = mujoco.MjData(mj)
    places = mj.jnt_qposadr[scene.joints]
    home = scene.home[places]
    low, high = ranges(mj.jnt_limited, mj.jnt_range)[scene.joints].T

    level = np.unique(scene.robot.sole_bodies[foot])

    def pose(angles: Numbers) -> Numbers:
        data.qpos = scene.home
        data.qpos[places] = angles
        mujoco.mj_kinematics(mj, data)
        return np.append(
            data.xpos[scene.robot.feet[foot]] / scene.robot.height, _LEVEL * data.xmat[level]
        )

    def jacobian(angles: Numbers) -> Numbers:
        probes = angles + _PROBE * np.eye(len(places))
        return np.asarray((np.array([pose(each) for each in probes]) - pose(angles)) / _PROBE)

    wanted = pose(home) + np.pad(shift / scene.robot.height, (0, 9 * len(level)))
    if start is None:
        bent = (home + _NUDGE).clip(low + _BEND, high - _BEND)
        start = np.where(jacobian(home).any(axis=1), bent - home, 0)
    angles = home + start
    for _ in range(_ITERATIONS):
        rows = jacobian(angles)
        normal = rows @ rows.T + _DAMPING * np.eye(len(places))
        change = np.linalg.solve(normal, rows @ (wanted - pose(angles)))
        angles = (angles + change / max(np.abs(change).max() / _BEND, 1)).clip(low, high)
    return np.asarray(angles - home)
