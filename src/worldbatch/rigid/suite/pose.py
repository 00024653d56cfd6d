"""`pose`: bring the joints to a random target, and hold them there."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.metrics import Metric
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats, array
from worldbatch.rigid import (
    Joint,
    Model,
    Observation,
    Scene,
    State,
    squared_norm,
)
from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.source import Fields, MjModel, name_of
from worldbatch.rigid.math import ONE
from worldbatch.rigid.suite import myo
from worldbatch.rigid.task.drawing import Renderer
from worldbatch.rigid.task.options import Amount
from worldbatch.rigid.task.scene import follow_couplings, open_model
from worldbatch.rigid.types import SCALAR_JOINTS, JointType
from worldbatch.util.errors import InputError
from worldbatch.util.settings import Weight
from worldbatch.view import Picture

_THRESHOLD = 0.175  # radians, for one joint
_MOST_THRESHOLD = 0.7
_FAR = 2 * math.pi  # or more, where a target may be that far from the start
_STARTS = 4096
_MANY_ACTUATORS = 16
# Tuned on MyoSim's hand, where the usual rates make steps too large for so many actions.
_FOR_MANY_ACTUATORS = {
    "hidden": (192, 128),
    "critic_hidden": (128, 128),
    "minibatch_size": 2048,
    "epochs": 3,
    "gamma": 0.9,
    "gae_lambda": 0.7,
    "reward_scale": 0.1,
    "final_action_std": 0.2,
    "learning_rate": 0.0006,
    "muon_rate": 0.003,
}


@dataclass(frozen=True, kw_only=True)
class PoseOptions(myo.MyoOptions):
    """Bring the joints to a random target, and hold them there."""

    joints: tuple[Joint, ...] | None = None
    """The joints that have a target. By default all that have a range, follow no other, and are
    not those of a floating base."""
    target_range: tuple[tuple[Weight, Weight], ...] | None = None
    """The lowest and the highest target of each. By default its range."""
    threshold: Amount | None = None
    """Success is a distance to the target below this. By default 0.175 times the root of the
    number of joints, and at most 0.7. A slide's whole range counts as π radians."""
    random_start: bool = True
    """Start anywhere within the joints' ranges, and not at home."""


class PoseState(State):
    goal: Floats = array("rows", "len(posed_qpos)")
    error: Floats = array("rows", "len(posed_qpos)")  # the goal less qpos, in radians


@stage
def start(model: Model, state: PoseState, row: int) -> None:
    chosen = random.below(state, row, len(model.start_qpos))
    for index in range(len(state.qpos[row]) * model.random_start):
        state.qpos[row, index] += model.start_qpos[chosen, index] - model.home[index]
    for joint in range(len(model.posed_qpos)):
        bounds = model.goal_range[joint]
        state.goal[row, joint] = random.between(state, row, bounds[0], bounds[1])


@stage
def measure(model: Model, state: PoseState, row: int) -> None:
    for joint in range(len(model.posed_qpos)):
        error = state.goal[row, joint] - state.qpos[row, model.posed_qpos[joint]]
        state.error[row, joint] = error * model.error_scale[joint]


@stage
def pose_error(model: Model, state: PoseState, row: int) -> float:
    return math.sqrt(squared_norm(state.error[row]))


@stage
def is_posed(model: Model, state: PoseState, row: int) -> bool:
    return bool(pose_error(model, state, row) < model.near)


@stage
def bonus(model: Model, state: PoseState, row: int) -> float:
    is_close = pose_error(model, state, row) < f32(1.5) * model.near
    return int(is_close) + int(is_posed(model, state, row))


@stage
def effort(model: Model, state: State, row: int) -> float:
    share = ONE / f32(max(len(state.act[row]), 1))
    return math.sqrt(squared_norm(state.act[row])) * share


@stage
def is_far(model: Model, state: PoseState, row: int) -> bool:
    return bool(pose_error(model, state, row) > model.too_far)


def _starts(scene: Scene) -> Numbers:
    """Return random poses, each moved toward home until it is free of penetration."""
    starts = myo.random_poses(scene, _STARTS)
    penetrates = myo.penetration_test(scene)
    waiting = np.arange(_STARTS)
    for share in 0.5, 0.5, 0.5, 0.0:
        waiting = waiting[np.fromiter(map(penetrates, scene.each_posed(starts[waiting])), bool)]
        nearer = scene.home + share * (starts[waiting] - scene.home)
        follow_couplings(scene.mj, nearer)
        starts[waiting] = nearer
    return starts


def _error_scales(mj: MjModel, joints: Numbers) -> Numbers:
    """Return the radians that a unit of each joint counts as. An endless slide is taken as 1 m."""
    travel = np.where(mj.jnt_limited[joints], np.ptp(mj.jnt_range[joints], axis=1), 1)
    return np.where(mj.jnt_type[joints] == JointType.SLIDE, math.pi / travel, 1)


class Pose(myo.MyoTask):
    options_type = PoseOptions
    state_type = PoseState
    on_reset = (start, measure)
    on_step = (measure,)
    rewards = {
        "pose": (pose_error, -1.0),
        "bonus": (bonus, 4.0),
        "effort": (effort, -1.0),
        "far": (is_far, -50.0),
    }
    terminations = {"far": is_far}
    success = is_posed
    info = {"pose_error": pose_error}
    metrics = (Metric("pose_error", "pose_error", "last"),)
    drawn = ("error",)

    @classmethod
    def training_for(cls, options: PoseOptions) -> Mapping[str, Any]:
        _, _, mj = open_model(options, cls.default_model)
        return _FOR_MANY_ACTUATORS if mj.nu > _MANY_ACTUATORS else {}

    @classmethod
    def constants(cls, scene: Scene) -> Fields:
        mj = scene.mj
        options = scene.options
        free = myo.free_joints(scene)
        free = free[mj.jnt_limited[free]]
        joints = np.array([mj.joint(name).id for name in options.joints or ()] or free, int)
        if not len(joints) or not np.isin(mj.jnt_type[joints], SCALAR_JOINTS).all():
            raise InputError(
                "pose needs hinges or slides with a range; set joints and target_range"
            )
        if options.target_range is None and not mj.jnt_limited[joints].all():
            name = name_of(mj, "joint", joints[mj.jnt_limited[joints].argmin()])
            raise InputError(f"the joint {name} has no range; set target_range")
        bounds = np.array(
            mj.jnt_range[joints] if options.target_range is None else options.target_range
        )
        if bounds.shape != (len(joints), 2):
            raise InputError(
                f"target_range needs a low and a high for each of {len(joints)} joints"
            )
        starts = _starts(scene)
        scales = _error_scales(mj, joints)
        gaps = scales * np.abs(starts[:, mj.jnt_qposadr[joints], None] - bounds).max(axis=(0, 2))
        return {
            "too_far": max(_FAR, 1.25 * float(np.linalg.norm(gaps))),
            "posed_qpos": mj.jnt_qposadr[joints],
            "goal_range": bounds,
            "error_scale": scales,
            "near": options.threshold or min(_THRESHOLD * len(joints) ** 0.5, _MOST_THRESHOLD),
            "start_qpos": starts,
        }

    @classmethod
    def observed(cls, scene: Scene) -> dict[str, Observation]:
        return {
            **myo.proprioception(scene),
            "error": Observation("error"),
            **myo.activations(scene),
        }

    @classmethod
    def decorate(cls, renderer: Renderer, picture: Picture, row: Mapping[str, Any]) -> Picture:
        return replace(picture, caption=f"{np.linalg.norm(row['error']):.2f} from the target")
