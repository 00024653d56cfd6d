"""Refuses a model that is too large, or that uses what the engine lacks or does not know.

Time and memory grow in proportion to each size, but the mass matrix with the square of the dofs.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.source import MjModel, mujoco, name_of, word_for
from worldbatch.util.errors import InputError

_NAMED = 3  # of the things that use one feature
# For a kind of thing, the fields that must be zero.
_UNUSED = {
    "joint": {"jnt_stiffnesspoly": "polynomial stiffness", "jnt_springyield": "plastic springs"},
    "geom": {
        "geom_adhesion": "adhesion",
        "geom_surfacevel": "surface velocity",
    },
    "pair": {"pair_adhesion": "adhesion"},
    "tendon": {
        "tendon_stiffnesspoly": "polynomial stiffness",
        "tendon_dampingpoly": "polynomial damping",
        "tendon_springyield": "plastic springs",
        "tendon_capnum": "capstan friction",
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
    "eq_type": ("equality", "mjtEq", "equalities", "connect weld joint tendon"),
    "actuator_trntype": (
        "actuator",
        "mjtTrn",
        "transmissions",
        "joint jointinparent slidercrank tendon site body",
    ),
    "actuator_dyntype": (
        "actuator",
        "mjtDyn",
        "dynamics",
        "none integrator filter filterexact muscle",
    ),
    "actuator_gaintype": ("actuator", "mjtGain", "gains", "fixed affine muscle"),
    "actuator_biastype": ("actuator", "mjtBias", "biases", "none affine muscle"),
}


MAX_HEIGHTS = 2**26
MAX_PAIRS = 2**20
MAX_BODYPAIR_DOFS = 2**26  # body pairs, times the model's dofs

_MAX_SIZES = {
    "nv": (2048, "dofs"),  # the mass matrix is a whole triangle
    "nbody": (2**14, "bodies"),
    "ngeom": (2**16, "geoms"),
    "nu": (2048, "actuators"),
    "ntendon": (2048, "tendons"),
    "neq": (2048, "equalities"),
    "nmeshvert": (16_000_000, "mesh vertices"),  # whose indices float32 holds exactly
    "nhfielddata": (MAX_HEIGHTS, "heights"),
}
_MAX_MAGNITUDE = 1e18  # whose square is still a float32
_SHORTEST_STEP = 1e-9  # seconds
_PHYSICAL = re.compile(
    r"(body|jnt|dof|geom|site|cam|pair|eq|tendon|wrap|actuator|sensor|hfield|key)_(?!user)\w+"
    r"|qpos0|qpos_spring|mesh_vert"
)
_OPTIONS = ("timestep", "gravity", "wind", "magnetic", "density", "viscosity", "impratio")


# The fields, options and flags of MuJoCo's model that this engine has been checked against. Each is
# honoured, refused by `check_support`, or has no effect on a step. Any other is refused if used.
# Whole families: indices of sparse matrices, what is only drawn, and what is refused by its count.
FAMILIES = tuple(
    """_ B_ D_ M_ map ten_J_ efm bvh_ oct_ name cam_ light_ mat_ tex skin numeric_ tuple_
mesh_ flex plugin cap_""".split()
)
_FIELDS = {
    "actuator": """acc0 actadr actearly actlimited actnum actrange armature biasprm biastype
        cranklength ctrladr ctrllimited ctrlnum ctrlrange ctrlspec damping dampingpoly delay dynprm
        dyntype forcelimited forcerange gainprm gaintype gear group history historyadr length0
        lengthrange outadr outnum plugin trnid trntype user""",
    "body": """bvhadr bvhnum conaffinity contype dofadr dofnum geomadr geomnum gravcomp inertia
        invweight0 ipos iquat jntadr jntnum margin mass mocapid parentid plugin pos quat rootid
        sameframe simple subtreemass treeid user weldid""",
    "dof": """M0 Madr armature bodyid damping dampingpoly frictionloss invweight0 jntid length
        parentid simplenum solimp solref treeid""",
    "eq": "active0 data obj1id obj2id objtype solimp solref type",
    "exclude": "signature",
    "geom": """aabb adhesion bodyid castshadow conaffinity condim contype dataid fluid friction gap
        group margin matid plugin pos priority quat rbound rgba sameframe size solimp solref
        surfacevel type user""",
    "hfield": "adr data ncol nrow pathadr size",
    "jnt": """actfrclimited actfrcrange actgravcomp actuatorid axis bodyid dofadr group limited
        margin plasticadr pos qposadr range solimp solref springyield stiffness stiffnesspoly type
        user""",
    "key": "act ctrl mpos mquat plastic qpos qvel time",
    "pair": "adhesion dim friction gap geom1 geom2 margin signature solimp solref solreffriction",
    "qpos": "spring",
    "sensor": """adr cutoff datatype delay dim history historyadr interval intprm needstage noise
        objid objtype plugin refid reftype type user""",
    "site": "bodyid dataid group matid pos quat rgba sameframe size type user",
    "tendon": """actfrclimited actfrcrange actuatorid adr armature capadr capnum damping dampingpoly
        frictionloss group invweight0 length0 lengthspring limited margin matid num plasticadr range
        rgba slipadr solimp_fri solimp_lim solref_fri solref_lim springyield stiffness stiffnesspoly
        tensionref treeid treenum type user width""",
    "tree": "bodyadr bodynum dofadr dofnum sleep_policy",
    "wrap": "capstan objid prm type",
}
ARRAYS = {
    "qpos0",
    *(f"{kind}_{name}" for kind, names in _FIELDS.items() for name in names.split()),
}
OPTIONS = set(
    """ccd_iterations ccd_tolerance cone density disableactuator disableflags enableflags
fricmix gravity impratio integrator iterations jacobian ls_iterations ls_tolerance magnetic
noslip_iterations noslip_tolerance o_friction o_margin o_solimp o_solref sdf_initpoints
sdf_iterations sleep_tolerance solmix solver timestep tolerance viscosity wind""".split()
)
_MAY_BE_DISABLED = """constraint equality frictionloss limit contact spring damper gravity clampctrl
warmstart filterparent actuation refsafe sensor midphase eulerdamp autoreset island multiccd"""
_MAY_BE_ENABLED = "energy fwdinv invdiscrete primalnoslip"

# One of each thing with nothing set, whose fields hold the values that mean "not used".
_PLAIN = """<mujoco><worldbody><geom name="floor" type="plane" size="1 1 1"/>
<body><joint name="joint"/><geom name="ball" size="1"/><site/></body></worldbody>
<contact><pair geom1="floor" geom2="ball"/></contact><equality><joint joint1="joint"/></equality>
<tendon><fixed><joint joint="joint" coef="1"/></fixed></tendon>
<actuator><motor joint="joint"/></actuator><sensor><jointpos joint="joint"/></sensor></mujoco>"""


def check_support(mj: MjModel, remedy: str) -> None:
    """Raise an `InputError` that names all that the model uses and the engine lacks."""
    check_limits(mj)
    used = (
        _describe(mj, feature, kind, users) for feature, kind, users in _uses(mj) if users.any()
    )
    if lacking := [*_options(mj), *used]:
        raise InputError(f"the model uses what this engine lacks: {'; '.join(lacking)}. {remedy}")


def _options(mj: MjModel) -> Iterator[str]:
    integrator = word_for(mujoco.mjtIntegrator, mj.opt.integrator)
    if integrator not in ("euler", "rk4", "implicit", "implicitfast"):
        yield f"the {integrator} integrator"
    if mj.opt.noslip_iterations and mj.opt.enableflags & int(
        mujoco.mjtEnableBit.mjENBL_PRIMALNOSLIP
    ):
        yield "the primalnoslip flag"
    if mj.opt.noslip_iterations and mj.tendon_armature.any():
        yield "the noslip solver together with tendon armature"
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
    owners = np.repeat(np.arange(mj.ntendon), mj.tendon_num)
    words = np.array([word_for(mujoco.mjtWrap, kind) for kind in mj.wrap_type], str)
    is_geom = np.isin(words, ("sphere", "cylinder"))
    wraps = {"spools": words == "spool", "wrap chains": is_geom & np.roll(is_geom, 1)}
    for feature, elements in wraps.items():
        yield feature, "tendon", np.isin(np.arange(mj.ntendon), owners[elements])


def _describe(mj: MjModel, feature: str, kind: str, used: NDArray[np.bool_]) -> str:
    users = np.flatnonzero(used)
    names = ", ".join(name_of(mj, kind, index) for index in users[:_NAMED])
    more = f" and {len(users) - _NAMED} more" if len(users) > _NAMED else ""
    return f"{feature} ({kind} {names}{more})"


def check_count(count: int, most: int, things: str, remedy: str = "") -> None:
    if count > most:
        raise InputError(f"the model has more than {most:,} {things}{remedy}")


def check_limits(mj: MjModel) -> None:
    """Refuse a model that is too large, or holds a number that float32 cannot square."""
    for size, (most, things) in _MAX_SIZES.items():
        check_count(getattr(mj, size), most, things)
    for name, values in _numbers(mj):
        largest = np.inf if name.endswith("range") else _MAX_MAGNITUDE
        if not (fits := np.abs(values) <= largest).all():
            place = np.argwhere(~fits)[0].tolist()
            raise InputError(
                f"the model's {name}{place} is {values[*place]:g}; "
                f"expected a number within {_MAX_MAGNITUDE:g}"
            )
    if mj.opt.timestep < _SHORTEST_STEP:
        raise InputError(
            f"the model's timestep is {mj.opt.timestep:g}; expected {_SHORTEST_STEP:g} or more"
        )


def _numbers(mj: MjModel) -> Iterator[tuple[str, Numbers]]:
    for name in _OPTIONS:
        yield name, np.atleast_1d(getattr(mj.opt, name))
    for name in filter(_PHYSICAL.fullmatch, dir(mj)):
        if (values := np.asarray(getattr(mj, name))).dtype.kind == "f":
            yield name, values


def unknown_uses(mj: MjModel) -> Iterator[str]:
    """Name each flag, option and field that the model uses and that is not listed above."""
    for word in _flags(mj.opt.disableflags, mujoco.mjtDisableBit):
        if word not in _MAY_BE_DISABLED.split():
            yield f"the {word} flag switched off"
    for word in _flags(mj.opt.enableflags, mujoco.mjtEnableBit):
        if word not in _MAY_BE_ENABLED.split():
            yield f"the {word} flag"
    for name in dir(mj.opt):
        is_new = not name.startswith("_") and name not in OPTIONS
        if is_new and _is_used(getattr(mj.opt, name), getattr(_plain().opt, name, 0)):
            yield f"the option {name}"
    for name in dir(mj):
        if name not in ARRAYS and not name.startswith(FAMILIES):
            values = getattr(mj, name)
            if isinstance(values, np.ndarray) and _is_used(values, getattr(_plain(), name, 0)):
                yield f"the field {name}"


def _flags(bits: int, enumeration: Any) -> Iterator[str]:
    named = {int(each) for name, each in enumeration.__members__.items() if "_" in name}
    for place in range(32):
        if bits >> place & 1:
            yield word_for(enumeration, 1 << place) if 1 << place in named else f"bit {place}"


def _is_used(values: Any, defaults: Any) -> bool:
    return not callable(values) and not np.isin(values, defaults if np.size(defaults) else 0).all()


@functools.cache
def _plain() -> MjModel:
    return mujoco.MjModel.from_xml_string(_PLAIN)
