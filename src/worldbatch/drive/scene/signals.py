"""The stop lines of a scene: where traffic halts for a light or a stop sign."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.scene import Scene
from worldbatch.drive.scene.fields import MAX_TABLE, Flags, Floats, check_limit
from worldbatch.drive.scene.lane_graph import (
    NOWHERE,
    Indices,
    LaneTable,
    Points,
    Poses,
    cheapest,
    components,
    driving_side,
    is_same_level,
    label_junctions,
    near_pairs,
    places_by_id,
    run_starts,
)
from worldbatch.drive.scene.roads import Light, LightState, Road, RoadType


class SignalKind(IntEnum):
    """What rules a stop line. Stores hold these values."""

    LIGHT = 0
    STOP_SIGN = 1
    PLANNED_LIGHT = 2  # at a junction without logged lights; dark unless lights are cycled
    CYCLED_LIGHT = 3  # a map's own light, which has no log


class LightColour(IntEnum):
    """What a stop line shows. From red on, a higher value permits more. Stores hold these."""

    DARK = 0
    RED = 1
    AMBER = 2
    GREEN = 3


MAX_PHASES = 4  # of a junction whose lights state none

# Flashing red stays dark: traffic may go on after a halt, which it may not on red.
_COLOURS = np.full(len(LightState), LightColour.DARK, dtype=np.uint8)
_COLOURS[[LightState.STOP, LightState.ARROW_STOP]] = LightColour.RED
_COLOURS[[LightState.CAUTION, LightState.ARROW_CAUTION]] = LightColour.AMBER
_COLOURS[[LightState.GO, LightState.ARROW_GO]] = LightColour.GREEN

_SAME_LINE = 1.5  # metres; under half a lane
_SAME_POST = 10.0  # metres along a lane between a light and a sign for the same junction
_SAME_WAY = np.radians(45)  # between lanes that leave one stop line
_APPROACH_GAP = np.radians(20)  # between the headings of two approaches, at least
_TURN = np.radians(45)  # a short lane that bends more is in a junction
_LIGHT_REACH = 4.0  # metres from a light's stop point to its lane
_SIGN_REACH = 14.0  # metres from a sign to the nearest stop line that it rules
_SIGN_HEIGHT = 2.0  # metres; Waymo gives the height of the plate, not of the ground
_ROADSIDE = 6.0  # metres from a sign to the lane beside it
_ABREAST = 5.0  # metres between the stop lines of neighbouring lanes
_TO_THE_MIDDLE = 12.0  # metres from a stop line to the middle of a usual junction


class Signals(NamedTuple):
    """Stop lines, each about one lane wide, in the dataset's frame."""

    points: Floats  # [lines, 2], metres, the line's middle, on a lane's centre
    headings: Floats  # [lines], radians, of travel
    z: Floats  # [lines], metres, of the ground, or 0 without heights
    kinds: Indices  # [lines], of `SignalKind`
    colours: NDArray[np.uint8]  # [steps, lines], as logged; DARK unless the kind is LIGHT
    junctions: Indices  # [lines], numbered from 0 without gaps
    phases: Indices  # [lines], the turn in which a cycled light is green; 0 for a stop sign
    phase_counts: Indices  # [lines], the turns of the line's junction, at least 2


def find_signals(scene: Scene, lanes: Sequence[Road], links: Indices) -> Signals:
    """Return the stop lines on `lanes`, given what `link_lanes` returns for them.

    A light or a sign that is near no lane has none. In a scene that logs no light, lights are
    planned for each junction with three or more approaches and no stop sign.
    """
    steps = scene.valid.shape[1]
    sign = RoadType.STOP_SIGN  # looked up once, for a map has thousands of roads
    signs = [road for road in scene.roads if road.type is sign]
    entries = NOWHERE
    labels = np.empty(0, np.intp)
    at_signs = NOWHERE
    lit = NOWHERE
    lights: list[Light] = []
    if len(lanes):
        finder = _LineFinder(lanes, links)
        entries = finder.entries
        labels = finder.entry_labels
        at_signs = finder.at_signs(signs)
        if scene.lights:
            placed, lit = finder.at_lights(scene.lights)
            lights = [scene.lights[index] for index in placed]

    planned = NOWHERE if scene.lights else entries
    poses, kinds, colours, lines = _merge(lit, lights, steps, at_signs, planned)
    # A line with several lights, one for each way out of its lane, follows the first to turn green.
    leaders = dict(sorted(zip(lines.tolist(), lights, strict=True), key=_latest_first))
    junctions = _with_stated_junctions(_group(poses, kinds, entries, labels), leaders)
    kept = (kinds != SignalKind.PLANNED_LIGHT) | _needs_lights(poses, kinds, junctions)
    poses = poses.take(kept)
    kinds = kinds[kept]
    junctions = _renumber(junctions[kept])[1]
    headings = np.angle(poses.direction)
    phases, phase_counts = _phases(headings, kinds, junctions)
    _apply_stated_phases(phases, phase_counts, junctions, leaders)
    return Signals(
        np.column_stack([poses.point.real, poses.point.imag]),
        headings,
        np.where(np.isnan(poses.z), 0.0, poses.z),
        kinds,
        np.ascontiguousarray(colours[kept].T),
        junctions,
        phases,
        phase_counts,
    )


def find_yield_lines(scene: Scene, lanes: Sequence[Road], links: Indices) -> Poses:
    """Return the places on `lanes` at which traffic gives way, some more than once.

    A light overrules a yield sign beside it, whose line would else hide the light's from a driver.
    """
    signs = [road for road in scene.roads if road.type is RoadType.YIELD_SIGN]
    if not (signs and lanes):
        return NOWHERE
    finder = _LineFinder(lanes, links)
    lines = finder.at_signs(signs)
    if not scene.lights:
        return lines
    overruled, _ = _coincident(lines, finder.at_lights(scene.lights)[1], _SAME_POST)
    return lines.take(_others(overruled, len(lines.point)))


# Lights and signs


class _LineFinder:
    """Places all of a map's lights or signs at once, which is several times faster than each."""

    def __init__(self, lanes: Sequence[Road], links: Indices) -> None:
        self._table = table = LaneTable(lanes)
        self._places = places_by_id(lanes)
        labels = label_junctions(table, links)
        source, target = links.T
        # Maps cut some lanes in the middle of a junction, where nobody should stop.
        self._usable: Flags = table.starts.direction != 0
        self._usable[target[(labels[source] == labels[target]) & (labels[source] >= 0)]] = False
        entering = self._usable & table.for_cars & (labels >= 0)
        self.entries = table.starts.take(entering)
        self.entry_labels = labels[entering]

        # Where a side street only merges, or the map is cropped, no lanes cross. Some turn.
        turn = table.ends.direction * table.starts.direction.conj()
        turning = (turn.real < np.cos(_TURN)) & (table.lengths < 3 * _SIGN_REACH)
        self._through: Flags = (labels >= 0) | turning

    def at_lights(self, lights: Sequence[Light]) -> tuple[Indices, Poses]:
        """Return the indices of the lights that are near a lane, and their places on it."""
        points = np.array([light.point for light in lights]) @ (1, 1j)
        named = self._named([(light.lane,) for light in lights])
        placed, poses = self._table.project(points, *named, _LIGHT_REACH)
        lost = _others(placed, len(points))
        found, nearest = self._table.nearest(points[lost], _LIGHT_REACH)
        return np.concatenate([placed, lost[found]]), _joined([poses, nearest])

    def at_signs(self, signs: Sequence[Road]) -> Poses:
        """Return the places on all the lanes that these signs rule, some more than once."""
        stated = self._stated([sign for sign in signs if sign.stops is not None])
        return _joined([stated, self._unstated([sign for sign in signs if sign.stops is None])])

    def _stated(self, signs: Sequence[Road]) -> Poses:
        stops = [pair for sign in signs for pair in zip(sign.lanes, sign.stops or (), strict=True)]
        owners, lanes = self._named([(lane,) for lane, _ in stops])
        metres = np.array([metres for _, metres in stops])[owners]
        has_length = self._table.lengths[lanes] > 0
        return self._table.along(lanes[has_length], metres[has_length]) if stops else NOWHERE

    def _unstated(self, signs: Sequence[Road]) -> Poses:
        if not signs:
            return NOWHERE
        points = np.array([sign.points[0] for sign in signs]) @ (1, 1j)
        owners, lanes = self._named([sign.lanes for sign in signs])
        # On a map that names them, a sign without lanes is for an aisle that has no centre line.
        if len(lanes):
            return _joined(self._ruled(points[owners], lanes))
        z = np.array([np.nan if sign.z is None else sign.z[0] for sign in signs])
        return _joined(self._inferred(points, z - _SIGN_HEIGHT))

    def _named(self, ids: Sequence[Sequence[int]]) -> tuple[Indices, Indices]:
        """Return which list names each lane that the map has, and that lane."""
        places = self._places
        pairs = [(owner, places[id]) for owner, own in enumerate(ids) for id in own if id in places]
        owners, lanes = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
        return owners, lanes

    def _ruled(self, signs: Points, lanes: Indices) -> list[Poses]:
        """Stop at the start of a lane through a junction, and at the end of any other."""
        table = self._table
        signs = signs[self._usable[lanes]]
        lanes = lanes[self._usable[lanes]]
        to_start = np.abs(table.starts.point[lanes] - signs)
        to_end = np.abs(table.ends.point[lanes] - signs)
        # A bend in a street counts as a turn too, but then its start is not the end by the sign.
        at_start = (to_start <= to_end) | (self._through[lanes] & (to_start < _SIGN_REACH))
        midblock = np.minimum(to_start, to_end) > 2 * _SIGN_REACH
        return [
            table.starts.take(lanes[at_start & ~midblock]),
            table.ends.take(lanes[~at_start & ~midblock]),
            table.project(signs, midblock.nonzero()[0], lanes[midblock], _SIGN_REACH)[1],
        ]

    def _inferred(self, signs: Points, z: Floats) -> list[Poses]:
        """Stop at the junction that a sign stands before, or far from any, beside the sign."""
        mouths = self._table.starts.take(self._usable & self._table.for_cars & self._through)
        owners, near = near_pairs(signs, mouths.point, 2 * _SIGN_REACH)
        on_level = is_same_level(z[owners], mouths.z[near])
        owners = owners[on_level]
        mouths = mouths.take(near[on_level])
        lone = _others(owners, len(signs))
        found, beside = self._table.nearest(signs[lone], _ROADSIDE)
        side = driving_side(self._table.points + self._table.moves / 2, self._table.moves) or 1
        return [
            _approaches(signs, owners, mouths, side),
            beside.take(is_same_level(beside.z, z[lone[found]])),
        ]


def _joined(parts: list[Poses]) -> Poses:
    return Poses(*map(np.concatenate, zip(*parts, strict=True)))


def _approaches(signs: Points, owners: Indices, mouths: Poses, side: int) -> Poses:
    """Return the mouths of the approach that each sign rules, given the sign that each is near."""
    # A sign is level with its line and on the driving side. Seen from the cross street, the same
    # sign is either on the other side or beyond the junction.
    offset = (signs[owners] - mouths.point) / mouths.direction
    ahead = offset.real
    inward = offset.imag * side
    misfit = np.maximum(2 * ahead, -ahead) + np.maximum(3 * inward, -0.7 * inward)
    best = cheapest(owners, misfit, _SIGN_REACH)
    best_of_sign = np.full(len(signs), -1)
    best_of_sign[owners[best]] = best
    leader = best_of_sign[owners]

    aside = (mouths.point - mouths.point[leader]) / mouths.direction[leader]
    parallel = (mouths.direction / mouths.direction[leader]).real > np.cos(_APPROACH_GAP)
    abreast = ((leader >= 0) & parallel & (np.abs(aside.real) < _ABREAST)).nonzero()[0]
    abreast = abreast[np.lexsort((aside.imag[abreast], owners[abreast]))]
    # A gap wider than a lane is an island, beyond which the sign does not count.
    breaks = run_starts(owners[abreast])
    breaks[1:] |= aside.imag[abreast[1:]] - aside.imag[abreast[:-1]] > _ABREAST
    rows = np.zeros(len(owners), dtype=np.intp)
    rows[abreast] = breaks.cumsum()
    return mouths.take(abreast[rows[abreast] == rows[leader[abreast]]])


def _others(indices: Indices, count: int) -> Indices:
    """Return the numbers below `count` that are not among these."""
    return np.flatnonzero(np.bincount(indices, minlength=count) == 0)


# Lines, junctions and phases


def _coincident(these: Poses, those: Poses, reach: float = _SAME_LINE) -> tuple[Indices, Indices]:
    """Return the pairs that are on one lane, and within `reach` metres of each other."""
    one, other = near_pairs(these.point, those.point, reach)
    aside = ((these.point[one] - those.point[other]) * those.direction[other].conj()).imag
    aligned = (these.direction[one] * those.direction[other].conj()).real > np.cos(_SAME_WAY)
    same = aligned & (np.abs(aside) <= _SAME_LINE) & is_same_level(these.z[one], those.z[other])
    return one[same], other[same]


def _merge(
    lit: Poses, lights: Sequence[Light], steps: int, at_signs: Poses, planned: Poses
) -> tuple[Poses, Indices, NDArray[np.uint8], Indices]:
    """Make one line of all those in one place.

    Return the lines' poses, kinds and colours, and the line of each light.
    """
    is_logged = np.array([len(light.states) > 0 for light in lights], bool)
    states = np.zeros((len(lights), steps), np.uint8)
    for index in np.flatnonzero(is_logged).tolist():
        states[index] = lights[index].states
    parts = [lit, at_signs, planned]
    poses = _joined(parts)
    kinds = np.array([SignalKind.LIGHT, SignalKind.STOP_SIGN, SignalKind.PLANNED_LIGHT]).repeat(
        [len(part.z) for part in parts]
    )
    kinds[: len(states)][(states == LightState.FLASHING_STOP.value).any(axis=1)] = (
        SignalKind.STOP_SIGN
    )
    first, groups = _renumber(components(len(kinds), *_coincident(poses, poses)))

    check_limit("stop lines times steps", len(first) * states.shape[1], MAX_TABLE)
    colours = np.full((len(first), states.shape[1]), LightColour.DARK, dtype=np.uint8)
    for group, own in zip(groups.tolist(), _COLOURS[states], strict=False):
        np.maximum(colours[group], own, out=colours[group])
    # A light that shows a colour overrules a sign or flashing red, and those one that never does.
    merged = kinds[first]
    merged[groups[kinds == SignalKind.STOP_SIGN]] = SignalKind.STOP_SIGN
    lines = groups[: len(lights)]
    merged[lines[~is_logged]] = SignalKind.CYCLED_LIGHT
    merged[colours.any(axis=1)] = SignalKind.LIGHT

    # Turns bend away from their first metre on, to both sides.
    directions = np.zeros(len(first), dtype=np.complex128)
    np.add.at(directions, groups, poses.direction)
    unit = np.exp(1j * np.angle(directions))
    return poses.take(first)._replace(direction=unit), merged, colours, lines


def _renumber(labels: Indices) -> tuple[Indices, Indices]:
    """Return the distinct labels, and the place of each label among them."""
    distinct = np.bincount(labels).nonzero()[0]
    return distinct, distinct.searchsorted(labels)


def _group(poses: Poses, kinds: Indices, entries: Poses, labels: Indices) -> Indices:
    """Number the lines by junction, given the lanes' entries to junctions and their labels."""
    count = len(kinds)
    line, entry = _coincident(poses, entries)
    # The lines of lights and signs may stand short of an entry, so those that point at about the
    # same place belong together too.
    middles: Points = poses.point + _TO_THE_MIDDLE * poses.direction
    posted = np.flatnonzero(kinds != SignalKind.PLANNED_LIGHT)
    one, other = near_pairs(middles[posted], middles, 1.8 * _TO_THE_MIDDLE)
    one = posted[one]
    off_entry = np.bincount(line, minlength=count) == 0
    is_light = (kinds == SignalKind.LIGHT) | (kinds == SignalKind.CYCLED_LIGHT)
    lit = is_light[one] & is_light[other]
    together = (lit | off_entry[one]) & is_same_level(poses.z[one], poses.z[other])
    roots = components(
        count + labels.max(initial=0) + 1,
        np.concatenate([line, one[together]]),
        np.concatenate([count + labels[entry], other[together]]),
    )
    return roots[:count]


def _latest_first(line: tuple[int, Light]) -> float:
    phase = line[1].phase
    return -np.inf if phase is None else -phase


def _with_stated_junctions(junctions: Indices, lights: Mapping[int, Light]) -> Indices:
    """Regroup the lines whose lights state a junction, given the light of each line.

    Near a light that states none, the geometry stands, or that one would take no turns with them.
    """
    unstated = {junctions[line] for line, light in lights.items() if light.junction is None}
    numbers: dict[int | None, int] = {}
    regrouped = junctions.copy()
    for line, light in sorted(lights.items()):
        if junctions[line] not in unstated:
            regrouped[line] = numbers.setdefault(light.junction, len(junctions) + len(numbers))
    return _renumber(regrouped)[1]


def _apply_stated_phases(
    phases: Indices, counts: Indices, junctions: Indices, lights: Mapping[int, Light]
) -> None:
    """Overwrite the phases of each junction at which every light states one.

    One phase for all of them is ignored, for crossing streets would be green together.
    """
    members: dict[int, list[int]] = {}
    for line in lights:
        members.setdefault(junctions[line], []).append(line)
    for lines in members.values():
        stated = [phase for line in lines if (phase := lights[line].phase) is not None]
        if len(stated) == len(lines) and len(set(stated)) > 1:
            distinct, phases[lines] = np.unique(stated, return_inverse=True)
            counts[lines] = len(distinct)


def _needs_lights(poses: Poses, kinds: Indices, junctions: Indices) -> Flags:
    """Mark the lines of junctions with three or more approaches and no stop sign."""
    count = len(kinds)
    _, gaps = _gaps(np.angle(poses.direction), junctions, 2 * np.pi)
    approaches = np.bincount(np.sort(junctions)[gaps > _APPROACH_GAP], minlength=count)
    signs = np.bincount(junctions[kinds == SignalKind.STOP_SIGN], minlength=count)
    needs: Flags = ((approaches >= 3) & (signs == 0))[junctions]
    return needs


def _phases(headings: Floats, kinds: Indices, junctions: Indices) -> tuple[Indices, Indices]:
    """Give a phase to each axis of a junction, on which approaches face each other."""
    lights = (kinds != SignalKind.STOP_SIGN).nonzero()[0]
    order, gaps = _gaps(headings[lights], junctions[lights], np.pi)
    lights = lights[order]
    owners = junctions[lights]
    first = owners.searchsorted(owners)
    widest = np.lexsort((-gaps, owners)).argsort() - first < MAX_PHASES
    cuts = widest & (gaps > _APPROACH_GAP)
    axes = np.bincount(owners[cuts], minlength=len(kinds))
    before = cuts.cumsum() - cuts
    phases = np.zeros(len(kinds), dtype=np.intp)
    # The lines after the last cut wrap round to those before the first.
    phases[lights] = (before - before[first]) % np.maximum(axes[owners], 1)
    return phases, np.maximum(axes[junctions], 2)


def _gaps(headings: Floats, junctions: Indices, period: float) -> tuple[Indices, Floats]:
    """Sort lines by junction and heading. Return the order, and each angle to the next line."""
    angles = headings % period
    order = np.lexsort((angles, junctions))
    angles = angles[order]
    junctions = junctions[order]
    first = junctions.searchsorted(junctions)
    following = np.arange(1, len(order) + 1)
    last = following == junctions.searchsorted(junctions, side="right")
    return order, angles[np.where(last, first, following)] + last * period - angles
