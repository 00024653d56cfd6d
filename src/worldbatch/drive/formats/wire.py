"""Decodes protocol buffers a column at a time: one field of many messages into one array.

A Waymo scene holds some 27,000 small messages, too many to visit as Python objects.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.fields import Flags, Integers
from worldbatch.drive.limits import check_limit
from worldbatch.jit.compiler import host_kernel
from worldbatch.jit.stage import stage
from worldbatch.util.errors import InputError

Bytes = NDArray[np.uint8]
# For each field's name, its number and its kind: a key of `_WIRE_TYPES`, or a message's schema.
Schema: TypeAlias = Mapping[str, tuple[int, "str | Schema"]]

VARINT = 0
FIXED64 = 1
DELIMITED = 2
FIXED32 = 5
_WIRE_TYPES = {"int": VARINT, "double": FIXED64, "bytes": DELIMITED, "float": FIXED32}
_MAX_TEXT_BYTES = 4096
_DAMAGED = -1  # in place of a position
_SOUND = -1  # in place of the index of a damaged piece


@dataclass(frozen=True)
class Messages:
    """Any number of messages of one schema, as the places of their bytes in one buffer.

    A message that is written in several pieces is their merger, and one with none is empty.
    """

    buffer: Bytes
    schema: Schema
    pieces: Integers  # [pieces, 3]: the index of its message, its start and its end
    owners: Integers  # [messages], ascending indices among the parent's messages
    parent: "Messages | None" = None
    label: str = ""  # of the field in the parent, with {} for the index if it is repeated

    @classmethod
    def of(cls, payload: bytes, schema: Schema) -> "Messages":
        pieces = np.array([[0, 0, len(payload)]], np.int64)
        return cls(np.frombuffer(payload, np.uint8), schema, pieces, np.zeros(1, np.int64))

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def present(self) -> Flags:
        return np.bincount(self.pieces[:, 0], minlength=len(self)) > 0

    @property
    def counts(self) -> Integers:
        """How many of these messages each of the parent's has."""
        return np.bincount(self.owners, minlength=len(self.parent or ()))

    def each(self, name: str, limit: int) -> "Messages":
        """Return every entry of a repeated message field."""
        pieces = self._occurrences(name, limit)
        owners = pieces[:, 0].copy()
        pieces[:, 0] = np.arange(len(pieces))
        return Messages(self.buffer, self._schema_of(name), pieces, owners, self, name + "[{}]")

    def one(self, name: str) -> "Messages":
        """Return a singular message field, for each of these messages."""
        pieces = self._occurrences(name, limit=4 * len(self.pieces) + 1024)
        owners = np.arange(len(self))
        return Messages(self.buffer, self._schema_of(name), pieces, owners, self, name)

    def scalars(self, *names: str, missing: int = 0) -> list[NDArray[Any]]:
        """Return singular numbers, as an array [messages] for each name."""
        columns = _columns(tuple((self.schema[name][0], self._wire_type(name)) for name in names))
        bits = np.full((len(names), len(self)), missing, np.int64)
        self._check(*_read_scalars(self.buffer, self.pieces, columns, bits))
        return [self._typed(name, column) for name, column in zip(names, bits, strict=True)]

    def repeated(self, name: str, limit: int) -> tuple[NDArray[Any], Integers]:
        """Return the numbers of a repeated field, packed or not, and the message of each."""
        found = self._occurrences(name, limit)
        return self._typed(name, found[:, 1]), found[:, 0]

    def texts(self, name: str) -> list[str]:
        """Return a string for each message: the last one that the field holds."""
        texts = [""] * len(self)
        for message, start, end in self._occurrences(name, 4 * len(self) + 1024).tolist():
            if end - start > _MAX_TEXT_BYTES:
                check_limit(f"bytes of {self.path(message, name)}", end - start, _MAX_TEXT_BYTES)
            texts[message] = self.buffer[start:end].tobytes().decode(errors="replace")
        return texts

    def pick(self, index: int, label: str) -> "Messages":
        """Return one of these messages, which errors call by the label."""
        pieces = self.pieces[self.pieces[:, 0] == index]
        pieces[:, 0] = 0
        return Messages(self.buffer, self.schema, pieces, np.zeros(1, np.int64), None, label)

    def keys(self) -> set[tuple[int, int]]:
        """Return the number and wire type of the fields below 16 that occur."""
        seen = np.zeros((16, 8), bool)
        self._check(*_mark_keys(self.buffer, self.pieces, seen))
        return {(number, wire_type) for number, wire_type in np.argwhere(seen).tolist()}

    def path(self, index: int, field: str) -> str:
        """Return a field's name in full, such as `tracks[3].states[7].heading`."""
        if self.parent is None:
            return f"{self.label}.{field}" if self.label else field
        owner = int(self.owners[index])
        own = self.label.format(index - np.searchsorted(self.owners, owner))
        return self.parent.path(owner, f"{own}.{field}")

    def _occurrences(self, name: str, limit: int) -> Integers:
        wanted = self.buffer, self.pieces, self.schema[name][0], self._wire_type(name)
        found = np.empty((min(_guess_entries(self.pieces, wanted[3]), limit), 3), np.int64)
        count, piece, number = _read_repeated(*wanted, found)
        self._check(piece, number)
        if count > len(found):
            check_limit(f"entries of {name}", count, limit)
            found = np.empty((count, 3), np.int64)
            _read_repeated(*wanted, found)
        return found[:count]

    def _check(self, piece: int, number: int) -> None:
        if piece != _SOUND:
            names = {known: name for name, (known, _) in self.schema.items()}
            field = self.path(self.pieces[piece, 0], names.get(number, f"field {number}"))
            raise InputError(f"{field} is cut short or wrongly encoded")

    def _schema_of(self, name: str) -> Schema:
        schema = self.schema[name][1]
        assert not isinstance(schema, str)
        return schema

    def _wire_type(self, name: str) -> int:
        kind = self.schema[name][1]
        return _WIRE_TYPES[kind] if isinstance(kind, str) else DELIMITED

    def _typed(self, name: str, bits: Integers) -> NDArray[Any]:
        return bits if self.schema[name][1] == "int" else bits.view(np.float64)


@cache
def _columns(fields: tuple[tuple[int, int], ...]) -> Integers:
    """Return a row for each field number: its place among `fields` or -1, and its wire type."""
    columns = np.full((max(fields)[0] + 1, 2), -1, np.int64)
    for column, (number, wire_type) in enumerate(fields):
        columns[number] = column, wire_type
    return columns


# Kernels do not check indices. `_number` alone reads the buffer, and never at or beyond `end`.


@stage
def _number(buffer: Bytes, at: int, end: int, wire_type: int) -> tuple[int, int]:
    """Return the bits of an int64 or a float64, and the position after the number."""
    bits = np.int64(0)
    if wire_type == VARINT:
        if at < end and buffer[np.uint64(at)] < 0x80:  # as nearly every key and length is
            return int(buffer[np.uint64(at)]), at + 1
        for byte in range(min(10, end - at)):
            value = np.int64(buffer[np.uint64(at + byte)])
            bits |= (value & 0x7F) << (7 * byte)
            if value < 0x80:
                return int(bits), at + byte + 1
    elif wire_type == FIXED64 and end - at >= 8:
        for byte in range(8):
            bits |= np.int64(buffer[np.uint64(at + byte)]) << (8 * byte)
        return int(bits), at + 8
    elif wire_type == FIXED32 and end - at >= 4:
        for byte in range(4):
            bits |= np.int64(buffer[np.uint64(at + byte)]) << (8 * byte)
        return int(np.float64(np.uint32(bits).view(np.float32)).view(np.int64)), at + 4
    return 0, _DAMAGED


@stage
def _field(buffer: Bytes, at: int, end: int) -> tuple[int, int, int, int]:
    """Return a field's number, its wire type, its bits (or where its bytes start) and its end."""
    key, at = _number(buffer, at, end, VARINT)
    number = key >> 3
    wire_type = key & 7
    if at == _DAMAGED or number <= 0:
        return 0, 0, 0, _DAMAGED
    value, at = _number(buffer, at, end, VARINT if wire_type == DELIMITED else wire_type)
    if wire_type == DELIMITED and at != _DAMAGED:
        return number, wire_type, at, at + value if 0 <= value <= end - at else _DAMAGED
    return number, wire_type, value, at


@host_kernel
def _mark_keys(buffer: Bytes, pieces: Integers, seen: Flags) -> tuple[int, int]:
    for piece in range(len(pieces)):
        at = pieces[piece, 1]
        end = pieces[piece, 2]
        while at < end:
            number, wire_type, _, at = _field(buffer, at, end)
            if at == _DAMAGED:
                return piece, number
            if number < len(seen):
                seen[number, wire_type] = True
    return _SOUND, 0


@host_kernel
def _read_scalars(
    buffer: Bytes, pieces: Integers, columns: Integers, bits: Integers
) -> tuple[int, int]:
    for piece in range(len(pieces)):
        message = pieces[piece, 0]
        at = pieces[piece, 1]
        end = pieces[piece, 2]
        while at < end:
            number, wire_type, value, at = _field(buffer, at, end)
            if at == _DAMAGED:
                return piece, number
            if number < len(columns) and columns[np.uint64(number), 0] >= 0:
                if wire_type != columns[np.uint64(number), 1]:
                    return piece, number
                bits[np.uint64(columns[np.uint64(number), 0]), np.uint64(message)] = value
    return _SOUND, 0


@host_kernel
def _guess_entries(pieces: Integers, wire_type: int) -> int:
    """Return room enough for a usual field, so that it is read in one pass."""
    size = 0
    for piece in range(len(pieces)):
        size += pieces[piece, 2] - pieces[piece, 1]
    return min(size // 24 + 16 if wire_type == DELIMITED else size, 2**17)


@host_kernel
def _read_repeated(
    buffer: Bytes, pieces: Integers, wanted: int, wanted_type: int, found: Integers
) -> tuple[int, int, int]:
    """Count a field's entries, and list those that fit: the message, bits or start, and end."""
    count = 0
    for piece in range(len(pieces)):
        message = pieces[piece, 0]
        at = pieces[piece, 1]
        end = pieces[piece, 2]
        while at < end:
            number, wire_type, value, at = _field(buffer, at, end)
            if at == _DAMAGED:
                return count, piece, number
            if number != wanted:
                continue
            if wire_type == wanted_type:
                count = _append(found, count, message, value, at)
            elif wire_type == DELIMITED:
                packed = value
                while packed < at:
                    value, packed = _number(buffer, packed, at, wanted_type)
                    if packed == _DAMAGED:
                        return count, piece, number
                    count = _append(found, count, message, value, packed)
            else:
                return count, piece, number
    return count, _SOUND, 0


@stage
def _append(found: Integers, count: int, message: int, value: int, end: int) -> int:
    if count < len(found):
        row = np.uint64(count)  # an unsigned index needs no code to wrap it around
        found[row, 0] = message
        found[row, 1] = value
        found[row, 2] = end
    return count + 1
