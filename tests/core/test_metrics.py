import numpy as np

from worldbatch.core.metrics import EpisodeStatistics, Metric


def test_each_reduction_covers_only_the_steps_in_which_a_row_was_active():
    statistics = EpisodeStatistics(3, [Metric(each, "x", each) for each in ("any", "last", "mean")])
    for active, x in [([1, 1, 0], [2, 0, 9]), ([1, 0, 0], [-2, 9, 9]), ([1, 1, 0], [3, 0, 9])]:
        statistics.add(np.array(active, bool), np.multiply(active, 0.5), {"x": np.array(x)})
    assert statistics.names == ("length", "return", "any", "last", "mean")
    assert statistics.reduce(np.arange(3)).T.tolist() == [
        [3, 1.5, 1, 3, 1],
        [2, 1, 0, 0, 0],
        [0, 0, 0, 0, 0],
    ]
    statistics.clear(np.array([0]))
    assert statistics.reduce(np.arange(2))[0].tolist() == [0, 2]
