"""The sensors, what they read, and the cameras' intrinsics."""

from collections.abc import Iterable

import numpy as np

from worldbatch.rigid.io.arrays import Numbers, joined, starts
from worldbatch.rigid.io.source import Fields, MjModel, is_disabled, mujoco, name_of, word_for
from worldbatch.rigid.math import HUGE, LEAST
from worldbatch.rigid.sensors.forces import LIMIT_SENSORS
from worldbatch.rigid.sensors.geometry import DISTANCE_SENSORS
from worldbatch.rigid.types import PRIMITIVE_GEOMS, Camera, ConstraintType, GeomType, SensorType

# By MuJoCo's name. All but those of joints and tendons have the name of their member.
_KINDS = {kind.name.lower(): kind for kind in SensorType} | {
    thing + reading: kind
    for thing in ("joint", "tendon")
    for reading, kind in {
        "pos": SensorType.TRN_LENGTH,
        "vel": SensorType.TRN_VELOCITY,
        "limitpos": SensorType.LIMIT_POS,
        "limitvel": SensorType.LIMIT_VEL,
        "limitfrc": SensorType.LIMIT_FRC,
    }.items()
}
_OF_VOLUMES = (SensorType.TOUCH, SensorType.CONTACT, *DISTANCE_SENSORS)
_LIMITS_OF = {
    "joint": (ConstraintType.JOINT_LIMIT, ConstraintType.BALL_LIMIT),
    "tendon": (ConstraintType.TENDON_LIMIT,),
}


def sensor_type(mj: MjModel, sensor: int) -> str:
    return word_for(mujoco.mjtSensor, mj.sensor_type[sensor])


def _kind(mj: MjModel, sensor: int) -> SensorType:
    kind = _KINDS.get(sensor_type(mj, sensor), SensorType.UNSUPPORTED)
    return SensorType.UNSUPPORTED if _is_unusual(mj, sensor, kind) else kind


def _is_unusual(mj: MjModel, sensor: int, kind: SensorType) -> bool:
    """Return whether a sensor of a known kind has something that the engine lacks."""
    targets = _targets(mj, sensor)
    if mj.sensor_delay[sensor] or mj.sensor_interval[sensor, 0]:
        return True
    if any(word == "camera" and mj.cam_mode[index] for word, index in targets):
        return True
    if kind == SensorType.CAMPROJECTION:
        return bool(mj.cam_projection[targets[1][1]])
    if kind == SensorType.INSIDESITE:
        (word, index), (_, site) = targets
        is_hollow = word == "body" and mj.body_mass[index] < LEAST <= mj.body_subtreemass[index]
        is_enclosure = mj.sensor_intprm[sensor, 0]
        return bool(
            (is_hollow and index) or is_enclosure or mj.site_type[site] not in PRIMITIVE_GEOMS
        )
    if kind in DISTANCE_SENSORS and any(_lacks_hull(mj, *target) for target in targets):
        return True
    sites = [index for word, index in targets if word == "site"]
    return kind in _OF_VOLUMES and not np.isin(mj.site_type[sites], PRIMITIVE_GEOMS).all()


def _lacks_hull(mj: MjModel, word: str, index: int) -> bool:
    geoms = {"geom": [index], "body": mj.geom_bodyid == index}.get(word, [])
    kinds = mj.geom_type[geoms]
    meshes = mj.geom_dataid[geoms][kinds == GeomType.MESH]
    return bool((kinds == GeomType.HFIELD).any() or (mj.mesh_graphadr[meshes] < 0).any())


def unread_sensors(mj: MjModel, indices: Iterable[int]) -> list[str]:
    """Name those of these sensors that the engine does not compute."""
    unread = (index for index in indices if _kind(mj, index) == SensorType.UNSUPPORTED)
    return [f"{name_of(mj, 'sensor', index)} ({sensor_type(mj, index)})" for index in unread]


def _targets(mj: MjModel, sensor: int) -> list[tuple[str, int]]:
    """Return the kind and index of what a sensor reads, and of its reference."""
    both = (mj.sensor_objtype, mj.sensor_objid), (mj.sensor_reftype, mj.sensor_refid)
    return [(word_for(mujoco.mjtObj, kinds[sensor]), indices[sensor]) for kinds, indices in both]


def _body(mj: MjModel, word: str, index: int) -> int:
    """Return the body that carries a frame."""
    if word in ("geom", "site", "camera") and index >= 0:
        return int(getattr(mj, word)(index).bodyid[0])
    return max(index, 0) if word in ("body", "xbody") else 0


def _object(mj: MjModel, sensor: int, kind: int, constraints: Fields) -> int:
    word, index = _targets(mj, sensor)[0]
    if kind in LIMIT_SENSORS:
        is_own = np.isin(constraints["efc_type"], _LIMITS_OF[word]) & (
            constraints["efc_id"] == index
        )
        return int(is_own.argmax()) if is_own.any() else -1
    if word == "joint":
        return int((mj.jnt_qposadr if kind == SensorType.BALLQUAT else mj.jnt_dofadr)[index])
    return int(mj.nv + index if word == "tendon" else index)


def sensor_fields(mj: MjModel, constraints: Fields) -> Fields:
    sensors = range(mj.nsensor)
    kinds = np.array([_kind(mj, sensor) for sensor in sensors], int)
    indices = np.column_stack([mj.sensor_objid, mj.sensor_refid])
    return {
        "sensor_type": kinds,
        "sensor_start": starts(mj.sensor_dim),
        "sensor_object": np.array(
            [_object(mj, each, kinds[each], constraints) for each in sensors]
        ),
        "sensor_objtype": np.column_stack([mj.sensor_objtype, mj.sensor_reftype]) * (indices >= 0),
        "sensor_objid": indices,
        "sensor_body": joined([[_body(mj, *each) for each in _targets(mj, s)] for s in sensors], 2),
        "sensor_intprm": mj.sensor_intprm[:, :2],
        "sensor_cutoff": mj.sensor_cutoff,
        "sensor_range": _ranges(mj, kinds),
        "camera": joined([_camera(mj, camera) for camera in range(mj.ncam)], len(Camera._fields)),
    }


def _ranges(mj: MjModel, kinds: Numbers) -> Numbers:
    is_real = mj.sensor_datatype == int(mujoco.mjtDataType.mjDATATYPE_REAL)
    is_positive = mj.sensor_datatype == int(mujoco.mjtDataType.mjDATATYPE_POSITIVE)
    is_cut = (mj.sensor_cutoff > 0) & (is_real | is_positive)
    is_cut &= ~np.isin(kinds, (SensorType.CONTACT, SensorType.GEOMFROMTO))
    highest = np.where(is_cut, mj.sensor_cutoff, HUGE)
    if is_disabled(mj, "actuation"):
        highest[kinds == SensorType.ACTUATORVEL] = 0
    return np.column_stack([np.where(is_real, -highest, -HUGE), highest])


def _camera(mj: MjModel, camera: int) -> Camera:
    pixels = mj.cam_resolution[camera]
    if word_for(mujoco.mjtProjection, mj.cam_projection[camera]) == "orthographic":
        return Camera._make([*pixels, *pixels / 2, *pixels / 2, mj.cam_fovy[camera] / 2])
    focal = np.full(2, pixels[1] / 2 / np.tan(np.radians(mj.cam_fovy[camera]) / 2))
    centre = pixels / 2
    if mj.cam_sensorsize[camera].all():
        focal, centre = mj.cam_intrinsic[camera].reshape(2, 2) / mj.cam_sensorsize[camera] * pixels
    return Camera._make([*pixels, *focal, *centre, 0])
