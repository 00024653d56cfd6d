"""Gathers a peer's view of every scene of a batch, and writes it into the model."""

import weakref
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from worldbatch.drive.prepare.polylines import Indices
from worldbatch.drive.presets.maps import Map
from worldbatch.drive.presets.tables import NOWHERE, Model
from worldbatch.drive.scene import Scene
from worldbatch.drive.supply.library import Library
from worldbatch.drive.tables import DROPPED, SceneTables
from worldbatch.jit import simd

Order: TypeAlias = Callable[[SceneTables, Scene], Indices]
Cutter: TypeAlias = Callable[[Scene, float], Map]

_cut: weakref.WeakKeyDictionary[Scene, tuple[object, Map]] = weakref.WeakKeyDictionary()


def _map_of(scene: Scene, cutter: Cutter, thinning: float) -> Map:
    """Return a scene's map. The latest one is kept for as long as the scene lives."""
    kept = _cut.get(scene)
    if kept is None or kept[0] != (cutter, thinning):
        kept = _cut[scene] = (cutter, thinning), cutter(scene, thinning)
    return kept[1]


class Atlas:
    """The peer's map and order of objects for each scene of a library."""

    def __init__(self, library: Library, order_of: Order, cutter: Cutter, thinning: float) -> None:
        self._maps: list[Map] = []
        self._actors: list[Indices] = []
        for number, prepared in zip(library.numbers, library.prepared, strict=True):
            scene = library.scenes[number]
            order = order_of(prepared.tables, scene)
            self._actors.append(order[prepared.tables.seats[order] != DROPPED])
            self._maps.append(_map_of(scene, cutter, thinning))
        self.nbytes = sum({id(each): each.nbytes for each in self._maps}.values())
        self.sizes = {
            "pieces": sum(len(each.poses) for each in self._maps) + simd.PADDING,
            "squares": sum(len(each.square_starts) for each in self._maps),
        }

    def fill(self, model: Model) -> None:
        piece = square = 0
        for scene, (each, order) in enumerate(zip(self._maps, self._actors, strict=True)):
            model.actor_count[scene] = len(order)
            model.actors[model.first_object[scene] :][: len(order)] = order
            _put_map(model, scene, each, piece, square)
            piece = piece + len(each.poses)
            square = square + len(each.square_starts)


def _put_map(model: Model, scene: int, cut: Map, piece: int, square: int) -> None:
    pieces = slice(piece, piece + len(cut.poses))
    radii = cut.shapes[:, 0] + cut.shapes[:, 1]
    model.first_piece[scene] = piece
    model.piece_count[scene] = len(cut.poses)
    model.piece_poses[pieces] = cut.poses
    model.piece_shapes[pieces] = cut.shapes
    model.piece_circles[:2, pieces] = cut.poses[:, :2].T
    model.piece_circles[2, pieces] = np.where(cut.is_solid, radii, -NOWHERE)
    model.square_corners[scene] = cut.corner
    model.square_counts[scene] = cut.square_counts
    model.first_square[scene] = square
    model.square_starts[square:][: len(cut.square_starts)] = piece + cut.square_starts
