"""CSV, in any of the usual dialects."""

import csv
import functools
import io
from collections.abc import Iterator
from typing import Any

from worldbatch.pack.orders.formats.sheet import Sheet, filled_rows
from worldbatch.util.errors import InputError

LONGEST_TEXT = 20 * 10**6  # characters

_SEPARATORS = [",", ";", "\t", "|"]
# from which the dialect is found
_SAMPLE_LINES = 200
_SAMPLE_LENGTH = 30_000


def read_csv(text: str) -> Sheet:
    if len(text) > LONGEST_TEXT:
        raise InputError(f"a CSV file can have up to {LONGEST_TEXT:,} characters")
    import clevercsv  # takes half a second, which the other formats need not spend

    sample = "\n".join(text[:_SAMPLE_LENGTH].split("\n")[:_SAMPLE_LINES])
    try:
        dialect = clevercsv.Sniffer().sniff(sample, delimiters=_SEPARATORS)
        if not dialect or not dialect.delimiter:
            raise InputError("the columns are not separated by commas, semicolons, tabs or bars")
        rows = filled_rows(_rows(text, dialect))
    except (csv.Error, clevercsv.Error) as error:
        raise InputError(f"not readable as CSV: {error}") from None
    return Sheet(rows, usual_mark="." if dialect.delimiter == "," else None)


def _rows(text: str, dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """Forgive stray quotes within a line, but not one that swallows the rows after it."""
    read = functools.partial(
        csv.reader,
        delimiter=dialect.delimiter,
        quotechar=dialect.quotechar or '"',  # the first quote may come after the sample
        escapechar=dialect.escapechar or None,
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
