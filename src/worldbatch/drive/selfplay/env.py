"""The self-play environment."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldbatch.core.blueprint import Blueprint
from worldbatch.drive.env import DriveEnv
from worldbatch.drive.readout import Agents
from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.drive.selfplay import blueprint
from worldbatch.drive.selfplay.maps import load_maps
from worldbatch.drive.selfplay.options import SelfPlayOptions
from worldbatch.drive.selfplay.scoring import SelfPlayScorer
from worldbatch.util.errors import InputError

_EVALUATION_ROWS = 2048


class SelfPlayEnv(DriveEnv):
    """Cars that drive from one destination to the next on bare maps. A row is one car."""

    options_type = SelfPlayOptions
    options: SelfPlayOptions
    given_options: SelfPlayOptions
    scorer = SelfPlayScorer  # type: ignore[assignment]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.metadata["render_fps"] = 1 / self.options.time_step

    @classmethod
    def describe(cls, options: Any) -> Blueprint:
        return blueprint.describe(options)

    @classmethod
    def evaluation_batches(cls, options: Any) -> Iterator[SelfPlayOptions]:
        """Give every map one world. `num_envs` bounds a batch of them."""
        maps = load_maps(replace(options, num_envs=None))
        size = max((options.num_envs or _EVALUATION_ROWS) // options.cars, 1)
        whole = replace(options, num_envs=None, max_scenes=None, shard=None)
        for first in range(0, len(maps), size):
            yield replace(whole, scenes=maps[first : first + size])

    @property
    def maps(self) -> list[Scene]:
        """The scenes as given or generated. `scenes` has their maps, and then the warped ones."""
        self._require(started=False)
        return list(self._blueprint.source.maps)

    def agents(self) -> Agents:
        agents = super().agents()
        driver = np.where(agents.type == ObjectType.PEDESTRIAN, "scripted", agents.driver)
        if self.options.dynamics == "idm":
            driver[agents.row >= 0] = "idm"
        # The last world may have fewer rows than its scene has cars.
        return replace(agents, driver=driver)[driver != "log"]

    def expert_actions(self) -> NoReturn:
        raise InputError("selfplay has no logs for expert_actions to follow")

    def set_goals(self, rows: ArrayLike, x: ArrayLike, y: ArrayLike) -> NoReturn:
        raise InputError("selfplay draws its own goals along the lanes; set_goals is for drive")

    def data_keys(self, most: int | None = None) -> set[int]:
        return {each.key() for each in self.maps[:most]}

    def data_digests(self) -> dict[str, set[int]]:
        if self.options.scenes is None:
            return {}
        return {"scenes": {each.digest() for each in self.maps}}

    def _rows_to_edit(self, rows: ArrayLike) -> NDArray[np.int64]:
        if self.options.dynamics == "idm":
            raise InputError("dynamics='idm' keeps each car on its path, so it cannot be moved")
        return super()._rows_to_edit(rows)

    def _portable_options(self) -> SelfPlayOptions:
        if (given := self.given_options).scenes is None:
            return given
        return replace(given, scenes=self.maps, max_scenes=None, shard=(0, 1))
