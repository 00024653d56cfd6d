"""The fields, options and flags of MuJoCo's model that this engine has been checked against.

Each is honoured, refused by `support`, or has no effect on a step. Any other is refused if used.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from worldbatch.rigid.model.source import MjModel, mujoco, word_for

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
