"""The options of the legged task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from msgspec import Meta

from worldbatch.rigid.task.options import (
    ActionScale,
    Amount,
    Damping,
    Share,
    Size,
    TaskOptions,
    Timestep,
)
from worldbatch.util.settings import Probability

MAX_COMMAND = 100

Speed: TypeAlias = Annotated[float, Meta(ge=0, le=MAX_COMMAND)]
Velocity: TypeAlias = Annotated[float, Meta(ge=-MAX_COMMAND, le=MAX_COMMAND)]


@dataclass(frozen=True, kw_only=True)
class LeggedOptions(TaskOptions):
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
    """Which joints the policy drives. PD servos hold the others at the home pose."""
    linkages: bool = True
    """Follow the model's equality constraints: drive motors that move a leg through one, and keep
    them satisfied in the home pose and at reset."""

    terrain: Any = None
    """flat, rough, slopes, stairs, obstacles, mixed, or heights as an array, .npy or .png. By
    default the model's own ground, or else flat."""
    curriculum: bool = True
    """Terrain curriculum: generate 8 levels, and move each robot up or down by tracking error."""

    command_range: tuple[Speed, Speed, Speed] = (1.0, 0.5, 1.0)
    """Velocity commands are uniform within ± this of command_centre: forward and sideways in m/s,
    yaw in rad/s."""
    command_centre: tuple[Velocity, Velocity, Velocity] = (0.0, 0.0, 0.0)
    """The middle of those ranges."""
    command_seconds: Amount = 5.0
    """Command resampling interval, in seconds."""
    moving_starts: Probability = 0.0
    """Probability that an episode starts in mid-stride, at its commanded forward velocity."""
    standing_share: Probability = 0.1
    """Probability that a command is zero."""

    timestep: Timestep | None = None
    """Longest physics time step, in seconds. A whole number of them, the decimation, fills a step
    of the env. By default 5 ms, or less if the robot needs it, and for muscles the model's."""
    stiffness: Amount | None = None
    """Proportional gain (kp) of the driven joints' PD servos, in N m/rad."""
    damping: Damping | None = None
    """Derivative gain (kd) of those servos, in N m s/rad."""
    joint_damping: Damping | None = None
    """Replaces the passive damping of the actuated joints, in N m s/rad. By default the file's."""
    action_scale: ActionScale | None = None
    """Offset of the PD target from the home pose for an action of 1, in radians."""
    synergies: bool = False
    """With muscles: actions are joint targets, which fixed muscle synergies follow, and not the
    excitations themselves."""
    gait_rate: Annotated[float, Meta(gt=0, le=100)] | None = None
    """Frequency of the gait clock, in Hz."""
    swing_height: Annotated[float, Meta(gt=0, le=10)] | None = None
    """Target foot clearance of the gait reward, in metres."""
    engine: Literal["worldbatch", "mujoco"] = "worldbatch"
    """With mujoco, MuJoCo C steps the physics, for a sim-to-sim check of a policy."""

    history: Annotated[int, Meta(ge=1, le=50)] = 3
    """Observation history: how many frames of proprioception are stacked."""
    actor_sees: tuple[Literal["velocity", "scan"], ...] = ()
    """Privileged observations that the actor gets too, and not only the critic: velocity, scan."""
    depth_camera: bool = False
    """Observe the ground ahead through a depth camera named depth, at the front of the base."""

    delay: Size = 0.01
    """Domain randomisation: longest action latency in seconds, up to one step."""
    push: Size | None = None
    """Random pushes: about every 5 s, add up to this to the base's x and y velocity. By default
    0.5 m/s."""
    friction: tuple[Size, Size] | None = (0.4, 1.0)
    """Domain randomisation: range of the friction of feet and ground. With None, the file's."""
    mass_spread: Share = 0.1
    """Domain randomisation: base mass ± this fraction of the total mass, up to half its own."""
    gain_spread: Share = 0.1
    """Domain randomisation: PD gains, or muscles' peak forces, ± this fraction."""

    MEASURED_FROM: ClassVar[Mapping[str, str]] = {"command_range": "command_centre"}
    FORMER_DEFAULTS = ({"joint_damping": 0.0, "linkages": False},)
    WITHOUT_AIDS: ClassVar[Mapping[str, Any]] = {
        "curriculum": False,
        "moving_starts": 0.0,
        **TaskOptions.WITHOUT_AIDS,
    }
