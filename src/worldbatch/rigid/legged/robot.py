"""Finds a robot's base, feet, joints and home pose.

Its legs may hold linkages: gears, tendons and closed loops, which are equality constraints.
"""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from worldbatch.rigid.io.actuators import muscle_parts
from worldbatch.rigid.io.arrays import Numbers, ranges
from worldbatch.rigid.io.bodies import moving_dofs
from worldbatch.rigid.io.geoms import colliding, mesh_points
from worldbatch.rigid.io.source import MjModel, index_of, is_disabled, mujoco, name_of, word_for
from worldbatch.rigid.legged.options import LeggedOptions
from worldbatch.rigid.task.scene import couplings, home_keyframe
from worldbatch.rigid.task.servos import on_joints
from worldbatch.rigid.types import GROUND_GEOMS, ROUNDED_GEOMS, SCALAR_JOINTS, GeomType, JointType
from worldbatch.util.errors import InputError

_NEAR_GROUND = 0.1  # of the robot's height: a leg that ends higher is no leg
_WIDEST_ANGLE = 1e3  # radians
_CLOSED = 0.01  # metres or radians by which an equality may be open
_ON_SOLE = 0.02  # of the robot's height


_STEP = 0.01  # of the robot's height, by which it is lowered at a time
_MAX_STEPS = 25
# A pose is bent enough once no joint must turn by more radians than this for one more step.
_ON_TWO_FEET = 0.075
_ON_MORE = 0.04
_AWAY_FROM_LIMITS = 0.2  # of a joint's range, which tells a knee the way to bend
_IK_ITERATIONS = 30
_IK_DAMPING = 1e-3
_UNLIMITED = 1e3  # radians
_OPEN = 1e-3  # metres or radians of an equality, at which the legs can bend no further
_SETTLED = 1e-5  # radians
_SINGULAR = 1e-4  # of the equalities' largest singular value
_LOWEST = 1e-6  # metres, of a robot that can be lowered


_CLOSING_ITERATIONS = 50
_CLOSING_DAMPING = 1e-10


@dataclass(frozen=True)
class RobotInfo:
    """Indices are the model's own.

    Attributes:
        free_joint: The joint that the robot floats on.
        servos: The actuators on hinges and slides of the robot.
        driven: The actuators that the policy sets: servos, or muscles if it `has_muscles`.
        joints: The joints that those move, but for any that an equality ties to another.
        home: `qpos`, with the soles on z = 0.
        height: Of the base at home.
        heading: The quaternion of level axes that look the way the robot does at home.
        upright: Those axes in the base's frame.
        soles: For each foot, the spheres `[n, 4]` that it stands on, each in its body's frame.
        sole_bodies: Those bodies: the foot, and with muscles its heel and toes.
        footprints: Where each foot stands, from the base and along those axes.
        foot_bodies: Whether each body is part of a foot.
        is_tied: Whether each of `joints` is in an equality, and so cannot be moved alone.
    """

    free_joint: int
    base: int
    feet: list[int]
    servos: Numbers
    driven: Numbers
    has_muscles: bool
    joints: Numbers
    home: Numbers
    height: float
    heading: Numbers
    upright: Numbers
    soles: list[Numbers]
    sole_bodies: list[Numbers]
    footprints: Numbers
    foot_bodies: Numbers
    is_tied: Numbers

    @property
    def phases(self) -> Numbers:
        """Each foot's phase offset: neighbours alternate, which makes a walk, trot or tripod."""
        x, y = self.footprints.T
        is_left = y > y.mean()
        rank = ((x > x[:, None]) & (is_left == is_left[:, None])).sum(axis=1)
        return (rank + is_left) % 2 / 2


def inspect_robot(mj: MjModel, options: LeggedOptions) -> RobotInfo:
    """Find the robot's base, feet, driven joints and home pose, where the options name none."""
    free_joint, servos, muscles = _floating_tree(mj, options.base)
    root = int(mj.jnt_bodyid[free_joint])
    has_muscles = bool(len(muscles))
    joints = joints_of(mj, muscles) if has_muscles else mj.actuator_trnid[servos, 0]
    data = mujoco.MjData(mj)
    data.qpos = _given_pose(mj, joints, options.home)
    mujoco.mj_kinematics(mj, data)
    ties = tied_dofs(mj) if options.linkages else np.zeros((0, mj.nv), bool)
    moved_by = with_tied(ties, moving_dofs(mj))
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
    if options.base is not None:
        base = index_of(mj, "body", options.base, mj.nbody)
    else:  # a musculoskeletal model's own axes are those of its pelvis
        base = _hip_body(mj, feet) if has_muscles else root
    if options.home is None and not has_muscles:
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
    foot_bodies = np.isin(mj.body_weldid, mj.body_weldid[feet])
    if has_muscles:  # whose heels and toes are bodies of their own
        lows = [_heights(mj, data, body).min(initial=np.inf) for body in range(mj.nbody)]
        foot_bodies |= (np.array(lows) < floor + _ON_SOLE * height) & (mj.body_rootid == root)
    parts = [_foot_parts(mj, foot, foot_bodies & has_muscles) for foot in feet]
    spheres = [[_sole(mj, data, body, height) for body in bodies] for bodies in parts]
    is_driven = carries[foot_bodies].any(axis=0) | (options.joints == "all")
    joints = joints[is_driven]
    driven = (
        muscles[spanned(mj, muscles)[:, joints].any(axis=1)] if has_muscles else servos[is_driven]
    )
    footprints = (np.array(centres) - data.xpos[base]) @ _axes(heading)[:, :2]
    return RobotInfo(
        free_joint=free_joint,
        base=base,
        feet=feet,
        servos=servos,
        driven=driven,
        has_muscles=has_muscles,
        joints=joints,
        home=home,
        height=float(height),
        heading=heading,
        upright=upright,
        soles=[np.vstack(each) for each in spheres],
        sole_bodies=[np.repeat(p, [*map(len, s)]) for p, s in zip(parts, spheres, strict=True)],
        footprints=footprints,
        foot_bodies=foot_bodies,
        is_tied=np.asarray(ties[:, mj.jnt_dofadr[joints]].any(axis=0)),
    )


def _floating_tree(mj: MjModel, base: str | None) -> tuple[int, Numbers, Numbers]:
    """Return the free joint that carries the base, or else the most actuators.

    With it come its tree's other actuators on joints, and its muscles.
    """
    free = np.flatnonzero(mj.jnt_type == JointType.FREE)
    if base is not None:
        free = free[mj.jnt_bodyid[free] == mj.body_rootid[index_of(mj, "body", base, mj.nbody)]]
    if not len(free):
        where = "the model" if base is None else f"base={base!r}"
        raise InputError(f"{where} has no free joint; give the robot's base a <freejoint/>")
    muscles = np.flatnonzero(muscle_parts(mj)[:, 0])
    actuators = np.setdiff1d(on_joints(mj), muscles)
    joints = mj.actuator_trnid[actuators, 0]
    in_tree = mj.body_rootid[mj.jnt_bodyid] == mj.jnt_bodyid[free, None]
    owned = in_tree[:, joints]
    pulling = in_tree @ spanned(mj, muscles).T
    if not owned.any() and not pulling.any():
        raise InputError(
            "the robot has no actuators on joints; add a <motor> or <position> to each"
        )
    best = (owned.sum(axis=1) + pulling.sum(axis=1)).argmax()
    joints, counts = np.unique(joints[owned[best]], return_counts=True)
    if counts.max(initial=0) > 1:
        name = name_of(mj, "joint", joints[counts.argmax()])
        raise InputError(f"the joint {name} has {counts.max()} actuators; keep one")
    return int(free[best]), actuators[owned[best]], muscles[pulling[best]]


def spanned(mj: MjModel, muscles: Numbers) -> Numbers:
    """Return which hinges and slides each muscle pulls on, `[muscles, njnt]`."""
    pulls = np.zeros((len(muscles), mj.njnt), bool)
    for row, muscle in zip(pulls, muscles, strict=True):
        target = mj.actuator_trnid[muscle, 0]
        if word_for(mujoco.mjtTrn, mj.actuator_trntype[muscle]).startswith("joint"):
            row[target] = True
        elif word_for(mujoco.mjtTrn, mj.actuator_trntype[muscle]) == "tendon":
            row[mj.dof_jntid[_tendon_dofs(mj, target)]] = True
    return pulls & np.isin(mj.jnt_type, SCALAR_JOINTS)


def joints_of(mj: MjModel, muscles: Numbers) -> Numbers:
    """Return the joints that these muscles pull on, but for those that follow another."""
    pulled = np.flatnonzero(spanned(mj, muscles).any(axis=0))
    return np.setdiff1d(pulled, mj.eq_obj1id[couplings(mj)])


def _hip_body(mj: MjModel, feet: list[int]) -> int:
    """Return the body at which the legs part."""
    bodies = np.array(feet)
    while np.ptp(bodies):
        bodies[bodies.argmax()] = mj.body_parentid[bodies.max()]
    return int(bodies[0])


def _given_pose(mj: MjModel, joints: Numbers, home: str | tuple[float, ...] | None) -> Numbers:
    key = home_keyframe(mj, home)
    qpos = np.array(mj.key_qpos[key or 0] if mj.nkey else mj.qpos0)
    if isinstance(home, tuple):
        angles = np.array(home)
        if angles.shape != joints.shape or not (np.abs(angles) < _WIDEST_ANGLE).all():
            raise InputError(f"home={home!r:.80}: expected a keyframe, or {len(joints)} angles")
        qpos[mj.jnt_qposadr[joints]] = angles
    return qpos


def _closed_pose(mj: MjModel, qpos: Numbers, passive: Numbers) -> Numbers:
    """Let the joints without an actuator follow those that have one."""
    if widest_gap(mj, qpos)[0] > _CLOSED:
        qpos = closed(mj, qpos, passive)
    gap, name = widest_gap(mj, qpos)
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


def _spheres(mj: MjModel, body: int) -> Numbers:
    """Return centres and radii `[n, 4]`, in a body's frame, of what it could stand on."""
    found = [np.zeros((0, 4))]
    for geom in np.flatnonzero(colliding(mj) & (mj.geom_bodyid == body)):
        kind = mj.geom_type[geom]
        size = mj.geom_size[geom]
        radius = 0.0
        if kind == GeomType.MESH:
            points = mesh_points(mj, mj.geom_dataid[geom])
        elif kind in (GeomType.BOX, GeomType.CYLINDER):
            corners = np.array([*itertools.product((1, -1), repeat=3)])
            points = corners * (
                size if kind == GeomType.BOX else size[[0, 0, 1]] * [0.5**0.5, 0.5**0.5, 1]
            )
        elif kind not in GROUND_GEOMS:
            radius = size[0] if kind in ROUNDED_GEOMS else size.min()
            points = np.outer([1, -1], [0, 0, size[1] if kind == GeomType.CAPSULE else 0])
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


def _foot_parts(mj: MjModel, foot: int, is_part: Numbers) -> list[int]:
    """Return a foot, and those of its parent and children that are its heel or its toes."""
    near = mj.body_parentid[foot], *np.flatnonzero(mj.body_parentid == foot)
    return [foot, *(int(body) for body in near if is_part[body] and len(_spheres(mj, body)))]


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


class Legs(NamedTuple):
    joints: Numbers  # that have an actuator
    passive_dofs: Numbers  # a mask of those that follow them through equalities
    has_equalities: bool


def crouched(
    mj: MjModel, qpos: Numbers, free_joint: int, legs: Legs, feet: dict[int, Numbers]
) -> Numbers:
    """Bend legs that the model leaves straight, since those can neither push off nor lift a foot.

    It lowers the base step by step, by damped least-squares inverse kinematics that keeps a point
    of each foot in place, and a biped's feet level.
    """
    joints = legs.joints
    data = mujoco.MjData(mj)
    places = mj.jnt_qposadr[joints]
    dofs = mj.jnt_dofadr[joints]
    up = mj.jnt_qposadr[free_joint] + 2
    low, high = ranges(mj.jnt_limited, mj.jnt_range)[joints].clip(-_UNLIMITED, _UNLIMITED).T
    is_biped = len(feet) == 2
    following = np.eye(mj.nv)[:, dofs]  # how every dof moves with those
    movable = legs.passive_dofs & (mj.jnt_stiffness[mj.dof_jntid] == 0)  # a spring stays as it is

    def stance() -> tuple[Numbers, Numbers, Numbers]:
        """Return where the feet are, how they are turned, and the Jacobian of both."""
        mujoco.mj_kinematics(mj, data)
        mujoco.mj_comPos(mj, data)
        axes = data.xmat[[*feet]].reshape(-1, 3, 3)
        jacobian = np.zeros((len(feet), 2, 3, mj.nv))
        points = data.xpos[[*feet]] + np.einsum("fij,fj->fi", axes, [*feet.values()])
        for foot, point, (moving, turning) in zip(feet, points, jacobian, strict=True):
            mujoco.mj_jac(mj, data, moving, turning, point, foot)
        return points, axes, jacobian @ following

    def close_equalities() -> None:
        if legs.has_equalities:
            data.qpos = closed(mj, data.qpos, movable)
            _, ties = violations(mj, data)
            following[movable] = -np.linalg.pinv(ties[:, movable], _SINGULAR) @ ties[:, dofs]

    data.qpos = pose = qpos.copy()
    points, axes, _ = stance()
    height = pose[up] - points[:, 2].min()
    slack = _AWAY_FROM_LIMITS * (high - low)
    if height < _LOWEST:
        return pose
    weights = np.array([1 / height, float(is_biped)])[:, None]
    data.qpos[places] = np.clip(pose[places], low + slack, high - slack)
    for _ in range(_MAX_STEPS):
        data.qpos[up] -= _STEP * height
        for _ in range(_IK_ITERATIONS):
            close_equalities()
            now, turned, jacobian = stance()
            twist = np.cross(turned, axes, axis=1).sum(axis=2) / 2
            error = (np.stack([points - now, twist], axis=1) * weights).ravel()
            matrix = (jacobian * weights[..., None]).reshape(len(error), -1)
            change = np.linalg.solve(
                matrix.T @ matrix + _IK_DAMPING * np.eye(len(dofs)), error @ matrix
            )
            data.qpos[places] = np.clip(data.qpos[places] + change, low, high)
            if legs.has_equalities and np.abs(change).max() < _SETTLED:
                break
        close_equalities()
        if legs.has_equalities and widest_gap(mj, data.qpos)[0] > _OPEN:
            break
        if np.abs(data.qpos - pose)[places].max() < (_ON_TWO_FEET if is_biped else _ON_MORE):
            break
        pose = data.qpos.copy()
    return pose


def tied_dofs(mj: MjModel) -> Numbers:
    """Return which dofs each active equality ties together, `[equalities, nv]`."""
    if is_disabled(mj, "constraint", "equality"):
        return np.zeros((0, mj.nv), bool)
    ties = [_tied_by(mj, int(index)) for index in np.flatnonzero(mj.eq_active0)]
    return np.array(ties, bool).reshape(-1, mj.nv)


def _tied_by(mj: MjModel, equality: int) -> Numbers:
    kind = word_for(mujoco.mjtEq, mj.eq_type[equality])
    objects = [each for each in (mj.eq_obj1id[equality], mj.eq_obj2id[equality]) if each >= 0]
    if kind == "joint":
        return np.isin(mj.dof_jntid, objects)
    if kind == "tendon":
        return np.isin(np.arange(mj.nv), np.concatenate([_tendon_dofs(mj, n) for n in objects]))
    if kind not in ("connect", "weld"):  # which the engine refuses
        return np.zeros(mj.nv, bool)
    is_site = word_for(mujoco.mjtObj, mj.eq_objtype[equality]) == "site"
    first, second = moving_dofs(mj)[mj.site_bodyid[objects] if is_site else objects]
    return np.asarray(first != second)


def _tendon_dofs(mj: MjModel, tendon: int) -> Numbers:
    return np.asarray(mj.ten_J_colind[mj.ten_J_rowadr[tendon] :][: mj.ten_J_rownnz[tendon]])


def with_tied(ties: Numbers, dofs: Numbers) -> Numbers:
    """Add to masks `[..., nv]` every dof that equalities tie to theirs, directly or not."""
    while ((grown := dofs | (dofs @ ties.T @ ties)) != dofs).any():
        dofs = grown
    return dofs


def violations(mj: MjModel, data: Any) -> tuple[Numbers, Numbers]:
    """Return the equalities' residuals at `data.qpos`, and their Jacobian."""
    _make_constraints(mj, data)
    jacobian = np.zeros((data.ne, mj.nv))
    for row, unit in zip(jacobian, np.eye(data.ne, data.nefc), strict=True):
        mujoco.mj_mulJacTVec(mj, data, row, unit)
    return data.efc_pos[: data.ne].copy(), jacobian


def _make_constraints(mj: MjModel, data: Any) -> None:
    for compute in (
        mujoco.mj_kinematics,
        mujoco.mj_comPos,
        mujoco.mj_tendon,
        mujoco.mj_makeConstraint,
    ):
        compute(mj, data)


def closed(mj: MjModel, qpos: Numbers, free_dofs: Numbers) -> Numbers:
    """Move these dofs as little as closes the equalities, by Gauss-Newton steps."""
    data = mujoco.MjData(mj)
    data.qpos = qpos
    for _ in range(_CLOSING_ITERATIONS):
        residual, jacobian = violations(mj, data)
        if np.abs(residual).max(initial=0) < 1e-9:
            break
        jacobian = jacobian * free_dofs
        normal = jacobian @ jacobian.T + _CLOSING_DAMPING * np.eye(len(residual))
        mujoco.mj_integratePos(mj, data.qpos, -np.linalg.solve(normal, residual) @ jacobian, 1)
    return np.array(data.qpos)


def widest_gap(mj: MjModel, qpos: Numbers) -> tuple[float, str]:
    """Return the largest residual of an equality, and its name."""
    data = mujoco.MjData(mj)
    data.qpos = qpos
    _make_constraints(mj, data)
    if not data.ne:
        return 0.0, ""
    worst = np.abs(data.efc_pos[: data.ne]).argmax()
    return float(abs(data.efc_pos[worst])), name_of(mj, "equality", data.efc_id[worst])
