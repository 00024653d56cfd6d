import gc
import weakref

import pytest

import worldbatch as wb
from tests.drive.evaluation.surveys import BRAKE, holding, surveyed
from tests.drive.scene_files import write_scene
from tests.drive.scenes import COAST, convoy, straight
from worldbatch.drive import DriveEnv, DriveOptions, Road
from worldbatch.drive.evaluation import Episode, Survey
from worldbatch.evaluate import Clip, RandomPolicy, evaluate

PARKED = straight((0, 0, 0, 0), name="parked")


def walled(cars, blocked, **fields):
    """Cars side by side, of which the first `blocked` coast through a road edge."""
    wall = Road("edge", [(30, -2), (30, 5 * blocked - 3)])
    return straight(*[(0, 5 * car, 0, 10) for car in range(cars)], roads=[wall], **fields)


def test_rates_are_grouped_by_scene_through_batches_and_past_skipped_scenes():
    scenes = [walled(4, 1, name="007", scenario_id="a1"), PARKED, convoy(2), walled(2, 2, name="z")]
    survey, _ = surveyed(scenes, COAST, COAST, options={"num_envs": 4})
    assert [
        (scene.name, scene.scenario_id, scene.episodes, scene.means["off_road_rate"])
        for scene in survey.scenes()
    ] == [("007", "a1", 8, 0.25), ("2 cars", "2 cars", 4, 0), ("z", "z", 4, 1)]


def test_the_worst_scenes_go_by_the_share_that_failed_and_leave_out_the_flawless():
    scenes = [walled(8, 3, name="a"), convoy(2), walled(2, 1, name="b"), walled(4, 2, name="c")]
    survey, _ = surveyed(scenes)
    assert [scene.name for scene in survey.worst(9)] == ["c", "b", "a"]
    assert [scene.failure_rate for scene in survey.worst(2)] == [0.5, 0.5]


def test_a_missed_goal_is_a_failure_and_the_worst_repeat_is_named():
    survey, _ = surveyed([convoy(1), convoy(3)], COAST, BRAKE, BRAKE, options={"num_envs": 1})
    scene = survey.scenes()[1]
    assert (scene.episodes, scene.failures) == (9, 6)
    assert scene.worst_episode == Episode(world=1, repeat=1, agent=None, failures=3)


def test_among_humans_each_agent_meets_the_logs_and_not_the_policy():
    # Braking together, the two keep their gap. Alone, the leader is run into by its follower.
    queue = straight((0, 0, 0, 10), (15, 0, 0, 10), id=[70, 80])
    assert queue.sdc == -1
    short = {"episode_length": 30}
    assert surveyed(queue, BRAKE, options=short)[1].means["collision_rate"] == 0
    survey, report = surveyed(queue, BRAKE, options=short, among_humans=True)
    assert report.samples["collision_rate"].tolist() == [0, 1]
    assert [scene.means["collision_rate"] for scene in survey.scenes()] == [0.5]


def test_among_humans_keeps_scenes_of_one_name_apart_and_counts_each_once():
    overlapping = straight((0, 0, 0, 10), (1, 0, 0, 10), (0, 9, 0, 10), (0, 18, 0, 10))
    scenes = [walled(5, 1), PARKED, overlapping, walled(3, 3)]
    for options in {"num_envs": 2}, {"max_objects": 4}:
        together, expected = surveyed(scenes, options=options)
        survey, report = surveyed(scenes, options=options, among_humans=True)
        assert report.counts == expected.counts
        assert report.counts["agents_starting_in_violation"] == 2
        for alone, usual in zip(survey.scenes(), together.scenes(), strict=True):
            assert (alone.episodes, alone.failures) == (usual.episodes, usual.failures)
    assert [scene.episodes for scene in survey.scenes()] == [4, 2, 3]


@pytest.mark.parametrize("among_humans", [False, True])
def test_a_survey_lets_go_of_earlier_scenes(tmp_path, among_humans):
    for index in range(5):
        write_scene(tmp_path / f"{index}.json")
    seen, alive = weakref.WeakSet(), []

    def watching(env):
        seen.update(env.scenes)
        gc.collect()
        alive.append(len(seen))
        return RandomPolicy(env)

    options = {"scenes": tmp_path, "num_envs": 1, "episode_length": 2}
    evaluate(DriveEnv, options, watching, watcher=Survey(realism=True, among_humans=among_humans))
    assert len(alive) == 5 * (1 + among_humans)
    assert max(alive) <= 2


def filmed(scenes, name, agent=None, repeat=0, policy_for=RandomPolicy, **wanted):
    """Return the controlled agents at each moment of a clip, and the survey."""
    survey, moments = Survey(**wanted), []

    def record(env, row):
        agents = env.agents()
        moments.append(agents[(agents.world == env.row_worlds[row]) & (agents.row >= 0)])

    clip = Clip(record, survey.find(name, agent), repeat)
    evaluate(DriveEnv, {"scenes": scenes, "num_envs": 5}, policy_for, 2, clip, survey)
    return moments, survey


@pytest.mark.parametrize("name", ["b", "b-id"])
def test_a_clip_shows_the_named_scene_in_the_repeat_that_was_asked_for(name):
    scenes = [convoy(4), convoy(2), PARKED, walled(3, 1, name="b", scenario_id="b-id"), convoy(1)]
    policy_for = holding(COAST, BRAKE)
    coasting, _ = filmed(scenes, name, policy_for=policy_for)
    braking, _ = filmed(scenes, name, repeat=1, policy_for=policy_for)
    assert coasting[10].x == pytest.approx([10] * 3, abs=1e-3)
    assert braking[10].x == pytest.approx([8] * 3, abs=1e-3)


def test_a_clip_among_humans_shows_the_agent_that_failed_where_it_failed():
    scenes = [convoy(3), walled(4, 1, name="b", id=[5, 6, 7, 8])]
    wanted = {"policy_for": holding(COAST), "among_humans": True}
    moments, survey = filmed(scenes, "b", 7, **wanted)
    assert {tuple(moment.id) for moment in moments} == {(7,)}
    assert not any(moment.off_road[0] for moment in moments)
    assert survey.worst(1)[0].worst_episode == Episode(world=3, repeat=0, agent=5, failures=1)
    assert any(moment.off_road[0] for moment in filmed(scenes, "b", 5, **wanted)[0])


def test_of_two_scenes_with_one_name_the_first_is_filmed_with_a_warning(caplog):
    moments, survey = filmed([walled(2, 1), walled(4, 1)], "scene")
    assert {len(moment) for moment in moments} == {2}
    assert "filming world 0, and not world 1" in caplog.text
    assert [scene.is_unique for scene in survey.scenes()] == [False, False]


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("2 car", {}, "unknown scene '2 car'; did you mean '2 cars'"),
        ("xyz", {}, "unknown scene 'xyz'; one is '2 cars'"),
        ("parked", {}, "'parked' has nobody to control"),
        ("2 cars", {"agent": 4, "among_humans": True}, "no agent 4; choose from 0, 1"),
        ("2 cars", {"agent": 0}, "only among humans"),
        ("2 cars", {"repeat": 2}, "repeat=2: with repeats=2 there are 0 to 1"),
    ],
)
def test_a_clip_of_what_was_not_played_is_refused(name, more, message):
    with pytest.raises(wb.InputError, match=message):
        filmed([convoy(2), PARKED], name, **more)


def test_an_unknown_scene_is_refused_before_any_is_played():
    played = []
    with pytest.raises(wb.InputError, match="unknown scene"):
        filmed([convoy(2)], "xyz", policy_for=played.append)
    assert played == []


def test_a_scene_is_looked_for_first_in_the_file_of_its_name(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("worldbatch.drive.evaluation.survey._QUICKLY_READ", 1)
    (tmp_path / "a.json").write_text('{"objects": [')
    write_scene(tmp_path / "b.json")
    options = DriveOptions(scenes=tmp_path)
    Survey().find("b").check(options)
    assert not caplog.text
    with pytest.raises(wb.InputError, match=r"a\.json"):
        Survey().find("c").check(options)
    assert "no file is named like 'c'" in caplog.text


def test_scenes_from_a_generator_can_be_filmed_by_name():
    moments, _ = filmed(map(convoy, (1, 2)), "2 cars")
    assert len(moments[0]) == 2


def test_a_survey_does_not_add_a_second_evaluation_to_its_first():
    survey, _ = surveyed(convoy(1))
    with pytest.raises(wb.Error, match="follows one evaluation"):
        evaluate(DriveEnv, {"scenes": convoy(1)}, RandomPolicy, watcher=survey)


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({"controlled": "tracks_to_predict"}, [1, 0]),
        ({"controlled": "sdc"}, [0]),
        ({"policy_share": 0.5}, [1, 1]),
        ({"shard": (0, 2)}, [1, 1, 1, 0]),
    ],
)
def test_among_humans_scores_the_agents_that_the_options_pick(options, rates):
    scene = walled(4, 3, sdc=3, to_predict=[0, 1, 0, 1])
    _, report = surveyed(scene, options=options, among_humans=True)
    assert report.samples["off_road_rate"].tolist() == rates


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"added_cars": 2}, "added cars have none"),
        ({"traffic": "idm"}, "traffic='idm': among humans"),
        ({"drivers": {1: "idm"}}, "drivers={1: 'idm'}: among humans"),
    ],
)
def test_among_humans_nobody_else_may_leave_a_log(options, message):
    with pytest.raises(wb.InputError, match=message):
        surveyed(None, options={"towns": 1, **options}, among_humans=True)
