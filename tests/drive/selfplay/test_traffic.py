import numpy as np
import pytest

import worldbatch as wb
from tests.drive.selfplay.maps import BRAKE, COAST, crossroads, drive, make, ring

INFRACTIONS = "collided", "off_road", "wrong_way", "ran_red_light", "ran_stop_sign"


def test_idm_starts_where_a_policy_does():
    towns = wb.drive.generate_closed_towns(2)
    policy, idm = (make(towns, dynamics=name).agents() for name in ("scaled_bicycle", "idm"))
    for name in "x", "y", "length", "goal_x":
        np.testing.assert_array_equal(getattr(policy, name), getattr(idm, name))
    assert set(idm.driver) == {"idm"}


def test_idm_drives_through_towns_without_an_infraction():
    env = make(wb.drive.generate_closed_towns(3), dynamics="idm", cars=30)
    metres = 0
    for _ in range(2000):
        info = drive(env, COAST)[4]
        assert not any(info[name].any() for name in INFRACTIONS)
        metres += env.read("speed")[0] / 10
    assert metres.min() > 200


def test_idm_changes_lanes_to_pass_a_car_that_stands_in_its_way():
    env = make(ring(), cars=2, added_traffic=3, on_infraction="ignore")
    env.set_poses([0, 1], [80, -83.5], [0, 0], heading=[np.pi / 2, -np.pi / 2])
    angles = []
    for _ in range(1500):
        drive(env, BRAKE)
        cars = env.agents()
        assert not (cars.collided | cars.off_road).any()
        angles.append(np.angle(cars.x + 1j * cars.y)[cars.driver == "idm"])
    turns = np.angle(np.exp(1j * np.diff(angles, axis=0)))
    assert abs(turns).max() < 0.02  # none was taken out of a jam
    assert (turns.sum(axis=0) > 4 * np.pi).all()


@pytest.mark.parametrize(("yielding", "minor"), [(5, 0), (105, 1)])
def test_idm_gives_way_at_a_yield_sign(yielding, minor):
    env = make(crossroads(yielding), dynamics="idm", cars=10, num_envs=80)
    speeds = [], []
    for _ in range(1200):
        assert not drive(env, COAST)[4]["collided"].any()
        x, y, speed, active, started = env.read("x", "y", "speed", "active", "start_clock")
        active &= env.read("clock")[0][0] - started > 100  # those that had time to speed up
        for road, along in enumerate([x - 220, y]):  # the scene's frame starts at lane 0
            speeds[road].extend(speed[active & (along > -20) & (along < -5)])
    assert np.mean(speeds[minor]) < 4
    assert np.mean(speeds[1 - minor]) > 7
