"""Parses XML within limits, and reads attributes so that an error names the element."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from xml.parsers import expat

from worldbatch.drive.formats.files import ForeignFileError
from worldbatch.drive.scene.fields import check_limit
from worldbatch.util.errors import InputError

MAX_ELEMENTS = 2_000_000
MAX_DEPTH = 64
_LARGEST = 1e100  # of any number; a cubic over a micrometre has huge coefficients


@dataclass(slots=True, eq=False)
class Element:
    """An element and its line, which ElementTree does not keep."""

    tag: str
    attributes: dict[str, str]
    line: int
    children: list["Element"]

    def __str__(self) -> str:
        return f"<{self.tag:.40}> on line {self.line}"

    def find_all(self, *path: str) -> list["Element"]:
        found = [self]
        for tag in path:
            found = [child for each in found for child in each.children if child.tag == tag]
        return found

    def find(self, *path: str) -> "Element | None":
        return next(iter(self.find_all(*path)), None)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self}: {problem}")

    def text(self, name: str, default: str | None = None) -> str:
        """Return an attribute. One that is empty counts as missing."""
        value = self.attributes.get(name, "").strip() or default
        if value is None:
            raise self.error(f"{name} is missing")
        return value

    def choice(self, name: str, choices: Collection[str], default: str | None = None) -> str:
        """Return one of the choices, in whatever case the file has it."""
        value = self.text(name, default)
        for choice in choices:
            if choice.lower() == value.lower():
                return choice
        raise self.error(f"{name} is {value!r:.40}; expected one of {', '.join(choices)}")

    def number(self, name: str, default: str | None = None) -> float:
        text = self.text(name, default)
        try:
            value = float(text)
        except ValueError:
            raise self.error(f"{name} is {text!r:.40}, not a number") from None
        if not abs(value) <= _LARGEST:
            raise self.error(f"{name} is {text:.40}; it must be within ±{_LARGEST:g}")
        return value

    def integer(self, name: str, default: str | None = None) -> int:
        value = self.number(name, default)
        if not value.is_integer() or abs(value) >= 2**63:
            raise self.error(f"{name} is {value:g}, not a whole number of 64 bits")
        return int(value)


@contextmanager
def within(place: str) -> Iterator[None]:
    """Put a place, such as "road 7", before the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place:.60}: {error}") from None


def parse(content: bytes) -> Element:
    """Return the <OpenDRIVE> element. A document that declares an entity is refused."""
    builder = _Builder()
    try:
        builder.parser.Parse(content, True)
    except InputError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:  # the last two are for encodings
        raise InputError(f"{builder.place()}is cut short or is not XML: {error}") from None
    (root,) = builder.open[0].children
    if root.tag != "OpenDRIVE":
        raise ForeignFileError(f"is not OpenDRIVE: its root is {root}")
    return root


class _Builder:
    def __init__(self) -> None:
        self.open = [Element("", {}, 0, [])]
        self._count = 0
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = lambda _: self.open.pop()
        self.parser.EntityDeclHandler = self._refuse_entity

    def place(self) -> str:
        """Name the road and the element that are open, for the start of a message."""
        roads = [f"road {each.text('id', '?'):.40}: " for each in self.open if each.tag == "road"]
        return "".join(roads[:1]) + (f"{self.open[-1]}: " if len(self.open) > 1 else "")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._count += 1
        if self._count > MAX_ELEMENTS or len(self.open) > MAX_DEPTH:
            check_limit("XML elements", self._count, MAX_ELEMENTS)
            check_limit(f"{self.place()}levels of nesting", len(self.open), MAX_DEPTH)
        element = Element(tag, attributes, self.parser.CurrentLineNumber, [])
        if tag == "include":
            raise InputError(f"{self.place()}{element} is not supported; paste its file in")
        if tag != "userData" or len(self.open) == 1:
            self.open[-1].children.append(element)
        self.open.append(element)

    def _refuse_entity(self, name: str, *_: object) -> None:
        line = self.parser.CurrentLineNumber
        raise InputError(f"<!ENTITY {name:.40}> on line {line}: entities are not expanded")
