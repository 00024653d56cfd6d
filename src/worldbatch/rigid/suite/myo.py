"""What `pose` and `reach` share. Their rewards and thresholds are those of MyoSuite 3.1."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from worldbatch.rigid import Observation, Scene, Task, TaskOptions
from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.source import mujoco
from worldbatch.rigid.task.options import Size
from worldbatch.rigid.task.scene import couplings, follow_couplings
from worldbatch.rigid.types import SCALAR_JOINTS, JointType
from worldbatch.util.settings import Steps

_MOST_PENETRATION = 0.02  # metres


@dataclass(frozen=True, kw_only=True)
class MyoOptions(TaskOptions):
    episode_length: Steps = 100
    noise: Size = 0.0


class MyoTask(Task):
    """By default, on a bundled arm with two joints and four muscles."""

    default_model = Path(__file__).with_name("arm.xml")
    training = {**Task.training, "gamma": 0.95, "reward_scale": 0.02, "action_std": 0.5}


def proprioception(scene: Scene) -> dict[str, Observation]:
    period = 1 / scene.options.control_rate
    return {
        "qpos": Observation("qpos", noise=0.01),
        "qvel": Observation("qvel", scale=period, noise=0.1 * period),
    }


def activations(scene: Scene) -> dict[str, Observation]:
    return {"act": Observation("act")} if scene.mj.na else {}


def free_joints(scene: Scene) -> Numbers:
    """Return the hinges and slides that follow no other joint, and are not the base's."""
    mj = scene.mj
    scalar = np.flatnonzero(np.isin(mj.jnt_type, SCALAR_JOINTS))
    return np.setdiff1d(scalar, np.r_[mj.eq_obj1id[couplings(mj)], scene.base_joints])


def random_poses(scene: Scene, count: int) -> Numbers:
    """Return `qpos` with the free joints uniform in their ranges, and their followers in step.

    A hinge without a range takes any angle, and such a slide stays at home.
    """
    mj = scene.mj
    joints = free_joints(scene)
    joints = joints[mj.jnt_limited[joints] | (mj.jnt_type[joints] == JointType.HINGE)]
    low, high = np.where(mj.jnt_limited[joints, None], mj.jnt_range[joints], [-np.pi, np.pi]).T
    poses = np.tile(scene.home, (count, 1))
    rng = np.random.default_rng(scene.options.seed)
    poses[:, mj.jnt_qposadr[joints]] = rng.uniform(low, high, (count, len(joints)))
    follow_couplings(mj, poses)
    return poses


def penetration_test(scene: Scene) -> Callable[[Any], bool]:
    """Return a test of posed `MjData`, for geoms that overlap much more than any do at home."""

    def depth(data: Any) -> float:
        mujoco.mj_collision(scene.mj, data)
        return -float(data.contact.dist.min(initial=0))

    deepest = depth(scene.posed()) + _MOST_PENETRATION
    return lambda data: depth(data) > deepest
