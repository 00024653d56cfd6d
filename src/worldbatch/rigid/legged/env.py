"""The legged environment."""

import functools
import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from worldbatch.core.blueprint import Batch, Blueprint
from worldbatch.core.cpu.vectors import WIDTH
from worldbatch.core.env import BatchEnv, Metric
from worldbatch.core.runner import Runner
from worldbatch.core.stage import Launch, Stage, always, per_block, per_row
from worldbatch.rigid import arguments, programs
from worldbatch.rigid.legged import deployment, tables, terrain, transfer
from worldbatch.rigid.legged.drawing import Artist
from worldbatch.rigid.legged.fields import task_fields
from worldbatch.rigid.legged.options import LeggedOptions
from worldbatch.rigid.legged.scene import Scene, build
from worldbatch.rigid.legged.stages import control, judging, observing, rewards, sensing, starts
from worldbatch.rigid.model.compiled import CompiledModel
from worldbatch.rigid.model.source import name_of
from worldbatch.rigid.model.support import check_support
from worldbatch.rigid.stages.reports import report_forces
from worldbatch.view import Frames

logger = logging.getLogger("worldbatch")

ACTION_RANGE = 3.0
_USUAL_ROWS = 256
_FRAME_SIZE = (960, 540)


@dataclass(frozen=True, kw_only=True)
class _LeggedBlueprint(Blueprint):
    scene: Scene


class LeggedEnv(BatchEnv):
    """Robots that follow a commanded velocity. A row is a robot, in a world of its own."""

    options_type = LeggedOptions
    options: LeggedOptions
    metrics = (
        Metric("velocity_error", "velocity_error", "mean"),
        Metric("yaw_error", "yaw_error", "mean"),
        Metric("fall_rate", "fallen", "any"),
        Metric("swing_height", "swing_height", "last"),
        Metric("foot_slip", "foot_slip", "last"),
    )
    deterministic_evaluation = True

    @classmethod
    def describe(cls, options: LeggedOptions) -> Blueprint:
        scene, rows = build(options), options.num_envs or _USUAL_ROWS
        check_support(scene.mj, remedy="Remove these")
        compiled = CompiledModel(scene.mj, table=tables.Model, more=task_fields(scene, options))
        feet = [name_of(scene.mj, "body", foot) for foot in scene.robot.feet]
        sense = per_block(sensing.sense)
        return _LeggedBlueprint(
            scene=scene,
            model=tables.Model,
            state=tables.State,
            rows=rows,
            parts=observing.parts(options, scene.joint_names, feet),
            action_space=Box(-ACTION_RANGE, ACTION_RANGE, (len(scene.joints),), np.float32),
            start=[starts.start_episode, sense, observing.read_sensors],
            advance=[
                per_row(starts.clear_info, when=always),
                control.take_action,
                *_physics(options),
                judging.contain_divergence,
                sense,
                judging.judge,
                observing.read_sensors,
            ],
            observe=[observing.show],
            rewards=rewards.REWARDS,
            terminations=rewards.TERMINATIONS,
            values=compiled.values(rows, None if options.on_gpu else WIDTH),
            fill=compiled.fill,
            prepare=functools.partial(_prepare, scene, compiled),
            info=("velocity_error", "yaw_error", "fallen", "swing_height", "foot_slip"),
            held_bytes={"the robot and its ground": 2 * scene.mj.nbuffer},
            rows_per_thread=WIDTH,
        )

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.metadata["render_fps"] = self.options.control_rate
        self._artist: Artist | None = None
        _announce("; ".join(self._blueprint.scene.changes))

    @property
    def counts(self) -> dict[str, int]:
        with self._lock:
            counts = super().counts
            self._runner.download(["contacts_dropped"])
            return counts | {"contacts_dropped": int(self._state.contacts_dropped.sum())}

    def steer(self, commands: ArrayLike | None) -> None:
        """Hold every robot to a command `[rows, 3]`, or with None, go back to drawing them.

        The observation shows it from the next step or reset on.
        """
        with self._lock:
            self._require(started=False)
            if commands is not None:
                given = arguments.numbers("commands", commands, (self.num_envs, 3))
                arguments.check_finite("commands", given)
                self._state.command[:] = given
                self._runner.upload(["command"])
            self._state.steered[:] = commands is not None
            self._runner.upload(["steered"])

    def render(self) -> Frames:  # type: ignore[override]
        """Return one frame a row, from a camera that follows the robot."""
        with self._lock:
            moment = self.read("qpos", "command", "linear_velocity")
            artist = self._artist = self._artist or Artist(self._blueprint.scene)
        return Frames(
            self.num_envs, lambda row: artist.picture(*(a[row] for a in moment)), _FRAME_SIZE
        )

    def files(self) -> dict[str, tuple[str, bytes]]:
        with self._lock:
            self._require(started=False)
            return dict(self._blueprint.scene.files)

    def deployment(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        with self._lock:
            self._require(started=False)
            return deployment.describe(self._blueprint.scene, self.options)

    def close_extras(self, **_: Any) -> None:
        self._artist = None
        super().close_extras()

    def _make_runner(self, batch: Batch, model: Any, state: Any) -> Runner:
        if self.options.engine == "worldbatch" or not isinstance(batch.blueprint, _LeggedBlueprint):
            return super()._make_runner(batch, model, state)
        mj = batch.blueprint.scene.mj
        return transfer.MujocoRunner(mj, model, state, batch.programs(), self.threads)

    def _portable_options(self) -> LeggedOptions:
        files, options = self.files(), self.options
        heights = terrain.from_file(files["terrain"][1]) if "terrain" in files else options.terrain
        return replace(options, model=files["model"][1], terrain=heights)


def _physics(options: LeggedOptions) -> list[Stage | Launch]:
    if options.engine == "mujoco":
        return [control.aim_servos, transfer.SUBSTEP] * options.substeps
    accelerate: list[Stage | Launch] = [control.aim_servos, *programs.launches(programs.ACCELERATE)]
    integrate = programs.launches(programs.INTEGRATE["implicitfast"])
    earlier = [*accelerate, *integrate] * (options.substeps - 1)
    return [*earlier, *accelerate, per_block(report_forces), *integrate]


def _prepare(scene: Scene, compiled: CompiledModel, state: Any) -> None:
    compiled.prepare(state)
    mj, robot = scene.mj, scene.robot
    state.ctrl[:, robot.servos] = robot.home[mj.jnt_qposadr[mj.actuator_trnid[robot.servos, 0]]]
    mocaps = mj.body_mocapid >= 0
    state.mocap_pos[:], state.mocap_quat[:] = mj.body_pos[mocaps], mj.body_quat[mocaps]


@functools.cache
def _announce(changes: str) -> None:
    logger.warning("the task changed %s", changes)
