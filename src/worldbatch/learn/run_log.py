"""What a run writes: its folder, with the log, TensorBoard's events and the learning curves.

It also shows the progress on the terminal. Only rank 0 does any of this.
"""

import contextlib
import io
import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias

import msgspec
from filelock import FileLock, Timeout
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # type: ignore[import-untyped]
from tensorboard.compat.proto.summary_pb2 import Summary  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]

from worldbatch.learn import checkpoint
from worldbatch.learn.checkpoint import FAULTS, LOCK, Checkpoint, Manifest, Tensors
from worldbatch.util.errors import Error, InputError
from worldbatch.util.files import make_folder, write_file, writing

logger = logging.getLogger("worldbatch")

Record: TypeAlias = Mapping[str, float]  # the metrics of one iteration

LOG = "log.jsonl"
PLOT = "learning_curve.png"
_MAX_LINE_BYTES = 2**16
_RECORDS = msgspec.json.Decoder(dict[str, Annotated[float, msgspec.Meta(ge=-1e100, le=1e100)]])
_IN_EVERY_RECORD = {"iteration", "steps", "episodes"}

# The least training time between two outputs of each kind.
_TENSORBOARD_SECONDS = 0.5  # an event takes as long as a small update
_PLOT_SECONDS = 100.0  # a plot takes about a second
_LIVE_SECONDS = 0.5
_PRINT_SECONDS = 10.0

_MAX_POINTS = 200
_PLOT_COLUMNS = 3
_PANEL_INCHES = (4.0, 2.5)
_CURVE_COLOUR = "#2563eb"


class RunFolder:
    """The folder of one run. Call `lock`, then `open`, and then `log` and `save`."""

    def __init__(self, path: Path, *, quiet: bool) -> None:
        self.path = path
        self._quiet = quiet
        self._curves = LearningCurves()
        self._last_event_seconds = -math.inf
        self._last_plot_seconds = 0.0
        self._resources = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def lock(self, resumed: Checkpoint | None) -> None:
        """Take the folder, which tells a viewer that a run is starting."""
        self._check_latest(resumed)
        with self._writing():
            if not self.path.exists():
                self._resources.callback(self._remove_if_unused)
            make_folder(self.path)
            try:
                self._resources.enter_context(FileLock(self.path / LOCK, timeout=0))
            except Timeout:
                raise InputError(f"{self.path} is in use by another run") from None

    def open(self, resumed: Checkpoint | None, heading: str) -> None:
        """Clear away what a killed run left after its last checkpoint, and start the logs."""
        progress = resumed.manifest.progress if resumed else checkpoint.Progress()
        with self._writing():
            self._check_latest(resumed)
            if not resumed and (self.path / LOG).exists() and (self.path / LOG).stat().st_size:
                raise InputError(f"{self.path / LOG} exists; choose another folder")
            checkpoint.prune(self.path, kept=None)
            steps = self._rewind_log(progress.iteration)
            self._tensorboard = TensorBoardWriter(self.path, steps + 1)
        self._last_plot_seconds = progress.seconds
        self._display = ProgressDisplay(self._curves, heading, quiet=self._quiet)
        self._resources.enter_context(self._display)

    def log(self, record: Record, fraction_done: float) -> None:
        with self._writing():
            with (self.path / LOG).open("a", encoding="utf-8") as log:
                log.write(json.dumps(record) + "\n")
            is_due = record["seconds"] - self._last_event_seconds >= _TENSORBOARD_SECONDS
            if is_due or fraction_done == 1:
                self._last_event_seconds = record["seconds"]
                self._tensorboard.add_scalars(record, int(record["steps"]))
        self._curves.add(record)
        with contextlib.suppress(OSError):  # a closed terminal, or a log on a full disk
            self._display.show(record, fraction_done)

    def save(
        self,
        manifest: Manifest,
        files: Mapping[str, Tensors | bytes],
        kept: int | None,
        *,
        is_last: bool,
    ) -> Path:
        """Write a checkpoint, prune older ones, and plot the learning curves if that is due."""
        progress = manifest.progress
        path = checkpoint.numbered(self.path, progress.iteration)
        if not path.exists():
            with self._writing():
                checkpoint.write(path, manifest, files)
        checkpoint.prune(self.path, kept)
        if is_last or progress.seconds - self._last_plot_seconds >= _PLOT_SECONDS:
            self._last_plot_seconds = progress.seconds
            try:
                write_file(self.path / PLOT, self._curves.plot())
            except Error as error:  # Windows replaces no picture that is being looked at
                logger.warning("the learning curve was not redrawn: %s", error)
        return path

    def _check_latest(self, resumed: Checkpoint | None) -> None:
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

    def _remove_if_unused(self) -> None:
        with contextlib.suppress(OSError):
            if {each.name for each in self.path.iterdir()} <= {LOCK}:
                (self.path / LOCK).unlink(missing_ok=True)
                self.path.rmdir()

    def _rewind_log(self, iteration: int) -> int:
        """Cut the log after this iteration, and return its steps. Damaged lines before it stay."""
        steps = 0
        end = 0
        with (self.path / LOG).open("a+b") as log:
            log.seek(0)
            while line := log.readline(_MAX_LINE_BYTES):
                try:
                    record = _RECORDS.decode(line)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    continue
                is_whole = line.endswith(b"\n") and record.keys() >= _IN_EVERY_RECORD
                if is_whole and record["iteration"] <= iteration:
                    self._curves.add(record)
                    end = log.tell()
                    steps = int(record["steps"])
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


class TensorBoardWriter:
    """A new file of events, which hides what earlier files hold from `first_step` on.

    Torch's `SummaryWriter` writes from a thread, which dies aloud on a full disk, and holds back up
    to two minutes, which a kill loses.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self._path = folder / f"events.out.tfevents.{seconds}.{nanoseconds:09}"
        self._write(file_version="brain.Event:2")
        self._write(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, record: Record, step: int) -> None:
        values = [Summary.Value(tag=name, simple_value=each) for name, each in record.items()]
        self._write(step=step, summary=Summary(value=values))

    def _write(self, **fields: Any) -> None:
        with self._path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


class _Bin:
    """Weighted sums of the metrics of consecutive records."""

    def __init__(self) -> None:
        self.sums: defaultdict[str, float] = defaultdict(float)
        self.weights: defaultdict[str, float] = defaultdict(float)

    def add(self, name: str, weighted_sum: float, weight: float) -> None:
        self.sums[name] += weighted_sum
        self.weights[name] += weight

    def mean(self, name: str) -> float:
        return self.sums[name] / self.weights[name]


class LearningCurves:
    """The log in bounded memory: records are averaged in bins, which double in size when full.

    Attributes:
        episode_keys: The metrics that are means over episodes, and are weighted by their number.
    """

    def __init__(self) -> None:
        self.episode_keys: list[str] = []
        self._bins: list[_Bin] = []
        self._records = 0
        self._bin_size = 1

    def add(self, record: Record) -> None:
        if self._records % self._bin_size == 0:
            if len(self._bins) == _MAX_POINTS:
                self._merge_pairs()
            self._bins.append(_Bin())
        self._records += 1
        for name, value in record.items():
            of_episodes = name.startswith("episode_")
            if of_episodes and name not in self.episode_keys:
                self.episode_keys.append(name)
            weight = record["episodes"] if of_episodes else 1
            self._bins[-1].add(name, value * weight, weight)

    def recent(self, name: str) -> float:
        """Return a metric's mean over the last twentieth of the run, or NaN."""
        bins = self._bins[-(len(self._bins) // 20 + 1) :]
        weight = sum(each.weights[name] for each in bins)
        return sum(each.sums[name] for each in bins) / weight if weight else math.nan

    def plot(self) -> bytes:
        """Return a PNG with a panel for each of the main metrics, against the steps."""
        from matplotlib.figure import Figure

        names = [*self.episode_keys, "entropy", "explained_variance", "kl", "samples_per_second"]
        names = [name for name in names if any(each.weights[name] for each in self._bins)]
        rows = math.ceil(max(len(names), 1) / _PLOT_COLUMNS)
        width, height = _PANEL_INCHES
        figure = Figure(figsize=(_PLOT_COLUMNS * width, rows * height))
        # Fixed margins, since a layout engine draws everything twice.
        margin = 0.2 / rows
        grid = figure.add_gridspec(
            rows, _PLOT_COLUMNS, left=0.06, right=0.98, bottom=margin, top=1 - margin, hspace=0.6
        )
        for index, name in enumerate(names):
            bins = [each for each in self._bins if each.weights[name]]
            steps = [each.mean("steps") for each in bins]
            values = [each.mean(name) for each in bins]
            axes = figure.add_subplot(grid[index])
            axes.plot(steps, values, color=_CURVE_COLOUR, marker=".", markevery=[-1])
            title = f"{name.replace('_', ' ')}: {_abbreviate(values[-1])}"
            axes.set_title(title, loc="left", y=1, parse_math=False)
            axes.set_xlim(left=0)
            axes.xaxis.set_major_formatter(lambda x, _: _abbreviate(x) if x else "0 steps")
            axes.yaxis.set_major_formatter(lambda y, _: _abbreviate(y))
            axes.locator_params(nbins=4)
            axes.grid(alpha=0.3)
        png = io.BytesIO()
        figure.savefig(png, format="png", backend="agg", dpi=100)
        return png.getvalue()

    def _merge_pairs(self) -> None:
        for first, second in zip(self._bins[::2], self._bins[1::2], strict=True):
            for name, weight in second.weights.items():
                first.add(name, second.sums[name], weight)
        self._bins = self._bins[::2]
        self._bin_size *= 2


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Go on in silence. Rich would end the process, and so the run."""
        self.quiet = True


class ProgressDisplay:
    """Shows progress on standard error: live in a terminal, and elsewhere a line now and then."""

    def __init__(self, curves: LearningCurves, heading: str, *, quiet: bool) -> None:
        self._curves = curves
        self._heading = heading
        self._last_seconds = -math.inf
        self._console = _Console(stderr=True, quiet=quiet, markup=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
        self._is_live = self._console.is_interactive or self._console.is_jupyter

    def __enter__(self) -> Self:
        with contextlib.suppress(OSError):
            self._console.print(self._heading)
        if self._is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()

    def show(self, record: Record, fraction_done: float) -> None:
        pause = _LIVE_SECONDS if self._is_live else _PRINT_SECONDS
        if record["seconds"] - self._last_seconds < pause and fraction_done < 1:
            return
        self._last_seconds = record["seconds"]
        sections = self._sections(record)
        minutes, seconds = divmod(round(record["seconds"]), 60)
        steps = _abbreviate(record["steps"])
        heading = f"{fraction_done:4.0%}  {minutes}:{seconds:02}  {steps} steps"
        if not self._is_live:
            self._console.print(heading, *sections.values(), sep=" | ", soft_wrap=True)
            return
        top = Table.grid(padding=(0, 1))
        top.add_row(ProgressBar(total=1, completed=fraction_done, width=40), heading)
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim")
        for title, text in sections.items():
            table.add_row(title, text)
        self._live.update(Group(top, table), refresh=True)

    def _sections(self, record: Record) -> dict[str, str]:
        recent = self._curves.recent
        seconds = {part: recent(f"{part}_seconds") for part in ("simulator", "policy", "update")}
        split = (f"{part} {each / sum(seconds.values()):.0%}" for part, each in seconds.items())
        sections = {
            "episodes": _listed({name: recent(name) for name in self._curves.episode_keys}),
            "learning": _listed({name: recent(name) for name in ("entropy", "kl", "value_loss")}),
            "speed": f"{_abbreviate(recent('samples_per_second'))} samples/s: {', '.join(split)}",
            "faults": _listed({name: record[name] for name in FAULTS if record[name]}),
        }
        return {title: text for title, text in sections.items() if text}


def _listed(metrics: Record) -> str:
    return ", ".join(
        f"{name.removeprefix('episode_').replace('_', ' ')} "
        + (f"{value:.1%}" if name.endswith("_rate") else _abbreviate(value))
        for name, value in metrics.items()
        if not math.isnan(value)
    )


def _abbreviate(number: float) -> str:
    """Return a number in three digits, as in 0.0123 or 4.5M."""
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if abs(number) >= 0.9995 * size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"
