"""Damaged input is refused by name, or gives a scene that can be stored and stepped."""

import contextlib
import gzip
import json
import math
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import worldbatch as wb
from tests.drive.formats import writers, xodr
from tests.drive.formats.writers import encode, puffer_map, scenario, shard
from tests.drive.scene_files import make_document
from tests.fuzzing import damaged_bytes, damaged_tree
from worldbatch.drive import Light, Road, Scene, load_scenes
from worldbatch.drive.loading import find_records
from worldbatch.drive.store.extras import unpack_scene
from worldbatch.drive.store.format import SIZES
from worldbatch.drive.store.reader import unpack_tables
from worldbatch.drive.store.writer import pack

pytestmark = [pytest.mark.fuzz, pytest.mark.filterwarnings("error::RuntimeWarning")]

# Between them, these options read every table of a scene.
OPTIONS = {"controlled": "all", "goal_radius": 0.1, "added_cars": 1, "added_traffic": 1}
OPTIONS |= {"traffic": "idm", "signal_slots": 2, "episode_length": 5, "threads": 1}


def road(type, *points, **fields):
    return {"type": type, "points": np.array(points, float).tolist(), "z": 0.0} | fields


EXAMPLE = writers.example(writers.example_arrays())
DOCUMENT = make_document(steps=3) | {
    "tl_states": {"12": {"state": ["go", 4], "x": [9, 9], "y": [-2, -2], "time_index": [2, 0]}}
}
ARRAYS = {
    "position": np.array([[(0, 0), (1, 0), (2, 0)], [(9, 9), (9, 8), (9, 7)]], float).tolist(),
    "z": [[1.0] * 3, [7.0] * 3],
    "heading": [[0.0] * 3, [-1.5] * 3],
    "valid": [[True, True, True], [True, True, False]],
    "length": [4.0, 1.0],
    "type": ["vehicle", 3],
    "id": [5, 6],
    "goal": [[30.0, 0.0], [9.0, -9.0]],
    "sdc": 0,
    "to_predict": [True, False],
    "roads": [
        road("lane", (-9, 0), (6, 0), id=1, successors=[2]),
        road("lane", (6, 0), (30, 0), z=[0.0, 1.0], id=2, speed_limit=9.0),
        road("lane", (9, 20), (9, -20), z=6.0, subtype=2, neighbours=[1]),
        road("lane", (6, 3), (30, 3), id=3, width=[3.0, 0.0], junction=4, left=[], right=[2]),
        road("stop_sign", (20, 6), lanes=[3], stops=[14.0]),
        road("edge", (-9, -3), (9, -3), (30, -4)),
        road("stop_sign", (5, -3), lanes=[2]),
    ],
    "lights": [
        {"point": [9.0, 15.0], "states": ["stop", 6, 6], "lane": -1},
        {"point": [20.0, 0.0], "states": [], "lane": 2, "junction": 4, "phase": 1},
    ],
}
NUMBERS = st.sampled_from([0.0, -1.0, 1e-30, 999.0, 1e5, -9e7, 9e7, math.inf, math.nan])


@st.composite
def odd_numbers(draw, good):
    """Change only numbers, so that many copies get past a reader."""
    chance = draw(st.randoms(use_true_random=True))
    share = draw(st.sampled_from([0.01, 0.03, 0.3]))
    values = draw(st.lists(NUMBERS, min_size=1, max_size=2))

    def changed(node):
        if isinstance(node, dict):
            return {key: changed(value) for key, value in node.items()}
        if isinstance(node, list):
            return [changed(value) for value in node]
        if isinstance(node, float | np.float32) and chance.random() < share:
            return type(node)(chance.choice(values))
        return node

    return changed(good)


def trees(good):
    return damaged_tree(good) | odd_numbers(good)


def encodable(node):
    """Turn what protocol buffers cannot hold into what they can."""
    if isinstance(node, dict):
        return {key: encodable(value) for key, value in node.items()}
    if isinstance(node, list):
        return [b"" if isinstance(value, list) else encodable(value) for value in node]
    return (node or "").encode() if isinstance(node, str | None) else node


def records(good, **encoding):
    """Return shards with sound checksums, so that the damage reaches the payload's parser."""
    changed = trees(good).map(lambda tree: encode(encodable(tree), **encoding))
    return (damaged_bytes(encode(good, **encoding)) | changed).map(shard)


def texts(good):
    return damaged_bytes(json.dumps(good).encode()) | trees(good).map(json.dumps).map(str.encode)


@st.composite
def damaged_elements(draw, good):
    """Change or drop a few attributes and elements, and keep the XML well formed."""
    root = ElementTree.fromstring(good)
    chance = draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 3))):
        element = chance.choice(list(root.iter()))
        if len(element) and chance.random() < 0.3:
            child = chance.choice(list(element))
            chance.choice([element.remove, element.append])(child)
        elif element.attrib:
            value = draw(NUMBERS | st.sampled_from(["", "x", 1, 2, -2, 0.01, 30, 1e99]))
            element.set(chance.choice(list(element.attrib)), str(value))
    return ElementTree.tostring(root)


FILES = {
    "framing.tfrecord": damaged_bytes(shard(*[encode(scenario())] * 3)),
    "gzipped.tfrecord": damaged_bytes(gzip.compress(shard(*[encode(scenario())] * 3), mtime=0)),
    "scenario.tfrecord": records(scenario()),
    "example.tfrecord": records(EXAMPLE, packed=True),
    "gpudrive.json": texts(DOCUMENT),
    **{f"{layout}.bin": damaged_bytes(puffer_map(layout)) for layout in ("v1", "v2b", "v3")},
    "bytes.xodr": damaged_bytes(xodr.EVERYTHING.encode()),
    "elements.xodr": damaged_elements(xodr.EVERYTHING),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


def assert_usable(scene):
    # A road to a stray point far away passes the documented limit on the grid.
    with refusal("cells of the road grid, whose roads span"):
        store_and_step(scene)


def store_and_step(scene):
    row, record = pack(scene)
    tables = unpack_tables(record, dict(zip(SIZES, row["sizes"].tolist(), strict=True)))
    assert unpack_scene(tables, record[row["tables_bytes"] :]).id.tolist() == scene.id.tolist()
    first = dict.fromkeys(scene.id[:1].tolist(), "policy")  # even if it is an expert
    with (
        refusal("none of the 1 has"),
        wb.make("drive", scenes=scene, drivers=first, **OPTIONS) as env,
    ):
        env.reset(seed=0)
        for _ in range(7):
            assert np.isfinite(env.step(env.action_space.sample())[0]).all()


@contextlib.contextmanager
def refusal(words):
    """Allow an `InputError` that has these words, and no other."""
    try:
        yield
    except wb.InputError as error:
        if words not in str(error):
            raise


def assert_refused_or_usable(path):
    scenes = []
    with refusal(path.name):
        for record in find_records(path):
            with refusal(path.name):
                scenes += load_scenes(record)
    for scene in scenes[-1:]:
        assert_usable(scene)


@pytest.mark.parametrize("name", FILES)
@given(st.data())
def test_a_damaged_file_is_refused_or_usable(folder, name, drawn):
    (folder / name).write_bytes(drawn.draw(FILES[name]))
    assert_refused_or_usable(folder / name)


@given(texts(writers.argoverse_map()))
def test_a_damaged_argoverse_map_is_refused_or_usable(folder, content):
    table, map = writers.write_argoverse(folder)
    map.write_bytes(content)
    assert_refused_or_usable(table)


@given(st.data())
def test_a_damaged_argoverse_table_is_refused_or_usable(folder, drawn):
    table, _ = writers.write_argoverse(folder, compression="none")
    if drawn.draw(st.booleans()):
        table.write_bytes(drawn.draw(damaged_bytes(table.read_bytes())))
    else:
        columns = drawn.draw(trees(writers.argoverse_columns()))
        with contextlib.suppress(ValueError, TypeError, OverflowError, NotImplementedError):
            writers.write_argoverse(folder, columns)  # pyarrow writes only some of them
    assert_refused_or_usable(table)


def made(kind, parts, *required):
    """Make roads or lights of the dicts that can be arguments, and pass on anything else."""
    if not isinstance(parts, list):
        return parts
    return [
        kind(**dict.fromkeys(required) | part) if isinstance(part, dict) else part for part in parts
    ]


@given(trees(ARRAYS))
def test_odd_arrays_are_refused_or_usable(fields):
    try:
        roads = made(Road, fields.get("roads", []), "type", "points")
        lights = made(Light, fields.get("lights"), "point", "states")
        scene = Scene(**{"position": None} | fields | {"roads": roads, "lights": lights})
    except wb.InputError:
        return
    assert_usable(scene)
