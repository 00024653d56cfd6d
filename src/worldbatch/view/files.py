"""Picture, video and HTML replay files. Each appears whole or not at all."""

import contextlib
import io
import math
import os
import subprocess
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

import numpy as np

from worldbatch.util.errors import Error, InputError, require
from worldbatch.util.files import AtomicFile
from worldbatch.view.frames import Frame
from worldbatch.view.pages import PAGE_SUFFIXES
from worldbatch.view.shapes import Picture

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")

# Players want 4:2:0 colour, which needs even sides, and guess the colour space unless told.
_PLAYABLE = (
    "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2,scale=out_color_matrix=bt709 -pix_fmt yuv420p"
    " -colorspace bt709 -color_primaries bt709 -color_trc iec61966-2-1"
)
_ENCODERS = {
    # One thread of the quickest preset keeps up with the drawing, and more would slow it.
    ".mp4": f"{_PLAYABLE} -c:v libx264 -preset ultrafast -threads 1 -crf 20"
    " -movflags +faststart -f mp4",
    ".webm": f"{_PLAYABLE} -c:v libvpx-vp9 -deadline realtime -cpu-used 8 -crf 28 -b:v 0 -f webm",
    # A palette is chosen from all frames, so they wait on disk, without loss, until the end.
    ".gif": "-c:v libx264rgb -preset ultrafast -qp 0 -f nut",
}


def checked_fps(fps: float) -> float:
    if not isinstance(fps, int | float | np.number) or not 0 < fps < math.inf:
        raise InputError(f"fps is {fps!r}; it must be a positive number")
    return fps


def save_picture(frame: Frame, path: str | os.PathLike[str]) -> None:
    """Write a frame as .png, .jpg or .webp."""
    image = require("PIL.Image", "view").fromarray(_checked(frame))
    file = AtomicFile(path, PICTURE_SUFFIXES)
    encoded = io.BytesIO()
    encoded.name = file.path.name  # which tells Pillow the format
    image.save(encoded, quality=92)
    file.finish(encoded.getvalue())


class Video:
    """An .mp4, .webm or .gif file, written frame by frame.

        with Video("drive.mp4", fps=10) as video:
            video.add(env.render()[0])

    Raises:
        InputError: the file cannot be written. This is known at once, before any frame is made.
    """

    def __init__(self, path: str | os.PathLike[str], fps: float) -> None:
        self.fps = checked_fps(fps)
        require("PIL", "view")  # the frames will need it, and now is the time to say so
        self.path = Path(path)
        self._program: str = require("imageio_ffmpeg", "view").get_ffmpeg_exe()
        self._file = AtomicFile(path, _ENCODERS)
        self._folder = self._file.path.parent
        self._encoder: subprocess.Popen[bytes] | None = None
        # A pipe holds a fraction of a frame, so a thread feeds it while the next one is drawn.
        self._feeder = ThreadPoolExecutor(max_workers=1)
        self._feeding: Future[int] | None = None
        self._shape: tuple[int, ...] = ()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._clean_up()

    def add(self, frame: Frame) -> None:
        """Append a frame, which must have the size of the first."""
        if self._closed:
            raise Error(f"{self.path}: the video is closed")
        frame = _checked(frame)
        if self._encoder is None:
            self._shape = frame.shape
            height, width, _ = frame.shape
            source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self.fps} -i -"
            self._encoder = self._start(f"{source} {_ENCODERS[self.path.suffix.lower()]} video")
        if frame.shape != self._shape:
            raise InputError(f"frame has shape {frame.shape}, but the first had {self._shape}")
        assert self._encoder.stdin is not None
        self._finish_feeding(self._encoder)
        self._feeding = self._feeder.submit(self._encoder.stdin.write, frame.tobytes())

    def close(self) -> None:
        """Finish the file and move it into place."""
        if self._closed:
            return
        try:
            if self._encoder is None:
                raise InputError(f"{self.path}: no frame was added")
            self._finish_feeding(self._encoder)
            self._wait(self._encoder)
            name = self._gif() if self.path.suffix.lower() == ".gif" else "video"
            (self._folder / name).replace(self._file.path)
            self._file.finish()
        finally:
            self._clean_up()

    def _finish_feeding(self, encoder: subprocess.Popen[bytes]) -> None:
        if self._feeding is not None and self._feeding.exception():
            encoder.wait()  # the pipe broke, and the log will say why
            raise self._failure()

    def _gif(self) -> str:
        self._wait(self._start("-i video -vf palettegen -update 1 palette.png"))
        # Dither would make flat colours crawl, and the file several times larger.
        self._wait(self._start("-i video -i palette.png -lavfi paletteuse=dither=none video.gif"))
        return "video.gif"

    def _start(self, arguments: str) -> subprocess.Popen[bytes]:
        """Run ffmpeg inside the scratch folder, so that it never parses a user's file name."""
        command = [self._program, "-loglevel", "error", *arguments.split()]
        with (self._folder / "log").open("wb") as log:
            self._encoder = subprocess.Popen(
                command, cwd=self._folder, stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        return self._encoder

    def _wait(self, process: subprocess.Popen[bytes]) -> None:
        process.communicate()
        if process.returncode:
            raise self._failure()

    def _failure(self) -> Error:
        log = " ".join((self._folder / "log").read_text("utf-8", "replace").split())
        return Error(f"{self.path}: ffmpeg failed: {log or 'it was stopped'}")

    def _clean_up(self) -> None:
        self._closed = True
        if self._encoder is not None:
            # Leaving the process closes its pipe, which may be broken by now, and waits for it.
            with contextlib.suppress(OSError), self._encoder:
                self._encoder.kill()
                self._feeder.shutdown()
        self._file.discard()


def _checked(frame: Frame) -> Frame:
    expected = "expected one uint8 array [height, width, 3], such as env.render()[0]"
    if not isinstance(frame, np.ndarray):
        raise InputError(f"frame is a {type(frame).__name__}; {expected}")
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
        raise InputError(f"frame is {frame.dtype} {list(frame.shape)}; {expected}")
    return frame


def require_browser() -> None:
    for module in "viser", "mapbox_earcut":
        require(module, "view")


def save_replay(pictures: Iterable[Picture], path: str | os.PathLike[str], fps: float) -> None:
    """Write pictures as an .html file."""
    with Replay(path, fps) as replay:
        for picture in pictures:
            replay.add(picture)


class Replay:
    """An .html file, filled picture by picture and written when the `with` block ends.

    A shape is stored once for as long as the same object keeps its place in the pictures.

    Args:
        title: The page's. By default it is the file's name.

    Raises:
        InputError: the file cannot be written. This is known at once, before any picture is made.
    """

    def __init__(self, path: str | os.PathLike[str], fps: float, title: str = "") -> None:
        self.fps = checked_fps(fps)
        require_browser()
        self._file = AtomicFile(path, PAGE_SUFFIXES)
        self.title = title or self._file.target.stem
        self._pictures: list[Picture] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        from worldbatch.view.browser import page

        try:
            if error_type is None:
                if not self._pictures:
                    raise InputError(f"{self._file.path.name}: no picture was added")
                self._file.finish(page(self._pictures, self.fps, self.title).encode())
        finally:
            self._file.discard()

    def add(self, picture: Picture) -> None:
        self._pictures.append(picture)
