"""Scores the first episode of every car, as an evaluation plays it."""

from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from worldbatch.core.metrics import Samples, Scorer
from worldbatch.drive.scene import TIME_STEP, Scene
from worldbatch.drive.stages.queries import LONGEST
from worldbatch.jit.tables import Bools
from worldbatch.util.errors import InputError

if TYPE_CHECKING:
    from worldbatch.drive.env import DriveEnv

_HISTORY = 11  # entries that Waymo's test split shows
_COUNTED = "ran_red_light", "met_light", "ran_stop_sign", "met_stop_sign"
# nuPlan's bounds of comfort, in m/s² and m/s³. They hold for means over `_WINDOW` steps, since a
# log's speeds are noisy and discrete actions are steps.
_ACCELERATION = 2.40
_BRAKING = 4.05
_SIDEWAYS = 4.89
_JERK = 4.13
_WINDOW = 8


class DriveScorer(Scorer):
    per: ClassVar[Mapping[str, str]] = {
        "red_light_rate": "lights_met",
        "stop_sign_rate": "stop_signs_met",
        "km_per_infraction": "infraction_rate",
        "mean_speed": "length",
    }

    def __init__(self, env: "DriveEnv", info: Mapping[str, Any]) -> None:
        super().__init__(env, info)
        self._env = env
        options = env.options
        if not (options.added_cars or options.on_goal == "renew"):
            for scene in env.scenes:
                _require_future(scene, options.init_steps)
        at_goal = self.scored & (env.read("goal_distance")[0] < options.goal_radius)
        at_goal &= options.preset is None  # the peers score those too
        self.scored &= ~at_goal
        self.counts = {"agents_starting_at_goal": int(at_goal.sum())}
        self._totals = {name: np.zeros(env.num_envs) for name in (*_COUNTED, "metres")}
        self._least_time = np.full(env.num_envs, float(LONGEST))
        self._comfortable = np.ones(env.num_envs, bool)
        self._motions: deque[Any] = deque(maxlen=2 * _WINDOW + 1)

    def add(self, playing: Bools, reward: Any, info: Mapping[str, Any]) -> None:
        super().add(playing, reward, info)
        env = self._env
        for name, events in zip(_COUNTED, env.read(*_COUNTED), strict=True):
            self._totals[name] += events & playing
        speed, heading, unseen = env.read("speed", "heading", "unseen")
        driving = playing & ~unseen & ~np.asarray(info["episode_start"])
        self._totals["metres"] += np.hypot(*env.read("moved_x", "moved_y")) * driving
        self._least_time[driving] = np.minimum(self._least_time, env.times_to_collision())[driving]
        self._motions.append(np.where(driving, [speed, heading], np.nan))
        self._comfortable &= ~_is_rough(self._motions)

    def results(self) -> Samples:
        usual = super().results()
        totals = self._totals
        kinds = "collision", "off_road", "wrong_way", "red_light", "stop_sign"
        infraction = np.any([usual[f"{kind}_rate"] for kind in kinds], axis=0)
        metrics = {
            "success_rate": (usual["goal_rate"] > 0) & ~infraction,
            **{name: usual[name] for name in usual if name.endswith("_rate")},
            "red_light_rate": totals["ran_red_light"],
            "stop_sign_rate": totals["ran_stop_sign"],
            "infraction_rate": infraction,
            "comfort_rate": self._comfortable,
            "km_per_infraction": totals["metres"] / 1000,
            "mean_speed": totals["metres"] / TIME_STEP,
            "min_time_to_collision": self._least_time,
            "lights_met": totals["met_light"],
            "stop_signs_met": totals["met_stop_sign"],
            "return": usual["return"],
            "length": usual["length"],
        }
        return {name: np.asarray(values, float) for name, values in metrics.items()}


def _is_rough(motions: deque[Any]) -> Any:
    """Judge the latest speeds and headings. A NaN, where a car did not drive, is not rough."""
    if len(motions) <= _WINDOW:
        return np.False_
    seconds = _WINDOW * TIME_STEP
    speed, heading = motions[-1]
    before = motions[-1 - _WINDOW]
    acceleration = (speed - before[0]) / seconds
    turn = np.angle(np.exp(1j * (heading - before[1])))
    rough = (acceleration > _ACCELERATION) | (acceleration < -_BRAKING)
    rough |= abs(turn / seconds * (speed + before[0]) / 2) > _SIDEWAYS
    if len(motions) > 2 * _WINDOW:
        rough |= abs(acceleration - (before[0] - motions[0][0]) / seconds) / seconds > _JERK
    return rough


def _require_future(scene: Scene, init_steps: int) -> None:
    """Refuse a log that ends at once, unless it has goals of its own."""
    if scene.valid[:, _HISTORY:].any() and scene.valid[:, init_steps + 1 :].any():
        return
    to_goals = np.hypot(*(scene.position - scene.goal[:, None]).T).T
    seen = scene.valid.any(axis=1)
    if seen.any() and ((to_goals < 0.1) & scene.valid).any(axis=1)[seen].all():
        seconds = np.flatnonzero(scene.valid.any(axis=0)).max(initial=0) * TIME_STEP
        raise InputError(
            f"scene {scene.name!r} has no future, as in Waymo's test split: its log ends after "
            f"{seconds:.1f} s, and goals so near would flatter any policy; score on scenes with "
            "whole logs, such as the validation split"
        )
