"""Lays a `NetworkSpec` out in flat buffers: the records that kernels loop over, and the sizes."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from worldbatch.core.layout import Layout, Part
from worldbatch.jit import simd
from worldbatch.jit.tables import padded
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.native.linalg import TILE_ROWS, Activation, padded_rows, pitch_of, round_up
from worldbatch.learn.native.network import argmax_pitch, saved_pitch
from worldbatch.learn.native.tables import (
    SHARD_SUMS,
    Encoder,
    Layer,
    Model,
    Output,
    Role,
    StoredPart,
)
from worldbatch.learn.network_spec import (
    Linear,
    NetworkSpec,
    SetSpec,
    TrunkSpec,
    input_features,
)
from worldbatch.learn.signature import ActionSpec

_TILE = 48  # samples, whose activations fit the L2 cache
_CHOICES_IN_TILE = 576
_PADDING = 2 * simd.PADDING  # numbers that a kernel may touch past the end of a run


class _Activations(NamedTuple):
    """A matrix in a shard's `activations`, with the attributes that `Layer` explains."""

    first: int
    width: int
    first_delta: int
    is_per_choice: bool


class Plan:
    """The layout of a network for rows of `layout`, whose slot counts may differ from the spec's.

    Attributes:
        parameters: Where each layer's weights start in the flat vector, by its name.
        moments: Each part's range of `mean` and `scale`, by its name.
    """

    def __init__(
        self, spec: NetworkSpec, layout: Layout, actions: ActionSpec, config: TrainConfig
    ) -> None:
        spec.check(actions)
        self.spec = spec
        self._layout = layout
        self._actions = actions
        self._config = config
        self._sizes: Counter[str] = Counter()
        self._parts: dict[str, StoredPart] = {}
        self._encoders: list[Encoder] = []
        self._layers: list[Layer] = []
        self._choices = self._slots(spec.choices) if spec.choices else 0
        fitting = _CHOICES_IN_TILE // max(self._choices, 1) // TILE_ROWS * TILE_ROWS
        self._tile = min(max(fitting, TILE_ROWS), _TILE)

        self.parameters: dict[str, int] = {}
        self.parameter_count = len(actions.low) if actions.continuous else 0
        for linear in spec.linears:
            self.parameters[linear.name] = self.parameter_count
            self.parameter_count += linear.num_parameters
        self.moments: dict[str, slice] = {}
        for part in spec.parts:
            self._add_part(part)
        self._add_network()

    def values(self, rows: int, steps: int, shards: int, *, trains: bool) -> dict[str, int | float]:
        """Return the tables' sizes and numbers, but for those that depend on the env."""
        sizes = self._sizes
        parts = self._parts.values()
        most_slots = max(part.slots for part in parts)
        muon_layers = [each for each in self._layers if each.uses_muon]
        by_shard = {
            "tile_size": self._tile + 1,
            "activation_size": sizes["activations"],
            "slot_input_size": max(p.inputs * round_up(p.slots, simd.PADDING) for p in parts),
            "slot_id_size": most_slots + _PADDING,
            "choice_size": self._tile * self._choices,
            "logit_size": (self._choices or self.spec.outputs) + _PADDING,
        }
        to_train = {
            "saved_size": sizes["saved_slots"],
            "argmax_size": sizes["argmax"],
            "packed_gradient_size": sizes["packed"],
            "shard_sum_size": self.parameter_count + SHARD_SUMS,
            "muon_size": max(map(_muon_size, muon_layers), default=0),
        }
        return {
            **{name: padded(size) for name, size in by_shard.items()},
            **{name: padded(size) if trains else 0 for name, size in to_train.items()},
            "shards": shards,
            "shard_bounds": shards + 1,
            "part_count": len(parts),
            "encoder_count": len(self._encoders),
            "layer_count": len(self._layers),
            "heads": len(self._actions.low),
            "parameter_count": self.parameter_count,
            "trained_count": self.parameter_count if trains else 0,
            "packed_size": sizes["packed"],
            "transposed_size": sizes["packed_transposed"],
            "moment_size": sizes["moments"] + _PADDING,
            "rows": rows,
            "samples": steps * rows,
            "anchor_samples": steps * rows if trains and self._config.anchor_weight else 0,
            "anchor_width": self.spec.outputs,
            "obs_rows": steps * rows + shards * self._tile,
            "obs_width": self._layout.width,
            "stored_width": round_up(sizes["obs"] + simd.PADDING, simd.PADDING),
            "tile": self._tile,
            "policy_layer": self._policy_layer,
            "value_layer": len(self._layers) - 1,
            "is_continuous": self._actions.continuous,
            "has_choices": self.spec.choices is not None,
            "choices_part": self._part_index(self.spec.choices) if self.spec.choices else 0,
            "steps": steps,
            "computes_values": trains,
            "clip": self._config.clip,
            "value_weight": self._config.value_weight,
            "anchor_weight": self._config.anchor_weight,
            "weight_decay": self._config.weight_decay,
        }

    def fill(self, model: Model) -> None:
        model.first_row[:] = np.arange(len(model.first_row))
        model.parts[:] = list(self._parts.values())
        model.encoders[:] = self._encoders
        model.layers[:] = self._layers
        costs = [
            each.inputs * each.outputs * (min(each.inputs, each.outputs) if each.uses_muon else 1)
            for each in self._layers
        ]
        model.layers_by_cost[:] = np.argsort(costs)[::-1]
        model.action_low[:], model.action_high[:] = self._actions.bounds
        model.idle_action[:] = np.clip(0, model.action_low, model.action_high)

    def _take(self, buffer: str, size: int) -> int:
        """Reserve numbers of a flat buffer, and return the first."""
        first = self._sizes[buffer]
        self._sizes[buffer] += size
        return first

    def _is_observed(self, part: Part) -> bool:
        """An env that a policy only acts in may lack the critic's parts, or have other ones."""
        here = next((each for each in self._layout if each.name == part.name), None)
        return here is not None and (here.kind, here.shape[0]) == (part.kind, part.shape[0])

    def _slots(self, part: Part) -> int:
        return math.prod(self._layout[part.name].extent) if self._is_observed(part) else 0

    def _part_index(self, part: Part) -> int:
        return list(self._parts).index(part.name)

    def _add_part(self, part: Part) -> None:
        slots = self._slots(part)
        inputs = input_features(part)
        moments = self._take("moments", inputs)
        self.moments[part.name] = slice(moments, moments + inputs)
        self._parts[part.name] = StoredPart(
            env_column=self._layout.slices[part.name].start if slots else 0,
            column=self._take("obs", len(part.features) * slots),
            features=len(part.features),
            inputs=inputs,
            slots=slots,
            has_slots=part.kind != "vector",
            is_interleaved=slots > 0 and self._layout[part.name].interleaved,
            moments=moments,
        )

    def _add_network(self) -> None:
        spec = self.spec
        actor = None
        if spec.actor:
            needed_for = Output.POLICY if spec.critic else Output.POLICY | Output.VALUE
            actor = self._add_trunk(spec.actor, needed_for)
        if spec.choices:
            self._add_choice_head(spec.choices, actor)
        else:
            assert actor is not None
            self._add_layers(spec.head, actor, Output.POLICY)
        self._policy_layer = len(self._layers) - 1
        critic = self._add_trunk(spec.critic, Output.VALUE) if spec.critic else actor
        assert critic is not None
        self._add_layers([spec.value], critic, Output.VALUE)

    def _matrix(self, width: int, first_delta: int, *, is_per_choice: bool) -> _Activations:
        rows = padded_rows(self._tile * self._choices) if is_per_choice else self._tile
        first = self._take("activations", rows * pitch_of(width) + _PADDING)
        return _Activations(first, width, first_delta, is_per_choice)

    def _add_trunk(self, trunk: TrunkSpec, needed_for: Output) -> _Activations:
        """Each encoder spills into the columns of the next, which then overwrites that."""
        widths = [each.width for each in trunk.encoders]
        columns = np.cumsum([0, *widths]).tolist()
        is_set = [isinstance(each, SetSpec) for each in trunk.encoders]
        first_delta = columns[is_set.index(True)] if any(is_set) else columns[-1]
        inputs = self._matrix(columns[-1] + _PADDING, first_delta, is_per_choice=False)
        for spec, column in zip(trunk.encoders, columns, strict=False):
            part = self._part_index(spec.part)
            target = inputs.first + column
            encoder = Encoder(Role.VECTOR, needed_for, part, target, inputs.width, 0, 0, 0)
            if isinstance(spec, SetSpec):
                entries = self._tile * (1 + self._slots(spec.part))
                encoder = encoder._replace(
                    role=Role.SET,
                    layer=len(self._layers),
                    saved=self._take("saved_slots", entries * saved_pitch(spec.linear.inputs)),
                    argmax=self._take("argmax", self._tile * argmax_pitch(spec.width)),
                )
                self._layers.append(self._layer(spec.linear))
            self._encoders.append(encoder)
        return self._add_layers(trunk.layers, inputs, needed_for)

    def _add_choice_head(self, part: Part, actor: _Activations | None) -> None:
        own, *layers = self.spec.head
        context = None
        if actor and self.spec.context:
            context = self._add_layers([self.spec.context], actor, Output.POLICY)
        listed = self._matrix(own.inputs, own.inputs, is_per_choice=True)
        index = self._part_index(part)
        self._encoders.append(
            Encoder(Role.CHOICES, Output.POLICY, index, listed.first, listed.width, 0, 0, 0)
        )
        hidden = self._add_layers([own], listed, Output.POLICY)
        if context:
            self._layers[-1] = self._layers[-1]._replace(has_context=True, context=context.first)
        self._add_layers(layers, hidden, Output.POLICY)

    def _add_layers(
        self, linears: Sequence[Linear], source: _Activations, needed_for: Output
    ) -> _Activations:
        for linear in linears:
            target = self._matrix(linear.outputs, 0, is_per_choice=source.is_per_choice)
            activation = self._config.activation if linear.is_activated else "none"
            layer = self._layer(linear)._replace(
                activation=Activation[activation.upper()],
                needed_for=needed_for,
                is_per_choice=source.is_per_choice,
                source=source.first,
                source_width=source.width,
                target=target.first,
                first_delta=source.first_delta,
            )
            self._layers.append(layer)
            source = target
        return source

    def _layer(self, linear: Linear) -> Layer:
        """Return a layer that has room for its weights, and none yet for activations."""
        matrix_size = padded_rows(linear.outputs) * pitch_of(linear.inputs) + _PADDING
        return Layer._make([0] * len(Layer._fields))._replace(
            inputs=linear.inputs,
            outputs=linear.outputs,
            uses_muon=linear.uses_muon and self._config.muon_rate > 0,
            parameters=self.parameters[linear.name],
            matrix=self._take("packed", matrix_size),
            bias=self._take("packed", pitch_of(linear.outputs)),
            transposed=self._take("packed_transposed", linear.inputs * pitch_of(linear.outputs)),
        )


def _muon_size(layer: Layer) -> int:
    longer = max(layer.inputs, layer.outputs)
    return padded_rows(longer) * pitch_of(min(layer.inputs, layer.outputs))
