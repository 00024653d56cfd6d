"""Which column of a table holds what."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from worldbatch.core.errors import InputError
from worldbatch.pack.orders.units import LENGTHS, WEIGHTS, unit_named

SIDES = ("length", "width", "height")
UNITS = dict.fromkeys((*SIDES, "depth"), LENGTHS) | dict.fromkeys(
    ("weight", "row_weight", "net_weight", "max_load"), WEIGHTS
)

# Patterns over a title's words, run together. Of several names or orders, the earliest here wins.
_TITLES = {
    "length": "l length len la?e?nge longueur lengte largo longitud lunghezza comprimento",
    "width": "w width wid b breadth breite largeur breedte ancho anchura larghezza largura",
    "height": "h height ht hgt hoe?he hauteur hoogte alto altura altezza",
    "depth": "d depth tiefe profondeur diepte profundidad profondita",
    "weight": "weight wt wgt gw mass (brutto|einzel)?gewicht poids(brut)? peso(bruto|lordo)?",
    "row_weight": "(total|line)(weight|wt) (weight|wt)total gesamtgewicht poidstotal pesototale?",
    "net_weight": "net(weight|wt) nw nettogewicht poidsnet pesonett?o",
    "quantity": "quantit(y|e|ies|a) qty qte q count amount pcs pieces units boxes cartons ctns"
    " cases (number|num|no)(of)?(boxes|items|pieces|units|cartons|cases) orderq(uanti)?ty"
    " q(uanti)?tyordered menge anzahl stue?ck(zahl)? stk aantal cantidad quantidade"
    " total(boxes|cartons|ctns|cases) ctns?qty (anzahl)?(kartons|packstue?cke|[ck]olli)"
    " (nombre|nbre?|nb)?(de)?(colis|cartons) (n|no|num|numero)?(de)?(cajas|bultos|caixas)",
    "name": "name item article product box artikel bezeichnung description designation label sku"
    " (item|article|product|box|part)(id|no|nr|number|code) art(ikel)?(nummer|nr) carton package id"
    " nome? nombre naam produit producto prodotto articolo articulo",
    "order": "(sales|customer|purchase)?order(id|no|nr|number|name|ref(erence)?)?"
    " auftrags?(nummer|nr)? bestellung commande pedido ordine shipment(id)?",
    "upright": "(this)?(side|way|end)up (keep)?upright(only)?",
    "stackable": "stackable stapelbaa?r gerbable apilable impilabile",
    "max_load": "(the)?(max(imum)?|most)?((top|stack(ing)?)(load|weight)|(load|weight)ontop)"
    " (max(imum)?|most)load load(limit|bearing|capacity) (max)?auflast",
}
_PATTERNS = {
    meaning: re.compile("|".join(f"({pattern})" for pattern in patterns.split()))
    for meaning, patterns in _TITLES.items()
}
_FILLERS = {"box", "carton", "case", "gross", "item", "outer", "package", "product", "unit", "each"}
_REMARKS = _FILLERS | {*"lwbhdxyz", "net", "optional", "required"}  # in brackets, and not units
_ASIDE = re.compile(r"[(\[](.*?)[)\]]", re.DOTALL)
_CHOICES = re.compile(r"\b(y(es)?/no?|true/false|0/1|1/0)\b")
_GLUED_UNIT = re.compile(r"\b([lwh]|length|width|height|weight)(mm|cm|kg|lbs?)\b")
_PER_BOX = re.compile(
    r"(\bp(er|ro|ar)\b|/)\s*(box|[ck]arton|caja|ctn|case|item|unit|piece|pcs?|ea|stk|stuck|colis)\b"
)
_SIZES = re.compile(
    r"(dim(ension)?|size|measure(ment)?|medida)s?|dimensioni|abmessungen|afmetingen|ma(ss|\xdf)e"
)
_THREE_LETTERS = re.compile(
    r"\b([lwbdtph]) ?[x*\xd7] ?([lwbdtph]) ?[x*\xd7] ?([lwbdtph])\b", re.IGNORECASE
)
_UNIT_TITLE = re.compile(r"\w*(unit|uom|einheit|unite|eenheid|unidad)(ofmeasure)?")
_LONGEST_TITLE = 100  # a longer text is a remark


class Column(NamedTuple):
    place: int  # from 0
    title: str
    unit: str
    part: int | None = None  # which of three sides, where one cell holds them all


def columns_of(row: Sequence[str], sized: Sequence[int] = ()) -> dict[str, Column]:
    """Return a header's columns by their meaning, or nothing if the row lacks a side.

    Args:
        sized: The places beneath which a cell holds three sides, such as 40 x 30 x 20.
    """
    found = _candidates(row)
    for place in (place for place in sized if place < len(row)):
        for side, column in _sides_in_one(place, row[place]).items():
            found.setdefault(side, []).append(column)
    if "depth" in found and len(absent := set(SIDES) - set(found)) == 1:
        found[absent.pop()] = found.pop("depth")
    if not set(SIDES) <= set(found):
        return {}
    found.pop("depth", None)
    for spare in [each for each in ("weight", "row_weight", "net_weight") if each in found][1:]:
        del found[spare]
    if "net_weight" in found:
        found["weight"] = found.pop("net_weight")
    for meaning, columns in found.items():
        if len(columns) > 1 and meaning not in ("name", "order"):
            titles = " and ".join(repr(column.title) for column in columns)
            raise InputError(f"{titles:.200} both give the {meaning.replace('_', ' ')}; rename one")
        if columns[0].unit not in ("", *UNITS.get(meaning, ())):
            known = ", ".join(UNITS[meaning])
            raise InputError(f"the unit of {columns[0].title!r} is none of {known}")
    return {meaning: columns[0] for meaning, columns in found.items()}


def missing_sides(row: Sequence[str]) -> list[str]:
    found = _candidates(row)
    return [side for side in SIDES if side not in found]


def unit_columns(row: Sequence[str]) -> list[int]:
    """Return the places of the columns that may name each row's units."""
    return [i for i, title in enumerate(row) if _UNIT_TITLE.fullmatch("".join(_split(title)[0]))]


def joined(above: Sequence[str], row: Sequence[str]) -> list[str]:
    """Return a header as one row, where it takes two: "Dimensions (cm)" stands over the sides."""
    columns = columns_of(row)
    sides = {columns[side].place: columns[side].unit for side in SIDES}
    words, unit, _ = _split("".join(above[min(sides) : min(sides) + 1]))
    if not any(map(_SIZES.fullmatch, words)) or not "".join(words).isalpha():
        return list(row)
    titles = [lower or upper for upper, lower in zip_longest(above, row, fillvalue="")]
    for place, own_unit in sides.items():
        if unit in LENGTHS and not own_unit:
            titles[place] += f" ({unit})"
    return titles


def _candidates(row: Sequence[str]) -> dict[str, list[Column]]:
    found: dict[str, list[Column]] = {}
    of_units = set(unit_columns(row))  # "Weight unit" is not a weight
    matches = sorted((*each, place) for place, title in enumerate(row) for each in _meanings(title))
    for _, meaning, place in matches:
        if place not in of_units:
            unit = _split(row[place])[1] if meaning in UNITS else ""
            found.setdefault(meaning, []).append(Column(place, row[place], unit))
    return found


@functools.lru_cache(maxsize=4096)
def _meanings(title: str) -> list[tuple[int, str]]:
    """Return the number of the first pattern that a title matches, for each meaning."""
    words, _, per_box = _split(title)
    spellings = {"".join(words), "".join(word for word in words if word not in _FILLERS)}
    return [
        (min(match.lastindex or 0 for match in matches), meaning)
        for meaning, pattern in _PATTERNS.items()
        if meaning in UNITS or not per_box  # "Pcs/carton" counts what is inside
        if (matches := list(filter(None, map(pattern.fullmatch, spellings))))
    ]


def _sides_in_one(place: int, title: str) -> dict[str, Column]:
    """Read a title such as "Size (cm)" or "H x W x D". The height is last unless it says so."""
    letters = _THREE_LETTERS.search(title)
    words, unit, _ = _split(_THREE_LETTERS.sub(" ", title))
    if not (letters or words) or not all(w in _FILLERS or _SIZES.fullmatch(w) for w in words):
        return {}
    up = "".join(letters.groups()).lower().find("h") % 3 if letters else 2
    parts = [*(part for part in range(3) if part != up), up]
    return {side: Column(place, title, unit, part) for side, part in zip(SIDES, parts, strict=True)}


def _split(title: str) -> tuple[list[str], str, bool]:
    """Return a title's words, its unit or what else stands in brackets, and if it is per box."""
    if len(title) > _LONGEST_TITLE:
        return [], "", False
    title = folded(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", title))
    title = re.sub("''|\u2032\u2032|\u201d", '"', _GLUED_UNIT.sub(r"\1 \2", title))
    title, per_box = _PER_BOX.subn(" ", _CHOICES.sub(" ", title))
    words, units = _words(_ASIDE.sub(" ", title)), []
    if words and (unit := unit_named(words[-1])):
        words, units = [word for word in words[:-1] if word != "in"], [unit]
    for aside in _ASIDE.findall(title):
        named = _words(re.sub(r"\b(in|en) ", "", aside.strip()))
        units += [unit_named(word) or word for word in named if word not in _REMARKS]
    unit = " ".join(dict.fromkeys(units))
    return words or (["weight"] if unit in ("kg", "lb") else []), unit, bool(per_box)


def folded(text: str) -> str:
    """Return text in lower case and without accents."""
    letters = unicodedata.normalize("NFKD", text).lower()
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _words(text: str) -> list[str]:
    return re.findall(r'[^\W_]+|"', text)
