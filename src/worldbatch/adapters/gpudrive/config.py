"""GPUDrive's settings, and the options that they stand for."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from worldbatch.adapters.gpudrive.absent import SETTINGS
from worldbatch.adapters.peers import checked, not_offered, pick
from worldbatch.util.checks import check_whole
from worldbatch.util.errors import InputError


def _grid(largest: float, count: int) -> Callable[[], torch.Tensor]:
    return lambda: torch.linspace(-largest, largest, count).round(decimals=3)


@dataclass
class EnvConfig:
    """GPUDrive's fields and defaults. What it compiles in, such as `episode_len`, can be set."""

    ego_state: bool = True
    road_map_obs: bool = True
    partner_obs: bool = True
    norm_obs: bool = True
    obs_radius: float = 50.0
    polyline_reduction_threshold: float = 0.1
    roadgraph_top_k: int = 200

    dynamics_model: str = "classic"
    steer_actions: torch.Tensor = field(default_factory=_grid(math.pi, 13))
    accel_actions: torch.Tensor = field(default_factory=_grid(4.0, 7))
    head_tilt_actions: torch.Tensor = field(default_factory=_grid(0.0, 1))
    dx: torch.Tensor = field(default_factory=_grid(2.0, 20))
    dy: torch.Tensor = field(default_factory=_grid(2.0, 20))
    dyaw: torch.Tensor = field(default_factory=_grid(3.14, 20))

    episode_len: int = 91
    init_steps: int = 0
    init_mode: str = "all_non_trivial"
    remove_non_vehicles: bool = True
    max_num_agents_in_scene: int = 64
    agent_size_scale: float = 0.7
    collision_behavior: str = "remove"
    dist_to_goal_threshold: float = 2.0

    reward_type: str = "sparse_on_goal_achieved"
    condition_mode: str = "random"
    collision_weight_lb: float = -1.0
    collision_weight_ub: float = 0.0
    goal_achieved_weight_lb: float = 1.0
    goal_achieved_weight_ub: float = 2.0
    off_road_weight_lb: float = -1.0
    off_road_weight_ub: float = 0.0

    # Only these values are offered.
    lidar_obs: bool = False
    bev_obs: bool = False
    use_vbd: bool = False
    road_obs_algorithm: str = "linear"

    # These change nothing in GPUDrive's env either, given the four above. Scripts pass them on.
    max_controlled_agents: int = 64
    num_worlds: int = 1
    collision_weight: float = 0.0
    goal_achieved_weight: float = 1.0
    off_road_weight: float = 0.0
    disable_classic_obs: bool = False
    num_lidar_samples: int = 50
    max_num_rg_points: int = 10_000
    vbd_model_path: str | None = None
    vbd_trajectory_weight: float = 0.01
    vbd_in_obs: bool = False
    x: torch.Tensor = field(default_factory=_grid(100.0, 10))
    y: torch.Tensor = field(default_factory=_grid(100.0, 10))
    yaw: torch.Tensor = field(default_factory=_grid(3.14, 10))
    vx: torch.Tensor = field(default_factory=_grid(10.0, 10))
    vy: torch.Tensor = field(default_factory=_grid(10.0, 10))


class RenderMode(enum.Enum):
    MATPLOTLIB = "matplotlib"
    MADRONA_RGB = "madrona_rgb"
    MADRONA_DEPTH = "madrona_depth"


@dataclass
class RenderConfig:
    """Of GPUDrive's fields, `render_3d` and the two that start with `draw` change a picture."""

    render_mode: RenderMode = RenderMode.MATPLOTLIB
    view_option: enum.Enum | None = None
    resolution: tuple[int, int] = (1024, 1024)
    draw_expert_trajectories: bool = False
    draw_only_controllable_veh: bool = False
    obj_idx_font_size: int = 9
    render_3d: bool = False
    vehicle_height: float = 0.06


_THEIR_NAMES = {
    "radius": "obs_radius",
    "road_thinning": "polyline_reduction_threshold",
    "road_slots": "roadgraph_top_k",
    "max_objects": "max_num_agents_in_scene",
    "collision_scale": "agent_size_scale",
    "on_infraction": "collision_behavior",
    "goal_radius": "dist_to_goal_threshold",
    "init_steps": "init_steps",
}


def native_options(config: EnvConfig) -> dict[str, Any]:
    """Return the options for all that a config says, but for its actions and rewards."""
    for (name, value), remedy in SETTINGS.items():
        if getattr(config, name) == value:
            raise not_offered(f"{name}={value!r}", remedy)
    pick("road_obs_algorithm", config.road_obs_algorithm, {"linear": None})
    check_whole("max_num_agents_in_scene", config.max_num_agents_in_scene, least=1)
    check_whole("init_steps", config.init_steps, least=0)
    check_whole("episode_len", config.episode_len, least=config.init_steps + 1)
    if not (config.ego_state or config.partner_obs or config.road_map_obs):
        raise InputError("ego_state, partner_obs and road_map_obs are all off: nothing is observed")
    kinds = "vehicles" if config.remove_non_vehicles else "all"
    modes = {
        "all_non_trivial": kinds,
        "all_valid": kinds,
        "womd_tracks_to_predict": "tracks_to_predict",
    }
    options = {
        "preset": "gpudrive",
        "controlled": pick("init_mode", config.init_mode, modes),
        "episode_length": config.episode_len - config.init_steps,
        "partner_slots": config.max_num_agents_in_scene - 1,
        **{ours: getattr(config, theirs) for ours, theirs in _THEIR_NAMES.items()},
    }
    derived = {"partner_slots": "max_num_agents_in_scene - 1", "episode_length": "episode_len"}
    return checked(options, _THEIR_NAMES | derived)
