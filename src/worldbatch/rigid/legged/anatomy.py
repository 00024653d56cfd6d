"""Finds a robot's base, feet, joints and standing pose."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from worldbatch.rigid.legged import linkages
from worldbatch.rigid.legged.crouch import Legs, crouched
from worldbatch.rigid.legged.options import LeggedOptions
from worldbatch.rigid.model.arrays import Numbers
from worldbatch.rigid.model.bodies import moving_dofs
from worldbatch.rigid.model.meshes import mesh_points
from worldbatch.rigid.model.source import MjModel, index_of, mujoco, name_of, word_for
from worldbatch.rigid.records import BOX, CAPSULE, CYLINDER, FREE, HEIGHTFIELD, MESH, SLIDE
from worldbatch.util.errors import InputError

_HOME_NAMES = ("home", "stand", "standing")
_NEAR_GROUND = 0.1  # of the robot's height: a leg that ends higher is no leg
_WIDEST_ANGLE = 1e3  # radians
_CLOSED = 0.01  # metres or radians by which an equality may be open
_ON_SOLE = 0.02  # of the robot's height


@dataclass(frozen=True)
class Anatomy:
    """Indices are the model's own.

    Attributes:
        free_joint: The joint that the robot floats on.
        servos: The actuators on hinges and slides of the robot.
        driven: Those of them that the policy sets.
        home: `qpos`, with the soles on z = 0.
        height: Of the base at home.
        heading: The quaternion of level axes that look the way the robot does at home.
        upright: Those axes in the base's frame.
        soles: For each foot, the spheres `[n, 4]` that it stands on, in its own frame.
        footprints: Where each foot stands, from the base and along those axes.
        is_tied: Whether each driven joint is in an equality, and so cannot be moved alone.
    """

    free_joint: int
    base: int
    feet: list[int]
    servos: Numbers
    driven: Numbers
    home: Numbers
    height: float
    heading: Numbers
    upright: Numbers
    soles: list[Numbers]
    footprints: Numbers
    is_tied: Numbers

    @property
    def phases(self) -> Numbers:
        """Each foot's lag in the gait: neighbours alternate, which makes a walk, trot or tripod."""
        x, y = self.footprints.T
        is_left = y > y.mean()
        rank = ((x > x[:, None]) & (is_left == is_left[:, None])).sum(axis=1)
        return (rank + is_left) % 2 / 2


def study(mj: MjModel, options: LeggedOptions) -> Anatomy:
    free_joint, servos = _floating_tree(mj, options.base)
    root = int(mj.jnt_bodyid[free_joint])
    base = root if options.base is None else index_of(mj, "body", options.base, mj.nbody)
    joints = mj.actuator_trnid[servos, 0]
    data = mujoco.MjData(mj)
    data.qpos = _given_pose(mj, joints, options.home)
    mujoco.mj_kinematics(mj, data)
    ties = linkages.tied_dofs(mj)[: None if options.linkages else 0]
    moved_by = linkages.with_tied(ties, moving_dofs(mj))
    carries = moved_by[:, mj.jnt_dofadr[joints]]
    passive = ties.any(axis=0) & ~np.isin(mj.dof_jntid, joints)
    if len(ties):
        data.qpos = _closed_pose(mj, data.qpos, passive)
        mujoco.mj_kinematics(mj, data)
    if options.feet is None:
        feet = _find_feet(mj, data, root, carries)
    else:
        feet = [index_of(mj, "body", name, mj.nbody) for name in dict.fromkeys(options.feet)]
    _check_feet(mj, feet, carries)
    in_legs = carries[feet].any(axis=0)
    if options.home is None:
        bending = Legs(joints[in_legs], passive & moved_by[feet].any(axis=0), bool(len(ties)))
        data.qpos = crouched(mj, data.qpos, free_joint, bending, _lowest(mj, data, feet))
        mujoco.mj_kinematics(mj, data)

    floor = min(_heights(mj, data, foot).min() for foot in feet)
    if (height := data.xpos[base, 2] - floor) <= 0:
        raise InputError("the base is not above the feet; set home, base or feet")
    soles = [_sole(mj, data, foot, height) for foot in feet]
    heading, upright = _level_axes(data, base)
    centres = [_placed(data, *each).mean(axis=0) for each in zip(feet, soles, strict=True)]
    home = data.qpos.copy()
    home[mj.jnt_qposadr[free_joint] + np.arange(3)] -= *data.xpos[base, :2], floor
    driven = servos if options.joints == "all" else servos[in_legs]
    footprints = (np.array(centres) - data.xpos[base]) @ _axes(heading)[:, :2]
    return Anatomy(
        free_joint,
        base,
        feet,
        servos,
        driven,
        home,
        float(height),
        heading,
        upright,
        soles,
        footprints,
        np.asarray(ties[:, mj.jnt_dofadr[mj.actuator_trnid[driven, 0]]].any(axis=0)),
    )


def _floating_tree(mj: MjModel, base: str | None) -> tuple[int, Numbers]:
    """Return the free joint that carries the base, or else the most actuators, and those."""
    free = np.flatnonzero(mj.jnt_type == FREE)
    if base is not None:
        free = free[mj.jnt_bodyid[free] == mj.body_rootid[index_of(mj, "body", base, mj.nbody)]]
    if not len(free):
        where = "the model" if base is None else f"base={base!r}"
        raise InputError(f"{where} has no free joint; give the robot's base a <freejoint/>")
    on_joints = [word_for(mujoco.mjtTrn, each).startswith("joint") for each in mj.actuator_trntype]
    actuators = np.flatnonzero(on_joints)
    joints = mj.actuator_trnid[actuators, 0]
    owned = mj.body_rootid[mj.jnt_bodyid[joints]] == mj.jnt_bodyid[free, None]
    owned &= mj.jnt_type[joints] >= SLIDE
    if not owned.any():
        raise InputError(
            "the robot has no actuators on joints; add a <motor> or <position> to each"
        )
    best = owned.sum(axis=1).argmax()
    joints, counts = np.unique(joints[owned[best]], return_counts=True)
    if counts.max() > 1:
        name = name_of(mj, "joint", joints[counts.argmax()])
        raise InputError(f"the joint {name} has {counts.max()} actuators; keep one")
    return int(free[best]), actuators[owned[best]]


def _given_pose(mj: MjModel, joints: Numbers, home: str | tuple[float, ...] | None) -> Numbers:
    if isinstance(home, str):
        return np.array(mj.key_qpos[index_of(mj, "keyframe", home, mj.nkey)])
    named = [key for key in range(mj.nkey) if mj.key(key).name.lower() in _HOME_NAMES]
    qpos = np.array(mj.key_qpos[[*named, 0][0]] if mj.nkey else mj.qpos0)
    if home is not None:
        angles = np.array(home)
        if angles.shape != joints.shape or not (np.abs(angles) < _WIDEST_ANGLE).all():
            raise InputError(f"home={home!r:.80}: expected a keyframe, or {len(joints)} angles")
        qpos[mj.jnt_qposadr[joints]] = angles
    return qpos


def _closed_pose(mj: MjModel, qpos: Numbers, passive: Numbers) -> Numbers:
    """Let the joints without an actuator follow those that have one."""
    if linkages.widest_gap(mj, qpos)[0] > _CLOSED:
        qpos = linkages.closed(mj, qpos, passive)
    gap, name = linkages.widest_gap(mj, qpos)
    if not gap <= _CLOSED:
        raise InputError(
            f"the pose at home leaves the equality {name} open by {gap:.3g}; set home to a "
            "keyframe or to angles at which it can close"
        )
    return qpos


def _find_feet(mj: MjModel, data: Any, root: int, carries: Numbers) -> list[int]:
    """Return the lowest body of each limb that ends near the ground."""
    bodies = np.flatnonzero((mj.body_rootid == root) & carries.any(axis=1)).tolist()
    lows = {body: own.min() for body in bodies if len(own := _heights(mj, data, body))}
    floor = min(lows.values(), default=0.0)
    feet: list[int] = []
    for body in sorted(lows, key=lows.__getitem__):
        # A toe and a heel share most of their actuators, and are one foot.
        is_new = (2 * (carries[feet] & carries[body]).sum(axis=1) <= carries[body].sum()).all()
        if is_new and lows[body] < floor + _NEAR_GROUND * (data.xpos[root, 2] - floor):
            feet.append(body)
    return sorted(feet)


def _check_feet(mj: MjModel, feet: list[int], carries: Numbers) -> None:
    if len(feet) < 2:
        found = [name_of(mj, "body", foot) for foot in feet]
        raise InputError(
            f"the robot needs two feet or more, and has {found}; name their bodies in feet, "
            "or set home to a pose in which it stands"
        )
    for foot in feet:
        if not carries[foot].any() or not len(_spheres(mj, foot)):
            name = name_of(mj, "body", foot)
            raise InputError(
                f"feet: {name} must hang from an actuator, and have a geom that collides"
            )


def colliding(mj: MjModel) -> Numbers:
    """Return whether each geom can touch any other."""
    is_paired = np.isin(np.arange(mj.ngeom), [mj.pair_geom1, mj.pair_geom2])
    return np.asarray((mj.geom_contype | mj.geom_conaffinity).astype(bool) | is_paired)


def _spheres(mj: MjModel, body: int) -> Numbers:
    """Return centres and radii `[n, 4]`, in a body's frame, of what it could stand on."""
    found = [np.zeros((0, 4))]
    for geom in np.flatnonzero(colliding(mj) & (mj.geom_bodyid == body)):
        kind = mj.geom_type[geom]
        size = mj.geom_size[geom]
        radius = 0.0
        if kind == MESH:
            points = mesh_points(mj, mj.geom_dataid[geom])
        elif kind in (BOX, CYLINDER):
            corners = np.array([*itertools.product((1, -1), repeat=3)])
            points = corners * (size if kind == BOX else size[[0, 0, 1]] * [0.5**0.5, 0.5**0.5, 1])
        elif kind > HEIGHTFIELD:
            radius = size[0] if kind <= CAPSULE else size.min()
            points = np.outer([1, -1], [0, 0, size[1] * (kind == CAPSULE)])
        else:
            continue
        points = points @ _axes(mj.geom_quat[geom]).T + mj.geom_pos[geom]
        found.append(np.column_stack([points, np.full(len(points), radius)]))
    return np.unique(np.concatenate(found), axis=0)


def _axes(quat: Numbers) -> Numbers:
    axes = np.zeros(9)
    mujoco.mju_quat2Mat(axes, quat)
    return axes.reshape(3, 3)


def _placed(data: Any, body: int, spheres: Numbers) -> Numbers:
    """Return the lowest point of each sphere."""
    centres = spheres[:, :3] @ data.xmat[body].reshape(3, 3).T + data.xpos[body]
    return np.asarray(centres - np.outer(spheres[:, 3], [0, 0, 1]))


def _heights(mj: MjModel, data: Any, body: int) -> Numbers:
    return _placed(data, body, _spheres(mj, body))[:, 2]


def _lowest(mj: MjModel, data: Any, feet: list[int]) -> dict[int, Numbers]:
    """Return the centre of each foot's lowest sphere, in its own frame."""
    return {foot: _spheres(mj, foot)[_heights(mj, data, foot).argmin(), :3] for foot in feet}


def _sole(mj: MjModel, data: Any, foot: int, height: float) -> Numbers:
    """Return up to four of a foot's lowest spheres: those that reach furthest along diagonals."""
    spheres = _spheres(mj, foot)
    heights = _heights(mj, data, foot)
    low = spheres[heights < heights.min() + _ON_SOLE * height]
    reach = _placed(data, foot, low)[:, :2] @ [[1, 1, -1, -1], [1, -1, 1, -1]]
    return np.asarray(low[np.unique(reach.argmax(axis=0))])


def _level_axes(data: Any, base: int) -> tuple[Numbers, Numbers]:
    """Return level axes that look along the base's x: as a quaternion in the world, and in it."""
    x, y, _ = data.xmat[base, ::3]
    heading = np.arctan2(y, x) if np.hypot(x, y) > 0.5 else 0.0
    level = np.array([np.cos(heading / 2), 0, 0, np.sin(heading / 2)])
    upright = np.zeros(4)
    mujoco.mju_mulQuat(upright, data.xquat[base] * [1, -1, -1, -1], level)
    return level, upright
