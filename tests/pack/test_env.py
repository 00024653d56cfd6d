import copy
import pickle

import numpy as np
import pytest

import worldbatch as wb
from tests.tasks import play
from worldbatch.evaluate import RandomPolicy, evaluate

THREE = np.array([[[4, 2, 3], [2, 5, 2], [3, 3, 3]]])


def started(**options):
    env = wb.make("pack", **options)
    return env, *env.reset()


def test_an_action_names_the_bin_the_orientation_and_the_corner():
    env, *_ = started(items=THREE, bin=(8, 6, 9), bins=3, rotation="all")
    _, reward, *_ = env.step([((2 * 6 + 3) * 8 + 5) * 6 + 1])
    assert env.single_action_space.n == 3 * 6 * 8 * 6
    assert env.boxes()[0].tolist() == [[2, 5, 1, 0, 3, 4, 2]]
    assert env.heights()[0, 2, 5:, 1:5].tolist() == [[2] * 4] * 3
    assert env.heights().sum() == 24
    assert reward[0] == pytest.approx(10 * 24 / (3 * 8 * 6 * 9))


def test_the_observation_shows_the_heights_and_the_known_items():
    env, *_ = started(items=THREE, preview=3)
    parts = env.layout.split(env.step([12])[0])
    np.testing.assert_allclose(parts["heights"] * 10, env.heights(), rtol=1e-6)
    np.testing.assert_allclose(parts["items"][0] * 5, [2, 5, 2, 3, 3, 3, 0, 0, 0])


def test_an_illegal_action_ends_the_episode_and_is_counted():
    env, _, info = started(items=THREE.repeat(2, axis=0))
    assert info["action_mask"][0, [0, 99]].tolist() == [True, False]
    _, reward, terminated, _, info = env.step([0, 99])
    assert terminated.tolist() == info["illegal_action"].tolist() == [False, True]
    assert (reward[1], env.heights()[1].sum(), env.counts["illegal_actions"]) == (0, 0, 1)


def test_an_episode_ends_with_its_items_or_when_one_fits_nowhere():
    env, *_ = started(items=[[[2, 2, 2], [2, 2, 2]], [[9, 9, 9], [2, 2, 2]]])
    assert env.step([0, 0])[2].tolist() == [False, True]
    _, _, terminated, _, info = env.step([0, 0])
    assert terminated.tolist() == [True, False]
    assert info["utilisation"].tolist() == pytest.approx([0.016, 0])
    assert env.counts["illegal_actions"] == 0


def test_a_restart_in_the_same_step_still_reports_how_the_episode_ended():
    env, *_ = started(items=[[[9, 9, 9]]], autoreset_mode="same_step")
    info = env.step([0])[4]
    assert info["episode_start"][0] & info["action_mask"][0, 0]
    assert (info["utilisation"][0], info["items_packed"][0]) == (pytest.approx(0.729), 1)
    assert env.reset()[1]["utilisation"][0] == 0


def test_row_i_starts_on_sequence_i_and_every_sequence_comes_up():
    env, *_ = started(items=[[[side, 1, 1]] for side in range(1, 6)], num_envs=2)
    firsts = [env.items()[:, 0, 0].tolist()]
    for _ in range(2):
        env.step([0, 0]), env.step([0, 0])
        firsts.append(env.items()[:, 0, 0].tolist())
    assert firsts == [[1, 2], [3, 4], [5, 1]]


@pytest.mark.parametrize(
    ("vertical", "allowed"), [(0, range(6)), (4, [0, 1]), (2, [2, 3]), (5, [0, 1, 4, 5])]
)
def test_an_item_turns_only_onto_the_sides_that_it_allows(vertical, allowed):
    env, _, info = started(items=[[[2, 3, 4, vertical]]] * 6, rotation="all")
    assert np.flatnonzero(info["action_mask"][0, ::100]).tolist() == list(allowed)
    refused = env.step(100 * np.arange(6))[4]["illegal_action"]
    assert np.flatnonzero(~refused).tolist() == list(allowed)


@pytest.mark.parametrize("items", ["rs", "cut2"])
@pytest.mark.parametrize("rotation", [False, True])
def test_a_world_without_candidates_takes_under_2_kb(items, rotation):
    """That is the env's own memory. With `copy`, a plan adds two copies of what a step returns."""
    plan = wb.plan("pack", items=items, rotation=rotation, placement_slots=0, copy=False)
    assert plan.total_bytes < 2000 * 1024


def test_rows_that_share_scratch_arrays_do_not_disturb_each_other():
    runs = [play(wb.make("pack", num_envs=999, threads=n, rotation=True), 12) for n in (1, 3)]
    np.testing.assert_array_equal(runs[0][-1][0], runs[1][-1][0])


def test_a_copy_does_not_need_the_file(tmp_path):
    np.save(tmp_path / "items.npy", THREE)
    env, *_ = started(items=tmp_path / "items.npy")
    (tmp_path / "items.npy").unlink()
    for twin in copy.deepcopy(env), pickle.loads(pickle.dumps(env)):
        twin.step([0])
        assert twin.items().tolist() == [[[2, 5, 2]]]


def test_evaluation_plays_each_sequence_once_whatever_the_batch():
    options = {"items": [[[side, 10, 10]] for side in range(1, 9)], "max_sequences": 7}
    report = evaluate(wb.pack.PackEnv, options | {"num_envs": 3}, RandomPolicy)
    assert report.samples["utilisation"] == pytest.approx(np.arange(1, 8) / 10)
    assert report.means["items_packed"] == 1


@wb.stage
def tallest_in_first_bin(model, state, row):
    tallest = 0
    for cell in range(model.length * model.width):
        tallest = max(tallest, state.heights[row, 0, cell])
    return tallest


def test_a_users_reward_reads_the_height_map():
    env, *_ = started(items=THREE, rewards={"volume": 0, "tall": (tallest_in_first_bin, -2)})
    assert env.step([37])[1][0] == -6


@pytest.mark.parametrize("box_slots", [None, 0])
def test_a_frame_shows_the_boxes_or_else_the_height_map(box_slots):
    pytest.importorskip("PIL")
    env, *_ = started(items=THREE, bins=2, box_slots=box_slots)
    empty = env.render()
    env.step([100])
    assert (env.render()[0][100:] != empty[0][100:]).any(axis=2).sum() > 2000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bin": (10, 10)}, "bin="),
        ({"bin": (10, 0, 10)}, "bin="),
        ({"bin": (5000, 5000, 10), "items": "rs"}, "bin=.* too many cells"),
        ({"bin": (1, 10, 10)}, "min_item=.* larger than bin="),
        ({"min_item": (6, 2, 2)}, "min_item=.* larger than max_item="),
        ({"min_item": (4, 4, 4), "bin": (10, 7, 10)}, "a width of 7 cannot be cut"),
        ({"rotation": "yes"}, "rotation="),
        ({"stability": "center"}, "choose from 'paper', 'centre', 'stack', 'none'"),
        ({"item_step": (2, 1, 1)}, "item_step=.* needs items='rs'"),
        ({"items": THREE, "stability": "stack", "densities": True}, "the items have none"),
        ({"items": "cut3"}, "neither a file nor one of rs, cut1, cut2"),
        ({"items": [[[2, 12, 2]]], "bin": (12, 9, 9)}, "not fit bin=.* with rotation=False"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.make("pack", **options)
