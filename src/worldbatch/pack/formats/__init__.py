"""Readers of orders: CSV, workbooks, BED-BPP's JSON and thpack. `item_files` reads sequences.

A new format is a function that returns `Order`s, and a branch in `read_orders` or `_from_text`.
"""

import io
import os
from pathlib import Path
from typing import Any

import chardet

from worldbatch.pack.boxes import Order
from worldbatch.pack.formats.benchmarks import is_thpack, read_bed_bpp, read_thpack
from worldbatch.pack.formats.sheet import ReadOptions, read_csv
from worldbatch.pack.formats.spreadsheet import read_sheets
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded

MAX_FILE_BYTES = 200 * 10**6  # bytes

# The magic numbers of workbooks.
_XLSX = b"PK\x03\x04"
_XLS = b"\xd0\xcf\x11\xe0"


def read_orders(
    path: str | os.PathLike[str], *, encoding: str | None = None, **settings: Any
) -> list[Order]:
    """Return a file's orders. Its contents tell the format. `settings` are `ReadOptions`."""
    path = expanded(path)
    options = ReadOptions(**settings)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"an order file can have up to {MAX_FILE_BYTES // 10**6} MB")
        if content.startswith((_XLSX, _XLS)):
            from worldbatch.pack.formats.workbook import read_workbook  # openpyxl takes 0.2 s

            sheets = read_workbook(content, is_xlsx=content.startswith(_XLSX))
            orders = read_sheets(sheets, path.stem, options)
        else:
            orders = _from_text(_decoded(content, encoding), path, options)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not any(order.boxes for order in orders):
        raise InputError(f"{path}: there are no boxes")
    return orders


def _decoded(content: bytes, encoding: str | None) -> str:
    """Return text in which every kind of line end is a line feed.

    Detection can err where a file that is not Unicode has few accents: a lone "Niño" in
    Windows-1252 reads as "Nińo". The code pages of DOS and old Macs must be named.
    """
    # With the code pages of DOS and old Macs in the running, a short file often passes for one.
    era = chardet.EncodingEra.MODERN_WEB
    size = len(content) + 1
    encoding = encoding or chardet.detect(content, encoding_era=era, max_bytes=size)["encoding"]
    if encoding is None:
        raise InputError("this is neither a workbook nor text; if it is text, pass --encoding")
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{error}; name the file's encoding with --encoding") from None


def _from_text(text: str, path: Path, options: ReadOptions) -> list[Order]:
    start = text.lstrip()[:1]
    if not start:
        raise InputError("the file is empty")
    if start == "{" or path.suffix.lower() == ".json":
        return read_bed_bpp(text)
    if is_thpack(text):
        return read_thpack(text)
    return read_sheets({path.stem: read_csv(text)}, path.stem, options)
