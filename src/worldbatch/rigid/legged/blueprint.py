"""Puts a batch of robots together from its options: the stages, in order, and the model."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from worldbatch.core.blueprint import Blueprint
from worldbatch.core.cpu.vectors import WIDTH
from worldbatch.core.stage import Launch, Stage, always, per_block, per_row
from worldbatch.rigid import programs
from worldbatch.rigid.legged import tables, transfer
from worldbatch.rigid.legged.fields import task_fields
from worldbatch.rigid.legged.options import LeggedOptions
from worldbatch.rigid.legged.scene import Scene, build
from worldbatch.rigid.legged.stages import control, judging, observing, rewards, sensing, starts
from worldbatch.rigid.model.compiled import CompiledModel
from worldbatch.rigid.model.source import name_of
from worldbatch.rigid.stages.reports import report_forces

_ACTION_RANGE = 3.0
_USUAL_ROWS = 256


@dataclass(frozen=True, kw_only=True)
class LeggedBlueprint(Blueprint):
    scene: Scene


def describe(options: LeggedOptions) -> LeggedBlueprint:
    scene, rows = build(options), options.num_envs or _USUAL_ROWS
    compiled = CompiledModel(scene.mj, table=tables.Model, more=task_fields(scene, options))
    feet = [name_of(scene.mj, "body", foot) for foot in scene.robot.feet]
    sense = per_block(sensing.sense)
    return LeggedBlueprint(
        scene=scene,
        model=tables.Model,
        state=tables.State,
        rows=rows,
        parts=observing.parts(options, scene.joint_names, feet),
        action_space=Box(-_ACTION_RANGE, _ACTION_RANGE, (len(scene.joints),), np.float32),
        start=[starts.start_episode, sense, observing.read_sensors],
        advance=[
            per_row(starts.clear_info, when=always),
            control.take_action,
            *_physics(options),
            judging.contain_divergence,
            sense,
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
        held_bytes={"the robot and its ground": 2 * scene.mj.nbuffer},
        rows_per_thread=WIDTH,
    )


def _physics(options: LeggedOptions) -> list[Stage | Launch]:
    if options.engine == "mujoco":
        return [control.aim_servos, transfer.SUBSTEP] * options.substeps
    accelerate: list[Stage | Launch] = [control.aim_servos, *programs.launches(programs.ACCELERATE)]
    integrate = programs.launches(programs.INTEGRATE["implicitfast"])
    earlier = [*accelerate, *integrate] * (options.substeps - 1)
    return [*earlier, *accelerate, per_block(report_forces), *integrate]


def _prepare(scene: Scene, compiled: CompiledModel, state: Any) -> None:
    compiled.prepare(state)
    mj, robot = scene.mj, scene.robot
    state.ctrl[:, robot.servos] = robot.home[mj.jnt_qposadr[mj.actuator_trnid[robot.servos, 0]]]
    mocaps = mj.body_mocapid >= 0
    state.mocap_pos[:], state.mocap_quat[:] = mj.body_pos[mocaps], mj.body_quat[mocaps]
