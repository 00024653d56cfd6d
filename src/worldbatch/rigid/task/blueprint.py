"""Puts a task's stages in order around the physics, and its tables together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from worldbatch.core import episodes, final_info
from worldbatch.core.blueprint import Blueprint, unreadable_scratch
from worldbatch.core.terms import check_stage
from worldbatch.jit.fingerprint import Fingerprint, names_in
from worldbatch.jit.freezing import Freezer
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.jit.stage import Launch, Stage, always, is_stage, per_block, per_row
from worldbatch.jit.tables import Field, Table
from worldbatch.rigid import calls
from worldbatch.rigid.io import compiled
from worldbatch.rigid.io.actuators import muscle_parts
from worldbatch.rigid.io.source import Fields
from worldbatch.rigid.outputs import IN_JOINT_SPACE
from worldbatch.rigid.settings import SETTINGS, SOURCES
from worldbatch.rigid.task import actions, events, observations, parameters, physics
from worldbatch.rigid.task.cameras import STATE_FIELDS, Rig
from worldbatch.rigid.task.mujoco_runner import state_fields
from worldbatch.rigid.task.observations import Observation
from worldbatch.rigid.task.physics import CONTACTS, OUTPUTS, Names
from worldbatch.rigid.task.scene import Scene
from worldbatch.rigid.task.synergies import apply_synergies
from worldbatch.rigid.task.tables import Model, State
from worldbatch.util.errors import InputError
from worldbatch.util.settings import overridden

if TYPE_CHECKING:
    from worldbatch.rigid.task.env import Task

Steps = Sequence[Stage | Launch]

_DEFAULT_ROWS = 256
_EVENTS = ("on_reset", "after_reset", "before_physics", "after_physics", "on_step")
_ENGINE = ("worldbatch.rigid.dynamics", "worldbatch.rigid.task.events")  # whose names do not count
_MOVING = frozenset({"qpos", "qvel", "act", "mocap_pos", "mocap_quat", "eq_active", *SETTINGS})
# What `read` computes though no stage names it.
_ON_REQUEST = frozenset({"xpos", "xquat", "site_xpos", "site_xquat", "sensordata"})
# And in a model with muscles.
_OF_MUSCLES = frozenset(
    {"actuator_length", "actuator_velocity", "ten_length", "ten_velocity", "qfrc_actuator"}
)


@dataclass(frozen=True, kw_only=True)
class TaskBlueprint(Blueprint):
    scene: Scene
    kept: Names  # the outputs that every step brings up to date
    on_request: Names  # and those that the program `report` does
    parameters: Fields
    cameras: Mapping[str, Any]  # the facts of each


def describe(task: "type[Task]", scene: Scene) -> TaskBlueprint:
    return _Assembly(task, scene).blueprint()


class _Assembly:
    def __init__(self, task: "type[Task]", scene: Scene) -> None:
        self.task = task
        self.scene = scene
        self.options = options = scene.options
        self.parameters = parameters.parameters(options, scene.mj)
        self.observed = dict(task.observed(scene))
        self.info = dict(task.info) | ({"success": task.success} if task.success else {})
        _check_stages(task, self.observed, self.info)
        own = self.parameters | task.constants(scene)
        self.rig = Rig.of(scene, overridden(task.mounted(scene), options.cameras))
        if self.rig:
            own |= self.rig.fields
            if clashing := self.observed.keys() & self.rig.facts.keys():
                name = min(clashing)
                raise InputError(
                    f"cameras[{name!r}]: the observation has another part of that name"
                )
        shared = self._shared_fields()
        self.fields = shared | {name: np.asarray(content)[()] for name, content in own.items()}
        state: Any = task.state_type
        arrays = self._info_fields() + state_fields(scene) + (STATE_FIELDS if self.rig else ())
        self.state = parameters.with_fields(state, arrays)

        in_step = self._names(*task.on_step, *task.intervals, *self._terms())
        in_step |= {each.source for each in self.observed.values() if isinstance(each.source, str)}
        read = in_step | self._names(*task.after_reset, *task.before_physics)
        after_physics = self._names(*task.after_physics)
        self.kept = OUTPUTS & read
        self.lagging = OUTPUTS & (after_physics | read.intersection(task.lagging))
        self.fresh = self.kept.difference(task.lagging)
        physics.check_lagging(self.kept - self.fresh, self.fresh)
        named = read | after_physics | self._names(*task.on_reset)
        names = named | events.randomised(self.fields) | ({compiled.BVH} if self.rig else set())
        self.on_request = self._on_request(names) - self.kept - self.lagging
        names |= self.on_request
        self.physics = physics.physics_for(scene.mj, options.engine, names)
        for name in sorted(named & self.physics.unreadable().keys()):
            reason = self.physics.unreadable()[name]
            table = "state" if name in State.fields else "model"
            raise InputError(f"a stage cannot read {table}.{name}: {reason}")
        self.on_request = self.on_request.difference(self.physics.unreadable())

        self.rows = options.num_envs or _DEFAULT_ROWS
        self.values = self.physics.values(self.rows, None if options.on_gpu else WIDTH)
        added = self.parameters.keys() | (own.keys() - shared.keys())
        # A number becomes one of the tables' values, as their sizes are.
        numbers = {name for name in added if not np.ndim(own[name])}
        sizes = {dim for each in Model.fields.values() for dim in each.dims}
        sizes.update(self.values, episodes.bare_values(1, 1))
        taken = added & Model.fields.keys() | numbers & sizes
        for name in sorted(taken - {"episode_length"}):
            raise InputError(f"{task.__name__}: the engine keeps the name {name} for itself")

    def blueprint(self) -> TaskBlueprint:
        task = self.task
        model = parameters.table_with(task.model_type, self.fields)
        values = {**self.values, **compiled.values_of(self.fields, model)}
        sizes = {"rows": self.rows, "worlds": self.rows, **values}
        sizes["action_width"] = len(self.scene.actions.bounds)
        conditioning = observations.needs_conditioning(self.fields)
        report = self.physics.forward(self.on_request | self.fresh)
        parts = (
            observations.part_of(each, name, self.state, sizes)
            for name, each in self.observed.items()
        )
        return TaskBlueprint(
            scene=self.scene,
            kept=self.kept | self.lagging,
            on_request=self.on_request,
            parameters=self.parameters,
            cameras=self.rig.facts if self.rig else {},
            model=model,
            state=self.state,
            rows=self.rows,
            parts=(*parts, *(self.rig.parts if self.rig else ())),
            action_space=self.scene.actions.space,
            start=self._start(),
            advance=self._advance(),
            measures={name: each for name, each in self.info.items() if each},
            after_scoring=self._intervals(),
            part_stages={
                name: observations.writer_of(each, name, index, self.state)
                for index, (name, each) in enumerate(self.observed.items())
            },
            observe=[
                *_if(conditioning, observations.condition_observation),
                *(self.rig.observe if self.rig else ()),
            ],
            rewards=task.rewards,
            terminations=task.terminations,
            values=values,
            fill=self._fill,
            prepare=self._prepare,
            info=tuple(self.info),
            extra_programs={"report": report} if self.on_request else {},
            unreadable=unreadable_scratch(State),
            held_bytes={"the model and its ground": 2 * self.scene.mj.nbuffer},
            rows_per_thread=WIDTH,
        )

    def _on_request(self, names: Names) -> Names:
        """Return what `read` may compute: nothing if that would overwrite poses that lag."""
        if not _ON_REQUEST.isdisjoint(self.task.lagging):
            return frozenset()
        has_contacts = self.options.engine == "worldbatch" or names & CONTACTS
        usual = _ON_REQUEST.union({"qacc", "actuator_force"}, CONTACTS if has_contacts else ())
        if muscle_parts(self.scene.mj).any() and IN_JOINT_SPACE.isdisjoint(self.lagging):
            return usual | _OF_MUSCLES
        return usual

    def _start(self) -> Steps:
        for_starting = [*self.physics.restart(), *self.physics.forward(self.kept)]
        return [
            _shared(events.start_episode),
            *_if(self._roams, events.place_on_terrain),
            *(self.rig.start if self.rig else ()),
            *self.task.on_reset,
            _shared(events.hold_controls),
            *self.physics.set_const(),
            *_on_chosen(events.choose_starting, for_starting),
            *self.task.after_reset,
            *self._clearing(events.is_reset_on_request),
        ]

    def _advance(self) -> Steps:
        task = self.task
        has_synergies = self.scene.actions.mode == "synergy"
        release = _if(self.fields["max_delay"], actions.release_controls)
        return [
            *self._clearing(always),
            *task.before_physics,
            _shared(apply_synergies if has_synergies else actions.apply_action),
            *_if(self.fields["push"], events.push),
            *self._derived_after(*task.before_physics),
            *[*self.physics.step(), *release] * (self.scene.substeps - 1),
            *self.physics.step(self.lagging),
            _shared(events.contain_divergence),
            *_if(self._roams, events.stay_on_terrain),
            *task.after_physics,
            *self.physics.forward(self.fresh),
            *task.on_step,
            *self._derived_after(*task.after_physics, *task.on_step),
        ]

    def _intervals(self) -> Steps:
        """An event that moves something is followed by the outputs that the policy is to see."""
        stages = list(self.task.intervals)
        outputs = self.physics.forward(self.kept) if self._names(*stages) & _MOVING else []
        return [
            *(per_row(each, events.due(index)) for index, each in enumerate(stages)),
            *self._derived_after(*stages),
            *_on_chosen(events.choose_due, outputs),
        ]

    def _derived_after(self, *steps: Stage | Launch) -> list[Launch]:
        return self.physics.set_const() if self._names(*steps).intersection(SOURCES) else []

    def _clearing(self, when: Stage) -> list[Launch]:
        clear = final_info.clearer(self.state, tuple(self.info))
        return [per_row(clear, when)] if self.info else []

    @property
    def _roams(self) -> bool:
        """Whether the robot starts anywhere on its terrain, and may leave it."""
        has_terrain = self.options.terrain is not None and self.task.starts_on_terrain
        return has_terrain and self.scene.free_joint is not None

    def _prepare(self, state: Any) -> None:
        physics.prepare(self.physics, state)
        if self.rig:
            self.rig.prepare(state)

    def _fill(self, model: Table) -> None:
        self.physics.fill(model)
        compiled.fill(self.fields, model)

    def _shared_fields(self) -> Fields:
        """Return the values of the fields that every task's model has."""
        scene = self.scene
        rate = self.options.control_rate
        intervals = self.task.intervals.values()
        seconds = [
            getattr(self.options, each) if isinstance(each, str) else each for each in intervals
        ]
        return {
            "period": 1 / rate,
            "substeps": scene.substeps,
            "sensor_adr": scene.mj.sensor_adr,
            "interval_steps": np.round(np.multiply(seconds, rate)).clip(1, 2**30).astype(int),
            **scene.actions.fields(),
            **events.start_fields(scene),
            **events.randomisation_fields(scene),
            **observations.part_fields(self.observed, self.options.noise),
        }

    def _info_fields(self) -> tuple[tuple[str, Field], ...]:
        """Return an array for each entry of `info` that a stage computes."""
        return tuple(
            (name, Field("bool" if name == "success" else "float32", ("rows",)))
            for name, each in self.info.items()
            if each
        )

    def _terms(self) -> list[Any]:
        """Return the rewards, terminations, observations and `info`, whoever gave them."""
        options = self.options
        terms = (
            *self.task.rewards.values(),
            *self.task.terminations.values(),
            *self.info.values(),
            *(each.source for each in self.observed.values()),
            *options.rewards.values(),
            *options.terminations.values(),
            *options.observations.values(),
        )
        return [
            each for term in terms for each in (term if isinstance(term, tuple | list) else [term])
        ]

    def _names(self, *steps: Any) -> Names:
        """Return every name in these stages and in those that they call."""
        freezer = Freezer(self.options.on_gpu)
        stages = (each.stage if isinstance(each, Launch) else each for each in steps)
        reached = Fingerprint(*map(freezer.stage, filter(is_stage, stages))).functions
        own = (each for each in reached if not str(each.__module__).startswith(_ENGINE))
        return frozenset(freezer.names).union(*(names_in(each.__code__) for each in own))


def _shared(stage: Stage, when: Stage | None = None) -> Launch:
    """Launch a stage on the tables that all tasks have, so that one kernel serves them all."""
    return replace(per_row(stage, when), tables=(Model, State))


def _if(condition: object, stage: Stage) -> list[Launch]:
    return [_shared(stage)] if condition else []


def _on_chosen(choose: Stage, launches: Sequence[Launch]) -> list[Launch]:
    return [_shared(choose, always), *launches, per_block(calls.choose_all)] if launches else []


def _check_stages(
    task: "type[Task]", observed: Mapping[str, Observation], info: Mapping[str, Stage | None]
) -> None:
    def check(where: str, stages: Iterable[Any]) -> None:
        for each in stages:
            if not isinstance(each, Launch):
                check_stage(each, f"{task.__name__}.{where}", arguments=3)

    for name in _EVENTS:
        if not isinstance(getattr(task, name), tuple | list):
            raise InputError(f"{task.__name__}.{name} must be a tuple of stages")
        check(name, getattr(task, name))
    for name, term in task.rewards.items():
        if not isinstance(term, tuple) or len(term) != 2:
            raise InputError(f"{task.__name__}.rewards[{name!r}] must be (stage, weight)")
        check("rewards", term[:1])
    check("intervals", task.intervals)
    check("terminations", task.terminations.values())
    check("info", filter(None, info.values()))
    if not observed or not all(isinstance(each, Observation) for each in observed.values()):
        raise InputError(f"{task.__name__}.observations must map names to an Observation each")
