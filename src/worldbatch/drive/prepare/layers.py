"""Tells a scene with a bridge from one with hills. Only the first needs heights in a step."""

import numpy as np

from worldbatch.drive.tables import LEVEL_UNIT, SceneTables

_TILE = 7.0  # metres
_STEEPEST = 3.0  # metres that a hill may rise within two by two tiles
_TILES = 128  # along each side; a larger map wraps round, and at worst counts as layered
_MOST_SAMPLES = 64  # of a segment


def is_layered(tables: SceneTables) -> bool:
    roads = slice(tables.lane_count[0] + tables.edge_count[0])
    segments = tables.segments[roads]
    traits = tables.traits[roads]
    counts = np.minimum(np.hypot(*segments[:, 2:].T) / (_TILE / 2), _MOST_SAMPLES).astype(int) + 2
    owners = np.repeat(np.arange(len(counts)), counts)
    steps = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    shares = 2 * steps / (counts[owners] - 1) - 1
    segments = segments[owners]
    traits = traits[owners]
    points = np.vstack(
        [segments[:, :2] + shares[:, None] * segments[:, 2:], tables.log_poses[:, :2]]
    )
    levels = np.concatenate([traits[:, 0] + shares * traits[:, 1], tables.log_levels * LEVEL_UNIT])
    # Each tile is judged with its neighbours on two sides, so that no border parts two roads.
    column, line = np.floor(points.T / _TILE).astype(int) % _TILES
    lowest, highest = np.full((2, _TILES**2), [[np.inf], [-np.inf]])
    np.minimum.at(lowest, column * _TILES + line, levels)
    np.maximum.at(highest, column * _TILES + line, levels)
    for shift in 1, _TILES:
        lowest = np.minimum(lowest, np.roll(lowest, shift))
        highest = np.maximum(highest, np.roll(highest, shift))
    return bool((highest - lowest > _STEEPEST).any())
