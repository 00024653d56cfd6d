"""The task's fields, beside the engine's. A user's stage reads any of them as `state.name[row]`.

The *body* axes are the base's, made level at home: x forward and z up. The *heading* axes turn
with it about the vertical alone.
"""

from worldbatch.jit.blocks import world_array
from worldbatch.jit.simd import Vec
from worldbatch.jit.tables import BlockArray, Bools, Floats, Ints, array
from worldbatch.rigid.math import Quat, Vec3
from worldbatch.rigid.task import tables as task_tables

SCAN_ALONG = 11  # points
SCAN_ACROSS = 5  # points
SCAN_BEHIND = 3  # points
SCAN_SPACING = 0.35  # of the robot's height


class Model(task_tables.Model):
    base: int
    upright: BlockArray[Quat] = array(1)  # the body axes in the base's frame
    home_height: float
    home_forward: Floats = array(3)  # in the world
    joint_spread: float  # radians by which a reset may move a joint
    has_muscles: bool  # which the actions then drive, and not servos of the joints
    driven_qpos: Ints = array("driven_joints")
    driven_dof: Ints = array("driven_joints")
    driven_is_tied: Bools = array("driven_joints")  # by an equality

    foot_body: Ints = array("feet")
    foot_phase: Floats = array("feet")  # its lag in the gait, in cycles
    pattern_lift: Floats = array("feet", "driven_joints")  # radians, for the swing height
    pattern_sweep: Floats = array("feet", "driven_joints")  # radians, for a metre forward
    sole_start: Ints = array("foot_bounds")
    sole_body: Ints = array("soles")  # the foot, or its heel or toes
    sole_centre: BlockArray[Vec3] = array("soles")  # of a sphere, in that body's frame
    sole_radius: Floats = array("soles")
    geom_is_foot: Bools = array("geoms")

    fallen_share: float  # of the home height and of the upright's z, below which it has fallen
    gait_rate: float
    swing_height: float
    command_range: Floats = array(3)
    command_centre: Floats = array(3)
    fastest_command: float
    command_steps: int
    standing_share: float
    moving_starts: float
    frame_noise: Floats = array("frame")  # the amplitude, for each number of a frame


class State(task_tables.State):
    command: Floats = array("rows", 3)  # forward, left and turning left
    steered: Bools = array("rows")  # whether the user sets the command
    gait_phase: Floats = array("rows")  # in cycles
    wanted_height: Floats = array("rows", "feet")  # by the gait clock; 0 in stance
    wanted_reach: Floats = array("rows", "feet")  # by the same, from -1 behind to 1 ahead
    frames: Floats = array("rows", "remembered")  # what the sensors read, newest first
    terrain_level: Ints = array("rows")  # of the curriculum

    unsensed: BlockArray[int] = world_array()  # whether the fields below are older than qpos
    up: BlockArray[Vec3] = world_array()  # the world's z along the body axes
    angular_velocity: BlockArray[Vec3] = world_array()  # along the body axes
    linear_velocity: BlockArray[Vec3] = world_array()  # along the heading axes
    base_position: BlockArray[Vec3] = world_array()
    base_height: BlockArray[Vec] = world_array()  # above the mean of the ground under the feet
    foot_height: BlockArray[Vec] = world_array("feet")  # of its lowest point above the ground
    foot_speed: BlockArray[Vec] = world_array("feet")  # of that point, in the xy plane
    scan: BlockArray[Vec] = world_array(SCAN_ALONG * SCAN_ACROSS)  # the height scan, as observed

    has_collided: Bools = array("rows")  # in the last time step, with no foot or with two
    power: Floats = array("rows")  # of the driven joints, in watts
    has_fallen: Bools = array("rows")
    swing_peak: Floats = array("rows", "feet")
    error_sum: Floats = array("rows")  # of velocity_error over the episode
    error_steps: Floats = array("rows")  # in that sum
    mean_swing: Floats = array("rows")  # over the episode so far
    swings: Ints = array("rows")
    mean_slip: Floats = array("rows")
    footfalls: Ints = array("rows")  # steps times feet on the ground

    # These go into `info`, where a user may overwrite them, so no later step reads them.
    velocity_error: Floats = array("rows")  # m/s, in the xy plane
    yaw_error: Floats = array("rows")  # rad/s
    standing: Bools = array("rows")  # whether the step's command was zero
    fallen: Bools = array("rows")
    swing_height: Floats = array("rows")
    foot_slip: Floats = array("rows")
