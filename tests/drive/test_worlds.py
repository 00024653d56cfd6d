"""Who is controlled, how rows are shared out, and how cars and worlds restart."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import worldbatch as wb
from tests.drive.scene_files import make_document, write_scene
from tests.drive.scenes import coast, convoy, started, straight
from tests.tasks import assert_same, play
from worldbatch.drive import Road, Scene, generate_towns
from worldbatch.drive.scene_source.in_memory import WorldAssignment


def test_controlled_are_the_valid_moving_vehicles_that_start_clear():
    cars = [(0, 10 * i, 0, 10) for i in range(6)] + [(0, 60, 0, 0.2), (1, 50, 0, 0), (0, 70, 0, 9)]
    valid = np.ones((9, 91), bool)
    valid[1, 0] = False
    scene = straight(
        *cars,
        valid=valid,
        expert=np.arange(9) == 2,
        type=np.where(np.arange(9) == 3, 3, 1),
        id=np.arange(100, 109),
        roads=[Road("edge", [(-5, 40), (5, 40)])],
    )
    env = started(scene)
    agents = env.agents()
    assert agents.row.tolist() == [0, -1, -1, -1, -1, -1, -1, -1, 1]
    assert (agents.index.tolist(), agents.id.tolist()) == (list(range(9)), list(range(100, 109)))
    assert env.counts["agents_starting_in_violation"] == 2
    coast(env)
    assert env.agents().x[4] == pytest.approx(1)


def test_rows_are_filled_scene_by_scene_and_the_rest_replay():
    scenes = [convoy(3), convoy(2)]
    assert started(scenes).row_worlds.tolist() == [0, 0, 0, 1, 1]
    env = started(scenes, num_envs=6)
    agents = env.agents()
    assert agents.scene.tolist() == [0, 0, 0, 1, 1, 0, 0, 0]
    assert agents.row.tolist() == [0, 1, 2, 3, 4, 5, -1, -1]
    assert agents.present.all()
    assert env.counts["agents_without_row"] == 2


@given(st.lists(st.integers(1, 60), min_size=1, max_size=40), st.integers(1, 500))
def test_every_row_has_a_world_and_every_scene_a_pool(sizes, rows):
    assignment = WorldAssignment(np.array(sizes), rows)
    assert assignment.world_rows().sum() == rows
    assert assignment.world_rows().min() >= 1
    pools = [assignment.scenes_by_size()[first:last] for first, last in assignment.pools()]
    assert all(map(len, pools))
    assert set(np.concatenate(pools)) == set(range(len(sizes)))


def test_where_scenes_outnumber_worlds_each_comes_up_and_few_rows_are_spare():
    sizes = np.random.default_rng(0).integers(1, 20, 40)
    env = started([convoy(size) for size in sizes], num_envs=100, episode_length=1)
    seen, active = set(), []
    for _ in range(100):
        active.append(coast(env, 2)[1][4]["active"].mean())
        seen |= set(env.agents().scene)
        assert env.counts["agents_without_row"] == (env.agents().row < 0).sum()
    assert seen == set(range(40))
    assert np.mean(active) > 0.9


def test_a_goal_pays_once_and_the_car_respawns_in_the_next_step():
    env = started(straight((0, 0, 0, 10), goal=[(5.5, 0)]), on_finish="respawn")
    first = env.reset()[0]
    results = coast(env, 5)
    assert [each[1][0] for each in results] == pytest.approx([0.01] * 3 + [1.01, 0], abs=1e-5)
    assert [bool(each[2][0]) for each in results] == [False] * 3 + [True, False]
    assert results[4][4]["episode_start"][0]
    np.testing.assert_array_equal(results[4][0][:, :7], first[:, :7])


@pytest.mark.parametrize(("mode", "waits_from"), [("next_step", 5), ("same_step", 4)])
def test_a_row_waits_only_while_its_start_is_blocked(mode, waits_from):
    # The second car covers the first one's start from step 2 to step 9.
    scene = straight(
        (0, 0, 0, 10), (-5.5, 0, 0, 10), goal=[(5.5, 0), (99, 0)], expert=[False, True]
    )
    results = coast(
        started(scene, on_finish="respawn", autoreset_mode=mode, safe_spawning=False), 11
    )
    for step, (obs, _, _, _, info) in enumerate(results, 1):
        assert info["active"][0] == (step < 4 or step >= 10)
        assert obs.any() == (not waits_from <= step < 10)
        assert info["episode_start"][0] == (step == 10)


def test_an_idle_row_waits_for_its_world_which_restarts_when_nobody_is_left():
    env = started(straight((0, 0, 0, 10), (0, 9, 0, 10), goal=[(3.5, 0), (7.5, 9)]))
    coast(env, 4)
    agents = env.agents()
    assert (agents.present.tolist(), agents.reached_goal.tolist()) == ([False, True], [True, False])
    *_, ending, restart = coast(env, 3)
    assert (ending[2].tolist(), ending[3].tolist()) == ([False, True], [False, False])
    assert restart[4]["episode_start"].all()
    assert not env.agents().reached_goal.any()


def test_every_restart_is_flagged_and_a_swap_of_scenes_only_truncates():
    scenes = [straight((0, 0, 0, speed), goal=[(500, 0)]) for speed in range(1, 7)]
    env, shown = started(scenes, num_envs=2, episode_length=3, on_finish="respawn"), set()
    for step in range(1, 41):
        *_, terminated, truncated, info = coast(env)[0]
        assert not terminated.any()
        assert truncated.tolist() == [step % 4 == 3] * 2
        assert info["episode_start"].tolist() == [step % 4 == 0] * 2
        shown |= set(env.agents().scene)
    assert len(shown) > env.num_worlds


def test_a_reset_mask_may_not_split_a_world():
    with pytest.raises(wb.InputError, match="splits world 1, which owns rows 3 to 4"):
        started([convoy(3), convoy(2)]).reset(options={"reset_mask": np.arange(5) == 4})


@pytest.mark.parametrize("aids", [{}, {"jitter": 1.0, "latest_start": 60, "added_cars": 12}])
def test_no_car_ever_starts_in_violation(aids):
    env, starts = wb.make("drive", towns=3, episode_length=30, **aids), 0
    env.reset()
    for _ in range(100):
        info, agents = env.step(env.action_space.sample())[4], env.agents()
        fresh = agents[(agents.row >= 0) & info["episode_start"][agents.row]]
        assert fresh.present.all()
        assert not (fresh.collided | fresh.off_road).any()
        starts += len(fresh)
    assert starts > 3 * env.num_envs


def test_a_late_start_takes_its_pose_from_the_log_and_jitter_stays_in_bounds():
    scene = straight((0, 0, 0, 10), (0, 9, 0, 10), expert=[False, True])
    agents = started(scene, num_envs=300, latest_start=20, jitter=0.5).agents()
    cars, others = agents[agents.index == 0], agents[agents.index == 1]
    assert set(others.x.round(3)) == set(range(21))
    assert 0.45 < abs(cars.x - others.x).max() <= 0.5
    assert 0.045 < abs(cars.heading).max() <= 0.05
    assert 0.9 < abs(cars.speed - 10).max() <= 1


def test_added_cars_start_on_lanes_and_aim_along_them():
    lanes = [Road("lane", [(0, 20), (50, 20)]), Road("lane", [(50, 20), (50, 200)])]
    env = started(straight((0, 0, 0, 10), roads=lanes), added_cars=4, num_envs=100)
    added = env.agents()[env.agents().index < 0]
    assert env.num_worlds == 20
    assert len(added) > 70
    for x, y in (added.x, added.y), (added.goal_x, added.goal_y):
        assert np.minimum(abs(y - 20), abs(x - 50)).max() < 1e-3
    assert (added.goal_x + added.goal_y > added.x + added.y + 5).all()


def test_a_cap_keeps_the_self_driving_car_and_reports_the_rest(caplog):
    scene = straight((0, 30, 0, 9), (0, 20, 0, 0), (0, 9, 0, 0), (0, 0, 0, 9), sdc=3)
    assert started(scene, max_objects=3).agents().index.tolist() == [0, 2, 3]
    env = started(scene, max_objects=1)
    assert env.agents().index.tolist() == [3]
    assert env.counts["objects_dropped"] == 3
    assert "dropped 3 objects" in caplog.text


def test_capacity_follows_the_data():
    env = started(straight(*[(9 * (i % 40), 5 * (i // 40), 0, 3) for i in range(1200)], steps=11))
    assert env.num_envs == 1200
    assert env.layout.split(coast(env)[0][0])["partners"].any(axis=1).all()


def test_scenes_with_nobody_to_control_are_skipped_with_a_count(caplog):
    idle = [straight((0, 0, 0, 0)), Scene(position=np.zeros((0, 1, 2)))]
    env = started([*idle, convoy(2)])
    assert env.agents().scene.tolist() == [2, 2]
    assert env.counts["scenes_skipped"] == 2
    assert "skipped 2 of 3 scenes" in caplog.text
    with pytest.raises(wb.InputError, match="none of the 2 has a vehicle to control"):
        started(idle)


def test_a_car_far_off_a_vast_map_sees_nothing_and_touches_nothing():
    roads = [Road("edge", [(0, 3), (20, 3)]), Road("edge", [(9e4, 9e4), (9e4, 9e4 + 9)])]
    env = started(straight((5, 0, np.pi, 99), roads=roads, goal=[(0, 1e6)]), episode_length=999)
    results = coast(env, 300)
    assert env.layout.split(results[0][0])["edges"].any()
    assert not env.layout.split(results[-1][0])["edges"].any()
    assert not any(info["off_road"][0] for *_, info in results)


def test_max_scenes_picks_by_the_seed():
    def picked(seed):
        return [s.name for s in started(scenes, max_scenes=3, seed=seed).scenes]

    scenes = [convoy(cars) for cars in range(1, 12)]
    assert len(picked(1)) == 3
    assert picked(1) == picked(1) != picked(2)


def test_a_pickled_env_needs_its_files_no_more(tmp_path):
    path = write_scene(tmp_path / "a.json", make_document())
    env = wb.make("drive", scenes=path)
    saved = pickle.dumps(env)
    path.unlink()
    assert_same(play(pickle.loads(saved), 5), play(env, 5))


def test_threads_that_race_to_prepare_the_same_scenes_get_the_same_roads():
    expected = wb.make("drive", scenes=generate_towns(3)).reset()[0]
    for _ in range(3):
        with ThreadPoolExecutor(4) as pool:
            for env in pool.map(lambda s: wb.make("drive", scenes=s), [generate_towns(3)] * 4):
                np.testing.assert_array_equal(env.reset()[0], expected)


def test_a_car_that_follows_its_log_arrives_once():
    env = started(convoy(2), dynamics="log", on_finish="respawn", goal_radius=40.5)
    assert sum(each[2].sum() for each in coast(env, 91)) == 2


def test_scenes_that_would_not_fit_are_refused_early(tmp_path, monkeypatch):
    for index in range(50):
        write_scene(tmp_path / f"{index}.json", make_document())
    monkeypatch.setattr("worldbatch.util.machine.free_memory", lambda: 999)
    with pytest.raises(wb.OutOfMemory, match=r"the 18 scenes still to load.* 999 bytes"):
        wb.make("drive", scenes=tmp_path)


def test_a_snapshot_of_other_scenes_is_refused():
    with pytest.raises(wb.InputError, match="does not fit"):
        started(straight((0, 0, 0, 5))).restore(started(straight((0, 0, 0, 6))).snapshot())


def test_close_lets_go_of_the_scenes_that_it_loaded(tmp_path):
    env = started(write_scene(tmp_path / "a.json", make_document()))
    scene = weakref.ref(env.scenes[0])
    env.close()
    gc.collect()
    assert scene() is None


def test_frames_show_the_moment_of_the_call_and_leave_the_rollout_alone():
    env, untouched = (started(generate_towns(1), render_mode="rgb_array") for _ in range(2))
    frames, first = env.render(), env.render()[0]
    assert_same(coast(env, 5), coast(untouched, 5))
    assert (len(frames), first.shape, first.dtype) == (env.num_envs, (720, 1280, 3), np.uint8)
    np.testing.assert_array_equal(frames[0], first)
    assert (env.render()[0] != first).any()


def test_the_validation_scenes_have_the_peers_85_agents(data):
    assert wb.make("drive", scenes=data / "drive/validation").num_envs == 85


@pytest.mark.parametrize("folder", ["short", "signals", "carla"])
def test_unusual_real_scenes_run_past_their_logs(data, folder):
    env = wb.make("drive", scenes=data / "drive" / folder, episode_length=200)
    results = play(env, 210)
    assert all(np.isfinite(each[0]).all() for each in results)
    assert results[200][4]["episode_start"].all()
