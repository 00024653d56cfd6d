"""What both presets share: other options on top of them, and the promises of every env."""

import pickle

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import worldbatch as wb
from tests.drive.scene_files import write_scene
from tests.drive.scenes import clutter, straight
from tests.tasks import assert_same, play
from worldbatch.drive import DriveOptions, convert
from worldbatch.drive.presets import maps

both = pytest.mark.parametrize("preset", ["gpudrive", "pufferdrive"])


def test_given_options_win_even_where_they_are_the_usual_ones():
    options = DriveOptions.parse({"preset": "pufferdrive", "episode_length": 91, "radius": 9})
    assert (options.episode_length, options.radius, options.partner_slots) == (91, 9, 63)
    assert DriveOptions.parse(options.as_dict()) == options
    ours = DriveOptions.parse({"preset": "gpudrive", "dynamics": "bicycle", "encoding": "plain"})
    assert (ours.steering_angles, ours.partner_slots) == (DriveOptions.steering_angles, 8)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"preset": "waymax"}, "choose from 'gpudrive', 'pufferdrive'"),
        ({"dynamics": "gpudrive"}, "needs preset='gpudrive'"),
        ({"preset": "gpudrive", "encoding": "pufferdrive"}, "needs preset='pufferdrive'"),
        ({"preset": "gpudrive", "on_goal": "ghost"}, "needs preset='pufferdrive'"),
        ({"preset": "gpudrive", "lane_slots": 50}, "lane_slots=50: .* has road_slots"),
        ({"road_slots": 50}, "road_slots=50: .* has lane_slots and edge_slots"),
        ({"road_thinning": 1}, "applies to presets alone"),
        ({"steering_angles": [0, -2]}, "steering_angles holds -2"),
        ({"preset": "pufferdrive", "steering_angles": [1.571]}, "within ±1.5"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.make("drive", **options)


@both
def test_one_index_picks_from_grids_of_ones_own(preset):
    grids = {"accelerations": [0, 2], "steering_angles": [-0.3, 0, 0.3]}
    env = wb.make("drive", preset=preset, scenes=straight((0, 0, 0, 5)), **grids)
    assert env.single_action_space == Discrete(6)
    env.reset()
    env.step([5])
    assert env.agents().speed[0] == pytest.approx(5.2)
    assert env.agents().heading[0] > 0.02


@both
@pytest.mark.parametrize("slots", [0, 3, 21])
def test_fewer_slots_hold_the_head_of_the_same_lists(preset, slots):
    scene = clutter(2, roads=200)
    whole = wb.make("drive", preset=preset, scenes=scene)
    cut = wb.make("drive", preset=preset, scenes=scene, partner_slots=slots, road_slots=slots)
    expected, parts = (env.layout.split(env.reset()[0]) for env in (whole, cut))
    np.testing.assert_array_equal(parts["ego"], expected["ego"])
    for name in "partners", "roads":
        np.testing.assert_array_equal(parts[name], expected[name][..., :slots])


@both
def test_a_copy_and_another_thread_count_play_on_alike(preset):
    options = {"scenes": [clutter(3, cars=20, span=20), clutter(4, cars=9)], "num_envs": 50}
    env, other = (
        wb.make("drive", preset=preset, episode_length=12, threads=threads, **options)
        for threads in (1, 3)
    )
    results = play(env, 8)
    assert_same(results, play(other, 8))
    start, copy = (results[-1][0], results[-1][-1]), pickle.loads(pickle.dumps(env))
    assert_same(play(env, 20, start), play(copy, 20, start))


@both
def test_the_expert_reaches_its_goal(preset):
    env = wb.make("drive", preset=preset, towns=1, on_infraction="ignore")
    env.reset()
    arrived = [env.step(env.expert_actions()[0])[-1]["reached_goal"] for _ in range(90)]
    assert np.any(arrived, axis=0).mean() > 0.9


@both
def test_a_scenes_map_is_cut_again_only_for_another_thinning(preset, monkeypatch):
    scene, thinnings, thin = clutter(0), [], maps._thin

    def counting(points, starts, thinning, kept):
        thinnings.append(thinning)
        thin(points, starts, thinning, kept)

    monkeypatch.setattr(maps, "_thin", counting)
    for thinning in 0.1, 0.1, 5:
        wb.plan("drive", preset=preset, scenes=[scene, scene], road_thinning=thinning)
    assert thinnings == [0.1, 5]


def test_a_store_is_held_whole(tmp_path):
    for index in range(8):
        write_scene(tmp_path / f"scenes/{index}.json")
    convert(tmp_path / "scenes", tmp_path / "store")
    stored, plain = (
        wb.make("drive", preset="gpudrive", scenes=tmp_path / folder, num_envs=1)
        for folder in ("store", "scenes")
    )
    np.testing.assert_allclose(stored.reset()[0], plain.reset()[0], atol=1e-5)


@both
def test_a_mirrored_world_is_observed_with_left_and_right_swapped(preset):
    plain, mirrored = (
        env.layout.split(env.reset()[0])
        for share in (0, 1)
        for env in [wb.make("drive", preset=preset, scenes=clutter(5), mirroring=share)]
    )
    layout = wb.make("drive", preset=preset, scenes=clutter(5)).layout
    for part in layout:
        signs = [-1 if f.name in ("y", "goal_y", "sin", "heading") else 1 for f in part.features]
        swapped = np.moveaxis(mirrored[part.name], 1, -1) * signs
        np.testing.assert_allclose(swapped, np.moveaxis(plain[part.name], 1, -1), atol=1e-6)
