import csv

import numpy as np
import pytest
from pyarrow import parquet

import worldbatch as wb
from tests.drive.evaluation.surveys import BRAKE, surveyed
from tests.drive.scenes import COAST, convoy, straight
from worldbatch.drive import Road
from worldbatch.drive.evaluation import RolloutFile, rollout_file

SUFFIXES = pytest.mark.parametrize("suffix", [".csv", ".parquet"])


def saved(path, scenes, *actions, among_humans=False, **options):
    """Return the lines of a file of rollouts, as read without worldbatch."""
    with RolloutFile(path) as file:
        surveyed(scenes, *actions, options=options, rollouts=file, among_humans=among_humans)
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    with path.open(newline="", encoding="utf-8") as text:
        return list(csv.DictReader(text, quoting=csv.QUOTE_NONNUMERIC))


@SUFFIXES
def test_every_object_is_saved_at_every_step_in_the_datasets_frame(tmp_path, suffix):
    cars = (500_000, 4_000_000, np.pi / 2, 10), (500_010, 4_000_000, 0, 5)
    valid = np.arange(91) != np.array([[-1], [2]])
    fields = {"id": [41, 2**40], "expert": [0, 1], "z": np.full((2, 91), 12.5), "valid": valid}
    lane = [(500_005, 3_999_990), (500_005, 4_000_090)]
    fields |= {"height": 1.0, "roads": [Road("lane", lane, z=[12, 12])]}
    scenes = [straight(*cars, scenario_id="007", **fields), straight(cars[0], name='é,"1e5"')]
    lines = saved(tmp_path / f"a{suffix}", scenes, COAST, BRAKE, episode_length=10, num_envs=1)
    by_key = {tuple(line.values())[:5]: tuple(line.values())[5:] for line in lines}
    assert list(lines[0]) == list(rollout_file.COLUMNS)
    assert len(by_key) == len(lines) == 3 * 2 * 11
    for key, expected in {
        ("007", 0, 41, 0, 0): (500_000, 4_000_000, 12.5, np.pi / 2, 1, 1),
        ("007", 0, 41, 0, 10): (500_000, 4_000_010, 12.5, np.pi / 2, 1, 1),
        ("007", 0, 41, 1, 10): (500_000, 4_000_008, 12.5, np.pi / 2, 1, 1),
        ("007", 0, 2**40, 1, 10): (500_015, 4_000_000, 12.5, 0, 1, 0),
        ("007", 0, 2**40, 1, 2): (0, 0, 0, 0, 0, 0),
    }.items():
        assert [*map(float, by_key[key])] == pytest.approx(expected, abs=1e-3)
    assert ('é,"1e5"', 1, 0, 1, 10) in by_key


def test_a_car_is_invalid_after_its_goal_and_a_world_ends_with_its_last_car(tmp_path):
    early = straight((0, 0, 0, 10), (0, 9, 0, 10), goal=[(3.5, 0), (5.5, 9)])
    lines = saved(tmp_path / "a.csv", [early, convoy(1)], episode_length=9)
    first = [line["valid"] for line in lines if (line["world"], line["object_id"]) == (0, 0)]
    assert first == [1, 1, 1, 0, 0]
    assert [line["step"] for line in lines if line["world"] == 1] == list(range(10))


def test_steps_are_entries_of_the_log_and_go_on_past_a_goal_that_is_ignored(tmp_path):
    scene = straight((0, 0, 0, 10), goal=[(13.5, 0)])
    lines = saved(tmp_path / "a.csv", scene, init_steps=10, on_goal="ignore", episode_length=6)
    assert [line["step"] for line in lines] == list(range(10, 17))
    assert [line["x"] for line in lines] == pytest.approx(range(10, 17), abs=1e-3)


def test_among_humans_each_world_names_the_one_object_that_it_controls(tmp_path):
    lines = saved(tmp_path / "a.csv", convoy(3), among_humans=True, episode_length=1, num_envs=2)
    controlled = {(line["world"], line["object_id"]) for line in lines if line["controlled"]}
    assert (len(lines), controlled) == (18, {(0, 0), (1, 1), (2, 2)})


def test_added_cars_get_ids_of_their_own(tmp_path):
    lines = saved(tmp_path / "a.csv", None, towns=1, added_cars=3, episode_length=1)
    assert len({line["object_id"] for line in lines if line["object_id"] < 0}) == 3


def test_lines_go_to_disk_as_they_come(tmp_path, monkeypatch):
    monkeypatch.setattr(rollout_file, "_HELD_LINES", 8)
    assert len(saved(tmp_path / "a.parquet", convoy(4), episode_length=10)) == 44
    assert parquet.read_metadata(tmp_path / "a.parquet").num_row_groups == 6


@SUFFIXES
def test_a_failed_run_leaves_the_old_file_and_nothing_else(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(rollout_file, "_HELD_LINES", 8)
    path = tmp_path / f"a{suffix}"
    path.write_text("old")
    with pytest.raises(wb.InputError, match="action"):
        saved(path, convoy(2), COAST, (99, 99))
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.txt", "must end in one of .parquet, .csv"), ("missing/a.csv", "cannot write to")],
)
def test_a_bad_path_is_refused_on_opening(tmp_path, name, message):
    with pytest.raises(wb.InputError, match=message):
        RolloutFile(tmp_path / name)


def test_a_file_that_would_never_be_finished_is_refused(tmp_path):
    with RolloutFile(tmp_path / "a.csv") as closed:
        pass
    with pytest.raises(wb.Error, match="only inside its `with` block"):
        surveyed(convoy(1), rollouts=closed)
