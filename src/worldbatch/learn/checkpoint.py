"""Checkpoints: a folder of readable settings and safetensors, which appears whole or not at all.

settings.json         the format's version, the env, the config and the progress
policy.safetensors    weights and normaliser
trainer.safetensors   optimiser, worlds and any anchor; only resuming reads it
OPTION-DIGEST.SUFFIX  a file that an option of the env named, such as a robot's model
"""

import contextlib
import hashlib
import logging
import math
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

import msgspec
import numpy as np
import safetensors
from msgspec import Meta

from worldbatch.learn.config import TrainConfig
from worldbatch.learn.signature import EnvSignature
from worldbatch.util import machine
from worldbatch.util.errors import Error, InputError, require
from worldbatch.util.files import expanded, remove_drafts, write_folder

logger = logging.getLogger("worldbatch")

FORMAT = "worldbatch-checkpoint"
VERSION = 1
SETTINGS = "settings.json"
POLICY = "policy.safetensors"
TRAINER = "trainer.safetensors"
LOCK = ".lock"  # in the folder of a run, held while it trains
SHIPPED = Path(__file__).parents[1] / "policies"
_MAX_SETTINGS_BYTES = 2**25  # each feature of an observation takes about 100
_COPIES = 3  # of a file in memory: its bytes, its tensors and what they are loaded into

Tensors: TypeAlias = Mapping[str, Any]  # all NumPy arrays, or all torch tensors
Library: TypeAlias = Literal["numpy", "torch"]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**62)]


@dataclass(frozen=True)
class Progress:
    """How far a run has come. `steps` counts the steps of active rows, over all ranks."""

    iteration: Count = 0
    steps: Count = 0
    seconds: Annotated[float, Meta(ge=0, le=1e12)] = 0.0
    skipped_updates: Count = 0
    non_finite_worlds: Count = 0
    no_legal_action: Count = 0


FAULTS = "skipped_updates", "non_finite_worlds", "no_legal_action"  # that `Progress` counts


class _Header(msgspec.Struct):
    """What the settings of every version have."""

    format: object = None
    version: int = VERSION


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The content of settings.json.

    Attributes:
        release: The version of worldbatch that trained it. The first release did not record it.
        network: The class of the user's own module, if there was one.
        batch: The env's options that only resuming needs.
        data: By option, a digest of the scenes or other data that it gave, over all ranks.
        data_keys: The `data_keys` of a sample of that data, in hexadecimal with spaces between.
        digests: The SHA-256 of each other file.
    """

    format: str = FORMAT
    version: int = VERSION
    release: str | None = None
    progress: Progress = Progress()
    config: dict[str, Any]
    network: str | None = None
    batch: dict[str, Any] = field(default_factory=dict)
    data: dict[str, str] = field(default_factory=dict)
    data_keys: str = ""
    digests: dict[str, str] = field(default_factory=dict)
    env: EnvSignature


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, source: str | os.PathLike[str]) -> Self:
        """Open a checkpoint, the last one of a run's folder, or a shipped one by its name."""
        try:
            path = _locate(source)
        except OSError as error:
            raise InputError(f"{source}: {error.strerror}") from None
        content = _read(path / SETTINGS, _MAX_SETTINGS_BYTES)
        try:
            header = msgspec.json.decode(content, type=_Header)
            if header.format != FORMAT:
                raise InputError(f"{path} is not a worldbatch checkpoint")
            if header.version > VERSION:
                raise InputError(
                    f"{path} has the format version {header.version}, and this worldbatch reads "
                    f"up to {VERSION}; upgrade it"
                )
            manifest = msgspec.json.decode(content, type=Manifest)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise _damaged(path / SETTINGS, error) from None
        for name in manifest.env.files.values():
            cls(path, manifest).content(name)
        return cls(path, with_file_paths(path, manifest))

    @property
    def config(self) -> TrainConfig:
        try:
            return TrainConfig.parse(TrainConfig.completed(self.manifest.config))
        except InputError as error:
            raise InputError(f"{self.path / SETTINGS}: {error}") from None

    def content(self, name: str) -> bytes:
        """Read one of the checkpoint's files, and verify its digest."""
        content = _read(self.path / name, machine.free_memory() // _COPIES)
        if _digest(content) != self.manifest.digests.get(name):
            raise _damaged(self.path / name, f"{SETTINGS} has another digest for it")
        return content

    def tensors(self, name: str, library: Library = "numpy") -> dict[str, Any]:
        content = self.content(name)
        try:
            return read_safetensors(content, library)
        except InputError as error:
            raise _damaged(self.path / name, error) from None

    def weights(self, own: Tensors, module_name: str | None) -> dict[str, Any]:
        """Return the state dict, once its names, shapes and types are those of `own`."""
        if (self.manifest.network is None) != (module_name is None):
            then = self.manifest.network or "the built-in one"
            now = module_name or "the built-in one"
            raise InputError(f"{self.path}: network was {then} in training and is {now} here")
        weights = self.tensors(POLICY, _library_of(own))
        self.check(weights, own)
        return weights

    def check(self, saved: Tensors, own: Tensors) -> None:
        """Raise unless tensors from this checkpoint can take the place of others."""
        for name in sorted(saved.keys() | own.keys()):
            there = _describe(saved.get(name))
            here = _describe(own.get(name))
            if there != here:
                raise InputError(f"{self.path}: {name} is {there} there, and {here} here")
            if not _is_finite(saved[name]):
                raise InputError(f"{self.path}: {name} is not finite")


def with_file_paths(path: Path, manifest: Manifest) -> Manifest:
    """Point the env's options at the checkpoint's own copies of their files."""
    env = manifest.env
    paths = {option: str(path.absolute() / name) for option, name in env.files.items()}
    return replace(manifest, env=replace(env, options=env.options | paths))


def write(path: Path, manifest: Manifest, files: Mapping[str, Tensors | bytes]) -> None:
    """Write a new folder under another name, and rename it once every byte is on the disk."""
    tables = {name: each for name, each in files.items() if not isinstance(each, bytes)}
    for tensors in tables.values():
        for name, tensor in tensors.items():
            if not _is_finite(tensor):
                raise Error(f"{name} is not finite, so {path} was not written")
    contents = {name: each for name, each in files.items() if isinstance(each, bytes)}
    contents |= {name: _serialise(tensors) for name, tensors in tables.items()}
    env = replace(manifest.env, options=manifest.env.options | manifest.env.files)
    manifest = replace(
        manifest, env=env, digests={name: _digest(each) for name, each in contents.items()}
    )
    contents[SETTINGS] = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    if len(contents[SETTINGS]) > _MAX_SETTINGS_BYTES:
        raise InputError(
            f"the env's options and its {env.layout.width:,} observed numbers take more than "
            f"{_MAX_SETTINGS_BYTES:,} bytes to describe, which is the most in a checkpoint"
        )
    write_folder(path, contents)


def read_safetensors(content: bytes, library: Library) -> dict[str, Any]:
    load = require(f"safetensors.{library}", "train").load
    try:
        return dict(load(content))
    # The others come from a type or a shape that the format allows and the library does not.
    except (safetensors.SafetensorError, KeyError, TypeError, RuntimeError, ValueError) as error:
        raise InputError(str(error)) from None


def numbered(run: Path, iteration: int) -> Path:
    """Return where a run keeps the checkpoint of an iteration."""
    return run / "checkpoints" / f"{iteration:08}"


def latest(run: Path) -> Path | None:
    return next(reversed(_checkpoints_of(run)), None)


def prune(run: Path, kept: int | None) -> None:
    """Delete all but a number of the newest checkpoints, and any that a kill left unfinished."""
    if kept:
        for path in _checkpoints_of(run)[:-kept]:
            with contextlib.suppress(OSError):  # on Windows, while it is being read
                path.rename(_partial(path))
    remove_drafts(run / "checkpoints")
    for path in list((run / "checkpoints").glob(_partial(Path("*")).name)):
        shutil.rmtree(path, ignore_errors=True)


def _checkpoints_of(run: Path) -> list[Path]:
    try:
        found = [each for each in (run / "checkpoints").iterdir() if each.name.isdecimal()]
    except OSError:
        return []
    return sorted(found, key=lambda each: int(each.name))


def _partial(path: Path) -> Path:
    """Return the name that a checkpoint has while it is deleted."""
    return path.parent / f".{path.name}.partial"


def _locate(source: str | os.PathLike[str]) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a policy is given by its path or name, not as {source!r}")
    shipped = sorted(each.parent.name for each in SHIPPED.glob(f"*/{SETTINGS}"))
    if source in shipped:
        if latest(Path(source)):
            logger.warning("%s is the shipped policy; write ./%s for the run here", source, source)
        return SHIPPED / source
    path = expanded(source)
    if not path.exists():
        raise InputError(f"{source}: no such checkpoint; the shipped ones are {shipped}")
    if path.name in (SETTINGS, POLICY, TRAINER):
        return path.parent
    found = path if (path / SETTINGS).exists() else latest(path) or latest(path.parent)
    if found is None or not found.is_relative_to(path):
        raise InputError(f"{path} is not a worldbatch checkpoint, nor a run that has one")
    return found


def _read(path: Path, max_bytes: int) -> bytes:
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise InputError(f"{path} has {size:,} bytes, and {max_bytes:,} can be read")
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _damaged(file: Path, cause: object) -> InputError:
    is_in_run = latest(file.parent.parent.parent) == file.parent
    hint = f"; without {file.parent} the run is back at the checkpoint before" if is_in_run else ""
    return InputError(f"{file} is damaged: {cause}{hint}")


def _describe(tensor: Any | None) -> str:
    if tensor is None:
        return "missing"
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"


def _library_of(tensors: Tensors) -> Library:
    return "numpy" if all(isinstance(each, np.ndarray) for each in tensors.values()) else "torch"


def _is_finite(tensor: Any) -> bool:
    return bool(((tensor > -math.inf) & (tensor < math.inf)).all())


def _serialise(tensors: Tensors) -> bytes:
    """Copy torch's weights first, since safetensors refuses views of one vector."""
    library = _library_of(tensors)
    copies = {
        name: np.require(each, requirements="C")
        if library == "numpy"
        else each.detach().cpu().contiguous().clone()
        for name, each in tensors.items()
    }
    content: bytes = require(f"safetensors.{library}", "train").save(copies)
    return content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
