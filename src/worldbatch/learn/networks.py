"""The actor and the critic, built from an observation layout."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from worldbatch.core.layout import Layout, Part
from worldbatch.learn.config import NetworkConfig, TrainConfig
from worldbatch.learn.distributions import Categorical, Choices, Distribution, Gaussian
from worldbatch.learn.encoders import Encoder, activation, layers, linear
from worldbatch.learn.interface import Interface
from worldbatch.learn.normaliser import Moments, Normaliser, filled_slots, input_features
from worldbatch.util.errors import InputError, unknown

_ACTOR_GAIN = 0.01  # a new policy is close to uniform


@dataclass
class Memory:
    """Where a batch of samples lies in time. Running a recurrent network advances `state`.

    Attributes:
        state: `[rows, towers, width]`, from before the first step.
        present: `[steps, rows]`. The samples are its true entries, in order.
        starts: `[steps, rows]`, true where an episode starts.
    """

    state: Tensor
    present: Tensor
    starts: Tensor

    @classmethod
    def one_step(cls, state: Tensor, starts: Tensor) -> "Memory":
        return cls(state, torch.ones_like(starts)[None], starts[None])

    def run(self, cell: nn.GRUCell, tower: int, inputs: Tensor) -> Tensor:
        state = self.state[:, tower]
        outputs = []
        steps = inputs.split(self.present.sum(1).tolist())  # type: ignore[no-untyped-call]
        for step, present, starts in zip(steps, self.present, self.starts, strict=True):
            outputs.append(cell(step, state[present] * ~starts[present, None]))
            state = state.index_put((present,), outputs[-1])
        self.state = self.state.select_scatter(state.detach(), 1, tower)
        return torch.cat(outputs)


class Tower(nn.Module):
    """An encoder, layers and perhaps a recurrent core. `place` is its share of a `Memory`."""

    def __init__(
        self, parts: Sequence[Part], hidden: Sequence[int], config: NetworkConfig, place: int
    ) -> None:
        super().__init__()
        if not parts:
            raise InputError("no part of the observation is left for the network to read")
        self.encoder = Encoder(parts, config)
        self.place = place
        widths = (self.encoder.width, *hidden)
        self.layers = layers(widths, config)
        self.core = nn.GRUCell(widths[-1], config.recurrent) if config.recurrent else None
        self.width = widths[-1] + config.recurrent
        self.is_mixed = False

    def forward(
        self, parts: Mapping[str, Tensor], normaliser: Normaliser, memory: Memory | None
    ) -> Tensor:
        device = next(iter(parts.values())).device.type
        with torch.autocast(device, torch.bfloat16) if self.is_mixed else contextlib.nullcontext():
            features: Tensor = self.layers(self.encoder(parts, normaliser)).float()
        if self.core is None or memory is None:
            return features
        # What is seen now bypasses the core, so that a recurrent policy starts to learn as fast.
        return torch.cat([features, memory.run(self.core, self.place, features)], dim=1)


class Scorer(nn.Module):
    """Scores each filled slot of a list of choices, in the light of its row's context if any."""

    def __init__(self, part: Part, context: int, config: NetworkConfig) -> None:
        super().__init__()
        first = config.choice_hidden[0]
        self.own = linear(input_features(part), first)
        self.context = linear(context, first, gain=1) if context else None
        self.layers = nn.Sequential(activation(config), *layers(config.choice_hidden, config))
        self.score = linear(config.choice_hidden[-1], 1, _ACTOR_GAIN)

    def forward(
        self, slots: Tensor, filled: Tensor, moments: Moments, context: Tensor | None
    ) -> Tensor:
        rows, places = filled.nonzero(as_tuple=True)
        hidden = self.own(moments(slots[rows, :-1, places]))
        if self.context is not None:
            hidden = hidden + self.context(context).index_select(0, rows)
        scores = self.score(self.layers(hidden))[:, 0]
        return slots.new_zeros(filled.shape).index_put((rows, places), scores)


class Agent(nn.Module):
    """Maps observations to a distribution over actions, and to values.

    Attributes:
        layout: How a row is split. It may be swapped for one with other slot counts.
        actor_parts: The parts that acting needs.
        memory_shape: The recurrent state of one row, which is empty without a core.
        choices: The part whose slots are scored, if actions are listed.
        module_name: The class of the user's own module, if there is one.
    """

    low: Tensor
    high: Tensor

    def __init__(self, interface: Interface, config: TrainConfig) -> None:
        super().__init__()
        self.layout = interface.layout
        self.actions = interface.actions
        self.ignored_parts = config.ignored_parts
        self.parts = _parts_to_read(interface.layout, config.ignored_parts)
        self.actor_parts = self.parts
        self.normaliser = Normaliser(self.parts, [p.name for p in self.layout if p.interleaved])
        self.memory_shape = (0, 0)
        self.choices: Part | None = None
        self.module_name: str | None = None
        for name, missing in ("low", -math.inf), ("high", math.inf):
            bounds = [missing if each is None else each for each in getattr(self.actions, name)]
            self.register_buffer(name, torch.tensor(bounds), persistent=False)
        if self.actions.continuous:
            first = torch.full_like(self.low, math.log(config.action_std))
            self.log_std = nn.Parameter(first, requires_grad=config.final_action_std is None)

    def forward(
        self, obs: Tensor, mask: Tensor | None = None, memory: Memory | None = None
    ) -> tuple[Distribution, Tensor]:
        raise NotImplementedError

    def act(self, obs: Tensor, mask: Tensor | None, memory: Memory | None) -> Distribution:
        """Return the distribution alone."""
        return self.forward(obs, mask, memory)[0]

    def idle_actions(self, rows: int) -> Tensor:
        """Return actions `[rows, heads]` that the env takes, for the rows in which none counts."""
        nearest_zero = self.low.new_zeros(rows, 1).clamp(self.low, self.high)
        return nearest_zero if self.actions.continuous else nearest_zero.long()

    def mix_precision(self, wanted: bool) -> None:
        """Run the towers' layers in bfloat16. Weights, memory, heads and losses stay float32."""
        for module in self.modules():
            if isinstance(module, Tower):
                module.is_mixed = wanted

    def hidden_matrices(self) -> list[Tensor]:
        """Return the weights that Muon suits."""
        return []

    def _distribution(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        if self.actions.continuous:
            return Gaussian(outputs, self.log_std, self.low, self.high)
        return Categorical(outputs, self.actions.counts, mask, self.low)


class LayoutAgent(Agent):
    """The built-in networks."""

    def __init__(self, interface: Interface, config: TrainConfig) -> None:
        super().__init__(interface, config)
        seen = [part for part in self.parts if not part.critic_only]
        self.choices = next((part for part in seen if part.kind == "choices"), None)
        if self.choices and (self.actions.continuous or self.actions.shape):
            raise InputError(f"{self.choices.name} lists choices, but actions are {self.actions}")
        if self.choices and not config.hidden:
            self.actor = None
            self.actor_parts = [self.choices]
            context = 0
        else:
            self.actor = Tower(seen, config.hidden, config, place=0)
            self.actor_parts = seen
            context = self.actor.width
        self.head = (
            Scorer(self.choices, context, config)
            if self.choices
            else linear(context, self.actions.outputs, _ACTOR_GAIN)
        )
        separate = config.separate_critic or seen != self.parts or self.actor is None
        self.critic = Tower(self.parts, config.critic_hidden, config, place=1) if separate else None
        self.value = linear(self.critic.width if self.critic else context, 1, gain=0.1)
        self.memory_shape = (1 + separate, config.recurrent)

    def forward(
        self, obs: Tensor, mask: Tensor | None = None, memory: Memory | None = None
    ) -> tuple[Distribution, Tensor]:
        parts = self.layout.split(obs)
        features = self.actor(parts, self.normaliser, memory) if self.actor else None
        judged = self.critic(parts, self.normaliser, memory) if self.critic else features
        return self._decide(parts, features, mask), self.value(judged)[:, 0]

    def act(self, obs: Tensor, mask: Tensor | None, memory: Memory | None) -> Distribution:
        parts = self.layout.split(obs)
        features = self.actor(parts, self.normaliser, memory) if self.actor else None
        return self._decide(parts, features, mask)

    def hidden_matrices(self) -> list[Tensor]:
        stacks = [each.layers for each in self.modules() if isinstance(each, Tower | Scorer)]
        return [layer.weight for stack in stacks for layer in stack if isinstance(layer, nn.Linear)]

    def _decide(
        self, parts: Mapping[str, Tensor], features: Tensor | None, mask: Tensor | None
    ) -> Distribution:
        if self.choices is None:
            return self._distribution(self.head(features), mask)
        slots = parts[self.choices.name]
        legal = filled_slots(slots)
        actions = slots[:, -1].long()
        if mask is not None:
            legal &= mask.gather(1, actions)
        scores = self.head(slots, legal, self.normaliser[self.choices.name], features)
        return Choices(scores, legal, actions)


class CustomAgent(Agent):
    """A user's module, which maps standardised rows to `(logits or means, values)`."""

    def __init__(self, interface: Interface, config: TrainConfig, module: nn.Module) -> None:
        super().__init__(interface, config)
        if not isinstance(module, nn.Module):
            raise InputError(f"network must be a torch module, not {module!r}")
        if config.recurrent:
            raise InputError(f"recurrent={config.recurrent} needs the built-in network")
        self.module = module
        self.module_name = type(module).__qualname__

    def forward(
        self, obs: Tensor, mask: Tensor | None = None, memory: Memory | None = None
    ) -> tuple[Distribution, Tensor]:
        result = self.module(self.normaliser(self.layout.split(obs)))
        shapes = [tuple(each.shape) for each in (result if isinstance(result, tuple) else [result])]
        rows = len(obs)
        outputs = self.actions.outputs
        if shapes not in ([(rows, outputs), (rows,)], [(rows, outputs), (rows, 1)]):
            raise InputError(f"network returned {shapes}, not [{(rows, outputs)}, {(rows,)}]")
        return self._distribution(result[0], mask), result[1].flatten()


def build_agent(interface: Interface, config: TrainConfig, module: nn.Module | None) -> Agent:
    """Return a new agent, and leave torch's global random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed % 2**64)
        if module is None:
            return LayoutAgent(interface, config)
        return CustomAgent(interface, config, module)


def _parts_to_read(layout: Layout, ignored: Sequence[str]) -> list[Part]:
    names = [part.name for part in layout]
    for name in set(ignored) - set(names):
        raise unknown("part in ignored_parts", name, names)
    return [part for part in layout if part.width and part.name not in ignored]
