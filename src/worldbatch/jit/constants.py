"""Copies of the arrays that users' stages name, which live as long as an env holds them.

Numba would put an array's content or its address into the machine code, and never let go of it.
Here the code reads the address from a slot, which it knows by a symbol. So the code holds no
data, can be cached, and serves the next array of that shape too.
"""

import ctypes
import itertools
import weakref
from dataclasses import dataclass
from math import prod
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_constant
from numba.extending import models, register_model
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import from_dtype
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from worldbatch.jit.lowering import GLOBAL, I8, I64
from worldbatch.util import machine
from worldbatch.util.errors import OutOfMemory
from worldbatch.util.locks import ForkSafeLock

_lock = ForkSafeLock()
_slots: dict[str, ctypes.c_void_p] = {}  # by symbol
_by_symbol: "weakref.WeakValueDictionary[str, Copy]" = weakref.WeakValueDictionary()
_by_content: "weakref.WeakValueDictionary[tuple[str, bool], Copy]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Reference:
    """Stands for an array in a frozen stage."""

    symbol: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def _numba_type_(self) -> "_ReferenceType":
        return _ReferenceType(from_dtype(self.dtype), len(self.shape))


@dataclass(frozen=True, eq=False)
class Copy:
    """An array's content. While it lives, the slot of its reference points to it."""

    reference: Reference
    content: NDArray[Any]


def copy_of(array: NDArray[Any], on_gpu: bool) -> Copy:
    """Return a copy of the array as it is now, which envs share if it is the same."""
    if array.nbytes > machine.free_memory():
        raise OutOfMemory(f"no memory for a copy of an array of {array.shape} that a stage names")
    content = np.array(array, array.dtype.newbyteorder("="), order="C")
    content.flags.writeable = False
    digest = xxh3_128_hexdigest(content.reshape(-1).view(np.uint8).data)
    key = f"{digest} {content.dtype!r} {content.shape}", on_gpu
    with _lock:
        if known := _by_content.get(key):
            return known
        # A GPU's code holds the content, so there the symbol must tell contents apart.
        numbered = (f"worldbatch_array_{digest if on_gpu else ''}{n}" for n in itertools.count())
        symbol = next(each for each in numbered if each not in _by_symbol)
        if symbol not in _slots:
            _slots[symbol] = ctypes.c_void_p()
            llvm.add_symbol(symbol, ctypes.addressof(_slots[symbol]))
        _slots[symbol].value = content.ctypes.data
        copy = Copy(Reference(symbol, content.dtype, content.shape), content)
        _by_symbol[symbol] = _by_content[key] = copy
        return copy


class _ReferenceType(types.Array):  # type: ignore[misc]
    def __init__(self, dtype: Any, ndim: int) -> None:
        super().__init__(dtype, ndim, "C", readonly=True)

    def copy(self, *arguments: Any, **changes: Any) -> Any:
        """Keep this type where Numba marks a global as read-only."""
        is_same = not arguments and changes == {"readonly": True}
        return self if is_same else super().copy(*arguments, **changes)


register_model(_ReferenceType)(models.ArrayModel)


@lower_constant(_ReferenceType)  # type: ignore[untyped-decorator]
def _lower(context: Any, builder: Any, kind: _ReferenceType, reference: Reference) -> Any:
    array = context.make_array(kind)(context, builder)
    is_gpu = builder.module.triple.startswith("nvptx")
    start = _embedded(builder, reference) if is_gpu else _from_slot(builder, reference)
    shape = reference.shape
    itemsize = reference.dtype.itemsize
    strides = [I64(itemsize * prod(shape[axis + 1 :])) for axis in range(len(shape))]
    data = builder.bitcast(start, array.data.type)
    populate_array(array, data, list(map(I64, shape)), strides, I64(itemsize), meminfo=None)
    return array._getvalue()


def _from_slot(builder: Any, reference: Reference) -> Any:
    slot = builder.module.globals.get(reference.symbol)
    if slot is None:
        slot = ir.GlobalVariable(builder.module, I8.as_pointer(), reference.symbol)
    start = builder.load(slot)
    start.set_metadata("invariant.load", builder.module.add_metadata([]))
    return start


def _embedded(builder: Any, reference: Reference) -> Any:
    """Put the content in global memory. Numba would choose constant memory, which is 64 kB."""
    variable = builder.module.globals.get(reference.symbol)
    if variable is None:
        content = cgutils.make_bytearray(_by_symbol[reference.symbol].content.tobytes() + b"\0")
        variable = ir.GlobalVariable(builder.module, content.type, reference.symbol, GLOBAL)
        variable.initializer = content
        variable.linkage = "linkonce_odr"
        variable.global_constant = True
        variable.align = 16
    return builder.addrspacecast(builder.bitcast(variable, I8.as_pointer(GLOBAL)), I8.as_pointer())
