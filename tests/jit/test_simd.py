"""Each vector operation against NumPy, and whole steps at other vector widths."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks import make, play
from worldbatch.jit import simd, trig
from worldbatch.jit.compiler import host_kernel


@host_kernel
def arithmetic(a, b, out):
    for first in range(0, len(a), simd.width()):
        x, y = simd.load(a, first), simd.load(b, first)
        simd.store(out, (0, first), (x + y) * (2 - x) / (abs(y) + 1))
        simd.store(out, (1, first), simd.sqrt(simd.clip(-x, 0, simd.maximum(y, 0))))
        simd.store(out, (2, first), simd.select((x < y) | (simd.indices(first) == 5), x, 7))


@host_kernel
def pick_and_write(table, count, picks, slots, out):
    found = 0
    for first in range(0, count, simd.width()):
        wanted = (simd.load_records(table, first)[0] > 0) & (simd.indices(first) < count)
        found += simd.append_indices(picks, found, first, wanted)
    for block in range(0, slots, simd.width()):
        first = simd.slot_block(block, slots)
        if first >= found:
            simd.clear_slots(out, slots, first, 4)
        else:
            records = simd.gather_records(table, 0, picks, first)
            simd.write_slots(out, slots, first, simd.indices(first) < found, records)
    return found


@host_kernel
def integers(shorts, picks, out):
    total = largest = 0
    for first in range(0, len(shorts), simd.width()):
        x, y = simd.load(shorts, first), simd.gather(shorts, simd.load(picks, first))
        simd.store(out, (0, first), abs(x << 3 ^ y >> 1))
        simd.store(out, (1, first), simd.count_bits(abs(x * y)))
        signed = simd.to_float(x) * simd.to_float((x < 0) ^ (y < 0))
        simd.store(out, (2, first), simd.select(signed > 0, 1, 0))
        total, largest = total + simd.total(x), max(largest, simd.largest(y))
    for first in range(0, len(shorts), simd.width()):
        simd.store(shorts, first, simd.load(shorts, first) >> 2)
    return total, largest


@given(st.integers(0, 2**32))
def test_integer_arithmetic_matches_numpy(seed):
    rng, out = np.random.default_rng(seed), np.zeros((3, 48), np.int32)
    x, picks = rng.integers(1 - 2**15, 2**15, 48), rng.integers(48, size=48, dtype=np.int32)
    y, shorts = x[picks], x.astype(np.int16)
    assert integers(shorts, picks, out) == (x.sum(), y.max(initial=0))
    expected = abs(x << 3 ^ y >> 1), np.bitwise_count(x * y), (x > 0) & (y < 0)
    np.testing.assert_array_equal([*out, shorts], [*expected, x >> 2])


def test_compiled_code_has_several_lanes_and_python_one():
    assert host_kernel(lambda: simd.width())() >= 4
    assert simd.width() == 1


@given(st.integers(0, 2**32))
def test_arithmetic_matches_numpy(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, 48)).astype(np.float32)
    out = np.full((3, 48), np.nan, np.float32)
    arithmetic(x, y, out)
    expected = [
        (x + y) * (2 - x) / (abs(y) + 1),
        np.sqrt(np.clip(-x, 0, np.maximum(y, 0))),
        np.where((x < y) | (np.arange(48) == 5), x, 7),
    ]
    np.testing.assert_allclose(out, expected, rtol=1e-6)


@given(st.integers(0, 2**32), st.integers(0, 70), st.integers(0, 40))
def test_picked_records_fill_their_slots_and_nothing_beyond(seed, count, slots):
    table = np.random.default_rng(seed).normal(size=(count + simd.PADDING, 4)).astype(np.float32)
    out, picks = np.full(4 * slots + 20, np.nan, np.float32), np.zeros(len(table), np.int32)
    wanted = table[:count][table[:count, 0] > 0]
    assert pick_and_write(table, count, picks, slots, out) == len(wanted)
    expected = np.vstack([wanted, np.zeros((slots, 4))])[:slots].T
    np.testing.assert_array_equal(out, np.append(expected, [np.nan] * 20))


@host_kernel
def clear_and_scatter(picks, values, out):
    simd.clear(out)
    for first in range(0, len(picks), simd.width()):
        at = simd.load(picks, first)
        simd.scatter(out, at, at < len(out), simd.load(values, first))


@given(st.integers(0, 2**32), st.integers(0, 60))
def test_clearing_and_scattering_write_nothing_beyond_their_array(seed, size):
    rng, out = np.random.default_rng(seed), np.full(80, np.nan, np.float32)
    picks, values = rng.permutation(80)[:32].astype(np.int32), rng.random(32, np.float32)
    clear_and_scatter(picks, values, out[:size])
    expected = np.zeros(80)
    expected[picks], expected[size:] = values, np.nan
    np.testing.assert_array_equal(out, expected)


def test_cos_and_sin_are_as_exact_as_stated():
    angles = np.linspace(-np.pi, np.pi, 10_001, dtype=np.float32)
    exact = np.exp(1j * angles.astype(float))
    np.testing.assert_allclose(trig.cos_sin(angles), [exact.real, exact.imag], rtol=0, atol=5e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables",
    [
        {"WORLDBATCH_LANES": "16", "NUMBA_BOUNDSCHECK": "1"},
        {"NUMBA_CPU_NAME": "generic", "NUMBA_BOUNDSCHECK": "1"},
    ],
    ids=["16 lanes", "generic CPU"],
)
def test_other_vector_widths_stay_in_bounds_and_agree(variables, tmp_path):
    options = {"num_envs": 60, "partner_slots": 19, "added_cars": 3, "episode_length": 15}
    program = f"""
import pickle, sys
from tests.tasks import make, play
with open(sys.argv[1], "wb") as file:
    pickle.dump(play(make("drive", **{options!r}), 40), file)
"""
    command = [sys.executable, "-c", program, tmp_path / "run"]
    subprocess.run(command, env=os.environ | variables, check=True)
    other = pickle.loads((tmp_path / "run").read_bytes())
    for ours, theirs in zip(play(make("drive", **options), 40), other, strict=True):
        for a, b in zip(ours[:4], theirs[:4], strict=True):
            np.testing.assert_allclose(a, b, atol=2e-3)


def test_angles_match_numpy():
    angles, out = np.linspace(-3.14, 3.14, 1600), np.zeros(1600, np.float32)
    angles_of(np.array([np.cos(angles), np.sin(angles)], np.float32), out)
    np.testing.assert_allclose(out, angles, rtol=0, atol=3e-6)


@host_kernel
def angles_of(directions, out):
    for first in range(0, len(out), simd.width()):
        cos, sin = simd.load(directions, (0, first)), simd.load(directions, (1, first))
        simd.store(out, first, trig.angle_of(cos, sin))


@host_kernel
def interleave(table, filled, slots, out):
    for block in range(0, slots, simd.width()):
        first = simd.slot_block(block, slots)
        a, b, c, _ = simd.load_records(table, first)
        empty = np.float32(0), np.float32(1), np.float32(2)
        simd.write_interleaved(out, slots, first, simd.indices(first) < filled, (a, b, c), empty)


@host_kernel
def interleave_multiples(lanes, out):
    x = simd.load(lanes, 0)
    features = (x, x * 2, x * 3, x * 4, x * 5, x * 6, x * 7)
    everywhere = simd.indices(0) >= 0
    simd.write_interleaved(out[0], simd.width(), 0, everywhere, features, features)
    simd.write_interleaved(out[1], simd.width(), 0, everywhere, features[:6], features[:6])
    return simd.width()


def test_odd_and_even_counts_of_features_are_interleaved_alike():
    lanes, out = np.arange(1, 17, dtype=np.float32), np.zeros((2, 7 * 16), np.float32)
    width = interleave_multiples(lanes, out)
    for written, count in zip(out, (7, 6), strict=True):
        expected = np.outer(lanes[:width], np.arange(1, count + 1)).ravel()
        np.testing.assert_array_equal(written[: len(expected)], expected)


@given(st.integers(0, 40), st.integers(0, 40))
def test_interleaved_slots_are_written_up_to_their_end_and_no_further(filled, slots):
    table = np.random.default_rng(0).random((56, 4), np.float32)
    out = np.full((56, 3), -1, np.float32)
    interleave(table, filled, slots, out.ravel())
    expected = np.where(np.arange(56)[:, None] < filled, table[:, :3], (0, 1, 2))
    np.testing.assert_array_equal(out[:slots], expected[:slots])
    assert (out[slots:] == -1).all()


@host_kernel
def lowest_bit(marked):
    return simd.first_bit(marked)


@given(st.integers(0, 62), st.integers(0, 2**62))
def test_the_first_bit_is_the_lowest_that_is_set(index, higher):
    marked = (2 * higher + 1 << index) % 2**63
    assert lowest_bit(marked) == simd.first_bit(marked) == index
