"""The physics inside a task's step: its substeps, and the outputs that users' stages may read."""

from dataclasses import replace
from typing import Any

from worldbatch.core.blueprint import unreadable_scratch
from worldbatch.jit.stage import Launch, Stage
from worldbatch.rigid import forward
from worldbatch.rigid.dynamics.sensors import report_forces
from worldbatch.rigid.dynamics.smooth import kinematics
from worldbatch.rigid.io.bodies import first_state
from worldbatch.rigid.io.compiled import CompiledModel
from worldbatch.rigid.io.sensors import unread_sensors
from worldbatch.rigid.io.source import MjModel
from worldbatch.rigid.task.mujoco_runner import SUBSTEP
from worldbatch.rigid.task.tables import State

_POSES = frozenset({"xpos", "xquat", "site_xpos", "site_xquat"})
_SOLVED = frozenset({"qacc", "contact", "contact_push"})  # which MuJoCo's batch keeps to itself


def substeps(
    compiled: CompiledModel, engine: str, control: Stage, decimation: int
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
        pipeline = _pipeline(compiled)
        early = [control, *forward.launches(pipeline.step(compiled.mj))]
        last = [control, *forward.launches(pipeline.step(compiled.mj, [report_forces]))]
    return early * (decimation - 1) + last


def outputs_on_demand(compiled: CompiledModel, engine: str) -> list[Launch]:
    """Return what brings the engine's outputs up to date, if a user's stage reads them."""
    sensing = (*_pipeline(compiled).forward, report_forces, *forward.sensor_stages(compiled.mj))
    sensed = frozenset({"sensordata"})
    if engine == "mujoco":
        sensed |= _SOLVED
    return [
        *(replace(each, only_for=_POSES) for each in forward.launches(forward.POSES)),
        *(replace(each, only_for=sensed) for each in forward.launches(sensing)),
    ]


def _pipeline(compiled: CompiledModel) -> forward.Pipeline:
    return forward.ARTICULATED if compiled.is_articulated else forward.WITH_MATRIX


def unreadable(mj: MjModel, state: type[State]) -> dict[str, str]:
    """Return the fields that a user's stage may not name, each with the reason."""
    reasons = unreadable_scratch(state)
    if unread := unread_sensors(mj, range(mj.nsensor)):
        reasons["sensordata"] = f"the engine does not compute the sensor {', '.join(unread)}"
    return reasons


def prepare(compiled: CompiledModel, state: Any) -> None:
    """Write what no reset writes: each world's settings, and the mocap bodies' poses."""
    compiled.prepare(state)
    first = first_state(compiled.mj, keyframe=None)
    state.mocap_pos[:] = first["mocap_pos"]
    state.mocap_quat[:] = first["mocap_quat"]
