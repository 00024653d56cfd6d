"""Decodes protocol buffers a column at a time: one field of many messages into one array.

A Waymo scene holds some 27,000 small messages, too many to visit as Python objects.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.core.cpu.compiler import host_kernel
from worldbatch.core.errors import InputError
from worldbatch.core.stage import stage
from worldbatch.drive.fields import Flags, Integers
from worldbatch.drive.formats.limits import check_limit

Bytes = NDArray[np.uint8]
# For each field's name, its number and its kind: a key of `_WIRE_TYPES`, or a message's schema.
Schema: TypeAlias = Mapping[str, tuple[int, "str | Schema"]]

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
_WIRE_TYPES = {"int": VARINT, "double": FIXED64, "bytes": DELIMITED, "float": FIXED32}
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
    def of(cls, payload: bytes | memoryview, schema: Schema) -> "Messages":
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
        numbers = [self.schema[name][0] for name in names]
        columns = np.full((max(numbers) + 1, 2), -1, np.int64)
        columns[numbers] = [(column, self._wire_type(name)) for column, name in enumerate(names)]
        bits = np.full((len(names), len(self)), missing, np.int64)
        self._check(*_read_scalars(self.buffer, self.pieces, columns, bits))
        return [self._typed(name, column) for name, column in zip(names, bits, strict=True)]

    def repeated(self, name: str, limit: int) -> tuple[NDArray[Any], Integers]:
        """Return the numbers of a repeated field, packed or not, and the message of each."""
        found = self._occurrences(name, limit)
        return self._typed(name, found[:, 1].copy()), found[:, 0]

    def texts(self, name: str) -> list[str]:
        """Return a string for each message: the last one that the field holds."""
        texts = [""] * len(self)
        for message, start, end in self._occurrences(name, 4 * len(self) + 1024).tolist():
            check_limit(f"bytes of {self.path(message, name)}", end - start, 4096)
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
        count, *outcome = _read_repeated(*wanted, np.empty((0, 3), np.int64))
        self._check(*outcome)
        check_limit(f"entries of {name}", count, limit)
        found = np.empty((count, 3), np.int64)
        _read_repeated(*wanted, found)
        return found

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
        if self._wire_type(name) == FIXED32:
            return bits.astype(np.uint32).view(np.float32).astype(np.float64)
        return bits.view(np.float64) if self._wire_type(name) == FIXED64 else bits


# Kernels do not check indices. `_number` alone reads the buffer, and never at or beyond `end`.


@stage
def _number(buffer: Bytes, at: int, end: int, wire_type: int) -> tuple[int, int]:
    """Return the bits of a number, and the position after it."""
    bits = np.int64(0)
    if wire_type == VARINT:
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
        return int(bits), at + 4
    return 0, _DAMAGED


@stage
def _field(buffer: Bytes, at: int, end: int) -> tuple[int, int, int, int]:
    """Return a field's number, its wire type, its bits (or where its bytes start) and its end."""
    key, at = _number(buffer, at, end, VARINT)
    number, wire_type = key >> 3, key & 7
    if at == _DAMAGED or number <= 0:
        return 0, 0, 0, _DAMAGED
    value, at = _number(buffer, at, end, VARINT if wire_type == DELIMITED else wire_type)
    if wire_type == DELIMITED and at != _DAMAGED:
        return number, wire_type, at, at + value if 0 <= value <= end - at else _DAMAGED
    return number, wire_type, value, at


@host_kernel
def _mark_keys(buffer: Bytes, pieces: Integers, seen: Flags) -> tuple[int, int]:
    for piece in range(len(pieces)):
        at, end = pieces[piece, 1], pieces[piece, 2]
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
    """Fill `bits`. `columns` has a row for each field number: its column, and its wire type."""
    for piece in range(len(pieces)):
        message, at, end = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        while at < end:
            number, wire_type, value, at = _field(buffer, at, end)
            wanted = number < len(columns) and columns[number, 0] >= 0
            if at == _DAMAGED or (wanted and wire_type != columns[number, 1]):
                return piece, number
            if wanted:
                bits[columns[number, 0], message] = value
    return _SOUND, 0


@host_kernel
def _read_repeated(
    buffer: Bytes, pieces: Integers, wanted: int, wanted_type: int, found: Integers
) -> tuple[int, int, int]:
    """Count a field's entries, and list those that fit: the message, bits or start, and end."""
    count = 0
    for piece in range(len(pieces)):
        message, at, end = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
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
        found[count, 0], found[count, 1], found[count, 2] = message, value, end
    return count + 1
