"""A model and all its assets as the bytes of one .mjz file, which a checkpoint can hold.

A task is always built from those bytes, so it is the same to the bit wherever they travel.
MuJoCo writes the model's numbers with six digits.
"""

import io
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from worldbatch.rigid.io import source
from worldbatch.rigid.io.source import MjSpec, mujoco, reading
from worldbatch.util.errors import InputError


def archive_of(model: Any) -> bytes:
    """Return the bytes of an .mjz file, from a path, an `MjSpec`, or such bytes."""
    if isinstance(model, bytes):
        return model
    if isinstance(model, mujoco.MjSpec):
        with reading("model"):
            return encode(model.copy())
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model must be a path or a mujoco.MjSpec, not {type(model).__name__}")
    path = source.model_file(model)
    with reading(path):
        return path.read_bytes() if source.is_archive(path) else encode(source.read_spec(path))


def encode(spec: MjSpec) -> bytes:
    """Equal models give equal bytes, which MuJoCo's own archives, with their dates, do not."""
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder:
        spec.encode(path := str(Path(folder, "model.mjz")), spec.compile())
        with zipfile.ZipFile(path) as dated, zipfile.ZipFile(packed, "w") as plain:
            for name in sorted(dated.namelist()):
                plain.writestr(zipfile.ZipInfo(name), dated.read(name), zipfile.ZIP_DEFLATED, 1)
    return packed.getvalue()
