from collections.abc import Sequence

import numpy as np
import pytest

from worldbatch import view
from worldbatch.util.errors import InputError
from worldbatch.view.canvas import Canvas

BLACK, WHITE, RED = (0, 0, 0), (255, 255, 255), (255, 0, 0)
CAMERA = view.TopDown((0, 0), (20, 10))


def drawn(*shapes, camera=CAMERA, **options):
    """Draw on black at ten pixels a unit, with the origin at row 50 and column 100."""
    return view.draw(view.Picture(shapes, camera=camera, background=BLACK, **options), (200, 100))


@pytest.mark.parametrize(
    ("shape", "area"),
    [
        (view.Boxes((1, 1), (6, 3), 0.5, WHITE), 18),
        (view.Boxes((0, 0), (8, 4), 2.0, WHITE, rounding=1), 16 + 4 * np.pi),
        (view.Boxes((10, 0), (6, 4), 0.0, WHITE), 12),  # half outside
        (view.Discs((0, 0), 4, WHITE, hole=0.5), 12 * np.pi),
        (view.Lines([[(-5, -1), (3, 1), (3, 1)]], 2, WHITE), 2 * 68**0.5 + np.pi),
        (view.Polygons([[(0, 0), (8, 0), (0, 4)]] * 2, (*WHITE, 128)), 8),
    ],
)
def test_a_shape_covers_its_area(shape, area):
    assert drawn(shape)[..., 0].sum() / 255 / 100 == pytest.approx(area, rel=0.04)


def test_polygons_that_meet_or_overlap_are_painted_once_and_leave_no_seam():
    square = np.array([(-4, -4), (4, -4), (4, 4), (-4, 4)]) + 0.03
    halves = [square[[0, 1, 2]], square[[0, 3, 2]]]
    whole, parts = (
        view.Polygons(each, (*WHITE, 128)) for each in ([square], [*halves, square / 2])
    )
    np.testing.assert_allclose(drawn(parts), drawn(whole), atol=1)


def test_x_points_right_y_up_and_headings_turn_anticlockwise():
    frame = drawn(view.Boxes((5, 2), (6, 1), np.pi / 4, RED))
    assert tuple(frame[15, 165]) == RED
    assert tuple(frame[45, 165]) == BLACK


def test_the_cameras_heading_points_right():
    camera = view.TopDown((1e7, 0), (20, 10), np.pi / 2)
    assert tuple(drawn(view.Discs((1e7 - 2, 5), 1, RED), camera=camera)[30, 150]) == RED


def test_edges_are_smooth():
    assert len(np.unique(drawn(view.Discs((0, 0), 4, WHITE)))) > 10


def test_the_higher_box_covers_the_lower():
    boxes = view.Boxes([(0, 0, 2), (0, 0, 1)], (1, 1, 1), colour=[RED, WHITE])
    assert tuple(drawn(boxes)[50, 100]) == RED


def test_empty_and_distant_shapes_draw_nothing():
    empty = [view.Boxes([], (1, 1)), view.Discs([], 1), view.Lines([[]], 1), view.Polygons([])]
    distant = [view.Boxes((1e30, 0), (1, 1)), view.Lines([[(50, 0), (60, 0)]], 1)]
    assert not drawn(*empty, *distant).any()
    assert view.draw(view.Picture(empty), (8, 6)).shape == (6, 8, 3)


def test_without_a_camera_everything_is_in_view():
    discs = view.Discs([(900, 0), (930, 40)], 3, [RED, WHITE])
    frame = view.draw(view.Picture([discs], background=BLACK), (200, 100))
    assert (frame == RED).all(axis=-1).any()
    assert (frame == WHITE).all(axis=-1).any()
    assert not frame[[0, -1]].any()


def test_a_caption_stays_in_the_bottom_left():
    rows, columns = np.nonzero(drawn(caption="step 3").any(axis=-1))
    assert rows.min() > 50
    assert columns.max() < 100


def test_scenery_is_painted_once_and_frames_leave_no_mark_on_it(monkeypatch):
    scenery = [view.Lines([[(-5, 0), (5, 0)]], 1, WHITE)]
    first = drawn(scenery=scenery)
    monkeypatch.delattr(Canvas, "stroke")
    drawn(view.Discs((0, 0), 2, RED), scenery=scenery, caption="passing")[:] = 7
    assert np.array_equal(drawn(scenery=scenery), first)


@pytest.mark.parametrize("size", [(0, 10), (10,), 10, (10.5, 10), (10**6, 10), "large"])
def test_a_bad_size_is_refused(size):
    with pytest.raises(InputError, match="size"):
        view.draw(view.Picture(), size)


def numbered(row):
    return view.Picture(background=(row, 0, 0))


def test_frames_draw_only_the_rows_asked_for():
    asked = []
    frames = view.Frames(10**6, lambda row: asked.append(row) or view.Picture(), (4, 3))
    frames[5:][::2][-1]
    assert (len(frames), asked) == (10**6, [10**6 - 1])


@pytest.mark.parametrize("part", [slice(None), slice(1, 4), slice(None, None, -2), slice(9, 12)])
def test_frames_slice_like_a_list(part):
    frames = view.Frames(5, numbered, (4, 3))
    assert [frame[0, 0, 0] for frame in frames[part]] == list(range(5))[part]


@pytest.mark.parametrize("index", [5, -6])
def test_a_frame_out_of_range_is_an_index_error(index):
    with pytest.raises(IndexError):
        view.Frames(5, numbered)[index]


def test_frames_are_what_gymnasiums_video_wrapper_expects():
    frames = view.Frames(5, numbered, (4, 3))
    assert isinstance(frames, Sequence)
    assert not isinstance(frames, list)  # which it would take for frames in time
    assert (np.array(frames).shape, np.array(frames).dtype) == ((5, 3, 4, 3), np.uint8)
