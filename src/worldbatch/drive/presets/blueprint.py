"""Puts a preset's stages and tables in the place of the default ones."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from worldbatch.core import lanes
from worldbatch.core.episodes import is_live
from worldbatch.core.stage import Launch, Stage, always, per_row, per_world
from worldbatch.drive import blueprint, observations
from worldbatch.drive.actions import DYNAMICS
from worldbatch.drive.blueprint import DriveBlueprint
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.prepare.polylines import Indices
from worldbatch.drive.presets import actors, casts, gpudrive, judging, maps, pufferdrive, sight
from worldbatch.drive.presets.tables import NOWHERE, Model, State
from worldbatch.drive.scene import Scene
from worldbatch.drive.stages import bodies, rewards, starts, trips
from worldbatch.drive.stages.judging import TERMINATIONS, is_doubtful, stop_offender
from worldbatch.drive.supply.library import Library
from worldbatch.drive.tables import DROPPED, SceneTables
from worldbatch.drive.traffic import Traffic


@dataclass(frozen=True, kw_only=True)
class Peer:
    """What sets one preset apart from the other.

    Attributes:
        order: Of a scene's objects, as its cars observe them.
        before_moving, after_contacts: Further launches of a step.
        rewards: Those that have a weight.
        quirks: Numbers of the model.
    """

    order: Callable[[SceneTables, Scene], Indices]
    map_of: Callable[[Scene, float], maps.Map]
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
    peer, has_own_sight = PEERS[str(options.preset)], options.encoding == options.preset
    usual = blueprint.describe(replace(options, encoding="plain") if has_own_sight else options)
    supply = usual.supply
    assert isinstance(supply, Library)
    traffic, cut = Traffic(options, supply), _Maps(peer, supply, options.road_thinning)
    if has_own_sight:
        parts = peer.sight.parts(options.partner_slots, options.road_slots)
        seen = observations.with_optional_parts(options, parts, [sight.observer(peer.sight)])
    else:
        seen = observations.parts_and_stages(options, layers=False)
    inspect = [*usual.extra_programs["inspect"], per_world(judging.report_contacts)]
    unweighted = {name: (term, 0.0) for name, (term, _) in usual.rewards.items()}
    return replace(
        usual,
        model=Model,
        state=State,
        parts=seen[0],
        start=_start(peer, traffic),
        advance=_advance(options, peer, traffic),
        observe=seen[1],
        rewards=unweighted | dict(peer.rewards),
        terminations=peer.terminations,
        values={"pedal_choices": 0, **usual.values, **peer.quirks, **cut.sizes, **_values(options)},
        fill=functools.partial(_fill, usual.fill, cut),
        info=(*usual.info, *peer.info),
        extra_programs={**usual.extra_programs, "inspect": inspect},
        refresh=[
            per_row(starts.take_bearings, is_live),
            per_world(actors.gather_actors),
            *traffic.refresh(),
        ],
        held_bytes={**usual.held_bytes, "the preset's maps": cut.nbytes},
    )


def _start(peer: Peer, traffic: Traffic) -> list[Launch]:
    listing = [per_world(actors.gather_with_starters), *traffic.refresh()]
    return [
        per_world(starts.start_world),
        per_world(actors.enter_actors),
        *traffic.before_starts(per_world(actors.gather_actors, when=bodies.has_stale_bodies)),
        per_world(actors.start_cars, when=starts.has_starters),
        *traffic.after_starts(),
        *(replace(launch, when=starts.has_starters) for launch in listing),
        per_row(peer.find_contacts),
        *peer.after_contacts,
    ]


def _advance(options: DriveOptions, peer: Peer, traffic: Traffic) -> list[Launch]:
    stops = "stop" in (
        options.on_collision or options.on_infraction,
        options.on_off_road or options.on_infraction,
        options.on_red_light,
    )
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
        *[per_row(stop_offender, judging.is_driving)] * stops,
        *[per_world(trips.renew_goals)] * (options.on_goal == "renew"),
        *[per_row(pufferdrive.respawn, pufferdrive.may_respawn)] * (options.on_goal == "ghost"),
    ]


def _values(options: DriveOptions) -> dict[str, int]:
    return {
        "hides_logged_speed": options.encoding == "pufferdrive",
        "starts_forward": options.dynamics == options.preset,
        "road_slots": options.road_slots,
        "sighted_pieces": options.road_slots + 2 * lanes.PADDING,
    }


class _Maps:
    """The peer's map and order of objects for each scene of a library."""

    def __init__(self, peer: Peer, library: Library, thinning: float) -> None:
        self.maps: list[maps.Map] = []
        self.actors: list[Indices] = []
        for number, prepared in zip(library.numbers, library.prepared, strict=True):
            scene = library.scenes[number]
            order = peer.order(prepared.tables, scene)
            self.actors.append(order[prepared.tables.seats[order] != DROPPED])
            self.maps.append(peer.map_of(scene, thinning))
        self.nbytes = sum(each.nbytes for each in self.maps)
        self.sizes = {
            "pieces": sum(len(each.poses) for each in self.maps) + lanes.PADDING,
            "squares": sum(len(each.square_starts) for each in self.maps),
        }


def _fill(fill_usual: Any, cut: _Maps, model: Model) -> None:
    fill_usual(model)
    model.is_layered[:] = False  # neither peer knows a bridge from a crossing
    piece = square = 0
    for scene, (each, order) in enumerate(zip(cut.maps, cut.actors, strict=True)):
        model.actor_count[scene] = len(order)
        model.actors[model.first_object[scene] :][: len(order)] = order
        pieces = slice(piece, piece + len(each.poses))
        model.first_piece[scene], model.piece_count[scene] = piece, len(each.poses)
        model.piece_poses[pieces], model.piece_shapes[pieces] = each.poses, each.shapes
        model.piece_circles[:2, pieces] = each.poses[:, :2].T
        radii = each.shapes[:, 0] + each.shapes[:, 1]
        model.piece_circles[2, pieces] = np.where(each.is_solid, radii, -NOWHERE)
        model.square_corners[scene], model.square_counts[scene] = each.corner, each.square_counts
        model.first_square[scene] = square
        model.square_starts[square:][: len(each.square_starts)] = piece + each.square_starts
        piece, square = pieces.stop, square + len(each.square_starts)
