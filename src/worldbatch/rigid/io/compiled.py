"""A whole model as the stages read it, and the sizes of its worlds' data: MJX's `put_model`."""

from collections.abc import Iterable
from math import prod

import numpy as np

from worldbatch.jit.tables import Table, Values
from worldbatch.rigid.io import bodies
from worldbatch.rigid.io.actuators import actuator_fields
from worldbatch.rigid.io.conditioning import conditioning, growth_limits
from worldbatch.rigid.io.constraints import constraint_fields
from worldbatch.rigid.io.geoms import geom_fields, mesh_fields
from worldbatch.rigid.io.pairs import default_budget, pair_capacities, pair_fields
from worldbatch.rigid.io.rendering import rendering_fields
from worldbatch.rigid.io.sensors import sensor_fields
from worldbatch.rigid.io.settings import world_settings
from worldbatch.rigid.io.source import Fields, MjModel
from worldbatch.rigid.io.transmissions import Transmissions
from worldbatch.rigid.math import HUGE
from worldbatch.rigid.settings import SOURCES, WorldSettings, with_derived
from worldbatch.rigid.tables import INPUT, ON_DEMAND, Data, Model
from worldbatch.rigid.types import SensorType
from worldbatch.util.errors import InputError

Asked = frozenset[str]  # the settings that each world has its own of, and the outputs on demand

JACOBIAN = "jacobian"  # which is asked for like an output
BVH = "node_box"  # likewise, by whatever casts rays
_INPUTS = tuple(name for name, field in Data.fields.items() if field.group == INPUT)


class CompiledModel:
    """The fields of a model that `check_support` has passed.

    Attributes:
        fields: The model's arrays and numbers, each world's first settings, and some sizes.
        max_contacts: A world's budget. It is never more than the model could have.
        is_articulated: Whether the model needs the articulated solver.
    """

    def __init__(self, mj: MjModel, max_contacts: int | None = None) -> None:
        self.mj = mj
        geoms = geom_fields(mj)
        self.fields: Fields = geoms | pair_fields(mj, geoms)
        transmissions = Transmissions(mj, mj.geom_bodyid[self.fields["pair_geom"]])
        constraints = constraint_fields(mj, transmissions)
        self.fields |= transmissions.fields() | constraints | sensor_fields(mj, constraints)
        for source in (
            bodies.option_fields,
            bodies.tree_fields,
            bodies.keyframe_fields,
            growth_limits,
            actuator_fields,
            mesh_fields,
            rendering_fields,
            world_settings,
        ):
            self.fields |= source(mj)
        capacities = pair_capacities(self.fields)
        self._capacities = np.bincount(self.fields["pair_bodypair"], capacities).astype(int)
        wanted = max_contacts or default_budget(mj, self.fields)
        self.max_contacts = int(min(wanted, self._capacities.sum()))
        self.is_articulated = conditioning(mj).needs_articulated

    def has(self, name: str) -> bool:
        """Return whether a list of the model has any entry."""
        return len(self.fields[name]) > 0

    def senses(self, *kinds: SensorType) -> bool:
        return bool(np.isin(self.fields["sensor_type"], kinds).any())

    def is_immersed(self, asked: Asked) -> bool:
        return any(name in asked or self.fields[name].any() for name in ("density", "viscosity"))

    def needs_external_forces(self, asked: Asked) -> bool:
        return "cfrc_ext" in asked or self.senses(SensorType.FORCE, SensorType.TORQUE)

    def values(self, worlds: int, width: int | None, asked: Asked) -> dict[str, int | float]:
        """Return the tables' sizes and numbers but for `blocks.sizes`, which share `width`."""
        mj = self.mj
        if self.has("armature_entry") and (sources := sorted(asked.intersection(SOURCES))):
            raise InputError(
                f"with tendon armature, this engine cannot give each world its own {sources[0]}; "
                'pass engine="mujoco"'
            )
        contacts = min(worlds, width or 1) * self.max_contacts  # of one block
        slots = min(contacts, np.minimum(self._capacities, self.max_contacts).sum())
        longest = np.sort(np.diff(self.fields["bodypair_start"]))[::-1][:contacts]
        casts_rays = BVH in asked or self.senses(SensorType.RANGEFINDER)
        values = values_of(self.fields, Model) | {
            "contacts": self.max_contacts,
            "slots": slots,
            "active_bounds": len(longest) + 1,
            "jac_columns": 0 if self.is_articulated else longest.sum(),
            "immersed": mj.nbody * self.is_immersed(asked),
            "kept_levers": len(self.fields["lever_body"]) * self.needs_external_forces(asked),
            "noslip_slots": slots if mj.opt.noslip_iterations else 0,
            "noslip_constraints": len(self.fields["efc_type"]) if mj.opt.noslip_iterations else 0,
            "readings": mj.nsensordata,
            "jacobian_columns": mj.nv * (JACOBIAN in asked),
            "refitted_nodes": len(self.fields["node_geom"]) * casts_rays,
            "remembered_inputs": 0,
            **asked_values(mj, asked),
        }
        values["input_numbers"] = _numbers_in(_INPUTS, values)
        values["source_numbers"] = _numbers_in(with_derived(asked).intersection(SOURCES), values)
        return values

    def fill(self, table: Table) -> None:
        """Write the arrays of a model, or the settings of every world."""
        fill(self.fields, table)


def values_of(fields: Fields, table: type[Table]) -> dict[str, int | float]:
    """Return the numbers among a table's fields or the settings, and the sizes of the arrays."""
    values: dict[str, int | float] = {}
    declared = WorldSettings.fields | table.fields
    for name, content in fields.items():
        if np.ndim(content):
            sizes = zip(declared[name].own_dims, np.shape(content), strict=False)
            values |= {dim: size for dim, size in sizes if isinstance(dim, str)}
        else:
            values[name] = content
    return values


def asked_values(mj: MjModel, asked: Asked) -> dict[str, int | float]:
    """Return which settings vary, and how many entries each output on demand has."""
    varying = with_derived(asked)
    return {
        **{f"{name}:varies": name in varying for name in WorldSettings.fields},
        **{f"{name}:entries": getattr(mj, n) * (name in asked) for name, n in ON_DEMAND.items()},
    }


def fill(fields: Fields, table: Table) -> None:
    """Write those of the arrays that a table has."""
    for name, content in fields.items():
        if np.ndim(content) and name in table.fields:
            is_real = content.dtype.kind == "f"
            getattr(table, name)[...] = content.clip(-HUGE, HUGE) if is_real else content


def _numbers_in(names: Iterable[str], values: Values) -> int:
    """Count the numbers that one world has in these arrays."""
    return sum(prod(Data.fields[name].shape({**values, "worlds": 1})) for name in names)


def sources_of(data: Table) -> list[str]:
    """Return the sources that vary, in the order of `sources_seen`."""
    return [name for name in SOURCES if not data.fields[name].is_common(data.values)]


def note_sources(data: Table) -> None:
    """Record that the derived settings agree with the sources as they are."""
    arrays = data.arrays()
    seen = arrays["sources_seen"]
    first = 0
    for name in sources_of(data):
        numbers = arrays[name].reshape(len(seen), -1 if arrays[name].size else 0)
        seen[:, first : first + numbers.shape[1]] = numbers
        first += numbers.shape[1]
