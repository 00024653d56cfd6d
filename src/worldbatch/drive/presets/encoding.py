"""How a peer lays out its observation: slot after slot, with partners in its own order."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy import float32 as f32

from worldbatch.core.episodes import columns_of
from worldbatch.core.layout import Part
from worldbatch.drive.geometry import Pose
from worldbatch.drive.presets.tables import Model, RoadShape, State
from worldbatch.drive.stages.boxes import first_box, load_circles, pose_of
from worldbatch.drive.stages.sensors.culling import view_pose
from worldbatch.drive.stages.sensors.observing import FRAME, Encoding, SlotCounts
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Stage, stage


@stage
def _list_partners_in_order(
    model: Model, state: State, row: int, scratch: int, ahead: Vec, occlusion: bool, layers: bool
) -> int:
    """List the boxes in range in their own order, and not by distance. A ghost sees none."""
    if state.respawned[row]:
        return 0
    world = model.world[row]
    listed = 0
    base = first_box(model, world)
    count = state.box_count[world]
    for first in range(0, count, simd.width()):
        x, y, _ = load_circles(state, base + first)
        to_x = x - state.x[row]
        to_y = y - state.y[row]
        index = simd.indices(first)
        seen = to_x * to_x + to_y * to_y <= model.radius * model.radius
        seen &= (index < count) & (index != state.box_index[row])
        if occlusion:
            seen &= simd.load(state.hidden, (row, first)) == 0
        listed += simd.append_indices(state.nearest, (scratch, listed), first, seen)
    return listed


@dataclass(frozen=True, kw_only=True)
class PresetEncoding(Encoding):
    """Observes the segments of a preset's own map, all kinds in one part.

    Attributes:
        road: A stage `(pose, shape)` that returns a tuple of features, given a pose in the ego
            frame.
        list_roads: A stage `(model, state, row)` that fills `observed`, and returns the count.
        no_road: The features of an empty slot.
    """

    list_roads: Stage
    no_road: tuple[float, ...]
    list_partners: Stage = _list_partners_in_order
    interleaved: bool = True

    def parts(self, slots: SlotCounts, weights: Sequence[Part]) -> list[Part]:
        """Drawn reward weights follow the car's own features, as in GPUDrive."""
        partners = (slots.partners,)
        return [
            Part("ego", self.ego_features, frame=FRAME),
            *weights,
            Part("partners", self.partner_features, "slots", partners, FRAME, interleaved=True),
            Part("roads", self.road_features, "slots", (slots.roads,), FRAME, interleaved=True),
        ]

    def road_observer(self, first_part: int, layers: bool) -> Stage:
        encode_road = self.road
        list_roads = self.list_roads
        no_road = tuple(map(f32, self.no_road))

        @stage
        def observe_roads(model: Model, state: State, row: int, mirror_sign: Vec) -> None:
            count = list_roads(model, state, row)
            pose = pose_of(state, row)
            out = state.obs[row, columns_of(model, first_part)]
            slots = model.road_slots
            for block in range(0, slots, simd.width()):
                first = simd.slot_block(block, slots)
                simd.prefetch_block(out, state.obs.shape[1], first, len(no_road))
                filled = simd.indices(first) < count
                if first >= count:
                    simd.write_interleaved(out, slots, first, filled, no_road, no_road)
                    continue
                poses = Pose(*simd.gather_records(model.map_poses, 0, state.observed, (row, first)))
                shapes = RoadShape(
                    *simd.gather_records(model.map_shapes, 0, state.observed, (row, first))
                )
                features = encode_road(view_pose(pose, mirror_sign, poses), shapes)
                simd.write_interleaved(out, slots, first, filled, features, no_road)

        return observe_roads
