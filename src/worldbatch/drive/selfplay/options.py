"""The options of self-play."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from msgspec import Meta

from worldbatch.drive.options import (
    DriveOptions,
    Grid,
    Metres,
    Response,
    Scale,
    Slots,
    fine_near_zero,
)
from worldbatch.drive.scene import TIME_STEP
from worldbatch.util.errors import InputError
from worldbatch.util.settings import Probability, Steps, Weight

CarSize: TypeAlias = Annotated[float, Meta(ge=0.5, le=20)]

EPISODE_SECONDS = 600
_REWARD_RANGES = {
    "collision": (-9.0, -5.0),
    "off_road": (-8.0, -4.0),
    "tailgating": (-0.15, -0.05),
    "over_limit": (-0.08, -0.02),
    "off_centre": (-0.12, -0.04),
    "discomfort": (-0.004, -0.001),
}
_STEERING = fine_near_zero(1, 7)
_NOT_TAKEN = {
    "has no logs": (
        *("preset", "max_objects", "init_steps", "controlled", "policy_share", "traffic"),
        *("drivers", "after_log", "latest_start"),
    ),
    "acts by accelerations and steering": (
        *("steering_angles", "curvatures", "jerks", "sideways_jerks"),
        *("advances", "sidesteps", "turns"),
    ),
    "has the closeness encoding alone": ("encoding", "road_slots", "road_thinning"),
    "always observes the speed limit": ("observe_speed_limit",),
    "takes cars instead": ("added_cars",),
}


def _harshest(ranges: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    return {name: (low, low) for name, (low, _) in ranges.items()}


@dataclass(frozen=True, kw_only=True)
class SelfPlayOptions(DriveOptions):
    """Self-play driving on bare maps."""

    scenes: Any = None
    """Files, folders, a store or loaded scenes, of which only the maps are used. Without any,
    closed towns are generated."""
    towns: Annotated[int, Meta(ge=1, le=1000)] = 8
    cars: Annotated[int, Meta(ge=1, le=1000)] = 50
    """Rows in each world. By default there is one world for each map."""
    car_lengths: tuple[CarSize, CarSize] = (3.6, 5.2)
    """The range from which each car draws its length, in metres."""
    car_widths: tuple[CarSize, CarSize] = (1.6, 2.1)
    """The same for its width."""
    time_step: Annotated[float, Meta(ge=0.02, le=0.5)] = TIME_STEP
    """Seconds of a step. IDM needs 0.1."""
    episode_length: Steps | None = None
    """Steps after which a world is truncated. By default 600 s."""

    goals: Literal["route", "map"] = "route"
    """route: waypoints 30 to 90 m apart on the way to a destination. map: the destination."""
    destinations: Annotated[int, Meta(ge=2, le=1024)] = 64
    """Places on each map to which cars are sent. Each takes 4 bytes for each lane segment."""
    goal_radius: Metres = 5.0
    """Metres within which a goal is reached."""

    dynamics: Literal["scaled_bicycle", "idm"] = "scaled_bicycle"  # type: ignore[assignment]
    """A kinematic bicycle whose steering scales with its speed; or IDM, which ignores actions."""
    accelerations: Grid = (-6.0, -3.5, -2.0, -1.0, 0.0, 0.5, 1.0, 2.0, 3.0)
    """Action grid of accelerations, in m/s²."""
    steering: Grid = _STEERING
    """Action grid of steering, from -1 to 1: the share of the sharpest turn to the left."""

    on_infraction: Response = "remove"
    """After a collision, a road edge, a red light, a stop sign or the wrong way: ignore, stop
    (stays as an obstacle) or remove."""
    on_red_light: Response | None = None  # type: ignore[assignment]
    """Overrides on_infraction for running a red light."""
    turn_on_red: bool = False
    edge_scale: Scale | None = None
    lights: Literal["auto", "cycled", "off"] = "auto"
    """Auto cycles a map's own lights. Cycled also plans them for a map that has none."""
    partner_slots: Slots = 12
    radius: Metres = 60.0
    reward_ranges: Mapping[str, tuple[Weight, Weight]] = field(default_factory=_REWARD_RANGES.copy)
    """By name, (low, high): each car draws that reward's weight. By default six do."""

    dynamics_spread: Annotated[float, Meta(ge=0, le=0.5)] = 0.2
    """Domain randomisation: each car draws gains within 1 ± this for throttle, brakes, steering."""
    limit_spread: Annotated[float, Meta(ge=0, le=3)] = 1.0
    """Domain randomisation: each episode raises a world's speed limits by up to this share."""
    mirroring: Probability = 0.5
    warps: Annotated[int, Meta(ge=0, le=64)] = 1
    """Data augmentation: copies of each map that are stretched and sheared by up to 10%."""
    jitter: Annotated[float, Meta(ge=0, le=10)] = 0.5
    """Domain randomisation of starts: each unit is ±1 m and ±0.1 rad."""
    dark_lights: Probability = 0.2
    """Domain randomisation: the probability that a junction's lights are off for an episode."""
    blind_share: Probability = 0.02
    """Domain randomisation: the share of drivers who observe no partners and no leader."""
    erratic_share: Probability = 0.05
    """Domain randomisation: the share of drivers who brake hard at random."""
    pedestrians: Annotated[int, Meta(ge=0, le=1000)] = 4
    """Domain randomisation: pedestrians in each world, who cross the road ahead of cars."""
    end_stalls: bool = True
    """Training only: end the episode of a car that stands for 20 s with no cause."""

    on_goal: Literal["renew"] = "renew"
    """Every goal is followed by the next."""

    FORMER_DEFAULTS = ()  # type: ignore[assignment]
    REFUSED: ClassVar[frozenset[str]] = frozenset().union(*_NOT_TAKEN.values())
    WITHOUT_AIDS: ClassVar[Mapping[str, Any]] = {
        **DriveOptions.WITHOUT_AIDS,
        "dynamics_spread": 0.0,
        "limit_spread": 0.0,
        "warps": 0,
        "dark_lights": 0.0,
        "blind_share": 0.0,
        "erratic_share": 0.0,
        "pedestrians": 0,
        "end_stalls": False,
    }
    FOR_EVALUATION: ClassVar[Mapping[str, Any]] = {
        "cars": 50,
        "car_lengths": car_lengths,
        "car_widths": car_widths,
        "time_step": TIME_STEP,
        "episode_length": None,
        "collision_scale": 1.0,
        "edge_scale": None,
        "added_traffic": 0,
        "lights": "auto",
        "turn_on_red": False,
        "on_finish": "idle",
        "on_infraction": "stop",
        "on_collision": None,
        "on_off_road": None,
        "on_red_light": None,
        "reward_ranges": _harshest(_REWARD_RANGES),
    }

    @property
    def responses(self) -> dict[str, Response]:
        return {
            **super().responses,
            "red_light": self.on_red_light or self.on_infraction,
            "stop_sign": self.on_infraction,
            "wrong_way": self.on_infraction,
        }

    @property
    def steps(self) -> int:
        """The length of an episode."""
        return self.episode_length or round(EPISODE_SECONDS / self.time_step)

    @classmethod
    def for_evaluation(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every car gets the lowest weight of each range, which is the most careful style."""
        ranges = cls.parse({key: given[key] for key in given.keys() & {"reward_ranges"}})
        return {**cls.FOR_EVALUATION, "reward_ranges": _harshest(ranges.reward_ranges)}

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        options = super(DriveOptions, cls).parse(values)
        _check_not_taken(options)
        _check_ranges(options)
        if options.time_step != TIME_STEP and (options.dynamics == "idm" or options.added_traffic):
            raise InputError(f"time_step={options.time_step}: IDM drives in steps of {TIME_STEP} s")
        return options


def _check_not_taken(options: SelfPlayOptions) -> None:
    for reason, names in _NOT_TAKEN.items():
        for name in names:
            value = getattr(options, name)
            usual = getattr(SelfPlayOptions, name)
            if type(value) is not type(usual) or value != usual:
                raise InputError(f"{name}={value!r:.80}: selfplay {reason}")


def _check_ranges(options: SelfPlayOptions) -> None:
    for name in "car_lengths", "car_widths":
        low, high = getattr(options, name)
        if low > high:
            raise InputError(f"{name} runs from {low} down to {high}")
    if abs(widest := max(options.steering, key=abs)) > 1:
        raise InputError(f"steering holds {widest:g}; expected shares within ±1")
    for name in sorted(options.rewards.keys() & options.reward_ranges.keys()):
        if isinstance(weight := options.rewards[name], int | float):
            raise InputError(
                f"rewards[{name!r}] would have no effect, as each car draws that weight; "
                f"set reward_ranges[{name!r}] to ({weight}, {weight})"
            )
