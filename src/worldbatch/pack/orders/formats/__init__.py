"""Reads orders from CSV, workbooks, BED-BPP's JSON and thpack files."""

import io
import os
from pathlib import Path
from typing import Any

import chardet

from worldbatch.pack.orders.formats.bed_bpp import read_bed_bpp
from worldbatch.pack.orders.formats.delimited import read_csv
from worldbatch.pack.orders.formats.sheet import ReadOptions
from worldbatch.pack.orders.formats.spreadsheet import read_sheets
from worldbatch.pack.orders.formats.thpack import is_thpack, read_thpack
from worldbatch.pack.orders.formats.workbook import XLS, XLSX, read_workbook
from worldbatch.pack.orders.order import Order
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded

LARGEST_FILE = 200 * 10**6  # bytes


def read_orders(
    path: str | os.PathLike[str], *, encoding: str | None = None, **settings: Any
) -> list[Order]:
    """Return a file's orders. Its contents tell the format. `settings` are `ReadOptions`."""
    path = expanded(path)
    options = ReadOptions(**settings)
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise InputError(f"an order file can have up to {LARGEST_FILE // 10**6} MB")
        if content.startswith((XLSX, XLS)):
            orders = read_sheets(read_workbook(content), path.stem, options)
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
    """Return text in which every kind of line end is a line feed."""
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
