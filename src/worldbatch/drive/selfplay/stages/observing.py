"""What a self-play policy observes beyond the driving task's slots: its car, and its route.

No feature depends on the length of a step.
"""

from dataclasses import replace

from numpy import float32 as f32

from worldbatch.core.episodes import columns_of, is_shown
from worldbatch.core.layout import Feature, Part
from worldbatch.drive.geometry import Pose, relative_pose
from worldbatch.drive.scene.signals import LightColour
from worldbatch.drive.selfplay.stages.ahead import (
    amber_margin,
    braking_for,
    gap_to_full_junction,
    is_at_sign,
    must_halt,
)
from worldbatch.drive.selfplay.stages.conflicts import conflict_of
from worldbatch.drive.selfplay.stages.drivers import LONGEST_STALL
from worldbatch.drive.selfplay.stages.goals import route_to_goal
from worldbatch.drive.selfplay.stages.routes import SIGHT, beside, change_gain, speed_limit
from worldbatch.drive.selfplay.tables import (
    KERB_PROBES,
    LANE_CHANGE,
    NO_LANE,
    PRECEDENCES,
    ROUTE_POINTS,
    Model,
    Side,
    State,
)
from worldbatch.drive.stages.boxes import pose_of
from worldbatch.drive.stages.sensors.encodings import CLOSENESS
from worldbatch.drive.stages.sensors.observing import FRAME
from worldbatch.drive.tables import FAR
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats

_PER_SPEED = f32(1 / 10)
_PER_BRAKING = f32(1 / 4)
_PARTNERS = 1  # the number of that part

_EGO = (
    Feature("speed", "10 m/s", "never negative"),
    Feature("slowness", "", "1 / (1 + v), with v in m/s"),
    Feature("length", "5 m", "as used for collisions"),
    Feature("width", "2 m", "as used for collisions"),
    Feature("throttle_gain", "", "which multiplies positive accelerations"),
    Feature("brake_gain", "", "likewise negative ones"),
    Feature("steering_gain", "", "likewise the steering"),
    Feature("blind", "", "1 if the driver observes no partners and no leader"),
    Feature("braking", "", "1 while it brakes at random, whatever its action"),
    Feature("stall_time", "20 s", "stood with no cause or in a junction, up to 20 s"),
    Feature("goal_cos", "", "of the goal's bearing"),
    Feature("goal_sin", "", "of the same"),
    Feature("goal_closeness", "", "10 / (d + 5), with d the metres in a straight line"),
    Feature("goal_route", "", "r / (r + 100), with r the metres along the lane graph"),
)


@stage
def _ego(model: Model, state: State, row: int, goal_x: Vec, goal_y: Vec) -> tuple[Vec, ...]:
    distance = state.goal_distance[row]
    route = simd.maximum(route_to_goal(state, row), f32(0))
    return (
        state.speed[row] * _PER_SPEED,
        f32(1) / (f32(1) + abs(state.speed[row])),
        state.length[row] * f32(1 / 5),
        state.width[row] * f32(1 / 2),
        state.throttle_gain[row],
        state.brake_gain[row],
        state.steering_gain[row],
        f32(state.is_blind[row]),
        f32(state.braking_left[row] > 0),
        simd.minimum(state.stall_time[row] / LONGEST_STALL, f32(1)),
        goal_x / (distance + f32(1e-3)),
        goal_y / (distance + f32(1e-3)),
        f32(10) / (distance + f32(5)),
        route / (route + f32(100)),
    )


ENCODING = replace(CLOSENESS, ego=_ego, ego_features=_EGO, lookahead=1.0)


@stage
def is_blind(model: Model, state: State, row: int) -> bool:
    return bool(is_shown(model, state, row) and state.is_blind[row])


@stage
def hide_partners(model: Model, state: State, row: int) -> None:
    out = state.obs[row, columns_of(model, _PARTNERS)]
    for column in range(len(out)):
        out[column] = 0


_LANE = (
    Feature("offset", "2 m", "of the car to the left of its lane's centre, up to 6 m"),
    Feature("cos", "", "of the lane's direction less the car's heading"),
    Feature("sin", "", "of the same"),
    Feature("speed_limit", "10 m/s", "of the lane, or `idm_speed` where none is known"),
    Feature("over_limit", "5 m/s", "the speed less that, at least -5 m/s"),
    Feature("limit_ahead", "10 m/s", "the lowest in sight"),
    Feature("over_bend", "5 m/s", "the speed less what suits the bends ahead, within ±10 m/s"),
    Feature("junction", "", "8 / (d + 8), d metres before one, so 1 inside; 0 with none in 80 m"),
    Feature("left_lane", "", "1 if the car may change to a lane on the left"),
    Feature("right_lane", "", "likewise"),
    Feature("left_gain", "10 m", "how much shorter the route is from that lane, within ±10 m"),
    Feature("right_gain", "10 m", "likewise"),
)


@stage
def observe_lane(model: Model, state: State, row: int, out: Floats) -> None:
    world = model.world[row]
    scene = state.scene[world]
    mirror_sign = state.mirror_sign[world]
    lane = state.lane[row]
    destination = state.destination[row]
    left = Side.LEFT.value if mirror_sign > 0 else Side.RIGHT.value
    right = 1 - left
    limit = speed_limit(model, state, world, lane)
    features = (
        simd.clip(state.lane_offset[row] * f32(1 / 2), f32(-3), f32(3)) * mirror_sign,
        state.lane_cos[row],
        state.lane_sin[row] * mirror_sign,
        limit * _PER_SPEED,
        simd.maximum((state.speed[row] - limit) * f32(1 / 5), f32(-1)),
        state.limit_ahead[row] * _PER_SPEED,
        simd.clip((state.speed[row] - state.bend_speed[row]) * f32(1 / 5), f32(-2), f32(2)),
        _closeness(state.junction_gap[row]),
        f32(beside(model, scene, lane, left).lane != NO_LANE),
        f32(beside(model, scene, lane, right).lane != NO_LANE),
        simd.clip(
            change_gain(model, scene, destination, lane, left) / LANE_CHANGE, f32(-1), f32(1)
        ),
        simd.clip(
            change_gain(model, scene, destination, lane, right) / LANE_CHANGE, f32(-1), f32(1)
        ),
    )
    for index in range(len(features)):
        out[index] = features[index]


@stage
def _closeness(gap: Vec) -> Vec:
    return f32(8) / (simd.maximum(gap, f32(0)) + f32(8)) if gap < SIGHT else f32(0)


_ROUTE = tuple(
    feature
    for metres in ROUTE_POINTS
    for feature in (
        Feature(f"x_{metres:g}", f"{metres:g} m", f"how far ahead the route is after {metres:g} m"),
        Feature(f"y_{metres:g}", f"{metres:g} m", "how far to the left"),
        Feature(f"sin_{metres:g}", "", "of its direction there less the car's heading"),
    )
)


@stage
def observe_route(model: Model, state: State, row: int, out: Floats) -> None:
    mirror_sign = state.mirror_sign[model.world[row]]
    poses = state.route_poses
    for point in range(len(ROUTE_POINTS)):
        pose = Pose(
            poses[row, point, 0], poses[row, point, 1], poses[row, point, 2], poses[row, point, 3]
        )
        x, y, _, sin = relative_pose(pose_of(state, row), pose)
        out[3 * point] = x / model.route_points[point]
        out[3 * point + 1] = y / model.route_points[point] * mirror_sign
        out[3 * point + 2] = sin * mirror_sign


_AHEAD = (
    Feature("red", "", "c = 8 / (g + 8) if the route's next line is red, g m from the nose"),
    Feature("amber", "", "c if it is amber"),
    Feature("green", "", "c if it is green"),
    Feature("stop_sign", "", "c for a stop sign, until the car has halted for it"),
    Feature("give_way", "", "c for a yield sign, and for a stop sign after the halt"),
    Feature("red_braking", "4 m/s²", "what stops the car 1.5 m before a red line, up to 8"),
    Feature("amber_braking", "4 m/s²", "the same, if amber"),
    Feature("sign_braking", "4 m/s²", "the same for a stop sign, until the car has halted"),
    Feature("line_contact", "", "1 / (1 + g) if it is red or amber, or a sign not halted for"),
    Feature("amber_margin", "10 m", "how far past the line red would find it, within ±10 m"),
    Feature("leader", "", "c for the first box on the route, and 0 with none in 80 m"),
    Feature("leader_contact", "", "1 / (1 + g) for that box"),
    Feature("leader_closing", "10 m/s", "the car's speed less that box's along the route"),
    Feature("leader_braking", "4 m/s²", "what matches that speed 1.5 m behind it, up to 8"),
    Feature("leader_headway", "", "1 / (1 + t), with t the gap over the car's speed"),
    Feature("full_junction", "", "c for a junction in which that box would leave the car standing"),
    Feature("full_braking", "4 m/s²", "what stops the car 1.5 m before that junction, up to 8"),
)


@stage
def observe_ahead(model: Model, state: State, row: int, out: Floats) -> None:
    speed = state.speed[row]
    colour = state.line_colour[row]
    close = _closeness(state.line_gap[row])
    braking = braking_for(speed, state.line_gap[row]) * _PER_BRAKING
    red = f32(colour == LightColour.RED)
    amber = f32(colour == LightColour.AMBER)
    halt = f32(must_halt(model, state, row))
    full = gap_to_full_junction(state, row)
    margin = amber_margin(model, state, row) if amber > 0 else f32(0)
    gap = FAR if state.is_blind[row] else simd.maximum(state.leader_gap[row], f32(0))
    leads = f32(gap < FAR)
    closing_speed = (speed - state.leader_speed[row]) * leads
    features = (
        red * close,
        amber * close,
        f32(colour == LightColour.GREEN) * close,
        halt * close,
        (f32(is_at_sign(state, row)) - halt) * close,
        red * braking,
        amber * braking,
        halt * braking,
        (red + amber + halt) / (f32(1) + state.line_gap[row]),
        simd.clip(margin * f32(1 / 10), f32(-1), f32(1)),
        _closeness(gap),
        leads / (f32(1) + gap),
        closing_speed * _PER_SPEED,
        braking_for(closing_speed, gap) * _PER_BRAKING,
        leads * abs(speed) / (abs(speed) + gap + f32(1e-3)),
        _closeness(full),
        braking_for(speed, full) * _PER_BRAKING,
    )
    for index in range(len(features)):
        out[index] = features[index]


_CONFLICT = (
    Feature("closeness", "", "c = 8 / (g + 8), g m from the nose; 0 with none"),
    Feature("contact", "", "1 / (1 + g)"),
    Feature("braking", "4 m/s²", "what stops the car 1.5 m before it, up to 8"),
    Feature("its_closeness", "", "c for the other car"),
    Feature("its_speed", "10 m/s", "of that car"),
    Feature("its_braking", "4 m/s²", "what stops that car likewise"),
    Feature("lag", "3 s", "how much later the car arrives, at their speeds + 1 m/s, within ±3 s"),
    Feature("cos", "", "of the angle between the two routes"),
)


@stage
def observe_conflicts(model: Model, state: State, row: int, out: Floats) -> None:
    speed = state.speed[row]
    for precedence in range(PRECEDENCES):
        gap, its_gap, its_speed, alignment = conflict_of(state, row, precedence)
        lag = gap / (speed + f32(1)) - its_gap / (its_speed + f32(1))
        features = (
            _closeness(gap),
            f32(1) / (f32(1) + simd.maximum(gap, f32(0))),
            braking_for(speed, gap) * _PER_BRAKING,
            _closeness(its_gap),
            its_speed * _PER_SPEED,
            braking_for(its_speed, its_gap) * _PER_BRAKING,
            simd.clip(lag * f32(1 / 3), f32(-1), f32(1)),
            alignment,
        )
        for index in range(len(features)):
            out[precedence * len(features) + index] = features[index] if gap < FAR else f32(0)


_CONFLICTS = tuple(
    replace(each, name=f"{precedence}_{each.name}")
    for precedence in ("gives_way", "leads")
    for each in _CONFLICT
)

_KERBS = tuple(
    Feature(f"{place}_{side}", "", "1 / (1 + 2 e) - 0.2, with e the clearance, from 0 to 2 m")
    for place in ("tail", "centre", "nose", "beyond")
    for side in ("left", "right")
)


@stage
def observe_kerbs(model: Model, state: State, row: int, out: Floats) -> None:
    is_mirrored = state.mirror_sign[model.world[row]] < 0
    for probe in range(KERB_PROBES):
        for side in range(2):
            clearance = state.clearances[row, probe, 1 - side if is_mirrored else side]
            closeness = f32(1) / (f32(1) + f32(2) * simd.maximum(clearance, f32(0)))
            out[2 * probe + side] = closeness - f32(0.2)


PARTS = {
    Part("lane", _LANE, frame=FRAME): observe_lane,
    Part("kerbs", _KERBS, frame=FRAME): observe_kerbs,
    Part("route", _ROUTE, frame=FRAME): observe_route,
    Part("ahead", _AHEAD): observe_ahead,
    Part("conflicts", _CONFLICTS): observe_conflicts,
}
