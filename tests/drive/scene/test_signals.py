import numpy as np
import pytest

from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.lane_graph import link_lanes
from worldbatch.drive.scene.roads import BIKE_LANE, Light, Road, RoadType
from worldbatch.drive.scene.signals import LightColour, SignalKind, find_signals
from worldbatch.drive.towns import generate_towns

STEPS = 4
WEST_LINE, WEST_SIGN = (-12, -2), (-13, -6)  # of the traffic that comes from the west


def xy(points):
    return np.column_stack([np.real(points), np.imag(points)])


def junction(degrees=(0, 90, 180, 270), centre=0, z=None):
    """Arrivals have ids 0, 1, ..., departures 10, 11, ..., and a lane from a to b 100 + 10a + b."""

    def lane(id, points):
        heights = None if z is None else np.full(len(points), z)
        return Road("lane", xy(centre + np.array(points)), id=id, z=heights)

    arms, lanes = np.exp(1j * np.radians(degrees)), []
    for a, ahead in enumerate(arms):
        lanes.append(lane(a, ahead * np.array([-80 - 2j, -12 - 2j])))
        lanes.append(lane(10 + a, ahead * np.array([-12 + 2j, -80 + 2j])))
        for b, back in enumerate(arms):
            way_in, way_out = np.array([-12 - 2j, -10 - 2j]), np.array([-10 + 2j, -12 + 2j])
            if a != b:
                lanes.append(lane(100 + 10 * a + b, [*ahead * way_in, *back * way_out]))
    return lanes


def signals_of(roads, lights=None):
    scene = Scene(position=np.zeros((1, STEPS, 2)), roads=roads, lights=lights)
    lanes = [road for road in roads if road.type == RoadType.LANE]
    return find_signals(scene, lanes, link_lanes(lanes))


def test_lights_at_one_point_show_the_most_permissive_known_colour():
    ahead = Light(WEST_LINE, ["stop", "caution", "unknown", "flashing_caution"], 102)
    left = Light(WEST_LINE, ["arrow_go", "arrow_stop", "arrow_stop", "unknown"], 103)
    signals = signals_of(junction(z=7), [ahead, left])
    assert signals.colours.T.tolist() == [
        [LightColour.GREEN, LightColour.AMBER, LightColour.RED, LightColour.DARK]
    ]
    assert signals.kinds.tolist() == [SignalKind.LIGHT]
    assert signals.phase_counts.tolist() == [2]
    np.testing.assert_allclose([*signals.points[0], *signals.headings, *signals.z], [-12, -2, 0, 7])


def test_a_light_that_only_flashes_red_is_a_stop_sign():
    flashing = ["flashing_stop"] * 3
    lights = [Light(WEST_LINE, [*flashing, "unknown"]), Light((12, 2), [*flashing, "go"])]
    assert signals_of(junction(), lights).kinds.tolist() == [SignalKind.STOP_SIGN, SignalKind.LIGHT]


@pytest.mark.parametrize("lane", [-1, 999, 1])
def test_a_light_without_a_usable_lane_id_goes_to_the_nearest_lane(lane):
    signals = signals_of(junction(), [Light((30, 2.7), ["go"] * STEPS, lane)])
    np.testing.assert_allclose(signals.points, [(30, 2)])
    np.testing.assert_allclose(np.cos(signals.headings), [-1])


def test_a_light_far_from_any_lane_has_no_line():
    assert signals_of(junction(), [Light((50, 50), ["go"] * STEPS, 0)]).colours.shape == (STEPS, 0)


@pytest.mark.parametrize("lanes", [(), (999,), (0,), (101, 102, 103), (0, 101)])
def test_a_stop_sign_gives_one_line_on_its_approach(lanes):
    signals = signals_of([*junction(), Road("stop_sign", [WEST_SIGN], lanes=lanes)])
    assert signals.kinds.tolist() == [SignalKind.STOP_SIGN]
    np.testing.assert_allclose(signals.points, [WEST_LINE])


def test_a_sign_on_a_post_rules_the_road_at_its_foot():
    signals = signals_of([*junction(z=8), *junction(z=0), Road("stop_sign", [WEST_SIGN], z=[2.8])])
    assert signals.z[signals.kinds == SignalKind.STOP_SIGN].tolist() == [0]


def test_where_signs_name_their_lanes_one_that_names_none_rules_none():
    signs = [Road("stop_sign", [WEST_SIGN], lanes=[102]), Road("stop_sign", [(13, 6)])]
    np.testing.assert_allclose(signals_of([*junction(), *signs]).points, [WEST_LINE])


def test_a_stop_sign_rules_every_lane_of_its_approach():
    second = [Road("lane", [(-80, -5.5), (-12, -5.5)]), Road("lane", [(-12, -5.5), (12, -5.5)])]
    signals = signals_of([*junction(), *second, Road("stop_sign", [(-13, -9)])])
    np.testing.assert_allclose(sorted(signals.points.tolist()), [(-12, -5.5), WEST_LINE])


@pytest.mark.parametrize("lanes", [(), (4,)])
def test_a_stop_sign_halfway_along_a_lane_stops_traffic_there(lanes):
    roads = [Road("lane", [(0, 0), (200, 0)], id=4), Road("stop_sign", [(90, -3)], lanes=lanes)]
    np.testing.assert_allclose(signals_of(roads).points, [(90, 0)])


@pytest.mark.parametrize("mirror", [(1, 1), (1, -1)], ids=["right-hand", "left-hand"])
def test_geometry_recovers_the_lanes_of_the_stop_signs_of_towns(mirror):
    found = 0
    for town in generate_towns(10, seed=1):
        bare = [Road(road.type, road.points * mirror) for road in town.roads]
        named, inferred = (
            sorted((signals.points[signals.kinds == SignalKind.STOP_SIGN] * back).tolist())
            for signals, back in ((signals_of(town.roads), 1), (signals_of(bare), mirror))
        )
        assert inferred == named
        found += len(named)
    assert found >= 5


@pytest.mark.parametrize(
    ("degrees", "streets"),
    [
        ((0, 90, 180, 270), "abab"),
        ((-3, 90, 184), "aba"),
        ((0, 120, 240), "abc"),
        ((0, 60, 180, 270), "abac"),
    ],
)
def test_only_approaches_that_face_each_other_share_a_phase(degrees, streets):
    signals = signals_of(junction(degrees))
    np.testing.assert_allclose(signals.points, xy((-12 - 2j) * np.exp(1j * np.radians(degrees))))
    assert set(signals.kinds) == {SignalKind.PLANNED_LIGHT}
    assert set(signals.phase_counts) == {len(set(streets))}
    assert set(signals.phases) == set(range(len(set(streets))))
    assert len(set(zip(streets, signals.phases, strict=True))) == len(set(streets))


def test_a_junction_has_at_most_four_phases():
    signals = signals_of(junction((0, 72, 144, 216, 288)))
    assert set(signals.phases) == {0, 1, 2, 3}
    assert set(signals.phase_counts) == {4}


def test_a_stop_sign_keeps_planned_lights_from_its_own_junction_only():
    signals = signals_of([*junction(), *junction(centre=160), Road("stop_sign", [WEST_SIGN])])
    assert signals.kinds.tolist() == [SignalKind.STOP_SIGN, *[SignalKind.PLANNED_LIGHT] * 4]
    assert signals.junctions.tolist() == [0, 1, 1, 1, 1]


def test_junctions_above_each_other_are_apart():
    signals = signals_of([*junction(z=0), *junction(z=8)])
    assert set(zip(signals.junctions, signals.z, strict=True)) == {(0, 0), (1, 8)}


def test_no_lights_are_planned_for_two_approaches_or_for_bike_lanes():
    one_way = [Road("lane", [(-9, 0), (9, 0)]), Road("lane", [(0, -9), (0, 9)])]
    third = [(9, 3), (-9, 3)]
    assert len(signals_of([*one_way, Road("lane", third)]).kinds) == 3
    assert len(signals_of([*one_way, Road("lane", third, subtype=BIKE_LANE)]).kinds) == 0


def test_odd_maps_give_finite_lines():
    random, lines = np.random.default_rng(0), 0
    for _ in range(150):
        roads = []
        for id in range(random.integers(12)):
            points = 4.0 * random.integers(-2, 3, (random.integers(1, 4), 2))
            points = points.repeat(random.integers(1, 3), axis=0)
            z = random.uniform(0, 4, len(points)) if random.random() < 0.5 else None
            kind = "lane" if random.random() < 0.7 else "stop_sign"
            roads.append(Road(kind, points, z=z, id=id, lanes=random.integers(20, size=2)))
        lights = [
            Light(random.uniform(-9, 9, 2), random.integers(9, size=STEPS), random.integers(20))
            for _ in range(random.integers(3))
        ]
        signals = signals_of(roads, lights)
        assert all(np.isfinite(field).all() for field in signals)
        assert signals.colours.shape == (STEPS, len(signals.points))
        assert (signals.phases < signals.phase_counts).all()
        lines += len(signals.points)
    assert lines > 100
