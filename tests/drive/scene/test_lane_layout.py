"""A lane's layout is checked, kept by a store, and inferred where a map has none."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import worldbatch as wb
from tests.drive.maps import of_type
from tests.released.record import FORMATS
from worldbatch.drive import Road, RoadType, convert, generate_towns, load_scenes
from worldbatch.drive.scene.lane_layout import USUAL_WIDTH, with_layout


def straight(id, y, first=0, last=100, **fields):
    return Road("lane", [(first, y), (last, y)], id=id, **fields)


def test_neighbours_run_the_same_way_on_the_same_level():
    oncoming = straight(3, 3.2, 100, 0)
    bridge = straight(4, -6.4, z=6)
    middle, short, *others = with_layout(
        [straight(1, 0), straight(2, -3.2, 40, 50, z=0), oncoming, bridge]
    )
    assert (middle.left, middle.right, short.left, short.right) == ((), (2,), (1,), ())
    assert [lane.neighbours for lane in others] == [(), ()]
    widths = [lane.width[0] for lane in (middle, short, *others)]
    assert widths == pytest.approx([3.2, 3.2, 3.2, USUAL_WIDTH])


def test_what_a_lane_records_is_kept():
    lane, _ = with_layout([straight(1, 0, width=2.8, junction=7, left=[]), straight(2, 3)])
    assert (lane.width.tolist(), lane.junction, lane.left) == ([2.8, 2.8], 7, ())


def test_recorded_neighbours_only_get_their_sides():
    lanes = [straight(1, 0, neighbours=[2, 3, 99]), straight(2, -3, 90, 200), straight(3, 7)]
    lane, *_ = with_layout([*lanes, straight(4, 3)])
    assert (lane.left, lane.right, lane.neighbours) == ((3,), (2,), (2, 3, 99))


def test_the_geometry_of_generated_towns_gives_their_own_layout():
    for town in generate_towns(4):
        lanes = of_type(town, RoadType.LANE)
        unknown = dict.fromkeys(("width", "junction", "left", "right"))
        inferred = with_layout([replace(lane, neighbours=(), **unknown) for lane in lanes])
        pairs = list(zip(lanes, inferred, strict=True))
        streets = [(own, found) for own, found in pairs if own.junction < 0]
        for own, found in streets:
            assert (found.left, found.right) == (own.left, own.right)
            if own.neighbours:
                assert found.width == pytest.approx(own.width, abs=0.01)
        assert np.mean([found.junction < 0 for _, found in streets]) > 0.9
        assert any(found.junction >= 0 for own, found in pairs if own.junction >= 0)


def test_a_store_of_version_1_gets_a_layout_and_takes_new_scenes(tmp_path):
    store = shutil.copytree(FORMATS / "store-1", tmp_path / "store")
    (town,) = generate_towns(1)
    convert(town, store)
    *old, new = load_scenes(store)
    lanes = [lane for scene in old for lane in of_type(scene, RoadType.LANE)]
    assert lanes
    for lane in lanes:
        assert lane.width.min() > 2
        assert None not in (lane.junction, lane.left, lane.right)
    assert [road.right for road in new.roads] == [road.right for road in town.roads]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"width": [3, -1]}, r"width\[1\] is -1"),
        ({"width": [3, 3, 3]}, "width"),
        ({"left": 4}, "left is 4"),
        ({"junction": "a"}, "junction is 'a'"),
        ({"lanes": [1], "stops": [2, 3]}, "stops"),
    ],
)
def test_a_bad_layout_is_refused(fields, words):
    with pytest.raises(wb.InputError, match=words):
        straight(1, 0, **fields)
