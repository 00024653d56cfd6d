"""Parses protocol buffers with the `protobuf` package, from schemas that are declared in Python.

The package does not say where a message is damaged, and takes a field of the wrong wire type for
an unknown one, which would read as 0. So a message that fails to parse, has unknown fields or is
very large is also walked here, field by field, to name the fault.
"""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from worldbatch.drive.scene.fields import MAX_STATES, Floats, check_limit
from worldbatch.util.errors import InputError, require

_MAX_ENTRIES = MAX_STATES  # of any one field name, in all of a record
_MAX_PACKED_BYTES = 2**25
_MAX_TEXT_BYTES = 4096


class WireType(IntEnum):
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    FIXED32 = 5


_WIRE_TYPES = {
    "int64": WireType.VARINT,
    "double": WireType.FIXED64,
    "bytes": WireType.DELIMITED,
    "float": WireType.FIXED32,
}
_FIXED_BYTES: dict[int, int] = {WireType.FIXED64: 8, WireType.FIXED32: 4}


class Field(NamedTuple):
    number: int
    kind: "str | Schema"  # a key of `_WIRE_TYPES`, or a message's schema
    is_repeated: bool = False
    is_read: bool = True

    @property
    def wire_type(self) -> WireType:
        return _WIRE_TYPES[self.kind] if isinstance(self.kind, str) else WireType.DELIMITED


Schema: TypeAlias = Mapping[str, Field]


def repeated(number: int, kind: str | Schema) -> Field:
    return Field(number, kind, is_repeated=True)


def unread(number: int, kind: str) -> Field:
    """Declare a field that is never read or checked, so that sound records have no unknown one."""
    return Field(number, kind, is_read=False)


class MessageType:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def parse(self, payload: bytes) -> Any:
        """Return the package's message, or raise an `InputError` that names the damaged field."""
        errors = require("google.protobuf.message", "data")
        may_be_huge = len(payload) > 2 * _MAX_ENTRIES  # an entry takes at least two bytes
        if may_be_huge:
            self._check(payload)
        try:
            message = self._message_class.FromString(payload)
        except errors.DecodeError:
            self._check(payload)
            raise InputError("is cut short or wrongly encoded") from None
        if not may_be_huge:
            size = message.ByteSize()
            message.DiscardUnknownFields()
            if message.ByteSize() < size:
                self._check(payload)
        return message

    def keys(self, payload: bytes) -> set[tuple[int, int]]:
        """Return the number and the wire type of each field that occurs at the top level."""
        keys = set()
        for count, (number, wire_type, _) in enumerate(_walk(payload, self._schema), 1):
            check_limit("fields of the record", count, _MAX_ENTRIES)
            keys.add((number, wire_type))
        return keys

    def _check(self, payload: bytes) -> None:
        _check_message(payload, self._schema, Counter())

    @functools.cached_property
    def _message_class(self) -> Any:
        descriptors = require("google.protobuf.descriptor_pb2", "data")
        proto = descriptors.FieldDescriptorProto
        file = descriptors.FileDescriptorProto(name="worldbatch.proto")

        def declare(schema: Schema) -> str:
            message = file.message_type.add(name=f"Message{len(file.message_type)}")
            for name, field in schema.items():
                label = proto.LABEL_REPEATED if field.is_repeated else proto.LABEL_OPTIONAL
                declared = message.field.add(name=name, number=field.number, label=label)
                if isinstance(field.kind, str):
                    declared.type = proto.Type.Value(f"TYPE_{field.kind.upper()}")
                else:
                    declared.type_name = declare(field.kind)
            return str(message.name)

        root = declare(self._schema)
        return require("google.protobuf.message_factory", "data").GetMessages([file])[root]


def entries(message: Any, name: str, limit: int) -> Any:
    """Return a repeated field, unless it has more entries than the limit."""
    found = getattr(message, name)
    check_limit(f"entries of {name}", len(found), limit)
    return found


def columns(messages: Sequence[Any], *names: str) -> Floats:
    """Return two or more numeric fields of these messages, as `[names, messages]`."""
    values = itertools.chain.from_iterable(map(operator.attrgetter(*names), messages))
    return np.fromiter(values, float, len(messages) * len(names)).reshape(-1, len(names)).T


def text(name: str, content: bytes) -> str:
    check_limit(f"bytes of {name}", len(content), _MAX_TEXT_BYTES)
    return content.decode(errors="replace")


class _DamageError(InputError):
    """Its message starts with the field's path, to which each enclosing message adds."""

    @classmethod
    def at(cls, schema: Schema, number: int) -> "_DamageError":
        names = (name for name, field in schema.items() if field.number == number)
        return cls(f"{next(names, f'field {number}')} is cut short or wrongly encoded")


def _check_message(content: bytes, schema: Schema, totals: Counter[str]) -> None:
    names = {field.number: name for name, field in schema.items() if field.is_read}
    seen: dict[str, int] = {}
    for number, wire_type, value in _walk(content, schema):
        name = names.get(number, "unknown fields")
        totals[name] += 1
        if totals[name] > _MAX_ENTRIES:
            check_limit(f"entries of {name}", totals[name], _MAX_ENTRIES)
        if number not in names:
            continue
        field = schema[name]
        index = seen[name] = seen.get(name, -1) + 1
        if wire_type != field.wire_type:
            if not (wire_type == WireType.DELIMITED and _is_packed(field, value)):
                raise _DamageError.at(schema, number)
            check_limit(f"bytes of {name}", len(value), _MAX_PACKED_BYTES)
        elif value and not isinstance(field.kind, str):
            try:
                _check_message(value, field.kind, totals)
            except _DamageError as error:
                step = f"{name}[{index}]" if field.is_repeated else name
                raise _DamageError(f"{step}.{error}") from None


def _is_packed(field: Field, content: bytes) -> bool:
    """Tell whether the content is a whole number of a repeated field's values."""
    if not field.is_repeated:
        return False
    if field.wire_type == WireType.VARINT:
        return not content or content[-1] < 0x80
    return len(content) % _FIXED_BYTES[field.wire_type] == 0


def _walk(content: bytes, schema: Schema) -> Iterator[tuple[int, int, bytes]]:
    """Yield the number, the wire type and the bytes of each field of one message."""
    end = 0
    while end < len(content):
        key, start = _varint(content, end)
        number, wire_type = divmod(key, 8)
        if wire_type == WireType.DELIMITED:
            size, start = _varint(content, start)
            end = start + size
        elif wire_type == WireType.VARINT:
            _, end = _varint(content, start)
        elif wire_type in _FIXED_BYTES:
            end = start + _FIXED_BYTES[wire_type]
        else:
            raise _DamageError.at(schema, number)
        if number == 0 or end > len(content):
            raise _DamageError.at(schema, number)
        yield number, wire_type, content[start:end]


def _varint(content: bytes, start: int) -> tuple[int, int]:
    """Return a varint and where it ends, which is beyond the content if it is cut short."""
    value = 0
    for index, byte in enumerate(content[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    return 0, len(content) + 1
