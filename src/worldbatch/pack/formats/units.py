"""Units of length and weight, and numbers as people write them."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from fractions import Fraction
from typing import NamedTuple

from worldbatch.util.errors import InputError

# Exact, so that 12.7 cm is 127 mm and not a hair more.
LENGTHS = {"mm": "1", "cm": "10", "dm": "100", "m": "1000", "in": "25.4", "ft": "304.8"}
WEIGHTS = {"g": "1", "kg": "1000", "t": "1000000", "lb": "453.59237", "oz": "28.349523125"}

_SPELLINGS = {
    "mm": "millimet(er|re)s?|мм|毫米",
    "cm": "cms|centimet(er|re)s?|см|厘米",
    "m": "met(er|re)s?|м",
    "in": "ins|inch(es)?|[\"\u201d]|''",
    "ft": "foot|feet|'",
    "g": "gr|gram(me)?s?",
    "kg": "kgs|kilos?|kilogram(me)?s?|кг|公斤|千克",
    "t": "tonnes?",
    "lb": "lbs|pounds?",
    "oz": "ounces?",
}
_MAX_DIGITS = 40
_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?)(?P<digits>[\d.,]{{1,{_MAX_DIGITS}}})"
    r"((?P<power>e[-+]?\d\d?)|[ -]+(?P<fraction>\d\d?/(2|4|8|16|32|64)))?(?P<unit>\D*)"
)
_VULGAR_FRACTION = re.compile("[\xbc-\xbe\u215b-\u215e]")
_BARE_FRACTION = re.compile(r"^(?=\d\d?/)")
_GROUP_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_FEET_AND_INCHES = re.compile(r"""^(\d{1,3}) ?(?:'|ft)[ -]*(\d\d?)(?!\d)(?=[\d./ -]*("|''|in)$)""")
_TIMES = re.compile(r"[xX*\xd7](?= ?[\d.])")
_STATED_UNIT = re.compile(
    r"(?:dimension|sizes|measure|length|weight|unit|ma(?:ss|\xdf)e|abmessung|gewicht|poids|medida)"
    r"[^\W\d]*(?: [^\W\d]+){0,2}?(?: ?[:(\[] ?(?:in (?=\w))?| (?:in|en) )([^\W\d]+)"
)
_OTHER_MARK = {".": ",", ",": "."}


class Amount(NamedTuple):
    number: Fraction
    unit: str = ""  # empty where none is named

    def to(self, unit: str) -> float:
        """Convert between two lengths or two weights. A bare number is already in `unit`."""
        if not self.unit or not unit:
            return float(self.number)
        scale = LENGTHS | WEIGHTS
        return float(self.number * Fraction(scale[self.unit]) / Fraction(scale[unit]))


def unit_named(word: str) -> str | None:
    """Return the symbol of a unit, or None if the word is not one."""
    word = word.strip(" .()[]").lower()
    if word in LENGTHS or word in WEIGHTS:
        return word
    return next((unit for unit, words in _SPELLINGS.items() if re.fullmatch(words, word)), None)


def units_stated(remark: str) -> list[str]:
    """Return the units in a remark such as "All dimensions in inches, weights in lb"."""
    return list(filter(None, map(unit_named, _STATED_UNIT.findall(remark.lower()))))


def decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the decimal mark that these numbers prove, if they prove one and no more."""
    marks = set()
    for text in texts:
        if match := _match(text):
            readings = _readings(match["digits"])
            marks |= set(readings) if len(readings) == 1 else set()
    return marks.pop() if len(marks) == 1 else None


def parse_amount(text: str, units: Collection[str], mark: str | None) -> Amount:
    """Read a number such as 1 200,5, 40cm or 12 1/2. `mark` settles one such as 1,200."""
    if text.isdecimal() and len(text) < _MAX_DIGITS:  # most cells, at a tenth of the cost
        return Amount(Fraction(int(text)))
    match = _match(text)
    readings = _readings(match["digits"]) if match else {}
    if not match or not readings or (match["unit"] and unit_named(match["unit"]) not in units):
        raise InputError(f"{text!r:.60} is not a number" + _hint(units if readings else ()))
    if len(set(readings.values())) > 1 and mark is None:
        choices = " or ".join(f"{float(number):g}" for number in sorted(readings.values()))
        raise InputError(f"{text!r} could be {choices}; pass --decimal point or --decimal comma")
    number = readings.get(mark or "", next(iter(readings.values())))
    if match["fraction"]:
        if not match["digits"].isdecimal() or Fraction(match["fraction"]) >= 1:
            raise InputError(f"{text!r:.60} is not a number")
        number += Fraction(match["fraction"])
    factor = Fraction(f"{match['sign']}1{match['power'] or ''}")
    return Amount(number * factor, unit_named(match["unit"]) or "")


def split_size(text: str) -> list[str]:
    """Return the sides in a text such as 40 x 30 x 20 cm, or nothing if there are not three."""
    sides = [side.strip() for side in _TIMES.split(text)]
    matches = list(filter(None, map(_match, sides))) if len(sides) == 3 else []
    if len(matches) < 3:
        return []
    first, second, shared = (match["unit"] for match in matches)
    return sides if first or second else [sides[0] + shared, sides[1] + shared, sides[2]]


def _match(text: str) -> re.Match[str] | None:
    text = _VULGAR_FRACTION.sub(lambda sign: " " + unicodedata.normalize("NFKC", sign[0]), text)
    if not text.isascii() and any(unicodedata.category(letter) == "No" for letter in text):
        return None  # a superscript, such as a footnote's, would turn into one more digit
    text = unicodedata.normalize("NFKC", text).strip().lower()
    text = text.removeprefix("'")  # which is how a spreadsheet marks a number as text
    text = _FEET_AND_INCHES.sub(lambda found: str(12 * int(found[1]) + int(found[2])), text)
    text = _BARE_FRACTION.sub("0 ", text.replace("\N{FRACTION SLASH}", "/"))
    return _AMOUNT.fullmatch(_GROUP_SPACE.sub("", text))


def _readings(digits: str) -> dict[str, Fraction]:
    """Return the number under each decimal mark that makes it well formed."""
    readings = {}
    for mark, group in _OTHER_MARK.items():
        whole = rf"\d*|[1-9]\d?\d?([{group}]\d{{3}})+"
        if digits != mark and re.fullmatch(rf"({whole})([{mark}]\d*)?", digits):
            readings[mark] = Fraction(digits.replace(group, "").replace(mark, "."))
    return readings


def _hint(units: Collection[str]) -> str:
    return f", bare or in {listed}" if (listed := ", ".join(units)) else ""
