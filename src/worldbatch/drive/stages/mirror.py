"""Shows users' stages a mirrored world as its policy sees it.

The built-in stages keep the true world, whose roads all worlds share, and mirror only actions and
observations. So the state is reflected in the x axis before a user's stage, and again after it.
"""

from worldbatch.core.episodes import rows_of
from worldbatch.drive.stages.boxes import first_box
from worldbatch.drive.tables import Model, State
from worldbatch.jit.stage import stage

# What has a left and a right, and is not reflected.
UNREFLECTED = (
    *("segments", "signal_poses", "log_poses", "log_velocities", "goals"),
    *("traffic_poses", "paths", "path_offsets"),
)


@stage
def is_mirrored(model: Model, state: State, world: int) -> bool:
    return bool(state.is_mirrored[world])


@stage
def reflect(model: Model, state: State, world: int) -> None:
    """Reflect a world's state in the x axis. Doing so twice restores it."""
    state.mirror_sign[world] *= -1
    for row in rows_of(model, world):
        state.y[row] *= -1
        state.heading[row] *= -1
        state.sin[row] *= -1
        state.moved_y[row] *= -1
        state.yaw_rate[row] *= -1
        state.sideways[row] *= -1
        state.sideways_jerk[row] *= -1
        state.commanded_sideways[row] *= -1
        state.goal_y[row] *= -1
    first = first_box(model, world)
    for at in range(first, first + state.box_count[world]):
        state.poses[at, 1] *= -1  # y
        state.poses[at, 3] *= -1  # sin
        state.boxes[at, 3] *= -1  # velocity_y
        state.circle_y[at] *= -1
