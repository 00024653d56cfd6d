import gc
import weakref
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.wrappers.vector import NormalizeObservation

import worldbatch as wb
from examples.new_family import PuckEnv
from examples.new_family import State as PuckState
from tests.tasks import SMALL, assert_same, make
from worldbatch.adapters.jax import JaxEnv
from worldbatch.evaluate import RandomPolicy

STILL = np.zeros((40, 2), np.float32)


def scanned(env, actions, seed):
    """Return the results of a reset and of each step, from one compiled program."""

    def step(state, action):
        state, *results = env.step(state, action)
        return state, results

    @jax.jit
    def episode(seed, actions):
        state, *first = env.reset(seed)
        return first, jax.lax.scan(step, state, actions)[1]

    first, stacked = jax.device_get(episode(seed, actions))
    return [first, *(jax.tree.map(itemgetter(step), stacked) for step in range(len(actions)))]


def played(env, steps, seed):
    """Return random legal actions, and the native results of a reset and of each step."""
    policy = RandomPolicy(env)
    actions, results = [], [env.reset(seed=seed)]
    for _ in range(steps):
        actions.append(policy(results[-1][0], results[-1][-1]))
        results.append(env.step(actions[-1]))
    return np.array(actions), jax.tree.map(np.asarray, results)  # which sorts keys, as jit does


@pytest.fixture
def env():
    return JaxEnv(make("puck"))


@pytest.mark.parametrize(
    ("task", "mode"), [*((task, "next_step") for task in SMALL), ("pack", "same_step")]
)
def test_a_scan_gives_the_bits_of_the_native_env(task, mode):
    options = {"episode_length": 4, "autoreset_mode": mode}
    actions, expected = played(make(task, **options), 10, seed=7)
    assert_same(scanned(JaxEnv(make(task, **options)), actions, 7), expected)


def test_results_outside_jit_stay_as_they_were_and_the_native_env_still_copies(env):
    actions, expected = played(make("puck"), 3, seed=1)
    state, *first = env.reset(1)
    results = [first]
    for action in actions[:2]:
        state, *later = env.step(state, action)
        results.append(later)
    results.append(jax.tree.map(np.asarray, env.batch.step(actions[2])))
    env.batch.step(actions[0])
    assert isinstance(first[0], jax.Array)
    assert_same(results, expected)


@pytest.mark.parametrize(
    ("seed", "number"),
    [
        (lambda: 2**70 + 3, 2**70 + 3),
        (lambda: jnp.int32(5), 5),
        (lambda: jax.random.key(5), 5),
        (lambda: jax.random.PRNGKey(5), 5),
    ],
)
def test_a_seed_is_a_number_or_a_key(env, seed, number):
    np.testing.assert_array_equal(env.reset(seed())[1], make("puck").reset(seed=number)[0])


def test_a_step_runs_although_nothing_uses_its_results(env):
    jax.jit(lambda state: env.step(state, STILL) and None)(env.reset(0)[0])
    jax.effects_barrier()
    assert (env.batch.read("clock")[0] == 1).all()


def test_a_second_reset_in_one_program_waits_for_the_state_it_is_given(env):
    @jax.jit
    def twice(weights):
        slow = jnp.tanh((weights @ weights).sum()) * jnp.ones((40, 2))
        state, first, *_ = env.step(env.reset(0)[0], slow)
        return first, env.step(env.reset(0, after=state)[0], jnp.ones((40, 2)))[1]

    np.testing.assert_array_equal(*twice(jnp.ones((300, 300))))


def test_a_subclass_keeps_its_own_step():
    class Doubled(PuckEnv):
        def step(self, actions):
            obs, reward, *rest = super().step(actions)
            return obs, 2 * reward, *rest

    actions, expected = played(Doubled(), 3, seed=0)
    assert_same(scanned(JaxEnv(Doubled()), actions, 0), expected)


def test_subnormal_numbers_are_kept_as_in_the_native_step():
    actions, twin = STILL[None] + np.float32(1e-38), make("puck")
    expected = jax.tree.map(np.asarray, [twin.reset(seed=0), twin.step(actions[0])])
    assert expected[1][0][:, 2].all()
    assert_same(scanned(JaxEnv(make("puck")), actions, 0), expected)


def test_a_dropped_env_is_collected():
    env = JaxEnv(make("puck"))
    scanned(env, STILL[None], 0)
    batch = weakref.ref(env.batch)
    del env
    for _ in range(3):
        gc.collect()
    assert batch() is None


class TestTheToken:
    @pytest.mark.parametrize(
        "advance",
        [
            lambda env, state: env.step(state, STILL),
            lambda env, _: env.reset(0),
            lambda env, _: env.batch.step(STILL),
            lambda env, _: JaxEnv(env.batch).reset(0),
        ],
    )
    def test_a_stale_one_is_refused_and_moves_nothing(self, env, advance):
        state = env.reset(0)[0]
        advance(env, state)
        before = env.batch.snapshot()
        with pytest.raises(wb.InputError, match=r"^the state is stale"):
            env.step(state, STILL)
        with pytest.raises(jax.errors.JaxRuntimeError, match="the state is stale"):
            jax.block_until_ready(jax.jit(env.step)(state, STILL))
        assert env.batch.snapshot() == before

    def test_a_scan_that_does_not_carry_it_raises(self, env):
        state = env.reset(0)[0]
        with pytest.raises(jax.errors.JaxRuntimeError, match="stale"):
            jax.block_until_ready(jax.lax.map(lambda a: env.step(state, a)[2], STILL[None][[0, 0]]))

    def test_that_of_another_env_is_refused(self, env):
        env.reset(0)
        with pytest.raises(wb.InputError, match="not from this JaxEnv"):
            env.step(JaxEnv(make("puck")).reset(0)[0], STILL)

    def test_vmap_is_refused_when_tracing(self, env):
        state = env.reset(0)[0]
        for function, argument in [
            (env.reset, jnp.arange(3)),
            (lambda each: env.step(each, STILL), jnp.stack([state, state])),
            (lambda each: env.step(state, each), jnp.zeros((2, 40, 2))),
        ]:
            with pytest.raises(wb.InputError, match=r"vmap cannot map .* one batch already"):
                jax.eval_shape(jax.vmap(function), argument)


class TestBadInput:
    @pytest.mark.parametrize(
        ("task", "actions", "cause"),
        [
            ("puck", np.zeros((40, 3)), r"actions has the shape \(40, 3\), not \(40, 2\)"),
            ("puck", np.zeros((40, 2), bool), "type bool, but must hold real numbers"),
            ("pack", np.zeros(40, np.float32), "type float32, but must hold integers"),
        ],
    )
    def test_wrong_actions_are_refused_when_tracing(self, task, actions, cause):
        env = JaxEnv(make(task))
        with pytest.raises(wb.InputError, match=cause):
            jax.eval_shape(lambda each: env.step(env.reset(0)[0], each), actions)

    def test_an_action_out_of_range_leaves_the_state_good(self, env):
        state = env.reset(0)[0]
        with pytest.raises(wb.InputError, match="outside the range -1 to 1"):
            env.step(state, STILL + 2)
        assert env.step(state, jnp.ones((40, 2), jnp.bfloat16))[1][0, 2] == np.float32(0.1)

    def test_a_program_for_another_device_is_refused_before_it_runs(self, env):
        with pytest.raises(wb.InputError, match="for cuda, and the env is on cpu"):
            jax.jit(env.reset).trace(0).lower(lowering_platforms=("cuda",))

    def test_a_gradient_through_a_step_is_refused_and_one_around_it_works(self, env):
        def loss(gain, stop):
            state, obs, _ = env.reset(0)
            return gain * env.step(state, stop(gain * obs[:, :2]))[2].sum()

        with pytest.raises(wb.InputError, match="no gradient"):
            jax.grad(loss)(0.5, lambda each: each)
        assert jax.grad(loss)(0.5, jax.lax.stop_gradient) == 2 * loss(0.5, lambda each: each)

    @pytest.mark.parametrize(
        ("call", "cause"),
        [
            (lambda env: env.reset(-1), "seed must be a whole number of at least 0"),
            (lambda env: env.reset(jnp.int32(-1)), "seed must be a whole number of at least 0"),
            (lambda env: env.reset(jnp.zeros(3)), "one whole number or PRNG key"),
            (lambda env: env.step(STILL, env.reset(0)[0]), "state is what reset or step returned"),
            (lambda env: env.step(env.reset(0)[0], [[0], 0]), "not an array"),
            (lambda env: env.step(env.reset(0)[0], "left"), "must hold real numbers"),
            (lambda env: env.batch.close() or env.reset(0), "the env is closed"),
            (lambda env: JaxEnv(NormalizeObservation(env.batch)), "without wrappers"),
        ],
    )
    def test_the_error_names_the_cause(self, env, call, cause):
        with pytest.raises(wb.InputError, match=cause):
            call(env)

    def test_info_that_jax_would_narrow_is_refused(self):
        class State(PuckState):
            ticket: np.typing.NDArray[np.int64] = wb.array("rows")

        class Ticketed(PuckEnv):
            @classmethod
            def describe(cls, options):
                changes = {"state": State, "info": ("ticket",)}
                return wb.Blueprint(**vars(super().describe(options)) | changes)

        with pytest.raises(wb.InputError, match=r"info\['ticket'\] is int64.*jax_enable_x64"):
            JaxEnv(Ticketed())
