import pytest

from worldbatch import InputError, view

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
