"""Slow, obvious versions of the driving kernels, in float64 and complex numbers."""

import cmath
import math
from dataclasses import replace

import numpy as np


def bicycle(position, heading, speed, length, acceleration, steering):
    after = min(max(speed + 0.1 * acceleration, -5), 100)
    mean, slip = (speed + after) / 2, math.atan(math.tan(steering) / 2)
    turn = 0.1 * mean * math.cos(slip) * math.tan(steering) / length
    return position + 0.1 * mean * cmath.exp(1j * (heading + slip)), heading + turn, after


def corners(agents, index, grow=0.0):
    length, width = agents.length[index] / 2 + grow, agents.width[index] / 2 + grow
    local = np.array([1, -1, -1, 1]) * length + 1j * np.array([1, 1, -1, -1]) * width
    return agents.x[index] + 1j * agents.y[index] + local * cmath.exp(1j * agents.heading[index])


def _left_of(a, b, point):
    return ((point - a) * np.conj(b - a)).imag > 0


def _sides(box):
    return box, np.roll(box, -1)


def touches_segments(box, begin, end):
    """Whether a segment crosses a side of the box, or has an end inside it."""
    a, b = (side[:, None] for side in _sides(box))
    crosses = (_left_of(a, b, begin) != _left_of(a, b, end)) & (
        _left_of(begin, end, a) != _left_of(begin, end, b)
    )
    return bool(crosses.any() or _left_of(a, b, begin).all(axis=0).any())


def collided(agents, index, grow=0.0):
    own = corners(agents, index, grow)
    near = agents.present & (np.hypot(agents.x - agents.x[index], agents.y - agents.y[index]) < 30)
    others = (corners(agents, other) for other in np.flatnonzero(near) if other != index)
    return any(
        touches_segments(own, *_sides(box)) or touches_segments(box, *_sides(own)) for box in others
    )


def overlaps(agents):
    return np.array([collided(agents, index, 1e-3) for index in range(len(agents))])


def swept(before, after, index, grow):
    """Whether a box touches another at any of many moments between two looks."""
    near = np.flatnonzero(np.hypot(after.x - after.x[index], after.y - after.y[index]) < 16)
    before, after, index = before[near], after[near], np.searchsorted(near, index)
    turn = np.angle(np.exp(1j * (after.heading - before.heading))) * before.present
    x, y = (after.x - before.x) * before.present, (after.y - before.y) * before.present
    moments = (
        replace(after, x=after.x - x * ago, y=after.y - y * ago, heading=after.heading - turn * ago)
        for ago in np.linspace(0, 1, 60 if grow > 0 else 4, endpoint=False)
    )
    return any(collided(each, index, grow) for each in moments)


def segments(scene, kind):
    lines = [road.points @ (1, 1j) for road in scene.roads if road.type == kind]
    return np.concatenate([line[:-1] for line in lines]), np.concatenate(
        [line[1:] for line in lines]
    )


def nearest_points(point, begin, end):
    share = ((point - begin) * np.conj(end - begin)).real / np.maximum(abs(end - begin) ** 2, 1e-12)
    return begin + share.clip(0, 1) * (end - begin)


def seen_from(agents, index, points):
    return (points - agents.x[index] - 1j * agents.y[index]) * cmath.exp(
        -1j * agents.heading[index]
    )


def nearest_partners(agents, index, slots, radius, lookahead):
    places = seen_from(agents, index, agents.x + 1j * agents.y)
    others = [i for i in np.flatnonzero(agents.present & (abs(places) <= radius)) if i != index]
    return sorted(others, key=lambda i: abs(places[i] - lookahead * agents.speed[index]))[:slots]


def plain_partner(agents, index, other):
    place = seen_from(agents, index, agents.x[other] + 1j * agents.y[other]) / 50
    turn = agents.heading[other] - agents.heading[index]
    size = agents.width[other] / 15, agents.length[other] / 30
    return place.real, place.imag, *size, math.cos(turn), math.sin(turn), agents.speed[other] / 100


def close_partner(agents, index, other):
    """For a partner that moves along its heading."""
    place = seen_from(agents, index, agents.x[other] + 1j * agents.y[other])
    facing = cmath.exp(1j * (agents.heading[other] - agents.heading[index]))
    velocity, bearing = agents.speed[other] * facing - agents.speed[index], place / abs(place)
    length, width = agents.length[other], agents.width[other]
    along = (agents.length[index] + length * abs(facing.real) + width * abs(facing.imag)) / 2
    across = (agents.width[index] + length * abs(facing.imag) + width * abs(facing.real)) / 2
    gap, drift = (complex(v.real / along, v.imag / across) for v in (place, velocity))
    time = min(max(-(gap * drift.conjugate()).real / (abs(drift) ** 2 + 1e-3), 0), 3)
    miss = gap + time * drift
    near = [1, *_pair(bearing), *_pair(facing), *_pair(velocity / 10), length / 5, width / 2]
    risky = [1, *_pair(miss), time / 3, *_pair(bearing), velocity.imag / 10]
    risk = 3 / ((1 + abs(miss) ** 2 / 2) * (1 + time))
    return *np.multiply(near, 8 / (abs(place) + 4)), *np.multiply(risky, risk)


def _pair(value):
    return value.real, value.imag
