"""Joins lanes from section to section, from road to road, and through junctions.

The file says which ends touch. Which lane follows which comes from their directions of travel.
"""

import cmath
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from worldbatch.drive.formats.opendrive.network import Network, RoadRecord
from worldbatch.drive.formats.opendrive.sections import (
    NO_WIDTH,
    Lane,
    Section,
    Sections,
    all_lanes,
    wider_neighbour,
)
from worldbatch.drive.formats.opendrive.xml import Element, within
from worldbatch.drive.scene.pavement import CAR_ROOM
from worldbatch.drive.scene.roads import NO_JUNCTION

_GAP = 5.0  # metres between two ends that are said to touch, at most
_U_TURN = math.radians(150)
_TIGHTEST_RADIUS = 3.0  # metres; a car turns on 4 at best, but can swing a little wide of its lane

# An end of a section, as the direction of s in which traffic leaves by it.
_START = -1
_END = 1
_CONTACT_POINTS = {"start": _START, "end": _END}
_TAGS = {_START: "predecessor", _END: "successor"}


class _End(NamedTuple):
    section: Section
    side: int  # `_START` or `_END`

    def lanes(self, id: int, leaving: bool) -> list[Lane]:
        direction = self.side if leaving else -self.side
        lanes = self.section.lanes
        return [lane for lane in lanes if lane.record.id == id and lane.direction == direction]

    def distance(self, other: "_End") -> float:
        """Return how near the two come to each other."""
        these, those = (
            [border[-1 if end.side == _END else 0] for border in end.section.borders.values()]
            for end in (self, other)
        )
        return min(itertools.starmap(math.dist, itertools.product(these, those)))


class _Contact(NamedTuple):
    """Two lanes whose ends touch, as an element of the file states."""

    element: Element
    one: _End
    one_id: int
    other: _End
    other_id: int


def link_lanes(network: Network, sections: Sections) -> None:
    """Fill in the lanes' successors and predecessors."""
    contacts: list[_Contact] = []
    for id, road in network.roads.items():
        with within(f"road {id}"):
            contacts += _within_road(sections[id])
            contacts += _between_roads(network, sections, road)
    for id, junction in network.junctions.items():
        with within(f"junction {id}"):
            for connection in junction.find_all("connection"):
                contacts += _through_junction(sections, id, connection)
    for contact in contacts:
        network.omissions.extend(_join(contact))
    _join_tapers(all_lanes(sections))


def _lane_links(end: _End, other: _End) -> Iterator[_Contact]:
    for id, record in end.section.records.items():
        if not id:
            continue
        if other.section is not end.section and other.section.records.get(id) is record:
            yield _Contact(record.element, end, id, other, id)
        else:
            for link in record.element.find_all("link", _TAGS[end.side]):
                yield _Contact(link, end, id, other, link.integer("id"))


def _within_road(sections: Sequence[Section]) -> Iterator[_Contact]:
    for before, after in itertools.pairwise(sections):
        yield from _lane_links(_End(before, _END), _End(after, _START))
        yield from _lane_links(_End(after, _START), _End(before, _END))


def _between_roads(network: Network, sections: Sections, road: RoadRecord) -> Iterator[_Contact]:
    for side, tag in _TAGS.items():
        for link in road.element.find_all("link", tag):
            if "elementS" in link.attributes:
                raise link.error("elementS, a link to the middle of a road, is not supported")
            kind = link.choice("elementType", ("road", "junction"), "road")
            id = link.text("elementId")
            if id not in (network.roads if kind == "road" else network.junctions):
                # A cropped map keeps such links, and SUMO writes no junction for a dead end.
                problem = f"{kind} {id:.40} is not in the file"
                network.omissions.append(f"road {road.id:.40}: {link}: {problem}")
            elif kind == "road":
                own = _end(sections[road.id], side)
                others = _stated_ends(sections, link, "elementId")
                yield from _lane_links(own, min(others, key=own.distance))


def _through_junction(sections: Sections, junction: str, connection: Element) -> Iterator[_Contact]:
    if connection.text("type", "default") == "virtual":
        raise connection.error("a virtual connection is not supported")
    is_direct = "linkedRoad" in connection.attributes
    targets = _stated_ends(sections, connection, "linkedRoad" if is_direct else "connectingRoad")
    if connection.text("incomingRoad", "-1") == "-1":
        return  # the connecting road's own links say it all
    incoming = _sections_of(sections, connection, "incomingRoad")
    ends = [_end(incoming, side) for side in _TAGS]
    sources = [end for end in ends if _leads_to(end, junction)] or ends
    pairs = itertools.product(sources, targets)
    source, target = min(pairs, key=lambda pair: pair[0].distance(pair[1]))
    for link in connection.find_all("laneLink"):
        yield _Contact(link, source, link.integer("from"), target, link.integer("to"))


def _leads_to(end: _End, junction: str) -> bool:
    return any(
        link.text("elementType", "road") == "junction" and link.text("elementId") == junction
        for link in end.section.road.element.find_all("link", _TAGS[end.side])
    )


def _sections_of(sections: Sections, element: Element, attribute: str) -> list[Section]:
    id = element.text(attribute)
    if id not in sections:
        raise element.error(f"{attribute} names road {id:.40}, which is not in the file")
    return sections[id]


def _stated_ends(sections: Sections, element: Element, attribute: str) -> list[_End]:
    """Return the end of a road that `contactPoint` names, or both where it is left out."""
    own = _sections_of(sections, element, attribute)
    if element.text("contactPoint", ""):
        return [_end(own, _CONTACT_POINTS[element.choice("contactPoint", _CONTACT_POINTS)])]
    return [_end(own, side) for side in _TAGS]


def _end(sections: Sequence[Section], side: int) -> _End:
    return _End(sections[-1 if side == _END else 0], side)


def _join(contact: _Contact) -> Iterator[str]:
    """Link the lanes of a contact in either direction, and yield what stands in the way."""
    place = f"road {contact.one.section.road.id:.40}: {contact.element}"
    ends = (contact.one, contact.one_id), (contact.other, contact.other_id)
    for (end, id), (other, other_id) in itertools.permutations(ends):
        if other_id not in other.section.records and end.lanes(id, True) + end.lanes(id, False):
            yield f"{place}: road {other.section.road.id:.40} has no lane {other_id} there"
        for source in end.lanes(id, leaving=True):
            for target in other.lanes(other_id, leaving=False):
                gap = math.dist(source.centre[-1], target.centre[0])
                if gap > _GAP:
                    yield f"{place}: the lanes are {gap:.1f} m apart"
                else:
                    _link(source, target)


def _link(source: Lane, target: Lane) -> None:
    if target not in source.successors:
        source.successors.append(target)
        target.predecessors.append(source)


def _join_tapers(lanes: Sequence[Lane]) -> None:
    """A lane that narrows to nothing ends on its neighbour, and so shares its links.

    So does one that is under half a car's room wide at an end which is linked to nothing.
    """
    for lane in lanes:
        if _has_merged(lane.width[-1], lane.successors) and (wider := wider_neighbour(lane, -1)):
            for target in wider.successors:
                _link(lane, target)
    for lane in lanes:
        if _has_merged(lane.width[0], lane.predecessors) and (wider := wider_neighbour(lane, 0)):
            for source in wider.predecessors:
                _link(source, lane)


def _has_merged(width: float, links: Sequence[Lane]) -> bool:
    return width <= NO_WIDTH or (width < CAR_ROOM / 2 and not links)


def drop_tight_u_turns(sections: Sections) -> list[str]:
    """Take out the U-turns in junctions that no car can follow, and return the road of each.

    By default SUMO ends every two-way street with one, on a radius of half a lane.
    """
    found = [
        (section, lane)
        for own in sections.values()
        for section in own
        for lane in section.lanes
        if _is_tight_u_turn(lane)
    ]
    for section, lane in found:
        section.lanes.remove(lane)
        for source in lane.predecessors:
            source.successors.remove(lane)
        for target in lane.successors:
            target.predecessors.remove(lane)
        if lane.left:
            lane.left.right = None
        if lane.right:
            lane.right.left = None
    return [section.road.id for section, _ in found]


def _is_tight_u_turn(lane: Lane) -> bool:
    """The turn is that between the lanes before and after, since SUMO's has a kink at each end."""
    if lane.junction == NO_JUNCTION or not (lane.predecessors and lane.successors):
        return False
    before = lane.predecessors[0].centre
    after = lane.successors[0].centre
    arriving = complex(*(before[-1] - before[-2])[:2])
    leaving = complex(*(after[1] - after[0])[:2])
    turn = abs(cmath.phase(leaving * arriving.conjugate()))
    return turn > _U_TURN and lane.travelled[-1] < _TIGHTEST_RADIUS * turn
