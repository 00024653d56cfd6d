"""What is drawn of an observation lies on the things that were observed."""

import numpy as np
import pytest
import shapely

from tests.drive.scenes import clutter, coast, moved, started, straight
from tests.drive.stages.test_lights import lit
from worldbatch import view
from worldbatch.cli.recording import ObserverCar
from worldbatch.drive import Road, RoadType, drawing
from worldbatch.drive.drawing import observation

SCENE = moved(clutter(3, cars=14, span=30, roads=40), 0.7, (4e4, -2e4))


def drawn(env, colour, row=0, width=None):
    """Return the points of the shapes of one colour that showing the observation adds."""
    plain = len(env.render().picture(row).shapes)
    shapes = env.render(observations=True).picture(row).shapes[plain:]
    chosen = [each for each in shapes if (each.colour == (*colour, 255)).all()]
    return [
        points[..., :2]
        for each in chosen
        if width in (None, getattr(each, "width", 0))
        for points in (each.paths if isinstance(each, view.Lines) else each.centre)
    ]


def outlined(env, row=0):
    return np.array(
        [path[:4].mean(axis=0) for path in drawn(env, observation.SEEN_OBJECT, row, 0.22)]
    )


@pytest.mark.parametrize("mirroring", [0.0, 1.0])
@pytest.mark.parametrize("encoding", ["closeness", "plain"])
def test_slots_are_drawn_on_their_objects_and_roads(encoding, mirroring):
    env = started(SCENE, encoding=encoding, mirroring=mirroring, partner_slots=5)
    obs, cars = coast(env, 2)[-1][0], env.agents()
    outlines = drawn(env, observation.SEEN_OBJECT, 1, 0.22)
    assert len(outlines) == 5
    for outline in outlines:
        gaps = np.hypot(*(outline[:4].mean(axis=0) - np.column_stack([cars.x, cars.y])).T)
        car, along = cars[gaps.argmin()], outline[0] - outline[1]
        assert gaps.min() < 0.01
        assert car.row != 1
        direction = np.array([np.cos(car.heading), np.sin(car.heading)])
        assert along == pytest.approx((car.length + 0.8) * direction, abs=0.01)
        assert np.hypot(*(outline[1] - outline[2])) == pytest.approx(car.width + 0.8, abs=0.01)

    parts = env.layout.split(obs[1])
    for part, kind, colour in [
        ("lanes", RoadType.LANE, observation.SEEN_LANE),
        ("edges", RoadType.EDGE, observation.SEEN_EDGE),
    ]:
        segments = drawn(env, colour, 1)
        assert len(segments) == parts[part].any(axis=0).sum() > 3
        roads = np.array([road.points for road in SCENE.roads if road.type == kind])
        for segment in segments:
            misses = [np.abs(roads - ends).max(axis=(1, 2)) for ends in (segment, segment[::-1])]
            assert np.min(misses) < 0.05


def test_a_hidden_car_is_not_outlined():
    queue = straight((0, 0, 0, 5), (10, 0, 0, 5), (20, 0, 0, 5))
    assert sorted(outlined(started(queue))[:, 0]) == pytest.approx([10, 20], abs=0.01)
    assert outlined(started(queue, occlusion=True))[:, 0] == pytest.approx([10], abs=0.01)


def test_lidar_hits_lie_on_what_they_hit_and_the_raster_is_framed():
    wall = [(-90, 8), (90, 8)]
    scene = straight((0, 0, 0.3, 5), roads=[Road("edge", wall)])
    env = started(scene, lidar_rays=32, raster_size=16, raster_range=20)
    hits = np.array(drawn(env, observation.LIDAR_HIT, width=0))
    assert len(hits) > 10
    assert shapely.distance(shapely.points(hits), shapely.LineString(wall)).max() < 0.01
    (frame,) = drawn(env, observation.LIDAR_HIT, width=0.22)
    assert shapely.Polygon(frame).area == pytest.approx(40**2)


def test_an_observed_stop_line_is_outlined():
    env = started(lit(["stop"] * 91), signal_slots=2)
    assert outlined(env) == pytest.approx(np.array([[20, 0]]), abs=0.01)


def test_a_car_that_has_left_observes_nothing():
    env = started(straight((0, 0, 0, 10), (0, 9, 0, 10), goal=[(4, 0), (90, 9)]))
    assert drawn(env, observation.OBSERVER)
    coast(env, 6)
    assert not drawn(env, observation.OBSERVER)


def test_running_a_red_light_leaves_a_mark_in_that_step():
    env, marks = started(lit(["stop"] * 91)), {}
    for step in range(1, 25):
        coast(env)
        if len((discs := env.render().picture(0).marks).centre):
            marks[step] = discs.centre[0, 0], tuple(discs.colour[0, :3])
    assert marks == {18: (pytest.approx(18.5, abs=0.01), drawing.RAN_LINE)}


def test_a_crash_is_marked_even_if_it_removes_the_cars():
    env = started(straight((0, 0, 0, 10), (9.5, 0, np.pi, 10)), on_infraction="remove")
    marks = []
    for _ in range(6):
        coast(env)
        marks.append(len(env.render().picture(0).marks.centre))
    assert marks == [0, 0, 2, 0, 0, 0]


def test_the_middle_car_is_followed_until_it_leaves():
    cars = (0, 0, 0, 1), (0, 4, 0, 20), (0, 9, 0, 1)
    env = started(straight(*cars, goal=[(6, 0), (11, 4), (6, 9)]))
    chosen = ObserverCar(None)
    assert (chosen.row(env, 0), ObserverCar(2).row(env, 0)) == (1, 2)
    coast(env, 4)  # by now it is far ahead
    assert (chosen.row(env, 0), ObserverCar(None).row(env, 1)) == (1, 0)
    coast(env, 3)
    assert chosen.row(env, 1) != 1


@pytest.mark.parametrize("options", [{}, {"lidar_rays": 32, "raster_size": 16, "raster_range": 20}])
def test_the_legend_has_the_colours_of_the_observation_that_are_drawn(options):
    frames = started(SCENE, **options).render(observations=True)
    entries = frames.picture(0).legend[len(drawing.LEGEND) :]
    plain = len(started(SCENE).render().picture(0).shapes)
    colours = {tuple(each.colour.ravel()[:3]) for each in frames.picture(0).shapes[plain:]}
    assert {colour for entry in entries for colour in entry.colours} == colours
