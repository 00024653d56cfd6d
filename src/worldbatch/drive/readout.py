"""Reads every object and every stop line of every world back into the dataset's frame."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.scene import ObjectType
from worldbatch.drive.scene.signals import SignalKind
from worldbatch.drive.tables import LightMode, Model, NoRow, State, TrafficMode

Indices = NDArray[np.int64]
Points = NDArray[np.complex128]

# The arrays of the state that are read, once the program "inspect" has run.
NEEDED = (
    *("scene", "box_count", "poses", "boxes", "owners", "colours", "traffic_modes"),
    *("box_collided", "box_off_road", "reported_ground_z"),
    *("x", "y", "heading", "goal_x", "goal_y", "arrived"),
)
_ADDED_HEIGHT = 1.6  # metres
_SHOWS = np.array(["dark", "red", "amber", "green"])  # by `LightColour`


@dataclass(frozen=True)
class _Columns:
    world: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.world)

    def __getitem__(self, selection: Any) -> Self:
        """Select entries by a mask, a slice or indices."""
        return type(self)(*(getattr(self, field.name)[selection] for field in fields(self)))


@dataclass(frozen=True)
class Agents(_Columns):
    """Arrays with one entry an object, in metres, seconds and radians in the dataset's frame.

    Attributes:
        scene: Place of the world's scene in `env.scenes`.
        index: Place of the object in its scene's file, or -1 for a car that was added.
        row: The row that controls the object, or -1.
        driver: "policy" for those with a row, and else "log" or "idm".
        present: Whether the object is in the world now. An absent one's pose means nothing.
        z: Of the box's centre. A car that is off its log stands on the nearest road.
        speed: Along the heading, so negative in reverse.
        length, width: As used for collisions.
        collided, off_road: Whether the box touches another box, or a road edge, now. For a car
            with a row, `collided` is the last step's, as in `info`.
    """

    scene: NDArray[np.int64]
    index: NDArray[np.int64]
    id: NDArray[np.int64]
    type: NDArray[np.int64]
    row: NDArray[np.int64]
    driver: NDArray[np.str_]
    present: NDArray[np.bool_]
    x: NDArray[np.float64]
    y: NDArray[np.float64]
    z: NDArray[np.float64]
    heading: NDArray[np.float64]
    speed: NDArray[np.float64]
    length: NDArray[np.float64]
    width: NDArray[np.float64]
    goal_x: NDArray[np.float64]
    goal_y: NDArray[np.float64]
    collided: NDArray[np.bool_]
    off_road: NDArray[np.bool_]
    reached_goal: NDArray[np.bool_]


@dataclass(frozen=True)
class StopLines(_Columns):
    """Arrays with one entry for each stop line of a light or a sign, in the dataset's frame.

    Attributes:
        heading: Of the traffic that the line rules.
        shows: "red", "amber", "green", "dark" or "stop_sign".
    """

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    heading: NDArray[np.float64]
    shows: NDArray[np.str_]


def read_agents(model: Model, state: State, numbers: Indices) -> Agents:
    """Return each world's objects in the order of their file, and then the cars added to it.

    Args:
        numbers: The place in the dataset of each of the model's scenes.
    """
    object_worlds, index = _runs(model.object_count[state.scene])
    objects = model.first_object[state.scene[object_worlds]] + index
    box_worlds, place = _runs(state.box_count)
    boxes = box_worlds * model.capacity + place
    owners = state.owners[boxes]
    added = (owners < 0) | (owners >= model.object_count[state.scene[box_worlds]])
    first_objects = np.searchsorted(object_worlds, box_worlds)
    places = np.where(added, len(objects) + added.cumsum() - 1, first_objects + owners)

    def column(of_objects: Any, of_added: Any) -> NDArray[Any]:
        both = np.broadcast_to(of_objects, len(objects)), np.broadcast_to(of_added, added.sum())
        return np.concatenate(both)

    def of_boxes(values: Any, if_absent: Any) -> NDArray[Any]:
        result = np.array(np.broadcast_to(if_absent, len(world)))
        result[places] = values
        return result

    world = column(object_worlds, box_worlds[added])
    row_of_object = model.row_of_object[objects]
    rows = model.first_row[object_worlds] + row_of_object.astype(np.int64)
    has_row = (row_of_object >= 0) & (rows < model.first_row[object_worlds + 1])
    has_row &= ~np.isin(rows, ~owners[added])  # its log gave it no trip, and it took a random one
    row = column(np.where(has_row, rows, -1), np.maximum(~owners[added], -1))
    under_idm = (row_of_object == NoRow.IDM) | _taken_over(model, state, object_worlds, index)
    others = np.where(column(under_idm, True), "idm", "log")
    scene = state.scene[world]
    controlled = row >= 0

    at, facing = state.poses[boxes].astype(float).view(complex).T
    half_size, velocity = state.boxes[boxes].astype(float).view(complex).T
    logged_goal = column(model.goals[objects] @ (1, 1j), 0)
    goal = np.where(controlled, state.goal_x[row] + 1j * state.goal_y[row], logged_goal)
    position = of_boxes(at, np.where(controlled, state.x[row] + 1j * state.y[row], goal))
    direction = of_boxes(facing, np.exp(1j * state.heading[row].astype(float) * controlled))
    position, heading = _in_dataset(model, scene, position, direction)
    goal = _in_dataset(model, scene, goal, direction)[0]
    sizes = model.half_sizes[objects].astype(float) * 2
    z = of_boxes(state.reported_ground_z[boxes], 0.0) + column(sizes[:, 2], _ADDED_HEIGHT) / 2
    agents = Agents(
        world=world,
        scene=numbers[scene],
        index=column(index, -1),
        id=column(model.ids[objects], -1),
        type=column(model.types[objects].astype(np.int64), ObjectType.VEHICLE),
        row=row,
        driver=np.where(controlled, "policy", others),
        present=of_boxes(True, False),
        x=position.real,
        y=position.imag,
        z=(z + model.frame[scene, 2]) * model.has_heights[scene],
        heading=heading,
        speed=of_boxes((velocity * facing.conj()).real, 0.0),
        length=of_boxes(2 * half_size.real, column(sizes[:, 0] * model.collision_scale, 0)),
        width=of_boxes(2 * half_size.imag, column(sizes[:, 1] * model.collision_scale, 0)),
        goal_x=goal.real,
        goal_y=goal.imag,
        collided=of_boxes(state.box_collided[boxes], False),
        off_road=of_boxes(state.box_off_road[boxes], False),
        reached_goal=controlled & state.arrived[row],
    )
    kept = np.flatnonzero(column(row_of_object != NoRow.DROPPED, True))
    return agents[kept[np.argsort(world[kept], kind="stable")]]


def read_stop_lines(model: Model, state: State) -> StopLines:
    counts = model.signal_count[state.scene]
    world, signal = _runs(np.zeros_like(counts) if model.light_mode == LightMode.OFF else counts)
    scene = state.scene[world]
    colours = state.colours[world, signal]
    at = model.first_signal[scene] + signal
    poses = model.signal_poses[at].astype(float).view(complex)
    kinds = model.signal_kinds[at]
    position, heading = _in_dataset(model, scene, poses[:, 0], poses[:, 1])
    shows = np.where(kinds == SignalKind.STOP_SIGN, "stop_sign", _SHOWS[colours])
    lines = StopLines(world, position.real, position.imag, heading, shows)
    return lines[(kinds != SignalKind.PLANNED_LIGHT) | (shows != "dark")]


def _taken_over(model: Model, state: State, worlds: Indices, index: Indices) -> NDArray[np.bool_]:
    if not model.traffic_slots:
        return np.zeros(len(index), bool)
    return np.isin(
        state.traffic_modes[worlds * model.traffic_slots + index],
        (TrafficMode.DRIVING, TrafficMode.AWAY),
    )


def _runs(counts: NDArray[Any]) -> tuple[Indices, Indices]:
    """Return, for runs of these lengths laid end to end, each entry's run and its place in it."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]


def _in_dataset(
    model: Model, scene: NDArray[Any], position: Points, direction: Points
) -> tuple[Points, NDArray[np.float64]]:
    x, y, _, heading = model.frame[scene].T
    turn = np.exp(1j * heading)
    return position * turn + x + 1j * y, np.angle(direction * turn)
