"""What a scene may hold beyond its logs and lines, and which formats have it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from worldbatch.drive.scene import Scene
from worldbatch.util.errors import InputError, unknown


class _Feature(NamedTuple):
    described: str
    formats: str
    is_in: Callable[[Scene], bool]


_WAYMO = "Waymo's Scenario and tf.Example records"
_FEATURES = {
    "lane_links": _Feature(
        "links between lanes",
        "Waymo's Scenario records, Argoverse 2, OpenDRIVE and PufferDrive's v3 .bin",
        lambda scene: any(road.successors is not None for road in scene.roads),
    ),
    "speed_limits": _Feature(
        "speed limits",
        "Waymo's Scenario records, OpenDRIVE and PufferDrive's v3 .bin",
        lambda scene: any(road.speed_limit is not None for road in scene.roads),
    ),
    "lights": _Feature(
        "traffic lights",
        f"{_WAYMO}, GPUDrive's JSON, OpenDRIVE and PufferDrive's v3 .bin",
        lambda scene: scene.lights is not None,
    ),
    "heights": _Feature(
        "heights",
        f"{_WAYMO}, Argoverse 2, OpenDRIVE, "
        "GPUDrive's current JSON and PufferDrive's .bin made from it",
        lambda scene: scene.z is not None,
    ),
    "tracks_to_predict": _Feature(
        "tracks to predict",
        f"{_WAYMO}, Argoverse 2, GPUDrive's current JSON and PufferDrive's .bin from v2 on",
        lambda scene: scene.to_predict is not None,
    ),
    "sdc": _Feature(
        "self-driving car",
        f"{_WAYMO}, Argoverse 2, GPUDrive's current JSON and PufferDrive's .bin from v2 on",
        lambda scene: scene.sdc >= 0,
    ),
}
FEATURES = tuple(_FEATURES)


def features_of(scene: Scene) -> frozenset[str]:
    """Return those of `FEATURES` that the scene records, even if only to say that it has none."""
    return frozenset(name for name, feature in _FEATURES.items() if feature.is_in(scene))


def lacking(feature: str, scene_name: str) -> InputError:
    """Return the error for a scene that does not record one of `FEATURES`."""
    described, formats, _ = _FEATURES[feature]
    return InputError(
        f"scene {scene_name!r} records no {described} ({feature}); formats that do: {formats}"
    )


def checked_features(names: str | Iterable[str]) -> tuple[str, ...]:
    """Return one name or several as a tuple, if all are among `FEATURES`."""
    is_many = isinstance(names, Iterable) and not isinstance(names, str)
    given = tuple(names) if is_many else (names,)
    for name in given:
        if name not in FEATURES:
            raise unknown("feature to require", name, FEATURES)
    return tuple(map(str, given))
