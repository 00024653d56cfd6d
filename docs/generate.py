"""Rewrites the parts of the docs that come from the code: python docs/generate.py

Such a part stands between `<!-- generated: KIND ARGUMENTS -->` and `<!-- end -->`.
"""

import ast
import dataclasses
import pkgutil
import re
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import worldbatch as wb
from worldbatch.core import registry

ROOT = Path(__file__).parent.parent


def options(path: str) -> str:
    """List the settings that a class declares itself."""
    kind = pkgutil.resolve_name(path)
    lines = ["| option | default | meaning |", "|---|---|---|"]
    for field in dataclasses.fields(kind):
        if field.name in kind.__annotations__:
            hint = kind.hints()[field.name]
            meaning = kind.help()[field.name]
            if get_origin(hint) is Literal:
                choices = (f"`{choice}`" for choice in get_args(hint) if str(choice).islower())
                meaning += f" One of {', '.join(choices)}."
            lines.append(f"| `{field.name}` | {_spell(field.default)} | {meaning} |")
    return "\n".join(lines)


def _spell(default: Any) -> str:
    if isinstance(default, tuple) and len(default) > 3:
        return f"{len(default)} from {default[0]:g} to {default[-1]:g}"
    return "" if default in (None, "", dataclasses.MISSING) else f"`{default}`"


def layout(task: str, *settings: str) -> str:
    return str(_layout_of(task, settings))


def part(task: str, name: str, *settings: str) -> str:
    return str(wb.Layout((_layout_of(task, settings)[name],)))


def _layout_of(task: str, settings: tuple[str, ...]) -> wb.Layout:
    family = registry.task(task).env
    pairs = (setting.split("=") for setting in settings)
    given = {name: text if text.islower() else ast.literal_eval(text) for name, text in pairs}
    return wb.Layout(family.describe(family.options_type.parse(given)).parts)


def program(path: str) -> str:
    return f"```python\n{(ROOT / path).read_text(encoding='utf-8')}```"


def refreshed(text: str) -> str:
    def rewrite(match: re.Match[str]) -> str:
        kind, *arguments = match[1].split()
        return f"<!-- generated: {match[1]} -->\n{globals()[kind](*arguments)}\n<!-- end -->"

    return re.sub(r"<!-- generated: (.+?) -->.*?<!-- end -->", rewrite, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in ROOT.glob("docs/**/*.md"):
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
