from dataclasses import replace

import numpy as np
import pytest

import worldbatch as wb
from tests.drive.evaluation.surveys import BRAKE, surveyed
from tests.drive.scenes import COAST, convoy, straight
from worldbatch.drive import DriveEnv, Road
from worldbatch.drive.evaluation import Survey
from worldbatch.drive.evaluation.realism import Edges, HistogramPair
from worldbatch.evaluate import RandomPolicy, evaluate

SECONDS = np.arange(1, 21) / 10
LAG = 2 * SECONDS**2  # of a car that brakes at 4 m/s², behind a log that does not


def realism(scenes, *actions, among_humans=False, **options):
    options = {"episode_length": 20} | options
    survey, _ = surveyed(scenes, *actions, options=options, realism=True, among_humans=among_humans)
    return survey.realism()


def figures(comparison):
    return comparison.simulated_mean, comparison.logged_mean, comparison.distance


def near(expected):
    return pytest.approx(expected, abs=0.006)


def test_a_braking_car_is_as_far_from_its_log_as_worked_out_by_hand():
    # An edge lies across the road behind it, with a repeated point, and a car is parked there.
    edge = Road("edge", [(-7, -9), (-7, 1), (-7, 1), (-7, 9)])
    found = realism(straight((0, 0, 0, 10), (-20, 0, 0, 0), roads=[edge]), BRAKE)
    assert (found.agents, found.coverage) == (1, 1)
    assert (found.average_displacement, found.final_displacement) == near((LAG.mean(), 8))
    speed, acceleration, spacing, edge_distance = found.distributions.values()
    assert [each.samples for each in found.distributions.values()] == [16, 11, 20, 20]
    assert figures(speed) == near((6, 10, 4))
    assert figures(acceleration) == near((-4, 0, 4))
    assert figures(spacing) == near((30.5 - LAG.mean(), 30.5, LAG.mean()))
    assert figures(edge_distance) == near((17.5 - LAG.mean(), 17.5, LAG.mean()))


def test_each_world_is_measured_against_its_own_edges_and_objects():
    def beside(gap):
        # The edge ends short of where the first step leads, so its end is nearest.
        edge = Road("edge", [(-50, -0.8 * gap), (1 - 0.6 * gap, -0.8 * gap)])
        return straight((0, 0, 0, 10), (0, 2 * gap, 0, 10), expert=[0, 1], roads=[edge])

    found = realism([beside(5), straight((0, 0, 0, 10)), beside(15)], episode_length=1)
    assert figures(found.distributions["edge_distance"]) == near((10, 10, 0))
    assert figures(found.distributions["spacing"]) == near((20, 20, 0))
    assert (found.agents, found.distributions["spacing"].samples) == (3, 2)
    assert figures(found.distributions["speed"]) == (None, None, None)


@pytest.mark.parametrize("more", [{}, {"num_envs": 1}, {"among_humans": True}])
def test_the_minimum_takes_each_agents_best_repeat_whatever_the_batches(more):
    slowing = straight((0, 0, 0, 10))
    position = slowing.position.copy()
    position[0, 1:21, 0] -= LAG
    found = realism([convoy(2), replace(slowing, position=position)], COAST, BRAKE, **more)
    assert found.agents == 3
    assert (found.average_displacement, found.final_displacement) == near((LAG.mean() / 2, 4))
    assert (found.min_average_displacement, found.min_final_displacement) == near((0, 0))


def test_steps_that_the_log_lacks_are_compared_on_neither_side():
    valid = ~np.isin(np.arange(16), (3, 4))
    found = realism(straight((0, 0, 0, 10), steps=16, valid=[valid], goal=[(99, 0)]), BRAKE)
    assert found.average_displacement == near(LAG[:15][valid[1:]].mean())
    assert (found.final_displacement, found.coverage) == near((4.5, 1))
    assert figures(found.distributions["speed"])[1] == near(10)


def test_a_warm_start_is_compared_with_the_entries_that_follow_it():
    found = realism(straight((0, 0, 0, 10), steps=41, goal=[(99, 0)]), BRAKE, init_steps=30)
    assert (found.average_displacement, found.final_displacement) == near((LAG[:10].mean(), 2))
    assert found.coverage == 1


def test_a_world_that_starts_over_ahead_of_its_batch_adds_nothing_more():
    found = realism([straight((0, 0, 0, 10), goal=[(6.5, 0)]), convoy(1)])
    assert found.coverage == (5 + 20) / 40
    assert found.average_displacement == near(0)


def test_the_distance_is_that_between_sorted_samples_however_they_are_batched():
    rng = np.random.default_rng(0)
    values = np.stack([rng.normal(0, 1, 900), rng.normal(0, 3, 900)])
    pair = HistogramPair("m", -50, 50)
    for batch in np.split(values, [1, 400], axis=1):
        pair.add(batch)
    pair.add(np.array([[np.nan, 1], [1, np.inf]]))
    moved = np.abs(np.diff(np.sort(values), axis=0)).mean()
    assert figures(pair.comparison()) == pytest.approx((*values.mean(axis=1), moved), abs=1e-3)


def test_edge_distances_are_those_to_the_nearest_of_closely_spaced_points():
    rng = np.random.default_rng(0)
    lines, points = rng.normal(0.3, 1, (2, 3, 50, 2)).cumsum(axis=2), rng.uniform(-9, 30, (60, 2))
    scenes = [straight((0, 0, 0, 0), roads=[Road("edge", line) for line in own]) for own in lines]
    dense = np.linspace(lines[:, :, :-1], lines[:, :, 1:], 300, axis=3).reshape(2, -1, 2)
    owners = np.arange(60) % 2
    nearest = np.linalg.norm(dense[owners] - points[:, None], axis=2).min(axis=1)
    assert Edges(scenes).distances(points, owners) == near(nearest)


def test_a_value_out_of_range_counts_at_the_end_and_keeps_its_mean():
    pair = HistogramPair("m", 0, 10)
    pair.add(np.array([[25.0], [4.0]]))
    assert figures(pair.comparison()) == pytest.approx((25, 4, 6))


def test_real_logs_score_zero_and_random_actions_badly(data):
    def scores(**options):
        survey, scenes = Survey(realism=True), data / "drive/validation"
        options |= {"scenes": scenes, "max_scenes": 4}
        evaluate(DriveEnv, options, RandomPolicy, watcher=survey)
        found = survey.realism()
        return [found.average_displacement, *(d.distance for d in found.distributions.values())]

    assert max(scores(dynamics="log")) < 0.002
    assert min(scores()) > 0.15


@pytest.mark.parametrize(
    "option", [{"latest_start": 5}, {"on_finish": "respawn"}, {"autoreset_mode": "same_step"}]
)
def test_options_that_part_an_episode_from_its_log_are_refused(option):
    with pytest.raises(wb.InputError, match=f"{next(iter(option))}=.* in step with their logs"):
        realism(convoy(1), **option)


def test_a_log_of_one_entry_leaves_nothing_to_compare():
    with pytest.raises(wb.InputError, match="no controlled agent has a log after its start"):
        realism(straight((0, 0, 0, 10), steps=1, goal=[(50, 0)]))
