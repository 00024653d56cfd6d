"""Walks a robot from an exported policy, with onnxruntime and MuJoCo and without worldbatch.

worldbatch export legged --out walker
python examples/walk_in_mujoco.py walker 0.6 0 0.3    # forward, left and turning left
"""

import collections
import json
import sys
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime

SECONDS = 6


def walk(folder: Path, command: list[float]) -> None:
    facts = json.loads((folder / "policy.json").read_text(encoding="utf-8"))
    if [part["name"] for part in facts["observation"]] != ["sensors", "command"]:
        sys.exit("this example supplies no velocity, scan or camera image")
    network = onnxruntime.InferenceSession(folder / "policy.onnx")
    model = mujoco.MjSpec.from_file(str(folder / facts["model"])).compile()
    data = mujoco.MjData(model)
    base = facts["base"]
    data.qpos = facts["home_qpos"]
    mujoco.mj_kinematics(model, data)
    top = data.xpos[base] + [0, 0, 100]
    ground = 100 - mujoco.mj_ray(model, data, top, [0, 0, -1], _only_ground(model), True, -1, None)
    free = model.jnt_qposadr[model.body_jntadr[model.body_rootid[base]]]
    data.qpos[free + 2] += ground + 1.05 * facts["home_height"]

    for servo in facts["held"]:
        data.ctrl[servo["actuator"]] = servo["home"]
    actuators, home = ([servo[key] for servo in facts["driven"]] for key in ("actuator", "home"))
    joints = model.actuator_trnid[actuators, 0]
    frames: collections.deque[np.ndarray] = collections.deque(maxlen=facts["history"])
    action = np.zeros(len(home))
    phase = 0.0
    speeds = []
    quat = np.zeros(4)
    axes = np.zeros((3, 3))
    velocity = np.zeros(6)

    for _ in range(round(SECONDS * facts["control_rate"])):
        mujoco.mj_forward(model, data)
        mujoco.mju_mulQuat(quat, data.xquat[base], facts["upright"])
        mujoco.mju_quat2Mat(axes.reshape(9), quat)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, base, velocity, False)
        angles = data.qpos[model.jnt_qposadr[joints]] - home
        frame = np.r_[
            velocity[:3] @ axes, -axes[2], angles, data.qvel[model.jnt_dofadr[joints]], action
        ]
        frames.extendleft([frame] * (1 if frames else facts["history"]))
        clock = np.array([np.cos(2 * np.pi * phase), np.sin(2 * np.pi * phase)]) * any(command)
        obs = np.concatenate([*frames, command, clock], dtype=np.float32)

        action = network.run(None, {"obs": obs[None]})[0][0]
        data.ctrl[actuators] = home + facts["action_scale"] * action
        mujoco.mj_step(model, data, facts["substeps"])
        phase += facts["gait_rate"] / facts["control_rate"] * any(command)
        speeds.append([*(velocity[3:] @ axes)[:2], (velocity[:3] @ axes)[2]])

    print(
        "asked for",
        command,
        "and went",
        np.mean(speeds[len(speeds) // 4 :], axis=0).round(2).tolist(),
    )


def _only_ground(model: mujoco.MjModel) -> np.ndarray:
    """Put the robot's geoms into a group of their own, and return the flags of the others."""
    model.geom_group[:] = model.body_weldid[model.geom_bodyid] > 0
    return np.array([1, 0, 0, 0, 0, 0], np.uint8)


if __name__ == "__main__":
    walk(Path(sys.argv[1]), [float(word) for word in sys.argv[2:]] or [0.5, 0, 0])
