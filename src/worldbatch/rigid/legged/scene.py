"""The robot on its ground, with the PD servos, time step and settings that suit its size."""

import copy
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from worldbatch.rigid.io.arrays import Numbers, poses
from worldbatch.rigid.io.bodies import integrator
from worldbatch.rigid.io.conditioning import check_solvable
from worldbatch.rigid.io.source import MjModel, MjSpec, is_disabled, mujoco, name_of, reading
from worldbatch.rigid.io.support import check_support
from worldbatch.rigid.legged.options import LeggedOptions
from worldbatch.rigid.legged.robot import RobotInfo, inspect_robot
from worldbatch.rigid.task import terrain
from worldbatch.rigid.task.actions import ActionMap, action_map
from worldbatch.rigid.task.options import MAX_SUBSTEPS
from worldbatch.rigid.task.scene import Scene, open_model, set_timestep, terrain_files
from worldbatch.rigid.task.servos import make_servos, span, usual_damping, usual_stiffness
from worldbatch.rigid.task.synergies import synergy_map
from worldbatch.rigid.task.terrain import GroundMap, fixed_geoms, map_ground, replace_floor
from worldbatch.util.errors import InputError

BUNDLED = Path(__file__).with_name("pup.xml")

_ACTION_BOUND = 3.0
_TIMESTEP = 0.005
_TYPICAL_HEIGHT = 0.28  # metres, of the robot that the next four suit. Others are scaled from it.
_ACTION_SCALE = 0.5
_GAIT_RATE = 3.0
_SWING_HEIGHT = 0.06
_PUSH = 0.5
_FOR_HIGH_STEPS = 1.5  # a joint that lags behind its target needs farther ones to clear a step
_FOR_MUSCLES = 2 / 3  # of the gait's rate and swing, since muscles are slower than servos
_HOLDING = 3  # how much stiffer a joint is that the policy does not drive


_SECONDS = 1.0
_FASTEST = 200.0  # rad/s or m/s, beyond which a joint has blown up
_GROWTH = 1.5  # of the number of substeps, from one try to the next


@dataclass(frozen=True, kw_only=True)
class LeggedScene(Scene):
    robot: RobotInfo
    ground: GroundMap  # of all fixed geoms
    action_scale: float
    gait_rate: float
    swing_height: float
    push: float

    @property
    def joints(self) -> Numbers:
        """Those that the policy drives. With servos, they are in the order of its actions."""
        return self.robot.joints

    @property
    def joint_names(self) -> list[str]:
        return [name_of(self.mj, "joint", joint) for joint in self.joints]

    @property
    def foot_geoms(self) -> Numbers:
        """Whether each geom moves with a foot."""
        return np.asarray(self.robot.foot_bodies[self.mj.geom_bodyid])


def build(options: LeggedOptions) -> LeggedScene:
    """Load the robot, and put it on its ground with PD servos and a stable time step."""
    files, spec, original = open_model(options, BUNDLED)
    robot = inspect_robot(original, options)
    for name in ("stiffness", "damping", "joint_damping") * robot.has_muscles:
        if getattr(options, name) is not None:
            raise InputError(f"{name} is for a robot with servos, and this one has muscles")
    if options.synergies and not robot.has_muscles:
        raise InputError("synergies is for a robot with muscles, and this one has servos")
    land = terrain.chosen(options, options.curriculum)
    if options.terrain is not None or not len(fixed_geoms(original)):
        replace_floor(spec, original, land)
    size = robot.height / _TYPICAL_HEIGHT
    step_height = land.step_height if land else 0.0
    changes = [*_set_solver(spec, original), *_set_servos(spec, original, robot, options)]
    with reading("model"):
        mj = spec.compile()
    check_support(mj, remedy="Remove these")
    check_solvable(mj, remedy="")
    vigour = _FOR_MUSCLES if robot.has_muscles else 1
    usual_swing = vigour * _SWING_HEIGHT * math.sqrt(size)
    action_scale = _ACTION_SCALE / math.sqrt(size)
    if step_height > usual_swing and _is_overdamped(mj, robot):
        action_scale *= _FOR_HIGH_STEPS
    action_scale = options.action_scale or action_scale
    ctrl = _home_ctrl(mj, robot)
    if robot.has_muscles:
        substeps = options.decimation(mj.opt.timestep)
        actions = _muscle_actions(mj, robot, options)
    else:
        substeps = stable_substeps(mj, robot, action_scale, options)
        actions = action_map(mj, "position", robot.driven, ctrl, action_scale, _ACTION_BOUND)
    ground = map_ground(mj, fixed_geoms(mj))
    if ground.half.min() <= robot.height:
        raise InputError(
            f"the ground is {2 * ground.half.min():.3g} m across, too little for a robot of "
            f"{robot.height:.3g} m; set terrain, or a wider terrain_cell"
        )
    return LeggedScene(
        options=options,
        files=files | terrain_files(land),
        spec=spec,
        mj=mj,
        home=robot.home,
        home_ctrl=ctrl,
        home_act=np.zeros(mj.na),
        home_mocap=poses(mj.body_pos, mj.body_quat)[mj.body_mocapid >= 0],
        root=int(mj.jnt_bodyid[robot.free_joint]),
        actions=actions,
        robot=robot,
        ground=ground,
        starts=land.starts if land else None,
        substeps=substeps,
        action_scale=action_scale,
        gait_rate=options.gait_rate or vigour * _GAIT_RATE / math.sqrt(size),
        swing_height=options.swing_height or max(usual_swing, step_height),
        push=_PUSH if options.push is None else options.push,
        changes=[*set_timestep(spec, mj, 1 / options.control_rate / substeps), *changes],
    )


def _muscle_actions(mj: MjModel, robot: RobotInfo, options: LeggedOptions) -> ActionMap:
    if not options.synergies:
        return action_map(
            mj, "muscle", robot.driven, _home_ctrl(mj, robot), options.action_scale, 1
        )
    scale = options.action_scale or _ACTION_SCALE
    return synergy_map(mj, robot.driven, robot.joints, robot.home, scale, _ACTION_BOUND)


def _home_ctrl(mj: MjModel, robot: RobotInfo) -> Numbers:
    ctrl = np.zeros(mj.nu)
    ctrl[robot.servos] = robot.home[mj.jnt_qposadr[mj.actuator_trnid[robot.servos, 0]]]
    return ctrl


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
    """Make every actuator on a joint, but a muscle, a PD controller."""
    servos = robot.servos
    if not len(servos):
        return []
    joints = mj.actuator_trnid[servos, 0]
    is_driven = np.isin(servos, robot.driven)
    stiffness = usual_stiffness(mj, servos, mj.jnt_bodyid[robot.free_joint], robot.height)
    stiffness = np.where(is_driven, options.stiffness or stiffness, _HOLDING * stiffness)
    before = passive = mj.dof_damping[mj.jnt_dofadr[joints]]
    if options.joint_damping is not None:
        passive = np.full_like(before, options.joint_damping)
    damping = np.maximum(usual_damping(stiffness, robot.height) - passive, 0)
    if options.damping is not None:
        damping[is_driven] = options.damping
    if options.joint_damping is not None:
        own_joints = spec.joints
        for joint in joints:
            own_joints[joint].damping[0] = options.joint_damping
    changes = [make_servos(spec, mj, servos, stiffness, damping)]
    if (before != passive).any():
        changes.append(f"their joints' damping of {span(before)} to {span(passive)}")
    return changes


def _is_overdamped(mj: MjModel, robot: RobotInfo) -> bool:
    """Tell whether a driven joint's passive damping alone is more than its servo should have."""
    servos = np.intersect1d(robot.servos, robot.driven)
    passive = mj.dof_damping[mj.jnt_dofadr[mj.actuator_trnid[servos, 0]]]
    return bool((passive > usual_damping(mj.actuator_gainprm[servos, 0], robot.height)).any())


def stable_substeps(
    mj: MjModel, robot: RobotInfo, action_scale: float, options: LeggedOptions
) -> int:
    """Return the smallest decimation at which the robot is stable in MuJoCo C, or refuse it.

    The decimation is the number of time steps in a step of the env.
    """
    substeps = fewest = options.decimation(_TIMESTEP)
    while trouble := _instability(mj, robot, action_scale, options.control_rate, substeps):
        if options.timestep is not None or substeps == MAX_SUBSTEPS:
            remedy = "leave timestep out" if options.timestep else "give that joint armature"
            raise InputError(
                f"the robot is unstable at a time step of {1 / options.control_rate / substeps:g} "
                f"s: {trouble}; {remedy}, or lower its stiffness"
            )
        substeps = _more(substeps)
    # A robot that was unstable once is near its limit, and contacts would push it over.
    return substeps if substeps == fewest else _more(substeps)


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
    data.ctrl = _home_ctrl(mj, robot)
    home = data.ctrl[robot.driven].copy()
    for step in range(round(_SECONDS / mj.opt.timestep)):
        if step % substeps == 0:
            data.ctrl[robot.driven] = home + rng.uniform(-1, 1, len(home)) * min(action_scale, 0.5)
        mujoco.mj_step(mj, data)
        if not (speeds := np.abs(data.qvel)).max() < _FASTEST:
            return f"the joint {name_of(mj, 'joint', mj.dof_jntid[speeds.argmax()])} blows up"
    return None
