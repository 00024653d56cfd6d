"""Orders from the sheets of a spreadsheet, with one kind of box a row."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping

from worldbatch.pack.orders.formats import ambiguity
from worldbatch.pack.orders.formats.column_map import flag_for
from worldbatch.pack.orders.formats.headers import SIDES
from worldbatch.pack.orders.formats.sheet import ReadOptions, Sheet, text_of
from worldbatch.pack.orders.formats.table import HEADER_ROWS, NoHeaderError, Table, listed
from worldbatch.pack.orders.order import Order, Tally
from worldbatch.pack.orders.rules import ANY_SIDE_UP, THIS_SIDE_UP, Box
from worldbatch.pack.orders.units import Amount
from worldbatch.util.errors import InputError, unknown
from worldbatch.util.text import printable

logger = logging.getLogger("worldbatch")

_PERMISSIONS = ("stackable", "tiltable", "rotatable")


def read_sheets(sheets: Mapping[str, Sheet], name: str, options: ReadOptions) -> list[Order]:
    """Read every sheet that has a header. Where there are several, ids name the sheet.

    Args:
        name: The order's id, where neither a column nor a sheet gives one.
    """
    if options.sheet is not None:
        if options.sheet not in sheets:
            raise unknown("sheet", options.sheet, list(map(printable, sheets)))
        sheets = {options.sheet: sheets[options.sheet]}
    tops = (itertools.islice(sheet.rows.values(), HEADER_ROWS) for sheet in sheets.values())
    options.columns.check_titles(text_of(cell) for top in tops for row in top for cell in row)
    found: dict[str, list[Order]] = {}
    complaints: dict[str, str] = {}
    tally = Tally()
    for title, sheet in sheets.items():
        try:
            found[title] = _TableReader(Table(sheet, options)).orders(name, tally, sheet.label)
        except NoHeaderError as error:
            complaints[title] = f"{sheet.label}{error}"
        except InputError as error:
            raise InputError(f"{sheet.label}{error}") from None
    if not found:
        raise InputError(next(iter(complaints.values()), "every sheet is empty"))
    for title, complaint in complaints.items():
        if _could_list_boxes(sheets[title]):
            raise InputError(f"{complaint}, or read one sheet alone with --sheet")
        logger.warning("skipped %s", complaint.partition("; ")[0])
    if len(found) == 1:
        return found.popitem()[1]
    return [
        dataclasses.replace(order, id=title if order.id == name else f"{title}/{order.id}")
        for title, orders in found.items()
        for order in orders
    ]


def _could_list_boxes(sheet: Sheet) -> bool:
    counts = (sum(isinstance(cell, float) for cell in row) for row in sheet.rows.values())
    return max(counts) >= len(SIDES)


class _TableReader:
    def __init__(self, table: Table) -> None:
        ambiguity.check(table)
        self._table = table
        self._length_unit = table.unit(SIDES)
        self._weight_unit = table.unit(("weight", "total_weight", "max_load"))
        self._has_orders = any(table.text(row, "order") for row in table.rows)
        self._blank_allows = {meaning: self._blank_means(meaning) for meaning in _PERMISSIONS}

    def orders(self, name: str, tally: Tally, label: str) -> list[Order]:
        table = self._table
        orders = dict[str, list[Box]]()
        for ordinal, row in enumerate(table.rows, start=1):
            boxes = orders.setdefault(self._order(row) or name, [])
            if table.amount(row, "quantity") and not table.quantity(row):
                continue
            box = self._box(row, f"box {ordinal}")
            quantity = table.quantity(row)
            try:
                tally.add(boxes, box, quantity)
            except InputError as error:
                raise table.fault(row, "quantity", error) from None
        ambiguity.check_weight(table, self._weight_unit)
        for warning in self._warnings():
            logger.warning("%s%s", label, warning)
        return [
            Order(order, boxes, length_unit=self._length_unit, weight_unit=self._weight_unit)
            for order, boxes in orders.items()
        ]

    def _order(self, row: int) -> str:
        order = self._table.text(row, "order")
        if self._has_orders and not order:
            raise self._table.fault(row, "order", "it is empty, but other rows name their order")
        return order

    def _blank_means(self, meaning: str) -> bool:
        """In a column of ticks a blank is no, and among noes it is yes."""
        answers = {row: self._table.answer(row, meaning) for row in self._table.rows}
        if len(set(answers.values())) == 3:
            blank = next(row for row, answer in answers.items() if answer is None)
            ignoring = flag_for({self._table.columns[meaning].key: "ignore"})
            cause = f"it is empty, where others say yes or no; fill it in, or pass {ignoring}"
            raise self._table.fault(blank, meaning, cause)
        return True not in answers.values()

    def _allows(self, row: int, meaning: str) -> bool:
        answer = self._table.answer(row, meaning)
        return self._blank_allows[meaning] if answer is None else answer

    def _box(self, row: int, stand_in_name: str) -> Box:
        table = self._table
        length, width, height = (table.side(row, side).to(self._length_unit) for side in SIDES)
        turns = self._allows(row, "rotatable")
        tilts = turns and self._allows(row, "tiltable") and not table.answer(row, "upright")
        weight = self._weight(row)
        max_load = self._max_load(row)
        try:
            return Box(
                (length, width, height),
                weight,
                ANY_SIDE_UP if tilts else THIS_SIDE_UP,
                max_load,
                turns,
                name=table.text(row, "name") or stand_in_name,
                row=row,
            )
        except InputError as error:
            raise table.fault(row, "", error) from None

    def _weight(self, row: int) -> float | None:
        table = self._table
        unit = self._weight_unit
        each = table.amount(row, "weight")
        together = table.amount(row, "total_weight")
        if each and together:
            ambiguity.check_weights_agree(table, row, each.to(unit), together.to(unit))
        if together and not each:
            each = Amount(together.number / max(table.quantity(row), 1), together.unit)
        return each.to(unit) if each else None

    def _max_load(self, row: int) -> float | None:
        is_fragile = self._table.answer(row, "fragile")
        stated = self._table.amount(row, "max_load")
        if not self._allows(row, "stackable") or (is_fragile and not stated):
            return 0
        return stated.to(self._weight_unit) if stated else None

    def _warnings(self) -> Iterator[str]:
        table = self._table
        weights = [meaning for meaning in ("weight", "total_weight") if meaning in table.columns]
        unweighed = [row for row in table.rows if not any(table.amount(row, w) for w in weights)]
        passed_over = {
            "rows taken for totals, not for boxes": table.totals,
            "rows taken for notes, not for boxes": table.notes,
            "rows without a weight": unweighed if weights else [],
        }
        for warning, rows in passed_over.items():
            if rows:
                yield f"{warning}: {listed(rows)}"
        if unread := ambiguity.unread_columns(table):
            yield f"columns not used: {', '.join(column.label for column in unread)}"
