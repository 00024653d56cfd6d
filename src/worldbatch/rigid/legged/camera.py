"""The depth camera that the option `depth_camera` mounts."""

import math
from typing import Any

import numpy as np

from worldbatch.rigid.io.arrays import rotated
from worldbatch.rigid.io.source import name_of
from worldbatch.rigid.legged.scene import LeggedScene
from worldbatch.rigid.task.terrain import geom_aabbs

_TILT = math.radians(35)  # below level
_FOVY = 70.0  # degrees
_RATE = 10.0  # Hz
_RANGE = 8.0  # of the robot's height
_CLEARANCE = 0.1  # likewise
_POSITION_NOISE = 0.03  # likewise
_ANGLE_NOISE = 0.02


def depth_camera(scene: LeggedScene) -> dict[str, Any]:
    """Return the options of a camera just ahead of the base and of what is in line with it."""
    mj = scene.mj
    robot = scene.robot
    data = scene.posed()
    heading = rotated(robot.heading, np.eye(3))
    centre, half = geom_aabbs(mj, data, data.xpos[robot.base], heading)
    is_in_line = (np.abs(centre) - half)[:, 1:].max(axis=1) < _CLEARANCE * robot.height
    is_in_line &= mj.body_rootid[mj.geom_bodyid] == mj.body_rootid[robot.base]
    is_base = mj.body_weldid[mj.geom_bodyid] == mj.body_weldid[robot.base]
    reach = (centre + half)[is_in_line | is_base, 0]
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
