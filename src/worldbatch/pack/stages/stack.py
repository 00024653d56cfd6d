"""The stability rule of Zhao, Yu and Xu (PCT, 2022), which passes loads down the stack.

A box stands if the centre of mass of itself and its load lies inside the convex hull of its
contacts, shrunk by a tenth toward the mean of the hull's vertices. Its weight and load then pass to
the boxes beneath it, which must stand in their turn. A box on the floor always does.

Points are in half cells from the centre of the box that is looked at, so corners are whole numbers.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.blocks import scratch_slot
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats, Ints
from worldbatch.pack.tables import (
    BaseModel,
    BaseState,
    ContactColumn,
    LoadColumn,
    StackField,
    as_int64,
)

_SHRUNK = f32(0.9)
_ROUNDING = f32(1e-5)  # of a box's sides: a point this near an edge is on it, and so not inside
_RIDGE = f32(1e-3)  # picks the least shares where the equations leave them open


class Cuboid(NamedTuple):
    """A box at rest, in the order of `StackField`."""

    bin: int
    x: int
    y: int
    x_end: int
    y_end: int
    base: int
    top: int


class Load(NamedTuple):
    """A mass and its first moments about a box's centre, in the order of `LoadColumn`."""

    mass: np.float32
    moment_x: np.float32
    moment_y: np.float32


@stage
def cuboid_at(bin: int, x: int, y: int, base: int, size: tuple[int, int, int]) -> Cuboid:
    length, width, height = size
    x = as_int64(x)
    y = as_int64(y)
    base = as_int64(base)
    return Cuboid(as_int64(bin), x, y, x + length, y + width, base, base + height)


@stage
def read_cuboid(stack: Ints, index: int) -> Cuboid:
    return Cuboid(
        as_int64(stack[StackField.BIN.value, index]),
        as_int64(stack[StackField.X.value, index]),
        as_int64(stack[StackField.Y.value, index]),
        as_int64(stack[StackField.X_END.value, index]),
        as_int64(stack[StackField.Y_END.value, index]),
        as_int64(stack[StackField.BASE.value, index]),
        as_int64(stack[StackField.TOP.value, index]),
    )


@stage
def write_cuboid(stack: Ints, index: int, box: Cuboid) -> None:
    values = box.bin, box.x, box.y, box.x_end, box.y_end, box.base, box.top
    for field, value in enumerate(values):
        stack[field, index] = value


@stage
def has_room(state: BaseState, row: int) -> bool:
    """Tell whether the stack has a slot for another box."""
    return bool(state.count[row] < state.loads.shape[1])


@stage
def stands(model: BaseModel, state: BaseState, row: int, box: Cuboid) -> bool:
    """Tell whether the next item would stand as `box`, and every box beneath it too."""
    if box.base == 0:
        return has_room(state, row)
    mass = state.densities[row, 0] * bin_share(model, box)
    return has_room(state, row) and _settle(state, row, box, mass, False)


@stage
def add_to_stack(model: BaseModel, state: BaseState, row: int, box: Cuboid, density: float) -> None:
    """Record a box as number `state.count[row]`, and put its weight on those beneath it."""
    index = state.count[row]
    mass = f32(density) * bin_share(model, box)
    if box.base > 0:
        _settle(state, row, box, mass, True)
    record_box(state, row, box)
    _store_load(state.loads[row], index, Load(mass, f32(0), f32(0)))


@stage
def record_box(state: BaseState, row: int, box: Cuboid) -> None:
    """Write a box into slot `state.count[row]`, and count the episode if that is the last."""
    index = state.count[row]
    write_cuboid(state.stack[row], index, box)
    state.stacks_full[row] += index + 1 == state.loads.shape[1]


@stage
def bin_share(model: BaseModel, box: Cuboid) -> np.float32:
    """Return a box's volume as a share of a bin's, which is the same in any unit of length."""
    floor = f32(box.x_end - box.x) / f32(model.length) * f32(box.y_end - box.y) / f32(model.width)
    return floor * f32(box.top - box.base) / f32(model.height)


@stage(inline=False)
def _settle(state: BaseState, row: int, box: Cuboid, mass: np.float32, commits: bool) -> bool:
    """Pass a new box's weight down, and either check each box that it reaches or store its load.

    A box rests only on earlier ones. So the latest box that waits has all of its new load.
    """
    scratch = scratch_slot(row)
    before = Load(f32(0), f32(0), f32(0))
    after = Load(mass, f32(0), f32(0))
    waiting = 0
    while True:
        count = find_contacts(state, row, box)
        tolerance = _ROUNDING * f32(box.x_end - box.x + box.y_end - box.y)
        contacts = state.contacts[scratch]
        if not commits and not _is_balanced(contacts, count, after, tolerance, state.hull[scratch]):
            return False
        if _rests_above_floor(state, row, count):
            for load, sign in (after, f32(1)), (before, f32(-1)):
                if load.mass != 0:
                    waiting = _pass_down(state, row, box, count, load, sign, tolerance, waiting)
        if not waiting:
            return True
        index, change = _pop_latest(state.waiting[scratch], state.load_changes[scratch], waiting)
        waiting = waiting - 1
        box = read_cuboid(state.stack[row], index)
        before = _read_load(state.loads[row], index)
        after = _sum(before, change)
        if commits:
            _store_load(state.loads[row], index, after)


@stage
def find_contacts(state: BaseState, row: int, box: Cuboid) -> int:
    """List the boxes that one rests on in `supporters`, and the contacts. Return their number."""
    scratch = scratch_slot(row)
    stack = state.stack[row]
    supporters = state.supporters[scratch]
    count = 0
    for first in range(0, state.count[row], simd.width()):
        touches = simd.load(stack, (StackField.TOP.value, first)) == box.base
        touches &= simd.load(stack, (StackField.BIN.value, first)) == box.bin
        touches &= simd.load(stack, (StackField.X.value, first)) < box.x_end
        touches &= simd.load(stack, (StackField.Y.value, first)) < box.y_end
        touches &= simd.load(stack, (StackField.X_END.value, first)) > box.x
        touches &= simd.load(stack, (StackField.Y_END.value, first)) > box.y
        touches &= simd.indices(first) < state.count[row]
        count += simd.append_indices(supporters, count, first, touches)
    for at in range(count):
        other = read_cuboid(state.stack[row], supporters[at])
        contact = state.contacts[scratch, at]
        contact[ContactColumn.X.value] = 2 * max(box.x, other.x) - box.x - box.x_end
        contact[ContactColumn.Y.value] = 2 * max(box.y, other.y) - box.y - box.y_end
        contact[ContactColumn.X_END.value] = 2 * min(box.x_end, other.x_end) - box.x - box.x_end
        contact[ContactColumn.Y_END.value] = 2 * min(box.y_end, other.y_end) - box.y - box.y_end
    return count


@stage
def _rests_above_floor(state: BaseState, row: int, count: int) -> bool:
    """Tell whether any supporter can tip. The loads of the others do not matter."""
    for at in range(count):
        if state.stack[row, StackField.BASE.value, state.supporters[scratch_slot(row), at]] > 0:
            return True
    return False


@stage
def _edges(contacts: Ints, at: int) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    return (
        f32(contacts[at, ContactColumn.X.value]),
        f32(contacts[at, ContactColumn.Y.value]),
        f32(contacts[at, ContactColumn.X_END.value]),
        f32(contacts[at, ContactColumn.Y_END.value]),
    )


@stage
def _centre(contacts: Ints, at: int) -> tuple[np.float32, np.float32]:
    x, y, x_end, y_end = _edges(contacts, at)
    return f32(0.5) * (x + x_end), f32(0.5) * (y + y_end)


@stage
def _is_balanced(contacts: Ints, count: int, load: Load, tolerance: np.float32, hull: Ints) -> bool:
    """Tell whether a load's centre of mass lies inside the shrunk hull of the contacts."""
    x = load.moment_x / load.mass
    y = load.moment_y / load.mass
    low_x = low_y = f32(math.inf)
    high_x = high_y = f32(-math.inf)
    for at in range(count):
        left, front, right, back = _edges(contacts, at)
        low_x = min(low_x, left)
        low_y = min(low_y, front)
        high_x = max(high_x, right)
        high_y = max(high_y, back)
    if not (low_x < x < high_x and low_y < y < high_y):
        return False
    if count == 1:
        reach = f32(0.5) * _SHRUNK
        middle_x, middle_y = _centre(contacts, 0)
        along = abs(x - middle_x) + tolerance < reach * (high_x - low_x)
        return bool(along and abs(y - middle_y) + tolerance < reach * (high_y - low_y))
    return _shrunk_hull_contains(hull, _wrap_contacts(contacts, count, hull), x, y, tolerance)


@stage
def _wrap_contacts(contacts: Ints, count: int, hull: Ints) -> int:
    """Write the contacts' convex hull by gift wrapping, anticlockwise, and count its vertices."""
    x = as_int64(contacts[0, ContactColumn.X.value])
    y = as_int64(contacts[0, ContactColumn.Y.value])
    for at in range(1, count):
        other_x = as_int64(contacts[at, ContactColumn.X.value])
        other_y = as_int64(contacts[at, ContactColumn.Y.value])
        if other_x < x or (other_x == x and other_y < y):
            x = other_x
            y = other_y
    vertices = 0
    while vertices == 0 or x != hull[0, 0] or y != hull[0, 1]:
        hull[vertices, 0] = x
        hull[vertices, 1] = y
        vertices += 1
        step_x = step_y = 0
        for at in range(count):
            for along in ContactColumn.X.value, ContactColumn.X_END.value:
                for across in ContactColumn.Y.value, ContactColumn.Y_END.value:
                    to_x = as_int64(contacts[at, along]) - x
                    to_y = as_int64(contacts[at, across]) - y
                    turn = step_x * to_y - step_y * to_x
                    is_farther = abs(to_x) + abs(to_y) > abs(step_x) + abs(step_y)
                    if turn < 0 or (turn == 0 and is_farther):
                        step_x = to_x
                        step_y = to_y
        x = x + step_x
        y = y + step_y
    return vertices


@stage
def _shrunk_hull_contains(
    hull: Ints, vertices: int, x: np.float32, y: np.float32, tolerance: np.float32
) -> bool:
    """Move the point outward in place of the hull inward."""
    mean_x = mean_y = f32(0)
    for at in range(vertices):
        mean_x += f32(hull[at, 0])
        mean_y += f32(hull[at, 1])
    mean_x /= f32(vertices)
    mean_y /= f32(vertices)
    x = mean_x + (x - mean_x) / _SHRUNK
    y = mean_y + (y - mean_y) / _SHRUNK
    for at in range(vertices):
        start = at - 1 if at else vertices - 1
        edge_x = f32(hull[at, 0] - hull[start, 0])
        edge_y = f32(hull[at, 1] - hull[start, 1])
        inward = edge_x * (y - f32(hull[start, 1])) - edge_y * (x - f32(hull[start, 0]))
        if inward <= tolerance * (abs(edge_x) + abs(edge_y)):
            return False
    return True


@stage
def _pass_down(
    state: BaseState,
    row: int,
    box: Cuboid,
    count: int,
    load: Load,
    sign: np.float32,
    tolerance: np.float32,
    waiting: int,
) -> int:
    """Add a box's load to the changes that wait at its supporters. Return how many wait then.

    A contact under the centre of mass takes all of it there. Otherwise each contact takes a share
    at its own centre.
    """
    scratch = scratch_slot(row)
    contacts = state.contacts[scratch]
    shares = state.shares[scratch]
    x = load.moment_x / load.mass
    y = load.moment_y / load.mass
    beneath = 0 if count == 1 else _contact_under(contacts, count, x, y, tolerance)
    is_shared = beneath == count
    if is_shared and count == 2:
        _lever_shares(contacts, x, y, shares)
    elif is_shared:
        _fitted_shares(contacts, count, x, y, tolerance, state.equations[scratch], shares)
    for at in range(count):
        index = state.supporters[scratch, at]
        other = read_cuboid(state.stack[row], index)
        if other.base > 0 and (is_shared or at == beneath):
            mass = sign * load.mass * (shares[at] if is_shared else f32(1))
            at_x, at_y = _centre(contacts, at) if is_shared else (x, y)
            arm_x = at_x + f32(box.x + box.x_end - other.x - other.x_end)
            arm_y = at_y + f32(box.y + box.y_end - other.y - other.y_end)
            change = Load(mass, mass * arm_x, mass * arm_y)
            waiting = _push(
                state.waiting[scratch], state.load_changes[scratch], waiting, index, change
            )
    return waiting


@stage
def _contact_under(
    contacts: Ints, count: int, x: np.float32, y: np.float32, tolerance: np.float32
) -> int:
    """Return the contact that has a point inside it, or `count` if none has."""
    for at in range(count):
        left, front, right, back = _edges(contacts, at)
        if min(min(x - left, right - x), min(y - front, back - y)) > tolerance:
            return at
    return count


@stage
def _arms(
    contacts: Ints, one: int, other: int, x: np.float32, y: np.float32
) -> tuple[np.float32, np.float32, np.float32]:
    """Return (p - a) · t, (p - b) · t and |t|², for the centres a and b and t = a - b."""
    a_x, a_y = _centre(contacts, one)
    b_x, b_y = _centre(contacts, other)
    t_x = a_x - b_x
    t_y = a_y - b_y
    return (
        (x - a_x) * t_x + (y - a_y) * t_y,
        (x - b_x) * t_x + (y - b_y) * t_y,
        t_x * t_x + t_y * t_y,
    )


@stage
def _lever_shares(contacts: Ints, x: np.float32, y: np.float32, shares: Floats) -> None:
    """Share a load between two contacts by the lever rule, along the line between them."""
    first_arm, second_arm, span = _arms(contacts, 0, 1, x, y)
    shares[0] = abs(second_arm) / span
    shares[1] = abs(first_arm) / span


@stage
def _fitted_shares(
    contacts: Ints,
    count: int,
    x: np.float32,
    y: np.float32,
    tolerance: np.float32,
    equations: Floats,
    shares: Floats,
) -> None:
    """Share a load among three contacts or more, by least squares.

    The equations are Σ s = 1, and for each pair i < j, sᵢ = sⱼ |(p - cⱼ) · t| / ((p - cᵢ) · t) with
    t = cᵢ - cⱼ. The divisor keeps its sign in the authors' code, on which their results rest, so
    the shares need not add up to the load.
    """
    for unknown in range(count):
        for column in range(count + 1):
            equations[unknown, column] = _RIDGE if column == unknown else f32(0)
    for column in range(count + 1):
        equations[count, column] = 1
    _eliminate(equations, count)
    for one in range(count):
        for other in range(one + 1, count):
            own_arm, other_arm, span = _arms(contacts, one, other, x, y)
            if abs(own_arm) > tolerance * f32(math.sqrt(span)):
                equations[count, one] = 1
                equations[count, other] = -abs(other_arm) / own_arm
                _eliminate(equations, count)
    for unknown in range(count - 1, -1, -1):
        rest = equations[unknown, count]
        for later in range(unknown + 1, count):
            rest -= equations[unknown, later] * shares[later]
        shares[unknown] = rest / equations[unknown, unknown]


@stage
def _eliminate(equations: Floats, count: int) -> None:
    """Fold row `count` into the triangle above it by Givens rotations, and leave it zero."""
    for pivot in range(count):
        kept = equations[pivot, pivot]
        new = equations[count, pivot]
        if new != 0:
            norm = f32(math.sqrt(kept * kept + new * new))
            for column in range(pivot, count + 1):
                upper = equations[pivot, column]
                lower = equations[count, column]
                equations[pivot, column] = (kept * upper + new * lower) / norm
                equations[count, column] = (kept * lower - new * upper) / norm
            equations[count, pivot] = 0
    equations[count, count] = 0


@stage
def _push(boxes: Ints, changes: Floats, waiting: int, index: int, change: Load) -> int:
    for at in range(waiting):
        if boxes[at] == index:
            _store_load(changes, at, _sum(_read_load(changes, at), change))
            return waiting
    boxes[waiting] = index
    _store_load(changes, waiting, change)
    return waiting + 1


@stage
def _pop_latest(boxes: Ints, changes: Floats, waiting: int) -> tuple[int, Load]:
    latest = 0
    for at in range(1, waiting):
        if boxes[at] > boxes[latest]:
            latest = at
    index = as_int64(boxes[latest])
    change = _read_load(changes, latest)
    boxes[latest] = boxes[waiting - 1]
    _store_load(changes, latest, _read_load(changes, waiting - 1))
    return index, change


@stage
def _sum(one: Load, other: Load) -> Load:
    return Load(one.mass + other.mass, one.moment_x + other.moment_x, one.moment_y + other.moment_y)


@stage
def _read_load(loads: Floats, at: int) -> Load:
    return Load(
        loads[at, LoadColumn.MASS.value],
        loads[at, LoadColumn.MOMENT_X.value],
        loads[at, LoadColumn.MOMENT_Y.value],
    )


@stage
def _store_load(loads: Floats, at: int, load: Load) -> None:
    loads[at, LoadColumn.MASS.value] = load.mass
    loads[at, LoadColumn.MOMENT_X.value] = load.moment_x
    loads[at, LoadColumn.MOMENT_Y.value] = load.moment_y
