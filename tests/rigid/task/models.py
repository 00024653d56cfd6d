"""Small models and clips for the tasks that bring none."""

from pathlib import Path

import mujoco
import numpy as np

from worldbatch.rigid.legged.scene import BUNDLED

GANTRY = Path(__file__).with_name("gantry.xml").read_text()

# A biped with a pelvis that looks along y, heels and toes, and a flexor and an extensor a joint.
_LEG = """<body name="thigh{0}" pos="0 {1} -0.05"><joint name="hip{0}"/>
<geom fromto="0 0 0 0 0 -0.4"/>
<body name="shank{0}" pos="0 0 -0.4"><joint name="knee{0}"/><geom fromto="0 0 0 0 0 -0.35"/>
<body name="heel{0}" pos="0 0 -0.41"><joint name="ankle{0}"/><geom fromto="-0.08 0 0 0.1 0 0"/>
<body name="toes{0}" pos="0.15 0 0"><joint name="ball{0}"/><geom fromto="0 -0.03 0 0 0.03 0"/>
</body></body></body></body>"""
_JOINTS = [f"{joint}{side}" for side in "LR" for joint in ("hip", "knee", "ankle", "ball")]
_MUSCLES = "".join(
    f'<muscle joint="{joint}" gear="{gear}" force="1500" lengthrange="-0.06 0.06"/>'
    for joint in _JOINTS
    for gear in (0.05, -0.05)
)
BIPED = f"""<mujoco><option timestep="0.004"/><default><geom type="capsule" size="0.04"/>
<joint axis="0 1 0" range="-60 60" damping="2" armature="0.02"/></default>
<worldbody><geom type="plane" size="0 0 1"/><body name="root" pos="0 0 0.9"><freejoint/>
<body name="pelvis" euler="0 0 90"><geom fromto="0 0 0 0 0 0.4" size="0.08"/>
{_LEG.format("L", 0.1)}{_LEG.format("R", -0.1)}</body></body></worldbody>
<actuator>{_MUSCLES}</actuator></mujoco>"""


def gantry():
    return mujoco.MjSpec.from_string(GANTRY)


def biped():
    return mujoco.MjSpec.from_string(BIPED)


def sway(frames=300):
    """Return a clip of the bundled quadruped, which rocks on its legs and turns a little."""
    model = mujoco.MjModel.from_xml_path(str(BUNDLED))
    phase = np.sin(np.arange(frames) / 10)[:, None]
    qpos = np.tile(model.key_qpos[0], (frames, 1))
    qpos[:, 7:] += 0.1 * phase * np.cos(np.arange(model.nq - 7))
    qpos[:, :1] += 0.02 * phase
    qpos[:, 3:7] = np.hstack([np.cos(phase / 20), 0 * phase, 0 * phase, np.sin(phase / 20)])
    return qpos
