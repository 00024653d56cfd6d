"""What people write in cells."""

import re

from worldbatch.pack.orders.formats.headers import folded

UNSTATED = frozenset({"", "-", "\u2013", "\u2014", "n/a", "na", "null"})
NO_LIMIT = frozenset({"no limit", "unlimited"})
PIECE = r"x|pcs?|pieces?|box(es)?|ctns?|cartons?|cases?|ea(ch)?|units?|stk?|stuck"
TOTAL = re.compile(
    r"((grand|sub|sous|zwischen|gesamt)[ -]?)?(total[es]?|totaal|sum(me)?|gesamt|ergebnis)"
    r"( (weight|qty|quantity|boxes|cartons|g[eé]n[eé]ral|\d.*))?(:.*)?"
    r"|.+ (total|ergebnis)",  # as Excel labels its subtotals
    re.IGNORECASE,
)
HANDLING = re.compile(
    r"fragil|breakable|zerbrechlich|breekbaar|stack|stapel|gerb(er|able)|apila|(side|way|end) up"
    r"|upright|aufrecht|\b(tilt|tip|crush|rotate)\b|kippen|on top|top load|max\w*\.? load"
)
# Those of its phrases that are no part of a product's own name, as "stacking chair" is.
INSTRUCTION = re.compile(r"fragil|zerbrechlich|\bno[nt]?[ -]stack|(side|way|end) up|keep upright")

_YES = re.compile(
    r"1(\.0)?|y(es)?|t(rue)?|x|ja?|oui|sim?|wahr|vrai|(this side )?up|tak|ano|igen|evet|kylla"
    r"|да|是|はい|[\u2713\u2714\u2611\u2705\u221a]\ufe0f?"
)
_NO = re.compile(
    r"0(\.0)?|no?|f(alse)?|nein|ne[ejim]?|non|nao|falsch|faux|nie|hay\u0131r|ei"
    r"|нет|否|いいえ|\u2610"
)


def answer(text: str) -> bool | None:
    """Return whether a text says yes or no, or None if it says neither."""
    word = folded(text)
    if _YES.fullmatch(word):
        return True
    return False if _NO.fullmatch(word) else None
