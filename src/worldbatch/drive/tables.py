"""The model and the state of the driving task.

Units are metres, seconds and radians. Positions and headings are in the scene's own frame (see
`prepare.frame`), and `ground_z` is the height of the road in it. An array `[n, 4]` of poses, boxes,
segments or their attributes holds the records of `drive.geometry`.
"""

from enum import IntEnum, IntFlag
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.core import episodes
from worldbatch.drive.scene import TIME_STEP
from worldbatch.jit.blocks import thread_scratch
from worldbatch.jit.tables import Bools, Floats, Ints, Table, array

Bytes: TypeAlias = NDArray[np.uint8]
Shorts: TypeAlias = NDArray[np.uint16]
Longs: TypeAlias = NDArray[np.int64]

CELL_HEADER = 3  # counts at the start of a cell's list; see `stages.roads.Cell`
WAYPOINTS = 32  # of a path; a whole number of SIMD vectors
SHORTEST_LANES = np.float32(10)  # metres in all, on which cars can be added
STEP = np.float32(TIME_STEP)  # of logs, and of whatever follows them
FRAME_MICROSECONDS = round(TIME_STEP * 1e6)
NOISE_OFFSETS = 4096
FAR = np.float32(1e30)  # stands for infinity among distances and their squares
GRID_REACH = np.float32(3)  # the grid lists the edges that a box can touch within this radius
SUBDIVISIONS = 30  # of a coarse cell of the grid, along each side
GROUND_Z_UNIT = np.float32(0.01)
LEVEL_GAP = np.float32(2.5)  # things whose `ground_z` differs by more pass over each other


class InfractionResponse(IntEnum):
    IGNORE = 0
    STOP = 1
    REMOVE = 2


class GoalResponse(IntEnum):
    FINISH = 0
    RENEW = 1
    DRIVE_ON = 2


class LightMode(IntEnum):
    OFF = 0
    LOGGED = 1
    CYCLED = 2


class ObjectFlag(IntFlag):
    """Bits of `flags`. Stores hold these values."""

    EXPERT = 1
    TO_PREDICT = 2
    SELF_DRIVING = 4
    UNSIZED = 8


class NoRow(IntEnum):
    """What `row_of_object` holds for an object that no row may drive. Stores hold these values.

    An object whose row its world lacks replays its log too, so `row_of_object >= rows` finds all
    that replay in one comparison.
    """

    IDM = -2
    DROPPED = -1
    REPLAYED = 2**30
    FROZEN = 2**30 + 1  # stays where it started; only presets have such objects


class TrafficMode(IntEnum):
    """What IDM does with a slot."""

    UNUSED = 0
    DRIVING = 1
    AWAY = 2  # comes back at an entrance
    GONE = 3


class PathSource(IntEnum):
    """Where a path's next waypoint comes from, or what its car does at its end."""

    LOG = 0
    LANES = 1
    LEAVES = 2
    PARKS = 3
    ROUTE = 4  # which `selfplay` lays


class PathColumn(IntEnum):
    """The second axis of `paths`, which keeps each path's arrays together in memory."""

    X = 0
    Y = 1
    COS = 2
    SIN = 3
    GROUND_Z = 4
    SPAN = 5  # metres from the waypoint before
    ARC_LENGTH = 6  # metres from the first waypoint
    SPEED = 7  # desired
    MARK = 8  # the stop line on the way to the waypoint, or a `traffic.paths.PathMark`


PATH_COLUMNS = len(PathColumn)


class SceneTables(Table):
    """What scenes add to the model. Indices count from the scene's own first entry along a size.

    Stores hold the arrays of `store.format.SECTIONS`. Any other needs a rule in `prepare.derived`.
    """

    frame: NDArray[np.float64] = array("scenes", 4)  # x, y, z and heading in the dataset's frame
    origin: Floats = array("scenes", 4)  # the same as a pose
    has_heights: Bools = array("scenes")
    is_layered: Bools = array("scenes")  # whether anything passes over anything else
    driving_side: Ints = array("scenes")  # 1 for right-hand traffic, -1 for left-hand, 0 if unknown

    object_count: Ints = array("scenes")
    ids: Longs = array("objects")
    types: Bytes = array("objects")
    flags: Bytes = array("objects")  # of `ObjectFlag`
    half_sizes: Floats = array("objects", 3)  # along, across and up, before any scaling
    goals: Floats = array("objects", 2)

    agent_count: Ints = array("scenes")  # how many objects a row may drive
    row_of_object: Ints = array("objects")  # counted within the world, or a `NoRow`
    object_of_row: Ints = array("objects")  # the inverse, for the first `agent_count` rows

    # The log is in compressed sparse row (CSR) form: valid entries only, by frame and object.
    last_frame: Ints = array("scenes")  # follows the log, and holds the objects that came to rest
    frame_starts: Ints = array("frames")
    log_objects: Shorts = array("entries")
    log_poses: Floats = array("entries", 4)
    log_velocities: Floats = array("entries", 2)
    log_ground_z: NDArray[np.int16] = array("entries")  # in steps of `GROUND_Z_UNIT`

    # A scene's segments are its lanes, then its edges, and then its paint.
    lane_count: Ints = array("scenes")
    edge_count: Ints = array("scenes")
    paint_count: Ints = array("scenes")
    segments: Floats = array("segments", 4)
    segment_attrs: Floats = array("segments", 4)

    # The lane graph, whose nodes are the segments of lanes. Bike lanes take no part in it.
    # Its adjacency lists are in CSR form.
    link_ranges: Ints = array("lane_segments", 2)  # the entries of `links` that follow a segment
    arc_lengths: Floats = array("lane_segments")  # cumulative, at each segment's end
    links: Shorts = array("links")
    entrance_count: Ints = array("scenes")
    entrances: Shorts = array("entrances")  # the segments that follow no other

    signal_count: Ints = array("scenes")
    signal_poses: Floats = array("signals", 4)  # of a stop line's middle, along the traffic
    signal_ground_z: Floats = array("signals")
    signal_kinds: Bytes = array("signals")  # of `SignalKind`
    signal_cycles: Ints = array("signals", 3)  # the junction, the phase, and its count of phases
    logged_colours: Bytes = array("colours")  # laid out [frames, signals]

    # The uniform grid of `prepare.road_grid`.
    grid_corner: Floats = array("scenes", 2)
    grid_density: Floats = array("scenes")  # cells a metre
    grid_shape: Ints = array("scenes", 2)
    cell_starts: Ints = array("cells")  # where each cell's list starts, or ~ its first subcell
    cell_lists: Shorts = array("listed")


# For each size that scenes share out, the model's array that says where each scene starts.
STARTS = {
    "objects": "first_object",
    "frames": "first_frame",
    "entries": "first_entry",
    "segments": "first_segment",
    "lane_segments": "first_lane",
    "links": "first_link",
    "entrances": "first_entrance",
    "signals": "first_signal",
    "colours": "first_colour",
    "cells": "first_cell",
    "listed": "first_listed",
}
SIZES = (*STARTS, "scenes")


class Model(SceneTables, episodes.Model):
    """The scenes, which worlds share, and the settings."""

    time_step: float  # seconds
    step_rate: float  # steps a second
    step_microseconds: int
    has_logs: bool  # without them, every object of a scene moves as its velocity says
    collision_scale: float
    edge_ratio: float  # of the box that is tested against road edges, to that for collisions
    core_ratio: float  # likewise of the box that counts where two overlap from their start
    safe_spawning: bool
    turn_on_red: bool
    lasts_as_log: bool  # whether each world's horizon is its log's length
    safety_margin: float
    goal_radius: float
    radius: float
    collision_response: int  # this and the next four are an `InfractionResponse`
    off_road_response: int
    red_light_response: int
    stop_sign_response: int
    wrong_way_response: int
    goal_response: int  # a `GoalResponse`
    light_mode: int  # a `LightMode`
    partner_slots: int
    lane_slots: int
    edge_slots: int
    signal_slots: int
    lane_dropout: float
    edge_dropout: float
    mirroring: float
    cycling: float
    dark_lights: float  # the share of junctions whose cycled lights are off for an episode
    init_steps: int
    latest_start: int
    jitter: float
    added_cars: int
    follows_log: bool
    continuous: bool
    action_ranges: Floats = array("action_width")  # what a continuous 1 stands for
    action_grids: Floats = array("action_width", "choices")  # a short one repeats its last entry
    slips: Floats = array("steering_choices", 2)  # the cosine and sine for each steering angle
    noise: Floats = array("noise")  # uniform; dropout reads a run of it from a random offset

    lidar_rays: int
    lidar_range: float
    rays: Floats = array(2, "padded_rays")  # cos and sin in the car's frame
    raster_size: int
    raster_range: float
    occlusion: bool
    sight_range: float  # within which some sensor asks whether a box is hidden

    traffic_slots: int  # that each world has, or 0 if IDM drives nobody
    added_traffic: int
    takes_over: bool  # whether IDM takes over from logs that end
    idm_acceleration: float
    idm_braking: float
    idm_headway: float
    idm_gap: float
    idm_speed: float

    capacity: int  # entries that each world has in the state's tables of boxes
    streamed: bool  # whether each world has two scene slots, which the host double-buffers
    home_scene: Ints = array("worlds")  # shown in the first episode
    pool: Ints = array("worlds", 2)  # later ones are drawn from this range of `scenes_by_size`
    scenes_by_size: Ints = array("scenes")

    first_object: Longs = array("scenes")
    first_frame: Longs = array("scenes")
    first_entry: Longs = array("scenes")
    first_segment: Longs = array("scenes")
    first_lane: Longs = array("scenes")
    first_link: Longs = array("scenes")
    first_entrance: Longs = array("scenes")
    first_signal: Longs = array("scenes")
    first_colour: Longs = array("scenes")
    first_cell: Longs = array("scenes")
    first_listed: Longs = array("scenes")


class State(episodes.State):
    """The controlled cars, one a row, and the boxes that are present in each world."""

    x: Floats = array("rows")
    y: Floats = array("rows")
    ground_z: Floats = array("rows")  # follows the ground in layered scenes only
    heading: Floats = array("rows")  # anticlockwise from x, within ±π
    cos: Floats = array("rows")
    sin: Floats = array("rows")
    speed: Floats = array("rows")  # negative in reverse
    moved_x: Floats = array("rows")  # this and the next six are over the last step
    moved_y: Floats = array("rows")
    acceleration: Floats = array("rows")  # along the heading
    yaw_rate: Floats = array("rows")
    sideways: Floats = array("rows")  # acceleration to the left
    jerk: Floats = array("rows")
    sideways_jerk: Floats = array("rows")
    commanded_acceleration: Floats = array("rows")  # this and the next integrate jerk actions
    commanded_sideways: Floats = array("rows")
    length: Floats = array("rows")  # as used for collisions
    width: Floats = array("rows")
    object_index: Ints = array(
        "rows"
    )  # the scene's object that the row drives, or -1 for an added car
    is_vehicle: Bools = array("rows")
    goal_x: Floats = array("rows")
    goal_y: Floats = array("rows")
    goal_distance: Floats = array("rows")
    start_clock: Ints = array("rows")  # the world's clock at which the row started
    next_try: Ints = array("rows")  # the clock before which a waiting row does not try to start
    due: Ints = array("rows")  # the world's clock at which the trip's log would end
    progress: Floats = array("rows")  # how much the last step shortened `goal_distance`
    collided: Bools = array("rows")  # this and the next eight are events of the last step
    at_fault: Bools = array("rows")  # for a collision that began in it
    wrong_way: Bools = array("rows")
    met_light: Bools = array("rows")  # halted for one or passed it, whichever came first
    met_stop_sign: Bools = array("rows")
    off_road: Bools = array("rows")
    ran_red_light: Bools = array("rows")
    ran_stop_sign: Bools = array("rows")
    reached_goal: Bools = array("rows")
    arrived: Bools = array("rows")  # `reached_goal`, kept until the row has another goal
    stopped: Bools = array("rows")  # by an infraction; an obstacle until the world restarts
    unseen: Bools = array("rows")  # follows its log, which has a gap here
    initial_overlap: Bools = array("rows")  # may still overlap what it overlapped at its start
    broadphase_hit: Bools = array("rows")  # may have touched another box in the last step
    in_contact: Bools = array("rows")  # `collided` of the step before
    wrong_way_dist: Floats = array("rows")  # metres driven in oncoming lanes without a break
    since_lane_check: Floats = array("rows")  # metres
    has_met_line: Bools = array("rows")  # has halted for a stop line, and not yet passed it
    red_line: Ints = array("rows")  # the red light that it crept over, until that is judged, or -1
    since_halt: Floats = array("rows")  # metres, in scenes with signals
    stop_grace: Floats = array("rows")  # metres left of its stopping distance at the start
    signal_clearance: Floats = array("rows")  # how far the car must go to reach any stop line
    box_index: Ints = array("rows")  # the car's place among its world's boxes
    partner_radius_sq: Floats = array("rows")  # warm start of the k-nearest search, m²

    scene: Ints = array("worlds")
    first_draw: Longs = array("worlds")  # where a streamed world entered its bucket of scenes
    start_frame: Ints = array("worlds")  # the frame of the log at which the clock stood at 0
    cycles: Bools = array("worlds")  # whether its lights cycle from the start, and ignore the log
    cycle_start: Ints = array("worlds")  # shifts the cycles of the world's lights, in steps
    mirror_sign: Floats = array("worlds")  # -1 in a mirrored world, else 1
    is_mirrored: Bools = array("worlds")  # as `mirror_sign`, which is 1 for users' stages
    has_teleport: Bools = array("worlds")  # a car's move was far from what its velocity says
    shown_until: Ints = array("boxes")  # by object: 1 + the clock at which it was last replayed
    box_count: Ints = array("worlds")
    poses: Floats = array("boxes", 4)  # world w's start at w * capacity
    boxes: Floats = array("boxes", 4)
    # Bounding circles of each box and its last move, as a structure of arrays for the broadphase.
    circle_x: Floats = array("boxes")
    circle_y: Floats = array("boxes")
    circle_radius: Floats = array("boxes")
    box_ground_z: Floats = array("boxes")
    owners: Ints = array("boxes")  # the scene's object, or ~row for an added car

    # IDM's cars. A world has a slot for each object of its scene, and then for each added car.
    traffic_modes: Bytes = array("traffic")  # of `TrafficMode`
    traffic_poses: Floats = array("traffic", 4)
    traffic_half_length: Floats = array("traffic")  # as used for collisions
    traffic_half_width: Floats = array("traffic")
    traffic_ground_z: Floats = array("traffic")
    traffic_speeds: Floats = array("traffic")
    traffic_accelerations: Floats = array("traffic")
    cruising_speeds: Floats = array("traffic")  # the highest of the car's log
    idle_steps: Ints = array("traffic")  # for which the car has stood, or been away
    yielding_steps: Ints = array("traffic")  # for which it has given way
    yields_to: Ints = array("traffic")  # the slot of the car to which it does, or -1
    waits_for: Ints = array("traffic")  # the slot of the car that holds it up, or -1
    # Metres of path ahead of the car's centre; see `traffic.junctions`.
    requested_dist: Floats = array("traffic")
    reserved_dist: Floats = array("traffic")  # on which it has the right of way
    stop_dist: Floats = array("traffic")  # after which it waits for others, or FAR
    paths: Floats = array("traffic", PATH_COLUMNS, WAYPOINTS)  # the car is between the first two
    path_counts: Ints = array("traffic")
    path_progress: Floats = array("traffic")  # metres from the first waypoint to the car
    path_sources: Bytes = array("traffic")  # of `PathSource`
    path_cursors: Ints = array("traffic")  # the log's frame, or the lane, at the last waypoint
    path_alongs: Floats = array("traffic")  # metres along that lane
    path_offsets: Floats = array("traffic", 2)  # from there to the waypoint, while joining a lane
    corridor_poses: Floats = array("traffic", 4)  # this and the next two are a box round the path
    corridor_half_length: Floats = array("traffic")
    corridor_half_width: Floats = array("traffic")
    longest_span: Floats = array("traffic")

    touchable_start: Longs = array("rows", scratch=True)  # see `collision.touchable_edges`
    touchable_count: Longs = array("rows", scratch=True)
    needs_exact_check: Bools = array(
        "rows", scratch=True
    )  # may have jumped an edge or crossed a stop line

    # What the programs outside a step find.
    time_to_collision: Floats = array("rows", scratch=True)
    box_collided: Bools = array("boxes", scratch=True)
    box_off_road: Bools = array("boxes", scratch=True)
    reported_ground_z: Floats = array("boxes", scratch=True)
    colours: Bytes = array("worlds", "most_signals", scratch=True)
    expert_action: Floats = array("rows", "action_width", scratch=True)
    expert_valid: Bools = array("rows", scratch=True)

    distances: Floats = thread_scratch("capacity")
    nearest: Ints = thread_scratch("capacity")
    candidates: Ints = thread_scratch("most_candidates")  # boxes or segments in reach
    # How many of each the lidar or the raster has listed for its items.
    boxes_listed: Ints = thread_scratch()
    segments_listed: Ints = thread_scratch()
    box_occluders: Floats = thread_scratch(8, "most_boxes")  # see `sensors.occlusion`
    edge_occluders: Floats = thread_scratch(4, "most_edges")
    # What a lidar ray reports if it hits each of the boxes in range.
    hit_least_inverse_range: Floats = thread_scratch("most_hits")
    hit_closing_x: Floats = thread_scratch("most_hits")
    hit_closing_y: Floats = thread_scratch("most_hits")
    hit_type: Floats = thread_scratch("most_hits")

    # 1 for each box of its world that a row cannot see. One launch leaves it for the next.
    hidden: NDArray[np.int16] = array("rows", "most_hidden", scratch=True)
