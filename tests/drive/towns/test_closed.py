"""Closed towns have every kind of road that is promised, and no way out."""

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import worldbatch as wb
from tests.drive.maps import edge_contacts, of_type, stop_lines
from worldbatch.drive import RoadType, generate_closed_towns
from worldbatch.drive.scene.signals import SignalKind
from worldbatch.drive.towns import generate_closed_town


@pytest.fixture(scope="module")
def towns():
    return generate_closed_towns(10)


def lanes_of(town):
    return of_type(town, RoadType.LANE)


def headings(lane):
    return np.unwrap(np.angle(np.diff(lane.points @ (1, 1j))))


def strong_components(pairs, count):
    graph = coo_array((np.ones(len(pairs)), np.transpose(pairs)), shape=(count, count))
    return connected_components(graph, connection="strong")[1]


def test_a_town_depends_on_its_seed_and_index_alone(towns):
    assert generate_closed_town(0, 2).digest() == towns[2].digest()
    assert generate_closed_town(1, 2).digest() != towns[2].digest()
    assert len({town.key() for town in towns}) == len(towns)
    with pytest.raises(wb.InputError, match="count"):
        generate_closed_towns(-1)


def test_every_lane_leads_smoothly_into_another(towns):
    for lanes in map(lanes_of, towns):
        for lane in lanes:
            assert lane.successors
            for onward in (lanes[id] for id in lane.successors):
                assert onward.points[0] == pytest.approx(lane.points[-1], abs=1e-6)
                assert onward.z[0] == pytest.approx(lane.z[-1])
                assert np.cos(headings(onward)[0] - headings(lane)[-1]) > np.cos(0.3)


def test_every_lane_can_be_reached_from_every_other(towns):
    for lanes in map(lanes_of, towns):
        pairs = [(lane.id, id) for lane in lanes for id in lane.successors + lane.neighbours]
        assert len(set(strong_components(pairs, len(lanes)))) == 1


def test_a_large_car_on_any_lane_touches_no_edge(towns):
    for town in towns:
        assert not len(edge_contacts(town, 5.8, 2.3))


def test_no_bend_is_tighter_than_4_metres_and_no_ramp_steeper_than_a_tenth_and_a_half(towns):
    for lane in (lane for town in towns for lane in lanes_of(town)):
        steps = np.hypot(*np.diff(lane.points, axis=0).T)
        assert (np.abs(np.diff(headings(lane))) / steps[1:]).max() < 1 / 4
        assert (np.abs(np.diff(lane.z)) / steps).max() < 0.15


def test_a_dropped_lane_ends_on_its_neighbour(towns):
    drops = [
        (lane, lanes) for lanes in map(lanes_of, towns) for lane in lanes if not lane.width[-1]
    ]
    assert len(drops) > len(towns)
    for lane, lanes in drops:
        (neighbour,) = (lanes[id] for id in lane.left)
        assert (neighbour.right, neighbour.successors) == ((lane.id,), lane.successors)


def has_roundabout(town):
    """Tell whether a car can circle within one junction."""
    lanes = lanes_of(town)
    pairs = [(lane.id, id) for lane in lanes if lane.junction >= 0 for id in lane.successors]
    return np.bincount(strong_components(pairs, len(lanes))).max() > 1


def test_towns_have_roundabouts_ramps_lights_and_signs(towns):
    ramps = [sum(np.ptp(lane.z) > 5 for lane in lanes_of(town)) for town in towns]
    assert set(ramps) == {0, 8}
    assert sum(map(has_roundabout, towns)) >= 3
    assert all(of_type(town, RoadType.YIELD_SIGN) for town in filter(has_roundabout, towns))
    kinds = np.concatenate([stop_lines(town).kinds for town in towns])
    assert {SignalKind.CYCLED_LIGHT, SignalKind.STOP_SIGN} <= set(kinds)


def test_crossing_streams_never_share_a_phase(towns):
    for lines in map(stop_lines, towns):
        lit = np.flatnonzero(lines.kinds == SignalKind.CYCLED_LIGHT)
        for line in lit:
            same = (lines.junctions == lines.junctions[line]) & (lines.phases == lines.phases[line])
            assert np.abs(np.sin(lines.headings[same] - lines.headings[line])).max() < 0.3
