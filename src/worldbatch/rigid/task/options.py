"""The options of every task on a MuJoCo model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from msgspec import Meta

from worldbatch.core.options import Options
from worldbatch.util.errors import InputError

Amount: TypeAlias = Annotated[float, Meta(gt=0, le=1e5)]
Damping: TypeAlias = Annotated[float, Meta(ge=0, le=1e5)]
Size: TypeAlias = Annotated[float, Meta(ge=0, le=100)]
Share: TypeAlias = Annotated[float, Meta(ge=0, le=0.9)]
Rate: TypeAlias = Annotated[float, Meta(ge=1, le=10_000)]
Timestep: TypeAlias = Annotated[float, Meta(ge=1e-5, le=1)]
ActionScale: TypeAlias = Annotated[float, Meta(gt=0, le=10)]

MAX_SUBSTEPS = 100


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    """A task on a MuJoCo model."""

    model: Any = None
    """An MJCF or .mjz file, or a mujoco.MjSpec. By default the task's own, if it has one."""
    home: tuple[float, ...] | str | None = None
    """The pose that episodes start from: a keyframe's name, or all of qpos. By default a keyframe
    named home, stand or standing, or else the model's own pose."""
    control_rate: Rate = 50.0
    """Control frequency in Hz: steps of the env in a second."""
    timestep: Timestep | None = None
    """Longest physics time step, in seconds. A whole number of them, the decimation, fills a step
    of the env. By default the model's."""
    stiffness: Amount | None = None
    """Make each actuator on a joint a PD servo with this proportional gain (kp), in N m/rad."""
    damping: Damping | None = None
    """Derivative gain (kd) of those servos, in N m s/rad. By default they are critically damped."""
    action_scale: ActionScale | None = None
    """What an action of 1 adds to a control: by default 0.5 to a position target, and 0.04 as a
    delta."""
    engine: Literal["worldbatch", "mujoco"] = "worldbatch"
    """With mujoco, MuJoCo C steps the physics: for a sim-to-sim check of a policy, or for a model
    that the engine refuses."""

    terrain: Any = None
    """flat, rough, slopes, stairs, obstacles, mixed, or heights as an array, .npy or .png. By
    default the model's own ground."""
    terrain_height: Size | None = None
    """In metres: of a bump, step or obstacle, of a slope over 0.3 m, or of white in a PNG."""
    terrain_cell: Annotated[float, Meta(ge=0.005, le=100)] = 0.05
    """Grid spacing of your own heightfield, in metres."""

    noise: Size = 1.0
    """Scale of the observation noise."""
    delay: Size = 0.0
    """Domain randomisation: longest action latency in seconds, up to one step."""
    push: Size | None = None
    """Random pushes: about every 5 s, add up to this to the free joint's x and y velocity."""
    friction: tuple[Size, Size] | None = None
    """Domain randomisation: range of the friction coefficient. With None, the file's."""
    mass_spread: Share = 0.0
    """Domain randomisation: each moving body's mass ± this fraction."""
    gain_spread: Share = 0.0
    """Domain randomisation: each actuator's gains, or a muscle's peak force, ± this fraction."""

    DATA: ClassVar[frozenset[str]] = frozenset({"model", "terrain"})
    DATA_LIMITS: ClassVar[frozenset[str]] = DATA
    GENERATED = ("flat", "rough", "slopes", "stairs", "obstacles", "mixed")
    WITHOUT_AIDS: ClassVar[Mapping[str, Any]] = {
        "noise": 0.0,
        "delay": 0.0,
        "push": 0.0,
        "friction": None,
        "mass_spread": 0.0,
        "gain_spread": 0.0,
    }

    def __post_init__(self) -> None:
        if self.engine == "mujoco" and self.on_gpu:
            raise InputError(f"engine='mujoco' does not run on device={self.device!r}")

    def decimation(self, usual_timestep: float) -> int:
        """Return how many time steps, of at most `timestep`, fill a step of the env."""
        timestep = self.timestep or usual_timestep
        substeps = math.ceil(0.9999 / self.control_rate / timestep)  # so that rounding adds none
        if substeps > MAX_SUBSTEPS:
            raise InputError(
                f"timestep={timestep} and control_rate={self.control_rate} "
                f"make {substeps} time steps in a step; the most is {MAX_SUBSTEPS}"
            )
        return substeps
