"""The actor-critic as torch modules, built from a `NetworkSpec`.

The names of submodules, parameters and buffers are the keys of a checkpoint, and must stay. The
order in which layers are made decides their initial weights.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from worldbatch.core.layout import Part
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.network_spec import (
    KERNEL_SIZE,
    EncoderSpec,
    Linear,
    NetworkSpec,
    RasterSpec,
    SetSpec,
    TrunkSpec,
    VectorSpec,
    input_parts,
)
from worldbatch.learn.pytorch.distributions import Categorical, Choices, Distribution, Gaussian
from worldbatch.learn.pytorch.kernels import max_pool_slots
from worldbatch.learn.pytorch.normaliser import Normaliser, RunningMeanStd, filled_slots
from worldbatch.learn.signature import EnvSignature
from worldbatch.util.errors import InputError


def activation_layer(name: str) -> nn.Module:
    return {"relu": nn.ReLU(inplace=True), "elu": nn.ELU(), "tanh": nn.Tanh()}[name]


def linear_layer(spec: Linear) -> nn.Linear:
    layer = nn.Linear(spec.inputs, spec.outputs)
    if spec.gain is not None:
        nn.init.orthogonal_(layer.weight, spec.gain)
        nn.init.zeros_(layer.bias)
    return layer


def mlp(specs: Sequence[Linear], activation: str) -> nn.Sequential:
    """Return an MLP whose last layer has an activation too."""
    layers = nn.Sequential()
    for spec in specs:
        layers.append(linear_layer(spec))
        layers.append(activation_layer(activation))
    return layers


class VectorEncoder(nn.Module):
    def forward(self, values: Tensor, statistics: RunningMeanStd) -> Tensor:
        return statistics.forward(values)


class SetEncoder(nn.Module):
    """Deep Sets (Zaheer et al., 2017) with max pooling, as in PointNet (Qi et al., 2017).

    y = max over filled slots i of relu(W x_i + b). It is permutation-invariant, and takes any
    number of slots: `[rows, features, slots]` gives `[rows, channels]`.
    """

    def __init__(self, spec: SetSpec) -> None:
        super().__init__()
        self.linear = linear_layer(spec.linear)

    def forward(self, slots: Tensor, statistics: RunningMeanStd) -> Tensor:
        return max_pool_slots(slots, statistics, self.linear)


class RasterEncoder(nn.Module):
    """A CNN over `[rows, channels, height, width]`, whose last feature map is flattened."""

    def __init__(self, spec: RasterSpec, activation: str) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        for inputs, outputs, stride in spec.convolutions:
            self.convolutions.append(
                nn.Conv2d(inputs, outputs, KERNEL_SIZE, stride, padding=KERNEL_SIZE // 2)
            )
            self.convolutions.append(activation_layer(activation))

    def forward(self, images: Tensor, statistics: RunningMeanStd) -> Tensor:
        normalised = statistics(images.movedim(1, -1)).movedim(-1, 1)
        encoded: Tensor = self.convolutions(normalised)
        return encoded.flatten(1)


class Encoder(nn.Module):
    """Encodes each part of the observation by its kind, and concatenates the results."""

    def __init__(self, specs: Sequence[EncoderSpec], activation: str) -> None:
        super().__init__()
        self.names = [spec.part.name for spec in specs]
        self.parts = nn.ModuleList()
        for spec in specs:
            match spec:
                case VectorSpec():
                    self.parts.append(VectorEncoder())
                case SetSpec():
                    self.parts.append(SetEncoder(spec))
                case RasterSpec():
                    self.parts.append(RasterEncoder(spec, activation))

    def forward(self, parts: Mapping[str, Tensor], normaliser: Normaliser) -> Tensor:
        pairs = zip(self.names, self.parts, strict=True)
        return torch.cat([encode(parts[name], normaliser[name]) for name, encode in pairs], dim=1)


@dataclass
class RecurrentState:
    """The GRUs' hidden state, and where a batch of samples lies in time.

    Attributes:
        hidden: `[rows, trunks, width]`, from before the first step. `unroll` advances it.
        active: `[steps, rows]`. The samples are its true entries, in order. None stands for one
            step of every row.
        starts: `[steps, rows]`, true where an episode starts, which zeroes the hidden state.
    """

    hidden: Tensor
    active: Tensor | None
    starts: Tensor

    @classmethod
    def one_step(cls, hidden: Tensor, starts: Tensor) -> Self:
        return cls(hidden, None, starts[None])

    def unroll(self, cell: nn.GRUCell, trunk: int, inputs: Tensor) -> Tensor:
        """Run a trunk's GRU over the steps, for truncated backpropagation through time (BPTT)."""
        hidden = self.hidden[:, trunk]
        if self.active is None:
            advanced: Tensor = cell(inputs, hidden * ~self.starts[0, :, None])
            self.hidden = self.hidden.select_scatter(advanced.detach(), 1, trunk)
            return advanced
        outputs = []
        steps = inputs.split(self.active.sum(1).tolist())  # type: ignore[no-untyped-call]
        for step, active, starts in zip(steps, self.active, self.starts, strict=True):
            outputs.append(cell(step, hidden[active] * ~starts[active, None]))
            hidden = hidden.index_put((active,), outputs[-1])
        self.hidden = self.hidden.select_scatter(hidden.detach(), 1, trunk)
        return torch.cat(outputs)


class Trunk(nn.Module):
    """Encoders, an MLP and perhaps a GRU. `index` picks its hidden state in a `RecurrentState`."""

    def __init__(self, spec: TrunkSpec, activation: str, index: int) -> None:
        super().__init__()
        self.encoder = Encoder(spec.encoders, activation)
        self.layers = mlp(spec.layers, activation)
        self.core = nn.GRUCell(spec.mlp_widths[-1], spec.recurrent) if spec.recurrent else None
        self.index = index
        self.autocast = False

    def forward(
        self, parts: Mapping[str, Tensor], normaliser: Normaliser, state: RecurrentState | None
    ) -> Tensor:
        device = next(iter(parts.values())).device.type
        with torch.autocast(device, torch.bfloat16) if self.autocast else contextlib.nullcontext():
            features: Tensor = self.layers(self.encoder(parts, normaliser)).float()
        if self.core is None or state is None:
            return features
        # A skip connection around the GRU, so that a recurrent policy starts to learn as fast.
        return torch.cat([features, state.unroll(self.core, self.index, features)], dim=1)


class ChoiceHead(nn.Module):
    """A policy head for listed choices: one shared MLP gives a logit to each legal slot.

    Its first layer also reads the actor's features of the slot's row, if there is an actor. While
    `is_dense`, it scores every slot: to list the legal ones, a GPU would wait for the host.
    """

    def __init__(self, spec: NetworkSpec, activation: str) -> None:
        super().__init__()
        own, *hidden, score = spec.head
        self.own = linear_layer(own)
        self.context = linear_layer(spec.context) if spec.context else None
        self.layers = nn.Sequential(activation_layer(activation), *mlp(hidden, activation))
        self.score = linear_layer(score)
        self.is_dense = False

    def forward(
        self, slots: Tensor, legal: Tensor, statistics: RunningMeanStd, context: Tensor | None
    ) -> Tensor:
        if self.is_dense:
            hidden = self.own(statistics(slots[:, :-1].mT))
            if self.context is not None:
                hidden = hidden + self.context(context)[:, None]
            every_logit: Tensor = self.score(self.layers(hidden))[..., 0]
            return every_logit
        rows, columns = legal.nonzero(as_tuple=True)
        hidden = self.own(statistics(slots[rows, :-1, columns]))
        if self.context is not None:
            hidden = hidden + self.context(context).index_select(0, rows)
        logits = self.score(self.layers(hidden))[:, 0]
        return slots.new_zeros(legal.shape).index_put((rows, columns), logits)


class Agent(nn.Module):
    """Maps observations `[rows, width]` to a distribution over actions, and to values `[rows]`.

    Attributes:
        layout: How a row is split. It may be swapped for one with other slot counts.
        actor_parts: The parts that acting needs, which leaves out privileged observations.
        hidden_shape: The shape of one row's recurrent state, which is empty without a GRU.
        choices: The part whose slots are scored, if actions are listed.
        module_name: The class of the user's own module, if there is one.
        log_std: For continuous actions, the Gaussian's state-independent log standard deviation.
    """

    low: Tensor
    high: Tensor

    def __init__(self, signature: EnvSignature, config: TrainConfig) -> None:
        super().__init__()
        self.layout = signature.layout
        self.actions = signature.actions
        parts = input_parts(self.layout, config.ignored_parts)
        self.actor_parts = parts
        self.normaliser = Normaliser(parts, [part.name for part in self.layout if part.interleaved])
        self.hidden_shape = (0, 0)
        self.choices: Part | None = None
        self.module_name: str | None = None
        for name, bounds in zip(("low", "high"), self.actions.bounds, strict=True):
            self.register_buffer(name, torch.tensor(bounds.tolist()), persistent=False)
        if self.actions.continuous:
            initial = torch.full_like(self.low, math.log(config.action_std))
            self.log_std = nn.Parameter(initial, requires_grad=config.final_action_std is None)

    def forward(
        self, obs: Tensor, mask: Tensor | None = None, state: RecurrentState | None = None
    ) -> tuple[Distribution, Tensor]:
        raise NotImplementedError

    def act(self, obs: Tensor, mask: Tensor | None, state: RecurrentState | None) -> Distribution:
        """Return the distribution alone."""
        return self.forward(obs, mask, state)[0]

    def idle_actions(self, rows: int) -> Tensor:
        """Return valid actions `[rows, heads]`, for rows that are not active."""
        nearest_zero = self.low.new_zeros(rows, 1).clamp(self.low, self.high)
        return nearest_zero if self.actions.continuous else nearest_zero.long()

    def set_mixed_precision(self, enabled: bool) -> None:
        """Autocast encoders and MLPs to bfloat16. Weights, GRUs, heads and losses stay float32."""
        for module in self.modules():
            if isinstance(module, Trunk):
                module.autocast = enabled

    def set_dense(self, enabled: bool) -> None:
        """Let no shape depend on the data, so that a forward pass never waits for a GPU."""
        for module in self.modules():
            if isinstance(module, ChoiceHead):
                module.is_dense = enabled

    def muon_parameters(self) -> list[Tensor]:
        """Return the weight matrices of hidden layers, which Muon trains."""
        return []

    def _distribution(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        if self.actions.continuous:
            return Gaussian(outputs, self.log_std, self.low, self.high)
        return Categorical(outputs, self.actions.counts, mask, self.low)


class ActorCritic(Agent):
    """The built-in network: a policy head and a value head, on one shared trunk or on two."""

    def __init__(self, signature: EnvSignature, config: TrainConfig) -> None:
        super().__init__(signature, config)
        spec = NetworkSpec.of(self.layout, self.actions, config)
        spec.check(self.actions)
        self.choices = spec.choices
        self.actor_parts = spec.actor_parts
        self._muon_layers = [each.name for each in spec.linears if each.uses_muon]
        self.hidden_shape = (2 if spec.critic else 1, config.recurrent)

        self.actor = Trunk(spec.actor, config.activation, index=0) if spec.actor else None
        self.head = (
            ChoiceHead(spec, config.activation) if spec.choices else linear_layer(*spec.head)
        )
        self.critic = Trunk(spec.critic, config.activation, index=1) if spec.critic else None
        self.value = linear_layer(spec.value)

    def forward(
        self, obs: Tensor, mask: Tensor | None = None, state: RecurrentState | None = None
    ) -> tuple[Distribution, Tensor]:
        parts = self.layout.split(obs)
        features = self.actor(parts, self.normaliser, state) if self.actor else None
        critic_features = self.critic(parts, self.normaliser, state) if self.critic else features
        return self._policy(parts, features, mask), self.value(critic_features)[:, 0]

    def act(self, obs: Tensor, mask: Tensor | None, state: RecurrentState | None) -> Distribution:
        parts = self.layout.split(obs)
        features = self.actor(parts, self.normaliser, state) if self.actor else None
        return self._policy(parts, features, mask)

    def muon_parameters(self) -> list[Tensor]:
        return [self.get_parameter(f"{name}.weight") for name in self._muon_layers]

    def _policy(
        self, parts: Mapping[str, Tensor], features: Tensor | None, mask: Tensor | None
    ) -> Distribution:
        if self.choices is None:
            return self._distribution(self.head(features), mask)
        slots = parts[self.choices.name]
        legal = filled_slots(slots)
        actions = slots[:, -1].long()
        if mask is not None:
            legal &= mask.gather(1, actions.clamp(0, mask.shape[1] - 1))
        logits = self.head(slots, legal, self.normaliser[self.choices.name], features)
        return Choices(logits, legal, actions)


class CustomAgent(Agent):
    """A user's module, which maps normalised rows to `(logits or means, values)`."""

    def __init__(self, signature: EnvSignature, config: TrainConfig, module: nn.Module) -> None:
        super().__init__(signature, config)
        if not isinstance(module, nn.Module):
            raise InputError(f"network must be a torch module, not {module!r}")
        if config.recurrent:
            raise InputError(f"recurrent={config.recurrent} needs the built-in network")
        self.module = module
        self.module_name = type(module).__qualname__

    def forward(
        self, obs: Tensor, mask: Tensor | None = None, state: RecurrentState | None = None
    ) -> tuple[Distribution, Tensor]:
        result = self.module(self.normaliser(self.layout.split(obs)))
        shapes = [tuple(each.shape) for each in (result if isinstance(result, tuple) else [result])]
        rows = len(obs)
        width = self.actions.outputs
        if shapes not in ([(rows, width), (rows,)], [(rows, width), (rows, 1)]):
            raise InputError(f"network returned {shapes}, not [{(rows, width)}, {(rows,)}]")
        outputs, values = result
        return self._distribution(outputs, mask), values.flatten()


def build_agent(signature: EnvSignature, config: TrainConfig, module: nn.Module | None) -> Agent:
    """Return a new agent, and leave torch's global random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed % 2**64)
        if module is None:
            return ActorCritic(signature, config)
        return CustomAgent(signature, config, module)
