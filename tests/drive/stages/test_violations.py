"""Wrong-way driving, and whom a stop line binds."""

import numpy as np
import pytest

from tests.drive.scenes import flagged, moved, straight, two_way_road
from worldbatch.drive import DriveEnv, Light, Road, Scene
from worldbatch.evaluate import RandomPolicy, evaluate

RED = [Light((50, -2), ["stop"] * 91)]
SIGN = [
    *two_way_road()[:2],
    Road("lane", [(-50, -2), (50, -2)], id=1, successors=(2,)),
    Road("lane", [(50, -2), (400, -2)], id=2),
    Road("stop_sign", [(50, -4.5)], lanes=(2,)),
]


def logged(x, y=-2.0, **fields):
    return Scene(position=[np.column_stack(np.broadcast_arrays(x, y))], **fields)


def of_humans(scenes, **options):
    return evaluate(DriveEnv, {"scenes": scenes, "dynamics": "log", **options}, RandomPolicy).means


@pytest.mark.parametrize(
    ("y", "heading", "wrong"), [(-2, 0, False), (2, 0, True), (2, np.pi, False), (-0.1, 0, False)]
)
def test_wrong_way(y, heading, wrong):
    scene = straight((100, y, heading, 10), roads=two_way_road())
    assert flagged(scene)["wrong_way"][0] == wrong
    assert flagged(scene, 45, preset="pufferdrive")["wrong_way"][0] == wrong


def test_a_car_on_its_own_lane_is_not_wrong_way_among_more_lanes_than_the_grid_lists():
    # The cells' centres lie on one side of the car or the other, where oncoming lanes are nearer.
    oncoming = [Road("lane", [(400, y), (-50, y)]) for y in np.linspace(0.5, 1.5, 12)]
    oncoming += [Road("lane", lane.points * (1, -1)) for lane in oncoming]
    own = Road("lane", [(-50, 0), (400, 0)])
    assert not flagged(straight((100, 0, 0, 10), roads=[own, *oncoming]))["wrong_way"][0]
    assert flagged(straight((100, 0, 0, 10), roads=oncoming))["wrong_way"][0]


@pytest.mark.parametrize(("metres", "wrong"), [(2, 0), (12, 1)])
def test_a_swerve_is_not_wrong_way(metres, wrong):
    x = np.linspace(0, 45, 91)
    y = np.interp(x, [10, 12, 12 + metres, 14 + metres], [-2, 0.5, 0.5, -2])
    assert of_humans(logged(x, y, roads=two_way_road()))["wrong_way_rate"] == wrong


def test_a_red_light_binds_the_oncoming_lane_but_no_other_of_its_direction():
    assert flagged(straight((0, 2, 0, 10), roads=two_way_road(), lights=RED))["ran_red_light"][0]
    lanes = [Road("lane", [(-50, y), (400, y)]) for y in (-2, -5)]
    assert not flagged(straight((0, -5, 0, 10), roads=lanes, lights=RED))["ran_red_light"][0]


@pytest.mark.parametrize("start", [0, 42, 47])
def test_a_car_that_starts_near_a_stop_sign_has_not_halted(start):
    assert flagged(straight((start, -2, 0, 8), roads=SIGN))["ran_stop_sign"][0]


def turning(side, speed):
    """A car passes the line at x = 50, and then takes a bend of 8 m, or none."""
    way = np.arange(91) * 0.1 * speed - 8
    heading = side * np.clip(way / 8, 0, np.pi / 2)
    points = 42 - 2j + np.cumsum(np.exp(1j * heading)) * 0.1 * speed
    return logged(points.real, points.imag, roads=two_way_road()[2:3], lights=RED)


@pytest.mark.parametrize(
    ("side", "speed", "allowed", "ran"),
    [(-1, 3, True, 0), (-1, 3, False, 1), (-1, 9, True, 1), (1, 3, True, 1), (0, 3, True, 1)],
)
def test_only_a_slow_right_turn_may_pass_a_red_light(side, speed, allowed, ran):
    assert of_humans(turning(side, speed), turn_on_red=allowed)["red_light_rate"] == ran


@pytest.mark.parametrize("mirroring", [0, 1])
@pytest.mark.parametrize("keeps_left", [False, True])
@pytest.mark.parametrize(("to_kerb", "ran"), [(True, 0), (False, 1)])
def test_a_turn_on_red_never_crosses_oncoming_traffic(mirroring, keeps_left, to_kerb, ran):
    scene = Scene(**vars(turning(-1 if to_kerb else 1, 3)) | {"roads": two_way_road()[2:]})
    if keeps_left:
        lights = [Light((50, 2), ["stop"] * 91)]
        scene = Scene(**vars(moved(scene, 0, (0, 0), mirror=True)) | {"lights": lights})
    assert of_humans(scene, mirroring=mirroring)["red_light_rate"] == ran


def test_light_and_sign_rates_are_for_each_encounter():
    time = np.arange(91) * 0.1
    halting = np.interp(time, [0, 3, 5, 9], [20, 46, 46, 80])
    far = straight((100, -2, 0, 10), roads=SIGN)
    means = of_humans([logged(halting, roads=SIGN), logged(10 * time, roads=SIGN), far, far])
    assert (means["stop_sign_rate"], means["stop_signs_met"]) == (0.5, 0.5)
    road = {"roads": two_way_road(), "lights": RED}
    waiting = logged(np.interp(time, [0, 3], [20, 46]), goal=[(80, -2)], **road)
    means = of_humans([waiting, logged(10 * time, **road), far, far])
    assert (means["red_light_rate"], means["lights_met"]) == (0.5, 0.5)
