"""Reads a model with MuJoCo's compiler, and asks it for names and flags."""

import contextlib
import io
import os
import pickle
import re
import sys
import zipfile
from collections.abc import Iterator
from importlib import metadata
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

from worldbatch.util.errors import InputError, MissingExtraError, require, unknown
from worldbatch.util.files import expanded


def _import_mujoco() -> Any:
    """MuJoCo 3's package `mujoco` installs into the same folder as `mujoco-core` does."""
    with contextlib.suppress(metadata.PackageNotFoundError):
        if (older := metadata.version("mujoco")).startswith(("2.", "3.")):
            pip = f'"{Path(sys.executable)}" -m pip'
            raise MissingExtraError(
                f"mujoco {older} is installed, and shares its files with the mujoco-core 4.2 that "
                f"worldbatch needs; use another environment, or run: {pip} uninstall --yes mujoco "
                f'mujoco-core && {pip} install "worldbatch[rigid]"'
            )
    return require("mujoco", "rigid")


mujoco: Any = _import_mujoco()

MjModel: TypeAlias = Any
MjSpec: TypeAlias = Any
Source: TypeAlias = str | os.PathLike[str] | MjModel | MjSpec
Fields: TypeAlias = dict[str, Any]  # arrays and numbers, by the name of their field in a table

_MAX_BYTES = 2**30  # of a file, and of what an archive unpacks to
_LENGTHRANGE = (
    "; MuJoCo's compiler found no length range for that muscle, so give it "
    'lengthrange="shortest longest", in metres'
)
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
# Left MuJoCo in 3.0. The models that MyoConverter makes of OpenSim's have it.
_COLLISION_OPTION = re.compile(
    rb"""(<option\s[^<>]*?)\bcollision\s*=\s*["'](all|predefined|dynamic)["']"""
)


def read_model(source: Source) -> MjModel:
    """Return a model of the caller's own, from a file, an `MjSpec` or an `MjModel`."""
    if isinstance(source, mujoco.MjModel):
        with reading("model"):  # MuJoCo checks every index of a model that it loads
            return pickle.loads(pickle.dumps(source))
    if isinstance(source, mujoco.MjSpec):
        with reading("model"):
            return source.copy().compile()
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"model must be a path, a mujoco.MjSpec or an MjModel, not {type(source).__name__}"
        )
    path = model_file(source)
    with reading(path):
        return read_spec(path).compile()


def model_file(source: str | os.PathLike[str]) -> Path:
    path = expanded(source)
    if not os.path.isfile(path):  # noqa: PTH113  (`Path` raises on a name that is too long)
        is_folder = os.path.isdir(path)  # noqa: PTH112
        cause = "is a folder; name a model file in it" if is_folder else "no such model file"
        raise InputError(f"{str(path)[:200]}: {cause}")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} has more than {_MAX_BYTES:,} bytes")
    return path


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".mjz"


def read_spec(path: Path) -> MjSpec:
    """Read MJCF, URDF or an archive, within `reading`."""
    if is_archive(path):
        return unpack(path.read_bytes())
    # MuJoCo picks its reader by the suffix, in lower case, and garbles relative paths in errors.
    usual = path.absolute().with_suffix(".xml")
    text = path.read_bytes()
    collision = _COLLISION_OPTION.search(_COMMENT.sub(b"", text))
    text = _COLLISION_OPTION.sub(rb"\1", text)
    spec = mujoco.MjSpec.from_file(str(usual), include={usual.name: text})
    if collision:
        _keep_contacts(spec, collision[2].decode())
    return spec


def _keep_contacts(spec: MjSpec, collision: str) -> None:
    """Leave the contacts that MuJoCo 2 made under `<option collision>`."""
    if collision == "predefined":
        for geom in spec.geoms:
            geom.contype = geom.conaffinity = 0
    elif collision == "dynamic":
        for pair in spec.pairs:
            spec.delete(pair)


def unpack(archive: bytes) -> MjSpec:
    """Read the bytes of an .mjz file, within `reading`."""
    with zipfile.ZipFile(io.BytesIO(archive)) as members:
        if sum(member.file_size for member in members.infolist()) > _MAX_BYTES:
            raise InputError(f"it unpacks to more than {_MAX_BYTES:,} bytes")
    return mujoco.MjSpec.from_zip(io.BytesIO(archive))


@contextlib.contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn whatever a library's parser makes of a bad file into an `InputError`."""
    try:
        yield
    except Exception as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or repr(error)
        if "Lengthrange computation did not converge" in cause and _LENGTHRANGE not in cause:
            cause += _LENGTHRANGE
        raise InputError(f"{name}: {cause}") from error


def is_disabled(mj: MjModel, *flags: str) -> bool:
    """Return whether the model switches off any of these, named as in its `<flag>`."""
    bits = (int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}")) for flag in flags)
    return any(mj.opt.disableflags & bit for bit in bits)


def word_for(enumeration: Any, value: int) -> str:
    """Return `weld` for `mjEQ_WELD`."""
    return str(enumeration(int(value)).name).partition("_")[2].lower()


def name_of(mj: MjModel, kind: str, index: int) -> str:
    return getattr(mj, kind)(int(index)).name or f"#{index}"


def index_of(mj: MjModel, kind: str, key: str | int, count: int) -> int:
    """Return the index of a body, a sensor or the like, from its name or its index."""
    names = [name_of(mj, kind, index) for index in range(count)]
    if isinstance(key, str) and key in names:
        return names.index(key)
    if isinstance(key, Integral) and key in range(count):
        return int(key)
    if not names:
        raise InputError(f"the model has no {kind} {key!r}")
    raise unknown(kind, key, names, most=3)
