import socket

import numpy as np
import pytest

import worldbatch as wb
from worldbatch.drive.scene import TIME_STEP, ObjectType
from worldbatch.drive.scene.lane_graph import link_lanes
from worldbatch.drive.scene.roads import LightState, RoadType
from worldbatch.drive.scene.signals import LightColour, SignalKind, find_signals
from worldbatch.drive.towns import generate_town, generate_towns
from worldbatch.util.errors import InputError


@pytest.fixture(scope="module")
def towns():
    return generate_towns(24, seed=3)


def as_complex(points):
    return points[..., 0] + 1j * points[..., 1]


def polylines(town, kind):
    return [as_complex(road.points) for road in town.roads if road.type == kind]


def segments(town, kind):
    lines = polylines(town, kind)
    starts = np.concatenate([line[:-1] for line in lines])
    return starts, np.concatenate([line[1:] for line in lines])


def side(start, end, point):
    """Positive where the point is to the left of the segment."""
    return ((point - start) * np.conj(end - start)).imag


def cross(a, b, c, d):
    """Whether segment ab properly crosses segment cd."""
    return (side(a, b, c) * side(a, b, d) < -1e-12) & (side(c, d, a) * side(c, d, b) < -1e-12)


def corners(town):
    """[objects, steps, 4], anticlockwise."""
    unit = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]) / 2
    local = unit.real * town.length[:, None] + 1j * unit.imag * town.width[:, None]
    turned = local[:, None] * np.exp(1j * town.heading)[..., None]
    return as_complex(town.position)[..., None] + turned


def movers(town):
    trip = np.abs(as_complex(town.goal - town.position[:, 0]))
    return town.valid[:, 0] & (town.type == ObjectType.VEHICLE) & (trip > 2)


def test_a_seed_and_an_index_fix_a_town(towns):
    again = generate_town(3, 5)
    np.testing.assert_array_equal(again.position, towns[5].position)
    np.testing.assert_array_equal(again.roads[-1].points, towns[5].roads[-1].points)
    starts = {tuple(town.position[0, 0]) for town in (*towns, generate_town(4, 5))}
    assert len(starts) == len(towns) + 1


def test_towns_are_busy(towns):
    for town in towns:
        assert town.valid.shape[1] == 91
        assert 6 <= movers(town).sum() <= 34
        assert town.valid[town.sdc, 0]
    assert np.median([(~movers(town)).sum() for town in towns]) >= 20


def test_no_two_objects_touch(towns):
    def apart(boxes, others):
        """Whether all of the other box lies outside one side of the first."""
        starts, ends = boxes[:, :, None], np.roll(boxes, -1, axis=1)[:, :, None]
        return (side(starts, ends, others[:, None]) < 0).all(axis=2).any(axis=1)

    for town in towns:
        centres, boxes = as_complex(town.position), corners(town)
        near = (np.abs(centres[:, None] - centres) < 15) & town.valid[:, None] & town.valid
        first, second, step = np.nonzero(near & np.tri(len(near), k=-1, dtype=bool)[..., None])
        one, other = boxes[first, step], boxes[second, step]
        assert (apart(one, other) | apart(other, one)).all(), town.name


def test_no_vehicle_touches_an_edge(towns):
    for town in towns:
        starts, ends = segments(town, RoadType.EDGE)
        middles, reach = (starts + ends) / 2, np.abs(ends - starts) / 2
        boxes = corners(town)
        for index in np.flatnonzero(town.type == ObjectType.VEHICLE):
            track = np.unique(boxes[index, town.valid[index]], axis=0)
            distance = np.abs(track.mean(axis=1)[:, None] - middles)
            step, edge = np.nonzero(distance < reach + town.length[index])
            sides = track[step], np.roll(track[step], 1, axis=1)
            assert not cross(*sides, starts[edge, None], ends[edge, None]).any(), town.name


def test_edges_cross_neither_lanes_nor_each_other(towns):
    for town in towns:
        starts, ends = segments(town, RoadType.EDGE)
        for kind in (RoadType.EDGE, RoadType.LANE):
            first, last = segments(town, kind)
            overlap = np.ones((len(first), len(starts)), dtype=bool)
            for axis in (np.real, np.imag):
                low, high = np.sort(axis([first, last]), axis=0)[..., None]
                edge_low, edge_high = np.sort(axis([starts, ends]), axis=0)
                overlap &= (low <= edge_high) & (high >= edge_low)
            other, edge = np.nonzero(overlap)
            assert not cross(first[other], last[other], starts[edge], ends[edge]).any(), town.name


def test_the_road_lies_to_the_left_of_its_edges(towns):
    for town in towns:
        starts, ends = segments(town, RoadType.EDGE)
        cars = as_complex(town.position[movers(town), 0])[:, None]
        along = np.clip(((cars - starts) / (ends - starts)).real, 0, 1)
        nearest = np.abs(starts + along * (ends - starts) - cars).argmin(axis=1)
        assert (side(starts[nearest], ends[nearest], cars[:, 0]) > 0).all(), town.name


def test_lanes_join_exactly_or_not_at_all(towns):
    for town in towns:
        lanes = polylines(town, RoadType.LANE)
        gaps = np.abs([[lane[-1]] for lane in lanes] - np.array([lane[0] for lane in lanes]))
        assert not ((gaps > 0) & (gaps < 1)).any(), town.name
        assert (gaps == 0).any(axis=1).mean() > 0.5, town.name


def test_logs_are_drivable(towns):
    for town in towns:
        joined = town.valid[:, 1:] & town.valid[:, :-1] & (town.type == ObjectType.VEHICLE)[:, None]
        nose, velocity = np.exp(1j * town.heading), as_complex(town.velocity)
        assert np.abs((velocity / nose).imag).max() < 1e-9
        assert np.abs(velocity).max() <= 30 + 1e-9

        mean_velocity = (velocity[:, 1:] + velocity[:, :-1]) / 2
        moved = np.diff(as_complex(town.position)) / TIME_STEP
        assert np.abs(moved - mean_velocity)[joined].max() < 0.3
        acceleration = (np.diff(velocity) / TIME_STEP / nose[:, 1:])[joined]
        assert np.abs(acceleration.real).max() < 3.2
        assert np.abs(acceleration.imag).max() < 4.0


def test_towns_hold_every_kind_of_road_object_and_trip(towns):
    def gather(measure):
        return np.concatenate([measure(town)[movers(town)] for town in towns])

    kinds = set(RoadType) - {RoadType.YIELD_SIGN}  # which only closed towns have
    assert {road.type for town in towns for road in town.roads} == kinds
    assert {kind for town in towns for kind in town.type} == {1, 2, 3}
    assert any((~town.valid[:, 0]).any() for town in towns)
    assert gather(lambda town: town.length).max() > 9

    speed = gather(lambda town: np.abs(as_complex(town.velocity[:, 0])))
    assert 0.1 < (speed < 0.5).mean() < 0.4
    assert speed.max() > 20
    trip = gather(
        lambda it: as_complex(it.goal - it.position[:, 0]) / np.exp(1j * it.heading[:, 0])
    )
    assert np.abs(trip).min() < 6 < 150 < np.abs(trip).max()
    assert 0.15 < (np.abs(np.angle(trip, deg=True)) > 20).mean() < 0.5
    assert (trip.real < 0).any()


@pytest.mark.parametrize("options", [{"count": -1}, {"count": 2.0}, {"seed": "a"}])
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        generate_towns(**{"count": 1, **options})


def lanes_of(town):
    return [road for road in town.roads if road.type == RoadType.LANE]


def lanes_by_id(town):
    return {lane.id: as_complex(lane.points) for lane in lanes_of(town)}


def noses_at_lights(town):
    """Yield each light, and [vehicles, steps]: metres past its line, or NaN off its lane."""
    lanes = [as_complex(lane.points) for lane in lanes_of(town)]
    driven = town.type != ObjectType.PEDESTRIAN
    facing = np.exp(1j * town.heading[driven])
    noses = as_complex(town.position[driven]) + town.length[driven, None] / 2 * facing
    for light in {tuple(light.point): light for light in town.lights}.values():
        point = as_complex(light.point)
        (before,) = (lane[-2] for lane in lanes if lane[-1] == point)
        ahead = (point - before) / abs(point - before)
        local = (noses - point) / ahead
        on_lane = town.valid[driven] & (np.abs(local.imag) < 2.2) & ((facing / ahead).real > 0)
        yield light, np.where(on_lane, local.real, np.nan)


def test_successors_are_the_lanes_that_start_at_the_end(towns):
    for town in towns:
        points = lanes_by_id(town)
        assert len(points) == len(lanes_of(town))
        for lane in lanes_of(town):
            touching = {id for id, other in points.items() if other[0] == points[lane.id][-1]}
            assert set(lane.successors) == touching
            assert 4 < lane.speed_limit < 29


def test_signs_and_lights_name_lanes_that_start_by_them(towns):
    for town in towns:
        points = lanes_by_id(town)
        stops = {as_complex(light.point).item() for light in town.lights}
        assert all(points[light.lane][0] == as_complex(light.point) for light in town.lights)
        for sign in (road for road in town.roads if road.type == RoadType.STOP_SIGN):
            (start,) = {points[lane][0] for lane in sign.lanes}
            assert abs(start - as_complex(sign.points[0])) < 6
            assert start not in stops


def test_a_few_moving_vehicles_are_to_be_predicted(towns):
    for town in towns:
        assert 2 <= town.to_predict.sum() <= 6
        assert movers(town)[town.to_predict].all()


def test_trips_meet_lights_in_most_towns_and_never_cross_on_red(towns):
    met = set()
    for town in towns:
        for light, past in noses_at_lights(town):
            crossing = ((past[:, :-1] <= 0) & (past[:, 1:] > 0)).any(axis=0)
            red = light.states == LightState.STOP
            assert not (crossing & (red[:-1] | red[1:])).any(), town.name
            if crossing.any():
                met.add(town.name)
    assert len(met) > len(towns) / 2


def test_vehicles_wait_at_red_and_leave_on_green(towns):
    seen, departures = [], 0
    for town in towns:
        for light, past in noses_at_lights(town):
            waits = (np.abs(np.diff(past)) < 0.01) & (np.abs(past[:, 1:] + 2) < 2)
            red = light.states[1:] == LightState.STOP
            seen += red[np.nonzero(waits)[1]].tolist()
            departures += ((waits & red).any(axis=1) & (past > 0).any(axis=1)).sum()
    assert np.mean(seen) > 0.75
    assert departures >= len(towns) / 2


def test_lights_show_amber_for_three_seconds_and_red_for_long(towns):
    go, caution, stop = LightState.GO, LightState.CAUTION, LightState.STOP
    states = np.array([light.states for town in towns for light in town.lights])
    changes = set(zip(states[:, :-1].flat, states[:, 1:].flat, strict=True))
    assert {(a, b) for a, b in changes if a != b} == {(go, caution), (caution, stop), (stop, go)}
    whole = states[(states[:, 0] == go) & (states[:, -1] == stop)]
    assert set((whole == caution).sum(axis=1)) == {30}
    assert ((states == stop).sum(axis=1) >= 30).mean() > 0.3


def test_the_lights_of_lanes_that_merge_are_in_one_junction_however_wide(towns):
    for town in (generate_town(0, 0), *towns):  # the first has lanes of over 60 m in a junction
        lanes, points = lanes_of(town), lanes_by_id(town)
        signals = find_signals(town, lanes, link_lanes(lanes))
        junction_at = dict(zip(as_complex(signals.points), signals.junctions, strict=True))
        by_exit = {}
        for light in town.lights:
            junction = junction_at[points[light.lane][0]]
            assert by_exit.setdefault(points[light.lane][-1], junction) == junction, town.name


def test_crossing_streets_are_never_open_together(towns):
    pairs = 0
    for town in towns:
        lanes = lanes_of(town)
        signals = find_signals(town, lanes, link_lanes(lanes))
        lit = signals.kinds == SignalKind.LIGHT
        assert lit.sum() == len({tuple(light.point) for light in town.lights})
        junctions, headings, phases = signals.junctions, signals.headings, signals.phases
        together = (junctions[:, None] == junctions) & lit[:, None] & lit
        across = np.abs(np.sin(headings[:, None] - headings)) > 0.5
        one, other = np.nonzero(together & across)
        assert not (
            (signals.colours[:, one] > LightColour.RED)
            & (signals.colours[:, other] > LightColour.RED)
        ).any()
        assert (phases[one] != phases[other]).all()
        pairs += len(one)
    assert pairs > 100


def test_driving_needs_no_file_and_no_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "socket", "getaddrinfo":
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("the network was used"))
    with wb.make("drive", num_envs=64, towns=1, seed=77) as env:
        env.reset()
        assert env.step(env.action_space.sample())[4]["active"].any()
        assert [scene.name for scene in env.scenes] == ["town-77-0"]


def test_towns_that_would_not_fit_are_refused_before_they_are_generated(monkeypatch):
    planned = wb.plan("drive", towns=65, num_envs=8).total_bytes
    wb.plan("drive", towns=65, num_envs=8, memory_limit=1.3 * planned)
    monkeypatch.setattr("worldbatch.drive.scene_source.generate_town", None)
    with pytest.raises(wb.OutOfMemory, match="towns=66 needs"):
        wb.make("drive", num_envs=8, towns=66, memory_limit=0.7 * planned)
    monkeypatch.setattr("worldbatch.util.machine.free_memory", lambda: 10**8)
    with pytest.raises(wb.OutOfMemory, match="towns=10000 needs"):
        wb.make("drive", num_envs=8, towns=10_000)
