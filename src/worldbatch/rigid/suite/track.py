"""`track`: a floating robot follows a motion clip, as in BeyondMimic (Liao et al., 2025).

The *anchor* is the first of the tracked bodies. The *aligned* clip is turned about the vertical
and moved sideways until its anchor is over the robot's, so that drift spoils only the anchor's own
rewards.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.metrics import Metric
from worldbatch.jit.stage import Stage, stage
from worldbatch.jit.tables import Bools, Floats, Ints, array
from worldbatch.rigid import (
    Body,
    Model,
    Observation,
    State,
    Task,
    TaskOptions,
    distance,
    quat,
    vec3,
)
from worldbatch.rigid.io.source import Fields, MjModel, MjSpec, mujoco
from worldbatch.rigid.math import (
    ALONG_Z,
    ONE,
    ZERO,
    Quat,
    Vec3,
    cross,
    dot,
    normalised,
    quat_inv,
    quat_to_mat,
    quat_to_rotvec,
    rotate,
)
from worldbatch.rigid.suite import clips
from worldbatch.rigid.suite.reference import ClipScene, reference_fields
from worldbatch.rigid.task import servos, terrain
from worldbatch.rigid.task.drawing import Renderer, picture_with
from worldbatch.rigid.task.options import ActionScale, Amount, Size, Timestep
from worldbatch.rigid.task.scene import robot_root
from worldbatch.rigid.types import JointType
from worldbatch.util.errors import InputError
from worldbatch.util.settings import Steps
from worldbatch.view import Picture

# The squared errors in `TrackState.errors`, and the sigma of each one's reward.
_ANCHOR_POSITION, _ANCHOR_ROTATION, _POSITION, _ROTATION, _LINEAR, _ANGULAR = range(6)
_SIGMAS = np.array([0.3, 0.4, 0.3, 0.4, 1.0, 3.14])
_MOST_TILT = f32(0.8)  # difference in the z of gravity, along the anchor's axes
_MOST_TURN = f32(math.radians(45))
_FORGETTING = f32(0.98)  # of a world's failures, in an episode
_UNIFORM_SHARE = f32(0.3)  # of the starts


@dataclass(frozen=True, kw_only=True)
class TrackOptions(TaskOptions):
    """A floating robot follows a motion clip. Actions are offsets from the clip's joint angles."""

    motion: Any = None
    """The clip: an array or an .npy of qpos, an .npz with qpos or in mjlab's layout, or a Unitree
    .csv."""
    motion_fps: Amount | None = None
    """Frames a second, if the clip does not say. By default 30 for a CSV, and else control_rate."""
    anchor: Body | None = None
    """The body whose place in the world is followed. By default the torso."""
    tracked: tuple[Body, ...] | None = None
    """The bodies whose poses and velocities are followed. By default three of each limb."""
    ends: tuple[Body, ...] | None = None
    """The hands and feet. By default the last body of each limb."""
    most_error: Amount = 0.25
    """The episode ends if the height of the anchor or an end errs by more, in metres."""
    most_drift: Amount = 0.5
    """Success is the clip's end, with an anchor that was never further than this from the clip's,
    in metres, nor turned from it by over 45°."""
    random_start: bool = True
    """Start anywhere in the clip, and more often where episodes fail. Otherwise at its start."""
    start_noise: Size = 0.05
    """How far such a start is off the clip, in radians for each joint and in m/s for the root."""
    episode_length: Steps = 10**6
    timestep: Timestep | None = 0.005
    """Longest physics time step, in seconds."""
    action_scale: ActionScale | None = 0.25
    """Offset of the PD target from the clip for an action of 1, in radians."""

    DATA: ClassVar[frozenset[str]] = TaskOptions.DATA | {"motion"}
    DATA_LIMITS: ClassVar[frozenset[str]] = DATA
    WITHOUT_AIDS: ClassVar[Mapping[str, Any]] = {"random_start": False, **TaskOptions.WITHOUT_AIDS}


class TrackState(State):
    frame: Ints = array("rows")
    errors: Floats = array("rows", 6)
    body_miss: Floats = array("rows")  # the mean distance to the aligned clip
    is_lost: Bools = array("rows")
    has_strayed: Bools = array("rows")  # at any time in the episode
    failures: Floats = array("rows", "len(bin_start)")  # lately, in each second of the clip


@stage
def start(model: Model, state: TrackState, row: int) -> None:
    frame = _draw_frame(model, state, row) if model.random_start else 0
    noise = model.start_noise if model.random_start else ZERO
    for index in range(len(state.qpos[row])):
        state.qpos[row, index] = model.clip_qpos[frame, index]
    for dof in range(len(state.qvel[row])):
        shift = random.between(state, row, -noise, noise) if dof < 6 else ZERO
        state.qvel[row, dof] = model.clip_qvel[frame, dof] + shift
    for index in range(len(model.servo_qpos)):
        state.ctrl[row, index] = model.clip_qpos[frame, model.servo_qpos[index]]
        state.qpos[row, model.servo_qpos[index]] += random.between(state, row, -noise, noise)
    state.frame[row] = frame
    state.has_strayed[row] = False
    state.horizon[row] = min(state.horizon[row], len(model.clip_qpos) - 1 - frame)


@stage
def _draw_frame(model: Model, state: TrackState, row: int) -> int:
    """Draw from the second before a recent failure of this world and from its own, or uniformly."""
    failures = state.failures[row]
    total = ZERO
    for second in range(len(failures)):
        has_failed = state.is_lost[row] and second == state.frame[row] // model.bin_frames
        remembered = failures[second] * _FORGETTING + f32(has_failed)
        failures[second] = remembered if state.episode[row] else ZERO
        total += failures[second]
    last = len(model.clip_qpos) - 2
    drawn = random.uniform(state, row) * (total + ONE) / (ONE - _UNIFORM_SHARE)
    for second in range(len(failures)):
        drawn -= failures[second]
        if drawn < ZERO:
            offset = random.below(state, row, 2 * model.bin_frames) - model.bin_frames
            return int(min(max(model.bin_start[second] + offset, 0), last))
    return max(
        random.below(state, row, last + 1 + model.bin_frames // 4) - model.bin_frames // 4, 0
    )


@stage
def next_frame(model: Model, state: TrackState, row: int) -> None:
    state.frame[row] += 1
    for index in range(len(model.servo_qpos)):
        state.ctrl_base[row, index] = model.clip_qpos[state.frame[row], model.servo_qpos[index]]


@stage
def _square(vector: Vec3) -> float:
    return dot(vector, vector)


@stage
def _velocity(model: Model, state: State, row: int, body: int) -> tuple[Vec3, Vec3]:
    """Return a body's linear and angular velocity."""
    turning = vec3(state.cvel[row, body])
    arm = vec3(state.xpos[row, body]) - vec3(state.subtree_com[row, model.robot])
    return vec3(state.cvel[row, body, 3:]) + cross(turning, arm), turning


@stage
def compare(model: Model, state: TrackState, row: int) -> None:
    frame = state.frame[row]
    anchor = vec3(state.xpos[row, model.tracked_body[0]])
    axes = quat(state.xquat[row, model.tracked_body[0]])
    wanted = vec3(model.clip_xpos[frame, 0])
    wanted_axes = quat(model.clip_xquat[frame, 0])
    twist = axes @ quat_inv(wanted_axes)
    yaw = normalised(Quat(twist.w, ZERO, ZERO, twist.z))
    tilt = quat_to_mat(axes).z.z - quat_to_mat(wanted_axes).z.z
    is_lost = abs(tilt) > _MOST_TILT
    errors = state.errors[row]
    errors[_ANCHOR_POSITION] = _square(anchor - wanted)
    errors[_ANCHOR_ROTATION] = _square(quat_to_rotvec(twist))
    errors[_POSITION] = errors[_ROTATION] = errors[_LINEAR] = errors[_ANGULAR] = ZERO
    state.body_miss[row] = ZERO
    share = ONE / f32(len(model.tracked_body))
    for index in range(len(model.tracked_body)):
        body = model.tracked_body[index]
        aligned = rotate(yaw, vec3(model.clip_xpos[frame, index]) - wanted)
        miss = vec3(state.xpos[row, body]) - aligned - Vec3(anchor.x, anchor.y, wanted.z)
        turn = quat(state.xquat[row, body]) @ quat_inv(yaw @ quat(model.clip_xquat[frame, index]))
        linear, angular = _velocity(model, state, row, body)
        errors[_POSITION] += share * _square(miss)
        errors[_ROTATION] += share * _square(quat_to_rotvec(turn))
        errors[_LINEAR] += share * _square(linear - vec3(model.clip_linear[frame, index]))
        errors[_ANGULAR] += share * _square(angular - vec3(model.clip_angular[frame, index]))
        state.body_miss[row] += share * math.sqrt(_square(miss))
        is_lost |= model.is_end[index] and abs(miss.z) > model.most_error
    state.is_lost[row] = is_lost
    state.has_strayed[row] |= errors[_ANCHOR_POSITION] > model.most_drift * model.most_drift
    state.has_strayed[row] |= errors[_ANCHOR_ROTATION] > _MOST_TURN * _MOST_TURN


def _closeness(kind: int) -> Stage:
    """Return the reward exp(-error² / sigma²)."""
    sharpness = f32(_SIGMAS[kind] ** -2)

    @stage
    def closeness(model: Model, state: TrackState, row: int) -> float:
        return math.exp(-sharpness * state.errors[row, kind])

    return closeness


@stage
def action_change(model: Model, state: State, row: int) -> float:
    return distance(state.applied_action[row], state.previous_action[row]) ** 2


@stage
def is_lost(model: Model, state: TrackState, row: int) -> bool:
    return bool(state.is_lost[row])


@stage
def has_finished(model: Model, state: TrackState, row: int) -> bool:
    """The endings watch only heights and tilt, which a robot that stands still can keep to."""
    is_at_end = state.frame[row] == len(model.clip_qpos) - 1
    return bool(is_at_end and not (state.is_lost[row] or state.has_strayed[row]))


@stage
def body_error(model: Model, state: TrackState, row: int) -> float:
    return state.body_miss[row]


@stage
def anchor_error(model: Model, state: TrackState, row: int) -> float:
    return math.sqrt(state.errors[row, _ANCHOR_POSITION])


@stage
def show_clip(model: Model, state: TrackState, row: int, out: Floats) -> None:
    """The next frame's joint angles and velocities."""
    frame = min(state.frame[row] + 1, len(model.clip_qpos) - 1)
    joints = len(model.servo_qpos)
    for index in range(joints):
        out[index] = model.clip_qpos[frame, model.servo_qpos[index]]
        out[joints + index] = model.clip_qvel[frame, model.servo_dof[index]]


@stage
def show_joint_errors(model: Model, state: TrackState, row: int, out: Floats) -> None:
    for index in range(len(out)):
        place = model.servo_qpos[index]
        out[index] = state.qpos[row, place] - model.clip_qpos[state.frame[row], place]


@stage
def show_anchor(model: Model, state: TrackState, row: int, out: Floats) -> None:
    """Along the anchor's axes: where the clip's is, how it is turned, up, and both's velocities."""
    frame = state.frame[row]
    body = model.tracked_body[0]
    inward = quat_inv(quat(state.xquat[row, body]))
    linear, angular = _velocity(model, state, row, body)
    vectors = (
        vec3(model.clip_xpos[frame, 0]) - vec3(state.xpos[row, body]),
        quat_to_rotvec(quat(model.clip_xquat[frame, 0]) @ inward),
        ALONG_Z,
        linear,
        angular,
        vec3(model.clip_linear[frame, 0]),
        vec3(model.clip_angular[frame, 0]),
    )
    for index in range(len(vectors)):
        out[3 * index], out[3 * index + 1], out[3 * index + 2] = rotate(inward, vectors[index])


def _radius(mj: MjModel, root: int) -> float:
    """Return how far the robot's furthest body is from its root, which is about its height."""
    data = mujoco.MjData(mj)
    mujoco.mj_kinematics(mj, data)
    return float(np.linalg.norm(data.xipos[mj.body_rootid == root] - data.xpos[root], axis=1).max())


class Track(Task):
    options_type = TrackOptions
    state_type = TrackState
    actions = "position"
    action_bound = 4.0
    starts_on_terrain = False
    on_reset = (start,)
    after_reset = (compare,)
    before_physics = (next_frame,)
    on_step = (compare,)
    observations = {
        "clip": Observation(show_clip, (2, "nu")),
        "anchor": Observation(show_anchor, 21, noise=0.02),
        "joint_errors": Observation(show_joint_errors, "nu", noise=0.01),
        "qvel": Observation("qvel", first=6, noise=0.5),
        "action": Observation("applied_action"),
        "errors": Observation("errors", critic_only=True),
    }
    rewards = {
        "anchor_position": (_closeness(_ANCHOR_POSITION), 0.5),
        "anchor_rotation": (_closeness(_ANCHOR_ROTATION), 0.5),
        "position": (_closeness(_POSITION), 1.0),
        "rotation": (_closeness(_ROTATION), 1.0),
        "linear_velocity": (_closeness(_LINEAR), 1.0),
        "angular_velocity": (_closeness(_ANGULAR), 1.0),
        "action_change": (action_change, -0.02),
    }
    terminations = {"lost": is_lost}
    success = has_finished
    info = {"body_error": body_error, "anchor_error": anchor_error}
    metrics = tuple(Metric(name, name, "mean") for name in info)
    drawn = ("frame",)
    training = {
        **Task.training,
        "hidden": (256, 128),
        "critic_hidden": (256, 128),
        "minibatch_size": 2048,
        "reward_scale": 0.01,
        "action_std": 0.12,
        "final_action_std": 0.04,
        "learning_rate": 0.0007,
        "muon_rate": 0.004,
    }

    @classmethod
    def edit(cls, spec: MjSpec, options: TrackOptions) -> list[str]:
        """Give the robot a floor if it has none, and servos that suit its weight."""
        mj = spec.compile()
        root = robot_root(mj)
        joints = servos.on_joints(mj)
        if not mj.njnt or mj.jnt_type[0] != JointType.FREE or mj.jnt_bodyid[0] != root:
            raise InputError("the model's first joint must be the robot's <freejoint/>")
        if not 0 < len(joints) == mj.nu:
            raise InputError("track needs actuators, and each of them on a hinge or a slide")
        changes = []
        if not terrain.has_floor(mj, root):
            terrain.replace_floor(spec, mj, None)
            changes.append("the floor, which was missing, to a plane")
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        if options.stiffness is not None:
            return changes
        height = _radius(mj, root)
        stiffness = servos.usual_stiffness(mj, joints, root, height)
        damping = servos.usual_damping(stiffness, height)
        return [*changes, servos.make_servos(spec, mj, joints, stiffness, damping)]

    @classmethod
    def load(cls, options: TrackOptions) -> ClipScene:
        scene = super().load(options)
        clip = clips.load(options.motion, options.motion_fps, scene.mj, options.control_rate)
        scene.files["motion"] = ".npy", clip.as_file()
        return ClipScene(**vars(scene), clip=clip)

    @classmethod
    def constants(cls, scene: ClipScene) -> Fields:
        joints = scene.mj.actuator_trnid[:, 0]
        frames = len(scene.clip.qpos)
        second = round(scene.options.control_rate)
        return reference_fields(scene) | {
            "episode_length": min(scene.options.episode_length, frames - 1),
            "servo_qpos": scene.mj.jnt_qposadr[joints],
            "servo_dof": scene.mj.jnt_dofadr[joints],
            "bin_frames": second,
            "bin_start": np.arange(0, frames, second),
        }

    def deployment(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        facts, files = super().deployment()
        _, clip = self.scene.files["motion"]
        return facts | {"motion": "motion.npy", "action_base": None}, files | {"motion.npy": clip}

    @classmethod
    def decorate(cls, renderer: Renderer, picture: Picture, row: Mapping[str, Any]) -> Picture:
        """Show the clip beside the robot."""
        scene: Any = renderer.scene
        qpos = scene.clip.qpos[row["frame"]].copy()
        qpos[:3] += renderer.beside
        return picture_with(picture, renderer.ghost(qpos))
