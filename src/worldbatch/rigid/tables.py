"""The model, which no step changes, and the data of the worlds.

A field with one of MuJoCo's names means what it means there. Runs of entries are given by a
`*_start` array, one longer than the things that own the runs.

A *line* is a weighted sum of joint coordinates: first each dof alone, then the tendons, then the
actuators. A *group* is all pairs of geoms between the same two moving parts. Matrices over dofs are
lower triangles, row after row.

Inside a step, positions are measured from the world's `origin`, which follows the first free
body. The motions, forces and inertias of a body are about the position of its root, which here is
the topmost body above it that can turn. Those named `com_*` are about its own centre of mass.
"""

from worldbatch.jit.blocks import thread_scratch, world_array
from worldbatch.jit.simd import Vec
from worldbatch.jit.tables import BlockArray, Table, array
from worldbatch.rigid.algebra import Axes, Inertia, Pose, Quat, Spatial, Stiffness, Vec3
from worldbatch.rigid.records import (
    Bound,
    Box,
    Cone,
    Corner,
    Grid,
    Plane,
    Push,
    Range,
    Ray,
    Row,
    Separator,
    Softness,
    Touch,
)

MOST_TOUCHES = 32  # of one pair, before they are thinned
MOST_CORNERS = 64  # of the polytope that EPA grows
RAYS_AT_ONCE = 32
ROW_VALUES = 7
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
    friction_mix: int
    elliptic: bool
    several_touches: bool  # whether convex pairs may have more than one contact
    implicit_damping: bool
    implicit_forces: bool  # whether all forces that depend on speed are integrated implicitly
    restarts_diverged: bool  # MuJoCo's flag `autoreset`
    headroom: float  # the most `unevenness` that float32 can solve
    matrix_headroom: float  # and that it can by the mass matrix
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
    body_axes0: BlockArray[Axes] = array("bodies")  # of its inertia, at qpos0
    lone_bodies: BlockArray[int] = array("lone")  # free, and with no joint below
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
    dof_leads: BlockArray[int] = array(
        "nv"
    )  # 0 for the second and third of three that turn together
    dof_actuation: BlockArray[Range] = array("nv")
    dof_actgravcomp: BlockArray[int] = array("nv")
    dof_related: BlockArray[int] = array("dof_pairs")  # whether the column carries the row

    line_start: BlockArray[int] = array("line_bounds")
    line_is_chain: BlockArray[int] = array(
        "lines"
    )  # whether its last dof hangs from all its others
    line_dof: BlockArray[int] = array("line_terms")  # ascending within a line
    line_coefficient: BlockArray[Vec] = array("line_terms")
    tendon_stiffness: BlockArray[Vec] = array("tendons")
    tendon_damping: BlockArray[Vec] = array("tendons")
    tendon_lengthspring: BlockArray[Range] = array("tendons")
    actuator_ctrlrange: BlockArray[Range] = array("nu")
    actuator_forcerange: BlockArray[Range] = array("nu")
    actuator_period: BlockArray[Vec] = array(
        "nu"
    )  # of the target of a ball joint's servo, or else 0

    row_kind: BlockArray[int] = array("constraints")
    row_object: BlockArray[int] = array("constraints", 2)  # lines, or the bodies that are connected
    row_value: BlockArray[Vec] = array(
        "constraints", ROW_VALUES
    )  # by kind, as `model.rows` lists them
    row_softness: BlockArray[Softness] = array("constraints")
    row_start: BlockArray[int] = array("constraint_bounds")
    row_dof: BlockArray[int] = array("row_terms")  # ascending within a row
    row_coefficient: BlockArray[Vec] = array(
        "row_terms", 2
    )  # of the dof in each of the two objects

    geom_type: BlockArray[int] = array("geoms")
    geom_bodyid: BlockArray[int] = array("geoms")
    geom_dataid: BlockArray[int] = array("geoms")
    geom_visible: BlockArray[int] = array("geoms")
    geom_group: BlockArray[int] = array("geoms")
    geom_pose: BlockArray[Pose] = array("geoms")
    geom_size: BlockArray[Vec3] = array(
        "geoms"
    )  # half the box that holds it, less a capsule's caps
    geom_bound: BlockArray[Bound] = array("geoms")
    geom_reach: BlockArray[Vec] = array("geoms")  # from the centre of its bound
    colliders: BlockArray[int] = array("colliding")  # the geoms that are in some pair

    pair_geom: BlockArray[int] = array("pairs", 2)  # ordered by type; pairs are ordered by group
    pair_reach: BlockArray[Vec] = array("pairs")  # the greatest distance of centres that can touch
    pair_margin: BlockArray[Vec] = array("pairs")
    pair_memo: BlockArray[int] = array("pairs")  # its separator, its heightfield's ceiling, or -1
    pair_group: BlockArray[int] = array("pairs")
    pair_sign: BlockArray[Vec] = array("pairs")  # -1 if its geoms are in the group's reverse order
    pair_condim: BlockArray[int] = array("pairs")
    pair_softness: BlockArray[Softness] = array("pairs")
    pair_friction_damping: BlockArray[Vec] = array("pairs")
    pair_explicit: BlockArray[int] = array("pairs")  # its index among the model's own pairs, or -1
    pair_friction_geom: BlockArray[int] = array(
        "pairs", 2
    )  # the one of higher priority twice, if any
    group_body: BlockArray[int] = array("groups")  # whose position the group's forces are about
    group_base: BlockArray[int] = array("groups")  # a body of its first part
    group_start: BlockArray[int] = array("group_bounds")
    group_dof: BlockArray[int] = array(
        "group_terms"
    )  # that move one part against the other, ascending
    group_sign: BlockArray[Vec] = array("group_terms")

    hull_first_guess: BlockArray[int] = array("meshes", "directions")  # a vertex, by cube map
    hull_neighbour_start: BlockArray[int] = array("vertex_bounds")
    hull_neighbour: BlockArray[int] = array("neighbours")
    hull_face_start: BlockArray[int] = array("vertex_bounds")
    hull_face: BlockArray[int] = array("vertex_faces")  # the faces at each vertex
    face_normal: BlockArray[Vec3] = array("faces")
    face_start: BlockArray[int] = array("face_bounds")
    face_vertex: BlockArray[int] = array("face_vertices")  # anticlockwise from outside
    mesh_first_box: BlockArray[int] = array("meshes")
    box: BlockArray[Box] = array("boxes")
    box_content: BlockArray[int] = array("boxes", 2)  # two boxes, or -1 and a triangle
    mesh_vert: BlockArray[Vec3] = array("mesh_vertices")
    mesh_face: BlockArray[int] = array("triangles", 3)

    # The heightfields come first, and then ceilings: coarse maps of the greatest height nearby.
    grid: BlockArray[Grid] = array("grids")
    grid_columns: BlockArray[int] = array("grids")
    grid_rows: BlockArray[int] = array("grids")
    grid_first: BlockArray[int] = array("grids")
    heights: BlockArray[Vec] = array("grid_points")

    sensor_kind: BlockArray[int] = array("sensors")
    sensor_start: BlockArray[int] = array("sensor_bounds")
    sensor_object: BlockArray[int] = array(
        "sensors"
    )  # a line, an actuator, a qpos or a shape's type
    sensor_body: BlockArray[int] = array("sensors", 2)  # of its frame, and of its reference frame
    sensor_pose: BlockArray[Pose] = array("sensors", 2)
    sensor_size: BlockArray[Vec3] = array("sensors")
    sensor_range: BlockArray[Range] = array("sensors")


class Data(Table):
    outline_points: int

    qpos: BlockArray[Vec] = world_array("nq")
    qvel: BlockArray[Vec] = world_array("nv")
    ctrl: BlockArray[Vec] = world_array("nu")
    qfrc_applied: BlockArray[Vec] = world_array("nv")
    xfrc_applied: BlockArray[Push] = world_array("bodies")
    mocap_pos: BlockArray[Vec3] = world_array("mocaps")
    mocap_quat: BlockArray[Quat] = world_array("mocaps")
    qacc_warmstart: BlockArray[Vec] = world_array("nv")
    qpos_remainder: BlockArray[Vec] = world_array("nq")  # what float32 drops from the sum of steps
    separator: BlockArray[Separator] = world_array("separators")
    steps: BlockArray[int] = world_array(1)
    diverged: BlockArray[int] = world_array(1)
    contacts_dropped: BlockArray[int] = world_array(1)
    unconverged: BlockArray[int] = world_array(1)  # solves that stopped short of their solution

    gravity: BlockArray[Vec3] = world_array(1)
    body_mass: BlockArray[Vec] = world_array("bodies")
    body_inertia: BlockArray[Vec3] = world_array("bodies")
    dof_damping: BlockArray[Vec] = world_array("nv")
    dof_armature: BlockArray[Vec] = world_array("nv")
    geom_friction: BlockArray[Vec3] = world_array("geoms")
    pair_friction: BlockArray[Vec] = world_array("explicit_pairs", 5)
    actuator_gainprm: BlockArray[Vec3] = world_array("nu")
    actuator_biasprm: BlockArray[Vec3] = world_array("nu")

    const_mass: BlockArray[Vec] = world_array(
        "bodies"
    )  # these three are what the next were derived from
    const_inertia: BlockArray[Vec3] = world_array("bodies")
    const_armature: BlockArray[Vec] = world_array("nv")
    body_invweight0: BlockArray[Vec] = world_array("bodies")  # against translation
    line_invweight0: BlockArray[Vec] = world_array("dofs_and_tendons")
    unevenness: BlockArray[Vec] = world_array(
        1
    )  # how much worse than the model's it is conditioned
    needs_host: BlockArray[int] = world_array(1, scratch=True)  # see `restarts.screen_inputs`

    qacc: BlockArray[Vec] = world_array("nv")
    xpos: BlockArray[Vec3] = world_array("bodies")
    xquat: BlockArray[Quat] = world_array("bodies")
    site_xpos: BlockArray[Vec3] = world_array("sites")
    site_xquat: BlockArray[Quat] = world_array("sites")
    actuator_force: BlockArray[Vec] = world_array("nu")
    sensordata: BlockArray[Vec] = world_array("readings")
    contact_count: BlockArray[int] = world_array(1)
    contact_pair: BlockArray[int] = world_array("contacts")  # ascending
    contact: BlockArray[Touch] = world_array("contacts")  # from the origin, until it is reported
    contact_push: BlockArray[Push] = world_array("contacts")  # on the second geom
    ray: BlockArray[Ray] = world_array(RAYS_AT_ONCE, scratch=True)
    ray_filter: BlockArray[int] = world_array(
        3, scratch=True
    )  # rays in use, a body to ignore, group bits
    ray_distance: BlockArray[Vec] = world_array(RAYS_AT_ONCE, scratch=True)
    ray_geom: BlockArray[int] = world_array(RAYS_AT_ONCE, scratch=True)

    live: BlockArray[int] = thread_scratch(1)  # whether the lane holds a world, and a finite one
    origin: BlockArray[Vec3] = thread_scratch(1)
    pose: BlockArray[Pose] = thread_scratch("bodies")
    axes: BlockArray[Axes] = thread_scratch("bodies")
    anchor: BlockArray[Vec3] = thread_scratch("joints")
    joint_axis: BlockArray[Vec3] = thread_scratch("joints")
    motion: BlockArray[Spatial] = thread_scratch("nv")  # at unit speed
    length: BlockArray[Vec] = thread_scratch("lines")
    speed: BlockArray[Vec] = thread_scratch("lines")
    mass_centre: BlockArray[Vec3] = thread_scratch("bodies")  # from its tree's root
    inertia: BlockArray[Inertia] = thread_scratch("bodies")
    subtree_inertia: BlockArray[Inertia] = thread_scratch("bodies")
    mass_matrix: BlockArray[Vec] = thread_scratch("dof_pairs")
    velocity: BlockArray[Spatial] = thread_scratch("bodies")
    body_acceleration: BlockArray[Spatial] = thread_scratch(
        "bodies"
    )  # against gravity; at first for no qacc
    wrench: BlockArray[Spatial] = thread_scratch("bodies")
    smooth_force: BlockArray[Vec] = thread_scratch("nv")  # all but the constraints'
    actuation: BlockArray[Vec] = thread_scratch("nv")
    effort: BlockArray[Vec] = thread_scratch("nu")
    effort_slope: BlockArray[Vec] = thread_scratch("nu")  # against speed

    geom_centre: BlockArray[Vec3] = thread_scratch("geoms")
    geom_half: BlockArray[Vec3] = thread_scratch("geoms")  # of its bound
    candidates: BlockArray[int] = thread_scratch(1, shared=True)
    candidate: BlockArray[int] = thread_scratch(
        "pairs", 2, shared=True
    )  # a pair, and a bit for each lane
    touches: BlockArray[int] = thread_scratch(1, shared=True)
    touch: BlockArray[Touch] = thread_scratch(MOST_TOUCHES, shared=True)
    lowest: BlockArray[Vec] = thread_scratch(1, shared=True)  # of a shape at a heightfield's border
    low_point: BlockArray[Vec3] = thread_scratch(4, shared=True)
    corner: BlockArray[Corner] = thread_scratch(MOST_CORNERS, shared=True)
    facet: BlockArray[Plane] = thread_scratch(2 * MOST_CORNERS, shared=True)
    facet_corner: BlockArray[int] = thread_scratch(2 * MOST_CORNERS, 3, shared=True)
    rim: BlockArray[int] = thread_scratch(6 * MOST_CORNERS, 2, shared=True)
    outline: BlockArray[Vec3] = thread_scratch(3, "outline_points", shared=True)
    box_stack: BlockArray[int] = thread_scratch("box_depth", shared=True)
    contact_tangent: BlockArray[Vec3] = thread_scratch("contacts")
    contact_slot: BlockArray[int] = thread_scratch("contacts")

    # The rows and groups that act in any lane. A slot holds a contact of its group in each lane.
    acting: BlockArray[int] = thread_scratch(2, shared=True)  # how many rows, and groups
    acting_row: BlockArray[int] = thread_scratch("constraints", shared=True)
    row: BlockArray[Row] = thread_scratch("constraints")
    row_jacobian: BlockArray[Vec] = thread_scratch("row_terms")
    row_residual: BlockArray[Vec] = thread_scratch(
        "constraints"
    )  # acceleration beyond the reference
    row_slope: BlockArray[Vec] = thread_scratch(
        "constraints"
    )  # of the residual, along the direction
    group_slots: BlockArray[int] = thread_scratch(
        "groups", shared=True
    )  # how many, and then the first
    acting_group: BlockArray[int] = thread_scratch("acting_bounds", shared=True)
    slot_start: BlockArray[int] = thread_scratch("acting_bounds", shared=True)
    link_start: BlockArray[int] = thread_scratch("acting_bounds", shared=True)
    link_dof: BlockArray[int] = thread_scratch("links", shared=True)
    link_motion: BlockArray[Spatial] = thread_scratch(
        "links"
    )  # of the second part against the first
    slot_dimensions: BlockArray[int] = thread_scratch("slots", shared=True)
    slot_cone: BlockArray[Cone] = thread_scratch("slots")
    slot_axis: BlockArray[Spatial] = thread_scratch(
        "slots", "condim"
    )  # a unit force, times its friction
    slot_residual: BlockArray[Vec] = thread_scratch("slots", "condim")
    slot_slope: BlockArray[Vec] = thread_scratch("slots", "condim")
    slot_wrench: BlockArray[Spatial] = thread_scratch("slots")

    filled: BlockArray[int] = thread_scratch("dof_pairs", shared=True)
    filled_count: BlockArray[int] = thread_scratch("nv", shared=True)  # left of the diagonal
    filled_column: BlockArray[int] = thread_scratch("dof_pairs", shared=True)
    hessian: BlockArray[Vec] = thread_scratch("dof_pairs")
    acceleration: BlockArray[Vec] = thread_scratch("nv")
    inertial_force: BlockArray[Vec] = thread_scratch("nv")  # the mass matrix times the acceleration
    direction: BlockArray[Vec] = thread_scratch("nv")
    direction_force: BlockArray[Vec] = thread_scratch("nv")  # the mass matrix times the direction
    gradient: BlockArray[Vec] = thread_scratch("nv")
    six_equations: BlockArray[Vec] = thread_scratch(6, 7)

    com_arm: BlockArray[Vec3] = thread_scratch(
        "bodies"
    )  # from the body's position to its centre of mass
    com_offset: BlockArray[Vec3] = thread_scratch(
        "bodies"
    )  # from its parent's centre of mass to its own
    com_inertia: BlockArray[Inertia] = thread_scratch("bodies")
    com_motion: BlockArray[Spatial] = thread_scratch("nv")  # at unit speed
    com_velocity: BlockArray[Spatial] = thread_scratch("bodies")
    com_unbalanced: BlockArray[Spatial] = thread_scratch(
        "bodies"
    )  # the wrench for its present acceleration
    com_sweep: BlockArray[Spatial] = thread_scratch("bodies")  # a motion on its way to the leaves
    com_wrench: BlockArray[Spatial] = thread_scratch("bodies")  # a wrench on its way to the root
    com_momentum: BlockArray[Spatial] = thread_scratch(
        "nv"
    )  # the articulated inertia times the motion
    articulated: BlockArray[Stiffness] = thread_scratch("bodies")  # its articulated-body inertia
    drag: BlockArray[Stiffness] = thread_scratch("immersed")  # the time step times -∂drag/∂velocity
    pivot: BlockArray[Vec] = thread_scratch(
        "nv"
    )  # what is added to the diagonal, and once factored 1 / D
    preconditioned: BlockArray[Vec] = thread_scratch("nv")
    correction: BlockArray[Vec] = thread_scratch("nv")  # of the acceleration, by implicit damping

    runge_kutta_stage: BlockArray[int] = thread_scratch(1, shared=True)
    first_qpos: BlockArray[Vec] = thread_scratch("nq")
    first_qvel: BlockArray[Vec] = thread_scratch("nv")
    first_remainder: BlockArray[Vec] = thread_scratch("nq")
    displacement: BlockArray[Vec] = thread_scratch("nv")  # of qpos, along the dofs
    mean_rate: BlockArray[Vec] = thread_scratch("nv", 2)  # of the displacement, and of qvel
