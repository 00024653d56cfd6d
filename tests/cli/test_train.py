import json
import signal
import subprocess
import sys
import time

import pytest

import worldbatch as wb
from tests.learn.toys import read_log
from worldbatch.cli import main

SMALL = "drive --towns 1 --num-envs 32 --batch-size 256 --hidden 16 --threads 1"


def test_train_prints_one_json_object_and_eval_scores_the_run(tmp_path, capsys):
    stages = "--stages examples/own_stages.py"
    assert (
        main(f"train {SMALL} --out {tmp_path} --steps 500 --radius 30 {stages} --json".split()) == 0
    )
    printed = capsys.readouterr()
    summary = json.loads(printed.out)
    assert summary["steps"] == read_log(tmp_path)[-1]["steps"] >= 500
    assert all(
        f"{part} " in printed.err for part in ("samples/s:", "simulator", "policy", "update")
    )

    assert main(f"eval drive --policy {summary['checkpoint']} {stages} --json".split()) == 0
    used = json.loads(capsys.readouterr().out)["settings"]
    assert (used["radius"], used["added_cars"], used["on_infraction"]) == (30, 0, "ignore")
    assert main(f"eval drive --policy {tmp_path}".split()) == 2
    assert "--stages FILE.py" in capsys.readouterr().err


def test_plan_includes_a_runs_memory(capsys):
    assert (
        main(["plan", "drive", "--towns", "1", "--train", "--batch-size", "65536", "--json"]) == 0
    )
    planned = wb.plan("drive", train=True, towns=1, batch_size=65536)
    assert json.loads(capsys.readouterr().out)["total_bytes"] == planned.total_bytes
    assert "rollout.obs" in str(planned)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train drive", "--out is missing"),
        ("train drive --out=", "--out is missing"),
        ("train drive --out {} --init-from=", "init_from=''"),
        ("train drive --out {} --minutes 0", "minutes=0"),
        ("train drive --out {} --minutes 1 --steps 5", "give one of them"),
        ("train drive --out {} --config nowhere.toml", "nowhere.toml: No such file"),
        ("train drive --out {} --init-from nowhere/", "nowhere/: no such checkpoint"),
        ("train drive --out {} --resume", "no run to resume"),
        ("train drive --out {} --resume yes", "resume"),
        (f"train {SMALL} --out README.md", "cannot write to README.md"),
        ("eval drive --policy README.md", "README.md is not a worldbatch checkpoint"),
        ("eval drive --policy shiped", "did you mean 'shipped'"),
    ],
)
def test_bad_input_to_training_exits_2_with_one_line(command, cause, tmp_path, capsys):
    assert main(command.format(tmp_path).split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "kill"])
def test_a_process_that_is_stopped_at_any_moment_can_be_resumed(name, tmp_path):
    if sys.platform == "win32" and name != "kill":
        pytest.skip("Windows sends no signal that a process can catch")
    flags = f"train {SMALL} --out {tmp_path} --minutes 10 --checkpoint-seconds 0"
    command = [sys.executable, "-m", "worldbatch", *flags.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (tmp_path / "checkpoints/00000003").exists():
            time.sleep(0.01)
        process.kill() if name == "kill" else process.send_signal(signal.Signals[name])
        assert "Traceback" not in process.communicate(timeout=120)[1]
    assert name == "kill" or process.returncode == 128 + signal.Signals[name]
    steps = wb.load_policy(tmp_path).manifest.progress.steps
    assert main(f"train drive --out {tmp_path} --resume auto --steps {steps + 500}".split()) == 0
    iterations = [line["iteration"] for line in read_log(tmp_path)]
    assert iterations == list(range(1, len(iterations) + 1))
