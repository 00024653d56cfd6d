"""`pick`: an arm lifts a cube to a target.

It is MuJoCo Playground's PandaPickCube with more shaping. Without `grip`, `lift` and `progress`, a
policy hovers at the cube for millions of steps. Without `alignment` it scoops with its wrist at a
limit, and without `windup` it leans on the floor, where its exploration moves nothing. The cube
may end turned in any way, since a Panda reaches the far targets only with its hand tilted.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.metrics import Metric
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Bools, Floats, array
from worldbatch.rigid import (
    OUTPUTS,
    Body,
    Model,
    Observation,
    Scene,
    Site,
    State,
    Task,
    TaskOptions,
    distance,
    vec3,
)
from worldbatch.rigid.io.source import Fields, MjSpec, name_of
from worldbatch.rigid.math import HALF, ONE, TWO, ZERO, dot
from worldbatch.rigid.rendering.options import Cameras
from worldbatch.rigid.task.drawing import Renderer, picture_with
from worldbatch.rigid.task.options import Amount, Size
from worldbatch.rigid.task.servos import control_per_length
from worldbatch.rigid.types import SCALAR_JOINTS, JointType
from worldbatch.util.errors import InputError
from worldbatch.util.settings import Steps
from worldbatch.view import Picture

_GRASPED = f32(0.012)  # metres between the gripper and the cube's centre
_HELD = f32(0.03)  # and within which fingers on the cube count as a grip
_LIFTED = f32(0.08)  # metres
_SHARPNESS: Any = f32(5)  # per metre
_CAMERA_RISE = 0.05  # metres above the gripper
_FOR_VISION = {"slot_channels": (32,), "batch_size": 4096}


@dataclass(frozen=True, kw_only=True)
class PickOptions(TaskOptions):
    """An arm lifts a cube to a target. Actions are deltas of its position servos."""

    episode_length: Steps = 150
    noise: Size = 0.0
    gripper: Site = "gripper"
    """The site between the fingers."""
    cube: Body = "box"
    """The body to lift, which has a free joint."""
    spread: Size = 0.2
    """The cube and the target start within this of the cube's home, along x and y, in metres."""
    lift: tuple[Size, Size] = (0.2, 0.4)
    """The range of the target's height above that, in metres."""
    threshold: Amount = 0.05
    """Success is a cube within this of the target at the episode's end, in metres."""
    bounds: Amount = 1.0
    """The episode ends if the cube gets this far from the arm's base along any axis, in metres."""
    vision: bool = False
    """The actor sees the cube only through a camera named wrist, as a coloured point cloud."""


class PickState(State):
    goal: Floats = array("rows", 3)
    first_error: Floats = array("rows")
    has_reached: Bools = array("rows")


@stage
def place(model: Model, state: PickState, row: int) -> None:
    cube = state.qpos[row, model.cube_qpos :]
    for axis in range(2):
        state.goal[row, axis] = cube[axis] + random.between(state, row, -model.spread, model.spread)
        cube[axis] += random.between(state, row, -model.spread, model.spread)
    state.goal[row, 2] = cube[2] + random.between(state, row, model.lift[0], model.lift[1])
    state.first_error[row] = distance(cube[:3], state.goal[row])
    state.has_reached[row] = False


@stage
def _closeness(error: float) -> float:
    """Return 1 - tanh(error)."""
    return TWO / (ONE + math.exp(TWO * error))


@stage
def _gap(model: Model, state: State, row: int) -> float:
    return distance(state.xpos[row, model.cube], state.site_xpos[row, model.gripper])


@stage
def _turn(model: Model, state: State, row: int, entry: int) -> float:
    """Return an entry of the identity less the cube's rotation matrix."""
    return (ZERO if entry % 4 else ONE) - state.xmat[row, model.cube, entry]


@stage
def note_grasp(model: Model, state: PickState, row: int) -> None:
    state.has_reached[row] |= _gap(model, state, row) < _GRASPED


@stage
def cube_error(model: Model, state: PickState, row: int) -> float:
    return distance(state.xpos[row, model.cube], state.goal[row])


@stage
def approach(model: Model, state: State, row: int) -> float:
    return _closeness(_SHARPNESS * _gap(model, state, row))


@stage
def carry(model: Model, state: PickState, row: int) -> float:
    error = cube_error(model, state, row)
    return _closeness(_SHARPNESS * error) if state.has_reached[row] else ZERO


@stage
def is_clear_of_floor(model: Model, state: State, row: int) -> bool:
    for contact in range(state.contact_count[row, 0]):
        pair = state.contact_pair[row, contact]
        if (
            model.geom_role[model.pair_geom[pair, 0]] * model.geom_role[model.pair_geom[pair, 1]]
            < 0
        ):
            return False
    return True


@stage
def is_gripped(model: Model, state: State, row: int) -> bool:
    """Tell whether the gripper is at the cube, and two of the arm's bodies touch that."""
    touching = -1
    for contact in range(state.contact_count[row, 0] * (_gap(model, state, row) < _HELD)):
        pair = state.contact_pair[row, contact]
        for side in range(2):
            geom = model.pair_geom[pair, side]
            other = model.pair_geom[pair, 1 - side]
            if model.geom_role[geom] > 0 and model.geom_bodyid[other] == model.cube:
                if touching >= 0 and touching != model.geom_bodyid[geom]:
                    return True
                touching = model.geom_bodyid[geom]
    return False


@stage
def lift(model: Model, state: State, row: int) -> float:
    """Return how far a cube at the gripper has risen, as a share of the height that counts."""
    rise = state.xpos[row, model.cube, 2] - model.home[model.cube_qpos + 2]
    return min(max(rise, ZERO) / _LIFTED, ONE) if _gap(model, state, row) < _HELD else ZERO


@stage
def progress(model: Model, state: PickState, row: int) -> float:
    """Return how much nearer the cube is to the target than it started, in metres."""
    return float(state.first_error[row] - cube_error(model, state, row))


@stage
def alignment(model: Model, state: State, row: int) -> float:
    """Return the cosine of the gripper's tilt from home, which fades to 1 as it lifts the cube."""
    cos = dot(vec3(state.site_xmat[row, model.gripper, 6:]), vec3(model.home_vertical))
    return cos + (ONE - cos) * lift(model, state, row)


@stage
def _lead(model: Model, state: State, row: int, servo: int) -> Any:
    """Return how far a servo's target is ahead of it."""
    return state.ctrl_base[row, servo] / model.per_length[servo] - state.actuator_length[row, servo]


@stage
def windup(model: Model, state: State, row: int) -> float:
    """Return the norm of the leads, which grow while the arm presses on the floor."""
    total = ZERO
    for servo in range(len(model.per_length)):
        total += _lead(model, state, row, servo) * _lead(model, state, row, servo)
    return min(math.sqrt(total), HALF)


@stage
def posture(model: Model, state: State, row: int) -> float:
    total = ZERO
    for place in model.arm_qpos:
        total += (state.qpos[row, place] - model.home[place]) ** 2
    return _closeness(math.sqrt(total))


@stage
def is_lost(model: Model, state: State, row: int) -> bool:
    x, y, z = vec3(state.xpos[row, model.cube]) - vec3(model.arm_base)
    is_below = state.xpos[row, model.cube, 2] < model.lowest
    return bool(max(abs(x), abs(y), abs(z)) > model.bounds or is_below)


@stage
def is_at_goal(model: Model, state: PickState, row: int) -> bool:
    return bool(cube_error(model, state, row) < model.threshold)


@stage
def show_grasp(model: Model, state: PickState, row: int, out: Floats) -> None:
    """The gripper's position and rotation, the cube's rotation, and the three errors."""
    for axis in range(3):
        gripper = state.site_xpos[row, model.gripper, axis]
        out[axis] = gripper
        out[15 + axis] = state.xpos[row, model.cube, axis] - gripper
        out[18 + axis] = state.goal[row, axis] - state.xpos[row, model.cube, axis]
    for entry in range(6):
        out[3 + entry] = state.site_xmat[row, model.gripper, 3 + entry]
        out[9 + entry] = state.xmat[row, model.cube, 3 + entry]
        out[21 + entry] = _turn(model, state, row, entry)


@stage
def show_lead(model: Model, state: State, row: int, out: Floats) -> None:
    for servo in range(len(out)):
        out[servo] = _lead(model, state, row, servo)


@stage
def show_arm(model: Model, state: PickState, row: int, out: Floats) -> None:
    """What an arm knows of itself: its gripper's pose, the way to the target, and its joints."""
    for axis in range(3):
        out[axis] = state.site_xpos[row, model.gripper, axis]
        out[3 + axis] = state.goal[row, axis] - out[axis]
    for entry in range(9):
        out[6 + entry] = state.site_xmat[row, model.gripper, entry]
    for joint in range(len(model.sensed_joints)):
        out[15 + 2 * joint] = state.qpos[row, model.jnt_qposadr[model.sensed_joints[joint]]]
        out[16 + 2 * joint] = state.qvel[row, model.jnt_dofadr[model.sensed_joints[joint]]]


def _arm(scene: Scene) -> int:
    """Return the top body of the gripper's tree."""
    return int(scene.mj.body_rootid[scene.mj.site(scene.options.gripper).bodyid[0]])


def _sensed_joints(scene: Scene) -> Any:
    mj = scene.mj
    is_scalar = np.isin(mj.jnt_type, SCALAR_JOINTS)
    return np.flatnonzero(is_scalar & (mj.body_rootid[mj.jnt_bodyid] == _arm(scene)))


def _wrist_camera(scene: Scene) -> dict[str, Any]:
    """Return the options of a camera between the fingers, which looks down at home."""
    data = scene.posed()
    site = scene.mj.site(scene.options.gripper)
    axes = data.xmat[site.bodyid[0]].reshape(3, 3)  # each row is one of the world's, in the body
    return {
        "body": name_of(scene.mj, "body", site.bodyid[0]),
        "pos": site.pos + _CAMERA_RISE * axes[2],
        "forward": -axes[2],
        "up": axes[0],
        "fovy": 80.0,
        "channels": ("depth", "rgb"),
        "point_cloud": True,
        "max_depth": 0.6,
    }


class Pick(Task):
    options_type = PickOptions
    state_type = PickState
    actions = "delta"
    lagging = OUTPUTS
    on_reset = (place,)
    on_step = (note_grasp,)
    observations = {
        "qpos": Observation("qpos", noise=0.005),
        "qvel": Observation("qvel", noise=0.05),
        "grasp": Observation(show_grasp, 27, noise=0.005),
        "lead": Observation(show_lead, "nu"),
    }
    rewards = {
        "approach": (approach, 4.0),
        "carry": (carry, 8.0),
        "clear_of_floor": (is_clear_of_floor, 1.0),
        "posture": (posture, 0.3),
        "grip": (is_gripped, 1.0),
        "lift": (lift, 3.0),
        "progress": (progress, 20.0),
        "alignment": (alignment, 2.0),
        "windup": (windup, -6.0),
    }
    terminations = {"lost": is_lost}
    success = is_at_goal
    info = {"cube_error": cube_error}
    metrics = (Metric("cube_error", "cube_error", "last"),)
    drawn = ("goal",)
    training = {**Task.training, "gamma": 0.97, "reward_scale": 0.01, "final_action_std": 0.05}

    @classmethod
    def training_for(cls, options: PickOptions) -> Mapping[str, Any]:
        return _FOR_VISION if options.vision else {}

    @classmethod
    def observed(cls, scene: Scene) -> Mapping[str, Observation]:
        if not scene.options.vision:
            return cls.observations
        hidden = {n: replace(o, critic_only=n != "lead") for n, o in cls.observations.items()}
        width = 15 + 2 * len(_sensed_joints(scene))
        return hidden | {"arm": Observation(show_arm, width, noise=0.005)}

    @classmethod
    def mounted(cls, scene: Scene) -> Cameras:
        return {**cls.cameras, **({"wrist": _wrist_camera(scene)} if scene.options.vision else {})}

    @classmethod
    def constants(cls, scene: Scene) -> Fields:
        mj = scene.mj
        cube = mj.body(scene.options.cube)
        if not cube.jntnum[0] or mj.jnt_type[cube.jntadr[0]] != JointType.FREE:
            raise InputError(f"cube={cube.name!r}: that body needs a <freejoint/>")
        arm = _arm(scene)
        is_hinge = (mj.body_rootid[mj.jnt_bodyid] == arm) & (mj.jnt_type == JointType.HINGE)
        is_fixed = mj.body_weldid[mj.geom_bodyid] == 0
        data = scene.posed()
        return {
            "cube_qpos": mj.jnt_qposadr[cube.jntadr[0]],
            "arm_qpos": mj.jnt_qposadr[is_hinge],
            "sensed_joints": _sensed_joints(scene),
            "arm_base": data.xpos[arm],
            "home_vertical": data.site(scene.options.gripper).xmat[6:],
            "lowest": data.xpos[cube.id, 2]
            - mj.geom_rbound[mj.geom_bodyid == cube.id].max(initial=0),
            "geom_role": np.where(
                is_fixed, -1, mj.body_rootid[mj.geom_bodyid] == arm
            ),  # the arm is 1
            "per_length": control_per_length(mj),
        }

    @classmethod
    def edit(cls, spec: MjSpec, options: PickOptions) -> None:
        """Hide the markers on mocap bodies, which would pass for the target."""
        for geom in spec.geoms:
            if geom.parent.mocap and not (geom.contype or geom.conaffinity):
                geom.rgba[3] = 0

    @classmethod
    def decorate(cls, renderer: Renderer, picture: Picture, row: Mapping[str, Any]) -> Picture:
        return picture_with(picture, [renderer.goal(row["goal"])])
