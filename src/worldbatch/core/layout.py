"""What each column of an observation means."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, TypeVar

from worldbatch.util.errors import InputError

ArrayT = TypeVar("ArrayT")


@dataclass(frozen=True)
class Feature:
    """One observed quantity. `unit` says what a value of 1 stands for."""

    name: str
    unit: str = ""
    meaning: str = ""


@dataclass(frozen=True)
class Part:
    """A named run of columns, stored feature by feature unless it is `interleaved`.

    Attributes:
        kind: A `vector` holds each feature once. `slots` hold an unordered set, and a slot is
            empty when all its features are zero. `choices` are slots whose last feature is the
            action that picks them. A `raster` holds one image a feature.
        extent: `()` for a vector, `(slots,)` for slots and choices, `(height, width)` for a raster.
        frame: The frame of reference of positions and directions.
        critic_only: A trainer shows this part to the critic and not to the actor.
        interleaved: The slots are stored one after another, each with all its features.
    """

    name: str
    features: tuple[Feature, ...]
    kind: Literal["vector", "slots", "choices", "raster"] = "vector"
    extent: tuple[int, ...] = ()
    frame: str = ""
    critic_only: bool = False
    interleaved: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.features), *self.extent)

    @property
    def width(self) -> int:
        return prod(self.shape)

    def index(self, feature: str) -> int:
        """Return the place of a feature on the part's first axis."""
        return [each.name for each in self.features].index(feature)

    def shaped(self, columns: Any) -> Any:
        """Return a view of `columns [..., width]` that is shaped `[..., features, *extent]`."""
        if self.interleaved:
            return columns.reshape(*columns.shape[:-1], *self.shape[::-1]).swapaxes(-1, -2)
        return columns.reshape(*columns.shape[:-1], *self.shape)


@dataclass(frozen=True)
class Layout:
    """The parts of an observation, in the order of their columns."""

    parts: tuple[Part, ...]

    def __iter__(self) -> Iterator[Part]:
        return iter(self.parts)

    def __getitem__(self, name: str) -> Part:
        return {part.name: part for part in self.parts}[name]

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def slices(self) -> Mapping[str, slice]:
        """The columns of each part. Together they cover a row exactly."""
        slices = {}
        start = 0
        for part in self.parts:
            slices[part.name] = slice(start, start + part.width)
            start += part.width
        return slices

    def split(self, obs: ArrayT) -> dict[str, ArrayT]:
        """Return views of each part of `obs [..., width]`, shaped `[..., features, *extent]`."""
        array: Any = obs
        if tuple(array.shape[-1:]) != (self.width,):
            raise InputError(f"obs has shape {tuple(array.shape)}, not [..., {self.width}]")
        return {
            part.name: part.shaped(array[..., columns])
            for part, columns in zip(self.parts, self.slices.values(), strict=True)
        }

    def __str__(self) -> str:
        """Describe every column as a Markdown table."""
        lines = ["| part | feature | columns | unit | meaning |", "|---|---|---|---|---|"]
        for part in self.parts:
            size = prod(part.extent)
            for index, feature in enumerate(part.features if size else ()):
                start = self.slices[part.name].start + index * size
                columns = f"{start}" if size == 1 else f"{start}-{start + size - 1}"
                if part.interleaved:
                    start = self.slices[part.name].start + index
                    stride = len(part.features)
                    columns = f"{start} + {stride}i"
                cells = (part.name, f"`{feature.name}`", columns, feature.unit, feature.meaning)
                escaped = (cell.replace("|", r"\|") for cell in cells)
                lines.append(f"| {' | '.join(escaped)} |")
        return "\n".join(lines)
