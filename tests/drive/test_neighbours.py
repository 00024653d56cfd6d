"""What users' stages read of a car's surroundings, in mirrored worlds too."""

import numpy as np
import pytest

import worldbatch as wb
from examples import tailgating
from tests.drive.scenes import COAST, moved, straight, two_way_road
from worldbatch.drive import lane, neighbour


@wb.stage
def everything(model, state, row, out):
    other, own = neighbour(model, state, row, 0), lane(model, state, row)
    out[0], out[1], out[2] = other.x, other.y, other.heading
    out[3], out[4], out[5] = other.velocity_x, other.velocity_y, other.length
    out[6], out[7], out[8], out[9] = other.type, own.valid, own.offset, own.heading_error
    out[10], out[11], out[12] = state.y[row], state.heading[row], state.sin[row]
    out[13], out[14], out[15] = state.yaw_rate[row], state.sideways[row], state.goal_y[row]
    out[16], out[17] = state.sideways_jerk[row], state.moved_y[row]


@wb.stage
def leftward(model, state, row):
    return state.yaw_rate[row]


SCENE = straight(
    (0, -1.5, 0, 10),
    (20, 2, np.pi / 2, 1),
    type=["vehicle", "cyclist"],
    roads=two_way_road(),
    goal=[(80, 1), (0, 0)],
)
OWN = {"observations": {"own": (everything, 18)}, "rewards": {"left": (leftward, 1)}}


def test_a_neighbour_and_the_lane_are_in_the_cars_frame():
    env = wb.make("drive", scenes=moved(SCENE, 1.0, (300, -70)), **OWN)
    own = env.layout.split(env.reset()[0])["own"].ravel()
    assert own[:10] == pytest.approx([20, 3.5, np.pi / 2, 0, 1, 4, 3, 1, 0.5, 0], abs=1e-3)


def test_a_stage_in_a_mirrored_world_sees_what_it_would_in_the_mirror_image():
    envs = [
        wb.make("drive", scenes=SCENE, mirroring=1, **OWN),
        wb.make("drive", scenes=moved(SCENE, 0, (0, 0), mirror=True), **OWN),
    ]
    for env in envs:
        env.reset()
    for _ in range(5):
        (obs, reward, *_), (its_obs, its_reward, *_) = (env.step([(3, 8)]) for env in envs)
        np.testing.assert_allclose(obs, its_obs, atol=1e-4)
        np.testing.assert_allclose(reward, its_reward, atol=1e-5)
    assert envs[0].agents().y[0] < -1.6  # the true world is as it was


def test_what_is_not_mirrored_is_refused():
    term = wb.stage(lambda model, state, row: model.segments[0, 1])
    with pytest.raises(wb.InputError, match=r"model\.segments.*mirroring=0"):
        wb.make("drive", scenes=SCENE, mirroring=0.5, rewards={"own": (term, 1)})


def test_a_neighbour_that_is_not_there_is_an_error():
    with pytest.raises(wb.InputError, match=r"no such neighbour.*test_neighbours.py, line"):
        wb.make("drive", scenes=straight((0, 0, 0, 10)), **OWN).reset()


def test_the_tailgating_example():
    scene = straight((0, 0, 0, 10), (9, 0, 0, 10), (5, 4, 0, 10))
    rewards = {"progress": 0, "step": 0, "tailgating": (tailgating.tailgating, 1)}
    env = wb.make("drive", scenes=scene, rewards=rewards)
    env.reset()
    assert env.step([COAST] * 3)[1] == pytest.approx([1, 0, 0], abs=1e-4)
