import os
import subprocess
import sys

import pytest

PROGRAM = """
from tests.tasks import make, play
print(play(make("puck", threads=2), 5)[-1][0].tobytes().hex())
"""

pytestmark = pytest.mark.slow


def start(cache):
    variables = os.environ | {"WORLDBATCH_CACHE": str(cache)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", PROGRAM], env=variables, text=True, **pipes)


def finish(process):
    printed, complaints = process.communicate()
    assert process.returncode == 0, complaints
    return printed, complaints


def test_processes_that_start_together_on_an_empty_cache_agree_and_leave_it_whole(tmp_path):
    results = [finish(process)[0] for process in [start(tmp_path / "new") for _ in range(4)]]
    assert finish(start(tmp_path / "new")) == (results[0], "")
    assert len(set(results)) == 1
    assert {path.suffix for path in (tmp_path / "new").iterdir()} == {".kernel"}


def test_entries_that_are_empty_cut_short_or_swapped_are_compiled_again(tmp_path):
    expected = finish(start(tmp_path))[0]
    paths = sorted(tmp_path.iterdir())
    contents = [path.read_bytes() for path in paths]
    for index, path in enumerate(paths):
        path.write_bytes([b"", contents[index][:999], contents[index - 1]][index % 3])
    assert finish(start(tmp_path))[0] == expected
    assert finish(start(tmp_path)) == (expected, "")


def test_kernels_that_were_long_unused_are_dropped_and_nothing_else(tmp_path):
    finish(start(tmp_path))
    used = set(tmp_path.iterdir())
    stale, users = tmp_path / f"step-{'0' * 32}.kernel", tmp_path / "my.kernel"
    for path in stale, users, *used:
        path.touch()
        os.utime(path, (0, 0))
    finish(start(tmp_path))
    min(used).unlink()
    finish(start(tmp_path))
    assert set(tmp_path.iterdir()) == used | {users}


def test_a_cache_that_cannot_be_written_is_named_once_and_stops_nothing(tmp_path):
    (tmp_path / "file").touch()
    printed, complaints = finish(start(tmp_path / "file/cache"))
    assert bytes.fromhex(printed)
    assert complaints.count("set WORLDBATCH_CACHE to a writable folder") == 1
