import numpy as np
import pytest

import worldbatch as wb
from tests.drive.selfplay.maps import COAST, drive, make, ring, seen, street
from worldbatch.drive import Light, Road
from worldbatch.drive.selfplay.tables import LANE_CHANGE, ROUTE_POINTS, UNREACHABLE


def town(**options):
    return make(wb.drive.generate_closed_towns(2)[1:], dynamics="idm", cars=40, **options)


def successors(model, lane):
    return model.links[slice(*model.link_ranges[lane])].tolist()


def bellman_ford(model, target):
    lengths = [np.inf] * model.lane_count[0]
    lengths[target] = 0
    before = None
    while lengths != before:
        before = list(lengths)
        for lane in range(len(lengths)):
            ways = [(each, 0) for each in successors(model, lane)]
            ways += zip(
                model.beside_lanes[lane], LANE_CHANGE - model.beside_alongs[lane], strict=True
            )
            for other, extra in ways:
                if other >= 0:
                    way = float(extra + model.lane_lengths[other]) + lengths[other]
                    lengths[lane] = min(lengths[lane], way)
    return np.minimum(lengths, UNREACHABLE)


@pytest.mark.parametrize("scene", [ring, street, lambda: wb.drive.generate_closed_towns(2)[1]])
def test_route_lengths_are_the_shortest_paths(scene):
    model = make(scene(), cars=2, destinations=3)._model
    for lengths, target in zip(model.route_lengths, model.destination_lanes[0], strict=True):
        expected = bellman_ford(model, target)
        np.testing.assert_allclose(lengths[: len(expected)], expected, rtol=1e-5)


def test_their_memory_grows_with_the_map_and_not_with_its_square():
    def size(maps):
        buffers = wb.plan("selfplay", scenes=maps, cars=2, warps=0).buffers
        return {each.name: each.nbytes for each in buffers}

    for sizes in map(size, [street(), wb.drive.generate_closed_towns(1)]):
        assert sizes["model.route_lengths"] == 64 * sizes["model.lane_lengths"]


def test_on_a_straight_street_the_route_to_the_goal_is_the_distance_to_it():
    env = make(street(), cars=5)
    obs, *_ = drive(env, COAST)
    cars = env.agents()
    share = seen(env, obs, "ego")["goal_route"]
    np.testing.assert_allclose(100 * share / (1 - share), cars.goal_x - cars.x, atol=0.01)


def route_of(env, row):
    """Return the start of each segment of a row's route, and the metres to it from the car."""
    model = env._model
    lane, along, destination, following = (
        each[row] for each in env.read("lane", "along", "destination", "next_destination")
    )
    points, metres = [], [-along]
    while metres[-1] < 400:
        middle, half = model.segments[lane].view(np.complex64)
        points.append((middle - half, middle + half))
        metres.append(metres[-1] + 2 * abs(half))
        if lane == model.destination_lanes[0, destination]:
            destination = following
        left = model.route_lengths[destination] + model.lane_lengths
        lane = min(successors(model, lane), key=left.__getitem__)
    return np.array(points), np.array(metres)


def test_the_observed_route_and_leader_are_those_of_a_walk_along_the_shortest_path():
    env = town()
    obs, *_ = drive(env, COAST, 300)
    x, y, heading, length, gaps = env.read("x", "y", "heading", "length", "leader_gap")
    places = x + 1j * y
    route = env.layout.split(obs)["route"].reshape(-1, len(ROUTE_POINTS), 3)
    leaders = 0
    for row in range(env.num_envs):
        ends, metres = route_of(env, row)
        ahead = np.append(ROUTE_POINTS, np.arange(0.05, 70, 0.05))
        piece = metres.searchsorted(ahead).clip(1) - 1
        points = (
            ends[piece, 0]
            + np.diff(ends)[piece, 0] * (ahead - metres[piece]) / np.diff(metres)[piece]
        )
        local = (points[:8] - places[row]) * np.exp(-1j * heading[row]) / ROUTE_POINTS
        np.testing.assert_allclose(route[row, :, :2] @ (1, 1j), local, atol=1e-3)

        misses = abs(points[8:, None] - places)
        is_ahead = ((places - places[row]) * np.exp(-1j * heading[row])).real > 0
        on_route = np.flatnonzero((misses.min(axis=0) < 0.5) & is_ahead)
        if len(on_route):
            leaders += 1
            bumpers = ahead[8:][misses.argmin(axis=0)] - (length + length[row]) / 2
            assert gaps[row] < bumpers[on_route].min() + 0.3
        elif np.delete(misses, row, axis=1).min() > 6:
            assert gaps[row] > 60
    assert leaders >= 5


@pytest.mark.parametrize(("goals", "least", "most"), [("route", 10, 25), ("map", 0.5, 6)])
def test_a_car_that_follows_its_route_gets_goal_after_goal(goals, least, most):
    env = town(goals=goals)
    reached = metres = progress = 0
    for _ in range(1500):
        reached += drive(env, COAST)[4]["reached_goal"].sum()
        metres += env.read("speed")[0].sum() / 10
        progress += env.read("route_progress")[0].sum()
    assert least < reached / (metres / 1000) < most
    assert progress == pytest.approx(metres, rel=0.1)


def test_a_trip_ends_where_no_destination_is_left():
    env = make(street(), cars=1, on_finish="idle")
    env.set_poses([0], [950], [0], speed=[10])
    ends = [drive(env, COAST)[2][0] for _ in range(46)]
    assert ends == [False] * 45 + [True] or ends == [False] * 44 + [True, False]
    assert not any(np.concatenate(env.read("collided", "off_road", "wrong_way")))


def test_the_leader_and_the_next_line_are_measured_from_the_nose():
    sign = Road("stop_sign", [(330, -4)], z=0, lanes=[3], stops=[30])
    env = make(street([sign]), cars=2, car_lengths=(4, 4))
    obs, _ = env.set_poses([0, 1], [280, 310], [0.5, 0], speed=[10, 4])
    ahead = {name: values[0] for name, values in seen(env, obs, "ahead").items()}
    assert ahead["leader"] == pytest.approx(8 / (26 + 8))
    assert ahead["leader_closing"] == pytest.approx(0.6)
    assert ahead["leader_braking"] == pytest.approx(36 / (2 * 24.5) / 4)
    assert ahead["stop_sign"] == pytest.approx(8 / (48 + 8))
    assert ahead["sign_braking"] == pytest.approx(100 / (2 * 46.5) / 4)
    assert seen(env, obs, "lane")["offset"] == pytest.approx([0.25, 0])


def test_a_car_sees_the_colour_of_its_light_and_at_amber_whether_it_will_pass_in_time():
    env = make(street(lights=[Light((330, 0), (), 3)]), cars=1, car_lengths=(4, 4))
    margins = []
    for _ in range(260):
        drive(env, COAST)
        obs, _ = env.set_poses([0], [320], [0], speed=[5])
        ahead = seen(env, obs, "ahead")
        (shown,) = env.stop_lines().shows
        assert [name for name in ("red", "amber", "green") if ahead[name]] == [shown]
        margins += [10 * ahead["amber_margin"][0]] * (shown == "amber")
    np.testing.assert_allclose(sorted(margins), 0.5 * np.arange(1, 31) - 8, atol=1e-3)


def test_a_mirrored_world_shows_left_as_right():
    plain, mirrored = (make(ring(), cars=6, mirroring=share) for share in (0, 1))
    obs = drive(plain, (8, 9), 10)[0]
    other = drive(mirrored, (8, 5), 10)[0]
    np.testing.assert_array_equal(plain.agents().x, mirrored.agents().x)
    for part in "lane", "route":
        there = seen(mirrored, other, part)
        for name, values in seen(plain, obs, part).items():
            side, _, rest = name.partition("_")
            twin = {"left": f"right_{rest}", "right": f"left_{rest}"}.get(side, name)
            sign = -1 if side in ("offset", "sin", "y") else 1
            np.testing.assert_allclose(there[twin], sign * values, atol=1e-6, err_msg=name)
