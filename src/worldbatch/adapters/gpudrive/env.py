"""GPUDrive's torch environment."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from worldbatch.adapters.gpudrive.absent import ATTRIBUTES
from worldbatch.adapters.gpudrive.actions import Actions
from worldbatch.adapters.gpudrive.config import EnvConfig, RenderConfig, native_options
from worldbatch.adapters.gpudrive.dataset import SceneDataLoader
from worldbatch.adapters.gpudrive.observations import assemble, draw_weights
from worldbatch.adapters.gpudrive.padded import PaddedBatch, read_scenes
from worldbatch.adapters.gpudrive.visualizer import Visualizer
from worldbatch.adapters.peers import not_offered, pick, weight, without
from worldbatch.drive import DriveEnv, Scene
from worldbatch.util.checks import check_whole
from worldbatch.util.errors import Error, InputError

_EVENTS = "collided", "reached_goal", "off_road"  # in the order of their weights
_GOAL = _EVENTS.index("reached_goal")
_REWARD_TYPES = (
    "sparse_on_goal_achieved",
    "weighted_combination",
    "distance_to_logs",
    "reward_conditioned",
)


@dataclass(frozen=True)
class Info:
    """Flags `[worlds, slots]`. What ended an agent's episode stays set until its world is reset."""

    collided: Tensor
    goal_achieved: Tensor
    off_road: Tensor

    @property
    def shape(self) -> torch.Size:
        return self.off_road.shape


class GPUDriveTorchEnv:
    """Worlds of `max_agent_count` slots each, which never reset by themselves.

    A slot that is not controlled counts as done, and has zeros for its observation, reward and
    flags. Positions are measured from the mean of a scene's points.

    Attributes:
        world_time_steps: The entry of its log that each world has reached.
    """

    def __init__(
        self,
        config: EnvConfig,
        data_loader: SceneDataLoader,
        max_cont_agents: int,
        device: str | torch.device = "cuda",
        action_type: str = "discrete",
        render_config: RenderConfig | None = None,
        backend: str = "torch",
    ) -> None:
        if backend != "torch":
            raise not_offered(f"backend={backend!r}", "jax.dlpack.from_dlpack takes these tensors")
        if max_cont_agents == 0:
            raise not_offered(
                "max_cont_agents=0", 'worldbatch.make("drive", dynamics="log") replays everyone'
            )
        check_whole("max_cont_agents", max_cont_agents, least=1)
        pick("device", str(device).partition(":")[0], dict.fromkeys(("cpu", "cuda")))
        self._actions = Actions(config)
        self._options = native_options(config) | self._actions.options
        pick("reward_type", config.reward_type, dict.fromkeys(_REWARD_TYPES))
        self.config = config
        self.data_loader = data_loader
        self.max_cont_agents = max_cont_agents
        self.device = device
        self.backend = backend
        self.num_worlds = data_loader.batch_size
        self.episode_len = config.episode_len
        self.max_agent_count = self.max_num_agents_in_scene = config.max_num_agents_in_scene
        self.init_steps = config.init_steps
        self.render_config = render_config or RenderConfig()
        self.action_space = self.single_action_space = self._actions.space(action_type)
        self.action_key_to_values = dict(enumerate(self._actions.table.tolist()))
        self.values_to_action_key = {
            tuple(round(value, 5) for value in values): key
            for key, values in self.action_key_to_values.items()
        }

        self.vis = Visualizer(self.render_config)
        self.reward_weights_tensor: Tensor | None = None
        self._open: PaddedBatch | None = None
        self._expert: Tensor | None = None
        self.data_iterator = iter(data_loader)
        self.swap_data_batch()
        self.action_keys_tensor = self._actions.table.to(device)
        if config.reward_type == "reward_conditioned":
            # A fixed or preset mode gets its agent_type only with the first reset.
            weights = draw_weights(config, self._batch.rows.shape, "random", None)
            self.reward_weights_tensor = weights.to(device)
        width = self.get_obs(self.cont_agent_mask).shape[-1]
        self.observation_space = self.single_observation_space = Box(-1, 1, (width,), np.float32)

    @property
    def native(self) -> DriveEnv:
        """The env underneath. Its rows are the slots of `cont_agent_mask`, in order."""
        return self._batch.env

    def reset(
        self,
        mask: Tensor | None = None,
        env_idx_list: Sequence[int] | Tensor | None = None,
        condition_mode: str | None = None,
        agent_type: str | Tensor | None = None,
    ) -> Tensor:
        """Restart the worlds that are listed, or all, and return `get_obs(mask)`."""
        worlds = self._chosen_worlds(env_idx_list)
        mask = self._checked_mask(mask)
        if (weights := self.reward_weights_tensor) is not None:
            mode = condition_mode or self.config.condition_mode
            drawn = draw_weights(self.config, weights[worlds].shape[:2], mode, agent_type)
            weights[worlds] = drawn.to(self.device)
        self._restart(worlds)
        return self.get_obs(mask)

    def step_dynamics(self, actions: Any) -> None:
        """Take a step with indices `[worlds, slots]` or with values `[worlds, slots, 3]`.

        With None the last actions are repeated.
        """
        batch = self._batch
        if actions is not None:
            given = self._per_slot("actions", actions)[batch.controlled]
            self._action = self._actions.to_native(self._actions.values(given), batch.row_centres)
        self._step(self._action)

    def get_obs(self, mask: Tensor | None = None) -> Tensor:
        """Return `[worlds, slots, width]`, or `[agents, width]` for the slots of a mask."""
        batch = self._batch
        weights = self.reward_weights_tensor
        own_weights = None if weights is None else weights[batch.controlled]
        obs = assemble(self._obs, batch.env.layout, self.config, own_weights)
        return batch.padded(obs, self._checked_mask(mask))

    def get_dones(self) -> Tensor:
        return 1 - self._batch.padded(self._active.float())

    def get_infos(self) -> Info:
        return Info(*self._batch.padded(self._flags.int()).unbind(-1))

    def get_rewards(
        self,
        collision_weight: float = -0.5,
        goal_achieved_weight: float = 1.0,
        off_road_weight: float = -0.5,
        world_time_steps: Any = None,
        log_distance_weight: float = 0.01,
    ) -> Tensor:
        """Return the last step's rewards. Those that weigh the flags repeat while these are set."""
        batch = self._batch
        if self.config.reward_type == "sparse_on_goal_achieved":
            return batch.padded(self._arrived.float())
        flags = batch.padded(self._flags.float())
        weights = self.reward_weights_tensor
        if weights is None:
            collision = weight("collision_weight", collision_weight)
            goal = weight("goal_achieved_weight", goal_achieved_weight)
            weights = flags.new_tensor(
                [collision, goal, weight("off_road_weight", off_road_weight)]
            )
        rewards = (flags * weights).sum(-1)
        if self.config.reward_type == "distance_to_logs":
            closeness = batch.padded(self._closeness(world_time_steps))
            rewards += weight("log_distance_weight", log_distance_weight) * closeness
        return rewards

    def get_controlled_agents_mask(self) -> Tensor:
        return self._batch.controlled.clone()

    def get_expert_actions(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return actions, positions, velocities and headings, each `[worlds, slots, entries, n]`.

        The actions are those of the controlled agents, and replay their logs from a reset.
        """
        if self._expert is None:
            self._expert = self._follow_logs()
        position, velocity, heading = torch.split(self._batch.logs.clone(), [2, 2, 1], dim=-1)
        return self._batch.padded(self._expert), position, velocity, heading

    def advance_sim_with_log_playback(self, init_steps: int = 0) -> None:
        """Let every controlled agent follow its log for this many steps."""
        check_whole("init_steps", init_steps, least=0)
        if init_steps >= self.episode_len:
            raise InputError(f"init_steps={init_steps}: an episode has {self.episode_len} steps")
        for _ in range(init_steps):
            self._step(self.native.expert_actions()[0])

    def swap_data_batch(self, data_batch: Sequence[str | os.PathLike[str]] | None = None) -> None:
        """Start afresh on these files, one for each world, or on the loader's next batch."""
        paths = next(self.data_iterator) if data_batch is None else data_batch
        if isinstance(paths, str | os.PathLike) or len(paths) != self.num_worlds:
            raise InputError(
                f"data_batch={paths!r:.80}: expected a list of {self.num_worlds} files, "
                "one for each world"
            )
        self._show(read_scenes(paths))
        self.data_batch = list(paths)

    def remove_agents_by_id(
        self, perc_to_rmv_per_scene: float, remove_controlled_agents: bool = True
    ) -> None:
        """Take a random share of each world's agents out, at least one, and start afresh."""
        if not 0 <= perc_to_rmv_per_scene <= 1:
            raise InputError(f"perc_to_rmv_per_scene={perc_to_rmv_per_scene}: expected 0 to 1")
        batch = self._batch
        scenes = []
        for scene, objects, mask in zip(batch.scenes, batch.objects, batch.controlled, strict=True):
            pool = objects[mask[: len(objects)].cpu().numpy() == bool(remove_controlled_agents)]
            count = max(math.floor(perc_to_rmv_per_scene * len(pool)), 1)
            scenes.append(without(scene, pool[torch.randperm(len(pool))[:count].numpy()]))
        self._show(scenes)

    def get_env_filenames(self) -> dict[int, str]:
        return {world: Path(path).name for world, path in enumerate(self.data_batch)}

    def get_scenario_ids(self) -> dict[int, str]:
        return {world: scene.scenario_id for world, scene in enumerate(self._batch.scenes)}

    def close(self) -> None:
        if self._open is not None:
            self._open.env.close()
        self._open = self.vis.batch = None
        self._obs = torch.zeros(0)  # it is a view, which would keep the env's buffer

    def __getattr__(self, name: str) -> NoReturn:
        if name in ATTRIBUTES:
            raise not_offered(f"env.{name}", ATTRIBUTES[name])
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def _batch(self) -> PaddedBatch:
        if self._open is None:
            raise Error("the env is closed")
        return self._open

    def _show(self, scenes: list[Scene]) -> None:
        """Replace the batch. If the new one cannot be made, the old one goes on."""
        with_parked = self.config.init_mode == "all_valid"
        device = torch.device(self.device)
        batch = PaddedBatch(scenes, self._options, device, self.max_cont_agents, with_parked)
        self.close()
        self._open = self.vis.batch = batch
        self.cont_agent_mask = self.get_controlled_agents_mask()
        self.num_agents = self.num_valid_controlled_agents_across_worlds = batch.env.num_envs
        self.world_time_steps = torch.zeros(self.num_worlds, dtype=torch.int32, device=device)
        self._expert = None
        self._flags = batch.controlled.new_zeros(self.num_agents, len(_EVENTS))
        self._arrived = batch.controlled.new_zeros(self.num_agents)
        still = torch.zeros(self.num_agents, self._actions.width, device=device)
        self._action = self._actions.to_native(still, batch.row_centres)
        self._restart(self._chosen_worlds(None))

    def _restart(self, worlds: Tensor) -> None:
        batch = self._batch
        rows = worlds[batch.row_worlds]
        obs, info = batch.env.reset(options={"reset_mask": rows.cpu().numpy()})
        self._obs = batch.tensor(obs)
        self._active = batch.tensor(info["active"]).clone()
        self._flags[rows] = False
        self._arrived[rows] = False
        self.world_time_steps[worlds] = self.init_steps

    def _step(self, actions: Any) -> None:
        batch = self._batch
        obs, *_, info = batch.env.step(actions)
        self._obs = batch.tensor(obs)
        self._active = batch.tensor(info["active"]).clone()
        events = torch.stack([batch.tensor(info[name]) for name in _EVENTS], dim=1)
        self._arrived = events[:, _GOAL].clone()
        if self._options["on_infraction"] == "ignore":
            events[:, _GOAL] |= self._flags[:, _GOAL]
        else:
            events |= self._flags
        self._flags = events
        self.world_time_steps.add_(1).clamp_(max=self.episode_len)

    def _follow_logs(self) -> Tensor:
        """Record the expert in worlds of its own, where neither a goal nor a crash stops it."""
        batch = self._batch
        record = torch.zeros(self.num_agents, self.episode_len, self._actions.width)
        record = record.to(self.device)
        with DriveEnv(**batch.options | {"on_infraction": "ignore", "on_goal": "ignore"}) as env:
            env.reset(seed=0)
            for entry in range(self.init_steps, self.episode_len):
                wanted = batch.tensor(env.expert_actions()[0])
                record[:, entry] = self._actions.from_expert(wanted, batch.row_centres)
                env.step(self._actions.to_native(record[:, entry], batch.row_centres))
        return record

    def _closeness(self, world_time_steps: Any) -> Tensor:
        """Return exp(-metres) from each row's car to its log, or 0 where either is missing."""
        batch = self._batch
        entries = self.world_time_steps if world_time_steps is None else world_time_steps
        entries = torch.as_tensor(entries, device=self.device).long()
        if entries.shape != (self.num_worlds,):
            raise InputError(f"world_time_steps must hold one step for each of {self.num_worlds}")
        worlds, slots = batch.controlled.nonzero().T
        logged = batch.logs[worlds, slots, entries.clamp(0, self.episode_len - 1)[worlds], :2]
        return (logged - batch.positions()).square().sum(dim=1).sqrt().neg().exp().nan_to_num()

    def _chosen_worlds(self, indices: Sequence[int] | Tensor | None) -> Tensor:
        chosen = self._batch.controlled.new_full((self.num_worlds,), indices is None)
        for index in () if indices is None else torch.as_tensor(indices).flatten().tolist():
            if not isinstance(index, int) or not 0 <= index < self.num_worlds:
                raise InputError(f"env_idx_list holds {index}; there are {self.num_worlds} worlds")
            chosen[index] = True
        return chosen

    def _checked_mask(self, mask: Tensor | None) -> Tensor | None:
        if mask is None:
            return None
        mask = self._per_slot("mask", mask)
        if mask.dim() != 2 or mask.dtype != torch.bool:
            raise InputError(f"mask is {mask.dtype} {tuple(mask.shape)}; expected a bool a slot")
        return mask

    def _per_slot(self, name: str, given: Any) -> Tensor:
        try:
            values = torch.as_tensor(given, device=self.device).detach()
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} must be a tensor: {error}") from None
        if values.shape[:2] != self._batch.rows.shape:
            raise InputError(
                f"the shape of {name} is {tuple(values.shape)}; it must start with "
                f"{self.num_worlds} worlds and {self.max_agent_count} slots"
            )
        return values
