"""An OpenDRIVE map's speed signs set the limits of the lanes behind them."""

import math

import pytest

from tests.drive.formats.xodr import (
    crossroads,
    document,
    geometry,
    lane,
    link,
    road,
    section,
    signal,
    tag,
)
from tests.drive.maps import of_type
from worldbatch import InputError
from worldbatch.drive import RoadType

ONE_WAY = section(right=[lane(-1, before=-1, after=-1)])


@pytest.fixture
def limits(load):
    """Return the limit of each lane in km/h, by the x and y at which it starts."""

    def read(*children):
        lanes = of_type(load(document(*children).encode()), RoadType.LANE)
        return {
            tuple(each.points[0].round()): each.speed_limit and round(each.speed_limit * 3.6)
            for each in lanes
            if each.junction == -1
        }

    return read


def sign(value, s, *children, **attributes):
    return signal(*children, **{"type": 274, "value": value, "s": s} | attributes)


def record(value, s=0):
    return tag("type", tag("speed", max=value, unit="km/h"), s=s, type="town")


def test_a_sign_rules_those_who_face_it_from_where_it_stands(limits):
    found = limits(road(sign(30, 20), sign(70, 60, orientation="-")))
    assert [found[x, -2] for x in (0, 20, 60)] == [None, 30, 30]
    assert [found[x, 2] for x in (100, 60, 20)] == [None, 70, 70]


@pytest.mark.parametrize(
    ("posted", "limit"),
    [
        (sign(30, 0), 30),
        (sign(30, 0, type="274.1"), 30),
        (sign(30, 0, unit="mph"), 48),
        (sign(30, 0, type="R2-1"), 48),
        (sign(5, 0, country="se", type="c", subtype=31), 50),
        (sign(70, 0, country="SE", type="C31-7"), 70),
        (sign(1, 0, country="se", type="a", subtype=20), None),
        (sign(60, 0, type=275, unit="km/h"), None),
        (sign(3.5, 0, country="FR", type="B13", unit="t"), None),
        (sign(50 / 3.6, 0, country="BELGIUM", unit="km/h"), 50),
        (sign(11.176, 0, type="R2-1", unit="km/h"), 40),
        (sign(7.5, 0, unit="km/h"), 8),
        (sign(3, 0, tag("semantics", tag("speed", type="maximum", value=10, unit="m/s"))), 36),
        (sign(3, 0, tag("semantics", tag("speed", type="minimum", value=9)), type="B"), None),
    ],
)
def test_a_sign_is_known_by_code_or_by_meaning_and_has_its_unit(limits, posted, limit):
    assert limits(road(posted, lanes=ONE_WAY)) == {(0, -2): limit}


@pytest.mark.parametrize(
    ("later", "limit"),
    [
        (sign(70, 60), 70),
        (signal(type=278, s=60), 50),
        (signal(type=282, s=60), 50),
        (signal(tag("semantics", tag("speed", type="zoneEnd")), type="B", s=60), 50),
        (signal(type=278, s=60) + sign(70, 60), 70),
        (record(80, s=60), 80),
    ],
)
def test_a_sign_overrules_the_record_until_another_sign_or_record(limits, later, limit):
    found = limits(road(record(50), sign(30, 20), later, lanes=ONE_WAY))
    assert list(found.values()) == [50, 30, limit]


@pytest.mark.parametrize(
    "posted",
    [
        sign(50, 0, country="FR", type="B14"),
        sign(50, 0, country="", type=-1),
        sign(50, 0, country="DE", type="speed", unit="km/h"),
    ],
)
def test_an_unknown_sign_that_may_be_a_speed_limit_is_refused(limits, posted):
    with pytest.raises(InputError, match=r"road 1: <signal>.* 50 may be a speed limit"):
        limits(road(posted))


def test_a_sign_rules_only_the_lanes_of_its_validity(limits):
    posted = sign(30, 0, tag("validity", fromLane=-2, toLane=-2))
    found = limits(road(posted, lanes=section(right=[lane(-1), lane(-2)])))
    assert found == {(0, -2): None, (0, -6): 30}


def test_a_sign_at_the_end_of_a_road_rules_the_next(limits):
    first = road(link("successor", 2, "start"), sign(30, 100), lanes=ONE_WAY)
    second = road(id=2, plan=geometry(x=100), lanes=ONE_WAY)
    assert limits(first, second) == {(0, -2): None, (100, -2): 30}


def test_a_reference_applies_a_speed_sign_to_another_road(limits):
    reference = tag("signals", tag("signalReference", id=1, s=40, t=0, orientation="+"))
    other = road(reference, id=2, plan=geometry(y=50), lanes=ONE_WAY)
    found = limits(road(sign(30, 0)), other)
    assert (found[0, 48], found[40, 48]) == (None, 30)


def test_a_limit_goes_straight_through_a_junction_and_round_no_corner(limits):
    found = limits(*crossroads(lambda arm: sign(30, 0) * (arm == 0)))
    assert {start for start, limit in found.items() if limit} == {(-60, -2), (10, -2)}


def test_a_limit_goes_once_round_a_ring(limits):
    length = 60 * math.pi
    plan = geometry(tag("arc", curvature=1 / 30), length)
    ring = road(link("successor", 1, "start"), sign(30, 9), plan=plan, length=length, lanes=ONE_WAY)
    assert list(limits(ring).values()) == [30, 30]


def test_the_limit_of_a_lane_ends_where_it_merges(limits):
    taper = lane(-2, tag("width", sOffset=0, a=4, b=-0.08, c=0, d=0), width=None)
    lanes = section(right=[lane(-1, after=-1), taper]) + section(right=[lane(-1)], s=50)
    ramp = sign(60, 0, tag("validity", fromLane=-2, toLane=-2))
    main = sign(120, 0, tag("validity", fromLane=-1, toLane=-1))
    assert limits(road(ramp, main, lanes=lanes)) == {(0, -6): 60, (0, -2): 120, (50, -2): 120}
