"""The rows of boxes beneath a sheet's header, and their cells as amounts or as yes and no."""

import contextlib
import functools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from worldbatch.pack.formats import headers
from worldbatch.pack.formats.headers import SIDES, UNITS, Column, ColumnMap
from worldbatch.pack.formats.sheet import Cell, NoValue, ReadOptions, Rows, Sheet, text_of
from worldbatch.pack.formats.units import (
    LENGTHS,
    Amount,
    decimal_mark,
    parse_amount,
    split_size,
    unit_named,
    units_stated,
)
from worldbatch.pack.formats.vocabulary import TOTALS, any_of, folded
from worldbatch.util.errors import InputError

# What people write in cells.
UNSTATED = frozenset({"", "-", "\u2013", "\u2014", "n/a", "na", "null"})
NO_LIMIT = frozenset({"no limit", "unlimited"})
COUNT_WORDS = r"x|pcs?|pieces?|box(es)?|ctns?|cartons?|cases?|ea(ch)?|units?|stk?|stuck|cs|kar"
TOTAL = re.compile(
    r"((grand|sub|sous|zwischen|gesamt)[ -]?)?(total[es]?|totaal|sum(me)?|gesamt|ergebnis)"
    r"( (weight|qty|quantity|boxes|cartons|g[eé]n[eé]ral|\d.*))?(:.*)?"
    r"|.+ (total|ergebnis)",  # as Excel labels its subtotals
    re.IGNORECASE,
)
_OTHER_TOTAL = any_of(TOTALS)
_RULE = re.compile(r"[-=_+|]{5,}")  # as a printed list draws one
_PAGE = re.compile(r"\b(page|seite|pagina)\W{0,2}\d")

_YES = re.compile(
    r"1(\.0)?|y(es)?|t(rue)?|x|ja?|oui|sim?|wahr|vrai|(this side )?up|tak|ano|igen|evet|kylla"
    r"|да|是|はい|[\u2713\u2714\u2611\u2705\u221a\u25cb\u3007]\ufe0f?"
)
_NO = re.compile(
    r"0(\.0)?|no?|f(alse)?|nein|ne[ejim]?|non|nao|falsch|faux|nie|hay\u0131r|ei"
    r"|нет|否|いいえ|\u2610"
)

HEADER_ROWS = 50  # among which the header is looked for

_NUMBER = re.compile(r"\W*\d")
_PIECES = re.compile(rf"(?<=\d)\s*({COUNT_WORDS})\.?$", re.IGNORECASE)
_STOP = re.compile(
    r"((stopp?|drop|delivery|no|nr)[ .-]*)?(# ?)?(?P<number>[0-9]{1,9})"
    r"([.,]0{0,2}|st|nd|rd|th)?( (stop|drop))?"
)
WEIGHED = ("weight", "total_weight", "max_load")
_SHARED_BY_ROWS = ("quantity", "weight", "total_weight")  # if their cell is merged
_MAX_ROWS_LISTED = 10


def parse_yes_no(text: str) -> bool | None:
    """Return whether a text says yes or no, or None if it says neither."""
    word = folded(text)
    if _YES.fullmatch(word):
        return True
    return False if _NO.fullmatch(word) else None


class NoHeaderError(InputError):
    """No row names a length, a width and a height."""


def listed(rows: Sequence[int]) -> str:
    more = ", ..." if len(rows) > _MAX_ROWS_LISTED else ""
    return ", ".join(map(str, rows[:_MAX_ROWS_LISTED])) + more


def _find_header(rows: Rows, given: ColumnMap) -> tuple[int, list[str], dict[str, Column]]:
    """Return the header's row, its titles and its columns."""
    numbered = given.by_position([])
    texts = {
        row: [*map(text_of, rows[row]), *[""] * (max(numbered, default=0) + 1 - len(rows[row]))]
        for row in list(rows)[:HEADER_ROWS]
    }
    if columns := headers.columns_of([], numbered):
        return _header_above_numbers(texts, columns, given)
    candidates = [(row, list[int]()) for row in texts]  # a column for each side is preferred
    for row, beneath in zip(texts, list(texts.values())[1:], strict=False):
        candidates.append((row, [i for i, text in enumerate(beneath) if split_size(text)]))
    for row, sized in candidates:
        if columns := headers.columns_of(
            texts[row], chosen := given.by_position(texts[row]), sized
        ):
            whole = headers.joined(texts.get(row - 1, []), texts[row], columns)
            if columns := headers.columns_of(whole, given.by_position(whole) | chosen, sized):
                return row, whole, columns

    def missing(titles: list[str]) -> list[str]:
        return headers.missing_sides(titles, given.by_position(titles))

    def unlikeliness(titles: list[str]) -> tuple[int, int]:
        return len(missing(titles)), -sum(bool(each and not _NUMBER.match(each)) for each in titles)

    nearest = min(texts.values(), key=unlikeliness, default=[])
    found = f"; the likeliest header is {list(filter(None, nearest))!r:.200}" if nearest else ""
    raise NoHeaderError(
        f"there is no column for the {', '.join(missing(nearest))}{found}; say what the columns "
        "hold: by title, as in --columns 'TITLE=length cm', or all in their order, "
        "as in --columns name,length,width,height,quantity"
    )


def _header_above_numbers(
    texts: dict[int, list[str]], columns: dict[str, Column], given: ColumnMap
) -> tuple[int, list[str], dict[str, Column]]:
    """Where columns are given by number, the boxes start with the first side that is a number."""
    start = 0
    titles = list[str]()
    for row, cells in texts.items():
        if any(_NUMBER.match(cells[columns[side].position]) for side in SIDES):
            titles += [""] * (max(map(len, texts.values())) - len(titles))
            return start, titles, headers.columns_of(titles, given.by_position(titles))
        start = row
        titles = cells
    raise NoHeaderError("no row has a number where --columns puts the sides")


def _is_total(text: str) -> bool:
    return bool(TOTAL.fullmatch(text) or _OTHER_TOTAL.fullmatch(folded(text).rstrip(": ")))


def _adds_up(numbers: Mapping[str, float], sums: Mapping[str, float]) -> bool:
    agree = (math.isclose(number, sums[key], rel_tol=0.01) for key, number in numbers.items())
    return bool(numbers) and all(agree)


class Table:
    """A sheet without its header, notes and totals.

    Attributes:
        rows: Those that list boxes.
        totals: Those that add others up.
        notes: Those beneath the boxes, and the heads of later pages.
        titles: Those above the header.
    """

    def __init__(self, sheet: Sheet, options: ReadOptions) -> None:
        start, self.header, self.columns = _find_header(sheet.rows, options.columns)
        self.options = options
        self._cells = sheet.rows
        self._merged = sheet.merged
        self.chosen = options.columns.by_position(self.header)
        self.unit_positions = headers.unit_columns(self.header, self.chosen)
        self._amounts: dict[tuple[int, str], Amount | None] = {}
        self.rows = dict.fromkeys(row for row in sheet.rows if row > start)
        self.titles = [row for row in sheet.rows if row < start]
        self._drop([row for row in self.rows if _RULE.fullmatch(self.line(row))])
        hidden = [row for row in self.rows if row in sheet.hidden]
        if hidden and not options.hidden_rows:
            raise InputError(
                f"rows are hidden or filtered out: {listed(hidden)}; "
                "pass --hidden-rows include or --hidden-rows skip"
            )
        if options.hidden_rows == "skip":
            self._drop(hidden)
        if self.rows:
            self._take_units(min(self.rows))
        self.notes = self._drop(self._notes_beneath())
        self.notes[:0] = self._drop([row for row in self.rows if self._is_page_head(row)])
        self._drop([row for row in self.rows if sheet.rows[row] == self.header])
        cells = (self._cell(row, meaning) for row in self.rows for meaning in (*UNITS, "quantity"))
        texts = {cell for cell in cells if isinstance(cell, str)}
        self._mark = options.decimal_mark or decimal_mark(texts)
        self._usual_mark = sheet.usual_mark
        self.totals = self._drop([row for row in self.rows if self._is_subtotal(row)])
        self.totals = sorted(self.totals + self._drop(list(self._sums())))
        self._check_cells()

    @property
    def width(self) -> int:
        return max((len(self._cells[row]) for row in self.rows), default=0)

    @functools.cached_property
    def unread_columns(self) -> list[Column]:
        """The columns that are neither read nor ignored by the user."""
        if self.options.columns.ignores_others:
            return []
        used = {column.position for column in self.columns.values()} | self.chosen.keys()
        used |= set(filter(self._gives_units, self.unit_positions))
        titles = self.header + [""] * (self.width - len(self.header))
        return [
            Column(position, title)
            for position, title in enumerate(titles)
            if position not in used and (title or self.stated(position))
        ]

    def at(self, row: int, position: int) -> Cell:
        return self._cells[row][position] if position < len(self._cells[row]) else ""

    def line(self, row: int) -> str:
        return " ".join(filter(None, map(text_of, self._cells[row])))

    def stated(self, position: int) -> dict[int, str]:
        """Return a column's texts by row, without those that say nothing."""
        texts = {row: text_of(self.at(row, position)) for row in self.rows}
        return {row: text for row, text in texts.items() if text.lower() not in UNSTATED}

    def text(self, row: int, meaning: str) -> str:
        return text_of(self._cell(row, meaning))

    def amount(self, row: int, meaning: str) -> Amount | None:
        if meaning in self.columns and (row, meaning) not in self._amounts:
            try:
                self._amounts[row, meaning] = self._parse(row, meaning)
            except InputError as error:
                raise self.fault(row, meaning, error) from None
        return self._amounts.get((row, meaning))

    def total_amounts(self, meaning: str) -> list[Amount]:
        """Return what the totals and notes give for a column: each of them, and their sum."""
        amounts: list[Amount] = []
        for row in (*self.totals, *self.notes):
            with contextlib.suppress(InputError):  # a total is not needed, and may be a label
                amounts += filter(None, [self.amount(row, meaning)])
        if not amounts:
            return []
        summed = sum((each.number for each in amounts[1:]), amounts[0].number)
        return [*amounts, Amount(summed, amounts[0].unit)]

    def answer(self, row: int, meaning: str) -> bool | None:
        text = self.text(row, meaning)
        if text.lower() in UNSTATED:
            return None
        if folded(text) == folded(self.columns[meaning].title):
            return True
        if (answer := parse_yes_no(text)) is None:
            raise self.fault(row, meaning, f"{text!r:.60} is neither yes nor no")
        return answer

    def quantity(self, row: int) -> int:
        if not (amount := self.amount(row, "quantity")):
            if self.options.default_quantity is not None:
                return self.options.default_quantity
            if "quantity" in self.columns:
                raise self.fault(
                    row, "quantity", "it is empty; fill it in, or pass --default-quantity"
                )
            return 1
        if amount.number.denominator != 1:
            raise self.fault(row, "quantity", f"{float(amount.number):g} is not a whole number")
        return int(amount.number)

    def stop(self, row: int) -> int:
        """Return the number in a cell such as 2, Stop 2, #2 or 2nd."""
        text = self.text(row, "stop")
        if found := _STOP.fullmatch(folded(text)):
            return int(found["number"])
        cause = f"{text!r:.60} is not a stop's number" if text else "it is empty"
        ignoring = headers.flag_for({self.columns["stop"].key: "ignore"})
        raise self.fault(row, "stop", f"{cause}; number the stops 1, 2, ..., or pass {ignoring}")

    def side(self, row: int, side: str) -> Amount:
        amount = self.amount(row, side)
        if not amount or not amount.number:
            found = repr(text) if (text := self.text(row, side)) else "nothing"
            cause = f"expected a size above 0, but found {found}"
            if not any(self.text(row, each) for each in SIDES):
                cause += f"; if {self.line(row)!r:.60} is a heading or a service, delete its row"
            raise self.fault(row, side, cause)
        return amount

    def unit(self, meanings: Sequence[str]) -> str:
        """Return the first unit that these columns name, in their titles, cells or a remark."""
        present = [meaning for meaning in meanings if meaning in self.columns]
        named = {
            (row, meaning): amount.unit
            for row in self.rows
            for meaning in present
            if (amount := self.amount(row, meaning)) and amount.number
        }
        titled = [self.columns[meaning].unit for meaning in present]
        units = list(dict.fromkeys(filter(None, [*titled, *named.values()])))
        rows_with_units = {row for (row, _), unit in named.items() if unit}
        for row, meaning in (cell for cell, unit in named.items() if units and not unit):
            if len(units) > 1:
                mixed = " and ".join(units)
                raise self.fault(row, meaning, f"the table mixes {mixed}, and this has no unit")
            if not any(titled) and row not in rows_with_units:
                raise self.fault(row, meaning, f"this has no unit, but other rows have {units[0]}")
        return units[0] if units else self._remarked_unit(UNITS[meanings[0]])

    def _remarked_unit(self, known: Collection[str]) -> str:
        remarks = map(self.line, (*self.titles, *self.notes))
        stated = (unit for remark in remarks for unit in units_stated(remark))
        units = list(dict.fromkeys(unit for unit in stated if unit in known))
        if len(units) > 1:
            raise InputError(f"its remarks name {' and '.join(units)}; put the unit in each title")
        return "".join(units)

    def fault(self, row: int, meaning: str, cause: object) -> InputError:
        column = f", column {self.columns[meaning].label}" if meaning in self.columns else ""
        return InputError(f"row {row}{column}: {cause}")

    def _check_cells(self) -> None:
        for row in self.rows:
            if all(headers.is_title_of(side, self.text(row, side)) for side in SIDES):
                raise InputError(f"row {row} is another header; give each table its own sheet")
            for meaning, column in self.columns.items():
                if isinstance(cell := self._cell(row, meaning), NoValue) and meaning != "name":
                    raise self.fault(row, meaning, cell.reason)
                is_merged = self._merged.get((row, column.position), "") != ""
                if is_merged and meaning in _SHARED_BY_ROWS and self._is_sized(row):
                    cause = "it is merged with the row above, and may be for each row or for all"
                    raise self.fault(row, meaning, f"{cause}; give each row its own")

    def _gives_units(self, position: int) -> bool:
        """Tell the units of sides or weights from those of a quantity, such as 25 kg."""
        units = set(map(unit_named, self.stated(position).values()))
        quantity = self.columns.get("quantity")
        follows_quantity = quantity is not None and position == quantity.position + 1
        if follows_quantity or self.columns.keys().isdisjoint(WEIGHED):
            return units <= LENGTHS.keys()
        return None not in units

    def _drop(self, rows: Iterable[int]) -> list[int]:
        dropped = list(rows)
        for row in dropped:
            del self.rows[row]
        return dropped

    def _take_units(self, row: int) -> None:
        """Move a row of units beneath the header into it."""
        sides = {self.text(row, side) for side in SIDES} - {"-"}
        is_named = self.text(row, "name").lower() not in UNSTATED
        is_box = _NUMBER.match(self.text(row, "quantity")) or (is_named and not sides)
        if is_box or not all(map(unit_named, sides)):
            return
        titles = self.header.copy()
        for meaning, column in self.columns.items():
            text = self.text(row, meaning).strip("-()[]")
            if meaning in UNITS and text and unit_named(text) != column.unit:
                titles[column.position] += f" ({text})"
        if columns := headers.columns_of(titles, self.chosen):
            self.columns = {
                meaning: column._replace(title=self.header[column.position])
                for meaning, column in columns.items()
            }
        del self.rows[row]

    def _notes_beneath(self) -> list[int]:
        """Return the last rows, if an empty one or a total is above and they count no box."""
        notes: list[int] = []
        for row in reversed(self.rows):
            cells = [self._cell(row, meaning) for meaning in (*SIDES, "quantity")]
            cells += self._cells[row][len(self.header) :]
            if any(isinstance(cell, NoValue) or _NUMBER.match(text_of(cell)) for cell in cells):
                break
            notes.append(row)
        while notes and notes[-1] - 1 in self.rows and not self._is_subtotal(notes[-1] - 1):
            notes.pop()
        return notes[::-1] if len(notes) < len(self.rows) else []

    def _is_page_head(self, row: int) -> bool:
        texts = (self.text(row, meaning) for meaning in (*SIDES, "quantity"))
        return not any(map(_NUMBER.match, texts)) and bool(_PAGE.search(folded(self.line(row))))

    def _is_subtotal(self, row: int) -> bool:
        return not self._is_sized(row) and self._says_total(row)

    def _sums(self) -> Iterator[int]:
        """Yield the totals that only their numbers tell from a box, such as "Colgate Total"."""
        group = defaultdict[str, float](float)  # since the last total
        whole = defaultdict[str, float](float)
        totals = set(self.totals)
        last = max(self.rows, default=0)
        for row in sorted([*self.rows, *totals]):
            numbers = {} if row in totals else self._numbers(row)
            is_sum = _adds_up(numbers, group) or _adds_up(numbers, whole)
            is_bare = row == last and not any(self.text(row, each) for each in (*SIDES, "name"))
            if is_sum and (is_bare or self._says_total(row)):
                totals.add(row)
                yield row
            elif numbers and self._could_be_total(row, numbers, whole):
                raise self.fault(row, "", "it could be a total; delete it, or name its box anew")
            if row in totals:
                group.clear()
            else:
                for meaning, number in numbers.items():
                    group[meaning] += number
                    whole[meaning] += number

    def _could_be_total(
        self, row: int, numbers: Mapping[str, float], above: Mapping[str, float]
    ) -> bool:
        """Tell whether a row has a total's name or its numbers, but not both."""
        name = self.text(row, "name")
        if name.rstrip(": ").isalpha() and _is_total(name):
            return True
        if len(self.rows) < 3:  # a repeated row would be the sum of the one above
            return False
        if not name and row == next(reversed(self.rows)) and _adds_up(numbers, above):
            return "name" in self.columns or "quantity" in numbers
        sides = {side: numbers[side] for side in SIDES if side in numbers}
        count = {"quantity": numbers["quantity"]} if "quantity" in numbers else {}
        return (_adds_up(sides, above) or _adds_up(count, above)) and self._says_total(row)

    def _numbers(self, row: int) -> dict[str, float]:
        """Return a row's sides and quantity, or nothing if one has a fault."""
        try:
            amounts = {meaning: self.amount(row, meaning) for meaning in (*SIDES, "quantity")}
        except InputError:
            return {}
        return {meaning: float(amount.number) for meaning, amount in amounts.items() if amount}

    def _says_total(self, row: int) -> bool:
        return any(_is_total(text_of(cell)) for cell in self._cells[row])

    def _is_sized(self, row: int) -> bool:
        return all(self.text(row, side).lower() not in UNSTATED for side in SIDES)

    def _cell(self, row: int, meaning: str) -> Cell:
        if not (column := self.columns.get(meaning)):
            return ""
        cell = self.at(row, column.position)
        if column.part is not None:
            return sides[column.part] if (sides := split_size(text_of(cell))) else cell
        # Rows that share their sides list what is in one box, and must not each become a box.
        return cell if meaning in SIDES else self._merged.get((row, column.position), cell)

    def _parse(self, row: int, meaning: str) -> Amount | None:
        cell = self._cell(row, meaning)
        column = self.columns[meaning]
        if isinstance(cell, NoValue):
            raise InputError(cell.reason)
        text = _PIECES.sub("", text_of(cell)) if meaning == "quantity" else text_of(cell)
        is_unlimited = meaning == "max_load" and text.lower() in NO_LIMIT
        if text.lower() in UNSTATED or is_unlimited:
            return None
        if column.part is not None and not split_size(text_of(self.at(row, column.position))):
            raise InputError(f"{text!r:.60} is not three sides, such as 40 x 30 x 20")
        units = UNITS.get(meaning, {})
        mark = self._mark or (None if "," in text else self._usual_mark)
        number, unit = parse_amount(text, units, mark if isinstance(cell, str) else ".")
        if number < 0:
            raise InputError(f"{float(number):g} is negative")
        beside = (unit_named(text_of(self.at(row, position))) for position in self.unit_positions)
        named = (
            {unit} if unit else {each for each in (column.unit, *beside) if each and each in units}
        )
        if len(named) > 1:
            raise InputError(
                f"it could be in {' or '.join(sorted(named))}; write the unit in the cell, "
                "or pass over a column of units, as in --columns TITLE=ignore"
            )
        return Amount(number, min(named, default=""))
