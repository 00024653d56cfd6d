"""What GPUDrive has and this interface lacks, each with what replaces it."""

from typing import NoReturn

from worldbatch.adapters.peers import not_offered

_NATIVE = 'worldbatch.make("drive", preset="gpudrive")'
_POSES = "env.native.agents() has every object's pose, size, goal and id"
_PARTS = "env.native.layout.split(obs) names the parts of an observation"
_LIDAR = f"give lidar_rays to {_NATIVE}"
_RASTER = f"give raster_size to {_NATIVE}"
_REACTIVE = f'for traffic that reacts, give traffic="idm" to {_NATIVE}'

NAMES = {
    "SceneConfig": "use SceneDataLoader",
    "SelectionDiscipline": "use SceneDataLoader",
    "GPUDriveJaxEnv": f"wrap {_NATIVE} in worldbatch.adapters.jax.JaxEnv",
    "PufferGPUDrive": f"train on {_NATIVE} with worldbatch.train",
    "SB3MultiAgentEnv": f"wrap {_NATIVE} in worldbatch.adapters.sb3.BatchVecEnv",
    "NeuralNet": "worldbatch.load_policy reads its .pt checkpoints",
    "multi_policy_rollout": "use `worldbatch eval drive --other-policy`",
    "GlobalEgoState": _POSES,
    "LocalEgoState": _PARTS,
    "PartnerObs": _PARTS,
    "LocalRoadGraphPoints": _PARTS,
    "GlobalRoadGraphPoints": "env.native.scenes[world].roads has the map",
    "LogTrajectory": "env.get_expert_actions() returns the logs",
    "Metadata": "env.native.scenes[world] has sdc, to_predict and of_interest",
    "LidarObs": _LIDAR,
    "BevObs": _RASTER,
}
ATTRIBUTES = {
    "sim": f"{_POSES}, and env.native.scenes the maps and logs",
    "step": f"call step_dynamics and then get_obs, or use the Gymnasium env {_NATIVE}",
    "render": "use env.vis.plot_simulator_state",
    "_get_ego_state": _PARTS,
    "_get_partner_obs": _PARTS,
    "_get_road_map_obs": _PARTS,
    "_get_lidar_obs": _LIDAR,
    "_get_bev_obs": _RASTER,
    "vbd_trajectories": _REACTIVE,
}
SETTINGS: dict[tuple[str, object], str] = {
    ("lidar_obs", True): _LIDAR,
    ("bev_obs", True): _RASTER,
    ("use_vbd", True): _REACTIVE,
    ("reward_type", "distance_to_vdb_trajs"): 'use "distance_to_logs"',
    ("init_mode", "all_objects"): 'use "all_valid" with remove_non_vehicles=False',
    ("road_obs_algorithm", "k_nearest_roadpoints"): (
        f'give encoding="plain" to {_NATIVE}, which observes the nearest lanes and edges'
    ),
}


class Absent:
    """Can be imported, so that a script which never uses the name still runs."""

    def __init__(self, name: str, remedy: str) -> None:
        self._name = name
        self._remedy = remedy

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise not_offered(self._name, self._remedy)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self()
