"""What a real robot, or another simulator, needs beside the network."""

from typing import Any

from worldbatch.rigid.io.source import name_of
from worldbatch.rigid.legged.options import LeggedOptions
from worldbatch.rigid.legged.scene import Scene
from worldbatch.rigid.legged.tables import SCAN_SPACING
from worldbatch.rigid.task import archive

MODEL_FILE = "robot.mjz"


def describe(scene: Scene, options: LeggedOptions) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return facts for JSON, and the model as the task changed it."""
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
    facts = {
        "model": MODEL_FILE,
        "base": robot.base,
        "upright": robot.upright.tolist(),
        "home_qpos": robot.home.tolist(),
        "home_height": robot.height,
        "driven": [servo(actuator) for actuator in driven],
        "held": [servo(each) for each in robot.servos.tolist() if each not in driven],
        "action_scale": scene.action_scale,
        "control_rate": options.control_rate,
        "substeps": scene.substeps,
        "gait_rate": scene.gait_rate,
        "history": options.history,
        "command_range": options.command_range,
        "scan_spacing": SCAN_SPACING * robot.height,
    }
    return facts, {MODEL_FILE: archive.encode(scene.spec)}
