"""The depth camera that the option `depth_camera` mounts."""

import math
from typing import Any

import numpy as np

from worldbatch.rigid.io.arrays import rotated
from worldbatch.rigid.io.source import name_of
from worldbatch.rigid.legged.scene import LeggedScene

_TILT = math.radians(35)  # below level
_FOVY = 70.0  # degrees
_RATE = 10.0  # Hz
_RANGE = 8.0  # of the robot's height
_POSITION_NOISE = 0.03  # likewise
_ANGLE_NOISE = 0.02


def depth_camera(scene: LeggedScene) -> dict[str, Any]:
    """Return the options of a camera just ahead of all that is fixed to the base."""
    mj = scene.mj
    robot = scene.robot
    data = scene.posed()
    geoms = mj.body_weldid[mj.geom_bodyid] == mj.body_weldid[robot.base]
    heading = rotated(robot.heading, np.eye(3))[0]
    in_geom = heading @ data.geom_xmat[geoms].reshape(-1, 3, 3)
    centre, half = np.split(mj.geom_aabb[geoms], 2, axis=1)
    reach = (data.geom_xpos[geoms] - data.xpos[robot.base]) @ heading
    reach += (centre * in_geom + half * np.abs(in_geom)).sum(axis=1)
    ahead, _, up = rotated(robot.upright, np.eye(3))
    return {
        "body": name_of(mj, "body", robot.base),
        "pos": ahead * reach.max(initial=0),
        "forward": ahead * math.cos(_TILT) - up * math.sin(_TILT),
        "up": up,
        "fovy": _FOVY,
        "max_depth": _RANGE * robot.height,
        "rate": _RATE,
        "position_noise": _POSITION_NOISE * robot.height,
        "angle_noise": _ANGLE_NOISE,
    }
