"""The options of the driving task."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from msgspec import Meta

from worldbatch.core.options import Options
from worldbatch.drive.presets import settings
from worldbatch.util.settings import Positive, Probability, Steps

Response: TypeAlias = Literal["ignore", "stop", "remove"]
Controlled: TypeAlias = Literal["vehicles", "all", "tracks_to_predict", "sdc"]
Driver: TypeAlias = Literal["policy", "log", "idm"]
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


def _fine_near_zero(largest: float, steps: int) -> tuple[float, ...]:
    return tuple(
        round(largest * step * abs(step) / steps**2, 12) for step in range(-steps, steps + 1)
    )


_ACCELERATIONS = _even(4, 3)
_ADVANCES = _even(4, 20)
_STEERING_ANGLES = _fine_near_zero(0.9, 6)
_CURVATURES = _fine_near_zero(0.3, 10)
_JERKS = _fine_near_zero(9, 3)
_SIDESTEPS = _fine_near_zero(2, 8)
_TURNS = _fine_near_zero(3.2, 16)


@dataclass(frozen=True, kw_only=True)
class DriveOptions(Options):
    """Multi-agent driving on logged scenes."""

    preset: Literal["gpudrive", "pufferdrive"] | None = None
    """Follow the rules of gpudrive or pufferdrive, whose settings become the defaults."""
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
    """Worlds start at this entry of the log, with the poses and speeds logged there."""

    controlled: Controlled = "vehicles"
    """Who gets a row: vehicles, all agents, the tracks to predict, or the self-driving car."""
    policy_share: Probability = 1.0
    """The share of those that do. The others are traffic."""
    traffic: Literal["log", "idm"] = "log"
    """Who drives the other moving vehicles. Pedestrians and cyclists replay their logs."""
    drivers: Any = None
    """Overrides those by object id, as {7: "idm"}; or a function from a scene to such a dict."""
    after_log: Literal["idm", "leave"] = "idm"
    """Whether replayed vehicles go on under IDM once their scene's log ends."""
    added_traffic: Annotated[int, Meta(ge=0, le=1000)] = 0
    """More cars in each world, which IDM drives along the lanes."""
    idm_acceleration: Annotated[float, Meta(ge=0.1, le=8)] = 1.5
    """IDM's greatest acceleration, in m/s²."""
    idm_braking: Annotated[float, Meta(ge=0.1, le=8)] = 2.0
    """IDM's comfortable braking, in m/s²."""
    idm_headway: Annotated[float, Meta(ge=0.1, le=10)] = 1.5
    """Seconds that IDM keeps behind a leader."""
    idm_gap: Annotated[float, Meta(ge=0.1, le=10)] = 2.0
    """Metres that IDM keeps behind a leader that stands."""
    idm_speed: Annotated[float, Meta(ge=1, le=50)] = 11.0
    """IDM's desired speed on a lane whose limit is unknown, in m/s."""

    dynamics: Literal[
        "bicycle", "invertible", "jerk", "delta", "state", "log", "gpudrive", "pufferdrive"
    ] = "bicycle"
    """What an action means. With log, agents follow their logs and do not respawn."""
    action_type: Literal["discrete", "continuous"] = "discrete"
    """An index into each of the dynamics' grids, or numbers within ±1 that span the grids."""
    accelerations: Grid = _ACCELERATIONS
    """The grid of accelerations for bicycle and invertible, in m/s²."""
    steering_angles: Grid = _STEERING_ANGLES
    """The grid of steering angles for bicycle, in radians to the left."""
    curvatures: Grid = _CURVATURES
    """The grid of curvatures for invertible, in 1/m to the left."""
    jerks: Grid = (-15.0, *_JERKS)
    """The grid of jerks along the heading for jerk, in m/s³."""
    sideways_jerks: Grid = _JERKS
    """The grid of jerks to the left, in m/s³."""
    advances: Grid = _ADVANCES
    """The grid of moves ahead for delta, in metres a step."""
    sidesteps: Grid = _SIDESTEPS
    """The grid of moves to the left, in metres a step."""
    turns: Grid = _TURNS
    """The grid of turns to the left, in radians a step."""

    on_infraction: Response = "remove"
    """What a collision, or touching a road edge, does to a car."""
    on_collision: Response | None = None
    """Overrides on_infraction for collisions."""
    on_off_road: Response | None = None
    """Overrides on_infraction for road edges."""
    on_red_light: Response = "ignore"
    """What running a red light does to a car."""
    on_goal: Literal["finish", "renew", "ignore", "ghost"] = "finish"
    """Whether a goal ends the episode, is followed by another, just pays, or restarts a ghost."""
    on_finish: Literal["respawn", "idle"] = "respawn"
    """Whether a finished row restarts once its start is clear, or waits for its world."""
    safe_spawning: bool = True
    """Cars and replayed objects appear only where nobody must brake hard for them."""
    collision_scale: Scale = 1.0
    """Scales the length and width of every box. GPUDrive and PufferDrive use 0.7."""
    edge_scale: Scale | None = 0.7
    """The scale of the box that is tested against road edges. With None, collision_scale."""
    turn_on_red: bool = True
    """A slow right turn on red (a left one in left-hand traffic) does not run the light."""
    goal_radius: Metres = 2.0
    """Metres within which a goal is reached. A vehicle that starts this close is not controlled."""
    lights: Literal["auto", "logged", "cycled", "off"] = "auto"
    """Where lights get their colours. Auto takes the logged ones where a scene has any."""

    encoding: Literal["closeness", "plain", "gpudrive", "pufferdrive"] = "closeness"
    """Features weighted by closeness, which learn best; seven numbers a slot; or a preset's."""
    partner_slots: Slots = 8
    """How many other objects are observed."""
    lane_slots: Slots = 8
    """How many segments of lane centres are observed."""
    edge_slots: Slots = 16
    """How many segments of road edges are observed."""
    road_slots: Slots = 200
    """How many pieces of road a preset's encoding observes, in place of lanes and edges."""
    road_thinning: Annotated[float, Meta(ge=0, le=1000)] = 0.1
    """A preset drops the points of a road that span a triangle of less than this, in m²."""
    signal_slots: Slots = 0
    """How many stop lines ahead are observed. With any, running them is penalised by default."""
    observe_speed_limit: bool = False
    """Observe the speed limit of the nearest lane."""
    radius: Metres = 50.0
    """Metres beyond which nothing takes a slot."""

    lidar_rays: Slots = 0
    """How many rays the lidar casts. 0 switches it off."""
    lidar_range: SensorRange = 50.0
    """Metres that a ray reaches."""
    lidar_field: Annotated[float, Meta(gt=0, le=math.tau)] = math.tau
    """Radians that the rays fan out over, about straight ahead."""
    raster_size: Annotated[int, Meta(ge=0, le=1024)] = 0
    """Pixels along a side of the bird's-eye raster. 0 switches it off."""
    raster_range: SensorRange = 50.0
    """Metres from the car to each side of the raster."""
    occlusion: bool = False
    """Hide the objects that are wholly behind others, and observe how far the view is free."""

    lane_dropout: Probability = 0.0
    """Training aid: the chance that a lane slot is emptied, drawn anew each step."""
    edge_dropout: Probability = 0.0
    """Training aid: the same for edge slots."""
    mirroring: Probability = 0.0
    """Training aid: the chance that a world swaps left and right for an episode."""
    cycling: Probability = 0.0
    """Training aid: the chance that a world's lights are cycled for an episode."""
    latest_start: Frames = 0
    """Training aid: worlds start up to this many entries of the log later, at random."""
    jitter: Annotated[float, Meta(ge=0, le=10)] = 0.0
    """Training aid: starts vary by this many metres, by 0.1 rad and by 20% of speed for each."""
    added_cars: Annotated[int, Meta(ge=0, le=1000)] = 0
    """Training aid: more rows in each world, which drive random routes along the lanes."""
    safety_margin: Annotated[float, Meta(ge=0, le=10)] = 0.0
    """Training aid: metres added to a car's own length and width when infractions are judged."""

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

    @property
    def responses(self) -> dict[str, Response]:
        """What each kind of infraction does to a car."""
        return {
            "collision": self.on_collision or self.on_infraction,
            "off_road": self.on_off_road or self.on_infraction,
            "red_light": self.on_red_light,
        }

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        options = super().parse(values)
        if options.preset:
            options = super().parse(settings.with_defaults(options.preset, values))
        settings.check(options.as_dict(), cls().as_dict())
        return options

    @classmethod
    def for_evaluation(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options that replace those of a policy's training when it is scored."""
        real_size = {"collision_scale": cls.collision_scale, "edge_scale": cls.edge_scale}
        return {**cls.FOR_EVALUATION, **({} if given.get("preset") else real_size)}
