"""Chooses what a picture of a scene shows."""

import numpy as np

from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.drive.scene.fields import Flags, Floats
from worldbatch.view.shapes import TopDown

ASPECT = 16 / 9
MIN_VIEW = 80.0  # metres across the frame
MAX_VIEW = 160.0  # in a wider view cars are specks
MARGIN = 7.0  # metres kept in view round the traffic


def camera(scene: Scene) -> TopDown:
    """Frame the traffic, with its streets level and upright."""
    moving = scene.valid & (np.linalg.norm(scene.velocity, axis=-1) > 0.5)
    driving = moving & (scene.type == ObjectType.VEHICLE)[:, None]
    from_start = driving & scene.valid[:, :1]  # the vehicles that can be controlled
    shown = next((mask for mask in (from_start, driving, moving, scene.valid) if mask.any()), None)
    if shown is None:
        points = np.concatenate([np.empty((0, 2)), *(road.points for road in scene.roads)])
        return _framed(points if len(points) else np.zeros((1, 2)), 0.0)[1]
    # Four times a heading is the same both ways along a street and along those that cross it.
    grid = float(np.angle(np.exp(4j * scene.heading[shown]).sum())) / 4
    choices = [_framed(scene.position[shown], heading) for heading in (grid, grid + np.pi / 2)]
    return max(choices, key=lambda choice: (round(choice[0], 2), -choice[1].size[0]))[1]


def _framed(points: Floats, heading: float) -> tuple[float, TopDown]:
    """Return the share of the points that a camera with this heading can hold, and the camera."""
    turn = np.array([[np.cos(heading), -np.sin(heading)], [np.sin(heading), np.cos(heading)]])
    held = points @ turn
    for axis, span in enumerate((MAX_VIEW, MAX_VIEW / ASPECT)):
        held = held[_busiest(held[:, axis], span - 2 * MARGIN)]
    low = held.min(axis=0) - MARGIN
    high = held.max(axis=0) + MARGIN
    width = max(MIN_VIEW, *((high - low) * (1, ASPECT)))
    size = np.array([width, width / ASPECT])
    # A lone car up a side street must not push the rest of the traffic to the frame's border.
    bulk = np.median(held, axis=0)
    centre = np.clip((low + high) / 2, bulk - 0.25 * size, bulk + 0.25 * size)
    return len(held) / len(points), TopDown(tuple(turn @ centre), tuple(size), heading)


def _busiest(values: Floats, span: float) -> Flags:
    """Mark the values inside the interval of this length that holds the most."""
    starts = np.sort(values)
    counts = np.searchsorted(starts, starts + span, side="right") - np.arange(len(starts))
    start = starts[counts.argmax()]
    inside: Flags = (start <= values) & (values <= start + span)
    return inside
