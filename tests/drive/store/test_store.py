"""Converting scenes into a store, and opening it."""

import contextlib
import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import worldbatch as wb
from tests.drive.scene_files import make_document, make_object, write_scene
from tests.drive.scenes import clutter, convoy, moved, straight
from tests.fuzzing import damaged_bytes, damaged_tree
from tests.tasks import assert_same, play
from worldbatch.cli import main
from worldbatch.drive import Light, Road, Scene, convert, generate_towns, load_scenes
from worldbatch.drive.prepare.derived import DERIVED
from worldbatch.drive.store.format import MANIFEST, ROW, SECTIONS, checksum
from worldbatch.drive.store.reader import Store
from worldbatch.drive.tables import SceneTables


def write_files(folder, count):
    folder.mkdir()
    for index in range(count):
        objects = [make_object((0.0, -2.0), speed=5 + index / 100, steps=12, id=index)]
        write_scene(folder / f"{index:03}.json", make_document(objects, steps=12))
    return folder


def assert_alike(scene, other):
    tolerances = {"z": 5.1e-3}
    for name, value in vars(scene).items():
        there = getattr(other, name)
        if name == "heading":
            np.testing.assert_allclose(np.exp(1j * there), np.exp(1j * value), atol=1e-5)
        elif name in ("roads", "lights") and value is not None:
            for item, twin in zip(value, there, strict=True):
                assert_alike(item, twin)
        elif isinstance(value, np.ndarray):
            assert there.dtype == value.dtype
            np.testing.assert_allclose(there, value, rtol=0, atol=tolerances.get(name, 1e-3))
        else:
            assert there == value, name


def test_a_scene_from_arrays_comes_back_with_every_field(tmp_path):
    valid = np.ones((3, 91), bool)
    valid[1, 5:9] = valid[2] = False
    roads = [
        Road("lane", [(0, 0), (50.5, 1)], z=[3, 4], id=7, subtype=2, speed_limit=9, successors=[8]),
        Road("lane", [(50.5, 1), (90, 1)], z=[4, 4], id=8, successors=[], neighbours=[7]),
        Road("stop_sign", [(48, -3)], lanes=[8]),
        Road("driveway", [(0, 9), (3, 9), (3, 12)]),
    ]
    full = straight(
        *[(1000, -2000, 3, 10), (990, -2000, -1, 1), (0, 0, 0, 0)],
        name="né\udcff",
        scenario_id="abc",
        z=np.linspace(30, 40, 91) * np.ones((3, 1)),
        valid=valid,
        type=["vehicle", "cyclist", "other"],
        id=[2**62, -5, 0],
        expert=[False, True, False],
        sdc=1,
        to_predict=[True, False, False],
        of_interest=[False, True, False],
        roads=roads,
        lights=[Light((50, 1), ["stop"] * 41 + ["arrow_go"] * 50, lane=8)],
    )
    scenes = [full, convoy(1), Scene(position=np.zeros((0, 1, 2))), *generate_towns(1)]
    assert convert(scenes, tmp_path).scenes == 4
    for scene, stored in zip(scenes, load_scenes(tmp_path), strict=True):
        assert_alike(scene, stored)


def test_worlds_on_one_scene_share_its_map():
    """Each further world takes the same memory, whatever the size of the map."""

    def growth(roads):
        scene = straight((0, 0, 0, 9), roads=[Road("edge", [(x, 9), (x, 20)]) for x in roads])
        few, many = (wb.plan("drive", scenes=scene, num_envs=n).total_bytes for n in (64, 640))
        return many - few

    assert growth(range(2000)) == pytest.approx(growth(range(20)), rel=0.01)


@pytest.mark.parametrize("options", [{}, {"edge_slots": 40, "collision_scale": 1, "init_steps": 3}])
def test_a_store_steps_exactly_as_its_source(tmp_path, options):
    scenes = [moved(clutter(1), 1.0, (5e3, -7e3)), *generate_towns(2)]
    convert(scenes, tmp_path)
    expected = play(wb.make("drive", scenes=scenes, **options), 30)
    for source in tmp_path, load_scenes(tmp_path), [tmp_path]:
        assert_same(play(wb.make("drive", scenes=source, **options), 30), expected)


def test_max_scenes_picks_the_same_scenes_of_a_store_as_of_its_source(tmp_path):
    scenes = [convoy(cars) for cars in range(1, 10)]
    convert(scenes, tmp_path)
    one, other = (wb.make("drive", scenes=s, max_scenes=3, seed=4) for s in (scenes, tmp_path))
    assert [each.name for each in one.scenes] == [each.name for each in other.scenes]


def test_every_real_format_converts_and_comes_back(data, tmp_path):
    folders = [data / "drive" / name for name in ("womd", "av2", "pufferdrive", "signals")]
    done = convert(folders, tmp_path)
    assert (done.scenes, done.failures) == (6, ())
    assert done.nbytes < 6 * 300_000
    for scene, stored in zip(load_scenes(folders), load_scenes(tmp_path), strict=True):
        assert_alike(scene, stored)


def test_damaged_records_are_listed_and_the_others_converted(tmp_path, capsys):
    source, out = write_files(tmp_path / "raw", 3), str(tmp_path / "store")
    sound = (source / "001.json").read_bytes()
    (source / "001.json").write_bytes(sound.replace(b'"length"', b'"size"'))
    (source / "notes.json").write_text("{}")
    assert main(["convert", str(source), "--out", out, "--json"]) == 2
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert (result["scenes"], result["skipped"], len(result["failures"])) == (2, 1, 1)
    assert "001.json" in printed.err
    assert "`length`" in printed.err
    with pytest.raises(wb.InputError, match=r"001\.json"):
        convert(source, tmp_path / "strict", strict=True)

    (source / "001.json").write_bytes(sound)
    assert main(["convert", str(source), "--out", out]) == 0
    assert "converted 1, already there 2" in capsys.readouterr().out
    assert [scene.name for scene in load_scenes(out)] == ["000", "002", "001"]


def test_a_changed_file_replaces_its_scene_and_a_new_source_adds_to_the_store(tmp_path):
    source = write_files(tmp_path / "raw", 3)
    out = source / "store"  # which must not be read as a source
    convert(source, out)
    write_scene(source / "000.json", make_document())
    assert convert(source, out).converted == 1
    assert [convert([convoy(4)] * 2, out).converted for _ in range(2)] == [2, 0]
    assert [len(scene.id) for scene in load_scenes(out)] == [2, 1, 1, 4, 4]


def test_a_file_is_converted_once_however_its_path_is_spelt(tmp_path, monkeypatch, capsys):
    source = write_files(tmp_path / "raw", 2)
    monkeypatch.chdir(source)
    assert main(["convert", "--out", "../store", "../raw", "--workers", "1", "000.json"]) == 0
    assert "converted 2, already there 1" in capsys.readouterr().out
    assert convert(source, tmp_path / "store").converted == 0


@pytest.mark.parametrize("workers", ["0", "-1", "nan", "1.5"])
def test_a_wrong_number_of_workers_is_named_and_makes_no_store(tmp_path, capsys, workers):
    source = write_files(tmp_path / "raw", 1)
    assert main(["convert", str(source), "--out", str(tmp_path / "a"), "--workers", workers]) == 2
    assert "workers" in capsys.readouterr().err
    assert not (tmp_path / "a").exists()


def test_a_store_reads_alike_without_pread(tmp_path, monkeypatch):
    convert(scene := convoy(2), tmp_path)
    monkeypatch.setattr("worldbatch.drive.store.reader.sys", SimpleNamespace(platform="win32"))
    monkeypatch.delattr(os, "pread", raising=False)
    assert_alike(scene, *load_scenes(tmp_path))


@pytest.mark.slow
def test_a_killed_conversion_resumes_to_the_very_same_store(tmp_path):
    source, out = write_files(tmp_path / "raw", 900), tmp_path / "store"
    convert(source, tmp_path / "whole")
    command = [
        sys.executable,
        "-m",
        "worldbatch",
        "convert",
        source,
        "--out",
        out,
        "--workers",
        "2",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None and not (
            (out / "index").exists() and (out / "index").stat().st_size
        ):
            time.sleep(0.005)
        process.kill()
        process.stdout.read()  # ends only when the workers, which share it, are gone too
    with pytest.raises(wb.InputError, match="conversion has not finished"):
        load_scenes(out)
    for name in "index", "records":
        with (out / name).open("ab") as file:
            file.write(b"torn" * 50)
    assert 0 < convert(source, out, workers=2).converted < 900
    for name in "index", "records", "worldbatch-store.json":
        assert (out / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def cut(path):
    os.truncate(path, path.stat().st_size - 9)


def flip(path, at=200):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def newer(path):
    path.write_text(path.read_text().replace('"version": 2', '"version": 3'))


@pytest.mark.parametrize(
    ("name", "harm", "reason"),
    [
        ("records", cut, "records is cut short"),
        ("index", cut, "index is cut short"),
        ("worldbatch-store.json", cut, "is damaged"),
        ("records", flip, "scene 0 is damaged"),
        ("index", flip, "index is damaged"),
        ("records", os.remove, "No such file"),
        ("worldbatch-store.json", newer, "format version 3, and this worldbatch reads up to 2"),
    ],
)
def test_a_harmed_store_is_refused_with_the_reason(tmp_path, name, harm, reason):
    convert([convoy(1), convoy(2)], tmp_path)
    harm(tmp_path / name)
    with pytest.raises(wb.InputError, match=reason):
        wb.make("drive", scenes=tmp_path)


@pytest.fixture(scope="module")
def sound_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    convert([straight((0, y, 0, 9), steps=5) for y in range(3)], folder)
    contents = {name: (folder / name).read_bytes() for name in (MANIFEST, "index", "records")}
    return folder, contents, load_scenes(folder)


@pytest.mark.fuzz
@given(st.data())
def test_a_damaged_store_is_refused_or_gives_its_scenes_unchanged(sound_store, drawn):
    folder, contents, scenes = sound_store
    harmed = drawn.draw(st.sampled_from(list(contents)))
    damage = damaged_bytes(contents[harmed])
    if harmed == MANIFEST:
        damage |= damaged_tree(json.loads(contents[harmed])).map(json.dumps).map(str.encode)
    for name, content in (contents | {harmed: drawn.draw(damage)}).items():
        (folder / name).write_bytes(content)
    with contextlib.suppress(wb.InputError):
        for scene, stored in zip(scenes, load_scenes(folder), strict=True):
            assert_alike(scene, stored)
    with contextlib.suppress(wb.InputError):
        assert convert(scenes, folder).converted <= len(scenes)


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "index").write_text("mine")
    with pytest.raises(wb.InputError, match="holds other files"):
        convert(convoy(1), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require": ["lane_links"]}, "no links between lanes.*Scenario records"),
        ({"controlled": "tracks_to_predict"}, "no tracks to predict"),
        ({"controlled": "sdc"}, "no self-driving car"),
        ({"lights": "logged"}, "no traffic lights"),
    ],
)
def test_asking_for_what_the_data_lacks_fails_at_load(tmp_path, options, message):
    convert(convoy(2), tmp_path)
    for source in tmp_path, convoy(2):
        with pytest.raises(wb.InputError, match=f"'2 cars' records {message}"):
            wb.make("drive", scenes=source, **options)


def test_a_table_that_a_store_lacks_is_derived_on_load(tmp_path, monkeypatch):
    convert([convoy(3)], tmp_path)
    monkeypatch.setitem(DERIVED, "areas", lambda tables, _: 4 * tables.half_sizes[:, :2].prod(1))
    monkeypatch.setitem(SceneTables.fields, "areas", SceneTables.fields["arc_lengths"])
    assert Store(tmp_path).prepared(0).tables.areas.tolist() == [8, 8, 8]


def test_the_layout_of_version_1_is_unchanged():
    """If this fails, raise the version and keep a way to read the old one."""
    layout = repr((ROW.descr, [tuple(section) for section in SECTIONS])).encode()
    assert checksum(layout) == 1025450765209806673
