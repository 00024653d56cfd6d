"""The legged environment."""

import functools
import logging
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike, NDArray

from worldbatch.core.blueprint import BatchSpec, Blueprint
from worldbatch.core.env import BatchEnv
from worldbatch.core.metrics import Metric
from worldbatch.rigid.engine import WARNINGS, SolverWarnings
from worldbatch.rigid.legged import blueprint, deployment, terrain
from worldbatch.rigid.legged.blueprint import LeggedBlueprint
from worldbatch.rigid.legged.drawing import Renderer
from worldbatch.rigid.legged.options import MAX_COMMAND, LeggedOptions
from worldbatch.rigid.legged.scoring import TRACKING, LeggedScorer
from worldbatch.rigid.tables import ON_DEMAND
from worldbatch.rigid.task.mujoco_runner import MujocoRunner
from worldbatch.runtime.cuda.device import Device
from worldbatch.runtime.instance import Instance
from worldbatch.util import checks
from worldbatch.util.errors import InputError
from worldbatch.view import Frames

logger = logging.getLogger("worldbatch")

_FRAME_SIZE = (960, 540)


class LeggedEnv(BatchEnv):
    """Robots that follow a commanded velocity. A row is a robot, in a world of its own."""

    options_type = LeggedOptions
    options: LeggedOptions
    scorer = LeggedScorer
    metrics = (
        *TRACKING,
        Metric("fall_rate", "fallen", "any"),
        Metric("swing_height", "swing_height", "last"),
        Metric("foot_slip", "foot_slip", "last"),
    )

    @classmethod
    def describe(cls, options: LeggedOptions) -> Blueprint:
        return blueprint.describe(options)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.metadata["render_fps"] = self.options.control_rate
        self._renderer: Renderer | None = None
        if self.options.model is not None:
            _announce("; ".join(self._blueprint.scene.changes))

    @property
    def counts(self) -> dict[str, int]:
        with self._lock:
            counts = super().counts
            self._instance.sync(WARNINGS)
            self._warnings.watch()
            return counts | {name: int(getattr(self._state, name).sum()) for name in WARNINGS}

    def read(self, *names: str) -> tuple[NDArray[Any], ...]:
        with self._lock:
            self._require(started=True)
            for name in ON_DEMAND.keys() & set(names) - self._blueprint.reported:
                raise InputError(f"{name} is computed only if one of the env's stages names it")
            if self._blueprint.reported.intersection(names):
                self._instance.run("report")
            return super().read(*names)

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

    def render(self) -> Frames:  # type: ignore[override]
        """Return one frame a row, from a camera that follows the robot."""
        with self._lock:
            moment = self.read("qpos", "command", "linear_velocity")
            renderer = self._renderer = self._renderer or Renderer(self._blueprint.scene)
        return Frames(
            self.num_envs, lambda row: renderer.picture(*(a[row] for a in moment)), _FRAME_SIZE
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
        self._renderer = None
        super().close_extras()
        vars(self).pop("_warnings", None)  # which holds the state

    def _run(self, program: str) -> None:
        super()._run(program)
        if not self.options.on_gpu:
            self._warnings.watch()

    def _instantiate(
        self, batch: BatchSpec, model: Any, state: Any, device: Device | None
    ) -> Instance[Any, Any]:
        self._warnings = SolverWarnings(state)
        if self.options.engine == "worldbatch" or not isinstance(batch.blueprint, LeggedBlueprint):
            return super()._instantiate(batch, model, state, device)
        mj = batch.blueprint.scene.mj
        runner = MujocoRunner(mj, model, state, batch.programs, self.threads)
        return Instance("env", model, state, runner)

    def _portable_options(self) -> LeggedOptions:
        files = self.files()
        options = self.options
        heights = terrain.from_file(files["terrain"][1]) if "terrain" in files else options.terrain
        return replace(options, model=files["model"][1], terrain=heights)


@functools.cache
def _announce(changes: str) -> None:
    logger.warning("the task changed %s", changes)
