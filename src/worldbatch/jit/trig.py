"""Float32 functions that are cheaper than the C library's, and the same on both devices."""

import math
from typing import Any

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.stage import stage

PI = f32(math.pi)
TWO_PI = f32(2 * math.pi)
_LEAST_EXPONENT = f32(-87)  # below which exp is not a normal float32
_LN2_HIGH = f32(0.693359375)  # exact in a few bits, so that its multiples are exact too
_LN2_LOW = f32(math.log(2) - 0.693359375)


@stage
def wrap_angle(angle: Any) -> Any:
    """Return the same direction within ±π."""
    return angle - TWO_PI * simd.floor(angle * f32(1 / (2 * math.pi)) + f32(0.5))


@stage
def cos_sin(angle: Any) -> tuple[Any, Any]:
    """Return the cosine and sine of an angle within ±π, to 5e-7.

    The Taylor series of the half angle converge fast enough to need no other range reduction.
    """
    half = angle * f32(0.5)
    t = half * half
    sin = f32(1 / 362880) + t * f32(-1 / 39916800)
    sin = half + half * t * (f32(-1 / 6) + t * (f32(1 / 120) + t * (f32(-1 / 5040) + t * sin)))
    cos = f32(1 / 40320) + t * (f32(-1 / 3628800) + t * f32(1 / 479001600))
    cos = f32(1) + t * (f32(-1 / 2) + t * (f32(1 / 24) + t * (f32(-1 / 720) + t * cos)))
    return (cos - sin) * (cos + sin), f32(2) * sin * cos


@stage
def angle_of(cos: Any, sin: Any) -> Any:
    """Return the angle of a direction, within ±π and to 3e-6, by Hastings' polynomial."""
    along = abs(cos)
    across = abs(sin)
    ratio = simd.minimum(along, across) / simd.maximum(along, across)
    t = ratio * ratio
    angle = f32(-0.11643287) + t * (f32(0.05265332) + t * f32(-0.0117212))
    angle = ratio * (f32(0.99997726) + t * (f32(-0.33262347) + t * (f32(0.19354346) + t * angle)))
    angle = simd.select(across > along, PI * f32(0.5) - angle, angle)
    angle = simd.select(cos < f32(0), PI - angle, angle)
    return simd.select(sin < f32(0), -angle, angle)


@stage
def exp(x: Any) -> Any:
    """Return e^x for x ≤ 0, to 2e-7 of it: 2^n times a Taylor series of the remainder."""
    bounded = simd.clip(x, _LEAST_EXPONENT, f32(0))
    n = simd.floor(bounded * f32(1 / math.log(2)) + f32(0.5))
    r = bounded - n * _LN2_HIGH - n * _LN2_LOW
    series = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * series)))
    return simd.select(x < _LEAST_EXPONENT, f32(0), series * simd.power_of_two(simd.to_int(n)))
