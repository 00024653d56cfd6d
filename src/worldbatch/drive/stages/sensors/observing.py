"""The one observer of the default rules and the presets: the ego car, its partners, the roads.

Slot counts are run-time values. Compiling them in would gain little, and cost a compile for each.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.core import random
from worldbatch.core.episodes import columns_of
from worldbatch.core.layout import Feature, Part
from worldbatch.drive.geometry import (
    Box,
    Local,
    Pose,
    Segment,
    SegmentAttrs,
    ground_z_at,
    rotate_into,
)
from worldbatch.drive.stages.boxes import box_of, first_box, pose_of
from worldbatch.drive.stages.roads import cell_at, is_on_visible_level
from worldbatch.drive.stages.sensors.culling import list_nearest_partners, view_pose, view_segment
from worldbatch.drive.tables import NOISE_OFFSETS, Model, State
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Stage, stage

FRAME = "the car's own: x ahead, y to the left"


class Ego(NamedTuple):
    """The observing car, in the scene's frame."""

    pose: Pose
    box: Box
    speed: Vec
    mirror_sign: Vec


class SlotCounts(NamedTuple):
    partners: int
    lanes: int
    edges: int
    roads: int


@dataclass(frozen=True, kw_only=True)
class Encoding(ABC):
    """What an observation holds of the ego car, its partners and the roads.

    Attributes:
        ego: A stage `(model, state, row, goal_x, goal_y)` that returns a tuple of features.
        partner: Likewise, `(ego, pose, box)`. The pose is in the ego frame; see `view_box`.
        list_partners: A stage like `list_nearest_partners`, which chooses the partners.
        lookahead: Seconds of travel ahead of the car from which partners' distance is measured.
        interleaved: Whether slots are laid out `[slots, features]`, and not `[features, slots]`.
    """

    ego: Stage
    partner: Stage
    road: Stage
    ego_features: tuple[Feature, ...]
    partner_features: tuple[Feature, ...]
    road_features: tuple[Feature, ...]
    list_partners: Stage = list_nearest_partners
    lookahead: float = 0.0
    interleaved: bool = False

    @abstractmethod
    def parts(self, slots: SlotCounts, weights: Sequence[Part]) -> list[Part]:
        """Return "ego" first, and last "partners" and the roads. `weights` may go in between."""

    @abstractmethod
    def road_observer(self, first_part: int, layers: bool) -> Stage:
        """Return the stage `(model, state, row, mirror_sign)` that writes the roads' parts."""


@stage
def view_box(ego: Ego, box: Box) -> Box:
    """Return a box with its velocity in the ego frame."""
    ahead, left = rotate_into(ego.pose, box.velocity_x, box.velocity_y)
    return Box(box.half_length, box.half_width, ahead, left * ego.mirror_sign)


@stage
def seen_goal(state: State, row: int, mirror_sign: Vec) -> Local:
    to_x = state.goal_x[row] - state.x[row]
    to_y = state.goal_y[row] - state.y[row]
    x, y = rotate_into(pose_of(state, row), to_x, to_y)
    return Local(x, y * mirror_sign)


@functools.cache
def observer(encoding: Encoding, partners_part: int, occlusion: bool, layers: bool) -> Stage:
    """Return the stage that writes a row's observation. `layers` says if any scene has them."""
    encode_ego = encoding.ego
    encode_partner = encoding.partner
    choose_partners = encoding.list_partners
    observe_roads = encoding.road_observer(partners_part + 1, layers)
    lookahead = f32(encoding.lookahead)
    interleaved = encoding.interleaved
    feature_count = len(encoding.partner_features)
    nobody = (f32(0),) * feature_count

    @stage
    def observe_ego(model: Model, state: State, row: int, mirror_sign: Vec) -> None:
        goal_x, goal_y = seen_goal(state, row, mirror_sign)
        features = encode_ego(model, state, row, goal_x, goal_y)
        out = state.obs[row, columns_of(model, 0)]
        for index in range(len(features)):
            out[index] = features[index]

    @stage
    def observe_partners(model: Model, state: State, row: int, mirror_sign: Vec) -> None:
        ego = Ego(pose_of(state, row), box_of(state, row), state.speed[row], mirror_sign)
        scratch = scratch_slot(row)
        base = first_box(model, model.world[row])
        ahead = ego.speed * lookahead
        count = choose_partners(model, state, row, scratch, ahead, occlusion, layers)
        out = state.obs[row, columns_of(model, partners_part)]
        slots = model.partner_slots
        for block in range(0, slots, simd.width()):
            first = simd.slot_block(block, slots)
            simd.prefetch_block(out, state.obs.shape[1], first, feature_count)
            filled = simd.indices(first) < count
            if first >= count:
                if interleaved:
                    simd.write_interleaved(out, slots, first, filled, nobody, nobody)
                else:
                    simd.clear_slots(out, slots, first, feature_count)
                continue
            poses = Pose(*simd.gather_records(state.poses, base, state.nearest, (scratch, first)))
            boxes = Box(*simd.gather_records(state.boxes, base, state.nearest, (scratch, first)))
            features = encode_partner(ego, view_pose(ego.pose, mirror_sign, poses), boxes)
            if interleaved:
                simd.write_interleaved(out, slots, first, filled, features, nobody)
            else:
                simd.write_slots(out, slots, first, filled, features)

    @stage
    def observe(model: Model, state: State, row: int) -> None:
        mirror_sign = state.mirror_sign[model.world[row]]
        observe_ego(model, state, row, mirror_sign)
        observe_partners(model, state, row, mirror_sign)
        observe_roads(model, state, row, mirror_sign)

    return observe


@dataclass(frozen=True, kw_only=True)
class GridEncoding(Encoding):
    """Observes the lanes and the edges that the road grid lists for the car's cell.

    Attributes:
        road: A stage `(segment, is_edge, speed, goal)`, all in the ego frame. It returns the
            segment's squared distance and its features.
    """

    def parts(self, slots: SlotCounts, weights: Sequence[Part]) -> list[Part]:
        return [
            Part("ego", self.ego_features, frame=FRAME),
            Part("partners", self.partner_features, "slots", (slots.partners,), FRAME),
            Part("lanes", self.road_features, "slots", (slots.lanes,), FRAME),
            Part("edges", self.road_features, "slots", (slots.edges,), FRAME),
        ]

    def road_observer(self, first_part: int, layers: bool) -> Stage:
        encode_road = self.road
        feature_count = len(self.road_features)
        lanes_part = first_part
        edges_part = first_part + 1

        @stage
        def observe_roads(model: Model, state: State, row: int, mirror_sign: Vec) -> None:
            world = model.world[row]
            pose = pose_of(state, row)
            scene = state.scene[world]
            squared_radius = model.radius * model.radius
            cell = cell_at(model, scene, pose.x, pose.y)
            base = max(model.first_segment[scene], 0)
            start = cell.start
            is_layered = layers and model.is_layered[scene]
            speed = state.speed[row]
            goal = seen_goal(state, row, mirror_sign)
            for is_edge in False, True:
                out = state.obs[row, columns_of(model, edges_part if is_edge else lanes_part)]
                slots = model.edge_slots if is_edge else model.lane_slots
                count = cell.edge_count if is_edge else cell.lane_count
                dropout = model.edge_dropout if is_edge else model.lane_dropout
                noise = 0
                if dropout > 0:
                    key = 2 * (row - model.first_row[world]) + is_edge
                    noise = int(random.peek(state, world, key) * f32(NOISE_OFFSETS))
                for block in range(0, slots, simd.width()):
                    first = simd.slot_block(block, slots)
                    simd.prefetch_block(out, state.obs.shape[1], first, feature_count)
                    if first >= count:
                        simd.clear_slots(out, slots, first, feature_count)
                        continue
                    at = start + first
                    segments = Segment(
                        *simd.gather_records(model.segments, base, model.cell_lists, at)
                    )
                    segments = view_segment(pose, mirror_sign, segments)
                    distance, features = encode_road(segments, is_edge, speed, goal)
                    filled = (simd.indices(first) < count) & (distance <= squared_radius)
                    filled &= simd.load(model.noise, noise + first) >= dropout
                    if is_layered:
                        attrs = SegmentAttrs(
                            *simd.gather_records(model.segment_attrs, base, model.cell_lists, at)
                        )
                        rise = ground_z_at(f32(0), f32(0), segments, attrs) - state.ground_z[row]
                        filled &= is_on_visible_level(rise, distance)
                    simd.write_slots(out, slots, first, filled, features)
                start += count

        return observe_roads


@functools.cache
def part_observer(fill: Stage, part: int) -> Stage:
    """Return a stage in which `fill(model, state, row, out)` writes one part of a row."""

    def observe_part(model: Model, state: State, row: int) -> None:
        fill(model, state, row, state.obs[row, columns_of(model, part)])

    observe_part.__name__ = fill.__name__
    return stage(observe_part)


@functools.cache
def items_observer(fill: Stage, part: int) -> Stage:
    """The same for `fill(model, state, row, out, begin, end)`, which writes a range of items."""

    def observe_items(model: Model, state: State, row: int, begin: int, end: int) -> None:
        fill(model, state, row, state.obs[row, columns_of(model, part)], begin, end)

    observe_items.__name__ = fill.__name__
    return stage(observe_items)
