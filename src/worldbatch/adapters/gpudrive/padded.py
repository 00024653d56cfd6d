"""Lays the rows of a native env out as GPUDrive does: `[worlds, slots]`, padded."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from worldbatch.adapters.peers import (
    Indices,
    assignment_of,
    by_scene,
    first_for_policy,
    logged,
)
from worldbatch.drive import DriveEnv, Scene, load_scenes
from worldbatch.drive.scene.fields import Floats
from worldbatch.util.errors import InputError

UNSEEN = -1e4  # what GPUDrive's files hold where a log is not valid


def read_scenes(paths: Sequence[str | os.PathLike[str]]) -> list[Scene]:
    """Return the one scene of each file. Worlds with the same file share it."""
    scenes = {path: load_scenes(path) for path in dict.fromkeys(paths)}
    for path, found in scenes.items():
        if len(found) > 1:
            raise InputError(
                f"{path} holds {len(found)} scenes, and a world takes one; "
                'give it to worldbatch.make("drive", preset="gpudrive", scenes=...)'
            )
    return [scenes[path][0] for path in paths]


class PaddedBatch:
    """One native env. It has no world for a scene with nobody to control.

    Args:
        most: How many agents of a world are controlled. The others replay their logs.
        with_parked: Whether agents that start at their goals are controlled too.

    Attributes:
        objects: For each world, the place in its scene of the object in each filled slot.
        rows: `[worlds, slots]`, the native row of each slot, or -1.
        row_worlds: The world of each native row.
        centres: `[worlds, 2]`, the origin of GPUDrive's frame in the dataset's.
    """

    def __init__(
        self,
        scenes: list[Scene],
        options: Mapping[str, Any],
        device: torch.device,
        most: int,
        with_parked: bool,
    ) -> None:
        self.scenes = scenes
        self.device = device
        assignments = {scene: assignment_of(scene, options) for scene in set(scenes)}
        drivers = {}
        for scene, (created, controlled) in assignments.items():
            wanted = created[~scene.expert[created]] if with_parked else controlled
            drivers[scene] = first_for_policy(scene, wanted, most)
        self.options = {
            **options,
            "scenes": scenes,
            "drivers": by_scene(drivers),
            "device": str(device),
            "autoreset_mode": "disabled",
            "copy": False,
        }
        self.env = DriveEnv(**self.options)
        self.env.reset(seed=0)
        self.objects = [assignments[scene][0] for scene in scenes]
        self.rows = self.tensor(self._rows(options["max_objects"]))
        self.controlled = self.rows >= 0
        self.row_worlds = self.controlled.nonzero()[:, 0]
        centres = {scene: _centre(scene) for scene in assignments}
        self.centres = np.array([centres[scene] for scene in scenes])
        self.row_centres = self.tensor(self.centres)[self.row_worlds]

    def tensor(self, array: Any) -> Tensor:
        """Return an array of the native env, from either device, as a tensor. It may be a view."""
        return from_dlpack(array).to(self.device)

    def padded(self, values: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return a copy of each row's values in its slot, and zeros in the slots without a row.

        A mask `[worlds, slots]` picks slots, and joins the two axes.
        """
        rows = self.rows if mask is None else self.rows[mask]
        has_row = rows >= 0
        if has_row.all():
            return values[rows]
        spread = values.new_zeros(*rows.shape, *values.shape[1:])
        spread[has_row] = values if mask is None else values[rows[has_row]]
        return spread

    def positions(self) -> Tensor:
        """Return where each row's car is in GPUDrive's frame, or NaN once it has left."""
        agents = self.env.agents()
        cars = agents[agents.row >= 0]
        cars = cars[np.argsort(cars.row)]
        places = np.column_stack([cars.x, cars.y]) - self.centres[cars.scene]
        return self.tensor(np.where(cars.present[:, None], places, np.nan)).float()

    @functools.cached_property
    def logs(self) -> Tensor:
        """`[worlds, slots, entries, 5]`: the position, the velocity and the heading."""
        entries = self.options["init_steps"] + self.options["episode_length"]
        logs = np.zeros((*self.rows.shape, entries, 5), np.float32)
        for log, scene, objects, centre in zip(
            logs, self.scenes, self.objects, self.centres, strict=True
        ):
            states = np.dstack([scene.position - centre, scene.velocity, scene.heading])[objects]
            valid = logged(scene.valid[objects], 0, entries)
            log[: len(objects)] = np.where(valid[..., None], logged(states, 0, entries), UNSEEN)
        return self.tensor(logs)

    def _rows(self, slots: int) -> Indices:
        rows = np.full((len(self.scenes), slots), -1)
        agents = self.env.agents()
        for world, index, row in np.column_stack([agents.scene, agents.index, agents.row]):
            if row >= 0:
                rows[world, np.flatnonzero(self.objects[world] == index)] = row
        return rows


def _centre(scene: Scene) -> Floats:
    points = np.vstack([scene.position[scene.valid], *(road.points for road in scene.roads)])
    centre: Floats = points.sum(axis=0) / max(len(points), 1)
    return centre
