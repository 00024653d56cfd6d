import csv
import json
import operator
import re
import shlex
from contextlib import nullcontext

import imageio_ffmpeg
import pytest

import worldbatch as wb
from docs.generate import ROOT
from tests.drive.scene_files import make_document, make_object, write_scene
from worldbatch.cli import evaluation_drive, main
from worldbatch.evaluate import Clip


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(flags, status=0):
        assert main(["eval", "drive", *shlex.split(flags)]) == status
        printed = capsys.readouterr()
        if status:
            return printed.err
        return json.loads(printed.out) if "--json" in flags else printed.out

    return run


def write_crash(path, steps=8):
    """Write two logs that overlap after a step, and come within reach of their goals at `steps`."""
    cars = [make_object((0.0, 0.0), id=7), make_object((3.5, 0.0), speed=1.0, id=9)]
    cars[0]["goalPosition"]["x"], cars[1]["goalPosition"]["x"] = steps + 1.5, 5.45 + steps / 10
    return write_scene(path, make_document(cars))


@pytest.mark.parametrize("name", ["007", "None", "it's a $cene", "-a_b", "[red]" + "long" * 30])
def test_the_printed_flags_film_the_scene_whatever_its_name(run, tmp_path, name):
    write_scene(tmp_path / "scenes/!fine.json")
    write_crash(tmp_path / f"scenes/{name}.json", steps=3)
    printed = run("--scenes scenes --policy log")
    assert re.search(rf"^{re.escape(name)} +2 +100.0% +100.0% +100.0% +0.0%", printed, re.MULTILINE)
    assert "!fine" not in printed
    flags = printed.splitlines()[-1]
    assert shlex.split(flags) in (["--scene", name], [f"--scene={name}"])
    result = run(f"--scenes scenes --policy log {flags} --video a.mp4 --json")
    assert [scene["name"] for scene in result["by_scene"]] == ["!fine", name]
    assert result["worst_scenes"][0]["film"] == flags.strip()
    assert imageio_ffmpeg.count_frames_and_secs("a.mp4")[0] == 4


def test_the_flags_name_the_agent_among_humans_and_the_world_where_names_repeat(run, tmp_path):
    for name in "a/same", "b/same", "other":
        write_crash(tmp_path / f"{name}.json")
    for more, expected in {
        "": ["--world 0", "--world 1", "--scene other"],
        "--among-humans": ["--world 0", "--world 2", "--scene other --agent 7"],
    }.items():
        worst = run(f"--scenes . --policy log {more} --json")["worst_scenes"]
        assert [scene["film"] for scene in worst] == expected


def test_the_clip_of_a_sampled_policy_is_the_episode_that_was_scored(run, tmp_path, monkeypatch):
    command = "--towns 3 --policy random --repeats 3 --episode-length 12 --rollouts a.csv --json"
    scored = run(command)
    with (tmp_path / "a.csv").open() as text:
        key = operator.itemgetter("world", "rollout", "step", "valid")
        last = [float(x["x"]) for x in csv.DictReader(text) if key(x) == ("2", "1", "12", "1")]
    moments = []

    def record(env, row):
        agents = env.agents()
        moments.append(agents[(agents.world == env.row_worlds[row]) & agents.present])

    monkeypatch.setattr(evaluation_drive, "recording", lambda *_, **__: nullcontext(Clip(record)))
    name = scored["by_scene"][2]["name"]
    assert run(f"{command} --scene '{name}' --repeat 1 --video a.mp4") == scored
    assert moments[12].x == pytest.approx(last, abs=1e-4)


def test_json_lists_a_large_dataset_by_scene_only_on_request(run, monkeypatch):
    monkeypatch.setattr(evaluation_drive, "_SCENES_IN_JSON", 1)
    command = "--towns 2 --episode-length 1 --worst 1 --json"
    assert run(command)["by_scene"] is None
    result = run(f"{command} --by-scene")
    assert (len(result["by_scene"]), len(result["worst_scenes"])) == (2, 1)
    assert sum(scene["episodes"] for scene in result["by_scene"]) == result["episodes"]


def test_realism_is_printed_as_tables_and_as_json(run, tmp_path):
    write_scene(tmp_path / "a.json", make_document([make_object((0.0, -2.0))]))
    command = "--scenes a.json --policy log --realism"
    printed = " ".join(run(command).split())
    assert "speed, m/s 10.000 10.000 0.000" in printed
    assert "spacing, m - - - edge distance, m 3.000 3.000 0.000" in printed
    realism = run(f"{command} --json")["realism"]
    assert realism["min_final_displacement"] < 1e-3
    assert realism["distributions"]["spacing"]["distance"] is None


@pytest.mark.parametrize("names", [("shipped", "random"), ("random", "shipped")])
def test_two_policies_share_the_scenes_and_are_scored_apart(run, names):
    result = run("--towns 2 --policy {} --other-policy {} --other-share 0.25 --json".format(*names))
    first, second = result["by_policy"]
    assert (first["policy"], second["policy"]) == names
    assert first["episodes"] + second["episodes"] == result["episodes"]
    assert abs(second["episodes"] - result["episodes"] / 4) < 1
    goals = {each["policy"]: each["goal_rate"] for each in (first, second)}
    assert goals["shipped"] > 0.8 > 0.5 > goals["random"]


def test_a_policy_with_no_share_is_listed_without_figures(run):
    command = "--towns 1 --episode-length 1 --other-policy random --other-share 0"
    assert run(f"{command} --json")["by_policy"][1] == {"policy": "random", "episodes": 0}
    assert "episodes 22 0 success_rate 0.0% -" in " ".join(run(command).split())


@pytest.mark.parametrize(
    ("trained", "cause"),
    [
        ({"encoding": "plain"}, "--other-policy runs/b: the policy does not fit this env"),
        ({"accelerations": [-3, -2, -1, 0, 1, 2, 3]}, "shipped and runs/b do not fit the same env"),
    ],
)
def test_policies_that_do_not_fit_one_env_are_refused(run, trained, cause):
    wb.train("drive", "runs/b", towns=1, num_envs=32, batch_size=64, steps=1, quiet=True, **trained)
    complaint = run("--towns 1 --policy shipped --other-policy runs/b", status=2)
    assert cause in complaint
    assert next(iter(trained)) in complaint


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (
            "--scene waymo/",
            "--scene (the scene to record, by its name or scenario id) needs --video",
        ),
        (
            "--scene crsh --video a.mp4 --rollouts a.csv",
            "unknown scene 'crsh'; did you mean 'crash'",
        ),
        ("--scene crash --world 0 --video a.mp4", "--scene and --world"),
        ("--scene crash --agent 7 --video a.mp4", "only among humans"),
        ("--agent 7 --among-humans", "needs --scene"),
        ("--observer 7", "needs --video or --html"),
        ("--observer 8 --html a.html", "--observer 8: the recorded world's agents are 7, 9"),
        ("--repeat 1 --video a.mp4", "repeat=1: with repeats=1"),
        ("--world 1 --video a.mp4", "world=1: the evaluation has worlds 0 to 0"),
        ("--worst -1", "worst=-1"),
        ("--rollouts a.txt", "must end in one of .parquet, .csv"),
        ("--other-share 0.3", "needs --other-policy"),
        ("--other-policy random --other-share 2", "other_share=2"),
        ("--other-policy log", "log drives every row"),
        ("--other-policy shiped", "did you mean 'shipped'"),
        ("--other-policy random --among-humans", "--among-humans leaves one agent"),
    ],
)
def test_bad_flags_get_one_line_and_leave_no_file(run, tmp_path, flags, cause):
    scene = write_crash(tmp_path / "crash.json")
    complaint = run(f"--scenes crash.json --episode-length 2 {flags}", status=2)
    assert cause in complaint
    assert complaint.count("\n") == 1
    assert list(tmp_path.iterdir()) == [scene]


def test_other_tasks_have_none_of_drivings_flags(capsys):
    for task in "drive", "pack":
        with pytest.raises(SystemExit):
            main(["eval", task, "--help"])
        assert ("--among-humans" in capsys.readouterr().out) == (task == "drive")


def test_the_code_of_the_docs_films_the_worst_scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/reference/evaluation.md").read_text(encoding="utf-8")
    exec(page.partition("```python")[2].partition("```")[0], {})
    assert imageio_ffmpeg.count_frames_and_secs("worst.mp4")[0] > 10
    assert (tmp_path / "rollouts.csv").read_text().startswith('"scenario_id"')


def test_a_users_own_function_is_scored(run, tmp_path):
    write_scene(tmp_path / "a.json", make_document([make_object((0.0, 0.0))]))
    (tmp_path / "mine.py").write_text(
        "def coast(obs, info): return [[3, 6]] * len(obs)\n"
        "def circle(obs, info, env): return [[3, 12]] * env.num_envs\n"
    )
    flags = "--scenes a.json --json --policy mine.py:"
    assert [run(flags + name)["goal_rate"] for name in ("coast", "circle")] == [1, 0]
    assert "did you mean 'coast'" in run(flags + "cost", status=2)


def test_policies_beside_each_other_give_each_warning_once(run, tmp_path, caplog):
    write_crash(tmp_path / "crash.json")
    for _ in range(2):
        caplog.clear()
        run("--scenes crash.json --max-objects 1 --episode-length 2 --beside log random")
        assert caplog.messages == ["max_objects dropped 1 objects"]
