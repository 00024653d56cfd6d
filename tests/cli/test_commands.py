import json

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

import worldbatch as wb
from tests.drive.scene_files import make_document, write_scene
from worldbatch.cli import main
from worldbatch.cli.evaluation import protocol_of
from worldbatch.core import registry


@pytest.fixture
def result(capsys):
    def run(command):
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_eval_reports_rates_and_the_settings_used(result):
    logged = result("eval drive --towns 2 --policy log")
    random = result("eval drive --towns 2 --policy random --episode-length=50")
    assert (logged["goal_rate"], logged["collision_rate"], logged["off_road_rate"]) == (1, 0, 0)
    assert random["off_road_rate"] > 0.2
    assert random["episodes"] == logged["episodes"] == wb.make("drive", towns=2).num_envs
    assert random["settings"]["episode_length"] == 50
    assert random["settings"]["on_infraction"] == "ignore"


def test_a_policy_is_scored_on_a_few_towns_that_it_did_not_train_on(result):
    trained = wb.load_policy("drive").manifest.env.options
    used = result("eval drive --policy shipped --episode-length 1")["settings"]
    assert used["seed"] != trained["seed"]
    assert used["towns"] == 8 < trained["towns"]
    assert (
        protocol_of(registry.task("drive")).held_out(trained | {"seed": used["seed"]})["seed"]
        != used["seed"]
    )
    assert protocol_of(registry.task("drive")).held_out(trained | {"scenes": "waymo/"}) == {}


def test_eval_takes_several_scene_paths_and_prints_their_names_as_text(tmp_path, capsys):
    paths = [
        str(write_scene(tmp_path / name, make_document())) for name in ("[red]a.json", "b.json")
    ]
    assert main(["eval", "drive", "--policy", "log", "--scenes", *paths]) == 0
    printed = capsys.readouterr().out
    assert "[red]a.json" in printed
    assert "100.0%" in printed


def test_eval_films_every_moment_of_a_world(result, tmp_path):
    result(
        f"eval drive --towns 2 --policy log --episode-length 5 --world 1 --video {tmp_path}/a.mp4"
    )
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "a.mp4")[0] == 6


def test_a_file_of_stages_is_used_and_flags_set_its_weights(result):
    command = "eval drive --towns 1 --policy log --stages examples/own_stages.py --rewards speeding"
    settings = result(f"{command} 0")["settings"]
    assert settings["observations"] == {"motion": ["motion", 2]}
    assert settings["rewards"] == {"speeding": ["speeding", 0], "collision": -5}


def test_plan_prints_what_the_function_returns(result, capsys):
    planned = wb.plan("drive", towns=1, num_envs=10**9, copy=False)
    command = "plan drive --towns 1 --num-envs 1000000000 --no-copy"
    assert result(command)["total_bytes"] == planned.total_bytes
    main(command.split())
    assert str(planned) in capsys.readouterr().out


def test_bench_counts_active_rows_beside_the_fill_limit(result):
    speed = result("bench drive --towns 1 --seconds 0.05 --threads 2 --num-envs 99")
    assert (speed["threads"], speed["num_envs"]) == (2, 99)
    assert 0 < speed["active_share"] <= 1
    assert speed["share_of_fill"] == speed["steps_per_second"] / speed["fill_rows_per_second"]


@pytest.mark.slow
def test_the_demo_films_each_family_and_ends_with_a_picture_and_a_table(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path / "new")]) == 0
    rows = np.array_split(np.asarray(Image.open(tmp_path / "new/worlds.png")), 2)
    panels = [panel for row in rows for panel in np.array_split(row, 2, axis=1)]
    assert all(len(Image.fromarray(panel).getcolors(2**24)) > 100 for panel in panels)
    for task, frames in ("drive", 50), ("selfplay", 100), ("pack", 10):
        assert imageio_ffmpeg.count_frames_and_secs(tmp_path / f"new/{task}.mp4")[0] > frames
    walk = imageio_ffmpeg.count_frames_and_secs(tmp_path / "new/legged.mp4")
    assert walk == (126, pytest.approx(5, abs=0.1))  # every second step, in real time
    printed = capsys.readouterr()
    rows = [line.split() for line in printed.out.splitlines()[-4:]]
    assert [row[0] for row in rows] == ["drive", "selfplay", "pack", "legged"]
    assert all(int(row[1].replace(",", "")) > 0 for row in rows)
    assert float(rows[0][4].rstrip("%")) > 90
    assert "recording" in printed.err


def test_the_demo_draws_the_users_scenes(tmp_path):
    scene = write_scene(tmp_path / "a.json")
    assert main(["demo", "--picture-only", "--scenes", str(scene), "--out", str(tmp_path)]) == 0
    assert len(Image.open(tmp_path / "drive.png").getcolors(2**24)) > 10


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("evl", "did you mean 'eval'"),
        ("eval", "name a task"),
        ("eval driv", "did you mean 'drive'"),
        ("eval drive --scens x", "--scens"),
        ("eval drive --num-envs x", "--num-envs"),
        ("eval drive --num-envs 0", "num_envs=0"),
        ("eval drive --lane-dropout nan", "lane_dropout=nan"),
        ("eval drive --encoding x", "--encoding"),
        ("eval drive --scenes missing/", "missing"),
        ("eval drive --scenes README.md", "README.md"),
        ("eval drive --policy nonsense", "nonsense"),
        ("eval drive --policy ~nobody/x", "~nobody"),
        pytest.param(f"eval drive --policy {'x' * 5000}", "xxx", id="a long path"),
        ("eval drive --video clip.txt", "clip.txt"),
        ("eval drive --stages missing.py", "missing.py"),
        ("eval drive --stages LICENSE", "SyntaxError"),
        ("eval drive --towns 1 --rewards gaol 1", "did you mean 'goal'"),
        ("bench drive --towns 1 --num-envs 99999999999", "are free"),
        ("demo --out README.md", "README.md"),
    ],
)
def test_bad_input_exits_2_with_one_line(command, cause, capsys):
    assert main(command.split()) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.count("\n") == 1
    assert cause in printed.err
