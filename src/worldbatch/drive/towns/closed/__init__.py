"""Closed towns: bare maps on which a car can drive for ever.

A warped `grid` of streets meets in `junctions`, and half have a `ring_road` on a viaduct.
All are built of the one-way pieces of `network`. Traffic keeps right.
"""

from worldbatch.drive.scene import Scene
from worldbatch.drive.towns.closed.grid import add_streets, plan_grid
from worldbatch.drive.towns.closed.junctions import add_junction
from worldbatch.drive.towns.closed.network import Network
from worldbatch.drive.towns.closed.ring_road import add_ring_road
from worldbatch.drive.towns.streets import Rng
from worldbatch.util.checks import check_whole


def generate_closed_town(seed: int, index: int) -> Scene:
    """Return closed town number `index` of the endless series that `seed` picks."""
    check_whole("seed", seed, least=0)
    check_whole("index", index, least=0)
    name = f"closed-town-{seed}-{index}"
    rng = Rng(name)
    network = Network(lane_width=rng.uniform(3.3, 4.0), shoulder=rng.uniform(0.2, 1.0))
    grid = plan_grid(rng, network.lane_width)
    add_streets(rng, network, grid)
    nodes = list(grid.nodes.values())
    if not grid.style.is_rural and rng.bernoulli(0.5):
        nodes += add_ring_road(rng, network, grid)
    for number, node in enumerate(nodes):
        add_junction(rng, network, node, number)
    return network.to_scene(name)


def generate_closed_towns(count: int, seed: int = 0) -> list[Scene]:
    """Return the first `count` closed towns of the series that `seed` picks."""
    check_whole("count", count, least=0)
    check_whole("seed", seed, least=0)
    return [generate_closed_town(seed, index) for index in range(count)]
