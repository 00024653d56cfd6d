"""The maps that a `Drive` draws from."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from worldbatch.adapters.peers import Indices, assignment_of, without
from worldbatch.drive import Scene
from worldbatch.drive.loading import Entry, find_records, load_scenes
from worldbatch.util.checks import check_whole
from worldbatch.util.errors import InputError


class Maps:
    """The first maps of a folder. Each is read when it is drawn, and kept while it is in use."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        count: int,
        only_controlled: bool,
        options: Mapping[str, Any],
    ) -> None:
        check_whole("num_maps", count, least=1)
        if not Path(folder).is_dir():
            raise InputError(f"map_dir={str(folder)!r} is no folder; name one with scene files")
        numbered = sorted(Path(folder).glob("*.bin"), key=lambda path: (len(path.name), path.name))
        self._entries: Sequence[Path | Entry] = numbered or find_records(folder)
        if count > len(self._entries):
            raise InputError(f"num_maps={count}: {folder} has only {len(self._entries)}")
        self._only_controlled = only_controlled
        self._options = options
        self._kept: Mapping[int, Scene] = {}

    def usable(self, numbers: Indices) -> Iterator[tuple[int, Scene, Indices]]:
        """Yield the maps that have agents, each with the places of those in its file."""
        for number in numbers.tolist():
            scene = self._kept.get(number) or self._read(number)
            if len(controlled := assignment_of(scene, self._options)[1]):
                yield number, scene, controlled

    def keep(self, scenes: Mapping[int, Scene]) -> None:
        self._kept = scenes

    def _read(self, number: int) -> Scene:
        scene = load_scenes(self._entries[number])[0]
        if not self._only_controlled:
            return scene
        controlled = assignment_of(scene, self._options)[1]
        return without(scene, np.setdiff1d(np.arange(len(scene.id)), controlled))
