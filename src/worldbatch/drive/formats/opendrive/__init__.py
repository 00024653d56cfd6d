"""ASAM OpenDRIVE 1.4 to 1.8: a map with no logs.

`xml` parses the file, and `network` reads its roads, each along a `reference_line`. `sections`
samples them, `links` joins their lanes, `signals` places lights and signs, and `speed_signs` sets
limits, both by the codes in `catalogues`. As in the standard, s is metres along a road's reference
line, and t metres to its left.
"""

import logging
import re
from pathlib import Path

from worldbatch.drive.formats.files import read_bytes
from worldbatch.drive.formats.opendrive import xml
from worldbatch.drive.formats.opendrive.lanes import lane_roads, open_ends, paint, strips
from worldbatch.drive.formats.opendrive.links import drop_tight_u_turns, link_lanes
from worldbatch.drive.formats.opendrive.network import read_network
from worldbatch.drive.formats.opendrive.sections import all_lanes, sample_sections
from worldbatch.drive.formats.opendrive.signals import place_signals
from worldbatch.drive.formats.opendrive.speed_signs import apply_speed_signs, read_speed_signs
from worldbatch.drive.scene import Scene, bare_map
from worldbatch.drive.scene.fields import MAX_POINTS, MAX_ROADS, check_limit
from worldbatch.drive.scene.pavement import road_edges
from worldbatch.util.errors import InputError

logger = logging.getLogger("worldbatch")


def recognises(head: bytes) -> bool:
    return re.match(rb"[^<]{0,64}(<[?!][^<]*)*<OpenDRIVE[\s>]", head) is not None


def read(path: Path, name: str) -> Scene:
    root = xml.parse(read_bytes(path))
    network = read_network(root)
    speed_signs = read_speed_signs(network)
    sections = sample_sections(network, [(sign.road, sign.s) for sign in speed_signs])
    every = [section for own in sections.values() for section in own]
    link_lanes(network, sections)
    u_turns = drop_tight_u_turns(sections)
    lanes = [lane for lane in all_lanes(sections) if lane.has_length]
    if not lanes:
        raise InputError("has no driving lanes")
    apply_speed_signs(speed_signs, network, sections)
    signs, lights = place_signals(root, network, sections)
    _warn(path, network.omissions, u_turns)
    roads = [
        *lane_roads(lanes),
        *(line for section in every if section.lanes for line in paint(section)),
        *road_edges([strip for section in every for strip in strips(section)], open_ends(sections)),
        *signs,
    ]
    check_limit("lanes, lines, edges and signs", len(roads), MAX_ROADS)
    check_limit("road points", sum(len(road.points) for road in roads), MAX_POINTS)
    return bare_map(name, roads, lights)


def _warn(path: Path, omissions: list[str], u_turns: list[str]) -> None:
    if omissions:
        logger.warning("%s: left out %d element(s), such as %s", path, len(omissions), omissions[0])
    if u_turns:
        message = "%s: left out %d U-turn(s) too tight for a car, such as road %.40s"
        logger.warning(message, path, len(u_turns), u_turns[0])
