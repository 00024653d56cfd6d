"""Reads the state of worlds back into the dataset's frame."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldbatch.drive.agents import Agents, StopLines
from worldbatch.drive.scene import ObjectType
from worldbatch.drive.signals import PLANNED_LIGHT, STOP_SIGN
from worldbatch.drive.tables import AWAY, DRIVING, DROPPED, NO_LIGHTS, UNDER_IDM, Model, State

Indices = NDArray[np.int64]
Points = NDArray[np.complex128]

# The arrays of the state that are read, once the program "inspect" has run.
NEEDED = (
    *("scene", "body_count", "poses", "bodies", "owners", "colours", "traffic_modes"),
    *("body_collided", "body_off_road", "body_levels"),
    *("x", "y", "heading", "goal_x", "goal_y", "arrived"),
)
_ADDED_HEIGHT = 1.6  # metres
_SHOWS = np.array(["dark", "red", "amber", "green"])


def read_agents(model: Model, state: State, numbers: Indices) -> Agents:
    """Return each world's objects in the order of their file, and then the cars added to it.

    Args:
        numbers: The place in the dataset of each of the model's scenes.
    """
    object_worlds, index = _runs(model.object_count[state.scene])
    objects = model.first_object[state.scene[object_worlds]] + index
    body_worlds, place = _runs(state.body_count)
    bodies = body_worlds * model.capacity + place
    owners = state.owners[bodies]
    added = (owners < 0) | (owners >= model.object_count[state.scene[body_worlds]])
    first_objects = np.searchsorted(object_worlds, body_worlds)
    places = np.where(added, len(objects) + added.cumsum() - 1, first_objects + owners)

    def column(of_objects: Any, of_added: Any) -> NDArray[Any]:
        both = np.broadcast_to(of_objects, len(objects)), np.broadcast_to(of_added, added.sum())
        return np.concatenate(both)

    def of_bodies(values: Any, if_absent: Any) -> NDArray[Any]:
        result = np.array(np.broadcast_to(if_absent, len(world)))
        result[places] = values
        return result

    world = column(object_worlds, body_worlds[added])
    seats = model.seats[objects]
    rows = model.first_row[object_worlds] + seats.astype(np.int64)
    has_row = (seats >= 0) & (rows < model.first_row[object_worlds + 1])
    has_row &= ~np.isin(rows, ~owners[added])  # its log gave it no trip, and it took a random one
    row = column(np.where(has_row, rows, -1), np.maximum(~owners[added], -1))
    under_idm = (seats == UNDER_IDM) | _taken_over(model, state, object_worlds, index)
    others = np.where(column(under_idm, True), "idm", "log")
    scene = state.scene[world]
    controlled = row >= 0

    at, facing = state.poses[bodies].astype(float).view(complex).T
    half_size, velocity = state.bodies[bodies].astype(float).view(complex).T
    logged_goal = column(model.goals[objects] @ (1, 1j), 0)
    goal = np.where(controlled, state.goal_x[row] + 1j * state.goal_y[row], logged_goal)
    position = of_bodies(at, np.where(controlled, state.x[row] + 1j * state.y[row], goal))
    direction = of_bodies(facing, np.exp(1j * state.heading[row].astype(float) * controlled))
    position, heading = _in_dataset(model, scene, position, direction)
    goal = _in_dataset(model, scene, goal, direction)[0]
    sizes = model.half_sizes[objects].astype(float) * 2
    z = of_bodies(state.body_levels[bodies], 0.0) + column(sizes[:, 2], _ADDED_HEIGHT) / 2
    agents = Agents(
        world=world,
        scene=numbers[scene],
        index=column(index, -1),
        id=column(model.ids[objects], -1),
        type=column(model.types[objects].astype(np.int64), ObjectType.VEHICLE),
        row=row,
        driver=np.where(controlled, "policy", others),
        present=of_bodies(True, False),
        x=position.real,
        y=position.imag,
        z=(z + model.frame[scene, 2]) * model.has_heights[scene],
        heading=heading,
        speed=of_bodies((velocity * facing.conj()).real, 0.0),
        length=of_bodies(2 * half_size.real, column(sizes[:, 0] * model.collision_scale, 0)),
        width=of_bodies(2 * half_size.imag, column(sizes[:, 1] * model.collision_scale, 0)),
        goal_x=goal.real,
        goal_y=goal.imag,
        collided=of_bodies(state.body_collided[bodies], False),
        off_road=of_bodies(state.body_off_road[bodies], False),
        reached_goal=controlled & state.arrived[row],
    )
    kept = np.flatnonzero(column(seats != DROPPED, True))
    return agents[kept[np.argsort(world[kept], kind="stable")]]


def read_stop_lines(model: Model, state: State) -> StopLines:
    world, signal = _runs(model.signal_count[state.scene] * (model.light_timing != NO_LIGHTS))
    scene = state.scene[world]
    colours = state.colours[world, signal]
    at = model.first_signal[scene] + signal
    poses = model.signal_poses[at].astype(float).view(complex)
    kinds = model.signal_kinds[at]
    position, heading = _in_dataset(model, scene, poses[:, 0], poses[:, 1])
    shows = np.where(kinds == STOP_SIGN, "stop_sign", _SHOWS[colours])
    lines = StopLines(world, position.real, position.imag, heading, shows)
    return lines[(kinds != PLANNED_LIGHT) | (shows != "dark")]


def _taken_over(model: Model, state: State, worlds: Indices, index: Indices) -> NDArray[np.bool_]:
    if not model.traffic_slots:
        return np.zeros(len(index), bool)
    return np.isin(state.traffic_modes[worlds * model.traffic_slots + index], (DRIVING, AWAY))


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
