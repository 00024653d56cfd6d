"""A sheet of cells, the options for reading one, and the reader of CSV in any usual dialect."""

import csv
import functools
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

from worldbatch.pack.formats.headers import ColumnMap
from worldbatch.util.errors import InputError

# Empty rows and columns do not count.
MAX_ROWS = 100_000
MAX_COLUMNS = 500

MAX_CSV_CHARACTERS = 20 * 10**6  # characters

_SEPARATORS = [",", ";", "\t", "|"]
_MARKUP = re.compile(r"\s*<(\?xml|!doctype|html|table)\b", re.IGNORECASE)  # often named .xls
# The dialect is found from the start of the text.
_SAMPLE_LINES = 200
_SAMPLE_LENGTH = 30_000


@dataclass(frozen=True)
class NoValue:
    """A workbook's cell that is struck through, or holds an error or a formula with no result."""

    reason: str


class Measure(float):
    """A workbook's number, with the unit that its format shows."""

    unit: str

    def __new__(cls, number: float, unit: str) -> Self:
        measure = super().__new__(cls, number)
        measure.unit = unit
        return measure


# A workbook's numbers are not text, so their decimal mark is never in doubt.
Cell: TypeAlias = str | float | NoValue
Rows: TypeAlias = dict[int, list[Cell]]  # by their number in the spreadsheet


@dataclass(frozen=True)
class Sheet:
    """Rows that are not empty.

    Attributes:
        merged: What a merged cell shows beneath its first row, by row number and position.
        hidden: The rows that are hidden, by hand or by a filter.
        usual_mark: The decimal mark to assume in a number without a comma, where none is proved.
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
        if row[MAX_COLUMNS:].count("") < len(row) - MAX_COLUMNS:
            raise InputError(f"row {number}: a table can have up to {MAX_COLUMNS} columns")
        cells = [
            each if isinstance(each, float | NoValue) else str(each).strip()
            for each in row[:MAX_COLUMNS]
        ]
        if cells.count("") < len(cells):
            filled[number] = cells
        if len(filled) > MAX_ROWS:
            raise InputError(f"a table can have up to {MAX_ROWS:,} rows")
    return filled


def text_of(cell: Cell) -> str:
    if isinstance(cell, NoValue):
        return cell.reason
    if isinstance(cell, Measure):
        return f"{cell:.15g} {cell.unit}"
    return cell if isinstance(cell, str) else f"{cell:.15g}"


def read_csv(text: str) -> Sheet:
    if len(text) > MAX_CSV_CHARACTERS:
        raise InputError(f"a CSV file can have up to {MAX_CSV_CHARACTERS:,} characters")
    if _MARKUP.match(text):
        raise InputError("this is HTML or XML; open it in a spreadsheet, and save it as .xlsx")
    import clevercsv  # takes half a second, which the other formats need not spend

    sample = "\n".join(text[:_SAMPLE_LENGTH].split("\n")[:_SAMPLE_LINES])
    try:
        dialect = clevercsv.Sniffer().sniff(sample, delimiters=_SEPARATORS)
        if not dialect or not dialect.delimiter:
            raise InputError("the columns are not separated by commas, semicolons, tabs or bars")
        rows = filled_rows(_csv_rows(text, dialect))
    except (csv.Error, clevercsv.Error) as error:
        raise InputError(f"not readable as CSV: {error}") from None
    return Sheet(rows, usual_mark="." if dialect.delimiter == "," else None)


def _csv_rows(text: str, dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """Forgive stray quotes within a line, but not one that swallows the rows after it."""
    read = functools.partial(
        csv.reader,
        delimiter=dialect.delimiter,
        quotechar=dialect.quotechar or '"',  # the first quote may come after the sample
        escapechar="\\" if dialect.escapechar == "\\" else None,  # a guess of / makes 34 of 3/4
        skipinitialspace=True,
    )
    lines = io.StringIO(text).readlines()
    start = 0
    reader = read(lines)
    for number, row in enumerate(reader, start=1):
        try:
            if reader.line_num > start + 1:
                next(read(lines[start : reader.line_num], strict=True))
        except csv.Error:
            raise InputError(f"row {number}: a quote is opened and not closed") from None
        start = reader.line_num
        yield number, row
