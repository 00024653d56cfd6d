"""The memory that an env will take, known before any of it is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from rich.filesize import decimal

from worldbatch.jit.tables import Table, Values
from worldbatch.runtime.cuda.device import Device
from worldbatch.util import machine
from worldbatch.util.errors import InputError, OutOfMemory
from worldbatch.util.text import html_table

_SHOWN_SHARE = 0.005  # smaller buffers are printed as one line


@dataclass(frozen=True)
class Buffer:
    name: str
    shape: tuple[int, ...]
    dtype: str
    nbytes: int
    host_only: bool = False


def buffers_of(tables: Mapping[str, type[Table]], values: Values) -> tuple[Buffer, ...]:
    return tuple(
        Buffer(f"{label}.{name}", field.shape(values), field.dtype, field.nbytes(values))
        for label, table in tables.items()
        for name, field in table.fields.items()
        if field.dims
    )


@dataclass(frozen=True, repr=False)
class MemoryPlan:
    """Every buffer of an env. It prints as a table."""

    rows: int
    worlds: int
    buffers: tuple[Buffer, ...]

    @property
    def total_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers)

    def check(
        self,
        free: int,
        limit: float | str | None = None,
        where: str = "memory",
        option: str = "num_envs",
    ) -> None:
        """Raise `OutOfMemory` unless the plan fits both what is free and the user's limit."""
        allowed = free if limit is None else min(free, parse_size(limit))
        if self.total_bytes > allowed:
            largest = max(self.buffers, key=lambda buffer: buffer.nbytes)
            capped = f", and memory_limit allows {_spell(allowed)}" if allowed < free else ""
            raise OutOfMemory(
                f"{option}={self.rows} needs {_spell(self.total_bytes)} of {where}; "
                f"{_spell(free)} are free{capped}. The largest buffer is {largest.name}"
            )

    def check_for(
        self, device: Device | None, limit: float | str | None, option: str = "num_envs"
    ) -> None:
        """Check against what is free. Beside a GPU, to which the limit applies, is a host."""
        if device is None:
            self.check(machine.free_memory(), limit, option=option)
            return
        on_gpu = tuple(each for each in self.buffers if not each.host_only)
        on_host = tuple(e for e in self.buffers if e.host_only or e.name.startswith("model."))
        replace(self, buffers=on_gpu).check(device.free_memory(), limit, "GPU memory", option)
        replace(self, buffers=on_host).check(machine.free_memory(), option=option)

    def check_growth(
        self, taken: "MemoryPlan", device: Device | None, limit: float | str | None, option: str
    ) -> None:
        """Check a plan that replaces one whose memory is already taken."""
        free = device.free_memory() if device else machine.free_memory()
        self.check(free + taken.total_bytes, limit, "GPU memory" if device else "memory", option)

    def __repr__(self) -> str:
        lines = self._lines()
        a, b, c, d = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join(f"{w:{a}}  {x:{b}}  {y:{c}}  {z:>{d}}" for w, x, y, z in lines)

    def _repr_html_(self) -> str:
        header, *rows = self._lines()
        return html_table(header, rows)

    def _lines(self) -> list[tuple[str, str, str, str]]:
        ranked = sorted(self.buffers, key=lambda buffer: -buffer.nbytes)
        large = [each for each in ranked if each.nbytes >= _SHOWN_SHARE * self.total_bytes]
        small = ranked[len(large) :]
        return [
            ("buffer", "shape", "type", "size"),
            *((b.name, " x ".join(map(str, b.shape)), b.dtype, decimal(b.nbytes)) for b in large),
            (f"{len(small)} smaller", "", "", decimal(sum(each.nbytes for each in small))),
            ("total", f"{self.rows} rows in {self.worlds} worlds", "", decimal(self.total_bytes)),
        ]


def parse_size(size: float | str) -> int:
    """Return the bytes in a size such as `500MB` or `2 GiB`."""
    if not isinstance(size, str):
        return int(size)
    match = re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", size.strip().lower())
    if not match:
        raise InputError(f"memory_limit={size!r}: expected bytes, or a size such as '2GB'")
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def _spell(nbytes: int) -> str:
    return f"{nbytes} bytes ({decimal(nbytes)})"
