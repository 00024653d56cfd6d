import os
import sys

import imageio_ffmpeg
import numpy as np
import psutil
import pytest
from PIL import Image

from worldbatch import view
from worldbatch.util.errors import Error, InputError

COLOURS = [(250, 60, 60), (60, 160, 250), (60, 70, 80)]


def plain(colour=COLOURS[0], height=33):
    return np.full((height, 47, 3), colour, np.uint8)


@pytest.mark.parametrize("name", ["a.mp4", "-b; 100%d.webm", "c.GIF"])
def test_a_video_holds_its_frames_and_is_written_in_silence(tmp_path, capfd, name):
    with view.Video(tmp_path / name, fps=10) as video:
        for colour in COLOURS:
            video.add(plain(colour)[::-1])
    assert capfd.readouterr() == ("", "")
    assert [path.name for path in tmp_path.iterdir()] == [name]
    header, *frames = imageio_ffmpeg.read_frames(str(tmp_path / name))
    assert header["fps"] == 10
    np.testing.assert_allclose([list(frame[:3]) for frame in frames], COLOURS, atol=6)


@pytest.mark.parametrize("name", ["a.avi", "a", "missing/a.mp4", "folder.mp4", "file/a.mp4"])
def test_a_path_that_cannot_be_written_is_refused_at_once(tmp_path, name):
    (tmp_path / "folder.mp4").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=name.replace("/", ".")):
        view.Video(tmp_path / name, fps=10)


@pytest.mark.parametrize("fps", [0, -1, float("nan"), float("inf"), "10", None])
def test_a_bad_rate_is_refused(tmp_path, fps):
    with pytest.raises(InputError, match="fps"):
        view.Video(tmp_path / "a.mp4", fps)


def record(path, frames):
    with view.Video(path, fps=10) as video:
        for frame in frames:
            video.add(frame)
    return video


@pytest.mark.parametrize(
    "frames", [[], [plain(), plain(height=20)], [plain(), plain() / 255], [[plain()]]]
)
def test_an_error_leaves_the_old_file_and_nothing_else(tmp_path, frames):
    path, children = tmp_path / "a.mp4", psutil.Process().children()
    path.write_text("old")
    with pytest.raises(InputError, match="frame"):
        record(path, frames)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"
    assert set(psutil.Process().children()) <= set(children)


def test_a_failure_of_ffmpeg_is_reported_in_its_words(tmp_path):
    too_wide = np.zeros((2, 70_000, 3), np.uint8)
    with pytest.raises(Error, match=r"ffmpeg failed: .*libx264"):
        record(tmp_path / "a.mp4", [too_wide] * 20)
    assert not list(tmp_path.iterdir())


def test_a_closed_video_takes_no_more_frames(tmp_path):
    video = record(tmp_path / "a.mp4", [plain()])
    video.close()
    with pytest.raises(Error, match="closed"):
        video.add(plain())


@pytest.mark.parametrize("name", ["a.png", "b.JPG", "c.webp"])
def test_a_saved_picture_reads_back(tmp_path, name):
    view.save_picture(plain(), tmp_path / name)
    with Image.open(tmp_path / name) as image:
        np.testing.assert_allclose(np.array(image), plain(), atol=3)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_picture_with_a_foreign_suffix_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.png"):
        view.save_picture(plain(), tmp_path / "a.mp4")


@pytest.mark.skipif(
    sys.platform == "win32", reason="links need a privilege, and there is no mkfifo"
)
def test_a_link_is_written_through_and_a_pipe_is_not_replaced(tmp_path):
    (tmp_path / "link.png").symlink_to("target")
    view.save_picture(plain(), tmp_path / "link.png")
    assert (tmp_path / "target").read_bytes().startswith(b"\x89PNG")
    os.mkfifo(tmp_path / "pipe.png")
    with pytest.raises(InputError, match="device or pipe"):
        view.save_picture(plain(), tmp_path / "pipe.png")


def test_a_video_that_cannot_take_its_name_says_so(tmp_path):
    video = view.Video(tmp_path / "a.mp4", fps=10)
    video.add(plain())
    (tmp_path / "a.mp4").mkdir()
    with pytest.raises(InputError, match=r"a\.mp4"):
        video.close()
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]
