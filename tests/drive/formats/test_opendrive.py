"""OpenDRIVE maps give the lanes, edges and signals that the standard describes."""

import gzip
import math
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from scipy import integrate, optimize, special

import worldbatch as wb
from tests.drive.formats import xodr
from tests.drive.formats.xodr import (
    crossroads,
    cubic,
    document,
    geometry,
    lane,
    link,
    road,
    section,
    signal,
    tag,
)
from tests.drive.maps import edge_contacts, of_type, stop_lines
from worldbatch.drive import RoadType, convert, load_scenes
from worldbatch.drive.formats.files import read_bytes
from worldbatch.drive.formats.opendrive import xml
from worldbatch.drive.scene.lane_graph import link_lanes
from worldbatch.drive.scene.signals import SignalKind, find_yield_lines

# One lane whose centre is the reference line.
CENTRED = cubic("laneOffset", 2) + section(right=[lane(-1)])


@pytest.fixture
def read(load):
    return lambda *children: load(document(*children).encode())


def lanes_of(scene):
    return of_type(scene, RoadType.LANE)


def ends(lane):
    return lane.points[[0, -1]].round(2).tolist()


def near(value, tolerance=1e-3):
    return pytest.approx(np.array(value), abs=tolerance)


def parabola_length(u, c):
    return integrate.quad(lambda x: math.hypot(1, 2 * c * x), 0, u)[0]


def clothoid(s):
    """From a curvature of 0 to one of 0.05 in 60 m."""
    scale = math.sqrt(math.pi * 60 / 0.05)
    sine, cosine = special.fresnel(s / scale)
    return scale * (cosine + 1j * sine)


PARABOLA = parabola_length(40, 0.005)
SHARES = np.linspace(0, 1, 2000)
CURVES = {
    "line": ("<line/>", 50, 50 * SHARES + 0j),
    "arc": (tag("arc", curvature=-0.1), 40, 10j * (np.exp(-4j * SHARES) - 1)),
    "spiral": (tag("spiral", curvStart=0, curvEnd=0.05), 60, clothoid(60 * SHARES)),
    "later spiral": (
        tag("spiral", curvStart=0.025, curvEnd=0.05),
        30,
        (clothoid(30 + 30 * SHARES) - clothoid(30)) * np.exp(-0.375j),
    ),
    "even spiral": (tag("spiral", curvStart=0.1, curvEnd=0.1), 20, 10j - 10j * np.exp(2j * SHARES)),
    "poly3": (tag("poly3", a=0, b=0, c=0.005, d=0), PARABOLA, 40 * SHARES + 8j * SHARES**2),
    "normalized": (xodr.param_poly3("normalized"), PARABOLA, 40 * SHARES + 8j * SHARES**2),
    "arcLength": (xodr.param_poly3("arcLength", PARABOLA), PARABOLA, 40 * SHARES + 8j * SHARES**2),
}


@pytest.mark.parametrize("name", CURVES)
def test_each_kind_of_geometry_follows_its_formula(read, name):
    shape, length, local = CURVES[name]
    plan = geometry(shape, length, x=500_000, y=-20, hdg=2)
    (found,) = lanes_of(read(road(plan=plan, length=length, lanes=CENTRED)))
    points = 500_000 - 20j + local * np.exp(2j)
    exact = np.column_stack([points.real, points.imag])
    assert found.points[[0, -1]] == near(exact[[0, -1]])
    assert shapely.distance(shapely.points(found.points), shapely.LineString(exact)).max() < 1e-3
    assert shapely.distance(shapely.points(exact), shapely.LineString(found.points)).max() < 0.04


def test_s_is_arc_length_along_a_cubic(read):
    plan = geometry(xodr.param_poly3("normalized"), PARABOLA)
    lanes = CENTRED + section(right=[lane(-1)], s=20)
    _, second = lanes_of(read(road(plan=plan, length=PARABOLA, lanes=lanes)))
    u = optimize.brentq(lambda u: parabola_length(u, 0.005) - 20, 0, 40)
    assert second.points[0] == near([u, 0.005 * u**2])


def test_widths_and_offsets_are_cubics_from_their_own_starts(read):
    outer = lane(-2, cubic("width", 3, 0.02, at=10), width=3)
    lanes = (
        cubic("laneOffset", 1, 0.01, at=20) + xodr.TWO_WAY + section(right=[lane(-1), outer], s=40)
    )
    first, _, outer, inner = lanes_of(read(road(lanes=lanes)))
    assert ends(first) == [[0, -2], [40, -0.8]]
    assert ends(outer) == [[40, -4.3], [100, -4.2]]
    assert outer.width[[0, -1]] == near([3, 4])
    assert (outer.left, outer.right, inner.left, inner.right) == ((inner.id,), (), (), (outer.id,))


def test_a_border_gives_the_outer_side_and_yields_to_a_width(read):
    right = [
        lane(-1, cubic("border", -3), width=None),
        lane(-2, cubic("border", -7, -0.01), width=None),
    ]
    left = [lane(1, cubic("border", 9), width=5)]
    found = lanes_of(read(road(lanes=section(left, right))))
    assert [each.points[-1, 1] for each in found] == near([-5.5, -1.5, 2.5])
    assert [each.width[-1] for each in found] == near([5, 3, 5])


def test_a_border_on_the_right_may_lack_its_sign(read):
    right = [lane(-id, cubic("border", 4 * id), width=None) for id in (1, 2)]
    found = lanes_of(read(road(lanes=section(right=right))))
    assert [each.points[0, 1] for each in found] == near([-6, -2])


def test_heights_follow_elevation_and_superelevation(read):
    profile = tag("elevationProfile", cubic("elevation", 3), cubic("elevation", 3, 0.1, at=50))
    scene = read(road(profile, tag("lateralProfile", cubic("superelevation", 0.2))))
    right, _ = lanes_of(scene)
    assert right.z[[0, -1]] == near(np.array([3, 8]) - 2 * math.sin(0.2))
    assert right.points[0, 1] == pytest.approx(-2 * math.cos(0.2))
    for edge in of_type(scene, RoadType.EDGE):
        x, y = edge.points.T
        assert edge.z == near(3 + 0.1 * np.maximum(x - 50, 0) + y * math.tan(0.2), 0.1)


@pytest.mark.parametrize(("rule", "forward_y"), [("RHT", -2), ("LHT", 2)])
def test_the_rule_sets_the_side_that_traffic_keeps_to(read, rule, forward_y):
    forward, backward = lanes_of(read(road(rule=rule)))
    assert ends(forward) == [[0, forward_y], [100, forward_y]]
    assert ends(backward) == [[100, -forward_y], [0, -forward_y]]
    assert forward.neighbours == backward.neighbours == ()


@pytest.mark.parametrize("rule", ["RHT", "LHT"])
def test_left_is_the_drivers_left(read, rule):
    found = lanes_of(read(road(rule=rule, lanes=section([lane(1), lane(2)], [lane(-1), lane(-2)]))))
    pairs = [(own, found[id]) for own in found for id in own.left]
    assert len(pairs) == 2
    for own, left in pairs:
        ahead = (own.points[-1] - own.points[0]) @ (1, 1j)
        assert (left.points[0] - own.points[0]) @ (1, 1j) / ahead == pytest.approx(0.04j, abs=1e-4)
        assert left.right == (own.id,)


def test_a_lane_may_be_reversed_or_two_way(read):
    (one,) = lanes_of(read(road(lanes=section(right=[lane(-1, direction="reversed")]))))
    assert ends(one) == [[100, -2], [0, -2]]
    both = lanes_of(read(road(lanes=section(right=[lane(-1, type="bidirectional")]))))
    assert [ends(each) for each in both] == [ends(one)[::-1], ends(one)]
    turning = section([lane(1, type="bidirectional"), lane(2)], [lane(-1)])
    assert [each.points[0, 1] for each in lanes_of(read(road(lanes=turning)))] == [-2, 6]


def test_a_single_sided_section_lets_the_other_side_go_on(read):
    lanes = section([lane(1, cubic("width", 3, 0.01), width=None)], [lane(-1, after=-1)])
    lanes += section(right=[lane(-1, width=3)], s=50, singleSide="true")
    right, left, later_right, later_left = lanes_of(read(road(lanes=lanes)))
    assert (right.successors, later_left.successors) == ((later_right.id,), (left.id,))
    assert later_left.width[[0, -1]] == near([4, 3.5])


def test_links_pass_through_a_section_of_no_length(read):
    lanes = [section(right=[lane(-1, after=-1)], s=s) for s in (0, 50, 50, 50.000001)]
    first, last = lanes_of(read(road(lanes="".join(lanes))))
    assert first.successors == (last.id,)


def test_speed_limits_are_in_their_units_and_cut_the_lanes(read):
    speeds = [(0, {"max": 10}), (20, {"max": 50, "unit": "mph"}), (80, {"max": "no limit"})]
    types = [tag("type", tag("speed", **speed), s=s, type="town") for s, speed in speeds]
    own = tag("speed", sOffset=50, max=36, unit="km/h")
    found = lanes_of(read(road(*types, lanes=section([lane(1, own)], [lane(-1)]))))
    assert [each.speed_limit for each in found[::2]] == pytest.approx([10, 22.352, 22.352, None])
    assert [each.speed_limit for each in found[1::2]] == pytest.approx([10, 22.352, 10, 10])
    assert [each.points[0, 0] for each in found[::2]] == near([0, 20, 50, 80])
    assert [each.successors for each in found] == [(2,), (), (4,), (1,), (6,), (3,), (), (5,)]


def test_a_limit_of_next_to_nothing_is_none(read):
    (only,) = lanes_of(read(one_lane(tag("speed", sOffset=0, max=0.01))))
    assert only.speed_limit is None


def test_roads_that_meet_end_to_end_are_linked_both_ways(read):
    lanes = section([lane(1, after=-1)], [lane(-1, after=1)])
    facing = road(id=2, plan=geometry(x=200, hdg=math.pi))
    found = lanes_of(read(road(link("successor", 2, "end"), lanes=lanes), facing))
    assert [each.successors for each in found] == [(3,), (), (1,), ()]


def test_a_road_that_is_a_ring_follows_itself(read):
    length = 60 * math.pi
    plan = geometry(tag("arc", curvature=1 / 30), length)
    lanes = section([lane(1, after=1)], [lane(-1, after=-1)])
    scene = read(road(link("successor", 1, "start"), plan=plan, length=length, lanes=lanes))
    assert [each.successors for each in lanes_of(scene)] == [(0,), (1,)]
    radii = [np.hypot(*(edge.points - (0, 30)).T) for edge in of_type(scene, RoadType.EDGE)]
    assert set(np.concatenate(radii).round(1)) == {26, 34}


@pytest.mark.parametrize("rule", ["RHT", "LHT"])
def test_a_junction_leads_each_arm_to_the_other_three(read, rule):
    limit = tag("type", tag("speed", max=9), s=0)
    scene = read(*crossroads(lambda arm: limit * (arm == 0), rule=rule))
    found = lanes_of(scene)
    assert sorted(len(each.successors) for each in found) == [0] * 4 + [1] * 12 + [3] * 4
    assert sorted(each.junction for each in found) == [-1] * 8 + [9] * 12
    assert [found[id].speed_limit for id in found[0].successors] == [9] * 3
    for each in found:
        for id in each.successors:
            assert found[id].points[0] == near(each.points[-1])
    assert not len(edge_contacts(scene))
    edges = np.concatenate([edge.points for edge in of_type(scene, RoadType.EDGE)])
    assert np.hypot(*edges.T).min() == pytest.approx(10 * math.sqrt(2) - 6, abs=0.05)


def test_a_direct_junction_links_roads_with_none_between(read):
    def connection(to, from_):
        lanes = tag("laneLink", from_=from_, to=-1)
        return tag("connection", lanes, incomingRoad=1, linkedRoad=to, contactPoint="start")

    one_way = section(right=[lane(-1)])
    scene = read(
        road(link("successor", 8), lanes=section(right=[lane(-1), lane(-2)])),
        road(link("predecessor", 8), id=2, plan=geometry(x=100), lanes=one_way),
        road(id=3, plan=geometry(tag("arc", curvature=-0.01), x=100, y=-4), lanes=one_way),
        tag("junction", connection(2, -1), connection(3, -2), id=8, type="direct"),
    )
    assert [each.successors for each in lanes_of(scene)] == [(3,), (2,), (), ()]
    assert not len(edge_contacts(scene))


def test_a_lane_that_tapers_merges_into_its_neighbour(read):
    def taper(a, b):
        return lane(-2, cubic("width", a, b), width=None, after=-2 if b > 0 else None)

    lanes = section(right=[lane(-1, after=-1)])
    lanes += section(right=[lane(-1, after=-1), taper(0, 0.1)], s=10)
    lanes += section(right=[lane(-1, after=-1), taper(4, -0.1)], s=50)
    scene = read(road(lanes=lanes + section(right=[lane(-1)], s=90)))
    first, opening, beside, closing, _, last = lanes_of(scene)
    assert (ends(opening), ends(closing)) == ([[10, -2], [50, -6]], [[50, -6], [90, -2]])
    assert set(first.successors) == {opening.id, beside.id}
    assert closing.successors == (last.id,)
    assert not len(edge_contacts(scene))


def test_a_lane_that_ends_too_narrow_for_a_car_merges_too(read):
    lanes = section(right=[lane(-1, after=-1), lane(-2, cubic("width", 4, -0.07), width=None)])
    closing, _, last = lanes_of(read(road(lanes=lanes + section(right=[lane(-1)], s=50))))
    assert closing.width[-1] == near(0.5)
    assert closing.successors == (last.id,)


@pytest.mark.parametrize(
    ("rule", "user", "count"),
    [("allow", "bicycle", 1), ("deny", "passengerCar", 1), ("deny", "bicycle", 2)],
)
def test_a_lane_that_bars_cars_is_only_pavement(read, rule, user, count):
    outer = lane(-2, tag("access", sOffset=0, rule=rule, restriction=user))
    assert len(lanes_of(read(road(lanes=section(right=[lane(-1), outer]))))) == count


def test_edges_bound_the_pavement_and_leave_the_ends_open(read):
    left = [lane(1, type="median"), lane(2), lane(3, type="border")]
    right = [
        lane(-1),
        lane(-2, type="parking", width=2),
        lane(-3, type="sidewalk"),
        lane(-4, type="biking"),
    ]
    edges = of_type(read(road(lanes=section(left, right))), RoadType.EDGE)
    travel = dict.fromkeys([-6, 0, 4, 8], 0)
    for edge in edges:
        (y,) = set(edge.points[:, 1].round(2))
        travel[y] += edge.points[-1, 0] - edge.points[0, 0]
    assert list(travel.values()) == near([100, -100, 100, -100], 0.01)


@pytest.mark.parametrize(("height", "length"), [(0, 400 - 32), (5, 400)])
def test_a_bridge_and_the_road_below_keep_their_own_edges(read, height, length):
    profile = tag("elevationProfile", cubic("elevation", height))
    scene = read(road(), road(profile, id=2, plan=geometry(x=50, y=-50, hdg=math.pi / 2)))
    lines = [shapely.LineString(edge.points) for edge in of_type(scene, RoadType.EDGE)]
    assert shapely.length(lines).sum() == pytest.approx(length, abs=0.1)
    assert not len(edge_contacts(scene))


def test_a_steep_wide_helix_has_two_unbroken_edges(read):
    wide = section([lane(1), lane(2)], [lane(-1), lane(-2)])
    plan = geometry(tag("arc", curvature=1 / 20), 300)
    scene = read(
        road(
            tag("elevationProfile", cubic("elevation", 0, 0.15)), plan=plan, length=300, lanes=wide
        )
    )
    lines = [shapely.LineString(edge.points) for edge in of_type(scene, RoadType.EDGE)]
    assert shapely.length(lines).sum() == pytest.approx(600, abs=1)
    assert not len(edge_contacts(scene))


def test_road_marks_become_lines(read):
    marks = [
        tag("roadMark", sOffset=s, type=kind)
        for s, kind in ((0, "broken"), (9, "broken"), (30, "none"))
    ]
    centre, side = of_type(read(road(lanes=section(right=[lane(-1, *marks)]))), RoadType.LINE)
    assert (centre.subtype, ends(centre)) == (2, [[0, 0], [100, 0]])
    assert (side.subtype, ends(side)) == (1, [[0, -4], [30, -4]])


@pytest.mark.parametrize(
    ("orientation", "validity", "ruled"),
    [
        ("+", None, [-6, -2]),
        ("-", None, [2]),
        ("none", None, [-6, -2, 2]),
        ("+", (-1, 1), [-2]),
        ("-", (-2, -2), [-6]),
        ("+", (0, 0), []),
    ],
)
def test_a_stop_sign_rules_the_lanes_that_it_is_valid_for(read, orientation, validity, ruled):
    valid = tag("validity", fromLane=validity[0], toLane=validity[1]) if validity else ""
    lanes = section([lane(1)], [lane(-1), lane(-2)])
    lines = stop_lines(read(road(signal(valid, s=80, orientation=orientation), lanes=lanes)))
    assert sorted(lines.points.round(2).tolist()) == [[80, y] for y in ruled]
    assert (lines.kinds == SignalKind.STOP_SIGN).all()


def test_a_sign_on_a_two_way_lane_rules_those_who_face_it(read):
    sign = signal(tag("validity", fromLane=-1, toLane=-1))
    lines = stop_lines(read(road(sign, lanes=section(right=[lane(-1, type="bidirectional")]))))
    assert lines.headings == near([0])


def test_a_sign_keeps_two_lines_that_are_far_apart_on_one_lane(read):
    reference = tag("signals", tag("signalReference", id=1, s=90, t=0, orientation="+"))
    lanes = section(right=[lane(-1, after=-1)]) + section(right=[lane(-1)], s=10)
    (sign,) = of_type(read(road(signal(s=20), reference, lanes=lanes)), RoadType.STOP_SIGN)
    assert sign.stops == near([10, 80])


@pytest.mark.parametrize(
    ("elements", "words"),
    [
        ([road(signal(tag("validity", fromLane=-5, toLane=-5)))], "has no such lane"),
        ([road(), tag("controller", tag("control", signalId=77), id=1)], "signal 77 is not"),
        ([road(tag("signals", tag("signal", id=1, type="A", dynamic="yes")))], "'A' of country"),
        ([road(signal(type="AB4", country="FR"))], "'AB4' of country 'FR' is unknown"),
        ([road(signal(type=274))], "a speed sign needs a value"),
    ],
)
def test_a_signal_that_is_left_out_gets_a_warning(read, caplog, elements, words):
    read(*elements)
    (message,) = caplog.messages
    assert words in message


def test_a_reference_applies_a_sign_to_another_road(read):
    reference = tag("signals", tag("signalReference", id=1, s=30, t=0, orientation="-"))
    post = signal(tag("validity", fromLane=0, toLane=0), type=205)
    scene = read(road(post), road(reference, id=2, plan=geometry(y=50)))
    (sign,) = of_type(scene, RoadType.YIELD_SIGN)
    assert (sign.points.tolist(), sign.lanes, sign.stops) == ([[90, -6]], (3,), near([70]))


@pytest.mark.parametrize(
    ("sign", "kind"),
    [
        (signal(type="R1-1"), RoadType.STOP_SIGN),
        (signal(type="b", subtype=2, country="se"), RoadType.STOP_SIGN),
        (signal(type="B1", country="SE"), RoadType.YIELD_SIGN),
        (signal(tag("semantics", tag("priority", type="yield")), type="B1"), RoadType.YIELD_SIGN),
    ],
)
def test_signs_of_other_countries_are_known_by_code_or_by_meaning(read, sign, kind):
    assert len(of_type(read(road(sign)), kind)) == 1


def lit_crossroads(groups):
    """Return crossroads whose controllers hold these arms' lights, and go in reverse order."""
    controllers = [
        tag("controller", *(tag("control", signalId=arm) for arm in arms), id=id)
        for id, arms in enumerate(groups)
    ]
    order = "".join(tag("controller", id=id, sequence=9 - id) for id in range(len(groups)))
    return *crossroads(lambda arm: signal(id=arm, type=1000001, s=49), order), *controllers


@pytest.mark.parametrize(
    ("groups", "phases"),
    [
        ([[0], [1], [2], [3]], [3, 2, 1, 0]),
        ([[0, 2], [1], [3]], [2, 1, 2, 0]),
        ([], [0, 1, 0, 1]),
        ([[0], [2]], [0, 1, 0, 1]),
        ([[0, 1, 2, 3]], [0, 1, 0, 1]),
    ],
)
def test_controllers_give_the_phases_and_else_the_axes_do(read, groups, phases):
    lines = stop_lines(read(*lit_crossroads(groups)))
    assert lines.points[0] == near([-11, -2])
    assert lines.phases.tolist() == phases
    assert (set(lines.phase_counts), set(lines.junctions)) == ({max(phases) + 1}, {0})


@pytest.mark.parametrize("repeats", [1, 2])
def test_one_controller_for_a_whole_junction_does_not_turn_it_all_green(read, repeats):
    controller = tag("controller", *(tag("control", signalId=arm) for arm in range(4)), id="tls")
    lit = crossroads(lambda arm: signal(id=arm, type=1000011, s=50))
    scene = read(*lit, *[controller] * repeats)
    assert {light.phase for light in scene.lights} == {None}
    assert stop_lines(scene).phases.tolist() == [0, 1, 0, 1]


def test_a_light_that_is_built_of_single_lamps_is_one_light(read):
    lamps = [signal(id=type, type=type) for type in (1000020, 1000008, 1000012)]
    assert len(read(road(*lamps)).lights) == 1


@pytest.mark.parametrize(("s", "lines"), [(90, 0), (85, 0), (50, 1)])
def test_a_light_overrules_a_yield_sign_beside_it(read, s, lines):
    scene = read(road(signal(type=1000001), signal(id=2, type=205, s=s)))
    found = lanes_of(scene)
    assert len(find_yield_lines(scene, found, link_lanes(found)).point) == lines


def test_a_light_for_pedestrians_stops_no_car(read):
    assert read(road(signal(type=1000002))).lights == ()


def test_drive_places_cars_on_a_map_whose_lights_take_turns_from_the_start(read):
    scene = read(*lit_crossroads([[0], [1], [2], [3]]))
    with pytest.raises(wb.InputError, match="a bare map has only roads; set added_cars"):
        wb.make("drive", scenes=scene, threads=1)
    with wb.make("drive", scenes=scene, added_cars=3, episode_length=600, threads=1) as env:
        env.reset(seed=0)
        assert env.agents().present.any()
        shown = []
        for _ in range(520):
            shown.append(env.stop_lines().shows)
            env.step(env.action_space.sample())
    moving = np.isin(shown, ["green", "amber"])
    assert set(np.ravel(shown)) == {"green", "amber", "red"}
    assert moving.sum(axis=1).max() == 1
    assert moving.sum(axis=0).tolist() == [110] * 4


def test_a_store_keeps_a_map_whole(tmp_path):
    (tmp_path / "town.xodr.gz").write_bytes(gzip.compress(xodr.EVERYTHING.encode()))
    convert(tmp_path / "town.xodr.gz", tmp_path / "store")
    required = "lane_links", "speed_limits", "lights", "heights"
    source, stored = load_scenes([tmp_path / "town.xodr.gz", tmp_path / "store"], require=required)
    assert source.name == stored.name == "town"
    assert [light.phase for light in stored.lights] == [0, None]
    parts = zip(source.roads + source.lights, stored.roads + stored.lights, strict=True)
    for ours, theirs in parts:
        for name, value in vars(ours).items():
            expected = near(value) if isinstance(value, np.ndarray) else value
            assert getattr(theirs, name) == expected, name


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1"])
def test_the_encoding_is_the_one_that_the_file_declares(load, encoding):
    text = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?><!-- Straße -->'
    assert len(lanes_of(load((text + document(road())).encode(encoding), "a.xodr"))) == 2


def one_lane(*children, **fields):
    return road(lanes=section(right=[lane(-1, *children, **fields)]))


FAULTS = {
    "<geometry> on line 2: holds <clothoid> on line 2; expected": road(
        plan=geometry("<clothoid/>")
    ),
    "<arc> on line 2: curvature is missing": road(plan=geometry("<arc/>")),
    "<arc> .* winds by over": road(plan=geometry(tag("arc", curvature=50))),
    "<geometry> .* hdg is '1,5', not a number": road(plan=geometry(hdg="1,5")),
    "<geometry> .* x is nan": road(plan=geometry(x="nan")),
    "<geometry> .* length is -5": road(plan=geometry(length=-5)),
    "<geometry> .* ends at s=50 of": road(plan=geometry(length=50)),
    "<geometry> .* starts 9 m from": road(plan=geometry(length=50) + geometry(s=50, x=59)),
    "<paramPoly3> .* long with pRange=arcLength": road(
        plan=geometry(xodr.param_poly3("arcLength"))
    ),
    "<paramPoly3> .* pRange is 'metres'": road(plan=geometry(xodr.param_poly3("metres"))),
    "<road> .* has no <planView>": road(plan=" "),
    "<road> .* has no <lanes>": road(lanes=""),
    "<road> .* rule is 'left'": road(rule="left"),
    "<road> .* junction 4 is not in the file": road(junction=4),
    "<road> .* length is 1e\\+06": road(length=1e6),
    "<road> .* leap by 500 m": road(
        tag("elevationProfile", cubic("elevation"), cubic("elevation", 500, at=9))
    ),
    "<laneSection> .* have the ids \\[-1, -3\\]": road(lanes=section(right=[lane(-1), lane(-3)])),
    "<laneSection> .* s is 200": road(lanes=section(right=[lane(-1)], s=200)),
    "<laneSection> .* on the left: 65 is more": road(
        lanes=section([lane(id + 1) for id in range(65)])
    ),
    "<lane> .* neither a <width> nor": one_lane(width=None),
    "<lane> .* a width of -3 m": one_lane(width=-3),
    "<lane> .* a width of -16 m": one_lane(cubic("width", 4, -0.2), width=None),
    "<geometry> .* ends at s=200 of": road(plan=geometry(length=200)),
    "<laneSection> .* s is 60, but": road(lanes=section(right=[lane(-1)], s=60)),
    "<lane> .* type is 'river'": one_lane(type="river"),
    "<speed> .* unit is 'knots'": one_lane(tag("speed", sOffset=0, max=5, unit="knots")),
    "<speed> .* max is -5": one_lane(tag("speed", sOffset=0, max=-5)),
    "<signal> .* value is 2500 m/s": road(signal(type=274, value=9000)),
    "<signal> .* unit is 'knots'": road(signal(type=274, value=9, unit="knots")),
    "<successor> .* elementS.* not supported": road(
        tag("link", tag("successor", elementId=1, elementS=5))
    ),
    "<signal> .* s is 900": road(signal(s=900)),
    "<road> .* <include> .* not supported": road(tag("include", file="more.xml")),
    "<a> .* levels of nesting: 65 is more than the limit of 64": road("<a>" * 99 + "</a>" * 99),
    "<b> .* is not XML: mismatched tag": road("<b>"),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_bad_element_is_named_with_its_file_and_road(load, words):
    with pytest.raises(wb.InputError, match=f"town.xodr: road 1: {words}"):
        load(document(FAULTS[words]).encode(), "town.xodr")


ENTITY = '<!DOCTYPE OpenDRIVE [<!ENTITY wide "4">]>' + document(one_lane(width="&wide;"))
REFUSALS = {
    "has no driving lanes": document(one_lane(type="sidewalk")),
    "<!ENTITY wide> on line 1: entities are not expanded": ENTITY,
    "<header> on line 1: OpenDRIVE 1.9 is not supported": document(road(), minor=9),
    "<road> .* road 1 is on line 2 too": document(road(), road()),
    "junction 3: <connection> .* names road 8": document(
        road(), tag("junction", tag("connection", incomingRoad=1, connectingRoad=8), id=3)
    ),
    "is cut short or is not XML": "",
    "is not OpenDRIVE: its root is <osm>": "<osm/>",
}


@pytest.mark.parametrize("words", REFUSALS)
def test_a_bad_map_is_refused_with_the_reason(load, words):
    with pytest.raises(wb.InputError, match=f"town.xodr: {words}"):
        load(REFUSALS[words].encode(), "town.xodr")


def test_too_many_elements_are_refused(read, monkeypatch):
    monkeypatch.setattr(xml, "MAX_ELEMENTS", 9)
    with pytest.raises(wb.InputError, match="XML elements: 10 is more than the limit of 9"):
        read(road())


@pytest.mark.parametrize(
    ("after", "x", "words"),
    [(-5, 100, "road 2 has no lane -5"), (-1, 130, "the lanes are 30.0 m apart")],
)
def test_a_lane_link_that_leads_nowhere_is_left_out_with_a_warning(read, caplog, after, x, words):
    first = road(link("successor", 2, "start"), lanes=section(right=[lane(-1, after=after)]))
    assert lanes_of(read(first, road(id=2, plan=geometry(x=x))))[0].successors == ()
    (message,) = caplog.messages
    assert "road 1: <successor> on line" in message
    assert words in message


@pytest.mark.parametrize(("contact", "words"), [("start", "road 7"), (None, "junction 7")])
def test_a_link_off_the_map_leaves_an_open_end_and_a_warning(read, caplog, contact, words):
    scene = read(road(link("successor", 7, contact)))
    assert [each.successors for each in lanes_of(scene)] == [(), ()]
    assert len(of_type(scene, RoadType.EDGE)) == len(of_type(read(road()), RoadType.EDGE))
    (message,) = caplog.messages
    assert "road 1: <successor> on line" in message
    assert f"{words} is not in the file" in message


@pytest.mark.parametrize(("radius", "is_kept"), [(2, False), (5, True)])
def test_a_u_turn_too_tight_for_a_car_is_left_out_with_a_warning(read, caplog, radius, is_kept):
    median = lane(1, type="median", width=2 * radius - 4 + 0.01)
    street = road(link("successor", 9), lanes=section([median, lane(2)], [lane(-1)]))
    length = math.pi * radius
    u_turn = road(
        link("predecessor", 1, "end"),
        link("successor", 1, "end"),
        id=2,
        junction=9,
        length=length,
        plan=geometry(tag("arc", curvature=1 / radius), length, x=100, y=-2),
        lanes=cubic("laneOffset", 2) + section(right=[lane(-1, before=-1, after=2)]),
    )
    found = lanes_of(read(street, u_turn, tag("junction", id=9)))
    assert [each.successors for each in found] == ([(2,), (), (1,)] if is_kept else [(), ()])
    assert ("1 U-turn(s) too tight for a car, such as road 2" in caplog.text) != is_kept


DEAD_ENDS = {
    **{f"Town{number}.xodr.gz": 0 for number in ("01", "02", "03", "05", "10HD")},
    "curves_elevation.xodr": 2,
    "e6mini-lht.xodr": 6,
    "fabriksgatan_traffic_lights.xodr": 4,
    "soderleden.xodr": 2,
}


@pytest.mark.parametrize("name", DEAD_ENDS)
def test_real_maps_are_whole_and_leave_a_car_room(data, caplog, name):
    path = data / "drive/opendrive" / name
    root = ElementTree.fromstring(read_bytes(path))
    driving = [
        int(each.get("junction"))
        for each in root.iter("road")
        for side in ("left", "right")
        for _ in each.findall(f"lanes/laneSection/{side}/lane[@type='driving']")
    ]
    lights = {each.get("id") for each in root.findall(".//signal[@type='1000001']")}
    lit = {
        int(junction.get("id"))
        for junction in root.iter("junction")
        for entry in junction.iter("controller")
        for control in root.findall(f"controller[@id='{entry.get('id')}']/control")
        if control.get("signalId") in lights
    }
    (scene,) = load_scenes(path)
    found = lanes_of(scene)
    assert sorted(each.junction for each in found) == sorted(driving)
    assert {light.junction for light in scene.lights} - {None} == lit
    for kind, code in (RoadType.STOP_SIGN, 206), (RoadType.YIELD_SIGN, 205):
        assert len(of_type(scene, kind)) == len(root.findall(f".//signal[@type='{code}']"))
    assert sum(not each.successors for each in found) == DEAD_ENDS[name]
    assert not len(edge_contacts(scene))
    assert not caplog.messages
