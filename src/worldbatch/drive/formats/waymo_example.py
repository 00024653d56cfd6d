"""The `tf.Example` records of the Waymo Open Motion Dataset: flat arrays by name."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.fields import Flags, Integers
from worldbatch.drive.formats import conventions, tfrecord
from worldbatch.drive.formats.wire import DELIMITED, Messages, Schema
from worldbatch.drive.limits import MAX_POINTS, MAX_ROADS, check_limit, check_logs
from worldbatch.drive.roads import Light, Road, RoadFields, split_roads
from worldbatch.drive.scene import Scene
from worldbatch.util.errors import InputError

_MAX_FEATURES = 10_000
_PERIODS = ("past", "current", "future")
_FEATURE: Schema = {
    "bytes_list": (1, {"value": (1, "bytes")}),
    "float_list": (2, {"value": (1, "float")}),
    "int64_list": (3, {"value": (1, "int")}),
}
_EXAMPLE: Schema = {
    "features": (1, {"feature": (1, {"key": (1, "bytes"), "value": (2, _FEATURE)})})
}


class _Features:
    """An example's arrays, each decoded when it is asked for."""

    def __init__(self, payload: bytes) -> None:
        entries = Messages.of(payload, _EXAMPLE).one("features").each("feature", _MAX_FEATURES)
        self._places = {key: index for index, key in enumerate(entries.texts("key"))}
        self._values = entries.one("value")
        self._floats, self._integers = map(self._values.one, ("float_list", "int64_list"))
        self._is_whole = self._integers.present

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def text(self, key: str) -> str:
        if key not in self:
            return ""
        return self._values.pick(self._places[key], key).one("bytes_list").texts("value")[0]

    def numbers(self, key: str, size: int | None = None) -> NDArray[Any]:
        if key not in self:
            raise InputError(f"{key} is missing")
        place = self._places[key]
        lists = self._integers if self._is_whole[place] else self._floats
        try:
            values, _ = lists.pick(place, "").repeated("value", size or 3 * MAX_POINTS)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        if size is not None and len(values) != size:
            raise InputError(f"{key} has {len(values)} values; expected {size}")
        return values

    def whole(self, key: str, size: int | None = None) -> Integers:
        """Return whole numbers, some of which Waymo writes as floats."""
        values = self.numbers(key, size)
        if values.dtype != np.int64 and not (values == values.astype(np.int64)).all():
            raise InputError(f"{key} must hold whole numbers")
        return values.astype(np.int64, copy=False)

    def flags(self, key: str, size: int) -> Flags:
        return self.numbers(key, size) > 0 if key in self else np.zeros(size, bool)


def recognises(keys: set[tuple[int, int]]) -> bool:
    return keys == {(1, DELIMITED)}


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
    box = (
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
        **conventions.sizes(*box),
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
