"""Puts a driving batch together from its options: the order of the stages, and the model.

The default rules, every preset and `selfplay` share the one order below, and differ in `Rules`.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from worldbatch.core.blueprint import Blueprint, unreadable_scratch
from worldbatch.core.episodes import is_live, is_shown
from worldbatch.drive import observations, tables
from worldbatch.drive.actions import DYNAMICS, Dynamics
from worldbatch.drive.options import DriveOptions, prepare_options
from worldbatch.drive.presets import PRESETS, Preset
from worldbatch.drive.presets import tables as preset_tables
from worldbatch.drive.presets.maps import PresetMaps
from worldbatch.drive.scene import TIME_STEP
from worldbatch.drive.scene_source import InMemoryScenes, SceneSource, StreamedScenes, open_source
from worldbatch.drive.stages import (
    StepStages,
    boxes,
    events,
    experts,
    gathering,
    mirror,
    queries,
    rewards,
    starts,
)
from worldbatch.drive.stages.gathering import has_stale_boxes
from worldbatch.drive.stages.sensors.observing import Encoding
from worldbatch.drive.stages.traffic import arrivals, slots
from worldbatch.drive.tables import GoalResponse, InfractionResponse, LightMode
from worldbatch.jit import simd
from worldbatch.jit.stage import Launch, Stage, per_row, per_world

_DEFAULT_STAGES = StepStages(
    gather=gathering.gather_boxes,
    start_cars=starts.start_cars,
    is_moving=is_live,
    is_continuous=True,
    events=events.LAUNCHES,
)
_GOAL_RESPONSES = {"finish": GoalResponse.FINISH, "renew": GoalResponse.RENEW}
_LIGHT_MODES = {"off": LightMode.OFF, "cycled": LightMode.CYCLED}
_EVENTS = (
    *("collided", "at_fault", "off_road", "wrong_way"),
    *("ran_red_light", "ran_stop_sign", "reached_goal"),
)


@dataclass(frozen=True, kw_only=True)
class DriveBlueprint(Blueprint):
    source: SceneSource


class Traffic(NamedTuple):
    """Which cars IDM drives in a batch. With none, it has no launches and no memory."""

    after_log: bool  # replayed vehicles, once their log ends
    logged: bool  # objects of the scene, from their start
    added: bool
    rows: bool = False  # the cars of rows, in place of a policy

    @classmethod
    def of(cls, options: DriveOptions, source: SceneSource) -> Self:
        outlasts_log = (options.episode_length or 0) + options.init_steps > source.shortest_log
        drivers = prepare_options(options).control.drivers or {}
        return cls(
            after_log=options.after_log == "idm" and outlasts_log,
            logged=options.traffic == "idm" or callable(drivers) or "idm" in drivers.values(),
            added=options.added_traffic > 0,
        )

    @property
    def is_on(self) -> bool:
        return any(self)


class Rules(NamedTuple):
    """What fills the places in the order of the stages."""

    stages: StepStages
    dynamics: Dynamics
    encoding: Encoding
    traffic: Traffic


def describe(options: DriveOptions) -> DriveBlueprint:
    source = open_source(options)
    preset = PRESETS[options.preset] if options.preset else None
    rules = Rules(
        preset.stages if preset else _DEFAULT_STAGES,
        DYNAMICS[options.dynamics],
        observations.ENCODINGS[options.encoding],
        Traffic.of(options, source),
    )
    blueprint = assemble(options, source, rules)
    return _with_preset(blueprint, preset, options) if preset else blueprint


def assemble(options: DriveOptions, source: SceneSource, rules: Rules) -> DriveBlueprint:
    stages, dynamics, encoding, traffic = rules
    layers = source.is_layered and not options.preset  # neither peer knows a bridge from a crossing
    parts, observers = observations.parts_and_stages(options, encoding, layers)
    return DriveBlueprint(
        source=source,
        model=tables.Model,
        state=tables.State,
        rows=source.rows,
        worlds=source.worlds,
        parts=parts,
        action_space=dynamics.space(options),
        start=_start(stages, traffic),
        advance=_advance(options, rules, layers),
        observe=observers,
        rewards=rewards.built_in(sees_signals=options.signal_slots > 0),
        terminations=events.TERMINATIONS,
        values=_values(options, source, rules),
        fill=functools.partial(_fill, options, source, dynamics),
        # A log runs by its world's clock, so a car that follows one cannot start over alone.
        respawn=options.on_finish == "respawn" and options.dynamics != "log",
        info=_EVENTS,
        extra_programs={
            "inspect": [per_world(queries.inspect_world), *stages.after_inspection],
            "time_to_collision": [per_row(queries.find_time_to_collision, is_shown)],
            **_expert_program(dynamics),
        },
        swapped=tables.SceneTables.fields if isinstance(source, StreamedScenes) else (),
        refresh=[per_row(starts.reset_caches, is_live), *_gather(stages.gather, stages, traffic)],
        around_users=[per_world(mirror.reflect, mirror.is_mirrored)] if options.mirroring else [],
        unreadable=unreadable_scratch(tables.State) | _unmirrored(options),
        counts=source.counts,
        held_bytes=source.held_bytes(),
    )


def _expert_program(dynamics: Dynamics) -> dict[str, list[Launch]]:
    if dynamics.expert is None:
        return {}
    return {"expert": [per_row(experts.mark_experts), per_row(dynamics.expert, is_live)]}


def _start(stages: StepStages, traffic: Traffic) -> list[Launch]:
    """IDM's logged cars start before the rows, as replayed ones do, and added ones after them."""
    launches = [per_world(starts.start_world), *stages.after_world_start]
    if traffic.is_on:
        launches.append(per_world(slots.clear_traffic))
    launches.append(per_world(stages.gather, has_stale_boxes))
    if traffic.after_log:
        launches.append(per_world(arrivals.take_over, arrivals.starts_after_log))
    if traffic.is_on:
        launches.append(per_world(stages.gather_traffic, has_stale_boxes))
    if traffic.logged:
        launches.append(per_world(arrivals.admit_logged))
    launches.append(per_world(stages.start_cars, starts.has_starters))
    if traffic.added:
        launches.append(per_world(arrivals.scatter_traffic))
    if stages.gather_with_starters:
        launches += _gather(stages.gather_with_starters, stages, traffic, starts.has_starters)
    return [*launches, *stages.after_starts]


def _advance(options: DriveOptions, rules: Rules, layers: bool) -> list[Launch]:
    """Move the cars, list the boxes, and find the events. What is switched off has no launch."""
    stages, dynamics, _, traffic = rules
    launches = [*stages.before_moving, per_row(dynamics.move, stages.is_moving)]
    if layers and options.dynamics != "log":
        launches += stages.follow_ground
    # The other dynamics move a car as its velocity says.
    if stages.is_continuous and options.dynamics in ("delta", "state", "log"):
        launches.append(per_world(boxes.find_teleports))

    # IDM reacts to the boxes as the last step left them, as policies do.
    if traffic.after_log:
        launches.append(per_world(arrivals.take_over, arrivals.has_log_just_ended))
    if traffic.is_on:
        launches += stages.drive_traffic
    launches += _gather(stages.gather, stages, traffic)
    if traffic.logged:
        launches.append(per_world(arrivals.admit_logged))
    if traffic.is_on:
        launches.append(per_world(arrivals.bring_back))

    launches += stages.events
    if "stop" in options.responses.values():
        launches.append(per_row(events.stop_offender, stages.is_moving))
    if options.on_goal == "renew":
        launches += stages.renewal
    if options.on_goal == "ghost":
        launches += stages.ghosts
    return launches


def _gather(
    gather: Stage, stages: StepStages, traffic: Traffic, when: Stage | None = None
) -> list[Launch]:
    launches = [per_world(gather, when)]
    if traffic.is_on:
        launches.append(per_world(stages.gather_traffic, when))
    return launches


def _unmirrored(options: DriveOptions) -> dict[str, str]:
    reason = "it is not mirrored with its world; call wb.drive.lane, or set mirroring=0"
    return dict.fromkeys(mirror.UNREFLECTED if options.mirroring else (), reason)


def _values(options: DriveOptions, source: SceneSource, rules: Rules) -> dict[str, int | float]:
    traffic = rules.traffic
    same = {name: value for name, value in options.as_dict().items() if name in tables.Model.fields}
    objects = source.buffer.most("objects") + options.added_traffic
    capacity = objects + (source.most_rows if options.added_cars else 0) + simd.PADDING
    traffic_slots = objects if traffic.is_on else 0
    control = prepare_options(options).control
    longest = max(source.longest_log - options.init_steps, 1)
    responses = options.responses.items()
    return {
        **step_values(TIME_STEP),
        "has_logs": True,
        "dark_lights": 0.0,
        **{name: value for name, value in same.items() if isinstance(value, int | float)},
        **source.values(),
        **rules.dynamics.values(options),
        **observations.values(options, capacity, source.buffer.most("segments") + simd.PADDING),
        "episode_length": options.episode_length or longest,
        "lasts_as_log": options.episode_length is None,
        "edge_ratio": control.edge_scale / options.collision_scale,
        "core_ratio": control.core_scale / options.collision_scale,
        "capacity": capacity,
        "boxes": source.worlds * capacity,
        "most_signals": source.buffer.most("signals"),
        **{f"{kind}_response": InfractionResponse[each.upper()].value for kind, each in responses},
        "goal_response": _GOAL_RESPONSES.get(options.on_goal, GoalResponse.DRIVE_ON).value,
        "light_mode": _LIGHT_MODES.get(options.lights, LightMode.LOGGED).value,
        "follows_log": options.dynamics == "log",
        "noise": tables.NOISE_OFFSETS + max(options.lane_slots, options.edge_slots) + simd.PADDING,
        "traffic_slots": traffic_slots,
        "traffic": source.worlds * traffic_slots + simd.PADDING if traffic_slots else 0,
        "takes_over": traffic.after_log,
    }


def step_values(seconds: float) -> dict[str, int | float]:
    return {
        "time_step": seconds,
        "step_rate": 1 / seconds,
        "step_microseconds": round(seconds * 1e6),
    }


def _fill(
    options: DriveOptions, source: SceneSource, dynamics: Dynamics, model: tables.Model
) -> None:
    source.fill(model)
    dynamics.fill(options, model)
    observations.fill(options, model)
    model.noise[:] = np.random.default_rng(0).random(len(model.noise), np.float32)


def _with_preset(default: DriveBlueprint, preset: Preset, options: DriveOptions) -> DriveBlueprint:
    """Add a preset's tables, and put its rewards and terminations in place of the default ones."""
    source = default.source
    assert isinstance(source, InMemoryScenes)
    scenes = (source.scenes[number] for number in source.numbers)
    pairs = zip(scenes, (each.tables for each in source.prepared), strict=True)
    maps = PresetMaps(pairs, preset.order, preset.segmenter, options.road_thinning)
    values = {
        "hides_logged_speed": options.encoding == preset.name and preset.hides_logged_speed,
        "starts_forward": options.dynamics == preset.name,
        "accel_choices": 0,  # unless the dynamics are the preset's
        "road_slots": options.road_slots,
        "observed_slots": options.road_slots + 2 * simd.PADDING,
    }

    def fill(model: Any) -> None:
        _fill(options, source, DYNAMICS[options.dynamics], model)
        model.is_layered[:] = False
        maps.fill(model)

    unweighted = {name: (term, 0.0) for name, (term, _) in default.rewards.items()}
    return replace(
        default,
        model=preset_tables.Model,
        state=preset_tables.State,
        rewards=unweighted | dict(preset.rewards),
        terminations=preset.terminations,
        values={**values, **default.values, **preset.quirks, **maps.sizes},
        fill=fill,
        info=(*default.info, *preset.info),
        held_bytes={**default.held_bytes, "the preset's maps": maps.nbytes},
    )
