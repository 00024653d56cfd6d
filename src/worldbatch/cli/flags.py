"""Turns settings into flags, and flags into the values that were given."""

import contextlib
import dataclasses
import io
import re
from collections.abc import Sequence
from typing import Annotated, Any, get_args

import tyro

from worldbatch.core import registry
from worldbatch.core.stage_files import TERM_OPTIONS, load_stages
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded
from worldbatch.util.settings import Settings

Given = dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskFlags(Settings):
    """The flags of every command that takes a task."""

    stages: str | None = None
    """A Python file of your own stages, with dicts named rewards, terminations or observations."""
    json: bool = False
    """Print one JSON object."""


def parse(program: str, arguments: Sequence[str], *kinds: type[Settings]) -> list[Given]:
    """Return for each kind of settings the values that the arguments give, and no defaults.

    A flag that several kinds have goes to each of them. The first kind describes the program.
    """
    flags = {field[0]: field for kind in reversed(kinds) for field in _fields(kind)}
    order = dict.fromkeys(field[0] for kind in kinds for field in _fields(kind))
    parser = dataclasses.make_dataclass("Flags", [flags[name] for name in order], kw_only=True)
    arguments = _with_switches_spelt_out(arguments, kinds)
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            parsed: Any = tyro.cli(
                parser, prog=program, description=kinds[0].__doc__, args=arguments
            )
    except SystemExit as stop:
        if not stop.code:
            raise
        raise InputError(
            f"{_first_paragraph(complaint.getvalue())}; see {program} --help"
        ) from None
    named = {word[2:].split("=")[0].replace("-", "_") for word in arguments if word[:2] == "--"}
    given = {name: getattr(parsed, name) for name in order if {name, f"no_{name}"} & named}
    return [
        {name: _unwrap(given[name], hint) for name, hint in kind.hints().items() if name in given}
        for kind in kinds
    ]


def parse_task(
    command: str, arguments: Sequence[str], own: type[TaskFlags], *more: type[Settings]
) -> tuple[registry.Task, list[Given]]:
    """Read `TASK [flags]`. The values are those for `own`, for `more`, and last for the env."""
    program = f"worldbatch {command}"
    if not arguments or arguments[0].startswith("-"):
        usage = f"{program} TASK [--help], where TASK is one of: {', '.join(registry.names())}"
        if {"-h", "--help"} & set(arguments):
            print(f"usage: {usage}\n\n{own.__doc__}")
            raise SystemExit(0)
        raise InputError(f"name a task: {usage}")
    task = registry.task(arguments[0])
    values = parse(f"{program} {task.name}", arguments[1:], own, *more, task.env.options_type)
    if path := values[0].get("stages"):
        options = values[-1]
        defined = load_stages(expanded(path))
        for name in set(TERM_OPTIONS) & set(defined):
            options[name] = _overlay(defined[name], options.get(name, {}))
    return task, values


def _overlay(terms: dict[str, Any], weights: dict[str, float]) -> dict[str, Any]:
    """Give weights from the command line to the stages of a file."""
    merged = terms | weights
    for name in terms.keys() & weights.keys():
        if isinstance(terms[name], tuple | list):
            merged[name] = terms[name][0], weights[name]
    return merged


def _with_switches_spelt_out(
    arguments: Sequence[str], kinds: Sequence[type[Settings]]
) -> list[str]:
    """Let a setting that is a bool or a word stand alone, as a plain bool does."""
    hints = {name: hint for kind in kinds for name, hint in kind.hints().items()}
    switches = {name.replace("_", "-") for name, hint in hints.items() if bool in get_args(hint)}
    spelt = []
    for before, word, after in zip(
        ["", *arguments], arguments, [*arguments[1:], "--"], strict=False
    ):
        if word[:2] == "--" and word[2:] in switches and after[:2] == "--":
            spelt += [word, "True"]
        elif word[:5] == "--no-" and word[5:] in switches:
            spelt += [f"--{word[5:]}", "False"]
        elif before[2:] in switches and word in ("true", "false"):
            spelt.append(word.capitalize())
        else:
            spelt.append(word)
    return spelt


def _fields(kind: type[Settings]) -> list[tuple[str, Any, Any]]:
    fields = []
    texts = kind.help()
    for field in dataclasses.fields(kind):
        hint = kind.hints()[field.name]
        default = field.default
        metavar = None
        if field.name == "rewards":
            hint = dict[str, float]
            metavar = "NAME WEIGHT [...]"
        elif field.name == "reward_ranges":
            hint = dict[str, tuple[float, float]]
            metavar = "NAME LOW HIGH [...]"
        elif field.name in TERM_OPTIONS:
            continue
        elif hint is Any:  # paths or names; from Python it takes objects too
            hint = tuple[str, ...] | None
            metavar = "VALUE [...]"
            default = (default,) if isinstance(default, str) else default
        argument = tyro.conf.arg(help=texts.get(field.name), metavar=metavar)
        copy = dataclasses.field(default=default, default_factory=field.default_factory)
        fields.append((field.name, Annotated[hint, argument], copy))
    return fields


def _unwrap(value: Any, hint: Any) -> Any:
    if hint is Any and isinstance(value, tuple):
        return value[0] if len(value) == 1 else list(value)
    return value


def _first_paragraph(box: str) -> str:
    """Return the cause from the box in which tyro explains an error."""
    text = re.sub(r"\x1b\[[\d;]*m|│", "", box).partition("\n")[2]
    cause = re.split(r"[─-]{3,}|\n\s*\n", re.sub(r"^\s*-{3,}", "", text))[0]
    return " ".join(cause.split()).rstrip(".")
