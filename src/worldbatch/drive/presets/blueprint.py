"""Puts a preset's stages and tables in the place of the default ones."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from worldbatch.core.episodes import is_live
from worldbatch.core.layout import Part
from worldbatch.drive import blueprint, observations
from worldbatch.drive.actions import DYNAMICS
from worldbatch.drive.blueprint import DriveBlueprint
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.presets import actors, casts, gpudrive, judging, maps, pufferdrive, sight
from worldbatch.drive.presets.atlas import Atlas, Cutter, Order
from worldbatch.drive.presets.tables import Model, State
from worldbatch.drive.stages import gathering, rewards, starts, trips
from worldbatch.drive.stages.judging import TERMINATIONS, is_doubtful, stop_offender
from worldbatch.drive.supply.library import Library
from worldbatch.drive.traffic import Traffic
from worldbatch.jit import simd
from worldbatch.jit.stage import Launch, Stage, always, per_row, per_world


@dataclass(frozen=True, kw_only=True)
class Peer:
    """What sets one preset apart from the other.

    Attributes:
        order: Of a scene's objects, as its cars observe them.
        before_moving, after_contacts: Further launches of a step.
        rewards: Those that have a weight.
        quirks: Numbers of the model.
    """

    order: Order
    map_of: Cutter
    sight: sight.Sight
    find_contacts: Stage
    before_moving: Sequence[Launch] = ()
    after_contacts: Sequence[Launch] = ()
    rewards: Mapping[str, tuple[Stage, float]]
    terminations: Mapping[str, Stage]
    info: tuple[str, ...] = ()
    quirks: Mapping[str, int]


PEERS = {
    "gpudrive": Peer(
        order=casts.gpudrive_order,
        map_of=maps.gpudrive_map,
        sight=gpudrive.SIGHT,
        find_contacts=gpudrive.find_contacts,
        before_moving=[per_row(gpudrive.mark_leavers)],
        after_contacts=[per_world(gpudrive.judge_logged)],
        rewards={"goal": (rewards.goal, 1.0)},
        terminations=TERMINATIONS | {"infraction": gpudrive.infraction},
        quirks={"replay_lag": 1, "gaps_are_final": False, "frozen_fade": True},
    ),
    "pufferdrive": Peer(
        order=casts.pufferdrive_order,
        map_of=maps.pufferdrive_map,
        sight=pufferdrive.SIGHT,
        find_contacts=pufferdrive.find_contacts,
        rewards=pufferdrive.REWARDS,
        terminations=TERMINATIONS,
        info=("respawned",),
        quirks={"replay_lag": 0, "gaps_are_final": True, "frozen_fade": False},
    ),
}


def describe(options: DriveOptions) -> DriveBlueprint:
    peer = PEERS[str(options.preset)]
    has_own_sight = options.encoding == options.preset
    usual = blueprint.describe(replace(options, encoding="plain") if has_own_sight else options)
    supply = usual.supply
    assert isinstance(supply, Library)
    traffic = Traffic(options, supply)
    atlas = Atlas(supply, peer.order, peer.map_of, options.road_thinning)
    parts, observers = _observation(options, peer)
    inspect = [*usual.extra_programs["inspect"], per_world(judging.report_contacts)]
    unweighted = {name: (term, 0.0) for name, (term, _) in usual.rewards.items()}
    return replace(
        usual,
        model=Model,
        state=State,
        parts=parts,
        start=_start(peer, traffic),
        advance=_advance(options, peer, traffic),
        observe=observers,
        rewards=unweighted | dict(peer.rewards),
        terminations=peer.terminations,
        values={**_values(options), **usual.values, **peer.quirks, **atlas.sizes},
        fill=functools.partial(_fill, usual.fill, atlas),
        info=(*usual.info, *peer.info),
        extra_programs={**usual.extra_programs, "inspect": inspect},
        refresh=[
            per_row(starts.take_bearings, is_live),
            per_world(actors.gather_actors),
            *traffic.refresh(),
        ],
        held_bytes={**usual.held_bytes, "the preset's maps": atlas.nbytes},
    )


def _observation(options: DriveOptions, peer: Peer) -> tuple[tuple[Part, ...], list[Stage]]:
    if options.encoding != options.preset:
        return observations.parts_and_stages(options, layers=False)
    observer = sight.observer(peer.sight, has_weights=bool(options.reward_ranges))
    return observations.with_optional_parts(options, peer.sight.parts(options), [observer])


def _start(peer: Peer, traffic: Traffic) -> list[Launch]:
    listing = [per_world(actors.gather_with_starters), *traffic.refresh()]
    return [
        per_world(starts.start_world),
        per_world(actors.enter_actors),
        *traffic.before_starts(per_world(actors.gather_actors, when=gathering.has_stale_bodies)),
        per_world(actors.start_cars, when=starts.has_starters),
        *traffic.after_starts(),
        *(replace(launch, when=starts.has_starters) for launch in listing),
        per_row(peer.find_contacts),
        *peer.after_contacts,
    ]


def _advance(options: DriveOptions, peer: Peer, traffic: Traffic) -> list[Launch]:
    return [
        *peer.before_moving,
        per_row(DYNAMICS[options.dynamics].move, judging.is_driving),
        *traffic.before_gathering(),
        per_world(actors.gather_actors),
        *traffic.after_gathering(),
        per_row(peer.find_contacts, judging.is_driving),
        *peer.after_contacts,
        per_row(judging.note_events, always),
        per_row(judging.judge_stop_lines, is_doubtful),
        *[per_row(stop_offender, judging.is_driving)] * ("stop" in options.responses.values()),
        *[per_world(trips.renew_goals)] * (options.on_goal == "renew"),
        *[per_row(pufferdrive.respawn, pufferdrive.may_respawn)] * (options.on_goal == "ghost"),
    ]


def _values(options: DriveOptions) -> dict[str, int]:
    return {
        "hides_logged_speed": options.encoding == "pufferdrive",
        "starts_forward": options.dynamics == options.preset,
        "pedal_choices": 0,  # unless the dynamics are a peer's
        "road_slots": options.road_slots,
        "sighted_pieces": options.road_slots + 2 * simd.PADDING,
    }


def _fill(fill_usual: Any, atlas: Atlas, model: Model) -> None:
    fill_usual(model)
    model.is_layered[:] = False  # neither peer knows a bridge from a crossing
    atlas.fill(model)
