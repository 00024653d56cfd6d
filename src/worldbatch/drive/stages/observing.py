"""Chooses what each car observes. An encoding then turns it into features."""

import functools
from dataclasses import dataclass

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.episodes import columns_of
from worldbatch.core.layout import Feature, Part
from worldbatch.drive.geometry import level_at, turn_into
from worldbatch.drive.stages.bodies import body_of, first_body, pose_of
from worldbatch.drive.stages.ground import is_in_sight, list_at
from worldbatch.drive.stages.partners import list_partners
from worldbatch.drive.stages.surroundings import view
from worldbatch.drive.tables import (
    EDGE_COUNT,
    EDGES,
    EGO,
    LANE_COUNT,
    LANES,
    LIST_HEADER,
    NOISE_OFFSETS,
    PARTNERS,
    Model,
    State,
)
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Stage, stage

FRAME = "the car's own: x ahead, y to the left"


@dataclass(frozen=True)
class Encoding:
    """Stages that return tuples of features, from records in the car's frame.

    Attributes:
        ego: `(model, state, row, goal_x, goal_y)`.
        partner: `(own body, speed, pose, body)`.
        road: `(segment, is_edge, speed, goal)`. It returns the squared distance and the features.
        lookahead: Partners are the nearest to where the car will be in this many seconds.
    """

    ego: Stage
    partner: Stage
    road: Stage
    ego_features: tuple[Feature, ...]
    partner_features: tuple[Feature, ...]
    road_features: tuple[Feature, ...]
    lookahead: float

    def parts(self, partner_slots: int, lane_slots: int, edge_slots: int) -> tuple[Part, ...]:
        return (
            Part("ego", self.ego_features, frame=FRAME),
            Part("partners", self.partner_features, "slots", (partner_slots,), FRAME),
            Part("lanes", self.road_features, "slots", (lane_slots,), FRAME),
            Part("edges", self.road_features, "slots", (edge_slots,), FRAME),
        )


@stage
def seen_goal(state: State, row: int, handedness: Vec) -> tuple[Vec, Vec]:
    to_x = state.goal_x[row] - state.x[row]
    to_y = state.goal_y[row] - state.y[row]
    x, y = turn_into(pose_of(state, row), to_x, to_y)
    return x, y * handedness


@functools.cache
def observer(encoding: Encoding, occlusion: bool, layers: bool) -> Stage:
    """Return the stage that writes a row's observation. `layers` says if any scene has them."""
    encode_ego = encoding.ego
    encode_partner = encoding.partner
    encode_road = encoding.road
    partner_features = len(encoding.partner_features)
    road_features = len(encoding.road_features)
    lookahead = f32(encoding.lookahead)

    @stage
    def observe_ego(model: Model, state: State, row: int, handedness: Vec) -> None:
        goal_x, goal_y = seen_goal(state, row, handedness)
        features = encode_ego(model, state, row, goal_x, goal_y)
        out = state.obs[row, columns_of(model, EGO)]
        for index in range(len(features)):
            out[index] = features[index]

    @stage
    def observe_partners(model: Model, state: State, row: int, handedness: Vec) -> None:
        world = model.world[row]
        speed = state.speed[row]
        pose = pose_of(state, row)
        own = body_of(state, row)
        scratch = scratch_slot(row)
        base = first_body(model, world)
        count = list_partners(model, state, row, scratch, speed * lookahead, occlusion, layers)
        out = state.obs[row, columns_of(model, PARTNERS)]
        slots = model.partner_slots
        for block in range(0, slots, simd.width()):
            first = simd.slot_block(block, slots)
            simd.prefetch_block(out, state.obs.shape[1], first, partner_features)
            if first >= count:
                simd.clear_slots(out, slots, first, partner_features)
                continue
            poses = simd.gather_records(state.poses, base, state.nearest, (scratch, first))
            bodies = simd.gather_records(state.bodies, base, state.nearest, (scratch, first))
            velocity_x, velocity_y = turn_into(pose, bodies[2], bodies[3])
            bodies = bodies[0], bodies[1], velocity_x, velocity_y * handedness
            features = encode_partner(own, speed, view(pose, handedness, poses), bodies)
            simd.write_slots(out, slots, first, simd.indices(first) < count, features)

    @stage
    def observe_roads(model: Model, state: State, row: int, handedness: Vec) -> None:
        world = model.world[row]
        pose = pose_of(state, row)
        scene = state.scene[world]
        squared_radius = model.radius * model.radius
        cell = list_at(model, scene, pose[0], pose[1])
        base = max(model.first_segment[scene], 0)
        start = cell + LIST_HEADER
        is_layered = layers and model.is_layered[scene]
        speed = state.speed[row]
        goal = seen_goal(state, row, handedness)
        for is_edge in False, True:
            out = state.obs[row, columns_of(model, EDGES if is_edge else LANES)]
            slots = model.edge_slots if is_edge else model.lane_slots
            count = int(model.listed[cell + (EDGE_COUNT if is_edge else LANE_COUNT)])
            dropout = model.edge_dropout if is_edge else model.lane_dropout
            noise = 0
            if dropout > 0:
                key = 2 * (row - model.first_row[world]) + is_edge
                noise = int(random.peek(state, world, key) * f32(NOISE_OFFSETS))
            for block in range(0, slots, simd.width()):
                first = simd.slot_block(block, slots)
                simd.prefetch_block(out, state.obs.shape[1], first, road_features)
                if first >= count:
                    simd.clear_slots(out, slots, first, road_features)
                    continue
                segments = simd.gather_records(model.segments, base, model.listed, start + first)
                segments = view(pose, handedness, segments)
                distance, features = encode_road(segments, is_edge, speed, goal)
                filled = (simd.indices(first) < count) & (distance <= squared_radius)
                filled &= simd.load(model.noise, noise + first) >= dropout
                if is_layered:
                    traits = simd.gather_records(model.traits, base, model.listed, start + first)
                    rise = level_at(f32(0), f32(0), segments, traits) - state.level[row]
                    filled &= is_in_sight(rise, distance)
                simd.write_slots(out, slots, first, filled, features)
            start += count

    @stage
    def observe(model: Model, state: State, row: int) -> None:
        handedness = state.handedness[model.world[row]]
        observe_ego(model, state, row, handedness)
        observe_partners(model, state, row, handedness)
        observe_roads(model, state, row, handedness)

    return observe


@functools.cache
def part_observer(fill: Stage, part: int) -> Stage:
    """Return a stage in which `fill(model, state, row, out)` writes one part of a row."""

    def observe_part(model: Model, state: State, row: int) -> None:
        fill(model, state, row, state.obs[row, columns_of(model, part)])

    observe_part.__name__ = fill.__name__
    return stage(observe_part)
