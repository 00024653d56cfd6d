"""Traffic lights, stop signs and road markings.

The lights' timing is drawn first, and the trips then fit themselves to it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.scene import TIME_STEP
from worldbatch.drive.scene.roads import LightState
from worldbatch.drive.towns.curves import Points, Pose
from worldbatch.drive.towns.motion import DURATION, STEPS, Motion
from worldbatch.drive.towns.streets import (
    Carriageway,
    Junction,
    LightTiming,
    Rng,
    StopSign,
    StreetClass,
    TownMap,
)

_AMBER = 3.0  # seconds
_ALL_RED = 1.0  # seconds in which the junction empties
_ZONE = 4.0  # metres past a stop line; more than any nose moves in a step
_SPARE = 0.3  # metres before a stop line that count as past it
_TIMES = np.arange(STEPS) * TIME_STEP


def add_lights(rng: Rng, town: TownMap) -> None:
    for junction in town.junctions:
        if rng.bernoulli(_odds_of_lights(junction)):
            _time_junction(rng, junction)


def light_states(timing: LightTiming) -> NDArray[np.uint8]:
    """Return the `LightState` of each step."""
    states = np.full(STEPS, LightState.STOP, dtype=np.uint8)
    states[(timing.green <= _TIMES) & (timing.red > _TIMES)] = LightState.CAUTION
    states[(timing.green <= _TIMES) & (timing.red - _AMBER > _TIMES)] = LightState.GO
    return states


def _odds_of_lights(junction: Junction) -> float:
    sections = [arm.section for arm in junction.arms]
    if (
        len(sections) < 3
        or junction.radius
        or any(it.street_class == StreetClass.AISLE for it in sections)
    ):
        return 0.0
    if any(it.forward > 1 for it in sections):
        return 0.8
    return (
        0.6
        if any(it.speed > 9 and it.street_class != StreetClass.RESIDENTIAL for it in sections)
        else 0.0
    )


def _time_junction(rng: Rng, junction: Junction) -> None:
    """Give one street green first. A log is so short that the lights change at most once."""
    major = max(junction.arms, key=lambda arm: arm.section.forward * arm.section.speed)
    major_first = rng.bernoulli(0.55)
    change = rng.uniform(0.5, DURATION + _AMBER) if rng.bernoulli(0.65) else math.inf
    if not major_first and rng.bernoulli(0.5):  # a major road seldom waits for long
        change = rng.uniform(0.5, DURATION / 2)
    first = LightTiming(-math.inf, change - _ALL_RED)
    second = LightTiming(change, math.inf)
    for arm in junction.arms:
        along_major = abs((arm.end.direction / major.end.direction).imag) < 0.3
        for lane in arm.lanes:
            lane.timing = first if along_major == major_first else second
    junction.lit = True


class RedLightViolation(NamedTuple):
    """The first moment at which a nose is over a stop line on red."""

    step: int
    depth: float  # metres past the line
    timing: LightTiming


class RedLights:
    """The stop lines that are red at some time, one across all the lanes of each approach."""

    def __init__(self, town: TownMap) -> None:
        self._timings: list[LightTiming] = []
        ways = []
        for way in town.ways:
            timing = way.lanes[0].timing if way.lanes else None
            if timing and (timing.green > 0 or timing.red <= DURATION):
                ways.append(way)
                self._timings.append(timing)
        ends = [(way.lanes[0].points.item(-1), way.lanes[-1].points.item(-1)) for way in ways]
        # [lines, 1], to broadcast over steps
        self._middle = np.array([(inner + outer) / 2 for inner, outer in ends])[:, None]
        self._reach = np.array([abs(inner - outer) / 2 + 3.0 for inner, outer in ends])[:, None]
        self._frame = np.array([way.end.direction.conjugate() for way in ways])[:, None]
        # A crossing lies between two steps, and neither may be red.
        green, red = np.array(self._timings).reshape(-1, 2).T[..., None]
        self._red = (green + 1.5 * TIME_STEP > _TIMES) | (red - 1.5 * TIME_STEP < _TIMES)

    def violation(self, length: float, motion: Motion) -> RedLightViolation | None:
        if not self._timings:
            return None
        nose = (motion.position + length / 2 * motion.direction - self._middle) * self._frame
        over = (nose.real > -_SPARE) & (nose.real < _ZONE) & (np.abs(nose.imag) < self._reach)
        steps, lines = (over & self._red & motion.valid).T.nonzero()
        if not len(steps):
            return None
        onward = np.flatnonzero((motion.direction[steps] * self._frame[lines, 0]).real > 0)
        if not len(onward):
            return None
        step = steps.item(onward[0])
        line = lines.item(onward[0])
        return RedLightViolation(step, nose.item(line, step).real, self._timings[line])


def add_paint(rng: Rng, town: TownMap) -> None:
    for street in town.streets:
        section = street.section
        if section.speed > 9 or section.street_class == StreetClass.MAIN:
            town.lines += _lines(street) + _lines(street.opposite)
            if section.forward and section.backward and not section.median:
                town.lines.append(street.centreline.shifted(section.divider))
        elif (
            section.street_class == StreetClass.RESIDENTIAL
            and street.centreline.length > 40
            and rng.bernoulli(0.3)
        ):
            middle = street.centreline.pose(street.centreline.length / 2)
            town.speed_bumps.append(_band(middle, 2.0, section.half_width))
    for junction in town.junctions:
        if len(junction.arms) > 2 and all(
            arm.section.street_class != StreetClass.AISLE for arm in junction.arms
        ):
            _mark_junction(rng, town, junction)


def _lines(way: Carriageway) -> list[Points]:
    """Return the lines between a way's lanes, and beside a median or a shoulder."""
    section = way.section
    if not section.forward:
        return [way.centreline.shifted(section.offset(0))] if section.shoulder > 1 else []
    first = 0 if section.median else 1
    last = section.forward if section.shoulder > 1 else section.forward - 1
    return [way.centreline.shifted(section.offset(lanes)) for lanes in range(first, last + 1)]


def _mark_junction(rng: Rng, town: TownMap, junction: Junction) -> None:
    major = min(arm.section.street_class for arm in junction.arms)
    crosswalk_share = rng.weighted_choice({0.0: 0.3, 0.5: 0.3, 1.0: 0.4})
    for arm in junction.arms:
        section = arm.section
        if rng.bernoulli(crosswalk_share):
            town.crosswalks.append(_band(arm.end.moved(0.3), 3.0, section.half_width))
        if (
            section.street_class > major
            and section.forward == 1
            and not (junction.radius or junction.lit)
        ):
            town.stop_signs.append(StopSign(arm.end.place([-1j * (section.half_width + 1)]), arm))


def _band(start: Pose, length: float, half_width: float) -> Points:
    """Return a rectangle across a street. Its first side runs from kerb to kerb."""
    return start.place(half_width * np.array([1j, -1j, -1j, 1j]) + np.array([0, 0, length, length]))
