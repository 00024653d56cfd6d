"""`reach`: bring one or more tips to random targets, and hold them there."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.metrics import Metric
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats, array
from worldbatch.rigid import (
    Model,
    Observation,
    Scene,
    Site,
    State,
    squared_norm,
)
from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.source import Fields, MjModel, mujoco
from worldbatch.rigid.math import TWO, ZERO
from worldbatch.rigid.suite import myo
from worldbatch.rigid.task.drawing import Renderer, picture_with
from worldbatch.rigid.task.options import Amount
from worldbatch.util.errors import InputError
from worldbatch.util.settings import Weight
from worldbatch.view import Picture

_FAR = 0.35  # metres, for one tip
_GRACE = 2  # steps in which a tip may be far
_POSES = 32_768
_FEWEST_GOALS = 16
_MOST_GOALS = 4096
_MOST_SUGGESTED = 5


@dataclass(frozen=True, kw_only=True)
class ReachOptions(myo.MyoOptions):
    """Bring one or more tips to random targets, and hold them there."""

    tips: tuple[Site, ...] | None = None
    """The sites that are to reach. By default those with tip in their names, but no target."""
    target_range: tuple[tuple[Weight, Weight], ...] | None = None
    """The lowest and the highest x, then y and z, of each tip's target, in the world. By default
    the targets are where the tips lie in random poses, so each can be reached."""
    target_sampling: Literal["workspace", "box"] = "workspace"
    """With a target_range: only the targets in it that random poses reach, or the whole box."""
    threshold: Amount = 0.0125
    """Success is a distance below this times the number of tips, in metres."""
    far: Amount | None = None
    """The episode ends at this distance times the number of tips. By default 0.35, or more if a
    target may be further from the start."""


class ReachState(State):
    goal: Floats = array("rows", "len(tip_site)", 3)
    tip_position: Floats = array("rows", "len(tip_site)", 3)
    error: Floats = array("rows", "len(tip_site)", 3)  # the goal less the tip
    miss: Floats = array("rows")  # its norm over all tips, divided by their number


@stage
def draw_goal(model: Model, state: ReachState, row: int) -> None:
    chosen = random.below(state, row, len(model.goal_low))
    for tip in range(len(model.tip_site)):
        for axis in range(3):
            low = model.goal_low[chosen, tip, axis]
            high = low + model.goal_size[tip, axis]
            state.goal[row, tip, axis] = random.between(state, row, low, high)


@stage
def measure(model: Model, state: ReachState, row: int) -> None:
    total = ZERO
    for tip in range(len(model.tip_site)):
        for axis in range(3):
            position = state.site_xpos[row, model.tip_site[tip], axis]
            state.tip_position[row, tip, axis] = position
            state.error[row, tip, axis] = state.goal[row, tip, axis] - position
        total += squared_norm(state.error[row, tip])
    state.miss[row] = math.sqrt(total) / f32(len(model.tip_site))


@stage
def reach_error(model: Model, state: ReachState, row: int) -> float:
    return state.miss[row] * f32(len(model.tip_site))


@stage
def has_reached(model: Model, state: ReachState, row: int) -> bool:
    return bool(state.miss[row] < model.threshold)


@stage
def bonus(model: Model, state: ReachState, row: int) -> float:
    return int(state.miss[row] < TWO * model.threshold) + int(has_reached(model, state, row))


@stage
def is_far(model: Model, state: ReachState, row: int) -> bool:
    return bool(state.miss[row] > model.too_far and state.clock[row] > _GRACE)


def _markers(mj: MjModel) -> list[str]:
    """Return the names of the sites that move, and that guide no tendon."""
    on_path = mj.wrap_objid[mj.wrap_type == int(mujoco.mjtWrap.mjWRAP_SITE)]
    wraps = int(mujoco.mjtWrap.mjWRAP_SPHERE), int(mujoco.mjtWrap.mjWRAP_CYLINDER)
    side_sites = mj.wrap_prm[np.isin(mj.wrap_type, wraps)]
    moving = np.flatnonzero(mj.body_weldid[mj.site_bodyid])
    names = (mj.site(site).name for site in np.setdiff1d(moving, np.r_[on_path, side_sites]))
    return [name for name in names if name]


def _goals(scene: Scene, tips: Numbers) -> tuple[Numbers, Numbers]:
    """Return the low corners `[boxes, tips, 3]` and the size of the boxes that targets lie in."""
    given = scene.options.target_range
    if given is not None and len(given) != 3 * len(tips):
        raise InputError(f"target_range needs 3 lows and highs for each of {len(tips)} tips")
    bounds = np.reshape(given or [(-np.inf, np.inf)] * 3 * len(tips), (len(tips), 3, 2))
    low = bounds[..., 0]
    high = bounds[..., 1]
    if scene.options.target_sampling == "box" or (low == high).all():
        if given is None:
            raise InputError("target_sampling='box' needs a target_range")
        return low[None], high - low
    remedy = "target_sampling='box' takes the whole of a target_range"
    penetrates = myo.penetration_test(scene)

    def is_reachable(data: Any) -> bool:
        points = data.site_xpos[tips]
        return bool(((low <= points) & (points <= high)).all()) and not penetrates(data)

    poses = myo.random_poses(scene, _POSES)
    if not np.ptp(poses, axis=0).any():
        raise InputError(f"the model has no hinge, and no slide with a range; {remedy}")
    within = (data.site_xpos[tips] for data in filter(is_reachable, scene.each_posed(poses)))
    points = np.fromiter(itertools.islice(within, _MOST_GOALS), (float, low.shape))
    if len(points) < _FEWEST_GOALS:
        raise InputError(
            f"only {len(points)} of {_POSES} random poses reach target_range; {remedy}"
        )
    return points, np.zeros_like(low)


class Reach(myo.MyoTask):
    options_type = ReachOptions
    state_type = ReachState
    on_reset = (draw_goal,)
    after_reset = (measure,)
    on_step = (measure,)
    rewards = {"reach": (reach_error, -1.0), "bonus": (bonus, 4.0), "far": (is_far, -50.0)}
    terminations = {"far": is_far}
    success = has_reached
    info = {"reach_error": reach_error}
    metrics = (Metric("reach_error", "reach_error", "last"),)
    drawn = ("goal",)

    @classmethod
    def constants(cls, scene: Scene) -> Fields:
        mj = scene.mj
        options = scene.options
        sites = [mj.site(site).name for site in range(mj.nsite)]
        names = options.tips or [
            name for name in sites if re.match("(?!.*target).*tip", name.lower())
        ]
        if not names:
            markers = ", ".join(_markers(mj)[-_MOST_SUGGESTED:])
            remedy = f"sites such as {markers}" if markers else "a <site> that you add to the limb"
            raise InputError(f"the model has no site with tip in its name; set tips to {remedy}")
        tips = np.array([sites.index(name) for name in names])
        low, size = _goals(scene, tips)
        offset = low - scene.posed().site_xpos[tips]
        furthest = np.linalg.norm(np.maximum(abs(offset), abs(offset + size)), axis=(1, 2)).max()
        return {
            "tip_site": tips,
            "goal_low": low,
            "goal_size": size,
            "too_far": options.far or max(_FAR, 1.25 * furthest / len(tips)),
        }

    @classmethod
    def observed(cls, scene: Scene) -> dict[str, Observation]:
        own = {"tips": Observation("tip_position"), "error": Observation("error")}
        return {**myo.proprioception(scene), **own, **myo.activations(scene)}

    @classmethod
    def decorate(cls, renderer: Renderer, picture: Picture, row: Mapping[str, Any]) -> Picture:
        return picture_with(picture, map(renderer.goal, row["goal"]))
