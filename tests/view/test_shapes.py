import pickle
import subprocess
import sys

import numpy as np
import pytest

from worldbatch import view
from worldbatch.util.errors import InputError


def test_one_value_holds_for_every_box_and_z_may_be_left_out():
    boxes = view.Boxes([(0, 1), (2, 3)], size=(4, 2), colour=(1, 2, 3))
    assert boxes.centre.tolist() == [[0, 1, 0], [2, 3, 0]]
    assert boxes.size.tolist() == [[4, 2, 0]] * 2
    assert boxes.colour.tolist() == [[1, 2, 3, 255]] * 2


def test_a_shape_does_not_follow_the_array_it_was_made_from():
    centre, heading = np.zeros((1, 3)), np.zeros(1)
    boxes = view.Boxes(centre, (1, 1, 1), heading)
    centre += 1
    heading += 1
    assert not boxes.centre.any()
    assert not boxes.heading.any()
    assert not boxes.centre.flags.writeable


def test_a_picture_survives_pickling():
    picture = view.Picture([view.Discs((0, 0), 1)], [view.Lines([[(0, 0), (5, 5)]], 0.2)])
    copy = pickle.loads(pickle.dumps(picture))
    assert np.array_equal(view.draw(copy, (40, 30)), view.draw(picture, (40, 30)))


@pytest.mark.parametrize(
    ("make", "field"),
    [
        (lambda: view.Boxes([(0, np.nan)], (1, 1)), "centre"),
        (lambda: view.Boxes([(0, 0, 0, 0)], (1, 1)), "centre"),
        (lambda: view.Boxes([(0, 0)] * 3, (1, 1), heading=[0, 1]), "heading"),
        (lambda: view.Discs((0, 0), 1, colour="red"), "colour"),
        (lambda: view.Discs((0, 0), 1, colour=(0, 0, 300)), "colour"),
        (lambda: view.Lines([[(0, 0), (1,)]], 1), "paths"),
        (lambda: view.TopDown((0, 0), (0, 1)), "size"),
        (lambda: view.Picture([np.zeros(3)]), "shapes"),
        (lambda: view.Picture(legend=["car"]), "legend"),
        (lambda: view.LegendEntry("car", (0, 0, 0), "star"), "symbol"),
    ],
)
def test_a_bad_field_is_named(make, field):
    with pytest.raises(InputError, match=field):
        make()


def test_without_the_extra_shapes_work_and_drawing_says_what_to_install():
    script = (
        "import sys; sys.modules['PIL'] = sys.modules['imageio_ffmpeg'] = None\n"
        "from worldbatch import view\n"
        "view.draw(view.Picture([view.Boxes((0, 0), (1, 1))]))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "MissingExtraError" in result.stderr.splitlines()[-1]
    assert "worldbatch[view]" in result.stderr.splitlines()[-1]


RED, BLUE = (255, 0, 0), (0, 0, 255)


def marked(trail, xs, colour=RED):
    marks = view.Discs([(x, 0) for x in xs], 1, colour)
    return trail.extend(view.Picture(marks=marks)).marks


def test_marks_stay_unless_they_overlap_their_like():
    trail = view.Trail()
    assert trail.extend(view.Picture()).marks is None
    marked(trail, [])
    first = marked(trail, [0])
    assert marked(trail, [1.5]) is first  # so that a replay stores it once
    assert trail.extend(view.Picture()).marks is first
    marked(trail, [1.5], BLUE)
    assert marked(trail, [0.5, 3]).centre[:, 0].tolist() == [0, 1.5, 3]


def test_a_long_trail_drops_its_oldest_marks():
    trail = view.Trail()
    for x in range(0, 3000, 3):
        marks = marked(trail, [x])
    assert (len(marks.centre), marks.centre[-1, 0]) == (256, 2997)


def test_marks_are_drawn_beneath_the_shapes():
    picture = view.Picture(
        [view.Discs((0, 0), 1, BLUE)],
        camera=view.TopDown((0, 0), (10, 10)),
        marks=view.Discs((0, 0), 4, RED),
    )
    frame = view.draw(picture, (100, 100))
    assert (tuple(frame[50, 50]), tuple(frame[50, 80])) == (BLUE, RED)


def test_marks_are_discs():
    with pytest.raises(InputError, match="marks"):
        view.Picture(marks=[view.Discs((0, 0), 1)])
