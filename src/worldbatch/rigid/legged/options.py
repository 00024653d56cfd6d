"""The options of the legged task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from msgspec import Meta

from worldbatch.core.options import Options
from worldbatch.util.errors import InputError
from worldbatch.util.settings import Probability

MOST_COMMAND = 100

Amount: TypeAlias = Annotated[float, Meta(gt=0, le=1e5)]
Size: TypeAlias = Annotated[float, Meta(ge=0, le=100)]
Speed: TypeAlias = Annotated[float, Meta(ge=0, le=MOST_COMMAND)]
Share: TypeAlias = Annotated[float, Meta(ge=0, le=0.9)]

MOST_SUBSTEPS = 100
USUAL_TIMESTEP = 0.005


@dataclass(frozen=True, kw_only=True)
class LeggedOptions(Options):
    """A robot follows a commanded velocity. What is left empty is worked out from the model."""

    model: Any = None
    """An MJCF or .mjz file, or a mujoco.MjSpec. By default the bundled quadruped."""
    base: str | None = None
    """The body that carries the IMU. By default the one with the free joint."""
    feet: tuple[str, ...] | None = None
    """The bodies of the feet. By default the lowest one of each leg."""
    home: tuple[float, ...] | str | None = None
    """The standing pose: a keyframe's name, or an angle for each joint that has an actuator."""
    joints: Literal["legs", "all"] = "legs"
    """Which joints the policy drives. Servos hold the others at home."""
    linkages: bool = True
    """Follow the model's equalities: drive motors that move a leg through one, and keep them
    closed in the pose at home and at the start."""

    terrain: Any = None
    """flat, rough, slopes, stairs, obstacles, mixed, or heights as an array, .npy or .png. By
    default the model's own ground, or else flat."""
    terrain_height: Size | None = None
    """In metres: of a bump, step or obstacle, of a slope over 0.3 m, or of white in a PNG."""
    terrain_cell: Annotated[float, Meta(ge=0.005, le=100)] = 0.05
    """Metres between the points of your own heights."""
    curriculum: bool = True
    """Generate terrain in 8 grades, and move each robot up or down by how it does."""

    command_range: tuple[Speed, Speed, Speed] = (1.0, 0.5, 1.0)
    """The greatest commands: forward and sideways in m/s, and turning in rad/s."""
    command_seconds: Amount = 5.0
    """Time between commands."""
    standing_share: Probability = 0.1
    """The share of commands that are zero."""

    control_rate: Annotated[float, Meta(ge=1, le=10_000)] = 50.0
    """Steps of the env in a second."""
    timestep: Annotated[float, Meta(ge=1e-5, le=1)] | None = None
    """The longest time step of the physics. A whole number of them fills a step of the env. By
    default 5 ms, or less if the robot needs it."""
    stiffness: Amount | None = None
    """The gain of the driven joints' servos, in N m/rad."""
    damping: Annotated[float, Meta(ge=0, le=1e5)] | None = None
    """Their derivative gain, in N m s/rad."""
    joint_damping: Annotated[float, Meta(ge=0, le=1e5)] | None = None
    """Replaces the passive damping of the actuated joints, in N m s/rad. By default the file's."""
    action_scale: Annotated[float, Meta(gt=0, le=10)] | None = None
    """Radians from the home pose for an action of 1."""
    gait_rate: Annotated[float, Meta(gt=0, le=100)] | None = None
    """Cycles of the gait clock in a second."""
    swing_height: Annotated[float, Meta(gt=0, le=10)] | None = None
    """How high the reward wants a foot lifted, in metres."""
    engine: Literal["worldbatch", "mujoco"] = "worldbatch"
    """With mujoco, MuJoCo C steps the physics, to check that a policy carries over."""

    history: Annotated[int, Meta(ge=1, le=50)] = 3
    """How many steps of sensor readings are observed."""
    actor_sees: tuple[Literal["velocity", "scan"], ...] = ()
    """Parts that the actor gets too, and not only the critic: velocity, scan."""

    noise: Size = 1.0
    """Scales the sensors' noise."""
    delay: Size = 0.01
    """The most seconds by which an episode's actions come late, up to one step."""
    push: Size | None = None
    """The greatest kick to the base along each level axis, about every 5 s. By default 0.5 m/s."""
    friction: tuple[Size, Size] | None = (0.4, 1.0)
    """The range from which an episode draws the feet's friction. With None, the file's."""
    mass_spread: Share = 0.1
    """The most that an episode adds to or takes from the base, as a share of the robot's mass."""
    gain_spread: Share = 0.1
    """The most by which an episode's gains differ, as a share."""

    FORMER_DEFAULTS = ({"joint_damping": 0.0, "linkages": False},)
    DATA: ClassVar[frozenset[str]] = frozenset({"model", "terrain"})
    DATA_LIMITS: ClassVar[frozenset[str]] = DATA
    GENERATED = ("flat", "rough", "slopes", "stairs", "obstacles", "mixed")
    WITHOUT_AIDS: ClassVar[Mapping[str, Any]] = {
        "curriculum": False,
        "noise": 0.0,
        "delay": 0.0,
        "push": 0.0,
        "friction": None,
        "mass_spread": 0.0,
        "gain_spread": 0.0,
    }
    FOR_EVALUATION: ClassVar[Mapping[str, Any]] = {"standing_share": 0.0}

    def __post_init__(self) -> None:
        if self.fewest_substeps > MOST_SUBSTEPS:
            raise InputError(
                f"timestep={self.timestep or USUAL_TIMESTEP} and control_rate={self.control_rate} "
                f"make {self.fewest_substeps} time steps in a step; the most is {MOST_SUBSTEPS}"
            )
        if self.engine == "mujoco" and self.on_gpu:
            raise InputError(f"engine='mujoco' does not run on device={self.device!r}")

    @property
    def fewest_substeps(self) -> int:
        return -int(-0.9999 / self.control_rate // (self.timestep or USUAL_TIMESTEP))
