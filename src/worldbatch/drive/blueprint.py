"""Puts a driving batch together from its options: the stages, in order, and the model."""

import functools
from dataclasses import dataclass

import numpy as np

from worldbatch.core.blueprint import Blueprint, unreadable_scratch
from worldbatch.core.episodes import is_live, is_shown
from worldbatch.drive import observations, tables
from worldbatch.drive.actions import DYNAMICS
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.prepare.cast import Rules
from worldbatch.drive.stages import (
    bodies,
    experts,
    gathering,
    ground,
    inspection,
    judging,
    mirror,
    rewards,
    starts,
    time_to_collision,
    trips,
)
from worldbatch.drive.supply import Feed, Supply, supply_for
from worldbatch.drive.traffic import Traffic
from worldbatch.jit import simd
from worldbatch.jit.stage import Launch, Stage, per_row, per_world
from worldbatch.util.errors import InputError

_RESPONSES = {"ignore": tables.IGNORE, "stop": tables.STOP, "remove": tables.REMOVE}
_GOAL_RESPONSES = {"finish": tables.FINISH, "renew": tables.RENEW}
_EVENTS = (
    *("collided", "at_fault", "off_road", "wrong_way"),
    *("ran_red_light", "ran_stop_sign", "reached_goal"),
)
_TIMINGS = {"off": tables.NO_LIGHTS, "cycled": tables.CYCLED_LIGHTS}


@dataclass(frozen=True, kw_only=True)
class DriveBlueprint(Blueprint):
    supply: Supply


def describe(options: DriveOptions) -> DriveBlueprint:
    _check(options)
    supply = supply_for(options)
    dynamics = DYNAMICS[options.dynamics]
    parts, observers = observations.parts_and_stages(options, supply.is_layered)
    traffic = Traffic(options, supply)
    return DriveBlueprint(
        supply=supply,
        model=tables.Model,
        state=tables.State,
        rows=supply.rows,
        worlds=supply.worlds,
        parts=parts,
        action_space=dynamics.space(options),
        start=[
            per_world(starts.start_world),
            *traffic.before_starts(
                per_world(gathering.gather_bodies, when=gathering.has_stale_bodies)
            ),
            per_world(starts.start_cars, when=starts.has_starters),
            *traffic.after_starts(),
        ],
        advance=_advance(options, supply, traffic),
        observe=observers,
        rewards=rewards.built_in(sees_signals=options.signal_slots > 0),
        terminations=judging.TERMINATIONS,
        values=_values(options, supply) | traffic.values(),
        fill=functools.partial(_fill, options, supply),
        # A log runs by its world's clock, so a car that follows one cannot start over alone.
        respawn=options.on_finish == "respawn" and options.dynamics != "log",
        info=_EVENTS,
        extra_programs={
            "inspect": [per_world(inspection.inspect_world)],
            "time_to_collision": [per_row(time_to_collision.find_time_to_collision, is_shown)],
            "expert": [per_row(experts.mark_experts), per_row(dynamics.expert, is_live)],
        },
        swapped=tables.SceneTables.fields if isinstance(supply, Feed) else (),
        refresh=[
            per_row(starts.take_bearings, is_live),
            per_world(gathering.gather_bodies),
            *traffic.refresh(),
        ],
        around_users=[per_world(mirror.reflect, mirror.is_mirrored)] if options.mirroring else [],
        unreadable=unreadable_scratch(tables.State) | _unmirrored(options),
        counts=supply.counts,
        held_bytes=supply.held_bytes(),
    )


def _check(options: DriveOptions) -> None:
    if options.dynamics == "log" and options.added_cars:
        raise InputError("added_cars have no log to follow, so dynamics cannot be 'log'")
    if options.dynamics == "state" and options.mirroring:
        raise InputError("dynamics='state' acts in the dataset's frame, so mirroring must be 0")


def _unmirrored(options: DriveOptions) -> dict[str, str]:
    reason = "it is not mirrored with its world; call wb.drive.lane, or set mirroring=0"
    return dict.fromkeys(mirror.UNREFLECTED if options.mirroring else (), reason)


def _advance(options: DriveOptions, supply: Supply, traffic: Traffic) -> list[Stage | Launch]:
    """Return the stages of a step. What is switched off has none."""
    stages: list[Stage | Launch] = [DYNAMICS[options.dynamics].move]
    if supply.is_layered and options.dynamics != "log":
        stages.append(ground.follow_ground)
    if options.dynamics in ("delta", "state", "log"):  # the others move as their velocity says
        stages.append(per_world(bodies.find_leapers))
    stages += [
        *traffic.before_gathering(),
        per_world(gathering.gather_bodies),
        *traffic.after_gathering(),
        *judging.LAUNCHES,
    ]
    if "stop" in options.responses.values():
        stages.append(judging.stop_offender)
    if options.on_goal == "renew":
        stages.append(per_world(trips.renew_goals))
    return stages


def _values(options: DriveOptions, supply: Supply) -> dict[str, int | float]:
    same = {name: value for name, value in options.as_dict().items() if name in tables.Model.fields}
    added = supply.most_rows if options.added_cars else 0
    capacity = supply.shelf.most("objects") + added + options.added_traffic + simd.PADDING
    rules = Rules.of(options)
    longest = max(supply.longest_log - options.init_steps, 1)
    return {
        **{name: value for name, value in same.items() if isinstance(value, int | float)},
        **supply.values(),
        **DYNAMICS[options.dynamics].values(options),
        **observations.values(options, capacity, supply.shelf.most("segments") + simd.PADDING),
        "episode_length": options.episode_length or longest,
        "lasts_as_log": options.episode_length is None,
        "edge_ratio": rules.edge_scale / options.collision_scale,
        "core_ratio": rules.core_scale / options.collision_scale,
        "capacity": capacity,
        "bodies": supply.worlds * capacity,
        "most_signals": supply.shelf.most("signals"),
        **{f"{kind}_response": _RESPONSES[each] for kind, each in options.responses.items()},
        "goal_response": _GOAL_RESPONSES.get(options.on_goal, tables.DRIVE_ON),
        "light_timing": _TIMINGS.get(options.lights, tables.LOGGED_LIGHTS),
        "follows_log": options.dynamics == "log",
        "noise": tables.NOISE_OFFSETS + max(options.lane_slots, options.edge_slots) + simd.PADDING,
    }


def _fill(options: DriveOptions, supply: Supply, model: tables.Model) -> None:
    supply.fill(model)
    DYNAMICS[options.dynamics].fill(options, model)
    observations.fill(options, model)
    model.noise[:] = np.random.default_rng(0).random(len(model.noise), np.float32)
