"""Packing with continuous sizes, against height maps and the slow stack rule."""

import itertools

import numpy as np
import pytest

import worldbatch as wb
from tests.pack import reference
from tests.pack.stack_reference import TIE, margin
from tests.pack.stages.test_rules import moments
from worldbatch.evaluate import RandomPolicy, evaluate
from worldbatch.pack import ContinuousEnv

BIN = (9, 7, 12)


def on_whole_numbers(**options):
    """Return an env whose boxes a height map can hold."""
    sizes = {"min_item": (1, 1, 1), "max_item": (5, 4, 3), "item_step": (1, 1, 1)}
    usual = {"bin": BIN, "num_envs": 2, "placement_slots": 500, "autoreset_mode": "disabled"}
    return wb.make("pack_continuous", **sizes | usual | options)


def height_map(boxes):
    heights = np.zeros(BIN[:2], int)
    for x, y, z, length, width, height in boxes.astype(int):
        heights[x : x + length, y : y + width] = z + height
    return heights


def maximal_spaces(heights):
    """Return every (x, y, x_end, y_end, z) that cannot grow along any side."""

    def floor(x, y, x_end, y_end):
        is_inside = min(x, y) >= 0 and x_end <= BIN[0] and y_end <= BIN[1]
        return heights[x:x_end, y:y_end].max() if is_inside else np.inf

    spans = (itertools.combinations(range(side + 1), 2) for side in BIN[:2])
    rects = [(x, y, x_end, y_end) for (x, x_end), (y, y_end) in itertools.product(*spans)]
    return [
        (*rect, floor(*rect))
        for rect in rects
        if all(floor(*rect + grown) > floor(*rect) for grown in np.diag([-1, -1, 1, 1]))
    ]


@pytest.mark.parametrize("rotation", [False, "all"])
def test_candidates_are_the_corners_of_the_maximal_spaces(rotation):
    env = on_whole_numbers(stability="none", rotation=rotation, num_envs=1)
    for _ in moments(env, 9):
        heights, item = height_map(env.boxes()[0]), env.items()[0, 0].astype(int)
        sizes = reference.sizes_as_turned(item, rotation)
        expected = {
            (x, y, z, *size)
            for (left, front, right, back, z), size in itertools.product(
                maximal_spaces(heights), sizes
            )
            if (np.add((left, front, z), size) <= (right, back, BIN[2])).all()
            for x, y in itertools.product((left, right - size[0]), (front, back - size[1]))
            if heights[x : x + size[0], y : y + size[1]].max() == z
        }
        assert sorted(map(tuple, env.candidates()[0].tolist())) == sorted(expected)


def test_features_match_those_of_a_height_map():
    env, compared = on_whole_numbers(), 0
    names = [feature.name for feature in env.layout["placements"].features]
    grid = wb.pack.PackOptions(bin=BIN)
    for obs, _ in moments(env, 14):
        for row, candidates in enumerate(env.candidates()):
            heights = height_map(env.boxes()[row])
            for slot, box in list(enumerate(candidates.astype(int)))[::5]:
                found = dict(
                    zip(names, env.layout.split(obs)["placements"][row, :, slot], strict=True)
                )
                expected = reference.features(heights, box[:2], box[3:], None, grid, (1, 1))
                for name in "mean_height", "support", "wall", "contact", "level", "lower":
                    assert found[name] == pytest.approx(expected[name], abs=1e-5), name
                assert found["trapped_volume"] * 3 == pytest.approx(expected["trapped"], abs=1e-5)
                assert found["action"] == slot
                compared += 1
    assert compared > 40


def test_boxes_of_any_size_stay_apart_and_inside_and_stand():
    options = {"bin": (1.2, 0.8, 1), "item_step": (0, 0, 0.2), "autoreset_mode": "disabled"}
    env = wb.make("pack_continuous", num_envs=8, rotation=True, **options)
    filled = np.max([info["utilisation"] for _, info in moments(env, 60)], axis=0)
    for boxes, utilisation in zip(env.boxes(), filled, strict=True):
        low, high = boxes[:, :3], boxes[:, :3] + boxes[:, 3:]
        shared = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
        assert (shared > 1e-9).all(axis=2).sum() == len(boxes) > 5
        assert ((low >= 0) & (high < np.add(options["bin"], 1e-9))).all()
        assert margin(boxes, 1) > -TIE
        assert utilisation == pytest.approx(boxes[:, 3:].prod(axis=1).sum() / 0.96, rel=1e-5)
    assert env.counts["rects_dropped"] == env.counts["stacks_full"] == 0


@pytest.mark.parametrize(
    ("side", "box"), [(1, 1 / 3), (0.3, 0.1), (1e9, 3.3e8), (0.9, np.float32(0.3))]
)
def test_27_equal_boxes_go_in_where_27_fit(side, box):
    env = wb.make("pack_continuous", bin=(side,) * 3, items=np.full((1, 28, 3), box))
    env.reset()
    for _ in range(27):
        candidates = env.candidates()[0]
        info = env.step([np.lexsort(candidates[:, :3].T)[0]])[4]
    assert (info["items_packed"][0], info["active"][0]) == (27, False)


def test_the_lowest_candidates_get_the_slots_and_the_rest_are_counted():
    items = [[[0.5, 0.4, 0.3], [0.2, 0.3, 0.1]]]
    few, all_ = (wb.make("pack_continuous", items=items, placement_slots=n) for n in (4, 64))
    for env in few, all_:
        env.reset()
        env.step([0])
    assert sorted(few.candidates()[0][:, 2]) == sorted(all_.candidates()[0][:, 2])[:4]
    assert few.counts["placements_dropped"] >= len(all_.candidates()[0]) - 4 > 0


def test_an_empty_slot_is_an_illegal_action():
    env = wb.make("pack_continuous", num_envs=2)
    assert env.reset()[1]["action_mask"].sum(axis=1).tolist() == [4, 4]
    _, reward, terminated, _, info = env.step([3, 4])
    assert terminated.tolist() == info["illegal_action"].tolist() == [False, True]
    assert reward.tolist() == pytest.approx([10 * env.boxes()[0][0, 3:].prod(), 0])


def test_evaluation_plays_each_sequence_once_and_keeps_its_densities():
    items = [[[side / 10, 1, 1, 0.5]] for side in range(1, 8)]
    options = {"items": items, "num_envs": 3, "densities": True}
    report = evaluate(ContinuousEnv, options, RandomPolicy)
    assert report.samples["utilisation"] == pytest.approx(np.arange(1, 8) / 10)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"items": "cut2"}, "cuts up whole cells"),
        ({"min_item": (0.6, 0.1, 0.1)}, "min_item=.* larger than max_item="),
        ({"bin": (1000, 1000, 1000), "max_item": (1, 1, 1), "min_item": (1, 1, 1)}, "their unit"),
        ({"items": [[[0.5, 1.5, 0.5]]]}, "does not fit bin="),
        ({"items": [[[0.5, -0.5, 0.5]]]}, "item 0 of sequence 0"),
        ({"stability": "paper"}, "choose from 'stack', 'none'"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.make("pack_continuous", **options)


@pytest.mark.slow
def test_training_learns(tmp_path):
    sizes = {"num_envs": 256, "batch_size": 4096, "minibatch_size": 512}
    policy = wb.train("pack_continuous", tmp_path, steps=60_000, quiet=True, **sizes)
    learnt, random = (
        evaluate(ContinuousEnv, {"num_envs": 256}, each).means["utilisation"]
        for each in (policy.attach, RandomPolicy)
    )
    assert learnt > 1.3 * random
