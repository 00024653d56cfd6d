import math

import numpy as np
import pytest

from tests.drive.formats.writers import puffer_map, words
from worldbatch.drive.loading import load_scenes
from worldbatch.drive.scene.roads import LightState, RoadType
from worldbatch.util.errors import InputError

LAYOUTS = ["v1", "v2", "v2b", "v3"]


@pytest.mark.parametrize(
    ("layout", "ids", "scenario_id"),
    [
        ("v1", (0, -1), "file"),
        ("v2", (7, 21), "file"),
        ("v2b", (7, 21), "abc"),
        ("v3", (0, 0), "abc"),
    ],
)
def test_each_layout_is_told_and_read(load, layout, ids, scenario_id):
    scene = load(puffer_map(layout))
    assert scene.valid.tolist() == [[True, False]]
    assert (*scene.position[0, 0], scene.z[0, 0], scene.heading[0, 0]) == (1, 2, 11, 0.5)
    np.testing.assert_allclose(scene.velocity[0, 0], [4 * math.cos(0.5), 4 * math.sin(0.5)], 1e-6)
    assert (*scene.length, *scene.width, *scene.height, *scene.goal[0]) == (4.5, 2, 1.5, 7, 8)
    lane, edge = scene.roads[:2]
    assert (lane.type, edge.type, lane.points.tolist()) == (0, RoadType.EDGE, [[0, 2], [9, 2]])
    assert ((scene.id[0], lane.id), scene.scenario_id, *scene.expert) == (ids, scenario_id, True)
    assert (scene.sdc, scene.to_predict) == ((-1, None) if layout == "v1" else (0, [True]))
    assert (scene.lights is None) == (lane.successors is None) == (layout != "v3")


@pytest.mark.parametrize("tails", [b"", b"TLPHASE1" + bytes(16) + b"LANEWID1" + words(3.0, 3.0)])
def test_v3_keeps_links_limits_and_controls(load, tails):
    scene = load(puffer_map("v3") + tails)
    lane, edge, sign = scene.roads
    assert (lane.successors, lane.speed_limit, lane.subtype, edge.subtype) == ((3, 4), 12.5, 2, 1)
    assert lane.width.tolist() == [3, 3] if tails else lane.width is None
    assert (sign.type, sign.points.tolist(), sign.lanes) == (RoadType.STOP_SIGN, [[8, 2]], (0,))
    assert [light.lane for light in scene.lights] == [0, 3]
    assert scene.lights[1].states.tolist() == [LightState.STOP, LightState.GO]


@pytest.mark.parametrize("layout", ["v1", "v2"])
def test_a_map_made_from_old_json_has_degrees_and_no_heights(load, layout):
    scene = load(puffer_map(layout, heading=math.degrees(0.5), z=0.0, ground=0.0, sdc=-1))
    assert scene.heading[0, 0] == pytest.approx(0.5)
    assert (scene.z, scene.roads[0].z, scene.to_predict) == (None, None, None)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_map_that_is_cut_or_too_long_is_refused_with_its_layout(load, layout):
    for content in (puffer_map(layout)[:-6], puffer_map(layout) + b"surplus!"):
        with pytest.raises(InputError, match=rf"file: .*layout {layout}\)"):
            load(content)


def test_real_maps_match_the_json_that_they_were_made_from(data):
    maps, sources = (load_scenes(data / "drive" / folder) for folder in ("golden", "examples"))
    assert len(maps) == 4
    for made, source in zip(maps, sources, strict=True):
        for field in ("position", "z", "heading", "velocity", "goal", "length", "width", "height"):
            np.testing.assert_allclose(getattr(made, field), getattr(source, field), atol=1e-3)
        for field in ("valid", "id", "type", "expert", "sdc", "to_predict"):
            np.testing.assert_array_equal(getattr(made, field), getattr(source, field))
        assert [(r.id, r.type) for r in made.roads] == [(r.id, r.type) for r in source.roads]


@pytest.mark.parametrize("name", ["map_000.bin", "town"])
def test_a_123drive_file_is_refused_by_that_name(load, name):
    with pytest.raises(InputError, match=f"{name}: is in PufferDrive's newer 123DRIVE format"):
        load(b"123DRIVE" + words(2, 0), name)
