"""The model and the state of the driving task.

Units are metres, seconds and radians. Positions and headings are in the scene's own frame (see
`prepare.frame`), and a *level* is the height of the ground in it. A record is a row of four
floats, which SIMD lanes load in one piece:

    pose      x, y, cos and sin of the heading
    body      half the length and half the width as used for collisions, velocity x and y
    segment   x and y of the middle, x and y of the way from the middle to the end
    traits    a segment's level at the middle, its rise from there to the end, its speed limit
              (0 if unknown) and its `RoadType`
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.core import episodes
from worldbatch.drive.scene import TIME_STEP, ObjectType
from worldbatch.jit.blocks import thread_scratch
from worldbatch.jit.tables import Bools, Floats, Ints, Table, array

Bytes: TypeAlias = NDArray[np.uint8]
Shorts: TypeAlias = NDArray[np.uint16]
Longs: TypeAlias = NDArray[np.int64]

VEHICLE = int(ObjectType.VEHICLE)
PEDESTRIAN = int(ObjectType.PEDESTRIAN)
CYCLIST = int(ObjectType.CYCLIST)
IGNORE, STOP, REMOVE = range(3)  # responses to an infraction
FINISH, RENEW, DRIVE_ON = range(3)  # responses to a goal
NO_LIGHTS, LOGGED_LIGHTS, CYCLED_LIGHTS = range(3)
EGO, PARTNERS, LANES, EDGES = range(4)  # the parts that every observation starts with
# A cell's list starts with these counts. Its lanes and then its edges follow, each nearest first.
LANE_COUNT, EDGE_COUNT, TOUCHABLE_COUNT, LIST_HEADER = range(4)
# bits of `marks`
EXPERT = 1
TO_PREDICT = 2
SELF_DRIVING = 4
UNSIZED = 8
# The seats of objects that no row may drive. Any seat past a world's rows replays its log.
UNDER_IDM = -2
DROPPED = -1
REPLAYED = 2**30
JUNCTION, PHASE, PHASE_COUNT = range(3)  # columns of `signal_cycles`
UNUSED, DRIVING, AWAY, GONE = range(4)  # what IDM does with a slot; one that is away comes back
FROM_LOG, FROM_LANES, LEAVES, PARKS = range(4)  # how a path goes on, or how it ends
# A waypoint: its pose and level, the metres from the one before and from the first, the speed to
# pass it at, and the signal or other mark (see `traffic.paths`) on the way to it.
X, Y, COS, SIN, LEVEL, SPAN, STATION, SPEED, MARK, PATH_COLUMNS = range(10)
WAYPOINTS = 32  # a whole number of SIMD vectors
SHORTEST_LANES = np.float32(10)  # metres in all, on which cars can be added
STEP = np.float32(TIME_STEP)
RATE = np.float32(1 / TIME_STEP)
NOISE_OFFSETS = 4096
FAR = np.float32(1e30)  # a squared distance beyond any range
GRID_REACH = np.float32(3)  # the grid lists the edges that a box can touch within this radius
LEVEL_UNIT = np.float32(0.01)
LEVEL_GAP = np.float32(2.5)  # things whose levels differ by more pass over each other


class SceneTables(Table):
    """What scenes add to the model. Indices count from the scene's own first entry along a size.

    Stores hold the arrays of `store.version_1`. Any other needs a rule in `prepare.derived`.
    """

    frame: NDArray[np.float64] = array("scenes", 4)  # x, y, z and heading in the dataset's frame
    origin: Floats = array("scenes", 4)  # the same as a pose
    has_heights: Bools = array("scenes")
    is_layered: Bools = array("scenes")  # whether anything passes over anything else
    driving_side: Ints = array("scenes")  # 1 for right-hand traffic, -1 for left-hand, 0 if unknown

    object_count: Ints = array("scenes")
    ids: Longs = array("objects")
    types: Bytes = array("objects")
    marks: Bytes = array("objects")
    half_sizes: Floats = array("objects", 3)  # along, across and up, before any scaling
    goals: Floats = array("objects", 2)

    agent_count: Ints = array("scenes")  # how many objects a row may drive
    seats: Ints = array("objects")  # which of its world's rows drives an object
    seated: Ints = array("objects")  # the object in each seat

    # The log holds valid entries only, frame by frame and in the order of their objects.
    last_frame: Ints = array("scenes")  # follows the log, and holds the objects that came to rest
    frame_starts: Ints = array("frames")
    log_objects: Shorts = array("entries")
    log_poses: Floats = array("entries", 4)
    log_velocities: Floats = array("entries", 2)
    log_levels: NDArray[np.int16] = array("entries")  # in steps of `LEVEL_UNIT`

    # A scene's segments are its lanes, then its edges, and then its paint.
    lane_count: Ints = array("scenes")
    edge_count: Ints = array("scenes")
    paint_count: Ints = array("scenes")
    segments: Floats = array("segments", 4)
    traits: Floats = array("segments", 4)

    # The lane graph, whose nodes are the segments of lanes. Bike lanes take no part in it.
    link_ranges: Ints = array("lane_segments", 2)  # the entries of `links` that follow a segment
    stations: Floats = array("lane_segments")  # the length of all segments up to its end
    links: Shorts = array("links")
    entrance_count: Ints = array("scenes")
    entrances: Shorts = array("entrances")  # the segments that follow no other

    signal_count: Ints = array("scenes")
    signal_poses: Floats = array("signals", 4)  # of a stop line's middle, along the traffic
    signal_levels: Floats = array("signals")
    signal_kinds: Bytes = array("signals")
    signal_cycles: Ints = array("signals", 3)
    logged_colours: Bytes = array("colours")  # laid out [frames, signals]

    grid_corner: Floats = array("scenes", 2)
    grid_density: Floats = array("scenes")  # cells a metre
    grid_shape: Ints = array("scenes", 2)
    cells: Ints = array("cells")  # where each cell's list starts
    listed: Shorts = array("listed")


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

    collision_scale: float
    edge_ratio: float  # of the box that is tested against road edges, to that for collisions
    core_ratio: float  # likewise of the box that counts where two overlap from their start
    safe_spawning: bool
    turn_on_red: bool
    lasts_as_log: bool  # whether each world's horizon is its log's length
    safety_margin: float
    goal_radius: float
    radius: float
    collision_response: int
    off_road_response: int
    red_light_response: int
    goal_response: int
    light_timing: int
    partner_slots: int
    lane_slots: int
    edge_slots: int
    signal_slots: int
    lane_dropout: float
    edge_dropout: float
    mirroring: float
    cycling: float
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
    sight_range: float  # within which some sensor asks whether a body is hidden

    traffic_slots: int  # that each world has, or 0 if IDM drives nobody
    added_traffic: int
    takes_over: bool  # whether IDM takes over from logs that end
    idm_acceleration: float
    idm_braking: float
    idm_headway: float
    idm_gap: float
    idm_speed: float

    capacity: int  # entries that each world has in the state's tables of bodies
    streamed: bool  # whether each world owns two scenes' room, which the host refills in turn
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
    """The controlled cars, one a row, and the bodies that are present in each world."""

    x: Floats = array("rows")
    y: Floats = array("rows")
    level: Floats = array("rows")  # follows the ground in layered scenes only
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
    commanded: Floats = array("rows", 2)  # accelerations ahead and to the left, under jerk dynamics
    length: Floats = array("rows")  # as used for collisions
    width: Floats = array("rows")
    subject: Ints = array("rows")  # the scene's object that the row drives, or -1 for an added car
    keeps_to_road: Bools = array("rows")  # is a vehicle
    goal_x: Floats = array("rows")
    goal_y: Floats = array("rows")
    goal_distance: Floats = array("rows")
    began: Ints = array("rows")  # the world's clock at which the row started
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
    broadphase_hit: Bools = array("rows")  # may have touched another body in the last step
    in_contact: Bools = array("rows")  # `collided` of the step before
    oncoming: Floats = array("rows")  # metres in a row in oncoming lanes
    since_look: Floats = array("rows")  # metres since that was last looked into
    has_met_line: Bools = array("rows")  # has halted for a stop line, and not yet passed it
    red_line: Ints = array("rows")  # the red light that it crept over, until that is judged, or -1
    since_halt: Floats = array("rows")  # metres, in scenes with signals
    excused: Floats = array("rows")  # metres left of the way that it needed to stop from its start
    signal_clearance: Floats = array("rows")  # how far the car must go to reach any stop line
    body: Ints = array("rows")  # the car's place among its world's bodies
    partner_reach: Floats = array("rows")  # where the search for the nearest partners starts, m²

    scene: Ints = array("worlds")
    first_draw: Longs = array("worlds")  # where a streamed world entered its share of the store
    start_frame: Ints = array("worlds")  # the frame of the log at which the clock stood at 0
    cycles: Bools = array("worlds")  # whether its lights cycle from the start, and ignore the log
    cycle_start: Ints = array("worlds")  # shifts the cycles of the world's lights, in steps
    handedness: Floats = array("worlds")  # -1 in a mirrored world, else 1
    is_mirrored: Bools = array("worlds")  # as `handedness`, which is 1 for users' stages
    has_leaper: Bools = array("worlds")  # a car's move was far from what its velocity says
    shown_until: Ints = array("bodies")  # by object: 1 + the clock at which it was last replayed
    body_count: Ints = array("worlds")
    poses: Floats = array("bodies", 4)  # world w's start at w * capacity
    bodies: Floats = array("bodies", 4)
    circles: Floats = array(4, "bodies")  # x, y, a bound on the box and its move, the level
    owners: Ints = array("bodies")  # the scene's object, or ~row for an added car

    # IDM's cars. A world has a slot for each object of its scene, and then for each added car.
    traffic_modes: Bytes = array("traffic")
    traffic_poses: Floats = array("traffic", 4)
    traffic_sizes: Floats = array("traffic", 2)  # half the length and width, as for collisions
    traffic_levels: Floats = array("traffic")
    traffic_speeds: Floats = array("traffic")
    traffic_accelerations: Floats = array("traffic")
    cruising_speeds: Floats = array("traffic")  # the highest of the car's log
    idle_steps: Ints = array("traffic")  # for which the car has stood, or been away
    yielding_steps: Ints = array("traffic")  # for which it has given way
    yields_to: Ints = array("traffic")  # the slot of the car to which it does, or -1
    waits_for: Ints = array("traffic")  # the slot of the car that holds it up, or -1
    wishes: Floats = array("traffic")  # metres of path ahead of its centre that it wants to use
    claims: Floats = array("traffic")  # those on which it has the right of way
    holds: Floats = array("traffic")  # those after which it waits for others, or FAR
    paths: Floats = array("traffic", PATH_COLUMNS, WAYPOINTS)  # the car is between the first two
    path_counts: Ints = array("traffic")
    path_progress: Floats = array("traffic")  # metres from the first waypoint to the car
    path_sources: Bytes = array("traffic")
    path_cursors: Ints = array("traffic")  # the log's frame, or the lane, at the last waypoint
    path_alongs: Floats = array("traffic")  # metres along that lane
    path_offsets: Floats = array("traffic", 2)  # from there to the waypoint, while joining a lane

    touchable: Longs = array("rows", 2, scratch=True)  # see `collision.touchable_edges`
    doubtful: Bools = array("rows", scratch=True)  # the step's events need a closer look

    # What the programs outside a step find.
    time_to_collision: Floats = array("rows", scratch=True)
    body_collided: Bools = array("bodies", scratch=True)
    body_off_road: Bools = array("bodies", scratch=True)
    body_levels: Floats = array("bodies", scratch=True)
    colours: Bytes = array("worlds", "most_signals", scratch=True)
    expert_action: Floats = array("rows", "action_width", scratch=True)
    expert_valid: Bools = array("rows", scratch=True)

    distances: Floats = thread_scratch("capacity")
    nearest: Ints = thread_scratch("capacity")
    picks: Ints = thread_scratch("most_picks")  # bodies or segments in reach
    box_walls: Floats = thread_scratch(8, "most_boxes")  # see `stages.walls`
    edge_walls: Floats = thread_scratch(4, "most_edges")
    echoes: Floats = thread_scratch(4, "most_echoes")  # see `stages.lidar`

    # 1 for each body of its world that a row cannot see. One launch leaves it for the next.
    hidden: NDArray[np.int16] = array("rows", "most_hidden", scratch=True)
