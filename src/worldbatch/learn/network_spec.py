"""The architecture of the built-in actor-critic, without torch.

Torch's modules, the native kernels' plan and the memory plan all follow from this description. The
names of its layers are the keys of a checkpoint, and their order is that of the flat gradient.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.core.layout import Layout, Part
from worldbatch.learn.config import NetworkConfig, TrainConfig
from worldbatch.learn.signature import ActionSpec
from worldbatch.util.errors import InputError, unknown

Weights: TypeAlias = dict[str, NDArray[Any]]  # a state dict

LOG_STD = "log_std"
CLIP_OBS = 10.0  # standard deviations
MIN_VARIANCE = 1e-6  # a feature that has never varied is not magnified: it may vary in another env
MASKED_LOGIT = -1e9  # finite, so a row with no legal action is uniform and has no gradient
KERNEL_SIZE = 3  # of a raster's convolutions
_GRU_GATES = 3
_HIDDEN_GAIN = math.sqrt(2)
_POLICY_GAIN = 0.01  # a new policy is close to uniform
_VALUE_GAIN = 0.1


class Linear(NamedTuple):
    """A linear layer.

    Attributes:
        gain: Of its orthogonal initialisation, as in CleanRL's `layer_init`. With None it has
            torch's default, which is uniform within ±1 / √inputs.
    """

    name: str
    inputs: int
    outputs: int
    gain: float | None
    is_activated: bool = False
    uses_muon: bool = False

    @property
    def weight(self) -> str:
        return f"{self.name}.weight"

    @property
    def bias(self) -> str:
        return f"{self.name}.bias"

    @property
    def num_parameters(self) -> int:
        return (self.inputs + 1) * self.outputs

    def initial_weights(self, random: np.random.Generator) -> Weights:
        shape = self.outputs, self.inputs
        if self.gain is None:
            bound = self.inputs**-0.5
            weight = random.uniform(-bound, bound, shape)
            bias = random.uniform(-bound, bound, self.outputs)
        else:
            q, r = np.linalg.qr(random.normal(size=(max(shape), min(shape))))
            tall = self.gain * q * np.sign(r.diagonal())
            weight = tall if tall.shape == shape else tall.T
            bias = np.zeros(self.outputs)
        return {self.weight: weight.astype(np.float32), self.bias: bias.astype(np.float32)}


def _mlp(name: str, widths: Sequence[int], first_index: int = 0) -> list[Linear]:
    """Return hidden layers, numbered as in a `Sequential` with an activation after each."""
    return [
        Linear(f"{name}.{first_index + 2 * depth}", *pair, _HIDDEN_GAIN, True, True)
        for depth, pair in enumerate(itertools.pairwise(widths))
    ]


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
    linear: Linear

    @property
    def width(self) -> int:
        return self.linear.outputs

    @property
    def num_parameters(self) -> int:
        return self.linear.num_parameters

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

    name: str
    encoders: tuple[EncoderSpec, ...]
    hidden: tuple[int, ...]
    recurrent: int

    @classmethod
    def of(
        cls, name: str, parts: Sequence[Part], hidden: Sequence[int], config: NetworkConfig
    ) -> Self:
        channels = itertools.chain(config.slot_channels, itertools.repeat(config.slot_channels[-1]))
        encoders: list[EncoderSpec] = []
        for index, part in enumerate(parts):
            if part.kind == "vector":
                encoders.append(VectorSpec(part))
            elif part.kind == "raster":
                encoders.append(RasterSpec(part, config.raster_channels))
            else:
                layer = f"{name}.encoder.parts.{index}.linear"
                linear = Linear(layer, input_features(part), next(channels), None, True)
                encoders.append(SetSpec(part, linear))
        return cls(name, tuple(encoders), tuple(hidden), config.recurrent)

    @property
    def parts(self) -> list[Part]:
        return [encoder.part for encoder in self.encoders]

    @property
    def mlp_widths(self) -> tuple[int, ...]:
        """The width of the concatenated encodings, and then of each hidden layer."""
        return (sum(encoder.width for encoder in self.encoders), *self.hidden)

    @property
    def layers(self) -> list[Linear]:
        return _mlp(f"{self.name}.layers", self.mlp_widths)

    @property
    def linears(self) -> list[Linear]:
        sets = [each.linear for each in self.encoders if isinstance(each, SetSpec)]
        return sets + self.layers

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
        parts: Those of the observation that actor or critic reads.
        actor: None if choices are scored from their own features alone.
        critic: None if the value head shares the actor's trunk.
        choices: The part whose slots are scored, if actions are listed.
        choice_hidden: The layers of the MLP that scores each of them.
        outputs: The logits or means of the policy head, if actions are not listed.
    """

    parts: tuple[Part, ...]
    actor: TrunkSpec | None
    critic: TrunkSpec | None
    choices: Part | None
    choice_hidden: tuple[int, ...]
    outputs: int
    is_continuous: bool

    @classmethod
    def of(cls, layout: Layout, actions: ActionSpec, config: NetworkConfig) -> Self:
        parts = input_parts(layout, config.ignored_parts)
        actor_parts = [part for part in parts if not part.critic_only]
        choices = next((part for part in actor_parts if part.kind == "choices"), None)
        actor = None
        if config.hidden or choices is None:
            actor = TrunkSpec.of("actor", actor_parts, config.hidden, config)
        critic = None
        if config.separate_critic or actor_parts != parts or actor is None:
            critic = TrunkSpec.of("critic", parts, config.critic_hidden, config)
        return cls(
            parts=tuple(parts),
            actor=actor,
            critic=critic,
            choices=choices,
            choice_hidden=config.choice_hidden,
            outputs=actions.outputs,
            is_continuous=actions.continuous,
        )

    def check(self, actions: ActionSpec) -> None:
        """Raise an `InputError` unless this network can be built."""
        if self.choices and (actions.continuous or actions.shape):
            raise InputError(f"{self.choices.name} lists choices, but actions are {actions}")
        if not all(trunk.encoders for trunk in self.trunks):
            raise InputError("no part of the observation is left for the network to read")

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
    def actor_parts(self) -> list[Part]:
        """The parts that acting needs."""
        return self.actor.parts if self.actor else [part for part in [self.choices] if part]

    @property
    def head(self) -> list[Linear]:
        """The policy head: one layer, or the MLP that gives each listed choice its logit."""
        if self.choices is None:
            return [Linear("head", self.actor_width, self.outputs, _POLICY_GAIN)]
        hidden = self.choice_hidden
        return [
            Linear("head.own", input_features(self.choices), hidden[0], _HIDDEN_GAIN, True),
            *_mlp("head.layers", hidden, first_index=1),
            Linear("head.score", hidden[-1], 1, _POLICY_GAIN),
        ]

    @property
    def context(self) -> Linear | None:
        """The layer by which the actor's features enter the first layer of each choice."""
        if self.choices is None or self.actor is None:
            return None
        return Linear("head.context", self.actor_width, self.choice_hidden[0], 1.0)

    @property
    def value(self) -> Linear:
        return Linear("value", self.critic_width, 1, _VALUE_GAIN)

    @property
    def linears(self) -> list[Linear]:
        """Every linear layer, which without a CNN or a GRU is every layer."""
        first, *rest = self.head
        return [
            *(self.actor.linears if self.actor else ()),
            first,
            *([self.context] if self.context else ()),
            *rest,
            *(self.critic.linears if self.critic else ()),
            self.value,
        ]

    @property
    def normalisers(self) -> list[tuple[Part, str]]:
        """Each part, and the name of its running statistics."""
        return [(part, f"normaliser.moments.{index}") for index, part in enumerate(self.parts)]

    @property
    def num_parameters(self) -> int:
        """The weights and biases of all layers."""
        heads = [*self.head, self.context, self.value]
        return sum(each.num_parameters for each in (*self.trunks, *heads) if each)

    def state_shapes(self) -> Weights:
        """Return arrays of the state dict's shapes and types that take no memory."""
        shapes: dict[str, tuple[int, ...]] = (
            {LOG_STD: (self.outputs,)} if self.is_continuous else {}
        )
        for linear in self.linears:
            shapes[linear.weight] = linear.outputs, linear.inputs
            shapes[linear.bias] = (linear.outputs,)
        zeros = {name: np.broadcast_to(np.float32(0), shape) for name, shape in shapes.items()}
        return zeros | self._initial_statistics()

    def initial_weights(self, config: TrainConfig) -> Weights:
        random = np.random.default_rng(config.seed)
        weights = self._initial_statistics()
        if self.is_continuous:
            weights[LOG_STD] = np.full(self.outputs, math.log(config.action_std), np.float32)
        for linear in self.linears:
            weights |= linear.initial_weights(random)
        return weights

    def _initial_statistics(self) -> Weights:
        statistics: Weights = {}
        for part, name in self.normalisers:
            features = input_features(part)
            statistics[f"{name}.sums"] = np.zeros((3, features))
            statistics[f"{name}.mean"] = np.zeros(features, np.float32)
            statistics[f"{name}.scale"] = np.ones(features, np.float32)
        return statistics

    def num_activations(self, *, fused: bool) -> int:
        """Estimate the numbers in one sample's forward pass, with or without the fused pooling."""
        if self.choices is None:
            head = self.outputs
        else:
            head = math.prod(self.choices.extent) * sum(self.choice_hidden)
        return sum(trunk.num_activations(fused=fused) for trunk in self.trunks) + head + 1


def _mlp_parameters(*widths: int) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(widths))


def reason_for_torch(layout: Layout, config: NetworkConfig, *, has_module: bool) -> str | None:
    """Name what the native kernels do not cover in this network, if anything."""
    if has_module:
        return "network="
    if config.recurrent:
        return f"recurrent={config.recurrent}"
    rasters = (part for part in input_parts(layout, config.ignored_parts) if part.kind == "raster")
    return next((f"the raster {part.name!r}" for part in rasters), None)
