"""What self-play adds to the driving task's model and state.

A *lane* here is a segment of the lane graph, counted within its scene, and a *place* is a lane and
the metres along it. A *destination* is the end of one of a few lanes of a map. The route to it is
the shortest way along the links, on which a lane change counts as `LANE_CHANGE` metres.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from worldbatch.drive import tables
from worldbatch.jit.simd import Vec
from worldbatch.jit.tables import Bools, Floats, Ints, array

LANE_CHANGE = np.float32(10)  # metres
UNREACHABLE = np.float32(1e9)  # metres; a route is at least this long where there is none
NO_LANE = -1
FORK = -2  # in place of a lane's sole successor
NO_DESTINATION = -1
YIELD_LINE = -1  # in place of a signal's number
NO_LINE = -2
# Metres ahead of a car at which its route is observed.
ROUTE_POINTS = tuple(map(np.float32, (2.5, 5, 9, 14, 21, 32, 50, 80)))
KERB_PROBES = 4
CLAIM_POINTS = 16  # a whole number of SIMD vectors
CLAIM_SPACING = np.float32(3)  # metres


class Side(IntEnum):
    LEFT = 0
    RIGHT = 1


class Precedence(IntEnum):
    GIVES_WAY = 0
    LEADS = 1


PRECEDENCES = len(Precedence)


class Conflict(NamedTuple):
    """Where a car's route crosses or joins another's."""

    gap: Vec  # metres from its nose, or FAR for none
    its_gap: Vec  # from the other's
    its_speed: Vec
    alignment: Vec  # the cosine between the two routes there


class Model(tables.Model):
    cars: int  # a scene's first objects, which its pedestrians follow
    pedestrians: int
    destinations: int
    has_waypoints: bool
    idm_drives_rows: bool
    shortest_car: float
    longest_car: float
    narrowest_car: float
    widest_car: float
    dynamics_spread: float
    limit_spread: float
    ends_stalls: bool
    blind_share: float
    erratic_share: float

    route_points: Floats = array(len(ROUTE_POINTS))  # those, since a GPU indexes no tuple cheaply
    lane_lengths: Floats = array("lane_segments")
    lane_starts: Floats = array("lane_segments", 4)  # poses
    sole_successors: Ints = array("lane_segments")  # or `NO_LANE`, or `FORK`
    in_junction: Bools = array("lane_segments")
    spawn_weights: Floats = array("lane_segments")  # cumulative within each scene
    # By `Side`, the place abreast of a lane's end to which a car may change, or `NO_LANE`.
    beside_lanes: Ints = array("lane_segments", 2)
    beside_alongs: Floats = array("lane_segments", 2)
    # The stop lines and yield lines across each lane, in order, in CSR form through all scenes.
    line_ranges: Ints = array("lane_segments", 2)
    line_signals: Ints = array("lane_lines")  # or `YIELD_LINE`
    line_alongs: Floats = array("lane_lines")
    destination_lanes: Ints = array("scenes", "destinations")
    route_lengths: Floats = array("destinations", "lane_segments")  # from each lane's end


class State(tables.State):
    limit_scale: Floats = array("worlds")  # of the speed limits
    throttle_gain: Floats = array("rows")
    brake_gain: Floats = array("rows")
    steering_gain: Floats = array("rows")
    is_blind: Bools = array("rows")
    is_erratic: Bools = array("rows")
    braking_left: Floats = array("rows")  # seconds for which the car brakes, whatever its action
    stall_time: Floats = array("rows")  # seconds that it has stood with no cause, or in a junction

    lane: Ints = array("rows")  # this and the next are the car's place
    along: Floats = array("rows")
    lane_offset: Floats = array("rows")  # metres to the left of the lane's centre
    lane_cos: Floats = array("rows")  # of the lane's direction less the car's heading
    lane_sin: Floats = array("rows")
    clearances: Floats = array("rows", KERB_PROBES, 2)  # metres to a road edge, by `Side`
    destination: Ints = array("rows")
    next_destination: Ints = array("rows")  # or `NO_DESTINATION`; the route ahead leads on to it
    route_length: Floats = array("rows")  # from the car to its destination
    goal_route_length: Floats = array("rows")  # from its goal to its destination
    route_progress: Floats = array("rows")  # how much the last step shortened `route_length`
    passed_destination: Bools = array("rows")  # in the last step, without reaching it

    # What lies ahead on the route.
    route_poses: Floats = array("rows", len(ROUTE_POINTS), 4)
    limit_ahead: Floats = array("rows")  # the lowest speed limit, m/s
    bend_speed: Floats = array("rows")  # m/s from which gentle braking makes every bend
    junction_gap: Floats = array("rows")  # metres from the centre to the next junction, or FAR
    junction_end: Floats = array("rows")  # to that junction's end, or 0
    line_signal: Ints = array("rows")  # the next line: a signal, `YIELD_LINE` or `NO_LINE`
    line_colour: Ints = array("rows")  # a `LightColour`
    line_gap: Floats = array("rows")  # metres from the nose, or FAR
    leader_gap: Floats = array("rows")  # likewise
    leader_speed: Floats = array("rows")  # m/s along the route

    # Points of the route, which stay in place as the car drives. See `stages.conflicts`.
    claim_x: Floats = array("rows", CLAIM_POINTS)
    claim_y: Floats = array("rows", CLAIM_POINTS)
    claim_start: Floats = array("rows")  # metres from the centre to the first
    claim_count: Ints = array("rows")  # how many of them the car claims
    # A circle round it, for the broadphase. A world's rows are in order from its first box on.
    claim_centre_x: Floats = array("boxes")
    claim_centre_y: Floats = array("boxes")
    claim_radius: Floats = array("boxes")
    conflicts: Floats = array("rows", PRECEDENCES, len(Conflict._fields))  # the nearest of each

    pedestrian_poses: Floats = array("pedestrian_slots", 4)
    pedestrian_ground_z: Floats = array("pedestrian_slots")
    pedestrian_paces: Floats = array("pedestrian_slots")  # m/s while walking
    pedestrian_speeds: Floats = array("pedestrian_slots")  # m/s in the last step
    pedestrian_ways: Floats = array("pedestrian_slots")  # metres left to go; none if absent
    pedestrian_waits: Floats = array("pedestrian_slots")  # seconds until it appears, or sets off

    path_destinations: Ints = array("traffic")  # toward which the path's end is being laid
    joining_rates: Floats = array("traffic")  # metres toward a lane's centre for each along it
    detours: Bools = array("traffic")  # whether the path leaves its route at its next fork
    change_dist: Floats = array("traffic")  # metres until the car's lane change is over
