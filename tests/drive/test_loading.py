import codecs
import dataclasses
import io
import math
import re
import sys

import numpy as np
import pytest

import worldbatch as wb
from tests.drive.scene_files import as_older, make_document, make_object, make_road, write_scene
from worldbatch.drive.formats import files
from worldbatch.drive.loading import load_scenes
from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.drive.scene.roads import RoadType
from worldbatch.util.errors import InputError


@pytest.fixture
def load(tmp_path):
    return lambda document: load_scenes(write_scene(tmp_path / "one.json", document))[0]


def link(path, target):
    try:
        path.symlink_to(target, target_is_directory=target.is_dir())
    except OSError:
        pytest.skip("Windows lets only some users make links")


def names(scenes):
    return [scene.name for scene in scenes]


def test_every_field_of_a_current_file_arrives(load):
    walker = make_object((3, 4), 1.0, 1.5, type="pedestrian", id=42, mark_as_expert=True, width=0.7)
    roads = [make_road("road_edge", [(0, 1), (2, 3)]), make_road("stop_sign", [(5, 5)])]
    scene = load(make_document([make_object(), walker], roads))
    assert (scene.name, scene.sdc) == ("one", 1)
    assert scene.position[1, 0].tolist() == [3, 4]
    np.testing.assert_allclose(scene.heading[1], 1.0)
    np.testing.assert_allclose(scene.velocity[1, 5], [1.5 * math.cos(1), 1.5 * math.sin(1)])
    assert scene.goal[0].tolist() == [90, 0]
    assert (scene.length.tolist(), scene.width.tolist()) == ([4.5, 4.5], [2.0, 0.7])
    assert scene.type.tolist() == [ObjectType.VEHICLE, ObjectType.PEDESTRIAN]
    assert (scene.id.tolist(), scene.expert.tolist()) == ([0, 42], [False, True])
    assert [road.type for road in scene.roads] == [RoadType.EDGE, RoadType.STOP_SIGN]
    assert scene.roads[0].points.tolist() == [[0, 1], [2, 3]]


@pytest.mark.parametrize("marker", [-1e4, 1e-4, math.nan])
def test_an_older_file_gives_the_same_logs(load, marker):
    document = make_document([make_object(heading=2.0, steps=4, valid=[False, True, True, False])])
    current, older = load(document), load(as_older(document, marker))
    for field in ("position", "heading", "velocity", "valid", "goal"):
        np.testing.assert_allclose(getattr(older, field), getattr(current, field))
    assert older.sdc == -1


@pytest.mark.parametrize(
    ("written", "meant"), [(2.0, 2.0), (10.0, 10 - 4 * math.pi), (2.0, math.radians(2.0))]
)
def test_without_metadata_the_motion_tells_radians_from_degrees(load, written, meant):
    document = make_document([make_object(heading=meant)])
    document["objects"][0]["heading"] = [written] * 91
    del document["metadata"]
    np.testing.assert_allclose(load(document).heading, meant)


@pytest.mark.parametrize("steps", [1, 11, 200])
def test_a_log_keeps_its_length(load, steps):
    assert load(make_document(steps=steps)).valid.shape == (2, steps)


def test_a_missing_goal_is_the_last_valid_position(load):
    entry = make_object(steps=3, valid=[True, True, False])
    del entry["goalPosition"]
    assert load(make_document([entry])).goal.tolist() == [[1, 0]]


def test_a_file_may_have_no_objects_and_no_roads(load):
    scene = load(make_document([], [make_road("lane", [])]))
    assert (len(scene.id), scene.roads) == (0, ())


@pytest.mark.parametrize("name", ["a.b.json", "a.b.JSON", "a.b.json.gz", "a.b.Json.GZ"])
def test_endings_are_read_in_any_case_and_left_out_of_the_name(tmp_path, name):
    path = write_scene(tmp_path / name)
    assert names(load_scenes(str(path))) == names(load_scenes(tmp_path)) == ["a.b"]


def test_a_byte_order_mark_is_harmless(tmp_path):
    path = write_scene(tmp_path / "a.json")
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())
    assert load_scenes(path)[0].id.tolist() == [7, 9]


def test_utf_16_as_powershell_writes_it_is_read(tmp_path):
    path = write_scene(tmp_path / "a.json")
    path.write_text(path.read_text(), encoding="utf-16")
    assert load_scenes(path.rename(tmp_path / "a"))[0].id.tolist() == [7, 9]


def test_folders_are_sorted_and_lists_keep_their_order(tmp_path):
    for name in ("set/c.json", "set/a.json.gz", "set/b/z.json", "lone.json"):
        write_scene(tmp_path / name)
    scenes = load_scenes([tmp_path / "set", Scene(position=[]), [tmp_path / "lone.json"]])
    assert names(scenes) == ["a", "z", "c", "scene", "lone"]


def test_links_are_followed_once_and_a_dead_one_is_reported(tmp_path, caplog):
    write_scene(tmp_path / "far/a.json")
    write_scene(tmp_path / "set/b.json")
    for name, target in ("loop", "set"), ("more", "far"), ("again", "far"), ("c.json", "gone"):
        link(tmp_path / "set" / name, tmp_path / target)
    assert names(load_scenes(tmp_path / "set")) == ["a", "b"]
    assert "c.json: is a link that leads nowhere" in caplog.text


def test_stray_files_are_skipped_and_foreign_json_is_counted(tmp_path, caplog):
    write_scene(tmp_path / "a.json")
    write_scene(tmp_path / ".trash/b.json")
    write_scene(tmp_path / "lost+found/c.json")
    write_scene(tmp_path / "config.json", {"objects": 64, "loss": math.nan})
    write_scene(tmp_path / "list.json", [1, 2])
    for name in ("._a.json", ".DS_Store", "README.md"):
        (tmp_path / name).write_bytes(b"\x00\x05\x16\x07")
    assert names(load_scenes(tmp_path)) == ["a"]
    assert "skipped 2" in caplog.text


@pytest.mark.parametrize(
    "text", ["// a comment\n{}", '{"a": 1}\n{"a": 2}', '{"objects": [{"name": 1}]}']
)
def test_json_that_never_was_a_scene_does_no_harm(tmp_path, text):
    write_scene(tmp_path / "a.json", make_document())
    (tmp_path / "notes.json").write_text(text)
    assert [scene.name for scene in load_scenes(tmp_path)] == ["a"]


def test_a_subset_follows_its_seed_and_is_filled_despite_strays(tmp_path):
    for index in range(8):
        write_scene(tmp_path / f"{index}.json", make_document(steps=1))
        write_scene(tmp_path / f"{index}-notes.json", {})
    picks = [names(load_scenes(tmp_path, max_scenes=3, seed=seed)) for seed in (0, 0, 1, 2)]
    assert picks[0] == picks[1] != picks[2]
    assert all(len(pick) == 3 and pick == sorted(pick) for pick in picks)
    assert len(load_scenes(tmp_path, max_scenes=100)) == 8


def test_files_outside_the_subset_are_not_read(tmp_path):
    paths = [write_scene(tmp_path / f"{index}.json", make_document(steps=1)) for index in range(5)]
    chosen = names(load_scenes(tmp_path, max_scenes=2))
    for path in paths:
        if path.stem not in chosen:
            path.write_text("{")
    assert names(load_scenes(tmp_path, max_scenes=2)) == chosen


@pytest.mark.parametrize("name", ["cut.json", "cut.json.gz"])
@pytest.mark.parametrize("share", [0.0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_named_even_in_a_folder(tmp_path, name, share):
    write_scene(tmp_path / "good.json")
    content = write_scene(tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match=name):
        load_scenes(tmp_path)


@pytest.mark.parametrize(
    ("damage", "field"),
    [
        (lambda it: it["objects"][1]["position"][3].update(x=math.nan), "position[1, 3, 0]"),
        (lambda it: it["objects"][1]["position"][3].update(y=None), "objects[1].position[3].y"),
        (lambda it: it["objects"][1]["heading"].pop(), "objects[1].heading"),
        (lambda it: it["objects"][0].pop("valid"), "valid"),
        (lambda it: it["objects"][0].update(width=-1), "width[0]"),
        (lambda it: it["objects"][0].update(type="tram"), "objects[0].type"),
        (lambda it: it["objects"][0].update(id=10**30), "id"),
        (lambda it: it["roads"][2]["geometry"][0].update(x=math.inf), "roads[2].geometry"),
        (lambda it: it["roads"][2].update(type="river"), "roads[2].type"),
        (lambda it: it["metadata"].update(sdc_track_index=5), "sdc"),
        (lambda it: it.pop("objects"), "objects"),
    ],
)
def test_a_damaged_field_is_named_with_its_file(tmp_path, damage, field):
    document = make_document()
    damage(document)
    write_scene(tmp_path / "good.json")
    write_scene(tmp_path / "bad.json", document)
    with pytest.raises(InputError, match=rf"bad\.json.*{re.escape(field)}"):
        load_scenes(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "notes.txt"])
def test_a_foreign_file_is_refused_when_named_and_when_alone_in_a_folder(tmp_path, name):
    path = write_scene(tmp_path / name, {"rate": 0.1})
    with pytest.raises(InputError, match=f"{name}: is not a scene"):
        load_scenes(path)
    with pytest.raises(InputError, match="holds no scene"):
        load_scenes(tmp_path)


def test_a_missing_path_and_an_empty_folder_are_named(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(InputError, match=re.escape(str(path))):
            load_scenes(path)


@pytest.mark.parametrize(
    ("source", "remedy"), [("gs://bucket/a", "download them"), ("a/*.json", "name the folder")]
)
def test_an_address_and_a_pattern_say_what_to_do(source, remedy):
    with pytest.raises(InputError, match=remedy):
        load_scenes(source)


@pytest.mark.parametrize("source", [[], "", None, 3, {"objects": []}])
def test_a_source_that_is_no_path_or_scene_is_refused(source):
    with pytest.raises(InputError, match="scenes"):
        load_scenes(source)


@pytest.mark.parametrize(
    ("option", "value"), [("max_scenes", 0), ("max_scenes", 1.5), ("seed", -1)]
)
def test_a_bad_option_is_named(option, value):
    with pytest.raises(InputError, match=option):
        load_scenes(Scene(position=[]), **{option: value})


def test_the_size_limit_applies_after_decompression(tmp_path, monkeypatch):
    path = write_scene(tmp_path / "big.json.gz")
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2 * path.stat().st_size)
    with pytest.raises(InputError, match=r"big\.json\.gz.*limit"):
        load_scenes(path)


def test_progress_shows_only_on_a_terminal_and_only_on_standard_error(
    tmp_path, capsys, monkeypatch
):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    path = write_scene(tmp_path / "a.json")
    load_scenes(path)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    load_scenes(path)
    assert "Loading scenes" in terminal.getvalue()
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("folder", ["examples", "train", "validation", "short", "signals", "carla"])
def test_real_vehicles_face_the_way_that_they_drive(data, folder):
    for scene in load_scenes(data / "drive" / folder):
        velocity = scene.velocity @ [1, 1j]
        fast = (np.abs(velocity) > 3) & (scene.type == ObjectType.VEHICLE)[:, None]
        assert np.median(np.cos(scene.heading - np.angle(velocity))[fast]) > 0.99, scene.name


def test_a_store_among_its_sources_doubles_no_scene_wherever_they_are_moved(tmp_path):
    (tmp_path / "data").mkdir()
    for name in "ab":
        write_scene(tmp_path / f"data/{name}.json")
    wb.drive.convert(tmp_path / "data", tmp_path / "data/store")
    (tmp_path / "data/b.json").unlink()
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    assert [scene.name for scene in load_scenes(moved)] == ["a", "b"]


def test_a_store_of_other_scenes_with_the_same_names_is_kept(tmp_path):
    write_scene(tmp_path / "a.json")
    wb.drive.convert(dataclasses.replace(wb.drive.generate_towns(1)[0], name="a"), tmp_path / "s")
    assert [scene.name for scene in load_scenes(tmp_path)] == ["a", "a"]
