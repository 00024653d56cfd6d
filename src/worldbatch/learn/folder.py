"""A run's folder: its checkpoints, its logs and its picture. One rank writes it."""

import contextlib
import json
import logging
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Self

import msgspec
from filelock import FileLock, Timeout

from worldbatch.learn import checkpoint
from worldbatch.learn.board import Board
from worldbatch.learn.checkpoint import Checkpoint, Manifest, Tensors
from worldbatch.learn.curves import Curves
from worldbatch.learn.display import Display
from worldbatch.util.errors import InputError
from worldbatch.util.files import make_folder, writing

logger = logging.getLogger("worldbatch")

LOG = "log.jsonl"
PICTURE = "learning_curve.png"
LOCK = ".lock"
_BOARD_SECONDS = 0.5  # between entries, since writing one takes as long as a small update
_LONGEST_LINE = 2**16
_LINES = msgspec.json.Decoder(dict[str, Annotated[float, msgspec.Meta(ge=-1e100, le=1e100)]])
_IN_EVERY_LINE = {"iteration", "steps", "episodes"}


class RunFolder:
    def __init__(self, path: Path, *, quiet: bool) -> None:
        self.path = path
        self._quiet = quiet
        self._curves = Curves()
        self._on_board = -math.inf
        self._open = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def claim(self, resumed: Checkpoint | None) -> None:
        """Take the folder, which tells a viewer that a run is starting."""
        self._check(resumed)
        with self._writing():
            if not self.path.exists():
                self._open.callback(self._remove_if_unused)
            make_folder(self.path)
            try:
                self._open.enter_context(FileLock(self.path / LOCK, timeout=0))
            except Timeout:
                raise InputError(f"{self.path} is in use by another run") from None

    def _remove_if_unused(self) -> None:
        with contextlib.suppress(OSError):
            if {each.name for each in self.path.iterdir()} <= {LOCK}:
                (self.path / LOCK).unlink(missing_ok=True)
                self.path.rmdir()

    def _check(self, resumed: Checkpoint | None) -> None:
        """Raise unless the folder's last checkpoint is the one that the run goes on from."""
        last = checkpoint.latest(self.path)
        if last and not resumed:
            raise InputError(
                f"{self.path} holds a run already; resume it, or choose another folder"
            )
        if resumed and last != checkpoint.numbered(self.path, resumed.manifest.progress.iteration):
            raise InputError(
                f"the last checkpoint is {last}, but the one that was read is of iteration "
                f"{resumed.manifest.progress.iteration}; if a run wrote it since, try again"
            )

    def open(self, resumed: Checkpoint | None) -> None:
        """Clear away what a killed run left after its last checkpoint, and start the logs."""
        with self._writing():
            self._check(resumed)
            if not resumed and (self.path / LOG).exists() and (self.path / LOG).stat().st_size:
                raise InputError(f"{self.path / LOG} exists; choose another folder")
            checkpoint.prune(self.path, kept=None)
            steps = self._rewind_log(resumed.manifest.progress.iteration if resumed else 0)
            self._board = Board(self.path, steps + 1)
        self._display = self._open.enter_context(Display(self._curves, quiet=self._quiet))

    def record(self, line: Mapping[str, float], spent: float) -> None:
        with self._writing():
            with (self.path / LOG).open("a", encoding="utf-8") as log:
                log.write(json.dumps(line) + "\n")
            if line["seconds"] - self._on_board >= _BOARD_SECONDS or spent == 1:
                self._on_board = line["seconds"]
                self._board.add(line, int(line["steps"]))
        self._curves.add(line)
        self._display.show(line, spent)

    def save(
        self, manifest: Manifest, files: Mapping[str, Tensors | bytes], kept: int | None
    ) -> Path:
        path = checkpoint.numbered(self.path, manifest.progress.iteration)
        if not path.exists():
            with self._writing():
                checkpoint.write(path, manifest, files)
        checkpoint.prune(self.path, kept)
        if manifest.progress.iteration:
            try:
                self._curves.draw(self.path / PICTURE)
            except InputError as error:  # Windows replaces no picture that is being looked at
                logger.warning("the learning curve was not redrawn: %s", error)
        return path

    def _rewind_log(self, iteration: int) -> int:
        """Cut the log after this iteration, and return its steps. Damaged lines before it stay."""
        steps = end = 0
        with (self.path / LOG).open("a+b") as log:
            log.seek(0)
            while text := log.readline(_LONGEST_LINE):
                try:
                    line = _LINES.decode(text)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    continue
                is_whole = text.endswith(b"\n") and line.keys() >= _IN_EVERY_LINE
                if is_whole and line["iteration"] <= iteration:
                    self._curves.add(line)
                    end = log.tell()
                    steps = int(line["steps"])
            log.truncate(end)
        return steps

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with writing(self.path):
                yield
        except InputError as error:
            if isinstance(error.__cause__, OSError) and (kept := checkpoint.latest(self.path)):
                raise InputError(f"{error}; the last checkpoint is {kept}") from error.__cause__
            raise
