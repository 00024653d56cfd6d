"""The time to collision, which evaluation reports. No step runs this."""

from numpy import float32 as f32

from worldbatch.drive.geometry import boxes_meet, boxes_touch, record, turn_into
from worldbatch.drive.stages.bodies import body_of, first_body, is_level_with, pose_of
from worldbatch.drive.tables import Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage

LONGEST = f32(5)  # seconds, beyond which a constant velocity says nothing
_BISECTIONS = 12


@stage
def find_time_to_collision(model: Model, state: State, row: int) -> None:
    """Keep every velocity, and find when the car meets something whose centre is ahead of it."""
    world = model.world[row]
    pose = pose_of(state, row)
    body = body_of(state, row)
    first = first_body(model, world)
    least = f32(0) if state.collided[row] else LONGEST
    for at in range(first, first + state.body_count[world] * (state.body[row] >= 0)):
        its_pose = record(state.poses, at)
        its = record(state.bodies, at)
        ahead, _ = turn_into(pose, its_pose[0] - pose[0], its_pose[1] - pose[1])
        if ahead <= 0 or not is_level_with(model, state, world, state.level[row], at):
            continue
        if boxes_meet(pose, body, its_pose, its, least) and not boxes_touch(
            pose, body, its_pose, its
        ):
            least = simd.minimum(least, _first_meeting(pose, body, its_pose, its))
    state.time_to_collision[row] = least


@stage
def _first_meeting(pose: Records, body: Records, its_pose: Records, its: Records) -> Vec:
    low = f32(0)
    high = LONGEST
    for _ in range(_BISECTIONS):
        middle = (low + high) * f32(0.5)
        if boxes_meet(pose, body, its_pose, its, middle):
            high = middle
        else:
            low = middle
    return high
