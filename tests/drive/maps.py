"""Measurements of a scene's map."""

import numpy as np
import shapely

from worldbatch.drive import RoadType
from worldbatch.drive.scene.lane_graph import link_lanes
from worldbatch.drive.scene.signals import find_signals


def of_type(scene, kind):
    return [road for road in scene.roads if road.type is kind]


def stop_lines(scene):
    lanes = of_type(scene, RoadType.LANE)
    return find_signals(scene, lanes, link_lanes(lanes))


def _poses(lane):
    """Return a place, a direction and a height for every half metre of a lane."""
    points = lane.points @ (1, 1j)
    known = np.append(0, np.abs(np.diff(points)).cumsum())
    along = np.append(np.arange(0, known[-1], 0.5), known[-1])
    moves = np.interp(along + 0.1, known, points) - np.interp(along - 0.1, known, points)
    return np.interp(along, known, points), moves / np.abs(moves), np.interp(along, known, lane.z)


def edge_contacts(scene, length=4.6, width=2.0):
    """Return the places on the lanes at which a box touches an edge of its own level."""
    poses = map(_poses, of_type(scene, RoadType.LANE))
    places, directions, z = map(np.concatenate, zip(*poses, strict=True))
    box = (length * np.array([1, -1, -1, 1]) + width * np.array([1j, 1j, -1j, -1j])) / 2
    corners = places[:, None] + directions[:, None] * box
    boxes = shapely.polygons(np.stack([corners.real, corners.imag], axis=-1))
    lines = [np.column_stack([edge.points, edge.z]) for edge in of_type(scene, RoadType.EDGE)]
    segments = np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines])
    box, segment = shapely.STRtree(shapely.linestrings(segments)).query(boxes, "intersects")
    return places[box[np.abs(z[box] - segments[segment, 0, 2]) < 2.5]]
