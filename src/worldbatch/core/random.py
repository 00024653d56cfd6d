"""Counter-based random streams (SplitMix64), one a world, so threads cannot change a result."""

import math
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.stage import stage
from worldbatch.jit.trig import PI, cos_sin

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_FIRST_FACTOR = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_FACTOR = np.uint64(0x94D049BB133111EB)


@stage
def _scramble(bits: Any) -> Any:
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_FACTOR
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_FACTOR
    return bits ^ (bits >> np.uint64(31))


@stage
def _to_unit(bits: Any) -> Any:
    return np.float32(np.int32(bits >> np.uint64(40))) * np.float32(2**-24)


def stream_starts(seed: int, worlds: int) -> NDArray[np.uint64]:
    """Return where each world's stream starts. A world's start ignores how many there are."""
    key = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return np.asarray(_scramble(key + np.arange(worlds, dtype=np.uint64) * _STRIDE))


@stage(bounds_check=True)  # users' stages pass the world
def advance(state: Any, world: int) -> None:
    state.stream[world] += _STRIDE


@stage
def uniform(state: Any, world: int) -> Any:
    """Draw a float32 in [0, 1). Two rows of a world may not draw in the same launch."""
    advance(state, world)
    return _to_unit(_scramble(state.stream[world]))


@stage
def between(state: Any, world: int, low: SupportsFloat, high: SupportsFloat) -> Any:
    return np.float32(low) + uniform(state, world) * (np.float32(high) - np.float32(low))


@stage
def normal(state: Any, world: int) -> Any:
    """Draw a standard normal float32, by the Box-Muller transform."""
    radius = math.sqrt(np.float32(-2) * math.log(np.float32(1) - uniform(state, world)))
    cos, _ = cos_sin(between(state, world, -PI, PI))
    return np.float32(radius * cos)


@stage
def below(state: Any, world: int, count: int) -> int:
    """Draw a whole number from 0 to `count - 1`."""
    advance(state, world)
    bits = _scramble(state.stream[world]) >> np.uint64(32)
    return int(np.int64((bits * np.uint64(count)) >> np.uint64(32)))


@stage(bounds_check=True)
def peek(state: Any, world: int, key: int) -> Any:
    """Return a float32 in [0, 1) that differs for each `key` and step, and change nothing."""
    return _to_unit(_scramble(state.stream[world] ^ _scramble(np.uint64(key) + _STRIDE)))
