"""Readers of scene files. A file is a list of records, and a record is read into one scene.

A format is a module with `recognises` and `read`, and an entry in `_FORMATS`.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from worldbatch.drive.formats import (
    argoverse,
    argoverse_map,
    files,
    gpudrive,
    opendrive,
    pufferdrive,
    tfrecord,
    waymo_example,
    waymo_scenario,
)
from worldbatch.drive.formats.files import ForeignFileError
from worldbatch.drive.scene import Scene
from worldbatch.util.errors import InputError

__all__ = ["ForeignFileError", "Record", "list_records", "read_record"]

KNOWN_FORMATS = "GPUDrive's JSON, Waymo's TFRecords, PufferDrive's .bin, Argoverse 2 and OpenDRIVE"

_Other = TypeVar("_Other")

# How browsers, gsutil, rclone and Hugging Face's client name a file until it is whole.
_UNFINISHED = {".crdownload", ".download", ".gstmp", ".incomplete", ".part", ".partial"}
_ARCHIVES = {".7z", ".tar", ".tgz", ".zip"}
_LFS_POINTER = b"version https://git-lfs"
_NEWER_PUFFERDRIVE = (
    "is in PufferDrive's newer 123DRIVE format, which is not read; "
    "pass the OpenDRIVE map or the dataset's file that it was converted from"
)


@dataclass(frozen=True, slots=True)
class Record:
    """Where one scene lies. It holds none of the scene's data."""

    path: Path
    number: int  # within the file, from 0
    format: str  # a key of `_FORMATS`, or "stray"
    offset: int = 0  # this and the size place a shard's payload, after decompression
    size: int = 0
    problem: str | None = None  # what the listing found wrong, which reading raises
    folder: Path | None = None  # the folder that was asked for, if the file was not named itself

    @property
    def scene_name(self) -> str:
        stem = files.stem(self.path)
        return f"{stem}-{self.number}" if self.format == _SHARD else stem

    def __str__(self) -> str:
        return f"{self.path}: record {self.number}" if self.format == _SHARD else str(self.path)


class _Format(NamedTuple):
    recognises: Callable[[bytes], bool]  # the start of the content
    usual_name: str  # asked only if no format knows the content, to tell damage from a stray file
    read: Callable[[Record, str], Scene]  # takes the name to give the scene


def _whole_file(read: Callable[[Path, str], Scene]) -> Callable[[Record, str], Scene]:
    return lambda record, name: read(record.path, name)


def _read_waymo(record: Record, name: str) -> Scene:
    payload = tfrecord.read_payload(record.path, record.offset, record.size)
    keys = waymo_scenario.SCENARIO.keys(payload)
    for kind in (waymo_scenario, waymo_example):
        if kind.recognises(keys):
            scene: Scene = kind.read(payload, name)
            return scene
    raise tfrecord.foreign("neither a Scenario with tracks nor a tf.Example")


_SHARD = "tfrecord"
_MAP = "argoverse map"
_STRAY = "stray"
_FORMATS = {
    _SHARD: _Format(tfrecord.recognises, r".*\.tfrecords?(-\d+-of-\d+)?", _read_waymo),
    "argoverse": _Format(
        argoverse.recognises, r"scenario_.*\.parquet", _whole_file(argoverse.read)
    ),
    _MAP: _Format(
        argoverse_map.recognises, r"log_map_archive_.*\.json", _whole_file(argoverse.read_beside)
    ),
    "opendrive": _Format(opendrive.recognises, r".*\.xodr", _whole_file(opendrive.read)),
    "pufferdrive": _Format(pufferdrive.recognises, r".*\.bin", _whole_file(pufferdrive.read)),
    "gpudrive": _Format(gpudrive.recognises, r".*\.json", _whole_file(gpudrive.read)),
}


def list_records(path: Path, folder: Path | None = None) -> list[Record]:
    """Return a file's records, or none if it is in no known format. No payload is parsed.

    Damage is not raised here: it becomes a record whose reading raises. So does a file that is
    no scene, but that its owner is likely to take for some.
    """
    name = path.name.lower().removesuffix(".gz")
    ending = Path(name).suffix

    def only(format: str, problem: str | None = None) -> list[Record]:
        return [Record(path, 0, format, problem=problem, folder=folder)]

    if folder and ending in _UNFINISHED:  # or its scenes would come twice, under the final name too
        return only(_STRAY, "is a download that has not finished")
    if not path.exists():
        return only(_STRAY, "is a link that leads nowhere")
    head = files.read_head(path)
    if head.startswith(pufferdrive.NEWER_MAGIC):
        return only("pufferdrive", _NEWER_PUFFERDRIVE)
    found = next((key for key, each in _FORMATS.items() if each.recognises(head)), None) or next(
        (key for key, each in _FORMATS.items() if re.fullmatch(each.usual_name, name)), None
    )
    if not found:
        return only(_STRAY, "is an archive; unpack it") if ending in _ARCHIVES else []
    if head.startswith(_LFS_POINTER):
        return only(found, "is only a pointer of Git LFS; run `git lfs pull`")
    if found == _SHARD:
        spans = enumerate(tfrecord.list_spans(path))
        return [Record(path, number, found, *span, folder) for number, span in spans]
    return only(found)


def read_record(record: Record) -> Scene:
    """Return a record's scene.

    Raises:
        ForeignFileError: the record is sound, but is no scene.
        InputError: it is damaged or beyond a limit. The message names file, record and field.
        MissingExtraError: its format needs the extra `data`.
    """
    try:
        if record.problem:
            raise (ForeignFileError if record.format == _STRAY else InputError)(record.problem)
        with np.errstate(all="ignore"):  # `Scene` reports what is not finite, with its field
            return _FORMATS[record.format].read(record, record.scene_name)
    except InputError as error:
        raise type(error)(f"{record}: {error}") from None


def without_paired_maps(entries: Sequence[Record | _Other]) -> list[Record | _Other]:
    """Drop each Argoverse map whose scenario is listed too, as both stand for one scene."""
    records = [entry for entry in entries if isinstance(entry, Record)]
    scenarios = {record.path for record in records if record.format == "argoverse"}
    paired = {
        record.path
        for record in records
        if record.format == _MAP and argoverse.scenario_of(record.path) in scenarios
    }
    return [each for each in entries if not (isinstance(each, Record) and each.path in paired)]
