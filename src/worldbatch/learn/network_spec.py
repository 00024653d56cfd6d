"""The architecture of the built-in actor-critic, without torch.

`networks` builds its modules from this description, and `memory` plans with its sizes.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

from worldbatch.core.layout import Layout, Part
from worldbatch.learn.config import NetworkConfig
from worldbatch.learn.signature import ActionSpec
from worldbatch.util.errors import unknown

KERNEL_SIZE = 3  # of a raster's convolutions
_GRU_GATES = 3


def input_features(part: Part) -> int:
    """Return how many of a part's features a network reads: a choice's action is not one."""
    return len(part.features) - 1 if part.kind == "choices" else len(part.features)


def input_parts(layout: Layout, ignored: Sequence[str]) -> list[Part]:
    """Return the parts of the observation that the actor or the critic reads."""
    names = [part.name for part in layout]
    for name in ignored:
        if name not in names:
            raise unknown("part in ignored_parts", name, names)
    return [part for part in layout if part.width and part.name not in ignored]


@dataclass(frozen=True)
class VectorSpec:
    """The encoder of a `vector` part, which only normalises it."""

    part: Part

    @property
    def width(self) -> int:
        return self.part.width

    @property
    def num_parameters(self) -> int:
        return 0

    def num_activations(self, *, fused: bool) -> int:
        return 0


@dataclass(frozen=True)
class SetSpec:
    """The Deep Sets encoder of a `slots` or `choices` part, with `width` channels."""

    part: Part
    width: int

    @property
    def num_parameters(self) -> int:
        return _mlp_parameters(input_features(self.part), self.width)

    def num_activations(self, *, fused: bool) -> int:
        return 0 if fused else math.prod(self.part.extent) * self.width


@dataclass(frozen=True)
class RasterSpec:
    """The CNN of a `raster` part. `channels` are the outputs of its convolutions."""

    part: Part
    channels: tuple[int, ...]

    @property
    def convolutions(self) -> list[tuple[int, int, int]]:
        """The input channels, output channels and stride of each."""
        pairs = itertools.pairwise((input_features(self.part), *self.channels))
        return [(*pair, 2 if depth else 1) for depth, pair in enumerate(pairs)]

    @property
    def width(self) -> int:
        return self._feature_map_sizes()[-1]

    @property
    def num_parameters(self) -> int:
        return sum(
            _mlp_parameters(inputs * KERNEL_SIZE**2, outputs)
            for inputs, outputs, _ in self.convolutions
        )

    def num_activations(self, *, fused: bool) -> int:
        return sum(self._feature_map_sizes())

    def _feature_map_sizes(self) -> list[int]:
        sides = self.part.extent
        sizes = []
        for _, outputs, stride in self.convolutions:
            sides = tuple(math.ceil(side / stride) for side in sides)
            sizes.append(outputs * math.prod(sides))
        return sizes


EncoderSpec: TypeAlias = VectorSpec | SetSpec | RasterSpec


@dataclass(frozen=True)
class TrunkSpec:
    """What stands before a head: an encoder for each part, an MLP, and a GRU if `recurrent` > 0."""

    encoders: tuple[EncoderSpec, ...]
    hidden: tuple[int, ...]
    recurrent: int

    @classmethod
    def of(cls, parts: Sequence[Part], hidden: Sequence[int], config: NetworkConfig) -> Self:
        channels = itertools.chain(config.slot_channels, itertools.repeat(config.slot_channels[-1]))
        encoders: list[EncoderSpec] = []
        for part in parts:
            if part.kind == "vector":
                encoders.append(VectorSpec(part))
            elif part.kind == "raster":
                encoders.append(RasterSpec(part, config.raster_channels))
            else:
                encoders.append(SetSpec(part, next(channels)))
        return cls(tuple(encoders), tuple(hidden), config.recurrent)

    @property
    def parts(self) -> list[Part]:
        return [encoder.part for encoder in self.encoders]

    @property
    def mlp_widths(self) -> tuple[int, ...]:
        """The width of the concatenated encodings, and then of each hidden layer."""
        return (sum(encoder.width for encoder in self.encoders), *self.hidden)

    @property
    def width(self) -> int:
        """The width of the output: the MLP's features beside the GRU's."""
        return self.mlp_widths[-1] + self.recurrent

    @property
    def num_parameters(self) -> int:
        gates = _GRU_GATES * self.recurrent
        gru = _mlp_parameters(self.mlp_widths[-1], gates) + _mlp_parameters(self.recurrent, gates)
        encoders = sum(encoder.num_parameters for encoder in self.encoders)
        return encoders + _mlp_parameters(*self.mlp_widths) + gru

    def num_activations(self, *, fused: bool) -> int:
        encoders = sum(encoder.num_activations(fused=fused) for encoder in self.encoders)
        return encoders + sum(self.mlp_widths) + 2 * _GRU_GATES * self.recurrent


@dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    """An actor-critic for an observation layout and an action space.

    Parts that are `critic_only` are privileged observations. They make it an asymmetric
    actor-critic (Pinto et al., 2018), whose critic has a trunk of its own.

    Attributes:
        actor: None if choices are scored from their own features alone.
        critic: None if the value head shares the actor's trunk.
        choices: The part whose slots are scored, if actions are listed.
        choice_hidden: The layers of the MLP that scores each of them.
        outputs: The logits or means of the policy head, if actions are not listed.
    """

    actor: TrunkSpec | None
    critic: TrunkSpec | None
    choices: Part | None
    choice_hidden: tuple[int, ...]
    outputs: int

    @classmethod
    def of(cls, layout: Layout, actions: ActionSpec, config: NetworkConfig) -> Self:
        parts = input_parts(layout, config.ignored_parts)
        actor_parts = [part for part in parts if not part.critic_only]
        choices = next((part for part in actor_parts if part.kind == "choices"), None)
        actor = None
        if config.hidden or choices is None:
            actor = TrunkSpec.of(actor_parts, config.hidden, config)
        critic = None
        if config.separate_critic or actor_parts != parts or actor is None:
            critic = TrunkSpec.of(parts, config.critic_hidden, config)
        return cls(
            actor=actor,
            critic=critic,
            choices=choices,
            choice_hidden=config.choice_hidden,
            outputs=actions.outputs,
        )

    @property
    def trunks(self) -> list[TrunkSpec]:
        return [trunk for trunk in (self.actor, self.critic) if trunk]

    @property
    def actor_width(self) -> int:
        """The inputs of the policy head."""
        return self.actor.width if self.actor else 0

    @property
    def critic_width(self) -> int:
        """The inputs of the value head."""
        return self.critic.width if self.critic else self.actor_width

    @property
    def num_parameters(self) -> int:
        """The weights and biases of all layers."""
        if self.choices is None:
            head = _mlp_parameters(self.actor_width, self.outputs)
        else:
            head = _mlp_parameters(input_features(self.choices), *self.choice_hidden, 1)
            if self.actor:
                head += _mlp_parameters(self.actor_width, self.choice_hidden[0])
        trunks = sum(trunk.num_parameters for trunk in self.trunks)
        return trunks + head + _mlp_parameters(self.critic_width, 1)

    def num_activations(self, *, fused: bool) -> int:
        """Estimate the numbers in one sample's forward pass, with or without the fused pooling."""
        if self.choices is None:
            head = self.outputs
        else:
            head = math.prod(self.choices.extent) * sum(self.choice_hidden)
        return sum(trunk.num_activations(fused=fused) for trunk in self.trunks) + head + 1


def _mlp_parameters(*widths: int) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(widths))
