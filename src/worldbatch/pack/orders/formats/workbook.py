"""Workbooks: xlsx, and the other kinds that calamine reads."""

import contextlib
import dataclasses
import io
import logging
import re
import zipfile
from collections.abc import Iterator

from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from worldbatch.core.errors import InputError
from worldbatch.pack.orders.formats.sheet import Sheet, filled_rows
from worldbatch.pack.orders.formats.table import NoHeaderError, read_table
from worldbatch.pack.orders.order import Order, Tally

logger = logging.getLogger("worldbatch")

LARGEST_UNPACKED = 100 * 10**6  # bytes
MOST_CELLS = 5 * 10**6  # from A1 to a sheet's last row and column, empty or not

_ZIP, _XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,7})(\d{1,10})"[^<>/]*>')


def is_workbook(content: bytes) -> bool:
    return content.startswith((_ZIP, _XLS))


def read_workbook(content: bytes, name: str, mark: str | None) -> list[Order]:
    """Read every visible sheet that has a header. Where there are several, ids name the sheet."""
    found: dict[str, list[Order]] = {}
    complaints, tally = [], Tally()
    for title, sheet in _sheets(content):
        try:
            found[title] = read_table(sheet, name, mark, tally)
        except NoHeaderError as error:
            complaints.append(f"{sheet.label}{error}")
        except InputError as error:
            raise InputError(f"{sheet.label}{error}") from None
    if not found:
        raise InputError(complaints[0] if complaints else "every sheet is empty")
    for complaint in complaints:
        logger.warning("skipped %s", complaint)
    if len(found) == 1:
        return found.popitem()[1]
    return [
        dataclasses.replace(order, id=title if order.id == name else f"{title}/{order.id}")
        for title, orders in found.items()
        for order in orders
    ]


def _sheets(content: bytes) -> Iterator[tuple[str, Sheet]]:
    with _unreadable():
        if content.startswith(_ZIP):
            _check_archive(zipfile.ZipFile(io.BytesIO(content)))
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    for each in book.sheets_metadata:
        if each.visible == SheetVisibleEnum.Visible:
            with _unreadable():
                sheet = _contents(book.get_sheet_by_name(each.name))
            if sheet.rows:
                yield each.name, sheet


@contextlib.contextmanager
def _unreadable() -> Iterator[None]:
    try:
        yield
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in calamine's Rust is no `Exception`
        raise InputError(f"not readable as a workbook: {str(error)!r:.200}") from None


def _check_archive(archive: zipfile.ZipFile) -> None:
    """Calamine takes memory for every cell up to the farthest, and aborts if there is none."""
    parts = [each for each in archive.infolist() if each.filename.endswith((".xml", ".bin"))]
    if sum(part.file_size for part in parts) > LARGEST_UNPACKED:
        raise InputError(f"a workbook can unpack to {LARGEST_UNPACKED // 10**6} MB at most")
    for part in parts:
        last_row, last_column = 0, b""
        with archive.open(part) as file:
            for cell in _FILLED_CELL.finditer(file.read(part.file_size)):
                last_row = max(last_row, int(cell[2]))
                last_column = max(last_column, cell[1].rjust(7))
        columns = sum((letter - 64) * 26**n for n, letter in enumerate(last_column.strip()[::-1]))
        _check_reach(last_row, columns)


def _check_reach(rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS:
        raise InputError(
            f"a sheet reaches row {rows:,} and column {columns:,}, but can span {MOST_CELLS:,} "
            "cells at most; clear any stray cell, which Ctrl+End finds"
        )


def _contents(sheet: CalamineSheet) -> Sheet:
    last_row, last_place = sheet.end or (0, 0)
    _check_reach(last_row + 1, last_place + 1)
    rows = filled_rows(sheet.to_python(skip_empty_area=False))
    spans = [
        (top + 1, range(top + 2, min(bottom, last_row) + 2), left)
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ()
        if left < len(rows.get(top + 1, ()))
    ]
    if sum(len(beneath) for _, beneath, _ in spans) > MOST_CELLS:
        raise InputError(f"sheet {sheet.name!r}: its merged cells overlap")
    merged = {
        (row, place): rows[top][place]
        for top, beneath, place in spans
        for row in beneath
        if row in rows
    }
    return Sheet(rows, merged, label=f"sheet {sheet.name!r}: ")
