"""A frozen copy of every world."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from worldbatch.jit.tables import Table
from worldbatch.util.errors import InputError


@dataclass(frozen=True)
class Snapshot:
    """The state of an env, which any env of the same task, options and data can restore.

    Attributes:
        identity: What an env must share with this snapshot, by name.
        arrays: The bytes of each array of the state.
        checksum: States hold indices that kernels trust, so a changed snapshot is refused.
    """

    identity: Mapping[str, str] = field(repr=False)
    arrays: Mapping[str, bytes] = field(repr=False)
    checksum: str


def kept_names(state: Table) -> list[str]:
    """Return the arrays that carry something of a world from one step to the next."""
    fields = {name: state.fields[name] for name in state.arrays()}
    return [name for name, f in fields.items() if not (f.scratch or f.is_common(state.values))]


def digest(table: Table, skipped: Collection[str] = ()) -> str:
    """Return a digest of a table's arrays and numbers."""
    content = hashlib.sha256()
    for name in table.fields:
        if name not in skipped:
            content.update(np.ravel(getattr(table, name)).data)
    return content.hexdigest()


def take(state: Table, identity: Mapping[str, str]) -> Snapshot:
    arrays = {name: getattr(state, name).tobytes() for name in kept_names(state)}
    return Snapshot(dict(identity), arrays, _checksum(identity, arrays))


def restore(state: Table, identity: Mapping[str, str], snapshot: Snapshot) -> None:
    """Write a snapshot into the state, or raise and leave the state alone."""
    if not isinstance(snapshot, Snapshot):
        raise InputError(f"restore takes what snapshot() returned, not a {type(snapshot).__name__}")
    for name, here in identity.items():
        if (there := snapshot.identity.get(name)) != here:
            raise InputError(f"the snapshot does not fit: its {name} is {there}, and ours {here}")
    if snapshot.checksum != _checksum(identity, snapshot.arrays):
        raise InputError("the snapshot is damaged")
    for name in kept_names(state):
        target = getattr(state, name)
        target[...] = np.frombuffer(snapshot.arrays[name], target.dtype).reshape(target.shape)


def _checksum(identity: Mapping[str, str], arrays: Mapping[str, bytes]) -> str:
    content = hashlib.sha256(repr(dict(identity)).encode())
    for name, data in arrays.items():
        content.update(f"{name}:{len(data)}".encode())
        content.update(data)
    return content.hexdigest()
