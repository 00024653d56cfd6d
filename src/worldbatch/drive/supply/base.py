"""What a batch needs of its scenes, whether they are held in memory or streamed."""

import logging
from collections.abc import Sequence

from worldbatch.drive.options import DriveOptions
from worldbatch.drive.scene import Scene
from worldbatch.drive.supply.shelf import Shelf
from worldbatch.drive.tables import Longs, Model
from worldbatch.util.errors import InputError

logger = logging.getLogger("worldbatch")

_WANTED = {
    "vehicles": "a vehicle to control: one that is no expert, away from its goal,",
    "all": "an agent to control: one that is no expert, away from its goal,",
    "tracks_to_predict": "a track to predict that is",
    "sdc": "a self-driving car that is",
}


class Supply:
    """The scenes of a batch, and their share of its rows.

    Attributes:
        scenes: Every scene of the dataset, those with nobody to control too.
        numbers: The place in `scenes` of each scene that the model holds now.
        most_rows: The rows of the largest world.
        is_layered: Whether any scene is.
        shortest_log, longest_log: The fewest and the most entries of any scene in use.
    """

    scenes: Sequence[Scene]
    numbers: Longs
    shelf: Shelf
    rows: int
    worlds: int
    most_rows: int
    is_layered: bool
    shortest_log: int
    longest_log: int
    counts: dict[str, int]

    def values(self) -> dict[str, int]:
        return {**self.shelf.sizes(), "streamed": False}

    def held_bytes(self) -> dict[str, int]:
        raise NotImplementedError

    def fill(self, model: Model) -> None:
        self.shelf.lay_out(model)
        if skipped := self.counts["scenes_skipped"]:
            logger.warning("skipped %d of %d scenes: nobody to control", skipped, len(self.scenes))
        if dropped := self.counts["objects_dropped"]:
            logger.warning("max_objects dropped %d objects", dropped)
        if unsized := self.counts["objects_without_size"]:
            logger.warning("%d objects of size zero got their type's usual size", unsized)


def nobody_to_control(options: DriveOptions, scenes: int) -> InputError:
    return InputError(
        f"scenes: none of the {scenes} has {_WANTED[options.controlled]} valid at entry "
        f"{options.init_steps} of its log, and clear of others and of road edges"
    )
