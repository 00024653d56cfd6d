"""PufferDrive's environment."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, MultiDiscrete, Space
from numpy.typing import NDArray

from worldbatch.adapters.peers import (
    by_scene,
    checked,
    first_for_policy,
    logged,
    not_offered,
    pick,
    weight,
)
from worldbatch.adapters.pufferdrive.maps import Maps
from worldbatch.core.spaces import batched
from worldbatch.drive import Agents, DriveEnv
from worldbatch.drive.scene import TIME_STEP
from worldbatch.util.checks import check_whole
from worldbatch.util.errors import InputError
from worldbatch.view import frames

_NATIVE = 'worldbatch.make("drive", preset="pufferdrive")'
_RESPONSES = dict(enumerate(("ignore", "stop", "remove")))
_GOAL_RESPONSES = dict(enumerate(("ghost", "renew", "finish")))
_CONTROLLED = {
    "control_vehicles": "vehicles",
    "control_agents": "all",
    "control_tracks_to_predict": "tracks_to_predict",
    "control_wosac": "tracks_to_predict",
    "control_sdc_only": "sdc",
}
_THEIR_NAMES = {"num_envs": "num_agents", "episode_length": "scenario_length"}
_INIT_MODES = {"create_all_valid": False, "create_only_controlled": True}
_REMEDIES = {
    "dt": f"a step is always {TIME_STEP} s, so repeat an action for a longer one",
    "dynamics_model": f'give dynamics="jerk" to {_NATIVE}',
    "reward_ade": f'give rewards={{"off_log": weight}} to {_NATIVE}',
    "goal_speed": f"give a reward stage of your own to {_NATIVE}",
    "goal_target_distance": "goal_behavior=1 sets goals 40 to 80 m ahead",
    "termination_mode": f"{_NATIVE} restarts a world once none of its rows is live",
}
Array = NDArray[Any]
Log = dict[str, float]


class Drive:
    """Agents on one axis, in buffers that every step overwrites.

    The arguments are PufferDrive's, and the rewards default to those of its `drive.ini`. The last
    step of `scenario_length` ignores its actions, restarts every world and sets `truncations`.
    Every `resample_frequency` steps maps are drawn anew, which sets `terminals`.

    Attributes:
        native: The env underneath, which is replaced with the maps.
        map_ids: The map of each world, by its place in `map_dir`.
        agent_offsets: World w has the agents from `agent_offsets[w]` to `agent_offsets[w + 1]`.
    """

    emulated = done = False

    def __init__(
        self,
        render_mode: object = None,
        report_interval: int = 1,
        width: int = 1280,
        height: int = 1024,
        human_agent_idx: int = 0,
        reward_vehicle_collision: float = -0.5,
        reward_offroad_collision: float = -0.2,
        reward_goal: float = 1.0,
        reward_goal_post_respawn: float = 0.25,
        reward_ade: float = 0.0,
        goal_behavior: int = 0,
        goal_radius: float = 2.0,
        collision_behavior: int = 0,
        offroad_behavior: int = 0,
        dt: float = TIME_STEP,
        scenario_length: int | None = None,
        resample_frequency: int = 91,
        num_maps: int = 100,
        num_agents: int = 512,
        action_type: str = "discrete",
        dynamics_model: str = "classic",
        max_controlled_agents: int = -1,
        buf: Mapping[str, Array] | None = None,
        seed: int = 1,
        init_steps: int = 0,
        init_mode: str = "create_all_valid",
        control_mode: str = "control_vehicles",
        *,
        map_dir: str | os.PathLike[str] = "resources/drive/binaries",
        episode_length: int | None = None,
        **others: object,
    ) -> None:
        fixed = {"dt": (dt, TIME_STEP), "dynamics_model": (dynamics_model, "classic")}
        fixed |= {"reward_ade": (reward_ade, 0)}
        refused = {name: given for name, (given, only) in fixed.items() if given != only}
        for name, given in (refused | others).items():
            raise not_offered(
                f"{name}={given!r}", _REMEDIES.get(name, f"see the options of {_NATIVE}")
            )
        lengths = (each for each in (scenario_length, episode_length, 91) if each is not None)
        self.scenario_length = next(lengths)
        self.init_steps = init_steps
        check_whole("init_steps", init_steps, least=0)
        check_whole("scenario_length", self.scenario_length, least=init_steps + 2)
        check_whole("report_interval", report_interval, least=1)
        check_whole("resample_frequency", resample_frequency, least=0)
        check_whole("max_controlled_agents", max_controlled_agents, least=-1)
        check_whole("seed", seed, least=0)
        check_whole("human_agent_idx", human_agent_idx, least=0)
        options = {
            "preset": "pufferdrive",
            "num_envs": num_agents,
            "episode_length": self.scenario_length - init_steps - 1,
            "init_steps": init_steps,
            "controlled": pick("control_mode", control_mode, _CONTROLLED),
            "action_type": action_type,
            "goal_radius": goal_radius,
            "on_goal": pick("goal_behavior", goal_behavior, _GOAL_RESPONSES),
            "on_collision": pick("collision_behavior", collision_behavior, _RESPONSES),
            "on_off_road": pick("offroad_behavior", offroad_behavior, _RESPONSES),
            "rewards": {
                "goal": weight("reward_goal", reward_goal),
                "goal_after_respawn": weight("reward_goal_post_respawn", reward_goal_post_respawn),
                "collision": weight("reward_vehicle_collision", reward_vehicle_collision),
                "off_road": weight("reward_offroad_collision", reward_offroad_collision),
            },
            "shard": (0, 1),
            "autoreset_mode": "disabled",
            "copy": False,
        }
        self._options = checked(options, _THEIR_NAMES)
        check_whole("num_agents", num_agents, least=1)
        if human_agent_idx >= num_agents:
            raise InputError(f"human_agent_idx={human_agent_idx}: there are {num_agents} agents")
        self._maps = Maps(map_dir, num_maps, pick("init_mode", init_mode, _INIT_MODES), options)
        self._most = max_controlled_agents if max_controlled_agents > 0 else None
        self._stream = np.random.default_rng(seed)
        self._size = (width, height)
        self.num_agents = self.agent_per_batch = num_agents
        self.num_maps = num_maps
        self.render_mode = render_mode
        self.human_agent_idx = human_agent_idx
        self.report_interval = report_interval
        self.resample_frequency = resample_frequency

        self._drawn: list[int] = []
        self._draw_maps()
        self.num_obs = self.native.layout.width
        self.agent_ids = np.arange(num_agents)
        self.single_observation_space = Box(-1, 1, (self.num_obs,), np.float32)
        self.single_action_space: Space[Any] = self.native.single_action_space
        if action_type == "discrete":
            self.single_action_space = MultiDiscrete([vars(self.single_action_space)["n"]])
        self.observation_space = batched(self.single_observation_space, num_agents)
        self.action_space = batched(self.single_action_space, num_agents)
        self.action_space.seed(seed)
        self._take_buffers(buf or {}, np.int32 if action_type == "discrete" else np.float32)
        self._reports: list[Log] = []
        self.reset(seed)

    @property
    def driver_env(self) -> Self:
        return self

    def reset(self, seed: int | None = 0) -> tuple[Array, list[Log]]:
        self._restart(seed)
        self.tick = 0
        self.rewards[:] = 0
        self.terminals[:] = False
        self.truncations[:] = False
        return self.observations, []

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, list[Log]]:
        """Return observations, rewards, terminals, truncations, and a log if episodes ended."""
        is_over = self._episode_log.steps == self.native.options.episode_length
        if is_over:
            self._reports.append(self._episode_log.log())
            self._restart(None)
            self.rewards[:] = 0
            self.terminals[:] = False
        else:
            obs, reward, terminated, _, info = self.native.step(self._native_actions(actions))
            self.observations[:] = obs
            self.rewards[:] = reward
            self.terminals[:] = terminated
            self.masks[:] = self._live
            self._live &= ~terminated
            self._episode_log.add(reward, info, self.masks)
        self.truncations[:] = is_over
        self.tick += 1
        logs = []
        if self._reports and self.tick % self.report_interval == 0:
            logs = [pooled(self._reports)]
            self._reports = []
        if self.tick == self.resample_frequency:
            self.resample_maps()
        return self.observations, self.rewards, self.terminals, self.truncations, logs

    def resample_maps(self) -> None:
        self._draw_maps()
        self._restart(int(self._stream.integers(2**32)))
        self.tick = 0
        self.terminals[:] = True

    def async_reset(self, seed: int | None = None) -> None:
        self.infos = self.reset(seed)[1]

    def send(self, actions: Any) -> None:
        self.infos = self.step(actions)[-1]

    def recv(self) -> tuple[Array, Array, Array, Array, list[Log], Array, Array]:
        results = self.observations, self.rewards, self.terminals, self.truncations
        return *results, self.infos, self.agent_ids, self.masks

    def get_global_agent_state(self) -> dict[str, Array]:
        """Return each agent's pose in the dataset's frame, and its id."""
        cars = self._cars()
        poses = {
            name: getattr(cars, name).astype(np.float32) for name in ("x", "y", "z", "heading")
        }
        return poses | {"id": cars.id.astype(np.int32)}

    def get_ground_truth_trajectories(self) -> dict[str, Array]:
        """Return logs `[agents, 1, entries]` from `init_steps` on, and ids `[agents, 1]`."""
        cars = self._cars()
        logs = []
        for number, index in zip(cars.scene, cars.index, strict=True):
            scene = self.native.scenes[number]
            z = np.zeros(scene.valid.shape) if scene.z is None else scene.z
            own = [*scene.position[index].T, z[index], scene.heading[index], scene.valid[index]]
            logs.append(logged(np.array(own), self.init_steps, self.scenario_length))
        x, y, z, heading, valid = np.array(logs, np.float32).swapaxes(0, 1)[:, :, None]
        numbers = {"valid": valid, "id": cars.id, "scenario_id": np.array(self.map_ids)[cars.world]}
        return {"x": x, "y": y, "z": z, "heading": heading} | {
            name: values.astype(np.int32).reshape(len(cars), 1, *values.shape[2:])
            for name, values in numbers.items()
        }

    def render(self) -> frames.Frame:
        """Return a picture of the world of `human_agent_idx`. No window opens."""
        return frames.draw(self.native.render().picture(self.human_agent_idx), self._size)

    def close(self) -> None:
        self.native.close()

    def _draw_maps(self) -> None:
        """Fill the agents with maps in a random order. None repeats until all are in use."""
        scenes = {}
        drivers = {}
        agents = 0
        for number, scene, controlled in self._maps.usable(self._stream.permutation(self.num_maps)):
            scenes[number] = scene
            drivers[scene] = first_for_policy(scene, controlled, self._most)
            agents += len(controlled[: self._most])
            if agents >= self.num_agents:
                break
        if not scenes:
            raise InputError(
                f"map_dir: none of its first {self.num_maps} maps has an agent to control"
            )
        all_fit = agents <= self.num_agents and scenes.keys() == set(self._drawn)
        if all_fit or list(scenes) == self._drawn:
            return
        native = DriveEnv(**self._options, scenes=list(scenes.values()), drivers=by_scene(drivers))
        if self._drawn:
            self.close()
        self.native: DriveEnv = native
        self._drawn = list(scenes)
        self.num_envs = native.num_worlds
        self._maps.keep(scenes)
        self.map_ids = np.resize(self._drawn, self.num_envs).tolist()
        self.agent_offsets = [0, *np.bincount(native.row_worlds).cumsum().tolist()]

    def _take_buffers(self, given: Mapping[str, Array], action_type: type) -> None:
        def buffer(name: str, kind: type, *shape: int) -> Array:
            array = given[name] if name in given else np.zeros((self.num_agents, *shape), kind)
            if array.shape != (wanted := (self.num_agents, *shape)):
                raise InputError(f"buf[{name!r}] has the shape {array.shape}, not {wanted}")
            return array

        self.observations = buffer("observations", np.float32, self.num_obs)
        self.actions = buffer("actions", action_type, *self.single_action_space.shape or ())
        self.rewards = buffer("rewards", np.float32)
        self.masks = buffer("masks", bool)
        self.terminals = buffer("terminals", bool)
        self.truncations = buffer("truncations", bool)

    def _restart(self, seed: int | None) -> None:
        self.observations[:] = self.native.reset(seed=seed)[0]
        self.masks[:] = True
        self._live = np.ones(self.num_agents, bool)
        self._episode_log = EpisodeLog(self.num_agents)

    def _native_actions(self, given: Any) -> Array:
        actions: Array = np.asarray(given)
        if isinstance(self.single_action_space, Box):
            return actions.clip(-1, 1)
        if actions.dtype.kind == "f" and (actions % 1 == 0).all():
            actions = actions.astype(np.int64)
        return actions[:, 0] if actions.shape[1:] == (1,) else actions

    def _cars(self) -> Agents:
        agents = self.native.agents()
        cars = agents[agents.row >= 0]
        return cars[np.argsort(cars.row)]


class EpisodeLog:
    """What has happened to each agent since the worlds started."""

    def __init__(self, agents: int) -> None:
        self.steps = 0
        self._returns, self._lengths, self._collisions, self._off_road = np.zeros((4, agents))
        self._arrived, self._erred_first = np.zeros((2, agents), bool)

    def add(self, reward: Array, info: Mapping[str, Array], acted: Array) -> None:
        self.steps += 1
        self._returns += reward
        self._lengths += acted
        self._collisions += info["collided"]
        self._off_road += info["off_road"]
        self._erred_first |= (info["collided"] | info["off_road"]) & ~self._arrived
        self._arrived |= info["reached_goal"]

    def log(self) -> Log:
        each: dict[str, Array] = {
            "score": self._arrived & ~self._erred_first,
            "completion_rate": self._arrived,
            "dnf_rate": ~self._arrived & ~self._erred_first,
            "collision_rate": self._collisions > 0,
            "offroad_rate": self._off_road > 0,
            "avg_collisions_per_agent": self._collisions,
            "avg_offroad_per_agent": self._off_road,
            "episode_return": self._returns,
            "episode_length": self._lengths,
        }
        means = {name: float(values.mean()) for name, values in each.items()}
        return means | {"n": float(len(self._returns))}


def pooled(logs: Sequence[Log]) -> Log:
    sums = {name: sum(log[name] for log in logs) for name in logs[0]}
    return {name: total / len(logs) for name, total in sums.items()} | {"n": sums["n"]}
