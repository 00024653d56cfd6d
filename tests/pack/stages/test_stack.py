"""The stack rule against its slow reference, and on stacks whose fate is known."""

import numpy as np
import pytest

import worldbatch as wb
from tests.pack import reference
from tests.pack.stack_reference import TIE, margin
from tests.tasks import play
from worldbatch.pack.items import ItemSource


def last_is_legal(placed, **options):
    """Place boxes of unit width and height, each given as x, length and density."""
    items = [[(length, 1, 1, 0, density) for _, length, density in placed]]
    env = wb.make("pack", items=items, bin=(12, 1, 9), stability="stack", **options)
    _, info = env.reset()
    for x, _, _ in placed[:-1]:
        assert info["action_mask"][0, x]
        info = env.step([x])[4]
    x = placed[-1][0]
    is_offered = info["action_mask"][0, x]
    assert env.step([x])[4]["illegal_action"][0] != is_offered
    return is_offered


def test_a_box_tips_before_its_centre_reaches_the_edge():
    assert last_is_legal([(0, 4, 1), (2, 3, 1)])
    assert not last_is_legal([(0, 4, 1), (2, 4, 1)])


def test_a_staircase_falls_though_each_step_alone_would_stand():
    steps = [(0, 5, 1), (2, 5, 1), (4, 5, 1)]
    assert last_is_legal(steps[:2])
    assert not last_is_legal(steps)


def test_a_load_tips_a_box_two_below():
    assert last_is_legal([(0, 5, 1), (2, 5, 1), (2, 5, 1), (2, 2, 2)])
    assert not last_is_legal([(0, 5, 1), (2, 5, 1), (2, 5, 1), (5, 2, 2)])


def test_densities_decide_unless_they_are_switched_off():
    light_on_the_end = [(0, 5, 1), (2, 5, 1), (5, 2, 0.1)]
    assert last_is_legal(light_on_the_end)
    assert not last_is_legal(light_on_the_end, densities=False)


def test_a_counterweight_lets_a_box_stand():
    assert last_is_legal([(0, 5, 1), (2, 5, 1), (2, 2, 5), (5, 2, 1)])


def test_a_bridge_passes_its_weight_to_both_piers():
    piers = [(0, 3, 1), (0, 5, 1), (8, 2, 1), (8, 2, 1)]
    assert last_is_legal([*piers, (4, 5, 0.1)])
    assert not last_is_legal([*piers, (4, 5, 2)])


@pytest.mark.parametrize("bins", [1, 2])
def test_masks_match_the_reference(bins):
    rng = np.random.default_rng(bins)
    sizes = rng.integers(1, (6, 6, 3), (3, 40, 3))  # low boxes are often level, and so are bridged
    densities = rng.uniform(0.1, 1, (3, 40))
    options = {"bin": (7, 6, 12), "bins": bins, "autoreset_mode": "disabled"}
    env = wb.make("pack", items=np.dstack([sizes, densities]), stability="stack", **options)
    _, info = env.reset()
    verdicts = []
    for step in range(18):
        masks = info["action_mask"].reshape(3, bins, 7, 6)
        for row in np.flatnonzero(info["active"]):
            boxes, bin = env.boxes()[row], rng.integers(bins)
            is_inside = boxes[:, 0] == bin
            bases = reference.resting_heights(env.heights()[row, bin], sizes[row, step], 12, "none")
            for x, y in rng.permutation(np.argwhere(bases > 0))[:6]:
                stack = [*boxes[is_inside, 1:], (x, y, bases[x, y], *sizes[row, step])]
                depth = margin(stack, densities[row, : step + 1][[*is_inside, True]])
                if abs(depth) > TIE:
                    assert masks[row, bin, x, y] == (depth > 0)
                    verdicts.append(depth > 0)
        info = env.step((info["action_mask"] * rng.random((3, bins * 42))).argmax(axis=1))[4]
    assert min(sum(verdicts), len(verdicts) - sum(verdicts)) > 30


def test_generated_densities_are_uniform_and_move_up_the_queue_with_their_items():
    env = wb.make("pack", items="rs", stability="stack", densities=True, preview=2)
    obs, info = env.reset()
    known = env.layout.split(obs)["items"][:, -2:]
    assert np.quantile(known, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.04)
    obs = env.step(info["action_mask"].argmax(axis=1))[0]
    np.testing.assert_array_equal(env.layout.split(obs)["items"][:, -2], known[:, 1])


@pytest.mark.parametrize("task", ["pack", "pack_continuous"])
def test_an_episode_that_fills_the_stack_ends_and_is_counted(task, monkeypatch):
    monkeypatch.setattr(ItemSource, "most_boxes", lambda *_: 2)
    env = wb.make(task, items="rs", stability="stack", num_envs=4, autoreset_mode="disabled")
    assert [result[2].all() for result in play(env, 3)] == [False, False, True]
    assert env.counts["stacks_full"] == 4
