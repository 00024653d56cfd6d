"""Refuses, in one message, all that a model uses and the engine lacks or does not know."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from worldbatch.rigid.model.known import unknown_uses
from worldbatch.rigid.model.limits import check_limits
from worldbatch.rigid.model.source import MjModel, mujoco, name_of, word_for
from worldbatch.util.errors import InputError

_NAMED = 3  # of the things that use one feature
# For a kind of thing, the fields that must be zero.
_UNUSED = {
    "joint": {"jnt_stiffnesspoly": "polynomial stiffness", "jnt_springyield": "plastic springs"},
    "geom": {
        "geom_adhesion": "adhesion",
        "geom_surfacevel": "surface velocity",
        "geom_fluid": "the ellipsoid fluid model",
    },
    "pair": {"pair_adhesion": "adhesion"},
    "tendon": {
        "tendon_stiffnesspoly": "polynomial stiffness",
        "tendon_dampingpoly": "polynomial damping",
        "tendon_springyield": "plastic springs",
        "tendon_armature": "tendon armature",
        "tendon_actfrclimited": "a tendon's actuator force range",
    },
    "actuator": {
        "actuator_damping": "actuator damping",
        "actuator_dampingpoly": "actuator damping",
        "actuator_armature": "actuator armature",
        "actuator_delay": "actuator delay",
    },
}
# For a field that holds a type: the kind of thing, what to call it, and the types that work.
_TYPES = {
    "geom_type": (
        "geom",
        "mjtGeom",
        "geoms",
        "plane hfield sphere capsule ellipsoid cylinder box mesh",
    ),
    "eq_type": ("equality", "mjtEq", "equalities", "connect joint tendon"),
    "actuator_trntype": ("actuator", "mjtTrn", "transmissions", "joint jointinparent tendon"),
    "actuator_dyntype": ("actuator", "mjtDyn", "dynamics", "none"),
    "actuator_gaintype": ("actuator", "mjtGain", "gains", "fixed affine"),
    "actuator_biastype": ("actuator", "mjtBias", "biases", "none affine"),
}


def check_support(mj: MjModel, remedy: str) -> None:
    check_limits(mj)
    if lacking := [*_options(mj), *(_describe(mj, *use) for use in _uses(mj) if use[2].any())]:
        raise InputError(f"the model uses what this engine lacks: {'; '.join(lacking)}. {remedy}")


def _options(mj: MjModel) -> Iterator[str]:
    integrator = word_for(mujoco.mjtIntegrator, mj.opt.integrator)
    if integrator not in ("euler", "rk4", "implicitfast"):
        yield f"the {integrator} integrator"
    if mj.opt.noslip_iterations:
        yield "the noslip solver"
    yield from unknown_uses(mj)
    if mj.nflex:
        yield "flexes"
    if mj.nplugin > len({*mj.sensor_plugin} - {-1}):
        yield "plugins"


def _uses(mj: MjModel) -> Iterator[tuple[str, str, NDArray[np.bool_]]]:
    """Yield a feature, a kind of thing, and which of those things use it."""
    for kind, fields in _UNUSED.items():
        for field, feature in fields.items():
            values = getattr(mj, field)
            yield feature, kind, values.any(axis=tuple(range(1, values.ndim)))
    for field, (kind, enumeration, plural, known) in _TYPES.items():
        for value in np.unique(getattr(mj, field)):
            if (word := word_for(getattr(mujoco, enumeration), value)) not in known.split():
                yield f"{word} {plural}", kind, getattr(mj, field) == value
    damped = mj.dof_jntid[mj.dof_dampingpoly.any(axis=1)]
    yield "polynomial damping", "joint", np.isin(np.arange(mj.njnt), damped)
    is_fixed = mj.wrap_type[mj.tendon_adr] == int(mujoco.mjtWrap.mjWRAP_JOINT)
    yield "spatial tendons", "tendon", ~is_fixed
    turning = np.flatnonzero(mj.jnt_type <= int(mujoco.mjtJoint.mjJNT_BALL))
    in_parent = mj.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)
    in_parent &= np.isin(mj.actuator_trnid[:, 0], turning)
    yield "jointinparent on a ball or free joint", "actuator", in_parent


def _describe(mj: MjModel, feature: str, kind: str, used: NDArray[np.bool_]) -> str:
    users = np.flatnonzero(used)
    names = ", ".join(name_of(mj, kind, index) for index in users[:_NAMED])
    more = f" and {len(users) - _NAMED} more" if len(users) > _NAMED else ""
    return f"{feature} ({kind} {names}{more})"
