"""Converts scenes of any format into a store."""

import functools
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import dataclass
from multiprocessing import get_context, parent_process
from pathlib import Path
from typing import Any, NamedTuple

from worldbatch.drive.formats import Record
from worldbatch.drive.loading import (
    Entry,
    SceneInput,
    Skipped,
    find_records,
    progress_bar,
    read_entry,
    report_skipped,
)
from worldbatch.drive.scene import Scene
from worldbatch.drive.store import StoredScene
from worldbatch.drive.store.format import checksum
from worldbatch.drive.store.writer import Writer, pack
from worldbatch.util import machine
from worldbatch.util.checks import check_whole
from worldbatch.util.errors import Error, InputError
from worldbatch.util.files import expanded, writing

_RECORDS_IN_TASK = 8
_RECORDS_FOR_WORKER = 32  # the fewest for which starting a process pays
_MOST_WORKERS = 61  # that Windows can wait for


@dataclass(frozen=True)
class Conversion:
    """What a conversion did.

    Attributes:
        scenes, nbytes: Of the whole store.
        converted: Scenes that this conversion added.
        already_there: Records that an earlier one had added.
        skipped: Records in folders that are no scenes.
        failures: What is wrong with each damaged record.
    """

    scenes: int
    nbytes: int
    converted: int
    already_there: int
    skipped: int
    failures: tuple[str, ...]


class _Packed(NamedTuple):
    row: Any
    record: bytes


_Outcome = _Packed | Skipped | InputError


def convert(
    source: SceneInput,
    out: str | os.PathLike[str],
    *,
    workers: int | None = 1,
    strict: bool = False,
) -> Conversion:
    """Add scenes to the store in the folder `out`. Records that it holds already are passed over.

    Args:
        source: Whatever `load_scenes` takes.
        workers: Processes, or None for one a core. With several, a script must guard its code
            with `if __name__ == "__main__"`.
        strict: Raise at the first damaged record, instead of listing it in the result.
    """
    if workers is not None:
        check_whole("workers", workers, least=1)
    if not isinstance(out, str | os.PathLike) or out == "":
        raise InputError(f"out must be the path of a folder, not {out!r}")
    folder = expanded(out)
    entries = find_records(source, without=folder)
    with writing(folder), Writer(folder) as writer:
        return _convert(entries, writer, workers, strict)


def _convert(entries: list[Entry], writer: Writer, workers: int | None, strict: bool) -> Conversion:
    keys = _identities(entries)
    pending = [index for index, key in enumerate(keys) if key is None or not writer.holds(*key)]
    converted = 0
    skipped = {}
    failures = []
    copies = Counter[int]()
    outcomes = _pack_all([entries[index] for index in pending], workers)
    with progress_bar(shown=True) as progress, closing(outcomes):
        task = progress.add_task(
            "Converting", total=len(entries), completed=len(entries) - len(pending)
        )
        for index, outcome in zip(pending, outcomes, strict=True):
            if isinstance(outcome, _Packed):
                key = keys[index] or _content_identity(outcome, copies)
                converted += writer.add(*outcome, *key)
            elif isinstance(outcome, Skipped):
                skipped[index] = outcome
            elif strict:
                raise outcome
            else:
                failures.append(str(outcome))
            progress.advance(task)
    totals = writer.finish()
    report_skipped(entries, skipped)
    already_there = len(entries) - converted - len(skipped) - len(failures)
    return Conversion(*totals, converted, already_there, len(skipped), tuple(failures))


def _content_identity(packed: _Packed, copies: Counter[int]) -> tuple[int, int]:
    """Know a scene from memory by its content, and by how many like it came before."""
    content = checksum(packed.record)
    copies[content] += 1
    return checksum(b"%d %d" % (content, copies[content])), 0


def _identities(entries: list[Entry]) -> list[tuple[int, int] | None]:
    """Return digests of where each record comes from, and of that source's version."""

    @functools.lru_cache(maxsize=1)  # the records of a shard come in a run
    def describe(path: Path) -> tuple[bytes, int]:
        status = path.stat()
        version = b"%d %d" % (status.st_size, status.st_mtime_ns)
        return os.fsencode(path.resolve()), checksum(version)

    def identity(entry: Entry) -> tuple[int, int] | None:
        if isinstance(entry, Scene):
            return None
        if isinstance(entry, StoredScene):
            row = entry.store.rows[entry.number]
            return int(row["source"]), int(row["stamp"])
        try:
            where, version = describe(entry.path)
        except OSError:  # which reading the record reports
            return None
        return checksum(where + b"\0%d" % entry.number), version

    return [identity(entry) for entry in entries]


def _pack_one(entry: Entry) -> _Outcome:
    """Return any error without its traceback, which would keep the file's content alive."""
    try:
        scene = read_entry(entry)
    except InputError as error:
        return InputError(str(error))
    try:
        return scene if isinstance(scene, Skipped) else _Packed(*pack(scene))
    except InputError as error:
        return InputError(f"{entry}: {error}" if isinstance(entry, Record) else str(error))


def _pack_some(entries: Sequence[Entry]) -> list[_Outcome]:
    return [_pack_one(entry) for entry in entries]


def _pack_all(entries: list[Entry], workers: int | None) -> Generator[_Outcome, None, None]:
    """Yield the outcomes in order, and let the workers get only a little ahead."""
    workers = min(
        workers or machine.usable_cores(), len(entries) // _RECORDS_FOR_WORKER, _MOST_WORKERS
    )
    if workers < 2 or any(isinstance(entry, StoredScene) for entry in entries):
        yield from map(_pack_one, entries)
        return
    running: deque[Future[list[_Outcome]]] = deque()
    try:
        with ProcessPoolExecutor(workers, get_context("spawn"), _start_worker) as pool:
            for first in range(0, len(entries), _RECORDS_IN_TASK):
                running.append(pool.submit(_pack_some, entries[first : first + _RECORDS_IN_TASK]))
                if len(running) > 2 * workers:
                    yield from running.popleft().result()
            for task in running:
                yield from task.result()
    except BrokenProcessPool:
        raise Error(
            "a worker process died, perhaps for lack of memory; convert again to go on, with "
            "fewer workers"
        ) from None


def _start_worker() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""

    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
