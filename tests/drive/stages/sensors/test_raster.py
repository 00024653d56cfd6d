import numpy as np
import pytest

from tests.drive import reference
from tests.drive.scenes import coast, started, straight
from tests.drive.sensor_reference import (
    MARGIN,
    boxes,
    inside,
    line_pixels,
    mixed_clutter,
    pixel_centres,
    views,
    visible,
)
from worldbatch.drive import Light, Road, RoadType

BODY_VALUES = {1: 1, 2: -1, 3: -0.5, 4: 0.5}


def picture(scene, **options):
    """Return the channels of the first car at one metre a pixel. It stands at (16, 16)."""
    env = started(scene, **{"raster_size": 32, "raster_range": 16} | options)
    return env.layout.split(env.reset()[0][0])["raster"]


def assert_shows(image, marks):
    """Each mark is a layer, a value, and masks of the pixels that it must and that it may cover."""
    needed, shown = np.zeros(image.shape), np.where(image == 0, 0, -1)
    for layer, value, must, may in marks:
        needed = np.maximum(needed, layer * must)
        shown = np.where(may & (abs(image - value) < 1e-3), np.maximum(shown, layer), shown)
    assert (shown >= needed).all()


@pytest.mark.parametrize(("size", "reach"), [(64, 40), (33, 9), (7, 60)])
def test_roads_mark_the_pixels_that_they_cross_and_no_others(size, reach):
    scene, centres, marked = mixed_clutter(size), pixel_centres(size, reach), 0
    for parts, agents, index in views(started(scene, raster_size=size, raster_range=reach), cars=3):
        marks = {RoadType.LANE: [], RoadType.EDGE: [], RoadType.LINE: []}
        for kind, listed in marks.items():
            ends = (reference.seen_from(agents, index, p) for p in reference.segments(scene, kind))
            for begin, end in zip(*ends, strict=True):
                along = 0.6 + 0.4 * np.cos(np.angle(end - begin))
                value = {RoadType.LANE: along, RoadType.EDGE: 1, RoadType.LINE: 0.5}[kind]
                layer = 2 if kind == RoadType.EDGE else 1
                listed.append((layer, value, *line_pixels(centres, 2 * reach / size, begin, end)))
        goal = reference.seen_from(agents, index, agents.goal_x[index] + 1j * agents.goal_y[index])
        offset = centres - goal / max(1, abs(goal.real) / reach, abs(goal.imag) / reach)
        gap = np.maximum(abs(offset.real), abs(offset.imag)) - 3 * reach / size
        lanes, edges, _ = parts["raster"]
        assert_shows(lanes, marks[RoadType.LANE])
        assert_shows(
            edges,
            [*marks[RoadType.EDGE], *marks[RoadType.LINE], (3, -1, gap < -MARGIN, gap < MARGIN)],
        )
        marked += min((lanes > 0).sum(), (edges > 0).sum())
    assert marked > 20


@pytest.mark.parametrize("occlusion", [False, True])
@pytest.mark.parametrize(("size", "reach"), [(64, 45), (51, 12)])
def test_bodies_that_show_mark_the_pixels_that_they_hold(size, reach, occlusion):
    options = {"raster_size": size, "raster_range": reach, "occlusion": occlusion, "radius": 5}
    centres = pixel_centres(size, reach)
    for parts, agents, index in views(started(mixed_clutter(size), **options), cars=3):
        shows = np.array(visible(agents, index)) if occlusion else np.ones((2, len(agents)), bool)
        shows[:, index], marks = True, []
        for other, (surely, possibly) in enumerate(shows.T):
            masks = []
            for grow in -MARGIN, MARGIN:
                box = boxes(agents[[index, other]], 0, grow)[1]
                offset = centres - box.mean()
                is_under = np.maximum(abs(offset.real), abs(offset.imag)) < reach / size + grow
                masks.append(inside(box, centres) | is_under)
            value = 0.25 if other == index else BODY_VALUES[agents.type[other]]
            layer = 1 if other == index else 2 if value == 1 else 3
            marks.append((layer, value, masks[0] & surely, masks[1] & possibly))
        assert_shows(parts["raster"][2], marks)


def test_every_channel_matches_a_scene_worked_by_hand():
    roads = [
        Road("lane", [(-99, -0.5), (99, -0.5)]),
        Road("lane", [(99, 3.5), (-99, 3.5)]),
        Road("line", [(-99, 1.5), (99, 1.5)]),
        Road("edge", [(0.5, -4.5), (99, -4.5)]),
        Road("crosswalk", [(-5.5, 8.5), (-5.5, 10.5), (-7.5, 10.5), (-7.5, 8.5)]),
    ]
    scene = straight(
        *((0, 0, 0, 5), (10, 4, 0, 0), (3.2, -7.2, 0, 0)),
        roads=roads,
        type=["vehicle", "vehicle", "pedestrian"],
        length=[4, 4, 0.3],
        width=[2, 2, 0.3],
        goal=[(12.5, -9.5), (10, 4), (3.2, -7.2)],
    )
    lanes, edges, bodies = expected = np.zeros((3, 32, 32))
    lanes[:, 16], lanes[:, 12] = 1, 0.2
    edges[:, 14], edges[:16, 20], edges[21:24, 5:8], edges[22, 6] = 0.5, 1, 0.25, 0
    edges[2:5, 24:27] = -1
    bodies[14:18, 15:17], bodies[4:8, 11:13], bodies[12, 23] = 0.25, 1, -1
    np.testing.assert_allclose(picture(scene), expected, atol=1e-6)


def test_a_far_goal_lies_on_the_border_at_its_bearing():
    edges = picture(straight((0, 0, 0, 5), goal=[(160, 85)]))[1]
    assert np.argwhere(edges[0]).ravel().tolist() == [6, 7, 8]
    assert not edges[2:].any()


def test_a_stop_line_has_the_colour_of_the_step():
    roads = [Road("lane", [(-50, 0), (8.5, 0)], id=1), Road("lane", [(8.5, 0), (50, 0)], id=2)]
    light = Light((8.5, 0), ["unknown", "go", "caution", "stop", *["unknown"] * 87], 2)
    scene = straight((0, 0, 0, 0), roads=roads, lights=[light], goal=[(40, 0)])
    env = started(scene, raster_size=32, raster_range=16)
    for (obs, *_), value in zip(coast(env, 4), [-0.25, -0.75, -1, 0], strict=True):
        expected = np.zeros((32, 32))
        expected[7, 14:18] = value
        np.testing.assert_array_equal(env.layout.split(obs[0])["raster"][0].clip(max=0), expected)


def test_a_stop_sign_has_its_own_value():
    env = started(None, towns=2, raster_size=64)
    values = {"red": -1, "amber": -0.75, "stop_sign": -0.5, "green": -0.25}
    lanes = env.layout.split(env.reset()[0])["raster"][:, 0]
    assert -0.5 in lanes
    assert set(lanes[lanes < 0]) <= {
        values[shows] for shows in set(env.stop_lines().shows) - {"dark"}
    }
