"""The options of the driving task."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from msgspec import Meta

from worldbatch.core.options import Options
from worldbatch.drive.prepare import PrepareOptions
from worldbatch.drive.prepare.control import (
    CORE_SCALE,
    Controlled,
    ControlOptions,
    assign_control,
    drivers_by_id,
)
from worldbatch.drive.prepare.road_grid import GridSpec
from worldbatch.drive.presets import PRESETS
from worldbatch.util.errors import InputError
from worldbatch.util.settings import Positive, Probability, Steps

Response: TypeAlias = Literal["ignore", "stop", "remove"]
Content: TypeAlias = Literal[
    "lane_links", "speed_limits", "lights", "heights", "tracks_to_predict", "sdc"
]
Frames: TypeAlias = Annotated[int, Meta(ge=0, le=10**6)]
Slots: TypeAlias = Annotated[int, Meta(ge=0, le=4096)]
Metres: TypeAlias = Annotated[float, Meta(gt=0, le=1000)]
SensorRange: TypeAlias = Annotated[float, Meta(ge=1, le=1000)]
Scale: TypeAlias = Annotated[float, Meta(ge=0.01, le=10)]
Control: TypeAlias = Annotated[float, Meta(ge=-100, le=100)]
Grid: TypeAlias = Annotated[tuple[Control, ...], Meta(min_length=1)]


def _even(largest: float, steps: int) -> tuple[float, ...]:
    return tuple(largest * step / steps for step in range(-steps, steps + 1))


def fine_near_zero(largest: float, steps: int) -> tuple[float, ...]:
    return tuple(
        round(largest * step * abs(step) / steps**2, 12) for step in range(-steps, steps + 1)
    )


_MAX_STEERING = 1.5  # radians; the tangent has a pole at a right angle
_ACCELERATIONS = _even(4, 3)
_ADVANCES = _even(4, 20)
_STEERING_ANGLES = fine_near_zero(0.9, 6)
_CURVATURES = fine_near_zero(0.3, 10)
_JERKS = fine_near_zero(9, 3)
_SIDESTEPS = fine_near_zero(2, 8)
_TURNS = fine_near_zero(3.2, 16)


@dataclass(frozen=True, kw_only=True)
class DriveOptions(Options):
    """Multi-agent driving on logged scenes."""

    preset: Literal["gpudrive", "pufferdrive"] | None = None
    """Reproduce the rules and observation of gpudrive or pufferdrive, and take its defaults."""
    scenes: Any = None
    """Files, folders, a store or loaded scenes. Without any, towns are generated."""
    max_scenes: Positive | None = None
    """Use this many of the scenes, picked by the seed."""
    require: tuple[Content, ...] = ()
    """Refuse scenes whose files do not record these."""
    shard: tuple[Annotated[int, Meta(ge=0)], Positive] | None = None
    """(i, n) uses every nth scene from the ith. By default torchrun's rank, if num_envs is set."""
    towns: Annotated[int, Meta(ge=1, le=10_000)] = 8
    """How many towns to generate when no scenes are given."""
    max_objects: Positive | None = None
    """Keep this many objects a scene: the self-driving car, controlled ones, then the nearest."""
    episode_length: Steps | None = None  # type: ignore[assignment]
    """Steps of 0.1 s after which a world is truncated. By default one for each entry of its log."""

    init_steps: Frames = 0
    """Warm-up: worlds start at this step of the log, with the poses and speeds logged there."""

    controlled: Controlled = "vehicles"
    """Which agents the policy controls: vehicles, all, tracks_to_predict, or the SDC alone."""
    policy_share: Probability = 1.0
    """Fraction of those agents that get a row. The others are background traffic."""
    traffic: Literal["log", "idm"] = "log"
    """How other moving vehicles drive: log replay, or the intelligent driver model (IDM)."""
    drivers: Any = None
    """Overrides by object id, as {7: "idm"}; or a function from a scene to such a dict."""
    after_log: Literal["idm", "leave"] = "idm"
    """When a scene's log ends, replayed vehicles go on under IDM, or leave."""
    added_traffic: Annotated[int, Meta(ge=0, le=1000)] = 0
    """Extra IDM cars in each world, which follow the lanes."""
    idm_acceleration: Annotated[float, Meta(ge=0.1, le=8)] = 1.5
    """IDM maximum acceleration a, in m/s²."""
    idm_braking: Annotated[float, Meta(ge=0.1, le=8)] = 2.0
    """IDM comfortable deceleration b, in m/s²."""
    idm_headway: Annotated[float, Meta(ge=0.1, le=10)] = 1.5
    """IDM time headway T, in seconds."""
    idm_gap: Annotated[float, Meta(ge=0.1, le=10)] = 2.0
    """IDM minimum gap s0, in metres."""
    idm_speed: Annotated[float, Meta(ge=1, le=50)] = 11.0
    """IDM desired speed v0 on a lane with no known speed limit, in m/s."""

    dynamics: Literal[
        "bicycle", "invertible", "jerk", "delta", "state", "log", "gpudrive", "pufferdrive"
    ] = "bicycle"
    """The dynamics model; bicycle is the kinematic bicycle. log replays, and never respawns."""
    action_type: Literal["discrete", "continuous"] = "discrete"
    """discrete: an index into each action grid. continuous: numbers in [-1, 1], scaled to it."""
    accelerations: Grid = _ACCELERATIONS
    """Action grid of accelerations for bicycle and invertible, in m/s²."""
    steering_angles: Grid = _STEERING_ANGLES
    """Action grid of steering angles for bicycle, in radians to the left."""
    curvatures: Grid = _CURVATURES
    """Action grid of curvatures for invertible, in 1/m to the left."""
    jerks: Grid = (-15.0, *_JERKS)
    """Action grid of longitudinal jerks for jerk, in m/s³."""
    sideways_jerks: Grid = _JERKS
    """Action grid of lateral jerks for jerk, in m/s³ to the left."""
    advances: Grid = _ADVANCES
    """Action grid of longitudinal displacements (dx) for delta, in metres a step."""
    sidesteps: Grid = _SIDESTEPS
    """Action grid of lateral displacements (dy) for delta, in metres a step to the left."""
    turns: Grid = _TURNS
    """Action grid of yaw changes (dyaw) for delta, in radians a step to the left."""

    on_infraction: Response = "remove"
    """After a collision or going off road: ignore, stop (stays as an obstacle) or remove."""
    on_collision: Response | None = None
    """Overrides on_infraction for collisions."""
    on_off_road: Response | None = None
    """Overrides on_infraction for going off road, which is touching a road edge."""
    on_red_light: Response = "ignore"
    """The same choice for running a red light."""
    on_goal: Literal["finish", "renew", "ignore", "ghost"] = "finish"
    """finish: terminate. renew: sample a new goal. ignore: reward only. ghost: respawn without
    collisions, as PufferDrive does."""
    on_finish: Literal["respawn", "idle"] = "respawn"
    """respawn: a finished row restarts once its start is clear. idle: it waits for its world."""
    safe_spawning: bool = True
    """Cars and replayed objects appear only where nobody must brake hard for them."""
    collision_scale: Scale = 1.0
    """Scales the length and width of every bounding box. GPUDrive and PufferDrive use 0.7."""
    edge_scale: Scale | None = 0.7
    """Scale of the bounding box in the off-road test. With None, collision_scale."""
    turn_on_red: bool = True
    """A slow right turn on red (a left one in left-hand traffic) does not run the light."""
    goal_radius: Metres = 2.0
    """Metres within which a goal is reached. A vehicle that starts this close is not controlled."""
    lights: Literal["auto", "logged", "cycled", "off"] = "auto"
    """Where lights get their colours. Auto takes the logged ones where a scene has any."""

    encoding: Literal["closeness", "plain", "gpudrive", "pufferdrive"] = "closeness"
    """closeness: features weighted by proximity, which learn best. plain: 7 numbers a slot. Or
    a preset's own."""
    partner_slots: Slots = 8
    """How many of the nearest other objects are observed."""
    lane_slots: Slots = 8
    """How many segments of lane centres are observed."""
    edge_slots: Slots = 16
    """How many segments of road edges are observed."""
    road_slots: Slots = 200
    """How many road segments a preset's encoding observes, in place of lanes and edges."""
    road_thinning: Annotated[float, Meta(ge=0, le=1000)] = 0.1
    """A preset's polyline reduction threshold: the least triangle area that is kept, in m²."""
    signal_slots: Slots = 0
    """How many stop lines ahead are observed. With any, running them is penalised by default."""
    observe_speed_limit: bool = False
    """Observe the speed limit of the nearest lane."""
    radius: Metres = 50.0
    """Observation radius, in metres."""

    lidar_rays: Slots = 0
    """How many rays the lidar casts. 0 switches it off."""
    lidar_range: SensorRange = 50.0
    """Lidar range, in metres."""
    lidar_field: Annotated[float, Meta(gt=0, le=math.tau)] = math.tau
    """Lidar field of view, in radians, centred on the heading."""
    raster_size: Annotated[int, Meta(ge=0, le=1024)] = 0
    """Pixels along a side of the bird's-eye view (BEV) raster. 0 switches it off."""
    raster_range: SensorRange = 50.0
    """Metres from the car to each side of the raster."""
    occlusion: bool = False
    """Hide the objects that others wholly occlude, and observe the free distance all round."""

    lane_dropout: Probability = 0.0
    """Observation dropout: the probability that a lane slot is emptied, drawn each step."""
    edge_dropout: Probability = 0.0
    """Observation dropout: the same for edge slots."""
    mirroring: Probability = 0.0
    """Data augmentation: the probability that a world is mirrored left to right for an episode."""
    cycling: Probability = 0.0
    """Domain randomisation: the probability that a world's lights are cycled for an episode."""
    latest_start: Frames = 0
    """Domain randomisation: worlds start up to this many steps later in the log."""
    jitter: Annotated[float, Meta(ge=0, le=10)] = 0.0
    """Domain randomisation of starts: each unit is ±1 m, ±0.1 rad and ±20% of the speed."""
    added_cars: Annotated[int, Meta(ge=0, le=1000)] = 0
    """Data augmentation: extra rows in each world, which drive random routes along the lanes."""
    safety_margin: Annotated[float, Meta(ge=0, le=10)] = 0.0
    """Training only: metres added to a car's length and width in collision and off-road tests."""

    FORMER_DEFAULTS = (
        {
            "episode_length": 91,
            "safe_spawning": False,
            "collision_scale": 0.7,
            "edge_scale": None,
            "turn_on_red": False,
        },
    )
    RUNTIME: ClassVar[frozenset[str]] = Options.RUNTIME | {"shard"}
    DATA: ClassVar[frozenset[str]] = frozenset({"scenes", "max_scenes", "towns"})
    DATA_LIMITS: ClassVar[frozenset[str]] = frozenset({"max_scenes"})
    WITHOUT_AIDS: ClassVar[Mapping[str, Any]] = {
        "lane_dropout": 0.0,
        "edge_dropout": 0.0,
        "mirroring": 0.0,
        "cycling": 0.0,
        "latest_start": 0,
        "jitter": 0.0,
        "added_cars": 0,
        "safety_margin": 0.0,
    }
    FOR_EVALUATION: ClassVar[Mapping[str, Any]] = {
        "on_finish": "idle",
        "on_infraction": "ignore",
        "on_collision": None,
        "on_off_road": None,
        "on_red_light": "ignore",
        "turn_on_red": True,
    }
    # Each car meets only what its human met, and when they met it.
    FOR_CLONING: ClassVar[Mapping[str, Any]] = {
        **FOR_EVALUATION,
        "on_goal": "finish",
        "safe_spawning": False,
        "traffic": "log",
        "added_traffic": 0,
        "added_cars": 0,
        "lights": "auto",
        "cycling": 0.0,
    }

    @property
    def responses(self) -> dict[str, Response]:
        """What each kind of infraction does to a car."""
        return {
            "collision": self.on_collision or self.on_infraction,
            "off_road": self.on_off_road or self.on_infraction,
            "red_light": self.on_red_light,
            "stop_sign": "ignore",
            "wrong_way": "ignore",
        }

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        options = super().parse(values)
        if options.preset:
            options = super().parse(PRESETS[options.preset].with_defaults(values))
        _check_combinations(options)
        _check_unused(options)
        return options

    @classmethod
    def for_evaluation(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options that replace those of a policy's training when it is scored."""
        real_size = {"collision_scale": cls.collision_scale, "edge_scale": cls.edge_scale}
        return {**cls.FOR_EVALUATION, **({} if given.get("preset") else real_size)}


def prepare_options(options: DriveOptions) -> PrepareOptions:
    """Return the options that shape a prepared scene."""
    # The grid holds no less than the defaults need, so that smaller options share it.
    grid = GridSpec(
        lane_slots=max(options.lane_slots, DriveOptions.lane_slots),
        edge_slots=max(options.edge_slots, DriveOptions.edge_slots),
        radius=max(options.radius, DriveOptions.radius),
    )
    drivers = options.drivers
    control = ControlOptions(
        controlled=options.controlled,
        traffic=options.traffic,
        policy_share=options.policy_share,
        drivers=drivers if callable(drivers) else drivers_by_id(drivers) or None,
        init_steps=options.init_steps,
        max_objects=options.max_objects,
        core_scale=min(options.collision_scale, CORE_SCALE),
        edge_scale=options.edge_scale or options.collision_scale,
        safety_margin=options.safety_margin,
        goal_radius=options.goal_radius,
    )
    return PrepareOptions(
        grid, control, PRESETS[options.preset].assign if options.preset else assign_control
    )


def _check_combinations(options: DriveOptions) -> None:
    for name, value in ("dynamics", options.dynamics), ("encoding", options.encoding):
        if value in PRESETS and value != options.preset:
            raise InputError(f"{name}={value!r} needs preset={value!r}")
    with_ghosts = [name for name, preset in PRESETS.items() if preset.stages.ghosts]
    if options.on_goal == "ghost" and options.preset not in with_ghosts:
        raise InputError(f"on_goal='ghost' needs preset={with_ghosts[0]!r}")
    if options.dynamics == "log" and options.added_cars:
        raise InputError("added_cars have no log to follow, so dynamics cannot be 'log'")
    if options.dynamics == "state" and options.mirroring:
        raise InputError("dynamics='state' acts in the dataset's frame, so mirroring must be 0")
    widest = max(options.steering_angles, key=abs)
    wraps = options.dynamics in PRESETS and PRESETS[options.dynamics].wraps_steering
    if abs(widest) > _MAX_STEERING and not wraps:
        raise InputError(
            f"steering_angles holds {widest:g}; expected radians within ±{_MAX_STEERING}"
        )


def _check_unused(options: DriveOptions) -> None:
    """Refuse an option that was changed, but would have no effect."""
    encoding = options.encoding
    unused = {} if options.preset else {"road_thinning": "applies to presets alone"}
    if encoding in PRESETS:
        names = "lane_slots", "edge_slots", "lane_dropout", "edge_dropout"
        unused |= dict.fromkeys(names, f"encoding={encoding!r} has road_slots for all roads")
    else:
        unused["road_slots"] = f"encoding={encoding!r} has lane_slots and edge_slots instead"
    for name, reason in unused.items():
        if (value := getattr(options, name)) != getattr(DriveOptions, name):
            raise InputError(f"{name}={value}: {reason}")
