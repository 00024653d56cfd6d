"""`Model`, which no step changes, and `Data`, which each world has: MuJoCo's two structs.

A field with one of MuJoCo's names means what it means there. Runs of entries are in CSR form: a
`*_start` array is one longer than the things that own the runs. Matrices over dofs are packed lower
triangles, row after row.

- A *transmission* (`trn_*`) is a weighted sum of joint coordinates. First comes each dof alone,
  then the fixed tendons, and then the actuators.
- `efc_*` holds the scalar constraints. Contacts are apart from those, in `slot_*`.
- A *body pair* is all pairs of geoms between the same two sets of welded bodies.

Inside a step, positions are measured from the world's `origin`, which follows the first free body.
`cdof`, `cvel`, `cacc`, `cinert`, `crb` and `cfrc` are about the position of a body's root, where
MuJoCo takes its tree's centre of mass. The root is the topmost body above it that can turn. Fields
named `com_*` are about the body's own centre of mass.
"""

from worldbatch.jit.blocks import thread_scratch, world_array
from worldbatch.jit.simd import Vec
from worldbatch.jit.tables import BlockArray, Table, array
from worldbatch.rigid.math import Inertia, Mat3, Pose, Quat, Spatial, SpatialMatrix, Vec3
from worldbatch.rigid.types import (
    Aabb,
    BoundingCapsule,
    Cone,
    ContactPoint,
    EfcParams,
    Grid,
    Limit,
    Plane,
    Range,
    Ray,
    SeparatingAxis,
    SolParams,
    SupportPoint,
    Wrench,
)

MAX_MANIFOLD_POINTS = 32  # of one pair, before they are reduced
MAX_PAIR_CONTACTS = 8  # which only two boxes, or a shape on a heightfield, can reach
MAX_POLYTOPE_VERTICES = 64  # in EPA
MAX_COUNT = 2**31 - 1  # at which `contacts_dropped` and `unconverged` saturate
RAYS_AT_ONCE = 32
# Ahead of the meshes' vertices come a segment's ends, a cylinder's caps and a cube's corners.
CAP_VERTICES = 2
CUBE_VERTICES = 4
CUBE_FACES = 2  # after the caps: those that look along +x, +y, +z, -x, -y and -z
CUBE_MAP_SIDE = 8


class Model(Table):
    worlds: int
    timestep: float
    impratio: float
    density: float
    viscosity: float
    condim: int  # the largest, and at least 2
    friction_mix: int  # a `FrictionMix`
    elliptic: bool
    multiccd: bool  # whether convex pairs may have more than one contact
    implicit_damping: bool
    implicit_forces: bool  # `implicitfast`: all forces that depend on qvel are implicit
    restarts_diverged: bool  # MuJoCo's flag `autoreset`
    growth_limit: float  # the most `condition_growth` that float32 can solve
    matrix_growth_limit: float  # and that it can by the mass matrix
    followed_qpos: int  # where the free joint that the origin follows starts, or -1
    wind: BlockArray[Vec3] = array(1)
    magnetic: BlockArray[Vec3] = array(1)

    body_parentid: BlockArray[int] = array("bodies")
    body_rootid: BlockArray[int] = array("bodies")
    body_mocapid: BlockArray[int] = array("bodies")
    body_joint_start: BlockArray[int] = array("body_bounds")
    body_dof_start: BlockArray[int] = array("body_bounds")
    body_last_dof: BlockArray[int] = array("bodies")  # that moves it, or -1
    body_subtree_end: BlockArray[int] = array("bodies")
    body_pose: BlockArray[Pose] = array("bodies")  # in its parent's frame
    body_inertial: BlockArray[Pose] = array("bodies")
    body_gravcomp: BlockArray[Vec] = array("bodies")
    body_subtreemass: BlockArray[Vec] = array("bodies")
    body_only_slides: BlockArray[int] = array("bodies")  # as MuJoCo's `body_simple` of 2
    body_offset0: BlockArray[Vec3] = array("bodies")  # `com_offset` at qpos0
    body_axes0: BlockArray[Mat3] = array("bodies")  # of its inertia, at qpos0
    isolated_bodies: BlockArray[int] = array("isolated")  # free, and with no joint below
    site_bodyid: BlockArray[int] = array("sites")
    site_pose: BlockArray[Pose] = array("sites")

    jnt_type: BlockArray[int] = array("joints")
    jnt_qposadr: BlockArray[int] = array("joints")
    jnt_dofadr: BlockArray[int] = array("joints")
    jnt_bodyid: BlockArray[int] = array("joints")
    jnt_pos: BlockArray[Vec3] = array("joints")
    jnt_axis: BlockArray[Vec3] = array("joints")
    jnt_stiffness: BlockArray[Vec] = array("joints")
    qpos0: BlockArray[Vec] = array("nq")
    qpos_spring: BlockArray[Vec] = array("nq")

    dof_bodyid: BlockArray[int] = array("nv")
    dof_parentid: BlockArray[int] = array("nv")
    dof_invweight0: BlockArray[Vec] = array("nv")
    dof_motion0: BlockArray[Spatial] = array("nv")  # `com_motion` at qpos0
    # 0 for the 2nd and 3rd dof of a ball joint, or of a free joint's translation or rotation.
    dof_leads: BlockArray[int] = array("nv")
    dof_actfrcrange: BlockArray[Range] = array("nv")
    dof_actgravcomp: BlockArray[int] = array("nv")
    dof_is_ancestor: BlockArray[int] = array("dof_pairs")  # the sparsity pattern of M

    trn_start: BlockArray[int] = array("trn_bounds")
    trn_is_chain: BlockArray[int] = array("transmissions")  # whether its dofs are on one branch
    trn_dof: BlockArray[int] = array("trn_terms")  # ascending within a transmission
    trn_moment: BlockArray[Vec] = array("trn_terms")  # `ten_J` and `actuator_moment`
    tendon_stiffness: BlockArray[Vec] = array("tendons")
    tendon_damping: BlockArray[Vec] = array("tendons")
    tendon_lengthspring: BlockArray[Range] = array("tendons")
    actuator_ctrlrange: BlockArray[Range] = array("nu")
    actuator_forcerange: BlockArray[Range] = array("nu")
    actuator_period: BlockArray[Vec] = array("nu")  # of a ball joint's servo target, or else 0

    efc_type: BlockArray[int] = array("constraints")  # a `ConstraintType`
    efc_object: BlockArray[int] = array("constraints", 2)  # transmissions or bodies, by type
    efc_solparams: BlockArray[SolParams] = array("constraints")
    efc_start: BlockArray[int] = array("constraint_bounds")
    efc_dof: BlockArray[int] = array("efc_terms")  # ascending within a constraint
    efc_coefficient: BlockArray[Vec] = array("efc_terms", 2)  # of the dof in each object
    efc_frictionloss: BlockArray[Vec] = array("constraints")  # FRICTION_LOSS: the greatest force
    efc_limit: BlockArray[Limit] = array("constraints")  # LIMIT and BALL_LIMIT
    efc_polycoef: BlockArray[Vec] = array("constraints", 5)  # COUPLING: from degree 0 up
    efc_reference: BlockArray[Vec] = array("constraints", 2)  # COUPLING: each length at qpos0
    efc_anchor: BlockArray[Vec3] = array("constraints", 2)  # CONNECT: in each body's frame
    efc_axis: BlockArray[int] = array("constraints")  # CONNECT: the world's axis that it holds

    geom_type: BlockArray[int] = array("geoms")
    geom_bodyid: BlockArray[int] = array("geoms")
    geom_dataid: BlockArray[int] = array("geoms")
    geom_visible: BlockArray[int] = array("geoms")
    geom_group: BlockArray[int] = array("geoms")
    geom_pose: BlockArray[Pose] = array("geoms")
    geom_size: BlockArray[Vec3] = array("geoms")  # half its bounding box, less a capsule's caps
    geom_bound: BlockArray[BoundingCapsule] = array("geoms")
    geom_reach: BlockArray[Vec] = array("geoms")  # the radius of a sphere around that capsule
    colliders: BlockArray[int] = array("colliding")  # the geoms that are in some pair

    # The pairs of geoms that pass the collision filters, ordered by body pair.
    pair_geom: BlockArray[int] = array("pairs", 2)  # ordered by `GeomType`
    pair_reach: BlockArray[Vec] = array("pairs")  # the greatest distance of centres in a contact
    pair_margin: BlockArray[Vec] = array("pairs")
    pair_cached_axis: BlockArray[int] = array("pairs")  # its index into `cached_axis`, or -1
    pair_max_height_map: BlockArray[int] = array("pairs")  # its index into `grid`, or -1
    pair_bodypair: BlockArray[int] = array("pairs")
    pair_sign: BlockArray[Vec] = array("pairs")  # -1 if its geoms reverse the body pair's order
    pair_condim: BlockArray[int] = array("pairs")
    pair_solparams: BlockArray[SolParams] = array("pairs")
    pair_friction_damping: BlockArray[Vec] = array("pairs")
    pair_explicit: BlockArray[int] = array("pairs")  # its index among the model's <pair>s, or -1
    # Both geoms, or twice the one of higher priority.
    pair_friction_geom: BlockArray[int] = array("pairs", 2)
    bodypair_base: BlockArray[int] = array("bodypairs")  # the first body
    bodypair_body: BlockArray[int] = array("bodypairs")  # the second, which its forces are about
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
    bvh_face: BlockArray[int] = array("bvh_nodes")  # a leaf's index into `mesh_face`, or -1
    mesh_vert: BlockArray[Vec3] = array("mesh_vertices")
    mesh_face: BlockArray[int] = array("triangles", 3)

    # The heightfields come first, and then coarse maps of the greatest height nearby.
    grid: BlockArray[Grid] = array("grids")
    grid_columns: BlockArray[int] = array("grids")
    grid_rows: BlockArray[int] = array("grids")
    grid_first: BlockArray[int] = array("grids")
    heights: BlockArray[Vec] = array("grid_points")

    sensor_type: BlockArray[int] = array("sensors")  # a `SensorType`
    sensor_start: BlockArray[int] = array("sensor_bounds")
    # By type: a transmission, an actuator, a ball's index into qpos, or a touch site's `GeomType`.
    sensor_object: BlockArray[int] = array("sensors")
    sensor_body: BlockArray[int] = array("sensors", 2)  # of its frame, and of its reference frame
    sensor_pose: BlockArray[Pose] = array("sensors", 2)
    sensor_size: BlockArray[Vec3] = array("sensors")
    sensor_range: BlockArray[Range] = array("sensors")


class Data(Table):
    polygon_points: int

    # State and inputs.
    qpos: BlockArray[Vec] = world_array("nq")
    qvel: BlockArray[Vec] = world_array("nv")
    ctrl: BlockArray[Vec] = world_array("nu")
    qfrc_applied: BlockArray[Vec] = world_array("nv")
    xfrc_applied: BlockArray[Wrench] = world_array("bodies")
    mocap_pos: BlockArray[Vec3] = world_array("mocaps")
    mocap_quat: BlockArray[Quat] = world_array("mocaps")
    qacc_warmstart: BlockArray[Vec] = world_array("nv")
    qpos_remainder: BlockArray[Vec] = world_array("nq")  # the compensation term of Kahan's sum
    cached_axis: BlockArray[SeparatingAxis] = world_array("cached_axes")
    steps: BlockArray[int] = world_array(1)
    diverged: BlockArray[int] = world_array(1)
    contacts_dropped: BlockArray[int] = world_array(1)
    unconverged: BlockArray[int] = world_array(1)  # solves that stopped short of their solution

    # What MuJoCo keeps in the model, and domain randomisation sets for each world.
    gravity: BlockArray[Vec3] = world_array(1)
    body_mass: BlockArray[Vec] = world_array("bodies")
    body_inertia: BlockArray[Vec3] = world_array("bodies")
    dof_damping: BlockArray[Vec] = world_array("nv")
    dof_armature: BlockArray[Vec] = world_array("nv")
    geom_friction: BlockArray[Vec3] = world_array("geoms")
    pair_friction: BlockArray[Vec] = world_array("explicit_pairs", 5)
    actuator_gainprm: BlockArray[Vec3] = world_array("nu")
    actuator_biasprm: BlockArray[Vec3] = world_array("nu")

    # What `set_const` last saw, and what it derived from that.
    const_mass: BlockArray[Vec] = world_array("bodies")
    const_inertia: BlockArray[Vec3] = world_array("bodies")
    const_armature: BlockArray[Vec] = world_array("nv")
    body_invweight0: BlockArray[Vec] = world_array("bodies")  # against translation
    trn_invweight0: BlockArray[Vec] = world_array("dofs_and_tendons")
    condition_growth: BlockArray[Vec] = world_array(1)  # of M's conditioning, over the model's own
    needs_host: BlockArray[int] = world_array(1, scratch=True)  # see `state.screen_inputs`

    # Outputs.
    qacc: BlockArray[Vec] = world_array("nv")
    xpos: BlockArray[Vec3] = world_array("bodies")
    xquat: BlockArray[Quat] = world_array("bodies")
    site_xpos: BlockArray[Vec3] = world_array("sites")
    site_xquat: BlockArray[Quat] = world_array("sites")
    actuator_force: BlockArray[Vec] = world_array("nu")
    sensordata: BlockArray[Vec] = world_array("readings")
    contact_count: BlockArray[int] = world_array(1)
    contact_pair: BlockArray[int] = world_array("contacts")  # ascending
    contact: BlockArray[ContactPoint] = world_array("contacts")  # from the origin, until reported
    contact_push: BlockArray[Wrench] = world_array("contacts")  # on the second geom

    # Ray casting.
    ray: BlockArray[Ray] = world_array(RAYS_AT_ONCE, scratch=True)
    ray_count: BlockArray[int] = world_array(1, scratch=True)
    ray_ignored_body: BlockArray[int] = world_array(1, scratch=True)
    ray_groups: BlockArray[int] = world_array(1, scratch=True)  # a bit for each geom group
    ray_distance: BlockArray[Vec] = world_array(RAYS_AT_ONCE, scratch=True)
    ray_geom: BlockArray[int] = world_array(RAYS_AT_ONCE, scratch=True)

    # Smooth dynamics.
    live: BlockArray[int] = thread_scratch(1)  # whether the lane holds a world, and a finite one
    origin: BlockArray[Vec3] = thread_scratch(1)
    pose: BlockArray[Pose] = thread_scratch("bodies")  # `xpos` from the origin, and `xquat`
    xmat: BlockArray[Mat3] = thread_scratch("bodies")
    xanchor: BlockArray[Vec3] = thread_scratch("joints")
    xaxis: BlockArray[Vec3] = thread_scratch("joints")
    cdof: BlockArray[Spatial] = thread_scratch("nv")
    # After the dofs' own, these hold `ten_length` and `actuator_length`, and the velocities.
    trn_length: BlockArray[Vec] = thread_scratch("transmissions")
    trn_velocity: BlockArray[Vec] = thread_scratch("transmissions")
    body_com: BlockArray[Vec3] = thread_scratch("bodies")  # `xipos`, from its root
    cinert: BlockArray[Inertia] = thread_scratch("bodies")
    crb: BlockArray[Inertia] = thread_scratch("bodies")
    mass_matrix: BlockArray[Vec] = thread_scratch("dof_pairs")  # M
    cvel: BlockArray[Spatial] = thread_scratch("bodies")
    cacc: BlockArray[Spatial] = thread_scratch("bodies")  # at qacc = 0, until `update_cacc`
    cfrc: BlockArray[Spatial] = thread_scratch("bodies")
    qfrc_smooth: BlockArray[Vec] = thread_scratch("nv")
    qfrc_actuator: BlockArray[Vec] = thread_scratch("nv")
    step_actuator_force: BlockArray[Vec] = thread_scratch("nu")  # reported as `actuator_force`
    actuator_force_slope: BlockArray[Vec] = thread_scratch("nu")  # ∂force/∂velocity

    # Collision detection.
    geom_centre: BlockArray[Vec3] = thread_scratch("geoms")  # of its bounding capsule
    geom_half: BlockArray[Vec3] = thread_scratch("geoms")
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
    bvh_stack: BlockArray[int] = thread_scratch("bvh_depth", shared=True)
    contact_tangent: BlockArray[Vec3] = thread_scratch("contacts")
    contact_slot: BlockArray[int] = thread_scratch("contacts")

    # The scalar constraints that are active in any lane.
    nefc: BlockArray[int] = thread_scratch(1, shared=True)
    efc_active: BlockArray[int] = thread_scratch("constraints", shared=True)  # their indices
    efc_params: BlockArray[EfcParams] = thread_scratch("constraints")
    efc_jacobian: BlockArray[Vec] = thread_scratch("efc_terms")  # `efc_J`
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

    # The integrators.
    rk4_stage: BlockArray[int] = thread_scratch(1, shared=True)
    rk4_first_qpos: BlockArray[Vec] = thread_scratch("nq")
    rk4_first_qvel: BlockArray[Vec] = thread_scratch("nv")
    rk4_first_remainder: BlockArray[Vec] = thread_scratch("nq")
    displacement: BlockArray[Vec] = thread_scratch("nv")  # of qpos, along the dofs
    rk4_qvel: BlockArray[Vec] = thread_scratch("nv")  # the weighted sum over the stages so far
    rk4_qacc: BlockArray[Vec] = thread_scratch("nv")
