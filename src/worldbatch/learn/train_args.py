"""The arguments of `worldbatch.train`, and the config that follows from them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from worldbatch.core import registry
from worldbatch.core.env import BatchEnv
from worldbatch.learn import checkpoint
from worldbatch.learn.checkpoint import Checkpoint
from worldbatch.learn.compatibility import options_for
from worldbatch.learn.config import (
    NETWORK_SETTINGS,
    SHARED_WITH_ENV,
    TRAIN_SETTINGS,
    TrainConfig,
    as_layer,
    merge_layers,
    read_config,
)
from worldbatch.learn.ppo import ExtraLoss
from worldbatch.learn.vec_env import Env
from worldbatch.util.errors import InputError

if TYPE_CHECKING:
    from torch import nn

Callback: TypeAlias = Callable[[Mapping[str, float]], object]


@dataclass(frozen=True, kw_only=True)
class TrainArgs:
    env: Env | str
    out: Path
    settings: Mapping[str, Any]
    config: str | os.PathLike[str] | None
    resume: bool | Literal["auto"]
    init_from: str | os.PathLike[str] | None
    network: "nn.Module | None"
    extra_loss: ExtraLoss | None
    callback: Callback | None
    quiet: bool

    def __post_init__(self) -> None:
        for name, function in ("extra_loss", self.extra_loss), ("callback", self.callback):
            if function is not None and not callable(function):
                raise InputError(f"{name} must be a function, not {function!r}")
        if not isinstance(self.config, str | os.PathLike | None):
            raise InputError(f"config must be the path of a TOML file, not {self.config!r:.80}")
        if self.resume not in (True, False, "auto"):
            raise InputError(f"resume={self.resume!r:.80}: choose from True, False and 'auto'")

    def resolve_resume(self) -> Self:
        """Turn `resume="auto"` into True if the folder holds a checkpoint, and else into False."""
        if self.resume != "auto":
            return self
        return replace(self, resume=checkpoint.latest(self.out) is not None)

    def open_checkpoint(self) -> Checkpoint | None:
        """Return the checkpoint to resume or to fine-tune, if any."""
        if self.resume and checkpoint.latest(self.out) is None:
            raise InputError(f"{self.out} holds no run to resume; --resume auto would start one")
        source = self.out if self.resume else self.init_from
        if source == "shipped":
            source = self._task_name()
        return None if source is None else Checkpoint.open(source)

    def resolve_config(self, start: Checkpoint | None) -> tuple[TrainConfig, dict[str, Any]]:
        """Return the config and the env's options.

        Arguments override the file, the file the checkpoint, and that the task's defaults. Those
        may depend on the env's options in turn.
        """
        if not isinstance(self.env, str):
            return self._resolved(self._defaults_of_env(), start)
        task = registry.task(self.env)
        _, options = self._resolved(task.training, start)
        defaults = task.training_for(task.env.options_type.parse(options), given=options)
        return self._resolved(defaults, start)

    def _resolved(
        self, defaults: Mapping[str, Any], start: Checkpoint | None
    ) -> tuple[TrainConfig, dict[str, Any]]:
        kind = registry.task(self.env).env.options_type if isinstance(self.env, str) else None
        file = {} if self.config is None else read_config(self.config, kind)
        asked = file, as_layer(self.settings, kind)
        inherited = self._inherited(start) if start else {}
        config, options = merge_layers(defaults, inherited, *asked)
        for name, before in inherited.items():
            if (now := getattr(config, name)) != before and name not in config.RESUMABLE:
                raise InputError(f"{name} was {before!r} in the checkpoint and cannot be {now!r}")
        if start and self.env == start.manifest.env.task:
            trained = start.manifest.env
            _, changes = merge_layers(*asked)
            if self.resume:
                options |= start.manifest.batch
                # Data that has moved keeps its limits.
                stored = trained.completed_options
                kept = trained.options_type.DATA & stored.keys()
                changes = {name: stored[name] for name in kept} | changes
            options |= options_for(trained, changes, needs_rewards=True)
        return config, config.env_options(options)

    def _task_name(self) -> str:
        if isinstance(self.env, str):
            return self.env
        base = getattr(self.env, "unwrapped", None)
        if isinstance(base, BatchEnv) and (task := registry.task_of(base)):
            return task.name
        raise InputError("init_from='shipped' needs the env of a registered task")

    def _inherited(self, start: Checkpoint) -> dict[str, Any]:
        names = TRAIN_SETTINGS if self.resume else NETWORK_SETTINGS
        return {name: value for name, value in start.config.as_dict().items() if name in names}

    def _defaults_of_env(self) -> Mapping[str, Any]:
        """Return the defaults of its task, with its own seed, device and threads."""
        base = getattr(self.env, "unwrapped", None)
        if not isinstance(base, BatchEnv):
            return {}
        task = registry.task_of(base)
        shared = {name: getattr(base.options, name) for name in SHARED_WITH_ENV}
        return {**(task.training_for(base.given_options) if task else {}), **shared}
