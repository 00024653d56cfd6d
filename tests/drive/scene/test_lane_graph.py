import tracemalloc

import numpy as np
import pytest

from worldbatch.drive.scene.lane_graph import components, link_lanes, near_pairs
from worldbatch.drive.scene.roads import Road, RoadType
from worldbatch.drive.towns import generate_towns


def lane(*points, **fields):
    return Road("lane", points, **fields)


def test_named_successors_overrule_geometry_and_missing_ones_are_dropped():
    lanes = [
        lane((0, 0), (9, 0), id=7, successors=[5, 99, 3, 5, -1]),
        lane((9, 0), (20, 0)),
        lane((20, 0), (30, 0), id=3, successors=[]),
        lane((30, 0), (40, 0), id=5),
    ]
    assert link_lanes(lanes).tolist() == [[0, 2], [0, 3], [1, 2]]


@pytest.mark.parametrize(
    ("other", "linked"),
    [
        (lane((10.1, 0), (20, 4)), True),
        (lane((10, 0), (10, 0), (20, 0), z=[0, 0, 6]), True),
        (lane((10, 0)), True),
        (lane((11, 0), (20, 0)), False),
        (lane((10, 0), (10, 0), (10, 9)), False),
        (lane((10, 0), (0, 0)), False),
        (lane((10, 0), (20, 0), z=[6, 6]), False),
    ],
)
def test_an_end_leads_to_a_start_in_its_place_direction_and_height(other, linked):
    links = link_lanes([lane((0, 0), (10, 0), (10, 0), z=[0, 0, 0]), other])
    assert links.tolist() == ([[0, 1]] if linked else [])


def test_only_a_ring_leads_into_itself():
    angles = np.linspace(0, 2 * np.pi, 40)
    ring = Road("lane", 20 * np.column_stack([np.cos(angles), np.sin(angles)]))
    assert link_lanes([lane((0, 0), (0.1, 0)), ring]).tolist() == [[1, 1]]


def test_no_lanes_have_no_links():
    links = link_lanes([])
    assert (links.shape, links.dtype) == ((0, 2), np.intp)


def test_geometry_recovers_the_links_of_towns():
    for town in generate_towns(4, seed=1):
        lanes = [road for road in town.roads if road.type == RoadType.LANE]
        bare = [Road("lane", each.points) for each in lanes]
        np.testing.assert_array_equal(link_lanes(bare), link_lanes(lanes))


def test_memory_grows_with_the_lanes_and_not_with_their_pairs():
    lanes = [lane((0, 5 * index), (0, 5 * index + 5)) for index in range(5000)]
    tracemalloc.start()
    links = link_lanes(lanes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(links) == 4999
    assert peak < 1000 * len(lanes)


@pytest.mark.parametrize("centre", [0, -9e7 + 9e7j])
def test_near_pairs_are_those_of_a_full_search(centre):
    these, those = centre + np.random.default_rng(0).uniform(-9, 9, (2, 200, 2)) @ [1, 1j]
    expected = np.argwhere(np.abs(these[:, None] - those) <= 1.3)
    assert sorted(np.column_stack(near_pairs(these, those, 1.3)).tolist()) == expected.tolist()


def test_a_shuffled_chain_is_one_component():
    chain = 1 + np.random.default_rng(0).permutation(99)
    assert components(101, chain[1:], chain[:-1]).tolist() == [0, *[1] * 99, 100]
