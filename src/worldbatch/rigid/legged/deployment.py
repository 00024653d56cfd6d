"""What a real robot, or another simulator, needs beside the network."""

from typing import Any

from worldbatch.rigid.io.source import name_of
from worldbatch.rigid.legged.scene import LeggedScene
from worldbatch.rigid.legged.tables import SCAN_SPACING


def describe(scene: LeggedScene) -> dict[str, Any]:
    """Return facts for JSON, beside those that every task has."""
    options = scene.options
    mj = scene.mj
    robot = scene.robot

    def servo(actuator: int) -> dict[str, Any]:
        joint = mj.actuator_trnid[actuator, 0]
        is_limited = mj.actuator_forcelimited[actuator]
        return {
            "joint": name_of(mj, "joint", joint),
            "actuator": actuator,
            "home": float(robot.home[mj.jnt_qposadr[joint]]),
            "stiffness": float(mj.actuator_gainprm[actuator, 0]),
            "damping": float(-mj.actuator_biasprm[actuator, 2]),
            "torque_limit": float(mj.actuator_forcerange[actuator, 1]) if is_limited else None,
        }

    driven = robot.driven.tolist()
    return {
        "base": robot.base,
        "upright": robot.upright.tolist(),
        "home_height": robot.height,
        "driven": [servo(each) for each in driven if each in robot.servos],
        "joints": scene.joint_names,
        "held": [servo(each) for each in robot.servos.tolist() if each not in driven],
        "action_scale": getattr(scene.actions, "scale", scene.action_scale),  # that of synergies
        "gait_rate": scene.gait_rate,
        "history": options.history,
        "command_range": options.command_range,
        "command_centre": options.command_centre,
        "scan_spacing": SCAN_SPACING * robot.height,
    }
