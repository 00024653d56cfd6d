"""Assembles a town into a `Scene`."""

from typing import Any

import numpy as np

from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.drive.scene.fields import Flags, Floats
from worldbatch.drive.scene.roads import NO_JUNCTION, Light, Road, RoadType
from worldbatch.drive.towns.agents import add_background_agents, add_trips
from worldbatch.drive.towns.controls import RedLights, add_lights, add_paint, light_states
from worldbatch.drive.towns.curves import Points
from worldbatch.drive.towns.kerbs import add_kerbs
from worldbatch.drive.towns.layout import AISLE_SPEED, connect_lanes, grow_streets
from worldbatch.drive.towns.streets import Carriageway, Lane, Occupancy, Rng, TownMap
from worldbatch.drive.towns.traffic import Traffic
from worldbatch.util.checks import check_whole


def generate_town(seed: int, index: int) -> Scene:
    """Return town number `index` of the endless series that `seed` picks, with a 91-step log."""
    check_whole("seed", seed, least=0)
    check_whole("index", index, least=0)
    name = f"town-{seed}-{index}"
    rng = Rng(name)
    occupancy = Occupancy()

    town = grow_streets(rng, occupancy)
    connect_lanes(town)
    add_kerbs(rng, occupancy, town)
    add_lights(rng, town)
    add_paint(rng, town)

    traffic = Traffic(town.edges, RedLights(town))
    add_trips(rng, town, traffic)
    add_background_agents(rng, town, traffic)
    return _to_scene(name, rng, town, traffic)


def generate_towns(count: int, seed: int = 0) -> list[Scene]:
    """Return the first `count` towns of the series that `seed` picks."""
    check_whole("count", count, least=0)
    check_whole("seed", seed, least=0)
    return [generate_town(seed, index) for index in range(count)]


def _to_scene(name: str, rng: Rng, town: TownMap, traffic: Traffic) -> Scene:
    ids = _number_lanes(rng, town)
    position, direction, speed, valid = map(np.array, zip(*traffic.motions, strict=True))
    types, lengths, widths = zip(*traffic.footprints, strict=True)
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
        to_predict=_to_predict(rng, traffic),
        roads=_to_roads(town, ids),
        lights=_to_lights(ids),
    )


def _to_predict(rng: Rng, traffic: Traffic) -> Flags:
    """Mark a few of the vehicles that are seen throughout and get somewhere."""
    movers = [
        index
        for index, (footprint, motion) in enumerate(
            zip(traffic.footprints, traffic.motions, strict=True)
        )
        if footprint.type == ObjectType.VEHICLE
        and abs(motion.position.item(-1) - motion.position.item(0)) > 5
        and motion.valid.all()
    ]
    marked = np.zeros(len(traffic.footprints), dtype=bool)
    marked[rng.sample(movers, min(rng.randint(2, 6), len(movers)))] = True
    return marked


def _number_lanes(rng: Rng, town: TownMap) -> dict[Lane, int]:
    """Return the lanes that the map shows, with their ids."""
    lanes = [lane for way in town.ways for lane in way.lanes] + town.turns
    if rng.bernoulli(0.5):  # real maps often have no lanes in parking lots
        lanes = [lane for lane in lanes if lane.speed > AISLE_SPEED]
    return {lane: index for index, lane in enumerate(lanes)}


def _to_roads(town: TownMap, ids: dict[Lane, int]) -> list[Road]:
    def after(*lanes: Lane) -> list[int]:
        return [ids[onward] for lane in lanes for onward in lane.successors if onward in ids]

    def plain(kind: RoadType, group: list[Points]) -> list[Road]:
        return [Road(kind, _to_xy(points)) for points in group]

    layouts = _layouts(town, ids)
    lanes = [
        Road(
            RoadType.LANE,
            _to_xy(it.points),
            id=ids[it],
            speed_limit=it.speed,
            successors=after(it),
            **layouts[it],
        )
        for it in ids
    ]
    signs = [
        Road(RoadType.STOP_SIGN, _to_xy(sign.points), lanes=after(*sign.way.lanes))
        for sign in town.stop_signs
    ]
    return [
        *lanes,
        *plain(RoadType.LINE, town.lines),
        *plain(RoadType.EDGE, town.edges),
        *signs,
        *plain(RoadType.CROSSWALK, town.crosswalks),
        *plain(RoadType.SPEED_BUMP, town.speed_bumps),
        *plain(RoadType.DRIVEWAY, town.driveways),
    ]


def _layouts(town: TownMap, ids: dict[Lane, int]) -> dict[Lane, dict[str, Any]]:
    """Return each lane's width, junction and neighbours."""

    def layout(
        way: Carriageway, junction: int, left: list[Lane], right: list[Lane]
    ) -> dict[str, Any]:
        return {
            "width": way.section.lane_width,
            "junction": junction,
            "left": [ids[lane] for lane in left[-1:] if lane in ids],
            "right": [ids[lane] for lane in right[:1] if lane in ids],
        }

    layouts = {
        lane: layout(way, NO_JUNCTION, way.lanes[:index], way.lanes[index + 1 :])
        for way in town.ways
        for index, lane in enumerate(way.lanes)
    }
    for number, junction in enumerate(town.junctions):
        for arm in junction.arms:
            turns = (turn for lane in arm.lanes for turn in lane.successors)
            layouts |= dict.fromkeys(turns, layout(arm, number, [], []))
    return layouts


def _to_lights(ids: dict[Lane, int]) -> list[Light]:
    """Return a light for each lane through a junction, at its start, as Waymo's logs have."""
    lights: list[Light] = []
    for lane in ids:
        if lane.timing:
            point = _to_xy(lane.points)[-1]
            states = light_states(lane.timing)
            lights += [Light(point, states, ids[turn]) for turn in lane.successors]
    return lights


def _to_xy(points: Points) -> Floats:
    return np.ascontiguousarray(points).view(np.float64).reshape(*points.shape, 2)
