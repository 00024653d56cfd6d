"""Dataclasses of settings, which are checked against their annotations."""

import ast
import dataclasses
import functools
import inspect
import itertools
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from types import NoneType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Self,
    TypeAlias,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
import numpy as np
from msgspec import Meta

from worldbatch.util.checks import MAX_MAGNITUDE
from worldbatch.util.errors import OptionError, unknown

Probability: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
Positive: TypeAlias = Annotated[int, Meta(ge=1, le=2**62)]
Steps: TypeAlias = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Threads: TypeAlias = Annotated[int, Meta(ge=1, le=1024)]
MemoryLimit: TypeAlias = Annotated[float, Meta(ge=1, le=2.0**62)] | str
DeviceName: TypeAlias = Annotated[str, Meta(pattern=r"^(cpu|cuda(:[0-9]{1,4})?)\Z")]
Seed: TypeAlias = Annotated[int, Meta(ge=0)]
Weight: TypeAlias = Annotated[float, Meta(gt=-MAX_MAGNITUDE, lt=MAX_MAGNITUDE)]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A dataclass whose fields are checked against their annotations, and double as flags."""

    # One entry for each change of a default, or new setting, that alters behaviour: the values
    # that give the behaviour before it. Entries are only appended, since stored data counts them.
    FORMER_DEFAULTS: ClassVar[tuple[Mapping[str, Any], ...]] = ()
    # Inherited settings that a subclass does not take, and for which it has no flag.
    REFUSED: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def completed(cls, stored: Mapping[str, Any], revision: int = 0) -> dict[str, Any]:
        """Return stored settings, with the defaults of their time for what they do not record.

        Args:
            stored: The settings as an earlier release wrote them.
            revision: How many `FORMER_DEFAULTS` that release had.
        """
        values = dict(stored)
        for former in cls.FORMER_DEFAULTS[revision:]:
            values = overridden(former, values)
        return values

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Return the settings with these values, or raise an `InputError` that names one."""
        hints = cls.hints()
        checked = {}
        for name, value in values.items():
            if name not in hints:
                raise unknown("option", name, hints)
            # A torch.device prints as its name.
            plain = str(value) if hints[name] == DeviceName else plain_value(value)
            try:
                checked[name] = msgspec.convert(plain, hints[name])
            except msgspec.ValidationError as error:
                raise OptionError(name, value, _explain(error, hints[name])) from None
        return cls(**checked)

    def as_dict(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}

    @classmethod
    @functools.cache
    def hints(cls) -> Mapping[str, Any]:
        hints = get_type_hints(cls, include_extras=True)
        return {each.name: hints[each.name] for each in dataclasses.fields(cls)}

    @classmethod
    @functools.cache
    def help(cls) -> Mapping[str, str]:
        """Return the string that stands under each field in the source."""
        texts = {}
        for base in reversed(cls.__mro__[:-1]):
            body = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
            for pair in itertools.pairwise(ast.iter_child_nodes(body)):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        texts[name] = " ".join(text.split())
        return texts


def overridden(options: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return changed options. Those that are tables, as `rewards` is, change name by name."""
    merged = {**options, **changes}
    for name in options.keys() & changes.keys():
        if isinstance(options[name], Mapping) and isinstance(changes[name], Mapping):
            merged[name] = {**options[name], **changes[name]}
    return merged


def plain_value(value: Any) -> Any:
    """Turn NumPy's numbers and flat arrays, and enums, into what they stand for."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim <= 1):
        return value.tolist()
    if type(value) in (list, tuple):
        return type(value)(map(plain_value, value))
    if isinstance(value, Enum):
        return value.name.lower()
    return value


def _explain(error: msgspec.ValidationError, hint: Any) -> str:
    if hint == DeviceName:
        return "choose from 'cpu', 'cuda' and 'cuda:N'"
    if choices := _choices(hint):
        return f"choose from {', '.join(map(repr, choices))}"
    if get_origin(hint) is tuple and (choices := _choices(get_args(hint)[0])):
        return f"give a list, and choose from {', '.join(map(repr, choices))}"
    return str(error).replace("`", "").replace("Expected", "expected")


def _choices(hint: Any) -> tuple[object, ...]:
    """Return all values of a `Literal`, which may be joined to bool or None, or else nothing."""
    if get_origin(hint) is Literal:
        return get_args(hint)
    if get_origin(hint) is not Union:
        return ()
    finite = {bool: (True, False), NoneType: (None,)}
    members = [finite.get(member) or _choices(member) for member in get_args(hint)]
    return tuple(itertools.chain(*members)) if all(members) else ()
