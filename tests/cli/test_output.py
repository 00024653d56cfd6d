"""Commands under a dead pipe and a full disk, and with names that a terminal would obey."""

import csv
import dataclasses
import functools
import signal
import subprocess
import sys

import pytest

import worldbatch as wb
from tests.learn.toys import read_log
from worldbatch.cli import main

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses its limits and devices")
COMMAND = [sys.executable, "-m", "worldbatch"]

STOPPED_RUN = """
import os, signal, sys, worldbatch as wb
def callback(line):
    if line["iteration"] == 2:
        os.kill(os.getpid(), int(sys.argv[2]))
        print(line, flush=True)
wb.train("pack", sys.argv[1], num_envs=16, batch_size=64, minibatch_size=32, callback=callback)
"""


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
def test_a_run_whose_output_nobody_reads_goes_on_and_saves_when_it_is_stopped(name, tmp_path):
    number = signal.Signals[name]
    command = [sys.executable, "-c", STOPPED_RUN, tmp_path, str(number.value)]
    heed = functools.partial(signal.signal, number, signal.SIG_DFL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, preexec_fn=heed, **pipes) as run:
        run.stdout.close()
    assert wb.load_policy(tmp_path).manifest.progress.iteration == len(read_log(tmp_path)) == 2


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "pack examples/office.csv --bin 1200x800x1500 --effort 0 --csv {0}/plan.csv",
        "pack examples/office.csv --bin 1200x800x1500 --effort 0 --picture {0}/plan.png",
        "imitation drive --towns 1 --out {0}",
        "eval drive --towns 1 --rollouts {0}/poses.csv",
        "eval drive --towns 1 --rollouts {0}/poses.parquet",
        "eval pack --num-envs 1 --html {0}/replay.html",
        "export drive --out {0}",
    ],
)
def test_a_full_disk_gives_one_line_and_leaves_no_torn_file(arguments, tmp_path):
    import resource

    cap = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1000, 1000))
    command = [*COMMAND, *arguments.format(tmp_path).split()]
    done = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, check=False)
    *notes, last = done.stderr.splitlines()
    assert (done.returncode, [note for note in notes if "kernels" not in note]) == (2, [])
    assert last.startswith(f"worldbatch: cannot write to {tmp_path}")
    assert list(tmp_path.iterdir()) == []


@on_linux
def test_so_does_standard_output_on_a_full_disk():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(
            [*COMMAND, "--help"], stdout=full, stderr=subprocess.PIPE, check=False
        )
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)


def test_a_scenes_names_stay_text_in_a_table_and_in_a_csv_file(tmp_path, capsys):
    names = {"name": "a\x1b[31m[red]b", "scenario_id": "=1+1"}
    wb.drive.convert(dataclasses.replace(wb.drive.generate_towns(1)[0], **names), tmp_path / "s")
    flags = ["--scenes", str(tmp_path / "s"), "--by-scene", "--rollouts", str(tmp_path / "r.csv")]
    assert main(["eval", "drive", *flags]) == 0
    printed = capsys.readouterr().out
    assert "\x1b" not in printed
    assert r"a\x1b[31m[red]b" in printed
    with (tmp_path / "r.csv").open() as file:
        assert {row["scenario_id"] for row in csv.DictReader(file)} == {"'=1+1"}
