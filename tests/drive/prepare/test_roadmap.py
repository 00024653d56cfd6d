import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.drive import reference
from worldbatch.drive import Road, Scene
from worldbatch.drive.prepare import Prepared


def to_segments(lines):
    scene = Scene(position=np.zeros((1, 1, 2)), roads=[Road("edge", line) for line in lines])
    return Prepared.of(scene).tables.segments


@given(st.integers(0, 2**32), st.lists(st.integers(2, 80), min_size=1, max_size=4))
def test_every_point_stays_within_the_tolerance_and_lines_stay_apart(seed, lengths):
    rng = np.random.default_rng(seed)
    walks = [
        np.cumsum(np.exp(1j * np.cumsum(rng.normal(0, 0.2, n)))) + 300 * index
        for index, n in enumerate(lengths)
    ]
    segments = to_segments([np.stack([w.real, w.imag], 1) for w in walks]).astype(float)
    middle, half = segments.view(complex).T
    points = np.concatenate(walks)[:, None]
    stray = abs(reference.nearest_points(points, middle - half, middle + half) - points)
    assert stray.min(axis=1).max() < 0.101
    assert abs(half).max() < 40


def test_a_straight_line_is_one_segment_and_a_point_is_none():
    line = np.linspace((0, 0), (100, 0), 201)
    assert to_segments([line, np.ones((1, 2)), np.ones((5, 2))]).tolist() == [[50, 0, 50, 0]]
