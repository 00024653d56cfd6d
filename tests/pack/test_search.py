"""The search over candidates, and the futures that it plays."""

import numpy as np
import pytest

from worldbatch.pack.planner import forecasts, search


@pytest.mark.parametrize("budget", [0, 1, 7, 24, 100, 1000])
@pytest.mark.parametrize("find", [search.best_candidate, search.best_of_known])
def test_the_budget_bounds_the_rollouts(find, budget):
    played = []

    def play(field, count):
        played.append(len(field) * count)
        return np.tile(field[:, None], count).astype(float)

    best = find(-0.1 * np.arange(20), play, budget, 1)
    assert sum(played) <= budget
    if budget >= 24:
        assert best == 7  # the best outcome among the eight best scores
    elif budget <= 1:
        assert best == 0


def test_a_score_outweighs_a_small_gain_but_not_a_large_one():
    def best(gain):
        def play(field, count):
            return np.tile(gain * field[:, None], count)

        return search.best_candidate(np.array([0.0, -2.0]), play, 48, trust=0.15)

    assert (best(0.29), best(0.31)) == (0, 1)


def test_lines_that_all_begin_with_one_move_need_no_rollout():
    def play(field, count):
        return np.tile(field[:, None], count).astype(float)

    scores = -0.01 * np.arange(40)
    assert search.best_candidate(scores, play, 768, 1, moves=np.arange(40) // 20) >= 20
    assert search.best_candidate(scores, None, 768, 1, moves=np.arange(40) // 32) == 0


def test_the_future_of_a_cut_is_about_the_volume_that_is_left():
    forecast = forecasts.of_generator("cut2", (10, 10, 10), 1, (2, 2, 2), (5, 5, 5))
    for volume in 100, 500, 900:
        futures = forecast.draw(np.random.default_rng(0), (50, 48), np.array([3, 4, 2, 3]), volume)
        assert forecasts.volumes(futures).sum(axis=1) == pytest.approx([1000 - volume] * 50, abs=40)
