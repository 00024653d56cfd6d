import numpy as np
import pytest

import worldbatch as wb
from tests.drive.maps import stop_lines
from tests.drive.scenes import straight, two_way_road
from tests.drive.selfplay.maps import BRAKE, COAST, SPEED_UP, drive, make, ring, seen, street
from worldbatch.drive import Light, ObjectType, Road
from worldbatch.drive.selfplay.stages.rewards import BUILT_IN

SIGN = Road("stop_sign", [(330, -4)], z=0, lanes=[3], stops=[30])
LIGHT = Light((330, 0), (), 3)


def test_cars_of_varied_size_and_style_start_at_rest_and_clear_of_everything():
    env = wb.make("selfplay", towns=2, cars=150, threads=1)
    obs, info = env.reset(seed=0)
    cars = env.agents()[env.agents().row >= 0]
    assert (env.num_envs, env.num_worlds) == (300, 2)
    assert info["active"].all()
    assert not (cars.collided | cars.off_road | (cars.speed != 0)).any()
    drawn = seen(env, obs, "ego") | seen(env, obs, "weights") | {"length": cars.length}
    ranges = {"length": (3.6, 5.2), "brake_gain": (0.8, 1.2), **env.options.reward_ranges}
    for name, (low, high) in ranges.items():
        assert [drawn[name].min(), drawn[name].max()] == pytest.approx(
            [low, high], abs=(high - low) / 20
        )


def test_a_motorway_gets_fewer_starts_than_its_length():
    env = make(wb.drive.generate_closed_towns(13)[12:], num_envs=500)
    model = env._model
    limits = model.segment_attrs[: model.lane_count[0], 2]
    lengths = (model.lane_lengths * ~model.in_junction)[: len(limits)]
    is_fast = limits > 20
    expected = np.average(is_fast, weights=lengths * np.minimum(12 / limits, 1) ** 2)
    assert expected < np.average(is_fast, weights=lengths) / 2
    assert is_fast[env.read("lane")[0]].mean() == pytest.approx(expected, abs=0.06)


def test_only_the_map_of_a_logged_scene_is_used():
    env = make(straight((0, -2, 0, 10), roads=two_way_road()), cars=4)
    assert env.agents().row.tolist() == [0, 1, 2, 3]
    assert env.agents().present.all()


@pytest.mark.parametrize("step", [0.05, 0.1, 0.3])
def test_the_same_action_drives_the_same_arc_at_any_time_step(step):
    env = make(street(), cars=1, time_step=step, on_infraction="ignore", car_lengths=(4, 4))
    env.set_poses([0], [100], [0], speed=[10])
    drive(env, (4, 14), round(1.5 / step))
    curvature = 5 / 10**2
    turn = curvature * 15
    end = 100 + np.exp(1j * np.arcsin(curvature * 1.2)) * (np.exp(1j * turn) - 1) / (1j * curvature)
    car = env.agents()
    assert [car.x[0], car.y[0], car.heading[0]] == pytest.approx(
        [end.real, end.imag, turn], abs=2e-3
    )
    assert env.options.episode_length == round(600 / step)


@pytest.mark.parametrize("step", [0.1, 0.3])
def test_brakes_stop_a_car_by_its_own_gain_and_hold_it(step):
    env = make(street(), cars=1, time_step=step, dynamics_spread=0.5)
    env.set_poses([0], [100], [0], speed=[10])
    gain = seen(env, drive(env, BRAKE, 50)[0], "ego")["brake_gain"]
    assert gain != 1
    assert env.agents().x == pytest.approx(100 + 10**2 / (2 * 6 * gain), abs=1e-3)


def test_a_long_step_does_not_jump_over_a_car():
    env = make(street(), cars=2, time_step=0.5, car_lengths=(4, 4))
    env.set_poses([0, 1], [100, 110], [0, 0], speed=[40, 0])
    assert drive(env, COAST)[4]["collided"].all()


def test_lights_keep_their_seconds_at_any_time_step():
    def colours(step, every):
        env = make(street(lights=[LIGHT]), cars=1, time_step=step)
        return [(drive(env, BRAKE, every), env.stop_lines().shows[0])[1] for _ in range(90)]

    assert colours(0.1, 3) == colours(0.3, 1)
    assert set(colours(0.3, 1)) == {"red", "amber", "green"}


def test_some_lights_are_off():
    env = make(street(lights=[LIGHT]), cars=1, num_envs=1000, dark_lights=0.3)
    assert (env.stop_lines().shows == "dark").mean() == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(("event", "heading"), [("ran_stop_sign", 0), ("wrong_way", np.pi)])
def test_a_stop_sign_and_the_wrong_way_stop_a_car_too(event, heading):
    env = make(street([SIGN]), cars=2, on_infraction="stop")
    env.set_poses([0, 1], [315, 800], [0, 0], heading=[heading, 0], speed=[10, 0])
    steps = [drive(env, COAST) for _ in range(30)]
    ((_, reward, _, _, info),) = (each for each in steps if each[2][0])
    assert info[event][0]
    assert reward[0] < -2.5
    assert env.agents().present[0]
    assert env.agents().speed[0] == 0


@pytest.mark.parametrize("end_stalls", [True, False])
def test_a_car_that_stands_with_no_cause_ends_in_training_and_one_behind_it_does_not(end_stalls):
    env = make(street(), cars=2, end_stalls=end_stalls, time_step=0.3, on_finish="idle")
    env.set_poses([0, 1], [108, 100], [0, 0])
    assert drive(env, BRAKE, 66)[4]["active"].all()
    assert drive(env, BRAKE)[2].tolist() == [end_stalls, False]


def test_each_reward_is_its_formula():
    def reward(name):
        env = make(street([SIGN]), cars=2, car_lengths=(4, 4), time_step=0.2, **only(name))
        env.set_poses([0, 1], [297.7, 312.1], [0.5, 0], speed=[12, 0])
        return drive(env, [(8, 7), BRAKE])[1]

    def only(name):
        names = BUILT_IN
        return {"reward_ranges": {}, "rewards": dict.fromkeys(names, 0) | {name: 1}}

    speed, line_gap, leader_gap = 12.6, 27.84, 7.94
    expected = {
        "progress": [2.46, 0],
        "over_limit": [2.6 * 0.2, 0],
        "off_centre": [0.5 * 0.2, 0],
        "discomfort": [9 * 0.2, 0],
        "rushing": [(speed**2 / (2 * (line_gap - 1.5)) - 1.5) * 0.2, 0],
        "tailgating": [(8 - 1.5 + 1 - leader_gap / (1.5 + speed)) * 0.2, 0],
        "idling": [0, 0.2],
    }
    for name, values in expected.items():
        assert reward(name) == pytest.approx(values, abs=1e-3), name


def test_a_blind_driver_sees_nobody():
    env = make(ring(), cars=40, blind_share=0.5)
    obs = drive(env, COAST)[0]
    is_blind = seen(env, obs, "ego")["blind"] > 0
    assert 10 < is_blind.sum() < 30
    np.testing.assert_array_equal(env.layout.split(obs)["partners"].any(axis=(1, 2)), ~is_blind)
    np.testing.assert_array_equal(seen(env, obs, "ahead")["leader"][is_blind], 0)


def test_an_erratic_driver_brakes_whatever_its_action():
    env = make(street(), cars=1, num_envs=200, erratic_share=1)
    braking = seen(env, drive(env, SPEED_UP, 30)[0], "ego")["braking"] > 0
    assert 5 < braking.sum() < 50
    np.testing.assert_array_equal(env.read("acceleration")[0] <= 0, braking)


def test_pedestrians_cross_from_kerb_to_kerb_and_never_walk_into_a_car():
    env = make(street(), cars=40, pedestrians=5)
    places = []
    for _ in range(600):
        assert not drive(env, BRAKE)[4]["collided"].any()
        agents = env.agents()
        walkers = agents[(agents.type == ObjectType.PEDESTRIAN) & agents.present]
        assert set(walkers.driver) <= {"scripted"}
        places += (walkers.y * np.sin(walkers.heading)).tolist()
    assert [min(places), max(places)] == pytest.approx([-4, 4], abs=0.25)


def test_a_car_that_hits_a_pedestrian_collides():
    env = make(street(), cars=1, pedestrians=1)
    for _ in range(1000):
        drive(env, BRAKE)
        if (walker := env.agents()[1:]).present and abs(walker.y) < 0.2:
            break
    env.set_poses([0], walker.x - 5, [0], speed=[20])
    assert any(drive(env, COAST)[4]["collided"][0] for _ in range(3))


def test_a_warped_map_keeps_its_lines_on_its_lanes_and_worlds_draw_it():
    env = make(street([SIGN], [Light((500, 0), (), 5)]), cars=1, warps=3, episode_length=1)
    for scene in env.scenes[1:]:
        end = scene.roads[9].points[-1]
        assert 1 < abs(end[0] - 1000) <= 100
        np.testing.assert_allclose(stop_lines(scene).points, [end * 0.5, end * 0.33], atol=1e-6)
    assert {(drive(env, COAST, 2), env.agents().scene[0])[1] for _ in range(40)} == {0, 1, 2, 3}


def test_speed_limits_are_raised_by_the_world():
    env = make(street(), cars=1, num_envs=300, limit_spread=0.5)
    limits = 10 * seen(env, drive(env, COAST)[0], "lane")["speed_limit"]
    assert [limits.min(), limits.max()] == pytest.approx([10, 15], abs=0.2)


def test_a_map_takes_as_many_cars_as_its_refusal_says():
    with pytest.raises(wb.InputError, match=r"'street' is too small for cars=94: its 1000 m.* 93$"):
        make(street(), cars=94)
    assert make(street(), cars=93).agents().present.all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scenes": straight((0, 0, 0, 1), name="bare")}, "'bare' has no driving lanes"),
        ({"goal_radius": 990}, "'street' is too small for a trip: it has 1000 m"),
        ({"dynamics": "idm", "time_step": 0.3}, "time_step=0.3: IDM"),
        ({"added_cars": 3}, "added_cars=3: selfplay takes cars"),
        ({"preset": "gpudrive"}, "preset='gpudrive': selfplay has no logs"),
        ({"car_lengths": (5, 4)}, "car_lengths runs from 5.0 down to 4.0"),
        ({"steering": (-2, 0, 2)}, "steering holds -2"),
        ({"rewards": {"collision": -9}}, r"set reward_ranges\['collision'\] to \(-9, -9\)"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.make("selfplay", **{"scenes": street()} | options)


def test_what_needs_a_log_or_a_free_goal_is_refused():
    env = make(street(), cars=1)
    with pytest.raises(wb.InputError, match="no logs"):
        env.expert_actions()
    with pytest.raises(wb.InputError, match="its own goals"):
        env.set_goals([0], [1], [1])
