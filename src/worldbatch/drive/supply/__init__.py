"""Supplies a batch's worlds with scenes."""

import functools

from worldbatch.drive.loading import SceneSource, load_scenes
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.scene import Scene
from worldbatch.drive.supply.base import Supply
from worldbatch.drive.supply.library import Library
from worldbatch.drive.towns import generate_towns

__all__ = ["Supply", "scene_source", "supply_for"]


def supply_for(options: DriveOptions) -> Supply:
    return Library(load_scenes(scene_source(options), options.max_scenes, options.seed), options)


def scene_source(options: DriveOptions) -> SceneSource:
    return _towns(options.towns, options.seed) if options.scenes is None else options.scenes


@functools.lru_cache(maxsize=1)
def _towns(count: int, seed: int) -> list[Scene]:
    return generate_towns(count, seed)
