import dataclasses
import math
import re

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, message_factory

from tests.drive.formats.writers import encode, example, example_arrays, f32, scenario, shard
from worldbatch.drive.formats import ForeignFileError
from worldbatch.drive.loading import load_scenes
from worldbatch.drive.scene.roads import LightState, RoadType
from worldbatch.util.errors import InputError

ENCODINGS = [{}, {"packed": True}, {"backwards": True}]


def plain(value):
    if dataclasses.is_dataclass(value):
        return {
            field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if isinstance(value, tuple):
        return [plain(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_field_of_a_scenario_arrives_in_any_encoding(load, encoding):
    unknown = {3: b"\xff\xff", 12: [f32(1)], 99: 5}
    scene = load(shard(encode(scenario() | unknown, **encoding)))
    assert (scene.name, scene.scenario_id, scene.sdc) == ("abc", "abc", 0)
    assert scene.valid.tolist() == [[True] * 3, [False, True, False]]
    assert scene.position[:, 1].tolist() == [[1, 2], [5, 6]]
    assert scene.velocity[:, 1].tolist() == [[10, 0], [0, 0]]
    assert (scene.z[:, 1].tolist(), scene.heading[:, 1].tolist()) == ([11, 11], [0, 1.5])
    assert np.c_[scene.length, scene.width, scene.height].tolist() == [[6, 2, 1.5], [0.5, 0.75, 2]]
    assert (scene.id.tolist(), scene.type.tolist()) == ([7, 300], [1, 2])
    assert scene.to_predict.tolist() == scene.of_interest.tolist() == [False, True]
    edge, lane, sign, crossing = scene.roads
    assert (edge.type, edge.id, edge.subtype, edge.z.tolist()) == (RoadType.EDGE, 20, 2, [10, 10.5])
    assert lane.points.tolist() == [[0, 2], [9, 2]]
    assert (lane.successors, lane.neighbours) == ((2**40, 22), (23, 24))
    assert (lane.left, lane.right) == ((23,), (24,))
    assert lane.speed_limit == pytest.approx(11.176)
    assert (sign.lanes, crossing.type, len(crossing.points)) == ((21, 22), RoadType.CROSSWALK, 3)
    (light,) = scene.lights
    assert (light.lane, light.point.tolist()) == (21, [1, 2])
    assert light.states.tolist() == [LightState.STOP, LightState.GO, LightState.UNKNOWN]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("samples", [8, 30_000])
def test_an_example_is_its_scenario_without_links_and_limits(load, encoding, samples):
    expected = plain(load(shard(encode(scenario()))))
    for road in expected["roads"]:
        road.update(
            speed_limit=None, successors=None, neighbours=[], lanes=[], left=None, right=None
        )
    assert plain(load(shard(encode(example(example_arrays(samples)), **encoding)))) == expected


def test_missing_fields_take_their_defaults(load):
    fields = {
        2: [{3: [{2: 3.0, 11: 1}]}],
        7: [{1: [{1: 5, 2: 6}, {1: 6, 2: 6}]}],
        8: [{1: 4}, {1: 5, 3: {8: [{2: 1.0}, {}]}}, {1: 8, 7: {}}],
    }
    scene = load(shard(encode(fields)))
    assert (scene.name, scene.sdc, scene.z, scene.length.tolist()) == ("file-0", -1, None, [1])
    (lane,) = scene.roads
    assert (lane.points.tolist(), lane.speed_limit, lane.successors) == ([[0, 1], [0, 0]], None, ())
    assert [(light.lane, light.point.tolist()) for light in scene.lights] == [(5, [0, 1])]


def test_a_message_in_two_pieces_is_merged(load):
    feature = encode({1: 5, 3: {2: 1, 8: [{1: 1.0}]}}) + encode({1: 6, 3: {2: 3, 8: [{1: 2.0}]}})
    (lane,) = load(shard(encode(scenario() | {8: [feature]}))).roads
    assert (lane.id, lane.subtype, lane.points[:, 0].tolist()) == (6, 3, [1, 2])


def test_the_test_split_has_only_its_history(load):
    timed = scenario(steps=11) | {1: [step / 10 for step in range(91)]}
    assert load(shard(encode(timed))).valid.shape == (2, 11)
    absent = {key: values for key, values in example_arrays().items() if "future" not in key}
    for arrays in (absent, example_arrays() | {"state/future/valid": [0, 0, 0]}):
        assert load(shard(encode(example(arrays)))).lights[0].states.tolist() == [4, 6]


@pytest.mark.parametrize(
    ("damage", "field"),
    [
        (lambda it: it[2][1][3].__setitem__(2, b"\x11\0"), "tracks[1].states[2].center_x"),
        (lambda it: it[2][0][3][1].update({5: 4.0}), "tracks[0].states[1].length"),
        (lambda it: it[2][0][3][1].update({3: math.nan}), "position[0, 1, 1]"),
        (lambda it: it[2][1][3].pop(), "tracks[1].states"),
        (lambda it: it[8][1][3][8][1].update({1: 7}), "map_features[1].lane.polyline[1].x"),
        (lambda it: it[8][0][5][2][1].update({1: math.inf}), "map_features[0]"),
        (lambda it: it[8][1][3].update({1: math.nan}), "map_features[1].lane.speed_limit_mph"),
        (lambda it: it[8][1][3].update({10: b"\x80"}), "map_features[1].lane.exit_lanes"),
        (lambda it: it.update({11: [{1: -1}]}), "tracks_to_predict"),
        (lambda it: it.update({1: [0.0, 0.5, 1.0]}), "timestamps_seconds"),
    ],
)
def test_damage_to_a_scenario_is_named_by_file_record_and_field(load, damage, field):
    damage(fields := scenario())
    with pytest.raises(InputError, match=rf"file: record 1: .*{re.escape(field)}"):
        load(shard(encode(scenario()), encode(fields)))


@pytest.mark.parametrize("key", ["state/past/x", "state/id", "roadgraph_samples/type"])
def test_a_missing_or_uneven_array_of_an_example_is_named(load, key):
    arrays = example_arrays()
    for damaged in (
        arrays | {key: arrays[key][:-1]},
        {k: arrays[k] for k in arrays.keys() - {key}},
    ):
        with pytest.raises(InputError, match=f"file: record 0: .*{key}"):
            load(shard(encode(example(damaged))))


@pytest.mark.parametrize("fields", [example({"label": [3]}), {1: {1: b"run"}, 2: 9, 5: {}, 8: {}}])
def test_other_records_are_refused_with_the_folder_to_use(load, fields):
    with pytest.raises(ForeignFileError, match=r"record 0: is not a scene.*folder scenario/"):
        load(shard(encode(fields)))


def parse_with_protobuf(payload):
    """Return the tracks and the lanes of a scenario as Google's parser sees them."""
    field = descriptor_pb2.FieldDescriptorProto
    double, single = field.TYPE_DOUBLE, field.TYPE_FLOAT
    messages = {
        "Scenario": {"tracks": (2, "Track"), "features": (8, "Feature")},
        "Track": {"states": (3, "State")},
        "State": {"x": (2, double), "vy": (10, single), "valid": (11, field.TYPE_BOOL)},
        "Feature": {"lane": (3, "Lane")},
        "Lane": {"points": (8, "Point"), "exits": (10, field.TYPE_INT64)},
        "Point": {"y": (2, double)},
    }
    file = descriptor_pb2.FileDescriptorProto(name="oracle.proto")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=key, number=number, label=field.LABEL_REPEATED, **typed)
    return message_factory.GetMessages([file])["Scenario"].FromString(payload)


def test_a_real_scenario_reads_as_protobuf_parses_it(data):
    path = data / "drive/womd/motion_data_one_scenario.tfrecord"
    (scene,), parsed = load_scenes(path), parse_with_protobuf(path.read_bytes()[12:-4])
    seen = [state for track in parsed.tracks for state in track.states if state.valid[0]]
    assert scene.position[scene.valid, 0].tolist() == [state.x[0] for state in seen]
    assert scene.velocity[scene.valid, 1].tolist() == [state.vy[0] for state in seen]
    lanes = [lane for feature in parsed.features for lane in feature.lane]
    assert [
        (road.points[:, 1].tolist(), road.successors)
        for road in scene.roads
        if road.type == RoadType.LANE
    ] == [([point.y[0] for point in lane.points], tuple(lane.exits)) for lane in lanes]


def test_real_logs_are_smooth_and_lights_stand_at_the_starts_of_their_lanes(data):
    for scene in load_scenes(data / "drive/womd"):
        both = scene.valid[:, 1:] & scene.valid[:, :-1]
        slip = np.diff(scene.position, axis=1) - 0.1 * scene.velocity[:, 1:]
        assert np.percentile(np.abs(slip[both]), 95) < 0.1
        starts = {road.id: road.points[0] for road in scene.roads}
        mapped = [light for light in scene.lights if light.lane in starts]  # an example is cropped
        gaps = [math.dist(light.point, starts[light.lane]) for light in mapped]
        assert len(gaps) >= 7
        assert max(gaps) < 1
