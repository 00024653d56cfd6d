"""Explicit SIMD, for stages that work on many entries at once. A `Vec` has one number a lane.

It is explicit because LLVM does not vectorise loops that gather records or pack slots.

Each function below is written for one lane, and that is how CUDA and plain Python run it. On the
CPU `jit.lower_simd` replaces it with its vector form, and operators work lane by lane:

```python
for first in range(0, count, simd.width()):
    near = (simd.load(distance, first) < 5) & (simd.indices(first) < count)
```

Loads and stores touch a whole vector, so arrays need `PADDING` spare entries at their end.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.stage import stage

Vec: TypeAlias = Any  # a number or a vector of float32, int32 or bool
Index: TypeAlias = int | tuple[int, ...]
Records: TypeAlias = tuple[Vec, Vec, Vec, Vec]

PADDING = 16  # the most lanes on any CPU
_ENTRIES_IN_LINE = 16
_CLEAR_AHEAD = 512  # entries
_MOST_PREFETCHED = 2**16  # entries; more would push each other out of a core's cache


@stage
def width() -> int:
    """Return the number of lanes, a compile-time constant."""
    return 1


@stage
def indices(first: int) -> Vec:
    """Return `first`, `first + 1` and so on."""
    return first


@stage
def load(array: NDArray[Any], at: Index) -> Vec:
    """Read consecutive entries along the last axis. Smaller integers become int32."""
    return array[at]


@stage
def store(array: NDArray[Any], at: Index, value: Vec) -> None:
    """Write consecutive entries along the last axis."""
    array[at] = value


@stage
def gather(array: NDArray[Any], picks: Vec) -> Vec:
    """Read any entries of a flat array of signed integers, as int32."""
    return np.int32(array[picks])


@stage
def gather_floats(array: NDArray[np.float32], picks: Vec) -> Vec:
    """Read any entries of a flat array of float32."""
    return array[picks]


@stage
def scatter(array: NDArray[Any], picks: Vec, mask: Vec, value: Vec) -> None:
    """Write the entries of a flat array that the lanes in `mask` pick. Others may pick anything."""
    if mask:
        array[picks] = value


@stage
def load_records(table: NDArray[np.float32], first: int) -> Records:
    """Read consecutive rows of `table [n, 4]`, and return their columns."""
    return table[first, 0], table[first, 1], table[first, 2], table[first, 3]


@stage
def gather_records(
    table: NDArray[np.float32], base: int, picks: NDArray[Any], at: Index
) -> Records:
    """Read the rows `base + picks[at:]` of `table [n, 4]`, and return their columns."""
    return load_records(table, base + int(picks[at]))


@stage
def append_indices(array: NDArray[np.int32], at: Index, first: int, mask: Vec) -> int:
    """Write those of `indices(first)` that `mask` marks side by side, and return how many.

    The rest of a vector's length after them is overwritten with other indices of these lanes.
    """
    array[at] = first
    return 1 if mask else 0


@stage
def slot_block(first: int, slots: int) -> int:
    """Move the last block of slots back so that it is whole, since partial stores are slow."""
    return max(min(first, slots - width()), 0)


@stage
def write_slots(
    out: NDArray[np.float32], slots: int, first: int, filled: Vec, features: tuple[Vec, ...]
) -> None:
    """Write a block of slots into `out`, laid out `[features, slots]`; zeros where not `filled`."""
    for feature in range(len(features)):
        out[feature * slots + first] = features[feature] if filled else np.float32(0)


@stage
def write_interleaved(
    out: NDArray[np.float32],
    slots: int,
    first: int,
    filled: Vec,
    features: tuple[Vec, ...],
    empty: tuple[Vec, ...],
) -> None:
    """Write a block of slots into `out`, laid out `[slots, features]`; `empty` if not `filled`."""
    for feature in range(len(features)):
        out[first * len(features) + feature] = features[feature] if filled else empty[feature]


@stage
def clear_slots(out: NDArray[np.float32], slots: int, first: int, features: int) -> None:
    """Write a block of empty slots."""
    for feature in range(features):
        out[feature * slots + first] = 0


@stage
def clear(out: NDArray[np.float32]) -> None:
    """Zero a long array and leave it in the cache, to be drawn on. It needs no padding."""
    whole = len(out) - len(out) % width()
    for first in range(0, whole, width()):
        prefetch(out, first + _CLEAR_AHEAD)
        store(out, first, np.float32(0))
    for entry in range(whole, len(out)):
        out[entry] = 0


@stage
def count(mask: Vec) -> int:
    """Return how many lanes are true."""
    return 1 if mask else 0


@stage
def bits(mask: Vec) -> int:
    """Return an integer with a bit for each lane, which is 0 if none is true."""
    return 1 if mask else 0


@stage
def first_bit(marked: int) -> int:
    """Return the lowest bit that is set, of at least one. `marked & (marked - 1)` clears it."""
    index = 0
    while not marked >> index & 1:
        index += 1
    return index


@stage
def total(value: Vec) -> int:
    """Return the sum of integer lanes."""
    return int(value)


@stage
def float_total(value: Vec) -> np.float32:
    """Return the sum of float32 lanes."""
    return np.float32(value)


@stage
def largest(value: Vec) -> int:
    """Return the greatest of integer lanes."""
    return int(value)


@stage
def select(mask: Vec, if_true: Vec, if_false: Vec) -> Vec:
    return if_true if mask else if_false


@stage
def minimum(a: Vec, b: Vec) -> Vec:
    return select(a < b, a, b)


@stage
def maximum(a: Vec, b: Vec) -> Vec:
    return select(a > b, a, b)


@stage
def clip(value: Vec, low: Vec, high: Vec) -> Vec:
    return minimum(maximum(value, low), high)


@stage
def count_bits(value: Vec) -> Vec:
    """Return how many of the lowest 30 bits of an integer are set."""
    value = value - ((value >> 1) & 0x15555555)
    value = (value & 0x33333333) + ((value >> 2) & 0x03333333)
    value = (value + (value >> 4)) & 0x0F0F0F0F
    value = value + (value >> 8)
    return (value + (value >> 16)) & 0x3F


@stage
def to_float(value: Vec) -> Vec:
    """Convert an integer, or a mask, to float32."""
    return np.float32(value)


@stage
def to_int(value: Vec) -> Vec:
    """Round toward zero. The value must fit an int32."""
    return np.int32(value)


@stage
def full(value: Vec) -> Vec:
    """Return a float32 in every lane."""
    return np.float32(value)


@stage
def floor(value: Vec) -> Vec:
    return value // np.float32(1)


@stage
def power(value: Vec, exponent: Vec) -> Vec:
    return np.float32(math.pow(value, exponent))


@stage
def power_of_two(exponent: Vec) -> Vec:
    """Return 2 to an integer power from -126 to 127, as float32."""
    return np.float32(math.pow(np.float32(2), np.float32(exponent)))


@stage
def sqrt(value: Vec) -> Vec:
    return np.float32(math.sqrt(value))


@stage
def prefetch_block(out: NDArray[np.float32], row_width: int, first: int, features: int) -> None:
    """Fetch as much of the next row as a block of slots fills in this one, to be written later.

    Slots are written as many short streams, which a CPU's own prefetcher does not follow.
    """
    for entry in range(0, features * width(), _ENTRIES_IN_LINE):
        prefetch(out, row_width + first * features + entry)


@stage
def prefetch_share(out: NDArray[np.float32], row_width: int, share: int, shares: int) -> None:
    """Fetch one of equal shares of the same part of the next row, to be written later.

    Spread over a loop of other work, this keeps the memory busy while that work goes on.
    """
    lines = min(len(out), _MOST_PREFETCHED) // (_ENTRIES_IN_LINE * shares) + 1
    for line in range(share * lines, (share + 1) * lines):
        prefetch(out, row_width + line * _ENTRIES_IN_LINE)


@stage
def prefetch(array: NDArray[Any], at: Index) -> None:
    """Start to fetch the cache line of an entry that will be written. Any index is safe."""
