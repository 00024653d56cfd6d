"""The cells of a CSV file or of one sheet of a workbook."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from worldbatch.core.errors import InputError

MOST_ROWS, MOST_COLUMNS = 100_000, 500  # empty ones aside

# A workbook's numbers are not text, so their decimal mark is never in doubt.
Cell: TypeAlias = str | float
Rows: TypeAlias = dict[int, list[Cell]]  # by their number in the spreadsheet


@dataclass(frozen=True)
class Sheet:
    """Rows that are not empty.

    Attributes:
        merged: What a merged cell shows beneath its first row, by row number and place.
        usual_mark: The decimal mark to assume where no number proves either.
        label: What a warning about it starts with.
    """

    rows: Rows
    merged: Mapping[tuple[int, int], Cell] = field(default_factory=dict)
    usual_mark: str | None = None
    label: str = ""


def filled_rows(rows: Iterable[Sequence[object]]) -> Rows:
    filled: Rows = {}
    for number, row in enumerate(rows, start=1):
        if row.count("") == len(row):  # a spreadsheet can save a million of these
            continue
        if row[MOST_COLUMNS:].count("") < len(row) - MOST_COLUMNS:
            raise InputError(f"row {number}: a table can have up to {MOST_COLUMNS} columns")
        cells = [
            each if isinstance(each, float) else str(each).strip() for each in row[:MOST_COLUMNS]
        ]
        if cells.count("") < len(cells):
            filled[number] = cells
        if len(filled) > MOST_ROWS:
            raise InputError(f"a table can have up to {MOST_ROWS:,} rows")
    return filled


def text_of(cell: Cell) -> str:
    return cell if isinstance(cell, str) else f"{cell:.15g}"
