"""The driving environment."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldbatch.core.blueprint import Blueprint
from worldbatch.core.env import BatchEnv, Info
from worldbatch.core.metrics import Metric
from worldbatch.core.snapshot import Snapshot
from worldbatch.drive import blueprint, drawing, edits, readout
from worldbatch.drive.drawing import observation
from worldbatch.drive.options import DriveOptions, prepare_options
from worldbatch.drive.prepare import prepare
from worldbatch.drive.readout import Agents, StopLines
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene_source import SceneSource, StreamedScenes, each_scene, shard_of
from worldbatch.drive.scoring import DriveScorer
from worldbatch.drive.stages.starts import TRIP_STEPS
from worldbatch.drive.store import StoredScenes
from worldbatch.drive.tables import Model, State
from worldbatch.jit.tables import Bools, Floats
from worldbatch.runtime.runner import Runner
from worldbatch.util.errors import InputError
from worldbatch.view import Frames, Picture

_EVALUATION_ROWS = 2048


class DriveEnv(BatchEnv):
    """Cars that drive to their goals through logged scenes. A row is one controlled car."""

    options_type: ClassVar[type[DriveOptions]] = DriveOptions
    options: DriveOptions
    given_options: DriveOptions
    metrics = (
        Metric("goal_rate", "reached_goal", "any"),
        Metric("collision_rate", "collided", "any"),
        Metric("at_fault_collision_rate", "at_fault", "any"),
        Metric("off_road_rate", "off_road", "any"),
        Metric("wrong_way_rate", "wrong_way", "any"),
        Metric("red_light_rate", "ran_red_light", "any"),
        Metric("stop_sign_rate", "ran_stop_sign", "any"),
    )
    scorer = DriveScorer

    @classmethod
    def describe(cls, options: DriveOptions) -> Blueprint:
        return blueprint.describe(options)

    @classmethod
    def evaluation_batches(cls, options: DriveOptions) -> Iterator[DriveOptions]:
        """Give every agent of every scene a row once. `num_envs` bounds a batch of scenes."""
        wanted = prepare_options(options)
        most = options.num_envs or _EVALUATION_ROWS
        whole = replace(options, num_envs=None, max_scenes=None, shard=None)
        batch: list[Scene] = []
        rows = 0
        for scene in each_scene(options):
            size = prepare(scene, wanted).rows(options.added_cars)
            if rows and size and rows + size > most:
                yield replace(whole, scenes=batch)
                batch = []
                rows = 0
            batch.append(scene)
            rows += size
        yield replace(whole, scenes=batch)

    @property
    def scenes(self) -> Sequence[Scene]:
        """Every scene, those with nobody to control too. A streamed one is read when indexed."""
        return self._source.scenes

    @property
    def counts(self) -> dict[str, int]:
        with self._lock:
            counts = super().counts
            model = self._model
            shown = self.read("scene")[0] if self._started else model.home_scene
            surplus = model.agent_count[shown] - np.diff(model.first_row)
            return counts | {"agents_without_row": int(surplus.clip(min=0).sum())}

    def agents(self) -> Agents:
        """Return every object of every world, in the dataset's frame."""
        with self._lock:
            self._run_aside("inspect", readout.NEEDED)
            return readout.read_agents(self._model, self._state, self._source.numbers)

    def stop_lines(self) -> StopLines:
        """Return what every light and stop sign of every world shows, in the dataset's frame."""
        with self._lock:
            self._run_aside("inspect", readout.NEEDED)
            return readout.read_stop_lines(self._model, self._state)

    def times_to_collision(self) -> Floats:
        """Return for each row the seconds, up to 5, until it hits what is ahead if none reacts."""
        with self._lock:
            self._run_aside("time_to_collision", ["time_to_collision"])
            return np.array(self._state.time_to_collision)

    def expert_actions(self) -> tuple[NDArray[Any], Bools]:
        """Return the actions that follow the logs from where the cars are, and which are valid.

        An action is valid if its row is active and its log has the next entry. The others can be
        stepped too: they carry a car through a gap in its log, and on past the end.
        """
        with self._lock:
            self._run_aside("expert", ("expert_action", "expert_valid"))
            actions = self._state.expert_action.astype(self.single_action_space.dtype)
            return actions.reshape(self.action_space.shape or ()), self._state.expert_valid.copy()

    def set_poses(
        self,
        rows: ArrayLike,
        x: ArrayLike,
        y: ArrayLike,
        heading: ArrayLike | None = None,
        speed: ArrayLike | None = None,
        ground: ArrayLike | None = None,
    ) -> tuple[Floats, Info]:
        """Put the cars of active rows elsewhere, and return the observation that results.

        Values are in the dataset's frame, and None leaves one as it is. `ground` is the height of
        the road, which picks a level where one road passes over another.
        """
        given = {"x": x, "y": y, "heading": heading, "speed": speed, "ground": ground}
        with self._lock:
            picked = self._rows_to_edit(rows)
            return self._edit(picked, edits.pose_changes(self._model, self._state, picked, given))

    def set_goals(self, rows: ArrayLike, x: ArrayLike, y: ArrayLike) -> tuple[Floats, Info]:
        """Give the cars of active rows goals that are due in 9 s, and return the observation."""
        with self._lock:
            picked = self._rows_to_edit(rows)
            changes = edits.goal_changes(self._model, self._state, picked, {"x": x, "y": y})
            due = self.read("clock")[0][self._model.world[picked]] + TRIP_STEPS
            return self._edit(picked, changes | {"due": due})

    def data_keys(self, most: int | None = None) -> set[int]:
        count = len(self.scenes)
        picked = np.linspace(0, count, min(count, most or count), endpoint=False, dtype=int)
        return {self.scenes[number].key() for number in picked.tolist()}

    def data_digests(self) -> dict[str, set[int]]:
        if self.options.scenes is None:
            return {}
        if isinstance(scenes := self.scenes, StoredScenes):
            rows = scenes.store.rows[scenes.numbers]
            return {"scenes": set((rows["tables_checksum"] ^ rows["extras_checksum"]).tolist())}
        return {"scenes": {scene.digest() for scene in scenes}}

    def restore(self, saved: Snapshot) -> tuple[Floats, Info]:
        with self._lock:
            if not isinstance(streamed := self._source, StreamedScenes):
                return super().restore(saved)
            try:
                restored = super().restore(saved)
                self._load_due(streamed.after_restore)
            except KeyboardInterrupt:
                self._started = False  # the worlds may lack their scenes
                raise
            return restored

    def close_extras(self, **kwargs: Any) -> None:
        with self._lock:
            if self._blueprint and isinstance(self._source, StreamedScenes):
                self._source.close()
            super().close_extras(**kwargs)

    def render(self, *, observations: bool = False) -> Frames:  # type: ignore[override]
        """Return one frame a row, which shows its world from above and is drawn when read.

        With `observations`, a frame also shows what its row's car observes.
        """
        with self._lock:
            agents = self.agents()
            lines = self.stop_lines()
            worlds = self.row_worlds
            shown, clocks = self.read("scene", "clock")
            scenes = self.scenes
            numbers = self._source.numbers[shown]
            ran = np.logical_or(*self.read("ran_red_light", "ran_stop_sign"))
            ran &= ~self.read("episode_start")[0]  # after a restart the events are of another trip
            seen = self.read("obs", "mirror_sign") if observations else None
        layout = self.layout
        options = self.options
        seconds = self._values["time_step"]

        def picture(row: int) -> Picture:
            world = worlds[row]
            scene = scenes[numbers[world]]
            caption = f"{scene.name}   {clocks[world] * seconds:.1f} s"
            here = agents[agents.world == world]
            drawn = drawing.picture(scene, here, caption, lines[lines.world == world], ran)
            car = here[(here.row == row) & here.present]
            if seen is None or not len(car):
                return drawn
            obs, mirror_sign = seen
            shapes = observation.shapes(car, obs[row], layout, options, mirror_sign[world] < 0)
            caption += f"   agent {car.id[0]}"
            legend = [*drawn.legend, *observation.legend(layout)]
            return replace(drawn, shapes=[*drawn.shapes, *shapes], caption=caption, legend=legend)

        return Frames(self.num_envs, picture)

    @property
    def _source(self) -> SceneSource:
        self._require(started=False)
        source: SceneSource = self._blueprint.source
        return source

    @property
    def _needs_host(self) -> bool:
        return isinstance(self._source, StreamedScenes)

    def _run(self, program: str) -> None:
        if program == "refresh" or not isinstance(
            streamed := self._blueprint.source, StreamedScenes
        ):
            super()._run(program)
            return
        self._load_due(streamed.before_reset if program == "reset" else streamed.before_step)
        super()._run(program)
        streamed.prefetch(self._model, self._state, self._instance.runner)

    def _load_due(self, load: Callable[[Model, State, Runner], None]) -> None:
        """Load the scenes that are due. After a damaged one, the worlds need a reset."""
        try:
            load(self._model, self._state, self._instance.runner)
        except InputError:
            self._started = False
            raise

    def _run_aside(self, program: str, results: Sequence[str]) -> None:
        self._require(started=True)
        self._instance.run(program)
        self._instance.sync(results)

    def _rows_to_edit(self, rows: ArrayLike) -> NDArray[np.int64]:
        self._require(started=True)
        self._instance.sync(edits.NEEDED)
        return edits.checked_rows(self._state, rows)

    def _edit(self, rows: NDArray[np.int64], changes: edits.Changes) -> tuple[Floats, Info]:
        self._instance.write(rows, **changes)
        self._run("refresh")
        return self._shown()

    def _portable_options(self) -> DriveOptions:
        if (given := self.given_options).scenes is None:
            return given
        if isinstance(scenes := self.scenes, StoredScenes):
            return replace(given, scenes=scenes.store.folder, shard=shard_of(given))
        return replace(given, scenes=list(scenes), max_scenes=None, shard=(0, 1))
