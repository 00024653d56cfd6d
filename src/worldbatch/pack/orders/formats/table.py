"""Orders from the rows of a spreadsheet, with one kind of box a row."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction

from worldbatch.core.errors import InputError
from worldbatch.pack.orders.formats import headers
from worldbatch.pack.orders.formats.headers import SIDES, UNITS, Column
from worldbatch.pack.orders.formats.sheet import Cell, Rows, Sheet, text_of
from worldbatch.pack.orders.order import Order, Tally
from worldbatch.pack.orders.rules import ANY_SIDE_UP, THIS_SIDE_UP, Box
from worldbatch.pack.orders.units import Amount, decimal_mark, parse_amount, split_size, unit_named

logger = logging.getLogger("worldbatch")

_UNSTATED = {"", "-", "\u2013", "\u2014", "n/a", "na", "null"}
_YES = re.compile(r"1(\.0)?|y(es)?|t(rue)?|x|ja?|oui|sim?|wahr|vrai|(this side )?up|[\u2713\u2714]")
_NO = re.compile(r"0(\.0)?|no?|f(alse)?|nein|nee|non|nao|falsch|faux")
_NUMBER = re.compile(r"\W*\d")
_NO_LIMIT = {"no limit", "unlimited"}
_PIECES = re.compile(r"(?<=\d)\s*(x|pcs?|pieces?|box(es)?|ctns?|ea|stk)\.?$", re.IGNORECASE)
_TOTAL = re.compile(
    r"((grand|sub|sous|zwischen|gesamt)[ -]?)?(total[es]?|totaal|sum(me)?|gesamt|ergebnis)"
    r"( (weight|qty|quantity|boxes|cartons|g[eé]n[eé]ral|\d.*))?(:.*)?"
    r"|.+ (total|ergebnis)",  # as Excel labels its subtotals
    re.IGNORECASE,
)
_HEADER_ROWS = 50  # among which the header is looked for
_MOST_ROWS_LISTED = 10


class NoHeaderError(InputError):
    """No row names a length, a width and a height."""


def read_table(sheet: Sheet, name: str, mark: str | None, tally: Tally) -> list[Order]:
    """Return a table's orders.

    Args:
        name: The order's id, where no column gives one.
        mark: The decimal mark, if the user has named it.
    """
    table = _Table(sheet, mark)
    length_unit, weight_unit = table.unit(SIDES), table.unit(("weight", "row_weight", "max_load"))
    orders: dict[str, list[Box]] = {}
    for ordinal, row in enumerate(table.rows, start=1):
        boxes = orders.setdefault(table.order(row) or name, [])
        if quantity := table.quantity(row):
            box = table.box(row, f"box {ordinal}", length_unit, weight_unit)
            try:
                tally.add(boxes, box, quantity)
            except InputError as error:
                raise table.fault(row, "quantity", error) from None
    for doubt in table.doubts():
        logger.warning("%s%s", sheet.label, doubt)
    return [
        Order(order, boxes, length_unit=length_unit, weight_unit=weight_unit)
        for order, boxes in orders.items()
    ]


def _find_header(rows: Rows) -> tuple[int, list[str], dict[str, Column]]:
    """Return the header's row, its titles and its columns."""
    texts = {row: list(map(text_of, rows[row])) for row in list(rows)[:_HEADER_ROWS]}
    for row, titles in texts.items():
        if headers.columns_of(titles):
            whole = headers.joined(texts.get(row - 1, []), titles)
            return row, whole, headers.columns_of(whole)
    for (row, titles), beneath in zip(texts.items(), list(texts.values())[1:], strict=False):
        sized = [place for place, text in enumerate(beneath) if split_size(text)]
        if columns := headers.columns_of(titles, sized):
            return row, titles, columns
    nearest = min(texts.values(), key=lambda row: len(headers.missing_sides(row)), default=[])
    missing = ", ".join(headers.missing_sides(nearest))
    found = f"; the likeliest header is {list(filter(None, nearest))!r:.200}" if nearest else ""
    raise NoHeaderError(f"there is no column for the {missing}{found}")


class _Table:
    """The rows of boxes beneath a header."""

    def __init__(self, sheet: Sheet, mark: str | None) -> None:
        start, self._header, self._columns = _find_header(sheet.rows)
        self._merged, self._unit_places = sheet.merged, headers.unit_columns(self._header)
        self._amounts: dict[tuple[int, str], Amount | None] = {}
        self.rows = {row: cells for row, cells in sheet.rows.items() if row > start}
        if self.rows:
            self._take_units(min(self.rows))
        self._notes = self._drop(self._notes_beneath())
        self._drop([row for row in self.rows if self._repeats_header(row)])
        cells = (self._cell(row, meaning) for row in self.rows for meaning in (*UNITS, "quantity"))
        texts = {cell for cell in cells if isinstance(cell, str)}
        self._mark = mark or decimal_mark(texts) or sheet.usual_mark
        self._totals = self._drop([row for row in self.rows if self._is_subtotal(row)])
        self._totals += self._drop([row for row in list(self.rows)[-1:] if self._is_sum(row)])
        self._has_orders = any(self._text(row, "order") for row in self.rows)

    def unit(self, meanings: Sequence[str]) -> str:
        """Return the first unit that these columns name, in their titles or else their cells."""
        present = [meaning for meaning in meanings if meaning in self._columns]
        named = {
            (row, meaning): amount.unit
            for row in self.rows
            for meaning in present
            if (amount := self._amount(row, meaning)) and amount.number
        }
        titled = [self._columns[meaning].unit for meaning in present]
        units = list(dict.fromkeys(filter(None, [*titled, *named.values()])))
        rows_with_units = {row for (row, _), unit in named.items() if unit}
        for row, meaning in (cell for cell, unit in named.items() if units and not unit):
            if len(units) > 1:
                mixed = " and ".join(units)
                raise self.fault(row, meaning, f"the table mixes {mixed}, and this has no unit")
            if not any(titled) and row not in rows_with_units:
                raise self.fault(row, meaning, f"this has no unit, but other rows have {units[0]}")
        return units[0] if units else ""

    def order(self, row: int) -> str:
        order = self._text(row, "order")
        if self._has_orders and not order:
            raise self.fault(row, "order", "it is empty, but other rows name their order")
        return order

    def quantity(self, row: int) -> int:
        amount = self._amount(row, "quantity")
        number = amount.number if amount else Fraction(1)
        if number.denominator != 1:
            raise self.fault(row, "quantity", f"{float(number):g} is not a whole number")
        return int(number)

    def box(self, row: int, stand_in_name: str, length_unit: str, weight_unit: str) -> Box:
        length, width, height = (self._side(row, side).to(length_unit) for side in SIDES)
        weight, max_load = self._amount(row, "weight"), self._amount(row, "max_load")
        if together := self._amount(row, "row_weight"):
            weight = Amount(together.number / self.quantity(row), together.unit)
        if self._answer(row, "stackable") is False:
            max_load = Amount(Fraction(0))
        vertical = THIS_SIDE_UP if self._answer(row, "upright") else ANY_SIDE_UP
        try:
            return Box(
                (length, width, height),
                weight.to(weight_unit) if weight else None,
                vertical,
                max_load.to(weight_unit) if max_load else None,
                name=self._text(row, "name") or stand_in_name,
            )
        except InputError as error:
            raise self.fault(row, "", error) from None

    def doubts(self) -> Iterator[str]:
        """Yield what was passed over or assumed."""
        listed = {
            "rows taken for totals, not for boxes": self._totals,
            "rows taken for notes, not for boxes": self._notes,
            "rows without a quantity are taken for one box each": self._blanks("quantity"),
            "rows without a weight": self._blanks("weight") + self._blanks("row_weight"),
        }
        for doubt, rows in listed.items():
            if rows:
                more = ", ..." * (len(rows) > _MOST_ROWS_LISTED)
                yield f"{doubt}: {', '.join(map(str, rows[:_MOST_ROWS_LISTED]))}{more}"
        if column := self._columns.get("row_weight"):
            yield f"{column.title!r} is taken for the weight of all the boxes of a row"
        used = {column.place for column in self._columns.values()}
        used |= {i for i in self._unit_places if any(map(unit_named, self._texts(i)))}
        spare = {
            place: f"{title!r:.60}" if title else f"column {place + 1}, which has no title"
            for place, title in enumerate(self._header)
            if place not in used and (title or any(self._texts(place)))
        }
        if spare:
            yield f"columns not used: {', '.join(spare.values())}"
        could_count = any(all(map(str.isdecimal, self._texts(place))) for place in spare)
        if could_count and "quantity" not in self._columns:
            yield "each row is taken for one box; if a column counts them, title it Quantity"

    def fault(self, row: int, meaning: str, cause: object) -> InputError:
        column = f", column {self._columns[meaning].title!r}" if meaning in self._columns else ""
        return InputError(f"row {row}{column}: {cause}")

    def _drop(self, rows: list[int]) -> list[int]:
        for row in rows:
            del self.rows[row]
        return rows

    def _take_units(self, row: int) -> None:
        """Move a row of units beneath the header into it."""
        if not all(unit_named(text := self._text(row, side)) or text == "-" for side in SIDES):
            return
        titles = self._header.copy()
        for meaning, column in self._columns.items():
            text = self._text(row, meaning).strip("-()[]")
            if meaning in UNITS and text and unit_named(text) != column.unit:
                titles[column.place] += f" ({text})"
        self._columns = headers.columns_of(titles) or self._columns
        del self.rows[row]

    def _notes_beneath(self) -> list[int]:
        """Return the last rows, if an empty one sets them apart and they count no box."""
        notes: list[int] = []
        for row in reversed(self.rows):
            if any(_NUMBER.match(self._text(row, meaning)) for meaning in (*SIDES, "quantity")):
                break
            notes.append(row)
        while notes and notes[-1] - 1 in self.rows:
            notes.pop()
        return notes[::-1] if len(notes) < len(self.rows) else []

    def _repeats_header(self, row: int) -> bool:
        if any(map(text_of, self.rows[row][len(self._header) :])):
            raise InputError(f"row {row} has more cells than the header; is a comma not in quotes?")
        return self.rows[row] == self._header

    def _is_subtotal(self, row: int) -> bool:
        return not self._is_sized(row) and self._says_total(row)

    def _is_sum(self, last: int) -> bool:
        """Tell whether the last row adds up the others' sides, or their quantities alone."""
        if self._says_total(last):
            summed: Sequence[str] = SIDES
        elif not any(self._text(last, meaning) for meaning in (*SIDES, "name")):
            summed = ["quantity"]
        else:
            return False
        columns = ([self._amount(row, meaning) for row in self.rows] for meaning in summed)
        return all(
            total and math.isclose(total.number, sum(x.number for x in above if x), rel_tol=0.01)
            for *above, total in columns
        )

    def _says_total(self, row: int) -> bool:
        return any(_TOTAL.fullmatch(text_of(cell)) for cell in self.rows[row])

    def _is_sized(self, row: int) -> bool:
        return all(self._text(row, side).lower() not in _UNSTATED for side in SIDES)

    def _blanks(self, meaning: str) -> list[int]:
        present = meaning in self._columns
        return [row for row in self.rows if present and not self._amount(row, meaning)]

    def _at(self, row: int, place: int) -> Cell:
        return self.rows[row][place] if place < len(self.rows[row]) else ""

    def _texts(self, place: int) -> Iterator[str]:
        return (text_of(self._at(row, place)) for row in self.rows)

    def _text(self, row: int, meaning: str) -> str:
        return text_of(self._cell(row, meaning))

    def _cell(self, row: int, meaning: str) -> Cell:
        if not (column := self._columns.get(meaning)):
            return ""
        cell = self._at(row, column.place)
        if column.part is not None:
            return sides[column.part] if (sides := split_size(text_of(cell))) else cell
        # Rows that share their sides list what is in one box, and must not each become a box.
        return cell if meaning in SIDES else self._merged.get((row, column.place), cell)

    def _amount(self, row: int, meaning: str) -> Amount | None:
        if meaning in self._columns and (row, meaning) not in self._amounts:
            try:
                self._amounts[row, meaning] = self._parse(row, meaning)
            except InputError as error:
                raise self.fault(row, meaning, error) from None
        return self._amounts.get((row, meaning))

    def _parse(self, row: int, meaning: str) -> Amount | None:
        cell, column, units = (
            self._cell(row, meaning),
            self._columns[meaning],
            UNITS.get(meaning, {}),
        )
        text = _PIECES.sub("", text_of(cell)) if meaning == "quantity" else text_of(cell)
        if text.lower() in _UNSTATED or (meaning == "max_load" and text.lower() in _NO_LIMIT):
            return None
        if column.part is not None and not split_size(text_of(self._at(row, column.place))):
            raise InputError(f"{text!r:.60} is not three sides, such as 40 x 30 x 20")
        number, unit = parse_amount(text, units, self._mark if isinstance(cell, str) else ".")
        if number < 0:
            raise InputError(f"{float(number):g} is negative")
        beside = (unit_named(text_of(self._at(row, place))) or "" for place in self._unit_places)
        return Amount(number, unit or column.unit or next((u for u in beside if u in units), ""))

    def _side(self, row: int, side: str) -> Amount:
        amount = self._amount(row, side)
        if not amount or not amount.number:
            found = repr(text) if (text := self._text(row, side)) else "nothing"
            raise self.fault(row, side, f"expected a size above 0, but found {found}")
        return amount

    def _answer(self, row: int, meaning: str) -> bool | None:
        answer = self._text(row, meaning)
        word = headers.folded(answer)
        if word in _UNSTATED:
            return None
        if not (_YES.fullmatch(word) or _NO.fullmatch(word)):
            raise self.fault(row, meaning, f"{answer!r:.60} is neither yes nor no")
        return bool(_YES.fullmatch(word))
