"""Fills the places in the driving step with the stages of self-play."""

from dataclasses import replace
from typing import Any

from worldbatch.core.episodes import is_live
from worldbatch.drive.actions import Dynamics
from worldbatch.drive.blueprint import DriveBlueprint, Rules, Traffic, assemble, step_values
from worldbatch.drive.selfplay import tables
from worldbatch.drive.selfplay.lanes import fill_lanes
from worldbatch.drive.selfplay.maps import MapSource
from worldbatch.drive.selfplay.options import SelfPlayOptions
from worldbatch.drive.selfplay.stages import (
    conflicts,
    drivers,
    goals,
    kerbs,
    observing,
    pedestrians,
    rewards,
    routes,
    starts,
    traffic,
)
from worldbatch.drive.stages import StepStages, events
from worldbatch.drive.stages.sensors.observing import part_observer
from worldbatch.drive.stages.starts import has_starters
from worldbatch.jit.stage import Launch, per_row, per_world

_GRIDS = "accelerations", "steering"
_DYNAMICS = {
    "scaled_bicycle": Dynamics(drivers.drive_scaled_bicycle, None, _GRIDS),
    "idm": Dynamics(traffic.follow_slot, None, _GRIDS),
}
_LOOKING = (
    kerbs.measure_clearances,
    routes.look_ahead,
    routes.find_leader,
    conflicts.claim_route,
    conflicts.find_conflicts,
)
# What has a left and a right, and is not reflected for users' stages.
_UNREFLECTED = (
    *("lane_offset", "lane_sin", "beside_lanes", "clearances"),
    *("route_poses", "claim_y", "claim_centre_y", "pedestrian_poses"),
)


def describe(options: SelfPlayOptions) -> DriveBlueprint:
    source = MapSource(options)
    idm = Traffic(False, False, added=options.added_traffic > 0, rows=options.dynamics == "idm")
    rules = Rules(_stages(options, idm), _DYNAMICS[options.dynamics], observing.ENCODING, idm)
    usual = assemble(options, source, rules)
    own_parts = enumerate(observing.PARTS.values(), len(usual.parts))
    observe: list[Any] = [*usual.observe, *(part_observer(write, at) for at, write in own_parts)]
    if options.blind_share:
        observe.append(per_row(observing.hide_partners, observing.is_blind))
    unreflected = dict.fromkeys(_UNREFLECTED, "it is not mirrored with its world; set mirroring=0")

    def fill(model: tables.Model) -> None:
        assert usual.fill
        usual.fill(model)
        model.route_points[:] = tables.ROUTE_POINTS
        fill_lanes(model, source.lanes, options.seed)

    return replace(
        usual,
        model=tables.Model,
        state=tables.State,
        parts=(*usual.parts, *observing.PARTS),
        observe=observe,
        rewards=rewards.BUILT_IN,
        terminations={**usual.terminations, "stalled": drivers.stalled},
        values={**usual.values, **_values(options, source)},
        fill=fill,
        refresh=[
            *usual.refresh,
            *(per_row(each, is_live) for each in (routes.track_lane, *_LOOKING)),
        ],
        unreadable={**usual.unreadable, **(unreflected if options.mirroring else {})},
    )


def _stages(options: SelfPlayOptions, idm: Traffic) -> StepStages:
    looking = [per_row(each) for each in _LOOKING]
    before_moving: list[Launch] = []
    if options.erratic_share:
        before_moving.append(per_world(drivers.brake_at_random))
    if options.pedestrians:
        before_moving.append(per_world(pedestrians.walk_pedestrians))
    if idm.is_on:
        before_moving.append(per_world(traffic.drive_traffic))
    hand_over = [per_world(traffic.hand_rows_to_idm, has_starters)] if idm.rows else []
    return StepStages(
        after_world_start=[per_world(starts.draw_limits), per_world(pedestrians.clear_pedestrians)],
        gather=pedestrians.gather_with_pedestrians,
        start_cars=starts.start_cars,
        after_starts=[*hand_over, *looking],
        before_moving=before_moving,
        is_moving=is_live,
        is_continuous=True,
        follow_ground=(),
        drive_traffic=(),
        gather_traffic=traffic.gather_added,
        events=[per_row(routes.track_lane), *events.LAUNCHES],
        renewal=[per_world(goals.renew_goals), *looking, per_row(drivers.time_stall)],
    )


def _values(options: SelfPlayOptions, source: MapSource) -> dict[str, int | float]:
    return {
        **step_values(options.time_step),
        "has_logs": False,
        "episode_length": options.steps,
        "lasts_as_log": False,
        "cars": options.cars,
        "pedestrians": options.pedestrians,
        "pedestrian_slots": options.pedestrians * source.worlds,
        "destinations": options.destinations,
        "has_waypoints": options.goals == "route",
        "idm_drives_rows": options.dynamics == "idm",
        "shortest_car": options.car_lengths[0],
        "longest_car": options.car_lengths[1],
        "narrowest_car": options.car_widths[0],
        "widest_car": options.car_widths[1],
        "dynamics_spread": options.dynamics_spread,
        "limit_spread": options.limit_spread,
        "ends_stalls": options.end_stalls,
        "blind_share": options.blind_share,
        "erratic_share": options.erratic_share,
        "lane_lines": sum(len(each.line_lanes) for each in source.lanes),
    }
