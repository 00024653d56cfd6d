"""Worlds that draw their scenes from a store."""

import multiprocessing
import os
import pickle
import signal
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import worldbatch as wb
from tests.drive.scenes import clutter, coast, convoy, started
from tests.tasks import assert_same, play
from worldbatch.drive import DriveEnv, convert
from worldbatch.drive.scene_source.streamed import SceneSampler, count_worlds
from worldbatch.drive.store import Store
from worldbatch.evaluate import RandomPolicy, evaluate

SCENES = [clutter(seed, cars=2 + seed % 9, roads=5 + seed, span=40) for seed in range(40)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    convert(SCENES, folder)
    return folder


def visits(env, episodes):
    """Return the scene of each world in each episode, of two steps with its restart."""
    shown = []
    for _ in range(episodes):
        agents = env.agents()
        shown.append(agents.scene[np.unique(agents.world, return_index=True)[1]])
        coast(env, 2)
    return np.array(shown)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=300), st.integers(1, 200))
def test_every_row_has_a_world_and_every_scene_one_bucket(sizes, rows):
    sizes = np.array(sizes)
    if len(sizes) > 2 * count_worlds(sizes, rows):
        sampler = SceneSampler(sizes, sizes, rows, seed=0)
        assert (sampler.world_rows.sum(), sampler.world_rows.min() > 0) == (rows, True)
        assert sorted(sampler.order) == list(range(len(sizes)))
        assert np.ptp(sampler.lengths) <= 1


def test_every_scene_comes_up_once_before_any_comes_up_again(store):
    env = started(store, num_envs=22, episode_length=1)
    assert env.num_worlds == 5
    assert sorted(visits(env, 8).ravel()) == list(range(40))


def test_the_seed_fixes_the_draws(store):
    def drawn(seed):
        env.reset(seed=seed)
        return visits(env, 4).tolist()

    env = started(store, num_envs=22, episode_length=1)
    assert drawn(1) == drawn(1) != drawn(2)


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
@pytest.mark.parametrize("options", [{}, {"lane_slots": 30, "radius": 90, "collision_scale": 0.5}])
def test_a_streamed_scene_steps_as_if_loaded_and_its_swap_is_a_truncation(store, mode, options):
    options = {"edge_scale": 0.7, "episode_length": 3, "autoreset_mode": mode} | options
    env, seen = started(store, num_envs=5, **options), set()
    for _ in range(8):
        seen.add(scene := env.agents().scene[0])
        alone = started(SCENES[scene], num_envs=5, **options)
        rows = alone.row_worlds == 0
        assert env.scenes[scene].position == pytest.approx(SCENES[scene].position, abs=1e-3)
        ours, theirs = coast(env, 3), coast(alone, 3)
        for step in range(2):
            np.testing.assert_array_equal(ours[step][0][rows], theirs[step][0][rows])
        assert (ours[2][3] == ours[1][4]["active"] & ~ours[2][2]).all()
        coast(env, mode == "next_step")
    assert len(seen) == 8


def test_a_margin_leaves_out_the_same_cars_whether_scenes_stream_or_not(tmp_path):
    towns = wb.drive.generate_towns(6)
    wb.drive.convert(towns, tmp_path)
    env = started(tmp_path, num_envs=1, episode_length=1, edge_scale=0.7, safety_margin=3)
    totals = np.zeros(2)
    for _ in towns:
        scene = env.agents().scene[0]
        slot = env.read("scene")[0][0]
        narrow, wide = (wb.make("drive", scenes=towns[scene], safety_margin=m) for m in (0, 3))
        first, count = env._model.first_object[slot], env._model.agent_count[slot]
        assert count == wide.num_envs
        assert (env._model.object_of_row[first:][:count] == wide._model.object_of_row[:count]).all()
        assert env._model.driving_side[slot] == wide._model.driving_side[0] == 1
        totals += narrow.num_envs, wide.num_envs
        coast(env, 2)
    assert totals[1] < totals[0]


def test_threads_snapshots_and_pickles_do_not_change_what_follows(store):
    options = {"scenes": store, "num_envs": 22, "episode_length": 2}
    env, other = wb.make("drive", **options), wb.make("drive", threads=3, **options)
    assert_same(first := play(env, 10), play(other, 10))
    saved, copy, start = env.snapshot(), pickle.dumps(env), (first[-1][0], first[-1][4])
    expected = play(env, 10, start)
    play(other, 7, seed=5)
    assert_same(play(other, 10, other.restore(saved)), expected)
    assert_same(play(pickle.loads(copy), 10, start), expected)
    with pytest.raises(wb.InputError, match="does not fit"):
        wb.make("drive", seed=1, **options).restore(saved)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_goes_on_alike_and_close_leaves_no_thread(store):
    before = set(threading.enumerate())
    env = wb.make("drive", scenes=store, num_envs=22, episode_length=1)
    env.reset(seed=0)
    receiver, sender = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(coast(env, 12)))
    child.start()
    assert_same(coast(env, 12), receiver.recv())
    child.join()
    env.close()
    assert set(threading.enumerate()) <= before


def test_a_damaged_scene_is_named_when_its_turn_comes(tmp_path):
    convert([convoy(1)] * 9, tmp_path)
    content = bytearray((tmp_path / "records").read_bytes())
    content[len(content) // 9 * 4] ^= 1
    (tmp_path / "records").write_bytes(content)
    with pytest.raises(wb.InputError, match="scene 4 is damaged"):
        coast(started(tmp_path, num_envs=1, episode_length=1, edge_scale=0.7), 20)


@pytest.mark.parametrize("margin", [0, 0.3])
def test_the_next_scenes_are_brought_in_while_the_worlds_run(store, margin, monkeypatch):
    readers, read = [], Store.tables
    monkeypatch.setattr(
        Store, "tables", lambda *given: readers.append(threading.current_thread()) or read(*given)
    )
    env = started(store, num_envs=22, episode_length=1, edge_scale=0.7, safety_margin=margin)
    for _ in range(3):
        caught_up = threading.Event()
        env._source._prefetcher.add(caught_up.set)
        assert caught_up.wait(60)
        coast(env, 2)
    env.close()
    assert readers.count(threading.current_thread()) == env.num_worlds  # for the first episode
    assert len(readers) >= 4 * env.num_worlds


def test_a_partial_reset_draws_for_its_worlds_alone(store):
    env = started(store, num_envs=22)
    before = visits(env, 1)[0]
    env.reset(options={"reset_mask": env.row_worlds == 1})
    assert (visits(env, 1)[0] != before).tolist() == [False, True, False, False, False]


def test_the_plan_hardly_grows_with_the_store(tmp_path):
    def planned(count):
        convert(SCENES[8:9] * count, tmp_path / str(count))
        return wb.plan("drive", scenes=tmp_path / str(count), num_envs=20).total_bytes

    assert 0 < planned(110) - planned(10) < 100 * 400


@pytest.mark.parametrize("num_envs", [11, 999])
def test_torchrun_ranks_split_the_dataset(store, monkeypatch, num_envs):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        for source in store, SCENES:
            env = started(source, num_envs=num_envs, episode_length=1)
            seen = {len(env.scenes[number].roads) - 5 for number in np.unique(visits(env, 60))}
            assert seen == set(range(rank, 40, 2))


def test_evaluation_plays_every_agent_of_a_store_once(store):
    one, other = (
        evaluate(DriveEnv, {"scenes": s, "num_envs": 50, "episode_length": 9}, RandomPolicy)
        for s in (store, SCENES)
    )
    assert one.episodes == wb.make("drive", scenes=SCENES).num_envs
    assert one.means == other.means


def test_a_store_too_large_to_hold_says_how_to_stream_it(store, monkeypatch):
    monkeypatch.setattr("worldbatch.util.machine.free_memory", lambda: 999)
    with pytest.raises(wb.OutOfMemory, match="set num_envs"):
        wb.make("drive", scenes=store)


def test_a_store_that_is_cut_while_it_is_open_raises_and_does_not_crash(tmp_path):
    convert([convoy(1)] * 9, tmp_path)
    env = started(tmp_path, num_envs=1, episode_length=1, edge_scale=0.7)
    os.truncate(tmp_path / "records", 0)
    with pytest.raises(wb.InputError, match="cut short while it was open"):
        coast(env, 9)


@pytest.mark.slow
def test_training_streams_a_store_and_resumes(store, tmp_path):
    small = {"num_envs": 40, "batch_size": 512, "hidden": (16,), "added_cars": 0, "quiet": True}
    wb.train("drive", tmp_path, scenes=store, steps=2000, **small)
    assert wb.train("drive", tmp_path, resume=True, steps=4000).manifest.progress.steps >= 4000


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="interrupts by a timer")
def test_ctrl_c_at_any_moment_leaves_the_env_able_to_step_and_to_close(store):
    env = started(store, num_envs=22, episode_length=2, autoreset_mode="same_step")
    actions = env.action_space.sample()
    is_stepping = False

    def interrupt(*_):
        if is_stepping:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        for delay in np.random.default_rng(0).uniform(5e-5, 1e-3, 1000):
            try:
                is_stepping = True
                signal.setitimer(signal.ITIMER_REAL, delay, 0.02)  # Python drops one in a finalizer
                while True:
                    env.step(actions)
            except KeyboardInterrupt:
                is_stepping = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert np.isfinite(env.step(actions)[0]).all()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    closer = threading.Thread(target=env.close, daemon=True)  # which needs every lock
    closer.start()
    closer.join(60)
    assert env.closed
