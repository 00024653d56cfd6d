"""Successive halving, and the samplers of item sequences."""

import numpy as np
import pytest

from worldbatch.pack.online import samplers, search


@pytest.mark.parametrize("budget", [0, 1, 7, 24, 100, 1000])
@pytest.mark.parametrize("find", [search.successive_halving, search.best_of_known])
def test_the_budget_bounds_the_rollouts(find, budget):
    played = []

    def simulate(arms, count):
        played.append(len(arms) * count)
        return np.tile(arms[:, None], count).astype(float)

    best = find(-0.1 * np.arange(20), simulate, budget, 1)
    assert sum(played) <= budget
    if budget >= 24:
        assert best == 7  # the best outcome among the eight best scores
    elif budget <= 1:
        assert best == 0


def test_a_score_outweighs_a_small_gain_but_not_a_large_one():
    def best(gain):
        def simulate(arms, count):
            return np.tile(gain * arms[:, None], count)

        return search.successive_halving(np.array([0.0, -2.0]), simulate, 48, prior_weight=0.15)

    assert (best(0.29), best(0.31)) == (0, 1)


def test_paths_that_all_begin_with_one_move_need_no_rollout():
    def simulate(arms, count):
        return np.tile(arms[:, None], count).astype(float)

    scores = -0.01 * np.arange(40)
    assert (
        search.successive_halving(scores, simulate, 768, 1, first_actions=np.arange(40) // 20) >= 20
    )
    assert search.successive_halving(scores, None, 768, 1, first_actions=np.arange(40) // 32) == 0


def test_the_sampled_rest_of_a_cut_is_about_the_volume_that_is_left():
    sampler = samplers.sampler_for("cut2", (10, 10, 10), 1, (2, 2, 2), (5, 5, 5))
    for volume in 100, 500, 900:
        sequences = sampler.sample(
            np.random.default_rng(0), (50, 48), np.array([3, 4, 2, 3]), volume
        )
        assert samplers.volumes(sequences).sum(axis=1) == pytest.approx(
            [1000 - volume] * 50, abs=40
        )
