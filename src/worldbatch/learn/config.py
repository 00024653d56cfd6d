"""The trainer's hyperparameters, which double as flags and as the keys of a TOML file.

A layer is one source of them, such as a task's defaults or a file, as a dict. It holds the env's
options under "env".
"""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from msgspec import Meta

from worldbatch.core.options import Options
from worldbatch.util.errors import InputError, unknown
from worldbatch.util.files import expanded
from worldbatch.util.settings import (
    DeviceName,
    Positive,
    Probability,
    Seed,
    Settings,
    Threads,
    overridden,
)

Width: TypeAlias = Annotated[int, Meta(ge=1, le=8192)]
Layers: TypeAlias = Annotated[tuple[Width, ...], Meta(max_length=64)]
SomeLayers: TypeAlias = Annotated[tuple[Width, ...], Meta(min_length=1, max_length=64)]
Rate: TypeAlias = Annotated[float, Meta(gt=0, le=10)]
Weight: TypeAlias = Annotated[float, Meta(ge=0, le=1e6)]
Amount: TypeAlias = Annotated[float, Meta(gt=0, le=1e9)]

_MIN_HORIZON = 8
SHARED_WITH_ENV = ("seed", "device", "threads")
_BUDGETS = ("minutes", "steps")
_MAX_FILE_BYTES = 2**20
# tomllib takes memory in the square of a dotted key's length, and a setting's has three names.
_LONG_KEY = re.compile(r"""(\.[ \t]*([\w-]++|"([^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*){32}""")


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Settings):
    """The settings that shape a network. Fine-tuning takes them from its checkpoint."""

    hidden: Layers = (128, 128)
    """Hidden sizes of the actor's MLP. With none, choices are scored from their own features."""
    activation: Literal["relu", "elu", "tanh"] = "relu"
    """Activation function of the MLPs and CNNs."""
    slot_channels: SomeLayers = (64,)
    """Channels of each slot group's Deep Sets encoder, in the layout's order. The last repeats."""
    raster_channels: SomeLayers = (16, 32)
    """Channels of a raster's CNN. Its convolutions are 3 x 3, with stride 2 after the first."""
    choice_hidden: SomeLayers = (32, 32)
    """Hidden sizes of the MLP that gives each listed choice its logit."""
    separate_critic: bool = True
    """Share no layers between actor and critic. Privileged observations always imply this."""
    critic_hidden: Layers = (128, 128)
    """Hidden sizes of a separate critic's MLP."""
    recurrent: Annotated[int, Meta(ge=0, le=8192)] = 0
    """Hidden size of a GRU after each MLP, or 0 for a feed-forward network."""
    ignored_parts: tuple[str, ...] = ()
    """Parts of the observation that neither actor nor critic reads."""
    normalise: bool = True
    """Normalise observations by each feature's running mean and standard deviation."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig(NetworkConfig):
    """Every setting of a run. A task brings its own defaults."""

    minutes: Amount | None = None
    """Budget in minutes of training, start-up aside. Schedules follow the budget."""
    steps: Positive | None = None
    """Or budget in env steps of active rows (CleanRL: total_timesteps), which repeats exactly."""
    seed: Seed = 0
    """Seed of the initial weights, the action sampling and the env."""
    device: DeviceName = "cpu"
    """Device of the learner: cpu, cuda or cuda:N. An env that the trainer makes is there too."""
    learner: Literal["auto", "native", "torch"] = "auto"
    """Native runs PPO as CPU kernels, without torch. Auto takes it wherever it applies."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Mixed precision of the hidden layers in training. Auto is bfloat16 on a GPU that has it."""
    threads: Threads | None = None
    """CPU threads. By default the cores that the process may use."""

    batch_size: Positive = 4096
    """Samples per rollout and rank: num_envs times the horizon, which is at least 8 steps."""
    minibatch_size: Positive = 512
    """Samples per gradient update. An epoch has batch_size / minibatch_size updates."""
    shard_size: Positive = 512
    """Roughly the fewest samples per CPU thread, when a batch is split among threads."""
    epochs: Annotated[int, Meta(ge=1, le=1000)] = 2
    """PPO epochs over each rollout (CleanRL: update_epochs)."""
    update_share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """Learn from about this fraction of the samples, by importance sampling on the advantage."""
    gamma: Probability = 0.99
    """Discount factor."""
    gae_lambda: Probability = 0.95
    """Lambda of generalised advantage estimation (GAE)."""
    reward_scale: Amount = 1.0
    """Reward scaling, to keep value targets near 1. Logged returns are not scaled."""
    clip: Rate = 0.2
    """PPO clip range epsilon for the probability ratio (CleanRL: clip_coef)."""
    value_weight: Weight = 0.5
    """Coefficient of the value loss, a plain squared error (half of CleanRL's vf_coef)."""
    entropy_weight: Weight = 0.005
    """Entropy coefficient at the start (CleanRL: ent_coef)."""
    final_entropy_weight: Weight = 0.0
    """Entropy coefficient at the end of a linear schedule."""
    anchor_weight: Weight = 0.0
    """Coefficient of the KL divergence from an anchor policy, cloned from the env's logs."""
    action_std: Rate = 0.5
    """Initial standard deviation of a Gaussian policy, with the action range scaled to [-1, 1]."""
    final_action_std: Rate | None = None
    """Anneal that standard deviation linearly to this. By default it is learnt."""

    learning_rate: Rate = 0.002
    """Adam learning rate."""
    muon_rate: Annotated[float, Meta(ge=0, le=10)] = 0.01
    """Muon learning rate, for the hidden layers' weight matrices. With 0, Adam trains those too."""
    weight_decay: Probability = 0.02
    """Decoupled weight decay of the matrices that Muon trains."""
    anneal: Probability = 0.7
    """Final fraction of training over which both learning rates decay linearly to 0 (CleanRL:
    anneal_lr is 1)."""
    max_gradient_norm: Amount = 1.0
    """Clip the global gradient norm to this (CleanRL: max_grad_norm)."""

    checkpoint_seconds: Weight = 120.0
    """Seconds between checkpoints. The start and the end have one too."""
    kept_checkpoints: Positive | None = None
    """Keep only this many of the newest checkpoints. By default all are kept."""
    patience: Positive = 10
    """Abort after this many consecutive rollouts with NaN or inf, or with no active row."""

    # What a resumed run may change.
    RESUMABLE: ClassVar[frozenset[str]] = frozenset(
        {
            *_BUDGETS,
            "device",
            "learner",
            "precision",
            "threads",
            "checkpoint_seconds",
            "kept_checkpoints",
            "patience",
        }
    )

    def __post_init__(self) -> None:
        if self.minutes and self.steps:
            raise InputError(f"minutes={self.minutes} and steps={self.steps}: give one of them")

    @property
    def num_minibatches(self) -> int:
        return max(round(self.batch_size / self.minibatch_size), 1)

    def horizon(self, rows: int) -> int:
        """Return the steps in a rollout, which CleanRL calls num_steps."""
        return max(round(self.batch_size / rows), _MIN_HORIZON)

    def env_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options of an env that the trainer makes for itself."""
        shared = {name: getattr(self, name) for name in SHARED_WITH_ENV}
        return {**options, **shared, "copy": False}

    def fraction_done(self, steps: int, seconds: float) -> float:
        """Return the fraction of the budget that is used. The default budget is one minute."""
        return min(steps / self.steps if self.steps else seconds / 60 / (self.minutes or 1), 1.0)


NETWORK_SETTINGS = tuple(each.name for each in fields(NetworkConfig))
TRAIN_SETTINGS = tuple(each.name for each in fields(TrainConfig))


def merge_layers(*layers: Mapping[str, Any]) -> tuple[TrainConfig, dict[str, Any]]:
    """Return the config and the env's options. Later layers override earlier ones."""
    settings: dict[str, Any] = {}
    options: dict[str, Any] = {}
    for layer in layers:
        if any(layer.get(name) is not None for name in _BUDGETS):
            settings |= dict.fromkeys(_BUDGETS)
        settings |= {name: value for name, value in layer.items() if name != "env"}
        options = overridden(options, layer.get("env", {}))
    return TrainConfig.parse(settings), options


def as_layer(given: Mapping[str, Any], options_type: type[Options] | None) -> dict[str, Any]:
    """Sort names into the trainer's settings and, under "env", the options of the env."""
    option_names = [each.name for each in fields(options_type)] if options_type else []
    layer: dict[str, Any] = {"env": {}}
    for name, value in given.items():
        if name in TRAIN_SETTINGS and name in option_names and name not in SHARED_WITH_ENV:
            raise InputError(f"{name} is a setting of the trainer; rename the task's option")
        if name in TRAIN_SETTINGS:
            layer[name] = value
        elif name in option_names:
            layer["env"][name] = value
        else:
            raise unknown("setting", name, {*TRAIN_SETTINGS, *option_names})
    return layer


def read_config(path: str | os.PathLike[str], options_type: type[Options] | None) -> dict[str, Any]:
    """Return a TOML file as a layer. The env's options may stand in a table `[env]`."""
    try:
        table = _read_toml(expanded(path))
        options = table.pop("env") if isinstance(table.get("env"), dict) else {}
        if twice := table.keys() & options.keys():
            raise InputError(f"{min(twice)} stands both above [env] and under it")
        layer = as_layer(table | options, options_type)
        merge_layers(layer)
        if options_type:
            options_type.parse(layer["env"])
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: a TOML file must be saved as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path}: its lists or tables are nested too deeply") from None
    except ValueError as error:  # tomllib's, or ours
        raise InputError(f"{path}: {error}") from None
    return layer


def _read_toml(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"a file of settings may have at most {_MAX_FILE_BYTES:,} bytes")
    text = content.decode("utf-8-sig")
    if key := _LONG_KEY.search(text):
        raise InputError(f"the key {key[0]:.40}... is nested too deeply")
    return tomllib.loads(text)
