"""Puts a batch of robots together from its options: the stages, in order, and the model."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from worldbatch.core.blueprint import Blueprint, unreadable_scratch
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.jit.stage import Launch, Stage, always, per_block, per_row
from worldbatch.rigid import programs
from worldbatch.rigid.legged import tables, transfer
from worldbatch.rigid.legged.fields import task_fields
from worldbatch.rigid.legged.options import LeggedOptions
from worldbatch.rigid.legged.scene import Scene, build
from worldbatch.rigid.legged.stages import control, judging, observing, rewards, sensing, starts
from worldbatch.rigid.model.compiled import CompiledModel
from worldbatch.rigid.model.sensors import has_sensors, unread_sensors
from worldbatch.rigid.model.source import name_of
from worldbatch.rigid.stages.constants import set_const
from worldbatch.rigid.stages.kinematics import place_bodies
from worldbatch.rigid.stages.reports import report_forces, report_poses

_ACTION_RANGE = 3.0
_USUAL_ROWS = 256
_POSES = frozenset({"xpos", "xquat", "site_xpos", "site_xquat"})
_SOLVED = ("qacc", "contact", "contact_push")  # which MuJoCo's batch keeps to itself


@dataclass(frozen=True, kw_only=True)
class LeggedBlueprint(Blueprint):
    scene: Scene
    reported: frozenset[str]  # the fields that the program `report` writes


def describe(options: LeggedOptions) -> LeggedBlueprint:
    scene = build(options)
    rows = options.num_envs or _USUAL_ROWS
    compiled = CompiledModel(scene.mj, table=tables.Model, more=task_fields(scene, options))
    feet = [name_of(scene.mj, "body", foot) for foot in scene.robot.feet]
    sense = per_block(sensing.sense)
    solver = programs.ARTICULATED if compiled.is_articulated else programs.WITH_MATRIX
    reports = _reports(scene, solver, options.engine)
    return LeggedBlueprint(
        scene=scene,
        reported=frozenset().union(*(each.only_for for each in reports)),
        model=tables.Model,
        state=tables.State,
        rows=rows,
        parts=observing.parts(options, scene.joint_names, feet),
        action_space=Box(-_ACTION_RANGE, _ACTION_RANGE, (len(scene.joints),), np.float32),
        start=[starts.start_episode, per_block(set_const), sense, observing.read_sensors, *reports],
        advance=[
            per_row(starts.clear_info, when=always),
            control.take_action,
            *_physics(scene, solver, options.engine),
            judging.end_physics,
            sense,
            *reports,
            judging.judge,
            observing.read_sensors,
        ],
        observe=[observing.show],
        rewards=rewards.REWARDS,
        terminations=rewards.TERMINATIONS,
        values=compiled.values(rows, None if options.on_gpu else WIDTH),
        fill=compiled.fill,
        prepare=functools.partial(_prepare, scene, compiled),
        info=("velocity_error", "yaw_error", "fallen", "swing_height", "foot_slip"),
        extra_programs={"report": [replace(each, only_for=frozenset()) for each in reports]},
        unreadable=_unreadable(scene),
        held_bytes={"the robot and its ground": 2 * scene.mj.nbuffer},
        rows_per_thread=WIDTH,
    )


def _physics(scene: Scene, solver: programs.Solver, engine: str) -> list[Stage | Launch]:
    earlier: list[Stage | Launch]
    if engine == "mujoco":
        earlier = [control.aim_servos, transfer.SUBSTEP] * (scene.substeps - 1)
        collide = programs.launches((place_bodies, *programs.COLLIDE))  # MuJoCo keeps no contacts
        return [*earlier, *collide, control.aim_servos, transfer.SUBSTEP]
    accelerate: list[Stage | Launch] = [control.aim_servos, *programs.launches(solver.accelerate)]
    integrate = programs.launches(solver.implicitfast)
    earlier = [*accelerate, *integrate] * (scene.substeps - 1)
    return [*earlier, *accelerate, per_block(report_forces), *integrate]


def _reports(scene: Scene, solver: programs.Solver, engine: str) -> list[Launch]:
    """Return what brings the engine's outputs up to date, for a user's stage that reads them."""
    forward = (
        *solver.accelerate,
        report_forces,
        *(programs.SENSE if has_sensors(scene.mj) else ()),
    )
    readers = {"sensordata", *(_SOLVED if engine == "mujoco" else ())}
    return [
        *(replace(per_block(each), only_for=_POSES) for each in (place_bodies, report_poses)),
        *(replace(per_block(each), only_for=frozenset(readers)) for each in forward),
    ]


def _unreadable(scene: Scene) -> dict[str, str]:
    reasons = unreadable_scratch(tables.State)
    if unread := unread_sensors(scene.mj, range(scene.mj.nsensor)):
        reasons["sensordata"] = f"the engine does not compute the sensor {', '.join(unread)}"
    return reasons


def _prepare(scene: Scene, compiled: CompiledModel, state: Any) -> None:
    compiled.prepare(state)
    mj = scene.mj
    mocaps = scene.mj.body_mocapid >= 0
    state.mocap_pos[:] = mj.body_pos[mocaps]
    state.mocap_quat[:] = mj.body_quat[mocaps]
