"""MuJoCo's muscle: force-length-velocity curves on an inelastic tendon, and activation dynamics."""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.dynamics.transmission import gear_ratio
from worldbatch.rigid.math import HALF, LEAST, ONE, TWO, ZERO
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import Muscle, MuscleForce, Range


@stage
def muscle_forces(model: Model, data: Data) -> None:
    """Compute the terms of each muscle's force = -F (activation FL(L) FV(V) + FP(L))."""
    for index in range(len(model.muscles)):
        actuator = model.muscles[index]
        trn = model.actuator_trn[actuator]
        gear = gear_ratio(model, data, actuator)
        length = data.trn_length[trn] * gear
        gain = slope = bias = simd.full(ZERO)
        if model.muscle_has[index, 0]:
            muscle = _muscle(data.actuator_gainprm, actuator)
            peak, stretch, per_metre = _normalised(data, actuator, muscle, length)
            per_speed = per_metre / simd.maximum(muscle.vmax, LEAST)
            curve, rise = _force_velocity(muscle, data.trn_velocity[trn] * gear * per_speed)
            active = -peak * _force_length(muscle, stretch)
            gain = active * curve
            slope = active * rise * per_speed
        if model.muscle_has[index, 1]:
            muscle = _muscle(data.actuator_biasprm, actuator)
            peak, stretch, _ = _normalised(data, actuator, muscle, length)
            bias = -peak * _passive_force(muscle, stretch)
        data.muscle_force[index] = MuscleForce(gain, slope, bias)


@stage
def _muscle(table: BlockArray[Vec], row: int) -> Muscle:
    return Muscle(
        operating_range=Range(table[row, 0], table[row, 1]),
        force=table[row, 2],
        scale=table[row, 3],
        lmin=table[row, 4],
        lmax=table[row, 5],
        vmax=table[row, 6],
        fpmax=table[row, 7],
        fvmax=table[row, 8],
    )


@stage
def _normalised(data: Data, actuator: int, muscle: Muscle, length: Vec) -> tuple[Vec, Vec, Vec]:
    """Return the peak force F, the length L in optimal fibre lengths, and how many make a metre."""
    peak = muscle.force
    if simd.bits(peak < ZERO):
        automatic = muscle.scale / simd.maximum(data.actuator_acc0[actuator], LEAST)
        peak = simd.select(peak < ZERO, automatic, peak)
    shortest, longest = data.actuator_lengthrange[actuator]
    low, high = muscle.operating_range
    per_metre = simd.maximum(high - low, LEAST) / simd.maximum(longest - shortest, LEAST)
    return peak, low + (length - shortest) * per_metre, per_metre


@stage
def _force_length(muscle: Muscle, stretch: Vec) -> Vec:
    """Return FL: a bump of parabolas, from 0 at lmin to 1 at 1, and to 0 at lmax."""
    reach = simd.select(stretch < ONE, ONE - muscle.lmin, muscle.lmax - ONE)
    away = simd.minimum(abs(stretch - ONE) / simd.maximum(reach, LEAST), ONE)
    return simd.select(away < HALF, ONE - TWO * away * away, TWO * (ONE - away) * (ONE - away))


@stage
def _force_velocity(muscle: Muscle, speed: Vec) -> tuple[Vec, Vec]:
    """Return FV and its slope: parabolas from 0 at -1, through 1 at rest, up to fvmax."""
    excess = muscle.fvmax - ONE
    shortening = simd.maximum(speed + ONE, ZERO)
    lacking = simd.maximum(excess - speed, ZERO)
    share = lacking / simd.maximum(excess, LEAST)
    is_short = speed <= ZERO
    curve = simd.select(is_short, shortening * shortening, muscle.fvmax - lacking * share)
    return curve, TWO * simd.select(is_short, shortening, share)


@stage
def _passive_force(muscle: Muscle, stretch: Vec) -> Vec:
    """Return FP: a parabola from 1 to halfway to lmax, and then a line."""
    over = simd.maximum(stretch - ONE, ZERO) / simd.maximum((muscle.lmax - ONE) * HALF, LEAST)
    return muscle.fpmax * simd.select(over < ONE, HALF * over * over, over - HALF)


@stage
def activation_rate(data: Data, actuator: int, control: Vec, activation: Vec) -> Vec:
    """Return act_dot, whose time constants follow the activation (Millard et al., 2013)."""
    excess = simd.clip(control, ZERO, ONE) - activation
    slowness = HALF + f32(1.5) * simd.clip(activation, ZERO, ONE)
    rising = data.actuator_dynprm[actuator, 0] * slowness
    falling = data.actuator_dynprm[actuator, 1] / slowness
    width = data.actuator_dynprm[actuator, 2]
    time = simd.select(excess > ZERO, rising, falling)
    if simd.bits(width > LEAST):
        x = simd.clip(excess / width + HALF, ZERO, ONE)
        smootherstep = x * x * x * (f32(10) + x * (f32(6) * x - f32(15)))
        time = simd.select(width > LEAST, falling + (rising - falling) * smootherstep, time)
    return excess / simd.maximum(time, LEAST)
