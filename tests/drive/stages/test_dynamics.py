import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.drive import reference
from tests.drive.scenes import coast, started, straight


@settings(max_examples=30)
@given(
    heading=st.floats(-3.14, 3.14),
    speed=st.floats(-5, 35),
    length=st.floats(2, 15),
    actions=st.lists(st.tuples(st.floats(-1, 1), st.floats(-1, 1)), min_size=1, max_size=30),
)
def test_a_car_moves_as_the_reference_bicycle(heading, speed, length, actions):
    scene = straight((7, -3, heading, speed), length=length, goal=[(900, 900)])
    env = started(scene, action_type="continuous", collision_scale=0.7)
    state = 7 - 3j, heading, speed
    for pedal, wheel in actions:
        env.step([(pedal, wheel)])
        state = reference.bicycle(*state, length, 4 * pedal, 0.9 * wheel)
    car = env.agents()
    assert abs(car.x[0] + 1j * car.y[0] - state[0]) < 2e-3
    assert abs(np.exp(1j * car.heading[0]) - np.exp(1j * state[1])) < 1e-4
    assert car.speed[0] == pytest.approx(state[2], abs=1e-3)


def test_discrete_actions_index_the_grids_that_were_set():
    env = started(
        straight((0, 0, 0, 5)), accelerations=[0, 3], steering_angles=np.array([0, 1, -0.2])
    )
    assert env.single_action_space.nvec.tolist() == [2, 3]
    env.step([(1, 2)])
    position, heading, speed = reference.bicycle(0, 0, 5, 4, 3, -0.2)
    car = env.agents()[0]
    expected = position.real, position.imag, heading, speed
    assert (car.x, car.y, car.heading, car.speed) == pytest.approx(expected, abs=1e-5)


def test_braking_on_ends_in_reverse_at_five_metres_a_second():
    env = started(straight((0, 0, 0, 5)))
    for _ in range(40):
        env.step([(0, 6)])
    assert env.agents().speed[0] == pytest.approx(-5)


def test_others_replay_their_logs_without_lag_and_through_gaps():
    valid = np.ones((2, 91), bool)
    valid[1, 3:5] = False
    scene = straight(
        (0, 0, 0, 1), (0, 9, 1, 3), expert=[False, True], valid=valid, goal=[(99, 0)] * 2
    )
    env = started(scene)
    for step in range(1, 91):
        coast(env)
        other = env.agents()[1]
        assert other.present == valid[1, step]
        if other.present:
            assert (other.x, other.y) == pytest.approx(scene.position[1, step], abs=1e-4)


def test_after_the_log_those_at_rest_stay_and_those_moving_leave():
    cars = (0, 0, 0, 1), (0, 9, 0, 0), (0, 18, 0, 5)
    scene = straight(*cars, steps=11, expert=[False, True, True], goal=[(99, 0)] * 3)
    env = started(scene, episode_length=200)
    coast(env, 10)
    assert env.agents().present.tolist() == [True, True, True]
    for steps in 1, 188:
        coast(env, steps)
        assert env.agents().present.tolist() == [True, True, False]
    assert env.agents().x[0] == pytest.approx(19.9, abs=1e-3)


def test_log_dynamics_ignore_actions_and_hide_a_car_in_a_gap():
    valid = np.ones((2, 91), bool)
    valid[0, 5:9] = False
    scene = straight(
        (0, 0, 0, 10), (7, 3, np.pi / 2, 0), valid=valid, width=[2, 0.2], length=[1, 4.2]
    )
    env = started(scene, dynamics="log")
    for step in range(1, 12):
        info = env.step(env.action_space.sample())[4]
        assert not info["collided"][0]
        assert env.agents().present[0] == valid[0, step]
    assert env.agents().x[0] == pytest.approx(11)
