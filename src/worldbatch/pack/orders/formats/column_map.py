"""What the user says of a table's columns, with `--columns`."""

import csv
import io
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from worldbatch.pack.orders.formats.headers import MEANINGS, UNITS, Choice, folded
from worldbatch.pack.orders.units import unit_named
from worldbatch.util.errors import InputError, unknown

_OTHERS = "*"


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

    def by_place(self, titles: Sequence[str]) -> dict[int, Choice]:
        """Return the choices that apply under a header."""
        keys = [_key(title) for title in titles]
        numbered = {
            int(key) - 1: choice
            for key, choice in self.choices.items()
            if _is_number(key) and key not in keys
        }
        titled = {place: self.choices[key] for place, key in enumerate(keys) if key in self.choices}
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
