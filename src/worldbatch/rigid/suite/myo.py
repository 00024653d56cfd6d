"""What `pose` and `reach` share. Their rewards and thresholds are those of MyoSuite 3.1."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from worldbatch.rigid import Observation, Scene, Task, TaskOptions
from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.task.options import Size
from worldbatch.rigid.task.scene import couplings, follow_couplings
from worldbatch.rigid.types import SCALAR_JOINTS
from worldbatch.util.settings import Steps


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
    """Return the hinges and slides that have a range, follow no other, and are not the base's."""
    mj = scene.mj
    limited = np.flatnonzero(np.isin(mj.jnt_type, SCALAR_JOINTS) & mj.jnt_limited.astype(bool))
    return np.setdiff1d(limited, np.r_[mj.eq_obj1id[couplings(mj)], scene.base_joints])


def random_poses(scene: Scene, joints: Numbers, bounds: Numbers, count: int) -> Numbers:
    """Return `qpos` with these joints uniform within their bounds, and their followers in step."""
    mj = scene.mj
    poses = np.tile(scene.home, (count, 1))
    rng = np.random.default_rng(scene.options.seed)
    poses[:, mj.jnt_qposadr[joints]] = rng.uniform(bounds[:, 0], bounds[:, 1], (count, len(joints)))
    follow_couplings(mj, poses)
    return poses
