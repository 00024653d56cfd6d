"""Finds where two cars' routes cross or merge, and which of them has the right of way.

Each car *claims* the stretch of its route that it could soon drive, as its indicators would tell.
A *conflict* is the first place where two claims come close. The car with less room to spare before
it goes first, and a yield or stop sign counts as more room. Both cars come to the same verdict.
"""

from numpy import float32 as f32

from worldbatch.core.episodes import LIVE, STARTING, rows_of
from worldbatch.drive.geometry import magnitude
from worldbatch.drive.selfplay.stages.ahead import braking_for, gap_to_hold, is_at_sign
from worldbatch.drive.selfplay.tables import (
    CLAIM_POINTS,
    CLAIM_SPACING,
    PRECEDENCES,
    Conflict,
    Model,
    Precedence,
    State,
)
from worldbatch.drive.stages.boxes import first_box
from worldbatch.drive.tables import FAR, LEVEL_GAP
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage

_SHORTEST_CLAIM = f32(18)  # metres from a car's centre
_CLAIM_SECONDS = f32(3)
_CLOSE = f32(2.9)  # metres between two points; those of neighbouring lanes are farther apart
_BRAKING = f32(3)  # m/s² with which a car is taken to stop
_SIGN_ROOM = f32(15)  # metres
_SAME_WAY = f32(0.7)  # a cosine
_IN_FILE = f32(1)  # metres to the side


@stage
def claim_route(model: Model, state: State, row: int) -> None:
    """Count the points of a car's claim. It ends at a line that holds the car, or at its leader."""
    speed = state.speed[row]
    nose = state.length[row] * f32(0.5)
    hold = gap_to_hold(model, state, row)
    if braking_for(speed, hold) > f32(2) * _BRAKING:
        hold = FAR
    behind_leader = state.leader_gap[row] + _CLAIM_SECONDS * simd.maximum(
        state.leader_speed[row], f32(0)
    )
    metres = simd.minimum(
        _SHORTEST_CLAIM + _CLAIM_SECONDS * speed, nose + simd.minimum(hold, behind_leader)
    )
    count = min(int((metres - state.claim_start[row]) / CLAIM_SPACING) + 1, CLAIM_POINTS)
    state.claim_count[row] = count = max(count, 1)
    at = _circle_of(model, model.world[row], row)
    state.claim_centre_x[at] = state.claim_x[row, count // 2]
    state.claim_centre_y[at] = state.claim_y[row, count // 2]
    state.claim_radius[at] = f32(count // 2) * CLAIM_SPACING + _CLOSE * f32(0.5)


@stage
def _circle_of(model: Model, world: int, row: int) -> int:
    return int(max(first_box(model, world) + row - model.first_row[world], 0))


@stage
def find_conflicts(model: Model, state: State, row: int) -> None:
    """Note a car's nearest conflict in which it gives way, and the nearest in which it leads."""
    for precedence in range(PRECEDENCES):
        _note(state, row, precedence, Conflict(FAR, FAR, f32(0), f32(0)))
    if state.is_blind[row]:
        return
    world = model.world[row]
    rows = rows_of(model, world)
    own = _circle_of(model, world, row)
    for first in range(rows.start, rows.stop, simd.width()):
        at = _circle_of(model, world, first)
        apart_x = simd.load(state.claim_centre_x, at) - state.claim_centre_x[own]
        apart_y = simd.load(state.claim_centre_y, at) - state.claim_centre_y[own]
        reach = simd.load(state.claim_radius, at) + state.claim_radius[own]
        is_near = apart_x * apart_x + apart_y * apart_y < reach * reach
        marked = simd.bits(is_near & (simd.indices(first) < rows.stop))
        while marked:
            other = first + simd.first_bit(marked)
            marked &= marked - 1
            if other != row and _may_meet(state, row, other):
                _compare(state, row, other)


@stage
def _may_meet(state: State, row: int, other: int) -> bool:
    is_level = abs(state.ground_z[other] - state.ground_z[row]) < f32(1.5) * LEVEL_GAP
    return bool(is_level and _is_driving(state, other))


@stage
def _is_driving(state: State, row: int) -> bool:
    return bool(state.status[row] in (LIVE, STARTING) and not state.stopped[row])


@stage
def _compare(state: State, row: int, other: int) -> None:
    own, its = _first_close_points(state, row, other)
    if own == CLAIM_POINTS:
        return
    cos, sin = _direction(state, row, own)
    its_cos, its_sin = _direction(state, other, its)
    alignment = cos * its_cos + sin * its_sin
    apart_x = state.claim_x[other, its] - state.claim_x[row, own]
    apart_y = state.claim_y[other, its] - state.claim_y[row, own]
    aside = abs(apart_y * (cos + its_cos) - apart_x * (sin + its_sin)) * f32(0.5)
    if min(own, its) == 0 and alignment > _SAME_WAY and aside < _IN_FILE:  # one follows the other
        return
    conflict = Conflict(
        _gap_to(state, row, own), _gap_to(state, other, its), state.speed[other], alignment
    )
    room = _room(state, row, conflict.gap)
    its_room = _room(state, other, conflict.its_gap)
    gives_way = room > its_room or (room == its_room and row > other)
    precedence = Precedence.GIVES_WAY.value if gives_way else Precedence.LEADS.value
    if conflict.gap < state.conflicts[row, precedence, 0]:
        _note(state, row, precedence, conflict)


@stage
def _first_close_points(state: State, row: int, other: int) -> tuple[int, int]:
    """Return the first point of each claim that is close to the other, or `CLAIM_POINTS`."""
    own = CLAIM_POINTS
    its = CLAIM_POINTS
    count = state.claim_count[row]
    for first in range(0, count, simd.width()):
        x = simd.load(state.claim_x, (row, first))
        y = simd.load(state.claim_y, (row, first))
        is_claimed = simd.indices(first) < count
        marked = 0
        for point in range(state.claim_count[other]):
            apart_x = x - state.claim_x[other, point]
            apart_y = y - state.claim_y[other, point]
            is_close = is_claimed & (apart_x * apart_x + apart_y * apart_y < _CLOSE * _CLOSE)
            marked |= simd.bits(is_close)
            its = min(its, point if simd.bits(is_close) else CLAIM_POINTS)
        if marked:
            own = min(own, first + simd.first_bit(marked))
    return own, its


@stage
def _direction(state: State, row: int, point: int) -> tuple[Vec, Vec]:
    point = min(point, CLAIM_POINTS - 2)
    x = state.claim_x[row, point + 1] - state.claim_x[row, point]
    y = state.claim_y[row, point + 1] - state.claim_y[row, point]
    per_length = f32(1) / (magnitude(x, y) + f32(1e-3))
    return x * per_length, y * per_length


@stage
def _gap_to(state: State, row: int, point: int) -> Vec:
    """Return the metres from a car's nose to a point of its claim."""
    return state.claim_start[row] + f32(point) * CLAIM_SPACING - state.length[row] * f32(0.5)


@stage
def _room(state: State, row: int, gap: Vec) -> Vec:
    """Return the metres that a car would have to spare if it stopped for a conflict."""
    room = gap - state.speed[row] * state.speed[row] / (f32(2) * _BRAKING)
    is_signed = is_at_sign(state, row) and state.line_gap[row] < gap + _CLOSE
    return room + _SIGN_ROOM if is_signed and room > 0 else room


@stage
def _note(state: State, row: int, precedence: int, conflict: Conflict) -> None:
    for field in range(len(conflict)):
        state.conflicts[row, precedence, field] = conflict[field]


@stage
def conflict_of(state: State, row: int, precedence: int) -> Conflict:
    noted = state.conflicts[row, precedence]
    return Conflict(noted[0], noted[1], noted[2], noted[3])
