"""Which column of a table holds what: by its title, or as the user says with `--columns`."""

import csv
import functools
import io
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple, Self

from worldbatch.pack.formats.units import LENGTHS, WEIGHTS, unit_named
from worldbatch.pack.formats.vocabulary import TITLES, any_of, folded
from worldbatch.util.errors import InputError, unknown

SIDES = ("length", "width", "height")
MEANINGS = (
    *("name", *SIDES, "size", "unit", "quantity", "weight", "total_weight", "max_load"),
    *("fragile", "stackable", "no_stack", "upright", "tiltable", "rotatable", "handling"),
    *("order", "stop", "ignore"),
)
_NET = {"net_weight": "weight", "total_net_weight": "total_weight"}  # read failing all others
_WEIGHTS = ("weight", "total_weight", *_NET)
UNITS = dict.fromkeys((*SIDES, "depth", "size"), LENGTHS) | dict.fromkeys(
    (*_WEIGHTS, "max_load"), WEIGHTS
)

_PATTERNS = {meaning: any_of(patterns) for meaning, patterns in TITLES.items()}
_EACH = {"unit", "each", "unitaire", "unitario"}
_FILLERS = _EACH | {"box", "carton", "case", "gross", "item", "outer", "package", "product"}
_PREFIX = re.compile("^(gross|orderlines?)")  # as in GROSSWIDTH and Order Lines/Quantity
_IMPERIAL = {"in", "ft", "lb", "oz"}
_REMARKS = _FILLERS | {*"lwbhdxyz", "net", "optional", "required"}  # in brackets, and not units
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|_")
_ASIDE = re.compile(r"[(\[](.*?)[)\]]", re.DOTALL)
_CHOICES = re.compile(r"\b(y(es)?/no?|true/false|0/1|1/0)\b")
_GLUED_UNIT = re.compile(r"\b([lwh]|length|width|height|weight)(mm|cm|kg|lbs?)\b")
_PER_BOX = re.compile(
    r"(\bp(er|ro|ar|or)\b|/)\s*(box|[ck]arton|caja|ctn|case|item|unit|piece|pcs?|ea|stk|stuck"
    r"|colis|[ck]oll[io]|doos|stuk|bulto|caixa|unidade?)\b|^单箱"
)
_PER_PIECE = re.compile(r"\b(unit(aire|ario)?|item|piece|pcs?|ea(ch)?|stk|stuck)\b|einzel")
_SIZES = re.compile(
    r"(dim(ension)?|size|measure(ment)?|medida)s?|dimensioni|abmessungen|afmetingen|ma(ss|\xdf)e"
)
_SIDE = r"([lwbdtph]|length|width|depth|height|l[aä]nge|breite|tiefe|h[oö]he)"
_THREE_SIDES = re.compile(rf"\b{_SIDE} ?[x*/\xd7] ?{_SIDE} ?[x*/\xd7] ?{_SIDE}\b", re.IGNORECASE)
_UNIT_TITLE = re.compile(r"\w*(unit|uom|einheit|unite|eenheid|unidad)(ofmeasure)?|me")
_CONTAINER = re.compile(r"box|[ck]arton|ctn|case|package|[ck]oll?i|caja|bulto|caixa|packst")
_PIECE_WORDS = re.compile(r"(pcs?|pieces?|units?|ea|stk|boxes|cartons|ctns?|cases)?")
_NO_BEARING = re.compile(  # on a plan
    r"[$\u20ac\xa3\xa5]|\b(usd|eur|gbp|chf|cny|rmb|price|cost|value|prix|precio|prezzo|\w*preis"
    r"|vol|volumen?|cbm|m3|ean|gtin|upc|barcode|hs|zip|date|(?<!per )(?<!/)sku|id"
    r"|latitude|longitude|post(al )?code|plz|phone)\b|\b(batch|lot|po)\W*(no|nr|number)\b"
)
_BEARING = re.compile(r"weight|load|q(uanti)?ty|stack|fragil")
_NUMBERING = re.compile(r"(s|sl|sr|line|row)?(no|nr|n)?|pos(ition)?|seq|index|lp")
_MAX_TITLE_LENGTH = 100  # a longer text is a remark

_OTHERS = "*"


class Choice(NamedTuple):
    """What the user says that a column holds."""

    meaning: str
    unit: str = ""


class Column(NamedTuple):
    position: int  # from 0
    title: str
    unit: str = ""
    part: int | None = None  # which of three sides, where one cell holds them all
    is_settled: bool = False  # by the user, or by a title that says "per box"

    @property
    def key(self) -> str:
        """What `--columns` knows it by."""
        is_plain = self.title.isprintable() and 0 < len(self.title) <= _MAX_TITLE_LENGTH
        return self.title if is_plain else str(self.position + 1)

    @property
    def label(self) -> str:
        return f"{self.title!r:.60}" if self.title else f"{self.position + 1} (untitled)"


def columns_of(
    row: Sequence[str], chosen: Mapping[int, Choice], sized: Sequence[int] = ()
) -> dict[str, Column]:
    """Return a header's columns by their meaning, or nothing if the row lacks a side.

    Args:
        chosen: By position. These displace any column whose title has the same meaning.
        sized: The positions beneath which a cell holds three sides, such as 40 x 30 x 20.
    """
    found = _candidates(row, chosen)
    for position in (
        position for position in sized if position < len(row) and position not in chosen
    ):
        for side, column in _sides_in_one(position, row[position]).items():
            found.setdefault(side, []).append(column)
    if "depth" in found and len(absent := set(SIDES) - set(found)) == 1:
        found[absent.pop()] = found.pop("depth")
    if not set(SIDES) <= set(found):
        return {}
    found.pop("depth", None)
    net = {gross: found.pop(meaning) for meaning, gross in _NET.items() if meaning in found}
    if not found.keys() & set(_WEIGHTS):
        found |= net
    for meaning, columns in found.items():
        is_converted = meaning != "max_load" and _is_metric_and_imperial(columns)
        if len(columns) > 1 and meaning not in ("name", "order") and not is_converted:
            labels = " and ".join(column.label for column in columns)
            raise InputError(
                f"{labels:.200} both give the {meaning.replace('_', ' ')}; "
                f"pick one, as in --columns {columns[-1].position + 1}={meaning}"
            )
        if columns[0].unit not in ("", *UNITS.get(meaning, ())):
            known = UNITS[meaning]
            raise InputError(
                f"the unit of {columns[0].label} is none of {', '.join(known)}; name it, "
                f"as in --columns '{columns[0].position + 1}={meaning} {list(known)[1]}'"
            )
    return {meaning: columns[0] for meaning, columns in found.items()}


def _is_metric_and_imperial(columns: Sequence[Column]) -> bool:
    """Tell whether two columns give one measure. Pounds beside ounces would add up instead."""
    titles = {_run_together(column.title) for column in columns}
    systems = [column.unit in _IMPERIAL for column in columns if column.unit in LENGTHS | WEIGHTS]
    return len(titles) == 1 and len(columns) == 2 and set(systems) == {False, True}


def missing_sides(row: Sequence[str], chosen: Mapping[int, Choice]) -> list[str]:
    found = _candidates(row, chosen)
    return [side for side in SIDES if side not in found]


def unit_columns(row: Sequence[str], chosen: Mapping[int, Choice]) -> list[int]:
    """Return the positions of the columns that may name each row's units."""
    spellings = ((_run_together(title), "".join(_words(folded(title)))) for title in row)  # UoM
    titled = (i for i, both in enumerate(spellings) if any(map(_UNIT_TITLE.fullmatch, both)))
    given = [position for position, choice in chosen.items() if choice.meaning == "unit"]
    return given + [position for position in titled if position not in chosen]


def is_harmless(title: str, has_quantity: bool) -> bool:
    """Tell whether a column that is not read has no bearing on a plan, or has been displaced."""
    if names_a_box(title):
        return False
    is_price = has_quantity and _run_together(title) == "amount"
    is_displaced = any(meaning != "depth" for _, meaning in _meanings(title))
    return is_price or is_displaced or counts_contents(title) or _has_no_bearing(title)


def is_title_of(meaning: str, text: str) -> bool:
    return any(each == meaning for _, each in _meanings(text))


def names_a_box(title: str) -> bool:
    """Tell whether a title such as "Carton" could be over names or over a count."""
    return bool(_CONTAINER.fullmatch(_run_together(title)))


def counts_boxes(title: str) -> bool:
    return bool(_CONTAINER.search(folded(title))) or "箱" in title


def counts_all_pieces(title: str) -> bool:
    return _run_together(title) in ("totalpcs", "totalpieces", "totalunits")


def counts_contents(title: str) -> bool:
    """Tell whether a title is one such as "Pcs/carton"."""
    return _split(title)[2] and bool(_PATTERNS["quantity"].fullmatch(_run_together(title)))


def weighs_a_piece(title: str) -> bool:
    return bool(_PER_PIECE.search(folded(_WORD_BREAK.sub(" ", title))))


def is_numbering(title: str) -> bool:
    return bool(title and _NUMBERING.fullmatch(_run_together(title)))


def is_often_for_rows(title: str, header: Sequence[str]) -> bool:
    """Tell whether a weight's title is that of a packing list: G.W., or gross beside net."""
    has_net = any(meaning == "net_weight" for each in header for _, meaning in _meanings(each))
    is_net = any(meaning == "net_weight" for _, meaning in _meanings(title))
    return _run_together(title) in ("gw", "nw", "毛重", "净重") or (has_net and not is_net)


def joined(above: Sequence[str], row: Sequence[str], columns: Mapping[str, Column]) -> list[str]:
    """Return a header as one row, where it takes two: "Total" may stand over "Weight"."""
    sides = {columns[side].position: columns[side].unit for side in SIDES}
    over_sides = "".join(above[min(sides) : min(sides) + 1])
    if unit_named(over_sides) in LENGTHS:  # a row of units
        units = zip_longest(row, map(unit_named, above[: len(row)]))
        return [f"{title} ({unit})" if unit else title for title, unit in units]
    words, unit, _ = _split(over_sides)
    is_header = any(map(_SIZES.fullmatch, words)) and "".join(words).isalpha()
    if not is_header and re.search(r"\b\d", " ".join(above)):  # a title row, such as Total: 12
        return list(row)
    titles = []
    group = ""  # the title that spans this column
    for upper, lower in zip_longest(above, row, fillvalue=""):
        group = (upper or group) if lower else ""
        whole = f"{group} {lower}"
        # A sheet's own title, such as Order, must not make "No." the order's number.
        applies = is_header or (bool(_meanings(lower)) and not is_title_of("order", whole))
        if group and applies and _meanings(whole) and not _is_same_column(whole, lower):
            titles.append(whole)
        elif is_header and not _meanings(lower):
            titles.append(f"{upper} {lower}".strip())
        else:
            titles.append(lower)
    for position, own_unit in sides.items():
        has_unit = is_header and unit in LENGTHS and not own_unit
        titles[position] = row[position] + (f" ({unit})" if has_unit else "")
    return titles if is_header else titles[: len(row)]


def _is_same_column(title: str, other: str) -> bool:
    return _meanings(title) == _meanings(other) and _split(title)[1:] == _split(other)[1:]


def _candidates(row: Sequence[str], chosen: Mapping[int, Choice]) -> dict[str, list[Column]]:
    given: dict[str, list[Column]] = {}
    for position, (meaning, unit) in chosen.items():
        title = row[position] if position < len(row) else ""
        own_unit = _split(_THREE_SIDES.sub(" ", title))[1] if meaning in UNITS else ""
        column = Column(position, title, unit or own_unit, is_settled=True)
        if meaning == "size":
            given |= {side: [column._replace(part=part)] for side, part in _parts(title).items()}
        elif meaning not in ("unit", "ignore"):
            given.setdefault(meaning, []).append(column)
    displaced = {*given, *(_WEIGHTS if given.keys() & set(_WEIGHTS) else ())}
    taken = {*chosen, *unit_columns(row, chosen)}  # "Weight unit" is not a weight
    found: dict[str, list[Column]] = {}
    matches = sorted(
        (*each, position) for position, title in enumerate(row) for each in _meanings(title)
    )
    for _, meaning, position in matches:
        if position not in taken and meaning not in displaced:
            words, unit, per_box = _split(row[position])
            is_settled = meaning in UNITS and (per_box or bool(_EACH & set(words)))
            column = Column(
                position, row[position], unit if meaning in UNITS else "", None, is_settled
            )
            found.setdefault(meaning, []).append(column)
    return found | given


def _has_no_bearing(title: str) -> bool:
    text = folded(_WORD_BREAK.sub(" ", title))
    return bool(_NO_BEARING.search(text)) and not _BEARING.search(text)


def _run_together(title: str) -> str:
    return "".join(_split(title)[0])


@functools.lru_cache(maxsize=4096)
def _meanings(title: str) -> list[tuple[int, str]]:
    """Return the number of the first pattern that a title matches, for each meaning."""
    words, aside, per_box = _split(title)
    counts_else = not _PIECE_WORDS.fullmatch(aside)  # such as Qty (kg)
    spellings = {"".join(words), "".join(word for word in words if word not in _FILLERS)}
    spellings.add(_PREFIX.sub("", "".join(words)))
    return [
        (min(match.lastindex or 0 for match in matches), meaning)
        for meaning, pattern in _PATTERNS.items()
        if meaning in UNITS or not per_box  # "Pcs/carton" counts what is inside
        if meaning != "quantity" or not counts_else
        if (matches := list(filter(None, map(pattern.fullmatch, spellings))))
    ]


def _sides_in_one(position: int, title: str) -> dict[str, Column]:
    """Read a title such as "Size (cm)" or "H x W x D"."""
    letters = _THREE_SIDES.search(title)
    words, unit, _ = _split(_THREE_SIDES.sub(" ", title))
    if not (letters or words) or not all(w in _FILLERS or _SIZES.fullmatch(w) for w in words):
        return {}
    return {side: Column(position, title, unit, part) for side, part in _parts(title).items()}


def _parts(title: str) -> dict[str, int]:
    """Return each side's index in a cell of three. The height is last unless the title says so."""
    found = _THREE_SIDES.search(title)
    sides = found.groups() if found else re.findall(rf"\b{_SIDE}\b", folded(title))
    up = "".join(side[0] for side in sides).lower().find("h") % 3 if len(sides) == 3 else 2
    return dict(zip(SIDES, [*(part for part in range(3) if part != up), up], strict=True))


def _split(title: str) -> tuple[list[str], str, bool]:
    """Return a title's words, its unit or what else stands in brackets, and if it is per box."""
    if len(title) > _MAX_TITLE_LENGTH:
        return [], "", False
    title = folded(_WORD_BREAK.sub(" ", title))
    title = re.sub("''|\u2032\u2032|\u201d", '"', _GLUED_UNIT.sub(r"\1 \2", title))
    title, per_box = _PER_BOX.subn(" ", _CHOICES.sub(" ", title))
    words = _words(_ASIDE.sub(" ", title))
    units = []
    if words and (unit := unit_named(words[-1])):
        words = [word for word in words[:-1] if word != "in"]
        units = [unit]
    for aside in _ASIDE.findall(title):
        named = _words(re.sub(r"\b(in|en) ", "", aside.strip()))
        units += [unit_named(word) or word for word in named if word not in _REMARKS]
    unit = " ".join(dict.fromkeys(units))
    return words or (["weight"] if unit in ("kg", "lb") else []), unit, bool(per_box)


def _words(text: str) -> list[str]:
    return re.findall(r'[^\W_]+|"', text)


@dataclass(frozen=True)
class ColumnMap:
    """Choices by a column's title, or by its number from 1."""

    choices: Mapping[str, Choice] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `Title=meaning,...`, or `meaning,...` for the columns in their order."""
        entries = next(csv.reader([" ".join(text.split())], skipinitialspace=True), [])
        choices: dict[str, Choice] = {}
        for number, entry in enumerate(entries, start=1):
            title, is_titled, meaning = entry.rpartition("=")
            if not is_titled and "=" in text and not _is_meaning(entry):
                raise InputError(
                    f"--columns: {entry!r:.60} has no meaning; if a title holds a comma, "
                    'put its whole entry in quotes, as in "Length, cm=length"'
                )
            choices[_key(title) if is_titled else str(number)] = _choice(meaning)
        if choices.get(_OTHERS, Choice("ignore")).meaning != "ignore":
            raise InputError(f"--columns: {_OTHERS} stands for all other columns, to ignore them")
        return cls(choices)

    @property
    def ignores_others(self) -> bool:
        return _OTHERS in self.choices

    def by_position(self, titles: Sequence[str]) -> dict[int, Choice]:
        """Return the choices that apply under a header."""
        keys = [_key(title) for title in titles]
        numbered = {
            int(key) - 1: choice
            for key, choice in self.choices.items()
            if _is_number(key) and key not in keys
        }
        titled = {
            position: self.choices[key] for position, key in enumerate(keys) if key in self.choices
        }
        return numbered | titled

    def check_titles(self, titles: Iterable[str]) -> None:
        """Refuse a title that the file does not have, since a misspelt one would do nothing."""
        known = set(map(_key, titles))
        for key in self.choices:
            halves = ((key[: gap.start()], key[gap.end() :]) for gap in re.finditer(" ", key))
            is_known = key in known or any(map(known.issuperset, halves))  # a header of two rows
            if not is_known and key != _OTHERS and not _is_number(key):
                raise InputError(f"--columns: no column is titled {key!r:.60}")


def flag_for(meanings: Mapping[str, str]) -> str:
    """Return the flag that gives titles these meanings, ready for a shell."""
    entries = [f"{' '.join(title.split())}={meaning}" for title, meaning in meanings.items()]
    csv.writer(line := io.StringIO(), lineterminator="").writerow(entries)
    return f"--columns {shlex.quote(line.getvalue())}"


def _key(title: str) -> str:
    return " ".join(folded(title).split())


def _is_number(key: str) -> bool:
    return key.isdecimal() and len(key) <= 3 and int(key) > 0


def _is_meaning(text: str) -> bool:
    """Tell a meaning from the start of a title such as "Length, cm" by its lower case."""
    return text.partition(" ")[0] in MEANINGS


def _choice(text: str) -> Choice:
    """Read a meaning, with its unit if it has one: `weight`, `max_load kg` or `length (cm)`."""
    words = text.lower().replace("-", " ").split()
    unit = unit_named(words[-1]) if len(words) > 1 else None
    meaning = "_".join(words[:-1] if unit else words) or "ignore"
    if meaning not in MEANINGS:
        raise InputError(f"--columns: {unknown('meaning', meaning, MEANINGS)}")
    if unit and unit not in UNITS.get(meaning, ()):
        raise InputError(f"--columns: {meaning} cannot be in {unit}")
    return Choice(meaning, unit or "")
