import json
import re

import pytest

from tests.drive.scene_files import as_older, make_document
from worldbatch.drive.loading import load_scenes
from worldbatch.drive.scene.features import features_of
from worldbatch.util.errors import InputError


def raised(objects_z, roads_z):
    document = make_document(steps=3)
    for part, key, z in (("objects", "position", objects_z), ("roads", "geometry", roads_z)):
        for entry in document[part]:
            for point in entry[key]:
                point["z"] = z
    return document


def signal(**fields):
    return {
        "12": {"state": ["go", "stop"], "x": [1, 1], "y": [2, 2], "time_index": [2, 0]} | fields
    }


def test_heights_ids_lights_and_metadata_arrive(load):
    document = raised(31, 30) | {"tl_states": signal()}
    document["objects"][0]["height"] = 3.0
    document["roads"][2].update(id=5, map_element_id=11)
    document["metadata"].update(tracks_to_predict=[{"track_index": 1}], objects_of_interest=[7])
    scene = load(json.dumps(document).encode())
    assert (scene.scenario_id, scene.z[0, 0], scene.height.tolist()) == ("made", 31, [3, 1.6])
    assert (scene.roads[2].id, scene.roads[2].subtype, *scene.roads[2].z) == (5, 6, 30, 30)
    assert (scene.to_predict.tolist(), scene.of_interest.tolist()) == ([False, True], [True, False])
    (light,) = scene.lights
    assert (light.lane, light.point.tolist(), light.states.tolist()) == (12, [1, 2], [4, 0, 6])


@pytest.mark.parametrize(
    ("objects_z", "roads_z", "kept"),
    [(1, 0, (True, True)), (1, 30, (False, True)), (0, 0, (False, False))],
)
def test_heights_are_kept_only_if_objects_stand_on_the_roads(load, objects_z, roads_z, kept):
    scene = load(json.dumps(raised(objects_z, roads_z)).encode())
    assert (scene.z is not None, scene.roads[0].z is not None) == kept


def test_an_older_file_records_only_what_it_has(load):
    document = as_older(raised(31, 30))
    assert features_of(load(json.dumps(document).encode())) == {"lights"}
    del document["tl_states"]
    assert load(json.dumps(document).encode()).lights is None


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"tl_states": signal(state=["go", "blue"])}, "tl_states['12']: unknown state 'blue'"),
        ({"tl_states": signal(y=[2])}, "tl_states['12']: y has 1"),
        ({"metadata": {"tracks_to_predict": [{"track_index": 2}]}}, "tracks_to_predict"),
    ],
)
def test_damaged_lights_and_metadata_are_named(load, change, field):
    with pytest.raises(InputError, match=re.escape(field)):
        load(json.dumps(make_document(steps=3) | change).encode())


def test_every_real_file_with_heights_keeps_them(data):
    folders = [data / "drive" / name for name in ("examples", "signals", "short", "carla")]
    assert len(load_scenes(folders, require="heights")) == 7
