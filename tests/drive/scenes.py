"""Small scenes whose outcome can be worked out by hand, and ways to drive in them."""

import numpy as np

import worldbatch as wb
from worldbatch.drive import Road, Scene

COAST = (3, 6)  # no acceleration, no steering
EXACT = {"edge_scale": None, "on_infraction": "ignore", "on_finish": "idle"}


def straight(*cars, steps=91, roads=(), **fields):
    """Each car is (x, y, heading, speed), and its log goes straight on."""
    x, y, heading, speed = np.array(cars, float).T[:, :, None]
    velocity = speed * np.exp(1j * heading) * np.ones(steps)
    position = x + 1j * y + velocity * 0.1 * np.arange(steps)
    return Scene(
        position=np.stack([position.real, position.imag], -1),
        velocity=np.stack([velocity.real, velocity.imag], -1),
        heading=heading * np.ones(steps),
        roads=roads,
        **{"length": 4.0, "width": 2.0} | fields,
    )


def two_way_road():
    edges = [Road("edge", [(-50, -4), (400, -4)]), Road("edge", [(400, 4), (-50, 4)])]
    return [*edges, Road("lane", [(-50, -2), (400, -2)]), Road("lane", [(400, 2), (-50, 2)])]


def convoy(cars):
    return straight(*[(0, 5 * index, 0, 10) for index in range(cars)], name=f"{cars} cars")


def clutter(seed, cars=60, span=50, speed=12, roads=120):
    """Cars of any size, facing anywhere, among scattered pieces of road."""
    rng = np.random.default_rng(seed)
    low, high = (-span, -span, -np.pi, -speed / 4), (span, span, np.pi, speed)
    middles = rng.uniform(-span, span, (roads, 1, 2))
    pieces = middles + rng.normal(0, 2.5, (roads, 2, 2))
    roads = [Road("edge" if index % 2 else "lane", piece) for index, piece in enumerate(pieces)]
    sizes = {"length": rng.uniform(3, 12, cars), "width": rng.uniform(1.5, 3, cars)}
    return straight(*rng.uniform(low, high, (cars, 4)), steps=30, roads=roads, **sizes)


def crossing(height):
    """A street along x, and one along y that crosses it at this height, each with a car."""
    roads = [Road("edge", [(-20, y), (120, y)], z=0) for y in (-4, 4)]
    roads += [Road("edge", [(x, -60), (x, 60)], z=height) for x in (26, 34)]
    z = np.array([[0.8], [height + 0.8]]) * np.ones(91)
    return straight((0, 0, 0, 10), (30, -30, np.pi / 2, 10), z=z, roads=roads)


def moved(scene, turn, shift, mirror=False):
    def turned(points):
        points = points @ (1, -1j if mirror else 1j) * np.exp(1j * turn)
        return np.stack([points.real, points.imag], -1)

    changed = {
        "position": turned(scene.position) + shift,
        "goal": turned(scene.goal) + shift,
        "velocity": turned(scene.velocity),
        "heading": scene.heading * (-1 if mirror else 1) + turn,
        "roads": [Road(road.type, turned(road.points) + shift) for road in scene.roads],
    }
    return Scene(**vars(scene) | changed)


def started(scenes, **options):
    env = wb.make("drive", scenes=scenes, **EXACT | options)
    env.reset(seed=0)
    return env


def coast(env, steps=1):
    return [env.step(np.tile(COAST, (env.num_envs, 1))) for _ in range(steps)]


def flagged(scenes, action=COAST, **options):
    """Return, for each flag of `info`, the rows that raised it in their first episode."""
    env = wb.make("drive", scenes=scenes, on_infraction="ignore", on_finish="idle", **options)
    live, seen = env.reset(seed=0)[1]["active"].copy(), {}
    while live.any():
        *_, terminated, truncated, info = env.step(np.broadcast_to(action, env.action_space.shape))
        seen = {name: seen.get(name, False) | (live & (each > 0)) for name, each in info.items()}
        live &= ~(terminated | truncated)
    return seen
