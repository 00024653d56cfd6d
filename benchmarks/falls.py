"""Drops a load into MuJoCo C, on a floor with no walls and no wrap, and counts what falls."""

import math

import mujoco
import numpy as np

from worldbatch.pack.exact.load import Load
from worldbatch.pack.exact.steadiness import FRICTION, masses_of

GRAVITY = 9.81  # m/s²
TIMESTEP = 0.002  # s
STEPS_A_TURN = 10  # between two changes of the push
RISE_SECONDS = 0.2
PUSH_SECONDS = 1.0  # with the rise
CLEARANCE = 0.0005  # m off each side, so that neighbours do not jam
FALLEN_DROP = 0.05  # m
FALLEN_TILT = math.radians(20)
DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1))


def count_falls(load: Load, push: float, metres: float = 0.001) -> int:
    """Return the most boxes that a push of so many g fells, over the four directions.

    Args:
        metres: The length of the load's unit.
    """
    model = _model(load, metres)
    return max(_fallen(model, push * x, push * y) for x, y in (DIRECTIONS if push else [(0, 0)]))


def _model(load: Load, metres: float) -> mujoco.MjModel:
    spec = mujoco.MjSpec()
    spec.memory = 200 * 2**20
    spec.option.timestep = TIMESTEP
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.jacobian = mujoco.mjtJacobian.mjJAC_SPARSE
    spec.option.impratio = 10
    spec.option.iterations = 30
    spec.option.tolerance = 1e-6
    stiff = {
        "friction": [FRICTION, 0, 0],
        "solref": [0.005, 1],
        "solimp": [0.99, 0.999, 0.001, 0.5, 2],
    }
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], **stiff)
    masses = masses_of(load.boxes)
    for pose, mass in zip(load.poses, masses / masses.mean(), strict=True):
        half = np.array(pose.size) * metres / 2
        body = spec.worldbody.add_body(pos=np.array(pose.position) * metres + half)
        body.add_freejoint()
        half[:2] -= CLEARANCE
        body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=half, mass=mass, **stiff)
    return spec.compile()


def _fallen(model: mujoco.MjModel, push_x: float, push_y: float) -> int:
    data = mujoco.MjData(model)
    while data.time < PUSH_SECONDS:
        share = min(data.time / RISE_SECONDS, 1)
        model.opt.gravity[:] = GRAVITY * share * push_x, GRAVITY * share * push_y, -GRAVITY
        mujoco.mj_step(model, data, nstep=STEPS_A_TURN)
        if data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number:
            raise RuntimeError("the simulation diverged")
        if data.time > 1.5 * RISE_SECONDS and np.abs(data.qvel).max() < 1e-3:
            break
    mujoco.mj_kinematics(model, data)
    has_dropped = model.body_pos[1:, 2] - data.xpos[1:, 2] > FALLEN_DROP
    has_tilted = data.xmat[1:, 8] < math.cos(FALLEN_TILT)
    return int((has_dropped | has_tilted).sum())
