"""The physics inside a task's step: its substeps, and the outputs that users' stages may read."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from worldbatch.core.blueprint import unreadable_scratch
from worldbatch.jit.stage import Launch, Stage
from worldbatch.rigid import forward, outputs
from worldbatch.rigid.dynamics.smooth import kinematics
from worldbatch.rigid.forward import Pipeline
from worldbatch.rigid.io.compiled import CompiledModel, note_sources
from worldbatch.rigid.io.sensors import unread_sensors
from worldbatch.rigid.io.source import MjModel
from worldbatch.rigid.settings import SETTINGS
from worldbatch.rigid.tables import ON_DEMAND
from worldbatch.rigid.task.mujoco_runner import SUBSTEP
from worldbatch.rigid.task.tables import State

_SOLVED = frozenset({"qacc", "contact", "contact_push"})  # which MuJoCo's batch keeps to itself


def pipeline_for(compiled: CompiledModel, names: Iterable[str]) -> Pipeline:
    """Return the pipeline with the settings and the outputs among these names."""
    asked = frozenset(names).intersection((*SETTINGS, *ON_DEMAND))
    return Pipeline(compiled, asked, compiled.is_articulated)


def substeps(
    pipeline: Pipeline, engine: str, control: Stage, decimation: int
) -> list[Stage | Launch]:
    """Return `decimation` time steps, each after the row's stage `control` has set `ctrl`.

    The last one leaves its contacts and `actuator_force`.
    """
    early: list[Stage | Launch]
    last: list[Stage | Launch]
    if engine == "mujoco":
        early = [control, SUBSTEP]
        # MuJoCo's batch keeps no contacts, so they are found here.
        last = [*forward.launches((kinematics, *forward.COLLISION)), control, SUBSTEP]
    else:
        unread = replace(pipeline, asked=pipeline.asked.difference(ON_DEMAND))
        early = [control, *forward.launches(unread.step())]
        last = [control, *forward.launches(unread.step(reports=True))]
    return early * (decimation - 1) + last


def outputs_on_demand(pipeline: Pipeline, engine: str) -> list[Launch]:
    """Return what brings the engine's outputs up to date, if a user's stage reads them."""
    posing = (kinematics, outputs.report_poses)
    sensing = (*pipeline.forward(), *pipeline.report(senses=True))
    sensed = pipeline.asked.intersection(ON_DEMAND) - outputs.POSES | {"sensordata"}
    if engine == "mujoco":
        sensed |= _SOLVED
    return [
        *(
            replace(each, only_for=pipeline.asked & outputs.POSES)
            for each in forward.launches(posing)
        ),
        *(replace(each, only_for=sensed) for each in forward.launches(sensing)),
    ]


def unreadable(mj: MjModel, state: type[State]) -> dict[str, str]:
    """Return the fields that a user's stage may not name, each with the reason."""
    reasons = unreadable_scratch(state)
    if unread := unread_sensors(mj, range(mj.nsensor)):
        reasons["sensordata"] = f"the engine does not compute the sensor {', '.join(unread)}"
    return reasons


def prepare(compiled: CompiledModel, state: Any) -> None:
    """Write what no reset writes: each world's settings, mocap poses and active equalities."""
    mj = compiled.mj
    compiled.fill(state)
    note_sources(state)
    state.mocap_pos[:] = mj.body_pos[mj.body_mocapid >= 0]
    state.mocap_quat[:] = mj.body_quat[mj.body_mocapid >= 0]
    state.eq_active[:] = mj.eq_active0
