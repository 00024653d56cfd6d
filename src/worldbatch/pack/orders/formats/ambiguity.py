"""Refuses a table in which something unread could change a count, a weight or a box's safety."""

import math
import re
from collections.abc import Iterator

from worldbatch.pack.orders.formats import headers, words
from worldbatch.pack.orders.formats.column_map import flag_for
from worldbatch.pack.orders.formats.headers import SIDES, Column
from worldbatch.pack.orders.formats.sheet import NoValue
from worldbatch.pack.orders.formats.table import Table
from worldbatch.pack.orders.order import MOST_BOXES
from worldbatch.pack.orders.units import split_size, unit_named
from worldbatch.util.errors import InputError

_AMOUNT = re.compile(r"['+]?\d[\d.,'/ ]*([^\W\d_]{1,8}\.?|\")?")
_DATE = re.compile(r"\d{1,4}([./])\d{1,2}\1\d{2,4}")
_MONEY = re.compile(r".*(usd|eur|gbp|chf|cny|rmb)", re.IGNORECASE)
_PIECE = re.compile(rf"({words.PIECE})\.?")
_SAFETY = {"max_load", "fragile", "stackable", "upright", "tiltable", "rotatable"}
_SHORTEST_NUMBERING = 4  # rows; fewer could be quantities by chance
_CLOSE = 0.02  # totals are rounded
_DENSEST = 8000.0  # kg/m³, of solid steel


def check(table: Table) -> None:
    """Raise an `InputError` that names the first doubt, and the flag that settles it."""
    _check_unread_columns(table)
    if not table.columns.keys() & _SAFETY:
        _check_names(table)
    if "quantity" in table.columns and not table.columns["quantity"].is_settled:
        _check_quantity(table, table.columns["quantity"])


def unread_columns(table: Table) -> list[Column]:
    """Return the columns that are neither read nor ignored by the user."""
    if table.options.columns.ignores_others:
        return []
    used = {column.place for column in table.columns.values()} | table.chosen.keys()
    used |= {i for i in table.unit_places if any(map(unit_named, table.stated(i).values()))}
    return [
        Column(place, title)
        for place, title in enumerate(table.header + [""] * (table.width - len(table.header)))
        if place not in used and (title or table.stated(place))
    ]


def _check_unread_columns(table: Table) -> None:
    name = table.columns.get("name")
    may_count = [name] if name and not name.is_settled and headers.names_a_box(name.title) else []
    doubts = {
        column: doubt
        for column in (*unread_columns(table), *may_count)
        for doubt in list(_doubts_about(table, column))[:1]
    }
    if doubts:
        causes = "; ".join(f"column {column.label} {doubt}" for column, doubt in doubts.items())
        ignoring = flag_for({column.key: "ignore" for column in doubts})
        meanings = ", ".join(headers.MEANINGS)
        raise InputError(
            f"{causes:.900}. Say what each holds, as in {ignoring:.900} (meanings: {meanings})"
        )


def _check_names(table: Table) -> None:
    name = table.columns.get("name")
    doubted = dict.fromkeys(unread_columns(table), "ignore")
    if name and not name.is_settled:
        doubted[name] = "name"
    for column, meaning in doubted.items():
        for row, text in table.stated(column.place).items():
            if words.INSTRUCTION.search(headers.folded(text)):
                raise InputError(
                    f"column {column.label} says {text!r:.60} in row {row}, which is not read; add "
                    f"a column titled Fragile or Upright, or pass {flag_for({column.key: meaning})}"
                )


def _doubts_about(table: Table, column: Column) -> Iterator[str]:
    texts = table.stated(column.place)
    is_known = headers.is_harmless(column.title, has_quantity="quantity" in table.columns)
    if not texts or is_known:
        return
    for row, text in texts.items():
        if isinstance(table.at(row, column.place), NoValue):
            yield f"is not read, and {text}"
        elif words.HANDLING.search(headers.folded(text)):
            yield f"says {text!r:.60} in row {row}, which is not read"
    if column.place >= len(table.header):
        yield f"is beyond the header in row {min(texts)}, as after a comma that is not in quotes"
    cells = list(texts.values())
    title = headers.folded(column.title)
    amounts = list(filter(_is_amount, cells))
    if 2 * len(amounts) >= len(cells) and not _is_numbering(column.title, cells):
        yield "holds numbers that could be a quantity, a weight or a limit"
    elif not amounts and all(_is_tick(cell, title) for cell in cells):
        yield "holds ticks that could say how a box may be loaded"
    elif all(map(unit_named, cells)) or all(map(split_size, cells)):
        yield "holds sizes or their units"
    elif words.HANDLING.search(title):
        yield "could say how a box may be loaded"


def _is_amount(text: str) -> bool:
    """Article numbers, dates and prices are none."""
    is_code = text.isdecimal() and (len(text) > len(str(MOST_BOXES)) or re.match(r"0\d", text))
    is_other = is_code or _DATE.fullmatch(text) or _MONEY.fullmatch(text)
    return bool(_AMOUNT.fullmatch(text)) and not is_other


def _is_tick(text: str, title: str) -> bool:
    is_symbol = len(text) == 1 and not text.isalnum()
    return is_symbol or words.answer(text) is not None or headers.folded(text) == title


def _is_numbering(title: str, cells: list[str]) -> bool:
    if not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return False
    numbers = list(map(int, cells))
    if headers.is_numbering(title):
        return numbers == sorted(set(numbers)) and (len(numbers) > 1 or numbers[0] <= 1)
    is_long = len(numbers) >= _SHORTEST_NUMBERING
    counts_from = [first for first in (0, 1) if numbers == list(range(first, first + len(cells)))]
    return bool(counts_from) and (is_long or (counts_from == [0] and not title))


def _check_quantity(table: Table, quantity: Column) -> None:
    """It may count pieces or kilograms, where the sides are those of a carton."""
    settle = f"if it counts boxes, pass {flag_for({quantity.key: 'quantity'})}"
    for column in unread_columns(table):
        texts = set(table.stated(column.place).values())
        if headers.counts_contents(column.title) and texts - {"1"}:
            if not headers.counts_boxes(quantity.title):
                raise InputError(
                    f"beside {column.label}, column {quantity.label} could count pieces; {settle}"
                )
        elif column.place in table.unit_places:
            for text in sorted(
                text for text in texts if not _PIECE.fullmatch(headers.folded(text))
            ):
                raise InputError(f"column {quantity.label} could count {text!r:.60}; {settle}")


def check_weight(table: Table, weight_unit: str) -> None:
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


def check_weights_agree(table: Table, row: int, each: float, together: float) -> None:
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
