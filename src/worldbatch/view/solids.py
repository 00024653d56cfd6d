"""Boxes in three dimensions: their corners, edges and faces."""

import itertools

import numpy as np

from worldbatch.view.shapes import Boxes, Floats

CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
# Each face's corners, anticlockwise as seen from outside.
FACES = np.array(
    [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
)
TRIANGLES = np.concatenate([FACES[:, [0, 1, 2]], FACES[:, [0, 2, 3]]])
EDGES = np.array(
    [(corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if ~corner & bit]
)
EDGE_SHADE = 0.45  # an edge's colour as a share of its box's


def corners(boxes: Boxes) -> Floats:
    """Return [boxes, 8, 3], in the order of `CORNERS`."""
    x, y, z = np.moveaxis(CORNERS * boxes.size[:, None], -1, 0)
    cos = np.cos(boxes.heading)[:, None]
    sin = np.sin(boxes.heading)[:, None]
    turned: Floats = np.stack([x * cos - y * sin, x * sin + y * cos, z], axis=-1)
    return turned + boxes.centre[:, None]
