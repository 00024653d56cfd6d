"""Boxes and meshes through the z-buffer."""

import itertools

import numpy as np
import pytest

import worldbatch as wb
from worldbatch import view
from worldbatch.view.shapes import CORNERS, TRIANGLES

BLACK = (0, 0, 0)
CAMERA = view.Oblique((0, 0, 0), (10, 10), azimuth=0.7, elevation=0.6)


def drawn(*shapes, camera=CAMERA):
    return view.draw(view.Picture(shapes, camera=camera, background=BLACK), (100, 100))


def first_hit(centres, sizes, column, row):
    """Follow one pixel's ray, and return the index of the box that it meets first, or -1."""
    right, up, back = CAMERA.axes
    start = (column - 49.5) / 10 * right + (49.5 - row) / 10 * up
    crossings = np.array([centres - sizes / 2 - start, centres + sizes / 2 - start]) / back
    far, near = crossings.min(axis=0).max(axis=1), crossings.max(axis=0).min(axis=1)
    return np.where(far < near, near, -np.inf).argmax() if (far < near).any() else -1


def test_each_pixel_shows_the_box_that_its_ray_meets_first():
    # Each of these bars hides a part of the next, so no order of painting is right.
    centres = np.array([(0, -1, 1), (1, 0, -1), (-1, 1, 0)], float)
    sizes = 1 + 6 * np.eye(3)
    frame = drawn(*(view.Boxes(centres[i], sizes[i], colour=255 * np.eye(3)[i]) for i in range(3)))
    pixels = list(itertools.product(range(1, 99, 3), repeat=2))
    for row, column in pixels:
        around = itertools.product((column - 1, column + 1), (row - 1, row + 1))
        if len(hits := {first_hit(centres, sizes, *pixel) for pixel in around}) == 1:
            assert list(np.flatnonzero(frame[row, column])) == [hit for hit in hits if hit >= 0]


def test_z_points_up_and_a_top_is_lighter_than_a_side():
    frame = drawn(view.Boxes((0, 0, 3), (2, 2, 2), colour=(255, 255, 255)))
    assert not frame[50:].any()
    assert frame[17, 50, 0] > frame[30, 43, 0] > 0


def test_a_heading_turns_a_box_anticlockwise():
    camera = view.Oblique((0, 0, 0), (10, 10), azimuth=-np.pi / 2, elevation=np.pi / 2)
    frame = drawn(view.Boxes((0, 0, 0), (8, 1, 1), heading=np.pi / 4), camera=camera)
    assert frame[30, 70].any()
    assert not frame[70, 70].any()


def test_a_level_shape_is_foreshortened():
    area = drawn(view.Discs((0, 0, 0), 4, (255, 255, 255)))[..., 0].sum() / 255 / 100
    assert area == pytest.approx(16 * np.pi * np.sin(CAMERA.elevation), rel=0.04)


def test_empty_and_distant_boxes_draw_nothing():
    assert not drawn(
        view.Boxes([], (1, 1, 1)), view.Lines([], 1), view.Boxes((1e9, 0), (1, 1, 1))
    ).any()


RED, BLUE, WHITE = (250, 0, 0), (0, 0, 250), (250, 250, 250)
FROM_ABOVE = view.Oblique((0, 0, 0), (8, 8), azimuth=-np.pi / 2, elevation=np.pi / 2)


def block(size, colour, *pose):
    return view.Solid(view.Mesh(CORNERS * size, TRIANGLES, colour), *pose)


def drawn_solids(*solids, camera=FROM_ABOVE):
    return view.draw(view.Picture(solids, camera=camera), (80, 80)).astype(int)


def test_the_nearer_solid_is_seen_whatever_the_order():
    solids = block((1, 1, 1), RED, (0, 0, 2)), block((3, 3, 1), BLUE)
    for frame in drawn_solids(*solids), drawn_solids(*solids[::-1]):
        assert (frame[40, 40].argmax(), frame[40, 52].argmax()) == (0, 2)


@pytest.mark.parametrize("camera", [FROM_ABOVE, view.TopDown((0, 0), (8, 8))])
def test_a_solid_is_turned_and_moved(camera):
    frame = drawn_solids(
        block((4, 0.5, 1), RED, (1, 0, 0), (0.5**0.5, 0, 0, 0.5**0.5)), camera=camera
    )
    rows, columns = np.nonzero(frame[..., 1] < 100)
    assert (np.ptp(rows), np.ptp(columns), columns.mean()) == pytest.approx((39, 4, 49.5), abs=1.5)


def test_a_solid_shades_the_ground_away_from_the_sun_and_nowhere_else():
    ground = block((9, 9, 0.1), WHITE)
    bare, shaded = drawn_solids(ground), drawn_solids(ground, block((1, 1, 0.1), RED, (0, 0, 3)))
    assert np.ptp(bare) == 0
    _, columns = np.nonzero((shaded[..., 1] < bare[..., 1] - 20) & (shaded[..., 1] > 100))
    assert len(columns) == pytest.approx(100, abs=50)
    assert np.median(columns) == pytest.approx(25, abs=3)


def test_a_triangle_needs_its_points():
    with pytest.raises(wb.InputError, match="indices below 3"):
        view.Mesh(np.eye(3), [[0, 1, 3]])
