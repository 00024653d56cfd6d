"""The options of every task on a MuJoCo model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from msgspec import Meta

from worldbatch.core.options import Options
from worldbatch.rigid.rendering.options import MAX_SIDE, CameraOptions, Cameras
from worldbatch.util.errors import InputError
from worldbatch.util.settings import plain_value

Amount: TypeAlias = Annotated[float, Meta(gt=0, le=1e5)]
Damping: TypeAlias = Annotated[float, Meta(ge=0, le=1e5)]
Size: TypeAlias = Annotated[float, Meta(ge=0, le=100)]
Share: TypeAlias = Annotated[float, Meta(ge=0, le=0.9)]
Rate: TypeAlias = Annotated[float, Meta(ge=1, le=10_000)]
Timestep: TypeAlias = Annotated[float, Meta(ge=1e-5, le=1)]
ActionScale: TypeAlias = Annotated[float, Meta(gt=0, le=10)]

Side: TypeAlias = Annotated[int, Meta(ge=1, le=MAX_SIDE)]
Channel: TypeAlias = Literal["depth", "rgb", "segmentation"]

MAX_SUBSTEPS = 100


@dataclass(frozen=True, kw_only=True)
class ObservedCamera(CameraOptions):
    """A camera whose images are a part of the observation."""

    width: Side = 32
    """Pixels across."""
    height: Side = 32
    """Pixels down."""
    channels: tuple[Channel, ...] = ("depth",)
    """What it gives, always in this order: depth, rgb, segmentation."""
    point_cloud: bool = False
    """Give each pixel's position too, and make the part a set of slots, and not a raster."""
    max_depth: Amount = 5.0
    """In metres. Nothing further away is seen."""
    rate: Annotated[float, Meta(ge=0.01, le=10_000)] | None = None
    """Frames a second, between which the last image is held. By default one every step."""
    position_noise: Size = 0.0
    """Each episode moves it by up to this along each of its axes, in metres."""
    angle_noise: Annotated[float, Meta(ge=0, le=1)] = 0.0
    """And turns it by up to this about each, in radians."""
    critic_only: bool = False
    """Whether the actor does not get it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.channels or self.point_cloud):
            raise InputError("channels is empty; choose from depth, rgb and segmentation")


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    """A task on a MuJoCo model."""

    model: Any = None
    """An MJCF or .mjz file, or a mujoco.MjSpec. By default the task's own, if it has one."""
    home: tuple[float, ...] | str | None = None
    """The pose that episodes start from: a keyframe's name, or all of qpos. By default a keyframe
    named home, stand, standing or default-pose, or else the model's own pose."""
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
    """What an action of 1 adds to a servo's target, in radians or metres: by default 0.5, and 0.04
    as a delta."""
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

    cameras: Cameras | tuple[str, ...] = field(default_factory=dict)
    """Cameras to observe: names of the model's, or by name the options of each."""

    noise: Size = 1.0
    """Scale of the observation noise."""
    camera_noise: Size = 1.0
    """Scale of the cameras' pose noise."""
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
        "camera_noise": 0.0,
        "delay": 0.0,
        "push": 0.0,
        "friction": None,
        "mass_spread": 0.0,
        "gain_spread": 0.0,
    }

    def __post_init__(self) -> None:
        if self.engine == "mujoco" and self.on_gpu:
            raise InputError(f"engine='mujoco' does not run on device={self.device!r}")
        given = self.cameras
        named: Cameras = {name: {} for name in given} if isinstance(given, tuple) else given
        plain = {
            name: {key: plain_value(value) for key, value in options.items()}
            for name, options in named.items()
        }
        object.__setattr__(self, "cameras", plain)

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
