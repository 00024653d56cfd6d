import contextlib
import os
import stat
import subprocess
import sys

import pytest

from worldbatch.util.errors import InputError
from worldbatch.util.files import AtomicFile, remove_drafts, write_file, write_files, write_folder

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs links, pipes and rlimits")


@contextlib.contextmanager
def full_disk(most_bytes=1000):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_full_disk_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    write_file(tmp_path / "a", b"old")
    with pytest.raises(InputError, match=r"cannot write to .*a: File too large"), full_disk():
        write_file(tmp_path / "a", bytes(2000))
    assert contents(tmp_path) == {"a": b"old"}


def test_files_that_belong_together_are_replaced_together_or_not_at_all(tmp_path):
    write_files(tmp_path, {"a": b"old", "b": b"old"})
    with pytest.raises(InputError, match="b: File too large"), full_disk():
        write_files(tmp_path, {"a": b"new", "b": bytes(2000), "c": b"new"})
    assert contents(tmp_path) == {"a": b"old", "b": b"old"}


def test_a_folder_appears_whole_and_never_replaces_files(tmp_path):
    with pytest.raises(InputError, match="File too large"), full_disk():
        write_folder(tmp_path / "new", {"a": b"a", "b": bytes(2000)})
    assert not list(tmp_path.iterdir())
    write_folder(tmp_path / "new", {"a": b"a"})
    with pytest.raises(InputError, match="not empty"):
        write_folder(tmp_path / "new", {"a": b"b"})
    assert contents(tmp_path / "new") == {"a": b"a"}


def test_a_replaced_file_keeps_its_mode_and_its_symlink(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    write_file(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "private").read_bytes() == b"new"
    assert stat.S_IMODE((tmp_path / "private").stat().st_mode) == 0o600


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    write_file(tmp_path / "new", b"")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_read_only_file_is_refused(tmp_path, monkeypatch):
    (tmp_path / "a").touch(0o444)
    if os.geteuid() == 0:  # who may write anything
        monkeypatch.setattr(os, "access", lambda path, _: path.stat().st_mode & stat.S_IWUSR)
    with pytest.raises(InputError, match="Permission denied"):
        AtomicFile(tmp_path / "a")


@pytest.mark.parametrize("name", ["loop", "missing/a", "x" * 300, "a\0b", "."])
def test_an_impossible_path_is_refused_before_any_work(tmp_path, name):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match=tmp_path.name):
        AtomicFile(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["loop"]


def test_a_pipe_is_sent_only_a_whole_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        draft = AtomicFile(tmp_path / "pipe")
        draft.write(b"half")
        draft.discard()
        write_file(tmp_path / "pipe", b"whole")
        assert reader.read() == b"whole"
    assert (tmp_path / "pipe").is_fifo()


def test_standard_output_that_is_appended_to_a_file_keeps_what_it_held(tmp_path):
    (tmp_path / "log").write_text("old\n")
    program = (
        "from worldbatch.util.files import write_file;"
        "print('before'); write_file('/dev/stdout', b'file\\n'); print('after')"
    )
    with (tmp_path / "log").open("a") as log:
        subprocess.run([sys.executable, "-c", program], stdout=log, check=True)
    assert (tmp_path / "log").read_text().split() == ["old", "before", "file", "after"]


def test_drafts_that_were_left_behind_are_removed(tmp_path):
    write_file(tmp_path / "kept", b"kept")
    left = AtomicFile(tmp_path / "a")
    remove_drafts(tmp_path)
    assert contents(tmp_path) == {"kept": b"kept"}
    left.discard()
