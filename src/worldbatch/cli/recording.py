"""Records one world of an evaluation, for `--video` and `--html`."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from worldbatch import view
from worldbatch.drive import DriveEnv
from worldbatch.evaluate import Clip
from worldbatch.util.errors import InputError


@contextlib.contextmanager
def recording(
    video: str | None,
    html: str | None = None,
    world: int = 0,
    observer: int | None = None,
    every: int = 1,
    title: str = "",
) -> Iterator[Clip | None]:
    """Open the files at once, so that a bad path is known before the first step.

    Args:
        observer: The id of the car whose observation is drawn. Without it the replay picks cars
            by itself, and the video draws no observation.
        every: The steps from one frame of the video to the next.
        title: The replay's.
    """
    with contextlib.ExitStack() as stack:
        video_file = None if video is None else stack.enter_context(view.Video(video, fps=1))
        replay = None if html is None else stack.enter_context(view.Replay(html, 1, title))
        trail = view.Trail()
        observer_car = ObserverCar(observer)
        steps = itertools.count()

        def record(env: Any, row: int) -> None:
            if isinstance(env, DriveEnv) and (replay or observer is not None):
                row = observer_car.row(env, row)
            if video_file and next(steps) % every == 0:
                frames = env.render() if observer is None else observed_frames(env)
                video_file.fps = env.metadata["render_fps"] / every
                if isinstance(frames, view.Frames):
                    video_file.add(view.draw(trail.extend(frames.picture(row)), frames.size))
                else:
                    video_file.add(frames[row])
            if replay:
                replay.fps = env.metadata["render_fps"]
                replay.add(trail.extend(observed_frames(env).picture(row)))

        yield Clip(record, world) if video_file or replay else None


def observed_frames(env: Any) -> view.Frames:
    """Return the env's frames, with what each row observes where the task can draw that."""
    frames = env.render(observations=True) if isinstance(env, DriveEnv) else env.render()
    if not isinstance(frames, view.Frames):
        raise InputError(f"{type(env).__name__}.render returns no worldbatch.view.Frames")
    return frames


class ObserverCar:
    """The car with an id or, without one, the one in the middle of the traffic until it leaves."""

    def __init__(self, identity: int | None) -> None:
        self._id = identity
        self._row = -1

    def row(self, env: DriveEnv, neighbour: int) -> int:
        """Return its row, given any row of its world."""
        cars = env.agents()
        cars = cars[(cars.world == env.row_worlds[neighbour]) & (cars.row >= 0)]
        if self._id is not None:
            if self._id not in cars.id.tolist():
                known = ", ".join(map(str, cars.id))
                raise InputError(f"--observer {self._id}: the recorded world's agents are {known}")
            return int(cars.row[cars.id == self._id][0])
        cars = cars[cars.present]
        if len(cars) and self._row not in cars.row:
            gaps = np.hypot(cars.x - np.median(cars.x), cars.y - np.median(cars.y))
            self._row = cars.row[gaps.argmin()]
        return int(self._row) if len(cars) else neighbour
