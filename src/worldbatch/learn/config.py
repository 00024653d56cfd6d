"""The trainer's settings, which double as flags and as the keys of a TOML file."""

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

_SHORTEST_HORIZON = 8
SHARED = ("seed", "device", "threads")  # by the trainer and its env
_BUDGETS = ("minutes", "steps")
_MOST_BYTES = 2**20
# tomllib takes memory in the square of a dotted key's length, and a setting's has three names.
_LONG_KEY = re.compile(r"""(\.[ \t]*([\w-]++|"([^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*){32}""")


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Settings):
    """The settings that shape a network. Fine-tuning takes them from its checkpoint."""

    hidden: Layers = (128, 128)
    """The actor's layers. With none, listed choices are scored from their own features alone."""
    activation: Literal["relu", "elu", "tanh"] = "relu"
    """What follows each layer."""
    slot_channels: SomeLayers = (64,)
    """The width of each slot group's encoder, in the layout's order. The last one repeats."""
    raster_channels: SomeLayers = (16, 32)
    """The 3 x 3 convolutions that a raster goes through. Each after the first halves its sides."""
    choice_hidden: SomeLayers = (32, 32)
    """The layers of the network that scores each listed choice."""
    separate_critic: bool = True
    """Give the critic a network of its own. It always has one if a part is for it alone."""
    critic_hidden: Layers = (128, 128)
    """A separate critic's layers."""
    recurrent: Annotated[int, Meta(ge=0, le=8192)] = 0
    """The width of a GRU after the layers, or 0 for none."""
    ignored_parts: tuple[str, ...] = ()
    """Parts of the observation that no network reads."""
    normalise: bool = True
    """Standardise each feature by its running mean and deviation."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig(NetworkConfig):
    """Every setting of a run. A task brings its own defaults."""

    minutes: Amount | None = None
    """Train for this long, start-up aside. Schedules follow the budget."""
    steps: Positive | None = None
    """Or train for this many steps of active rows, which repeats exactly."""
    seed: Seed = 0
    """Seeds the network, its actions and the worlds."""
    device: DeviceName = "cpu"
    """Where the network learns: cpu, cuda or cuda:N. An env that the trainer makes is there too."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the hidden layers in training. Auto is bfloat16 on a GPU that has it."""
    threads: Threads | None = None
    """CPU threads. By default the cores that the process may use."""

    batch_size: Positive = 4096
    """Rows times steps in one rollout of one rank. A rollout has at least 8 steps."""
    minibatch_size: Positive = 512
    """The share of batch_size that makes one update."""
    shard_size: Positive = 512
    """The fewest samples for which another CPU thread pays."""
    epochs: Annotated[int, Meta(ge=1, le=1000)] = 2
    """Passes over each rollout."""
    update_share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """Learn from about this share of the samples, drawn by the size of their advantage."""
    gamma: Probability = 0.99
    """The discount of each step."""
    gae_lambda: Probability = 0.95
    """How far advantages rest on rewards and not on the critic."""
    reward_scale: Amount = 1.0
    """Scales rewards for the critic, which learns values near 1 best. Logs are not scaled."""
    clip: Rate = 0.2
    """How far an action's probability may move, as a share, before it earns nothing more."""
    value_weight: Weight = 0.5
    """The weight of the critic's loss."""
    entropy_weight: Weight = 0.005
    """The entropy bonus at the start."""
    final_entropy_weight: Weight = 0.0
    """The entropy bonus at the end."""
    action_std: Rate = 0.5
    """The first deviation of continuous actions, in halves of their range."""
    final_action_std: Rate | None = None
    """Move that deviation to this on a schedule. By default it is learnt."""

    learning_rate: Rate = 0.002
    """Adam's step."""
    muon_rate: Annotated[float, Meta(ge=0, le=10)] = 0.01
    """Muon's step, for the matrices of hidden layers. With 0, Adam trains those too."""
    weight_decay: Probability = 0.02
    """Shrinks the matrices that Muon trains."""
    anneal: Probability = 0.7
    """The last share of the budget, over which both steps fall to zero."""
    max_gradient_norm: Amount = 1.0
    """A longer gradient is shortened to this."""

    checkpoint_seconds: Weight = 120.0
    """Time between checkpoints. The start and the end have one too."""
    kept_checkpoints: Positive | None = None
    """Delete all but this many of the newest. By default all are kept."""
    patience: Positive = 10
    """Stop after this many rollouts in a row that numbers which are not finite have spoilt."""

    # What a resumed run may change.
    RESUMABLE: ClassVar[frozenset[str]] = frozenset(
        {
            *_BUDGETS,
            "device",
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
    def minibatches(self) -> int:
        return max(round(self.batch_size / self.minibatch_size), 1)

    def horizon(self, rows: int) -> int:
        """Return the steps in a rollout."""
        return max(round(self.batch_size / rows), _SHORTEST_HORIZON)

    def env_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options of an env that the trainer makes for itself."""
        return {**options, **{name: getattr(self, name) for name in SHARED}, "copy": False}

    def spent(self, steps: int, seconds: float) -> float:
        """Return the share of the budget that is used. Without any, it is one minute."""
        return min(steps / self.steps if self.steps else seconds / 60 / (self.minutes or 1), 1.0)


NETWORK_SETTINGS = tuple(each.name for each in fields(NetworkConfig))
TRAIN_SETTINGS = tuple(each.name for each in fields(TrainConfig))


def layered(*layers: Mapping[str, Any]) -> tuple[TrainConfig, dict[str, Any]]:
    """Return the config and the env's options, which a layer has under "env". Later layers win."""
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
        for name in table.keys() & options.keys():
            raise InputError(f"{name} stands both above [env] and under it")
        layer = as_layer(table | options, options_type)
        layered(layer)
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
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise InputError(f"a file of settings may have at most {_MOST_BYTES:,} bytes")
    text = content.decode("utf-8-sig")
    if key := _LONG_KEY.search(text):
        raise InputError(f"the key {key[0]:.40}... is nested too deeply")
    return tomllib.loads(text)
