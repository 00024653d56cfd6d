"""The packing rules and features, written the slow and obvious way."""

import itertools
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

# The sides of an item that lie along x, y and z.
TURNS = [(0, 1, 2), (1, 0, 2), (0, 2, 1), (2, 0, 1), (1, 2, 0), (2, 1, 0)]


def meets_zhao_rule(under):
    base = under.max()
    share = Fraction(int((under == base).sum()), under.size)
    corners = [under[0, 0], under[0, -1], under[-1, 0], under[-1, -1]]
    if corners.count(max(corners)) < 3:
        return False
    needed = {4: "0.5", 3: "0.85"}.get(corners.count(base), "0.95")
    return share > Fraction(needed)


def holds_centre(under):
    """A point is outside a hull exactly if a line through it has all else strictly on one side."""
    points = 2 * np.argwhere(under == under.max()) + 1 - under.shape
    if not points.any(axis=1).all():
        return True
    rays = np.arctan2(points[:, 1], points[:, 0])
    rays.sort()
    return np.diff(rays, append=rays[0] + 2 * np.pi).max() < np.pi + 1e-9


RULES = {"paper": meets_zhao_rule, "centre": holds_centre, "none": lambda under: True}


def resting_heights(heights, size, lid, stability="paper"):
    """Return for each corner where an item rests, or -1 if it may not go there."""
    result = np.full(heights.shape, -1)
    for x, y in np.ndindex(heights.shape):
        under = heights[x : x + size[0], y : y + size[1]]
        if under.shape == tuple(size[:2]) and under.max() + size[2] <= lid:
            result[x, y] = under.max() if RULES[stability](under) else -1
    return result


def sizes_as_turned(item, rotation):
    return [tuple(item[list(turn)]) for turn in TURNS[: {False: 1, True: 2, "all": 6}[rotation]]]


def bases(heights, item, options):
    """Return the resting height of every action, `[bins, orientations, length, width]`."""
    sizes, rule = sizes_as_turned(item, options.rotation), (options.bin[2], options.stability)
    return np.array([[resting_heights(each, size, *rule) for size in sizes] for each in heights])


def candidate_actions(heights, item, options):
    """Return the legal actions whose support changes with a shift along x, and one along y.

    With sides of over five cells, it must change unevenly, whether or not the shift is stable.
    """
    rest, sizes = bases(heights, item, options), sizes_as_turned(item, options.rotation)
    is_fine = max(np.minimum(options.max_item, options.bin)[:2]) > 5
    shifted = bases(heights, item, replace(options, stability="none")) if is_fine else rest

    def support(bin, turn, x, y):
        if not (0 <= x < rest.shape[2] and 0 <= y < rest.shape[3]) or shifted[bin, turn, x, y] < 0:
            return None
        under = heights[bin, x : x + sizes[turn][0], y : y + sizes[turn][1]]
        return under.max(), (under == under.max()).sum()

    def meets_step(bin, turn, x, y, dx, dy):
        three = [support(bin, turn, x + step * dx, y + step * dy) for step in (-1, 0, 1)]
        if is_fine and None not in three:
            return np.diff(three, n=2, axis=0).any()
        return len(set(three)) > 1

    return [
        action
        for action, (bin, turn, x, y) in enumerate(np.ndindex(rest.shape))
        if rest[bin, turn, x, y] >= 0
        and sizes.index(sizes[turn]) == turn
        and meets_step(bin, turn, x, y, 1, 0)
        and meets_step(bin, turn, x, y, 0, 1)
    ] or np.flatnonzero(rest >= 0)[:1].tolist()


def features(heights, corner, size, last, options, grains):
    """Return a candidate's features by name. `last` is the last box if it is in this bin."""
    (x, y), (length, width, height), lid = corner, size, options.bin[2]
    across, up = grains
    under = heights[x : x + length, y : y + width]
    base = under.max()
    top, after = base + height, heights.copy()
    after[x : x + length, y : y + width] = top
    before, then = (_plateaus(each[::across, ::across], options, up) for each in (heights, after))
    change = {name: then[name] - before[name] for name in then}
    return {
        "length": length / across / 5,
        "width": width / across / 5,
        "height": height / up / 5,
        "mean_height": heights.mean() / lid,
        "above_lowest": min((base - heights.min()) / up / 10, 1),
        "above_mean": np.clip((top - heights.mean()) / up / 10, -1, 1),
        "on_lowest": base == heights.min(),
        "headroom": min((lid - top) / up / 10, 1),
        "at_lid": top == lid,
        "under_lid": 0 < lid - top < 2 * up,
        "support": (under == base).mean(),
        "trapped": min((base - under).sum() / (25 * across * across * up), 2),
        **_beside_last((x, y, base, length, width), last),
        **_surroundings(heights, (x, y, base), size, lid, grains),
        "low_fits": then["low"] / 16,
        "tall_fits": then["tall"] / 16,
        "fit_change": (change["low"] + change["tall"]) / 32,
        **{f"squares_{side}": change[side] / 25 for side in (2, 3, 5)},
        "corners": change["corners"] / 4,
        "area_at_base": min((after[::across, ::across] == base).sum() / 50, 1),
    }


def _beside_last(box, last):
    if last is None:
        return {"by_last": 0, "aligned_with_last": 0, "level_with_last": 0}
    x, y, z, length, width = box
    shared_x = min(x + length, last[0] + last[3]) - max(x, last[0])
    shared_y = min(y + width, last[1] + last[4]) - max(y, last[1])
    by = min(shared_x, shared_y) == 0 < max(shared_x, shared_y)
    in_line = (x, length) == (last[0], last[3]) or (y, width) == (last[1], last[4])
    return {"by_last": by, "aligned_with_last": by and in_line, "level_with_last": z == last[2]}


def _surroundings(heights, corner, size, lid, grains):
    (x, y, base), (length, width, height), (across, up) = corner, size, grains

    def look(x, y, dx, dy):
        cells = [(x + dx * step * across, y + dy * step * across) for step in range(3)]
        inside = [0 <= u < len(heights) and 0 <= v < len(heights[0]) for u, v in cells]
        return [heights[cell] if ok else lid + 1 for cell, ok in zip(cells, inside, strict=True)]

    sides = [
        np.array([look(x - 1, y + along, -1, 0) for along in range(width)]),
        np.array([look(x + length, y + along, 1, 0) for along in range(width)]),
        np.array([look(x + along, y - 1, 0, -1) for along in range(length)]),
        np.array([look(x + along, y + width, 0, 1) for along in range(length)]),
    ]
    (near, beyond, far), top = np.concatenate(sides).T, base + height
    return {
        "wall": (near > lid).mean(),
        "contact": np.clip(near - base, 0, height).mean() / height,
        "drop": min((base - near).clip(0).mean() / height, 1),
        "bridge": ((near < top) & (beyond == top)).sum() / across / 10,
        "flush": (near == top).mean(),
        "level": (near == base).mean(),
        "lower": (near < base).mean(),
        "near_miss": ((near != top) & (abs(near - top) <= up) & (near <= lid)).mean(),
        "slit": ((near < top) & (near < beyond)).sum() / across / 10,
        "narrow_ledge": ((near == base) & (beyond != base)).sum() / across / 10,
        "wide_ledge": ((near == base) & (beyond == base) & (far != base)).sum() / across / 10,
        "closed_sides": np.mean([(side[:, 0] >= top).all() for side in sides]),
        "flush_sides": np.mean([(side[:, 0] == top).all() for side in sides]),
        "level_sides": np.mean([(side[:, 0] == base).all() for side in sides]),
    }


def _plateaus(heights, options, up):
    def places(shape, headroom):
        if np.greater(shape, heights.shape).any():
            return 0
        windows = np.lib.stride_tricks.sliding_window_view(heights, shape)
        highest = windows.max(axis=(2, 3))
        flat = highest == windows.min(axis=(2, 3))
        return (flat & (highest + headroom * up <= options.bin[2])).sum()

    def fits(headroom):
        shapes = {s for s in itertools.product(range(2, 6), repeat=2) if places(s, headroom)}
        return len(shapes | {shape[::-1] for shape in shapes if options.rotation})

    steps = heights[:, 1:] != heights[:, :-1]
    counts = {side: places((side, side), 2) for side in (2, 3, 5)}
    return counts | {"low": fits(2), "tall": fits(4), "corners": (steps[1:] != steps[:-1]).sum()}


def rebuilds(sizes, block, by_layer):
    """Tell by search whether items in this order can fill a block, each on a full support."""

    def search(heights, index, lowest):
        if index == len(sizes):
            return True
        length, width, height = sizes[index]
        for x, y in np.ndindex(block[0] - length + 1, block[1] - width + 1):
            under = heights[x : x + length, y : y + width]
            base = under.max()
            if base == under.min() and lowest <= base <= block[2] - height:
                after = heights.copy()
                after[x : x + length, y : y + width] += height
                if search(after, index + 1, base if by_layer else 0):
                    return True
        return False

    whole = sum(map(math.prod, sizes)) == math.prod(block)
    return whole and search(np.zeros(block[:2], int), 0, 0)
