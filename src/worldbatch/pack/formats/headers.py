"""Which column of a table holds what: by its title, or as the user says with `--columns`."""

import csv
import functools
import io
import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple, Self

from worldbatch.pack.formats.units import LENGTHS, WEIGHTS, unit_named
from worldbatch.util.errors import InputError, unknown

SIDES = ("length", "width", "height")
MEANINGS = (
    *("name", *SIDES, "size", "unit", "quantity", "weight", "total_weight", "max_load"),
    *("fragile", "stackable", "upright", "tiltable", "rotatable", "order", "stop", "ignore"),
)
_WEIGHTS = ("weight", "total_weight", "net_weight")
UNITS = dict.fromkeys((*SIDES, "depth", "size"), LENGTHS) | dict.fromkeys(
    (*_WEIGHTS, "max_load"), WEIGHTS
)

# Patterns over a title's words, run together. Of several names or orders, the earliest here wins.
_TITLES = {
    "length": "l length len la?e?nge longueur lengte largo longitud lunghezza comprimento",
    "width": "w width wid b breadth breite largeur breedte ancho anchura larghezza largura",
    "height": "h height ht hgt hoe?he hauteur hoogte alto altura altezza",
    "depth": "d depth tiefe profondeur diepte profundidad profondita",
    "weight": "weight wt wgt gw mass (brutto|einzel)?gewicht poids(brut)? peso(bruto|lordo)?",
    "total_weight": "(total|line)(weight|wt|gw) (weight|wt)total gesamtgewicht poidstotal"
    " pesototale?",
    "net_weight": "net(weight|wt) nw nettogewicht poidsnet pesonett?o",
    "quantity": "quantit(y|e|ies|a) qty qte q count pcs pieces units boxes cartons ctns"
    " cases (number|num|no)(of)?(boxes|items|pieces|units|cartons|cases) orderq(uanti)?ty"
    " q(uanti)?tyordered menge anzahl stue?ck(zahl)? stk aantal cantidad quantidade"
    " (total|q(uanti)?ty)(boxes|cartons|ctns|cases) ctns?qty"
    " (anzahl)?(kartons|packstue?cke|[ck]olli)"
    " (nombre|nbre?|nb)?(de)?(colis|cartons) (n|no|num|numero)?(de)?(cajas|bultos|caixas)",
    "name": "name item article product box artikel bezeichnung description designation label sku"
    " (item|article|product|box|part)(id|no|nr|number|code) art(ikel)?(nummer|nr) carton package id"
    " nome? nombre naam produit producto prodotto articolo articulo",
    "order": "(sales|customer|purchase)?order(id|no|nr|number|name|ref(erence)?)?"
    " auftrags?(nummer|nr)? bestellung commande pedido ordine shipment(id)?",
    "stop": "(delivery|drop(off)?|route|customer|tour|unload(ing)?)?(stopp?|drop(off)?)"
    "(id|no|nr|num(ber)?|order|seq(uence)?)?"
    " (delivery|unload(ing)?|offload(ing)?|route)(seq(uence)?|position)(no|nr|number)?"
    " (unload|offload)(ing)?order (entlade|ablade|liefer)(reihenfolge|folge) (tour|liefer)stopp?"
    " (n|no|numero)?(d|de)?(arret|parada) fermata ordrede(livraison|dechargement)"
    " ordende(entrega|descarga) (los|aflever)volgorde",
    "upright": "(this)?(side|way|end)up (keep)?upright(only)?",
    "tiltable": "tiltable",
    "rotatable": "rotatable (can|allow)?rotat(e|ion)(allowed)?",
    "fragile": "(is)?fragile? zerbrechlich",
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
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|_")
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
_CONTAINER = re.compile(r"box|[ck]arton|ctn|case|package|[ck]oll?i|caja|bulto|caixa|packst")
_PIECE_WORDS = re.compile(r"(pcs?|pieces?|units?|ea|stk|boxes|cartons|ctns?|cases)?")
_NO_BEARING = re.compile(  # on a plan
    r"[$\u20ac\xa3\xa5]|\b(usd|eur|gbp|chf|cny|rmb|price|cost|value|prix|precio|prezzo|\w*preis"
    r"|vol|volumen?|cbm|m3|ean|gtin|upc|barcode|hs|zip|date|sku|id)\b"
)
_BEARING = re.compile(r"weight|load|q(uanti)?ty|stack|fragil")
_NUMBERING = re.compile(r"(s|sl|sr|line|row)?(no|nr|n)?|pos(ition)?|seq|index")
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
    if (net := found.pop("net_weight", None)) and not found.keys() & set(_WEIGHTS):
        found["weight"] = net
    for meaning, columns in found.items():
        if len(columns) > 1 and meaning not in ("name", "order"):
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


def names_a_box(title: str) -> bool:
    """Tell whether a title such as "Carton" could be over names or over a count."""
    return bool(_CONTAINER.fullmatch(_run_together(title)))


def counts_boxes(title: str) -> bool:
    return bool(_CONTAINER.search(folded(title)))


def counts_contents(title: str) -> bool:
    """Tell whether a title is one such as "Pcs/carton"."""
    return _split(title)[2] and bool(_PATTERNS["quantity"].fullmatch(_run_together(title)))


def is_numbering(title: str) -> bool:
    return bool(title.isascii() and title and _NUMBERING.fullmatch(_run_together(title)))


def is_often_for_rows(title: str, header: Sequence[str]) -> bool:
    """Tell whether a weight's title is that of a packing list: G.W., or gross beside net."""
    has_net = any(meaning == "net_weight" for each in header for _, meaning in _meanings(each))
    is_net = any(meaning == "net_weight" for _, meaning in _meanings(title))
    return _run_together(title) in ("gw", "nw") or (has_net and not is_net)


def joined(above: Sequence[str], row: Sequence[str], columns: Mapping[str, Column]) -> list[str]:
    """Return a header as one row, where it takes two: "Dimensions (cm)" stands over the sides."""
    sides = {columns[side].position: columns[side].unit for side in SIDES}
    words, unit, _ = _split("".join(above[min(sides) : min(sides) + 1]))
    if not any(map(_SIZES.fullmatch, words)) or not "".join(words).isalpha():
        return list(row)
    titles = [lower or upper for upper, lower in zip_longest(above, row, fillvalue="")]
    for position, own_unit in sides.items():
        if unit in LENGTHS and not own_unit:
            titles[position] += f" ({unit})"
    return titles


def _candidates(row: Sequence[str], chosen: Mapping[int, Choice]) -> dict[str, list[Column]]:
    given: dict[str, list[Column]] = {}
    for position, (meaning, unit) in chosen.items():
        title = row[position] if position < len(row) else ""
        own_unit = _split(_THREE_LETTERS.sub(" ", title))[1] if meaning in UNITS else ""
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
            is_settled = meaning in UNITS and (per_box or bool({"unit", "each"} & set(words)))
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
    return [
        (min(match.lastindex or 0 for match in matches), meaning)
        for meaning, pattern in _PATTERNS.items()
        if meaning in UNITS or not per_box  # "Pcs/carton" counts what is inside
        if meaning != "quantity" or not counts_else
        if (matches := list(filter(None, map(pattern.fullmatch, spellings))))
    ]


def _sides_in_one(position: int, title: str) -> dict[str, Column]:
    """Read a title such as "Size (cm)" or "H x W x D"."""
    letters = _THREE_LETTERS.search(title)
    words, unit, _ = _split(_THREE_LETTERS.sub(" ", title))
    if not (letters or words) or not all(w in _FILLERS or _SIZES.fullmatch(w) for w in words):
        return {}
    return {side: Column(position, title, unit, part) for side, part in _parts(title).items()}


def _parts(title: str) -> dict[str, int]:
    """Return each side's index in a cell of three. The height is last unless the title says so."""
    letters = _THREE_LETTERS.search(title)
    up = "".join(letters.groups()).lower().find("h") % 3 if letters else 2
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


def folded(text: str) -> str:
    """Return text in lower case and without accents."""
    letters = unicodedata.normalize("NFKD", text).lower()
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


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
            if key not in known and key != _OTHERS and not _is_number(key):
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
