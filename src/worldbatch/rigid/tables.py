"""`Model`, which no step changes, and `Data`, which each world has: MuJoCo's two structs.

A field with one of MuJoCo's names means what it means there. Runs of entries are in CSR form: a
`*_start` array is one longer than the things that own the runs. Matrices over dofs are packed lower
triangles, row after row.

- A *transmission* (`trn_*`) is a length with its sparse Jacobian, the moment arms. First comes each
  dof alone, then the tendons, and then one for each actuator that is on neither of those.
- A *lever* is the dofs through which a force on one body enters a transmission.
- A *segment* is the part of a spatial tendon between two sites.
- `efc_*` holds the scalar constraints. Contacts are apart from those, in `slot_*`.
- A *body pair* is all pairs of geoms between the same two sets of welded bodies.

Inside a step, positions are measured from the world's `origin`, which follows the first free body.
`cdof`, `cvel`, `cacc`, `cinert`, `crb` and `cfrc` are about the position of a body's root, where
MuJoCo takes its tree's centre of mass. The root is the topmost body above it that can turn. Fields
named `com_*` are about the body's own centre of mass.
"""

from typing import Any

from worldbatch.jit.blocks import thread_scratch, world_array
from worldbatch.jit.simd import Vec
from worldbatch.jit.tables import BlockArray, Table, array
from worldbatch.rigid.math import Inertia, Mat3, Pose, Quat, Spatial, SpatialMatrix, Vec3
from worldbatch.rigid.settings import WorldSettings
from worldbatch.rigid.types import (
    Aabb,
    BoundingCapsule,
    Camera,
    Cone,
    ContactPoint,
    EfcParams,
    Grid,
    MuscleForce,
    Plane,
    Range,
    SeparatingAxis,
    SolParams,
    SupportPoint,
    Wrench,
)

MAX_MANIFOLD_POINTS = 32  # of one pair, before they are reduced
MAX_PAIR_CONTACTS = 8  # which only two boxes, or a shape on a heightfield, can reach
MAX_POLYTOPE_VERTICES = 64  # in EPA
MAX_COUNT = 2**31 - 1  # at which `contacts_dropped` and `unconverged` saturate
PATCH_CELLS = 8  # along a side of the patches of a heightfield that rays stride over
GEOM_GROUPS = 6
# Geoms have a bit for each group as rays meet it, one for each as cameras see it, and then this
# one for what a camera sees by default.
SHOWN = 1 << 2 * GEOM_GROUPS
# Ahead of the meshes' vertices come a segment's ends, a cylinder's caps and a cube's corners.
CAP_VERTICES = 2
CUBE_VERTICES = 4
CUBE_FACES = 2  # after the caps: those that look along +x, +y, +z, -x, -y and -z
CUBE_MAP_SIDE = 32

INPUT = "input"  # the group of all that a step starts from
OUTPUT = "output"  # and of all else that a reset clears


def _on_demand(*entry: int) -> Any:
    """Declare an output that has no entries until it is asked for. `ON_DEMAND` has their count."""
    return world_array("{name}:entries", *entry, group=OUTPUT)


# The size of `MjModel` that each output on demand has as many entries as.
ON_DEMAND = {
    **dict.fromkeys(("xpos", "xquat", "xmat", "xipos", "ximat", "subtree_com"), "nbody"),
    **dict.fromkeys(("cvel", "cinert", "cfrc_ext"), "nbody"),
    **dict.fromkeys(("geom_xpos", "geom_xmat"), "ngeom"),
    **dict.fromkeys(("site_xpos", "site_xquat", "site_xmat"), "nsite"),
    **dict.fromkeys(("qfrc_actuator", "qfrc_bias", "qfrc_constraint"), "nv"),
    **dict.fromkeys(("ten_length", "ten_velocity"), "ntendon"),
    **dict.fromkeys(("actuator_length", "actuator_velocity"), "nu"),
}


class Model(Table):
    worlds: int
    timestep: float
    shortest_time: float  # that a `solref` may ask for
    averages_softness: bool  # MuJoCo's option `solmix`
    noslip_iterations: int
    noslip_tolerance: float  # unscaled
    condim: int  # the largest, and at least 2
    friction_mix: int  # a `FrictionMix`
    elliptic: bool
    multiccd: bool  # whether convex pairs may have more than one contact
    implicit_damping: bool
    implicit_forces: bool  # whether all passive and actuator forces that depend on qvel are
    implicit_bias: bool  # the integrator `implicit`: Coriolis and centrifugal forces are too
    actuates: bool  # MuJoCo's flag `actuation`
    restarts_diverged: bool  # MuJoCo's flag `autoreset`
    growth_limit: float  # the most `condition_growth` that float32 can solve
    matrix_growth_limit: float  # and that it can by the mass matrix
    followed_qpos: int  # where the free joint that the origin follows starts, or -1

    key_qpos: BlockArray[Vec] = array("keys", "nq")
    key_qvel: BlockArray[Vec] = array("keys", "nv")
    key_act: BlockArray[Vec] = array("keys", "na")
    key_ctrl: BlockArray[Vec] = array("keys", "nu")
    key_mocap: BlockArray[Pose] = array("keys", "mocaps")
    key_steps: BlockArray[int] = array("keys")

    body_parentid: BlockArray[int] = array("bodies")
    body_rootid: BlockArray[int] = array("bodies")
    body_mocapid: BlockArray[int] = array("bodies")
    body_joint_start: BlockArray[int] = array("body_bounds")
    body_dof_start: BlockArray[int] = array("body_bounds")
    body_last_dof: BlockArray[int] = array("bodies")  # that moves it, or -1
    body_subtree_end: BlockArray[int] = array("bodies")
    body_topid: BlockArray[int] = array("bodies")  # MuJoCo's `body_rootid`: a child of the world
    body_geom_start: BlockArray[int] = array("body_bounds")
    body_is_isolated: BlockArray[int] = array("bodies")  # whether it is or is fixed to such a body
    body_has_fluid_geoms: BlockArray[int] = array("bodies")
    body_subtreemass: BlockArray[Vec] = array("bodies")
    body_only_slides: BlockArray[int] = array("bodies")  # as MuJoCo's `body_simple` of 2
    isolated_bodies: BlockArray[int] = array("isolated")  # free, and with no joint below
    site_bodyid: BlockArray[int] = array("sites")
    site_type: BlockArray[int] = array("sites")
    camera: BlockArray[Camera] = array("cameras")  # at its own resolution, for sensors
    cam_bodyid: BlockArray[int] = array("cameras")
    cam_mode: BlockArray[int] = array("cameras")  # a `CameraMode`
    cam_targetbodyid: BlockArray[int] = array("cameras")
    cam_rest: BlockArray[Pose] = array("cameras")  # its body at qpos0, from the point it tracks

    jnt_type: BlockArray[int] = array("joints")
    jnt_qposadr: BlockArray[int] = array("joints")
    jnt_dofadr: BlockArray[int] = array("joints")
    jnt_bodyid: BlockArray[int] = array("joints")
    force_limited_joints: BlockArray[int] = array("force_limited_joints")

    dof_bodyid: BlockArray[int] = array("nv")
    dof_jntid: BlockArray[int] = array("nv")
    dof_parentid: BlockArray[int] = array("nv")
    dof_invweight0: BlockArray[Vec] = array("nv")
    # 0 for the 2nd and 3rd dof of a ball joint, or of a free joint's translation or rotation.
    dof_leads: BlockArray[int] = array("nv")
    dof_actgravcomp: BlockArray[int] = array("nv")
    # The sparsity pattern of M left of its diagonal: each dof's ancestors, from its row's start.
    mass_rownnz: BlockArray[int] = array("nv")
    mass_colind: BlockArray[int] = array("dof_pairs")

    trn_start: BlockArray[int] = array("trn_bounds")
    trn_is_chain: BlockArray[int] = array("transmissions")  # whether its dofs are on one branch
    trn_is_fixed: BlockArray[int] = array("transmissions")  # whether its moment arms are constant
    trn_dof: BlockArray[int] = array("trn_terms")  # ascending within a transmission
    trn_coefficient: BlockArray[Vec] = array("trn_terms")  # the moment arm if it is constant, or 0
    lever_body: BlockArray[int] = array("levers")
    lever_start: BlockArray[int] = array("lever_bounds")
    lever_term: BlockArray[int] = array("lever_terms")  # of a transmission

    # A straight segment has a lever for each end, unless both are on one body. One that may wrap
    # has four: for its first site and the geom, and for the geom and its second site.
    straight_segments: int  # which come first
    segment_trn: BlockArray[int] = array("segments")
    segment_site: BlockArray[int] = array("segments", 2)
    segment_geom: BlockArray[int] = array("segments")
    segment_side: BlockArray[int] = array("segments")  # its side site, or -1
    segment_share: BlockArray[Vec] = array("segments")  # 1 over its pulley's divisor
    segment_lever: BlockArray[int] = array("segment_bounds")  # its run of them
    tendon_armature: BlockArray[Vec] = array("tendons")
    # The entries of M that tendons' armature adds to: a tendon, and two of its terms, descending.
    armature_entry: BlockArray[int] = array("armature_entries", 3)
    force_limited_tendons: BlockArray[int] = array("force_limited_tendons")

    actuator_trn: BlockArray[int] = array("nu")
    actuator_trntype: BlockArray[int] = array("nu")  # a `TrnType`
    actuator_trnid: BlockArray[int] = array("nu", 2)
    actuator_lever: BlockArray[int] = array("nu")  # the first of two, if it is on a site
    actuator_actadr: BlockArray[int] = array("nu")
    actuator_muscle: BlockArray[int] = array("nu")  # its index among the `muscles`, or -1
    actuator_is_on: BlockArray[int] = array("nu")
    actuator_ctrllimited: BlockArray[int] = array("nu")
    actuator_forcelimited: BlockArray[int] = array("nu")
    actuator_turns: BlockArray[int] = array("nu")  # whether it may be a servo of a rotation in 3D
    spatial_actuators: BlockArray[int] = array("spatial_actuators")  # on sites, balls, free joints
    adhesion_actuators: BlockArray[int] = array("adhesion_actuators")
    muscles: BlockArray[int] = array("muscles")  # the actuators with a muscle's gain or bias
    muscle_has: BlockArray[int] = array("muscles", 2)  # a muscle's gain, and a muscle's bias
    act_actuatorid: BlockArray[int] = array("na")
    act_dyntype: BlockArray[int] = array("na")  # a `DynType`
    act_limited: BlockArray[int] = array("na")
    act_early: BlockArray[int] = array("na")
    fluid_geoms: BlockArray[int] = array("fluid_geoms")  # those with the ellipsoid model

    eq_active0: BlockArray[int] = array("equalities")
    eq_site: BlockArray[int] = array("equalities", 2)  # if it connects or welds sites, or -1
    eq_qposadr: BlockArray[int] = array("equalities", 2)  # if it couples joints, or -1
    joint_space_constraints: int  # which come before those of connects and welds
    efc_type: BlockArray[int] = array("constraints")  # a `ConstraintType`
    efc_id: BlockArray[int] = array("constraints")
    efc_object: BlockArray[int] = array("constraints", 2)  # the second is -1 if there is none
    # A limit's is 0 at the lower end and 1 at the upper. A connect or a weld holds the world's axes
    # 0 to 2, and a weld also the components 3 to 5 of a rotation.
    efc_axis: BlockArray[int] = array("constraints")
    efc_start: BlockArray[int] = array("constraint_bounds")
    efc_dof: BlockArray[int] = array("efc_terms")  # ascending within a constraint
    # For each object, -1 if the dof does not move it, and else its term if it is a transmission.
    efc_term: BlockArray[int] = array("efc_terms", 2)

    geom_type: BlockArray[int] = array("geoms")
    geom_bodyid: BlockArray[int] = array("geoms")
    geom_dataid: BlockArray[int] = array("geoms")
    geom_extent0: BlockArray[Vec3] = array("geoms")  # the model's own
    geom_bound0: BlockArray[BoundingCapsule] = array("geoms")  # at that size, in the geom's frame
    colliders: BlockArray[int] = array("colliding")  # the geoms that are in some pair
    colours: BlockArray[Vec] = array("colour_numbers")  # RGB of a miss, and then of each geom

    # The BVH over the visible geoms, in preorder: a branch's first child comes right after it.
    node_geom: BlockArray[int] = array("nodes")  # or -1 for a branch
    node_groups: BlockArray[int] = array("nodes")  # the bits of the geoms below it; see `SHOWN`
    node_end: BlockArray[int] = array("nodes")  # the first that is not below it

    # The pairs of geoms that pass the collision filters, ordered by body pair.
    pair_geom: BlockArray[int] = array("pairs", 2)  # ordered by `GeomType`
    pair_sees_gap: BlockArray[int] = array("pairs")  # whether adhesion or a sensor needs that
    pair_cached_axis: BlockArray[int] = array("pairs")  # its index into `cached_axis`, or -1
    pair_max_height_map: BlockArray[int] = array("pairs")  # its index into `grid`, or -1
    pair_bodypair: BlockArray[int] = array("pairs")
    pair_sign: BlockArray[Vec] = array("pairs")  # -1 if its geoms reverse the body pair's order
    pair_condim: BlockArray[int] = array("pairs")
    pair_solparams: BlockArray[SolParams] = array("pairs")  # unless worlds have their own
    pair_friction_damping: BlockArray[Vec] = array("pairs")
    pair_explicit: BlockArray[int] = array("pairs")  # its index among the model's <pair>s, or -1
    # Both geoms, or twice the one of higher priority.
    pair_ruling_geom: BlockArray[int] = array("pairs", 2)
    bodypair_base: BlockArray[int] = array("bodypairs")  # the first body
    bodypair_body: BlockArray[int] = array("bodypairs")  # the second, which its forces are about
    bodypair_first_pair: BlockArray[int] = array("bodypair_bounds")
    bodypair_clearance: BlockArray[Vec] = array("bodypairs")  # the greatest of its pairs
    body_part: BlockArray[int] = array("bodies")  # the first body that it is welded to
    bodypair_start: BlockArray[int] = array("bodypair_bounds")
    # The dofs that move one body against the other, ascending.
    bodypair_dof: BlockArray[int] = array("bodypair_terms")
    bodypair_sign: BlockArray[Vec] = array("bodypair_terms")

    hull_first_guess: BlockArray[int] = array("meshes", "directions")  # a vertex, by cube map
    hull_neighbour_start: BlockArray[int] = array("vertex_bounds")
    hull_neighbour: BlockArray[int] = array("neighbours")
    hull_face_start: BlockArray[int] = array("vertex_bounds")
    hull_face: BlockArray[int] = array("vertex_faces")  # the faces at each vertex
    face_normal: BlockArray[Vec3] = array("faces")
    face_start: BlockArray[int] = array("face_bounds")
    face_vertex: BlockArray[int] = array("face_vertices")  # anticlockwise from outside
    mesh_bvhadr: BlockArray[int] = array("meshes")
    bvh_aabb: BlockArray[Aabb] = array("bvh_nodes")
    bvh_child: BlockArray[int] = array("bvh_nodes", 2)  # of a branch
    bvh_parent: BlockArray[int] = array("bvh_nodes")
    bvh_face: BlockArray[int] = array("bvh_nodes")  # a leaf's index into `mesh_face`, or -1
    mesh_vert: BlockArray[Vec3] = array("mesh_vertices")
    mesh_face: BlockArray[int] = array("triangles", 3)

    # The heightfields come first, and then coarse maps of the greatest height nearby.
    grid: BlockArray[Grid] = array("grids")
    grid_columns: BlockArray[int] = array("grids")
    grid_rows: BlockArray[int] = array("grids")
    grid_first: BlockArray[int] = array("grids")
    heights: BlockArray[Vec] = array("grid_points")
    hfield_patches: BlockArray[int] = array("hfields")  # the grid of each patch's greatest height

    sensor_type: BlockArray[int] = array("sensors")  # a `SensorType`
    sensor_start: BlockArray[int] = array("sensor_bounds")
    # By type: a transmission, an actuator, a ball's index into qpos, or a first limit if any.
    sensor_object: BlockArray[int] = array("sensors")
    # Its frame, and its reference frame.
    sensor_objtype: BlockArray[int] = array("sensors", 2)  # an `ObjectType`
    sensor_objid: BlockArray[int] = array("sensors", 2)
    sensor_body: BlockArray[int] = array("sensors", 2)
    sensor_intprm: BlockArray[int] = array("sensors", 2)  # the bits of its `data`, its `reduce`
    sensor_cutoff: BlockArray[Vec] = array("sensors")
    sensor_range: BlockArray[Range] = array("sensors")  # that its cutoff clips to


class Data(WorldSettings):
    polygon_points: int

    qpos: BlockArray[Vec] = world_array("nq", group=INPUT)
    qvel: BlockArray[Vec] = world_array("nv", group=INPUT)
    act: BlockArray[Vec] = world_array("na", group=INPUT)
    ctrl: BlockArray[Vec] = world_array("nu", group=INPUT)
    qfrc_applied: BlockArray[Vec] = world_array("nv", group=INPUT)
    xfrc_applied: BlockArray[Wrench] = world_array("bodies", group=INPUT)
    mocap_pos: BlockArray[Vec3] = world_array("mocaps", group=INPUT)
    mocap_quat: BlockArray[Quat] = world_array("mocaps", group=INPUT)
    eq_active: BlockArray[int] = world_array("equalities", group=INPUT)
    qacc_warmstart: BlockArray[Vec] = world_array("nv", group=INPUT)
    qpos_remainder: BlockArray[Vec] = world_array("nq", group=INPUT)  # of Kahan's sum
    steps: BlockArray[int] = world_array(1, group=INPUT)
    diverged: BlockArray[int] = world_array(1, group=INPUT)
    contacts_dropped: BlockArray[int] = world_array(1, group=INPUT)
    unconverged: BlockArray[int] = world_array(1, group=INPUT)  # solves that stopped short

    cached_axis: BlockArray[SeparatingAxis] = world_array("cached_axes", group=OUTPUT)
    sources_seen: BlockArray[Vec] = world_array("source_numbers")  # by `set_const`, end to end
    # The inputs of the last call, from which an output is computed when it is first asked for.
    last_inputs: BlockArray[Vec] = world_array("remembered_inputs")
    last_call: BlockArray[int] = world_array(1, group=OUTPUT)  # a `LastCall`
    skipped: BlockArray[int] = world_array(1, scratch=True)  # by a call on a subset of worlds
    target: BlockArray[int] = world_array(1, scratch=True)  # of a call: a keyframe, site or body
    needs_host: BlockArray[int] = world_array(1, scratch=True)  # see `state.screen_inputs`

    qacc: BlockArray[Vec] = world_array("nv", group=OUTPUT)
    actuator_force: BlockArray[Vec] = world_array("nu", group=OUTPUT)
    sensordata: BlockArray[Vec] = world_array("readings", group=OUTPUT)
    contact_count: BlockArray[int] = world_array(1, group=OUTPUT)
    contact_pair: BlockArray[int] = world_array("contacts", group=OUTPUT)  # ascending
    # From the origin, until it is reported.
    contact: BlockArray[ContactPoint] = world_array("contacts", group=OUTPUT)
    contact_push: BlockArray[Wrench] = world_array("contacts", group=OUTPUT)  # on the second geom

    # These are as in MuJoCo. So a matrix goes row by row, and its record holds the transpose.
    xpos: BlockArray[Vec3] = _on_demand()
    xquat: BlockArray[Quat] = _on_demand()
    xmat: BlockArray[Mat3] = _on_demand()
    xipos: BlockArray[Vec3] = _on_demand()
    ximat: BlockArray[Mat3] = _on_demand()
    geom_xpos: BlockArray[Vec3] = _on_demand()
    geom_xmat: BlockArray[Mat3] = _on_demand()
    site_xpos: BlockArray[Vec3] = _on_demand()
    site_xquat: BlockArray[Quat] = _on_demand()
    site_xmat: BlockArray[Mat3] = _on_demand()
    subtree_com: BlockArray[Vec3] = _on_demand()
    cvel: BlockArray[Spatial] = _on_demand()
    cinert: BlockArray[Inertia] = _on_demand()  # whose `off` is xy, zx and yz
    cfrc_ext: BlockArray[Spatial] = _on_demand()
    qfrc_actuator: BlockArray[Vec] = _on_demand()
    qfrc_bias: BlockArray[Vec] = _on_demand()
    qfrc_constraint: BlockArray[Vec] = _on_demand()
    ten_length: BlockArray[Vec] = _on_demand()
    ten_velocity: BlockArray[Vec] = _on_demand()
    actuator_length: BlockArray[Vec] = _on_demand()
    actuator_velocity: BlockArray[Vec] = _on_demand()
    jacobian: BlockArray[Spatial] = world_array("jacobian_columns", scratch=True)  # of `target`

    # Smooth dynamics.
    live: BlockArray[int] = thread_scratch(1)  # whether the lane holds a world, and a finite one
    origin: BlockArray[Vec3] = thread_scratch(1)
    pose: BlockArray[Pose] = thread_scratch("bodies")  # `xpos` from the origin, and `xquat`
    step_xmat: BlockArray[Mat3] = thread_scratch("bodies")
    xanchor: BlockArray[Vec3] = thread_scratch("joints")
    xaxis: BlockArray[Vec3] = thread_scratch("joints")
    cdof: BlockArray[Spatial] = thread_scratch("nv")
    trn_length: BlockArray[Vec] = thread_scratch("transmissions")
    trn_velocity: BlockArray[Vec] = thread_scratch("transmissions")
    trn_moment: BlockArray[Vec] = thread_scratch("trn_terms")  # `ten_J` and `actuator_moment`
    trn_damping: BlockArray[Vec] = thread_scratch("transmissions")  # -∂force/∂velocity, if implicit
    # What a tendon's unit force does to each lever's body, about its root, if `cfrc_ext` needs it.
    lever_wrench: BlockArray[Spatial] = thread_scratch("kept_levers")
    tendon_drift: BlockArray[Vec] = thread_scratch("tendons")  # J̇ qvel, where there is armature
    tendon_force: BlockArray[Vec] = thread_scratch("tendons")
    body_com: BlockArray[Vec3] = thread_scratch("bodies")  # `xipos`, from its root
    step_cinert: BlockArray[Inertia] = thread_scratch("bodies")
    crb: BlockArray[Inertia] = thread_scratch("bodies")
    mass_matrix: BlockArray[Vec] = thread_scratch("dof_pairs")  # M
    step_cvel: BlockArray[Spatial] = thread_scratch("bodies")
    cacc: BlockArray[Spatial] = thread_scratch("bodies")  # at qacc = 0, until `update_cacc`
    cfrc: BlockArray[Spatial] = thread_scratch("bodies")
    qfrc_smooth: BlockArray[Vec] = thread_scratch("nv")
    step_qfrc_actuator: BlockArray[Vec] = thread_scratch("nv")
    step_actuator_force: BlockArray[Vec] = thread_scratch("nu")  # reported as `actuator_force`
    actuator_force_slope: BlockArray[Vec] = thread_scratch("nu")  # ∂force/∂velocity
    dof_is_saturated: BlockArray[int] = thread_scratch("nv")  # at its `jnt_actfrcrange`
    muscle_force: BlockArray[MuscleForce] = thread_scratch("muscles")
    act_dot: BlockArray[Vec] = thread_scratch("na")
    step_act: BlockArray[Vec] = thread_scratch("na")  # that forces follow; early, if `actearly`
    stashed_inputs: BlockArray[Vec] = thread_scratch("input_numbers")

    # Outputs.
    readings: BlockArray[Vec] = thread_scratch("readings")  # `sensordata`, before the cutoffs
    contact_sense: BlockArray[int] = thread_scratch("contacts")  # ±1 if it matches a sensor
    external: BlockArray[Spatial] = thread_scratch("bodies")  # `cfrc_ext`, about the body's root
    subtree_centre: BlockArray[Vec3] = thread_scratch("bodies")  # `subtree_com`, from the origin
    subtree_mass: BlockArray[Vec] = thread_scratch("bodies")
    node_box: BlockArray[Aabb] = thread_scratch("refitted_nodes")  # from the origin

    # Collision detection.
    geom_centre: BlockArray[Vec3] = thread_scratch("geoms")  # of its bounding capsule
    geom_half: BlockArray[Vec3] = thread_scratch("geoms")
    part_low: BlockArray[Vec3] = thread_scratch("bodies")  # with the next, a part's AABB
    part_high: BlockArray[Vec3] = thread_scratch("bodies")
    ncandidate: BlockArray[int] = thread_scratch(1, shared=True)
    candidate_pair: BlockArray[int] = thread_scratch("pairs", shared=True)
    candidate_lanes: BlockArray[int] = thread_scratch("pairs", shared=True)  # a bit for each
    manifold_size: BlockArray[int] = thread_scratch(1, shared=True)
    manifold: BlockArray[ContactPoint] = thread_scratch(MAX_MANIFOLD_POINTS, shared=True)
    lowest: BlockArray[Vec] = thread_scratch(1, shared=True)  # of a shape at a heightfield's border
    low_point: BlockArray[Vec3] = thread_scratch(4, shared=True)
    # GJK's simplex is the start of EPA's polytope.
    polytope: BlockArray[SupportPoint] = thread_scratch(MAX_POLYTOPE_VERTICES, shared=True)
    polytope_facet: BlockArray[Plane] = thread_scratch(2 * MAX_POLYTOPE_VERTICES, shared=True)
    facet_vertex: BlockArray[int] = thread_scratch(2 * MAX_POLYTOPE_VERTICES, 3, shared=True)
    horizon_edge: BlockArray[int] = thread_scratch(6 * MAX_POLYTOPE_VERTICES, 2, shared=True)
    polygon: BlockArray[Vec3] = thread_scratch(3, "polygon_points", shared=True)
    contact_tangent: BlockArray[Vec3] = thread_scratch("contacts")
    contact_slot: BlockArray[int] = thread_scratch("contacts")

    # The scalar constraints that are active in any lane.
    nefc: BlockArray[int] = thread_scratch(1, shared=True)
    efc_active: BlockArray[int] = thread_scratch("constraints", shared=True)  # their indices
    efc_params: BlockArray[EfcParams] = thread_scratch("constraints")
    efc_jacobian: BlockArray[Vec] = thread_scratch("efc_terms")  # `efc_J`
    efc_direction: BlockArray[Vec3] = thread_scratch("directed_constraints")  # see `welds`
    efc_residual: BlockArray[Vec] = thread_scratch("constraints")  # J qacc - aref
    efc_jv: BlockArray[Vec] = thread_scratch("constraints")  # J search

    # The body pairs that are active in any lane. A slot holds one of a pair's contacts a lane.
    nbodypair: BlockArray[int] = thread_scratch(1, shared=True)
    # Each pair's count of slots, and then its first slot.
    bodypair_slots: BlockArray[int] = thread_scratch("bodypairs", shared=True)
    active_bodypair: BlockArray[int] = thread_scratch("active_bounds", shared=True)
    slot_start: BlockArray[int] = thread_scratch("active_bounds", shared=True)
    # The columns of each active pair's Jacobian: the second body's motion against the first.
    jac_start: BlockArray[int] = thread_scratch("active_bounds", shared=True)
    jac_dof: BlockArray[int] = thread_scratch("jac_columns", shared=True)
    jac_motion: BlockArray[Spatial] = thread_scratch("jac_columns")
    slot_dimensions: BlockArray[int] = thread_scratch("slots", shared=True)
    slot_cone: BlockArray[Cone] = thread_scratch("slots")
    slot_axis: BlockArray[Spatial] = thread_scratch("slots", "condim")  # unit force x friction
    slot_residual: BlockArray[Vec] = thread_scratch("slots", "condim")
    slot_jv: BlockArray[Vec] = thread_scratch("slots", "condim")
    slot_wrench: BlockArray[Spatial] = thread_scratch("slots")

    # The solver, and the sparsity pattern of its Hessian's factor.
    factor_pattern: BlockArray[int] = thread_scratch("dof_pairs", shared=True)
    factor_rownnz: BlockArray[int] = thread_scratch("nv", shared=True)  # left of the diagonal
    factor_colind: BlockArray[int] = thread_scratch("dof_pairs", shared=True)
    hessian: BlockArray[Vec] = thread_scratch("dof_pairs")
    step_qacc: BlockArray[Vec] = thread_scratch("nv")  # reported as `qacc`
    mass_qacc: BlockArray[Vec] = thread_scratch("nv")  # M qacc
    search: BlockArray[Vec] = thread_scratch("nv")  # the search direction, or a system's right side
    mass_search: BlockArray[Vec] = thread_scratch("nv")  # M search
    gradient: BlockArray[Vec] = thread_scratch("nv")
    gyroscopic_system: BlockArray[Vec] = thread_scratch(6, 7)  # with its right side

    # The articulated-body algorithm.
    com_arm: BlockArray[Vec3] = thread_scratch("bodies")  # from the body's position
    com_offset: BlockArray[Vec3] = thread_scratch("bodies")  # from its parent's centre of mass
    com_inertia: BlockArray[Inertia] = thread_scratch("bodies")
    com_motion: BlockArray[Spatial] = thread_scratch("nv")  # S, the motion subspace
    com_velocity: BlockArray[Spatial] = thread_scratch("bodies")
    com_unbalanced: BlockArray[Spatial] = thread_scratch("bodies")  # Newton-Euler force at qacc
    com_sweep: BlockArray[Spatial] = thread_scratch("bodies")  # a motion on its way to the leaves
    com_wrench: BlockArray[Spatial] = thread_scratch("bodies")  # a wrench on its way to the root
    com_momentum: BlockArray[Spatial] = thread_scratch("nv")  # U, the articulated inertia times S
    articulated: BlockArray[SpatialMatrix] = thread_scratch("bodies")  # articulated-body inertia
    drag: BlockArray[SpatialMatrix] = thread_scratch("immersed")  # -timestep ∂drag/∂velocity
    pivot: BlockArray[Vec] = thread_scratch("nv")  # added to the diagonal; once factored, 1 / D
    preconditioned: BlockArray[Vec] = thread_scratch("nv")
    correction: BlockArray[Vec] = thread_scratch("nv")  # of the acceleration, by implicit damping

    # The noslip solver, in the coordinates of the slots' axes.
    noslip_efc: BlockArray[Vec] = thread_scratch("noslip_constraints", 2)  # force, and J M⁻¹ Jᵀ
    noslip_force: BlockArray[Vec] = thread_scratch("noslip_slots", "condim")
    noslip_bound: BlockArray[Vec] = thread_scratch("noslip_slots", "condim")
    noslip_inverse_mass: BlockArray[Vec] = thread_scratch("noslip_slots", "condim", "condim")
    noslip_system: BlockArray[Vec] = thread_scratch(9, 6)  # of one contact

    # The integrators.
    com_bias_slope: BlockArray[Spatial] = thread_scratch("bodies")  # of its bias acceleration
    # For each of the `fluid_geoms`, -timestep ∂wrench/∂velocity about its body's centre of mass.
    fluid_slope: BlockArray[Spatial] = thread_scratch("fluid_geoms", 6)
    shadow: BlockArray[Vec] = thread_scratch("nv")  # BiCGSTAB's first residual
    search_image: BlockArray[Vec] = thread_scratch("nv")  # its matrix times its search direction
    rk4_first_act: BlockArray[Vec] = thread_scratch("na")
    rk4_act_dot: BlockArray[Vec] = thread_scratch("na")
    rk4_stage: BlockArray[int] = thread_scratch(1, shared=True)
    rk4_first_qpos: BlockArray[Vec] = thread_scratch("nq")
    rk4_first_qvel: BlockArray[Vec] = thread_scratch("nv")
    rk4_first_remainder: BlockArray[Vec] = thread_scratch("nq")
    displacement: BlockArray[Vec] = thread_scratch("nv")  # of qpos, along the dofs
    rk4_qvel: BlockArray[Vec] = thread_scratch("nv")  # the weighted sum over the stages so far
    rk4_qacc: BlockArray[Vec] = thread_scratch("nv")
