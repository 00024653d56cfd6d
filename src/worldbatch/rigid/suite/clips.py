"""Reads a motion clip, fits it to a model's joints, and resamples it."""

import io
import os
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.source import MjModel, mujoco, name_of, reading
from worldbatch.rigid.suite.clip_checks import check_plausible
from worldbatch.rigid.types import SCALAR_JOINTS
from worldbatch.util.checks import check_magnitude, real_array
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded

_ROOT = 7  # numbers of a free joint
_CSV_FPS = 30.0  # that of Unitree's LAFAN1 clips
_XYZW_TO_WXYZ = [6, 3, 4, 5]
_MOST_FRAMES = 10**6
_UNIT = 0.05  # by which a quaternion's length may miss 1


class Clip(NamedTuple):
    qpos: Numbers  # [frames, 7 + joints]: a free joint, and then hinges and slides
    fps: float | None
    joint_names: list[str] | None = None
    times: Numbers | None = None  # of the frames, which need not be even
    body_positions: Numbers | None = None  # [frames, bodies, 3], in the file's own order

    def as_file(self) -> bytes:
        """Return an .npy file of one record. An .npz would hold the date, and so change."""
        content = io.BytesIO()
        np.save(content, np.array((self.qpos, self.fps), _stored(self.qpos.shape)))
        return content.getvalue()


def _stored(shape: tuple[int, ...]) -> np.dtype[Any]:
    return np.dtype([("qpos", "<f8", shape), ("fps", "<f8")])


def load(source: Any, fps: float | None, mj: MjModel, rate: float) -> Clip:
    """Return a clip as the model's `qpos`, at `rate` frames a second.

    Args:
        source: An array of `qpos`, or the path of an .npy, an .npz or a Unitree CSV file.
        fps: Of a clip that does not state its own.
    """
    if source is None:
        raise InputError("set motion to a clip: an array of qpos, or an .npz, .npy or .csv file")
    where = f"motion {source}" if isinstance(source, str | os.PathLike) else "motion"
    with reading(where):
        clip = _read(source, fps)
        if fps and clip.fps and abs(fps - clip.fps) > 1e-6 * fps and not _is_stored(source):
            raise InputError(f"it has {clip.fps:g} frames a second, and motion_fps is {fps:g}")
        qpos = _fitted(clip, mj)
        check_plausible(mj, qpos, clip.body_positions)
        even = np.arange(len(qpos)) / (clip.fps or fps or rate)
        return Clip(_resampled(mj, qpos, even if clip.times is None else clip.times, rate), rate)


def _is_stored(source: Any) -> bool:
    return isinstance(source, bytes) or str(source).endswith(".npy")


def _read(source: Any, fps: float | None) -> Clip:
    if isinstance(source, bytes):
        return _from_arrays(np.load(io.BytesIO(source)))
    if not isinstance(source, str | os.PathLike):
        return Clip(real_array("qpos", source), None)
    path = expanded(source)
    if path.suffix.lower() == ".csv":
        return _from_csv(path, fps)
    if path.suffix.lower() not in (".npy", ".npz"):
        raise InputError("expected an .npz, an .npy or a .csv file")
    return _from_arrays(np.load(io.BytesIO(path.read_bytes())))


def _from_csv(path: Path, fps: float | None) -> Clip:
    """Each line has the root's position, its quaternion with w last, and the joints."""
    text = re.sub(r"[;\t]", ",", path.read_text("utf-8-sig"))
    lines = [line.rstrip(", ") for line in text.splitlines()]
    with warnings.catch_warnings(action="ignore"):  # of an empty file, which is refused later
        qpos = np.loadtxt(lines, delimiter=",", comments=None, quotechar='"', ndmin=2)
    if qpos.shape[1] >= _ROOT:
        qpos[:, 3:_ROOT] = qpos[:, _XYZW_TO_WXYZ]
    return Clip(qpos, fps or _CSV_FPS)


def _from_arrays(arrays: Any) -> Clip:
    keys = (arrays.dtype.names or ()) if isinstance(arrays, np.ndarray) else arrays.files
    if isinstance(arrays, np.ndarray) and not keys:
        return Clip(real_array("qpos", arrays), None)
    fps = float(np.ravel(arrays["fps"])[0]) if "fps" in keys else None
    times = None
    if fps is None and "times" in keys:
        times = real_array("times", arrays["times"]).ravel()
        fps = float((len(times) - 1) / np.ptp(times))
    if fps is not None and not 0 < fps < np.inf:
        raise InputError(f"it has {fps:g} frames a second")
    names = [str(name) for name in arrays["joint_names"]] if "joint_names" in keys else None
    if "qpos" in keys:
        return Clip(arrays["qpos"], fps, names, times)
    if not {"joint_pos", "body_pos_w", "body_quat_w"} <= set(keys):
        raise InputError(f"expected qpos, or joint_pos, body_pos_w and body_quat_w, not {keys}")
    joints = arrays["joint_pos"]
    if names is not None and joints.shape[-1] == _ROOT + len(names):  # as Holosoma saves them
        return Clip(joints, fps, names, times)
    root = arrays["body_pos_w"][:, 0], arrays["body_quat_w"][:, 0]
    bodies = arrays["body_pos_w"] if names is None else None
    return Clip(np.hstack([*root, joints]), fps, names, times, bodies)


def _fitted(clip: Clip, mj: MjModel) -> Numbers:
    """Return the frames with the joints in the model's order, or say which joints differ."""
    qpos = np.array(clip.qpos, float)
    if qpos.ndim != 2 or len(qpos) < 2 or qpos.shape[1] < _ROOT:
        raise InputError(
            f"expected 2 or more frames of {mj.nq} numbers, not the shape {qpos.shape}"
        )
    check_magnitude("qpos", qpos)
    own = [name_of(mj, "joint", joint) for joint in range(1, mj.njnt)]
    if (names := clip.joint_names) is not None:
        missing = [name for name in own if name not in names]
        extra = [name for name in names if name not in own]
        if missing or extra or qpos.shape[1] != _ROOT + len(own):
            raise InputError(
                f"it lacks the model's joints {missing}, has the joints {extra} beside them, and "
                f"{qpos.shape[1]} numbers in a frame where the model has {mj.nq}"
            )
        if not np.isin(mj.jnt_type[1:], SCALAR_JOINTS).all():
            raise InputError("joint_names fit only a model of hinges and slides")
        qpos[:, _ROOT:] = qpos[:, [_ROOT + names.index(name) for name in own]]
    elif qpos.shape[1] != mj.nq:
        raise InputError(
            f"a frame has {qpos.shape[1] - _ROOT} numbers after the root's, and names no joints. "
            f"The model has {mj.nq - _ROOT}, for {', '.join(own)}"
        )
    lengths = np.linalg.norm(qpos[:, 3:_ROOT], axis=1)
    if (wrong := np.abs(lengths - 1) > _UNIT).any():
        raise InputError(f"the root's quaternion in frame {wrong.argmax()} is not of length 1")
    return qpos


def _resampled(mj: MjModel, qpos: Numbers, times: Numbers, rate: float) -> Numbers:
    """Interpolate linearly, and rotations along their shortest arc."""
    if len(times) != len(qpos) or not (np.diff(times) > 0).all():
        raise InputError(f"expected times that rise, one for each of the {len(qpos)} frames")
    count = int(np.ptp(times) * rate + 1e-6) + 1
    if not 2 <= count <= _MOST_FRAMES:
        raise InputError(f"it lasts {count - 1:,} steps; expected 1 to {_MOST_FRAMES:,}")
    wanted = times[0] + np.arange(count) / rate
    if np.array_equal(wanted, times):
        return qpos
    places = np.interp(wanted, times, np.arange(len(qpos)))
    before = np.minimum(places.astype(int), len(qpos) - 2)
    frames = qpos[before]
    change = np.zeros(mj.nv)
    for frame, index, share in zip(frames, before, places - before, strict=True):
        mujoco.mj_differentiatePos(mj, change, 1, frame, qpos[index + 1])
        mujoco.mj_integratePos(mj, frame, change, share)
    return np.asarray(frames)


def velocities(mj: MjModel, clip: Clip, rate: float) -> Numbers:
    """Return `qvel` in each frame, by central differences."""
    qvel = np.zeros((len(clip.qpos), mj.nv))
    for frame, row in enumerate(qvel):
        first = max(frame - 1, 0)
        last = min(frame + 1, len(qvel) - 1)
        mujoco.mj_differentiatePos(
            mj, row, (last - first) / rate, clip.qpos[first], clip.qpos[last]
        )
    return qvel
