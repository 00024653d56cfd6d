"""The options that every task takes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

from worldbatch.util.settings import (
    DeviceName,
    MemoryLimit,
    Positive,
    Seed,
    Settings,
    Steps,
    Threads,
    Weight,
)

Terms: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Options(Settings):
    """The options of every task. A family adds its own in a subclass."""

    num_envs: Positive | None = None
    """Rows in the batch. By default the task decides."""
    episode_length: Steps = 1000
    """Steps after which a world is truncated."""
    seed: Seed = 0
    """Seeds what is generated or picked at creation, and a first reset that is given no seed."""
    device: DeviceName = "cpu"
    """Where the worlds are stepped: cpu, cuda, or cuda:N for another GPU than the first."""
    threads: Threads | None = None
    """CPU threads. By default the cores that the process may use, or fewer for a small batch."""
    memory_limit: MemoryLimit | None = None
    """Refuse to take more memory than this: bytes, or a size such as 2GB."""
    render_mode: Literal["rgb_array"] | None = None
    """Gymnasium's render mode."""
    autoreset_mode: Literal[
        "next_step", "same_step", "disabled", "NextStep", "SameStep", "Disabled"
    ] = "next_step"
    """When a finished row restarts. Gymnasium's AutoresetMode is taken too."""
    copy: bool = True
    """Return copies. If false, the env's own buffers, which are good until the next call."""
    rewards: Terms = field(default_factory=dict)
    """By name, a built-in reward's weight, or (stage, weight)."""
    reward_ranges: Mapping[str, tuple[Weight, Weight]] = field(default_factory=dict)
    """By name, (low, high): each row draws that reward's weight for an episode, and observes it."""
    terminations: Terms = field(default_factory=dict)
    """By name, a stage that ends a row's episode, or None to switch a built-in one off."""
    observations: Terms = field(default_factory=dict)
    """By name, (stage, width): a part to add to the observation."""

    # Options that say how a batch is run and not what the task is.
    RUNTIME: ClassVar[frozenset[str]] = frozenset(
        {"num_envs", "device", "threads", "memory_limit", "render_mode", "autoreset_mode", "copy"}
    )
    # Options that together pick the data, so that a new value for one voids the others.
    DATA: ClassVar[frozenset[str]] = frozenset()
    # Those of them that only take a part of the data, and so void no other.
    DATA_LIMITS: ClassVar[frozenset[str]] = frozenset()
    # Values of them that name a generator, even if the working folder has a file of that name.
    GENERATED: ClassVar[Collection[str]] = ()
    # The values that switch off domain randomisation, curricula and the like.
    WITHOUT_AIDS: ClassVar[Mapping[str, Any]] = {}
    # The values under which episodes are scored, unless others are asked for.
    FOR_EVALUATION: ClassVar[Mapping[str, Any]] = {}
    # The values under which the actions of an expert are cloned.
    FOR_CLONING: ClassVar[Mapping[str, Any]] = {}

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"
