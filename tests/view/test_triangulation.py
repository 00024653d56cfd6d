import numpy as np
import pytest

from worldbatch.view import triangulation


def level(*points):
    return np.pad(np.array(points, float), ((0, 0), (0, 1)), constant_values=2)


def area_facing_up(surface):
    points, triangles = surface
    assert (points[:, 2] == 2).all()
    a, b, c = points[triangles].transpose(1, 0, 2)
    return np.cross(b - a, c - a)[:, 2].sum() / 2


def test_ribbons_cover_their_overlaps_once_and_leave_what_they_enclose():
    square = level((0, 0), (10, 0), (10, 10), (0, 10), (0, 0))
    dot = level((20, 20))
    area = area_facing_up(triangulation.ribbons([square, square[::-1], dot], width=2))
    assert area == pytest.approx(12**2 - 8**2 - (4 - np.pi) + np.pi, rel=0.01)


def test_level_faces_are_united_whichever_way_they_wind():
    square = level((0, 0), (2, 0), (2, 2), (0, 2))
    bow = level((10, 0), (12, 2), (12, 0), (10, 2))
    flat = [level((0, 0), (9, 9), (0, 0)), level((5, 5))]
    outlines = [square, square[::-1] + np.array([1, 0, 0]), bow, *flat]
    assert area_facing_up(triangulation.faces(outlines)) == pytest.approx(6 + 2)
    assert not len(triangulation.faces(flat)[1])


def test_an_upright_face_keeps_its_corners():
    wall = np.array([(0, 0, 0), (1, 0, 0), (1, 0, 1), (0, 0, 1)], float)
    points, triangles = triangulation.faces([wall])
    assert (points.tolist(), len(triangles)) == (wall.tolist(), 2)
