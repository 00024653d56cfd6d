"""Segments and boxes as walls that stop rays from a car's centre. All is in the car's frame.

A point is `depth * middle + side * half` in terms of a segment's record. A wall is the record of
the two linear forms that give `depth` and `side`. The ray through a point meets the wall if
`|side| <= depth`, at `1 / depth` of the way to the point, so no ray needs a division.
"""

from numpy import float32 as f32

from worldbatch.drive.geometry import magnitude, turn_into
from worldbatch.drive.stages.bodies import first_body, pose_of
from worldbatch.drive.stages.surroundings import view
from worldbatch.drive.tables import Model, State
from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats

# the lines of `box_walls` at which a box's two walls start
END = 0
FLANK = 4
# Metres by which a wall is lengthened, so that no ray slips through a joint. One whose line passes
# this close to the car's centre is seen edge-on, where rounding would put a hit anywhere.
_SLACK = f32(1e-3)


@stage
def wall_of(segment: Records) -> Records:
    """Return a segment's wall. That of one which is seen edge-on is zeros, and stops nothing."""
    x, y, half_x, half_y = segment
    length = magnitude(half_x, half_y)
    area = x * half_y - y * half_x
    stands = (abs(area) > _SLACK * length) | (x * x + y * y < length * length)
    inverse = simd.select(stands, _sign(area) / simd.maximum(abs(area), _SLACK * length), f32(0))
    lengthened = inverse * length / (length + _SLACK)
    return half_y * inverse, -half_x * inverse, -y * lengthened, x * lengthened


@stage
def _sign(value: Vec) -> Vec:
    return simd.select(value < 0, f32(-1), f32(1))


@stage
def depth_and_side(wall: Records, x: Vec, y: Vec) -> tuple[Vec, Vec]:
    return wall[0] * x + wall[1] * y, wall[2] * x + wall[3] * y


@stage
def nearness(wall: Records, cos: Vec, sin: Vec) -> Vec:
    """Return 1 over the metres at which a ray meets a wall, or 0 if it misses."""
    depth, side = depth_and_side(wall, cos, sin)
    return simd.select(abs(side) <= depth, depth, f32(0))


@stage
def facing_sides(pose: Records, body: Records) -> tuple[Records, Records]:
    """Return the end and the flank of a box that face the car. One that does not has no length."""
    x, y, cos, sin = pose
    along, across = turn_into(pose, x, y)
    to_end = _sign(along) * body[0]
    to_flank = _sign(across) * body[1]
    width = simd.select(abs(along) > body[0], body[1], f32(0))
    length = simd.select(abs(across) > body[1], body[0], f32(0))
    end = x - to_end * cos, y - to_end * sin, -width * sin, width * cos
    return end, (x + to_flank * sin, y - to_flank * cos, length * cos, length * sin)


@stage
def holds_centre(pose: Records, body: Records) -> Vec:
    """Tell whether the car's centre is inside a box, which then has no facing side."""
    along, across = turn_into(pose, pose[0], pose[1])
    return (abs(along) <= body[0]) & (abs(across) <= body[1])


@stage
def picked_boxes(model: Model, state: State, row: int, first: int) -> tuple[Records, Records]:
    """Return the poses, as the car sees them, and the bodies of a block of `picks`."""
    world = model.world[row]
    at = (scratch_slot(row), first)
    poses = simd.gather_records(state.poses, first_body(model, world), state.picks, at)
    bodies = simd.gather_records(state.bodies, first_body(model, world), state.picks, at)
    return view(pose_of(state, row), state.handedness[world], poses), bodies


@stage
def store_box(walls: Floats, first: int, poses: Records, bodies: Records) -> None:
    end, flank = facing_sides(poses, bodies)
    store_lines(walls, END, first, wall_of(end))
    store_lines(walls, FLANK, first, wall_of(flank))


@stage
def store_lines(table: Floats, line: int, first: int, values: tuple[Vec, ...]) -> None:
    for offset in range(len(values)):
        simd.store(table, (line + offset, first), values[offset])


@stage
def wall_at(walls: Floats, line: int, at: int) -> Records:
    return walls[line, at], walls[line + 1, at], walls[line + 2, at], walls[line + 3, at]


@stage
def box_nearness(walls: Floats, at: int, cos: Vec, sin: Vec) -> Vec:
    end = wall_at(walls, END, at)
    flank = wall_at(walls, FLANK, at)
    return simd.maximum(nearness(end, cos, sin), nearness(flank, cos, sin))
