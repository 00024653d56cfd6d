"""Pictures as a viser scene, and a silent server on loopback. Importing this needs viser."""

import contextlib
import html
import itertools
import json
import os
import socket
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import rich
import viser
from numpy.typing import NDArray
from viser._messages import RunJavascriptMessage

from worldbatch.util.checks import check_whole
from worldbatch.util.errors import InputError
from worldbatch.util.text import printable, printable_lines
from worldbatch.view import pages, triangulation
from worldbatch.view.frames import camera_of
from worldbatch.view.projection import disc_outlines
from worldbatch.view.shapes import (
    CORNERS,
    EDGE_SHADE,
    EDGES,
    TRIANGLES,
    Boxes,
    Discs,
    Floats,
    LegendEntry,
    Lines,
    Oblique,
    Picture,
    Polygons,
    Shape,
    Solid,
    box_corners,
)

HOST = "127.0.0.1"

_FIELD_OF_VIEW = 0.5  # radians from bottom to top: narrow, to look like the still pictures
_ASPECT = 1.5  # of a usual window
_LIFT = 3e-4  # of each flat shape above the one before, which it must cover
_NEAR_PLANE = 0.04  # with less, those shapes would z-fight
_QUANTUM = 2.0**-15  # points are rounded to this, which leaves bits that compress
_FARTHEST = 200  # that a camera may wander from the origin

_silence = threading.RLock()
_templates = pages.templates("worldbatch.view")


class Server(viser.ViserServer):
    """Listens on a port of the loopback address, or on any free one if `port` is 0.

    Raises:
        InputError: the port cannot be had.
    """

    def __init__(self, port: int = 0) -> None:
        port = check_whole("port", port, 0, 2**16 - 1)
        _check_port_is_free(port)
        self._process = os.getpid()
        with _quietly():
            super().__init__(host=HOST, port=port, label="worldbatch", verbose=False)
        if port not in (0, self.get_port()):  # it was taken meanwhile, and viser moved on
            self.stop()
            raise _refusal(port, "it is in use")

    def stop(self) -> None:
        if os.getpid() == self._process:  # a forked child has none of its threads
            with _quietly():
                super().stop()

    def set_title(self, title: str) -> None:
        script = f"document.title = {json.dumps(printable(title))}"
        self._websock_server.queue_message(RunJavascriptMessage(script))

    def request_share_url(self, verbose: bool = True) -> None:
        """Open no public tunnel, which viser would do for any page that asks."""


def _check_port_is_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise _refusal(port, os.strerror(error.errno or 0).lower()) from None


def _refusal(port: int, cause: str) -> InputError:
    return InputError(f"cannot serve on port {port}: {cause}; choose another, or 0 for a free one")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Viser announces its start and its end on rich's console, even if it is not verbose."""
    with _silence:
        console = rich.get_console()
        was_quiet = console.quiet
        console.quiet = True
        try:
            yield
        finally:
            console.quiet = was_quiet


def page(pictures: Sequence[Picture], fps: float, title: str) -> str:
    """Return a replay's HTML: viser's player, with the title, the captions and the legend."""
    surroundings = _templates.get_template("replay.html").render(
        title=title,
        fps=float(fps),
        captions=[printable_lines(picture.caption) for picture in pictures],
        legend=dict.fromkeys(entry for picture in pictures for entry in picture.legend),
    )
    head, body = _player(pictures, fps).rsplit("<body>", 1)
    head = head.replace("<title>Viser<", f"<title>{html.escape(printable(title))}<", 1)
    return f"{head}<body>{surroundings}{body}"


def legend_html(legend: Sequence[LegendEntry]) -> str:
    return _templates.get_template("legend.html").render(legend=legend)


def _player(pictures: Sequence[Picture], fps: float) -> str:
    server = Server()  # viser records only through one
    try:
        scene = BrowserScene(server, pictures[0])
        recording = server.get_scene_serializer()
        for step, picture in enumerate(pictures):
            scene.show(picture)
            recording.insert_sleep((step + 1) / fps - step / fps)  # a sum of 1 / fps would drift
        return recording.as_html()
    finally:
        server.stop()


def _oblique(picture: Picture) -> Oblique:
    camera = camera_of(picture)
    if isinstance(camera, Oblique):
        return camera
    return Oblique((*camera.centre, 0), camera.size, camera.heading - np.pi / 2, elevation=1.0)


class BrowserScene:
    """The world is moved, turned and scaled so that each picture's camera is like the first's.

    That one looks at the origin and sees a unit of it. The user's own view then suits every
    picture, and float32 suits a world far from its origin.
    """

    def __init__(self, server: viser.ViserServer, first: Picture) -> None:
        camera = _oblique(first)
        self._scene = server.scene
        self._azimuth = camera.azimuth
        self._origin = np.zeros(3)
        self._unit = 0.0
        self._background: tuple[int, ...] = ()
        self._shapes: list[Shape] = []
        self._frames: dict[int, viser.FrameHandle] = {}
        self._nodes: dict[int, set[str]] = {}
        self._world = self._scene.add_frame("/world", show_axes=False)
        right, up, back = camera.axes
        # Viser's own lights bleach every face that looks up.
        self._scene.configure_default_lights(enabled=False)
        self._scene.configure_environment_map(None)
        self._scene.add_light_ambient("/sky", intensity=1.5)
        self._scene.add_light_directional("/sun", intensity=1.6, position=back + up + 0.5 * right)
        server.initial_camera.fov = _FIELD_OF_VIEW
        server.initial_camera.near = _NEAR_PLANE
        server.initial_camera.position = 1.2 / _FIELD_OF_VIEW * back
        server.initial_camera.look_at = (0.0, 0.0, 0.0)

    def show(self, picture: Picture) -> None:
        """Send what differs from the picture before."""
        has_moved = self._aim(_oblique(picture), picture.scenery)
        shapes = [*picture.scenery, *picture.moving]
        for index, (old, new) in enumerate(itertools.zip_longest(self._shapes, shapes)):
            if new is None:
                self._frames.pop(index).remove()
                del self._nodes[index]
            elif has_moved or new is not old:
                lift = _LIFT * (index + 1 - len(picture.scenery))  # boxes stand on the scenery
                self._put(
                    index,
                    new,
                    lift,
                    is_built=not has_moved and _geometry_of(old) is _geometry_of(new),
                )
        self._shapes = shapes
        if picture.background != self._background:
            self._background = picture.background
            self._scene.set_background_image(np.full((1, 1, 3), self._background, np.uint8), "png")

    def _aim(self, camera: Oblique, scenery: Sequence[Shape]) -> bool:
        """Put the world under the camera, and tell whether that took another origin or unit."""
        centre = np.array(camera.centre)
        unit = max(camera.size[0] / _ASPECT, camera.size[1])
        has_moved = (
            list(scenery) != self._shapes[: len(scenery)]
            or not unit / 1.5 < self._unit < unit * 1.5
            or bool(np.abs(self._local(centre)).max() > _FARTHEST)
        )
        if has_moved:
            self._origin = centre
            self._unit = unit
        turn = self._azimuth - camera.azimuth
        x, y, z = -self._local(centre)
        level = complex(x, y) * np.exp(1j * turn)
        self._world.position = (level.real, level.imag, z)
        self._world.wxyz = (np.cos(turn / 2), 0, 0, np.sin(turn / 2))
        return has_moved

    def _local(self, points: Floats) -> Floats:
        local: Floats = (points - self._origin) / self._unit
        return local

    def _put(self, index: int, shape: Shape, lift: float, is_built: bool) -> None:
        name = f"/world/{index}"
        if index not in self._frames:
            self._frames[index] = self._scene.add_frame(name, show_axes=False)
        if not is_built:
            # A node takes the place of its namesake, which is quicker and does not flicker.
            nodes = {node.name for node in self._add(name, shape)}
            for stale in sorted(self._nodes.get(index, set()) - nodes):
                self._scene.remove_by_name(stale)
            self._nodes[index] = nodes
        frame = self._frames[index]
        if isinstance(shape, Solid):
            frame.position = self._local(shape.position)
            frame.wxyz = shape.orientation
        else:
            frame.position = (0, 0, 0 if isinstance(shape, Boxes) else lift)
            frame.wxyz = (1, 0, 0, 0)

    def _add(self, name: str, shape: Shape) -> Iterator[viser.SceneNodeHandle]:
        if isinstance(shape, Lines) and shape.paths and not triangulation.is_level(shape.paths):
            pairs = [np.stack([path[:-1], path[1:]], axis=1) for path in shape.paths]
            segments = self._local(np.concatenate(pairs))
            rgb = shape.colour[:3].astype(np.uint8)
            width = shape.width / self._unit
            yield self._scene.add_line_segments(f"{name}/lines", segments, rgb, thickness=width)
            return
        # Boxes too are plain meshes: the page would draw a batched one a frame after its edges.
        for index, (colour, (points, triangles)) in enumerate(self._surfaces(shape)):
            if len(triangles):
                yield self._scene.add_mesh_simple(
                    f"{name}/{index}",
                    points if isinstance(shape, Solid) else _rounded(points),
                    triangles,
                    color=colour[:3].astype(np.uint8),
                    opacity=colour[3] / 255 if colour[3] < 255 else None,
                    flat_shading=True,
                    cast_shadow=False,
                    receive_shadow=False,
                )
        if isinstance(shape, Boxes) and len(shape.centre) and not shape.rounding:
            edges = _rounded(self._local(box_corners(shape)))[:, EDGES].reshape(-1, 2, 3)
            colours = _linear(EDGE_SHADE * shape.colour[:, :3]).repeat(EDGES.size, axis=0)
            yield self._scene.add_line_segments(
                f"{name}/edges", edges, colours.reshape(edges.shape), thickness=0.002
            )

    def _surfaces(self, shape: Shape) -> Iterator[tuple[Floats, triangulation.Surface]]:
        """Yield one a colour. Each is seen only from its front, so a bin's walls hide nothing."""
        match shape:
            case Boxes():
                for colour, alike in _by_colour(self._local(box_corners(shape)), shape.colour):
                    triangles = TRIANGLES + len(CORNERS) * np.arange(len(alike))[:, None, None]
                    yield colour, (alike.reshape(-1, 3), triangles.reshape(-1, 3))
            case Discs():
                for colour, alike in _by_colour(self._local(disc_outlines(shape)), shape.colour):
                    _, one = triangulation.each_face(
                        alike[np.ptp(alike[..., 0], axis=1).argmax(), None]
                    )
                    triangles = one + alike.shape[1] * np.arange(len(alike))[:, None, None]
                    yield colour, (alike.reshape(-1, 3), triangles.reshape(-1, 3))
            case Lines() if shape.paths:
                paths = list(map(self._local, shape.paths))
                yield shape.colour, triangulation.ribbons(paths, shape.width / self._unit)
            case Polygons():
                yield shape.colour, triangulation.faces(list(map(self._local, shape.outlines)))
            case Solid(mesh=mesh):
                for colour, alike in _by_colour(mesh.triangles, mesh.colour):
                    used, triangles = np.unique(alike, return_inverse=True)
                    yield colour, (mesh.points[used] / self._unit, triangles.reshape(-1, 3))


def _geometry_of(shape: Shape | None) -> object:
    """Return what must be sent anew when it is another object."""
    return shape.mesh if isinstance(shape, Solid) else shape


def _by_colour(items: NDArray[Any], colours: Floats) -> Iterator[tuple[Floats, NDArray[Any]]]:
    for colour in np.unique(colours, axis=0):
        yield colour, items[(colours == colour).all(axis=1)]


def _rounded(points: Floats) -> Floats:
    rounded: Floats = np.round(points / _QUANTUM) * _QUANTUM
    return rounded


def _linear(colours: Floats) -> NDArray[np.uint8]:
    """Viser takes an array of colours as amounts of light, and a single one as sRGB."""
    return (255 * (colours / 255) ** 2.2).round().astype(np.uint8)
