"""All that the trainer knows of an env: its layout, its actions and the options that made it."""

import hashlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space
from gymnasium.vector import VectorEnv
from msgspec import Meta

from worldbatch.core import registry
from worldbatch.core.env import BatchEnv
from worldbatch.core.layout import Feature, Layout, Part
from worldbatch.core.options import Options
from worldbatch.core.spaces import MOST_CHOICES, action_bounds
from worldbatch.core.stage_files import TERM_OPTIONS
from worldbatch.jit.tables import Floats
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded

# A name that leads to no other folder.
FileName: TypeAlias = Annotated[str, Meta(pattern=r"^\w[\w.-]*\Z")]

_MAX_COLUMNS = 2**26
_AXES = {"vector": 0, "slots": 1, "choices": 1, "raster": 2}  # of each kind of part's extent
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class ActionSpec:
    """An action space that JSON can hold. Bounds are inclusive, and None where there is none."""

    continuous: bool
    shape: tuple[int, ...]
    low: tuple[float | None, ...]
    high: tuple[float | None, ...]

    def __post_init__(self) -> None:
        if (
            not 0 < len(self.low) == len(self.high) == math.prod(self.shape)
            or min(self.shape, default=1) < 0
        ):
            raise InputError(f"the bounds of the actions do not have their shape {self.shape}")
        largest = _FLOAT32_MAX if self.continuous else MOST_CHOICES
        for low, high in zip(self.low, self.high, strict=True):
            least = -largest if low is None else low
            most = largest if high is None else high
            is_countable = None not in (low, high) and least % 1 == most % 1 == 0
            if not (-largest <= least <= most <= largest and (self.continuous or is_countable)):
                raise InputError(f"actions cannot run from {low} to {high}")

    @classmethod
    def of(cls, space: Space[Any]) -> Self:
        low, high = (
            tuple(bound if math.isfinite(bound) else None for bound in bounds)
            for bounds in action_bounds(space).tolist()
        )
        return cls(isinstance(space, Box), tuple(space.shape or ()), low, high)

    @property
    def counts(self) -> list[int]:
        """How many actions each discrete head has."""
        return [int(count) for count in np.subtract(self.high, self.low) + 1]  # type: ignore[arg-type]

    @property
    def outputs(self) -> int:
        """How many means or logits a network must give."""
        return len(self.low) if self.continuous else sum(self.counts)

    @property
    def bounds(self) -> Floats:
        """`[2, heads]`, which are infinite where there is no bound."""
        low = [-math.inf if each is None else each for each in self.low]
        high = [math.inf if each is None else each for each in self.high]
        return np.array([low, high], np.float32)

    @property
    def dtype(self) -> type[np.float32 | np.int64]:
        return np.float32 if self.continuous else np.int64

    def __str__(self) -> str:
        if self.continuous:
            return f"continuous, from {list(self.low)} to {list(self.high)}"
        return str(MultiDiscrete(self.counts) if self.shape else Discrete(self.counts[0]))


@dataclass(frozen=True, kw_only=True)
class EnvSignature:
    """An env as a checkpoint describes it. The fields are keys of settings.json.

    Attributes:
        task: The registered name, or None for any other env.
        options: The options that say what the task is, where they are plain values.
        revision: How many `FORMER_DEFAULTS` the options had when they were stored.
        unstored: What was given as an object, such as a stage or loaded scenes, by option or by
            "option.name". Only a description of each is kept.
        files: By option, the name of a file that the checkpoint holds, with a digest in it.
    """

    task: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    revision: Annotated[int, Meta(ge=0)] = 0
    unstored: dict[str, str] = field(default_factory=dict)
    files: dict[str, FileName] = field(default_factory=dict)
    actions: ActionSpec
    layout: Layout

    def __post_init__(self) -> None:
        names = [part.name for part in self.layout]
        if len(set(names)) < len(names):
            raise InputError(f"the observation's parts need names of their own, not {names}")
        for part in self.layout:
            _check_shape(part)

    @classmethod
    def of(cls, env: VectorEnv[Any, Any, Any]) -> Self:
        if not isinstance(env, VectorEnv):
            raise InputError(f"expected a Gymnasium VectorEnv, not a {type(env).__name__}")
        space = env.single_observation_space
        base = env.unwrapped
        if not isinstance(space, Box):
            raise InputError(f"the observation space must be a Box, not {space}")
        actions = ActionSpec.of(env.single_action_space)
        width = math.prod(space.shape)
        layout = getattr(base, "layout", None)
        if not isinstance(layout, Layout) or layout.width != width:
            features = tuple(Feature(str(column)) for column in range(width))
            return cls(actions=actions, layout=Layout((Part("observation", features),)))
        if not isinstance(base, BatchEnv):
            return cls(actions=actions, layout=layout)
        task = registry.task_of(base)
        options, unstored = _storable(base.given_options)
        files = {option: name for option, (name, _) in env_files(base).items()}
        return cls(
            task=task.name if task else None,
            options=options,
            revision=len(base.options.FORMER_DEFAULTS),
            unstored={name: each for name, each in unstored.items() if name not in files},
            files=files,
            actions=actions,
            layout=layout,
        )

    @property
    def options_type(self) -> type[Options]:
        if self.task is None or self.task not in registry.names():
            return Options
        return registry.task(self.task).env.options_type

    @property
    def completed_options(self) -> dict[str, Any]:
        """The options that make this env today, whichever defaults have changed since."""
        return self.options_type.completed(self.options, self.revision)

    def differences(
        self, other: "EnvSignature", ignored: frozenset[str] = frozenset()
    ) -> list[str]:
        """Describe each option in which another env differs from this one, the training env."""
        if self.task != other.task:
            return [f"the task was {self.task!r} in training and is {other.task!r} here"]
        here = other.completed_options | other.files
        return [
            f"{name} was {value!r} in training and is {here[name]!r} here"
            for name, value in (self.completed_options | self.files).items()
            if name not in ignored and here.get(name, value) != value
        ]


def _check_shape(part: Part) -> None:
    is_sized = all(0 <= size <= _MAX_COLUMNS for size in (*part.extent, part.width))
    lacks_features = part.kind == "choices" and len(part.features) < 2  # one, and the action
    if len(part.extent) != _AXES[part.kind] or lacks_features or not is_sized:
        raise InputError(f"{part.name} cannot be {part.kind} of the shape {part.shape}")
    if part.interleaved and len(part.extent) != 1:
        raise InputError(f"{part.name} has no slots, so it cannot be interleaved")


def env_files(env: VectorEnv[Any, Any, Any]) -> dict[str, tuple[str, bytes]]:
    """Return, by option, the name and content of each file that a checkpoint must hold."""
    files = env.unwrapped.files() if isinstance(env.unwrapped, BatchEnv) else {}
    return {
        option: (f"{option}-{hashlib.sha256(content).hexdigest()[:12]}{suffix}", content)
        for option, (suffix, content) in files.items()
    }


def _storable(options: Options) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the options that JSON can hold, and descriptions of the others."""
    stored: dict[str, Any] = {}
    unstored: dict[str, str] = {}
    for name, value in options.as_dict().items():
        if name in TERM_OPTIONS:
            stored[name] = _storable_terms(name, value, unstored)
        elif name not in options.RUNTIME:
            is_generated = isinstance(value, str) and value in options.GENERATED
            try:
                stored[name] = _plain(value, is_data=name in options.DATA and not is_generated)
            except TypeError as error:
                unstored[name] = str(error)
    return stored, unstored


def _storable_terms(option: str, terms: Mapping[str, Any], unstored: dict[str, str]) -> Any:
    stored = {}
    for name, term in terms.items():
        function, *numbers = term if isinstance(term, tuple | list) else (term,)
        if callable(function):
            unstored[f"{option}.{name}"] = ", ".join([function.__name__, *map(str, numbers)])
        else:
            stored[name] = _plain(term, is_data=False)
    return stored


def _plain(value: Any, *, is_data: bool) -> Any:
    """Return a value as JSON would give it back. A path must hold from any working folder."""
    if isinstance(value, os.PathLike) or (is_data and isinstance(value, str)):
        path = expanded(value)
        return str(path.absolute()) if path.exists() else str(value)
    if isinstance(value, tuple | list):
        return [_plain(each, is_data=is_data) for each in value]
    if isinstance(value, dict):
        return {str(key): _plain(each, is_data=is_data) for key, each in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"{type(value).__name__} data")
