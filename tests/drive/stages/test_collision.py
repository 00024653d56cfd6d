"""Real sizes, swept contact, fault, and who may appear where."""

import numpy as np
import pytest

import worldbatch as wb
from tests.drive.scenes import COAST, flagged, straight, two_way_road
from worldbatch.drive import Scene, geometry

PI = np.pi


def test_objects_touch_at_real_size_and_edges_keep_a_smaller_box():
    walker = straight((0, -2, 0, 10), (40, -0.95, 0, 0), length=[4, 0.8], width=[2, 0.8])
    assert flagged(walker)["collided"][0]
    assert not flagged(walker, collision_scale=0.7)["collided"][0]
    roads = [wb.drive.Road("edge", [(20, -0.8), (60, -0.8)])]
    kerb = straight((0, 0, 0, 10), roads=roads)
    assert not flagged(kerb)["off_road"][0]
    assert flagged(kerb, edge_scale=1)["off_road"][0]
    assert flagged(kerb, edge_scale=None)["off_road"][0]


@pytest.mark.parametrize("expert", [False, [False, True]])
def test_no_head_on_meeting_is_missed(expert):
    starts = np.linspace(100, 111, 23)
    scenes = [straight((0, 0, 0, 55), (x, 0, PI, 55), expert=expert) for x in starts]
    assert flagged(scenes)["collided"].all()


def test_fast_cars_that_pass_closely_do_not_collide():
    scenes = [straight((0, 0, 0, 55), (x, 2.05, PI, 55)) for x in np.linspace(100, 111, 23)]
    following = straight((0, 0, 0, 55), (4.2, 0, 0, 55))
    assert not flagged([*scenes, following])["collided"].any()


def test_both_cars_notice_a_jump_of_one_through_the_other():
    scene = straight((0, 0, 0, 10), (40, 0, 0, 1))
    found = flagged(scene, [[70, 0, 0, 0], [40, 0, 0, 0]], dynamics="state")
    assert found["collided"].tolist() == [True, True]
    assert found["at_fault"].tolist() == [True, False]


def test_the_swept_test_agrees_with_many_small_steps():
    rng = np.random.default_rng(0)

    def boxes():
        x, y, turn, velocity_x, velocity_y = rng.uniform(-8, 8, (5, 4000))
        size = rng.uniform(0.3, 3, (2, 4000))
        return geometry.Pose(x, y, np.cos(turn), np.sin(turn)), geometry.Box(
            *size, velocity_x, velocity_y
        )

    def touch(grown):
        found = False
        for time in np.linspace(0, 1, 400):
            moved = [
                geometry.Pose(pose[0] + body[2] * time, pose[1] + body[3] * time, *pose[2:])
                for pose, body in pair
            ]
            body = geometry.padded(pair[0][1], grown, grown)
            found |= geometry.boxes_touch(moved[0], body, moved[1], pair[1][1])
        return found

    pair = boxes(), boxes()
    met = geometry.swept_boxes_touch(*pair[0], *pair[1], 1.0)
    assert 0.1 < met.mean() < 0.9
    assert (met >= touch(0)).all()
    assert (met <= touch(0.05)).all()


@pytest.mark.parametrize("other_speed", [0, 10])
def test_an_overlap_from_the_start_is_no_collision(other_speed):
    found = flagged(straight((0, 0, 0, 10), (0, 1.8, 0, other_speed)))
    assert found["active"].sum() == 1 + (other_speed > 0)
    assert not found["collided"].any()


def test_a_car_that_starts_in_an_overlap_still_hits_others_and_cannot_drive_through():
    assert flagged(straight((0, 0, 0, 10), (0, 1.8, 0, 10), (30, -1, 0, 0)))["collided"][0]
    assert flagged(straight((0, 0, 0, 10), (3.8, 0, 0, 0)))["collided"][0]


@pytest.mark.parametrize(
    ("other", "blamed"),
    [
        ((30, -2, 0, 0), True),  # it stands
        ((20, -2, 0, 2), True),  # it is rear-ended
        ((-20, -2, 0, 15), False),  # it comes from behind, and drives right through
        ((20.5, -22, PI / 2, 4.2), False),  # it hits the side of a car that keeps its lane
    ],
)
def test_fault(other, blamed):
    found = flagged(straight((0, -2, 0, 5), other, expert=[False, True], roads=two_way_road()[2:]))
    assert (found["collided"][0], found["at_fault"][0]) == (True, blamed)


def test_a_car_that_stands_still_is_never_at_fault():
    scene = straight((0, 0, 0, 0), (30, 0, PI, 10), expert=[False, True], goal=[(50, 0), (0, 0)])
    found = flagged(scene)
    assert (found["collided"][0], found["at_fault"][0]) == (True, False)


@pytest.mark.parametrize("traffic", ["log", "idm"])
@pytest.mark.parametrize(("ahead", "is_held"), [(6, True), (16, True), (45, False)])
def test_a_logged_object_appears_only_where_nobody_must_brake_hard(ahead, is_held, traffic):
    scene = straight((0, 0, 0, 10), (20 + ahead, 0, 0, 0.2), expert=[False, True])
    late = Scene(**vars(scene) | {"valid": [[True] * 91, np.arange(91) >= 20]})
    env = wb.make("drive", scenes=late, on_infraction="ignore", traffic=traffic)
    env.reset()
    present, hits = [], []
    for _ in range(60):
        hits.append(env.step([COAST])[4]["collided"][0])
        present.append(env.agents().present[1])
    assert present[19] != is_held
    assert present[-1]
    assert not (is_held and any(hits))


def test_without_safe_spawning_a_replayed_object_appears_regardless():
    scene = straight((0, 0, 0, 10), (26, 0, 0, 0))
    late = Scene(**vars(scene) | {"valid": [[True] * 91, np.arange(91) >= 20]})
    assert flagged(late, safe_spawning=False)["collided"][0]


@pytest.mark.parametrize(("safe", "collides"), [(True, False), (False, True)])
def test_a_car_does_not_respawn_in_front_of_a_faster_one(safe, collides):
    goals = [(8, 0), (500, 0)]
    scene = straight((0, 0, 0, 3), (-55, 0, 0, 20), goal=goals, expert=[False, True])
    env = wb.make("drive", scenes=scene, safe_spawning=safe)
    env.reset()
    infos = [env.step([COAST])[4] for _ in range(60)]
    assert any(info["collided"][0] for info in infos) == collides
    assert any(info["episode_start"][0] for info in infos)


def test_time_to_collision_is_the_gap_over_the_closing_speed():
    env = wb.make("drive", scenes=straight((0, 0, 0, 10), (24, 0, 0, 2), (0, 5, 0, 10)))
    env.reset()
    assert env.times_to_collision() == pytest.approx([2.5, 5, 5], abs=0.01)


def test_a_car_whose_start_overlaps_a_parked_one_a_little_respawns():
    env = wb.make("drive", scenes=straight((0, 0, 0, 10), (0, 1.8, 0, 0), goal=[(12, 0), (0, 1.8)]))
    env.reset()
    infos = [env.step([COAST])[4] for _ in range(40)]
    assert sum(info["episode_start"][0] for info in infos) == 3
    assert not any(info["collided"][0] for info in infos)
