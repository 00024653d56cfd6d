import numpy as np
import pytest

from tests.drive import reference
from tests.drive.scenes import started, straight
from tests.drive.sensor_reference import MARGIN, boxes, mixed_clutter, to_boxes, views, visible


def partners_in(parts):
    """Return where the plain encoding's partners are."""
    x, y, *_ = parts["partners"][:, parts["partners"].any(axis=0)]
    return 50 * (x + 1j * y)


def look(*others, **options):
    """Return the parts of a car at the origin, among boxes (x, y, length, width)."""
    cars = [(0, 0, 0, 5), *((x, y, 0, 0) for x, y, _, _ in others)]
    length, width = np.array([(4, 2), *(other[2:] for other in others)]).T
    scene = straight(*cars, length=length, width=width)
    env = started(scene, **{"occlusion": True, "encoding": "plain"} | options)
    return env.layout.split(env.reset()[0][0])


def sees(parts, x, y):
    return bool((abs(partners_in(parts) - complex(x, y)) < 1e-3).any())


TRUCK = 12, 0, 10, 2.5  # its shadow is 5 m wide to each side at 28 m


@pytest.mark.parametrize(
    ("aside", "shows"), [(0, False), (3.95, False), (4.05, True), (-4.05, True)]
)
def test_a_car_shows_unless_it_is_wholly_behind_a_truck(aside, shows):
    assert sees(look(TRUCK, (30, aside, 4, 2)), 30, aside) == shows
    assert sees(look(TRUCK, (30, aside, 4, 2), occlusion=False), 30, aside)


@pytest.mark.parametrize(("gap", "shows"), [(-0.02, False), (0.02, True)])
def test_two_boxes_hide_together_what_neither_hides_alone(gap, shows):
    left, right, car = (10, 1 + gap, 2, 2), (15, -1, 2, 2), (30, 0, 4, 2)
    assert sees(look(left, right, car), 30, 0) == shows
    assert sees(look(left, car), 30, 0)
    assert sees(look(right, car), 30, 0)


def test_a_hidden_body_leaves_its_slot_to_a_farther_one():
    parts = look(TRUCK, (22, 0, 4, 2), (0, 40, 4, 2), partner_slots=2)
    assert np.sort_complex(partners_in(parts)) == pytest.approx([40j, 12], abs=1e-3)


def test_a_body_out_of_range_can_complete_the_cover():
    bus, near = (30, 3, 30, 1), (10, 1.7, 2, 1.8)  # the bus's flank stays open beyond 34.4 m
    assert sees(look(bus, near, radius=31), 30, 3)
    assert not sees(look(bus, near, (34, 2.1, 2, 0.7), radius=31), 30, 3)


def test_boxes_in_the_same_place_do_not_hide_each_other():
    assert len(partners_in(look((20, 7, 4, 2), (20, 7, 4, 2)))) == 2


def test_free_sight_matches_a_scene_worked_by_hand():
    free = look(TRUCK, (0, 21, 4, 2), radius=40)["sight"]
    assert 40 * free == pytest.approx([7, 40, 40, 20, *[40] * 8], abs=1e-3)
    wall = look((0, -6, 100, 2), radius=40)["sight"]
    slanted = [5 / np.sin(np.radians(angle)) for angle in (15, 45, 75, 90, 75, 45, 15)]
    assert 40 * np.roll(wall, -6)[:7] == pytest.approx(slanted, abs=1e-3)


@pytest.mark.parametrize(("span", "radius"), [(50, 50), (25, 20), (80, 200)])
def test_exactly_the_bodies_that_some_ray_reaches_are_partners(span, radius):
    options = {"encoding": "plain", "partner_slots": 63, "radius": radius}
    env, hidden = started(mixed_clutter(span, span=span), occlusion=True, **options), 0
    for parts, agents, index in views(env, cars=5):
        places = reference.seen_from(agents, index, agents.x + 1j * agents.y)
        seen = (abs(places[:, None] - partners_in(parts)) < 1e-2).any(axis=1)
        surely, possibly = (mask & (abs(places) <= radius) for mask in visible(agents, index))
        assert seen[surely].all()
        assert possibly[seen].all()
        hidden += (~possibly & (abs(places) <= radius)).sum() - 1
    assert hidden > 30


def test_free_sight_is_the_shortest_ray_of_each_sector():
    env = started(mixed_clutter(3), occlusion=True)
    for parts, agents, index in views(env, cars=4):
        turns = np.degrees(np.angle(boxes(agents, index, -MARGIN))).ravel()
        borders = np.arange(15, 360, 30)
        angles = np.concatenate([turns, borders - 1e-6, borders + 1e-6, np.arange(0.1, 360, 0.2)])
        distances = to_boxes(np.exp(1j * np.radians(angles)), agents, index)
        distances, sectors = np.where(distances > 0, distances, 50), (angles + 15) // 30 % 12
        expected = [distances[sectors == sector].min(initial=50) for sector in range(12)]
        assert 50 * parts["sight"] == pytest.approx(expected, abs=0.03)
