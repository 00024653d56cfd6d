import cmath
import math
from dataclasses import replace

import numpy as np
import pytest

import worldbatch as wb
from tests.drive import reference
from tests.drive.scenes import clutter, straight
from worldbatch.drive import Road, RoadType

COAST = 3 * 13 + 6
CODES = {RoadType.EDGE: 1, RoadType.LANE: 3}


def started(scenes, **options):
    env = wb.make("drive", preset="gpudrive", scenes=scenes, **options)
    return env, env.reset()[0]


def coast(env, steps):
    return [env.step(np.full(env.num_envs, COAST)) for _ in range(steps)]


def classic(position, heading, speed, length, acceleration, steering):
    mean, slip = abs(speed) + 0.05 * acceleration, math.atan(math.tan(steering) / 2)
    turn = 0.1 * mean * math.cos(slip) * math.tan(steering) / length
    moved = 0.1 * mean * cmath.exp(1j * (heading + slip))
    return position + moved, heading + turn, abs(speed) + 0.1 * acceleration


def observation(scene, agents, own):
    """Return a row as GPUDrive lays it out, for a scene whose roads are single segments."""
    facing = cmath.exp(1j * agents.heading[own])

    def seen(point):
        local = (point - complex(agents.x[own], agents.y[own])) / facing
        return abs(local) <= 50, [local.real / 1000, local.imag / 1000]

    def turns(direction):
        return cmath.phase(direction / facing) / math.tau

    def size(index):
        return [agents.length[index] / 30, agents.width[index] / 15]

    partners, roads = [], []
    for other in np.flatnonzero(agents.present & (np.arange(len(agents)) != own)):
        in_range, place = seen(complex(agents.x[other], agents.y[other]))
        heading = turns(cmath.exp(1j * agents.heading[other]))
        partners += [[abs(agents.speed[other]) / 100, *place, heading, *size(other)]] * in_range
    for road in scene.roads:
        begin, end = map(complex, road.points @ (1, 1j))
        in_range, place = seen((begin + end) / 2)
        box = [abs(end - begin) / 200, 0.001, 0.001, turns(end - begin)]
        roads += [[*place, *box, *np.eye(7)[CODES[road.type]]]] * in_range
    goal = seen(complex(agents.goal_x[own], agents.goal_y[own]))[1]
    touches = agents.collided[own] | agents.off_road[own]
    ego = [abs(agents.speed[own]) / 100, *size(own), *goal, touches]
    partners, roads = partners + [[0] * 6] * 63, roads + [np.eye(13)[6]] * 200
    return np.concatenate([ego, *partners[:63], *roads[:200]])


@pytest.mark.parametrize("action_type", ["discrete", "continuous"])
def test_every_action_moves_a_car_as_the_classic_model_does(action_type):
    scene = straight(
        *[(0, 20 * car, car, car % 5 * 2.5 + 0.1) for car in range(91)], goal=[(1e3, 0)] * 91
    )
    env, _ = started(scene, max_objects=None, action_type=action_type)
    grids = np.linspace(-4, 4, 7).round(3), np.linspace(-np.pi, np.pi, 13).round(3)
    controls = np.stack(np.meshgrid(*grids, indexing="ij"), -1).reshape(91, 2)
    actions = np.arange(91) if action_type == "discrete" else controls / (4, 3.142)
    for _ in range(3):
        cars = env.agents()
        env.step(actions)
        states = zip(cars.x + 1j * cars.y, cars.heading, cars.speed, controls, strict=True)
        place, heading, speed = np.array([classic(*car, 4, *a) for *car, a in states]).T
        cars = env.agents()
        np.testing.assert_allclose(cars.x + 1j * cars.y, place, rtol=0, atol=1e-3)
        np.testing.assert_allclose(np.exp(1j * cars.heading), np.exp(1j * heading), atol=1e-4)
        np.testing.assert_allclose(cars.speed, speed.real, atol=1e-5)


@pytest.mark.parametrize(("seed", "roads"), [(0, 600), (1, 90)])
def test_observations_and_contacts_match_the_reference(seed, roads):
    scene = replace(clutter(seed, cars=40, roads=roads), expert=np.arange(40) % 3 == 0)
    env, obs = started(scene, on_infraction="ignore")
    assert obs.shape[1] == 2984
    edges, touching = reference.segments(scene, RoadType.EDGE), 0
    for _ in range(3):
        agents = env.agents()
        for own in np.flatnonzero((agents.row >= 0) & agents.present):
            expected = observation(scene, agents, own)
            np.testing.assert_allclose(obs[agents.row[own]], expected, rtol=0, atol=1e-5)
            assert agents.collided[own] == reference.collided(agents, own)
            thin, thick = (
                reference.touches_segments(reference.corners(agents, own, grow), *edges)
                for grow in (0, 0.1)
            )
            assert thin <= agents.off_road[own] <= thick
            touching += thin
        obs, *_ = env.step(env.action_space.sample())
    assert touching > 3


def test_crossings_and_signs_are_one_box_each_and_driveways_are_dropped():
    outline = [(10, 0), (12, 0), (12, 6), (10, 6), (9, 3)]
    roads = [Road("driveway", outline), Road("crosswalk", outline), Road("stop_sign", [(5, 9)])]
    env, obs = started(straight((0, 0, 0, 10), roads=[*roads, Road("line", [(0, 2), (8, 2)])]))
    expected = [
        [0.011, 0.003, 0.03, 0.01, 0.001, 0.25, *np.eye(7)[4]],
        [0.005, 0.009, 0.002, 0.002, 0.01, 0, *np.eye(7)[6]],
        [0.004, 0.002, 0.04, 0.001, 0.001, 0, *np.eye(7)[2]],
        np.eye(13)[6],
    ]
    np.testing.assert_allclose(env.layout.split(obs)["roads"][0].T[:4], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("road", "kind", "is_hit"),
    [
        (Road("edge", [(-9, 0.79), (9, 0.79)]), "vehicle", True),
        (Road("edge", [(-9, 0.81), (9, 0.81)]), "vehicle", False),
        (Road("edge", [(-9, 0), (9, 0)]), "cyclist", False),
        (Road("stop_sign", [(1, 0.89)]), "cyclist", True),
    ],
)
def test_edges_have_a_thickness_and_signs_are_in_the_way(road, kind, is_hit):
    env, _ = started(straight((0, 0, 0, 10), roads=[road], type=kind), controlled="all")
    assert coast(env, 1)[0][-1]["off_road"][0] == is_hit


def test_a_collision_removes_both_cars_a_step_late():
    scene = straight((0, 0, 0, 10), (5.5, 0, 0, 0), (0, 9, 0, 10))
    env, _ = started(scene, rewards={"collision": -0.5})
    results = coast(env, 5)
    assert [reward[0] for _, reward, *_ in results] == [0, 0, -0.5, -0.5, 0]
    assert [terminated[0] for _, _, terminated, *_ in results] == [0, 0, 0, 1, 0]
    partners = [env.layout.split(obs)["partners"][1].any(axis=0).sum() for obs, *_ in results]
    assert partners == [2, 2, 2, 0, 0]


def test_logs_replay_a_step_late_and_end_at_their_goals():
    scene = straight((0, 0, 0, 10), (0, 9, 0, 10), expert=[0, 1], goal=[(6.5, 0), (4.5, 9)])
    env, _ = started(scene)
    places, rewards = [], []
    for _ in range(5):
        _, reward, terminated, *_ = coast(env, 1)[0]
        agents = env.agents()
        places.append(round(agents.x[1], 3) if agents.present[1] else None)
        rewards.append(reward[0])
    assert places == [0, 1, 2, 3, None]
    assert rewards == [0, 0, 0, 0, 1]
    assert terminated[0]


def test_a_parked_car_is_always_seen_but_solid_only_while_its_log_is_valid():
    valid = np.arange(91) < [[91], [4]]
    env, _ = started(straight((0, 0, 0, 10), (5.5, 0, 0, 0), valid=valid), on_infraction="ignore")
    results = coast(env, 6)
    assert [info["collided"][0] for *_, info in results] == [0, 0, 1, 1, 0, 0]
    assert all(env.layout.split(obs)["partners"].any() for obs, *_ in results)


def test_the_first_vehicles_in_gpudrives_order_are_created():
    marks = {"sdc": 5, "to_predict": np.arange(6) == 4, "of_interest": np.arange(6) == 3}
    scene = straight(*[(0, 5 * car, 0, 10) for car in range(6)], type=[2, 1, 1, 1, 1, 1], **marks)
    env, obs = started(scene, max_objects=4)
    agents = env.agents()
    assert agents.index[np.argsort(agents.row)].tolist() == [5, 4, 3, 1]
    assert env.layout.split(obs)["partners"][0, 2, :4] * 1000 == pytest.approx([-5, -10, -20, 0])
    assert env.counts["objects_dropped"] == 1
