import numpy as np
import pytest

import worldbatch as wb
from tests.drive import reference
from tests.drive.scenes import clutter, coast, moved, started, straight
from tests.tasks import play
from worldbatch.drive import Road, RoadType, generate_towns, load_scenes

ENCODINGS = {"plain": (reference.plain_partner, 0.0), "closeness": (reference.close_partner, 0.5)}


def filled(part):
    """Return the filled slots of one row, `[slots, features]`."""
    return part.T[part.any(axis=0)]


def cars_of(env, steps=6):
    """Yield each driving car's observation, with all agents and its place among them."""
    for _ in range(steps):
        obs, agents = env.step(env.action_space.sample())[0], env.agents()
        for index in np.flatnonzero(agents.present & (agents.row >= 0)):
            yield env.layout.split(obs[agents.row[index]]), agents, index


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("slots", [1, 3, 8, 13, 63])
def test_partners_are_exactly_the_nearest_with_the_reference_features(encoding, slots):
    encode, lookahead = ENCODINGS[encoding]
    env, checked = started(clutter(slots), encoding=encoding, partner_slots=slots), 0
    for parts, agents, index in cars_of(env):
        nearest = sorted(reference.nearest_partners(agents, index, slots, 50, lookahead))
        expected, seen = (
            [encode(agents, index, other) for other in nearest],
            filled(parts["partners"]),
        )
        differences = abs(seen[:, None] - np.array(expected)).max(axis=2)
        assert len(seen) == len(expected)
        assert differences.min(axis=0).max() < 5e-3
        checked += len(seen)
    assert checked > 50


def test_partners_at_equal_distances_fill_the_slots_and_never_push_out_a_nearer_one():
    ring = [(20 * np.cos(a), 20 * np.sin(a), 0, 0) for a in np.linspace(0, 6, 12)]
    scene = straight(
        (0, 0, 0, 0), *ring, (6, 0, 0, 0), goal=[(99, 0)] * 14, expert=np.arange(14) > 0
    )
    env = started(scene, encoding="plain", partner_slots=5)
    seen = filled(env.layout.split(coast(env)[0][0][0])["partners"])
    assert np.sort(50 * np.hypot(seen[:, 0], seen[:, 1])) == pytest.approx([6, 20, 20, 20, 20])
    assert len(np.unique(seen, axis=0)) == 5


@pytest.mark.parametrize(("part", "kind"), [("lanes", RoadType.LANE), ("edges", RoadType.EDGE)])
@pytest.mark.parametrize("slots", [2, 11, 100])
def test_roads_are_the_nearest_to_within_a_cell(part, kind, slots):
    scene, cell_diagonal = clutter(slots), 7.3
    env = started(scene, encoding="plain", lane_slots=slots, edge_slots=slots, radius=40)
    begin, end = reference.segments(scene, kind)
    for parts, agents, index in cars_of(env, 2):
        a, b = (reference.seen_from(agents, index, points) for points in (begin, end))
        distance, seen = abs(reference.nearest_points(0, a, b)), filled(parts[part])
        picked = abs(50 * (seen[:, :1] + 1j * seen[:, 1:2]) - (a + b) / 2).argmin(axis=1)
        middle, way = (a + b)[picked] / 100, (b - a)[picked]
        expected = (
            middle.real,
            middle.imag,
            abs(way) / 100,
            *np.array([way.real, way.imag]) / abs(way),
        )
        np.testing.assert_allclose(seen[:, :5].T, expected, atol=1e-3)
        np.testing.assert_allclose(50 * np.hypot(*seen[:, 5:].T), distance[picked], atol=1e-3)
        assert len(set(picked)) == len(picked)
        assert (distance[picked] < 40.001).all()
        missed = np.delete(distance, picked).min(initial=np.inf)
        assert missed > (40 - 1e-3 if slots == 100 else distance[picked].max() - cell_diagonal)
        assert len(picked) >= min(slots, (distance < 40 - cell_diagonal).sum())


def test_every_closeness_column_matches_a_scene_worked_by_hand():
    roads = [Road("edge", [(4, 10), (4, -40)]), Road("lane", [(0, 12), (0, 42)])]
    scene = straight((0, 0, np.pi / 2, 5), roads=roads, goal=[(-9, 12)])
    env = wb.make("drive", scenes=scene, collision_scale=1.0)
    parts = env.layout.split(env.reset()[0][0])
    ego = [0.5, 0.8, 1, 0.8, 0.6, 0.3, 0.5, 1, 15 / 8 / 10]
    edge = [1, 0, -1, 1, 0, 0.5, 1, 13 / 17, 2 / 17, 0]
    lane = [0.5, 0.5, 0, 0.5, 0, 0.5, 0, 4.5 / 13, 2 / 3, 0]
    assert parts["ego"] == pytest.approx(ego, abs=1e-3)
    assert filled(parts["edges"]) == pytest.approx(np.array([edge]), abs=1e-3)
    assert filled(parts["lanes"]) == pytest.approx(np.array([lane]), abs=1e-3)
    assert not parts["partners"].any()


@pytest.mark.parametrize(("speed", "risk"), [(5, 2 / (1 + 12 / 6)), (-5, 2 / (1 + 12**2))])
def test_an_edge_is_a_risk_where_the_cars_own_line_crosses_it(speed, risk):
    scene = straight((0, 0, 0, speed), roads=[Road("edge", [(0, -9), (24, 9)])])
    env = wb.make("drive", scenes=scene)
    (edge,) = filled(env.layout.split(env.reset()[0][0])["edges"])
    assert edge[-2:] == pytest.approx([risk, 0.6 * risk], rel=0.01)


@pytest.mark.parametrize(("aside", "speed"), [(2e-5, 0), (0, 1e-6)])
def test_rounding_on_a_lanes_centre_or_at_a_halt_hardly_shows(aside, speed):
    roads = [Road("lane", [(-9, 0), (9, 0)]), Road("edge", [(4, -9), (4, 9)])]
    scenes = (straight((0, s * aside, 0, s * speed), roads=roads, goal=[(3, 0)]) for s in (1, -1))
    np.testing.assert_allclose(*(wb.make("drive", scenes=s).reset()[0] for s in scenes), atol=1e-3)


def test_the_plain_ego_matches_a_scene_worked_by_hand():
    scene = straight((0, 0, 0, 10), roads=[Road("edge", [(2.5, -9), (2.5, 9)])], goal=[(21, -40)])
    env = started(scene, encoding="plain", partner_slots=63, lane_slots=100, edge_slots=100)
    obs = coast(env)[0][0]
    assert obs.shape == (1, 1848)
    assert obs[0, :7] == pytest.approx([0.1, -0.2, 0.1, 2 / 15, 4 / 30, 0, 1])


def test_dropout_empties_slots_and_keeps_the_shape_and_offsets():
    whole = wb.make("drive", towns=2, num_envs=400)
    thinned = wb.make("drive", towns=2, num_envs=400, lane_dropout=0.5, edge_dropout=0.25)
    assert thinned.layout.slices == whole.layout.slices
    runs = [play(env, 2) for env in (whole, thinned)]
    before, after = (whole.layout.split(np.stack([step[0] for step in run])) for run in runs)
    for name, rate in ("partners", 0), ("lanes", 0.5), ("edges", 0.25):
        there, kept = before[name].any(axis=2), after[name].any(axis=2)
        np.testing.assert_array_equal(after[name], before[name] * kept[:, :, None])
        assert 1 - kept[there].mean() == pytest.approx(rate, abs=0.03)
        differs = (kept[0] != kept[1])[there.all(axis=0)].mean()
        assert differs == pytest.approx(2 * rate * (1 - rate), abs=0.05)


def test_no_slots_at_all_leave_the_ego():
    env = started(clutter(0), partner_slots=0, lane_slots=0, edge_slots=0)
    ego = started(clutter(0))
    np.testing.assert_array_equal(coast(env)[0][0], ego.layout.split(coast(ego)[0][0])["ego"])


def assert_turning_and_shifting_changes_nothing(scene, encoding):
    far = moved(scene, 2.1, (23_456.7, -912_345.6))
    here, there = (wb.make("drive", scenes=each, encoding=encoding) for each in (scene, far))
    for ours, theirs in zip(play(here, 100), play(there, 100), strict=True):
        for a, b in zip(ours[:4], theirs[:4], strict=True):
            np.testing.assert_allclose(a, b, atol=1e-3)
    a, b = here.agents(), there.agents()
    expected = (a.x + 1j * a.y) * np.exp(2.1j) + 23_456.7 - 912_345.6j
    np.testing.assert_allclose((b.x + 1j * b.y)[b.present], expected[a.present], rtol=0, atol=1e-3)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_turning_and_shifting_a_town_changes_nothing(encoding):
    assert_turning_and_shifting_changes_nothing(generate_towns(1)[0], encoding)


def test_turning_and_shifting_real_scenes_changes_nothing(data):
    for scene in load_scenes(data / "drive/examples"):
        assert_turning_and_shifting_changes_nothing(scene, "closeness")


def test_a_mirrored_world_is_the_mirror_image_of_the_scene():
    scene, slots = clutter(1), {"lane_slots": 64, "edge_slots": 64}
    mirrored, image = (
        started(scene, mirroring=1.0, **slots),
        started(moved(scene, 0, 0, True), **slots),
    )
    for ours, theirs in zip(play(mirrored, 10), play(image, 10), strict=True):
        np.testing.assert_allclose(ours[1], theirs[1], atol=1e-4)
        for name, part in mirrored.layout.split(ours[0]).items():
            a, b = (
                p if name == "ego" else np.sort(p)
                for p in (part, image.layout.split(theirs[0])[name])
            )
            np.testing.assert_allclose(a, b, atol=5e-3)
