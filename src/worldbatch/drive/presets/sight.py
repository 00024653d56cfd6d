"""Writes a peer's observation: the car, then its partners and its roads, slot after slot."""

import functools
from dataclasses import dataclass

from numpy import float32 as f32

from worldbatch.core.episodes import columns_of
from worldbatch.core.layout import Feature, Part
from worldbatch.core.terms import parts_for_ranges
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.presets.tables import Model, State
from worldbatch.drive.stages.bodies import circles_at, first_body, pose_of
from worldbatch.drive.stages.observing import FRAME, seen_goal
from worldbatch.drive.stages.surroundings import view
from worldbatch.drive.tables import EGO, PARTNERS
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.stage import Stage, stage


@dataclass(frozen=True)
class Sight:
    """Stages that return tuples of features, from records in the car's frame.

    Attributes:
        ego: `(state, row, goal_x, goal_y)`.
        partner: `(pose, body)`.
        road: `(pose, shape)`.
        list_roads: `(model, state, row)`. It fills `sighted`, and returns how many it holds.
        no_road: The features of an empty slot.
    """

    ego: Stage
    partner: Stage
    road: Stage
    list_roads: Stage
    ego_features: tuple[Feature, ...]
    partner_features: tuple[Feature, ...]
    road_features: tuple[Feature, ...]
    no_road: tuple[float, ...]

    def parts(self, options: DriveOptions) -> list[Part]:
        """Drawn reward weights follow the car's own features, as in GPUDrive."""
        partners = options.partner_slots
        roads = options.road_slots
        return [
            Part("ego", self.ego_features, frame=FRAME),
            *parts_for_ranges(options.reward_ranges),
            Part("partners", self.partner_features, "slots", (partners,), FRAME, interleaved=True),
            Part("roads", self.road_features, "slots", (roads,), FRAME, interleaved=True),
        ]


@stage
def _list_partners(model: Model, state: State, row: int, scratch: int) -> int:
    """List the bodies in range in their own order, and not by distance. A ghost sees none."""
    world = model.world[row]
    listed = 0
    base = first_body(model, world)
    count = state.body_count[world]
    for first in range(0, 0 if state.respawned[row] else count, simd.width()):
        x, y, _ = circles_at(state, base + first)
        to_x = x - state.x[row]
        to_y = y - state.y[row]
        index = simd.indices(first)
        seen = to_x * to_x + to_y * to_y <= model.radius * model.radius
        seen &= (index < count) & (index != state.body[row])
        if model.occlusion:
            seen &= simd.load(state.hidden, (row, first)) == 0
        listed += simd.append_indices(state.nearest, (scratch, listed), first, seen)
    return listed


@functools.cache
def observer(sight: Sight, has_weights: bool) -> Stage:
    partners = PARTNERS + has_weights
    roads = PARTNERS + has_weights + 1
    encode_ego = sight.ego
    encode_partner = sight.partner
    encode_road = sight.road
    list_roads = sight.list_roads
    no_road = tuple(map(f32, sight.no_road))
    nobody = (f32(0),) * len(sight.partner_features)

    @stage
    def observe_ego(model: Model, state: State, row: int, handedness: simd.Vec) -> None:
        goal_x, goal_y = seen_goal(state, row, handedness)
        features = encode_ego(state, row, goal_x, goal_y)
        for index in range(len(features)):
            state.obs[row, model.part_start[EGO] + index] = features[index]

    @stage
    def observe_partners(model: Model, state: State, row: int, handedness: simd.Vec) -> None:
        scratch = scratch_slot(row)
        base = first_body(model, model.world[row])
        count = _list_partners(model, state, row, scratch)
        pose = pose_of(state, row)
        out = state.obs[row, columns_of(model, partners)]
        slots = model.partner_slots
        for block in range(0, slots, simd.width()):
            first = simd.slot_block(block, slots)
            simd.prefetch_block(out, state.obs.shape[1], first, len(nobody))
            filled = simd.indices(first) < count
            if first >= count:
                simd.write_interleaved(out, slots, first, filled, nobody, nobody)
                continue
            poses = simd.gather_records(state.poses, base, state.nearest, (scratch, first))
            bodies = simd.gather_records(state.bodies, base, state.nearest, (scratch, first))
            features = encode_partner(view(pose, handedness, poses), bodies)
            simd.write_interleaved(out, slots, first, filled, features, nobody)

    @stage
    def observe_roads(model: Model, state: State, row: int, handedness: simd.Vec) -> None:
        count = list_roads(model, state, row)
        pose = pose_of(state, row)
        out = state.obs[row, columns_of(model, roads)]
        slots = model.road_slots
        for block in range(0, slots, simd.width()):
            first = simd.slot_block(block, slots)
            simd.prefetch_block(out, state.obs.shape[1], first, len(no_road))
            filled = simd.indices(first) < count
            if first >= count:
                simd.write_interleaved(out, slots, first, filled, no_road, no_road)
                continue
            poses = simd.gather_records(model.piece_poses, 0, state.sighted, (row, first))
            shapes = simd.gather_records(model.piece_shapes, 0, state.sighted, (row, first))
            features = encode_road(view(pose, handedness, poses), shapes)
            simd.write_interleaved(out, slots, first, filled, features, no_road)

    @stage
    def observe_as_peer(model: Model, state: State, row: int) -> None:
        handedness = state.handedness[model.world[row]]
        observe_ego(model, state, row, handedness)
        observe_partners(model, state, row, handedness)
        observe_roads(model, state, row, handedness)

    return observe_as_peer
