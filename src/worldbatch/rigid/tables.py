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

from worldbatch.core.blocks import column, workspace
from worldbatch.core.lanes import Lanes
from worldbatch.core.table import Each, Table, array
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
    wind: Each[Vec3] = array(1)
    magnetic: Each[Vec3] = array(1)

    body_parentid: Each[int] = array("bodies")
    body_rootid: Each[int] = array("bodies")
    body_mocapid: Each[int] = array("bodies")
    body_joint_start: Each[int] = array("body_bounds")
    body_dof_start: Each[int] = array("body_bounds")
    body_last_dof: Each[int] = array("bodies")  # that moves it, or -1
    body_subtree_end: Each[int] = array("bodies")
    body_pose: Each[Pose] = array("bodies")  # in its parent's frame
    body_inertial: Each[Pose] = array("bodies")
    body_gravcomp: Each[Lanes] = array("bodies")
    body_subtreemass: Each[Lanes] = array("bodies")
    body_only_slides: Each[int] = array("bodies")  # as MuJoCo's `body_simple` of 2
    body_offset0: Each[Vec3] = array("bodies")  # `com_offset` at qpos0
    body_axes0: Each[Axes] = array("bodies")  # of its inertia, at qpos0
    lone_bodies: Each[int] = array("lone")  # free, and with no joint below
    site_bodyid: Each[int] = array("sites")
    site_pose: Each[Pose] = array("sites")

    jnt_type: Each[int] = array("joints")
    jnt_qposadr: Each[int] = array("joints")
    jnt_dofadr: Each[int] = array("joints")
    jnt_bodyid: Each[int] = array("joints")
    jnt_pos: Each[Vec3] = array("joints")
    jnt_axis: Each[Vec3] = array("joints")
    jnt_stiffness: Each[Lanes] = array("joints")
    qpos0: Each[Lanes] = array("nq")
    qpos_spring: Each[Lanes] = array("nq")

    dof_bodyid: Each[int] = array("nv")
    dof_parentid: Each[int] = array("nv")
    dof_invweight0: Each[Lanes] = array("nv")
    dof_motion0: Each[Spatial] = array("nv")  # `com_motion` at qpos0
    dof_leads: Each[int] = array("nv")  # 0 for the second and third of three that turn together
    dof_actuation: Each[Range] = array("nv")
    dof_actgravcomp: Each[int] = array("nv")
    dof_related: Each[int] = array("dof_pairs")  # whether the column carries the row

    line_start: Each[int] = array("line_bounds")
    line_is_chain: Each[int] = array("lines")  # whether its last dof hangs from all its others
    line_dof: Each[int] = array("line_terms")  # ascending within a line
    line_coefficient: Each[Lanes] = array("line_terms")
    tendon_stiffness: Each[Lanes] = array("tendons")
    tendon_damping: Each[Lanes] = array("tendons")
    tendon_lengthspring: Each[Range] = array("tendons")
    actuator_ctrlrange: Each[Range] = array("nu")
    actuator_forcerange: Each[Range] = array("nu")
    actuator_period: Each[Lanes] = array("nu")  # of the target of a ball joint's servo, or else 0

    row_kind: Each[int] = array("constraints")
    row_object: Each[int] = array("constraints", 2)  # lines, or the bodies that are connected
    row_value: Each[Lanes] = array("constraints", ROW_VALUES)  # by kind, as `model.rows` lists them
    row_softness: Each[Softness] = array("constraints")
    row_start: Each[int] = array("constraint_bounds")
    row_dof: Each[int] = array("row_terms")  # ascending within a row
    row_coefficient: Each[Lanes] = array("row_terms", 2)  # of the dof in each of the two objects

    geom_type: Each[int] = array("geoms")
    geom_bodyid: Each[int] = array("geoms")
    geom_dataid: Each[int] = array("geoms")
    geom_visible: Each[int] = array("geoms")
    geom_group: Each[int] = array("geoms")
    geom_pose: Each[Pose] = array("geoms")
    geom_size: Each[Vec3] = array("geoms")  # half the box that holds it, less a capsule's caps
    geom_bound: Each[Bound] = array("geoms")
    geom_reach: Each[Lanes] = array("geoms")  # from the centre of its bound
    colliders: Each[int] = array("colliding")  # the geoms that are in some pair

    pair_geom: Each[int] = array("pairs", 2)  # ordered by type; pairs are ordered by group
    pair_reach: Each[Lanes] = array("pairs")  # the greatest distance of centres that can touch
    pair_margin: Each[Lanes] = array("pairs")
    pair_memo: Each[int] = array("pairs")  # its separator, its heightfield's ceiling, or -1
    pair_group: Each[int] = array("pairs")
    pair_sign: Each[Lanes] = array("pairs")  # -1 if its geoms are in the group's reverse order
    pair_condim: Each[int] = array("pairs")
    pair_softness: Each[Softness] = array("pairs")
    pair_friction_damping: Each[Lanes] = array("pairs")
    pair_explicit: Each[int] = array("pairs")  # its index among the model's own pairs, or -1
    pair_friction_geom: Each[int] = array("pairs", 2)  # the one of higher priority twice, if any
    group_body: Each[int] = array("groups")  # whose position the group's forces are about
    group_base: Each[int] = array("groups")  # a body of its first part
    group_start: Each[int] = array("group_bounds")
    group_dof: Each[int] = array("group_terms")  # that move one part against the other, ascending
    group_sign: Each[Lanes] = array("group_terms")

    hull_first_guess: Each[int] = array("meshes", "directions")  # a vertex, by cube map
    hull_neighbour_start: Each[int] = array("vertex_bounds")
    hull_neighbour: Each[int] = array("neighbours")
    hull_face_start: Each[int] = array("vertex_bounds")
    hull_face: Each[int] = array("vertex_faces")  # the faces at each vertex
    face_normal: Each[Vec3] = array("faces")
    face_start: Each[int] = array("face_bounds")
    face_vertex: Each[int] = array("face_vertices")  # anticlockwise from outside
    mesh_first_box: Each[int] = array("meshes")
    box: Each[Box] = array("boxes")
    box_content: Each[int] = array("boxes", 2)  # two boxes, or -1 and a triangle
    mesh_vert: Each[Vec3] = array("mesh_vertices")
    mesh_face: Each[int] = array("triangles", 3)

    # The heightfields come first, and then ceilings: coarse maps of the greatest height nearby.
    grid: Each[Grid] = array("grids")
    grid_columns: Each[int] = array("grids")
    grid_rows: Each[int] = array("grids")
    grid_first: Each[int] = array("grids")
    heights: Each[Lanes] = array("grid_points")

    sensor_kind: Each[int] = array("sensors")
    sensor_start: Each[int] = array("sensor_bounds")
    sensor_object: Each[int] = array("sensors")  # a line, an actuator, a qpos or a shape's type
    sensor_body: Each[int] = array("sensors", 2)  # of its frame, and of its reference frame
    sensor_pose: Each[Pose] = array("sensors", 2)
    sensor_size: Each[Vec3] = array("sensors")
    sensor_range: Each[Range] = array("sensors")


class Data(Table):
    outline_points: int

    qpos: Each[Lanes] = column("nq")
    qvel: Each[Lanes] = column("nv")
    ctrl: Each[Lanes] = column("nu")
    qfrc_applied: Each[Lanes] = column("nv")
    xfrc_applied: Each[Push] = column("bodies")
    mocap_pos: Each[Vec3] = column("mocaps")
    mocap_quat: Each[Quat] = column("mocaps")
    qacc_warmstart: Each[Lanes] = column("nv")
    qpos_remainder: Each[Lanes] = column("nq")  # what float32 drops from the sum of steps
    separator: Each[Separator] = column("separators")
    steps: Each[int] = column(1)
    diverged: Each[int] = column(1)
    contacts_dropped: Each[int] = column(1)
    unconverged: Each[int] = column(1)  # solves that stopped short of their solution

    gravity: Each[Vec3] = column(1)
    body_mass: Each[Lanes] = column("bodies")
    body_inertia: Each[Vec3] = column("bodies")
    dof_damping: Each[Lanes] = column("nv")
    dof_armature: Each[Lanes] = column("nv")
    geom_friction: Each[Vec3] = column("geoms")
    pair_friction: Each[Lanes] = column("explicit_pairs", 5)
    actuator_gainprm: Each[Vec3] = column("nu")
    actuator_biasprm: Each[Vec3] = column("nu")

    const_mass: Each[Lanes] = column("bodies")  # these three are what the next were derived from
    const_inertia: Each[Vec3] = column("bodies")
    const_armature: Each[Lanes] = column("nv")
    body_invweight0: Each[Lanes] = column("bodies")  # against translation
    line_invweight0: Each[Lanes] = column("dofs_and_tendons")
    unevenness: Each[Lanes] = column(1)  # how much worse than the model's it is conditioned
    needs_host: Each[int] = column(1, scratch=True)  # see `restarts.screen_inputs`

    qacc: Each[Lanes] = column("nv")
    xpos: Each[Vec3] = column("bodies")
    xquat: Each[Quat] = column("bodies")
    site_xpos: Each[Vec3] = column("sites")
    site_xquat: Each[Quat] = column("sites")
    actuator_force: Each[Lanes] = column("nu")
    sensordata: Each[Lanes] = column("readings")
    contact_count: Each[int] = column(1)
    contact_pair: Each[int] = column("contacts")  # ascending
    contact: Each[Touch] = column("contacts")  # from the origin, until it is reported
    contact_push: Each[Push] = column("contacts")  # on the second geom
    ray: Each[Ray] = column(RAYS_AT_ONCE, scratch=True)
    ray_filter: Each[int] = column(3, scratch=True)  # rays in use, a body to ignore, group bits
    ray_distance: Each[Lanes] = column(RAYS_AT_ONCE, scratch=True)
    ray_geom: Each[int] = column(RAYS_AT_ONCE, scratch=True)

    live: Each[int] = workspace(1)  # whether the lane holds a world, and a finite one
    origin: Each[Vec3] = workspace(1)
    pose: Each[Pose] = workspace("bodies")
    axes: Each[Axes] = workspace("bodies")
    anchor: Each[Vec3] = workspace("joints")
    joint_axis: Each[Vec3] = workspace("joints")
    motion: Each[Spatial] = workspace("nv")  # at unit speed
    length: Each[Lanes] = workspace("lines")
    speed: Each[Lanes] = workspace("lines")
    mass_centre: Each[Vec3] = workspace("bodies")  # from its tree's root
    inertia: Each[Inertia] = workspace("bodies")
    subtree_inertia: Each[Inertia] = workspace("bodies")
    mass_matrix: Each[Lanes] = workspace("dof_pairs")
    velocity: Each[Spatial] = workspace("bodies")
    body_acceleration: Each[Spatial] = workspace("bodies")  # against gravity; at first for no qacc
    wrench: Each[Spatial] = workspace("bodies")
    smooth_force: Each[Lanes] = workspace("nv")  # all but the constraints'
    actuation: Each[Lanes] = workspace("nv")
    effort: Each[Lanes] = workspace("nu")
    effort_slope: Each[Lanes] = workspace("nu")  # against speed

    geom_centre: Each[Vec3] = workspace("geoms")
    geom_half: Each[Vec3] = workspace("geoms")  # of its bound
    candidates: Each[int] = workspace(1, shared=True)
    candidate: Each[int] = workspace("pairs", 2, shared=True)  # a pair, and a bit for each lane
    touches: Each[int] = workspace(1, shared=True)
    touch: Each[Touch] = workspace(MOST_TOUCHES, shared=True)
    lowest: Each[Lanes] = workspace(1, shared=True)  # of a shape at a heightfield's border
    low_point: Each[Vec3] = workspace(4, shared=True)
    corner: Each[Corner] = workspace(MOST_CORNERS, shared=True)
    facet: Each[Plane] = workspace(2 * MOST_CORNERS, shared=True)
    facet_corner: Each[int] = workspace(2 * MOST_CORNERS, 3, shared=True)
    rim: Each[int] = workspace(6 * MOST_CORNERS, 2, shared=True)
    outline: Each[Vec3] = workspace(3, "outline_points", shared=True)
    box_stack: Each[int] = workspace("box_depth", shared=True)
    contact_tangent: Each[Vec3] = workspace("contacts")
    contact_slot: Each[int] = workspace("contacts")

    # The rows and groups that act in any lane. A slot holds a contact of its group in each lane.
    acting: Each[int] = workspace(2, shared=True)  # how many rows, and groups
    acting_row: Each[int] = workspace("constraints", shared=True)
    row: Each[Row] = workspace("constraints")
    row_jacobian: Each[Lanes] = workspace("row_terms")
    row_residual: Each[Lanes] = workspace("constraints")  # acceleration beyond the reference
    row_slope: Each[Lanes] = workspace("constraints")  # of the residual, along the direction
    group_slots: Each[int] = workspace("groups", shared=True)  # how many, and then the first
    acting_group: Each[int] = workspace("acting_bounds", shared=True)
    slot_start: Each[int] = workspace("acting_bounds", shared=True)
    link_start: Each[int] = workspace("acting_bounds", shared=True)
    link_dof: Each[int] = workspace("links", shared=True)
    link_motion: Each[Spatial] = workspace("links")  # of the second part against the first
    slot_dimensions: Each[int] = workspace("slots", shared=True)
    slot_cone: Each[Cone] = workspace("slots")
    slot_axis: Each[Spatial] = workspace("slots", "condim")  # a unit force, times its friction
    slot_residual: Each[Lanes] = workspace("slots", "condim")
    slot_slope: Each[Lanes] = workspace("slots", "condim")
    slot_wrench: Each[Spatial] = workspace("slots")

    filled: Each[int] = workspace("dof_pairs", shared=True)
    filled_count: Each[int] = workspace("nv", shared=True)  # left of the diagonal
    filled_column: Each[int] = workspace("dof_pairs", shared=True)
    hessian: Each[Lanes] = workspace("dof_pairs")
    acceleration: Each[Lanes] = workspace("nv")
    inertial_force: Each[Lanes] = workspace("nv")  # the mass matrix times the acceleration
    direction: Each[Lanes] = workspace("nv")
    direction_force: Each[Lanes] = workspace("nv")  # the mass matrix times the direction
    gradient: Each[Lanes] = workspace("nv")
    six_equations: Each[Lanes] = workspace(6, 7)

    com_arm: Each[Vec3] = workspace("bodies")  # from the body's position to its centre of mass
    com_offset: Each[Vec3] = workspace("bodies")  # from its parent's centre of mass to its own
    com_inertia: Each[Inertia] = workspace("bodies")
    com_motion: Each[Spatial] = workspace("nv")  # at unit speed
    com_velocity: Each[Spatial] = workspace("bodies")
    com_unbalanced: Each[Spatial] = workspace("bodies")  # the wrench for its present acceleration
    com_sweep: Each[Spatial] = workspace("bodies")  # a motion on its way to the leaves
    com_wrench: Each[Spatial] = workspace("bodies")  # a wrench on its way to the root
    com_momentum: Each[Spatial] = workspace("nv")  # the articulated inertia times the motion
    articulated: Each[Stiffness] = workspace("bodies")  # its articulated-body inertia
    drag: Each[Stiffness] = workspace("immersed")  # the time step times -∂drag/∂velocity
    pivot: Each[Lanes] = workspace("nv")  # what is added to the diagonal, and once factored 1 / D
    preconditioned: Each[Lanes] = workspace("nv")
    correction: Each[Lanes] = workspace("nv")  # of the acceleration, by implicit damping

    runge_kutta_stage: Each[int] = workspace(1, shared=True)
    first_qpos: Each[Lanes] = workspace("nq")
    first_qvel: Each[Lanes] = workspace("nv")
    first_remainder: Each[Lanes] = workspace("nq")
    displacement: Each[Lanes] = workspace("nv")  # of qpos, along the dofs
    mean_rate: Each[Lanes] = workspace("nv", 2)  # of the displacement, and of qvel
