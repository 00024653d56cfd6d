"""A stage keeps what it named when its env was made, and no kernel is ever stale."""

import enum
import functools
import gc
import os
import subprocess
import sys
import types
import weakref

import numba
import numpy as np
import pytest
from numba.extending import overload, register_jitable

import worldbatch as wb
from tests.tasks import make, play
from worldbatch.jit import compiler, constants

K = 1.0


def paying(term):
    return make("puck", rewards={"distance": 0, "home": 0, "own": (term, 1)})


def reward(env):
    return play(env, 1)[0][1][0]


def reading(table):
    @wb.stage
    def read(model, state, row):
        return table[row]

    return read


@pytest.mark.parametrize(
    "view",
    [
        lambda base: base[:50],
        lambda base: base,  # over 1 MB, which Numba would refer to by its address
        lambda base: base[::-7],
        lambda base: base.reshape(-1, 4)[:, 2],
        lambda base: base.view(">f8"),
    ],
)
def test_an_array_is_copied_when_the_env_is_made(view):
    table = view(np.zeros(400_000))
    table[:] = 2
    term = reading(table)
    first = paying(term)
    table[:] = 3
    second = paying(term)
    table[:] = 4
    del table, term
    gc.collect()
    assert (reward(first), reward(second)) == (2, 3)


def test_a_copy_is_planned_shared_and_freed_with_its_last_env():
    table = np.full(1_000_000, 5.0)
    term = reading(table)
    envs = [paying(term), paying(term)]
    assert envs[0].memory.total_bytes - make("puck").memory.total_bytes >= table.nbytes
    copy = weakref.ref(*envs[0]._constants)
    assert envs[1]._constants == {copy()}
    envs[0].close()
    assert reward(envs[1]) == 5
    envs[1].close()
    assert copy() is None
    original = weakref.ref(table)
    del table, term, envs
    gc.collect()
    assert original() is None


def test_another_table_of_the_same_shape_needs_no_other_kernel():
    gc.collect()
    counts = []
    for value in range(4):
        with paying(reading(np.full(50, float(value)))) as env:
            assert reward(env) == value
        counts.append((len(compiler._loaded), len(constants._slots)))
    assert len(set(counts)) == 1


def test_a_program_that_is_compiled_later_has_the_constants_of_the_start(monkeypatch):
    @wb.stage
    def part(model, state, row, out):
        out[0] = K

    env = wb.make("drive", towns=1, observations={"own": (part, 1)})
    env.reset(seed=0)
    monkeypatch.setitem(globals(), "K", 2.0)
    assert env.set_goals([0], [0.0], [0.0])[0][0, -1] == 1


def stub(x):
    raise NotImplementedError


@overload(stub)
def _(x):
    if isinstance(x, numba.types.Float):
        return lambda x: x * K
    return None


def wrapped(function):
    @functools.wraps(wb.random.peek)
    def wrapper(x):
        return function(x)

    return wb.stage(wrapper)


HELPERS = {
    "stage": wb.stage(lambda x: x * K),
    "out of line": wb.stage(inline=False)(lambda x: x * K),
    "named like one of ours": wrapped(wb.stage(lambda x: x * K)),
    "njit": numba.njit(lambda x: x * K),
    "njit that allocates": numba.njit(lambda x: np.full(2, x * K).mean()),
    "njit with a signature": numba.njit("f8(f8)")(lambda x: x * K),
    "vectorize": numba.vectorize(lambda x: x * K),
    "vectorize with signatures": numba.vectorize(["f4(f4)", "f8(f8)"])(lambda x: x * K),
    "cfunc": numba.cfunc("f8(f8)")(lambda x: x * K),
    "register_jitable": register_jitable(lambda x: x * K),
    "overload": stub,
}


@pytest.mark.parametrize("helper", HELPERS.values(), ids=HELPERS)
def test_an_edited_constant_reaches_any_helper_in_the_next_env_only(helper, monkeypatch):
    term = wb.stage(lambda model, state, row: helper(1.0))
    envs = []
    for value in 3.0, 4.0:
        monkeypatch.setitem(globals(), "K", value)
        envs.append(paying(term))
    assert [reward(env) for env in envs] == [3, 4]


def test_a_helper_casts_as_its_signature_says():
    half = numba.njit("i8(i8)")(lambda x: x / 2)
    assert reward(paying(wb.stage(lambda model, state, row: half(7)))) == half(7) == 3


def test_an_array_that_a_helper_returns_is_freed():
    from numba.core.runtime import _nrt_python, rtsys

    filled = numba.njit(lambda x: np.full(2, x))
    env = paying(wb.stage(lambda model, state, row: filled(6.0)[1]))
    _nrt_python.memsys_enable_stats()
    try:
        assert reward(env) == 6
        counts = rtsys.get_allocation_stats()
    finally:
        _nrt_python.memsys_disable_stats()
    assert counts.alloc == counts.free >= env.num_envs


def in_a_module(value):
    settings = types.ModuleType("random")  # a name of the standard library
    settings.inner = types.ModuleType("inner")
    settings.inner.table = (np.array([value]),)
    return lambda model, state, row: settings.inner.table[0][0]


def as_a_default(value):
    helper = wb.stage(lambda x=value: x)
    return lambda model, state, row: helper()


def in_an_enum(value):
    member = enum.Enum("Level", {"high": value}).high
    return lambda model, state, row: member.value


def in_a_structured_array(value):
    table = np.array([(1, value)], [("id", "i4"), ("cost", "f8")])
    return lambda model, state, row: table[0]["cost"]


@pytest.mark.parametrize("holding", [in_a_module, as_a_default, in_an_enum, in_a_structured_array])
def test_a_constant_is_seen_wherever_it_lies(holding):
    assert [reward(paying(wb.stage(holding(value)))) for value in (1.0, 2.0)] == [1, 2]


def test_what_cannot_be_frozen_may_stand_in_dead_code():
    is_debugging, log = False, []

    @wb.stage
    def term(model, state, row):
        if is_debugging:
            log.append(row)
        return 7.0

    assert reward(paying(term)) == 7


OUT_OF_LINE = """
import sys, worldbatch as wb
from tests.tasks import make, play
@wb.stage(inline=False)
def helper(state, row):
    total = 0.0
    for i in range(state.obs.shape[1]):
        total += abs(state.obs[row, i]) ** 0.1 + abs(state.obs[row, i - 1]) ** 0.2
    return K + 0.0 * total
@wb.stage
def own(model, state, row):
    return helper(state, row) + 0.0 * helper(state, 0)
@wb.stage
def prints(model, state, row):
    if row == 0:
        print(state.reward[row])
    return False
for K in map(float, sys.argv[1:]):
    rewards = dict(distance=0, home=0, own=(own, 1))
    play(make("puck", rewards=rewards, terminations=dict(prints=prints)), 1)
"""


@pytest.mark.slow
def test_kernels_that_several_processes_have_cached_keep_their_helpers_and_can_print(tmp_path):
    def run(*values):
        variables = os.environ | {"WORLDBATCH_CACHE": str(tmp_path)}
        command = [sys.executable, "-c", OUT_OF_LINE, *values]
        return subprocess.check_output(command, env=variables, text=True, timeout=200).split()

    assert run("1") + run("2") == run("1", "2") == ["1.0", "2.0"]
