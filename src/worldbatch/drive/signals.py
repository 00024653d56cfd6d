"""The stop lines of a scene: where traffic halts for a light or a stop sign."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.fields import Flags, Floats
from worldbatch.drive.lane_graph import (
    Indices,
    LaneTable,
    Points,
    Poses,
    components,
    label_junctions,
    level,
    near_pairs,
    places_by_id,
)
from worldbatch.drive.roads import Light, LightState, Road, RoadType
from worldbatch.drive.scene import Scene

LIGHT, STOP_SIGN, PLANNED_LIGHT = range(3)
DARK, RED, AMBER, GREEN = range(4)  # of those that are known, a higher one permits more
MAX_PHASES = 4

# Flashing red stays dark: traffic may go on after a halt, which it may not on red.
_COLOURS = np.full(len(LightState), DARK, dtype=np.uint8)
_COLOURS[[LightState.STOP, LightState.ARROW_STOP]] = RED
_COLOURS[[LightState.CAUTION, LightState.ARROW_CAUTION]] = AMBER
_COLOURS[[LightState.GO, LightState.ARROW_GO]] = GREEN

_SAME_LINE = 1.5  # metres; under half a lane
_SAME_WAY = np.radians(45)  # between lanes that leave one stop line
_APPROACH_GAP = np.radians(20)  # between the headings of two approaches, at least
_LIGHT_REACH = 4.0  # metres from a light's stop point to its lane
_SIGN_REACH = 14.0  # metres from a sign to the nearest stop line that it rules
_ROADSIDE = 6.0  # metres from a sign to the lane beside it
_ABREAST = 5.0  # metres between the stop lines of neighbouring lanes
_TO_THE_MIDDLE = 12.0  # metres from a stop line to the middle of a usual junction


class Signals(NamedTuple):
    """Stop lines, each about one lane wide, in the dataset's frame."""

    points: Floats  # [lines, 2], metres, the line's middle, on a lane's centre
    headings: Floats  # [lines], radians, of travel
    z: Floats  # [lines], metres, of the ground, or 0 without heights
    kinds: Indices  # [lines], LIGHT, STOP_SIGN or PLANNED_LIGHT
    colours: NDArray[np.uint8]  # [steps, lines], as logged; DARK unless the kind is LIGHT
    junctions: Indices  # [lines], numbered from 0 without gaps
    phases: Indices  # [lines], the turn in which a cycled light is green; 0 for a stop sign
    phase_counts: Indices  # [lines], the turns of the line's junction, from 2 to MAX_PHASES


class _Lines(NamedTuple):
    """Stop lines before they are merged and sorted into junctions."""

    poses: Poses
    kind: int
    colours: NDArray[np.uint8] | int = DARK  # [steps, 1], if they change


def find_signals(scene: Scene, lanes: Sequence[Road], links: Indices) -> Signals:
    """Return the stop lines on `lanes`, given what `link_lanes` returns for them.

    A light or a sign that is near no lane has none. In a scene that logs no light, lights are
    planned for each junction with three or more approaches and no stop sign.
    """
    steps = scene.valid.shape[1]
    nowhere = Poses(np.empty(0, np.complex128), np.empty(0, np.complex128), np.empty(0))
    found = [_Lines(nowhere, LIGHT)]
    entries, labels = nowhere, np.empty(0, np.intp)
    if len(lanes):
        streets = _Streets(lanes, links)
        entries, labels = streets.entries, streets.entry_labels
        found += [streets.light_line(light) for light in scene.lights or ()]
        sign = RoadType.STOP_SIGN  # looked up once, for a map has thousands of roads
        found += [streets.sign_lines(road) for road in scene.roads if road.type is sign]
        if not scene.lights:
            found.append(_Lines(entries, PLANNED_LIGHT))

    poses, kinds, colours = _merge(found, steps)
    junctions = _group(poses, kinds, entries, labels)
    kept = (kinds != PLANNED_LIGHT) | _needs_lights(poses, kinds, junctions)
    poses, kinds = poses.take(kept), kinds[kept]
    junctions = np.unique(junctions[kept], return_inverse=True)[1]
    headings = np.angle(poses.direction)
    return Signals(
        np.column_stack([poses.point.real, poses.point.imag]),
        headings,
        np.where(np.isnan(poses.z), 0.0, poses.z),
        kinds,
        np.ascontiguousarray(colours[:, kept]),
        junctions,
        *_phases(headings, kinds, junctions),
    )


class _Streets:
    """Finds the places on a map's lanes that a light or a sign means."""

    def __init__(self, lanes: Sequence[Road], links: Indices) -> None:
        self.table = table = LaneTable(lanes)
        self.places = places_by_id(lanes)
        labels = label_junctions(table, links)
        source, target = links.T
        # Maps cut some lanes in the middle of a junction, where nobody should stop.
        self.midway = np.zeros(len(lanes), dtype=bool)
        self.midway[target[(labels[source] == labels[target]) & (labels[source] >= 0)]] = True
        usable = table.for_cars & (table.starts.direction != 0) & ~self.midway
        entering = usable & (labels >= 0)
        self.entries, self.entry_labels = table.starts.take(entering), labels[entering]

        # Where a side street only merges, or the map is cropped, no lanes cross. Some turn.
        turn = table.ends.direction * table.starts.direction.conj()
        turning = (turn.real < np.cos(_SAME_WAY)) & (table.lengths < 3 * _SIGN_REACH)
        self.through: Flags = (labels >= 0) | turning
        self.mouths = table.starts.take(usable & self.through)

    def light_line(self, light: Light) -> _Lines:
        point = complex(*light.point.tolist())
        named = self.table.project(point, self._known([light.lane]), _LIGHT_REACH)
        poses = named if len(named.point) else self._nearest(point, _LIGHT_REACH)
        colours = _COLOURS[light.states]
        flashes = not colours.any() and (light.states == LightState.FLASHING_STOP.value).any()
        return _Lines(poses, STOP_SIGN if flashes else LIGHT, colours[:, None])

    def sign_lines(self, sign: Road) -> _Lines:
        point, lanes = complex(*sign.points[0].tolist()), self._known(sign.lanes)
        if len(lanes):
            return _Lines(self._ruled(point, lanes), STOP_SIGN)
        return _Lines(self._facing(point, np.nan if sign.z is None else sign.z[0]), STOP_SIGN)

    def _known(self, ids: Sequence[int]) -> Indices:
        return np.array([self.places[each] for each in ids if each in self.places], dtype=np.intp)

    def _nearest(self, point: complex, reach: float) -> Poses:
        return self.table.project(point, self.table.near(point, reach), reach)

    def _ruled(self, sign: complex, lanes: Indices) -> Poses:
        """Stop at the start of a lane through a junction, and at the end of any other."""
        lanes = lanes[~self.midway[lanes] & (self.table.starts.direction[lanes] != 0)]
        starts, ends = self.table.starts.take(lanes), self.table.ends.take(lanes)
        to_start, to_end = np.abs(starts.point - sign), np.abs(ends.point - sign)
        # A long bend counts as a turn too, but then its start is not the end by the sign.
        at_start = (to_start <= to_end) | (self.through[lanes] & (to_start < _SIGN_REACH))
        midblock = np.minimum(to_start, to_end) > 2 * _SIGN_REACH
        beside = [self.table.project(sign, lane, _SIGN_REACH) for lane in lanes[midblock, None]]
        return _joined(
            [starts.take(at_start & ~midblock), ends.take(~at_start & ~midblock), *beside]
        )

    def _facing(self, sign: complex, z: float) -> Poses:
        """Return the stop lines of the approach that a sign stands beside."""
        mouths = self.mouths
        near = mouths.take((np.abs(mouths.point - sign) < 2 * _SIGN_REACH) & level(mouths.z, z))
        if not len(near.point):
            beside = self._nearest(sign, _ROADSIDE)
            return beside.take(level(beside.z, z))
        # A sign is level with its line and on its right. Seen from the cross street, the same
        # sign is either on the left or beyond the junction.
        offset = (sign - near.point) / near.direction
        ahead, left = offset.real, offset.imag
        misfit = np.maximum(2 * ahead, -ahead) + np.maximum(3 * left, -0.7 * left)
        best = misfit.argmin()
        others = (near.point - near.point[best]) / near.direction[best]
        parallel = (near.direction / near.direction[best]).real > np.cos(_APPROACH_GAP)
        abreast = np.flatnonzero(parallel & (np.abs(others.real) < _ABREAST))
        abreast = abreast[others.imag[abreast].argsort()]
        # A wider gap is an island, beyond which the sign does not count.
        rows = (np.diff(others.imag[abreast], prepend=-np.inf) > _ABREAST).cumsum()
        return near.take(abreast[(rows == rows[abreast == best]) & (misfit[best] < _SIGN_REACH)])


def _joined(parts: list[Poses]) -> Poses:
    return Poses(*map(np.concatenate, zip(*parts, strict=True)))


def _coincident(these: Poses, those: Poses) -> tuple[Indices, Indices]:
    one, other = near_pairs(these.point, those.point, _SAME_LINE)
    aligned = (these.direction[one] * those.direction[other].conj()).real > np.cos(_SAME_WAY)
    same = aligned & level(these.z[one], those.z[other])
    return one[same], other[same]


def _merge(found: list[_Lines], steps: int) -> tuple[Poses, Indices, NDArray[np.uint8]]:
    """Make one line of all those in one place, and return the poses, kinds and colours."""
    poses = _joined([lines.poses for lines in found])
    counts = [len(lines.poses.point) for lines in found]
    kinds = np.array([lines.kind for lines in found], dtype=np.intp).repeat(counts)
    leaders = components(len(kinds), *_coincident(poses, poses))
    first, groups = np.unique(leaders, return_inverse=True)

    colours = np.full((steps, len(first)), DARK, dtype=np.uint8)
    for lines, count, end in zip(found, counts, np.cumsum(counts).tolist(), strict=True):
        if lines.kind == LIGHT:
            own = groups[end - count : end]
            colours[:, own] = np.maximum(colours[:, own], lines.colours)
    # A working light overrules a sign, and a sign a light that never shows anything.
    merged = kinds[first]
    merged[groups[kinds == STOP_SIGN]] = STOP_SIGN
    merged[colours.any(axis=0)] = LIGHT

    # Turns bend away from their first metre on, to both sides.
    directions = np.zeros(len(first), dtype=np.complex128)
    np.add.at(directions, groups, poses.direction)
    unit = np.exp(1j * np.angle(directions))
    return poses.take(first)._replace(direction=unit), merged, colours


def _group(poses: Poses, kinds: Indices, entries: Poses, labels: Indices) -> Indices:
    """Number the lines by junction, given the lanes' entries to junctions and their labels."""
    count = len(kinds)
    line, entry = _coincident(poses, entries)
    # The lines of lights and signs may stand short of an entry, so those that point at about the
    # same place belong together too.
    middles: Points = poses.point + _TO_THE_MIDDLE * poses.direction
    posted = np.flatnonzero(kinds != PLANNED_LIGHT)
    one, other = near_pairs(middles[posted], middles, 1.8 * _TO_THE_MIDDLE)
    one = posted[one]
    off_entry = np.bincount(line, minlength=count) == 0
    lit = (kinds[one] == LIGHT) & (kinds[other] == LIGHT)
    joined = (lit | off_entry[one]) & level(poses.z[one], poses.z[other])
    roots = components(
        count + labels.max(initial=0) + 1,
        np.concatenate([line, one[joined]]),
        np.concatenate([count + labels[entry], other[joined]]),
    )
    return roots[:count]


def _needs_lights(poses: Poses, kinds: Indices, junctions: Indices) -> Flags:
    """Mark the lines of junctions with three or more approaches and no stop sign."""
    count = len(kinds)
    _, gaps = _gaps(np.angle(poses.direction), junctions, 2 * np.pi)
    approaches = np.bincount(np.sort(junctions)[gaps > _APPROACH_GAP], minlength=count)
    signs = np.bincount(junctions[kinds == STOP_SIGN], minlength=count)
    needs: Flags = ((approaches >= 3) & (signs == 0))[junctions]
    return needs


def _phases(headings: Floats, kinds: Indices, junctions: Indices) -> tuple[Indices, Indices]:
    """Give a phase to each axis of a junction, on which approaches face each other."""
    phases = np.zeros(len(kinds), dtype=np.intp)
    counts = np.full(len(kinds), 2, dtype=np.intp)
    lights = np.flatnonzero(kinds != STOP_SIGN)
    order, gaps = _gaps(headings[lights], junctions[lights], np.pi)
    lights = lights[order]
    for junction in np.unique(junctions[lights]).tolist():
        own = junctions[lights] == junction
        widest = gaps[own].argsort()[-MAX_PHASES:]
        cuts = np.sort(widest[gaps[own][widest] > _APPROACH_GAP])
        # The lines after the last cut wrap round to those before the first.
        phases[lights[own]] = cuts.searchsorted(np.arange(own.sum())) % max(len(cuts), 1)
        counts[junction] = max(len(cuts), 2)
    return phases, counts[junctions]


def _gaps(headings: Floats, junctions: Indices, period: float) -> tuple[Indices, Floats]:
    """Sort lines by junction and heading. Return the order, and each angle to the next line."""
    angles = headings % period
    order = np.lexsort((angles, junctions))
    angles, junctions = angles[order], junctions[order]
    last = np.diff(junctions, append=-1) != 0
    first = junctions.searchsorted(junctions)
    return order, np.where(last, angles[first] + period, np.roll(angles, -1)) - angles
