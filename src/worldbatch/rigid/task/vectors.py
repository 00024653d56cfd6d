"""Small vectors in a row's stage, where a field such as `state.xpos[row, body]` is an array."""

import math
from typing import Any

from worldbatch.jit.stage import stage
from worldbatch.rigid.math import ZERO, Quat, Vec3


@stage(bounds_check=True)
def vec3(numbers: Any) -> Vec3:
    """Return the first three numbers as a vector, which adds, subtracts and scales."""
    return Vec3(numbers[0], numbers[1], numbers[2])


@stage(bounds_check=True)
def quat(numbers: Any) -> Quat:
    """Return the first four numbers as a quaternion, which `@` multiplies."""
    return Quat(numbers[0], numbers[1], numbers[2], numbers[3])


@stage
def squared_norm(numbers: Any) -> float:
    total = ZERO
    for index in range(len(numbers)):
        total += numbers[index] * numbers[index]
    return total


@stage(bounds_check=True)
def distance(first: Any, second: Any) -> float:
    """Return the Euclidean distance between two arrays of one length."""
    total = ZERO
    for index in range(max(len(first), len(second))):
        difference = first[index] - second[index]
        total += difference * difference
    return math.sqrt(total)
