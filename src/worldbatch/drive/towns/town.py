"""Assembles a town into a `Scene`."""

import numpy as np

from worldbatch.core.errors import InputError
from worldbatch.drive.fields import Floats
from worldbatch.drive.roads import Road, RoadType
from worldbatch.drive.scene import Scene
from worldbatch.drive.towns.bystanders import add_bystanders
from worldbatch.drive.towns.chance import Chance
from worldbatch.drive.towns.curves import Points
from worldbatch.drive.towns.kerbs import add_kerbs
from worldbatch.drive.towns.land import Land
from worldbatch.drive.towns.lanes import connect_lanes
from worldbatch.drive.towns.layout import grow_streets
from worldbatch.drive.towns.lots import AISLE_SPEED
from worldbatch.drive.towns.paint import add_paint
from worldbatch.drive.towns.streets import Plan
from worldbatch.drive.towns.traffic import Traffic
from worldbatch.drive.towns.trips import add_trips


def generate_town(seed: int, index: int) -> Scene:
    """Return town number `index` of the endless series that `seed` picks, with a 91-step log."""
    _check_whole(seed=seed, index=index)
    name = f"town-{seed}-{index}"
    chance, land = Chance(name), Land()

    plan = grow_streets(chance, land)
    connect_lanes(plan)
    add_kerbs(chance, land, plan)
    add_paint(chance, plan)

    traffic = Traffic(plan.edges)
    add_trips(chance, plan, traffic)
    add_bystanders(chance, plan, traffic)
    return _to_scene(name, _to_roads(chance, plan), traffic)


def generate_towns(count: int, seed: int = 0) -> list[Scene]:
    """Return the first `count` towns of the series that `seed` picks."""
    _check_whole(count=count, seed=seed)
    return [generate_town(seed, index) for index in range(count)]


def _check_whole(**options: object) -> None:
    for option, value in options.items():
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 0:
            raise InputError(f"{option} must be a whole number of at least 0, not {value!r}")


def _to_scene(name: str, roads: list[Road], traffic: Traffic) -> Scene:
    position, direction, speed, valid = map(np.array, zip(*traffic.motions, strict=True))
    types, lengths, widths = zip(*traffic.bodies, strict=True)
    return Scene(
        name=name,
        position=_to_xy(position),
        heading=np.angle(direction),
        velocity=_to_xy(speed * direction),
        valid=valid,
        length=lengths,
        width=widths,
        type=types,
        sdc=0,
        roads=roads,
    )


def _to_roads(chance: Chance, plan: Plan) -> list[Road]:
    lanes = [lane for way in plan.ways for lane in way.lanes] + plan.turns
    if chance.happens(0.5):  # real maps often have no lanes in parking lots
        lanes = [lane for lane in lanes if lane.speed > AISLE_SPEED]
    features = {
        RoadType.LANE: [lane.points for lane in lanes],
        RoadType.LINE: plan.lines,
        RoadType.EDGE: plan.edges,
        RoadType.STOP_SIGN: plan.stop_signs,
        RoadType.CROSSWALK: plan.crosswalks,
        RoadType.SPEED_BUMP: plan.speed_bumps,
        RoadType.DRIVEWAY: plan.driveways,
    }
    return [Road(kind, _to_xy(points)) for kind, group in features.items() for points in group]


def _to_xy(points: Points) -> Floats:
    return np.ascontiguousarray(points).view(np.float64).reshape(*points.shape, 2)
