import numpy as np
import pytest

from tests.drive import reference
from tests.drive.scenes import started, straight
from tests.drive.sensor_reference import MARGIN, mixed_clutter, to_boxes, to_segments, views
from worldbatch.drive import Road, RoadType


def scan(scene, **options):
    env = started(scene, **options)
    rays = env.layout.split(env.reset()[0][0])["lidar"][:, 0]
    return {
        feature.name: line for feature, line in zip(env.layout["lidar"].features, rays, strict=True)
    }


@pytest.mark.parametrize(
    ("rays", "field", "reach"),
    [(64, 2 * np.pi, 50), (37, 2.0, 200), (5, 2 * np.pi, 20), (200, 6, 9)],
)
def test_every_ray_agrees_with_testing_every_box_and_edge(rays, field, reach):
    scene, hits = mixed_clutter(rays, roads=300), np.zeros(2)
    env = started(scene, lidar_rays=rays, lidar_field=field, lidar_range=reach)
    directions = np.exp(1j * field * (np.arange(rays) - rays // 2) / rays)
    for parts, agents, index in views(env):
        distance, edge, body_distance, *kinds, closing = parts["lidar"][:, 0]
        ends = [
            reference.seen_from(agents, index, p) for p in reference.segments(scene, RoadType.EDGE)
        ]
        boxes = np.array([to_boxes(directions, agents, index, g) for g in (MARGIN, -MARGIN)])
        edges = np.array([to_segments(directions, *ends, g) for g in (MARGIN, -MARGIN)])
        to_box, to_edge = (each.min(axis=2).clip(max=reach) for each in (boxes, edges))
        for seen, (low, high) in (body_distance, to_box), (distance, np.minimum(to_box, to_edge)):
            assert (seen * reach >= low - MARGIN).all()
            assert (seen * reach <= high + MARGIN).all()
        np.testing.assert_array_equal(edge, distance < body_distance)
        first, other = boxes.argmin(axis=2)
        sure = (first == other) & (to_box[0] > 0) & (to_box[1] < reach)
        np.testing.assert_array_equal(
            np.transpose(kinds)[sure], agents.type[first[sure], None] == (1, 2, 3)
        )
        velocity = agents.speed * np.exp(1j * (agents.heading - agents.heading[index]))
        expected = ((velocity[index] - velocity[first]) / directions).real
        np.testing.assert_allclose(10 * closing[sure], expected[sure], atol=1e-3)
        assert not parts["lidar"][3:, 0, body_distance == 1].any()
        hits += sure.sum(), edge.sum()
    assert hits.min() > 5


def test_every_column_matches_a_scene_worked_by_hand():
    others = (12, 0, 0, 4), (0, 10, -np.pi / 2, 1), (0, -6, 0, 3)
    types = ["vehicle", "vehicle", "pedestrian", "cyclist"]
    roads = [Road("edge", [(-90, 4), (90, 4)]), Road("line", [(-90, -2), (90, -2)])]
    seen = scan(
        straight((0, 0, 0, 10), *others, roads=roads, type=types), lidar_rays=4, lidar_range=20
    )
    expected = {  # behind, right, ahead and left
        "distance": [1, 5 / 20, 10 / 20, 4 / 20],
        "edge": [0, 0, 0, 1],
        "body_distance": [1, 5 / 20, 10 / 20, 8 / 20],
        "vehicle": [0, 0, 1, 0],
        "pedestrian": [0, 0, 0, 1],
        "cyclist": [0, 1, 0, 0],
        "closing_speed": [0, 0, 0.6, 0.1],
    }
    assert seen == {name: pytest.approx(values, abs=1e-5) for name, values in expected.items()}


def test_no_ray_slips_through_the_joints_of_an_edge():
    ring = 30 * np.exp(2j * np.pi * np.arange(17) / 16)
    roads = [Road("edge", np.column_stack([ring.real, ring.imag]))]
    seen = scan(straight((0, 0, 0, 5), roads=roads), lidar_rays=16)
    assert seen["distance"] == pytest.approx(np.full(16, 0.6), abs=1e-4)


def test_a_ray_along_an_edge_gives_no_false_hit():
    spokes = np.exp(2j * np.pi * np.arange(64) / 64)[:, None] * (20, 45)
    roads = [Road("edge", np.column_stack([spoke.real, spoke.imag])) for spoke in spokes]
    assert scan(straight((0, 0, 0, 5), roads=roads), lidar_rays=64)["distance"].min() > 0.399


def test_rays_that_start_inside_a_box_meet_it_at_once():
    scene = straight(
        (0, 0, 0, 10), (2, 0, 0, 0), (9, 0, 0, 0), length=[0.2, 3, 4], width=[0.2, 2, 2]
    )
    env = started(scene, lidar_rays=8)
    rays = env.layout.split(env.step([(3, 6)])[0][0])["lidar"][:, 0]
    assert rays[0] == pytest.approx(np.zeros(8), abs=1e-6)
    assert rays[3].all()


def test_added_cars_are_vehicles():
    roads = [Road("lane", [(20, -30), (20, 30)])]
    scene = straight((0, 0, 0, 1), roads=roads, type="pedestrian")
    seen = scan(scene, lidar_rays=256, controlled="all", added_cars=2)
    assert seen["vehicle"].any()
    np.testing.assert_array_equal(seen["vehicle"], seen["body_distance"] < 1)
