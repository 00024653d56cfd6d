"""Where a batch's worlds get their scenes: all from memory, or streamed from a store."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from worldbatch.drive.loading import SceneInput, find_records, load_scenes, stream_scenes, subset
from worldbatch.drive.options import DriveOptions, prepare_options
from worldbatch.drive.prepare import prepare
from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.features import lacking
from worldbatch.drive.scene_source.base import SceneSource
from worldbatch.drive.scene_source.in_memory import InMemoryScenes
from worldbatch.drive.scene_source.streamed import StreamedScenes, count_worlds
from worldbatch.drive.store import Store, StoredScenes, is_store
from worldbatch.drive.store.format import CONTROLLED, FEATURES
from worldbatch.drive.towns import generate_town, generate_towns
from worldbatch.runtime.memory import Buffer, MemoryPlan
from worldbatch.util import machine
from worldbatch.util.errors import InputError, OutOfMemory
from worldbatch.util.files import expanded

__all__ = [
    "InMemoryScenes",
    "SceneSource",
    "StreamedScenes",
    "each_scene",
    "open_source",
    "shard_of",
]

_SAMPLED_TOWNS = 8
_FEW_TOWNS = 64  # which take a few megabytes, and are checked with the rest of the env


def open_source(options: DriveOptions) -> SceneSource:
    """Return the scenes that the options name. A store is streamed if it is large enough."""
    if folder := _store_folder(options.scenes):
        return _from_store(Store(folder), options)
    source = _scene_input(options)
    first, stride = shard_of(options)
    wanted = prepare_options(options)
    most = options.max_scenes
    if stride > 1 and len(entries := find_records(source)) >= stride:
        source = entries[first::stride]
        most = most and -(-most // stride)
    scenes = tuple(load_scenes(source, most, options.seed, _required(options)))
    return InMemoryScenes(scenes, [prepare(scene, wanted) for scene in scenes], options)


def each_scene(options: DriveOptions) -> Iterator[Scene]:
    """Yield the scenes that the options name one by one, whatever torchrun's rank is."""
    scenes = stream_scenes(
        _scene_input(options), options.max_scenes, options.seed, _required(options)
    )
    first, stride = _checked(options.shard or (0, 1))
    return (scene for index, scene in enumerate(scenes) if index % stride == first)


def shard_of(options: DriveOptions) -> tuple[int, int]:
    """Return which share of the dataset is this env's. Ranks generate towns of their own."""
    if options.shard:
        return _checked(options.shard)
    if options.scenes is None or options.num_envs is None:
        return 0, 1
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    return (int(os.environ.get("RANK", 0)), ranks) if ranks > 1 else (0, 1)


def _checked(shard: tuple[int, int]) -> tuple[int, int]:
    if shard[0] >= shard[1]:
        raise InputError(f"shard={shard}: the first number must be below the second")
    return shard


def _required(options: DriveOptions) -> list[str]:
    """Return what the options ask of every scene's file."""
    required: list[str] = list(options.require)
    if options.controlled in FEATURES:
        required.append(options.controlled)
    if options.lights == "logged":
        required.append("lights")
    return required


def _scene_input(options: DriveOptions) -> SceneInput:
    if options.scenes is not None:
        given: SceneInput = options.scenes
        return given
    _check_room_for_towns(options)
    picked = subset(options.towns, options.max_scenes, options.seed)
    return _towns(tuple(picked.tolist()), options.seed)


def _check_room_for_towns(options: DriveOptions) -> None:
    """Judge by a few towns whether all will fit: as scenes, as tables, and in the model."""
    count = min(options.towns, options.max_scenes or options.towns)
    wanted = prepare_options(options)
    if count <= _FEW_TOWNS:
        return
    sample = _sample_of_towns()
    each = np.mean([town.nbytes + 2 * prepare(town, wanted).nbytes for town in sample])
    towns = Buffer("the generated towns", (), "", int(count * each), host_only=True)
    limit = None if options.on_gpu else options.memory_limit
    MemoryPlan(options.towns, count, (towns,)).check(machine.free_memory(), limit, option="towns")


@functools.cache
def _sample_of_towns() -> list[Scene]:
    return generate_towns(_SAMPLED_TOWNS)


@functools.lru_cache(maxsize=1)
def _towns(indices: tuple[int, ...], seed: int) -> list[Scene]:
    return [generate_town(seed, index) for index in indices]


def _store_folder(source: object) -> Path | None:
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    if not isinstance(source, str | os.PathLike) or source == "":
        return None
    folder = expanded(source)
    return folder if is_store(folder) else None


def _from_store(store: Store, options: DriveOptions) -> SceneSource:
    numbers = subset(len(store), options.max_scenes, options.seed)
    first, stride = shard_of(options)
    scenes = StoredScenes(store, numbers[first::stride] if len(numbers) >= stride else numbers)
    index = store.rows[scenes.numbers]
    for feature in _required(options):
        is_lacking = index["features"] >> FEATURES.index(feature) & 1 == 0
        if is_lacking.any():
            raise lacking(feature, scenes[int(is_lacking.argmax())].name)

    candidates = index["agents"][:, CONTROLLED.index(options.controlled)]
    agents = np.ceil(candidates * options.policy_share)
    sizes = agents.astype(np.int64) + options.added_cars * index["has_lanes"]
    if options.num_envs and sizes.any() and not options.preset:
        usable = sizes[sizes > 0]
        if len(usable) > 2 * count_worlds(usable, options.num_envs):
            return StreamedScenes(scenes, sizes, options.num_envs, options)
    if (needed := 2 * int(index["tables_bytes"].sum())) > (free := machine.free_memory()):
        remedy = "set num_envs to under half their agents, which streams them"
        if options.preset:
            remedy = "a preset streams none, so set max_scenes"
        raise OutOfMemory(
            f"holding all {len(scenes)} scenes of {store.folder} needs about {needed} bytes, and "
            f"{free} bytes are free; {remedy}"
        )
    wanted = prepare_options(options)
    prepared = [
        store.prepared(number).with_options(wanted, functools.partial(store.scene, number))
        for number in scenes.numbers
    ]
    return InMemoryScenes(scenes, prepared, options)
