"""The physics inside a task's step, by either engine, with no output that nobody reads."""

from collections.abc import Sequence
from typing import Any, Protocol

from worldbatch.jit import blocks
from worldbatch.jit.stage import Launch
from worldbatch.jit.tables import Table, Values
from worldbatch.rigid import outputs
from worldbatch.rigid.dynamics.smooth import kinematics
from worldbatch.rigid.forward import COLLISION, Pipeline, launches
from worldbatch.rigid.io import compiled
from worldbatch.rigid.io.compiled import CompiledModel, note_sources
from worldbatch.rigid.io.conditioning import check_solvable
from worldbatch.rigid.io.sensors import unread_sensors
from worldbatch.rigid.io.settings import world_settings
from worldbatch.rigid.io.source import MjModel
from worldbatch.rigid.io.support import check_support
from worldbatch.rigid.settings import SETTINGS
from worldbatch.rigid.tables import ON_DEMAND, Data, Model
from worldbatch.rigid.task.mujoco_runner import in_mujoco
from worldbatch.util.errors import InputError

Names = frozenset[str]

CONTACTS = frozenset({"contact_count", "contact_pair", "contact", "contact_push"})
OUTPUTS = CONTACTS.union(ON_DEMAND, {"qacc", "actuator_force", "sensordata"})
_WITHOUT_FORCES = frozenset(ON_DEMAND) - outputs.FORCES
_CONTACT_FORCES = frozenset({"contact", "contact_push"})
# What a task's `Model` has of MuJoCo's with either engine.
_STRUCTURE = (
    *("body_parentid", "body_mocapid", "body_subtreemass", "site_bodyid", "site_type"),
    *("jnt_type", "jnt_qposadr", "jnt_dofadr", "jnt_bodyid", "geom_type", "geom_bodyid"),
    *("dof_bodyid", "dof_jntid", "dof_parentid", "actuator_actadr", "eq_active0"),
)


class Physics(Protocol):
    def values(self, worlds: int, width: int | None) -> Values:
        """Return the sizes and the numbers of the engine's tables."""

    def fill(self, table: Table) -> None:
        """Write the arrays of a model, or the settings of a state."""

    def unreadable(self) -> dict[str, str]:
        """Return the fields that hold nothing, each with the reason."""

    def restart(self) -> list[Launch]:
        """Return what clears the state that the tables do not hold, in the chosen worlds."""

    def set_const(self) -> list[Launch]:
        """Return what derives the constants again, where a setting has changed them."""

    def step(self, reported: Names = frozenset()) -> list[Launch]:
        """Return a time step, which leaves these outputs as `mj_step` does."""

    def forward(self, reported: Names) -> list[Launch]:
        """Return what computes these outputs for the present state of the chosen worlds."""


def physics_for(mj: MjModel, engine: str, names: Names) -> Physics:
    """Return the physics for stages that use these fields."""
    if engine == "worldbatch":
        return _OwnPhysics(mj, names, 'pass engine="mujoco"')
    return _MujocoPhysics(mj, names)


def check_lagging(lagging: Names, fresh: Names) -> None:
    """Refuse to let an output lag that is written together with one that may not."""
    for group in outputs.POSES, outputs.ABOUT_COM, outputs.IN_JOINT_SPACE:
        if lagging & group and fresh & group:
            raise InputError(
                f"lagging has {min(lagging & group)}, so it must have {min(fresh & group)} too"
            )


def prepare(physics: Physics, state: Any) -> None:
    """Write what no reset writes, which is each world's settings."""
    physics.fill(state)
    if state.sources_seen.size:
        note_sources(state)


class _OwnPhysics:
    def __init__(self, mj: MjModel, names: Names, remedy: str) -> None:
        check_support(mj, remedy=f"Remove these, or {remedy}")
        check_solvable(mj, remedy=f", or {remedy}")
        self._model = CompiledModel(mj)
        self._asked = names.intersection((*SETTINGS, *ON_DEMAND, compiled.BVH))

    def values(self, worlds: int, width: int | None) -> Values:
        return self._model.values(worlds, width, self._asked)

    def fill(self, table: Table) -> None:
        self._model.fill(table)

    def unreadable(self) -> dict[str, str]:
        mj = self._model.mj
        if unread := unread_sensors(mj, range(mj.nsensor)):
            return {"sensordata": f"the engine does not compute the sensor {', '.join(unread)}"}
        return {}

    def restart(self) -> list[Launch]:
        return []

    def set_const(self) -> list[Launch]:
        return self._pipeline(frozenset()).set_const()

    def step(self, reported: Names = frozenset()) -> list[Launch]:
        pipeline = self._pipeline(reported)
        return launches(pipeline.step(reports=bool(reported), senses="sensordata" in reported))

    def forward(self, reported: Names) -> list[Launch]:
        pipeline = self._pipeline(reported)
        if not reported:
            return []
        # A stage of reports writes all of its outputs that have memory, forces included.
        if reported <= outputs.POSES or (reported | self._asked) & OUTPUTS <= _WITHOUT_FORCES:
            return launches(pipeline.report_motion())
        return launches([*pipeline.forward(), *pipeline.report(senses="sensordata" in reported)])

    def _pipeline(self, reported: Names) -> Pipeline:
        asked = self._asked - (OUTPUTS - reported)
        if not asked.isdisjoint(outputs.ABOUT_COM):
            asked |= self._asked & outputs.ABOUT_COM  # `cfrc_ext` needs a stage of its own
        return Pipeline(self._model, asked, self._model.is_articulated)


class _MujocoPhysics:
    """MuJoCo's batch keeps no contacts and has no cameras. For those our own engine runs too."""

    def __init__(self, mj: MjModel, names: Names) -> None:
        self._mj = mj
        self._names = names
        self._own = None
        if names & CONTACTS:
            self._own = _OwnPhysics(mj, names, "read contact sensors in the place of contacts")
        elif compiled.BVH in names:
            self._own = _OwnPhysics(mj, names, "observe no camera")
        self._fields = world_settings(mj) | {name: getattr(mj, name) for name in _STRUCTURE}

    def values(self, worlds: int, width: int | None) -> Values:
        if self._own:
            return self._own.values(worlds, width)
        mj = self._mj
        fields = (*Model.fields.items(), *Data.fields.items())
        needed = {each for name, field in fields for each in field.axes or (name,)}
        unused = {each for each in needed if isinstance(each, str)} - {*blocks.sizes(1, 1, 1)}
        return {
            **dict.fromkeys(sorted(unused), 0),
            **compiled.values_of(self._fields, Model),
            **compiled.asked_values(mj, self._names),
            "na": mj.na,
            "mocaps": mj.nmocap,
            "readings": mj.nsensordata,
            "timestep": mj.opt.timestep,
        }

    def fill(self, table: Table) -> None:
        if self._own:
            self._own.fill(table)
        else:
            compiled.fill(self._fields, table)

    def unreadable(self) -> dict[str, str]:
        unfilled = Model.fields.keys() - {*_STRUCTURE, "timestep", "worlds", *Data.fields}
        return {} if self._own else dict.fromkeys(unfilled, 'engine="mujoco" does not fill it')

    def restart(self) -> list[Launch]:
        return [in_mujoco("reset")]

    def set_const(self) -> list[Launch]:
        return self._own.set_const() if self._own else []

    def step(self, reported: Names = frozenset()) -> list[Launch]:
        return [*self._contacts(reported), in_mujoco("step", reported - CONTACTS)]

    def forward(self, reported: Names) -> list[Launch]:
        theirs = reported - CONTACTS
        return [*self._contacts(reported), *([in_mujoco("forward", theirs)] if theirs else [])]

    def _contacts(self, reported: Names) -> Sequence[Launch]:
        if self._own and reported & _CONTACT_FORCES:
            return self._own.forward(reported & CONTACTS)
        return launches((kinematics, *COLLISION)) if reported & CONTACTS else []
