"""How commands print results and progress."""

import contextlib
import json
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from worldbatch.core.options import Options
from worldbatch.util.text import printable


def console(*, stderr: bool = False) -> Console:
    """Return a console that prints users' text as it is."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, whole: bool = False
) -> None:
    """With `whole`, no cell is folded or cut to fit the terminal, so that it can be copied."""
    table = Table(box=None, pad_edge=False, show_header=any(header))
    for index, title in enumerate(header):
        table.add_column(Text(printable(title)), justify="right" if index else "left")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    screen = console()
    if whole:
        screen.size = (sys.maxsize, screen.height)
    screen.print(table)


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, default=_name))


@contextlib.contextmanager
def warnings_once() -> Iterator[None]:
    """Drop each warning that has the same text as an earlier one."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        is_first = message not in seen
        seen.add(message)
        return is_first

    logger = logging.getLogger("worldbatch")
    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def describe(options: Options) -> str:
    """Return the options in one line, but for default lists of numbers, which are long."""
    chosen = {name: value for name, value in options.as_dict().items() if _is_set(value)}
    for name, value in list(chosen.items()):
        default = getattr(type(options), name, None)
        if isinstance(default, tuple) and len(default) > 3 and value == default:
            del chosen[name]
    plain = json.loads(json.dumps(chosen, default=_name), parse_float=lambda x: round(float(x), 4))
    return printable(", ".join(f"{name}={value}" for name, value in plain.items()))


def _is_set(value: Any) -> bool:
    return value is not None and not (isinstance(value, Mapping) and not value)


def _name(value: Any) -> str:
    """Stand in for a stage, a scene or a path, which JSON cannot hold."""
    return str(getattr(value, "__name__", value))
