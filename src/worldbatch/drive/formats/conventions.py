"""What the formats that descend from Waymo's share: its codes, and repairs to older files."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.scene import TIME_STEP, ObjectType
from worldbatch.drive.scene.fields import (
    MAX_ROADS,
    MAX_STATES,
    Flags,
    Floats,
    Integers,
    check_limit,
)
from worldbatch.drive.scene.roads import Light, LightState, Road, RoadType, split_lights
from worldbatch.util.errors import InputError

# The type and subtype for each code of `roadgraph_samples/type`, and of `map_element_id`.
MAP_ELEMENTS = {
    **{subtype: (RoadType.LANE, subtype) for subtype in range(4)},
    **{5 + subtype: (RoadType.LINE, subtype) for subtype in range(9)},
    **{14 + subtype: (RoadType.EDGE, subtype) for subtype in range(3)},
    17: (RoadType.STOP_SIGN, 0),
    18: (RoadType.CROSSWALK, 0),
    19: (RoadType.SPEED_BUMP, 0),
    20: (RoadType.DRIVEWAY, 0),
}

_MAX_UNWRAPPED_RADIANS = 6 * np.pi  # Waymo's headings run past two turns
_MAX_CLEARANCE = 2.5  # metres between a box and the ground, for both to be in one frame
_MAX_SLOPE = 0.15


def object_types(codes: NDArray[Any]) -> Integers:
    """Return values of `ObjectType`. An unset or unknown code is `OTHER`."""
    known = (codes >= ObjectType.VEHICLE) & (codes <= ObjectType.CYCLIST)
    return np.where(known, codes, ObjectType.OTHER).astype(np.int64)


def last_valid(values: NDArray[Any], valid: Flags) -> NDArray[Any]:
    """Return each object's last valid entry of [objects, steps]. Waymo's sizes vary by step."""
    objects, steps = valid.shape
    last: NDArray[Any] = values[np.arange(objects), steps - 1 - valid[:, ::-1].argmax(axis=1)]
    return last


def chosen(field: str, indices: Sequence[int], objects: int) -> Flags:
    """Return a flag for each object from a list of indices."""
    for index in indices:
        if not 0 <= index < objects:
            raise InputError(f"{field} holds the index {index}, but there are {objects} objects")
    mask = np.zeros(objects, bool)
    mask[list(indices)] = True
    return mask


def check_time_step(field: str, seconds: float) -> None:
    if not abs(seconds - TIME_STEP) < 0.2 * TIME_STEP:
        raise InputError(f"{field} gives steps of {seconds:g} s; they must be {TIME_STEP} s")


def gather_lights(
    steps: int, step: Integers, lane: Integers, state: Integers, point: Floats
) -> list[Light]:
    """Return a light for each lane, from sightings in any order. It is unknown in between."""
    lanes, first, light = np.unique(lane, return_index=True, return_inverse=True)
    check_lights(len(lanes), steps)
    states = np.zeros((len(lanes), steps), np.uint8)
    kept = (step < steps) & (state > 0) & (state <= max(LightState))
    states[light[kept], step[kept]] = state[kept]
    return split_lights(point[first], states, lanes.tolist())


def check_lights(lights: int, steps: int) -> None:
    check_limit("lights", lights, MAX_ROADS)
    check_limit("lights times steps", lights * steps, MAX_STATES)


def in_radians(heading: Floats, velocity: Floats, valid: Flags) -> Floats:
    """Return the headings of a file without metadata, whichever their unit.

    GPUDrive wrote most of those in degrees, but a few in radians, as people who write their own
    files do. So where every heading could be either, the direction of travel decides.
    """
    angles = heading[valid]
    along_x, along_y = velocity[valid].T
    if (np.abs(angles) <= _MAX_UNWRAPPED_RADIANS).all():
        speed = np.hypot(along_x, along_y)
        direction = np.arctan2(along_y, along_x)
        if not speed @ np.cos(np.radians(angles) - direction) > speed @ np.cos(angles - direction):
            return heading
    return np.radians(heading)


def heights(centres: Floats, valid: Flags, ground: Floats) -> tuple[Floats | None, Floats | None]:
    """Return the z of objects [objects, steps, 3] and of roads [points, 3], where it is real.

    Converters write zeros for what they lack, and some put objects at a fixed z over hills.
    """
    seen = centres[valid]
    objects_have = bool(seen[:, 2].any()) and not np.isnan(seen[:, 2]).any()
    roads_have = not np.isnan(ground[:, 2]).any()
    if objects_have and roads_have and _stand_on(seen, ground):
        return centres[..., 2], ground[:, 2]
    return None, ground[:, 2] if roads_have and ground[:, 2].any() else None


def _stand_on(centres: Floats, ground: Floats) -> bool:
    """Tell whether most of a sample of centres are just above one of the nearest roads."""
    if not len(ground):
        return True
    centres = centres[:: len(centres) // 16 + 1]
    ground = ground[:: len(ground) // 2000 + 1]
    along_x, along_y, above = (centres[:, None, axis] - ground[:, axis] for axis in range(3))
    distance = np.sqrt(along_x**2 + along_y**2)
    near = distance <= distance.min(axis=1, keepdims=True) + 10  # on a bridge or under it
    # A box's centre is about a metre up.
    level = np.abs(above - 1) <= _MAX_CLEARANCE + _MAX_SLOPE * distance
    # What is not finite is left for `Scene` to report.
    return bool(((near & level).any(axis=1) | ~np.isfinite(above).all(axis=1)).mean() >= 0.5)


def lane_starts(roads: Sequence[Road]) -> dict[int, Floats]:
    """Return the first point of each lane by its id. That is where Waymo's lights stop traffic."""
    return {road.id: road.points[0] for road in roads if road.type == RoadType.LANE}
