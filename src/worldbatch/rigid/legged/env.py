"""The legged environment."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from worldbatch.core.metrics import Metric
from worldbatch.jit.stage import per_block
from worldbatch.rigid.io.source import Fields
from worldbatch.rigid.legged import deployment, events, step
from worldbatch.rigid.legged.camera import depth_camera
from worldbatch.rigid.legged.constants import constants
from worldbatch.rigid.legged.observations import measure_state, parts, update_history
from worldbatch.rigid.legged.options import MAX_COMMAND, LeggedOptions
from worldbatch.rigid.legged.rewards import REWARDS, TERMINATIONS
from worldbatch.rigid.legged.robot import inspect_robot
from worldbatch.rigid.legged.scene import BUNDLED, LeggedScene, build
from worldbatch.rigid.legged.scoring import TRACKING, LeggedScorer
from worldbatch.rigid.legged.tables import Model, State
from worldbatch.rigid.legged.training import FOR_MUSCLES, TRAINING
from worldbatch.rigid.rendering.options import Cameras
from worldbatch.rigid.task.drawing import Renderer
from worldbatch.rigid.task.env import Task
from worldbatch.rigid.task.observations import Observation
from worldbatch.rigid.task.physics import CONTACTS
from worldbatch.rigid.task.scene import open_model
from worldbatch.util import checks
from worldbatch.view import Picture

_VIEW = 4.0  # the frame's height in the robot's own


class LeggedEnv(Task):
    """Robots that follow a commanded velocity. A row is a robot, in a world of its own."""

    options_type = LeggedOptions
    options: LeggedOptions
    model_type = Model
    state_type = State

    on_reset = (events.start_episode,)
    after_reset = (per_block(measure_state), update_history)
    after_physics = (step.post_physics, per_block(measure_state))
    on_step = (step.evaluate_step, update_history)
    rewards = REWARDS
    terminations = TERMINATIONS
    lagging = CONTACTS | {"qacc", "actuator_force"}
    starts_on_terrain = False  # its curriculum places it

    info = dict.fromkeys(
        ("velocity_error", "yaw_error", "standing", "fallen", "swing_height", "foot_slip")
    )
    scorer = LeggedScorer
    metrics = (
        *TRACKING,
        Metric("fall_rate", "fallen", "any"),
        Metric("swing_height", "swing_height", "last"),
        Metric("foot_slip", "foot_slip", "last"),
    )
    drawn = ("command", "linear_velocity")
    training = TRAINING

    @classmethod
    def training_for(cls, options: LeggedOptions) -> Mapping[str, Any]:
        _, _, mj = open_model(options, BUNDLED)
        return FOR_MUSCLES if inspect_robot(mj, options).has_muscles else {}

    @classmethod
    def load(cls, options: LeggedOptions) -> LeggedScene:
        return build(options)

    @classmethod
    def constants(cls, scene: LeggedScene) -> Fields:
        return constants(scene)

    @classmethod
    def observed(cls, scene: LeggedScene) -> Mapping[str, Observation]:
        return parts(scene)

    @classmethod
    def mounted(cls, scene: LeggedScene) -> Cameras:
        return {
            **cls.cameras,
            **({"depth": depth_camera(scene)} if scene.options.depth_camera else {}),
        }

    @classmethod
    def renderer(cls, scene: LeggedScene) -> Renderer:
        height = scene.robot.height
        return Renderer(scene, min(_VIEW * height, 1.4 + 1.5 * height), shows_fixed=False)

    @classmethod
    def decorate(cls, renderer: Renderer, picture: Picture, row: Mapping[str, Any]) -> Picture:
        command = row["command"]
        velocity = row["linear_velocity"]
        caption = (
            f"asked {command[0]:+.1f} {command[1]:+.1f} m/s {command[2]:+.1f} rad/s"
            f"    going {velocity[0]:+.1f} {velocity[1]:+.1f} m/s"
        )
        return replace(picture, caption=caption)

    def steer(self, commands: ArrayLike | None) -> None:
        """Hold every robot to a command `[rows, 3]`, or with None, go back to drawing them.

        The observation shows it from the next step or reset on.
        """
        with self._lock:
            self._require(started=False)
            if commands is not None:
                given = checks.broadcast("commands", commands, (self.num_envs, 3))
                checks.check_magnitude("commands", given, MAX_COMMAND)
                self._instance.write(command=given)
            self._instance.write(steered=commands is not None)

    def deployment(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        facts, files = super().deployment()
        return facts | deployment.describe(self.scene), files
