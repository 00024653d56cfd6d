"""`Task`, the base of every environment on a MuJoCo model."""

import functools
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from worldbatch.core.blueprint import BatchSpec, Blueprint
from worldbatch.core.env import BatchEnv
from worldbatch.core.metrics import Metric
from worldbatch.jit.stage import Launch, Stage
from worldbatch.rigid.engine import WARNINGS, SolverWarnings
from worldbatch.rigid.io.source import Fields, MjSpec
from worldbatch.rigid.rendering.options import Cameras
from worldbatch.rigid.task import archive, blueprint, scene
from worldbatch.rigid.task.actions import Mode
from worldbatch.rigid.task.blueprint import TaskBlueprint
from worldbatch.rigid.task.drawing import Renderer
from worldbatch.rigid.task.mujoco_runner import MujocoRunner
from worldbatch.rigid.task.observations import Observation
from worldbatch.rigid.task.options import TaskOptions
from worldbatch.rigid.task.physics import OUTPUTS
from worldbatch.rigid.task.scene import Files, Scene
from worldbatch.rigid.task.tables import Model, State
from worldbatch.runtime.cuda.device import Device
from worldbatch.runtime.instance import Instance
from worldbatch.util.errors import InputError
from worldbatch.view import Frames, Picture

logger = logging.getLogger("worldbatch")

MODEL_FILE = "robot.mjz"  # in an export

_FRAME_SIZE = (960, 540)
_SUCCESS_RATE = Metric("success_rate", "success", "last")


class Task(BatchEnv):
    """A model and a few stages, compiled into one step. A row is a world of its own.

    A subclass sets the attributes below. Each stage is `f(model, state, row)`, and reads the
    engine's fields by MuJoCo's names. Whatever no stage names is not computed.

    Attributes:
        options_type: Its numbers and names become fields of `model`, the names as ids.
        state_type: Has the task's own arrays, such as goals.
        default_model: A path or an `MjSpec`, for when the option `model` is not given.
        actions: How actions become controls. With "auto", "muscle" for muscles and else "direct".
        action_bound: Position targets and deltas come from actions within ± this.
        on_reset: Change the home pose into an episode's start. Outputs are not yet computed.
        after_reset: Run once they are.
        before_physics: Run before the action is applied.
        after_physics: See the outputs as the last time step left them.
        on_step: Run before the rewards.
        intervals: For each stage, the seconds between its runs, or the name of an option that has
            them. It runs after the rewards, and before the observation.
        observations: The parts, in order.
        cameras: By name, the options of a camera whose images follow those parts.
        rewards: By name, `(stage, weight)`.
        terminations: By name, a stage that tells whether the episode is over.
        success: A stage whose answer in an episode's last step makes the metric `success_rate`.
        info: By name, a stage that returns a number, or None for an array that `on_step` writes.
        lagging: The outputs that stages see as `mj_step` leaves them, one time step old, which
            costs nothing. All others are computed again for the present state.
        starts_on_terrain: Whether a floating robot is moved to a random spot of the `terrain`.
        drawn: The arrays of the state that `decorate` needs.
    """

    options_type: ClassVar[type[TaskOptions]] = TaskOptions
    model_type: ClassVar[type[Model]] = Model
    state_type: ClassVar[type[State]] = State
    default_model: ClassVar[Any] = None
    actions: ClassVar[Mode] = "auto"
    action_bound: ClassVar[float] = 1.0

    on_reset: ClassVar[Sequence[Stage | Launch]] = ()
    after_reset: ClassVar[Sequence[Stage | Launch]] = ()
    before_physics: ClassVar[Sequence[Stage | Launch]] = ()
    after_physics: ClassVar[Sequence[Stage | Launch]] = ()
    on_step: ClassVar[Sequence[Stage | Launch]] = ()
    intervals: ClassVar[Mapping[Stage, float | str]] = {}

    observations: ClassVar[Mapping[str, Observation]] = {}
    cameras: ClassVar[Cameras] = {}
    rewards: ClassVar[Mapping[str, tuple[Stage, float]]] = {}
    terminations: ClassVar[Mapping[str, Stage]] = {}
    success: ClassVar[Any] = None
    info: ClassVar[Mapping[str, Stage | None]] = {}

    lagging: ClassVar[Collection[str]] = ()
    starts_on_terrain: ClassVar[bool] = True
    drawn: ClassVar[tuple[str, ...]] = ()
    training: ClassVar[Mapping[str, Any]] = {
        "env": {"num_envs": 256},
        "hidden": (128, 64),
        "critic_hidden": (128, 64),
        "activation": "elu",
        "batch_size": 8192,
        "minibatch_size": 1024,
        "epochs": 4,
        "gamma": 0.98,
        "gae_lambda": 0.9,
        "reward_scale": 0.05,
        "entropy_weight": 0.0,
        "action_std": 0.4,
        "final_action_std": 0.1,
        "learning_rate": 0.001,
        "muon_rate": 0.006,
        "anneal": 1.0,
    }

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        others = tuple(each for each in cls.metrics if each != _SUCCESS_RATE)
        cls.metrics = (_SUCCESS_RATE, *others) if cls.success else others

    @classmethod
    def edit(cls, spec: MjSpec, options: Any) -> list[str] | None:
        """Change the model before it is compiled. Return what users should hear of, in words."""

    @classmethod
    def load(cls, options: Any) -> Scene:
        built = scene.build(options, cls.default_model, cls.edit, cls.actions, cls.action_bound)
        is_placed = cls.starts_on_terrain and built.free_joint is not None
        if built.starts is not None and options.terrain != "rough" and not is_placed:
            raise InputError(
                f"terrain={options.terrain!r} needs a robot that the task may place anywhere; "
                "take rough, or heights of your own"
            )
        return built

    @classmethod
    def constants(cls, scene: Any) -> Fields:
        """Return more numbers and arrays for stages to find in `model`."""
        return {}

    @classmethod
    def observed(cls, scene: Any) -> Mapping[str, Observation]:
        """Return the parts. Override it where they depend on the model or the options."""
        return cls.observations

    @classmethod
    def mounted(cls, scene: Any) -> Cameras:
        """Return the cameras, which the option of that name changes. Override it likewise."""
        return cls.cameras

    @classmethod
    def renderer(cls, scene: Any) -> Renderer:
        return Renderer(scene)

    @classmethod
    def decorate(cls, renderer: Renderer, picture: Picture, row: Mapping[str, Any]) -> Picture:
        """Add goals or a caption to a world's picture, from its entries of the arrays `drawn`."""
        return picture

    @classmethod
    def describe(cls, options: Any) -> Blueprint:
        return blueprint.describe(cls, cls.load(options))

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.metadata["render_fps"] = self.scene.options.control_rate
        self._renderer: Renderer | None = None
        if self.scene.options.model is not None and self.scene.changes:
            _announce("; ".join(self.scene.changes))

    @property
    def scene(self) -> Any:
        """The model as the task runs it. Changing it has no effect."""
        with self._lock:
            self._require(started=False)
            return self._blueprint.scene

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
            missing = OUTPUTS.intersection(names) - self._blueprint.kept
            for name in sorted(missing - self._blueprint.on_request):
                raise InputError(f"{name} is computed only if one of the env's stages names it")
            if missing:
                self._instance.run("report")
            return super().read(*names)

    def render(self) -> Frames:  # type: ignore[override]
        """Return one frame a row."""
        names = "qpos", "act", "mocap_pos", "mocap_quat", *self.drawn
        decorate = type(self).decorate
        with self._lock:
            arrays = dict(zip(names, self.read(*names), strict=True))
            renderer = self._renderer = self._renderer or self.renderer(self.scene)

        def picture(row: int) -> Picture:
            own = {name: array[row] for name, array in arrays.items()}
            return decorate(renderer, renderer.picture(own), own)

        return Frames(self.num_envs, picture, _FRAME_SIZE)

    def files(self) -> Files:
        return dict(self.scene.files)

    def deployment(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        scene = self.scene
        facts = {
            "model": MODEL_FILE,
            "home_qpos": scene.home.tolist(),
            "control_rate": scene.options.control_rate,
            "substeps": scene.substeps,
            **scene.actions.facts(scene.mj),
            "parameters": {
                name: np.asarray(value).tolist()
                for name, value in self._blueprint.parameters.items()
            },
        }
        if self._blueprint.cameras:
            facts["cameras"] = self._blueprint.cameras
        return facts, {MODEL_FILE: archive.encode(scene.spec)}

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
        built = batch.blueprint
        if not isinstance(built, TaskBlueprint) or built.scene.options.engine == "worldbatch":
            return super()._instantiate(batch, model, state, device)
        runner = MujocoRunner(built.scene.mj, model, state, batch.programs, self.threads)
        return Instance("env", model, state, runner)

    def _portable_options(self) -> Any:
        contents: Any = {option: content for option, (_, content) in self.files().items()}
        return replace(self.given_options, **contents)


@functools.cache
def _announce(changes: str) -> None:
    logger.warning("the task changed %s", changes)
