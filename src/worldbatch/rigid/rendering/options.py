"""What users say of a camera, and the view that follows from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from msgspec import Meta

from worldbatch.rigid.io.source import Fields, MjModel, index_of, mujoco, name_of, word_for
from worldbatch.rigid.tables import GEOM_GROUPS, SHOWN
from worldbatch.rigid.types import Camera
from worldbatch.util import checks
from worldbatch.util.errors import InputError, unknown
from worldbatch.util.settings import Settings

MAX_SIDE = 16_384  # pixels

Coordinate: TypeAlias = Annotated[float, Meta(ge=-1e6, le=1e6)]
Triple: TypeAlias = tuple[Coordinate, Coordinate, Coordinate]
Cameras: TypeAlias = Mapping[str, Mapping[str, Any]]

_FOVY = 45.0
_NO_OFFSET = np.array([0.0, 0, 0, 1, 0, 0, 0])
_PARALLEL = 1e-6  # the sine of an angle


@dataclass(frozen=True, kw_only=True)
class CameraOptions(Settings):
    """A camera of the model, or one to add."""

    body: str | None = None
    """Add the camera to this body, which may be world. By default it is the model's own."""
    pos: Triple | None = None
    """Where an added camera is, in its body's frame. By default at the origin."""
    forward: Triple | None = None
    """The way it looks. By default along x."""
    up: Triple | None = None
    """The way that is up in its image. By default along z, or x if it looks along z."""
    fovy: Annotated[float, Meta(gt=0, lt=180)] | None = None
    """Vertical field of view in degrees. By default the model's camera's, or 45."""
    groups: tuple[Annotated[int, Meta(ge=0, lt=GEOM_GROUPS)], ...] | None = None
    """The geom groups that it sees. By default 0 to 2, and all of a robot with none of those."""

    def __post_init__(self) -> None:
        for name in "pos", "forward", "up":
            if self.body is None and getattr(self, name) is not None:
                raise InputError(f"{name} is for an added camera, so give its body too")
        self.offset()

    @classmethod
    def parse_all(cls, cameras: Cameras) -> dict[str, Self]:
        parsed = {}
        for name, options in cameras.items():
            try:
                parsed[name] = cls.parse(options)
            except InputError as error:
                raise InputError(f"cameras[{name!r}]: {error}") from None
        return parsed

    def offset(self) -> Any:
        """Return the camera's position and quaternion in its body's frame."""
        if self.body is None:
            return _NO_OFFSET
        forward = np.array(self.forward or (1, 0, 0), float)
        up = np.array(self.up or ((0, 0, 1) if forward[:2].any() else (1, 0, 0)), float)
        right = np.cross(forward, up)
        if np.linalg.norm(right) <= _PARALLEL * np.linalg.norm(forward) * np.linalg.norm(up):
            raise InputError(
                f"forward is zero or along up, which is {up.tolist()}; give another up"
            )
        axes = np.column_stack([right, np.cross(right, forward), -forward])
        quat = np.zeros(4)
        mujoco.mju_mat2Quat(quat, (axes / np.linalg.norm(axes, axis=0)).ravel())
        return np.concatenate([self.pos or np.zeros(3), quat])


def view_of(
    mj: MjModel, cameras: Mapping[str, CameraOptions], name: str | int, width: int, height: int
) -> Fields:
    """Return the entries of `Views` for one of the model's cameras, or for an added one."""
    own = [name_of(mj, "camera", index) for index in range(mj.ncam)]
    if not isinstance(name, str):
        name = own[index_of(mj, "camera", name, mj.ncam)]
    options = cameras.get(name, CameraOptions())
    if options.body is None and name not in own:
        known = [*own, *(each for each in cameras if cameras[each].body is not None)]
        if known:
            raise unknown("camera", name, known, most=3)
        raise InputError(f"the model has no camera {name!r:.80}; add one with a body in cameras")
    camera = own.index(name) if options.body is None else -1
    size = [
        checks.check_whole(*each, 1, MAX_SIDE) for each in (("width", width), ("height", height))
    ]
    return {
        "view_camera": camera,
        "view_body": 0 if options.body is None else index_of(mj, "body", options.body, mj.nbody),
        "view_offset": options.offset(),
        "view_lens": np.array(_lens(mj, camera, options.fovy, np.array(size))),
        "view_groups": SHOWN
        if options.groups is None
        else group_bits(options.groups) << GEOM_GROUPS,
    }


def group_bits(groups: Iterable[int]) -> int:
    return sum(1 << int(group) for group in set(groups))


def _lens(mj: MjModel, camera: int, fovy: float | None, pixels: Any) -> Camera:
    """Return the intrinsics of the frustum that MuJoCo's own renderer has at this size.

    MuJoCo's sensors take a principal point, and the width of an orthographic view, otherwise. So
    theirs come from `io.sensors`.
    """
    centre = pixels / 2
    if camera >= 0 and fovy is None:
        if word_for(mujoco.mjtProjection, mj.cam_projection[camera]) == "orthographic":
            return Camera._make([*pixels, centre[1], centre[1], *centre, mj.cam_fovy[camera] / 2])
        if mj.cam_sensorsize[camera].all():
            focal, off = mj.cam_intrinsic[camera].reshape(2, 2) / mj.cam_sensorsize[camera] * pixels
            return Camera._make([*pixels, *focal, *(centre - off), 0])
        fovy = mj.cam_fovy[camera]
    focal = centre[1] / np.tan(np.radians(fovy or _FOVY) / 2)
    return Camera._make([*pixels, focal, focal, *centre, 0])
