"""Slow, obvious versions of the lidar, occlusion and the raster, in the car's frame.

Rounding decides a ray that grazes a corner, so each gives bounds: one with everything a little
larger, and one with everything a little smaller.
"""

import numpy as np

from tests.drive.reference import corners, seen_from
from tests.drive.scenes import clutter
from worldbatch.drive import Road, Scene

MARGIN = 0.005  # metres


def mixed_clutter(seed, **sizes):
    """Clutter with objects of every type, and with paint."""
    scene, rng = clutter(seed, **sizes), np.random.default_rng(seed)
    kinds = rng.choice([1, 1, 1, 2, 3, 4], len(scene.id))
    small = {
        name: getattr(scene, name) / np.where(kinds == 1, 1, 4) for name in ("length", "width")
    }
    paint = [Road("line", road.points[:, ::-1]) for road in scene.roads[:20]]
    return Scene(**vars(scene) | small | {"type": kinds, "roads": [*scene.roads, *paint]})


def views(env, steps=2, cars=8):
    """Yield some cars' observations, with the agents that are present and the car's place."""
    env.action_space.seed(0)
    for _ in range(steps):
        obs, agents = env.step(env.action_space.sample())[0], env.agents()
        agents = agents[agents.present]
        for index in np.flatnonzero(agents.row >= 0)[-cars:]:
            yield env.layout.split(obs[agents.row[index]]), agents, index


def _cross(a, b):
    return (np.conj(a) * b).imag


def to_segments(rays, begin, end, grow=0.0):
    """Return `[rays, segments]`, how far each ray goes to each segment, or infinity."""
    extra, rays = grow * (end - begin) / abs(end - begin), rays[:, None]
    begin, way = begin - extra, end - begin + 2 * extra
    with np.errstate(all="ignore"):
        distance, share = (_cross(begin, each) / _cross(rays, way) for each in (way, rays))
    return np.where((distance >= 0) & (share >= 0) & (share <= 1), distance, np.inf)


def boxes(agents, index, grow=0.0):
    return seen_from(
        agents, index, np.array([corners(agents, i, grow) for i in range(len(agents))])
    )


def inside(box, points):
    return (_cross(np.roll(box, -1) - box, np.asarray(points)[..., None] - box) >= 0).all(axis=-1)


def to_boxes(rays, agents, index, grow=0.0):
    """Return `[rays, agents]`. A ray never meets its own car, and is at a box that it starts in."""
    around = boxes(agents, index, grow)
    sides = to_segments(rays, around.ravel(), np.roll(around, -1, axis=1).ravel())
    distances = sides.reshape(len(rays), -1, 4).min(axis=2)
    distances[:, [inside(box, 0) for box in around]] = 0
    distances[:, index] = np.inf
    return distances


def visible(agents, index):
    """Return masks of the agents that surely show, and of those that possibly do."""
    turns = np.sort(np.angle(boxes(agents, index)).ravel())
    angles = np.concatenate([turns, (turns[1:] + turns[:-1]) / 2, np.linspace(-np.pi, np.pi, 1500)])
    large, small = (to_boxes(np.exp(1j * angles), agents, index, g) for g in (MARGIN, -MARGIN))

    def shows(targets, covers):
        covers = np.where(covers > 0, covers, np.inf)
        first, second = np.sort(covers)[:, :2].T[:, :, None]
        return (targets < np.where(covers == first, second, first)).any(axis=0)

    return shows(small, large), shows(large, small)


def pixel_centres(size, reach):
    steps = reach - (np.arange(size) + 0.5) * 2 * reach / size
    return steps[:, None] + 1j * steps


def line_pixels(centres, pixel, begin, end):
    """Return masks of the pixels that a line must mark, and of those that it may.

    It must where it crosses a pixel's middle, and may where it touches the pixel's square.
    """
    way, half = end - begin, pixel / 2
    if abs(way.real) < abs(way.imag):
        centres, begin, way = centres * 1j, begin * 1j, way * 1j
    share = (centres - begin).real / way.real
    must = (share > 0) & (share < 1) & (abs((begin + share * way - centres).imag) < half - MARGIN)
    offset, half = centres - begin - way / 2, half + MARGIN
    may = (abs(offset.real) <= half + abs(way.real) / 2) & (
        abs(offset.imag) <= half + abs(way.imag) / 2
    )
    return must, may & (abs(_cross(way, offset)) <= half * (abs(way.real) + abs(way.imag)))
