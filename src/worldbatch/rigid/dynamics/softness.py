"""How constraints yield: `solref` and `solimp`, alone and mixed between two geoms."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.math import HALF, LEAST, ONE, TWO, ZERO
from worldbatch.rigid.types import Range, SolImp, SolParams, SolRef

_MIN_IMPEDANCE = f32(1e-4)  # which hold for a midpoint too
_MAX_IMPEDANCE = f32(0.9999)


@stage
def impedance(params: SolParams, violation: Vec) -> Vec:
    """Return the impedance d: the fraction of its reference acceleration that a constraint gets.

    It is `solimp`'s sigmoid of the violation.
    """
    low, high = params.impedance
    progress = simd.minimum(abs(violation) / params.width, ONE)
    early = progress <= params.midpoint
    span = simd.select(early, params.midpoint, ONE - params.midpoint)
    base = simd.select(early, progress, ONE - progress) / span
    fraction = base * base
    is_unusual = abs(params.power - TWO) > ZERO
    if simd.bits(is_unusual):
        fraction = simd.select(is_unusual, simd.power(base, params.power), fraction)
    fraction *= span
    return low + (high - low) * simd.select(early, fraction, ONE - fraction)


@stage
def sol_params(solref: SolRef, solimp: SolImp, shortest_time: Vec) -> SolParams:
    low = simd.clip(solimp.low, _MIN_IMPEDANCE, _MAX_IMPEDANCE)
    high = simd.clip(solimp.high, _MIN_IMPEDANCE, _MAX_IMPEDANCE)
    stiffness, damping = _spring(solref, shortest_time)
    is_flat = solimp.width <= LEAST
    mean = (low + high) * HALF
    return SolParams(
        stiffness / (high * high),
        damping / high,
        Range(simd.select(is_flat, mean, low), simd.select(is_flat, mean, high)),
        simd.select(is_flat, ONE, solimp.width),
        simd.clip(solimp.midpoint, _MIN_IMPEDANCE, _MAX_IMPEDANCE),
        simd.maximum(solimp.power, ONE),
    )


@stage
def _spring(solref: SolRef, shortest_time: Vec) -> tuple[Vec, Vec]:
    """Return the stiffness and the damping."""
    given, ratio = solref
    time = simd.maximum(given, max(shortest_time, LEAST))
    stiffness = ONE / simd.maximum(time * ratio * time * ratio, LEAST)
    is_timed = given > ZERO
    return simd.select(is_timed, stiffness, -given), simd.select(is_timed, TWO / time, -ratio)


@stage
def mixed_solimp(a: SolImp, b: SolImp, averages: bool) -> SolImp:
    low = (a.low + b.low) * HALF if averages else _harmonic_mean(a.low, b.low)
    high = (a.high + b.high) * HALF if averages else _harmonic_mean(a.high, b.high)
    width = (a.width + b.width) * HALF
    return SolImp(low, high, width, (a.midpoint + b.midpoint) * HALF, (a.power + b.power) * HALF)


@stage
def mixed_solref(a: SolRef, b: SolRef, averages: bool) -> SolRef:
    """Return the mean of two, or else the two springs in series. One world's at a time."""
    are_timed = a.time_constant > ZERO and b.time_constant > ZERO
    if averages and are_timed:
        time = (a.time_constant + b.time_constant) * HALF
        return SolRef(time, (a.damping_ratio + b.damping_ratio) * HALF)
    if averages:
        return SolRef(min(a.time_constant, b.time_constant), min(a.damping_ratio, b.damping_ratio))
    k1, b1 = _spring(a, ZERO)
    k2, b2 = _spring(b, ZERO)
    k1 = max(k1, LEAST)
    k2 = max(k2, LEAST)
    stiffness = _harmonic_mean(k1, k2)
    ratio = (k2 * b1 / simd.sqrt(k1) + k1 * b2 / simd.sqrt(k2)) / (TWO * (k1 + k2))
    damping = TWO * simd.sqrt(stiffness) * ratio
    if k1 == LEAST and k2 == LEAST:
        damping = _harmonic_mean(b1, b2)
    elif k1 == LEAST or k2 == LEAST:
        damping = b1 if k1 == LEAST else b2
    if are_timed:
        return SolRef(TWO / max(damping, LEAST), ratio)
    return SolRef(-stiffness, -damping)


@stage
def _harmonic_mean(a: Vec, b: Vec) -> Vec:
    return TWO * a * b / max(a + b, LEAST)


@stage
def contact_softness(
    solref: SolRef, sideways: SolRef, solimp: SolImp, shortest_time: Vec
) -> tuple[SolParams, Vec]:
    """Return a contact's parameters, and its friction's damping, by `sideways` if that is given."""
    is_given = sideways.time_constant != ZERO or sideways.damping_ratio != ZERO
    damping = sol_params(sideways if is_given else solref, solimp, shortest_time).damping
    return sol_params(solref, solimp, shortest_time), damping
