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

from worldbatch.jit.stage import Launch, Stage


@dataclass(frozen=True, kw_only=True)
class StepStages:
    """The places in the step's order at which the default rules and a preset's differ.

    Attributes:
        gather: Lists a world's boxes.
        gather_with_starters: Lists them again once cars have started, if their order matters.
        is_moving: Whether a row's car moves in this step.
        is_continuous: Whether `events` does continuous collision detection.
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
    events: Sequence[Launch]
    ghosts: Sequence[Launch] = ()
    after_inspection: Sequence[Launch] = ()
