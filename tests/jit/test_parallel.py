import sys
import time

import pytest

import worldbatch as wb
from worldbatch.core.blueprint import BatchSpec
from worldbatch.jit import compiler, parallel
from worldbatch.pack import PackEnv


def kernels_of(**options):
    options = PackEnv.options_type.parse({"num_envs": 4, **options})
    blueprint = PackEnv.describe(options)
    launches = BatchSpec(blueprint, options, ()).programs["step"]
    kernels = (compiler.kernel_of(each, blueprint.model, blueprint.state) for each in launches)
    return list(dict.fromkeys(kernels))


def named(kernels, name):
    return next(each for each in kernels if each.launch.name == name)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLDBATCH_CACHE", str(tmp_path))
    monkeypatch.setattr(compiler, "_loaded", {})


def test_what_a_helper_compiles_is_found_in_the_cache_closures_too(empty_cache):
    kernels = [named(kernels_of(), name) for name in ("tick", "reward 'volume'")]
    assert not any(each.is_compiled for each in kernels)
    deadline = time.monotonic() + 600  # only a helper that hangs or fails takes so long
    with parallel._helper(kernels):
        while not all(each.is_compiled for each in kernels):
            assert time.monotonic() < deadline
            time.sleep(0.05)


@pytest.mark.parametrize("interpreter", ["/no/such/python", "false"])
def test_kernels_are_compiled_although_helpers_fail(empty_cache, monkeypatch, interpreter):
    monkeypatch.setattr(sys, "executable", interpreter)
    monkeypatch.setattr(parallel, "_helper_count", lambda kernels: 2)
    kernels = [named(kernels_of(), name) for name in ("tick", "retire", "blank_obs")]
    parallel.compile_all(kernels)
    assert all(each.is_compiled for each in kernels)


def test_every_kernel_but_those_with_a_users_stage_may_go_to_a_helper():
    @wb.stage
    def one(model, state, row):
        return 1.0

    kernels = kernels_of(rewards={"mine": (one, 1.0)})
    kept = [each.launch.name for each in kernels if not parallel._is_portable(each)]
    assert kept == ["reward 'mine'"]


def test_shares_are_even_and_kernels_with_the_same_stages_stay_together():
    kernels = kernels_of()
    shares = parallel.share_out(kernels, 2)
    assert sorted(map(id, shares[0] + shares[1])) == sorted(map(id, kernels))
    least, most = sorted(map(parallel._cost, shares))
    assert most < 1.2 * least
    finders = [sum(each.launch.name == "find_placements" for each in share) for share in shares]
    assert sorted(finders) == [0, 2]
