"""Small bare maps, and ways to drive on them."""

import numpy as np

import worldbatch as wb
from worldbatch.drive import Road
from worldbatch.drive.scene import bare_map
from worldbatch.drive.selfplay.options import SelfPlayOptions

PLAIN = {**SelfPlayOptions.WITHOUT_AIDS, "threads": 1}
BRAKE, COAST, SPEED_UP = (0, 7), (4, 7), (8, 7)  # all without steering


def make(scenes, **options):
    env = wb.make("selfplay", scenes=scenes, **PLAIN | options)
    env.reset(seed=0)
    return env


def drive(env, action, steps=1):
    for _ in range(steps):
        results = env.step(np.broadcast_to(action, (env.num_envs, 2)))
    return results


def seen(env, obs, part):
    """Return a vector part of the observation by its features' names."""
    names = [feature.name for feature in env.layout[part].features]
    return dict(zip(names, env.layout.split(obs)[part].T, strict=True))


def _road(kind, points, **fields):
    return Road(kind, np.column_stack([points.real, points.imag]), z=0, **fields)


def lanes(line, pieces, first_id=0, closed=False, **beside):
    """Cut a line into lanes. `left` and `right` are the first ids of lines that are cut alike."""
    step = (len(line) - 1) // pieces
    return [
        _road(
            "lane",
            line[piece * step : (piece + 1) * step + 1],
            id=first_id + piece,
            successors=[first_id + (piece + 1) % pieces] * (closed or piece + 1 < pieces),
            speed_limit=10,
            junction=-1,
            **{
                side: [beside[side] + piece] if side in beside else [] for side in ("left", "right")
            },
        )
        for piece in range(pieces)
    ]


def ring(radius=80):
    """Two lanes that run anticlockwise."""
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 129))
    roads = lanes(radius * circle, 8, 0, True, right=100)
    roads += lanes((radius + 3.5) * circle, 8, 100, True, left=0)
    roads += [_road("edge", (radius - 2.5) * circle[::-1]), _road("edge", (radius + 6) * circle)]
    return bare_map("ring", roads, ())


def street(signs=(), lights=()):
    """One lane from the origin along x, in ten pieces of 100 m."""
    line = np.linspace(0, 1000, 11) + 0j
    edges = [_road("edge", line - 3j), _road("edge", line[::-1] + 3j)]
    return bare_map("street", [*lanes(line, 10), *edges, *signs], lights)


def crossroads(yielding):
    """Lanes 0 to 9 run along x and 100 to 109 along y. They cross in the middle of 5 and 105."""
    line = np.linspace(-220, 180, 11) + 0j
    sign = Road("yield_sign", [(-9, -9)], z=0, lanes=[yielding], stops=[12])
    return bare_map("crossroads", [*lanes(line, 10), *lanes(1j * line, 10, 100), sign], ())
