"""The stages of a driving step. `drive.blueprint` puts them in order.

starts, spawning    where worlds and cars start, and whether there is room
dynamics, experts   actions to motion, and the inverse
traffic/            IDM and pure pursuit
gathering           the list of boxes that are present in each world
events              goals and infractions, found with `collision` and `violations`
rewards             every built-in reward
sensors/            the observation: encodings, lidar, occlusion and the raster
queries             what the env works out on request, outside a step
boxes, logs, roads, signals, mirror   look-ups and tables that the others share
"""

from collections.abc import Sequence
from dataclasses import dataclass

from worldbatch.drive.stages import roads, starts
from worldbatch.drive.stages.traffic import idm, slots
from worldbatch.jit.stage import Launch, Stage, per_row, per_world


@dataclass(frozen=True, kw_only=True)
class StepStages:
    """The places in the step's order at which `drive`, a preset and `selfplay` differ.

    Attributes:
        gather: Lists a world's boxes.
        gather_with_starters: Lists them again once cars have started, if their order matters.
        is_moving: Whether a row's car moves in this step.
        is_continuous: Whether `events` does continuous collision detection.
        follow_ground: Keeps a car's height in layered scenes, unless another stage does.
        drive_traffic: Moves IDM's cars.
        gather_traffic: Lists them after the other boxes.
        renewal: What `on_goal="renew"` adds to a step.
        ghosts: What `on_goal="ghost"` adds to a step. Without any, that option is refused.
        after_inspection: Amends what `agents()` reports.
    """

    after_world_start: Sequence[Launch] = ()
    gather: Stage
    start_cars: Stage
    gather_with_starters: Stage | None = None
    after_starts: Sequence[Launch] = ()
    before_moving: Sequence[Launch] = ()
    is_moving: Stage
    is_continuous: bool
    follow_ground: Sequence[Launch] = (per_row(roads.follow_ground),)
    drive_traffic: Sequence[Launch] = (per_world(idm.drive_traffic),)
    gather_traffic: Stage = slots.gather_traffic
    events: Sequence[Launch]
    renewal: Sequence[Launch] = (per_world(starts.renew_goals),)
    ghosts: Sequence[Launch] = ()
    after_inspection: Sequence[Launch] = ()
