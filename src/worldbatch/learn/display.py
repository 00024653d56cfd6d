"""Shows progress on standard error: live in a terminal, and elsewhere as a line now and then."""

import contextlib
import math
from collections.abc import Mapping
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from worldbatch.learn.checkpoint import FAULTS
from worldbatch.learn.curves import Curves, spell

_LIVE_SECONDS = 0.5
_LINE_SECONDS = 10.0


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Go on in silence. Rich would end the process, and so the run."""
        self.quiet = True


class Display:
    def __init__(self, curves: Curves, *, quiet: bool) -> None:
        self._curves = curves
        self._shown = -math.inf
        self._console = _Console(stderr=True, quiet=quiet, markup=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
        self._is_live = self._console.is_interactive or self._console.is_jupyter

    def __enter__(self) -> Self:
        if self._is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()

    def show(self, line: Mapping[str, float], spent: float) -> None:
        with contextlib.suppress(OSError):  # a closed terminal, or a log on a full disk
            self._show(line, spent)

    def _show(self, line: Mapping[str, float], spent: float) -> None:
        pause = _LIVE_SECONDS if self._is_live else _LINE_SECONDS
        if line["seconds"] - self._shown < pause and spent < 1:
            return
        self._shown, rows = line["seconds"], self._rows(line)
        minutes, seconds = divmod(round(line["seconds"]), 60)
        heading = f"{spent:4.0%}  {minutes}:{seconds:02}  {spell(line['steps'])} steps"
        if not self._is_live:
            self._console.print(heading, *rows.values(), sep=" | ", soft_wrap=True)
            return
        top = Table.grid(padding=(0, 1))
        table = Table.grid(padding=(0, 2))
        top.add_row(ProgressBar(total=1, completed=spent, width=40), heading)
        table.add_column(style="dim")
        for row in rows.items():
            table.add_row(*row)
        self._live.update(Group(top, table), refresh=True)

    def _rows(self, line: Mapping[str, float]) -> dict[str, str]:
        recent = self._curves.recent
        seconds = {part: recent(f"{part}_seconds") for part in ("simulator", "policy", "update")}
        shares = (f"{part} {each / sum(seconds.values()):.0%}" for part, each in seconds.items())
        rows = {
            "episodes": self._list({name: recent(name) for name in self._curves.episode_figures}),
            "learning": self._list(
                {name: recent(name) for name in ("entropy", "kl", "value_loss")}
            ),
            "speed": f"{spell(recent('samples_per_second'))} samples/s: {', '.join(shares)}",
            "faults": self._list({name: line[name] for name in FAULTS if line[name]}),
        }
        return {title: text for title, text in rows.items() if text}

    @staticmethod
    def _list(figures: Mapping[str, float]) -> str:
        return ", ".join(
            f"{name.removeprefix('episode_').replace('_', ' ')} "
            + (f"{value:.1%}" if name.endswith("_rate") else spell(value))
            for name, value in figures.items()
            if not math.isnan(value)
        )
