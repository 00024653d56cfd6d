"""Streams every object's poses to a table that other programs can score."""

import contextlib
import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.env import DriveEnv
from worldbatch.drive.evaluation.batches import StepState, World
from worldbatch.util.errors import Error, require
from worldbatch.util.files import AtomicFile, writing
from worldbatch.util.text import csv_cell

Columns: TypeAlias = dict[str, NDArray[Any]]

# The name of each column, and its type in Parquet.
COLUMNS = {
    "scenario_id": "string",
    "world": "int64",
    "object_id": "int64",
    "rollout": "int32",
    "step": "int32",
    "x": "float64",
    "y": "float64",
    "z": "float64",
    "heading": "float64",
    "valid": "bool",
    "controlled": "bool",
}
_HELD_LINES = 2**17  # before they are written
_CSV_DECIMALS = 5


class _Csv:
    def __init__(self, path: Path) -> None:
        self._file = path.open("w", newline="", encoding="utf-8", errors="backslashreplace")
        self._writer = csv.writer(self._file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        self._writer.writerow(COLUMNS)

    def write(self, columns: Columns) -> None:
        for name, kind in COLUMNS.items():
            if kind == "bool":
                columns[name] = columns[name].astype(np.int8)
            elif kind == "float64":
                columns[name] = columns[name].round(_CSV_DECIMALS)
            elif kind == "string":
                cells = {text: csv_cell(text) for text in set(columns[name])}
                columns[name] = np.array([cells[text] for text in columns[name]], object)
        self._writer.writerows(zip(*(columns[name].tolist() for name in COLUMNS), strict=True))

    def close(self) -> None:
        self._file.close()


class _Parquet:
    def __init__(self, path: Path) -> None:
        self._arrow = require("pyarrow", "data")
        self._schema = self._arrow.schema(COLUMNS.items())
        self._writer = require("pyarrow.parquet", "data").ParquetWriter(path, self._schema)

    def write(self, columns: Columns) -> None:
        self._writer.write_table(self._arrow.table(columns, self._schema))

    def close(self) -> None:
        self._writer.close()


_FORMATS: dict[str, type[_Csv | _Parquet]] = {".parquet": _Parquet, ".csv": _Csv}


class RolloutFile:
    """A .parquet or .csv file, which takes its name when its `with` block ends without an error.

    Raises:
        InputError: the file cannot be written. This is known at once, before any step.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.lines = 0
        self._held: list[Columns] = []
        self._held_lines = 0
        self._is_open = False
        with contextlib.ExitStack() as stack, writing(self.path):
            draft = stack.enter_context(AtomicFile(path, _FORMATS))
            self._table = _FORMATS[self.path.suffix.lower()](draft.path)
            stack.callback(self._table.close)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        self._is_open = True
        return self

    def __exit__(self, *error: Any) -> None:
        self._is_open = False
        with writing(self.path):
            if error[0] is not None:
                self._cleanup.__exit__(*error)
                return
            with self._cleanup:
                self._flush()

    def add(self, env: DriveEnv, worlds: Sequence[World], repeat: int, moment: StepState) -> None:
        """Append a line for each object of the worlds that are still running."""
        if not self._is_open:
            raise Error(f"{self.path}: a RolloutFile is written only inside its `with` block")
        agents = moment.agents[moment.running]
        row_in_world = agents.row - np.searchsorted(env.row_worlds, agents.world)
        added_ids = np.where(agents.row >= 0, -2 - row_in_world, -1)
        scenario_ids = np.array([each.scenario_id for each in worlds], object)
        pose = {"x": agents.x, "y": agents.y, "z": agents.z, "heading": agents.heading}
        self._held.append(
            {
                "scenario_id": scenario_ids[agents.world],
                "world": worlds[0].number + agents.world,
                "object_id": np.where(agents.index >= 0, agents.id, added_ids),
                "rollout": np.full(len(agents), repeat),
                "step": np.full(len(agents), moment.entry),
                **{name: np.where(agents.present, values, 0.0) for name, values in pose.items()},
                "valid": agents.present,
                "controlled": agents.row >= 0,
            }
        )
        self.lines += len(agents)
        self._held_lines += len(agents)
        if self._held_lines >= _HELD_LINES:
            with writing(self.path):
                self._flush()

    def _flush(self) -> None:
        held = self._held
        self._held = []
        self._held_lines = 0
        if held:
            self._table.write(
                {name: np.concatenate([each[name] for each in held]) for name in COLUMNS}
            )
