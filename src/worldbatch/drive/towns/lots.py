"""Parking lots: parallel aisles lined with stalls, between a front and a back cross aisle."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from worldbatch.drive.towns.chance import Chance
from worldbatch.drive.towns.curves import Pose, round_corners, straight
from worldbatch.drive.towns.land import Land
from worldbatch.drive.towns.streets import Junction, Plan, Profile, Rank, Spot, Way

AISLE_SPEED = 4.5  # no street is this slow
_AISLE = Profile(Rank.AISLE, speed=AISLE_SPEED, lane_width=3.5)
_STALL_DEPTH = 5.5
_PITCH = 2 * (_AISLE.half_width + _STALL_DEPTH)  # between neighbouring aisles
_SETBACK = 6.5  # from the middle of a crossing to the start of its aisles
_PLANTER = np.array([2, 1.5 - 0.8j, -1.5 - 0.8j, -2, -1.5 + 0.8j, 1.5 + 0.8j, 2])  # clockwise


class _Lot(NamedTuple):
    """A lot in the frame of its entrance, x inwards and y to the left."""

    entrance: Pose
    aisles: list[float]  # y of each, ascending; one is in line with the entrance
    length: int  # of an aisle, between its crossings

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """The front, back, right and left kerbs."""
        front = _SETBACK - _AISLE.half_width
        back = 3 * _SETBACK + self.length + _AISLE.half_width
        return front, back, self.aisles[0] - _PITCH / 2, self.aisles[-1] + _PITCH / 2


def try_lot(chance: Chance, land: Land, plan: Plan, access: Way) -> bool:
    """Build a lot at the end of a way if one fits, trying smaller ones after larger."""
    for count, longest in ((chance.randint(2, 3), 38), (2, 26), (2, 18)):
        first = -chance.randrange(count)
        aisles = [(first + index) * _PITCH for index in range(count)]
        lot = _Lot(access.end, aisles, chance.randint(16, longest))
        front, back, right, left = lot.bounds
        grid = np.linspace(front + 4, back - 4, 8)[:, None] + 1j * np.linspace(
            right + 4, left - 4, 7
        )
        ground = lot.entrance.place(grid.ravel())
        if not land.is_taken(ground, 8.0).any():
            land.claim(ground, 5.5)
            _add_aisles(chance, plan, lot, access)
            _add_kerbs(chance, plan, lot, access.profile.half_width)
            return True
    return False


def _add_aisles(chance: Chance, plan: Plan, lot: _Lot, access: Way) -> None:
    stall_width = chance.uniform(2.55, 2.9)
    fronts = []
    backs = []
    for left in lot.aisles:
        start = lot.entrance.moved(2 * _SETBACK, left)
        aisle = plan.add_street(straight(start, lot.length), _AISLE)
        arms = [aisle.opposite] if left else [aisle.opposite, access]
        fronts.append(Junction(start.moved(-_SETBACK).point, arms))
        backs.append(Junction(aisle.end.moved(_SETBACK).point, [aisle]))
        for way in (aisle, aisle.opposite):
            _add_stalls(chance, plan, way, stall_width)
    for right_end, left_end in (*pairwise(fronts), *pairwise(backs)):
        start = Pose(right_end.centre, 1j * lot.entrance.direction).moved(_SETBACK)
        link = plan.add_street(straight(start, round(_PITCH - 2 * _SETBACK)), _AISLE)
        right_end.arms.append(link.opposite)
        left_end.arms.append(link)
    plan.junctions += fronts + backs


def _add_stalls(chance: Chance, plan: Plan, way: Way, width: float) -> None:
    count = int(way.spine.length // width)
    first = way.start.moved((way.spine.length - count * width) / 2, -_AISLE.half_width)
    into = Pose(first.point, -1j * first.direction)
    plan.lines += [
        into.moved(left=index * width).place([0.4, _STALL_DEPTH]) for index in range(count + 1)
    ]
    middles = [into.moved(_STALL_DEPTH / 2 - 0.2, (index + 0.5) * width) for index in range(count)]
    if chance.happens(0.5):  # a planter takes the place of a stall
        corners = _PLANTER * chance.uniform(0.5, 1.0)
        plan.edges.append(middles.pop(chance.randrange(1, count - 1)).place(corners))
    plan.stall_rows.append([Spot(pose, way, run_in=0.0) for pose in middles])


def _add_kerbs(chance: Chance, plan: Plan, lot: _Lot, mouth: float) -> None:
    """Add the lot's outline, and an island at each end of every double row of stalls."""
    front, back, right, left = lot.bounds
    flare = [chance.uniform(0, 3) for _ in range(4)]  # so that no two sides are parallel
    corners = [(0, -mouth), (front, -mouth), (front, right), (back + flare[0], right - flare[1])]
    corners += [(back + flare[2], left + flare[3]), (front, left), (front, mouth), (0, mouth)]
    plan.edges.append(lot.entrance.place(round_corners([complex(*xy) for xy in corners], 2.0)))

    side = 1j * (_STALL_DEPTH - 0.9)
    island = round_corners([-1, side - 1, side + 1, 1 - side, -1 - side, -1], 0.95)  # clockwise
    for aisle in lot.aisles[:-1]:
        for ahead in (2 * _SETBACK - 1.2, 2 * _SETBACK + lot.length + 1.2):
            plan.edges.append(lot.entrance.moved(ahead, aisle + _PITCH / 2).place(island))
