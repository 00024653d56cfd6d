"""Argoverse 2's motion forecasting scenarios: a parquet table of states, with a map beside it.

The track "AV" is the self-driving car, and the scored and focal tracks are those to predict.
Not kept: the city, which lanes are for buses, and oncoming lanes as neighbours.
"""

import gzip
import io
import re
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.formats import argoverse_map, files
from worldbatch.drive.formats.drivable_area import ground_under
from worldbatch.drive.formats.files import read_head
from worldbatch.drive.scene import USUAL_SIZE, ObjectType, Scene
from worldbatch.drive.scene.fields import Integers, check_limit, check_logs
from worldbatch.drive.scene.roads import Road
from worldbatch.util.errors import InputError, require

MAX_ROWS = 100_000  # 900 objects that are seen throughout
MAX_TABLE_BYTES = 64 * 2**20  # uncompressed

_TEXTS = ("track_id", "object_type", "scenario_id")
_WHOLE = ("timestep", "object_category")
_REAL = ("position_x", "position_y", "heading", "velocity_x", "velocity_y")
_OPTIONAL = {"scenario_id", "object_category"}
_SCORED = 2  # this and the next are values of object_category
_FOCAL = 3
_TYPES = {
    "vehicle": ObjectType.VEHICLE,
    "bus": ObjectType.VEHICLE,
    "motorcyclist": ObjectType.VEHICLE,  # as in Waymo's labels
    "pedestrian": ObjectType.PEDESTRIAN,
    "cyclist": ObjectType.CYCLIST,
}
# The dataset has no boxes. Other types get the usual size of their `ObjectType`.
_SIZES = {
    "bus": (12.0, 2.6, 3.2),
    "motorcyclist": (2.2, 0.9, 1.6),
    "riderless_bicycle": (1.8, 0.6, 1.1),
    "construction": (0.5, 0.5, 1.0),
}

PARQUET_MAGIC = b"PAR1"

_NAME = re.compile(r"(?:scenario|log_map_archive)_(.+?)\.(?:parquet|json)(?:\.gz)?")
_MAX_SEARCHED = 32  # files; in a larger folder only names pair them


class _Texts(NamedTuple):
    """A column of strings, in which a long one that repeats is held once."""

    values: list[str]
    codes: Integers  # [rows], indices into the values


def recognises(head: bytes) -> bool:
    return head.startswith(PARQUET_MAGIC)


def read_beside(map: Path, name: str) -> Scene:
    """Return the scene of the scenario that lies beside a map."""
    if (path := scenario_of(map)) is None:
        raise files.ForeignFileError(
            "is not a scene: it is an Argoverse 2 map with no scenario_<id>.parquet beside it"
        )
    try:
        return read(path, files.stem(path))
    except InputError as error:
        raise type(error)(f"{path.name}: {error}") from None


def read(path: Path, name: str) -> Scene:
    columns = _read_columns(path)
    track, first = _number_tracks(columns["track_id"].codes)
    step = columns["timestep"]
    if step.min() < 0:
        raise InputError(f"timestep holds {step.min()}; it cannot be negative")
    shape = len(first), int(step.max()) + 1
    check_logs(*shape)
    valid = np.zeros(shape, bool)
    logs = np.zeros((len(_REAL), *shape))
    valid[track, step] = True
    if np.count_nonzero(valid) < len(step):
        raise InputError("timestep repeats within a track")
    logs[:, track, step] = [columns[field] for field in _REAL]
    position = np.dstack(tuple(logs[:2]))
    heading = logs[2]
    velocity = np.dstack(tuple(logs[3:]))

    labels, kinds = (_at(columns[field], first) for field in ("track_id", "object_type"))
    kinds = [kind.lower() for kind in kinds]
    types = [_TYPES.get(kind, ObjectType.OTHER) for kind in kinds]
    sizes = [_SIZES.get(kind, USUAL_SIZE[code]) for kind, code in zip(kinds, types, strict=True)]
    length, width, height = np.array(sizes).T
    category = columns["object_category"][first] if "object_category" in columns else None
    scenario_id = _at(columns["scenario_id"], first)[0] if "scenario_id" in columns else ""
    roads = _roads(path, scenario_id)
    ground = ground_under(position, heading, valid, roads)
    return Scene(
        name=name,
        scenario_id=scenario_id,
        position=position,
        z=None if ground is None else ground + height[:, None] / 2,
        heading=heading,
        velocity=velocity,
        valid=valid,
        length=length,
        width=width,
        height=height,
        type=types,
        id=_ids(labels),
        sdc=labels.index("AV") if "AV" in labels else -1,
        to_predict=None if category is None else category >= _SCORED,
        of_interest=False if category is None else category == _FOCAL,
        roads=roads,
    )


def _read_columns(path: Path) -> dict[str, Any]:
    arrow = require("pyarrow", "data")
    parquet = require("pyarrow.parquet", "data")
    with files.open_content(path) as file:
        source = io.BytesIO(files.read_bytes(path)) if isinstance(file, gzip.GzipFile) else file
        try:
            limits = {"thrift_string_size_limit": 2**24, "thrift_container_size_limit": 10**5}
            described = parquet.ParquetFile(source, **limits)
            names = _wanted_columns(described.schema_arrow, arrow.types)
            _check_size(described.metadata)
            texts = [name for name in _TEXTS if name in names]
            reader = parquet.ParquetFile(source, metadata=described.metadata, read_dictionary=texts)
            table = reader.read(names, use_threads=False)
            table.validate(full=True)
            if not table.num_rows:
                raise InputError("has no rows")
            return {name: _to_array(name, table[name]) for name in names}
        except InputError:
            raise
        except (arrow.ArrowException, OSError, ValueError) as error:
            reason = " ".join(str(error).split())
            raise InputError(f"is cut short or is not parquet: {reason!r:.200}") from None


def _wanted_columns(schema: Any, types: Any) -> list[str]:
    wanted = [name for name in _TEXTS + _WHOLE + _REAL if name in schema.names]
    if len({"track_id", "timestep", "position_x", "object_category"}.intersection(wanted)) < 3:
        raise files.ForeignFileError("is not a scene: it is a table without Argoverse's columns")
    for name in _TEXTS + _WHOLE + _REAL:
        if name in wanted:
            if schema.names.count(name) > 1 or types.is_nested(schema.field(name).type):
                raise InputError(f"{name} must be one column of plain values")
        elif name not in _OPTIONAL:
            raise InputError(f"the column {name} is missing")
    return wanted


def _check_size(metadata: Any) -> None:
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    check_limit(
        "rows", max(metadata.num_rows, sum(abs(each.num_rows) for each in groups)), MAX_ROWS
    )
    size = sum(abs(group.total_byte_size) for group in groups)
    check_limit("uncompressed bytes", size, MAX_TABLE_BYTES)


def _to_array(name: str, column: Any) -> _Texts | NDArray[Any]:
    if column.null_count:
        raise InputError(f"{name} has empty cells")
    if name in _TEXTS:
        coded = column.dictionary_encode().unify_dictionaries().combine_chunks()
        values = [str(value) for value in coded.dictionary.to_pylist()]
        check_limit(f"characters in a {name}", max(map(len, values)), 256)
        return _Texts(values, coded.indices.to_numpy().astype(np.int64))
    try:
        numbers: NDArray[Any] = column.cast("int64" if name in _WHOLE else "float64").to_numpy()
    except (ValueError, NotImplementedError):
        expected = "whole numbers" if name in _WHOLE else "numbers"
        raise InputError(f"{name} must hold {expected}") from None
    return numbers


def _number_tracks(codes: Integers) -> tuple[Integers, Integers]:
    """Return the track of each row, in order of appearance, and the first row of each track."""
    _, first, track = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[track], np.sort(first)


def _at(column: _Texts, rows: Integers) -> list[str]:
    return [column.values[code] for code in column.codes[rows].tolist()]


def _ids(labels: list[str]) -> list[int]:
    """Return the labels as numbers. One that is none, such as "AV", gets the least that is free."""
    numbers = [int(label) if re.fullmatch(r"[0-9]{1,18}", label) else None for label in labels]
    taken = set(numbers)
    free = (number for number in count() if number not in taken)
    return [next(free) if number is None else number for number in numbers]


def _roads(path: Path, scenario_id: str) -> list[Road]:
    if (map := map_of(path, scenario_id)) is None:
        expected = f"log_map_archive_{scenario_id or '<id>'}.json"
        raise InputError(f"its map is missing: put {expected!r} in the same folder")
    try:
        return argoverse_map.read_roads(map)
    except InputError as error:
        raise InputError(f"its map {map.name}: {error}") from None


def map_of(scenario: Path, scenario_id: str) -> Path | None:
    for id in (_id_in(scenario), scenario_id):
        if id and (found := _named(scenario, f"log_map_archive_{id}.json")):
            return found
    pair = _lone_pair(scenario.parent)
    return pair[1] if pair and _id_in(pair[1]) is None else None


def scenario_of(map: Path) -> Path | None:
    if (id := _id_in(map)) and (found := _named(map, f"scenario_{id}.parquet")):
        return found
    pair = _lone_pair(map.parent)
    return pair[0] if pair and not (id and _id_in(pair[0])) else None


def _id_in(path: Path) -> str | None:
    match = _NAME.fullmatch(path.name)
    return match[1] if match else None


def _named(sibling: Path, name: str) -> Path | None:
    with suppress(OSError, ValueError):  # an id from a file need not make a name
        paths = sibling.with_name(name), sibling.with_name(name + ".gz")
        return next((path for path in paths if path.is_file()), None)
    return None


def _lone_pair(folder: Path) -> tuple[Path, Path] | None:
    """Return the scenario and the map of a folder that has just one of each, by their content."""
    with suppress(OSError):
        paths = list(islice(folder.iterdir(), _MAX_SEARCHED + 1))
        if len(paths) <= _MAX_SEARCHED:
            heads = {path: read_head(path) for path in paths if path.is_file()}
            scenarios = [path for path, head in heads.items() if head.startswith(PARQUET_MAGIC)]
            maps = [path for path, head in heads.items() if argoverse_map.recognises(head)]
            if len(scenarios) == len(maps) == 1:
                return scenarios[0], maps[0]
    return None
