"""Finds scene files and reads them."""

import itertools
import logging
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from worldbatch.drive.formats import (
    KNOWN_FORMATS,
    ForeignFileError,
    Record,
    list_records,
    read_record,
    without_paired_maps,
)
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.features import checked_features, features_of, lacking
from worldbatch.drive.store import Store, StoredScene, is_store
from worldbatch.util import machine
from worldbatch.util.checks import check_whole
from worldbatch.util.errors import InputError, OutOfMemory
from worldbatch.util.files import expanded

Entry: TypeAlias = Record | StoredScene | Scene
SceneInput: TypeAlias = "str | os.PathLike[str] | Entry | Iterable[SceneInput]"


class Skipped(str):
    """Why a record that merely lay in a folder is no scene."""


logger = logging.getLogger("worldbatch")

_COMPARED_SCENES = 8
_SCENES_BETWEEN_CHECKS = 32  # of the free memory
# What systems keep at the top of a disk, where only an administrator may look.
_SYSTEM_FOLDERS = {"lost+found", "$RECYCLE.BIN", "System Volume Information"}


def load_scenes(
    source: SceneInput,
    max_scenes: int | None = None,
    seed: int = 0,
    require: str | Iterable[str] = (),
) -> list[Scene]:
    """Return the scenes of a file, a folder, a store, a `Scene`, or a list of any of these.

    Args:
        source: Folders are searched recursively, in order of name. Their hidden files, files that
            are no scenes, and a store's copies of the files there are passed over. A file's
            format is told from its content.
        max_scenes: Keep a random subset of this size, in the same order. The other scenes are
            never parsed.
        seed: Picks that subset.
        require: What every scene must record, among "lane_links", "speed_limits", "lights",
            "heights", "tracks_to_predict" and "sdc".

    Raises:
        InputError: a path is missing, a folder holds no scene, a record is damaged, or a scene
            lacks what is required.
        OutOfMemory: the first scenes show that all of them would not fit.
    """
    found = []
    held = 0
    for index, scene, left in _read_all(source, max_scenes, seed, require):
        found.append((index, scene))
        held += scene.nbytes
        if left and len(found) % _SCENES_BETWEEN_CHECKS == 0:
            needed = held // len(found) * left
            free = machine.free_memory()
            if needed > free:
                raise OutOfMemory(
                    f"the {left} scenes still to load need about {needed} bytes, and {free} bytes "
                    "are free; run `worldbatch convert` and use its store, or set max_scenes"
                )
    return [scene for _, scene in sorted(found, key=lambda pair: pair[0])]


def stream_scenes(
    source: SceneInput,
    max_scenes: int | None = None,
    seed: int = 0,
    require: str | Iterable[str] = (),
) -> Iterator[Scene]:
    """Yield the scenes of `load_scenes` one by one, and keep none. A subset comes in any order."""
    return (scene for _, scene, _ in _read_all(source, max_scenes, seed, require))


def find_records(source: SceneInput, without: Path | None = None) -> list[Entry]:
    """Return what a source holds, in a stable order, without parsing any of it.

    A record may yet turn out damaged or foreign. One that is foreign and has a `folder` merely
    lay there, and is to be skipped. The search passes over the folder `without`.
    """
    if entries := without_paired_maps(
        list(_expand(source, {without.resolve()} if without else set()))
    ):
        return entries
    raise InputError("scenes is an empty list")


def _read_all(
    source: SceneInput, max_scenes: int | None, seed: int, require: str | Iterable[str]
) -> Iterator[tuple[int, Scene, int]]:
    """Yield each scene between its entry's place and the number of records left to read."""
    if max_scenes is not None:
        check_whole("max_scenes", max_scenes, least=1)
    check_whole("seed", seed, least=0)
    required = checked_features(require)
    entries = find_records(source)

    wanted = min(max_scenes or len(entries), len(entries))
    order = _order(len(entries), max_scenes, seed)
    unread = sum(not isinstance(entry, Scene) for entry in entries)
    skipped: dict[int, Skipped] = {}
    with progress_bar(shown=unread > 0) as progress:
        task = progress.add_task("Loading scenes", total=wanted)
        for index in order.tolist():
            entry = entries[index]
            unread -= not isinstance(entry, Scene)
            if isinstance(scene := read_entry(entry), Skipped):
                skipped[index] = scene
                continue
            for feature in required:
                if feature not in features_of(scene):
                    raise lacking(feature, scene.name)
            wanted -= 1
            progress.advance(task)
            yield index, scene, min(unread, wanted)
            if not wanted:
                break
    report_skipped(entries, skipped)


def read_entry(entry: Entry) -> Scene | Skipped:
    if isinstance(entry, Scene):
        return entry
    if isinstance(entry, StoredScene):
        return entry.store.scene(entry.number)
    try:
        return read_record(entry)
    except ForeignFileError as error:
        if entry.folder:
            return Skipped(error)
        raise


def subset(count: int, most: int | None, seed: int) -> NDArray[np.int64]:
    """Return which of `count` scenes `max_scenes` keeps."""
    return _order(count, most, seed)[:most]


def _order(count: int, most: int | None, seed: int) -> NDArray[np.int64]:
    """Return the subset, and after it the others, which stand in for foreign files."""
    order = np.arange(count)
    if most is not None:
        np.random.default_rng(seed).shuffle(order)
        order[:most].sort()  # gzip seeks only forwards
    return order


def _expand(source: object, barred: set[Path]) -> Iterator[Entry]:
    if isinstance(source, Entry):
        yield source
    elif isinstance(source, str) and not source:
        raise InputError("scenes is an empty path")
    elif isinstance(source, str) and re.match(r"\w{2,}://", source):
        raise InputError(f"{source}: scenes are read from local files; download them first")
    elif isinstance(source, str | os.PathLike):
        yield from _list_path(expanded(source), barred)
    elif isinstance(source, Iterable) and not isinstance(source, bytes | dict | np.ndarray):
        for part in source:
            yield from _expand(part, barred)
    else:
        kind = type(source).__name__
        raise InputError(f"scenes must be a file, a folder, a Scene or a list of them, not {kind}")


def _list_path(path: Path, barred: set[Path]) -> Sequence[Entry]:
    try:
        if stat.S_ISDIR(mode := path.stat().st_mode):
            return _list_folder(path, barred)
    except InputError:
        raise
    except OSError as error:
        hint = "; patterns are not expanded, so name the folder" if "*" in str(path) else ""
        raise InputError(f"{error.filename}: {error.strerror}{hint}") from None
    except ValueError as error:
        raise InputError(f"{str(path)!r}: {error}") from None
    if not os.access(path, os.R_OK):
        raise InputError(f"{path}: Permission denied")
    if not stat.S_ISREG(mode):
        raise InputError(f"{path}: is not a regular file")
    if records := list_records(path):
        return records
    raise ForeignFileError(f"{path}: is not a scene file; the formats are {KNOWN_FORMATS}")


def _list_folder(folder: Path, barred: set[Path]) -> list[Entry]:
    entries = []
    with progress_bar(shown=True) as progress:
        task = progress.add_task("Finding scenes", total=None)
        for entry in _walk(folder, folder, set(barred)):
            entries.append(entry)
            progress.advance(task)
    if not entries:
        raise InputError(f"{folder}: this folder holds no scene files ({KNOWN_FORMATS})")
    return _without_conversions(entries)


def _without_conversions(entries: list[Entry]) -> list[Entry]:
    """Drop the scenes of stores that lie beside the files which they were converted from."""
    records: dict[str, list[Record]] = {}
    for entry in entries:
        if isinstance(entry, Record):
            records.setdefault(entry.scene_name, []).append(entry)
    namesakes: dict[Store, list[StoredScene]] = {}
    for entry in entries:
        if records and isinstance(entry, StoredScene) and entry.name in records:
            namesakes.setdefault(entry.store, []).append(entry)
    copies: set[StoredScene] = set()
    for scenes in namesakes.values():
        # Datasets share names such as map_000, so a few scenes are compared.
        pairs = ((each, record) for each in scenes for record in records[each.name])
        if any(_is_conversion(*pair) for pair in itertools.islice(pairs, _COMPARED_SCENES)):
            copies.update(scenes)
    return [each for each in entries if not (isinstance(each, StoredScene) and each in copies)]


def _is_conversion(stored: StoredScene, record: Record) -> bool:
    try:
        original = read_record(record)
    except InputError:  # which loading it reports
        return False
    copy = stored.store.scene(stored.number)
    if not np.array_equal(copy.valid, original.valid):
        return False
    return np.allclose(copy.position, original.position, rtol=0, atol=0.05)


def _walk(folder: Path, root: Path, visited: set[Path]) -> Iterator[Entry]:
    """List a folder's records. Links are followed, but to each folder only once."""
    visited.add(folder.resolve())
    if is_store(folder):
        store = Store(folder)
        yield from (StoredScene(store, number) for number in range(len(store)))
        return
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.name.startswith(".") or path.name in _SYSTEM_FOLDERS:
            continue
        if path.is_dir():
            if path.resolve() not in visited:
                yield from _walk(path, root, visited)
        elif path.is_file() or not path.exists():
            yield from list_records(path, root)


def report_skipped(entries: list[Entry], reasons: dict[int, Skipped]) -> None:
    """Warn of the entries that were skipped, and refuse a folder that held nothing else."""
    records = {index: entry for index, entry in enumerate(entries) if isinstance(entry, Record)}
    useful = {record.folder for index, record in records.items() if index not in reasons}
    for index, reason in reasons.items():
        if (folder := records[index].folder) not in useful:
            raise InputError(f"{folder}: this folder holds no scenes; {reason}")
    if paths := {records[index].path for index in reasons}:
        example = reasons[min(reasons)]
        logger.warning("skipped %d file(s) with no scene, such as %s", len(paths), example)


def progress_bar(*, shown: bool) -> Progress:
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not (shown and sys.stderr and sys.stderr.isatty()),
    )
