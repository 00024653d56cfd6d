"""A task's model as its options leave it: on its ground, with its time step, pose and actions."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from worldbatch.rigid.io.arrays import Numbers, poses
from worldbatch.rigid.io.source import MjModel, MjSpec, index_of, mujoco, reading, unpack
from worldbatch.rigid.io.support import check_limits
from worldbatch.rigid.task import archive, servos, terrain
from worldbatch.rigid.task.actions import ActionMap, Mode, action_map
from worldbatch.rigid.task.options import TaskOptions
from worldbatch.rigid.task.terrain import GroundMap, Terrain
from worldbatch.rigid.types import GROUND_GEOMS, JointType
from worldbatch.util.checks import check_magnitude
from worldbatch.util.errors import InputError

Files = dict[str, tuple[str, bytes]]

_HOME_NAMES = ("home", "stand", "standing")
_CONVERTED_HOME = "default-pose"  # OpenSim's default coordinates, as MyoConverter names them
_PROBES = 4  # poses in which moment arms are measured, since one may vanish in any single pose
_LEAST_MOMENT = 1e-9


@dataclass(frozen=True, kw_only=True)
class Scene:
    """All that a task's options say of its model.

    Attributes:
        files: By option, the suffix and the content of each file that a checkpoint holds.
        spec: The model as the task changed it. `mj` is that, compiled.
        home: `qpos` at a reset.
        root: The top body of the robot, which is the tree with the most actuators.
        ground: The height map of the floor, if there is one.
        starts: As in `Terrain`.
        substeps: The time steps in a step of the env.
        changes: What the task replaced in the file, in words.
    """

    options: Any
    files: Files
    spec: MjSpec
    mj: MjModel
    home: Numbers
    home_ctrl: Numbers
    home_act: Numbers
    home_mocap: Numbers
    root: int
    actions: ActionMap
    ground: GroundMap | None
    starts: Numbers | None
    substeps: int
    changes: list[str]

    @property
    def free_joint(self) -> int | None:
        """The joint on which the robot floats, if any."""
        joint = int(self.mj.body_jntadr[self.root])
        return joint if joint >= 0 and self.mj.jnt_type[joint] == JointType.FREE else None

    @property
    def base_joints(self) -> Numbers:
        """The slides and hinges that stand for a free joint, as those of OpenSim's pelvis do.

        They are the top body's joints that no actuator drives, if a slide is among them.
        """
        mj = self.mj
        joints = np.flatnonzero(mj.jnt_bodyid == self.root)
        joints = joints[~_is_driven(mj, self.home)[joints]]
        return joints if (mj.jnt_type[joints] == JointType.SLIDE).any() else joints[:0]

    def posed(self, qpos: Numbers | None = None) -> Any:
        """Return an `MjData` with the poses of everything, by default at home."""
        return next(self.each_posed([self.home if qpos is None else qpos]))

    def each_posed(self, poses: Iterable[Numbers]) -> Iterator[Any]:
        """Yield one and the same `MjData` in each of these `qpos`."""
        data = mujoco.MjData(self.mj)
        data.mocap_pos = self.home_mocap[:, :3]
        data.mocap_quat = self.home_mocap[:, 3:]
        for qpos in poses:
            data.qpos = qpos
            mujoco.mj_kinematics(self.mj, data)
            yield data


def open_model(options: TaskOptions, default: Any) -> tuple[Files, MjSpec, MjModel]:
    """Return the model's archive as a file, and what it holds."""
    source = default if options.model is None else options.model
    if source is None:
        raise InputError("this task has no model of its own; set model to an MJCF file")
    content = archive.archive_of(source)
    with reading(source if isinstance(source, str | os.PathLike) else "model"):
        spec = unpack(content)
        mj = spec.compile()
    check_limits(mj)
    if mj.nu != mj.nactuator:
        raise InputError("a task needs one control for each actuator, which a <pid> may not have")
    return {"model": (".mjz", content)}, spec, mj


def terrain_files(land: Terrain | None) -> Files:
    """Return the user's own heights, which no seed brings back."""
    is_own = land is not None and land.starts is None
    return {"terrain": (".npy", terrain.as_file(land.heights))} if land and is_own else {}


def home_keyframe(mj: MjModel, name: object) -> int | None:
    if isinstance(name, str):
        try:
            return index_of(mj, "keyframe", name, mj.nkey)
        except InputError as error:
            raise InputError(f"home: {error}") from None
    names = [mj.key(key).name.lower() for key in range(mj.nkey)]
    fallback = names.index(_CONVERTED_HOME) if _CONVERTED_HOME in names else None
    return next((key for key, each in enumerate(names) if each in _HOME_NAMES), fallback)


def set_timestep(spec: MjSpec, mj: MjModel, timestep: float) -> list[str]:
    """Set the time step of a model and of its spec, and return that change in words, if any."""
    old = f"{mj.opt.timestep:g} s"
    mj.opt.timestep = spec.option.timestep = timestep
    return [] if old == f"{timestep:g} s" else [f"the time step from {old} to {timestep:g} s"]


def build(
    options: TaskOptions,
    default_model: Any,
    edit: Callable[[MjSpec, Any], list[str] | None],
    mode: Mode,
    action_bound: float,
) -> Scene:
    files, spec, mj = open_model(options, default_model)
    land = terrain.chosen(options, curriculum=False)
    if options.terrain is not None:
        terrain.replace_floor(spec, mj, land)
    changes = edit(spec, options) or []
    with reading("model"):
        mj = spec.compile()
        if options.stiffness is not None and len(servos.on_joints(mj)):
            changes.append(_set_servos(spec, mj, options.stiffness, options.damping))
            mj = spec.compile()
        elif options.stiffness is not None or options.damping is not None:
            raise InputError("stiffness needs actuators on joints, and damping needs stiffness")
    substeps = options.decimation(mj.opt.timestep)
    changes += set_timestep(spec, mj, 1 / options.control_rate / substeps)
    data = _at_home(mj, options.home, has_new_servos=options.stiffness is not None)
    floors = terrain.fixed_geoms(mj)
    floors = floors[np.isin(mj.geom_type[floors], GROUND_GEOMS)]
    return Scene(
        options=options,
        files=files | terrain_files(land),
        spec=spec,
        mj=mj,
        home=data.qpos.copy(),
        home_ctrl=data.ctrl.copy(),
        home_act=data.act.copy(),
        home_mocap=poses(data.mocap_pos, data.mocap_quat),
        root=robot_root(mj),
        actions=action_map(
            mj, mode, np.arange(mj.nu), data.ctrl, options.action_scale, action_bound
        ),
        ground=terrain.map_ground(mj, floors) if len(floors) else None,
        starts=land.starts if land else None,
        substeps=substeps,
        changes=changes,
    )


def robot_root(mj: MjModel) -> int:
    """Return the top body of the tree that has the most actuators, or else the most dofs."""
    data = _with_transmissions(mj, mujoco.MjData(mj))
    first = data.moment_rowadr[data.moment_rownnz > 0]
    dofs = data.moment_colind[first] if len(first) else np.arange(mj.nv)
    return int(np.bincount(mj.body_rootid[mj.dof_bodyid[dofs]], minlength=1).argmax())


def _is_driven(mj: MjModel, home: Numbers) -> Numbers:
    """Return whether an actuator has a moment arm about each joint, or one that it is tied to."""
    driven = np.zeros(mj.njnt, bool)
    data = mujoco.MjData(mj)
    data.qpos = home
    for turn in np.random.default_rng(0).uniform(-0.1, 0.1, (_PROBES, mj.nv)):
        mujoco.mj_integratePos(mj, data.qpos, turn, 1)
        _with_transmissions(mj, data)
        entries = slice(data.moment_rownnz.sum())
        dofs = data.moment_colind[entries][np.abs(data.actuator_moment[entries]) > _LEAST_MOMENT]
        driven[mj.dof_jntid[dofs]] = True
    tied = np.stack([mj.eq_obj1id, mj.eq_obj2id], axis=1)[couplings(mj)]
    for pair in tied[tied[:, 1] >= 0]:
        driven[pair] = driven[pair].any()
    return driven


def _with_transmissions(mj: MjModel, data: Any) -> Any:
    for compute in mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_transmission:
        compute(mj, data)
    return data


def _set_servos(spec: MjSpec, mj: MjModel, stiffness: float, damping: float | None) -> str:
    chosen = servos.on_joints(mj)
    inertia = 1 / mj.dof_invweight0[mj.jnt_dofadr[mj.actuator_trnid[chosen, 0]]]
    critical = 2 * np.sqrt(stiffness * inertia)
    gains = critical if damping is None else np.full(len(chosen), damping)
    return servos.make_servos(spec, mj, chosen, np.full(len(chosen), stiffness), gains)


def _at_home(mj: MjModel, home: str | tuple[float, ...] | None, has_new_servos: bool) -> Any:
    """Return data at home. Servos hold that pose, unless its keyframe has controls for them."""
    data = mujoco.MjData(mj)
    if (key := home_keyframe(mj, home)) is not None:
        mujoco.mj_resetDataKeyframe(mj, data, key)
    if isinstance(home, tuple):
        if len(home) != mj.nq:
            raise InputError(f"home={home!r:.80}: expected a keyframe, or {mj.nq} numbers")
        check_magnitude("home", np.array(home))
        data.qpos = home
    if isinstance(home, tuple) or has_new_servos or not data.ctrl.any():
        _with_transmissions(mj, data)
        held = servos.is_servo(mj) & (mj.actuator_gainprm[:, 0] != 0)
        data.ctrl[held] = (data.actuator_length * servos.control_per_length(mj))[held]
    if not data.act.any():
        filtered = servos.is_servo(mj) & (mj.actuator_actadr >= 0)
        data.act[mj.actuator_actadr[filtered]] = data.ctrl[filtered]
    return data


def couplings(mj: MjModel) -> Numbers:
    """Return the active equalities that make one joint follow another."""
    is_coupling = mj.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)
    return np.flatnonzero(is_coupling & mj.eq_active0.astype(bool))


def follow_couplings(mj: MjModel, qpos: Numbers) -> None:
    """Put each joint that follows another on its polynomial, in `qpos` of any batch shape."""
    for equality in couplings(mj):
        follower, leader = mj.jnt_qposadr[[mj.eq_obj1id[equality], mj.eq_obj2id[equality]]]
        moved = (qpos[..., leader] - mj.qpos0[leader]) * (mj.eq_obj2id[equality] >= 0)
        qpos[..., follower] = mj.qpos0[follower] + np.polyval(mj.eq_data[equality, 4::-1], moved)
