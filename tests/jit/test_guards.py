"""A mistake in a user's stage is an `InputError` with their line. One in ours is not."""

import math
import random

import numba
import numpy as np
import pytest

import worldbatch as wb
from tests.tasks import make, play
from worldbatch.core import episodes
from worldbatch.runtime.cpu import CpuRunner

SCOPE = {
    "wb": wb,
    "np": np,
    "math": math,
    "numba": numba,
    "random": random,
    "table": np.arange(6.0).reshape(2, 3),
    "weights": [1.0],
    "unmarked": lambda: 1.0,
}


def with_third_line(statement, **options):
    """Step an env with an observation whose stage has this as its third line."""
    source = f"def mine(model, state, row, out):\n    x = 1.0\n    {statement}\n    out[0] = x\n"
    scope = dict(SCOPE)
    exec(compile(source, "mine.py", "exec"), scope)
    play(make("puck", observations={"mine": (wb.stage(**options)(scope["mine"]), 2)}), 1)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("x = np.linalg.norm(state.obs[row])", "cannot allocate"),
        ("x = (state.obs[row] * 2).sum()", "cannot allocate"),
        ("raise ValueError(f'row {row}')", "cannot allocate"),
        ("obs = state.obs[row]; obs += 1", "readonly"),
        ("state.obs[row].fill(0)", "readonly"),
        ("table[0, 0] = 1", "readonly"),
        ("x = wb.random.uniform(state, 0)", "readonly"),
        ("x = state.obs.flat[10**10]", "cannot be bounds-checked"),
        ("out.flat[10**10] = 1", "cannot be bounds-checked"),
        ("x = np.lib.stride_tricks.as_strided(out, (99,), (8,))[98]", "cannot be bounds-checked"),
        ("mine(model, state, row, out)", "cannot call itself"),
        ("x = random.random()", "use wb.random"),
        ("x = np.random.rand()", "use wb.random"),
        ("x = weights[0]", "cannot use a list"),
        ("x = unmarked()", "not marked with @worldbatch.stage"),
        ("x = undefined", "not defined"),
        ("x = math.sqrrt(2)", "sqrrt"),
        ("x = state.obs[row, 0.5]", "index type float64"),
        ("import os", "IMPORT_NAME"),
        ("x = table[row + 10**9, 0]", "raised IndexError"),
        ("x = (1.0, 2.0)[row + 2]", "raised IndexError"),
        ("x = wb.random.peek(state, 10**9, 0)", "raised IndexError"),
        ("x = 7 // (row - row)", "raised ZeroDivisionError"),
        ("row %= row - row", "raised ZeroDivisionError"),
        ("out += table[0]", "could not be broadcast"),
        ("np.add(table[0], 1, out)", "could not be broadcast"),
        ("assert row < 0, 'no row'", "raised AssertionError: no row"),
    ],
)
def test_a_mistake_is_named_with_its_line(statement, cause):
    with pytest.raises(
        wb.InputError, match=rf"^observation 'mine' .*{cause}.*\(mine.py, line 3\)$"
    ):
        with_third_line(statement)


def test_the_line_is_that_of_the_helper_in_which_it_happens():
    @numba.njit
    def helper(values):
        return values[10**9]

    line = helper.py_func.__code__.co_firstlineno + 2
    term = wb.stage(lambda model, state, row: helper(state.reward))
    with pytest.raises(wb.InputError, match=rf"IndexError.*test_guards.py, line {line}\)"):
        play(make("puck", rewards={"mine": (term, 1)}), 1)


@pytest.mark.parametrize("bounds_check", [True, False])
def test_an_endless_loop_ends(bounds_check):
    with pytest.raises(wb.InputError, match=r"a loop has not ended .*\(mine.py, line 3\)"):
        with_third_line("while x > 0: x = x * 2", bounds_check=bounds_check)


def test_a_long_loop_runs_to_its_end():
    term = wb.stage(lambda model, state, row: count_to(100_000))
    env = make("puck", rewards={"distance": 0, "home": 0, "mine": (term, 1)})
    assert (play(env, 1)[0][1] == 100_000).all()


@wb.stage
def count_to(last):
    count = 0
    while count < last:
        count += 1
    return count


def test_a_fault_in_a_built_in_stage_is_no_input_error():
    """`advance` checks its index, and here the model has a world that the state lacks."""
    env = make("puck")
    env.reset()
    state = env._state.over(env._state.storage)
    for name, field in state.fields.items():
        if field.dims == ("worlds",):
            setattr(state, name, getattr(state, name)[:-1])
    runner = CpuRunner(env._model, state, {"step": [wb.per_world(episodes.tick)]}, 1)
    with pytest.raises(RuntimeError, match="a fault in worldbatch: tick raised IndexError"):
        runner.run("step")
    runner.close()
