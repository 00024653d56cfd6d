"""Lines, crosswalks, stop signs and speed bumps."""

import numpy as np

from worldbatch.drive.towns.chance import Chance
from worldbatch.drive.towns.curves import Points, Pose
from worldbatch.drive.towns.streets import Junction, Plan, Rank, StopSign, Way


def add_paint(chance: Chance, plan: Plan) -> None:
    for street in plan.streets:
        profile = street.profile
        if profile.speed > 9 or profile.rank == Rank.MAIN:
            plan.lines += _lines(street) + _lines(street.opposite)
            if profile.forward and profile.backward and not profile.median:
                plan.lines.append(street.spine.shifted(profile.divider))
        elif profile.rank == Rank.RESIDENTIAL and street.spine.length > 40 and chance.happens(0.3):
            middle = street.spine.pose(street.spine.length / 2)
            plan.speed_bumps.append(_band(middle, 2.0, profile.half_width))
    for junction in plan.junctions:
        if len(junction.arms) > 2 and all(arm.profile.rank != Rank.AISLE for arm in junction.arms):
            _mark_junction(chance, plan, junction)


def _lines(way: Way) -> list[Points]:
    """Return the lines between a way's lanes, and beside a median or a shoulder."""
    profile = way.profile
    if not profile.forward:
        return [way.spine.shifted(profile.offset(0))] if profile.shoulder > 1 else []
    first = 0 if profile.median else 1
    last = profile.forward if profile.shoulder > 1 else profile.forward - 1
    return [way.spine.shifted(profile.offset(lanes)) for lanes in range(first, last + 1)]


def _mark_junction(chance: Chance, plan: Plan, junction: Junction) -> None:
    major = min(arm.profile.rank for arm in junction.arms)
    crosswalk_share = chance.pick({0.0: 0.3, 0.5: 0.3, 1.0: 0.4})
    for arm in junction.arms:
        profile = arm.profile
        if chance.happens(crosswalk_share):
            plan.crosswalks.append(_band(arm.end.moved(0.3), 3.0, profile.half_width))
        if profile.rank > major and profile.forward == 1 and not (junction.radius or junction.lit):
            plan.stop_signs.append(StopSign(arm.end.place([-1j * (profile.half_width + 1)]), arm))


def _band(start: Pose, length: float, half_width: float) -> Points:
    """Return a rectangle across a street. Its first side runs from kerb to kerb."""
    return start.place(half_width * np.array([1j, -1j, -1j, 1j]) + np.array([0, 0, length, length]))
