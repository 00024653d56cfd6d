import numpy as np
import pytest

from tests.drive import reference
from tests.drive.scenes import clutter, coast, started, straight
from worldbatch.drive import Road, RoadType, generate_towns, load_scenes


def assert_flags_match_the_reference(env, steps, edge_slack):
    """Flags may differ only where a box that is larger or smaller by the slack would too."""
    hits, everyone = np.zeros(2, int), env.agents()
    excused = [reference.overlaps(everyone[everyone.world == w]) for w in range(env.num_worlds)]
    for _ in range(steps):
        info, earlier, everyone = env.step(env.action_space.sample())[4], everyone, env.agents()
        for world in range(env.num_worlds):
            agents, before = everyone[everyone.world == world], earlier[earlier.world == world]
            edges = reference.segments(env.scenes[agents.scene[0]], RoadType.EDGE)
            for index in np.flatnonzero(agents.present & (agents.row >= 0)):
                collided, off_road = (
                    info[key][agents.row[index]] for key in ("collided", "off_road")
                )
                assert (collided, off_road) == (agents.collided[index], agents.off_road[index])
                if collided:
                    assert reference.swept(before, agents, index, 1e-3)
                elif not excused[world][index]:
                    assert not reference.collided(agents, index, -1e-3)
                    grazed = reference.swept(before, agents, index, -0.15)
                    assert not grazed or reference.collided(before, index)
                box = reference.corners(agents, index, edge_slack if off_road else -edge_slack)
                assert reference.touches_segments(box, *edges) == off_road
                hits += collided, off_road
            excused[world] &= reference.overlaps(agents)
    assert hits.min() > 5


@pytest.mark.parametrize("seed", range(3))
def test_flags_match_the_reference_in_clutter(seed):
    assert_flags_match_the_reference(started(clutter(seed), edge_slots=seed * 9), 25, 1e-3)


def test_flags_match_the_raw_edges_of_a_town_to_within_the_thinning():
    assert_flags_match_the_reference(started(generate_towns(1)), 40, 0.101)


@pytest.mark.slow
def test_flags_match_the_raw_edges_of_real_scenes(data):
    env = started(load_scenes(data / "drive/examples"), collision_scale=0.7)
    assert_flags_match_the_reference(env, 40, 0.101)


CRASHES = {
    # In both, the nose reaches x = 9.5 in the eighth step.
    "collided": straight((0, 0, 0, 10), (11.5, 0, 0, 0)),
    "off_road": straight((0, 0, 0, 10), roads=[Road("edge", [(9.5, -9), (9.5, 9)])]),
}


@pytest.mark.parametrize(("flag", "last"), [("collided", 15), ("off_road", 11)])
def test_an_ignored_infraction_costs_while_it_lasts_and_then_clears(flag, last):
    for step, (_, reward, terminated, _, info) in enumerate(coast(started(CRASHES[flag]), 20), 1):
        assert info[flag][0] == (8 <= step <= last)
        assert reward[0] == pytest.approx(0.02 - 0.01 - 2 * info[flag][0], abs=1e-5)
        assert not terminated[0]


@pytest.mark.parametrize("flag", CRASHES)
@pytest.mark.parametrize("response", ["stop", "remove"])
def test_the_penalty_and_the_end_share_a_step(flag, response):
    crash = CRASHES[flag]
    cars = [(0, 0, 0, 10), (0, 30, 0, 10)] + [(11.5, 0, 0, 0)] * (flag == "collided")
    env = started(straight(*cars, roads=crash.roads), on_infraction=response)
    results = coast(env, 12)
    assert [bool(each[2][0]) for each in results] == [step == 7 for step in range(12)]
    assert results[7][1][0] == pytest.approx(-1.99, abs=1e-5)
    assert not any(each[1][0] or each[0][0].any() for each in results[8:])
    car = env.agents()[0]
    assert (car.present, car.x, car.speed) == (response == "stop", pytest.approx(8), 0)


def test_a_stopped_car_is_an_obstacle_and_a_removed_one_is_not():
    scene = straight(
        (0, 0, 0, 10), (7, -20, np.pi / 2, 10), roads=[Road("edge", [(9.5, -2), (9.5, 2)])]
    )
    for response in "stop", "remove":
        results = coast(started(scene, on_off_road=response), 25)
        assert any(info["collided"][1] for *_, info in results) == (response == "stop")


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_a_stopped_car_stays_until_its_world_restarts_even_where_others_respawn(mode):
    options = {"on_infraction": "stop", "on_finish": "respawn", "autoreset_mode": mode}
    env = started(CRASHES["off_road"], episode_length=20, **options)
    coast(env, 8)
    for _ in range(11):
        assert not coast(env)[0][4]["active"][0]
        assert (env.agents().present[0], env.agents().x[0]) == (True, pytest.approx(8))
    assert coast(env, 2)[1][4]["active"][0]


def test_each_kind_of_infraction_has_its_own_response():
    options = {"on_infraction": "remove", "on_collision": "ignore"}
    ends = {flag: coast(started(scene, **options), 8)[-1][2][0] for flag, scene in CRASHES.items()}
    assert ends == {"collided": False, "off_road": True}


def test_scale_and_margin_set_the_size_of_the_box():
    def first_contact(**options):
        results = coast(started(CRASHES["off_road"], **options), 12)
        return [info["off_road"][0] for *_, info in results].index(True) + 1

    assert first_contact(edge_scale=0.5) == first_contact(collision_scale=0.5, edge_scale=None) == 9
    assert first_contact(safety_margin=2.0) == 7


def test_replayed_vehicles_are_judged_too_but_walkers_may_cross_an_edge():
    cars = (0, 50, 0, 10), (0, 0, 0, 0), (0, 1, 0, 0), (20, 0, 0, 0)
    kinds, edge = ["vehicle"] * 3 + ["pedestrian"], Road("edge", [(-9, -0.5), (30, -0.5)])
    agents = started(straight(*cars, type=kinds, roads=[edge])).agents()
    assert agents.collided.tolist() == [False, True, True, False]
    assert agents.off_road.tolist() == [False, True, False, False]
