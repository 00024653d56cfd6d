"""The sensors, and the frames that they read."""

from collections.abc import Iterable

import numpy as np

from worldbatch.rigid.io.arrays import Numbers, joined, poses, starts
from worldbatch.rigid.io.geoms import half_sizes
from worldbatch.rigid.io.source import Fields, MjModel, is_disabled, mujoco, name_of, word_for
from worldbatch.rigid.math import HUGE
from worldbatch.rigid.types import PRIMITIVE_GEOMS, SensorType

# By MuJoCo's name. All but those of transmissions have the name of their member.
_KINDS = {
    **{kind.name.lower(): kind for kind in SensorType},
    **dict.fromkeys(("jointpos", "tendonpos", "actuatorpos"), SensorType.TRN_LENGTH),
    **dict.fromkeys(("jointvel", "tendonvel", "actuatorvel"), SensorType.TRN_VELOCITY),
}
_UNMOVED = np.array([0, 0, 0, 1, 0, 0, 0])


def sensor_type(mj: MjModel, sensor: int) -> str:
    return word_for(mujoco.mjtSensor, mj.sensor_type[sensor])


def _kind(mj: MjModel, sensor: int) -> SensorType:
    kind = _KINDS.get(sensor_type(mj, sensor), SensorType.UNSUPPORTED)
    (own, index), reference = _targets(mj, sensor)
    is_delayed = mj.sensor_delay[sensor] or mj.sensor_interval[sensor, 0]
    tracks = any(word == "camera" and mj.cam_mode[each] for word, each in ((own, index), reference))
    is_unusual_ray = kind == SensorType.RANGEFINDER and (
        own != "site" or mj.sensor_intprm[sensor, 0] != 1
    )
    is_unusual_site = kind == SensorType.TOUCH and mj.site_type[index] not in PRIMITIVE_GEOMS
    return (
        SensorType.UNSUPPORTED
        if is_delayed or tracks or is_unusual_ray or is_unusual_site
        else kind
    )


def has_sensors(mj: MjModel) -> bool:
    return bool(mj.nsensor) and not is_disabled(mj, "sensor")


def unread_sensors(mj: MjModel, indices: Iterable[int]) -> list[str]:
    """Name those of these sensors that the engine does not compute."""
    unread = (index for index in indices if _kind(mj, index) == SensorType.UNSUPPORTED)
    return [f"{name_of(mj, 'sensor', index)} ({sensor_type(mj, index)})" for index in unread]


def _targets(mj: MjModel, sensor: int) -> list[tuple[str, int]]:
    """Return the kind and index of what a sensor reads, and of its reference."""
    both = (mj.sensor_objtype, mj.sensor_objid), (mj.sensor_reftype, mj.sensor_refid)
    return [(word_for(mujoco.mjtObj, kinds[sensor]), indices[sensor]) for kinds, indices in both]


def _frame(mj: MjModel, word: str, index: int) -> tuple[int, Numbers]:
    """Return a body, and a pose in its frame."""
    if index < 0 or word not in ("body", "xbody", "geom", "site", "camera"):
        return 0, _UNMOVED
    if word == "xbody":
        return index, _UNMOVED
    if word == "body":
        return index, poses(mj.body_ipos[index], mj.body_iquat[index])
    thing = getattr(mj, word)(index)
    return thing.bodyid[0], poses(thing.pos, thing.quat)


def _object(mj: MjModel, sensor: int, kind: int) -> int:
    word, index = _targets(mj, sensor)[0]
    if word == "joint":
        return int((mj.jnt_qposadr if kind == SensorType.BALLQUAT else mj.jnt_dofadr)[index])
    if word == "site":
        return int(mj.site_type[index])
    first = {"tendon": mj.nv, "actuator": mj.nv + mj.ntendon}.get(word, 0)
    return int(index if kind == SensorType.ACTUATORFRC else first + index)


def sensor_fields(mj: MjModel) -> Fields:
    kinds = np.array([_kind(mj, sensor) for sensor in range(mj.nsensor)], int)
    sizes = np.zeros((mj.nsensor, 3))
    frames = [
        _frame(mj, *target) for sensor in range(mj.nsensor) for target in _targets(mj, sensor)
    ]
    touching = kinds == SensorType.TOUCH
    sizes[touching] = half_sizes(mj.site_type, mj.site_size)[mj.sensor_objid[touching]]
    is_real = mj.sensor_datatype == int(mujoco.mjtDataType.mjDATATYPE_REAL)
    is_positive = mj.sensor_datatype == int(mujoco.mjtDataType.mjDATATYPE_POSITIVE)
    is_cut = (mj.sensor_cutoff > 0) & (is_real | is_positive)
    highest = np.where(is_cut, mj.sensor_cutoff, HUGE)
    if is_disabled(mj, "actuation"):
        highest[mj.sensor_type == int(mujoco.mjtSensor.mjSENS_ACTUATORVEL)] = 0
    return {
        "sensor_type": kinds,
        "sensor_start": starts(mj.sensor_dim),
        "sensor_object": np.array([_object(mj, sensor, kind) for sensor, kind in enumerate(kinds)]),
        "sensor_body": np.reshape([body for body, _ in frames], (-1, 2)),
        "sensor_pose": joined([pose for _, pose in frames], 7).reshape(-1, 2, 7),
        "sensor_size": sizes,
        "sensor_range": np.column_stack([np.where(is_real, -highest, -HUGE), highest]),
    }
