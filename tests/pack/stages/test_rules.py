"""Masks, moves and candidates against the slow reference, and against the original's records."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import worldbatch as wb
from tests.pack import reference
from worldbatch.evaluate import RandomPolicy

SETTINGS = [
    {},
    {"rotation": True, "items": "rs", "preview": 3},
    {"rotation": "all", "bin": (7, 19, 6), "items": "rs", "min_item": (1, 1, 1)},
    {"stability": "centre", "bin": (9, 5, 30), "bins": 2, "items": "rs", "rotation": True},
    {"stability": "none", "bin": (6, 11, 25), "items": "rs", "min_item": (1, 1, 1)},
    {"bin": (21, 17, 40), "items": "rs", "min_item": (1, 3, 4), "max_item": (13, 11, 14)},
]


def moments(env, steps):
    """Play at random, and yield the obs and the info before each step."""
    policy, (obs, info) = RandomPolicy(env), env.reset()
    for _ in range(steps):
        yield obs, info
        obs, *_, info = env.step(policy(obs, info))


def build(heights, items, **options):
    """Raise a height map in each row, a cell a step, and return the env with `items` up next."""
    rows, length, width = heights.shape
    columns, sequences = heights.reshape(rows, -1), np.ones((rows, length * width + 1, 3), int)
    sequences[:, :-1, 2], sequences[:, -1] = columns + 1, items  # one higher, as no side may be 0
    lid = options.pop("lid", 10) + 1
    options |= {"bin": (length, width, lid), "terminations": {"stuck": None}}
    env = wb.make("pack", items=sequences, placement_slots=0, **options)
    env.reset()
    for cell in range(length * width):
        info = env.step(np.full(rows, cell))[4]
    np.testing.assert_array_equal(env.heights()[:, 0], heights + 1)
    return env, info["action_mask"]


@pytest.mark.parametrize("options", SETTINGS)
def test_masks_match_the_reference(options):
    env = wb.make("pack", num_envs=3, **options)
    for _, info in moments(env, 25):
        for mask, heights, items in zip(
            info["action_mask"], env.heights(), env.items(), strict=True
        ):
            legal = reference.bases(heights, items[0], env.options) >= 0 if items.any() else False
            np.testing.assert_array_equal(mask, np.ravel(legal) & np.ones_like(mask))


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from(list(reference.RULES)))
def test_masks_and_moves_follow_each_rule_on_ragged_ground(seed, stability):
    rng = np.random.default_rng(seed)
    shape, holes = rng.integers(1, 14, 2), rng.choice([0.03, 0.15, 0.5, 0.9], (12, 1, 1))
    heights = 3 - (rng.random((12, *shape)) < holes) * rng.integers(1, 3, (12, *shape))
    items = rng.integers(1, [*shape, 8], (12, 3), endpoint=True)
    env, masks = build(heights, items, stability=stability)
    pairs = zip(heights, items, strict=True)
    rest = np.array([reference.resting_heights(*pair, 10, stability).ravel() for pair in pairs])
    np.testing.assert_array_equal(masks, rest >= 0)

    saved = env.snapshot()
    for actions in rng.integers(rest.shape[1], size=(6, 12)) // rng.integers(1, 9, (6, 12)):
        env.restore(saved)
        bases = rest[np.arange(12), actions]
        np.testing.assert_array_equal(env.step(actions)[4]["illegal_action"], bases < 0)
        expected = heights.copy()
        for row in np.flatnonzero(bases >= 0):
            (x, y), (length, width, height) = divmod(actions[row], shape[1]), items[row]
            expected[row, x : x + length, y : y + width] = bases[row] + height
        np.testing.assert_array_equal(env.heights()[:, 0], expected + 1)


@pytest.mark.parametrize("options", SETTINGS)
def test_candidates_and_their_features_match_the_reference(options):
    env = wb.make("pack", num_envs=2, placement_slots=300, **options)
    options, part, compared = env.options, env.layout["placements"], 0
    longest = np.minimum(options.max_item, options.bin)
    grains = -(-max(longest[:2]) // 5), -(-longest[2] // 5)
    for obs, info in moments(env, 14):
        for row in np.flatnonzero(info["active"]):
            slots = env.layout.split(obs)["placements"][row].T
            heights, item, boxes = env.heights()[row], env.items()[row, 0], env.boxes()[row]
            actions = reference.candidate_actions(heights, item, options)
            assert slots[: len(actions), -1].tolist() == actions
            assert not slots[len(actions) :].any()
            sizes = reference.sizes_as_turned(item, options.rotation)
            for slot in range(len(actions))[:: len(actions) // 3 + 1]:
                shape = (options.bins, len(sizes), *options.bin[:2])
                bin, turn, *corner = np.unravel_index(actions[slot], shape)
                last = boxes[-1, 1:] if len(boxes) and boxes[-1, 0] == bin else None
                expected = reference.features(
                    heights[bin], corner, sizes[turn], last, options, grains
                )
                names = [feature.name for feature in part.features[:-1]]
                found = dict(zip(names, slots[slot, :-1], strict=True))
                assert found == pytest.approx({k: float(v) for k, v in expected.items()}, abs=1e-5)
                compared += 1
    assert compared > 30


@pytest.mark.parametrize("stability", ["paper", "stack", "none"])
@pytest.mark.parametrize("scale", [3, 10])
def test_scaling_the_bin_and_its_items_changes_no_candidate_and_no_feature(stability, scale):
    items = np.random.default_rng(0).integers(1, 5, (2, 12, 3))
    options = {"stability": stability, "rotation": True, "placement_slots": 128}
    small = wb.make("pack", items=items, bin=(7, 6, 8), **options)
    large = wb.make("pack", items=scale * items, bin=scale * np.array((7, 6, 8)), **options)
    pair = small.reset()[0], large.reset()[0]
    for step in range(8):
        one, other = small.layout.split(pair[0]), large.layout.split(pair[1])
        one, other = one["placements"], other["placements"]
        np.testing.assert_allclose(one[:, :-1], other[:, :-1], atol=1e-5)
        pick = np.arange(2), -1, 7 * step % one.any(axis=1).sum(axis=1).clip(1)
        pair = small.step(one[pick].astype(int))[0], large.step(other[pick].astype(int))[0]
        np.testing.assert_array_equal(
            large.heights()[..., ::scale, ::scale], scale * small.heights()
        )
    assert small.heights().any()


def test_an_item_that_stands_only_between_the_pitches_still_has_a_candidate():
    items = [[[3, 3, 6], [6, 3, 3]]]
    env = wb.make("pack", items=items, bin=(9, 3, 9), stability="centre")
    env.reset()
    obs, *_, info = env.step([3 * 3])
    assert np.flatnonzero(info["action_mask"]).tolist() == [1 * 3, 2 * 3]
    assert env.layout.split(obs)["placements"][0, -1, :2].tolist() == [3, 0]


def test_the_lowest_candidates_get_the_slots_and_the_rest_are_counted():
    env, dropped = wb.make("pack", num_envs=4, placement_slots=5, items="rs", rotation=True), 0
    for obs, info in moments(env, 10):
        for row in np.flatnonzero(info["active"]):
            state = env.heights()[row], env.items()[row, 0], env.options
            actions, bases = reference.candidate_actions(*state), reference.bases(*state).ravel()
            lowest = sorted(sorted(actions, key=bases.__getitem__)[:5])
            assert env.layout.split(obs)["placements"][row, -1, : len(lowest)].tolist() == lowest
            dropped += len(actions) - len(lowest)
        assert env.counts["placements_dropped"] == dropped
    assert dropped > 50


def test_the_paper_rule_is_exact_on_the_originals_synthetic_maps(data):
    golden = np.load(data / "pack/golden/golden_rule.npz")
    _, masks = build(golden["height"].astype(int), golden["item"].astype(int))
    np.testing.assert_array_equal(masks, golden["env_check"].reshape(-1, 100) >= 0)


@pytest.mark.parametrize(("name", "rotation"), [("golden_norot", False), ("golden_rot", True)])
def test_the_originals_episodes_replay_exactly(data, name, rotation):
    golden = dict(np.load(data / f"pack/golden/{name}.npz"))
    for episode in np.unique(golden["episode"]):
        steps = np.flatnonzero(golden["episode"] == episode)
        env = wb.make("pack", items=golden["item"][steps][None], rotation=rotation)
        _, info = env.reset()
        for step in steps:
            legal = golden["env_check"][step, : 1 + rotation].ravel() >= 0
            np.testing.assert_array_equal(info["action_mask"][0], legal)
            # The original needs one more, failing, step to notice that nothing is legal.
            assert info["active"][0] == (not golden["done"][step])
            if info["active"][0]:
                _, reward, _, _, info = env.step(golden["action"][[step]].astype(int))
                np.testing.assert_array_equal(env.heights()[0, 0], golden["height_after"][step])
                assert reward[0] == pytest.approx(golden["reward"][step])
            assert info["utilisation"][0] == pytest.approx(golden["ratio"][step])
            assert info["items_packed"][0] == golden["count"][step]
