"""How steady a load is: its centre of gravity, and the sideways push that it withstands.

A steady push of `a` g tilts gravity. The weights are passed down the load along that direction,
from contact to contact. If each box's resultant stays within its contacts, these forces are a
static equilibrium, so the load stands: the lower-bound theorem of limit analysis (Heyman, 1966).
No help is taken from walls, from wrap or from the boxes alongside.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldbatch.jit.compiler import host_helper, host_kernel
from worldbatch.jit.stage import stage
from worldbatch.pack.boxes import Box
from worldbatch.pack.exact.bin_state import Limits

Numbers: TypeAlias = NDArray[np.float64]
# How far something reaches towards -x, +x, -y and +y: (-x, x_end, -y, y_end). These are also the
# four sides towards which a load is pushed, and `side ^ 1` is the opposite one.
Reach: TypeAlias = tuple[float, float, float, float]

FRICTION = 0.5  # between boxes, and on the floor. A harder push makes them slide.
DESIGN_PUSH = 0.3  # g, that a plan should withstand

_SAFETY = 0.95  # the share of the calculated push that is reported
_INSET = 0.01  # of a box's sides: the rim of a contact, which bears nothing
_MAX_TILT = 0.05  # rad, by which a box may rock onto a support that is a little too low
_SHARING_STEPS = 8
_BISECTIONS = 7
_FLOOR = -1  # in place of a box's index

# The terms of `unsteadiness`.
_PROBE = 0.33  # g, at which each box's margin is measured
_RAMP = 0.08  # g below the probe, over which a box goes from standing to falling
_FALL_COST = 0.5
_WEAKEST_COST = 0.3
_HEIGHT_COST = 0.1
_OFF_CENTRE_COST = 0.5


class Contacts(NamedTuple):
    """The rectangles on which boxes rest. Box `i` has those from `first[i]` to `first[i + 1]`."""

    first: NDArray[np.int64]  # [boxes + 1]
    support: NDArray[np.int64]  # [contacts], the box beneath
    reach: Numbers  # [contacts, 4]
    area: Numbers  # [contacts]
    lean: Numbers  # [boxes, 4], rad: how far it and its carriers can rock towards each side


def masses_of(boxes: Sequence[Box]) -> Numbers:
    """Return the weights. A box without one has the mean density of the others."""
    weights = np.array([box.weight or 0 for box in boxes], float)
    volumes = np.array([box.volume for box in boxes], float)
    density = weights.sum() / volumes[weights > 0].sum() if weights.any() else 1.0
    return np.where(weights > 0, weights, density * volumes)


@host_kernel
def centre_of_gravity(boxes: NDArray[Any], masses: Numbers) -> tuple[float, float, float]:
    x = y = z = 0.0
    for index, box in enumerate(boxes):
        x += masses[index] * (box["x"] + box["x_end"])
        y += masses[index] * (box["y"] + box["y_end"])
        z += masses[index] * (box["z"] + box["top"])
    twice = 2 * masses.sum()
    return x / twice, y / twice, z / twice


@host_kernel
def centring_shift(boxes: NDArray[Any], masses: Numbers, limits: Limits) -> tuple[float, float]:
    """Return the move of a whole load that brings its centre of gravity nearest to the middle.

    A load behind a door stays against the far wall, and one that overhangs stays where it is.
    """
    x, y, _ = centre_of_gravity(boxes, masses)
    back = left = math.inf
    front = right = math.inf
    for box in boxes:
        back = min(back, box["x"])
        front = min(front, limits.length - box["x_end"])
        left = min(left, box["y"])
        right = min(right, limits.width - box["y_end"])
    along = min(max(limits.length / 2 - x, -back), front)
    across = min(max(limits.width / 2 - y, -left), right)
    return (
        0.0 if limits.door or min(back, front) < 0 else along,
        0.0 if min(left, right) < 0 else across,
    )


def withstood_push(boxes: NDArray[Any], masses: Numbers, limits: Limits) -> float:
    """Return the push along the length or the width that a load withstands, in g, rounded down."""
    contacts = find_contacts(boxes, limits)
    stands = 0.0
    falls = 2 * FRICTION
    for _ in range(_BISECTIONS + 1):
        push = (stands + falls) / 2
        if (
            push <= FRICTION
            and tipping_pushes(boxes, masses, contacts, push, BIAS).min(initial=1) >= push
        ):
            stands = push
        else:
            falls = push
    return math.floor(100 * _SAFETY * stands) / 100


BIAS = 1.0


@host_kernel
def unsteadiness(boxes: NDArray[Any], masses: Numbers, limits: Limits) -> float:
    """Return what the planner minimises: boxes that tip early, height, and weight off centre."""
    pushes = tipping_pushes(boxes, masses, find_contacts(boxes, limits), _PROBE, 1.0)
    weakest = FRICTION
    tipping = 0.0
    for side in range(4):
        for push in pushes[side]:
            weakest = min(weakest, push)
            tipping += FRICTION - push + _FALL_COST * min(max((_PROBE - push) / _RAMP, 0.0), 1.0)
    x, y, z = centre_of_gravity(boxes, masses)
    along, across = centring_shift(boxes, masses, limits)
    off_centre = abs((x + along) / limits.length - 0.5) + abs((y + across) / limits.width - 0.5)
    top = 0.0
    for box in boxes:
        top = max(top, box["top"])
    return float(
        tipping / pushes.size
        + _WEAKEST_COST * (FRICTION - weakest)
        + _HEIGHT_COST * (z + top / 4) / min(limits.length, limits.width)
        + _OFF_CENTRE_COST * off_centre
    )


@host_kernel
def find_contacts(boxes: NDArray[Any], limits: Limits) -> Contacts:
    """Return the contacts of boxes that are in loading order."""
    first = np.zeros(len(boxes) + 1, np.int64)
    lean = np.zeros((len(boxes), 4))
    found = [(_FLOOR, (0.0, 0.0, 0.0, 0.0))]  # the entry only gives Numba the list's type
    found.pop()
    for index, box in enumerate(boxes):
        if box["z"] == 0:
            found.append((_FLOOR, _contact(box, (0.0, limits.length, 0.0, limits.width))))
        else:
            _append_supports(boxes, index, limits.height_tolerance, found, lean)
        first[index + 1] = len(found)
    support = np.empty(len(found), np.int64)
    reach = np.empty((len(found), 4))
    area = np.empty(len(found))
    for index, (beneath, contact) in enumerate(found):
        support[index] = beneath
        area[index] = max(_area(contact), 1.0)
        for side in range(4):
            reach[index, side] = contact[side]
    return Contacts(first, support, reach, area, lean)


@host_helper
def _append_supports(
    boxes: NDArray[Any], index: int, tolerance: float, found: list[tuple[int, Reach]], lean: Numbers
) -> None:
    """Append the tops that a box touches, and the lower ones that it can rock onto."""
    box = boxes[index]
    start = len(found)
    touched = (-math.inf, -math.inf, -math.inf, -math.inf)
    for other in range(index):
        if 0 <= box["z"] - boxes[other]["top"] <= tolerance:
            contact = _contact(box, _footprint(boxes[other]))
            if _area(contact) > 0:
                found.append((other, contact))
                if box["z"] == boxes[other]["top"]:
                    touched = _union(touched, contact)
    for place in range(len(found) - 1, start - 1, -1):
        other, contact = found[place]
        drop = box["z"] - boxes[other]["top"]
        beyond = 0.0
        for side in range(4):
            beyond = max(beyond, contact[side] - touched[side])
        if drop > _MAX_TILT * beyond or beyond == math.inf:
            found.pop(place)
            continue
        for side in range(4):
            tilt = drop / beyond if contact[side] > touched[side] else 0.0
            lean[index, side] = max(lean[index, side], lean[other, side] + tilt)


@stage
def _footprint(box: Any) -> Reach:
    return -box["x"], box["x_end"], -box["y"], box["y_end"]


@stage
def _contact(box: Any, beneath: Reach) -> Reach:
    along = _INSET * (box["x_end"] - box["x"])
    across = _INSET * (box["y_end"] - box["y"])
    return (
        min(-box["x"], beneath[0]) - along,
        min(box["x_end"], beneath[1]) - along,
        min(-box["y"], beneath[2]) - across,
        min(box["y_end"], beneath[3]) - across,
    )


@stage
def _area(reach: Reach) -> float:
    return max(reach[0] + reach[1], 0.0) * max(reach[2] + reach[3], 0.0)


@stage
def _union(one: Reach, other: Reach) -> Reach:
    return (
        max(one[0], other[0]),
        max(one[1], other[1]),
        max(one[2], other[2]),
        max(one[3], other[3]),
    )


class _Flow(NamedTuple):
    """The forces under a push towards one side."""

    reach: Numbers  # [contacts, 4], the part of each that is used
    share: Numbers  # [contacts], of the force on its box's base
    base: Numbers  # [boxes, 4], the bounds of each box's contacts
    carried: Numbers  # [boxes, 4]: the weight on each top, times 1, x, y and its height above
    point: Numbers  # [4], the reach of the resultant on the base of the box in hand
    pooled: Numbers  # [4], the mean of that box's contacts' reaches, weighted by their shares


@host_kernel
def tipping_pushes(
    boxes: NDArray[Any], masses: Numbers, contacts: Contacts, push: float, bias: float
) -> Numbers:
    """Return `[4, boxes]`: about which push towards each side tips a box, or one that carries it.

    The figures are extrapolated from `push`. If none is below it, an equilibrium was found for it.
    """
    count = len(boxes)
    flow = _Flow(
        np.empty_like(contacts.reach),
        np.empty_like(contacts.area),
        np.empty((count, 4)),
        np.empty((count, 4)),
        np.empty(4),
        np.empty(4),
    )
    pushes = np.empty((4, count))
    for side in range(4):
        for index in range(count):
            _narrow_contacts(boxes, contacts, flow, index, side, push)
        for index in range(count - 1, -1, -1):
            margin = _pass_down(
                boxes[index], masses[index], contacts, flow, index, side, push, bias
            )
            pushes[side, index] = min(max(push + margin, -FRICTION), FRICTION)
        for index in range(count):
            for contact in range(contacts.first[index], contacts.first[index + 1]):
                if contacts.support[contact] != _FLOOR:
                    beneath = pushes[side, contacts.support[contact]]
                    pushes[side, index] = min(pushes[side, index], beneath)
    return pushes


@stage
def _narrow_contacts(
    boxes: NDArray[Any], contacts: Contacts, flow: _Flow, index: int, lee: int, push: float
) -> None:
    """Keep a box's forces off the parts of its supports that overhang, other than to leeward."""
    for side in range(4):
        flow.carried[index, side] = 0.0
        flow.base[index, side] = -math.inf
    for contact in range(contacts.first[index], contacts.first[index + 1]):
        other = contacts.support[contact]
        for side in range(4):
            reach = contacts.reach[contact, side]
            if other != _FLOOR and side != lee:
                drift = push * (boxes[other]["top"] - boxes[other]["z"]) if side == lee ^ 1 else 0.0
                borne = flow.base[other, side] + drift
                reach = max(min(reach, borne), -contacts.reach[contact, side ^ 1])
            flow.reach[contact, side] = reach
            flow.base[index, side] = max(flow.base[index, side], reach)


@stage
def _pass_down(
    box: Any,
    mass: float,
    contacts: Contacts,
    flow: _Flow,
    index: int,
    lee: int,
    push: float,
    bias: float,
) -> float:
    """Hand a box's weight and load to its supports. Return how much more push it takes, in g."""
    own = range(contacts.first[index], contacts.first[index + 1])
    if not len(own):
        return -math.inf
    height = box["top"] - box["z"]
    load = flow.carried[index, 0]
    weight = load + mass
    x = (flow.carried[index, 1] + mass * (box["x"] + box["x_end"]) / 2) / weight
    y = (flow.carried[index, 2] + mass * (box["y"] + box["y_end"]) / 2) / weight
    descent = height * (load + mass / 2) / weight
    lever = flow.carried[index, 3] / weight + descent
    drift = (push + contacts.lean[index, lee]) * descent
    point = flow.point
    point[0] = -x
    point[1] = x
    point[2] = -y
    point[3] = y
    point[lee] += drift
    point[lee ^ 1] -= drift
    outside = _share_out(contacts, flow, own, lee, bias)
    along = _fraction(point[1], flow.pooled[0], flow.pooled[1])
    across = _fraction(point[3], flow.pooled[2], flow.pooled[3])
    for contact in own:
        other = contacts.support[contact]
        if other != _FLOOR:
            force = weight * flow.share[contact]
            flow.carried[other, 0] += force
            flow.carried[other, 1] += force * _between(flow.reach, contact, 0, along)
            flow.carried[other, 2] += force * _between(flow.reach, contact, 2, across)
            flow.carried[other, 3] += force * lever
    return float((-outside if outside > 0 else flow.base[index, lee] - point[lee]) / lever)


@stage
def _fraction(position: float, back: float, forth: float) -> float:
    """Return how far a position lies along an interval that is given by its two reaches."""
    return min(max((position + back) / max(back + forth, 1.0), 0.0), 1.0)


@stage
def _between(reach: Numbers, contact: int, side: int, fraction: float) -> float:
    return float(fraction * reach[contact, side + 1] - (1 - fraction) * reach[contact, side])


@stage
def _share_out(contacts: Contacts, flow: _Flow, own: range, lee: int, bias: float) -> float:
    """Divide a force among contacts, and return by how far its point stays outside them.

    Given the shares, the resultant can lie anywhere in `flow.pooled`. They start in proportion to
    area, and Frank-Wolfe steps move that rectangle over the point.
    """
    total = 0.0
    for contact in own:
        total += contacts.area[contact]
    for side in range(4):
        flow.pooled[side] = 0.0
    for contact in own:
        flow.share[contact] = contacts.area[contact] / total
        for side in range(4):
            flow.pooled[side] += flow.share[contact] * flow.reach[contact, side]
    if len(own) > 1:
        for _ in range(_SHARING_STEPS):
            if _outside(flow) <= 0 or not _step_towards_point(flow, own):
                break
        if _outside(flow) <= 0:
            _load_leeward(flow, own, lee, bias)
            return 0.0
    return _outside(flow)


@stage
def _outside(flow: _Flow) -> float:
    distance = -math.inf
    for side in range(4):
        distance = max(distance, flow.point[side] - flow.pooled[side])
    return distance


@stage
def _step_towards_point(flow: _Flow, own: range) -> bool:
    """Shift weight to the contact that brings the point inside fastest. Tell whether one does."""
    best = own.start
    best_gain = squared = 0.0
    for side in range(4):
        squared += max(flow.point[side] - flow.pooled[side], 0.0) ** 2
    for contact in own:
        gain = 0.0
        for side in range(4):
            missing = max(flow.point[side] - flow.pooled[side], 0.0)
            gain += missing * (flow.reach[contact, side] - flow.pooled[side])
        if gain > best_gain:
            best = contact
            best_gain = gain
    if best_gain > 0:
        _shift_share(flow, own, best, min(1.2 * squared / best_gain, 1.0))  # over-relaxed
    return best_gain > 0


@stage
def _load_leeward(flow: _Flow, own: range, lee: int, bias: float) -> None:
    """Shift weight to the most leeward contact, for as long as the point stays inside.

    That moves each force to its contact's windward edge, where it holds the support down. Boxes
    that start to rock do the same, and it is why interlocked layers stand.
    """
    best = own.start
    for contact in own:
        if flow.reach[contact, lee ^ 1] < flow.reach[best, lee ^ 1]:
            best = contact
    step = 1.0
    for side in range(4):
        if flow.reach[best, side] < flow.point[side]:
            slack = flow.pooled[side] - flow.point[side]
            step = min(step, slack / (flow.pooled[side] - flow.reach[best, side]))
    _shift_share(flow, own, best, bias * step)


@stage
def _shift_share(flow: _Flow, own: range, to: int, step: float) -> None:
    for contact in own:
        flow.share[contact] *= 1 - step
    flow.share[to] += step
    for side in range(4):
        flow.pooled[side] += step * (flow.reach[to, side] - flow.pooled[side])
