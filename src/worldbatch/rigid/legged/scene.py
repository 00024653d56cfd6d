"""The robot on its ground, with the PD servos, time step and settings that suit its size."""

import copy
import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.bodies import integrator
from worldbatch.rigid.io.conditioning import check_solvable
from worldbatch.rigid.io.source import (
    MjModel,
    MjSpec,
    is_disabled,
    mujoco,
    name_of,
    reading,
    unpack,
)
from worldbatch.rigid.io.support import check_limits, check_support
from worldbatch.rigid.legged import terrain
from worldbatch.rigid.legged.options import MAX_SUBSTEPS, LeggedOptions
from worldbatch.rigid.legged.robot import RobotInfo, inspect_robot
from worldbatch.rigid.legged.terrain import GroundMap, fixed_geoms, map_ground, replace_floor
from worldbatch.rigid.task import archive
from worldbatch.util.errors import InputError

BUNDLED = Path(__file__).with_name("pup.xml")

_GRAVITY = 9.81
_TYPICAL_HEIGHT = 0.28  # metres, of the robot that the next four suit. Others are scaled from it.
_ACTION_SCALE = 0.5
_GAIT_RATE = 3.0
_SWING_HEIGHT = 0.06
_PUSH = 0.5
_SATURATION = 0.7  # radians: a servo is made no stiffer than gives its whole torque at this error
_DAMPING_TIME = 0.09  # of the time that a pendulum as long as the robot takes for a radian
_FOR_HIGH_STEPS = 1.5  # a joint that lags behind its target needs farther ones to clear a step
_HOLDING = 3  # how much stiffer a joint is that the policy does not drive


_SECONDS = 1.0
_FASTEST = 200.0  # rad/s or m/s, beyond which a joint has blown up
_GROWTH = 1.5  # of the number of substeps, from one try to the next


@dataclass(frozen=True)
class Scene:
    """All that the options say of the robot and its ground.

    Attributes:
        files: The model as it was given, and the user's heights, by option.
        spec: The model as the task changed it. `mj` is that, compiled.
        starts: As in `Terrain`.
        changes: What the task replaced in the file, in words.
    """

    files: dict[str, tuple[str, bytes]]
    spec: MjSpec
    mj: MjModel
    robot: RobotInfo
    ground: GroundMap
    starts: Numbers | None
    substeps: int
    action_scale: float
    gait_rate: float
    swing_height: float
    push: float
    changes: list[str]

    @property
    def joints(self) -> Numbers:
        """Those that the policy drives, in the order of its actions."""
        return np.asarray(self.mj.actuator_trnid[self.robot.driven, 0])

    @property
    def home_ctrl(self) -> Numbers:
        ctrl = np.zeros(self.mj.nu)
        joints = self.mj.actuator_trnid[self.robot.servos, 0]
        ctrl[self.robot.servos] = self.robot.home[self.mj.jnt_qposadr[joints]]
        return ctrl

    @property
    def joint_names(self) -> list[str]:
        return [name_of(self.mj, "joint", joint) for joint in self.joints]

    @property
    def foot_geoms(self) -> Numbers:
        """Whether each geom moves with a foot."""
        welds = self.mj.body_weldid
        return np.isin(welds[self.mj.geom_bodyid], welds[self.robot.feet])


def build(options: LeggedOptions) -> Scene:
    """Load the robot, and put it on its ground with PD servos and a stable time step."""
    files = {
        "model": (".mjz", archive.archive_of(BUNDLED if options.model is None else options.model))
    }
    with reading(options.model if isinstance(options.model, str | os.PathLike) else "model"):
        spec = unpack(files["model"][1])
        original = spec.compile()
    check_limits(original)
    robot = inspect_robot(original, options)
    land = terrain.chosen(options)
    if land and land.starts is None:
        files["terrain"] = ".npy", terrain.as_file(land.heights)
    if options.terrain is not None or not len(fixed_geoms(original)):
        replace_floor(spec, original, land)
    size = robot.height / _TYPICAL_HEIGHT
    step_height = land.step_height if land else 0.0
    changes = [*_set_solver(spec, original), *_set_servos(spec, original, robot, options)]
    with reading("model"):
        mj = spec.compile()
    check_support(mj, remedy="Remove these")
    check_solvable(mj, remedy="")
    usual_swing = _SWING_HEIGHT * math.sqrt(size)
    action_scale = _ACTION_SCALE / math.sqrt(size)
    if step_height > usual_swing and _is_overdamped(mj, robot):
        action_scale *= _FOR_HIGH_STEPS
    action_scale = options.action_scale or action_scale
    substeps = stable_substeps(mj, robot, action_scale, options)
    mj.opt.timestep = spec.option.timestep = 1 / options.control_rate / substeps
    old_step = f"{original.opt.timestep:g} s"
    new_step = f"{mj.opt.timestep:g} s"
    if old_step != new_step:
        changes.insert(0, f"the time step from {old_step} to {new_step}")
    ground = map_ground(mj)
    if ground.half.min() <= robot.height:
        raise InputError(
            f"the ground is {2 * ground.half.min():.3g} m across, too little for a robot of "
            f"{robot.height:.3g} m; set terrain, or a wider terrain_cell"
        )
    return Scene(
        files=files,
        spec=spec,
        mj=mj,
        robot=robot,
        ground=ground,
        starts=land.starts if land else None,
        substeps=substeps,
        action_scale=action_scale,
        gait_rate=options.gait_rate or _GAIT_RATE / math.sqrt(size),
        swing_height=options.swing_height or max(usual_swing, step_height),
        push=_PUSH if options.push is None else options.push,
        changes=changes,
    )


def _set_solver(spec: MjSpec, mj: MjModel) -> list[str]:
    spec.option.noslip_iterations = 0
    spec.option.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_NATIVECCD)
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    settings = {
        "the convex collider": ("libccd" if is_disabled(mj, "nativeccd") else "native", "native"),
        "the integrator": (integrator(mj), "implicitfast"),
        "noslip iterations": (mj.opt.noslip_iterations, 0),
    }
    return [f"{name} from {old} to {new}" for name, (old, new) in settings.items() if old != new]


def _set_servos(spec: MjSpec, mj: MjModel, robot: RobotInfo, options: LeggedOptions) -> list[str]:
    """Make every actuator a PD controller within its own torque limit."""
    servos = robot.servos
    joints = mj.actuator_trnid[robot.servos, 0]
    torques = _torque_limits(mj, servos)
    is_driven = np.isin(servos, robot.driven)
    weight = mj.body_subtreemass[mj.jnt_bodyid[robot.free_joint]] * _GRAVITY
    stiffness = np.minimum(weight * robot.height, torques / _SATURATION)
    stiffness = np.where(is_driven, options.stiffness or stiffness, _HOLDING * stiffness)
    before = passive = mj.dof_damping[mj.jnt_dofadr[joints]]
    if options.joint_damping is not None:
        passive = np.full_like(before, options.joint_damping)
    damping = np.maximum(_damping_for(stiffness, robot) - passive, 0)
    if options.damping is not None:
        damping[is_driven] = options.damping
    actuators = spec.actuators
    own_joints = spec.joints
    for servo, joint, kp, kd, torque in zip(
        servos, joints, stiffness, damping, torques, strict=True
    ):
        actuator = actuators[servo]
        actuator.set_to_position(kp, kv=kd)
        actuator.gear = (1, 0, 0, 0, 0, 0)
        actuator.ctrllimited = False
        actuator.forcelimited = bool(np.isfinite(torque))
        actuator.forcerange = (-torque, torque) if actuator.forcelimited else (0, 0)
        if options.joint_damping is not None:
            own_joints[joint].damping[0] = options.joint_damping
    gains = f"stiffness {_span(stiffness)} and damping {_span(damping)}"
    changes = [f"the actuators to servos with {gains}"]
    if (before != passive).any():
        changes.append(f"their joints' damping of {_span(before)} to {_span(passive)}")
    return changes


def _is_overdamped(mj: MjModel, robot: RobotInfo) -> bool:
    """Tell whether a driven joint's passive damping alone is more than its servo should have."""
    passive = mj.dof_damping[mj.jnt_dofadr[mj.actuator_trnid[robot.driven, 0]]]
    return bool((passive > _damping_for(mj.actuator_gainprm[robot.driven, 0], robot)).any())


def _damping_for(stiffness: Numbers, robot: RobotInfo) -> Numbers:
    return stiffness * _DAMPING_TIME * math.sqrt(robot.height / _GRAVITY)


def _torque_limits(mj: MjModel, servos: Numbers) -> Numbers:
    def limit(is_limited: Numbers, bounds: Numbers) -> Numbers:
        return np.where(is_limited, np.abs(bounds).max(axis=1), np.inf)

    is_motor = ~mj.actuator_biasprm.any(axis=1) & mj.actuator_ctrllimited
    by_control = limit(is_motor, mj.actuator_ctrlrange * mj.actuator_gainprm[:, :1])
    force = np.minimum(by_control, limit(mj.actuator_forcelimited, mj.actuator_forcerange))
    by_joint = limit(mj.jnt_actfrclimited, mj.jnt_actfrcrange)[mj.actuator_trnid[servos, 0]]
    return np.minimum(force[servos] * np.abs(mj.actuator_gear[servos, 0]), by_joint)


def _span(values: Numbers) -> str:
    return " to ".join(dict.fromkeys(f"{end:.3g}" for end in (values.min(), values.max())))


def stable_substeps(
    mj: MjModel, robot: RobotInfo, action_scale: float, options: LeggedOptions
) -> int:
    """Return the smallest decimation at which the robot is stable in MuJoCo C, or refuse it.

    The decimation is the number of time steps in a step of the env.
    """
    substeps = options.min_substeps
    while trouble := _instability(mj, robot, action_scale, options.control_rate, substeps):
        if options.timestep is not None or substeps == MAX_SUBSTEPS:
            remedy = "leave timestep out" if options.timestep else "give that joint armature"
            raise InputError(
                f"the robot is unstable at a time step of {1 / options.control_rate / substeps:g} "
                f"s: {trouble}; {remedy}, or lower its stiffness"
            )
        substeps = _more(substeps)
    # A robot that was unstable once is near its limit, and contacts would push it over.
    return substeps if substeps == options.min_substeps else _more(substeps)


def _more(substeps: int) -> int:
    return min(math.ceil(substeps * _GROWTH), MAX_SUBSTEPS)


def _instability(
    mj: MjModel, robot: RobotInfo, action_scale: float, rate: float, substeps: int
) -> str | None:
    """Shake the robot with random actions, in the air, since its ground may be anywhere."""
    mj = copy.copy(mj)
    mj.opt.timestep = 1 / rate / substeps
    mj.opt.gravity = 0
    mj.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    data = mujoco.MjData(mj)
    rng = np.random.default_rng(0)
    data.qpos = robot.home
    data.ctrl[robot.servos] = robot.home[mj.jnt_qposadr[mj.actuator_trnid[robot.servos, 0]]]
    home = data.ctrl[robot.driven].copy()
    for step in range(round(_SECONDS / mj.opt.timestep)):
        if step % substeps == 0:
            data.ctrl[robot.driven] = home + rng.uniform(-1, 1, len(home)) * min(action_scale, 0.5)
        mujoco.mj_step(mj, data)
        if not (speeds := np.abs(data.qvel)).max() < _FASTEST:
            return f"the joint {name_of(mj, 'joint', mj.dof_jntid[speeds.argmax()])} blows up"
    return None
