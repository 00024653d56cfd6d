import gzip
import json
import math

import numpy as np
import pytest

from tests.drive.formats.writers import argoverse_columns, argoverse_map, write_argoverse
from worldbatch.drive.formats import argoverse
from worldbatch.drive.formats.drivable_area import ground_under, outline
from worldbatch.drive.loading import load_scenes
from worldbatch.drive.scene.roads import Road, RoadType
from worldbatch.util.errors import InputError


def box(left, bottom, right, top, z=0.0):
    return np.array([(left, bottom, z), (left, top, z), (right, top, z), (right, bottom, z)], float)


def length_and_area(lines):
    """Return the length of closed lines, and the area that lies to their left."""
    points = [line[:, 0] + 1j * line[:, 1] for line in lines]
    assert all(abs(each[0] - each[-1]) < 0.05 for each in points)
    area = sum((each[:-1].conj() * each[1:]).imag.sum() / 2 for each in points)
    return sum(np.abs(np.diff(each)).sum() for each in points), area


def test_every_field_of_a_scenario_arrives(tmp_path):
    (scene,) = load_scenes(write_argoverse(tmp_path, row_group_size=2)[0])
    assert (scene.scenario_id, scene.sdc, scene.id.tolist()) == ("abc", 1, [55, 1, 0])
    assert scene.valid.astype(int).tolist() == [[0, 1, 1], [1, 1, 1], [1, 0, 0]]
    assert (scene.position[0, 1].tolist(), scene.velocity[0, 1].tolist()) == ([14, 1.5], [10, 1])
    assert (scene.type.tolist(), scene.length.tolist()) == ([1, 1, 4], [12, 4.6, 1])
    assert scene.to_predict.tolist() == [True, False, True]
    np.testing.assert_allclose(scene.z[1], np.array([20.2, 20.3, 20.4]) + 1.6 / 2)
    lane, bike, _, paint, edge, crossing = scene.roads
    assert (lane.successors, lane.neighbours, lane.z.tolist()) == ((4,), (2,), [20, 20.5, 22])
    assert (lane.left, lane.right, lane.junction) == ((), (2,), None)
    assert (lane.width.tolist(), bike.width.tolist()) == ([3, 3, 3], [1, 1])
    assert (bike.subtype, bike.points.tolist()) == (3, [[0, -0.5], [20, -0.5]])
    assert (paint.type, paint.subtype, scene.lights) == (RoadType.LINE, 6, None)
    assert length_and_area([edge.points]) == pytest.approx((54, 140))
    assert crossing.points.tolist() == [[1, 0], [1, 6], [3, 6], [3, 0]]


def test_lanes_of_an_intersection_share_a_junction_where_they_are_linked(tmp_path):
    table, path = write_argoverse(tmp_path)
    document = argoverse_map()
    lanes = document["lane_segments"]
    lanes["4"] = lanes["3"] | {"id": 4}
    for key, lane in lanes.items():
        lane["is_intersection"] = key != "2"
    path.write_text(json.dumps(document))
    first, outside, apart, linked = (road.junction for road in load_scenes(table)[0].roads[:4])
    assert outside == -1 < first == linked != apart > -1


@pytest.mark.parametrize(
    ("other", "length", "area"),
    [
        (box(10, 0, 20, 10)[::-1], 60, 200),
        (box(10, 3, 20, 5), 60, 120),  # meets the middle of a side
        (box(5, 5, 15, 15), 60, 175),
        (box(2, 2, 4, 4), 40, 100),
        (box(11, 0, 21, 10), 80, 200),
        (box(4, -5, 6, 15, z=6), 84, 140),  # a bridge
    ],
)
def test_edges_go_round_the_union_with_the_road_on_their_left(other, length, area):
    assert length_and_area(outline([box(0, 0, 10, 10), other])) == pytest.approx((length, area))


def test_a_track_under_a_bridge_stays_on_its_own_level():
    roads = [Road("lane", [(-9, 1), (9, 1)], z=[3, 3]), Road("lane", [(0, -9), (0, 9)], z=[9, 9])]
    position = np.array([[(0.0, 0.0), (1.0, 0.0)]])
    z = ground_under(position, np.zeros((1, 2)), np.ones((1, 2), bool), roads)
    assert z.tolist() == [[3, 3]]


def test_a_map_with_a_missing_height_gives_a_flat_scene(tmp_path):
    (map := argoverse_map())["drivable_areas"]["1"]["area_boundary"][0]["z"] = math.nan
    (scene,) = load_scenes(write_argoverse(tmp_path, map=map)[0])
    assert (scene.z, scene.roads[0].z) == (None, None)


@pytest.mark.parametrize("renamed", [False, True])
def test_the_folder_the_table_the_map_or_both_give_the_scene_once(tmp_path, caplog, renamed):
    paths = write_argoverse(tmp_path)
    if renamed:
        paths = [path.rename(tmp_path / name) for path, name in zip(paths, "ab", strict=True)]
        for path in paths:
            path.write_bytes(gzip.compress(path.read_bytes()))
    for source in (tmp_path, *paths, paths):
        assert [len(scene.roads) for scene in load_scenes(source)] == [6]
    assert not caplog.text


def test_half_of_a_pair_says_what_is_missing_and_takes_no_other_half(tmp_path):
    table, lost_map = write_argoverse(tmp_path)
    lost_table, map = write_argoverse(tmp_path, id="xyz")
    lost_map.unlink()
    lost_table.unlink()
    with pytest.raises(InputError, match=r"log_map_archive_abc\.json"):
        load_scenes(table)
    with pytest.raises(InputError, match=r"map with no scenario_<id>\.parquet"):
        load_scenes(map)


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("timestep", [0, 1, 0, 1, 2, 10**9], "objects times steps.*limit"),
        ("timestep", [0, 1, 0, 1, 2, -1], "timestep"),
        ("timestep", [0, 0, 0, 1, 2, 0], "timestep repeats"),
        ("heading", [0.0] * 5 + [None], "heading"),
        ("heading", ["north"] * 6, "heading"),
        ("position_y", [[1.0]] * 6, "position_y"),
        ("position_y", [math.nan] * 6, "position"),
    ],
)
def test_a_damaged_column_is_named(tmp_path, column, values, message):
    write_argoverse(tmp_path, argoverse_columns() | {column: values})
    with pytest.raises(InputError, match=rf"scenario_abc\.parquet: .*{message}"):
        load_scenes(tmp_path)


@pytest.mark.parametrize(("limit", "what"), [("MAX_ROWS", "rows"), ("MAX_TABLE_BYTES", "bytes")])
def test_a_table_beyond_a_limit_is_refused(tmp_path, monkeypatch, limit, what):
    write_argoverse(tmp_path)
    monkeypatch.setattr(argoverse, limit, 5)
    with pytest.raises(InputError, match=f"{what}: .* limit of 5"):
        load_scenes(tmp_path)


def test_the_real_car_drives_within_the_edges_and_just_above_them(data):
    (scene,) = load_scenes(data / "drive/av2")
    edges = [road for road in scene.roads if road.type == RoadType.EDGE]
    car = scene.position[scene.sdc] @ [1, 1j]
    rays = [(edge.points @ [1, 1j])[:, None] - car for edge in edges]
    turns = sum(np.angle(ray[1:] / ray[:-1]).sum(axis=0) for ray in rays) / (2 * np.pi)
    np.testing.assert_allclose(turns, 1)
    ground = np.concatenate([edge.z for edge in edges])[np.abs(np.vstack(rays)).argmin(axis=0)]
    np.testing.assert_allclose(scene.z[scene.sdc] - ground, 0.8, atol=0.4)
