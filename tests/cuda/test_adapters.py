"""JAX and RSL-RL on a GPU if there is one. On the emulator, JAX's and torch's CPU play its part."""

import gc

import numpy as np
import pytest
import torch

pytest.importorskip("jax")
pytest.importorskip("rsl_rl")

import jax

import worldbatch as wb
from tests.adapters import test_jax_physics as rigid
from tests.adapters.test_jax_env import STILL, played, scanned
from tests.adapters.test_rsl_rl import SwitchedPuck, assert_contains_nans, assert_follows, runner_of
from tests.cuda.test_device import TorchWaits, on_gpu
from tests.tasks import assert_same
from worldbatch.adapters.jax import JaxEnv, JaxPhysics
from worldbatch.adapters.jax.bridge import Bridge
from worldbatch.adapters.rsl_rl import RslRlEnv

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _drop_programs(driver):
    """They hold envs, which must go while there is a driver to free them."""
    yield
    jax.clear_caches()
    gc.collect()


@pytest.fixture(autouse=True)
def _declare_xlas_buffers(driver, monkeypatch):
    view = Bridge._view_on_gpu

    def declared(bridge, buffer):
        array = view(bridge, buffer)
        driver.foreign[array.address] = array.nbytes
        return array

    if driver:
        monkeypatch.setattr(Bridge, "_view_on_gpu", declared)


@pytest.mark.parametrize(
    ("task", "mode"), [("puck", "next_step"), ("puck", "same_step"), ("pack", "same_step")]
)
def test_a_scan_gives_the_bits_of_the_native_env(task, mode):
    options = {"episode_length": 4, "autoreset_mode": mode}
    actions, expected = played(on_gpu(task, **options), 10, seed=7)
    assert_same(scanned(JaxEnv(on_gpu(task, **options)), actions, 7), expected)


def test_a_stale_token_and_a_negative_seed_are_refused():
    env = JaxEnv(on_gpu("puck"))
    state = env.reset(0)[0]
    env.step(state, STILL)
    with pytest.raises(wb.InputError, match="stale"):
        env.step(state, STILL)
    with pytest.raises(wb.InputError, match="seed"):
        env.reset(jax.numpy.int32(-1))


def test_a_step_is_all_on_xlas_stream_and_reads_only_its_token(emulator, monkeypatch):
    def logged(name, place):
        return [arguments[place] for each, arguments in emulator.log if each == name]

    monkeypatch.setattr(Bridge, "_stream", lambda *_: 77)
    env = JaxEnv(on_gpu("puck"))
    state = env.reset(0)[0]
    emulator.calls()
    env.step(state, STILL)
    assert logged("cuGraphLaunch", 1) == [77, 77]
    assert logged("cuLaunchKernel", 8) == logged("cuStreamSynchronize", 0) == [77]
    assert logged("cuMemcpyHtoDAsync", 3) == [77]
    assert logged("cuMemcpyDtoH", 2) == logged("cuMemcpyHtoDAsync", 2) == [8]
    assert not {"cuCtxSynchronize", "cuMemAlloc"} & set(emulator.calls())
    env.batch.step(STILL)
    assert logged("cuGraphLaunch", 1) == logged("cuStreamWaitEvent", 0) * 2 == [1, 1]


def test_arrays_and_envs_on_the_other_device_are_refused(driver):
    if driver:
        pytest.skip("needs a GPU")
    env = JaxEnv(on_gpu("puck"))
    with pytest.raises(wb.InputError, match="actions is on"):
        env.step(env.reset(0)[0], jax.device_put(STILL, jax.devices("cpu")[0]))
    with pytest.raises(wb.InputError, match="for cuda, and the env is on cpu"):
        jax.jit(JaxEnv(wb.make("puck")).reset)(0)


def test_the_physics_gives_the_bits_of_the_simulation_and_never_waits(driver):
    physics = JaxPhysics(rigid.simulation(device="cuda"), rigid.OUTPUTS)
    last = rigid.rollouts(physics)
    rigid.assert_as_native(last, rigid.stepped(rigid.simulation(device="cuda")))
    if driver:
        driver.calls()
        jax.vmap(physics.step)(last)
        assert not [name for name in driver.calls() if "Synchronize" in name or "Memcpy" in name]


@pytest.mark.parametrize("task", ["puck", "pack"])
def test_rsl_rl_steps_as_the_native_env_does(task):
    env = RslRlEnv(on_gpu(task, episode_length=4, copy=False))
    twin = on_gpu(task, episode_length=4, autoreset_mode="same_step")
    assert_follows(env, twin)


@pytest.mark.parametrize("episode_length", [2, 9])
def test_rsl_rl_is_shown_no_nan(episode_length):
    assert_contains_nans(episode_length, device="cuda")


def test_rsl_rl_waits_only_for_its_log(emulator):
    env = RslRlEnv(on_gpu("pack"))
    scores = torch.zeros(env.num_envs, env.num_actions)
    env.step(scores)
    emulator.calls()
    with TorchWaits() as waits:
        for _ in range(23):
            env.step(scores)
    assert waits.names == []
    assert "cuCtxSynchronize" not in emulator.calls()
    assert env.step(scores)[3]["log"]["Episode/length"] > 1


def test_rsl_rls_runner_trains(torch_device, one_torch_thread):
    env = RslRlEnv(SwitchedPuck(device="cuda", episode_length=20))
    assert env.device.type == torch_device
    runner = runner_of(env)
    before = torch.nn.utils.parameters_to_vector(runner.alg.actor.mlp.parameters()).clone()
    runner.learn(2, init_at_random_ep_len=True)
    assert not torch.equal(
        before, torch.nn.utils.parameters_to_vector(runner.alg.actor.mlp.parameters())
    )
    assert np.unique(env.batch.read("action")[0]).tolist() == [-1, 0, 1]
    assert env.batch.counts["bad_actions"] == 0
