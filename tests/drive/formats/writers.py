"""Writes one small scene in each binary format. It shares no code with the readers."""

import json
import math
import struct

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

f32 = np.float32


def varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def encode(fields, *, packed=False, backwards=False):
    """Encode {number: value}. A list repeats, a dict nests, and `f32` is told from a double."""

    def bare(value):
        if isinstance(value, dict):
            value = encode(value, packed=packed, backwards=backwards)
        if isinstance(value, bytes):
            return 2, varint(len(value)) + value
        if isinstance(value, f32 | float):
            return (5, value.tobytes()) if isinstance(value, f32) else (1, struct.pack("<d", value))
        return 0, varint(int(value))

    parts = []
    for number, value in sorted(fields.items(), reverse=backwards):
        entries = [bare(each) for each in (value if isinstance(value, list) else [value])]
        if packed and isinstance(value, list) and entries and entries[0][0] != 2:
            entries = [bare(b"".join(data for _, data in entries))]
        parts += [varint(number << 3 | wire_type) + data for wire_type, data in entries]
    return b"".join(parts)


def checksum(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15) + (crc << 17) + 0xA282EAD8) % 2**32)


def header(size):
    return struct.pack("<Q", size) + checksum(struct.pack("<Q", size))


def shard(*payloads):
    return b"".join(header(len(payload)) + payload + checksum(payload) for payload in payloads)


def place(x, y, z=10.0):
    return {1: float(x), 2: float(y), 3: float(z)}


def scenario(name="abc", steps=3):
    """A car that drives along x and a walker who is seen once, by a lane with a light."""

    def state(x, y, size, heading, speed):
        box = dict(zip((5, 6, 7, 8, 9, 10), map(f32, (*size, heading, speed, 0)), strict=True))
        return {2: float(x), 3: float(y), 4: 11.0, **box, 11: 1}

    car = [state(step, 2, (4 + step, 2, 1.5), 0, 10) for step in range(steps)]
    walker = [{11: 0}, state(5, 6, (0.5, 0.75, 2), 1.5, 0), *[{}] * (steps - 2)]
    lane = {1: 25.0, 2: 2, 8: [place(0, 2), place(9, 2)], 10: [2**40, 22], 11: [{1: 23}, {1: 23}]}
    return {
        1: [step / 10 for step in range(steps)],
        2: [{1: 7, 2: 1, 3: car}, {1: 300, 2: 2, 3: walker}],
        4: [300],
        5: name.encode(),
        6: 0,
        7: [{1: [{1: 21, 2: code, 3: place(1, 2)}]} for code in (4, 6)] + [{}] * (steps - 2),
        8: [
            {1: 20, 5: {1: 2, 2: [place(0, 0), place(9, 0, 10.5)]}},
            {1: 21, 3: {**lane, 12: [{1: 24}]}},
            {1: 30, 7: {1: [21, 22], 2: place(9, 4)}},
            {1: 31, 8: {1: [place(3, 0), place(4, 0), place(4, 4)]}},
        ],
        11: [{1: 1, 2: 2}],
    }


def example_arrays(samples=11):
    """The scene of `scenario`, with a step in each period, and padding in every array."""
    arrays = {"scenario/id": b"abc", "state/id": [7.0, 300.0, -1.0], "state/type": [1.0, 2.0, -1.0]}
    arrays["state/is_sdc"] = [1, 0, -1]
    arrays["state/tracks_to_predict"] = arrays["state/objects_of_interest"] = [0, 1, -1]
    names = ("x", "y", "z", "length", "width", "height", "bbox_yaw", "velocity_x", "velocity_y")
    for step, period in enumerate(("past", "current", "future")):
        car = (step, 2, 11, 4 + step, 2, 1.5, 0, 10, 0)
        walker = (5, 6, 11, 0.5, 0.75, 2, 1.5, 0, 0) if step == 1 else (-1,) * 9
        for name, *values in zip(names, car, walker, strict=True):
            arrays[f"state/{period}/{name}"] = [*map(float, values), -1.0]
        arrays[f"state/{period}/valid"] = [1, int(step == 1), 0]
        light = {"id": 21, "state": (4, 6, 0)[step], "x": 1.0, "y": 2.0, "valid": int(step < 2)}
        for name, value in light.items():  # its slot changes by step
            arrays[f"traffic_light_state/{period}/{name}"] = [value, value * 0][:: 1 - step % 2 * 2]
    xy = [(0, 0), (9, 0), (0, 2), (9, 2), (9, 4), (3, 0), (4, 0), (4, 4)]
    xyz = [value for at, point in enumerate(xy) for value in (*point, 10.5 if at == 1 else 10)]
    padding = [-1] * (samples - 8)
    return arrays | {
        "roadgraph_samples/xyz": [float(value) for value in xyz + 3 * padding],
        "roadgraph_samples/id": [20, 20, 21, 21, 30, 31, 31, 31, *padding],
        "roadgraph_samples/type": [16, 16, 2, 2, 17, 18, 18, 18, *padding],
        "roadgraph_samples/valid": [1] * 8 + [0] * len(padding),
    }


def example(arrays):
    def feature(values):
        if isinstance(values, bytes):
            return {1: {1: values}}
        return (
            {2: {1: list(map(f32, values))}} if isinstance(values[0], float) else {3: {1: values}}
        )

    return {1: {1: [{1: key.encode(), 2: feature(values)} for key, values in arrays.items()]}}


def words(*values):
    return b"".join(struct.pack("<f" if isinstance(each, float) else "<i", each) for each in values)


def puffer_map(layout, heading=0.5, z=11.0, ground=10.0, sdc=0):
    """A car of two steps, the second invalid, on a lane by an edge."""
    vx, vy = 4 * math.cos(0.5), 4 * math.sin(0.5)
    xyz = (1.0, -1e4, 2.0, -1e4, z, -1e4)
    lane, edge = (0.0, 9.0, 2.0, 2.0, ground, ground), (0.0, 9.0, 0.0, 0.0, ground, ground)
    if layout == "v3":
        log = (heading, 0.0, vx, 0.0, vy, 0.0, 4.5, 0.0, 2.0, 0.0, 1.5, 0.0)
        stop_line = (8.0, 1.0, ground, 8.0, 3.0, ground, 0.0)
        return b"".join(
            [
                words(1, 2, 2, 1),
                words(0, 1, 2, *xyz, *log, 1, 0, 1, 0, 1, 7.0, 8.0, z, 1),
                words(0, 2, 2, *lane, 0.0, 0.0, 1, 5, 2, 3, 4, 12.5, 9.0, 0.0, 9.0),
                words(1, 21, 2, *edge, 0.0, 0.0),
                words(0, 1, *stop_line, 2, 1, 3, 2, 0, 3, 1, 2, *stop_line, 0, 1, 0),
                words(0, 1, 1, *[0.0] * 9, 1, 1, 0, 0.0),
                b"abc".ljust(128, b"\0") + b"womd".ljust(32, b"\0") + words(2, 0.1, 0, 1, 0),
            ]
        )

    def start(kind, id):
        return words(kind, 2) if layout == "v1" else words(99, kind, id, 2)

    metadata = b"" if layout == "v1" else words(0, 1, 0) if sdc == 0 else words(-1, 0)
    return b"".join(
        [
            b"abc".ljust(16, b"\0") * (layout == "v2b") + metadata + words(1, 2),
            start(1, 7) + words(*xyz, vx, 0.0, vy, 0.0, 0.0, 0.0, heading, -1e4, 1, 0),
            words(2.0, 4.5, 1.5, 7.0, 8.0, z, 1),
            start(4, 21) + words(*lane, *[0] * 7) + start(6, 20) + words(*edge, *[0] * 7),
        ]
    )


def slope(points):
    return [{"x": x, "y": y, "z": 20 + x / 10} for x, y in points]


def argoverse_map():
    """Two areas that abut at x = 10 on a slope, with two lanes one way and one the other."""

    def lane(id, left, right, ends=(0, 20), **fields):
        sides = {"left_lane_boundary": left, "right_lane_boundary": right}
        return {"id": id, **{key: slope((x, y) for x in ends) for key, y in sides.items()}} | fields

    centre = [{"x": x, "y": 1.5, "z": 0.0} for x in (0, 5, 20)]
    links = {"successors": [4], "left_neighbor_id": 3, "right_neighbor_id": 2}
    return {
        "drivable_areas": {
            "1": {"area_boundary": slope([(0, -1), (0, 6), (10, 6), (10, -1)])},
            "2": {"area_boundary": slope([(10, -1), (10, 6), (20, 6), (20, -1)])},
        },
        "lane_segments": {
            "1": lane(1, 3, 0, centerline=centre, left_lane_mark_type="SOLID_YELLOW", **links),
            "2": lane(2, 0, -1, lane_type="BIKE"),
            "3": lane(3, 3, 6, (20, 0), left_lane_mark_type="SOLID_YELLOW"),
        },
        "pedestrian_crossings": {
            "9": {"id": 9, "edge1": slope([(1, 0), (1, 6)]), "edge2": slope([(3, 0), (3, 6)])}
        },
    }


def argoverse_columns():
    return {
        "track_id": ["55", "55", "AV", "AV", "AV", "0"],
        "object_type": ["bus", "bus", "vehicle", "vehicle", "vehicle", "static"],
        "object_category": [3, 3, 1, 1, 1, 2],
        "timestep": [2, 1, 0, 1, 2, 0],
        "position_x": [15.0, 14.0, 2.0, 3.0, 4.0, 8.0],
        "position_y": [1.5] * 6,
        "heading": [0.1] * 6,
        "velocity_x": [10.0] * 6,
        "velocity_y": [1.0] * 6,
        "scenario_id": ["abc"] * 6,
    }


def write_argoverse(folder, columns=None, map=None, id="abc", **options):
    paths = folder / f"scenario_{id}.parquet", folder / f"log_map_archive_{id}.json"
    pq.write_table(pa.table(columns or argoverse_columns()), paths[0], **options)
    paths[1].write_text(json.dumps(map or argoverse_map()))
    return paths
