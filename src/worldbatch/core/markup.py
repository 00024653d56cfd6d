"""Tables for a notebook."""

import html
from collections.abc import Iterable, Sequence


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
