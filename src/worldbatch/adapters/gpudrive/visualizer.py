"""GPUDrive's `env.vis`, drawn by `worldbatch.view` and not by Matplotlib."""

import io
import itertools
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import torch

from worldbatch.adapters.gpudrive.config import RenderConfig, RenderMode
from worldbatch.adapters.gpudrive.observations import units
from worldbatch.adapters.gpudrive.padded import PaddedBatch
from worldbatch.adapters.peers import not_offered
from worldbatch.drive import Agents, drawing
from worldbatch.drive.drawing import streets
from worldbatch.drive.scene.fields import Floats
from worldbatch.util.errors import Error, InputError, require
from worldbatch.view import Boxes, Discs, Lines, Oblique, Picture, Shape, TopDown, files, frames

_PIXELS_AN_INCH = 100
_CAR_HEIGHT = 1.5  # metres
_LOG = (74, 222, 128, 170)
_TRAIL = (56, 160, 255, 190)
_POLICIES = (255, 255, 255), (253, 224, 71), (244, 134, 200), (74, 222, 128), (255, 146, 40)
_PIECES = {
    "edge": (240, 240, 240),
    "line": (170, 176, 186),
    "lane": (104, 128, 164),
    "crosswalk": (255, 255, 255, 60),
    "speed_bump": streets.SPEED_BUMP,
    "stop_sign": drawing.COLLIDED,
}


@dataclass(frozen=True)
class Figure:
    """A picture that is drawn when it is asked for. `size` is in pixels."""

    picture: Picture
    size: tuple[int, int]

    def savefig(self, fname: str | os.PathLike[str], **_: object) -> None:
        files.save_picture(img_from_fig(self), fname)

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        require("PIL.Image", "view").fromarray(img_from_fig(self)).save(content, "png")
        return content.getvalue()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"this is no Matplotlib figure, and has no {name!r}; "
            "draw on plt.imshow(img_from_fig(figure))"
        )


def img_from_fig(fig: Figure) -> frames.Frame:
    """Return the pixels of a figure, `[height, width, 3]`."""
    if not isinstance(fig, Figure):
        raise InputError(f"img_from_fig takes a figure of env.vis, not {type(fig).__name__}")
    return frames.draw(fig.picture, fig.size)


class Visualizer:
    """Pictures of the worlds of `batch`. `figsize` is in inches of 100 pixels."""

    def __init__(self, render_config: RenderConfig) -> None:
        if render_config.render_mode != RenderMode.MATPLOTLIB:
            raise not_offered(
                f"render_mode={render_config.render_mode}",
                'worldbatch.make("drive", raster_size=...) observes from above, with no camera',
            )
        self.render_config = render_config
        self.figsize = (15.0, 15.0)
        self.batch: PaddedBatch | None = None

    def plot_simulator_state(
        self,
        env_indices: Sequence[int],
        time_steps: Sequence[int] | None = None,
        center_agent_indices: Sequence[int | None] | None = None,
        zoom_radius: float = 100,
        plot_log_replay_trajectory: bool = False,
        agent_positions: torch.Tensor | None = None,
        backward_goals: bool = False,
        policy_masks: Mapping[str, tuple[Any, torch.Tensor]] | None = None,
    ) -> list[Figure]:
        """Return a figure of each world as it is now.

        Args:
            time_steps: For the captions.
            agent_positions: `[worlds, slots, steps, 2]`, drawn as trails. Zeros are left out.
            policy_masks: The agents of each policy get rings of one colour.
        """
        if backward_goals:
            raise not_offered("backward_goals", "move the goals with env.native.set_goals")
        if not 0 < zoom_radius < np.inf:
            raise InputError(f"zoom_radius={zoom_radius}: expected metres above 0")
        batch = self._shown
        figures = []
        everyone = batch.env.agents()
        for place, given in enumerate(env_indices):
            world = _index("env_indices", given, len(batch.scenes))
            agents = _in_slots(batch, everyone, world)
            centre = batch.centres[world]
            step = _entry(time_steps, place)
            slot = _entry(center_agent_indices, place)
            if slot is not None:
                car = agents[_index("center_agent_indices", slot, len(agents))]
                centre = np.array([car.x, car.y])
            marks = [
                *self._logs(batch, world, plot_log_replay_trajectory),
                *_trails(batch, world, agent_positions),
                *_rings(agents, world, policy_masks or {}),
            ]
            caption = batch.scenes[world].name + ("" if step is None else f"   step {int(step)}")
            picture = drawing.picture(batch.scenes[world], agents, caption)
            picture = replace(picture, shapes=[*marks, *picture.shapes])
            figures.append(_figure(self._aimed(picture, centre, zoom_radius), self.figsize))
        return figures

    def plot_agent_observation(
        self,
        agent_idx: int,
        env_idx: int,
        figsize: tuple[float, float] = (10, 10),
        trajectory: Floats | None = None,
    ) -> Figure:
        """Draw an agent's observation, with the agent facing right and a `trajectory` in its frame.

        An agent that is not controlled observes nothing, so its surroundings are drawn.
        """
        batch = self._shown
        world = _index("env_idx", env_idx, len(batch.scenes))
        agents = _in_slots(batch, batch.env.agents(), world)
        car = agents[_index("agent_idx", agent_idx, len(agents))]
        radius = batch.env.options.radius
        view = (2.1 * radius,) * 2
        caption = f"agent {int(agent_idx)}"
        path = [] if trajectory is None else [np.asarray(trajectory, float)]
        if car.row >= 0:
            shapes = [*_observed(batch, int(car.row)), Lines(path, 0.3, _TRAIL)]
            picture = Picture(shapes, (), TopDown((0, 0), view), caption, streets.ASPHALT)
        else:
            picture = drawing.picture(batch.scenes[world], agents, f"{caption} is not controlled")
            camera = TopDown((float(car.x), float(car.y)), view, float(car.heading))
            picture = replace(picture, camera=camera)
        return _figure(picture, figsize)

    @property
    def _shown(self) -> PaddedBatch:
        if self.batch is None:
            raise Error("the env is closed")
        return self.batch

    def _logs(self, batch: PaddedBatch, world: int, of_controlled: bool) -> Iterator[Shape]:
        scene = batch.scenes[world]
        objects = batch.objects[world]
        config = self.render_config
        if not config.draw_expert_trajectories or config.draw_only_controllable_veh:
            objects = objects[batch.controlled[world, : len(objects)].cpu().numpy()]
        if of_controlled or config.draw_expert_trajectories:
            yield Lines([scene.position[index, scene.valid[index]] for index in objects], 0.3, _LOG)

    def _aimed(self, picture: Picture, centre: Floats, radius: float) -> Picture:
        (x, y) = centre
        view = (2.0 * radius, 2.0 * radius)
        if not self.render_config.render_3d:
            return replace(picture, camera=TopDown((x, y), view))
        camera = Oblique((x, y, 0.0), view, azimuth=-np.pi / 3, elevation=0.7)
        return replace(picture, shapes=list(map(_raised, picture.shapes)), camera=camera)


def _figure(picture: Picture, inches: Sequence[float]) -> Figure:
    return Figure(picture, (round(inches[0] * _PIXELS_AN_INCH), round(inches[1] * _PIXELS_AN_INCH)))


def _entry(values: Sequence[Any] | None, place: int) -> Any:
    if values is not None and place >= len(values):
        raise InputError("time_steps and center_agent_indices need an entry for each world listed")
    return None if values is None else values[place]


def _index(name: str, given: Any, count: int) -> int:
    if not hasattr(given, "__index__") or not 0 <= given < count:
        raise InputError(f"{name}: {given} is no index below {count}")
    return operator.index(given)


def _in_slots(batch: PaddedBatch, agents: Agents, world: int) -> Agents:
    """Return one world's agents, in the order of their slots."""
    agents = agents[agents.scene == world]
    return agents[np.searchsorted(agents.index, batch.objects[world][: len(agents)])]


def _trails(batch: PaddedBatch, world: int, positions: torch.Tensor | None) -> Iterator[Shape]:
    if positions is None:
        return
    if positions.dim() != 4 or (*positions.shape[:2], positions.shape[3]) != (*batch.rows.shape, 2):
        raise InputError(f"agent_positions is {tuple(positions.shape)}, not [worlds, slots, n, 2]")
    paths = positions[world].cpu()[batch.controlled[world].cpu()].numpy()
    known = paths.any(axis=-1) & (np.abs(paths) < 1000).all(axis=-1)
    trails = [path[at] + batch.centres[world] for path, at in zip(paths, known, strict=True)]
    yield Lines([trail for trail in trails if len(trail) > 1], 0.4, _TRAIL)


def _rings(
    agents: Agents, world: int, policies: Mapping[str, tuple[Any, torch.Tensor]]
) -> Iterator[Shape]:
    for (_, mask), colour in zip(policies.values(), itertools.cycle(_POLICIES)):
        own = agents[mask[world, : len(agents)].cpu().numpy() & agents.present]
        yield Discs(np.column_stack([own.x, own.y]), 0.8 * own.length, colour, hole=0.85)


def _raised(shape: Shape) -> Shape:
    if not isinstance(shape, Boxes):
        return shape
    centre = shape.centre.copy()
    size = shape.size.copy()
    centre[:, 2] = _CAR_HEIGHT / 2
    size[:, 2] = _CAR_HEIGHT
    return Boxes(centre, size, shape.heading, shape.colour)


def _observed(batch: PaddedBatch, row: int) -> Iterator[Shape]:
    """Yield what a row's observation holds, in its car's frame."""
    layout = batch.env.layout
    options = batch.env.options
    parts = layout.split(batch.env.read("obs")[0][row])
    ego, partners, roads = (
        {
            feature.name: values * unit
            for feature, values, unit in zip(
                part.features, parts[part.name], units(part), strict=True
            )
        }
        for part in layout
    )
    yield Discs([(0, 0)], options.radius, streets.PAINT, hole=0.997)
    sizes = np.maximum(2 * np.column_stack([roads["half_length"], roads["half_width"]]), 0.3)
    for kind, colour in _PIECES.items():
        yield _boxes(roads, sizes, roads[kind] > 0, colour)
    sizes = np.column_stack([partners["length"], partners["width"]])
    yield _boxes(partners, sizes, partners["length"] > 0, drawing.REPLAYED)
    own = drawing.COLLIDED if ego["collided"] else drawing.CONTROLLED[0]
    yield Discs([(ego["goal_x"], ego["goal_y"])], options.goal_radius, own, hole=0.8)
    yield Boxes([(0, 0)], (ego["length"], ego["width"]), 0.0, own, rounding=0.55)


def _boxes(slots: Mapping[str, Floats], sizes: Floats, shown: Any, colour: Sequence[int]) -> Boxes:
    centres = np.column_stack([slots["x"], slots["y"]])
    return Boxes(centres[shown], sizes[shown], slots["heading"][shown], colour)
