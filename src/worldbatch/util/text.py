"""Keeps users' text from being obeyed by a terminal, a spreadsheet or a notebook."""

import html
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")  # in full width too
# Persian, Indic scripts and emoji need these, and no terminal obeys them.
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"


def printable(text: str) -> str:
    """Return one line in which control characters are spelled out, such as `\\x1b` and `\\n`."""
    if text.isprintable():
        return text
    return "".join(map(_printable_character, text))


def printable_lines(text: str) -> str:
    """Like `printable`, but keep the line breaks."""
    return "\n".join(map(printable, text.split("\n")))


def csv_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    Write it with `csv.QUOTE_NONNUMERIC`, which keeps it in one cell under any separator.
    """
    if _FORMULA.match(text):
        return f"'{text}"
    return text


def _printable_character(character: str) -> str:
    if character.isprintable() or character in _JOINERS:
        return character
    if unicodedata.category(character) == "Zs":
        return " "
    return ascii(character)[1:-1]


def _make_printable(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if not message.isprintable():
        record.msg = printable(message)
        record.args = ()
    return True


# Warnings quote names from users' files, and by default they go to the terminal.
logging.getLogger("worldbatch").addFilter(_make_printable)


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]], caption: str = "") -> str:
    """Return a table in which every cell stays text."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    title = f"<caption>{html.escape(caption)}</caption>" if caption else ""
    body = "".join(line("td", row) for row in rows)
    # The class keeps Jupyter from reading what lies between two dollar signs as a formula.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore">{title}'
        f"<thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"
    )
