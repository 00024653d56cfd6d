"""Orders from the sheets of a spreadsheet, with one box type a row.

A table is refused if something unread in it could change a count, a weight or a box's safety.
"""

import dataclasses
import itertools
import logging
import math
import re
from collections.abc import Iterator, Mapping

from worldbatch.pack.boxes import ANY_SIDE_UP, MAX_ORDER_BOXES, THIS_SIDE_UP, Box, BoxCounter, Order
from worldbatch.pack.formats import headers
from worldbatch.pack.formats.headers import SIDES, Column, flag_for
from worldbatch.pack.formats.marks import Marks, instructions_in, parse_marks, speaks_of_handling
from worldbatch.pack.formats.sheet import NoValue, ReadOptions, Sheet, text_of
from worldbatch.pack.formats.table import (
    COUNT_WORDS,
    HEADER_ROWS,
    UNSTATED,
    WEIGHED,
    NoHeaderError,
    Table,
    listed,
    parse_yes_no,
)
from worldbatch.pack.formats.units import Amount, split_size, unit_named
from worldbatch.pack.formats.vocabulary import folded
from worldbatch.util.errors import InputError, unknown
from worldbatch.util.text import printable

logger = logging.getLogger("worldbatch")

_PERMISSIONS = ("stackable", "tiltable", "rotatable")
_AMOUNT = re.compile(r"['+]?\d[\d.,'/ ]*([^\W\d_]{1,8}\.?|\")?")
_DATE = re.compile(r"\d{1,4}([./])\d{1,2}\1\d{2,4}")
_MONEY = re.compile(r".*(usd|eur|gbp|chf|cny|rmb)", re.IGNORECASE)
_COUNT_WORD = re.compile(rf"({COUNT_WORDS})\.?")
# The columns that overrule an instruction in a name.
_OVERRULING = {
    "fragile": {"max_load", "fragile", "stackable", "no_stack"},
    "upright": {"upright", "tiltable", "rotatable"},
}
_ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+\d\d")  # as Excel saves a long number in CSV
_OF_DELIVERY = re.compile(r"deliver|(un|off)load|loading|priorit|liefer|livraison|entrega")
_SHORTEST_NUMBERING = 4  # rows; fewer could be quantities by chance
_CLOSE = 0.02  # totals are rounded
_DENSEST = 8000.0  # kg/m³, of solid steel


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
    counter = BoxCounter()
    for title, sheet in sheets.items():
        try:
            found[title] = _TableReader(Table(sheet, options)).orders(name, counter, sheet.label)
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
    for row in sheet.rows.values():
        numbers = sum(isinstance(cell, float) or _is_amount(text_of(cell)) for cell in row)
        if numbers >= len(SIDES) or (numbers and any(split_size(text_of(cell)) for cell in row)):
            return True
    return False


class _TableReader:
    def __init__(self, table: Table) -> None:
        _check_ambiguity(table)
        self._table = table
        self._length_unit = table.unit(SIDES)
        self._weight_unit = table.unit(WEIGHED)
        self._has_orders = any(table.text(row, "order") for row in table.rows)
        self._has_stops = "stop" in table.columns and table.stated(table.columns["stop"].position)
        self._blank_allows = {meaning: self._blank_means(meaning) for meaning in _PERMISSIONS}
        self._marks = {row: self._read_marks(row) for row in table.rows}

    def orders(self, name: str, counter: BoxCounter, label: str) -> list[Order]:
        table = self._table
        orders = dict[str, list[Box]]()
        for ordinal, row in enumerate(table.rows, start=1):
            boxes = orders.setdefault(self._order(row) or name, [])
            if table.amount(row, "quantity") and not table.quantity(row):
                continue
            box = self._box(row, f"box {ordinal}")
            quantity = table.quantity(row)
            try:
                counter.add(boxes, box, quantity)
            except InputError as error:
                raise table.fault(row, "quantity", error) from None
        _check_weight_meaning(table, self._weight_unit)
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
        if _ROUNDED.fullmatch(order):
            raise self._table.fault(row, "order", f"{order} has lost digits; save it as text")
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

    def _read_marks(self, row: int) -> Marks:
        table = self._table
        text = table.text(row, "handling")
        try:
            marks = parse_marks("" if text.lower() in UNSTATED else text)
            answer = parse_yes_no(text)
            is_negated = answer is None and False in map(parse_yes_no, marks.others)
            if (marks.others and answer) or is_negated:
                raise InputError(f"{text!r} does not say how to handle the box")
            return marks
        except InputError as error:
            ignoring = flag_for({table.columns["handling"].key: "ignore"})
            cause = f"{error}; say it in a column such as Max load, or pass {ignoring}"
            raise table.fault(row, "handling", cause) from None

    def _is_marked(self, row: int, meaning: str) -> bool:
        return self._table.answer(row, meaning) or meaning in self._marks[row].meanings

    def _allows(self, row: int, meaning: str) -> bool:
        answer = self._table.answer(row, meaning)
        return self._blank_allows[meaning] if answer is None else answer

    def _box(self, row: int, stand_in_name: str) -> Box:
        table = self._table
        length, width, height = (table.side(row, side).to(self._length_unit) for side in SIDES)
        turns = self._allows(row, "rotatable")
        tilts = turns and self._allows(row, "tiltable") and not self._is_marked(row, "upright")
        weight = self._weight(row)
        max_load = self._max_load(row)
        stop = table.stop(row) if self._has_stops else None
        try:
            return Box(
                (length, width, height),
                weight,
                ANY_SIDE_UP if tilts else THIS_SIDE_UP,
                max_load,
                turns,
                name=table.text(row, "name") or stand_in_name,
                row=row,
                stop=stop,
            )
        except InputError as error:
            raise table.fault(row, "", error) from None

    def _weight(self, row: int) -> float | None:
        table = self._table
        unit = self._weight_unit
        each = table.amount(row, "weight")
        together = table.amount(row, "total_weight")
        if each and together:
            _check_weights_agree(table, row, each.to(unit), together.to(unit))
        if together and not each:
            each = Amount(together.number / max(table.quantity(row), 1), together.unit)
        return each.to(unit) if each else None

    def _max_load(self, row: int) -> float | None:
        is_fragile = self._is_marked(row, "fragile")
        is_stackable = self._allows(row, "stackable") and not self._is_marked(row, "no_stack")
        stated = self._table.amount(row, "max_load")
        if not is_stackable or (is_fragile and not stated):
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
        for row in (*table.titles, *table.notes):
            if speaks_of_handling(line := table.line(row)):
                yield f"row {row} says {line!r:.100}, which the plan does not follow"
        if others := dict.fromkeys(each for marks in self._marks.values() for each in marks.others):
            yield f"handling marks not used: {', '.join(map(repr, others)):.200}"
        if unread := table.unread_columns:
            yield f"columns not used: {', '.join(column.label for column in unread)}"


def _check_ambiguity(table: Table) -> None:
    """Raise an `InputError` that names the first doubt, and the flag that settles it."""
    _check_unread_columns(table)
    _check_names(table)
    _check_ticks(table)
    _check_piece_weight(table)
    if "quantity" in table.columns and not table.columns["quantity"].is_settled:
        _check_quantity(table, table.columns["quantity"])


def _check_unread_columns(table: Table) -> None:
    name = table.columns.get("name")
    columns = table.unread_columns
    if name and not name.is_settled and headers.names_a_box(name.title):  # it may count boxes
        columns = [*columns, name]
    doubts = {column: doubt for column in columns if (doubt := _doubt_about(table, column))}
    if doubts:
        causes = "; ".join(f"column {column.label} {doubt}" for column, doubt in doubts.items())
        if "quantity" not in table.columns:
            causes = f"{causes:.900}. No column is read as the quantity, so each row is one box"
        flag = flag_for({_key(table, column): _suggestion(table, column) for column in doubts})
        meanings = ", ".join(headers.MEANINGS)
        raise InputError(
            f"{causes:.950}. Say what each holds, as in {flag:.900} (meanings: {meanings})"
        )


def _key(table: Table, column: Column) -> str:
    """A title that several columns share would set them all."""
    return column.key if table.header.count(column.title) < 2 else str(column.position + 1)


def _suggestion(table: Table, column: Column) -> str:
    has_marks = any(map(speaks_of_handling, table.stated(column.position).values()))
    return "handling" if has_marks and "handling" not in table.columns else "ignore"


def _check_names(table: Table) -> None:
    name = table.columns.get("name")
    doubted = dict.fromkeys(table.unread_columns, "ignore")
    if name and not name.is_settled:
        doubted[name] = "name"
    for column, meaning in doubted.items():
        flag = flag_for({_key(table, column): meaning})
        for row, text in table.stated(column.position).items():
            for asked in sorted(instructions_in(text)):
                cells = {table.text(row, each).lower() for each in _OVERRULING[asked]}
                if cells <= UNSTATED and asked not in instructions_in(table.text(row, "handling")):
                    raise InputError(
                        f"column {column.label} says {text!r:.60} in row {row}, which is not read; "
                        f"fill in or add a column titled {asked.title()}, or pass {flag}"
                    )


def _check_ticks(table: Table) -> None:
    """An x is a tick, but beside check marks it is a cross."""
    for meaning in (*_PERMISSIONS, "fragile", "no_stack", "upright"):
        if column := table.columns.get(meaning):
            texts = set(map(folded, table.stated(column.position).values()))
            if "x" in texts and any(parse_yes_no(text) and not text[0].isalnum() for text in texts):
                raise InputError(f"column {column.label} has both ticks and x; write yes and no")


def _check_piece_weight(table: Table) -> None:
    weight = table.columns.get("weight")
    if not weight or weight.position in table.chosen or not headers.weighs_a_piece(weight.title):
        return
    if contents := _contents(table):
        raise InputError(
            f"beside {contents[0].label}, column {weight.label} could be the weight of one piece; "
            f"if it is a whole box's, pass {flag_for({weight.key: 'weight'})}"
        )


def _contents(table: Table) -> list[Column]:
    """Return the columns that say that a box holds several pieces."""
    columns = (each for each in table.unread_columns if headers.counts_contents(each.title))
    return [each for each in columns if set(table.stated(each.position).values()) - {"1"}]


def _doubt_about(table: Table, column: Column) -> str | None:
    """Return the first reason why a column that is not read could matter."""
    texts = table.stated(column.position)
    is_known = headers.is_harmless(column.title, has_quantity="quantity" in table.columns)
    quantity = table.columns.get("quantity")
    if quantity and headers.counts_boxes(quantity.title):
        is_known |= headers.counts_all_pieces(column.title)
    if not texts or is_known:
        return None
    for row, text in texts.items():
        if isinstance(table.at(row, column.position), NoValue):
            return f"is not read, and {text}"
        if speaks_of_handling(text):
            return f"says {text!r:.60} in row {row}, which is not read"
    if column.position >= len(table.header):
        return f"is beyond the header in row {min(texts)}, as after a comma that is not in quotes"
    cells = list(texts.values())
    title = folded(column.title)
    amounts = list(filter(_is_amount, cells))
    if 2 * len(amounts) >= len(cells) and _OF_DELIVERY.search(title):
        return "holds numbers that could be the stops, of which the lowest is unloaded first"
    if 2 * len(amounts) >= len(cells) and not _is_numbering(column.title, cells, bool(quantity)):
        return "holds numbers that could be a quantity, a weight or a limit"
    if not amounts and all(_is_tick(cell, title) for cell in cells):
        return "holds ticks that could say how a box may be loaded"
    if all(map(unit_named, cells)) or all(map(split_size, cells)):
        return "holds sizes or their units"
    if speaks_of_handling(title):
        return "could say how a box may be loaded"
    return None


def _is_amount(text: str) -> bool:
    """Article numbers, dates and prices are none."""
    is_code = text.isdecimal() and (len(text) > len(str(MAX_ORDER_BOXES)) or re.match(r"0\d", text))
    is_other = is_code or _DATE.fullmatch(text) or _MONEY.fullmatch(text)
    return bool(_AMOUNT.fullmatch(text)) and not is_other


def _is_tick(text: str, title: str) -> bool:
    is_symbol = len(text) == 1 and not text.isalnum()
    return is_symbol or parse_yes_no(text) is not None or folded(text) == title


def _is_numbering(title: str, cells: list[str], has_quantity: bool) -> bool:
    if not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return False
    numbers = list(map(int, cells))
    if headers.is_numbering(title):
        steps = {after - before for before, after in itertools.pairwise(numbers)}
        if not steps:
            return numbers[0] <= 1
        return min(steps) > 0 if has_quantity else steps in ({1}, {10})
    is_long = len(numbers) >= _SHORTEST_NUMBERING
    counts_from = [first for first in (0, 1) if numbers == list(range(first, first + len(cells)))]
    return bool(counts_from) and (is_long or (counts_from == [0] and not title))


def _check_quantity(table: Table, quantity: Column) -> None:
    """It may count pieces or kilograms, where the sides are those of a carton."""
    settle = f"if it counts boxes, pass {flag_for({quantity.key: 'quantity'})}"
    if (contents := _contents(table)) and not headers.counts_boxes(quantity.title):
        raise InputError(
            f"beside {contents[0].label}, column {quantity.label} could count pieces; {settle}"
        )
    for column in table.unread_columns:
        if column.position in table.unit_positions:
            texts = set(table.stated(column.position).values())
            units = [text for text in texts if not _COUNT_WORD.fullmatch(folded(text))]
            if units:
                unit = min(units)
                raise InputError(f"column {quantity.label} could count {unit!r:.60}; {settle}")


def _check_weight_meaning(table: Table, weight_unit: str) -> None:
    """Packing lists often give the weight of a whole row, under the title of a box's."""
    column = table.columns.get("weight")
    weights = {
        row: amount.to(weight_unit) for row in table.rows if (amount := table.amount(row, "weight"))
    }
    several = [row for row, weight in weights.items() if weight and table.quantity(row) > 1]
    if not column or column.is_settled or not several:
        return
    as_rows = math.fsum(weights.values())
    as_boxes = math.fsum(weight * table.quantity(row) for row, weight in weights.items())
    totals = [total.to(weight_unit) for total in table.total_amounts("weight")]
    if "total_weight" in table.columns or any(_agree(each, as_boxes) for each in totals):
        return
    if any(_agree(each, as_rows) for each in totals):
        evidence = "the file's total adds it up without the quantities"
    elif dense := [row for row in several if _density(table, row) > _DENSEST]:
        evidence = f"a box of row {dense[0]} would be denser than steel"
    elif headers.is_often_for_rows(column.title, table.header):
        evidence = "packing lists use that title for both"
    else:
        return
    raise InputError(
        f"column {column.label} could be the weight of each box or of a whole row: {evidence}; "
        f"pass {flag_for({column.key: 'weight'})} or {flag_for({column.key: 'total_weight'})}"
    )


def _check_weights_agree(table: Table, row: int, each: float, together: float) -> None:
    if not _agree(each * table.quantity(row), together):
        ignoring = flag_for({table.columns["total_weight"].key: "ignore"})
        cause = f"{together:g} is not {table.quantity(row)} times the weight of {each:g}"
        raise table.fault(row, "total_weight", f"{cause}; mend it, or pass {ignoring}")


def _agree(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_CLOSE)


def _density(table: Table, row: int) -> float:
    """Return a box's in kg/m³, or 0 if the file does not name its units."""
    sides = [table.side(row, side) for side in SIDES]
    weight = table.amount(row, "weight")
    if not weight or not all(amount.unit for amount in (*sides, weight)):
        return 0.0
    return weight.to("kg") / max(math.prod(side.to("m") for side in sides), 1e-300)
