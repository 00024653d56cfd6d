"""Handling marks, such as "Fragile, this side up", in a cell of free text."""

import re
from typing import NamedTuple

from worldbatch.pack.formats.vocabulary import MARKS, any_of, folded
from worldbatch.util.errors import InputError

_MARKS = {meaning: any_of(patterns) for meaning, patterns in MARKS.items()}
_BETWEEN_PHRASES = re.compile(r"[,;/|&+!.\n\u3001]| (?:-|and|und|et) ")
_BRACKET = re.compile(r"[()\[\]]")
_HANDLING = re.compile(
    r"fragil|breakable|zerbrechlich|breekbaar|stack|stapel|gerb(er|able)|apila|(side|way|end) up"
    r"|upright|aufrecht|\b(tilt|tip|crush|rotate)\b|kippen|on top|top load|max\w*\.? load"
    r"|\blay (flat|down|on)|keep (vertical|flat|level)|(top|bottom) only"
)
# Those of its phrases that are no part of a product's own name, as "stacking chair" is.
_INSTRUCTIONS = {
    "fragile": re.compile(r"fragil|zerbrechlich|\b(no[nt]?|don.?t)[ -](double[ -])?stack"),
    "upright": re.compile(r"(side|way|end) up|keep upright|not (tilt|tip)\b"),
}


class Marks(NamedTuple):
    meanings: frozenset[str]  # among the keys of `MARKS`
    others: tuple[str, ...]  # phrases that seem to have no bearing on a plan


def parse_marks(text: str) -> Marks:
    """Read each phrase whole, so that "not fragile" or "stack 3 high" is never half understood."""
    meanings = set()
    others = []
    for phrase in filter(None, map(str.strip, _BETWEEN_PHRASES.split(text))):
        if meaning := _meaning(phrase):
            meanings.add(meaning)
        elif _HANDLING.search(folded(phrase)) or re.search(r"\d", phrase):
            raise InputError(f"{phrase!r:.60} is none of fragile, do not stack and this side up")
        else:
            others.append(phrase)
    return Marks(frozenset(meanings), tuple(others))


def speaks_of_handling(text: str) -> bool:
    meanings = set(map(_meaning, _BETWEEN_PHRASES.split(text))) - {None, "ordinary"}
    return bool(meanings or _HANDLING.search(folded(text)))


def instructions_in(text: str) -> set[str]:
    """Return which of fragile and upright a name or a note seems to ask for."""
    plain = folded(text)
    asked = {meaning for meaning, pattern in _INSTRUCTIONS.items() if pattern.search(plain)}
    marks = map(_meaning, _BETWEEN_PHRASES.split(_BRACKET.sub(",", plain)))
    return asked | _INSTRUCTIONS.keys() & {"fragile" if m == "no_stack" else m for m in marks}


def _meaning(phrase: str) -> str | None:
    words = re.sub(r"[\W_]", "", folded(phrase))
    return next((meaning for meaning, mark in _MARKS.items() if mark.fullmatch(words)), None)
