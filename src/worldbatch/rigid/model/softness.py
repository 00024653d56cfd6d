"""MuJoCo's `solref` and `solimp`: how two geoms' are mixed, and what they come to."""

import numpy as np

from worldbatch.rigid.model.arrays import Numbers
from worldbatch.rigid.model.source import MjModel, is_disabled, mujoco, word_for

_LEAST = 1e-15
_SHARES = (1e-4, 0.9999)  # the range of an impedance, and of a midpoint


def softness(mj: MjModel, solref: Numbers, solimp: Numbers) -> Numbers:
    """Return `Softness` records, `[..., 7]`."""
    low, high, midpoint = (np.clip(solimp[..., index], *_SHARES) for index in (0, 1, 3))
    shortest = 0 if is_disabled(mj, "refsafe") else 2 * mj.opt.timestep
    stiffness, damping = _spring(solref, shortest)
    is_flat = solimp[..., 2] <= _LEAST
    mean = (low + high) / 2
    columns = (
        stiffness / high**2,
        damping / high,
        np.where(is_flat, mean, low),
        np.where(is_flat, mean, high),
        np.where(is_flat, 1, solimp[..., 2]),
        midpoint,
        np.maximum(solimp[..., 4], 1),
    )
    return np.stack(columns, axis=-1)


def _spring(solref: Numbers, shortest: float = 0) -> tuple[Numbers, Numbers]:
    """Return stiffness and damping, from a time constant and a ratio, or from their negatives."""
    time = np.maximum(solref[..., 0], max(shortest, _LEAST))
    ratio = solref[..., 1]
    is_timed = solref[..., 0] > 0
    stiffness = np.where(is_timed, 1 / np.maximum((time * ratio) ** 2, _LEAST), -solref[..., 0])
    return stiffness, np.where(is_timed, 2 / time, -ratio)


def mixed(mj: MjModel, first: Numbers, second: Numbers) -> tuple[Numbers, Numbers]:
    """Return the `solref` and `solimp` of pairs of geoms. A geom with itself keeps its own."""
    a = mj.geom_solref[first]
    b = mj.geom_solref[second]
    c = mj.geom_solimp[first]
    d = mj.geom_solimp[second]
    are_timed = (a[:, :1] > 0) & (b[:, :1] > 0)
    solimp = (c + d) / 2
    if word_for(mujoco.mjtSolMix, mj.opt.solmix) == "average":
        return np.where(are_timed, (a + b) / 2, np.minimum(a, b)), solimp
    solimp[:, :2] = _harmonic_mean(c[:, :2], d[:, :2])
    (k1, b1) = _spring(a)
    (k2, b2) = _spring(b)
    k1 = np.maximum(k1, _LEAST)
    k2 = np.maximum(k2, _LEAST)
    stiffness = _harmonic_mean(k1, k2)
    ratio = (k2 * b1 / np.sqrt(k1) + k1 * b2 / np.sqrt(k2)) / (2 * (k1 + k2))
    damping = np.select(
        [k1 + k2 == 2 * _LEAST, k1 == _LEAST, k2 == _LEAST],
        [_harmonic_mean(b1, b2), b1, b2],
        2 * np.sqrt(stiffness) * ratio,
    )
    timed = np.column_stack([2 / np.maximum(damping, _LEAST), ratio])
    return np.where(are_timed, timed, -np.column_stack([stiffness, damping])), solimp


def _harmonic_mean(a: Numbers, b: Numbers) -> Numbers:
    return np.asarray(2 * a * b / np.maximum(a + b, _LEAST))
