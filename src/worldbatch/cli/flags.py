"""Turns settings into flags, and a command line into the values that it gives.

Tyro splits the command line, prints the help and knows how to convert each type. It reports a bad
value in a box of many lines, with the user's text unescaped. So it hands over each flag's words,
and its converters are called here, where an error becomes an `InputError`.
"""

import argparse
import contextlib
import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self, TypedDict, get_args, get_origin

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from worldbatch.core import registry
from worldbatch.core.stage_files import TERM_OPTIONS, load_stages
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded
from worldbatch.util.settings import Settings

Given = dict[str, Any]

# The type and the metavar of options that take less from a command line than from Python.
_NARROWED: dict[str, tuple[Any, str]] = {
    "rewards": (dict[str, float], "NAME WEIGHT [...]"),
    "reward_ranges": (dict[str, tuple[float, float]], "NAME LOW HIGH [...]"),
}
_PATHS_OR_NAMES = (tuple[str, ...] | None, "VALUE [...]")  # for an option of any type


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskFlags(Settings):
    """The flags of every command that takes a task."""

    stages: str | None = None
    """A Python file of your own: it registers a task, or has dicts of stages named rewards,
    terminations or observations."""
    json: bool = False
    """Print one JSON object."""


def parse(program: str, arguments: Sequence[str], *kinds: type[Settings]) -> list[Given]:
    """Return for each kind of settings the values that the arguments give, and no defaults.

    A flag that several kinds have goes to each of them. The first kind describes the program.
    """
    flags: dict[str, _Flag] = {}
    for kind in kinds:
        for field in dataclasses.fields(kind):
            is_new = field.name not in flags and field.name not in kind.REFUSED
            if is_new and (flag := _Flag.of(kind, field)):
                flags[field.name] = flag
    # Of a TypedDict that is not total, tyro returns only the keys that were given.
    annotations = {name: flag.annotation() for name, flag in flags.items()}
    make_type: Any = TypedDict  # which mypy allows only with fixed keys
    parser = make_type("Flags", annotations, total=False)
    parsed, unknown = tyro.cli(
        parser, prog=program, description=kinds[0].__doc__, args=arguments, return_unknown_args=True
    )
    given = {name: flags[name].convert(words) for name, words in parsed.items()}

    negations = {flag.negation: flag for flag in flags.values() if flag.is_switch}
    for word in unknown:
        if word not in negations:
            raise InputError(f"unknown argument {word!r:.80}; see {program} --help")
        if negations[word].name in parsed:
            raise InputError(f"{flag_name(negations[word].name)} and {word}: give one of them")
        given[negations[word].name] = False
    for name, flag in flags.items():
        if flag.default is dataclasses.MISSING and name not in given:
            raise InputError(f"{flag_name(name)} is missing; see {program} --help")
    return [{name: given[name] for name in kind.hints() if name in given} for kind in kinds]


def parse_task(
    command: str, arguments: Sequence[str], own: type[TaskFlags], *more: type[Settings]
) -> tuple[registry.Task, list[Given]]:
    """Read `TASK [flags]`. The values are those for `own`, for `more`, and last for the env.

    TASK may be left out if the file after `--stages` registers just one.
    """
    program = f"worldbatch {command}"
    defined, registered = run_stages(arguments)
    if len(registered) == 1 and arguments[0].startswith("-"):
        arguments = [*registered, *arguments]
    if not arguments or arguments[0].startswith("-"):
        usage = f"{program} TASK [--help], where TASK is one of: {', '.join(registry.names())}"
        if {"-h", "--help"} & set(arguments):
            print(f"usage: {usage}\n\n{own.__doc__}")
            raise SystemExit(0)
        raise InputError(f"name a task: {usage}")
    task = registry.task(arguments[0])
    values = parse(f"{program} {task.name}", arguments[1:], own, *more, task.env.options_type)
    options = values[-1]
    for name in set(TERM_OPTIONS) & set(defined):
        options[name] = _with_weights(defined[name], options.get(name, {}))
    return task, values


def run_stages(arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Run the file after `--stages`, if any. Return its names, and the tasks that it registers."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--stages", nargs="?")
    path = finder.parse_known_args(arguments)[0].stages
    if path in (None, "", "None"):
        return {}, []
    before = {name: registry.task(name) for name in registry.names()}
    defined = load_stages(expanded(path))
    return defined, [
        name for name in registry.names() if registry.task(name) is not before.get(name)
    ]


def flag_name(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


@dataclasses.dataclass(frozen=True)
class _Flag:
    """A setting on the command line. `spec` is tyro's converter for its type."""

    name: str
    hint: Any
    default: Any
    help: str | None
    metavar: str
    spec: PrimitiveConstructorSpec[Any]

    @classmethod
    def of(cls, kind: type[Settings], field: dataclasses.Field[Any]) -> Self | None:
        """Return None for a setting that only Python can give."""
        name = field.name
        hint = kind.hints()[name]
        if name in _NARROWED:
            flag_type, metavar = _NARROWED[name]
        elif name in TERM_OPTIONS or get_origin(hint) is Mapping:
            return None
        elif any(get_origin(each) is Mapping for each in get_args(hint)):  # or its names alone
            flag_type, metavar = tuple[str, ...], "NAME [...]"
        elif hint is Any:
            flag_type, metavar = _PATHS_OR_NAMES
        else:
            flag_type, metavar = hint, ""
        spec = ConstructorRegistry.get_primitive_spec(PrimitiveTypeInfo.make(flag_type, set()))
        if not isinstance(spec, PrimitiveConstructorSpec):
            return None
        default = field.default_factory() if callable(field.default_factory) else field.default
        return cls(name, hint, default, kind.help().get(name), metavar or spec.metavar, spec)

    @property
    def is_switch(self) -> bool:
        """Whether it is a bool or something else, and so may stand alone as a plain bool does."""
        return bool in get_args(self.hint)

    @property
    def negation(self) -> str:
        return flag_name(f"no_{self.name}")

    def annotation(self) -> Any:
        """Return the type under which tyro lists the flag, and collects its words."""
        argument = tyro.conf.arg(help=self.help, help_behavior_hint=self._describe_default())
        if self.hint is bool:
            return Annotated[bool, argument]
        words = PrimitiveConstructorSpec[list[str]](
            nargs="*",
            metavar=self.metavar,
            instance_from_str=list,
            is_instance=lambda value: isinstance(value, list),
            str_from_instance=list,
        )
        return Annotated[list[str], words, argument]

    def convert(self, words: list[str] | bool) -> Any:
        if isinstance(words, bool):
            return words
        if self.is_switch and words in ([], ["true"], ["false"]):
            return words != ["false"]
        spec = self.spec
        has_count = not isinstance(spec.nargs, int) or len(words) == spec.nargs
        if has_count and (spec.choices is None or set(words) <= set(spec.choices)):
            with contextlib.suppress(ValueError, TypeError):
                value = spec.instance_from_str(words)
                if self.hint is Any and value is not None:
                    return value[0] if len(value) == 1 else list(value)
                return value
        found = shlex.join(words) or "nothing"
        raise InputError(f"{flag_name(self.name)} takes {self.metavar}, and got {found:.80}")

    def _describe_default(self) -> str:
        if self.default is dataclasses.MISSING:
            return "(required)"
        if isinstance(self.default, tuple | dict):
            return f"(default: {shlex.join(self.spec.str_from_instance(self.default))})"
        return f"(default: {shlex.quote(str(self.default))})"


def _with_weights(terms: dict[str, Any], weights: dict[str, float]) -> dict[str, Any]:
    """Give weights from the command line to the stages of a file."""
    merged = terms | weights
    for name in terms.keys() & weights.keys():
        if isinstance(terms[name], tuple | list):
            stage, *_ = terms[name]
            merged[name] = stage, weights[name]
    return merged
