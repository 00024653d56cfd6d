"""Grows a street network outwards from a junction at the origin."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from worldbatch.drive.towns.chance import Chance
from worldbatch.drive.towns.curves import Points, Pose, Spine, bend, straight
from worldbatch.drive.towns.land import Land
from worldbatch.drive.towns.lots import try_lot
from worldbatch.drive.towns.streets import (
    HIGHWAY_SPEED,
    Junction,
    Plan,
    Profile,
    Rank,
    Way,
    main_road,
    side_road,
)

_STUB = 9  # metres of every street that are reserved along with its junction
_VERGE = 4.0  # least ground between two streets, in metres
_STRIDE = 3  # metres between the points at which land is claimed and tested
_MAX_JUNCTIONS = 7
_LEAST_SETBACK = 5.5  # metres; any less and a wide road's own claim on the land blocks it


class _Branch(NamedTuple):
    """A street that leaves a junction, before it has a place."""

    angle: float  # radians to the left of the direction of arrival
    profile: Profile


class _Bud(NamedTuple):
    """A street that is yet to grow."""

    start: Pose
    profile: Profile
    junction: Junction
    stub: slice  # its claim on the land


def grow_streets(chance: Chance, land: Land) -> Plan:
    """Return a plan with streets, junctions and parking lots."""
    return _Growth(chance, land).run()


class _Growth:
    def __init__(self, chance: Chance, land: Land) -> None:
        self.chance = chance
        self.land = land
        self.plan = Plan()
        self.buds: list[_Bud] = []
        self.junctions_left = _MAX_JUNCTIONS
        self.lots_left = chance.pick({1: 0.8, 2: 0.2})

    def run(self) -> Plan:
        main = main_road(self.chance)
        branches = [_Branch(math.pi, main.reversed()), _Branch(0.0, main)]
        if main.speed < HIGHWAY_SPEED or self.chance.happens(0.3):
            branches += self._side_branches(main, central=True)
        centre = Pose(0j, 1 + 0j).turned(self.chance.uniform(0, math.tau))
        sweeping = main.forward > 1 and len(branches) == 4 and self.chance.happens(0.35)
        radius = self.chance.uniform(14, 22) if sweeping else self._corner_radius(main)
        setbacks = _setbacks(branches, radius)
        self._open(Junction(0j), _starts(centre, branches, setbacks), branches)
        while self.buds:
            self.buds.sort(key=lambda bud: bud.profile.rank)
            self._grow(self.buds.pop(0))
        return self.plan

    def _grow(self, bud: _Bud) -> None:
        """Lay a street, and end it in a junction, a lot, a dead end or the town's border."""
        profile = bud.profile
        self.land.release(bud.stub)
        reach = max(130.0, 9 * profile.speed) if profile.rank == Rank.MAIN else 110.0
        room = round(reach - abs(bud.start.point))
        length = self._block_length(profile)
        leaves_town = length + 30 > room and profile.rank != Rank.ACCESS
        wanted = self._wander(bud.start, profile, max(room, 35) if leaves_town else length)
        spine = self._until_blocked(wanted, profile)
        way = self.plan.add_street(spine, profile)
        bud.junction.arms.append(way.opposite)
        if spine.length < wanted.length or not (leaves_town or self._go_on(way)):
            self._dead_end(way)
        self.land.claim(spine.points[::-_STRIDE], profile.half_width)

    def _block_length(self, profile: Profile) -> int:
        if profile.rank == Rank.ACCESS:
            return self.chance.randint(_STUB, 18)
        if profile.speed > HIGHWAY_SPEED:
            return self.chance.randint(90, 300)
        return self.chance.randint(22, 85)

    def _wander(self, start: Pose, profile: Profile, length: int) -> Spine:
        """Return a spine that is straight, or bends once or twice, no faster than traffic can."""
        if self.chance.happens(0.25):
            return straight(start, length)
        bends = self.chance.pick({1: 0.7, 2: 0.3})
        sharpest = min(
            3.0 / profile.speed**2,
            0.2 / profile.half_width,
            (1.2 if profile.rank == Rank.MAIN else 2.2) * bends / length,
        )
        peak = sharpest * self.chance.uniform(0.2, 1.0) * self.chance.choice((-1, 1))
        return bend(start, peak * np.sin(np.arange(0.5, length) * (bends * math.pi / length)))

    def _until_blocked(self, spine: Spine, profile: Profile) -> Spine:
        sides = _sides(spine, profile)[:, _STUB::_STRIDE]
        blocked = self.land.is_taken(sides.ravel(), _VERGE).reshape(2, -1).any(axis=0)
        if not blocked.any():
            return spine
        return spine.cut(max(_STUB, _STUB + _STRIDE * (int(blocked.argmax()) - 2)))

    def _go_on(self, way: Way) -> bool:
        """Try to put a lot or a junction at the end of a way."""
        rank = way.profile.rank
        if rank == Rank.ACCESS:
            built = self.lots_left > 0 and try_lot(self.chance, self.land, self.plan, way)
            self.lots_left -= built
            return built
        if rank != Rank.MAIN and (self.junctions_left <= 0 or self.chance.happens(0.15)):
            return False
        ahead = _Branch(0.0, way.profile)
        branches = self._side_branches(way.profile, central=False)
        goes_through = rank == Rank.MAIN or way.profile.forward > 1 or len(branches) < 2
        if goes_through or self.chance.happens(0.5):
            branches.append(ahead)
        return self._try_junction(way, branches) or self._try_junction(way, [ahead])

    def _side_branches(self, parent: Profile, central: bool) -> list[_Branch]:
        skew = self.chance.uniform(-0.45, 0.45) if self.chance.happens(0.5) else 0.0
        side = self.chance.choice((-1, 1)) * math.pi / 2
        first = side_road(self.chance, parent, central)
        branches = [_Branch(side + skew, first)]
        if first.forward > 1 or self.chance.happens(0.7 if central else 0.4):
            crosses = first.rank != Rank.ACCESS and self.chance.happens(0.8)
            second = first.reversed() if crosses else side_road(self.chance, parent, central)
            branches.append(_Branch(skew - side, second))
        return branches

    def _corner_radius(self, profile: Profile) -> float:
        return self.chance.uniform(3.5, 6.0 if profile.shoulder > 2 else 9.0)

    def _try_junction(self, way: Way, branches: list[_Branch]) -> bool:
        every = [_Branch(math.pi, way.profile.reversed()), *branches]
        small = all(branch.profile.half_width < 6.5 for branch in every)
        two_way = way.profile.forward == way.profile.backward == 1
        radius = island = 0.0
        if small and two_way and len(every) > 2 and self.chance.happens(0.15):
            radius = self.chance.uniform(12.0, 16.0)
            island = radius - self.chance.uniform(6.5, 7.5)
            setbacks = [radius + 3.5] * len(every)
        else:
            setbacks = _setbacks(every, self._corner_radius(way.profile))
        centre = way.end.moved(setbacks[0])
        starts = _starts(centre, branches, setbacks[1:])
        outline = [
            start.moved(ahead, side * branch.profile.half_width).point
            for start, branch in zip(starts, branches, strict=True)
            for ahead in (0, _STUB)
            for side in (-1, 1)
        ]
        if self.land.is_taken(np.array([centre.point, *outline]), _VERGE + 2).any():
            return False
        self._open(Junction(centre.point, [way], radius, island), starts, branches)
        return True

    def _open(self, junction: Junction, starts: list[Pose], branches: list[_Branch]) -> None:
        """Add a junction, and reserve the first metres of the streets that leave it."""
        self.plan.junctions.append(junction)
        self.junctions_left -= 1
        widest = max(branch.profile.half_width for branch in branches)
        self.land.claim(np.array([junction.centre]), max(junction.radius, widest))
        for start, (_, profile) in zip(starts, branches, strict=True):
            stub = self.land.claim(start.place([0, _STUB / 2, _STUB]), profile.half_width)
            self.buds.append(_Bud(start, profile, junction, stub))

    def _dead_end(self, way: Way) -> None:
        """Close a way with a turning circle if one fits, and else with a plain kerb."""
        radius = self.chance.uniform(9.5, 13.0)
        centre = way.end.moved(radius + 4).point
        disc = np.array([centre])
        suits = way.profile.half_width < 7 and way.profile.backward and way.spine.length > 18
        if suits and not self.land.is_taken(disc, radius + _VERGE).any():
            island = radius - 8.0 if radius > 11 and self.chance.happens(0.5) else 0.0
            self.land.claim(disc, radius)
            self.plan.junctions.append(Junction(centre, [way], radius, island))
        else:
            self.plan.junctions.append(Junction(way.end.moved(1).point, [way]))


def _setbacks(branches: list[_Branch], corner_radius: float) -> list[float]:
    """Return how far from the centre each street must start to leave room for round corners."""
    setbacks = [_LEAST_SETBACK] * len(branches)
    for pair in combinations(range(len(branches)), 2):
        angle = math.acos(math.cos(branches[pair[0]].angle - branches[pair[1]].angle))
        if angle > 2.5:  # the two go on as one street
            continue
        for this, other in (pair, pair[::-1]):
            own = branches[this].profile.half_width
            crossing = branches[other].profile.half_width
            kerbs_meet = (crossing + own * math.cos(angle)) / math.sin(angle)
            setbacks[this] = max(setbacks[this], kerbs_meet + corner_radius)
    return setbacks


def _starts(centre: Pose, branches: list[_Branch], setbacks: list[float]) -> list[Pose]:
    pairs = zip(branches, setbacks, strict=True)
    return [centre.turned(branch.angle).moved(setback) for branch, setback in pairs]


def _sides(spine: Spine, profile: Profile) -> Points:
    return np.array([spine.shifted(profile.half_width), spine.shifted(-profile.half_width)])
