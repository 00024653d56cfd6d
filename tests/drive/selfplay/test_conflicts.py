"""Conflicts between routes, full junctions, and the clearance from road edges."""

import dataclasses

import numpy as np
import pytest
import shapely

import worldbatch as wb
from tests.drive.maps import of_type
from tests.drive.selfplay.maps import BRAKE, COAST, crossroads, drive, lanes, make, ring, seen
from worldbatch.drive import Light, RoadType
from worldbatch.drive.scene import bare_map
from worldbatch.drive.selfplay.stages.rewards import BUILT_IN

LINE = np.linspace(-220, 180, 11) + 0j
CROSSING = [*lanes(LINE, 10), *lanes(1j * LINE, 10, 100)]


def approaching(scene, metres, speeds, **options):
    """Put one car on each road, so far from where they cross."""
    env = make(scene, cars=2, car_lengths=(4, 4), **options)
    env.set_poses([0, 1], [-metres[0], 0], [0, -metres[1]], heading=[0, np.pi / 2], speed=speeds)
    return env, seen(env, drive(env, COAST)[0], "conflicts")


def gaps(closeness):
    return 8 / closeness - 8


def only(name):
    return {"reward_ranges": {}, "rewards": dict.fromkeys(BUILT_IN, 0) | {name: 1}}


@pytest.mark.parametrize(
    ("metres", "speeds", "yielding"),
    [((12, 16), (3, 3), 1), ((16, 12), (3, 3), 0), ((12, 25), (3, 12), 0)],
)
def test_the_car_with_more_room_to_stop_gives_way_and_both_agree(metres, speeds, yielding):
    _, both = approaching(bare_map("crossing", CROSSING, ()), metres, speeds)
    leading = 1 - yielding
    assert both["leads_closeness"][yielding] == both["gives_way_closeness"][leading] == 0
    assert both["gives_way_closeness"][yielding] == both["leads_its_closeness"][leading]
    assert both["gives_way_its_closeness"][yielding] == both["leads_closeness"][leading]
    assert both["gives_way_its_speed"][yielding] == pytest.approx(speeds[leading] / 10)
    assert both["gives_way_cos"][yielding] == pytest.approx(0, abs=1e-5)
    to_crossing = metres[yielding] - speeds[yielding] / 10 - 2
    assert gaps(both["gives_way_closeness"][yielding]) == pytest.approx(to_crossing, abs=2.9)


def test_a_conflict_stays_in_place_as_a_car_drives_up_to_it():
    env, _ = approaching(bare_map("crossing", CROSSING, ()), (24, 8), (4, 0))
    places = []
    for _ in range(20):
        closeness = seen(env, drive(env, COAST)[0], "conflicts")["gives_way_closeness"]
        places.append(env.agents().x[0] + gaps(closeness[0]))
    assert np.ptp(places) < 1e-2


@pytest.mark.parametrize(("sign", "yielding"), [(5, 0), (105, 1)])
def test_a_yield_sign_outweighs_a_head_start(sign, yielding):
    metres = np.where(np.arange(2) == yielding, 14, 20)
    _, both = approaching(crossroads(sign), metres, (3, 3))
    assert (both["gives_way_closeness"] > 0).tolist() == [yielding == 0, yielding == 1]


def test_a_car_that_a_red_light_holds_claims_nothing_beyond_it():
    env, _ = approaching(bare_map("lit", CROSSING, [Light((-8, 0), (), 5)]), (14, 12), (0, 0))
    found = {}
    for _ in range(300):
        both = seen(env, drive(env, BRAKE)[0], "conflicts")
        found[env.stop_lines().shows[0]] = both["leads_closeness"][1] > 0
    assert found == {"red": False, "amber": False, "green": True}


def test_cars_in_file_and_side_by_side_have_no_conflict():
    env = make(ring(), cars=60)
    assert not env.layout.split(drive(env, COAST)[0])["conflicts"].any()


def test_a_blind_driver_sees_no_conflict():
    _, both = approaching(bare_map("crossing", CROSSING, ()), (12, 16), (3, 3), blind_share=1)
    assert not np.any(list(both.values()))


def test_only_the_car_that_should_give_way_is_charged_for_barging():
    env, _ = approaching(bare_map("crossing", CROSSING, ()), (12, 20), (9, 9), **only("barging"))
    obs, reward, *_ = drive(env, COAST)
    braking = 4 * seen(env, obs, "conflicts")["gives_way_braking"][1]
    assert braking > 2
    assert reward == pytest.approx([0, (braking - 1.5) / 10])


@pytest.mark.parametrize(
    ("x", "speed", "is_full"), [(25, 0, True), (28, 0, False), (10, 8, False), (-22, 0, False)]
)
def test_a_junction_is_full_if_the_leader_leaves_no_room_beyond_it(x, speed, is_full):
    roads = lanes(LINE, 10)
    roads[5] = dataclasses.replace(roads[5], junction=0)  # from -20 to 20
    env = make(bare_map("junction", roads, ()), cars=2, car_lengths=(4, 4))
    obs, _ = env.set_poses([0, 1], [-40, x], [0, 0], speed=[5, speed])
    assert seen(env, obs, "ahead")["full_junction"][0] == pytest.approx(is_full * 8 / (18 + 8))


def test_clearances_are_the_distances_to_the_nearest_edge():
    (town,) = wb.drive.generate_closed_towns(1)
    assert not any(np.any(road.z) for road in town.roads)
    edges = shapely.MultiLineString([road.points for road in of_type(town, RoadType.EDGE)])
    env = make(town, dynamics="idm", cars=100)
    drive(env, COAST, 200)
    cars = env.agents()
    ahead = np.outer(cars.length * np.exp(1j * cars.heading), [-0.4, 0, 0.4, 0.8])
    probes = (cars.x + 1j * cars.y)[:, None] + ahead
    distances = shapely.distance(edges, shapely.points(probes.real, probes.imag))
    expected = np.minimum(distances - cars.width[:, None] / 2, 2)
    assert (expected < 2).mean() > 0.3
    np.testing.assert_allclose(env.read("clearances")[0].min(axis=2), expected, atol=0.15)


def test_the_kerb_on_the_cars_own_left_is_observed_there_and_costs_when_close():
    env = make(ring(), cars=1, num_envs=20, mirroring=0.5, car_widths=(2, 2), **only("scraping"))
    env.set_poses(np.arange(20), np.full(20, 79), np.zeros(20), heading=np.pi / 2)
    obs, reward, *_ = drive(env, BRAKE)
    kerbs = seen(env, obs, "kerbs")
    is_mirrored = env.read("mirror_sign")[0] < 0
    assert 0 < is_mirrored.sum() < 20
    near = 1 / (1 + 2 * 0.5) - 0.2
    assert kerbs["centre_left"] == pytest.approx(near * ~is_mirrored, abs=0.02)
    assert kerbs["centre_right"] == pytest.approx(near * is_mirrored, abs=0.02)
    assert reward == pytest.approx(np.full(20, (1 - 0.5 / 0.7) / 10), abs=0.005)
