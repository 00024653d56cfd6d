"""Parked and waiting cars, walkers and cyclists, which fit in round the vehicles that move."""

from worldbatch.drive.scene import ObjectType
from worldbatch.drive.towns.chance import Chance
from worldbatch.drive.towns.curves import Pose
from worldbatch.drive.towns.motion import DURATION, Driver, Path, drive, glide
from worldbatch.drive.towns.streets import HIGHWAY_SPEED, Lane, Plan, Rank, Spot, Way
from worldbatch.drive.towns.traffic import Body, Traffic, car
from worldbatch.drive.towns.trips import centrality


def add_bystanders(chance: Chance, plan: Plan, traffic: Traffic) -> None:
    _fill_rows(chance, traffic, plan.kerbside_rows, chance.randint(8, 28))
    _fill_rows(chance, traffic, plan.stall_rows, chance.randint(12, 26))
    _fill_rows(chance, traffic, [plan.driveway_spots], 6)

    nearness = {
        way: way.spine.length * centrality(way.start.point)
        for way in plan.ways
        if way.profile.rank != Rank.AISLE and way.profile.speed < HIGHWAY_SPEED
    }
    if not nearness:
        return
    for _ in range(chance.randint(0, 3)):
        _wait_in_queues(chance, traffic, chance.pick(nearness).opposite)
    for _ in range(chance.randint(1, 6)):
        _walk_beside(chance, traffic, chance.pick(nearness))
    for _ in range(chance.randint(0, 5) if plan.crosswalks else 0):
        _cross(chance, traffic, *chance.choice(plan.crosswalks).tolist()[:3])
    for _ in range(chance.randint(0, 3)):
        _cycle(chance, traffic, chance.pick(nearness))


def _fill_rows(chance: Chance, traffic: Traffic, rows: list[list[Spot]], cars: int) -> None:
    """Park cars row by row, the central ones first, so that they stand close together."""
    rows = [row for row in rows if row]
    rows.sort(key=lambda row: abs(row[len(row) // 2].pose.point) * chance.uniform(0.6, 1.4))
    for row in rows:
        occupancy = chance.uniform(0.4, 0.95)
        for spot in row:
            if cars and chance.happens(occupancy):
                cars -= traffic.admit(car(chance), glide(_parked(chance, spot), 0.0))


def _parked(chance: Chance, spot: Spot) -> Pose:
    pose = spot.pose.moved(chance.uniform(-0.25, 0.15), chance.uniform(-0.05, 0.15))
    backed_in = not spot.parallel and chance.happens(0.25)
    return (pose.reversed() if backed_in else pose).turned(chance.uniform(-0.025, 0.025))


def _wait_in_queues(chance: Chance, traffic: Traffic, way: Way) -> None:
    """Stand before a junction for the whole log, as at a red light, and leave one lane open."""
    timing = way.lanes[0].timing if way.lanes else None
    if timing and not (timing.is_red(1.0) and timing.is_red(DURATION - 1.0)):
        return
    for lane in chance.sample(range(len(way.lanes)), max(len(way.lanes) - 1, 0)):
        station = way.spine.length - chance.uniform(3, 6)
        for _ in range(min(chance.randint(1, 4), int(station // 9))):
            pose = way.spine.pose(station).moved(left=way.profile.offset(lane + 0.5))
            traffic.admit(car(chance), glide(pose, 0.0))
            station -= chance.uniform(6.5, 9)


def _walker(chance: Chance) -> Body:
    return Body(ObjectType.PEDESTRIAN, chance.uniform(0.7, 1.1), chance.uniform(0.7, 1.0))


def _walk_beside(chance: Chance, traffic: Traffic, way: Way) -> None:
    """Walk along the pavement, or now and then straight across the street."""
    kerb = way.spine.pose(chance.uniform(0, way.spine.length)).moved(left=-way.profile.half_width)
    speed = chance.uniform(0.9, 1.7)
    if way.profile.speed < 12 and chance.happens(0.2):
        crossing = Pose(kerb.moved(left=-1).point, 1j * kerb.direction)
        traffic.admit(_walker(chance), glide(crossing.turned(chance.uniform(-0.4, 0.4)), speed))
    else:
        pavement = way.spine.shifted(-way.profile.half_width - chance.uniform(1.0, 2.5))
        _follow(chance, traffic, _walker(chance), Lane(pavement[:: chance.choice((1, -1))], speed))


def _cross(chance: Chance, traffic: Traffic, left: complex, right: complex, far: complex) -> None:
    """Walk over the crosswalk that has these three corners."""
    start, end = (left, right) if chance.happens(0.5) else (right, left)
    pose = Pose(start + (far - right) * chance.uniform(0.2, 0.8), (end - start) / abs(end - start))
    pose = pose.moved(chance.uniform(-4, 0.6 * abs(end - start)))
    traffic.admit(_walker(chance), glide(pose, chance.uniform(1.0, 1.7)))


def _cycle(chance: Chance, traffic: Traffic, way: Way) -> None:
    profile = way.profile
    if way.lanes:
        body = Body(ObjectType.CYCLIST, chance.uniform(1.6, 2.0), chance.uniform(0.7, 0.9))
        in_bike_lane = 1 < profile.shoulder < 2
        offset = profile.offset(profile.forward) + (-0.6 if in_bike_lane else 0.7)
        _follow(chance, traffic, body, Lane(way.spine.shifted(offset), chance.uniform(3.0, 6.5)))


def _follow(chance: Chance, traffic: Traffic, body: Body, line: Lane) -> None:
    """Go along a line at its speed, and halt at its end."""
    path = Path([line])
    start = chance.uniform(0, max(path.length - 6 * line.speed, 0.0))
    traffic.admit(body, drive(path, Driver(1.0, 1.0, 1.0, 2.0), start, path.length - 0.5))
