import collections
import contextlib
import gzip
import json
import pickle
import sys
import tracemalloc

import numpy as np
import pytest

from tests.drive.formats import writers
from tests.drive.formats.writers import encode, header, puffer_map, scenario, shard
from tests.drive.scene_files import make_document
from worldbatch.core import machine
from worldbatch.core.errors import InputError, MissingExtraError, OutOfMemory
from worldbatch.drive.formats import files, list_records, read_record, tfrecord
from worldbatch.drive.formats.contents import FEATURES, features_of
from worldbatch.drive.loading import find_records, load_scenes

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
    for module in ("google_crc32c", "pyarrow"):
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
    ("start", "message"),
    [
        (b'{"objects": [', "limit of 256 MiB"),
        (header(tfrecord.MAX_RECORD_BYTES + 1), "bytes in the record.*limit"),
        (header(2**40), "after decompression.*limit"),
    ],
    ids=["file", "record", "shard"],
)
def test_a_gzip_bomb_is_refused_in_little_memory(load, start, message):
    bomb = gzip.compress(start) + gzip.compress(bytes(2**20)) * (files.MAX_FILE_BYTES // 2**20 + 1)
    tracemalloc.start()
    with contextlib.ExitStack() as stack:
        stack.callback(tracemalloc.stop)
        with pytest.raises(InputError, match=message):
            load(bomb)
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20


def test_millions_of_empty_states_are_refused(load):
    with pytest.raises(InputError, match=r"states: 3,000,000 .* limit"):
        load(shard(encode({2: [b"\x1a\0" * 3_000_000]})))


def damaged_copies(content, count):
    random = np.random.default_rng(0)
    for trial in range(count):
        changed = np.frombuffer(content, np.uint8).copy()
        places = random.integers(len(content), size=random.integers(1, 4))
        changed[places] = random.choice([0, 1, 48, 57, 127, 128, 255, random.integers(256)])
        yield changed.tobytes() if trial % 4 else content[: places[0]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*CONTENTS, "parquet", "map"])
def test_truncation_and_mutation_give_a_scene_or_an_input_error(tmp_path, name):
    path, wrap = tmp_path / "file", bytes
    if name in ("parquet", "map"):
        path = writers.write_argoverse(tmp_path, compression="none")[name == "map"]
        content = path.read_bytes()
    elif name in ("scenario", "example"):  # with sound checksums, so that the parser is reached
        content, wrap = CONTENTS[name][12:-4], shard
    else:
        content = CONTENTS[name]
    read = collections.Counter()
    for damaged in damaged_copies(content, 150):
        path.write_bytes(wrap(damaged))
        try:
            read[len(load_scenes(path))] += 1
        except InputError as error:
            read["refused" if str(tmp_path) in str(error) else str(error)] += 1
    assert read.keys() == {1, "refused"}
