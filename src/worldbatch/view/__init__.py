"""Pictures, video, browser replays and a live viewer of plain shapes, with no display or GL.

    boxes = view.Boxes(centre=[(0, 0), (6, 1)], size=(4, 2), heading=[0.0, 0.4])
    frame = view.draw(view.Picture([boxes], caption="two boxes"))
    view.save_picture(frame, "boxes.png")

Shapes need only NumPy. Drawing and saving need the extra `view`.
"""

from worldbatch.view.files import Replay, Video, save_picture, save_replay
from worldbatch.view.frames import Frames, draw
from worldbatch.view.live import Viewer
from worldbatch.view.shapes import (
    Boxes,
    Discs,
    LegendEntry,
    Lines,
    Mesh,
    Oblique,
    Picture,
    Polygons,
    Shape,
    Solid,
    TopDown,
    Trail,
)

__all__ = [
    "Boxes",
    "Discs",
    "Frames",
    "LegendEntry",
    "Lines",
    "Mesh",
    "Oblique",
    "Picture",
    "Polygons",
    "Replay",
    "Shape",
    "Solid",
    "TopDown",
    "Trail",
    "Video",
    "Viewer",
    "draw",
    "save_picture",
    "save_replay",
]
