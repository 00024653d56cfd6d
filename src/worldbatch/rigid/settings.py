"""What MuJoCo keeps in its model, and domain randomisation may set for each world.

This is the one place that declares such a field. One with a name of `MjModel` or `MjOption` is
filled from there, and becomes an attribute of `Simulation`. All worlds share one copy until it is
asked for. A change to a `SOURCE` makes `set_const` derive the `DERIVED` fields again.
"""

from worldbatch.jit.blocks import world_setting
from worldbatch.jit.simd import Vec
from worldbatch.jit.tables import BlockArray, Table
from worldbatch.rigid.math import Quat, Vec3
from worldbatch.rigid.types import BoundingCapsule, FluidShape, Range, SolImp, SolRef, Wrench

SOURCE = "source"
DERIVED = "derived"
EQ_NUMBERS = 12


class WorldSettings(Table):
    gravity: BlockArray[Vec3] = world_setting(1)
    wind: BlockArray[Vec3] = world_setting(1)
    magnetic: BlockArray[Vec3] = world_setting(1)
    density: BlockArray[Vec] = world_setting(1)
    viscosity: BlockArray[Vec] = world_setting(1)
    impratio: BlockArray[Vec] = world_setting(1)

    qpos0: BlockArray[Vec] = world_setting("nq", group=SOURCE)
    qpos_spring: BlockArray[Vec] = world_setting("nq")

    body_pos: BlockArray[Vec3] = world_setting("bodies", group=SOURCE)
    body_quat: BlockArray[Quat] = world_setting("bodies", group=SOURCE)
    body_ipos: BlockArray[Vec3] = world_setting("bodies", group=SOURCE)
    body_iquat: BlockArray[Quat] = world_setting("bodies", group=SOURCE)
    body_mass: BlockArray[Vec] = world_setting("bodies", group=SOURCE)
    body_inertia: BlockArray[Vec3] = world_setting("bodies", group=SOURCE)
    body_gravcomp: BlockArray[Vec] = world_setting("bodies")

    jnt_pos: BlockArray[Vec3] = world_setting("joints", group=SOURCE)
    jnt_axis: BlockArray[Vec3] = world_setting("joints", group=SOURCE)
    jnt_stiffness: BlockArray[Vec] = world_setting("joints")
    jnt_range: BlockArray[Range] = world_setting("joints")
    jnt_margin: BlockArray[Vec] = world_setting("joints")
    jnt_solref: BlockArray[SolRef] = world_setting("joints")
    jnt_solimp: BlockArray[SolImp] = world_setting("joints")
    jnt_actfrcrange: BlockArray[Range] = world_setting("joints")

    dof_armature: BlockArray[Vec] = world_setting("nv", group=SOURCE)
    dof_damping: BlockArray[Vec] = world_setting("nv")
    dof_frictionloss: BlockArray[Vec] = world_setting("nv")
    dof_solref: BlockArray[SolRef] = world_setting("nv")
    dof_solimp: BlockArray[SolImp] = world_setting("nv")

    geom_pos: BlockArray[Vec3] = world_setting("geoms", group=SOURCE)
    geom_quat: BlockArray[Quat] = world_setting("geoms", group=SOURCE)
    geom_size: BlockArray[Vec3] = world_setting("geoms", group=SOURCE)
    geom_margin: BlockArray[Vec] = world_setting("geoms", group=SOURCE)
    geom_gap: BlockArray[Vec] = world_setting("geoms", group=SOURCE)
    geom_friction: BlockArray[Vec3] = world_setting("geoms")
    geom_solref: BlockArray[SolRef] = world_setting("geoms")
    geom_solimp: BlockArray[SolImp] = world_setting("geoms")
    geom_fluid: BlockArray[FluidShape] = world_setting("geoms")

    pair_margin: BlockArray[Vec] = world_setting("explicit_pairs", group=SOURCE)
    pair_gap: BlockArray[Vec] = world_setting("explicit_pairs", group=SOURCE)
    pair_friction: BlockArray[Vec] = world_setting("explicit_pairs", 5)
    pair_solref: BlockArray[SolRef] = world_setting("explicit_pairs")
    pair_solreffriction: BlockArray[SolRef] = world_setting("explicit_pairs")
    pair_solimp: BlockArray[SolImp] = world_setting("explicit_pairs")

    site_pos: BlockArray[Vec3] = world_setting("sites", group=SOURCE)
    site_quat: BlockArray[Quat] = world_setting("sites", group=SOURCE)
    site_size: BlockArray[Vec3] = world_setting("sites")
    cam_pos: BlockArray[Vec3] = world_setting("cameras")
    cam_quat: BlockArray[Quat] = world_setting("cameras")

    eq_data: BlockArray[Vec] = world_setting("equalities", EQ_NUMBERS, group=SOURCE)
    eq_solref: BlockArray[SolRef] = world_setting("equalities")
    eq_solimp: BlockArray[SolImp] = world_setting("equalities")

    tendon_stiffness: BlockArray[Vec] = world_setting("tendons")
    tendon_damping: BlockArray[Vec] = world_setting("tendons")
    tendon_lengthspring: BlockArray[Range] = world_setting("tendons")
    tendon_frictionloss: BlockArray[Vec] = world_setting("tendons")
    tendon_solref_fri: BlockArray[SolRef] = world_setting("tendons")
    tendon_solimp_fri: BlockArray[SolImp] = world_setting("tendons")
    tendon_range: BlockArray[Range] = world_setting("tendons")
    tendon_margin: BlockArray[Vec] = world_setting("tendons")
    tendon_solref_lim: BlockArray[SolRef] = world_setting("tendons")
    tendon_solimp_lim: BlockArray[SolImp] = world_setting("tendons")
    tendon_actfrcrange: BlockArray[Range] = world_setting("tendons")

    # These three have the first three of MuJoCo's ten columns, or all in a model with muscles.
    actuator_gainprm: BlockArray[Vec] = world_setting("nu", "parameters")
    actuator_biasprm: BlockArray[Vec] = world_setting("nu", "parameters")
    actuator_dynprm: BlockArray[Vec] = world_setting("nu", "parameters")
    actuator_gear: BlockArray[Wrench] = world_setting("nu", group=SOURCE)
    actuator_cranklength: BlockArray[Vec] = world_setting("nu", group=SOURCE)
    actuator_ctrlrange: BlockArray[Range] = world_setting("nu")
    actuator_forcerange: BlockArray[Range] = world_setting("nu")
    actuator_actrange: BlockArray[Range] = world_setting("nu")
    actuator_lengthrange: BlockArray[Range] = world_setting("nu")

    body_invweight0: BlockArray[Vec] = world_setting("bodies", 2, group=DERIVED)
    trn_invweight0: BlockArray[Vec] = world_setting("dofs_and_tendons", group=DERIVED)
    tendon_length0: BlockArray[Vec] = world_setting("tendons", group=DERIVED)
    actuator_acc0: BlockArray[Vec] = world_setting("nu", group=DERIVED)  # kept up for muscles
    # Of M's conditioning, over the model's own.
    condition_growth: BlockArray[Vec] = world_setting(1, group=DERIVED)

    # Half of a geom's bounding box, less a capsule's caps.
    geom_extent: BlockArray[Vec3] = world_setting("geoms", group=DERIVED)
    geom_bound: BlockArray[BoundingCapsule] = world_setting("geoms", group=DERIVED)  # in its body
    # The radius of a sphere around that capsule.
    geom_reach: BlockArray[Vec] = world_setting("geoms", group=DERIVED)
    # For each pair of geoms that passes the filters, the greatest distance in a contact: of their
    # surfaces, and of their centres.
    pair_clearance: BlockArray[Vec] = world_setting("pairs", group=DERIVED)
    pair_reach: BlockArray[Vec] = world_setting("pairs", group=DERIVED)


def _in_group(group: str) -> tuple[str, ...]:
    return tuple(name for name, field in WorldSettings.fields.items() if field.group == group)


SOURCES = _in_group(SOURCE)
SETTINGS = (*SOURCES, *_in_group(""))
OPTIONS = ("gravity", "wind", "magnetic", "density", "viscosity", "impratio")
PARAMETERS = ("actuator_gainprm", "actuator_biasprm", "actuator_dynprm")


def with_derived(asked: frozenset[str]) -> frozenset[str]:
    """Return the settings that each world needs its own copy of, if these are asked for."""
    sources = asked.intersection(SOURCES)
    shapes_vary = any(map(_is_of_shapes, sources))
    derived = (name for name in _in_group(DERIVED) if shapes_vary or not _is_of_shapes(name))
    # `set_const` writes the anchors in `eq_data`.
    return asked.intersection(SETTINGS).union((*derived, "eq_data") if sources else ())


def _is_of_shapes(name: str) -> bool:
    return name.startswith(("geom_", "pair_"))
