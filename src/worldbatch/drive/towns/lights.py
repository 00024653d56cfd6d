"""Traffic lights. Their timing is drawn first, and the trips then fit themselves to it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.roads import LightState
from worldbatch.drive.scene import TIME_STEP
from worldbatch.drive.towns.chance import Chance
from worldbatch.drive.towns.motion import DURATION, STEPS, Motion
from worldbatch.drive.towns.streets import Junction, Plan, Rank, Timing

_AMBER = 3.0  # seconds
_ALL_RED = 1.0  # seconds in which the junction empties
_ZONE = 4.0  # metres past a stop line; more than any nose moves in a step
_SPARE = 0.3  # metres before a stop line that count as past it
_TIMES = np.arange(STEPS) * TIME_STEP


def add_lights(chance: Chance, plan: Plan) -> None:
    for junction in plan.junctions:
        if chance.happens(_odds_of_lights(junction)):
            _time_junction(chance, junction)


def light_states(timing: Timing) -> NDArray[np.uint8]:
    """Return the `LightState` of each step."""
    states = np.full(STEPS, LightState.STOP, dtype=np.uint8)
    states[(timing.green <= _TIMES) & (timing.red > _TIMES)] = LightState.CAUTION
    states[(timing.green <= _TIMES) & (timing.red - _AMBER > _TIMES)] = LightState.GO
    return states


def _odds_of_lights(junction: Junction) -> float:
    profiles = [arm.profile for arm in junction.arms]
    if len(profiles) < 3 or junction.radius or any(it.rank == Rank.AISLE for it in profiles):
        return 0.0
    if any(it.forward > 1 for it in profiles):
        return 0.8
    return 0.6 if any(it.speed > 9 and it.rank != Rank.RESIDENTIAL for it in profiles) else 0.0


def _time_junction(chance: Chance, junction: Junction) -> None:
    """Give one street green first. A log is so short that the lights change at most once."""
    major = max(junction.arms, key=lambda arm: arm.profile.forward * arm.profile.speed)
    major_first = chance.happens(0.55)
    change = chance.uniform(0.5, DURATION + _AMBER) if chance.happens(0.65) else math.inf
    if not major_first and chance.happens(0.5):  # a major road seldom waits for long
        change = chance.uniform(0.5, DURATION / 2)
    first = Timing(-math.inf, change - _ALL_RED)
    second = Timing(change, math.inf)
    for arm in junction.arms:
        along_major = abs((arm.end.direction / major.end.direction).imag) < 0.3
        for lane in arm.lanes:
            lane.timing = first if along_major == major_first else second
    junction.lit = True


class Breach(NamedTuple):
    """The first moment at which a nose is over a stop line on red."""

    step: int
    depth: float  # metres past the line
    timing: Timing


class RedLights:
    """The stop lines that are red at some time, one across all the lanes of each approach."""

    def __init__(self, plan: Plan) -> None:
        self._timings: list[Timing] = []
        ways = []
        for way in plan.ways:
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

    def breach(self, length: float, motion: Motion) -> Breach | None:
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
        return Breach(step, nose.item(line, step).real, self._timings[line])
