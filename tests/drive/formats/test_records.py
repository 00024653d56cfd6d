import collections
import gzip
import json
import pickle
import sys

import pytest

from tests.drive.formats import writers
from tests.drive.formats.writers import encode, header, puffer_map, scenario, shard
from tests.drive.scene_files import make_document
from worldbatch.drive.formats import list_records, read_record
from worldbatch.drive.loading import find_records, load_scenes
from worldbatch.drive.scene.features import FEATURES, features_of
from worldbatch.util import machine
from worldbatch.util.errors import InputError, MissingExtraError, OutOfMemory

PAYLOADS = [encode(scenario(name)) for name in "abcd"]
RECORD = len(shard(PAYLOADS[0]))
EXAMPLE = encode(writers.example(writers.example_arrays()), packed=True)
CONTENTS = {
    "scenario": shard(PAYLOADS[0]),
    "example": shard(EXAMPLE),
    "json": json.dumps(make_document(steps=2)).encode(),
    **{layout: puffer_map(layout) for layout in ("v1", "v2", "v2b", "v3")},
}
PACKINGS = pytest.mark.parametrize("pack", [bytes, gzip.compress])


def outcomes(path):
    """Return each record's name, or "!" where reading it fails."""
    found = ""
    for number, record in enumerate(list_records(path)):
        assert record.number == number
        try:
            found += read_record(pickle.loads(pickle.dumps(record))).name
        except InputError as error:
            found += "!" if str(error).startswith(f"{path}: record {number}: ") else str(error)
    return found


def flipped(content, index):
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


@PACKINGS
@pytest.mark.parametrize("ending", ["", ".json", ".bin", ".tfrecord", ".gz"])
def test_the_content_tells_the_format_whatever_the_name(tmp_path, pack, ending):
    for name, content in CONTENTS.items():
        (tmp_path / (name + ending)).write_bytes(pack(content))
    assert len(load_scenes(tmp_path)) == len(CONTENTS)


@PACKINGS
@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda it: it, "abcd"),
        (lambda it: it[:-1], "abc!"),
        (lambda it: it[: 2 * RECORD + 5], "ab!"),
        (lambda it: flipped(it, 0), "!bcd"),
        (lambda it: flipped(it, RECORD + 9), "a!cd"),
        (lambda it: flipped(it, RECORD + 50), "a!cd"),
        (lambda it: it + header(2**63), "abcd!"),
        (lambda it: it + bytes(100), "abcd!"),
    ],
)
def test_a_damaged_shard_gives_its_sound_records_and_one_error(tmp_path, pack, damage, expected):
    (path := tmp_path / "file").write_bytes(pack(damage(shard(*PAYLOADS))))
    assert outcomes(path) == expected


def test_a_gzipped_shard_reads_in_any_order_and_after_a_cut(tmp_path):
    (path := tmp_path / "file").write_bytes(gzip.compress(shard(*PAYLOADS), compresslevel=0))
    assert [read_record(each).name for each in list_records(path)[::-1]] == list("dcba")
    path.write_bytes(path.read_bytes()[: -RECORD // 2])
    assert outcomes(path) == "abc!"


def test_a_subset_is_even_over_records_and_parses_no_others(tmp_path):
    (tmp_path / "long").write_bytes(shard(*PAYLOADS[:3]))
    (tmp_path / "short").write_bytes(shard(PAYLOADS[3]))
    picks = [load_scenes(tmp_path, max_scenes=1, seed=seed)[0].name for seed in range(200)]
    assert all(30 < collections.Counter(picks)[name] < 70 for name in "abcd")
    (tmp_path / "long").write_bytes(shard(b"\xff", PAYLOADS[1], b"\xff"))
    assert load_scenes(find_records(tmp_path), 1, seed=picks.index("b"))[0].name == "b"


def test_foreign_files_of_every_container_are_skipped(tmp_path, caplog):
    (tmp_path / "scene").write_bytes(CONTENTS["v1"])
    (tmp_path / "events.out").write_bytes(shard(encode({1: 1.5, 3: b"brain.Event:2"})))
    (tmp_path / "empty").touch()
    (tmp_path / "labels").write_bytes(shard(*[encode(writers.example({"label": [3]}))] * 5))
    (tmp_path / "tokens.bin").write_bytes(writers.words(*[1, 2, 3] * 50))
    writers.write_argoverse(tmp_path, {"loss": [0.5]})[1].unlink()
    assert [scene.name for scene in load_scenes(tmp_path)] == ["scene"]
    assert "skipped 3 " in caplog.text


def test_only_waymo_and_argoverse_need_the_extra(load, tmp_path, monkeypatch):
    table, _ = writers.write_argoverse(tmp_path)
    for module in ("google.protobuf.message", "pyarrow"):
        monkeypatch.setitem(sys.modules, module, None)
    assert [len(load(CONTENTS[name]).id) for name in ("json", "v3")] == [2, 1]
    for read in (lambda: load(CONTENTS["scenario"]), lambda: load_scenes(table)):
        with pytest.raises(MissingExtraError, match=r"worldbatch\[data\]"):
            read()


def test_what_is_required_but_not_recorded_fails_with_the_formats_that_have_it(load, tmp_path):
    assert features_of(load(CONTENTS["scenario"])) == set(FEATURES)
    assert features_of(load(CONTENTS["example"])) == set(FEATURES) - {"lane_links", "speed_limits"}
    with pytest.raises(InputError, match=r"'abc' records no links.*Scenario records, Argoverse 2"):
        load_scenes(tmp_path, require=["sdc", "lane_links"])
    with pytest.raises(InputError, match="did you mean 'lights'"):
        load_scenes(tmp_path, require="light")


def test_a_folder_too_large_for_memory_says_to_convert_it(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(shard(*PAYLOADS * 10))
    monkeypatch.setattr(machine, "free_memory", lambda: 1000)
    with pytest.raises(OutOfMemory, match=r"worldbatch convert.*max_scenes"):
        load_scenes(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("b.tfrecord_.gstmp", shard(*PAYLOADS)[:-9], "a download that has not finished"),
        ("b.json.crdownload", CONTENTS["json"], "a download that has not finished"),
        ("train.tar.gz", gzip.compress(bytes(1024)), "an archive; unpack it"),
    ],
    ids=["gsutil", "browser", "archive"],
)
def test_what_only_looks_like_scenes_is_skipped_with_why(tmp_path, caplog, name, content, reason):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"holds no scenes; .*{reason}"):
        load_scenes(tmp_path)
    (tmp_path / "a.tfrecord").write_bytes(CONTENTS["scenario"])
    assert len(load_scenes(tmp_path)) == 1
    assert f"{name}: is {reason}" in caplog.text


def test_a_clone_without_its_large_files_says_how_to_get_them(load):
    with pytest.raises(InputError, match="git lfs pull"):
        load(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "a.json")
