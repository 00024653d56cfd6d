"""Speed-limit signs, which overrule <speed> records, as the standard says.

A sign holds from its s up to the next sign, to a <speed> that changes the limit, or to the end of
a turn in a junction.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from worldbatch.drive.formats.opendrive.catalogues import Sign, describe, sign_of
from worldbatch.drive.formats.opendrive.network import METRES_A_SECOND, Network, RoadRecord
from worldbatch.drive.formats.opendrive.sections import Lane, Sections, all_lanes
from worldbatch.drive.formats.opendrive.signals import is_light, omit, places_ruled, s_of
from worldbatch.drive.formats.opendrive.xml import Element, within
from worldbatch.drive.scene.fields import MAX_SPEED
from worldbatch.drive.scene.roads import NO_JUNCTION

LIFTED = math.inf  # the limit of a sign that ends one, after which <speed> holds again

# The unit of a sign that names none.
_UNITS = {Sign.LIMIT_KMH: "km/h", Sign.LIMIT_MPH: "mph", Sign.LIMIT_TENS: "km/h"}
_MOST_TENS = 12
# Of <speed> in a signal's <semantics>.
_LIMIT_MEANINGS = {"maximum", "zone"}
_END_MEANINGS = {"maximumEnd", "zoneEnd"}
_TURN = math.radians(45)  # a junction's lane that bends more leaves the sign's street


class SpeedSign(NamedTuple):
    element: Element  # a <signal>, or a <signalReference> to one
    road: RoadRecord
    s: float
    limit: float  # m/s


def read_speed_signs(network: Network) -> list[SpeedSign]:
    signs = []
    for road in network.roads.values():
        with within(f"road {road.id}"):
            for element in road.element.find_all("signals", "signal"):
                if limit := _limit(element, road, network):
                    signs.append(SpeedSign(element, road, s_of(element, road), limit))
    limits = {sign.element.text("id", ""): sign.limit for sign in signs}
    for road in network.roads.values():
        with within(f"road {road.id}"):
            for element in road.element.find_all("signals", "signalReference"):
                if limit := limits.get(element.text("id")):
                    signs.append(SpeedSign(element, road, s_of(element, road), limit))
    return signs


def _limit(signal: Element, road: RoadRecord, network: Network) -> float | None:
    """Return the limit that a signal sets, or None if it sets none."""
    sign = sign_of(signal)
    meanings = {each.text("type", ""): each for each in signal.find_all("semantics", "speed")}
    if stated := [each for kind, each in meanings.items() if kind in _LIMIT_MEANINGS]:
        source = stated[0]
    elif sign is Sign.END_OF_LIMIT or meanings.keys() & _END_MEANINGS:
        return LIFTED
    elif sign in _UNITS:
        source = signal
    elif _may_be_a_limit(signal, sign):
        raise signal.error(
            f"{describe(signal)} is unknown, and its value {signal.text('value'):.40} may be a "
            'speed limit. If so give it type="274" and a unit, and if not remove the value'
        )
    else:
        return None
    if (value := source.number("value", "-1")) <= 0:
        omit(network, road, signal, "a speed sign needs a value")
        return None
    unit = source.choice("unit", METRES_A_SECOND, signal.text("unit", "") or _UNITS.get(sign))
    if source is signal and sign is Sign.LIMIT_TENS and unit == "km/h" and value <= _MOST_TENS:
        value *= 10
    if _is_converted(value):
        unit = "m/s"
    if (limit := value * METRES_A_SECOND[unit]) > MAX_SPEED:
        raise source.error(f"value is {limit:g} m/s; it must be up to {MAX_SPEED:g}")
    return limit


def _may_be_a_limit(signal: Element, sign: Sign) -> bool:
    """Tell whether a signal that is no known speed sign holds what looks like a speed."""
    if signal.find("semantics") or is_light(signal) or sign not in (Sign.OTHER, Sign.UNKNOWN):
        return False
    unit = signal.text("unit", "").lower()
    is_speed = unit in METRES_A_SECOND or (sign is Sign.UNKNOWN and not unit)
    return is_speed and signal.number("value", "-1") > 0


def _is_converted(value: float) -> bool:
    """Tell whether a sign's value is in m/s, whatever its unit says, as CommonRoad writes it.

    Signs show whole numbers, and this is none but is a round speed once converted.
    """
    posted = (value / METRES_A_SECOND[unit] for unit in ("km/h", "mph"))
    is_round = any(math.isclose(each, 5 * round(each / 5), rel_tol=1e-6) for each in posted)
    return is_round and not value.is_integer()


def apply_speed_signs(signs: Sequence[SpeedSign], network: Network, sections: Sections) -> None:
    """Set the limits of linked lanes, whose sections are cut at the signs."""
    if not signs:
        return
    followers = defaultdict(list)
    for lane in all_lanes(sections):
        followers[_main_predecessor(lane)].append(lane)
    at_starts: dict[Lane, float] = {}
    at_ends: dict[Lane, float] = {}
    for sign in signs:
        with within(f"road {sign.road.id}"):
            for lane, metres in places_ruled(sign.element, sections[sign.road.id], network):
                posted = at_starts if metres <= lane.travelled[-1] / 2 else at_ends
                posted[lane] = min(sign.limit, posted.get(lane, LIFTED))
    # Each first lane that a sign rules, with the sign's limit and the <speed> where it stands.
    firsts = {
        follower: (limit, lane.speed_limit)
        for lane, limit in at_ends.items()
        for follower in followers[lane]
    }
    firsts |= {lane: (limit, lane.speed_limit) for lane, limit in at_starts.items()}
    limits = {}
    for first, (limit, recorded) in firsts.items():
        waiting = [first] if limit != LIFTED else []
        while waiting:
            lane = waiting.pop()
            if lane.speed_limit in (None, recorded):
                limits[lane] = limit
                if lane.junction == NO_JUNCTION or lane.turn < _TURN:
                    waiting += [each for each in followers[lane] if each not in firsts]
    for lane, limit in limits.items():
        lane.speed_limit = limit


def _main_predecessor(lane: Lane) -> Lane | None:
    """Return the straightest way into a lane, so that a ramp's limit ends where it merges.

    A lane that starts beside others is entered as they are.
    """
    ways = next((each.predecessors for each in _abreast(lane) if each.predecessors), [])
    return min(ways, key=lambda way: (way.width[-1] < way.width[0] / 2, way.turn), default=None)


def _abreast(lane: Lane) -> Iterator[Lane]:
    yield lane
    for side in "left", "right":
        other = lane
        while other := getattr(other, side):
            yield other
