"""Small vectors in a row's stage, where a field such as `state.xpos[row, body]` is an array."""

import math

from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats
from worldbatch.rigid.math import ZERO, Quat, Vec3


@stage(bounds_check=True)
def vec3(numbers: Floats) -> Vec3:
    """Return the first three numbers as a vector, which adds, subtracts and scales."""
    return Vec3(numbers[0], numbers[1], numbers[2])


@stage(bounds_check=True)
def quat(numbers: Floats) -> Quat:
    """Return the first four numbers as a quaternion, which `@` multiplies."""
    return Quat(numbers[0], numbers[1], numbers[2], numbers[3])


@stage
def squared_norm(numbers: Floats) -> float:
    total = ZERO
    for index in range(len(numbers)):
        total += numbers[index] * numbers[index]
    return total


@stage(bounds_check=True)
def distance(first: Floats, second: Floats) -> float:
    """Return the Euclidean distance between two arrays of one length."""
    total = ZERO
    for index in range(max(len(first), len(second))):
        difference = first[index] - second[index]
        total += difference * difference
    return math.sqrt(total)
