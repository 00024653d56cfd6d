"""The cells of a CSV file or of one sheet of a workbook, and what the user says of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from worldbatch.pack.orders.formats.column_map import ColumnMap
from worldbatch.util.errors import InputError

# empty ones aside
MOST_ROWS = 100_000
MOST_COLUMNS = 500


@dataclass(frozen=True)
class NoValue:
    """A workbook's cell that holds an error, or a formula that was saved without its result."""

    reason: str


# A workbook's numbers are not text, so their decimal mark is never in doubt.
Cell: TypeAlias = str | float | NoValue
Rows: TypeAlias = dict[int, list[Cell]]  # by their number in the spreadsheet


@dataclass(frozen=True)
class Sheet:
    """Rows that are not empty.

    Attributes:
        merged: What a merged cell shows beneath its first row, by row number and place.
        hidden: The rows that are hidden, by hand or by a filter.
        usual_mark: The decimal mark to assume where no number proves either.
        label: What a warning about it starts with.
    """

    rows: Rows
    merged: Mapping[tuple[int, int], Cell] = field(default_factory=dict)
    hidden: frozenset[int] = frozenset()
    usual_mark: str | None = None
    label: str = ""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Settles what a table leaves open. Each is a flag of `worldbatch pack`."""

    decimal_mark: str | None = None
    columns: ColumnMap = field(default_factory=ColumnMap)
    sheet: str | None = None
    hidden_rows: Literal["include", "skip"] | None = None
    default_quantity: int | None = None


def filled_rows(rows: Iterable[tuple[int, Sequence[object]]]) -> Rows:
    filled: Rows = {}
    for number, row in rows:
        if row.count("") == len(row):  # a spreadsheet can save a million of these
            continue
        if row[MOST_COLUMNS:].count("") < len(row) - MOST_COLUMNS:
            raise InputError(f"row {number}: a table can have up to {MOST_COLUMNS} columns")
        cells = [
            each if isinstance(each, float | NoValue) else str(each).strip()
            for each in row[:MOST_COLUMNS]
        ]
        if cells.count("") < len(cells):
            filled[number] = cells
        if len(filled) > MOST_ROWS:
            raise InputError(f"a table can have up to {MOST_ROWS:,} rows")
    return filled


def text_of(cell: Cell) -> str:
    if isinstance(cell, NoValue):
        return cell.reason
    return cell if isinstance(cell, str) else f"{cell:.15g}"
