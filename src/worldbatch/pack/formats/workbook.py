"""The visible sheets of .xlsx and .xls workbooks, with their error cells and hidden rows."""

import functools
import io
import logging
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import openpyxl
import xlrd
from openpyxl.styles.numbers import BUILTIN_FORMATS_MAX_SIZE
from openpyxl.utils import get_column_letter
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.functions import fromstring

from worldbatch.pack.formats.sheet import MAX_COLUMNS, Measure, NoValue, Rows, Sheet, filled_rows
from worldbatch.pack.formats.units import unit_named
from worldbatch.util.errors import InputError

logger = logging.getLogger("worldbatch")

MAX_UNPACKED_BYTES = 100 * 10**6  # bytes
_MAX_MERGED = 5 * 10**6  # cells
# Such as 0.0 "kg". A comma after the last digit would show thousands.
_FORMAT_WITH_UNIT = re.compile(r'(General|[#0?., /]*[#0?])(?P<text>( |\\.|"[^"]*")+)(_.)?(;.*)?')


def read_workbook(content: bytes, is_xlsx: bool) -> dict[str, Sheet]:
    """Return the sheets that are not empty, by their names."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles that openpyxl could not save
            sheets = dict(_read_xlsx(content) if is_xlsx else _read_xls(content))
    except InputError:
        raise
    except Exception as error:  # on a damaged file, the libraries raise almost anything
        raise InputError(f"not readable as a workbook: {str(error)!r:.200}") from None
    return {title: sheet for title, sheet in sheets.items() if sheet.rows}


def _read_xlsx(content: bytes) -> Iterator[tuple[str, Sheet]]:
    archive = zipfile.ZipFile(io.BytesIO(content))
    if {"mimetype", "xl/workbook.bin"} & set(archive.namelist()):
        raise InputError(".ods and .xlsb workbooks are not read; save it as .xlsx")
    parts = [each for each in archive.infolist() if not each.filename.startswith("xl/media/")]
    if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
        raise InputError(f"a workbook can unpack to {MAX_UNPACKED_BYTES // 10**6} MB at most")
    book: Any = openpyxl.load_workbook(io.BytesIO(content), read_only=True, keep_links=False)
    # XlsxWriter saves 0 for each formula, and asks the spreadsheet to calculate them on opening.
    calculation = fromstring(archive.read("xl/workbook.xml")).find("{*}calcPr[@fullCalcOnLoad='1']")
    fonts = {index for index, font in enumerate(book._fonts) if font.strike}
    struck = {index for index, style in enumerate(book._cell_styles) if style.fontId in fonts}
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            logger.warning("skipped the hidden sheet %r", sheet.title)
            continue
        with sheet._get_source() as source:
            parser = _Parser(source, sheet._shared_strings, True, book.epoch, book._date_formats)
            parser.is_uncalculated = calculation is not None
            parser.formats = _number_formats(book)
            parser.struck = struck
            rows = filled_rows((number, _dense(cells)) for number, cells in parser.parse())
        hidden = (
            int(number)
            for number, row in parser.row_dimensions.items()
            if row.get("hidden") in ("1", "true") or float(row.get("ht", 1)) == 0
        )
        ranges = parser.merged_cells.mergeCell if parser.merged_cells else ()
        spans = [(each.min_row, each.max_row, each.min_col - 1) for each in ranges]
        yield sheet.title, _sheet(sheet.title, rows, spans, hidden)


def _number_formats(book: Any) -> dict[int, str]:
    """Return the workbook's own formats by style. No built-in one shows a unit."""
    own = dict(enumerate(book._number_formats, start=BUILTIN_FORMATS_MAX_SIZE))
    return {index: own.get(style.numFmtId, "") for index, style in enumerate(book._cell_styles)}


def _as_shown(number: float, number_format: str) -> float:
    unit = _unit_shown(number_format)
    return Measure(number, unit) if unit else number


@functools.lru_cache(maxsize=256)
def _unit_shown(number_format: str) -> str | None:
    found = _FORMAT_WITH_UNIT.fullmatch(number_format)
    return unit_named(re.sub(r'\\(.)|"', r"\1", found["text"])) if found else None


class _Parser(WorkSheetParser):  # type: ignore[misc]
    """openpyxl's own parser. Its public readers each hide something: formulas, or hidden rows."""

    is_uncalculated = False
    formats: dict[int, str]  # by style
    struck: set[int]  # styles

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell: dict[str, Any] = super().parse_cell(element)
        value = cell["value"]
        row = cell["row"]
        position = cell["column"] - 1
        is_unsaved = value is None and element.get("t") != "str"
        is_placeholder = value == 0 and self.is_uncalculated
        if cell["data_type"] == "e":
            cell["value"] = _error(row, position, value)
        elif (is_unsaved or is_placeholder) and element.find(FORMULA_TAG) is not None:
            cell["value"] = NoValue(
                f"cell {_address(row, position)} is a formula that was saved without its value; "
                "recalculate the workbook in a spreadsheet, and save it"
            )
        elif type(value) in (int, float) and cell["style_id"] in self.struck:
            cell["value"] = _struck(row, position)
        elif type(value) in (int, float):
            cell["value"] = _as_shown(value, self.formats.get(cell["style_id"], ""))
        return cell


def _dense(cells: list[dict[str, Any]]) -> list[object]:
    values = {min(cell["column"] - 1, MAX_COLUMNS): cell["value"] for cell in cells}
    filled = {position: value for position, value in values.items() if value is not None}
    row = (filled.get(position, "") for position in range(max(filled, default=-1) + 1))
    return [float(value) if type(value) is int else value for value in row]


def _read_xls(content: bytes) -> Iterator[tuple[str, Sheet]]:
    book = xlrd.open_workbook(
        file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO()
    )
    for sheet in book.sheets():
        if sheet.visibility:
            logger.warning("skipped the hidden sheet %r", sheet.name)
            continue
        rows = filled_rows(
            (
                number,
                [_xls_value(book, cell, number, position) for position, cell in enumerate(row)],
            )
            for number, row in enumerate(sheet.get_rows(), start=1)
        )
        hidden = (index + 1 for index, row in sheet.rowinfo_map.items() if row.hidden)
        spans = [(top + 1, bottom, left) for top, bottom, left, _ in sheet.merged_cells]
        yield sheet.name, _sheet(sheet.name, rows, spans, hidden)


def _xls_value(book: Any, cell: Any, row: int, position: int) -> object:
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return _error(row, position, xlrd.error_text_from_code[cell.value])
    if cell.ctype == xlrd.XL_CELL_DATE:
        return xlrd.xldate_as_datetime(cell.value, 0)
    if cell.ctype == xlrd.XL_CELL_NUMBER:
        style = book.xf_list[cell.xf_index]
        if book.font_list[style.font_index].struck_out:
            return _struck(row, position)
        number_format = book.format_map.get(style.format_key)
        return _as_shown(cell.value, getattr(number_format, "format_str", None) or "")
    return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value


def _error(row: int, position: int, code: str) -> NoValue:
    return NoValue(f"cell {_address(row, position)} holds the error {code!r:.20}")


def _struck(row: int, position: int) -> NoValue:
    return NoValue(f"cell {_address(row, position)} is struck through; delete or restore it")


def _address(row: int, position: int) -> str:
    return f"{get_column_letter(position + 1)}{row}"


def _sheet(
    title: str, rows: Rows, spans: Iterable[tuple[int, int, int]], hidden: Iterable[int]
) -> Sheet:
    """`spans` gives the first row, the last row and the position of each merged cell."""
    last_row = max(rows, default=0)
    filled = [
        (top, range(top + 1, min(bottom, last_row) + 1), position)
        for top, bottom, position in spans
        if position < len(rows.get(top, ()))
    ]
    if sum(len(beneath) for _, beneath, _ in filled) > _MAX_MERGED:
        raise InputError(f"sheet {title!r}: its merged cells overlap")
    merged = {
        (row, position): rows[top][position]
        for top, beneath, position in filled
        for row in beneath
        if row in rows
    }
    return Sheet(rows, merged, frozenset(hidden), label=f"sheet {title!r}: ")
