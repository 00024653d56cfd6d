"""The five promises, and Gymnasium's conventions, which hold for every family."""

import copy
import dataclasses
import functools
import gc
import math
import multiprocessing
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import NormalizeObservation, RecordEpisodeStatistics

import worldbatch as wb
from tests.tasks import (
    EVERY,
    OTHER_GYMNASIUM,
    SMALL,
    SUITE,
    VARIANTS,
    assert_same,
    flat,
    make,
    play,
)
from worldbatch.evaluate import RandomPolicy


@pytest.fixture(
    params=[
        *SMALL,
        *VARIANTS,
        *SUITE,
        *(pytest.param(name, marks=pytest.mark.slow) for name in OTHER_GYMNASIUM),
    ]
)
def task(request):
    return request.param


def traced(action):
    """Return the bytes that an action leaves allocated, and the most that it held."""
    gc.collect()
    tracemalloc.start()
    try:
        kept = action()  # noqa: F841
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def resume(env):
    return env.restore(env.snapshot())


class TestMemoryIsKnownBeforeItIsTaken:
    def test_the_plan_is_within_a_tenth_of_the_truth(self, task):
        options = {**EVERY[task], "num_envs": 50_000}

        def create():
            env = wb.make(task, **options)
            results = env.reset()
            for _ in range(2):
                results = env.step(actions)
            return results

        with wb.make(task, **options) as env:
            actions = RandomPolicy(env)(*env.reset())
            env.step(actions)
        _, held = traced(create)
        assert wb.plan(task, **options).total_bytes == pytest.approx(held, rel=0.1)

    def test_too_large_a_request_is_refused_before_any_allocation(self, task):
        make(task)

        def request():
            with pytest.raises(wb.OutOfMemory, match=r"needs \d+ bytes.* \d+ bytes.* free"):
                make(task, num_envs=10**12)

        assert traced(request)[1] < 2e6

    def test_the_users_limit_holds(self, task):
        needed = wb.plan(task, num_envs=40, **EVERY[task]).total_bytes
        make(task, memory_limit=needed)
        with pytest.raises(MemoryError, match="memory_limit"):
            make(task, memory_limit=needed - 1)

    def test_a_step_allocates_no_buffer(self, task):
        env = make(task, num_envs=20_000, copy=False)
        actions = RandomPolicy(env)(*env.reset())
        env.step(actions)
        assert traced(lambda: env.step(actions))[1] < env.num_envs / 2


class TestEnvironmentsComeAndGoSafely:
    @pytest.mark.parametrize("task", SMALL)  # the others come and go by legged's own code
    @pytest.mark.parametrize("close", [True, False])
    def test_200_in_a_loop_leave_threads_and_memory_flat(self, task, close):
        def cycle():
            env = make(task, num_envs=500, threads=2)
            play(env, 1)
            if close:
                env.close()
            return env.memory.total_bytes

        size = max(cycle() for _ in range(10))
        process = psutil.Process()
        threads, memory = threading.active_count(), process.memory_info().rss
        for _ in range(200):
            cycle()
        assert threading.active_count() <= threads
        assert process.memory_info().rss - memory < 10 * size + 4e6

    def test_two_of_different_sizes_step_in_turn_as_they_do_alone(self, task):
        envs = [make(task, num_envs=7), make(task, num_envs=90)]
        alone = [play(env, 20) for env in envs]
        policies = [RandomPolicy(env, 0) for env in envs]
        latest, together = [env.reset(seed=0) for env in envs], ([], [])
        for _ in range(20):
            for index, env in enumerate(envs):
                together[index].append(env.step(policies[index](*latest[index])))
                latest[index] = together[index][-1][0], together[index][-1][4]
        assert_same(alone[0] + alone[1], together[0] + together[1])

    def test_threads_make_and_step_their_own(self, task):
        with ThreadPoolExecutor(4) as pool:
            runs = list(pool.map(lambda _: play(make(task, threads=2), 30), range(4)))
        for run in runs:
            assert_same(run, play(make(task), 30))

    def test_closing_under_a_stepping_thread_makes_it_raise(self, task):
        env, stepping = make(task, threads=2), threading.Event()

        def step_for_ever():
            while True:
                play(env, 3)
                stepping.set()

        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(step_for_ever)
            assert stepping.wait(60)
            env.close()
            with pytest.raises(wb.Error, match="closed"):
                future.result(60)

    @pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
    @pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
    def test_a_forked_child_steps_inherited_and_new_ones(self, task):
        env = make(task, threads=2)
        expected = play(env, 10)

        def child():
            assert_same(play(env, 10), expected)
            assert_same(play(make(task, threads=2), 10), expected)
            env.close()

        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(120)
        assert process.exitcode == 0
        assert_same(play(env, 10), expected)

    def test_close_frees_threads_and_leaves_arrays_valid(self, task):
        before = set(threading.enumerate())
        env = make(task, threads=2, copy=False)
        obs = play(env, 3)[-1][0]
        expected, started = obs.copy(), set(threading.enumerate()) - before
        env.close()
        env.close()
        assert [thread.is_alive() for thread in started] == [False]
        for use in env.reset, env.snapshot, functools.partial(env.step, env.action_space.sample()):
            with pytest.raises(wb.Error, match="closed"):
                use()
        del env, use
        play(make(task), 3)
        np.testing.assert_array_equal(obs, expected)

    @pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
    def test_a_copy_is_independent_and_goes_on_alike(self, task, clone):
        env = make(task, episode_length=12)
        play(env, 7)
        twin = clone(env)
        expected = play(env, 20, resume(env))
        env.close()
        assert_same(play(twin, 20, resume(twin)), expected)

    def test_restore_goes_back_exactly(self, task):
        env = make(task, episode_length=12)
        obs, *_, info = play(env, 7)[-1]
        saved, expected = env.snapshot(), play(env, 20, (obs, info))
        for target in env, make(task, episode_length=12, threads=2):
            restored = target.restore(saved)
            assert_same([restored], [(obs, info)])
            assert_same(play(target, 20, restored), expected)

    def test_restore_refuses_what_does_not_fit(self, task):
        env, other = make(task), make(task, num_envs=41)
        with_more_stages = make(task, terminations={"bad": nan_reward})
        env.reset(), other.reset(), with_more_stages.reset()
        saved = env.snapshot()
        junk = {name: b"\x7f" * len(data) for name, data in saved.arrays.items()}
        for bad, cause in [
            (other.snapshot(), "num_envs is 41, and ours 40"),
            (dataclasses.replace(saved, arrays=junk), "damaged"),
            (with_more_stages.snapshot(), "stages"),
            ({}, "not a dict"),
        ]:
            with pytest.raises(wb.InputError, match=cause):
                env.restore(bad)
        assert env.snapshot() == saved

    @pytest.mark.parametrize("mode", AutoresetMode)
    def test_junk_in_the_buffers_handed_out_changes_nothing(self, task, mode):
        options = {"episode_length": 9, "autoreset_mode": mode}
        env = make(task, copy=False, **options)
        policy, (obs, info) = RandomPolicy(env, 0), env.reset(seed=0)
        arrays = [obs]
        for expected in play(make(task, **options), 25):
            actions = policy(obs, info)
            for array in [*arrays, *flat(info).values()]:
                array.view(np.uint8).fill(1 if array.dtype == bool else 255)
            *arrays, info = env.step(actions)
            assert_same([(*arrays, info)], [expected])


class TestTheObservationKeepsItsShape:
    def test_the_layout_covers_it_and_names_every_column(self, task):
        env = make(task)
        obs = play(env, 5)[-1][0]
        parts = env.layout.split(obs)
        assert obs.dtype == np.float32
        assert obs in env.observation_space
        assert all(np.shares_memory(part, obs) for part in parts.values())
        joined = np.hstack([part.reshape(len(obs), -1) for part in parts.values()])
        np.testing.assert_array_equal(joined, obs)
        assert [len(part.features) for part in env.layout] == [p.shape[1] for p in parts.values()]

    def test_it_is_the_same_in_training_and_evaluation(self, task):
        env = make(task)
        other = make(task, num_envs=3, seed=5, episode_length=7, **env.options.WITHOUT_AIDS)
        assert other.layout == env.layout
        assert other.reset()[0].shape[1:] == env.reset()[0].shape[1:]


@pytest.mark.parametrize("length", [1, 30, 91, 200])
def test_episode_length_is_a_setting(task, length):
    env = make(task, episode_length=length)
    terminations = dict.fromkeys(env.describe(env.options).terminations)
    env = make(task, episode_length=length, terminations=terminations)
    first = env.reset(seed=0)
    results = play(env, length + 1, first)
    live = first[1]["active"].copy()
    for step, (_, _, terminated, truncated, info) in enumerate(results[:length], 1):
        assert (info["steps_remaining"][live] == length - step).all()
        live &= ~terminated
        assert (truncated[live] == (step == length)).all()
    assert live.any()
    assert (results[-1][4]["steps_remaining"][live] == length).all()


@wb.stage
def nan_reward(model, state, row):
    return math.nan if row == 0 and state.clock[0] == 1 else 0.0


@wb.stage
def infinite_observation(model, state, row, out):
    out[0] = math.inf if row == 0 and state.episode_start[row] else 1.0


@pytest.mark.parametrize(
    "planted",
    [{"rewards": {"bad": (nan_reward, 1)}}, {"observations": {"bad": (infinite_observation, 1)}}],
)
def test_a_world_that_turns_non_finite_is_truncated_and_counted(task, planted):
    aids = make(task).options.WITHOUT_AIDS
    env = make(task, **aids, **planted)
    first = env.reset(seed=0)
    obs, reward, terminated, truncated, _ = play(env, 1, first)[0]
    assert np.isfinite(first[0]).all() & np.isfinite(obs).all() & np.isfinite(reward).all()
    np.testing.assert_array_equal(truncated, (env.row_worlds == 0) & ~terminated)
    assert env.counts["non_finite_worlds"] == 1


@wb.stage
def urgency(model, state, row, out):
    out[0] = 1 / state.steps_remaining[row]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_number_that_is_not_finite_in_the_last_observation_is_counted_once(task, mode):
    options = {"episode_length": 1, "autoreset_mode": mode, "observations": {"bad": (urgency, 1)}}
    env = make(task, **make(task).options.WITHOUT_AIDS, **options)
    play(env, 1)
    assert env.counts["non_finite_worlds"] == env.num_worlds
    env.reset()
    assert env.counts["non_finite_worlds"] == env.num_worlds


class TestOneSeedFixesEverything:
    def test_one_and_two_threads_give_the_same_bits(self, task):
        one, two = (make(task, num_envs=300, threads=n, episode_length=20) for n in (1, 2))
        assert two.threads == 2
        assert_same(play(one, 50), play(two, 50))

    def test_a_used_env_equals_a_fresh_one(self, task):
        used = make(task, episode_length=20)
        play(used, 33, seed=9)
        fresh = make(task, episode_length=20)
        assert_same([used.reset(seed=1)], [fresh.reset(seed=1)])
        assert_same(play(used, 45, seed=1), play(fresh, 45, seed=1))

    def test_a_world_ignores_the_size_of_the_batch(self, task):
        small, large = make(task), make(task, num_envs=200)
        rows = np.flatnonzero(small.row_worlds == 0)
        np.testing.assert_array_equal(small.reset(seed=3)[0][rows], large.reset(seed=3)[0][rows])

    def test_another_seed_gives_other_worlds(self, task):
        env = make(task)
        assert not np.array_equal(env.reset(seed=1)[0], env.reset(seed=2)[0])


class TestGymnasium:
    def test_make_vec_gives_the_native_env(self, task):
        name = task if "-v" in task else f"{task.capitalize()}-v0"
        env = gymnasium.make_vec(f"worldbatch/{name}", num_envs=40, **EVERY[task])
        assert_same(play(env, 3), play(make(task), 3))

    def test_next_step_restarts_one_step_after_the_end(self, task):
        results = play(make(task, episode_length=5), 30)
        restarts = 0
        for (_, _, *flags, info), (_, reward, *next_flags, after) in zip(results, results[1:]):  # noqa: B905, RUF007
            ended = np.logical_or(*flags)
            assert not info["active"][ended].any()
            assert not (reward.astype(bool) | np.logical_or(*next_flags))[~info["active"]].any()
            np.testing.assert_array_equal(after["episode_start"], after["active"] & ~info["active"])
            restarts += after["episode_start"][ended].sum()
        assert restarts > 40

    def test_same_step_keeps_the_last_observation(self, task):
        aids = make(task).options.WITHOUT_AIDS
        envs = [make(task, episode_length=1, autoreset_mode=m, **aids) for m in AutoresetMode]
        later, same, never = (play(env, 1)[0] for env in envs)
        assert_same([(*same[1:4], {})], [(*later[1:4], {})])
        assert same[4]["_final_obs"].all()
        assert same[4]["episode_start"].all()
        np.testing.assert_array_equal(same[4]["final_obs"], later[0])
        assert same[4]["_final_info"].all()
        for key, last in later[4].items():
            np.testing.assert_array_equal(same[4]["final_info"][key], last, key, strict=True)
            assert same[4]["final_info"][f"_{key}"].all()
        assert_same([never], [later])
        assert not any(envs[1].reset()[1][key].any() for key in ("final_obs", "_final_obs"))

    def test_disabled_waits_for_a_masked_reset(self, task):
        env = make(task, episode_length=2, autoreset_mode=AutoresetMode.DISABLED)
        obs, *_, info = play(env, 4)[-1]
        assert not obs.any()
        assert not info["active"].any()
        mask = env.row_worlds == 1
        obs, info = env.reset(options={"reset_mask": mask})
        assert info["active"][mask].any()
        assert not obs[~mask].any()

    def test_a_masked_reset_leaves_other_worlds_as_they_are(self, task):
        env, untouched = make(task), make(task)
        before, *_, info = play(env, 6)[-1]
        play(untouched, 6)
        mask, actions = env.row_worlds == 0, RandomPolicy(env)(before, info)
        obs, _ = env.reset(seed=4, options={"reset_mask": mask})
        np.testing.assert_array_equal(obs[~mask], before[~mask])
        np.testing.assert_array_equal(obs[mask], make(task).reset(seed=4)[0][mask])
        np.testing.assert_array_equal(
            env.step(actions)[0][~mask], untouched.step(actions)[0][~mask]
        )

    @pytest.mark.parametrize("mode", ["next_step", "same_step"])
    def test_episode_returns_are_true_and_so_are_lengths_but_for_waiting(self, task, mode):
        env = make(task, episode_length=25, autoreset_mode=mode)
        wrapped, policy = RecordEpisodeStatistics(env), RandomPolicy(env)
        obs, info = wrapped.reset(seed=0)
        returns, lengths, waits, episodes = *np.zeros((3, env.num_envs)), 0
        for _ in range(120):
            counts, was_done = info["active"], info.get("_episode", False)
            obs, reward, terminated, truncated, info = wrapped.step(policy(obs, info))
            returns += reward * counts
            lengths += counts
            # The wrapper knows nothing of `active`, and counts steps that a row spends waiting.
            waits += ~counts & ~np.logical_and(was_done, mode == "next_step")
            done = terminated | truncated
            if done.any():
                np.testing.assert_allclose(info["episode"]["r"][done], returns[done], atol=1e-4)
                np.testing.assert_array_equal(info["episode"]["l"][done], (lengths + waits)[done])
                episodes += (done & (waits == 0)).sum()
            returns[done] = lengths[done] = waits[done] = 0
        assert episodes > 2 * env.num_envs

    def test_observations_are_normalised_by_their_true_moments(self, task):
        env = make(task)
        wrapped, policy = NormalizeObservation(make(task)), RandomPolicy(env, 0)
        seen = [env.reset(seed=0)]
        wrapped.reset(seed=0)
        for _ in range(40):
            actions = policy(*seen[-1])
            seen.append(env.step(actions)[::4])
            wrapped.step(actions)
        raw = np.concatenate([obs for obs, _ in seen]).astype(float)
        np.testing.assert_allclose(wrapped.obs_rms.mean, raw.mean(axis=0), rtol=1e-3, atol=1e-4)
        np.testing.assert_allclose(wrapped.obs_rms.var, raw.var(axis=0), rtol=1e-3, atol=1e-4)


class TestBadInput:
    def test_bad_actions_are_named_and_change_nothing(self, task):
        env = make(task)
        good = RandomPolicy(env)(*env.reset())
        saved, too_large, with_nan = env.snapshot(), good.copy(), good.astype(float)
        too_large[3], with_nan[3] = 10**9, np.nan
        bad = [
            good[:-1],
            good[None],
            too_large,
            -too_large,
            with_nan,
            good.astype(str),
            None,
            [[1], 2],
        ]
        for actions in bad:
            with pytest.raises(wb.InputError, match="actions"):
                env.step(actions)
        assert env.snapshot() == saved
        assert_same([env.step(good.tolist())], play(make(task), 1))

    @pytest.mark.parametrize("value", [0, -1, 10**30, math.nan, math.inf, "nonsense", [], object()])
    def test_any_value_of_any_option_works_or_is_named(self, task, value):
        for name in make(task).options.as_dict():
            try:
                obs = play(make(task, **{name: value}), 2)[-1][0]
            except (wb.InputError, wb.OutOfMemory) as error:
                assert name in str(error) or str(value) in str(error)  # noqa: PT017
            else:
                assert np.isfinite(obs).all()

    def test_a_misspelt_option_gets_a_suggestion(self, task):
        with pytest.raises(wb.InputError, match="'episode_lenght'; did you mean 'episode_length'"):
            make(task, episode_lenght=5)

    def test_step_needs_a_reset(self, task):
        env = make(task)
        with pytest.raises(wb.Error, match="reset"):
            env.step(env.action_space.sample())

    @pytest.mark.parametrize(
        ("arguments", "cause"),
        [
            ({"seed": -1}, "seed"),
            ({"seed": 1.5}, "seed"),
            ({"seed": [[1], 2]}, "seeds"),
            ({"options": {"reset_mask": np.ones(3, bool)}}, "reset_mask"),
            ({"options": {"reset_mask": np.ones(40, int)}}, "reset_mask"),
            ({"options": {"mask": 1}}, "reset_mask"),
        ],
    )
    def test_bad_arguments_of_reset_are_named(self, task, arguments, cause):
        with pytest.raises(wb.InputError, match=cause):
            make(task).reset(**arguments)


def test_a_process_exits_cleanly_with_an_env_open_and_loads_nothing_heavy(task):
    program = f"""
import sys
from tests.tasks import make, play
env = make({task!r}, threads=2)
play(env, 3)
assert not {{"torch", "numba.cuda", "PIL"}} & set(sys.modules)
assert ("mujoco" in sys.modules) == {task.startswith("legged") or task not in SMALL | VARIANTS}
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=600)
