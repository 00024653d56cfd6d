"""The `tf.Example` records of the Waymo Open Motion Dataset: flat arrays by name.

Array lengths come from the file, so releases with 20,000 and with 30,000 map samples both work.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.formats import conventions, tfrecord
from worldbatch.drive.formats.protobuf import (
    Field,
    MessageType,
    Schema,
    WireType,
    entries,
    repeated,
    text,
)
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.fields import (
    MAX_POINTS,
    MAX_ROADS,
    Flags,
    Integers,
    check_limit,
    check_logs,
)
from worldbatch.drive.scene.roads import Light, Road, RoadFields, split_roads
from worldbatch.util.errors import InputError

_MAX_FEATURES = 10_000
_PERIODS = ("past", "current", "future")
_FEATURE: Schema = {
    "bytes_list": Field(1, {"value": repeated(1, "bytes")}),
    "float_list": Field(2, {"value": repeated(1, "float")}),
    "int64_list": Field(3, {"value": repeated(1, "int64")}),
}
_ENTRY: Schema = {"key": Field(1, "bytes"), "value": Field(2, _FEATURE)}
_EXAMPLE = MessageType({"features": Field(1, {"feature": repeated(1, _ENTRY)})})


class _Features:
    """An example's arrays, each converted when it is asked for."""

    def __init__(self, payload: bytes) -> None:
        found = entries(_EXAMPLE.parse(payload).features, "feature", _MAX_FEATURES)
        self._values = {text("a feature's key", each.key): each.value for each in found}

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def text(self, key: str) -> str:
        values = self._values[key].bytes_list.value if key in self else ()
        return text(key, values[-1]) if values else ""

    def numbers(self, key: str, size: int | None = None) -> NDArray[Any]:
        if key not in self:
            raise InputError(f"{key} is missing")
        feature = self._values[key]
        is_whole = feature.HasField("int64_list")
        values = (feature.int64_list if is_whole else feature.float_list).value
        check_limit(f"values of {key}", len(values), 3 * MAX_POINTS)
        if size is not None and len(values) != size:
            raise InputError(f"{key} has {len(values)} values; expected {size}")
        return np.fromiter(values, np.int64 if is_whole else np.float64, len(values))

    def whole(self, key: str, size: int | None = None) -> Integers:
        """Return whole numbers, some of which Waymo writes as floats."""
        values = self.numbers(key, size)
        if values.dtype != np.int64 and not (values == values.astype(np.int64)).all():
            raise InputError(f"{key} must hold whole numbers")
        return values.astype(np.int64, copy=False)

    def flags(self, key: str, size: int) -> Flags:
        return self.numbers(key, size) > 0 if key in self else np.zeros(size, bool)


def recognises(keys: set[tuple[int, int]]) -> bool:
    return keys == {(1, WireType.DELIMITED)}


def read(payload: bytes, name: str) -> Scene:
    features = _Features(payload)
    if not any(key in features for key in ("state/id", "state/current/x", "roadgraph_samples/xyz")):
        raise tfrecord.foreign("a tf.Example without Waymo's motion features")
    ids = features.whole("state/id")
    slots = len(ids)
    spans = _count_steps(features, slots)
    check_logs(slots, sum(spans.values()))

    def log(field: str) -> NDArray[Any]:
        parts = [
            features.numbers(f"state/{period}/{field}", slots * steps).reshape(slots, steps)
            for period, steps in spans.items()
        ]
        return np.hstack(parts)

    def optional(field: str) -> NDArray[Any]:
        return log(field) if f"state/current/{field}" in features else np.zeros(valid.shape)

    valid = log("valid") > 0
    codes = features.whole("state/type", slots)
    real = valid.any(axis=1) | (codes > 0)  # the other slots are padding
    types = conventions.object_types(codes[real])
    length, width, height = (
        conventions.last_valid(optional(size), valid)[real]
        for size in ("length", "width", "height")
    )
    z = optional("z")
    is_sdc = features.flags("state/is_sdc", slots)[real]
    predicted = features.flags("state/tracks_to_predict", slots)[real]
    return Scene(
        name=features.text("scenario/id") or name,
        position=np.stack([log("x"), log("y")], axis=-1)[real],
        z=z[real] if z[valid].any() else None,
        heading=log("bbox_yaw")[real],
        velocity=np.stack([log("velocity_x"), log("velocity_y")], axis=-1)[real],
        valid=valid[real],
        type=types,
        id=ids[real],
        length=length,
        width=width,
        height=height,
        sdc=int(is_sdc.argmax()) if is_sdc.any() else -1,
        to_predict=predicted if "state/tracks_to_predict" in features else None,
        of_interest=features.flags("state/objects_of_interest", slots)[real],
        roads=_roads(features),
        lights=_lights(features, spans),
    )


def _count_steps(features: _Features, slots: int) -> dict[str, int]:
    """Return the steps of each period. The test split has no future, or an invalid one."""
    spans = {}
    for period in _PERIODS:
        key = f"state/{period}/valid"
        if period == "current" or key in features or f"state/{period}/x" in features:
            valid = features.numbers(key)
            if not slots or len(valid) % slots or (period == "current" and not len(valid)):
                raise InputError(f"{key} has {len(valid)} values for the {slots} of state/id")
            if period != "future" or (valid > 0).any():
                spans[period] = len(valid) // slots
    return spans


def _roads(features: _Features) -> list[Road]:
    """Return each run of samples that share an id and a type as one road."""
    if not any(f"roadgraph_samples/{field}" in features for field in ("xyz", "valid")):
        return []
    valid = features.numbers("roadgraph_samples/valid") > 0
    check_limit("roadgraph_samples", len(valid), MAX_POINTS)
    kept = np.flatnonzero(valid)
    xyz = features.numbers("roadgraph_samples/xyz", 3 * len(valid)).reshape(-1, 3)
    ids, codes = (features.whole(f"roadgraph_samples/{key}", len(valid)) for key in ("id", "type"))
    kept = kept[np.isin(codes[kept], list(conventions.MAP_ELEMENTS))]
    xyz = xyz.take(kept, axis=0)
    ids = ids[kept]
    codes = codes[kept]
    is_first = np.ones(len(ids), bool)
    is_first[1:] = (ids[1:] != ids[:-1]) | (codes[1:] != codes[:-1])
    starts = np.flatnonzero(is_first)
    check_limit("roads", len(starts), MAX_ROADS)
    elements = (conventions.MAP_ELEMENTS[code] for code in codes[starts].tolist())
    fields = [
        RoadFields(kind, id, subtype)
        for id, (kind, subtype) in zip(ids[starts].tolist(), elements, strict=True)
    ]
    counts = np.diff(starts, append=len(ids)).tolist()
    return split_roads(
        "roadgraph_samples/xyz of road {}".format, xyz[:, :2], xyz[:, 2], counts, fields
    )


def _lights(features: _Features, spans: dict[str, int]) -> list[Light] | None:
    """Return the lights. Their arrays are [steps, slots], and a slot's lane changes by step."""
    if "traffic_light_state/current/valid" not in features:
        return None
    sightings = []
    first = 0
    for period, steps in spans.items():
        prefix = f"traffic_light_state/{period}/"
        if prefix + "valid" in features and steps:
            valid = features.numbers(prefix + "valid")
            if len(valid) % steps:
                raise InputError(f"{prefix}valid has {len(valid)} values for {steps} steps")
            seen = np.flatnonzero(valid > 0)
            lane, state = (
                features.whole(prefix + key, len(valid))[seen] for key in ("id", "state")
            )
            point = np.stack([features.numbers(prefix + key, len(valid)) for key in "xy"], axis=-1)
            sightings.append((first + seen * steps // max(len(valid), 1), lane, state, point[seen]))
        first += steps
    try:
        return conventions.gather_lights(first, *map(np.concatenate, zip(*sightings, strict=True)))
    except InputError as error:
        raise InputError(f"traffic_light_state: {error}") from None
