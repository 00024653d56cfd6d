"""Deadlines, who is scored, and the figures beyond the rates."""

import copy
import json

import numpy as np
import pytest

import worldbatch as wb
from tests.drive.scenes import COAST, straight
from worldbatch.cli import main
from worldbatch.drive import DriveEnv, Scene, convert, generate_towns
from worldbatch.evaluate import evaluate


def coasting(scenes, action=COAST, **options):
    def policy_for(env):
        return lambda obs, info: np.tile(action, (env.num_envs, 1))

    return evaluate(DriveEnv, {"scenes": scenes, **options}, policy_for)


@pytest.mark.parametrize(
    ("options", "steps"),
    [({}, [30, 150]), ({"init_steps": 10}, [20, 140]), ({"episode_length": 7}, [7, 7])],
)
def test_an_episode_lasts_as_long_as_its_log(options, steps):
    scenes = [straight((0, 0, 0, 10), steps=each, goal=[(0, 99)]) for each in (30, 150)]
    env = wb.make("drive", scenes=scenes, **options)
    assert env.reset()[1]["steps_remaining"].tolist() == steps
    truncated = np.array([env.step([COAST] * 2)[3] for _ in range(150)])
    assert (truncated.argmax(axis=0) + 1).tolist() == steps
    assert env.options.episode_length == max(steps)
    assert copy.deepcopy(env).reset()[1]["steps_remaining"].tolist() == steps


def test_time_left_counts_down_to_the_end_of_the_scenes_log_from_at_most_9_seconds():
    env = wb.make("drive", scenes=straight((0, 0, 0, 10), steps=111), on_goal="ignore")
    env.reset()
    seconds = [9 * env.step([COAST])[0][0, 7] for _ in range(110)]
    assert seconds == pytest.approx(np.minimum(np.arange(109, -1, -1) / 10, 9), abs=1e-4)


def test_an_agent_that_starts_at_its_goal_is_counted_and_not_scored():
    scene = straight((0, 0, 0, 0), (0, 9, 0, 10), goal=[(1, 0), (0, 99)], to_predict=True)
    report = coasting(scene, controlled="tracks_to_predict")
    assert (report.episodes, report.means["goal_rate"]) == (1, 0)
    assert report.counts["agents_starting_at_goal"] == 1


@pytest.mark.parametrize("steps", [11, 91])
def test_a_scene_without_a_future_is_refused_unless_it_has_goals_of_its_own(steps):
    whole = straight((0, 0, 0, 10), steps=steps)
    cut = {"position": whole.position, "valid": [np.arange(steps) < 11], "name": "test"}
    with pytest.raises(wb.InputError, match=r"'test' has no future.*after 1\.0 s"):
        coasting([straight((0, 0, 0, 10)), Scene(**cut)])
    assert coasting(Scene(**cut, goal=[(50, 0)]), episode_length=91).means["goal_rate"] == 1


def test_the_figures_of_a_clean_drive_and_a_crash():
    clean, crash = straight((0, 0, 0, 10)), straight((0, 0, 0, 20), (100, 0, 0, 0))
    means = coasting([clean, crash]).means
    assert (means["goal_rate"], means["success_rate"], means["comfort_rate"]) == (1, 0.5, 1)
    assert means["at_fault_collision_rate"] == 0.5
    assert means["km_per_infraction"] == pytest.approx(0.268, abs=0.003)
    assert means["mean_speed"] == pytest.approx(15, abs=0.1)
    assert means["min_time_to_collision"] == 2.5
    assert coasting(clean, (6, 6)).means["comfort_rate"] == 0


def test_an_object_of_size_zero_gets_the_usual_size_and_is_counted(tmp_path):
    cars = (0, 0, 0, 10), (0, 9, 0, 1)
    scene = straight(*cars, length=[4, 0], width=[2, 0], type=["vehicle", "pedestrian"])
    assert (scene.length.tolist(), scene.width.tolist()) == ([4, 0.8], [2, 0.8])
    convert([scene] * 5, tmp_path / "store")
    for options in {"scenes": scene}, {"scenes": tmp_path / "store", "num_envs": 1}:
        env = wb.make("drive", **options)
        env.reset()
        assert env.counts["objects_without_size"] == 1


@pytest.mark.slow
def test_eval_scores_at_real_size_and_says_when_it_is_on_the_training_scenes(tmp_path, capsys):
    def scored(*flags):
        capsys.readouterr()
        main(["eval", "drive", "--json", "--policy", str(tmp_path / "run"), *map(str, flags)])
        return json.loads(capsys.readouterr().out)

    towns = generate_towns(3, seed=5)
    for name, scenes in ("train", towns[:2]), ("copy", towns[1:]), ("other", towns[2:]):
        convert(scenes, tmp_path / name)
    flags = f"--scenes {tmp_path}/train --out {tmp_path}/run --collision-scale 0.7 --quiet"
    main(
        [
            "train",
            "drive",
            *flags.split(),
            *["--steps", "1", "--num-envs", "64", "--batch-size", "512"],
        ]
    )
    assert scored()["on_training_scenes"]
    assert scored("--scenes", tmp_path / "copy")["on_training_scenes"]
    result = scored("--scenes", tmp_path / "other")
    assert not result["on_training_scenes"]
    assert result["settings"]["collision_scale"] == 1
    assert scored("--collision-scale", 0.7)["settings"]["collision_scale"] == 0.7
