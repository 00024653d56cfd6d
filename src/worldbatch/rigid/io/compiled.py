"""A whole model as the stages read it, and the sizes of its worlds' data: MJX's `put_model`."""

import numpy as np

from worldbatch.jit.tables import Table, Values
from worldbatch.rigid.io import bodies
from worldbatch.rigid.io.conditioning import conditioning, constant_fields
from worldbatch.rigid.io.constraints import constraint_fields
from worldbatch.rigid.io.geoms import geom_fields, mesh_fields
from worldbatch.rigid.io.pairs import default_budget, pair_capacities, pair_fields
from worldbatch.rigid.io.sensors import sensor_fields
from worldbatch.rigid.io.source import Fields, MjModel
from worldbatch.rigid.io.transmissions import transmission_fields
from worldbatch.rigid.math import HUGE
from worldbatch.rigid.tables import Model


class CompiledModel:
    """The fields of a model that `check_support` has passed, and `more` for a wider `table`.

    Attributes:
        max_contacts: A world's budget. It is never more than the model could have.
        is_articulated: Whether the model needs the articulated solver.
    """

    def __init__(
        self,
        mj: MjModel,
        max_contacts: int | None = None,
        table: type[Model] = Model,
        more: Fields | None = None,
    ) -> None:
        self.mj = mj
        self._table = table
        geoms = geom_fields(mj)
        self._fields: Fields = geoms | pair_fields(mj, geoms) | (more or {})
        for source in (
            bodies.option_fields,
            bodies.tree_fields,
            constant_fields,
            transmission_fields,
            constraint_fields,
            mesh_fields,
            sensor_fields,
        ):
            self._fields |= source(mj)
        capacities = pair_capacities(self._fields)
        self._capacities = np.bincount(self._fields["pair_bodypair"], capacities).astype(int)
        wanted = max_contacts or default_budget(mj, self._fields)
        self.max_contacts = int(min(wanted, self._capacities.sum()))
        self.is_articulated = conditioning(mj).needs_articulated

    def values(self, worlds: int, width: int | None) -> Values:
        """Return the tables' sizes and numbers but for `blocks.sizes`, which share `width`."""
        mj = self.mj
        values: dict[str, int | float] = {}
        for name, content in self._fields.items():
            if np.ndim(content):
                sizes = zip(self._table.fields[name].dims, np.shape(content), strict=False)
                values |= {dim: size for dim, size in sizes if isinstance(dim, str)}
            else:
                values[name] = content
        contacts = min(worlds, width or 1) * self.max_contacts  # of one block
        longest = np.sort(np.diff(self._fields["bodypair_start"]))[::-1][:contacts]
        return values | {
            "contacts": self.max_contacts,
            "slots": min(contacts, np.minimum(self._capacities, self.max_contacts).sum()),
            "active_bounds": len(longest) + 1,
            "jac_columns": 0 if self.is_articulated else longest.sum(),
            "dofs_and_tendons": mj.nv + mj.ntendon,
            "immersed": mj.nbody if mj.opt.density or mj.opt.viscosity else 0,
            "mocaps": mj.nmocap,
            "explicit_pairs": mj.npair,
            "readings": mj.nsensordata,
        }

    def fill(self, model: Table) -> None:
        for name, content in self._fields.items():
            if np.ndim(content):
                is_real = content.dtype.kind == "f"
                getattr(model, name)[...] = content.clip(-HUGE, HUGE) if is_real else content

    def prepare(self, data: Table) -> None:
        """Write the settings of every world."""
        for name, content in bodies.world_settings(self.mj).items():
            getattr(data, name)[...] = content
