"""The functions that most programs start from."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import gymnasium
from gymnasium.vector import VectorEnv

from worldbatch.core import registry
from worldbatch.core.env import BatchEnv
from worldbatch.learn.config import as_layer, merge_layers
from worldbatch.runtime.memory import MemoryPlan
from worldbatch.util.errors import InputError, require
from worldbatch.util.files import expanded

if TYPE_CHECKING:
    from torch import nn

    from worldbatch.adapters.weights import PeerPolicy
    from worldbatch.learn.policy import Policy
    from worldbatch.learn.ppo import ExtraLoss


def register(
    name: str, env: type[BatchEnv] | str, training: Mapping[str, Any] | str | None = None
) -> None:
    """Make a task known to `make` and, as `worldbatch/Name-v0`, to Gymnasium.

    A name with a version of its own, such as `Ant-v5`, stays as it is there.
    """
    registry.add(name, env, training)
    versioned = name if registry.VERSION.search(name) else f"{name.capitalize()}-v0"
    identifier = f"worldbatch/{versioned}"
    gymnasium.registry.pop(identifier, None)
    one_row = f"worldbatch.adapters.gymnasium:make_{name}"
    gymnasium.register(identifier, entry_point=one_row, vector_entry_point=env)


register("drive", "worldbatch.drive.env:DriveEnv", "worldbatch.drive.training:TRAINING")
register(
    "selfplay",
    "worldbatch.drive.selfplay.env:SelfPlayEnv",
    "worldbatch.drive.selfplay.training:TRAINING",
)
register("legged", "worldbatch.rigid.legged.env:LeggedEnv")
register("pack", "worldbatch.pack.env:PackEnv")
register("pack_continuous", "worldbatch.pack.continuous.env:ContinuousEnv")

_SUITE = {
    "pose": ["pose"],
    "reach": ["reach"],
    "pick": ["pick"],
    "track": ["track"],
    "gym_ant": ["Ant-v5"],
    "gym_arms": ["Pusher-v5", "Reacher-v5"],
    "gym_humanoid": ["Humanoid-v5", "HumanoidStandup-v5"],
    "gym_pendulums": ["InvertedPendulum-v5", "InvertedDoublePendulum-v5"],
    "gym_planar": ["HalfCheetah-v5", "Hopper-v5", "Swimmer-v5", "Walker2d-v5"],
}
for _module, _names in _SUITE.items():
    for _name in _names:
        _class = _name[0].upper() + registry.VERSION.sub("", _name[1:])
        register(_name, f"worldbatch.rigid.suite.{_module}:{_class}")


def make(task: str, **options: Any) -> BatchEnv:
    """Return a batch of worlds as a Gymnasium `VectorEnv`."""
    return registry.task(task).env(**options)


def plan(task: str, *, train: bool = False, **options: Any) -> MemoryPlan:
    """Return the memory that `make`, or a whole run of `train`, would take. Allocate no world."""
    found = registry.task(task)
    if not train:
        return found.env.plan(**options)
    asked = as_layer(options, found.env.options_type)
    _, options = merge_layers(found.training, asked)
    defaults = found.training_for(found.env.options_type.parse(options))
    config, options = merge_layers(defaults, asked)
    from worldbatch.learn import memory

    return memory.plan(found.env, config.env_options(options), config)


def train(
    env: VectorEnv[Any, Any, Any] | str,
    out: str | os.PathLike[str],
    *,
    config: str | os.PathLike[str] | None = None,
    resume: bool | Literal["auto"] = False,
    init_from: str | os.PathLike[str] | None = None,
    network: "nn.Module | None" = None,
    extra_loss: "ExtraLoss | None" = None,
    callback: Callable[[Mapping[str, float]], object] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> "Policy":
    """Train a policy with PPO, and return it.

    Args:
        env: Any Gymnasium `VectorEnv`, or a task's name, which brings its tuned env options too.
        out: The folder for checkpoints and logs.
        config: A TOML file of settings.
        resume: Resume the run in `out`. With "auto", start one if there is none.
        init_from: Fine-tune this checkpoint, or with "shipped" the task's own policy.
        network: A module that maps normalised rows to `(logits or means, values)`.
        extra_loss: Maps a `learn.ppo.Minibatch` to a number that is added to the loss.
        callback: Gets each record of the log. By returning False it ends the run.
        quiet: Show no progress.
        **settings: Fields of `TrainConfig` and, with a task's name, options of its env.
    """
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"out must be the path of a folder, not {out!r}")
    from worldbatch.learn import trainer
    from worldbatch.learn.train_args import TrainArgs

    args = TrainArgs(
        env=env,
        out=expanded(out),
        settings=settings,
        config=config,
        resume=resume,
        init_from=init_from,
        network=network,
        extra_loss=extra_loss,
        callback=callback,
        quiet=quiet,
    )
    return trainer.train(args)


def load_policy(
    source: str | os.PathLike[str],
    *,
    deterministic: bool = False,
    network: "nn.Module | None" = None,
) -> "Policy | PeerPolicy":
    """Return the policy of a checkpoint, of a run's last one, or one that is shipped, by its task.

    It may also be a file of weights from GPUDrive or PufferDrive, whose preset it then brings.
    A policy that was trained with a module of your own needs a `network` like it, to load into.
    """
    from worldbatch.learn import checkpoint, policy

    path = expanded(source) if isinstance(source, str | os.PathLike) else Path()
    is_ours = path.name in (checkpoint.SETTINGS, checkpoint.POLICY, checkpoint.TRAINER)
    if path.is_file() and not is_ours and source not in registry.names():
        require("torch", "train")
        from worldbatch.adapters.weights import PeerPolicy, read_network

        if network is not None:
            raise InputError(f"network= loads a worldbatch checkpoint, and {path} is none")
        return PeerPolicy(read_network(path), path, deterministic=deterministic)
    return policy.load_policy(source, deterministic=deterministic, network=network)


registry.load_policy = load_policy
