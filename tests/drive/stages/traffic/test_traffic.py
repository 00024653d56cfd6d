"""Traffic that IDM drives. Each scene's first object is a policy's car, parked out of the way."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import worldbatch as wb
from tests.drive.scenes import coast, started, straight
from tests.tasks import assert_same, play
from worldbatch.drive import DriveEnv, Light, Road, Scene, convert, generate_towns
from worldbatch.drive.stages.traffic.idm import HOPELESS_STEPS, STUCK_STEPS, idm_acceleration

ASIDE = (0, 500, 0, 0)
STREET = [Road("lane", [(-50, 0), (2000, 0)])]
NORTH = np.pi / 2
BUSY = {"towns": 2, "traffic": "idm", "policy_share": 0.3, "added_traffic": 8, "init_steps": 70}


def scene_of(*cars, own=ASIDE, roads=STREET, **fields):
    scene = straight(own, *cars, roads=roads, sdc=0, **fields)
    return Scene(**vars(scene) | {"goal": np.vstack([(0, 9000), scene.goal[1:]])})


def with_traffic(scene, **options):
    usual = {"controlled": "sdc", "traffic": "idm", "episode_length": 3000}
    return started(scene, **usual | options)


def watch(env, steps):
    """Return the fields of `agents()` as `[steps + 1, objects]`, from before the first step."""
    seen = [env.agents()]
    for _ in range(steps):
        coast(env)
        seen.append(env.agents())
    names = "x", "y", "z", "heading", "speed", "present", "collided", "off_road", "driver"
    return SimpleNamespace(**{name: np.array([getattr(a, name) for a in seen]) for name in names})


def arc(centre, radius, start, end):
    points = centre + radius * np.exp(1j * np.linspace(start, end, 40))
    return np.column_stack([points.real, points.imag])


def cut_at(x):
    return [
        Road("lane", [(-50, 0), (x, 0)], id=1, successors=[2]),
        Road("lane", [(x, 0), (2000, 0)], id=2, successors=[]),
    ]


def textbook_idm(speed, desired, gap, leader_speed, a, b, headway, least_gap):
    approach = speed * (speed - leader_speed) / (2 * math.sqrt(a * b))
    wanted_gap = least_gap + max(0, speed * headway + approach)
    return a * (1 - (speed / desired) ** 4 - (wanted_gap / gap) ** 2)


@given(
    st.floats(0, 1),
    st.floats(1, 40),
    st.floats(0.5, 200),
    st.floats(-5, 40),
    st.tuples(*[st.floats(0.5, 4)] * 4),
)
def test_the_formula_is_the_textbooks_with_braking_limited(share, desired, gap, leader, settings):
    names = "idm_acceleration", "idm_braking", "idm_headway", "idm_gap"
    model = SimpleNamespace(**dict(zip(names, np.float32(settings), strict=True)))
    situation = share * desired, desired, gap, leader
    expected = max(textbook_idm(*situation, *settings), -8)
    assert idm_acceleration(model, *np.float32(situation)) == pytest.approx(expected, abs=1e-3)


def test_a_step_behind_a_leader_takes_the_parameters_from_the_options():
    settings = {"idm_acceleration": 1.0, "idm_braking": 4.0, "idm_headway": 1.0, "idm_gap": 3.0}
    env = with_traffic(scene_of((0, 0, 0, 10), own=(40, 0, 0, 6)), **settings)
    # The wanted gap is 3 + 10 + 10 * 4 / 4 = 23 m, and the gap is 36 m.
    assert watch(env, 1).speed[1, 1] == pytest.approx(10 - 0.1 * (23 / 36) ** 2, abs=1e-4)


@pytest.mark.parametrize(("limit", "final"), [(None, 11), (15, 15), (4, 4)])
def test_a_car_keeps_its_logged_speed_and_then_takes_the_lanes(limit, final):
    roads = [Road("lane", [(-50, 0), (2000, 0)], speed_limit=limit)]
    seen = watch(with_traffic(scene_of((0, 1, 0, 8), roads=roads)), 400)
    assert (seen.x[30, 1], seen.y[30, 1]) == pytest.approx((24, 1), abs=0.01)
    assert (seen.speed[-1, 1], seen.y[-1, 1]) == pytest.approx((final, 0), abs=0.02)
    assert np.abs(np.diff(seen.heading[:, 1])).max() < 0.03
    assert set(seen.driver[:, 1]) == {"idm"}


def test_a_car_appears_when_and_where_its_log_starts():
    valid = np.arange(91) >= np.array([[0], [20]])
    scene = scene_of((0, 0, 0, 10), valid=valid)
    seen = watch(with_traffic(scene), 25)
    assert seen.present[:, 1].tolist() == [False] * 20 + [True] * 6
    assert (seen.x[20, 1], seen.speed[20, 1]) == pytest.approx((20, 10))
    assert with_traffic(scene, init_steps=50).agents().x[1] == pytest.approx(50)


def test_a_car_whose_start_is_covered_appears_further_along_its_log():
    valid = np.arange(91) >= np.array([[0], [20]])
    seen = watch(with_traffic(scene_of((0, 0, 0, 10), own=(20, 0, 0, 0), valid=valid)), 40)
    first = seen.present[:, 1].argmax()
    assert first == 25  # the boxes part at 24 m, and it keeps 0.9 m clear
    assert seen.x[first, 1] == pytest.approx(25)


@pytest.mark.parametrize("blocker", ["policy", "vehicle", "pedestrian"])
def test_a_car_comes_to_rest_its_gap_behind_anything_on_its_path(blocker):
    standing = (60, 0, 0, 0)
    own, other = (standing, ASIDE) if blocker == "policy" else (ASIDE, standing)
    types = ["vehicle", "vehicle", blocker.replace("policy", "vehicle")]
    scene = scene_of((0, 0, 0, 10), other, own=own, type=types, steps=300)
    seen = watch(with_traffic(scene), 250)
    assert (seen.x[-1, 1], seen.speed[-1, 1]) == pytest.approx((60 - 4 - 2, 0), abs=0.1)
    assert np.diff(seen.x[:, 1]).min() >= 0


def test_a_car_passes_what_stands_beside_its_path():
    seen = watch(with_traffic(scene_of((0, 0, 0, 10), own=(40, 2.3, 0, 0))), 60)
    assert seen.speed[:, 1].min() == pytest.approx(10, abs=0.01)


def test_a_car_lets_a_policys_car_cross_before_it():
    scene = scene_of((0, 0, 0, 10), own=(50, -50, NORTH, 10))
    assert watch(with_traffic(scene, traffic="log"), 80).collided.any()
    seen = watch(with_traffic(scene), 120)
    assert not seen.collided.any()
    assert seen.x[-1, 1] > 60


def test_a_car_climbs_with_its_lane_and_ignores_what_stands_beneath():
    ramp = Road("lane", [(-50, 0), (100, 0), (200, 0), (900, 0)], z=[0, 0, 6, 6])
    beneath = Road("lane", [(250, -50), (250, 50)], z=[0, 0])
    heights = {"z": np.full((2, 91), 0.75), "height": 1.5}
    scene = scene_of((0, 0, 0, 10), own=(250, 0.5, NORTH, 0), roads=[ramp, beneath], **heights)
    seen = watch(with_traffic(scene), 280)
    assert seen.x[-1, 1] > 270
    assert seen.z[:, 1] - 0.75 == pytest.approx(
        np.interp(seen.x[:, 1], (100, 200), (0, 6)), abs=0.05
    )
    assert not seen.collided.any()


def test_a_car_slows_for_a_curve_and_keeps_to_it():
    points = [(-50, 0), *arc(120 + 10j, 10, -NORTH, 0), (130, 900)]
    seen = watch(with_traffic(scene_of((0, 0, 0, 11), roads=[Road("lane", points)])), 300)
    x, y, speed = seen.x[:, 1], seen.y[:, 1], seen.speed[:, 1]
    in_curve = (x > 120) & (y < 10)
    assert np.hypot(x - 120, y - 10)[in_curve] == pytest.approx(10, abs=0.5)
    assert np.abs(np.diff(seen.heading[:, 1]) * 10 * speed[1:]).max() < 3.5  # 12 without slowing
    assert (x[-1], speed[-1]) == pytest.approx((130, 11), abs=0.2)


def lit(states):
    lights = [Light((60, 0), states, lane=2)]
    return scene_of((0, 0, 0, 10), roads=cut_at(60), lights=lights, steps=len(states))


def test_a_car_waits_a_metre_before_a_red_light_until_it_turns_green():
    seen = watch(with_traffic(lit(["stop"] * 200 + ["go"] * 100)), 260)
    assert (seen.x[199, 1], seen.speed[199, 1]) == pytest.approx((60 - 2 - 1, 0), abs=0.1)
    assert seen.x[-1, 1] > 70


@pytest.mark.parametrize(("amber_from", "stops"), [(35, True), (50, False)])
def test_a_car_stops_for_amber_only_where_it_can(amber_from, stops):
    """It needs 12.5 m to stop firmly, and has 23 m or 8 m."""
    seen = watch(with_traffic(lit(["go"] * amber_from + ["caution"] * 100)), 100)
    assert (seen.x[-1, 1] < 58) == stops
    assert (seen.speed[:, 1].min() < 9.9) == stops


def test_a_car_halts_at_a_stop_sign_and_goes_on():
    roads = [*cut_at(60), Road("stop_sign", [(60, -3)], lanes=[2])]
    seen = watch(with_traffic(scene_of((0, 0, 0, 10), roads=roads)), 220)
    slowest = seen.speed[:, 1].argmin()
    assert seen.speed[slowest, 1] < 0.3
    assert 55 < seen.x[slowest, 1] < 58
    assert seen.x[-1, 1] > 80


def crossroads():
    """Four cars that reach the middle at once."""
    ways = 1j ** np.arange(4)
    starts = ways * (-60 - 2j)
    ends = [np.array([-200 - 2j, 2000 - 2j]) * way for way in ways]
    cars = [(at.real, at.imag, np.angle(way), 10) for at, way in zip(starts, ways, strict=True)]
    return scene_of(*cars, roads=[Road("lane", np.column_stack([e.real, e.imag])) for e in ends])


def test_four_cars_that_meet_at_a_crossroads_all_get_through():
    assert watch(with_traffic(crossroads(), traffic="log"), 90).collided.any()
    seen = watch(with_traffic(crossroads()), 300)
    assert seen.present.all()
    assert not seen.collided.any()
    ahead = (seen.x[-1] + 1j * seen.y[-1]) * np.exp(-1j * seen.heading[-1])
    assert ahead.real[1:].min() > 30


def test_two_cars_that_reach_a_merge_abreast_leave_it_in_file():
    turn = math.atan2(30, 120)
    roads = [*cut_at(120), Road("lane", [(0, -30), (120, 0)], id=3, successors=[2])]
    cars = (120 - math.hypot(30, 120), 0, 0, 10), (0, -30, turn, 10)
    seen = watch(with_traffic(scene_of(*cars, roads=roads)), 300)
    assert seen.present.all()
    assert not seen.collided.any()
    assert seen.x[-1, 1:].min() > 150


def test_a_car_gets_across_a_stream_that_has_no_gap():
    stream = [(60, 20 - 25 * place, NORTH, 10) for place in range(25)]
    roads = [*STREET, Road("lane", [(60, -700), (60, 2000)])]
    seen = watch(with_traffic(scene_of((0, 0, 0, 10), *stream, roads=roads)), 250)
    assert seen.x[-1, 1] > 70
    assert seen.y[-1, -1] < 0
    assert not seen.collided.any()


def test_one_of_two_cars_that_meet_head_on_leaves_and_the_other_goes_on():
    scene = scene_of((0, 0, 0, 5), (40, 0, np.pi, 5), roads=[], steps=400)
    seen = watch(with_traffic(scene), 150 + HOPELESS_STEPS)
    assert not seen.collided.any()
    assert seen.present[HOPELESS_STEPS].all()
    assert seen.speed[-1, 1:][seen.present[-1, 1:]] > [3]


def test_a_car_that_stands_for_a_minute_comes_back_at_the_entrance():
    seen = watch(with_traffic(scene_of((0, 0, 0, 10), own=(60, 0, 0, 0))), 200 + STUCK_STEPS)
    gone = np.flatnonzero(~seen.present[:, 1])
    assert gone[0] > STUCK_STEPS
    assert seen.x[gone[-1] + 1, 1] == pytest.approx(-50 + 2 + 1)


def test_a_car_that_leaves_at_a_dead_end_comes_back_only_once_the_entrance_is_clear():
    roads = [Road("lane", [(-50, 0), (100, 0)])]
    env = with_traffic(scene_of((0, 0, 0, 10), own=(-45, 0, 0, 0), roads=roads))
    seen = watch(env, 150)
    assert 96 < seen.x[seen.present[:, 1], 1].max() < 98
    assert not seen.present[100:, 1].any()
    env.set_poses(0, 0, 500)
    assert watch(env, 5).x[-1, 1] < -40


def test_policy_log_and_rules_mix_in_one_scene_and_a_pedestrian_keeps_to_its_log():
    # The policy's car stands on the street. Three logs that go through it follow.
    cars = (30, 0, 0, 10), (0, 0, 0, 10), (45, 0, 0, 3)
    kinds = ["vehicle"] * 3 + ["pedestrian"]
    scene = scene_of(*cars, own=(60, 0, 0, 0), type=kinds)
    env = started(scene, controlled="sdc", traffic="idm", drivers={1: "log"}, on_goal="ignore")
    coast(env, 90)
    agents = env.agents()
    assert agents.driver.tolist() == ["policy", "log", "idm", "log"]
    assert agents.x[[0, 1, 3]] == pytest.approx([60, 120, 72], abs=1e-3)
    assert 30 < agents.x[2] < 56


def test_traffic_moves_the_same_under_any_dynamics():
    usual, other = (with_traffic(crossroads(), dynamics=name) for name in ("bicycle", "invertible"))
    np.testing.assert_array_equal(watch(usual, 100).x[:, 1:], watch(other, 100).x[:, 1:])


def after_the_log(**options):
    """A driver, one who queues, a parked car, a pedestrian in the road and one beside it."""
    others = (200, 0, 0, 10), (100, 0.5, 0, 0), (150, 3, 0, 0), (170, 0, 0, 0), (170, 5, 0, 0)
    scene = scene_of(*others, type=["vehicle"] * 4 + ["pedestrian"] * 2)
    return watch(with_traffic(scene, traffic="log", **options), 250)


def test_after_the_log_drivers_go_on_and_the_lanes_are_cleared():
    seen = after_the_log()
    assert seen.driver[90].tolist() == ["policy", *["log"] * 5]
    assert seen.driver[91].tolist() == ["policy", "idm", "idm", "log", "log", "log"]
    assert seen.present[-1].tolist() == [True, True, True, True, False, True]
    assert seen.x[89:93, 1] == pytest.approx([289, 290, 291, 292], abs=0.02)
    assert seen.x[-1, 2] > 180
    assert seen.x[-1, 3] == 150
    assert not seen.collided.any()


def test_with_after_log_leave_only_those_at_rest_stay():
    seen = after_the_log(after_log="leave")
    assert seen.present[-1].tolist() == [True, False, True, True, True, True]
    assert seen.x[-1, 2] == 100


def test_a_row_does_not_collide_with_itself_once_others_are_taken_over():
    env = with_traffic(scene_of((100, 0, 0, 0), (120, 0, 0, 0)), traffic="log")
    assert not any(info["collided"].any() for *_, info in coast(env, 100))


@pytest.mark.parametrize(
    ("options", "is_on"),
    [
        ({}, False),
        ({"latest_start": 40}, False),
        ({"episode_length": 81, "init_steps": 10}, False),
        ({"episode_length": 500, "after_log": "leave", "drivers": {1: "log"}}, False),
        ({"episode_length": 92}, True),
        ({"init_steps": 1}, False),
        ({"init_steps": 1, "episode_length": 91}, True),
        ({"drivers": {1: "idm"}}, True),
        ({"added_traffic": 1}, True),
    ],
)
def test_traffic_has_stages_and_memory_only_where_a_world_can_use_it(options, is_on):
    blueprint = DriveEnv.describe(DriveEnv.options_type(scenes=scene_of((0, 0, 0, 9)), **options))
    launches = [*blueprint.start, *blueprint.advance, *blueprint.refresh]
    modules = [getattr(launch, "stage", launch).__module__ for launch in launches]
    assert any(".traffic." in module for module in modules) == is_on
    assert (blueprint.values["traffic"] > 0) == is_on


def test_added_traffic_fills_a_map_without_entrances_and_keeps_moving():
    half_rings = [Road("lane", arc(0, 80, start, start + np.pi)) for start in (0, np.pi)]
    seen = watch(with_traffic(scene_of(roads=half_rings), added_traffic=12), 300)
    assert seen.driver[0].tolist() == ["policy", *["idm"] * 12]
    assert np.hypot(seen.x, seen.y)[:, 1:] == pytest.approx(80, abs=0.5)
    assert seen.speed[-1, 1:].min() > 5
    assert not seen.collided.any()


def test_added_traffic_needs_lanes():
    assert len(with_traffic(scene_of(roads=[]), added_traffic=5).agents()) == 1


def test_towns_stay_populated_and_orderly_for_2000_steps():
    env = with_traffic(generate_towns(2), added_traffic=10)
    own = env.agents()[env.agents().row >= 0]
    env.set_poses(own.row, own.x + 5000, own.y, speed=0 * own.x)
    coast(env, 200)
    moving = []
    for _ in range(180):
        coast(env, 10)
        cars = env.agents()[(env.agents().driver == "idm") & env.agents().present]
        assert not cars.collided.any()
        assert not cars.off_road.any()
        moving.append((cars.speed > 1).sum())
    assert np.mean(moving[-30:]) > max(20, 0.8 * np.mean(moving[:30]))


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_traffic_depends_on_neither_threads_nor_earlier_episodes(mode):
    options = BUSY | {"num_envs": 30, "episode_length": 40, "autoreset_mode": mode}
    fresh, used = (wb.make("drive", threads=threads, **options) for threads in (1, 2))
    play(used, 30, seed=5)
    assert_same(play(fresh, 100), play(used, 100))


def test_a_snapshot_holds_the_traffic():
    env = wb.make("drive", **BUSY)
    obs, *_, info = play(env, 30)[-1]
    saved = env.snapshot()
    first = play(env, 40, (obs, info))
    assert_same(first, play(env, 40, env.restore(saved)))


def test_a_reset_of_one_world_leaves_the_traffic_of_another():
    env = with_traffic([scene_of((0, 0, 0, 10))] * 2)
    coast(env, 20)
    env.reset(options={"reset_mask": np.array([True, False])})
    assert watch(env, 1).x[:, [1, 3]] == pytest.approx(np.array([[0, 20], [1, 21]]), abs=0.01)


def test_a_streamed_world_starts_with_the_traffic_of_its_new_scene(tmp_path):
    convert([scene_of(*[(30 * car, 0, 0, 10) for car in range(n)]) for n in range(1, 9)], tmp_path)
    env, counts = with_traffic(tmp_path, num_envs=1, episode_length=3), set()
    for _ in range(8):
        agents = env.agents()
        assert agents.present.all()
        assert agents.x[1:] == pytest.approx(30 * np.arange(agents.scene[0] + 1))
        counts.add(len(agents))
        coast(env, 4)
    assert len(counts) > 4


def test_the_corridors_round_paths_cull_no_leader_and_no_conflict():
    culling, thorough = (DriveEnv(**BUSY, episode_length=500) for _ in range(2))
    for env in culling, thorough:
        env.reset(seed=0)
    yielded = 0
    for _ in range(400):
        sizes = "corridor_half_length", "corridor_half_width", "longest_span"
        thorough._instance.write(**dict.fromkeys(sizes, 1e4))
        coast(culling)
        coast(thorough)
        for name in "traffic_poses", "yields_to", "waits_for":
            np.testing.assert_array_equal(culling.read(name), thorough.read(name))
        yielded += (culling.read("yields_to")[0] > 0).sum()
    assert yielded > 100
