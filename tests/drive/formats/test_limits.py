"""Small input that asks for much memory or time."""

import gzip
import json

from tests.drive.formats import writers
from tests.drive.formats.writers import encode, header, scenario, shard
from tests.fuzzing import run_capped
from worldbatch.drive.formats import files, json_text, tfrecord

READ = """
import pathlib, sys
import worldbatch as wb

for path in map(pathlib.Path, sys.argv[1:]):
    try:
        wb.drive.load_scenes(path)
    except wb.InputError as error:
        print(error)
"""
PREPARE = """
import numpy as np
import worldbatch as wb
from worldbatch.drive import Road, Scene

def sign(x):
    return [Road("lane", [(x, 0), (x, 9)], id=x), Road("stop_sign", [(x, 9)], lanes=[x])]

zigzag = np.column_stack([np.arange(10**5), np.arange(10**5) % 2])
for fields in (
    {"position": np.zeros((70_000, 1, 2))},
    {"roads": [Road("edge", zigzag)]},
    {"roads": [Road("lane", [(0, 0), (9, 0)])] * 30_000},
    {"roads": [Road("edge", [(0, 0), (50_000, 0)])] * 10_000},
    {"position": np.zeros((1, 10**5, 2)), "roads": sum(map(sign, range(0, 9000, 9)), [])},
):
    try:
        wb.plan("drive", scenes=Scene(**{"position": [[(0, 0)]]} | fields))
    except wb.InputError as error:
        print(error)
"""


def assert_refusals(finished, reasons):
    assert finished.returncode == 0, finished.stderr
    for line, reason in zip(finished.stdout.splitlines(), reasons, strict=True):
        assert reason in line


def test_files_beyond_a_limit_are_refused_in_2_gb(tmp_path):
    zeros = gzip.compress(bytes(2**20)) * (files.MAX_FILE_BYTES // 2**20 + 1)
    lights = {
        "objects": [],
        "tl_states": {id: {"state": [], "x": [], "y": []} for id in range(10**5 + 1)},
    }
    lane = {"id": 1, "left_lane_boundary": [{"x": 0, "y": 0}] * 60_000, "right_lane_boundary": []}
    contents = {
        "limit of 256 MiB": gzip.compress(b'{"objects": [') + zeros,
        "JSON values": b'{"objects": [' + b"{}," * json_text.MAX_VALUES + b"{}]}",
        "is not JSON": b'{"objects": [], "a": ' + b"[" * 10**6,
        "lights: 100,001": json.dumps(lights).encode(),
        "bytes in the record": gzip.compress(header(tfrecord.MAX_RECORD_BYTES + 1)) + zeros,
        "bytes after decompression": gzip.compress(header(2**40)) + zeros,
        "states: 2,000,001": shard(encode({2: [b"\x1a\0" * 30_000_000]})),
        "map_features: 200,004": shard(encode(scenario()) + b"\x42\0" * 200_000),
        "roads: 2,000,000,000": writers.words(1, 2 * 10**9) + writers.puffer_map("v1")[8:],
    }
    paths = [tmp_path / str(number) for number in range(len(contents))]
    for path, content in zip(paths, contents.values(), strict=True):
        path.write_bytes(content)
    long = {name: values * 20_000 for name, values in writers.argoverse_columns().items()}
    wide = writers.argoverse_map() | {"lane_segments": {"1": lane}}
    paths.append(writers.write_argoverse(tmp_path, long, id="long")[0])
    paths.append(writers.write_argoverse(tmp_path, map=wide, id="wide")[0])
    assert_refusals(run_capped(READ, *paths), [*contents, "rows: 120,000", "map points"])


def test_scenes_too_large_to_prepare_are_refused_in_2_gb():
    reasons = ["objects: 70,000", "segments of", "pairs of lanes", "road grid", "stop lines times"]
    assert_refusals(run_capped(PREPARE), reasons)
